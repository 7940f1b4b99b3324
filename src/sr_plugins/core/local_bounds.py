"""Bounds on each result pixel, from the input pixels around it.

| Input pixel                                     | Its result                     |
|-------------------------------------------------|--------------------------------|
| any                                             | at least its window's minimum  |
| in a constant window                            | its own value                  |
| in or touching a 3×3 plateau at the maximum     | at most the plateau's value    |
| as above, and equal to the plateau: saturated   | its own value                  |
| float, in a window inside 0..1                  | at most 1                      |

All but the last are equivariant to gain and offset, as a clamp at 0 would not be.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import rounding
from sr_plugins.core.tiling import Region
from sr_plugins.core.values import open_kernel_output
from sr_plugins.runtime import threads
from sr_plugins.runtime.compilation import kernel
from sr_plugins.runtime.inner_functions import inner

_WINDOW_RADIUS = 8  # at 0.05 photons a pixel, 1.7% of 9×9 windows are constant, and no 17×17 is
_PLATEAU_RADIUS = 2
_COMPENSATION_RADIUS = 2  # spans the negative lobes of bicubic

BOUNDS_RADIUS = _WINDOW_RADIUS + _PLATEAU_RADIUS  # of the input that `compute_bounds` reads
CLAMP_RADIUS = 2 * _COMPENSATION_RADIUS  # of the bounds and results that `write_clamped` reads


def compute_bounds(values: NDArray[Any], is_float: bool) -> NDArray[Any]:
    """Return the lower and upper bounds of a 2D channel's results, as (2, y, x)."""
    bounds = np.empty((2, *values.shape), values.dtype)
    plateaus = np.empty(values.shape, np.bool_)
    task = partial(_compute_window_bounds, values, is_float, bounds[0], bounds[1], plateaus)
    threads.map_row_ranges(task, len(values), 4 * values.size)
    if plateaus.any():
        _bound_plateaus(values, plateaus, bounds[0], bounds[1])
    return bounds


def write_clamped(
    result: NDArray[np.float32],
    offset: float,
    unit: float,
    bounds: NDArray[Any],
    limits: tuple[float, float],
    region: Region,
    origin: tuple[int, int],
    out: NDArray[Any],
) -> None:
    """Write `result * unit + offset` for a region of the bounds, clamped and rounded, to `out`.

    What the lower bound adds is subtracted from the neighbors, so that local sums are kept.
    `limits` apply last. `origin` is the position of `out` in the whole result.
    """
    lower, upper = bounds
    inputs, reductions = (result, offset, unit, lower, upper), np.zeros(lower.shape)
    task = partial(_has_deficits, *inputs)
    if any(threads.map_row_ranges(task, len(lower), result.size)):  # rare in a denoised tile
        deficits, surpluses = np.empty((2, *lower.shape))
        task = partial(_sum_deviations, *inputs, limits[1], deficits, surpluses)
        threads.map_row_ranges(task, len(lower), result.size)
        _distribute_deficits(deficits, surpluses, reductions)
    corner, is_integer = (region[0].start, region[1].start), out.dtype.kind != "f"
    with open_kernel_output(out) as target:
        arguments = *inputs, reductions, limits, corner, origin, is_integer, target
        task = partial(_write_strips, *arguments)
        threads.map_row_ranges(task, -(-len(out) // rounding.BLOCK_SIZE), 2 * out.size)


@kernel
def _compute_window_bounds(
    values: NDArray[Any],
    is_float: bool,
    lower: NDArray[Any],
    upper: NDArray[Any],
    plateaus: NDArray[np.bool_],
    start: int,
    stop: int,
) -> None:
    height, width = values.shape
    radius = _WINDOW_RADIUS
    column_minima = np.full(width + 2 * radius, np.inf, values.dtype)
    column_maxima = np.full(width + 2 * radius, -np.inf, values.dtype)
    for y in range(start, stop):
        minima, maxima = column_minima[radius:], column_maxima[radius:]
        minima[:width], maxima[:width] = np.inf, -np.inf
        for i in range(max(y - radius, 0), min(y + radius + 1, height)):
            _update_extremes(values[i], values[i], minima, maxima, width)
        minima, maxima, row = lower[y], upper[y], values[y]
        minima[:], maxima[:] = np.inf, -np.inf
        for j in range(2 * radius + 1):
            _update_extremes(column_minima[j:], column_maxima[j:], minima, maxima, width)
        plateaus[y] = False
        if 0 < y < height - 1:
            above, below, centers = values[y - 1], values[y + 1], plateaus[y, 1:]
            for x in range(width - 2):
                peak = maxima[x + 1]
                is_plateau = peak > minima[x + 1]
                for j in range(3):
                    is_plateau &= min(above[x + j], row[x + j], below[x + j]) == peak
                centers[x] = is_plateau
        for x in range(width):
            ceiling = 1.0 if is_float & (minima[x] >= 0) & (maxima[x] <= 1) else np.inf
            maxima[x] = maxima[x] if minima[x] == maxima[x] else ceiling


@inner(fastmath={"nnan"})
def _update_extremes(
    lows: NDArray[Any], highs: NDArray[Any], minima: NDArray[Any], maxima: NDArray[Any], count: int
) -> None:
    for x in range(count):
        minima[x] = lows[x] if lows[x] < minima[x] else minima[x]
    for x in range(count):
        maxima[x] = highs[x] if highs[x] > maxima[x] else maxima[x]


@kernel
def _bound_plateaus(
    values: NDArray[Any], plateaus: NDArray[np.bool_], lower: NDArray[Any], upper: NDArray[Any]
) -> None:
    height, width = values.shape
    radius = _PLATEAU_RADIUS
    for y in range(height):
        for x in range(width):
            if plateaus[y, x]:
                for i in range(max(y - radius, 0), min(y + radius + 1, height)):
                    for j in range(max(x - radius, 0), min(x + radius + 1, width)):
                        upper[i, j] = min(upper[i, j], values[y, x])
                        if values[i, j] == values[y, x]:
                            lower[i, j] = values[y, x]


@inner
def _repeat_row(row: NDArray[Any], scale: int, repeated: NDArray[np.float64]) -> None:
    count = len(repeated) // scale
    if scale == 1:  # a constant stride lets the compiler vectorize the two commonest scales
        for x in range(count):
            repeated[x] = row[x]
    elif scale == 2:
        for x in range(count):
            repeated[2 * x] = repeated[2 * x + 1] = row[x]
    else:
        for phase in range(scale):
            strided = repeated[phase::scale]
            for x in range(count):
                strided[x] = row[x]


@kernel
def _has_deficits(
    result: NDArray[np.float32],
    offset: float,
    unit: float,
    lower: NDArray[Any],
    upper: NDArray[Any],
    start: int,
    stop: int,
) -> bool:
    """Return whether any result lies below its lower bound, where that is not also its upper."""
    scale, has_deficit = len(result) // len(lower), False
    floors, repeated = np.empty(lower.shape[1]), np.empty(result.shape[1])
    for y in range(start, stop):
        lows, highs = lower[y], upper[y]
        for x in range(len(floors)):
            floors[x] = lows[x] if lows[x] < highs[x] else -np.inf
        _repeat_row(floors, scale, repeated)
        for row in range(y * scale, (y + 1) * scale):
            source = result[row]
            for x in range(len(source)):
                has_deficit |= source[x] * unit + offset < repeated[x]
        if has_deficit:
            break
    return has_deficit


@kernel
def _sum_deviations(
    result: NDArray[np.float32],
    offset: float,
    unit: float,
    lower: NDArray[Any],
    upper: NDArray[Any],
    limit: float,
    deficits: NDArray[np.float64],
    surpluses: NDArray[np.float64],
    start: int,
    stop: int,
) -> None:
    """Average how far each input pixel's results lie below, and above, its lower bound.

    A saturated pixel's surplus is infinite, which disables the compensation around it: its sum is
    not kept anyway, and the pixels beside it would darken visibly.
    """
    scale = len(result) // len(lower)
    weight = 1 / scale**2
    for y in range(start, stop):
        lows, highs, deficit, surplus = lower[y], upper[y], deficits[y], surpluses[y]
        deficit[:], surplus[:] = 0, 0
        for phase in range(scale**2):
            source = result[y * scale + phase // scale, phase % scale :: scale]
            for x in range(len(lows)):
                value = source[x] * unit + offset
                is_saturated = (value > min(highs[x], limit)) | (lows[x] == highs[x])
                deficit[x] += max(lows[x] - value, 0.0) * weight
                surplus[x] += np.inf if is_saturated else max(value - lows[x], 0.0) * weight


@kernel
def _distribute_deficits(
    deficits: NDArray[np.float64], surpluses: NDArray[np.float64], reductions: NDArray[np.float64]
) -> None:
    """Add up the fraction of each pixel's surplus that offsets the deficits around it."""
    height, width = deficits.shape
    radius = _COMPENSATION_RADIUS
    for y in range(height):
        for x in range(width):
            if deficits[y, x] > 0 and surpluses[y, x] < np.inf:
                rows = range(max(y - radius, 0), min(y + radius + 1, height))
                columns = range(max(x - radius, 0), min(x + radius + 1, width))
                available = 0.0
                for i in rows:
                    for j in columns:
                        available += surpluses[i, j]
                fraction = deficits[y, x] / max(available, deficits[y, x])
                for i in rows:
                    for j in columns:
                        reductions[i, j] = min(reductions[i, j] + fraction, 1.0)


@kernel
def _write_strips(
    result: NDArray[np.float32],
    offset: float,
    unit: float,
    lower: NDArray[Any],
    upper: NDArray[Any],
    reductions: NDArray[np.float64],
    limits: tuple[float, float],
    corner: tuple[int, int],
    origin: tuple[int, int],
    is_integer: bool,
    out: NDArray[Any],
    start: int,
    stop: int,
) -> None:
    """Write the strips `start` to `stop`, each one rounding block high."""
    scale, size = len(result) // len(lower), rounding.BLOCK_SIZE
    (top, left), (height, width) = corner, out.shape
    strip = np.zeros((size, -(-width // size) * size))
    lows, highs, fractions = np.empty(width), np.empty(width), np.empty(width)
    for first in range(start * size, stop * size, size):
        row_count = min(size, height - first)
        strip[row_count:] = 0
        for row in range(first, first + row_count):
            if row % scale == 0 or row == start * size:
                _repeat_row(lower[top + row // scale, left:], scale, lows)
                _repeat_row(upper[top + row // scale, left:], scale, highs)
                _repeat_row(reductions[top + row // scale, left:], scale, fractions)
            source, line = result[top * scale + row, left * scale :], strip[row - first]
            for x in range(width):
                value = min(max(source[x] * unit + offset, lows[x]), highs[x], limits[1])
                value = max(value - fractions[x] * (value - lows[x]), lows[x], limits[0])
                line[x] = min(value, limits[1])
        if is_integer:
            rounding.round_blocks(strip, (origin[0] + first) // size, origin[1] // size)
        for row in range(row_count):
            line, target = strip[row], out[first + row]
            for x in range(width):
                target[x] = line[x]
