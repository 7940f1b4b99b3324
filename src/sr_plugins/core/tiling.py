"""Splitting a plane into tiles, and sampling it for its statistics.

Both depend on the plane's shape alone, so that no machine, device or chunking changes a result.
"""

from dataclasses import dataclass
from itertools import pairwise, product
from math import ceil, isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

Region = tuple[slice, slice]

TILE_SIZE = 512
_WINDOW_SIZE, _WINDOW_COUNT = 48, 16
_BATCH_PIXELS, _MAX_BATCH_SIZE = 1 << 17, 32
_KERNEL_PADDING = 8  # kernels pad a plane, which multiplies the area of a very narrow one


@dataclass(frozen=True)
class Tile:
    core: Region  # the pixels that it produces
    padded: Region  # the pixels that it reads: the core and its halo, clipped to the plane

    @property
    def inner(self) -> Region:
        """The core, relative to the padded region."""
        return make_relative(self.core, self.padded)


@dataclass(frozen=True)
class PlaneCrop:
    """A region of a (channels, y, x) plane that is indexed in the whole plane's coordinates."""

    pixels: NDArray[Any]
    region: Region
    plane_shape: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.pixels), *self.plane_shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.pixels.dtype

    def __getitem__(self, index: tuple[slice, slice, slice]) -> NDArray[Any]:
        return self.pixels[index[0], *make_relative(index[1:], self.region)]


def get_full_region(shape: tuple[int, int]) -> Region:
    return slice(0, shape[0]), slice(0, shape[1])


def get_region_shape(region: Region) -> tuple[int, int]:
    return region[0].stop - region[0].start, region[1].stop - region[1].start


def scale_region(region: Region, scale: int) -> Region:
    rows, columns = (slice(span.start * scale, span.stop * scale) for span in region)
    return rows, columns


def shrink_region(region: Region, scale: int) -> Region:
    """Return the smallest region whose `scale_region` covers `region`."""
    rows, columns = (slice(span.start // scale, -(-span.stop // scale)) for span in region)
    return rows, columns


def make_relative(region: Region, outer: Region) -> Region:
    """Return `region` in coordinates whose origin is the first pixel of `outer`."""
    rows, columns = (
        slice(span.start - origin.start, span.stop - origin.start)
        for span, origin in zip(region, outer, strict=True)
    )
    return rows, columns


def extend_span(span: slice, length: int, halo: int, alignment: int = 1) -> slice:
    """Expand `span` by `halo` and then to multiples of `alignment`, on an axis of `length`."""
    return slice(
        max(span.start - halo, 0) // alignment * alignment,
        min(ceil((span.stop + halo) / alignment) * alignment, length),
    )


def add_halo(core: Region, shape: tuple[int, int], halo: int, alignment: int = 1) -> Tile:
    """Apply `extend_span` to both axes of `core`, within a plane of `shape`."""
    rows, columns = (extend_span(*pair, halo, alignment) for pair in zip(core, shape, strict=True))
    return Tile(core, (rows, columns))


def fits_in_tile(shape: tuple[int, int], tile_size: int = TILE_SIZE) -> bool:
    """Return whether a plane is small enough to be processed without tiling."""
    area = (shape[0] + _KERNEL_PADDING) * (shape[1] + _KERNEL_PADDING)
    return area <= (tile_size + _KERNEL_PADDING) ** 2


def get_batch_size(shape: tuple[int, int]) -> int:
    """Return how many small planes one thread takes at once, between two progress reports."""
    return min(max(_BATCH_PIXELS // (shape[0] * shape[1]), 1), _MAX_BATCH_SIZE)


def split_span(span: slice, halo: int, tile_size: int, alignment: int = 1) -> list[slice]:
    """Split one axis into cores of nearly equal length, each a multiple of `alignment`."""
    unit_count = ceil((span.stop - span.start) / alignment)
    part_count = ceil(unit_count / max(max(tile_size - 2 * halo, 2 * halo) // alignment, 1))
    starts = [span.start + unit_count * n // part_count * alignment for n in range(part_count)]
    return [slice(*pair) for pair in pairwise([*starts, span.stop])]


def split_into_tiles(
    shape: tuple[int, int],
    halo: int,
    tile_size: int = TILE_SIZE,
    region: Region | None = None,
    alignment: int = 1,
) -> list[Tile]:
    """Return tiles whose cores cover `region`, which defaults to the whole plane."""
    rows, columns = (
        split_span(span, halo, tile_size, alignment) for span in region or get_full_region(shape)
    )
    return [add_halo(core, shape, halo, alignment) for core in product(rows, columns)]


def select_windows(shape: tuple[int, int]) -> list[Region]:
    """Return small regions of equal size that form a Latin hypercube sample of the plane."""
    height, width = (min(_WINDOW_SIZE, length) for length in shape)
    windows = []
    for n in range(_WINDOW_COUNT):
        top = int((shape[0] - height) * (n + 0.5) / _WINDOW_COUNT)
        left = int((shape[1] - width) * ((5 * n + 2) % _WINDOW_COUNT + 0.5) / _WINDOW_COUNT)
        windows.append((slice(top, top + height), slice(left, left + width)))
    return windows


def build_mosaic(windows: list[NDArray[Any]]) -> NDArray[Any]:
    """Arrange the pixels of `select_windows` in a square grid, as one small plane."""
    side = isqrt(len(windows))
    return np.block([windows[start : start + side] for start in range(0, len(windows), side)])


def sample_plane(plane: Any) -> NDArray[Any]:
    """Return the mosaic of a (channels, y, x) plane's windows."""
    return build_mosaic(
        [np.asarray(plane[:, *window]) for window in select_windows(plane.shape[1:])]
    )
