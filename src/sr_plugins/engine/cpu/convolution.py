"""The 3×3 convolution by Winograd's method. Two adjacent tiles pass through a thread's scratch:

source maps --stage--> STAGE     [36 positions][pair of inputs][2 tiles]
         --multiply--> PRODUCTS  [output of a block][2 tiles][36 positions]
           --finish--> target map

Outputs are ordered by the phase of their pixel shuffle, and then by channel.
"""

import numpy as np

from sr_plugins.engine.cpu.epilogue import get_gate_address, load_epilogue
from sr_plugins.engine.cpu.instructions import PRELU, Record
from sr_plugins.engine.cpu.layout import BAND, SPAN, get_pixel_index
from sr_plugins.engine.cpu.product import POSITIONS, PRODUCT_STRIDE, multiply_block
from sr_plugins.engine.cpu.winograd import (
    GAINS,
    INTERMEDIATE_BYTES,
    PATCH_WIDTH,
    TILE,
    finish_tile,
    stage_patch,
)
from sr_plugins.runtime.inner_functions import inline, inner
from sr_plugins.runtime.processor import BLOCK_SIZES, HAS_INT16_PRODUCTS
from sr_plugins.runtime.simd import (
    CACHE_LINE,
    FEATURE_BYTES,
    STAGED_BYTES,
    VECTOR_BYTES,
    Vector,
    broadcast,
    find_peak,
    maximum,
    prefetch,
    store_vector,
)

# Offsets in the scratch memory.
SCALES = 0
PRODUCTS = INTERMEDIATE = SCALES + POSITIONS * VECTOR_BYTES  # never live at the same time
STAGE = PRODUCTS + max(2 * max(BLOCK_SIZES) * PRODUCT_STRIDE, INTERMEDIATE_BYTES)


def get_scratch_size(input_channels: int) -> int:
    return STAGE + POSITIONS * (input_channels * STAGED_BYTES + CACHE_LINE)


@inline
def _get_position_stride(op: Record) -> int:
    """The extra cache line spreads the positions over the cache's sets."""
    stride: int = op.input_channels * STAGED_BYTES + CACHE_LINE
    return stride


@inner
def _stage_tiles(op: Record, job: Record, top: int, left: int, scratch: int) -> Vector:
    """Transform the inputs of two tiles. Returns the factor that undoes their scaling."""
    width, position = job.columns * op.zoom + 2, _get_position_stride(op)
    corner, unit = get_pixel_index(job, op.zoom, top - 1, left - 1), broadcast(1)
    scales, staged, intermediate = scratch + SCALES, scratch + STAGE, scratch + INTERMEDIATE
    if HAS_INT16_PRODUCTS:
        unit = broadcast(0)
        for source in range(op.source_count):
            channels = op.source_channels[source]
            for i in range(TILE):
                address = op.sources[source] + (corner + i * width) * channels * FEATURE_BYTES
                unit = maximum(unit, find_peak(address, PATCH_WIDTH // 2 * channels, op.is_signed))
        scale = 1.0 / unit
        for k in range(POSITIONS):
            store_vector(scales + k * VECTOR_BYTES, GAINS[op.is_signed, k] * scale)
    next_channel = np.int64(FEATURE_BYTES)
    for source in range(op.source_count):
        pixel = op.source_channels[source] * FEATURE_BYTES
        start, row = op.sources[source] + corner * pixel, width * pixel
        for address in range(start, start + pixel, 2 * FEATURE_BYTES):
            stage_patch(address, next_channel, pixel, row, intermediate, scales, staged, position)
            staged += 2 * STAGED_BYTES
    return unit


@inner
def _finish_block(
    op: Record, job: Record, top: int, left: int, first: int, unit: Vector, scratch: int
) -> None:
    """Transform the products of the block of outputs from `first` on, and store them."""
    shuffle, zoom, channels = op.shuffle, op.zoom * op.shuffle, op.output_channels
    target, residual, table, gates = op.target, op.residual, op.epilogue, get_gate_address(op, job)
    pixel, is_prelu = channels * FEATURE_BYTES, op.activation == PRELU
    row = (job.columns * zoom + 2) * pixel
    corner = get_pixel_index(job, zoom, top * shuffle, left * shuffle) * pixel
    phase, channel = divmod(first, channels)
    products = scratch + PRODUCTS
    for output in range(first, min(first + op.block_size, channels * shuffle * shuffle)):
        gain, bias, parameter = load_epilogue(table, gates, output)
        offset = corner + phase // shuffle * row + phase % shuffle * pixel + channel * FEATURE_BYTES
        for _ in range(2):
            tile = products, gain * unit, bias, parameter, target + offset, residual + offset
            if residual:  # three specializations, so that none has a branch inside
                finish_tile(tile, True, False, shuffle * pixel, shuffle * row)
            elif is_prelu:
                finish_tile(tile, False, True, shuffle * pixel, shuffle * row)
            else:
                finish_tile(tile, False, False, shuffle * pixel, shuffle * row)
            offset, products = offset + BAND * shuffle * pixel, products + PRODUCT_STRIDE
        phase, channel = (phase, channel + 1) if channel + 1 < channels else (phase + 1, 0)


@inner
def convolve_winograd(op: Record, job: Record, top: int, scratch: int, owns_next: bool) -> None:
    """Compute one band. `owns_next` says that this thread will compute the next one too."""
    shuffle, block_size, position = op.shuffle, op.block_size, _get_position_stride(op)
    columns, pair_count = job.columns * op.zoom, op.input_channels // 2
    output_count = op.output_channels * shuffle**2

    # The next band is prefetched in equal steps while this one is multiplied.
    step_count = columns // SPAN * -(-output_count // block_size) * POSITIONS
    input_row = (columns + 2) * op.source_channels[0] * FEATURE_BYTES
    output_row = (columns * shuffle + 2) * op.output_channels * FEATURE_BYTES
    input_step = BAND * input_row // step_count + 1 if owns_next else 0
    output_step = BAND * shuffle * output_row // step_count + 1 if owns_next else 0
    next_input = (top + BAND + 2) * input_row
    next_output = ((top + BAND) * shuffle + 1) * output_row
    source, target, residual = op.sources[0], op.target, op.residual or op.target

    for left in range(0, columns, SPAN):
        unit, weights = _stage_tiles(op, job, top, left, scratch), op.weights
        for first in range(0, output_count, block_size):
            for k in range(POSITIONS):
                for offset in range(0, input_step, CACHE_LINE):
                    prefetch(source + next_input + offset)
                for offset in range(0, output_step, CACHE_LINE):
                    prefetch(target + next_output + offset)
                    prefetch(residual + next_output + offset)
                next_input, next_output = next_input + input_step, next_output + output_step
                staged = scratch + STAGE + k * position
                products = scratch + PRODUCTS + k * VECTOR_BYTES
                weights = multiply_block(block_size, staged, weights, products, pair_count)
            _finish_block(op, job, top, left, first, unit, scratch)
