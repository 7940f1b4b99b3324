"""Conversion between planes and feature maps. All arithmetic on the image's values is in float32.

    image, result     [plane][channel][y][x], float32
    a fetched row     [channel][column, with MARGIN on both sides][LANES], float32, in scratch

The image is padded symmetrically up to the graph's alignment, and again beyond that.
"""

import numpy as np

from sr_plugins.engine.cpu.epilogue import load_epilogue
from sr_plugins.engine.cpu.instructions import Record
from sr_plugins.engine.cpu.layout import BAND, get_pixel_index, mirror_index
from sr_plugins.runtime.inner_functions import inline, inner
from sr_plugins.runtime.processor import LANES
from sr_plugins.runtime.simd import (
    FEATURE_BYTES,
    VECTOR_BYTES,
    Vector,
    broadcast,
    load_feature,
    load_index,
    load_scalar,
    load_vector,
    maximum,
    store_feature,
    store_scalar,
    store_vector,
    transpose,
)

MARGIN = 2
NO_SKIP = -1  # for the `op.mode` of `unpack_output`, which is otherwise the skip's radius


def get_scratch_size(columns: int, channels: int, scale: int) -> int:
    line_count = (BAND + 2 * MARGIN) * channels + 1 + scale
    return line_count * (columns + 2 * MARGIN + LANES) * VECTOR_BYTES


@inline
def _get_line_size(job: Record, zoom: int) -> int:
    size: int = (job.columns * zoom + 2 * MARGIN + LANES - 1) // LANES * LANES * VECTOR_BYTES
    return size


@inline
def _locate_lane(job: Record, lane: int) -> tuple[int, int, int]:
    """Return the index of a lane's plane, and the row and column of its block."""
    plane, block = divmod(lane, job.lanes_per_plane)
    block_y, block_x = divmod(block, job.blocks_per_row)
    return plane, block_y, block_x


@inner
def _fetch_rows(job: Record, zoom: int, first: int, stop: int, target: int) -> None:
    """Copy these rows of every block to consecutive fetched rows."""
    height, width, line = job.image_height, job.image_width, _get_line_size(job, zoom)
    symmetric = np.bool_(True)  # a literal would compile `mirror_index` once more
    for y in range(first, stop):
        for channel in range(job.image_channels):
            for lane in range(LANES):
                plane, block_y, block_x = _locate_lane(job, lane)
                first_channel = min(plane, job.plane_count - 1) * job.image_channels
                image_y = mirror_index(block_y * job.rows * zoom + y, job.height * zoom, symmetric)
                image_y = mirror_index(image_y, height, symmetric)
                row = job.image + 4 * ((first_channel + channel) * height + image_y) * width
                for x in range(0, line // VECTOR_BYTES, LANES):
                    left = block_x * job.columns * zoom - MARGIN + x
                    address = target + (x + lane) * VECTOR_BYTES
                    if 0 <= left <= width - LANES:
                        store_vector(address, load_vector(row + 4 * left))
                        continue
                    store_vector(address, broadcast(load_scalar(row + 4 * width - 4)))
                    # No result depends on the columns beyond `needed`.
                    needed = min((block_x + 1) * job.columns, job.width) * zoom + MARGIN
                    for n in range(min(needed - left, LANES)):
                        image_x = mirror_index(left + n, job.width * zoom, symmetric)
                        image_x = mirror_index(image_x, width, symmetric)
                        store_scalar(address + 4 * n, load_scalar(row + 4 * image_x))
            for offset in range(0, line, LANES * VECTOR_BYTES):
                transpose(target + offset)
            target += line


@inner
def pack_input(op: Record, job: Record, top: int, scratch: int) -> None:
    """Write one band of a constant filter of the image, whose radius is `op.mode`.

    `op.weights` is [output][op.tap_count][channel, row, column, weight], float32.
    """
    zoom, radius, channels = op.zoom, op.mode, op.output_channels
    line, size = _get_line_size(job, zoom), job.columns * zoom * VECTOR_BYTES
    sums, fetched, floor = scratch, scratch + line, broadcast(-job.input_limit)
    _fetch_rows(job, zoom, top - radius, top + BAND + radius, fetched)
    for y in range(BAND):
        tap, first = op.weights, get_pixel_index(job, zoom, top + y, np.int64(0)) * channels
        for output in range(channels):
            bias = load_epilogue(op.epilogue, np.int64(0), output)[1]
            for offset in range(0, size, VECTOR_BYTES):
                store_vector(sums + offset, bias)
            for _ in range(op.tap_count):
                row = (y + radius + load_index(tap + 4)) * job.image_channels
                source = fetched + (row + load_index(tap)) * line
                source += (MARGIN + load_index(tap + 8)) * VECTOR_BYTES
                weight = load_scalar(tap + 12) * load_vector(job.gains)
                for offset in range(0, size, VECTOR_BYTES):
                    total = weight * load_vector(source + offset) + load_vector(sums + offset)
                    store_vector(sums + offset, total)
                tap += 16
            target = op.target + (first + output) * FEATURE_BYTES
            for offset in range(0, size, VECTOR_BYTES):
                negated = maximum(-1.0 * maximum(load_vector(sums + offset), floor), floor)
                store_feature(target, -1.0 * negated)
                target += channels * FEATURE_BYTES


@inline
def _load_taps(taps: int, step: int) -> tuple[int, int, int, np.float32, np.float32, np.float32]:
    """Return the offsets and weights of one phase's three neighbors."""
    return (
        load_index(taps) * step,
        load_index(taps + 8) * step,
        load_index(taps + 16) * step,
        load_scalar(taps + 4),
        load_scalar(taps + 12),
        load_scalar(taps + 20),
    )


@inline
def _interpolate(
    address: int, taps: tuple[int, int, int, np.float32, np.float32, np.float32], is_cubic: bool
) -> Vector:
    """Add weighted differences to the center, so that an offset passes through exactly."""
    center = load_vector(address)
    change = taps[3] * (load_vector(address + taps[0]) - center)
    if is_cubic:
        change += taps[4] * (load_vector(address + taps[1]) - center)
        change += taps[5] * (load_vector(address + taps[2]) - center)
    return center + change


@inner
def _scatter_row(op: Record, job: Record, channel: int, y: int, source: int) -> None:
    """Copy a row of every enlarged block into the result."""
    zoom, scale = op.zoom, op.shuffle
    height, width = job.image_height * scale, job.image_width * scale
    rows, columns = job.rows * zoom * scale, job.columns * zoom * scale
    for x in range(0, columns, LANES):
        transpose(source + x * VECTOR_BYTES)
    for lane in range(LANES):
        plane, block_y, block_x = _locate_lane(job, lane)
        result_y, left = block_y * rows + y, block_x * columns
        row_index = (plane * op.output_channels + channel) * height + result_y
        target = job.result + 4 * (row_index * width + left)
        length = min(columns, width - left) if result_y < height and plane < job.plane_count else 0
        for x in range(0, length, LANES):
            address = source + (x + lane) * VECTOR_BYTES
            if x + LANES <= length:
                store_vector(target + 4 * x, load_vector(address))
            else:
                for n in range(length - x):
                    store_scalar(target + 4 * (x + n), load_scalar(address + 4 * n))


@inner
def unpack_output(op: Record, job: Record, top: int, scratch: int) -> None:
    """Write one band of the result: the source map, plus the image enlarged by `op.shuffle`.

    `op.weights` is [phase][3 neighbors, the heaviest first][offset, weight], float32.
    """
    zoom, scale, radius, unit = op.zoom, op.shuffle, op.mode, 1.0 / load_vector(job.gains)
    line, pixel = _get_line_size(job, zoom), op.input_channels * FEATURE_BYTES
    row, is_cubic = job.image_channels * line, radius > 1
    blended, finished, fetched = scratch, scratch + line, scratch + (1 + scale) * line
    if radius == NO_SKIP:
        for offset in range(0, line, VECTOR_BYTES):
            store_vector(blended + offset, broadcast(0))
    else:
        _fetch_rows(job, zoom, top - radius, top + BAND + radius, fetched)
    for y in range(top * scale, (top + BAND) * scale):
        for channel in range(op.output_channels):
            center = fetched + (y // scale - top + radius) * row + channel * line
            taps = _load_taps(op.weights + 24 * (y % scale), row)
            for offset in range(0, 0 if radius == NO_SKIP else line, VECTOR_BYTES):
                store_vector(blended + offset, _interpolate(center + offset, taps, is_cubic))
            first = op.sources[0] + get_pixel_index(job, zoom * scale, y, np.int64(0)) * pixel
            for phase in range(scale):
                taps = _load_taps(op.weights + 24 * phase, np.int64(VECTOR_BYTES))
                for x in range(job.columns * zoom):
                    skip = _interpolate(blended + (x + MARGIN) * VECTOR_BYTES, taps, is_cubic)
                    column = x * scale + phase
                    residual = load_feature(first + column * pixel + channel * FEATURE_BYTES)
                    store_vector(finished + column * VECTOR_BYTES, unit * residual + skip)
            _scatter_row(op, job, channel, y, finished)
