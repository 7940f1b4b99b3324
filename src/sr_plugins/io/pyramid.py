"""A picture and its pyramid levels as zarr arrays, in memory independent of the picture's size."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import ceil, gcd, prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.axes import Axes
from sr_plugins.core.values import round_to_dtype
from sr_plugins.io.arrays import as_dask_array
from sr_plugins.io.picture import Picture
from sr_plugins.runtime.progress import Progress, map_progress

TILE_SIZE, _CHUNK_SIZE, _BLOCK_SIZE = 512, 1024, 2048  # pixels a side
_BAND_BYTES = 1 << 26
_FIRST_LEVEL_FRACTION = 0.95  # of the time, since that level runs the model


def count_levels(axes: Axes) -> int:
    """Return the number of levels for which the last fits one chunk."""
    return 1 + (ceil(max(axes.plane_shape) / _CHUNK_SIZE) - 1).bit_length()


def write_levels(
    picture: Picture,
    create_array: Callable[..., Any],
    level_count: int,
    progress: Progress,
    chunk_size: int = _CHUNK_SIZE,
) -> list[Any]:
    """Create each level with `create_array(name, shape=, dtype=, chunks=)`, and fill it."""
    import dask.array as da

    from sr_plugins.io import storing

    spatial = picture.geometry.spatial
    data, dtype = picture.data, picture.data.dtype.newbyteorder("=")
    if not isinstance(data, da.Array):
        data = rechunk_to_blocks(data, spatial)
    arrays: list[Any] = []
    fractions = [0, *np.linspace(_FIRST_LEVEL_FRACTION if level_count > 1 else 1, 1, level_count)]
    for level in range(level_count):
        if arrays:
            blocks = rechunk_to_blocks(arrays[-1], spatial)
            data = halve_resolution(blocks, spatial, picture.is_label, picture.no_data)
        chunks = [
            _select_chunk_size(chunk_size, sizes) if axis in spatial else 1
            for axis, sizes in enumerate(data.chunks)
        ]
        if picture.axes[-1] not in "YX":
            chunks[-1] = data.shape[-1]
        arrays.append(create_array(str(level), shape=data.shape, dtype=dtype, chunks=tuple(chunks)))
        storing.store(data, arrays[-1], map_progress(progress, *fractions[level : level + 2]))
    return arrays


@contextmanager
def stage_levels(
    picture: Picture, directory: Path, level_count: int, progress: Progress
) -> Iterator[list[Any]]:
    """Compute the levels into a temporary zarr group, for a format that is written sequentially."""
    import zarr

    with TemporaryDirectory(dir=directory.absolute()) as store:
        create_array = zarr.create_group(store).create_array
        yield write_levels(picture, create_array, level_count, progress, TILE_SIZE)


def iterate_bands(picture: Picture, directory: Path, progress: Progress) -> Iterator[NDArray[Any]]:
    """Yield the pixels in C order, in bands of bounded size. Lazy data is staged in `directory`."""
    if isinstance(picture.data, np.ndarray):
        yield from _split_into_bands(picture.data)
        return
    with stage_levels(picture, directory, 1, progress) as (array,):
        yield from _split_into_bands(array)


def _split_into_bands(array: Any, index: tuple[int, ...] = ()) -> Iterator[NDArray[Any]]:
    length, *inner_shape = array.shape[len(index) :]
    band_length = _BAND_BYTES // (prod(inner_shape) * array.dtype.itemsize)
    for start in range(0, length, band_length or 1):
        if band_length:
            yield array[*index, start : start + band_length]
        else:
            yield from _split_into_bands(array, (*index, start))


def _select_chunk_size(chunk_size: int, block_sizes: Sequence[int]) -> int:
    """Prefer a size that divides the blocks, so that no chunk spans two of them."""
    divisor = gcd(chunk_size, *block_sizes[:-1])
    return min(divisor if divisor >= TILE_SIZE else chunk_size, sum(block_sizes))


def rechunk_to_blocks(array: Any, spatial: Sequence[int]) -> Any:
    """Wrap a sliceable array as a dask array whose blocks have even spatial sizes."""
    sizes: list[int | str] = [_BLOCK_SIZE if n in spatial else "auto" for n in range(array.ndim)]
    return as_dask_array(array, sizes)


def halve_resolution(
    data: Any, spatial: Sequence[int], labels: bool, no_data: float | None = None
) -> Any:
    """Return the next pyramid level of a dask array. Pixels equal to `no_data` are left out."""
    chunks = [
        tuple(ceil(size / 2) for size in sizes) if axis in spatial else sizes
        for axis, sizes in enumerate(data.chunks)
    ]
    halve = partial(_halve_block, spatial=spatial, labels=labels, no_data=no_data)
    return data.map_blocks(halve, chunks=chunks, meta=np.empty((0,) * data.ndim, data.dtype))


def _halve_block(
    block: NDArray[Any], spatial: Sequence[int], labels: bool, no_data: float | None
) -> Any:
    from sr_plugins.core import resample

    if labels or no_data is None:
        return resample.halve_resolution(block, spatial, labels)
    is_valid = ~np.isnan(block) if np.isnan(no_data) else block != no_data
    sums = resample.halve_resolution(np.where(is_valid, block, 0).astype(np.float64), spatial)
    weights = resample.halve_resolution(is_valid.astype(np.float64), spatial)
    means = round_to_dtype(sums / np.maximum(weights, 0.25), block.dtype)
    return np.where(weights > 0, means, no_data).astype(block.dtype)
