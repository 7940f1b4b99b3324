"""Scaling along a stack axis.

    result = cubic(stack + correction) + detail

`detail` is what the model adds to cubic interpolation: see `depth_detail`.
`correction` is one step of back-projection (Irani and Peleg, 1991). It restores what the model
removed, so that the result's planes average to the plane that they replace.

A volume is (z, y, x). It is rendered in blocks that depend on its shape alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import ceil, prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import local_bounds, pixel_defects, resample, tiling
from sr_plugins.core.axes import Axes, Index
from sr_plugins.core.depth_detail import DetailPredictor, run_tasks
from sr_plugins.core.pipeline import Pipeline
from sr_plugins.core.resampled_pipeline import ResampledPipeline, get_bicubic_bounds
from sr_plugins.core.tiling import Region
from sr_plugins.core.values import (
    convert_volume_to_float,
    copy_missing_values,
    get_result_limits,
    round_to_dtype,
)
from sr_plugins.runtime.progress import Progress, ignore_progress, map_progress, split_progress

type PlanePipeline = Pipeline | ResampledPipeline
type CallPipeline = PlanePipeline | DepthPipeline

_ALIGNMENT = 4
_FILL_RADIUS = 16
_BLOCK_SIZE, _MIN_BLOCK_DEPTH = 512, 128  # of the result
_MIN_INPUT_DEPTH = 16  # of a block, so that its halo is the smaller part
# Back-projecting the highest frequencies of Y and X would only amplify noise.
_CORRECTION_FILTER = np.array([-1, 4, 10, 4, -1]) / 16


@dataclass(frozen=True)
class DepthPipeline:
    """Scale one stack axis of the result of `planes`, or of the image itself."""

    planes: PlanePipeline | None
    method: DetailPredictor | Literal["nearest", "cubic"]
    axes: Axes  # of this stage's input
    axis: int
    depth: int  # of the result
    plane_scale: int  # of Y and X in `planes`, rounded
    strength: float
    source_dtype: np.dtype[Any]  # of the image
    dtype: np.dtype[Any]

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(self.depth if n == self.axis else x for n, x in enumerate(self.axes.shape))

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        """The shape of the result's blocks. Samples stay together, as files store them."""
        sizes = dict.fromkeys(self.axes.spatial, _BLOCK_SIZE)
        factor = ceil(self.depth / self.axes.shape[self.axis])
        sizes[self.axis] = max(_MIN_BLOCK_DEPTH, _MIN_INPUT_DEPTH * factor)
        return tuple(
            min(sizes.get(axis, length if self.axes.letters[axis] == "S" else 1), length)
            for axis, length in enumerate(self.output_shape)
        )

    def iterate_blocks(self) -> Iterator[Index]:
        """Yield the index of each block of the result, in row-major order."""
        return product(
            *(
                [slice(start, min(start + size, length)) for start in range(0, length, size)]
                for size, length in zip(self.chunk_shape, self.output_shape, strict=True)
            )
        )

    def get_input_index(self, block: Index) -> Index:
        """Return the index of the input that `render` reads for any `block` of the result."""
        index, length = list(block), self.axes.shape[self.axis]
        planes = resample.compute_taps(length, self.depth, np.dtype(float)).crop(block[self.axis])
        depth_halo, plane_halo, factor = resample.BICUBIC_RADIUS, resample.BICUBIC_RADIUS, 1
        if isinstance(self.method, DetailPredictor):
            depth_halo, plane_halo = self.method.depth_halo, self.method.plane_halo
            factor = self.method.shrink_factor * self.plane_scale
        index[self.axis] = tiling.extend_span(planes.span, length, depth_halo, _ALIGNMENT)
        for axis in self.axes.spatial:
            margins = plane_halo * factor, _ALIGNMENT * factor
            index[axis] = tiling.extend_span(block[axis], self.axes.shape[axis], *margins)
        return tuple(index)

    def render(
        self, raw: NDArray[Any], block: Index, progress: Progress = ignore_progress
    ) -> NDArray[Any]:
        """Return `block` of the result. `raw` is the input at its `get_input_index`."""
        result = np.empty([span.stop - span.start for span in block], self.dtype)
        padded, (y, x) = self.get_input_index(block), self.axes.spatial
        source, target = (np.moveaxis(a, (self.axis, y, x), (-3, -2, -1)) for a in (raw, result))
        box = _Box(
            block[self.axis], padded[self.axis].start, (block[y], block[x]), (padded[y], padded[x])
        )
        for number, index in enumerate(np.ndindex(*source.shape[:-3])):
            volume_progress = split_progress(progress, number, prod(source.shape[:-3]))
            self._render_volume(source[index], box, target[index], volume_progress)
        return result

    def _render_volume(
        self, raw: NDArray[Any], box: _Box, out: NDArray[Any], progress: Progress
    ) -> None:
        length, inner = self.axes.shape[self.axis], tiling.make_relative(box.core, box.padded)
        nearest = resample.find_nearest_indices(length, self.depth, box.planes) - box.first_plane
        if isinstance(self.method, DetailPredictor):
            self._render_with_model(self.method, _fill_volume(raw), box, nearest, out, progress)
        elif self.method == "cubic":
            values = np.ascontiguousarray(_fill_volume(raw)[:, *inner])
            taps = self._get_taps(box, 1, values.dtype)
            run_tasks(partial(self._write_cubic, values, taps, out), len(out), progress)
        else:
            out[...] = raw[nearest, *inner]
            progress(1, 1)
            return
        for plane, index in zip(out, nearest, strict=True):
            copy_missing_values(raw[None, index, *inner], plane[None])

    def _get_taps(self, box: _Box, scale: int, dtype: np.dtype[Any]) -> resample.Taps:
        """Return the taps of the result's planes, in a volume with `scale` times the input's."""
        taps = resample.compute_taps(self.axes.shape[self.axis] * scale, self.depth, dtype)
        return taps.crop(box.planes).shift(box.first_plane * scale)

    def _write_cubic(
        self, values: NDArray[Any], taps: resample.Taps, out: NDArray[Any], index: int
    ) -> None:
        (plane,) = resample.apply_depth_taps(values, taps.crop(slice(index, index + 1)))
        nearby = values[taps.indices[:, index]]
        plane = plane.clip(*get_bicubic_bounds(nearby.min(0), nearby.max(0), self.source_dtype))
        limits = get_result_limits(self.source_dtype, self.dtype)
        out[index] = round_to_dtype(plane.clip(*limits, dtype=np.float64), self.dtype)

    def _render_with_model(
        self,
        predictor: DetailPredictor,
        values: NDArray[Any],
        box: _Box,
        nearest: NDArray[np.intp],
        out: NDArray[Any],
        progress: Progress,
    ) -> None:
        factor = predictor.shrink_factor * self.plane_scale
        padding = (0, 0), *((0, -length % factor) for length in values.shape[1:])
        values = np.pad(values, padding, "symmetric") if np.any(padding) else values
        # The steps after the model need a smaller margin than the model does.
        margin = resample.BICUBIC_RADIUS * factor + local_bounds.BOUNDS_RADIUS
        core = tiling.make_relative(box.core, box.padded)
        tile = tiling.add_halo(core, (values.shape[1], values.shape[2]), margin, factor)
        region = tiling.shrink_region(tile.padded, factor)
        coarse = resample.downsample_bicubic(values, factor)
        span = (taps := self._get_taps(box, 1, values.dtype)).span
        detail = predictor.predict_detail(coarse, span, region, map_progress(progress, 0, 0.8))
        detail *= self.strength

        detail_taps = self._get_taps(box, len(detail) // len(values), values.dtype)
        values = np.ascontiguousarray(values[:, *tile.padded])
        corrected = _compute_correction(values, detail, span, self.strength)
        corrected += values[span]
        values, taps, nearest = values[span], taps.shift(span.start), nearest - span.start
        is_float = self.source_dtype.kind == "f"
        bounds = np.stack([local_bounds.compute_bounds(plane, is_float) for plane in values])
        limits = get_result_limits(self.source_dtype, self.dtype)

        def write_plane(index: int) -> None:
            own, nearby = slice(index, index + 1), taps.indices[:, index]
            (plane,) = resample.apply_depth_taps(corrected, taps.crop(own))
            plane += resample.upsample_bicubic(
                resample.apply_depth_taps(detail, detail_taps.crop(own))[0], factor
            )
            # The nearest plane's upper bound holds, unless an adjacent plane is brighter.
            upper = np.maximum(bounds[nearest[index], 1], values[nearby].max(0))
            plane_bounds = np.stack([bounds[nearby, 0].min(0), upper])
            origin = box.core[0].start, box.core[1].start
            arguments = plane_bounds, limits, tile.inner, origin, out[index]
            local_bounds.write_clamped(plane, 0.0, 1.0, *arguments)

        run_tasks(write_plane, len(out), map_progress(progress, 0.8, 1))


@dataclass(frozen=True)
class _Box:
    """The position of one block."""

    planes: slice  # of the result
    first_plane: int  # of the input that is read
    core: Region
    padded: Region


def _fill_volume(raw: NDArray[Any]) -> NDArray[Any]:
    """Return a volume as floats, with its missing values filled from their neighbors."""
    values = convert_volume_to_float(raw)
    if raw.dtype.kind == "f" and np.isnan(values).any():
        for axis in 1, 2:
            for section in np.moveaxis(values, axis, 0):
                filled = np.ascontiguousarray(section)
                pixel_defects.fill_holes(filled, _FILL_RADIUS, -np.inf, np.inf)
                section[...] = filled
        values[np.isnan(values)] = np.nan_to_num(np.fmin.reduce(values, None))
    return values


def _compute_correction(
    values: NDArray[Any], detail: NDArray[Any], span: slice, strength: float
) -> NDArray[Any]:
    """Return how far the planes in `span` exceed the means of their results, low-pass filtered."""
    (depth, height, width), scale = values.shape, len(detail) // len(values)
    phases, offsets = (np.arange(scale) + 0.5) / scale - 0.5, np.arange(-2, 3)[:, None]
    cubic_loss = (offsets == 0).ravel() - resample.cubic(phases - offsets).mean(1)
    loss_taps = resample.compute_filter_taps(strength * cubic_loss, depth, values.dtype)
    error = resample.apply_depth_taps(values, loss_taps.crop(span))
    means = detail.reshape(depth, scale, *detail.shape[1:])[span].mean(1)
    error -= resample.resize_bicubic(means, (height, width))
    rows, columns = (
        resample.compute_filter_taps(_CORRECTION_FILTER, length, values.dtype)
        for length in (height, width)
    )
    return resample.apply_taps(error, rows, columns)
