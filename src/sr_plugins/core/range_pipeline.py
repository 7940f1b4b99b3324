"""The pipeline of models whose `normalization` is not "none": statistics first, then tiles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import resample, tiling
from sr_plugins.core.bright_defects import MIN_PIXELS_PER_DEFECT
from sr_plugins.core.channel_correlation import (
    LENIENT_LIMITS,
    STRICT_LIMITS,
    has_correlated_channels,
)
from sr_plugins.core.model import GlobalStatistics
from sr_plugins.core.normalization import FILL_RADIUS, FLAT_RADIUS, Normalizer
from sr_plugins.core.pipeline import Pipeline
from sr_plugins.core.tiling import Region
from sr_plugins.core.value_range import ValueRange
from sr_plugins.core.values import convert_to_float, copy_missing_values

_MAX_MEAN_DRIFT = 0.0025  # of the range; a larger drift of the mean is corrected
_DEFECT_RADIUS = 3  # around a bright defect, of the pixels that are rendered with it

type Shifts = NDArray[np.float64]  # added to each channel of the result, to keep its mean
type WriteResult = Callable[[Shifts], NDArray[np.float64]]  # returns each channel's mean
type MeasureRange = Callable[[int], ValueRange]  # of the whole plane's first n channels


@dataclass
class GroupStatistics:
    """The statistics of channels that go through the model together."""

    channels: slice
    normalizer: Normalizer
    # If the plane has small bright defects, `normalizer` excludes them and this one includes them.
    defect_statistics: GroupStatistics | None = None
    shifts: Shifts = field(default_factory=partial(np.zeros, 3))
    global_statistics: GlobalStatistics = field(default_factory=dict)


@dataclass(frozen=True)
class PlaneStatistics:
    """Everything that a tile needs from the rest of its plane."""

    groups: list[GroupStatistics]
    channel_count: int  # to read; a fully transparent plane ignores its alpha, and keeps its color
    has_holes: bool
    is_gray: bool  # the one group's result is copied to all three channels


@dataclass(frozen=True)
class RangePipeline(Pipeline):
    """Normalize each plane by its range, and keep its mean."""

    in_range: tuple[float, float] | None

    @property
    def halo(self) -> int:
        return max(self.model.reach or 0, FLAT_RADIUS, _DEFECT_RADIUS + 1, resample.BICUBIC_RADIUS)

    @property
    def fill_radius(self) -> int:
        return FILL_RADIUS

    def measure_range(
        self, plane: Any, channel_count: int, region: Region | None = None
    ) -> ValueRange:
        """Measure the first `channel_count` channels of a plane, or of its `region`."""
        shape = plane.shape[1:]
        is_too_small = shape[0] * shape[1] < MIN_PIXELS_PER_DEFECT
        detects_defects = not (is_too_small or self.model.linear or self.in_range)
        if region is None and tiling.fits_in_tile(shape):
            tiles = [tiling.Tile(tiling.get_full_region(shape), tiling.get_full_region(shape))]
        else:
            tiles = tiling.split_into_tiles(shape, 1, region=region)
        ranges = (
            ValueRange.measure(
                np.asarray(plane[:channel_count, *tile.padded]),
                tile.inner,
                tile.padded if detects_defects else None,
            )
            for tile in tiles
        )
        return reduce(or_, ranges)

    def compute_statistics(self, plane: Any) -> PlaneStatistics:
        sample = tiling.sample_plane(plane) if self.is_tiled(plane.shape[1:]) else np.asarray(plane)
        return self.compute_sample_statistics(sample, partial(self.measure_range, plane))

    def compute_sample_statistics(
        self, sample: NDArray[Any], measure_range: MeasureRange
    ) -> PlaneStatistics:
        """Compute a plane's statistics from `tiling.sample_plane` and a function for its range."""
        channels, height, width = sample[:3].shape
        out = np.empty((channels, height * self.scale, width * self.scale), self.dtype)
        return self._upscale_sample(sample, measure_range, out)

    def _upscale_untiled(self, plane: NDArray[Any], out: NDArray[Any]) -> None:
        self._upscale_sample(plane, partial(self.measure_range, plane), out)

    def _upscale_sample(
        self, sample: NDArray[Any], measure_range: MeasureRange, out: NDArray[Any]
    ) -> PlaneStatistics:
        """Upscale a plane or its sample, and return the statistics that this determines."""
        value_range = measure_range(len(sample))
        if value_range.is_empty and len(sample) == 4:
            sample, value_range = sample[:3], measure_range(3)
        groups = list(self._create_groups(sample, value_range))
        statistics = PlaneStatistics(
            groups, len(sample), value_range.has_holes, value_range.is_gray
        )
        self._upscale_groups(sample, statistics, None, out)
        return statistics

    def _render_tile(
        self, plane: Any, statistics: PlaneStatistics, core: Region, out: NDArray[Any]
    ) -> None:
        halo = self.halo + statistics.has_holes * self.fill_radius
        tile = self._add_halo(core, plane.shape[1:], halo)
        raw = np.asarray(plane[: statistics.channel_count, *tile.padded])
        self._upscale_groups(raw, statistics, tile.inner, out)

    def _create_groups(
        self, sample: NDArray[Any], value_range: ValueRange
    ) -> Iterator[GroupStatistics]:
        def create_normalizer(limits: ValueRange) -> Normalizer:
            settings = self.in_range, self.model.linear, self.model.normalization
            return Normalizer(limits, sample.dtype, self.dtype, *settings)

        def is_photograph() -> bool:
            is_corrected = create_normalizer(value_range).is_corrected
            limits = STRICT_LIMITS if is_corrected else LENIENT_LIMITS
            return has_correlated_channels(convert_to_float(sample), limits)

        if len(sample) == 1 or value_range.is_gray:
            ranges = [(slice(0, 1), value_range)]
        elif not self.uncertainty and (self.model.linear or is_photograph()):
            ranges = [(slice(0, 3), value_range)]
        else:
            singles = [slice(n, n + 1) for n in range(3)]
            ranges = [(single, value_range.select_channels(single)) for single in singles]
        for channels, group_range in ranges:
            group = GroupStatistics(channels, create_normalizer(group_range))
            if not group.normalizer.keeps_outliers and (reduced := group_range.exclude_defects()):
                group = GroupStatistics(channels, create_normalizer(reduced), group)
            yield group

    def _upscale_groups(
        self,
        raw: NDArray[Any],
        statistics: PlaneStatistics,
        core: Region | None,
        out: NDArray[Any],
    ) -> None:
        """Upscale the `core` of a tile. With None, upscale all of it and set each `shifts`."""
        for group in statistics.groups:
            group_raw = raw if group.channels == slice(0, 3) else raw[group.channels]
            if len(raw) == 4 and len(group_raw) == 1:
                group_raw = convert_to_float(raw)[group.channels]
            self._upscale_group(group_raw, group, core, out[group.channels])
        if statistics.is_gray:
            out[1:] = out[0]
        if statistics.has_holes:
            core = core or tiling.get_full_region(raw.shape[1:])
            copy_missing_values(raw[:3, *core], out, as_nan=self.uncertainty)

    def _upscale_group(
        self, raw: NDArray[Any], group: GroupStatistics, core: Region | None, out: NDArray[Any]
    ) -> None:
        normalizer, region = group.normalizer, core or tiling.get_full_region(raw.shape[1:])
        values, near_defect = normalizer.fill_holes(raw), None
        if group.defect_statistics:
            defects = normalizer.find_defects(values)
            values[defects] = normalizer.high
            near_defect = resample.reduce_windows(np.maximum, defects.any(0), _DEFECT_RADIUS)[
                region
            ]
        write_result = self._run_model(values, group, region, out)
        if core is None and normalizer.is_corrected and not self.uncertainty:
            group.shifts = self._fit_shifts(raw, values, write_result, normalizer, out)
        else:
            write_result(group.shifts[: len(out)])
        if group.defect_statistics and near_defect is not None and (not core or near_defect.any()):
            defect_out = np.empty_like(out)
            self._upscale_group(raw, group.defect_statistics, core, defect_out)
            np.copyto(out, defect_out, where=resample.upsample_nearest(near_defect, self.scale))

    def _run_model(
        self, values: NDArray[Any], group: GroupStatistics, region: Region, out: NDArray[Any]
    ) -> WriteResult:
        normalizer = group.normalizer
        plane, spikes, excess = normalizer.normalize(values)
        result: NDArray[Any]
        if normalizer.is_constant and not self.uncertainty:
            result = resample.upsample_bicubic(plane, self.scale)
        else:
            result = self.model.render(plane, self.scale, group.global_statistics)
        if self.uncertainty:
            core = result[:, *tiling.scale_region(region, self.scale)]
            return lambda shifts: np.multiply(core, normalizer.unit, out=out).mean((1, 2))
        if spikes is not None:  # a spike has its pixel's shape, and bicubic would ring around it
            result = result + resample.upsample_nearest(spikes, self.scale)
        if excess is not None:
            result = result + resample.upsample_bicubic(excess, self.scale)
        exact = normalizer.find_exact_pixels(values)
        return partial(normalizer.denormalize, result, values, exact, region, out=out)

    def _fit_shifts(
        self,
        raw: NDArray[Any],
        values: NDArray[Any],
        write_result: WriteResult,
        normalizer: Normalizer,
        out: NDArray[Any],
    ) -> Shifts:
        """Write the result with the shifts that keep the mean of the valid pixels."""
        if not normalizer.has_holes:
            means = values.sum((1, 2), np.float64) / values[0].size
            return _bisect_shifts(means, write_result, normalizer)
        valid = ~np.isnan(convert_to_float(raw))
        valid_out = resample.upsample_nearest(valid, self.scale)

        def write_masked(shifts: Shifts) -> NDArray[np.float64]:
            write_result(shifts)
            return _compute_masked_means(out, valid_out)

        return _bisect_shifts(_compute_masked_means(values, valid), write_masked, normalizer)


def _compute_masked_means(planes: NDArray[Any], mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    return np.asarray(planes.sum((1, 2), np.float64, where=mask) / mask.sum((1, 2)).clip(1))


def _bisect_shifts(
    means: NDArray[np.float64], write_result: WriteResult, normalizer: Normalizer
) -> Shifts:
    """Write the result with the smallest shifts that keep `means`, and return the shifts.

    Few results need any: tiny planes do, and sparse counts that rounding or the floor would bias.
    Both make the mean a step function of the shift, hence the bisection.
    """
    shifts, tolerance = np.zeros(len(means)), _MAX_MEAN_DRIFT * normalizer.range
    expected = np.minimum(np.maximum(means, normalizer.floor), normalizer.ceiling)
    drift = write_result(shifts) - expected
    if not tolerance or (abs(drift) <= tolerance).all():
        return shifts
    sign = np.sign(drift) * (abs(drift) > tolerance)
    near, far = shifts, -sign * (4 * abs(drift) + normalizer.is_integer)
    for _ in range(12):
        middle = (near + far) / 2
        is_too_small = sign * (write_result(middle) - expected) > tolerance
        near, far = np.where(is_too_small, middle, near), np.where(is_too_small, far, middle)
    # A coarse step can overshoot by more than the drift that it corrects.
    shifts = np.where(abs(write_result(far) - expected) < abs(drift), far, 0)
    write_result(shifts)
    return shifts
