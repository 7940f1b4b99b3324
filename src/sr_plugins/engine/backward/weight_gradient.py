"""The gradient of a convolution's weights: dot products of inputs and output gradients.

A 3×3 layer takes them at the 36 positions of Winograd's tiles, which needs a quarter of the
products. Both operands are staged one chunk of the map at a time:

    [position][step][channel][2 pairs]    a step is 4 tiles, or for a 1×1 layer 4 pixels
"""

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from sr_plugins.engine.backward.kernels import Shape, get_offset
from sr_plugins.engine.cpu import winograd
from sr_plugins.engine.cpu.layout import BAND, SPAN
from sr_plugins.engine.cpu.product import (
    DOT_COLUMNS,
    DOT_ROWS,
    DOT_STEP,
    POSITIONS,
    compute_dot_products,
)
from sr_plugins.engine.cpu.winograd import A2, B2, TILE, A, B, Vectors
from sr_plugins.runtime import workspace
from sr_plugins.runtime.compilation import kernel
from sr_plugins.runtime.inner_functions import inline, inner
from sr_plugins.runtime.processor import HAS_INT16_PRODUCTS, LANES
from sr_plugins.runtime.simd import (
    CACHE_LINE,
    FEATURE_BYTES,
    STAGED_BYTES,
    VECTOR_BYTES,
    Vector,
    broadcast,
    find_peak,
    load_feature,
    load_scalar,
    load_vector,
    maximum,
    multiply_add,
    stage_pair,
    store_scalar,
    store_vector,
    sum_lanes_of_each,
)

type Floats = NDArray[np.float32]
type Addresses = NDArray[np.int64]

_TILE_STEPS, _PIXEL_STEPS = 8, 32  # in a chunk: more would not stay in the cache
_SCALES = 0
_INTERMEDIATE = _SCALES + 2 * POSITIONS * VECTOR_BYTES
_SUMS = _INTERMEDIATE + winograd.INTERMEDIATE_BYTES
_STAGE = _SUMS + DOT_ROWS * DOT_COLUMNS * VECTOR_BYTES


@register_jitable
def _get_step_stride(channels: int) -> int:
    """Return an odd number of blocks, which spreads the steps over the cache's sets."""
    return (-(-channels // DOT_ROWS) | 1) * DOT_ROWS * DOT_STEP


def _get_max_staged(steps: int) -> float:
    """Return the peak operand with which no sum can overflow int32."""
    return float(np.sqrt(2**31 / (4 * steps)) - 1) if HAS_INT16_PRODUCTS else 1.0


def _compute_tile_gains() -> Floats:
    """Return [is_signed][inputs, gradient][position], for maps whose peak is 1."""
    bounds = np.append(abs(np.vander(winograd.POINTS, BAND)).sum(1), 1)
    inputs, gradient = winograd.GAINS / winograd.MAX_STAGED, 1 / np.kron(bounds, bounds)
    gains = _get_max_staged(_TILE_STEPS) * np.array([[row, gradient] for row in inputs])
    return np.asarray(gains if HAS_INT16_PRODUCTS else np.ones_like(gains), np.float32)


_TILE_GAINS, _PIXEL_GAIN = _compute_tile_gains(), np.float32(_get_max_staged(_PIXEL_STEPS))
_TO_TAPS = winograd.build_weight_transform(1) / _TILE_GAINS.prod(1)[..., None]


def compute_weight_gradient(
    shape: Shape, sources: list[int], is_signed: bool, gradient: int, weight_shape: tuple[int, ...]
) -> Floats:
    """Compute it from the addresses of the source maps and of the output's gradient."""
    outputs, inputs, size, _ = weight_shape
    positions, steps = (POSITIONS, _TILE_STEPS) if size == 3 else (1, _PIXEL_STEPS)
    totals = np.zeros((positions, outputs, inputs), np.float32)
    staged = positions * (steps * _get_step_stride(inputs + outputs) + CACHE_LINE)
    memory = workspace.allocate_aligned(_STAGE + staged + DOT_ROWS * DOT_STEP)
    scratch = memory.ctypes.data
    if size == 1:
        _accumulate_by_pixels(shape, np.array(sources, np.int64), gradient, totals, scratch)
        return totals.reshape(weight_shape)
    _accumulate_by_tiles(
        shape, np.array(sources, np.int64), int(is_signed), gradient, totals, scratch
    )
    # One small matmul for each output, as in `pack_winograd`, so that BLAS's threads stay asleep.
    taps: Floats = _TO_TAPS[int(is_signed)].T @ totals.swapaxes(0, 1)
    return taps.swapaxes(1, 2).reshape(weight_shape)


@inner
def _find_peak_of_maps(maps: Addresses, start: int, stop: int) -> Vector:
    """Return each lane's peak between two offsets of the maps."""
    if not HAS_INT16_PRODUCTS:
        return broadcast(1)
    peak = broadcast(0)
    for address in maps:
        peak = maximum(peak, find_peak(address + start, (stop - start) // (2 * FEATURE_BYTES), 1))
    return peak


@inner
def _accumulate_dot_products(
    totals: Floats, staged: int, steps: int, unit: Vector, sums: int
) -> None:
    """Accumulate one position. In each step, the outputs follow the inputs."""
    (outputs, inputs), target = totals.shape, np.int64(totals.ctypes.data)
    for first in range(0, outputs, DOT_ROWS):
        for column in range(0, inputs, DOT_COLUMNS):
            rows, columns = staged + (inputs + first) * DOT_STEP, staged + column * DOT_STEP
            compute_dot_products(rows, columns, _get_step_stride(inputs + outputs), steps, sums)
            for n in range(0, DOT_ROWS * DOT_COLUMNS, LANES):
                store_vector(sums + 4 * n, sum_lanes_of_each(sums + n * VECTOR_BYTES, unit))
            for o in range(min(DOT_ROWS, outputs - first)):
                for i in range(min(DOT_COLUMNS, inputs - column)):
                    address = target + 4 * ((first + o) * inputs + column + i)
                    store_scalar(
                        address,
                        load_scalar(address) + load_scalar(sums + 4 * (o * DOT_COLUMNS + i)),
                    )


@inner
def _stage_pixels(
    shape: Shape, maps: Addresses, first: int, stop: int, target: int, stride: int
) -> Vector:
    """Stage these steps, counted along the rows. Returns the factor that undoes their scaling."""
    steps_per_row, pixel = shape[1] // 4, shape[2] * FEATURE_BYTES
    start = get_offset(shape, first // steps_per_row, first % steps_per_row * 4)
    peak = _find_peak_of_maps(
        maps,
        start,
        get_offset(shape, (stop - 1) // steps_per_row, (stop - 1) % steps_per_row * 4 + 4),
    )
    scale = _PIXEL_GAIN / peak
    for source in maps:
        for step in range(first, stop):
            address = source + get_offset(shape, step // steps_per_row, step % steps_per_row * 4)
            staged = target + (step - first) * stride
            for c in range(address, address + pixel, FEATURE_BYTES):
                stage_pair(staged, load_feature(c), load_feature(c + pixel), scale)
                stage_pair(
                    staged + STAGED_BYTES,
                    load_feature(c + 2 * pixel),
                    load_feature(c + 3 * pixel),
                    scale,
                )
                staged += DOT_STEP
        target += shape[2] * DOT_STEP
    return (1 / _PIXEL_GAIN) * peak


@kernel
def _accumulate_by_pixels(
    shape: Shape, sources: Addresses, gradient: int, totals: Floats, scratch: int
) -> None:
    (rows, columns, _), (_, outputs, inputs) = shape, totals.shape
    steps, stride, target = (
        rows * columns // 4,
        _get_step_stride(inputs + outputs),
        scratch + _STAGE,
    )
    gradients = np.full(1, gradient)
    for first in range(0, steps, _PIXEL_STEPS):
        stop = min(first + _PIXEL_STEPS, steps)
        unit = _stage_pixels(shape, sources, first, stop, target, stride) * _stage_pixels(
            (rows, columns, outputs), gradients, first, stop, target + inputs * DOT_STEP, stride
        )
        _accumulate_dot_products(totals[0], target, stop - first, unit, scratch + _SUMS)


@inline
def _evaluate_at_points(y0: Vector, y1: Vector, y2: Vector, y3: Vector) -> Vectors:
    """Apply the transposed output transform: evaluate a cubic at Winograd's points."""
    even_a, odd_a, even_b, odd_b = y0 + A2 * y2, y1 + A2 * y3, y0 + B2 * y2, y1 + B2 * y3
    plus_a, minus_a = multiply_add(A, odd_a, even_a), multiply_add(-A, odd_a, even_a)
    return y0, plus_a, minus_a, multiply_add(B, odd_b, even_b), multiply_add(-B, odd_b, even_b), y3


@inline
def _evaluate_row_at_points(address: int) -> Vectors:
    row: Vectors = _evaluate_at_points(
        load_vector(address),
        load_vector(address + VECTOR_BYTES),
        load_vector(address + 2 * VECTOR_BYTES),
        load_vector(address + 3 * VECTOR_BYTES),
    )
    return row


@inline
def _stage_gradient(
    address: int, pixel: int, row: int, intermediate: int, scales: int, target: int, position: int
) -> None:
    """Stage one channel of four tiles, as `winograd.stage_patch` stages their inputs."""
    for half in range(2):
        for x in range(SPAN):
            top = address + half * BAND * row + x * pixel
            y = _evaluate_at_points(
                load_feature(top),
                load_feature(top + row),
                load_feature(top + 2 * row),
                load_feature(top + 3 * row),
            )
            for i in range(TILE):
                store_vector(intermediate + ((2 * i + half) * SPAN + x) * VECTOR_BYTES, y[i])
    for i in range(TILE):
        for tile in range(2):
            left = intermediate + (2 * i * SPAN + tile * BAND) * VECTOR_BYTES
            upper, lower = (
                _evaluate_row_at_points(left),
                _evaluate_row_at_points(left + SPAN * VECTOR_BYTES),
            )
            for j in range(TILE):
                scale = load_vector(scales + (TILE * i + j) * VECTOR_BYTES)
                stage_pair(target + j * position + tile * STAGED_BYTES, upper[j], lower[j], scale)
        target += TILE * position


@kernel
def _accumulate_by_tiles(
    shape: Shape, sources: Addresses, is_signed: int, gradient: int, totals: Floats, scratch: int
) -> None:
    (rows, columns, channels), (_, outputs, inputs) = shape, totals.shape
    output_shape, steps_per_row, stride = (
        (rows, columns, outputs),
        columns // SPAN,
        _get_step_stride(inputs + outputs),
    )
    position = _TILE_STEPS * stride + CACHE_LINE  # which spreads them over the cache
    intermediate, scales, table_size = (
        scratch + _INTERMEDIATE,
        scratch + _SCALES,
        POSITIONS * VECTOR_BYTES,
    )
    peaks = (
        _find_peak_of_maps(sources, np.int64(0), get_offset(shape, rows, columns)),
        _find_peak_of_maps(
            np.full(1, gradient), np.int64(0), get_offset(output_shape, rows, columns)
        ),
    )
    for side in range(2):
        for k in range(POSITIONS):
            store_vector(
                scales + side * table_size + k * VECTOR_BYTES,
                _TILE_GAINS[is_signed, side, k] / peaks[side],
            )
    steps = rows // SPAN * steps_per_row
    for first in range(0, steps, _TILE_STEPS):
        count = min(_TILE_STEPS, steps - first)
        for step in range(count):
            y, x = (first + step) // steps_per_row * SPAN, (first + step) % steps_per_row * SPAN
            target, pixel = scratch + _STAGE + step * stride, channels * FEATURE_BYTES
            row = (columns + 2) * pixel
            for source in sources:
                corner = source + get_offset(shape, y - 1, x - 1)
                for address in range(corner, corner + pixel, FEATURE_BYTES):
                    winograd.stage_patch(
                        address, BAND * row, pixel, row, intermediate, scales, target, position
                    )
                    target += DOT_STEP
            corner, pixel = gradient + get_offset(output_shape, y, x), outputs * FEATURE_BYTES
            row = (columns + 2) * pixel
            for address in range(corner, corner + pixel, FEATURE_BYTES):
                _stage_gradient(
                    address, pixel, row, intermediate, scales + table_size, target, position
                )
                target += DOT_STEP
        for k in range(POSITIONS):
            staged = scratch + _STAGE + k * position
            _accumulate_dot_products(totals[k], staged, count, peaks[0] * peaks[1], scratch + _SUMS)
