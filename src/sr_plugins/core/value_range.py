"""The range of a plane's values, with and without its spikes and small bright defects."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import bright_defects, pixel_defects, tiling
from sr_plugins.core.tiling import Region
from sr_plugins.core.values import convert_to_float
from sr_plugins.runtime.compilation import kernel


@dataclass(frozen=True)
class ValueRange:
    """The extremes of each channel. `low` and `high` exclude spikes. Regions combine with `|`."""

    minimum: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    maximum: NDArray[np.float64]
    has_holes: bool
    is_gray: bool  # three equal channels
    pixel_count: int
    peaks: tuple[bright_defects.Peaks, ...]  # of each channel, if `origin` was given

    @classmethod
    def measure(cls, raw: NDArray[Any], region: Region, origin: Region | None = None) -> ValueRange:
        """Measure `region` of `raw`, which must include the adjacent pixels of the plane.

        `exclude_defects` needs `origin`, the region of the plane that `raw` holds.
        """
        values, (rows, columns) = convert_to_float(raw), region
        bounds = rows.start, rows.stop, columns.start, columns.stop
        minimum, low, high, maximum = pixel_defects.find_extremes(values, *bounds)
        has_holes = (raw.dtype.kind == "f" or len(raw) == 4) and bool(np.isnan(values).any())
        is_gray = len(values) == 3 and _has_equal_channels(values)
        height, width = tiling.get_region_shape(region)
        peaks = tuple(
            bright_defects.find_peaks(channel, *bounds, origin[0].start, origin[1].start)
            for channel in values
            if origin
        )
        return cls(minimum, low, high, maximum, has_holes, is_gray, height * width, peaks)

    def __or__(self, other: ValueRange) -> ValueRange:
        return ValueRange(
            np.minimum(self.minimum, other.minimum),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            np.maximum(self.maximum, other.maximum),
            self.has_holes or other.has_holes,
            self.is_gray and other.is_gray,
            self.pixel_count + other.pixel_count,
            tuple(map(bright_defects.merge_peaks, self.peaks, other.peaks, strict=False)),
        )

    @property
    def is_empty(self) -> bool:
        """Whether every pixel is a hole."""
        return bool((self.minimum > self.maximum).all())

    def select_channels(self, channels: slice) -> ValueRange:
        return replace(
            self,
            minimum=self.minimum[channels],
            low=self.low[channels],
            high=self.high[channels],
            maximum=self.maximum[channels],
            peaks=self.peaks[channels],
        )

    def exclude_defects(self) -> ValueRange | None:
        """Return the range with `high` lowered below all small bright defects, or None if none."""
        if not self.peaks:
            return None
        peaks = reduce(bright_defects.merge_peaks, self.peaks)
        high = bright_defects.find_background_maximum(peaks, min(self.low), self.pixel_count)
        return None if high == np.inf else replace(self, high=np.clip(high, self.low, self.high))


@kernel
def _has_equal_channels(values: NDArray[Any]) -> bool:
    flat = values.reshape(len(values), -1)
    for n in range(flat.shape[1]):
        for channel in range(1, len(flat)):
            first, other = flat[0, n], flat[channel, n]
            if first != other and not (np.isnan(first) and np.isnan(other)):
                return False
    return True
