"""The transforms of Winograd's F(4×4, 3×3): 36 multiplications for 16 pixels in place of 144.

    6×10 pixels --columns--> [6][10][2 channels] --rows--> [36 positions][input pair][2 tiles]
    [36 positions] of products --columns--> 4×6 in registers --rows--> 4×4 pixels

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016).
"""

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine.cpu.epilogue import store_activated
from sr_plugins.engine.cpu.layout import BAND, SPAN
from sr_plugins.engine.cpu.product import PackedWeights, pack_matrix
from sr_plugins.runtime.inner_functions import inline
from sr_plugins.runtime.processor import HAS_INT16_PRODUCTS
from sr_plugins.runtime.simd import (
    STAGED_BYTES,
    VECTOR_BYTES,
    Vector,
    load_feature,
    load_vector,
    make_opaque,
    multiply_add,
    stage_pair,
    store_vector,
)

TILE, PATCH_WIDTH = BAND + 2, SPAN + 2
INTERMEDIATE_BYTES = TILE * PATCH_WIDTH * 2 * VECTOR_BYTES

# Interpolating at 0, ±A, ±B and infinity with A B = 1 amplifies rounding less than ±1, ±2 does.
POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
A, A2, A3, B, B2, B3 = (np.float32(p**n) for p in POINTS[1::2] for n in (1, 2, 3))

# The weights at ±B are small. They are stored divided by this, to use as many bits as the others.
R = A3
MAX_STAGED = 32700

type Vectors = tuple[Vector, ...]


@inline
def _transform_input(
    d0: Vector, d1: Vector, d2: Vector, d3: Vector, d4: Vector, d5: Vector
) -> Vectors:
    """Apply the input transform along one axis."""
    even_a, odd_a, even_b, odd_b = d4 - B2 * d2, d3 - B2 * d1, d4 - A2 * d2, d3 - A2 * d1
    return (
        d0 + d4 - (A2 + B2) * d2,
        multiply_add(A, odd_a, even_a),
        multiply_add(-A, odd_a, even_a),
        multiply_add(B, odd_b, even_b),
        multiply_add(-B, odd_b, even_b),
        d1 + d5 - (A2 + B2) * d3,
    )


@inline
def _transform_output(
    m0: Vector, m1: Vector, m2: Vector, m3: Vector, m4: Vector, m5: Vector
) -> Vectors:
    """Apply the output transform along one axis. The caller multiplies output n by A**n."""
    sum_a, odd_a, sum_b, odd_b = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    first, last = m0 + sum_a + R * sum_b, odd_a + B3 * m5 + R * B3 * B3 * odd_b
    return first, odd_a + R * B2 * odd_b, sum_a + R * B2 * B2 * sum_b, last


def _compute_gains() -> NDArray[np.float32]:
    """Return the gains that map inputs of at most 1 to all of int16, as [is_signed][position]."""
    # Each row of `_transform_input` is the polynomial whose roots are the other points.
    roots = [*([q for q in POINTS if q != p] for p in POINTS), POINTS]
    transform = np.array([np.pad(np.poly(others), (5 - len(others), 0)) for others in roots])
    both_axes = np.kron(transform, transform)
    up, down = both_axes.clip(min=0).sum(1), -both_axes.clip(max=0).sum(1)
    gains = MAX_STAGED / np.array([np.maximum(up, down), up + down])
    return np.asarray(gains if HAS_INT16_PRODUCTS else np.ones_like(gains), np.float32)


def build_weight_transform(divisor: float) -> NDArray[np.float32]:
    """Return [position][tap], with the weights at ±B divided by `divisor`."""
    rows = [p ** np.arange(3) / np.prod([p - q for q in POINTS if q != p]) for p in POINTS]
    along_one_axis = (
        np.array([*rows, [0, 0, 1]]) / np.array([1, 1, 1, divisor, divisor, 1])[:, None]
    )
    return np.kron(along_one_axis, along_one_axis).astype(np.float32)


GAINS, _WEIGHT_TRANSFORM = _compute_gains(), build_weight_transform(float(R))


def pack_winograd(weight: NDArray[np.float32], is_signed: bool) -> PackedWeights:
    """Pack weights of shape (outputs, inputs, 3, 3). Unsigned inputs gain a bit of precision."""
    outputs, inputs, *_ = weight.shape
    taps = np.ascontiguousarray(weight.transpose(1, 2, 3, 0)).reshape(inputs, 9, outputs)
    # One small matmul for each input: a large one would wake BLAS's threads to spin beside ours.
    return pack_matrix(_WEIGHT_TRANSFORM / GAINS[int(is_signed), :, None] @ taps, MAX_STAGED)


@inline
def _load_six(address: int, step: int) -> Vectors:
    return (
        load_vector(address),
        load_vector(address + step),
        load_vector(address + 2 * step),
        load_vector(address + 3 * step),
        load_vector(address + 4 * step),
        load_vector(address + 5 * step),
    )


@inline
def stage_patch(
    address: int,
    other: int,
    pixel: int,
    row: int,
    intermediate: int,
    scales: int,
    staged: int,
    position: int,
) -> None:
    """Transform the channel of a patch at `address`, paired with the one `other` bytes on."""
    for j in range(PATCH_WIDTH):
        for channel in range(2):
            top = address + channel * other
            d0, d1, d2 = load_feature(top), load_feature(top + row), load_feature(top + 2 * row)
            d = _transform_input(
                d0,
                d1,
                d2,
                load_feature(top + 3 * row),
                load_feature(top + 4 * row),
                load_feature(top + 5 * row),
            )
            for i in range(TILE):
                store_vector(
                    intermediate + (2 * (PATCH_WIDTH * i + j) + channel) * VECTOR_BYTES, d[i]
                )
        address = make_opaque(address + pixel)
    step = np.int64(2 * VECTOR_BYTES)
    for i in range(TILE):
        for tile in range(2):
            left = intermediate + (PATCH_WIDTH * i + BAND * tile) * step
            first, second = (
                _transform_input(*_load_six(left, step)),
                _transform_input(*_load_six(left + VECTOR_BYTES, step)),
            )
            for j in range(TILE):
                scale = load_vector(scales + (TILE * i + j) * VECTOR_BYTES)
                stage_pair(staged + j * position + tile * STAGED_BYTES, first[j], second[j], scale)
        staged = make_opaque(staged + TILE * position)


@inline
def _transform_column(address: int) -> Vectors:
    column: Vectors = _transform_output(*_load_six(address, np.int64(TILE * VECTOR_BYTES)))
    return column


@inline
def finish_tile(
    tile: tuple[int, Vector, Vector, Vector, int, int],
    has_residual: bool,
    is_prelu: bool,
    pixel: int,
    row: int,
) -> None:
    """Transform one channel of one tile, and store it through the epilogue."""
    products, gain, bias, parameter, target, residual = tile
    c0, c1, c2 = (
        _transform_column(products),
        _transform_column(products + VECTOR_BYTES),
        _transform_column(products + 2 * VECTOR_BYTES),
    )
    c3, c4, c5 = (
        _transform_column(products + 3 * VECTOR_BYTES),
        _transform_column(products + 4 * VECTOR_BYTES),
        _transform_column(products + 5 * VECTOR_BYTES),
    )
    for i in range(BAND):
        e, row_gain = _transform_output(c0[i], c1[i], c2[i], c3[i], c4[i], c5[i]), gain
        for j in range(BAND):
            value, offset = e[j] * gain + bias, j * pixel
            store_activated(
                target + offset, value, has_residual, residual + offset, is_prelu, parameter
            )
            gain = A * gain
        gain, target, residual = (
            A * row_gain,
            make_opaque(target + row),
            make_opaque(residual + row),
        )
