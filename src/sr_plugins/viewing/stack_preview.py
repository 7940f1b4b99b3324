"""One block of a stack's result, with context or new planes, computed without the rest."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins import registry
from sr_plugins.core import planes, tiling
from sr_plugins.core.axes import Index
from sr_plugins.core.depth_pipeline import CallPipeline, DepthPipeline
from sr_plugins.core.pipeline import Pipeline
from sr_plugins.core.range_pipeline import RangePipeline
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.runtime.progress import Progress
from sr_plugins.samples.cropping import crop_lazily, read_crop
from sr_plugins.viewing.geometry import scale_index
from sr_plugins.viewing.layer_calls import LayerCall
from sr_plugins.viewing.preview import Comparison


@dataclass(frozen=True)
class StackPreview:
    """A model that normalizes by range takes that range from the block, not from whole planes."""

    upscaler: Upscaler
    image: Any  # in memory, or lazy
    call: LayerCall
    strength: float
    displayed_axes: tuple[int, int]

    def __call__(self, index: Index, progress: Progress) -> Comparison:
        """Return the result's `scale_index` of `index`. `progress` can cancel it by raising."""
        call, dtype = self.call, crop_lazily(self.image).dtype
        block = scale_index(index, call.axes.shape, call.get_result_shape(call.axes.shape))
        settings: dict[str, Any] = {"strength": self.strength, "context_axis": call.context_axis}
        upscaled, bicubic = (
            self._render_block(pipeline, block, progress)
            for pipeline in (
                self.upscaler.plan_call(dtype, call.scale, axes=call.axes, **settings),
                registry.get("bicubic").plan_call(dtype, call.scale, axes=call.axes),
            )
        )
        return Comparison(upscaled, bicubic, self.displayed_axes)

    def _render_block(
        self, pipeline: CallPipeline, block: Index, progress: Progress
    ) -> NDArray[Any]:
        if not isinstance(pipeline, DepthPipeline):
            assert isinstance(pipeline, Pipeline)  # the scale of Y and X is an integer
            return self._render_planes(pipeline, block, progress)
        index = pipeline.get_input_index(block)
        if pipeline.planes is None:
            return pipeline.render(read_crop(self.image, index), block, progress)
        return pipeline.render(
            self._render_block(pipeline.planes, index, progress), block, progress
        )

    def _render_planes(self, pipeline: Pipeline, block: Index, progress: Progress) -> NDArray[Any]:
        axes, scale = self.call.axes, pipeline.scale
        region = block[axes.spatial[0]], block[axes.spatial[1]]
        tile = pipeline.get_input_tile(tiling.shrink_region(region, scale), axes.plane_shape)
        index, span = planes.add_context(
            axes, axes.replace_spatial(block, tile.padded), pipeline.context
        )
        raw, covered = read_crop(self.image, index), tiling.scale_region(tile.core, scale)
        shape = [one.stop - one.start for one in axes.replace_spatial(block, covered)]
        result = np.empty(shape, pipeline.dtype)
        for plane, out in planes.iterate_pairs(axes, raw, result, pipeline.context, span):
            progress(0, 1)
            statistics = None
            if isinstance(pipeline, RangePipeline):
                measure = partial(pipeline.measure_range, plane)
                statistics = pipeline.compute_sample_statistics(tiling.sample_plane(plane), measure)
            crop = planes.crop_plane(plane, tile.padded, axes.plane_shape)
            list(pipeline.render(crop, statistics, out, tile.core))
        return result[
            axes.replace_spatial([slice(None)] * result.ndim, tiling.make_relative(region, covered))
        ]
