"""The memory layout of feature maps.

The image is split into equal blocks, one for each vector lane, so a vector holds the same pixel of
every block. The pixel to the right is then the next vector, and weights are scalars.

      the image, with 8 lanes          a feature map: [row][column][channel][lane]
    +----+----+----+----+                g g g g g g
    |  0 |  1 |  2 |  3 :                g . . . . g     g: ghost pixels, copied from the blocks
    +----+----+----+----+                g . . . . g        of neighboring lanes
    |  4 |  5 |  6 |  7 :                g . . . . g
    +....+....+....+....+                g g g g g g

In a map that a 3×3 convolution reads, pixels beyond the image are its zero padding. A kernel works
on a band of four rows. The blocks are chosen for the graph's coarsest map; in a finer map they are
`zoom` times as large and stay in their lanes. Small planes share a run, each in its own lanes.
"""

from functools import lru_cache
from math import log2
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine.cpu.instructions import Record
from sr_plugins.runtime.inner_functions import inline, inner
from sr_plugins.runtime.processor import LANES
from sr_plugins.runtime.simd import (
    FEATURE_BYTES,
    VECTOR_BYTES,
    Vector,
    apply_mask,
    copy_lanes,
    load_vector,
)

BAND = 4  # rows, the height of a Winograd tile
SPAN = 8  # columns, the width of two

# Offsets of the lane masks at `job.masks`. From IN_IMAGE on, each row and then each column has one.
HAS_LEFT, HAS_RIGHT, HAS_ABOVE, HAS_BELOW = range(0, 4 * VECTOR_BYTES, VECTOR_BYTES)
LEFTMOST, RIGHTMOST, TOPMOST, BOTTOMMOST, USED, IN_IMAGE = range(
    4 * VECTOR_BYTES, 10 * VECTOR_BYTES, VECTOR_BYTES
)


class Grid(NamedTuple):
    rows: int
    columns: int
    blocks_per_row: int
    lanes_per_plane: int
    masks: NDArray[np.int32]


@lru_cache(maxsize=64)
def choose_grid(height: int, width: int, zoom: int, plane_count: int) -> Grid:
    """Return the blocks of a coarsest map that waste the least at the input's `zoom`."""
    lane_count = LANES // plane_count

    def get_block_shape(blocks_per_row: int) -> tuple[int, int]:
        row_step, column_step = BAND * (lane_count // blocks_per_row), SPAN * blocks_per_row
        return BAND * -(-height // row_step), SPAN * -(-width // column_step)

    def estimate_cost(blocks_per_row: int) -> float:
        rows, columns = (zoom * length for length in get_block_shape(blocks_per_row))
        rows += rows % (2 * BAND) + 3  # threads divide the bands, and their edges cost more
        return rows * (columns + 0.3) * (1 + 0.015 * log2(columns))  # wide rows miss the cache

    blocks_per_row = min(range(1, lane_count + 1), key=estimate_cost)
    rows, columns = get_block_shape(blocks_per_row)
    y, x = np.divmod(np.arange(LANES) % lane_count, blocks_per_row)
    last_y, last_x = (height - 1) // rows, (width - 1) // columns
    is_used = (y <= last_y) & (x <= last_x)  # the other lanes compute values that nothing reads
    neighbors = [x > 0, x < last_x, y > 0, y < last_y]
    masks = [
        np.array([*neighbors, x == 0, x == last_x, y == 0, y == last_y, is_used]) & is_used,
        np.arange(rows)[:, None] + y * rows < height,
        np.arange(columns)[:, None] + x * columns < width,
    ]
    return Grid(rows, columns, blocks_per_row, lane_count, -np.vstack(masks, dtype=np.int32))


@lru_cache(maxsize=64)
def choose_plane_count(height: int, width: int, zoom: int, max_count: int) -> int:
    """Return how many of `max_count` planes share a run. More must save a tenth of the work."""

    def estimate_cost(count: int) -> float:
        grid = choose_grid(height, width, zoom, count)
        return grid.rows * grid.columns / count * (1 + 0.1 * log2(count))

    return min(range(1, min(max_count, LANES) + 1), key=estimate_cost)


@inline
def get_pixel_index(job: Record, zoom: int, y: int, x: int) -> int:
    """Return the index of a block's pixel in a map. Ghosts are at -1, and one past the end."""
    index: int = (y + 1) * (job.columns * zoom + 2) + x + 1
    return index


@inline
def mirror_index(index: int, length: int, repeats_edge: bool) -> int:
    """Map any index into `range(length)`, by symmetric padding or else by reflection."""
    if 0 <= index < length:
        return index
    period = max(2 * length - 2 + 2 * repeats_edge, 1)
    index %= period
    return min(index, period - repeats_edge - index)


@inline
def _copy_shifted(target: int, source: int, size: int, shift: int, mask: Vector) -> None:
    """Copy to each lane from the lane `shift` further on, by a misaligned load."""
    for offset in range(0, size, FEATURE_BYTES):
        copy_lanes(target + offset, source + shift * (FEATURE_BYTES // LANES) + offset, mask)


@inner
def clear_padding(op: Record, job: Record, top: int) -> None:
    """Zero the pixels beyond the image in a band that has just been written."""
    zoom, pixel = op.zoom * op.shuffle, op.output_channels * FEATURE_BYTES
    last_row, last_column = (job.height - 1) % job.rows, (job.width - 1) % job.columns
    for y in range(top * op.shuffle, (top + BAND) * op.shuffle):
        row_mask = load_vector(job.masks + IN_IMAGE + y // zoom * VECTOR_BYTES)
        for x in range(0 if y // zoom > last_row else last_column + 1, job.columns):
            column_mask = load_vector(job.masks + IN_IMAGE + (job.rows + x) * VECTOR_BYTES)
            address = op.target + get_pixel_index(job, zoom, y, x * zoom) * pixel
            mask = apply_mask(row_mask, column_mask)
            _copy_shifted(address, address, zoom * pixel, np.int64(0), mask)


@inner
def fill_ghosts(op: Record, job: Record, top: int) -> None:
    """Write the ghost pixels that are copies of a band which has just been written."""
    zoom, pixel, masks = op.zoom * op.shuffle, op.output_channels * FEATURE_BYTES, job.masks
    rows, columns, down = job.rows * zoom, job.columns * zoom, job.blocks_per_row
    row, left, right = (columns + 2) * pixel, np.int64(-1), np.int64(1)
    for y in range(top * op.shuffle, (top + BAND) * op.shuffle):
        start = op.target + (y + 1) * row
        last = start + columns * pixel
        _copy_shifted(start, last, pixel, left, load_vector(masks + HAS_LEFT))
        _copy_shifted(last + pixel, start + pixel, pixel, right, load_vector(masks + HAS_RIGHT))
        if y == 0:
            _copy_shifted(start + rows * row, start, row, down, load_vector(masks + HAS_BELOW))
        if y == rows - 1:
            _copy_shifted(op.target, start, row, -down, load_vector(masks + HAS_ABOVE))
