"""One region of a plane's result, computed without upscaling the rest of the plane."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from io import BytesIO
from math import prod
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sr_plugins import registry
from sr_plugins.core import planes, tiling
from sr_plugins.core.alpha import AlphaStatistics
from sr_plugins.core.axes import AxisOptions, resolve_axes
from sr_plugins.core.range_pipeline import PlaneStatistics, RangePipeline
from sr_plugins.core.tiling import Region
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.core.values import convert_to_float, round_to_dtype
from sr_plugins.errors import InputError
from sr_plugins.runtime.progress import Progress, ignore_progress
from sr_plugins.samples.cropping import Index, crop_lazily, read_crop

_MAX_CACHED_PIXELS = 4096**2  # of a plane that is read whole, once
_BICUBIC_HALO = 16  # covers its taps, and the filling of missing values


@dataclass(frozen=True)
class Comparison:
    """One region, upscaled by a model and by bicubic, with the axes of the image."""

    upscaled: NDArray[Any]
    bicubic: NDArray[Any]
    spatial_axes: tuple[int, int]

    def side_by_side(self, rightwards: Sequence[float] = (0, 1)) -> NDArray[Any]:
        """Return bicubic on the left of a bright line, and the model's result on its right.

        `rightwards` is the screen's x direction, as (rows, columns).
        """
        axis = int(np.abs(rightwards).argmax())
        result = self.upscaled.copy()
        target, bicubic = (
            np.moveaxis(array, self.spatial_axes[axis], 0)[:: 1 if rightwards[axis] > 0 else -1]
            for array in (result, self.bicubic)
        )
        middle = len(target) // 2
        target[:middle] = bicubic[:middle]
        target[middle] = np.fmax.reduce(bicubic, None)
        return result

    def _repr_png_(self) -> bytes:
        """Show `side_by_side` in a notebook. All but uint8 is scaled to its range."""
        planes = np.moveaxis(self.side_by_side(), self.spatial_axes, (0, 1))
        values = convert_to_float(planes.reshape(*planes.shape[:2], -1).transpose(2, 0, 1)[:3])
        if planes.dtype != np.uint8:
            low, high = (f.reduce(values, (1, 2), keepdims=True) for f in (np.fmin, np.fmax))
            values = 255 * (values - low) / np.where(high > low, high - low, 1)
        channels = np.arange(3) % len(values)  # gray, magenta and green, or RGB
        pixels = round_to_dtype(np.nan_to_num(values[channels]), np.uint8).transpose(1, 2, 0)
        Image.fromarray(pixels).save(stream := BytesIO(), "PNG")
        return stream.getvalue()


class Preview:
    """Upscale regions of one plane, and cache the statistics that they share.

    A region equals that part of `upscaler(image)`, to within 1/255 of the range. The exception is a
    plane above 4096×4096 pixels with a model whose `normalization` is not "none": its range is
    then estimated from a sample and the region.

    Parameters
    ----------
    upscaler : Upscaler
    image : array_like
        One plane, with any channels; in memory, or a dask or zarr array.
    scale, strength, ensemble, channel_axis, rgb, spatial_axes
        As for `Upscaler`.

    Examples
    --------
    >>> preview = Preview(registry.get("mcan-t"), np.eye(600))
    >>> preview(np.s_[100:132, 90:150]).upscaled.shape
    (64, 120)
    """

    def __init__(
        self,
        upscaler: Upscaler,
        image: Any,
        scale: int | None = None,
        *,
        strength: float = 1.0,
        ensemble: bool = False,
        **axis_options: Unpack[AxisOptions],
    ) -> None:
        image = crop_lazily(image)
        settings: dict[str, Any] = {"strength": strength, "ensemble": ensemble}
        self._pipeline = pipeline = upscaler.create_pipeline(image.dtype, scale, **settings)
        self._axes = axes = resolve_axes(image.shape, image.dtype, **axis_options)
        if any(
            image.shape[axis] > 1 for axis in axes.get_planar_order()[:-2] if axis != axes.channel
        ):
            raise InputError(f"A preview shows one plane, and {image.shape} is a stack. Index it.")
        self._shape = shape = axes.plane_shape
        # A local model's region is exact, and faster than even an untiled plane.
        is_local = not isinstance(pipeline, RangePipeline) and pipeline.model.reach is not None
        self._needs_whole_plane = not (is_local or pipeline.is_tiled(shape))
        self._is_cached = self._needs_whole_plane or prod(shape) <= _MAX_CACHED_PIXELS
        self._image = read_crop(image) if self._is_cached else image
        self._upscale: Callable[..., Any] = partial(upscaler, scale=pipeline.scale, **settings)
        self._bicubic = partial(registry.get("bicubic"), scale=pipeline.scale, **axis_options)
        self._statistics: dict[int, PlaneStatistics] = {}  # by each group's first channel

    def __call__(
        self,
        region: Region,
        progress: Progress | None = None,
        *,
        model_region: Region | None = None,
    ) -> Comparison:
        """Upscale a slice of rows and one of columns. `progress` can cancel it by raising.

        The model runs only on `model_region`, a part of `region`. The rest is then bicubic.
        """
        region, scale = self._parse_region(region), self._pipeline.scale
        outer = self._pipeline.get_input_tile(region, self._shape)
        raw = read_crop(self._image, self._get_index(outer.padded))
        near = tiling.add_halo(outer.inner, tiling.get_region_shape(outer.padded), _BICUBIC_HALO)
        bicubic = self._bicubic(raw[self._get_index(near.padded)])
        bicubic = bicubic[self._get_index(tiling.scale_region(near.inner, scale))]
        upscaled, core = bicubic.copy(), self._parse_region(model_region or region)
        out = upscaled[
            self._get_index(tiling.scale_region(tiling.make_relative(core, region), scale))
        ]
        if self._needs_whole_plane:
            out[...] = self._whole_result[self._get_index(tiling.scale_region(core, scale))]
        else:
            self._render_tile(
                raw, tiling.Tile(core, outer.padded), out, progress or ignore_progress
            )
        return Comparison(upscaled, bicubic, self._axes.spatial)

    def _parse_region(self, region: Region) -> Region:
        ranges = [range(length)[span] for span, length in zip(region, self._shape, strict=True)]
        if not all(indices and indices.step == 1 for indices in ranges):
            raise InputError(
                f"region={region} must be two non-empty slices with step 1, in a plane of shape "
                f"{self._shape}."
            )
        rows, columns = (slice(indices.start, indices.stop) for indices in ranges)
        return rows, columns

    @cached_property
    def _whole_result(self) -> NDArray[Any]:
        return np.asarray(self._upscale(self._image, **self._axes.options))

    @cached_property
    def _sample(self) -> NDArray[Any]:
        indices = map(self._get_index, tiling.select_windows(self._shape))
        return tiling.build_mosaic([self._arrange(read_crop(self._image, one)) for one in indices])

    def _render_tile(
        self, raw: NDArray[Any], tile: tiling.Tile, out: NDArray[Any], progress: Progress
    ) -> None:
        source, target = self._arrange(raw), self._arrange(out)
        for group in self._axes.iterate_channel_groups(len(source)):
            channels = group.read
            if len(source[channels]) == 4 and not self._has_alpha(source):
                channels = group.write
            statistics = self._get_statistics(channels, source)
            progress(0, 1)
            crop = tiling.PlaneCrop(source[channels], tile.padded, self._shape)
            for _ in self._pipeline.render(crop, statistics, target[group.write], tile.core):
                progress(0, 1)

    @cached_property
    def _plane_alpha(self) -> AlphaStatistics | None:
        return planes.measure_alpha(self._axes, self._arrange(self._image))

    def _has_alpha(self, tile: NDArray[Any]) -> bool:
        statistics = (
            self._plane_alpha if self._is_cached else planes.measure_alpha(self._axes, tile)
        )
        return statistics is None or statistics.is_alpha

    def _get_statistics(self, channels: slice, tile: NDArray[Any]) -> PlaneStatistics | None:
        if not isinstance(pipeline := self._pipeline, RangePipeline):
            return None
        if not self._is_cached:
            sample, measure = self._sample[channels], pipeline.measure_range
            return pipeline.compute_sample_statistics(
                sample, lambda count: measure(sample, count) | measure(tile[channels], count)
            )
        if channels.start not in self._statistics:
            plane = self._arrange(self._image)[channels]
            self._statistics[channels.start] = pipeline.compute_statistics(plane)
        return self._statistics[channels.start]

    def _get_index(self, region: Region) -> Index:
        return self._axes.replace_spatial([slice(None)] * self._image.ndim, region)

    def _arrange(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return a view as (channel, y, x)."""
        arranged = self._axes.to_planar(array)
        return np.asarray(arranged[(0,) * (arranged.ndim - 3)])
