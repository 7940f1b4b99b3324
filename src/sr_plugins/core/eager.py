"""Upscaling of an array that is in memory."""

from collections.abc import Sequence
from itertools import batched
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import planes, tiling
from sr_plugins.core.axes import Axes
from sr_plugins.core.depth_pipeline import CallPipeline, DepthPipeline, PlanePipeline
from sr_plugins.runtime import threads
from sr_plugins.runtime.progress import Progress, map_progress, split_progress

_MAX_BATCHED_PLANE_PIXELS = 1 << 15  # up to this size, a thread for each plane is faster


def upscale_eagerly(
    pipeline: CallPipeline, axes: Axes, image: NDArray[Any], progress: Progress
) -> NDArray[Any]:
    """Return the result as an ndarray."""
    if isinstance(pipeline, DepthPipeline):
        return _scale_depth(pipeline, axes, image, progress)
    shape = axes.replace_spatial(image.shape, pipeline.get_output_shape(axes.plane_shape))
    result = np.empty(shape, pipeline.dtype)
    *stack_shape, channel_count, height, width = axes.to_planar(image).shape
    pairs = planes.iterate_pairs(axes, image, result, pipeline.context)
    group_count = len(list(axes.iterate_channel_groups(channel_count)))
    tile_count = pipeline.count_tiles((height, width))
    done, total = 0, prod(stack_shape) * group_count * tile_count
    progress(done, total)
    is_small = height * width <= _MAX_BATCHED_PLANE_PIXELS and tile_count == 1
    if is_small and (pipeline.model.thread_safe or pipeline.model.normalization == "none"):
        batch_size = threads.get_thread_count() * tiling.get_batch_size((height, width))
        for batch in batched(pairs, batch_size, strict=False):
            _upscale_in_parallel(pipeline, batch)
            progress(done := done + len(batch), total)
    else:
        for plane, out in pairs:
            for _ in pipeline.upscale_plane(plane, out):
                progress(done := done + 1, total)
    return result


def _upscale_in_parallel(
    pipeline: PlanePipeline, pairs: Sequence[tuple[Any, NDArray[Any]]]
) -> None:
    threads.map_ranges(lambda start, stop: pipeline.upscale_planes(pairs[start:stop]), len(pairs))


def _scale_depth(
    pipeline: DepthPipeline, axes: Axes, image: NDArray[Any], progress: Progress
) -> NDArray[Any]:
    if pipeline.planes:
        image = upscale_eagerly(pipeline.planes, axes, image, map_progress(progress, 0, 0.5))
        progress = map_progress(progress, 0.5, 1)
    result, blocks = np.empty(pipeline.output_shape, pipeline.dtype), [*pipeline.iterate_blocks()]
    for number, block in enumerate(blocks):
        raw = image[pipeline.get_input_index(block)]
        result[block] = pipeline.render(raw, block, split_progress(progress, number, len(blocks)))
    return result
