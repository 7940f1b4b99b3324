"""Detection of small bright defects, such as a saturated speck, that would set a plane's range.

The plane is divided into cells. A defect is a peak that lies far above every cell outside the 3×3
cells around it and around any other defect. Only the brightest cells are kept, as `Peaks`: rows of
(despiked maximum, row, column), brightest first, padded with -inf. Their order does not depend on
how the plane was tiled.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.pixel_defects import despike_pixel
from sr_plugins.runtime.compilation import kernel
from sr_plugins.runtime.inner_functions import inner

type Peaks = NDArray[np.float64]

OUTLIER_MARGIN = 0.5  # an outlier lies this many ranges outside the range of the other pixels

_CELL_SIZE = 16
_MAX_DEFECT_COUNT = 4
_PEAK_COUNT = 9 * _MAX_DEFECT_COUNT + 1  # so that at least one lies outside all defects

# Defects occupy at most one cell in 16; anything larger is the image's subject.
MIN_PIXELS_PER_DEFECT = 16 * _CELL_SIZE**2


@kernel
def find_peaks(
    values: NDArray[Any], top: int, bottom: int, left: int, right: int, y0: int, x0: int
) -> Peaks:
    """Return the peaks of a region of one channel. `values[0, 0]` is the plane's (y0, x0)."""
    peaks, size = np.full((_PEAK_COUNT, 3), -np.inf), _CELL_SIZE
    maxima = np.empty(values.shape[1], values.dtype)  # of each column, in one row of cells
    for row in range((y0 + top) // size, (y0 + bottom - 1) // size + 1):
        rows = range(max(row * size - y0, top), min((row + 1) * size - y0, bottom))
        maxima[:] = -np.inf
        for y in rows:
            source = values[y]
            for x in range(len(maxima)):
                maxima[x] = source[x] if source[x] > maxima[x] else maxima[x]
        for column in range((x0 + left) // size, (x0 + right - 1) // size + 1):
            start, stop = max(column * size - x0, left), min((column + 1) * size - x0, right)
            peak = dimmest = peaks[-1, 0]
            while True:  # the brightest column first, since its maximum is rarely a spike
                brightest = start
                for x in range(start, stop):
                    brightest = x if maxima[x] > maxima[brightest] else brightest
                if not maxima[brightest] > peak:
                    break
                maxima[brightest] = -np.inf
                for y in rows:
                    value = np.float64(values[y, brightest])
                    if value > peak and despike_pixel(values, y, brightest) == value:
                        peak = value
            if peak > dimmest:
                _insert_peak(peaks, peak, float(row), float(column))
    return peaks


@kernel
def merge_peaks(first: Peaks, second: Peaks) -> Peaks:
    """Return the peaks of two regions or channels. A cell in both keeps its larger value."""
    peaks = first.copy()
    for n in range(len(second)):
        _insert_peak(peaks, second[n, 0], second[n, 1], second[n, 2])
    return peaks


@inner
def _insert_peak(peaks: Peaks, value: float, row: float, column: float) -> None:
    index = 0  # of the entry to replace: the same cell's, or else the last
    while index < len(peaks) - 1 and (peaks[index, 1] != row or peaks[index, 2] != column):
        index += 1
    for n in range(index, -1, -1):
        other, other_row, other_column = peaks[n, 0], peaks[n, 1], peaks[n, 2]
        is_earlier = row < other_row or (row == other_row and column < other_column)
        if not (value > other or (value == other and is_earlier)):
            break
        if n < index:
            peaks[n + 1, 0], peaks[n + 1, 1], peaks[n + 1, 2] = other, other_row, other_column
        peaks[n, 0], peaks[n, 1], peaks[n, 2] = value, row, column


@kernel
def find_background_maximum(peaks: Peaks, low: float, pixel_count: int) -> float:
    """Return the maximum outside all defects, or infinity if there are no defects."""
    is_removed, first, maximum = np.zeros(len(peaks), np.bool_), 0, np.inf
    for _ in range(_MAX_DEFECT_COUNT):
        peak, row, column = peaks[first, 0], peaks[first, 1], peaks[first, 2]
        for n in range(len(peaks)):
            is_removed[n] |= max(abs(peaks[n, 1] - row), abs(peaks[n, 2] - column)) <= 1
        while is_removed[first]:
            first += 1
        if peaks[first, 0] == -np.inf:
            break
        threshold, cell_count = peaks[first, 0] + OUTLIER_MARGIN * (peaks[first, 0] - low), 0
        for n in range(len(peaks)):
            cell_count += peaks[n, 0] > threshold
        if peak > threshold and cell_count * MIN_PIXELS_PER_DEFECT <= pixel_count:
            maximum = peaks[first, 0]
    return maximum
