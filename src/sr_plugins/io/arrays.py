"""Arrays that read from a file when they are sliced. They pickle as paths, for dask's workers."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

type Region = tuple[slice, ...]
type PlaneReader = Callable[[tuple[int, ...], Region], Any]  # (stack index, region of the plane)

_BLOCK_BYTES = 1 << 24


class LazyArray(ABC):
    """Basic indexing on top of `read_region`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abstractmethod
    def read_region(self, region: Region) -> NDArray[Any]:
        """Read a non-empty region, given as a slice with start and stop for every axis."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        items = list(index) if isinstance(index, tuple) else [index]
        ellipsis = items.index(...) if ... in items else len(items)
        explicit_count = len(items) - (... in items)
        items[ellipsis : ellipsis + 1] = [slice(None)] * (self.ndim - explicit_count)
        selected = [range(length)[item] for length, item in zip(self.shape, items, strict=True)]
        ranges = [one if isinstance(one, range) else range(one, one + 1) for one in selected]
        shape = [len(one) for one in selected if isinstance(one, range)]
        if not all(ranges):
            return np.empty(shape, self.dtype)
        bounds = tuple(slice(min(one[0], one[-1]), max(one[0], one[-1]) + 1) for one in ranges)
        strides = tuple(slice(None, None, one.step) for one in ranges)
        return self.read_region(bounds)[strides].reshape(shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)


@dataclass(eq=False)
class MappedArray(LazyArray):
    """An uncompressed array inside a file. Unlike a memmap, it keeps no pages resident."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Literal["C", "F"] = "C"

    def __post_init__(self) -> None:
        self.path, self.shape = self.path.absolute(), tuple(map(int, self.shape))
        if missing_count := max(self.end - self.path.stat().st_size, 0):
            raise EOFError(f"it is truncated by {missing_count:,} bytes")

    @property
    def end(self) -> int:
        return self.offset + prod(self.shape) * self.dtype.itemsize

    def read_region(self, region: Region) -> NDArray[Any]:
        mapping = np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)
        return np.array(mapping[region])


class FileHandle[T]:
    """The value of the context manager `open_file(*arguments)`, opened once in each process."""

    def __init__(
        self, open_file: Callable[..., AbstractContextManager[T]], *arguments: Any
    ) -> None:
        self.lock = threading.RLock()
        self._open_file, self._arguments = open_file, arguments
        self._value: T | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return FileHandle, (self._open_file, *self._arguments)

    def get_value(self) -> T:
        with self.lock:
            if self._value is None:
                stack = ExitStack()
                self._value = stack.enter_context(self._open_file(*self._arguments))
                weakref.finalize(self, stack.close)
            return self._value


@dataclass(eq=False)
class PlaneArray(LazyArray):
    """A stack whose library reads one plane at a time: (y, x), or (y, x, samples)."""

    handle: FileHandle[PlaneReader]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    plane_ndim: int = 2
    fixed_indices: dict[int, int] = field(default_factory=dict)  # by axis of the reader's index

    @property
    def chunks(self) -> tuple[int, ...]:
        return (1,) * (self.ndim - self.plane_ndim) + self.shape[-self.plane_ndim :]

    def select(self, axis: int, index: int) -> PlaneArray:
        """Return one index of a stack axis, without that axis."""
        shape = self.shape[:axis] + self.shape[axis + 1 :]
        return replace(self, shape=shape, fixed_indices={axis: index})

    def read_region(self, region: Region) -> NDArray[Any]:
        result = np.empty([part.stop - part.start for part in region], self.dtype)
        ranges = [range(part.start, part.stop) for part in region[: -self.plane_ndim]]
        for axis, index in self.fixed_indices.items():
            ranges.insert(axis, range(index, index + 1))
        planes = result.reshape(-1, *result.shape[-self.plane_ndim :])
        with self.handle.lock:
            read_plane = self.handle.get_value()
            for plane, stack_index in zip(planes, product(*ranges), strict=True):
                plane[...] = read_plane(stack_index, region[-self.plane_ndim :])
        return result


@dataclass(eq=False)
class NearestArray(LazyArray):
    """`source` resized to `shape` by nearest neighbor, with pixel centers aligned."""

    source: Any
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        self.dtype = self.source.dtype

    def read_region(self, region: Region) -> NDArray[Any]:
        from sr_plugins.core.resample import find_nearest_indices

        indices = list(
            map(find_nearest_indices, self.source.shape, self.shape, region, strict=True)
        )
        block = np.asarray(self.source[*(slice(int(n[0]), int(n[-1]) + 1) for n in indices)])
        for axis, selected in enumerate(indices):
            block = block.take(selected - selected[0], axis)
        return block


def as_computable(data: Any) -> Any:
    """Return an array that NumPy's functions accept without reading all of it."""
    if hasattr(data, "__array_function__"):
        return data
    return as_dask_array(data, ["auto"] * len(data.shape), getattr(data, "chunks", None))


def as_dask_array(
    data: Any, block_shape: Sequence[int | str], stored_chunks: Sequence[int] | None = None
) -> Any:
    """Wrap a sliceable array. Axes of `block_shape` that are "auto" fill blocks of 16 MiB."""
    import dask.array as da

    chunks = da.core.normalize_chunks(
        tuple(block_shape), data.shape, _BLOCK_BYTES, data.dtype, stored_chunks
    )
    return da.from_array(data, chunks, name=False, fancy=False, meta=np.empty(0, data.dtype))
