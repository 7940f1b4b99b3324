"""The kernels that the backward pass needs besides the forward convolutions.

Maps have the layout of `engine/cpu/layout.py`, but each lane holds its own crop, so all ghosts are
zero. A `shape` is a map's rows, columns and channels, without ghosts.
"""

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine.cpu.layout import SPAN
from sr_plugins.runtime.compilation import kernel
from sr_plugins.runtime.inner_functions import inline
from sr_plugins.runtime.simd import (
    FEATURE_BYTES,
    VECTOR_BYTES,
    apply_mask,
    broadcast,
    load_feature,
    load_vector,
    mask_positive,
    maximum,
    store_feature,
    store_vector,
)

type Shape = tuple[int, int, int]
type LaneValues = NDArray[np.float32]  # [channel][lane]


@inline
def get_offset(shape: Shape, y: int, x: int) -> int:
    return ((y + 1) * (shape[1] + 2) + x + 1) * shape[2] * FEATURE_BYTES


@kernel
def scale_and_add(
    shape: Shape,
    target: int,
    source: int,
    gain: LaneValues,
    bias: LaneValues,
    residual: int,
    floor: float,
) -> None:
    """Compute target = max(gain × source + bias + residual, floor). `residual` may be 0."""
    gains, biases = np.int64(gain.ctypes.data), np.int64(bias.ctypes.data)
    for y in range(shape[0]):
        offset = get_offset(shape, y, np.int64(0))
        for _ in range(shape[1]):
            for c in range(0, shape[2] * VECTOR_BYTES, VECTOR_BYTES):
                value = load_vector(gains + c) * load_feature(source + offset)
                value += load_vector(biases + c)
                if residual:
                    value += load_feature(residual + offset)
                store_feature(target + offset, maximum(value, broadcast(floor)))
                offset += FEATURE_BYTES


@kernel
def sum_pixels(shape: Shape, source: int, multiplier: int, sums: LaneValues) -> None:
    """Add a map's pixels to `sums`, each times that of the map `multiplier` unless that is 0."""
    target, pixel = np.int64(sums.ctypes.data), shape[2] * FEATURE_BYTES
    for y in range(shape[0]):
        for x in range(0, shape[1], SPAN):
            for c in range(shape[2]):
                first, total = get_offset(shape, y, x) + c * FEATURE_BYTES, broadcast(0)
                for n in range(SPAN):
                    value = load_feature(source + first + n * pixel)
                    if multiplier:
                        value = value * load_feature(multiplier + first + n * pixel)
                    total += value
                address = target + c * VECTOR_BYTES
                store_vector(address, load_vector(address) + total)


@kernel
def unshuffle(shape: Shape, target: int, source: int, factor: int, mask: int) -> None:
    """Unshuffle a map to (phase, channel) order, with 0 where the map `mask` is not positive.

    `mask` may be 0 for none. With a factor of 1, this is the gradient of a ReLU.
    """
    rows, columns, channels = shape
    target_shape = rows // factor, columns // factor, channels * factor**2
    run = factor * channels * FEATURE_BYTES
    for y in range(rows):
        for x in range(target_shape[1]):
            start = target + get_offset(target_shape, y // factor, x) + y % factor * run
            offset = get_offset(shape, y, x * factor)
            for n in range(0, run, FEATURE_BYTES):
                value = load_feature(source + offset + n)
                if mask:
                    value = apply_mask(mask_positive(load_feature(mask + offset + n)), value)
                store_feature(start + n, value)
