"""Detection and replacement of the pixels that a model must not get: holes and spikes.

A hole is a missing or fully transparent pixel, and is NaN here. A spike lies far above or below
its neighbors, in a cluster of up to four or a column: a hot pixel, a cosmic ray or a hot column.
The narrowest beads decay too gradually to count as spikes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.runtime.compilation import kernel

_PAIR_RATIO = 5  # a centered Gaussian bead with a sigma of 0.6 pixels reaches 4
_CLUSTER_RATIO = 20  # and one between four pixels reaches 16
_UNFILLED = 255


@kernel
def despike_pixel(values: NDArray[Any], y: int, x: int) -> float:
    """Return the pixel's value, or the level of its neighbors if it is a spike."""
    value, neighbors, count = np.float64(values[y, x]), np.empty(8), 0
    for i in range(max(y - 1, 0), min(y + 2, values.shape[0])):
        for j in range(max(x - 1, 0), min(x + 2, values.shape[1])):
            if (i != y or j != x) and not np.isnan(values[i, j]):
                index = count
                while index and neighbors[index - 1] > values[i, j]:
                    neighbors[index], index = neighbors[index - 1], index - 1
                neighbors[index], count = values[i, j], count + 1
    if count < 3:
        return value
    for sign in (1, -1):
        ordered = neighbors[:count] if sign > 0 else neighbors[:count][::-1]
        for skipped, ratio in ((1, _PAIR_RATIO), (min(3, count - 2), _CLUSTER_RATIO)):
            level = ordered[count - 1 - skipped]
            spread = sign * (level - ordered[0])
            # A cluster on a noiseless background is part of a drawing.
            if sign * (value - level) > ratio * spread and (spread > 0 or ratio == _PAIR_RATIO):
                return float(level + ordered[0]) / 2
    return value


@kernel
def find_extremes(
    values: NDArray[Any], top: int, bottom: int, left: int, right: int
) -> NDArray[Any]:
    """Return (4, channels) for a region: minimum, despiked minimum, despiked maximum, maximum."""
    extremes = np.empty((4, len(values)))
    for channel in range(len(values)):
        minimum, low, high, maximum = np.inf, np.inf, -np.inf, -np.inf
        for y in range(top, bottom):
            row, has_new_extreme = values[channel, y, left:right], False
            for x in range(len(row)):  # vectorized, and false for most rows
                has_new_extreme |= (row[x] < low) | (row[x] > high)
            for x in range(len(row) if has_new_extreme else 0):
                value = np.float64(row[x])
                if value < low or value > high:
                    minimum, maximum = min(minimum, value), max(maximum, value)
                    if despike_pixel(values[channel], y, left + x) == value:
                        low, high = min(low, value), max(high, value)
        extremes[0, channel], extremes[1, channel] = minimum, low
        extremes[2, channel], extremes[3, channel] = high, maximum
    return extremes


@kernel
def remove_spikes(values: NDArray[Any], low: float, high: float) -> NDArray[Any]:
    """Return a copy in which spikes outside `low`..`high` have the level of their neighbors."""
    result = values.copy()
    for channel in range(len(values)):
        for y in range(values.shape[1]):
            for x in range(values.shape[2]):
                if values[channel, y, x] < low or values[channel, y, x] > high:
                    result[channel, y, x] = despike_pixel(values[channel], y, x)
    return result


@kernel
def fill_holes(values: NDArray[Any], radius: int, low: float, high: float) -> None:
    """Extend one channel `radius` pixels into its holes, in place. Deeper pixels stay NaN.

    Each pixel gets the mean of its filled neighbors, which are first clamped to `low`..`high` so
    that a hot pixel does not spread.
    """
    height, width = values.shape
    # The iteration that filled each pixel, or 0 for a valid one. The border is never filled.
    distances = np.full((height + 2, width + 2), _UNFILLED, np.uint8)
    for y in range(height):
        for x in range(width):
            distances[y + 1, x + 1] = _UNFILLED * np.isnan(values[y, x])
    nearest, has_holes = np.empty(width + 2, np.uint8), np.ones(height, np.bool_)
    for distance in range(1, min(radius + 1, _UNFILLED)):
        for y in range(height):
            if not has_holes[y]:
                continue
            above, row, below = distances[y], distances[y + 1], distances[y + 2]
            for x in range(width + 2):
                nearest[x] = min(above[x], row[x], below[x])
            for x in range(width):
                is_adjacent = min(nearest[x], nearest[x + 1], nearest[x + 2]) < distance
                if (row[x + 1] == _UNFILLED) & is_adjacent:
                    mean, count = 0.0, 0
                    for i in range(y - 1, y + 2):
                        for j in range(x - 1, x + 2):
                            if distances[i + 1, j + 1] < distance:
                                count += 1
                                mean += (min(max(values[i, j], low), high) - mean) / count
                    values[y, x], row[x + 1] = mean, distance
            has_holes[y] = row[1:-1].max() == _UNFILLED
