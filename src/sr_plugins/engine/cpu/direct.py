"""The 3×3 convolution tap by tap, for narrow groups and single outputs, where Winograd's
transforms would cost more than they save.

    op.weights   [output][input of its group][3][3], float32

A group has `op.tap_count` inputs and `op.block_size` outputs.
"""

from typing import Any

import numpy as np
from numba import int64, types
from numba.core import cgutils

from sr_plugins.engine.cpu.epilogue import get_gate_address, load_epilogue, store_activated
from sr_plugins.engine.cpu.instructions import PRELU, Record
from sr_plugins.engine.cpu.layout import BAND, get_pixel_index
from sr_plugins.runtime.inner_functions import inline, inner
from sr_plugins.runtime.simd import (
    CACHE_LINE,
    F32,
    FEATURE_BYTES,
    FLOATS,
    Vector,
    emit_broadcast,
    emit_fma,
    emit_load,
    load_feature,
    prefetch,
    primitive,
    vector,
)

MAX_GROUP_SIZE = 4  # inputs; beyond this, the equal dense convolution is faster
_TILE_WIDTH = 2
_KERNEL_BYTES = 4 * 9


@primitive(types.UniTuple(vector, BAND * _TILE_WIDTH)(int64, int64, int64, int64, int64))
def _sum_tile(builder: Any, corner: Any, pixel: Any, row: Any, weights: Any, inputs: Any) -> Any:
    """Return one output's sums over a tile, row by row."""
    zero, integer = FLOATS(0.0), corner.type
    sums = {key: cgutils.alloca_once_value(builder, zero) for key in np.ndindex(BAND, _TILE_WIDTH)}
    with cgutils.for_range(builder, inputs) as loop:
        channel = builder.add(corner, builder.mul(loop.index, integer(FEATURE_BYTES)))
        taps = builder.add(weights, builder.mul(loop.index, integer(_KERNEL_BYTES)))
        for y, x in np.ndindex(BAND + 2, _TILE_WIDTH + 2):
            start = builder.add(channel, builder.mul(row, integer(y)))
            value = load_feature(builder, builder.add(start, builder.mul(pixel, integer(x))))
            for (i, j), total in sums.items():
                if 0 <= y - i < 3 and 0 <= x - j < 3:
                    weight = emit_load(builder, F32, taps, 4 * (3 * (y - i) + x - j))
                    weight = emit_broadcast(builder, weight)
                    builder.store(emit_fma(builder, weight, value, builder.load(total)), total)
    return cgutils.pack_array(builder, [builder.load(total) for total in sums.values()])


@inline
def _store_tile(
    tile: tuple[Any, np.float32, Vector, Vector, int, int],
    has_residual: bool,
    is_prelu: bool,
    pixel: int,
    row: int,
) -> None:
    sums, gain, bias, parameter, target, residual = tile
    for i in range(BAND):
        for j in range(_TILE_WIDTH):
            value, offset = gain * sums[_TILE_WIDTH * i + j] + bias, i * row + j * pixel
            store_activated(
                target + offset, value, has_residual, residual + offset, is_prelu, parameter
            )


@inner
def convolve_directly(op: Record, job: Record, top: int, owns_next: bool) -> None:
    """Compute one band, from one source and with no pixel shuffle."""
    source, target, residual, weights = op.sources[0], op.target, op.residual, op.weights
    table, gates, is_prelu = op.epilogue, get_gate_address(op, job), op.activation == PRELU
    group_inputs, group_outputs, output_count = op.tap_count, op.block_size, op.output_channels
    input_pixel, pixel = op.input_channels * FEATURE_BYTES, output_count * FEATURE_BYTES
    columns, last_group = job.columns * op.zoom, input_pixel - group_inputs * FEATURE_BYTES
    input_row, row = (columns + 2) * input_pixel, (columns + 2) * pixel
    for left in range(0, columns, _TILE_WIDTH):
        corner = source + get_pixel_index(job, op.zoom, top - 1, left - 1) * input_pixel
        start = get_pixel_index(job, op.zoom, top, left) * pixel
        for i in range(BAND * owns_next):
            for offset in range(0, _TILE_WIDTH * input_pixel, CACHE_LINE):
                prefetch(corner + (BAND + 2 + i) * input_row + offset)
            for offset in range(start, start + _TILE_WIDTH * pixel, CACHE_LINE):
                prefetch(target + (BAND + i) * row + offset)
                prefetch((residual or target) + (BAND + i) * row + offset)
        group, group_end = 0, group_outputs
        for output in range(output_count):
            if output == group_end:  # an output that pads the channel count has no group
                group = min(group + group_inputs * FEATURE_BYTES, last_group)
                group_end += group_outputs
            kernels = weights + _KERNEL_BYTES * group_inputs * output
            sums = _sum_tile(corner + group, input_pixel, input_row, kernels, group_inputs)
            gain, bias, parameter = load_epilogue(table, gates, output)
            offset = start + output * FEATURE_BYTES
            tile = sums, gain, bias, parameter, target + offset, residual + offset
            if residual:
                _store_tile(tile, True, False, pixel, row)
            elif is_prelu:
                _store_tile(tile, False, True, pixel, row)
            else:
                _store_tile(tile, False, False, pixel, row)
