"""The 1×1 convolution, and the 2×2 convolution with stride 2, which is a 1×1 over four taps.

    source maps --scale--> STAGE [4 pairs of pixels][tap][source][pair of inputs][2 pixels]
             --multiply--> PRODUCTS [output of a block][2 pixels][4 pairs] --epilogue--> target map

A span of pixels is staged before any is written, so the target may be one of the sources.
"""

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine.cpu.convolution import PRODUCTS, STAGE
from sr_plugins.engine.cpu.epilogue import get_gate_address, load_epilogue, store_activated
from sr_plugins.engine.cpu.instructions import PRELU, Record
from sr_plugins.engine.cpu.layout import BAND, SPAN, get_pixel_index
from sr_plugins.engine.cpu.product import (
    PRODUCT_STRIDE,
    PackedWeights,
    multiply_block,
    pack_matrix,
)
from sr_plugins.runtime.inner_functions import inline, inner
from sr_plugins.runtime.processor import HAS_INT16_PRODUCTS
from sr_plugins.runtime.simd import (
    CACHE_LINE,
    FEATURE_BYTES,
    STAGED_BYTES,
    VECTOR_BYTES,
    Vector,
    broadcast,
    find_peak,
    load_feature,
    load_vector,
    make_opaque,
    maximum,
    prefetch,
    stage_pair,
)

MAX_STAGED = 8191  # leaves as many bits for the weights
_PREFETCH_DISTANCE = 2 * SPAN  # pixels


def pack_pointwise(weight: NDArray[np.float32]) -> PackedWeights:
    """Pack weights of shape (outputs, inputs, rows, columns)."""
    matrix = weight.transpose(2, 3, 1, 0).reshape(-1, 1, len(weight))
    return pack_matrix(matrix, MAX_STAGED)


@inline
def _stage_span(op: Record, start: int, width: int, size: int, scratch: int) -> Vector:
    """Stage the inputs of SPAN outputs from the pixel `start` on, `size` bytes for each two.

    Returns the factor that undoes their scaling.
    """
    stride = op.stride
    scale = unit = broadcast(1)
    if HAS_INT16_PRODUCTS:
        peak = broadcast(0)
        for source in range(op.source_count):
            channels = op.source_channels[source]
            for tap_row in range(stride):
                address = op.sources[source] + (start + tap_row * width) * channels * FEATURE_BYTES
                peak = maximum(
                    peak, find_peak(address, SPAN // 2 * stride * channels, op.is_signed)
                )
        scale, unit = float(MAX_STAGED) / peak, (1 / MAX_STAGED) * peak
    staged = scratch + STAGE
    for tap in range(stride * stride):
        for source in range(op.source_count):
            pixel = op.source_channels[source] * FEATURE_BYTES
            first = op.sources[source] + (start + (tap >> 1) * width + (tap & 1)) * pixel
            step = stride * pixel
            for channel in range(first, first + pixel, 2 * FEATURE_BYTES):
                for x in range(SPAN):
                    pair = channel + x * step
                    prefetch(pair + _PREFETCH_DISTANCE * step)
                    target = staged + x // 2 * size + x % 2 * STAGED_BYTES
                    stage_pair(
                        target, load_feature(pair), load_feature(pair + FEATURE_BYTES), scale
                    )
                staged = make_opaque(staged + 2 * STAGED_BYTES)
    return unit


@inline
def _store_span(
    span: tuple[int, Vector, Vector, Vector, int, int],
    has_residual: bool,
    is_prelu: bool,
    steps: tuple[int, int],
) -> None:
    """`steps` are the target's bytes between the pixels of a pair, and between pairs."""
    products, gain, bias, parameter, target, residual = span
    for x in range(SPAN):
        value = gain * load_vector(products + x % 2 * PRODUCT_STRIDE + x // 2 * VECTOR_BYTES) + bias
        offset = x % 2 * steps[0] + x // 2 * steps[1]
        store_activated(
            target + offset, value, has_residual, residual + offset, is_prelu, parameter
        )


@inner(inline="always")  # in numba's own IR, which saves LLVM a second pass over the products
def finish_span(
    op: Record,
    job: Record,
    y: int,
    left: int,
    unit: Vector,
    staged_step: int,
    pair_count: int,
    pixel_step: int,
    scratch: int,
) -> None:
    """Multiply and store a span, whose staged pairs of pixels are `staged_step` bytes apart.

    `pixel_step` is 1 if a pair holds adjacent pixels, and else SPAN / 2.
    """
    shuffle, block_size, is_prelu = op.shuffle, op.block_size, op.activation == PRELU
    target, residual, table, gates = op.target, op.residual, op.epilogue, get_gate_address(op, job)
    zoom, pixel = op.zoom * shuffle, op.output_channels * FEATURE_BYTES
    row = (job.columns * zoom + 2) * pixel
    # With a pixel shuffle, the phases of a row are adjacent pixels, and so one run of outputs.
    run_length, step = shuffle * op.output_channels, shuffle * pixel
    steps = pixel_step * step, (2 if pixel_step == 1 else 1) * step
    offset = get_pixel_index(job, zoom, y * shuffle, left * shuffle) * pixel
    weights = next_weights = op.weights
    run_end, ahead = run_length, offset + _PREFETCH_DISTANCE * step
    for first in range(0, shuffle * run_length, block_size):
        products, weights = scratch + PRODUCTS, next_weights
        for n in range(make_opaque(SPAN // 2)):
            staged, sums = scratch + STAGE + n * staged_step, products + n * VECTOR_BYTES
            next_weights = multiply_block(block_size, staged, weights, sums, pair_count)
        for output in range(first, min(first + block_size, shuffle * run_length)):
            if output == run_end:
                offset, run_end = offset + row - step, run_end + run_length
                ahead = offset + _PREFETCH_DISTANCE * step
            for line in range(0, SPAN * FEATURE_BYTES, CACHE_LINE):
                prefetch((residual or target) + ahead + line)
            gain, bias, parameter = load_epilogue(table, gates, output)
            span = products, gain * unit, bias, parameter, target + offset, residual + offset
            if residual:
                _store_span(span, True, False, steps)
            elif is_prelu:
                _store_span(span, False, True, steps)
            else:
                _store_span(span, False, False, steps)
            offset, ahead = offset + FEATURE_BYTES, ahead + SPAN * FEATURE_BYTES
            products += 2 * PRODUCT_STRIDE


@inner
def convolve_pointwise(op: Record, job: Record, top: int, scratch: int) -> None:
    """Compute one band."""
    stride, zoom = op.stride, op.zoom * op.stride
    pair_count = stride * stride * op.input_channels // 2
    size = 2 * STAGED_BYTES * pair_count
    for y in range(top, top + BAND):
        for left in range(0, job.columns * op.zoom, SPAN):
            start = get_pixel_index(job, zoom, y * stride, left * stride)
            unit = _stage_span(op, start, job.columns * zoom + 2, size, scratch)
            finish_span(op, job, y, left, unit, size, pair_count, 1, scratch)
