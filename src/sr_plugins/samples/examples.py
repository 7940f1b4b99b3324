"""From a user's images to planes for training and scoring, normalized as `Upscaler` does it."""

import heapq
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from operator import attrgetter, or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import pixel_defects, resample, tiling
from sr_plugins.core.axes import AxisOptions
from sr_plugins.core.channel_correlation import has_correlated_channels
from sr_plugins.core.model import Plane
from sr_plugins.core.normalization import Normalizer
from sr_plugins.core.resample import Downsampling
from sr_plugins.core.value_range import ValueRange
from sr_plugins.core.values import convert_to_float
from sr_plugins.errors import InputError
from sr_plugins.runtime.time_budget import TimeBudget
from sr_plugins.samples.alignment import CrossCorrelation, shift_plane, validate_alignment
from sr_plugins.samples.images import Failures, NamedImage, skip_unreadable
from sr_plugins.samples.pairs import iterate_pairs, match_intensities
from sr_plugins.samples.recorruption import PlaneNoise

MIN_SIZE = 16  # of each side of a model's input
MIN_PIXELS = 1e6  # that are used however short the time is
_MAX_TILE_SIZE = 1024  # in pixels of the reference; larger planes are split
_MAX_RANGE_TILES = 16  # from which the range of a large plane is taken
_MAX_FRAMES = 8  # an input, and those that are averaged into its reference
_SPIKE_LIMITS = -0.5, 1.5


@dataclass(frozen=True)
class Example:
    """An input and its reference, which is NaN where it is unknown.

    Without a real counterpart, `collect_examples` gives examples of scale 1 that have a `noise`.
    Their reference is the mean of `frame_count - 1` other frames, or else the input itself.
    """

    name: str
    image_index: int
    low: Plane
    high: Plane
    noise: PlaneNoise | None = None  # of `low`
    frame_count: int = 1
    pixel_size: float | None = None  # of the image that `low` came from, in micrometers

    @property
    def scale(self) -> int:
        return int(self.high.shape[1] // self.low.shape[1])

    def cropped(self, region: tiling.Region) -> Example:
        high = self.high[:, *tiling.scale_region(region, self.scale)]
        return replace(self, low=self.low[:, *region], high=high)

    def downsample(self, scale: int, shrink: Downsampling) -> Example:
        """Return the example that has this input as its reference."""
        high = resample.crop_to_multiple(np.where(np.isnan(self.high), np.nan, self.low), scale)
        is_unknown = np.isnan(resample.downsample(high, scale, shrink))
        high[resample.upsample_nearest(is_unknown, scale)] = np.nan
        return replace(
            self, low=resample.downsample(self.low, scale, shrink), high=high, frame_count=1
        )

    def recorrupt(
        self,
        shrink: Downsampling,
        min_added: float,
        rng: np.random.Generator,
        noise_ratio: float = 1,
    ) -> tuple[Example, Example]:
        """Decorrelate the noise of an input from that of the reference that it was made from.

        Returns two examples with opposite added noise, whose random errors largely cancel.
        """
        assert self.noise is not None
        added, correction = self.noise.draw_recorruption(
            self.low, self.scale, shrink, min_added, rng, noise_ratio
        )
        return (
            replace(self, low=self.low + added, high=self.high + correction),
            replace(self, low=self.low - added, high=self.high - correction),
        )


@dataclass(frozen=True, order=True)
class _Tile:
    """A plane or a part of one, in its own dtype."""

    priority: float
    name: str = field(compare=False)
    image_index: int = field(compare=False)
    low: NDArray[Any] = field(compare=False)
    high: NDArray[Any] | None = field(compare=False)
    frame_count: int = field(compare=False)
    value_range: ValueRange = field(compare=False)  # of the whole plane: background stays faint
    pixel_size: float | None = field(compare=False)
    shift: tuple[float, float] = field(default=(0, 0), compare=False)  # of `low`, in its pixels

    @property
    def pixel_count(self) -> int:
        return int((self.low if self.high is None else self.high)[0].size)

    def convert_to_floats(self) -> tuple[NDArray[Any], NDArray[Any]]:
        low = convert_to_float(self.low)
        return low, low if self.high is None else convert_to_float(self.high)

    def split_channels(self) -> list[_Tile]:
        """Return the parts that a model gets separately: RGB is mixed only in a photograph."""
        low, high = self.convert_to_floats()
        if len(low) == 1 or has_correlated_channels(low):
            return [self]
        return [
            replace(
                self,
                low=low[channel, None],
                high=None if self.high is None else high[channel, None],
                value_range=_measure_range(low[channel, None]),
            )
            for channel in range(3)
        ]

    def make_example(self) -> Example | None:
        """Return None if the plane is constant."""
        low, high = self.convert_to_floats()
        scale, is_pair = high.shape[1] // low.shape[1], high is not low and self.frame_count == 1
        normalizer = Normalizer(self.value_range, self.low.dtype, low.dtype, None)
        if normalizer.is_constant:
            return None
        normalized = normalizer.normalize(normalizer.fill_holes(low))[0]
        is_missing = np.isnan(low)
        if self.high is None:
            reference = normalized.copy() if is_missing.any() else normalized
        else:
            high = shift_plane(high, (self.shift[0] * scale, self.shift[1] * scale))
            high = match_intensities(low, high, scale) if is_pair else high
            reference = np.asarray((high - normalizer.zero) / normalizer.unit, np.float32, "C")
            reference = pixel_defects.remove_spikes(reference, *_SPIKE_LIMITS)
        reference[resample.upsample_nearest(is_missing, scale)] = np.nan
        noise = None if is_pair else PlaneNoise.estimate(np.where(is_missing, np.nan, normalized))
        return Example(
            self.name,
            self.image_index,
            normalized,
            reference,
            noise,
            self.frame_count,
            self.pixel_size,
        )


class _Reservoir:
    """A uniform sample of tiles, drawn in one pass so that the images need not fit in memory."""

    def __init__(self, max_pixels: float) -> None:
        self.max_pixels, self.pixel_count, self.min_priority = max_pixels, 0, 0.0
        self.tiles: list[_Tile] = []

    def add(self, tile: _Tile) -> None:
        heapq.heappush(self.tiles, tile)
        self.pixel_count += tile.pixel_count
        while self.pixel_count - self.tiles[0].pixel_count >= self.max_pixels:
            dropped = heapq.heappop(self.tiles)
            self.pixel_count -= dropped.pixel_count
            self.min_priority = dropped.priority


def collect_examples(
    images: Any,
    low: Any,
    scale: int,
    *,
    options: AxisOptions,
    max_pixels: float,
    rng: np.random.Generator,
    budget: TimeBudget,
    frame_axis: int | None = None,
    failures: Failures = None,
) -> list[Example]:
    """Draw about `max_pixels` of `images` at random, without constant planes."""
    reservoir = _Reservoir(max_pixels)
    for index, pair in enumerate(iterate_pairs(images, low, scale, options, failures)):
        with skip_unreadable(failures):
            _sample_image(reservoir, index, *pair, scale, frame_axis, rng, budget)
        if budget.subdivide(0, 0.5).remaining_seconds < 0 and reservoir.pixel_count >= max_pixels:
            break
    if failures and not reservoir.tiles:
        raise InputError(" ".join(failures))
    tiles = sorted(reservoir.tiles, key=attrgetter("image_index"))
    del reservoir
    if low is not None or frame_axis is not None:
        tiles = _register_tiles(tiles, scale if low is not None else 1)
    tiles.sort()  # in random order, since a timeout drops the rest
    examples, tile_count, pixel_count = list[Example](), len(tiles), 0
    while tiles and (budget.remaining_seconds > 0 or pixel_count < MIN_PIXELS):
        pixel_count += (tile := tiles.pop()).pixel_count
        examples += filter(None, (part.make_example() for part in tile.split_channels()))
        budget.report_progress(1 - 0.5 * len(tiles) / tile_count)
    return sorted(examples, key=attrgetter("image_index"))


def _register_tiles(tiles: list[_Tile], scale: int) -> list[_Tile]:
    """Validate that inputs and references are aligned, and note the shift that remains."""
    # Two frames have opposite shifts from each other, so frames must not be pooled.
    key = attrgetter("name", "priority" if tiles and tiles[0].frame_count > 1 else "image_index")
    groups = [list(group) for _, group in groupby(tiles, key)]
    correlations = [
        CrossCorrelation.measure(group[0].name, map(_Tile.convert_to_floats, group), scale)
        for group in groups
    ]
    validate_alignment(correlations)
    return [
        replace(tile, shift=correlation.shift)
        for group, correlation in zip(groups, correlations, strict=True)
        for tile in group
    ]


def _sample_image(
    reservoir: _Reservoir,
    image_index: int,
    low: NamedImage | None,
    high: NamedImage,
    scale: int,
    frame_axis: int | None,
    rng: np.random.Generator,
    budget: TimeBudget,
) -> None:
    high.validate_size(MIN_SIZE * scale, scale)
    source, ratio = (low, scale) if low else (high, 1)
    tiles = tiling.split_into_tiles(source.axes.plane_shape, 0, _MAX_TILE_SIZE // ratio)
    priorities = rng.random((source.plane_count, len(tiles)))
    value_ranges: dict[int, ValueRange] = {}
    for flat_index in np.argsort(-priorities, axis=None):
        plane_index, tile_index = divmod(int(flat_index), len(tiles))
        if (priority := float(priorities[plane_index, tile_index])) < reservoir.min_priority:
            break
        budget.report_progress(0)
        region, frame_count, reference = tiles[tile_index].core, 1, None
        # Copies, so that the rest of the image is not kept in memory.
        plane = source.read_plane(plane_index, region).copy()
        if low:
            reference = high.read_plane(plane_index, tiling.scale_region(region, scale)).copy()
        elif frame_axis is not None:
            others = _find_adjacent_frames(source, plane_index, frame_axis)
            total = sum(convert_to_float(source.read_plane(index, region)) for index in others)
            reference, frame_count = np.asarray(total) / len(others), len(others) + 1
        value_range = _measure_range(plane)
        if len(tiles) > 1:
            if plane_index not in value_ranges:
                indices = rng.permutation(len(tiles))[:_MAX_RANGE_TILES]
                parts = (source.read_plane(plane_index, tiles[index].core) for index in indices)
                value_ranges[plane_index] = reduce(or_, map(_measure_range, parts))
            value_range |= value_ranges[plane_index]
        reservoir.add(
            _Tile(
                priority,
                high.name,
                image_index,
                plane,
                reference,
                frame_count,
                value_range,
                source.pixel_size,
            )
        )


def _find_adjacent_frames(image: NamedImage, plane_index: int, frame_axis: int) -> list[int]:
    """Return the indices of the nearest other frames, which have bleached and drifted least."""
    shape = image.axes.shape
    axis = frame_axis + len(shape) if frame_axis < 0 else frame_axis
    if axis not in image.stack_axes or shape[axis] < 2:
        raise InputError(
            f"{image.name}: frame_axis={frame_axis} is not an axis of 2 or more frames in shape "
            f"{shape}, whose spatial axes are {image.axes.spatial}."
        )
    position = image.stack_axes.index(axis)
    frame = int(np.unravel_index(plane_index, image.stack_shape)[position])
    stride = int(np.prod(image.stack_shape[position + 1 :]))
    frames = range(max(frame - _MAX_FRAMES, 0), min(frame + _MAX_FRAMES, shape[axis]))
    nearest = sorted(frames, key=lambda other: abs(other - frame))[1:_MAX_FRAMES]
    return [plane_index + (other - frame) * stride for other in nearest]


def _measure_range(plane: NDArray[Any]) -> ValueRange:
    return ValueRange.measure(plane, tiling.get_full_region(plane.shape[1:]))
