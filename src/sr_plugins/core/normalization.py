"""The mapping from a plane's values to a model's 0..1, and back."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import pixel_defects
from sr_plugins.core.bright_defects import OUTLIER_MARGIN
from sr_plugins.core.model import Normalization, Plane
from sr_plugins.core.tiling import Region
from sr_plugins.core.value_range import ValueRange
from sr_plugins.core.values import (
    RANGE_OVERFLOW,
    convert_to_float,
    get_result_limits,
    open_kernel_output,
)
from sr_plugins.errors import InputError
from sr_plugins.runtime import threads
from sr_plugins.runtime.compilation import kernel

FLAT_RADIUS = 4  # a pixel keeps its exact value if its window of this radius is constant
FILL_RADIUS = 8
_MAX_NORMALIZED = 64.0  # larger magnitudes could overflow a network's float16

type Residual = NDArray[np.float64] | None  # the normalized part of a tile that bypasses the model


class Normalizer:
    """Map one plane to `(values - zero) / unit`, and its results back.

    Hot pixels are removed from the model's input unless the model is `linear`. A plane that gets
    the fixed range of its `normalization` is not corrected in any way, so that its result is the
    one that other programs compute with the model.
    """

    def __init__(
        self,
        value_range: ValueRange,
        source_dtype: np.dtype[Any],
        target_dtype: np.dtype[Any],
        in_range: tuple[float, float] | None,
        linear: bool = False,
        normalization: Normalization = "range",
    ) -> None:
        self.has_holes, self.is_integer = value_range.has_holes, target_dtype.kind != "f"
        minimum, maximum = float(min(value_range.minimum)), float(max(value_range.maximum))
        if value_range.is_empty:
            minimum = maximum = 0.0
        low, high = float(min(value_range.low)), float(max(value_range.high))
        if low > high:
            low, high = minimum, maximum
        self.high = high
        self.fill_limits = [
            (a, b) if a <= b else (low, low)
            for a, b in zip(value_range.low, value_range.high, strict=True)
        ]
        self.range = maximum - minimum
        if not np.isfinite(self.range):
            raise InputError(RANGE_OVERFLOW)

        margin = OUTLIER_MARGIN * (high - low)
        is_8_bit = source_dtype == np.uint8
        is_unit_range = source_dtype.kind == "f" and minimum >= 0 and maximum <= 1
        is_nominal = normalization == "nominal" and not in_range and (is_8_bit or is_unit_range)
        self.is_corrected = not is_nominal and normalization != "units"
        is_8_bit_color = is_8_bit and len(value_range.low) == 3
        self.keeps_outliers = is_8_bit_color or not self.is_corrected
        if not self.is_corrected:
            in_range = 0.0, 255.0 if is_nominal and is_8_bit else 1.0
        has_outliers = minimum < low - margin or maximum > high + margin
        has_outliers &= not (self.keeps_outliers or linear)
        self.spike_limits = (low - margin, high + margin) if has_outliers else None
        if has_outliers:
            self.range = (high - low) or self.range
        is_constant = bool((value_range.minimum >= value_range.maximum).all())
        self.is_constant = is_constant or (has_outliers and low == high)
        self.zero, one = in_range or ((0.0, 255.0) if is_8_bit_color else (low, high))
        self.unit = (one - self.zero) or self.range or 1.0
        radius = _MAX_NORMALIZED * self.unit if self.is_corrected else np.inf
        self.clip_limits = self.zero - radius, self.zero + radius
        self.needs_clipping = minimum < self.clip_limits[0] or maximum > self.clip_limits[1]

        self.floor, self.ceiling = get_result_limits(source_dtype, target_dtype)
        # The ceiling of a plane inside 0..1, which its hot pixels are exempt from.
        self.soft_ceiling = self.ceiling
        if source_dtype.kind == "f" and minimum >= 0:
            self.floor = 0.0
            if (high if has_outliers else maximum) <= 1:
                self.soft_ceiling = 1.0

    def fill_holes(self, raw: NDArray[Any]) -> NDArray[Any]:
        """Convert a tile to floats, and fill its holes."""
        values = convert_to_float(raw)
        for channel, (low, high) in zip(values, self.fill_limits, strict=False):
            if self.has_holes and np.isnan(channel).any():
                pixel_defects.fill_holes(channel, FILL_RADIUS, low, high)
                np.copyto(channel, low + (high - low) / 2, where=np.isnan(channel))
        return values

    def find_defects(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Return a mask of the pixels far above the range that are not spikes."""
        if self.spike_limits is None:
            return np.zeros(values.shape, bool)
        despiked = pixel_defects.remove_spikes(values, *self.spike_limits)
        return np.asarray(despiked > np.float64(self.spike_limits[1]))

    def normalize(self, values: NDArray[Any]) -> tuple[Plane, Residual, Residual]:
        """Return the model's input, the removed spikes, and what exceeds `clip_limits`."""
        despiked = clipped = values
        if self.spike_limits:
            despiked = clipped = pixel_defects.remove_spikes(values, *self.spike_limits)
        if self.needs_clipping:
            clipped = np.clip(despiked, *self.clip_limits, dtype=np.float64)
        plane = np.empty(values.shape, np.float32)
        task = partial(_normalize_values, clipped.ravel(), self.zero, self.unit, plane.ravel())
        threads.map_row_ranges(task, plane.size, plane.size)
        return plane, self._subtract(values, despiked), self._subtract(despiked, clipped)

    def _subtract(self, before: NDArray[Any], after: NDArray[Any]) -> Residual:
        if before is after or np.array_equal(before, after):
            return None
        return np.asarray(np.subtract(before, after, dtype=np.float64) / self.unit)

    def denormalize(
        self,
        result: NDArray[Any],
        values: NDArray[Any],
        exact: NDArray[np.bool_],
        region: Region,
        shifts: NDArray[np.float64],
        out: NDArray[Any],
    ) -> NDArray[np.float64]:
        """Write a region of `result` to `out` in the plane's units; return each channel's mean.

        Pixels in the mask `exact` get their input `values`. `shifts` are added to the others.
        """
        rows, columns = region
        sums = np.empty((len(out), rows.stop - rows.start))
        limits = self.floor, self.soft_ceiling, self.ceiling
        arguments = result, values, exact, rows.start, columns.start, self.unit, self.zero + shifts
        with open_kernel_output(out) as target:
            task = partial(_denormalize_rows, *arguments, *limits, self.is_integer, target, sums)
            threads.map_row_ranges(task, sums.shape[1], out.size)
        return np.asarray(sums.sum(1) / out[0].size)

    def find_exact_pixels(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Return a mask of the pixels that keep their value: flat ones, and exempt hot ones.

        A network leaves a faint pattern in flat regions.
        """
        if not self.is_corrected:
            return np.zeros(values.shape, bool)
        exact: NDArray[np.bool_] = _find_flat_pixels(values)
        if self.spike_limits and self.soft_ceiling < self.ceiling:
            exact |= values > self.soft_ceiling
        return exact


@kernel
def _find_flat_pixels(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask of the pixels whose window of `FLAT_RADIUS` is constant."""
    channel_count, height, width = values.shape
    window, flat = 2 * FLAT_RADIUS, np.zeros(values.shape, np.bool_)
    # For each column, the number of further windows that contain a non-constant 2×2 block.
    padded = np.empty(width + window, np.uint8)
    countdowns = padded[FLAT_RADIUS:]
    for channel in range(channel_count):
        padded[:] = 0
        for y in range(height + FLAT_RADIUS - 1):
            for x in range(width):
                countdowns[x] -= countdowns[x] > 0
            if y < height:
                row, below = values[channel, y], values[channel, min(y + 1, height - 1)]
                for x in range(width - 1):
                    differs = (
                        (row[x] != row[x + 1]) | (row[x] != below[x]) | (row[x] != below[x + 1])
                    )
                    countdowns[x] = window if differs else countdowns[x]
                if row[-1] != below[-1]:
                    countdowns[width - 1] = window
            if y >= FLAT_RADIUS - 1:
                target = flat[channel, y - FLAT_RADIUS + 1]
                for x in range(width):
                    pending = padded[x]
                    for offset in range(1, 2 * FLAT_RADIUS):
                        pending |= padded[x + offset]
                    target[x] = pending == 0
    return flat


@kernel
def _normalize_values(
    values: NDArray[Any], zero: float, unit: float, plane: Plane, start: int, stop: int
) -> None:
    values, plane = values[start:stop], plane[start:stop]
    for n in range(len(values)):
        plane[n] = (values[n] - zero) / unit


@partial(kernel, fastmath={"contract", "reassoc"})
def _denormalize_rows(
    result: NDArray[Any],
    values: NDArray[Any],
    exact: NDArray[np.bool_],
    top: int,
    left: int,
    unit: float,
    zeros: NDArray[np.float64],
    floor: float,
    soft_ceiling: float,
    ceiling: float,
    is_integer: bool,
    out: NDArray[Any],
    sums: NDArray[np.float64],
    start: int,
    stop: int,
) -> None:
    scale, line = result.shape[1] // values.shape[1], np.empty(out.shape[2])
    for y in range(start, stop):
        for channel in range(len(out)):
            mask = exact[channel, top + y, left : left + len(line) // scale]
            has_exact, total, zero = False, 0.0, zeros[channel]
            for x in range(len(mask)):
                has_exact |= mask[x]
            for row in range(y * scale, (y + 1) * scale):
                source = result[channel, top * scale + row, left * scale :]
                for x in range(len(line)):
                    value = source[x] * unit + zero
                    line[x] = soft_ceiling if value > soft_ceiling else value
                for x in range(len(mask) if has_exact else 0):
                    if mask[x]:
                        for phase in range(scale):
                            line[x * scale + phase] = values[channel, top + y, left + x]
                for x in range(len(line)):  # `round_to_dtype`, fused into this pass
                    value = np.rint(line[x]) if is_integer else line[x]
                    value = floor if value < floor else value
                    line[x] = ceiling if value > ceiling else value
                    total += line[x]
                target = out[channel, row]
                for x in range(len(line)):
                    target[x] = line[x]
            sums[channel, y] = total
