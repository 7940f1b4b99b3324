"""Plane means, and the dense layers on the vectors that follow from them.

The mean of a 3×3 convolution follows from sums over its input: each tap sees the whole map but for
one row and one column. So a gate is known before the convolution that it pools and multiplies.

    job.sums     [band][all, first, last row][all, first, last column][channel], float32
    op.weights   [output][input], float32, where the inputs are a vector or the mean of job.sums

Bands are added in order, so the result does not depend on which thread computed which.
"""

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine.cpu.epilogue import EPILOGUE_BYTES, activate_scalar, get_gate_address
from sr_plugins.engine.cpu.instructions import Record
from sr_plugins.engine.cpu.layout import (
    BAND,
    BOTTOMMOST,
    LEFTMOST,
    RIGHTMOST,
    TOPMOST,
    USED,
    get_pixel_index,
)
from sr_plugins.runtime.inner_functions import inline, inner
from sr_plugins.runtime.simd import (
    FEATURE_BYTES,
    VECTOR_BYTES,
    Vector,
    apply_mask,
    broadcast,
    load_feature,
    load_scalar,
    load_vector,
    store_scalar,
    store_vector,
    sum_lanes,
)

SUM_COUNT = 9
_SUMS_OF_TAP = np.array([[1, 0, -1], [1, 0, 0], [1, -1, 0]], np.float32)  # of all, first and last


def compute_mean_matrix(weight: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the matrix from `job.sums` to the means of a dense 3×3 convolution."""
    matrix = _SUMS_OF_TAP.T @ weight @ _SUMS_OF_TAP
    return np.asarray(matrix.transpose(0, 2, 3, 1).reshape(len(weight), -1))


@inline
def _store_masked_sum(target: int, mask: int, value: Vector) -> None:
    store_scalar(target, sum_lanes(apply_mask(load_vector(mask), value)))


@inner
def accumulate_sums(op: Record, job: Record, top: int) -> None:
    """Sum one band of a map whose padding is zero."""
    channels, pixel, masks = op.input_channels, op.input_channels * FEATURE_BYTES, job.masks
    zoom, columns, stride = op.zoom, job.columns * op.zoom, 4 * op.input_channels
    last_row = (job.height * zoom - 1) % (job.rows * zoom)
    last_column = (job.width * zoom - 1) % columns
    first = op.sources[0] + get_pixel_index(job, zoom, top, np.int64(0)) * pixel
    for channel in range(channels):
        target = job.sums + top // BAND * SUM_COUNT * stride + 4 * channel
        for n in range(SUM_COUNT):
            store_scalar(target + n * stride, 0)
        totals = broadcast(0), broadcast(0), broadcast(0)
        for i in range(BAND):
            start, total = first + i * (columns + 2) * pixel + channel * FEATURE_BYTES, broadcast(0)
            for address in range(start, start + columns * pixel, 2 * pixel):
                total += load_feature(address) + load_feature(address + pixel)
            left, right = load_feature(start), load_feature(start + last_column * pixel)
            left = apply_mask(load_vector(masks + LEFTMOST), left)
            sums = total, left, apply_mask(load_vector(masks + RIGHTMOST), right)
            totals = totals[0] + sums[0], totals[1] + sums[1], totals[2] + sums[2]
            for n in range(3):
                if top + i == 0:
                    _store_masked_sum(target + (3 + n) * stride, masks + TOPMOST, sums[n])
                if top + i == last_row:
                    _store_masked_sum(target + (6 + n) * stride, masks + BOTTOMMOST, sums[n])
        for n in range(3):
            _store_masked_sum(target + n * stride, masks + USED, totals[n])


@inner
def apply_dense(op: Record, job: Record, scratch: int) -> None:
    """Write the vector at the offset `op.mode`, from the one at `op.gate` or else from the sums."""
    source, size, divisor = get_gate_address(op, job), 4 * op.tap_count, 1.0
    if not source:
        source, divisor = scratch, float(job.height * job.width * op.zoom**2)
        for offset in range(0, size, VECTOR_BYTES):  # nothing reads a last vector's excess
            total = broadcast(0)
            for band in range(job.rows * op.zoom // BAND):
                total += load_vector(job.sums + band * size + offset)
            store_vector(scratch + offset, total)
    for output in range(op.output_channels):
        weights, epilogue, dot = (
            op.weights + output * size,
            op.epilogue + output * EPILOGUE_BYTES,
            0.0,
        )
        for offset in range(0, size, 4):
            dot += load_scalar(weights + offset) * load_scalar(source + offset)
        value = dot / divisor + load_scalar(epilogue + 4)
        value = activate_scalar(op.activation, value, np.float64(load_scalar(epilogue + 8)))
        store_scalar(job.vectors + 4 * (op.mode + output), value)
