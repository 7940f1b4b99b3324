"""Rounding that keeps local sums, so that a signal far below one level survives.

In each 4×4 block, the fractional parts add up to the number of pixels that round up, and the
largest fractions are chosen (the largest remainder method). Where fractions vary, as in most
images, that is nearly rounding to nearest; ordinary dithering would double the error's variance.
The result depends only on the block's values and position, so tiles and chunks agree.
"""

import numpy as np
from numpy.typing import NDArray

from sr_plugins.runtime.compilation import kernel

BLOCK_SIZE = 4
_PIXEL_COUNT = BLOCK_SIZE**2

# The steps of the R2 low-discrepancy sequence (the plastic number's inverse powers), times 2**32.
_ROW_STEP, _COLUMN_STEP = 2447445414, 3242174889

# Weights on a pixel's odds of rounding up, from 1/2 to 2 in the order of a Bayer matrix. Without
# them, nearly equal fractions would round up in a cluster.
_BAYER = np.array([0, 8, 2, 10, 12, 4, 14, 6, 3, 11, 1, 9, 15, 7, 13, 5])
_WEIGHTS = (2 ** (1 - _BAYER / 7.5)).astype(np.float32)


def round_keeping_sums(planes: NDArray[np.float64], origin: tuple[int, int]) -> NDArray[np.float64]:
    """Round (channels, y, x) planes that start at `origin`, a multiple of `BLOCK_SIZE`."""
    _, height, width = planes.shape
    padded = np.pad(planes, [(0, 0), (0, -height % BLOCK_SIZE), (0, -width % BLOCK_SIZE)])
    for plane in padded:
        for y in range(0, height, BLOCK_SIZE):
            block_row = (origin[0] + y) // BLOCK_SIZE
            round_blocks(plane[y : y + BLOCK_SIZE], block_row, origin[1] // BLOCK_SIZE)
    return padded[:, :height, :width]


@kernel
def round_blocks(strip: NDArray[np.float64], block_row: int, first_block_column: int) -> None:
    """Round a row of blocks in place. The two indices locate it in the whole image."""
    block_count = strip.shape[1] // BLOCK_SIZE
    blocks = strip.reshape(BLOCK_SIZE, block_count, BLOCK_SIZE)
    odds = np.empty((_PIXEL_COUNT, block_count), np.float32)
    sums, ranks = np.empty(block_count), np.empty(block_count, np.int32)
    for n in range(block_count):  # each sum is itself rounded, with a dithered threshold
        phase = block_row * _ROW_STEP + (first_block_column + n) * _COLUMN_STEP
        sums[n] = (phase & 0xFFFF_0000) / 2**32
    for pixel in range(_PIXEL_COUNT):
        values, own = blocks[pixel // BLOCK_SIZE, :, pixel % BLOCK_SIZE], odds[pixel]
        for n in range(block_count):
            fraction = values[n] - np.floor(values[n])
            sums[n] += fraction
            own[n] = _WEIGHTS[pixel] * np.float32(fraction) / np.float32(1 - fraction)
    for pixel in range(_PIXEL_COUNT):
        values, own = blocks[pixel // BLOCK_SIZE, :, pixel % BLOCK_SIZE], odds[pixel]
        ranks[:] = 0
        for other in range(_PIXEL_COUNT):
            rival = odds[other]
            for n in range(block_count):
                ranks[n] += np.int32(rival[n] >= own[n] if other <= pixel else rival[n] > own[n])
        for n in range(block_count):
            values[n] = np.floor(values[n]) + (ranks[n] <= sums[n])
