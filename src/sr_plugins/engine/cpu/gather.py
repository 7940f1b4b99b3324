"""Operations that rearrange or resample maps, as a weighted sum or a maximum over a list of taps.

It serves concatenation, pixel shuffles, pooling, resizing and padding, where no convolution
absorbed them.

    op.weights   [row phase][column phase][output][op.tap_count][TAP_FIELDS], float32
"""

import numpy as np

from sr_plugins.engine.cpu.instructions import Record
from sr_plugins.engine.cpu.layout import BAND, get_pixel_index, mirror_index
from sr_plugins.runtime.inner_functions import inner
from sr_plugins.runtime.processor import LANES
from sr_plugins.runtime.simd import (
    FEATURE_BYTES,
    Vector,
    broadcast,
    load_feature,
    load_index,
    load_scalar,
    load_vector,
    maximum,
    store_feature,
    store_vector,
)

TAP_FIELDS = "source", "source_channels", "channel", "row", "column", "weight"
_TAP_BYTES = 4 * len(TAP_FIELDS)
_MAX_RADIUS = 2

# `op.mode`. The last two also write the target's padding and ghosts, for a convolution to read.
WEIGHTED_SUM, MAXIMUM, PAD_REPLICATE, PAD_REFLECT = range(4)


@inner
def _load_across_lanes(
    op: Record, job: Record, channel: int, pixel: int, y: int, x: int, scratch: int
) -> Vector:
    """Load a pixel that may lie in another lane's block, or beyond the image."""
    zoom, repeats_edge = op.zoom * op.stride, op.mode != PAD_REFLECT
    rows, columns = job.rows * zoom, job.columns * zoom
    for lane in range(LANES):
        block_y, block_x = divmod(lane, job.blocks_per_row)
        image_y = mirror_index(block_y * rows + y, job.height * zoom, repeats_edge)
        image_x = mirror_index(block_x * columns + x, job.width * zoom, repeats_edge)
        source_lane = image_y // rows * job.blocks_per_row + image_x // columns
        address = channel + get_pixel_index(job, zoom, image_y % rows, image_x % columns) * pixel
        # Only the first element counts: the next lane's store overwrites the others.
        value = load_feature(address + source_lane * (FEATURE_BYTES // LANES))
        store_vector(scratch + 4 * lane, value)
    return load_vector(scratch)


@inner
def _load_tap(op: Record, job: Record, tap: int, y: int, x: int, scratch: int) -> Vector:
    zoom, pixel = op.zoom * op.stride, load_index(tap + 4) * FEATURE_BYTES
    channel = op.sources[load_index(tap)] + load_index(tap + 8) * FEATURE_BYTES
    y, x = y + load_index(tap + 12), x + load_index(tap + 16)
    rows, columns = job.rows * zoom, job.columns * zoom
    is_in_block = 0 <= y < rows and 0 <= x < columns
    below, beside = y - (job.height * zoom - 1) % rows, x - (job.width * zoom - 1) % columns
    if is_in_block and not (0 < below <= _MAX_RADIUS or 0 < beside <= _MAX_RADIUS):
        return load_feature(channel + get_pixel_index(job, zoom, y, x) * pixel)
    return _load_across_lanes(op, job, channel, pixel, y, x, scratch)


@inner
def gather_taps(op: Record, job: Record, top: int, scratch: int) -> None:
    """Compute one band."""
    shuffle, zoom, channels = op.shuffle, op.zoom * op.shuffle, op.output_channels
    margin, stop = np.int64(op.mode >= PAD_REPLICATE), (top + BAND) * shuffle
    first_row = top * shuffle - margin * (top == 0)
    for y in range(first_row, stop + margin * (stop == job.rows * zoom)):
        for x in range(-margin, job.columns * zoom + margin):
            phase = y % shuffle * shuffle + x % shuffle
            tap = op.weights + phase * channels * op.tap_count * _TAP_BYTES
            target = op.target + get_pixel_index(job, zoom, y, x) * channels * FEATURE_BYTES
            source_y, source_x = y // shuffle * op.stride, x // shuffle * op.stride
            for channel in range(channels):
                total = broadcast(-np.inf if op.mode == MAXIMUM else 0.0)
                for _ in range(op.tap_count):
                    value = _load_tap(op, job, tap, source_y, source_x, scratch)
                    value = load_scalar(tap + 20) * value
                    total = maximum(total, value) if op.mode == MAXIMUM else total + value
                    tap += _TAP_BYTES
                store_feature(target + channel * FEATURE_BYTES, total)
