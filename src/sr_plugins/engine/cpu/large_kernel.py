"""Convolutions of 5×5 and larger, with zero padding, as the pointwise product over all taps.

    source map --copy--> a window [column][kernel row][channel], in scratch after the stage
              --scale--> STAGE    [column][pair of a column's inputs][2 pixels, SPAN / 2 apart]

The inputs of an output pixel are then contiguous, so no value is staged once for each tap.
`op.mode` is the kernel's size, and `op.tap_count` is the source's channels without their padding.
"""

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine.cpu.convolution import STAGE
from sr_plugins.engine.cpu.instructions import Record
from sr_plugins.engine.cpu.layout import BAND, SPAN, get_pixel_index
from sr_plugins.engine.cpu.pointwise import MAX_STAGED, finish_span
from sr_plugins.engine.cpu.product import PackedWeights, pack_matrix
from sr_plugins.runtime.inner_functions import inline, inner
from sr_plugins.runtime.processor import HAS_INT16_PRODUCTS, LANES
from sr_plugins.runtime.simd import (
    FEATURE_BYTES,
    STAGED_BYTES,
    VECTOR_BYTES,
    Vector,
    apply_mask,
    broadcast,
    copy_lanes,
    find_peak,
    load_feature,
    load_vector,
    mask_positive,
    stage_pair,
    store_feature,
    store_scalar,
)

_HALF_SPAN = SPAN // 2


def pack_large_kernel(weight: NDArray[np.float32]) -> PackedWeights:
    """Pack weights of shape (outputs, inputs, rows, columns)."""
    columns = weight.transpose(3, 2, 1, 0).reshape(weight.shape[-1], -1, len(weight))
    padded = np.pad(columns, [(0, 0), (0, columns.shape[1] % 2), (0, 0)])
    return pack_matrix(padded.reshape(-1, 1, len(weight)), MAX_STAGED)


def get_scratch_size(size: int, channels: int) -> int:
    return STAGE + (SPAN + size) * (size * channels + 1) * (STAGED_BYTES + FEATURE_BYTES)


@inline
def _mask_inside(origins: Vector, offset: int, length: int) -> Vector:
    """Return the mask of the lanes where 0 <= origin + offset < length."""
    position = origins + broadcast(np.float32(offset + 0.5))
    inside = mask_positive(broadcast(np.float32(length)) - position)
    return apply_mask(mask_positive(position), inside)


@inline
def _copy_window(
    op: Record, job: Record, y: int, x: int, origins: tuple[Vector, Vector], window: int, step: int
) -> None:
    """Copy the pixels from (y, x) on, which may lie in other lanes' blocks or beyond the image."""
    zoom, size, length = op.zoom, op.mode, op.tap_count * FEATURE_BYTES
    rows, columns, pixel = job.rows * zoom, job.columns * zoom, op.input_channels * FEATURE_BYTES
    first_block_x, first_column = divmod(x, columns)
    for i in range(size):
        block_y, row = divmod(y + i, rows)
        block_x, column = first_block_x, first_column
        row_mask = _mask_inside(origins[0], y + i, job.height * zoom)
        for j in range(SPAN + size - 1):
            mask = apply_mask(row_mask, _mask_inside(origins[1], x + j, job.width * zoom))
            # Beyond LANES, every lane is masked; the limit keeps the load inside the map.
            shift = min(max(block_y * job.blocks_per_row + block_x, -LANES), LANES)
            source = op.sources[0] + get_pixel_index(job, zoom, row, column) * pixel
            source, target = source + shift * (FEATURE_BYTES // LANES), window + j * step
            for offset in range(0, length, FEATURE_BYTES):
                copy_lanes(target + i * length + offset, source + offset, mask)
            block_x, column = (block_x, column + 1) if column + 1 < columns else (block_x + 1, 0)


@inner
def convolve_large_kernel(op: Record, job: Record, top: int, scratch: int) -> None:
    """Compute one band, from one source."""
    size, radius, zoom = op.mode, op.mode // 2, op.zoom
    pair_count, window_width = (size * op.tap_count + 1) // 2, SPAN + size - 1  # for each column
    staged_step, step = 2 * pair_count * STAGED_BYTES, 2 * pair_count * FEATURE_BYTES
    window = scratch + STAGE + window_width * staged_step
    for lane in range(LANES):
        block_y, block_x = divmod(lane, job.blocks_per_row)
        store_scalar(scratch + 4 * lane, np.float32(block_y * job.rows * zoom))
        store_scalar(scratch + VECTOR_BYTES + 4 * lane, np.float32(block_x * job.columns * zoom))
    origins = load_vector(scratch), load_vector(scratch + VECTOR_BYTES)
    for j in range(window_width):  # the input that may pad a column's count
        store_feature(window + (j + 1) * step - FEATURE_BYTES, broadcast(0))
    for y in range(top, top + BAND):
        for left in range(0, job.columns * zoom, SPAN):
            _copy_window(op, job, y - radius, left - radius, origins, window, step)
            scale = unit = broadcast(1)
            if HAS_INT16_PRODUCTS:
                peak = find_peak(window, window_width * pair_count, op.is_signed)
                scale, unit = float(MAX_STAGED) / peak, (1 / MAX_STAGED) * peak
            for pair in range((window_width - _HALF_SPAN) * pair_count):
                for pixel in range(2):
                    address = window + 2 * pair * FEATURE_BYTES + pixel * _HALF_SPAN * step
                    first, second = load_feature(address), load_feature(address + FEATURE_BYTES)
                    staged = scratch + STAGE + (2 * pair + pixel) * STAGED_BYTES
                    stage_pair(staged, first, second, scale)
            finish_span(op, job, y, left, unit, staged_step, size * pair_count, _HALF_SPAN, scratch)
