"""Elementwise operations that no convolution absorbed: the epilogue on a product of 0 to 2 maps."""

from sr_plugins.engine.cpu.epilogue import get_gate_address, load_epilogue
from sr_plugins.engine.cpu.instructions import CLAMP, PRELU, SIGMOID, SILU, SOFTSIGN, TANH, Record
from sr_plugins.engine.cpu.layout import BAND, get_pixel_index
from sr_plugins.runtime.inner_functions import inline, inner
from sr_plugins.runtime.simd import (
    FEATURE_BYTES,
    Vector,
    broadcast,
    load_feature,
    maximum,
    minimum,
    scale_negative,
    store_feature,
)

type Quad = tuple[Vector, Vector, Vector, Vector]  # adjacent pixels, whose latencies overlap

_TANH_LIMIT = 6.297019  # where the approximant reaches 1


@inline
def _compute_tanh(x: Vector) -> Vector:
    """Padé's approximant of order 9/8, which is within 7e-6."""
    x = minimum(maximum(x, broadcast(-_TANH_LIMIT)), broadcast(_TANH_LIMIT))
    y = x * x
    odd = ((y + broadcast(990)) * y + broadcast(135135)) * y + broadcast(4729725)
    even = ((45.0 * y + broadcast(13860)) * y + broadcast(945945)) * y + broadcast(16216200)
    return x * (odd * y + broadcast(34459425)) / (even * y + broadcast(34459425))


@inline
def _apply_through_tanh(x: Vector, factors: Quad) -> Vector:
    """sigmoid(x) = (1 + tanh(x / 2)) / 2, and SiLU is x times that."""
    input_gain, slope, gain, offset = factors
    return _compute_tanh(input_gain * x) * (slope * x + gain) + (slope * x + offset)


@inline
def _apply_softsign(x: Vector) -> Vector:
    return x / (broadcast(1) + maximum(x, -1.0 * x))


@inline
def _activate(activation: int, quad: Quad, parameter: Vector, factors: Quad) -> Quad:
    (a, b, c, d), p = quad, parameter
    if activation == CLAMP:
        return maximum(a, p), maximum(b, p), maximum(c, p), maximum(d, p)
    if activation == PRELU:
        a, b = scale_negative(a, p), scale_negative(b, p)
        return a, b, scale_negative(c, p), scale_negative(d, p)
    if activation == SOFTSIGN:
        return _apply_softsign(a), _apply_softsign(b), _apply_softsign(c), _apply_softsign(d)
    a, b = _apply_through_tanh(a, factors), _apply_through_tanh(b, factors)
    return a, b, _apply_through_tanh(c, factors), _apply_through_tanh(d, factors)


@inline
def _load_quad(address: int, pixel: int) -> Quad:
    a, b = load_feature(address), load_feature(address + pixel)
    return a, b, load_feature(address + 2 * pixel), load_feature(address + 3 * pixel)


@inline
def _multiply_quad(x: Quad, address: int, pixel: int) -> Quad:
    y = _load_quad(address, pixel)
    return x[0] * y[0], x[1] * y[1], x[2] * y[2], x[3] * y[3]


@inline
def _add_quads(x: Quad, y: Quad) -> Quad:
    return x[0] + y[0], x[1] + y[1], x[2] + y[2], x[3] + y[3]


@inner
def apply_elementwise(op: Record, job: Record, top: int) -> None:
    """Compute one band."""
    target, residual, activation = op.target, op.residual, op.activation
    channels, table, gates = op.output_channels, op.epilogue, get_gate_address(op, job)
    first, second, source_count = op.sources[0], op.sources[1], op.source_count
    pixel, is_tanh, half = (
        channels * FEATURE_BYTES,
        activation == TANH,
        0.5 * (activation == SIGMOID),
    )
    input_gain, slope = broadcast(0.5 + 0.5 * is_tanh), broadcast(0.5 * (activation == SILU))
    factors = input_gain, slope, broadcast(half + is_tanh), broadcast(half)
    for y in range(top, top + BAND):
        for left in range(0, job.columns * op.zoom, 4):
            offset = get_pixel_index(job, op.zoom, y, left) * pixel
            for channel in range(channels):
                scalar_gain, bias, parameter = load_epilogue(table, gates, channel)
                gain = broadcast(scalar_gain)
                quad = gain, gain, gain, gain
                if source_count:
                    quad = _multiply_quad(quad, first + offset, pixel)
                if source_count > 1:
                    quad = _multiply_quad(quad, second + offset, pixel)
                quad = _add_quads(quad, (bias, bias, bias, bias))
                if residual:
                    quad = _add_quads(quad, _load_quad(residual + offset, pixel))
                quad = _activate(activation, quad, parameter, factors)
                for x in range(4):
                    store_feature(target + offset + x * pixel, quad[x])
                offset += FEATURE_BYTES
