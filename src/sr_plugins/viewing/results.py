"""A result that a viewer can display at once: computed, and with a pyramid if it needs one."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any, Unpack

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import lazy
from sr_plugins.core.adaptors import Adaptor
from sr_plugins.core.axes import Axes, AxisOptions, resolve_axes
from sr_plugins.core.depth_detail import DetailPredictor
from sr_plugins.core.depth_pipeline import DepthPipeline
from sr_plugins.core.model import GlobalStatistics, Model, Plane
from sr_plugins.core.nearest import Nearest
from sr_plugins.core.pipeline import Pipeline
from sr_plugins.core.planes import Context, add_context
from sr_plugins.core.record import Record
from sr_plugins.core.resampled_pipeline import ResampledPipeline
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.io import Picture, pyramid
from sr_plugins.runtime import threads
from sr_plugins.runtime.progress import Progress, ignore_progress, map_progress
from sr_plugins.samples.cropping import Index, crop_lazily, crop_planes
from sr_plugins.viewing import stored
from sr_plugins.viewing.metadata import MAX_TEXTURE_SIDE

_HALO_OVERHEAD = 1.3  # the pixels that a model renders for each pixel of the image


def upscale_for_viewer(
    upscaler: Upscaler,
    image: Any,
    scale: float | Sequence[float] | None = None,
    *,
    context_axis: int | None = None,
    planes: slice | None = None,
    strength: float = 1.0,
    ensemble: bool = False,
    uncertainty: bool = False,
    path: str | os.PathLike[str] | None = None,
    picture: Picture | None = None,
    progress: Progress | None = None,
    **axis_options: Unpack[AxisOptions],
) -> list[Any]:
    """Return the result, followed by its coarser levels if a plane is too large for a texture.

    All levels are computed before this returns, so displaying them never runs the model.

    Parameters
    ----------
    upscaler : Upscaler
    image : array_like
        In memory, or a dask or zarr array, which is read in blocks.
    planes : slice, optional
        The part of `context_axis` to upscale, which must not be scaled. The rest is only context.
    uncertainty : bool
        Return `upscaler.estimate_uncertainty` in place of the result.
    path : path, optional
        A new OME-Zarr that stores the result, and from which the levels then read.
    picture : sr_plugins.io.Picture, optional
        The axes, calibration and channels of `image`, for the OME-Zarr.
    progress : callable, optional
        Called as `progress(done, total)`, from any thread. An exception from it stops the call.
    scale, context_axis, strength, ensemble, channel_axis, rgb, spatial_axes
        As for `Upscaler`.

    Examples
    --------
    >>> import sr_plugins
    >>> levels = upscale_for_viewer(sr_plugins.get("bicubic"), np.ones((4, 4500)))
    >>> [level.shape for level in levels]
    [(8, 9000), (4, 4500), (2, 2250), (1, 1125), (1, 563)]
    """
    image, progress = crop_lazily(image), progress or ignore_progress
    settings: dict[str, Any] = {} if uncertainty else {"strength": strength, "ensemble": ensemble}
    settings["context_axis"] = context_axis
    axes = resolve_axes(image.shape, image.dtype, **axis_options)
    pipeline = upscaler.plan_call(
        image.dtype, scale, uncertainty=uncertainty, axes=axes, **settings
    )
    own_index: Index = ()
    if planes is not None and context_axis is not None:
        context = Context(axes.parse_context_axis(context_axis), upscaler.model.context_offsets)
        picture = picture and replace(picture, data=crop_planes(picture.data, context.axis, planes))
        image, own_index = _select_planes(image, axes, context, planes)
        axes = axes.resize(image.shape)
    result_axes = axes.scale_by(upscaler.parse_scale(scale))
    is_multiscale = max(result_axes.plane_shape) > MAX_TEXTURE_SIDE
    render_progress = map_progress(progress, 0, 0.9 if is_multiscale or path else 1)
    counter = _PixelCounter(prod(image.shape), render_progress)
    pipeline = counter.attach(pipeline)
    settings.update(axis_options)

    def upscale_lazily(regular: bool = False) -> Any:
        return lazy.upscale_lazily(pipeline, axes, image, regular=regular)[own_index]

    if path is not None:
        record = Record.of(upscaler, {"scale": scale, "uncertainty": uncertainty, **settings})
        picture = replace(
            picture or Picture.from_geometry(crop_lazily(image, own_index), axes), record=record
        )
        if uncertainty:  # the image's display range does not suit its errors
            channels = tuple(replace(channel, contrast_limits=None) for channel in picture.channels)
            picture = replace(picture, channels=channels)
        picture = picture.replace_data(upscale_lazily(regular=True))
        levels = stored.write_levels(Path(path), picture, counter.report_progress)
        return levels if is_multiscale else levels[:1]
    if isinstance(image, np.ndarray):
        function = upscaler.estimate_uncertainty if uncertainty else upscaler.__call__
        levels = [function(image, scale, progress=render_progress, **settings)]
    else:
        levels = [_compute_array(upscale_lazily(), counter.report_progress)]
    while is_multiscale and len(levels) < pyramid.count_levels(result_axes):
        blocks = pyramid.rechunk_to_blocks(_ArrayReference(levels[-1]), axes.spatial)
        is_label = isinstance(upscaler.model, Nearest)
        halved = pyramid.halve_resolution(blocks, axes.spatial, labels=is_label)
        levels.append(_compute_array(halved, lambda: render_progress(1, 1)))
    return levels


def _select_planes(image: Any, axes: Axes, context: Context, planes: slice) -> tuple[Any, Index]:
    """Return `planes` with their context, and their index in that.

    Each plane is a chunk, so that the results of the context are never computed.
    """
    own, prefix = range(axes.shape[context.axis])[planes], (slice(None),) * context.axis
    index, own_span = add_context(axes, (*prefix, slice(own.start, own.stop)), context)
    image = crop_lazily(image, index)
    if not isinstance(image, da.Array):
        image = da.from_array(image, name=False, meta=np.empty(0, image.dtype))
    return image.rechunk({context.axis: 1}), (*prefix, own_span)


class _PixelCounter:
    """Reports before each tile, since a dask block takes too long for a prompt cancellation."""

    def __init__(self, value_count: int, progress: Progress) -> None:
        self._value_count, self._progress = value_count, progress
        self._done, self._total = 0, 1

    def attach(self, pipeline: Any) -> Any:
        """Return `pipeline` with models that report here."""
        if isinstance(pipeline, ResampledPipeline):
            return replace(pipeline, inner=self.attach(pipeline.inner))
        if isinstance(pipeline, DepthPipeline):
            planes, method = map(self.attach, (pipeline.planes, pipeline.method))
            return replace(pipeline, planes=planes, method=method)
        if isinstance(pipeline, DetailPredictor):
            return replace(pipeline, pipeline=self.attach(pipeline.pipeline))
        if isinstance(pipeline, Pipeline):
            self._total += round(_HALO_OVERHEAD * self._value_count)
            return replace(pipeline, model=_ProgressAdaptor(pipeline.model, self))
        return pipeline

    def report_progress(self, done_blocks: int = 0, block_count: int = 1) -> None:
        self._done = max(self._done, self._total * done_blocks // block_count)
        self._progress(min(self._done, self._total), self._total)

    def count_values(self, value_count: int) -> None:
        self.report_progress()
        self._done += value_count


class _ProgressAdaptor(Adaptor):
    def __init__(self, model: Model, counter: _PixelCounter) -> None:
        super().__init__(model)
        self._counter = counter

    def __reduce__(self) -> tuple[Any, ...]:
        return _unwrap_model, (self.model,)  # a cluster's workers cannot call `progress`

    def render(self, tile: Plane, scale: int, global_statistics: GlobalStatistics) -> Plane:
        self._counter.count_values(self.drop_context(tile).size)
        return self.model.render(tile, scale, global_statistics)

    def render_batch(self, tiles: Sequence[Plane], scale: int) -> Iterator[Plane]:
        return self._count_results(self.model.render_batch(tiles, scale), scale**2)

    def predict_depth_detail(self, tiles: Sequence[Plane]) -> Iterator[Plane]:
        return self._count_results(self.model.predict_depth_detail(tiles), self.depth_scale)

    def _count_results(self, results: Iterator[Plane], size_ratio: int) -> Iterator[Plane]:
        self._counter.report_progress()
        for result in results:
            self._counter.count_values(result.size // size_ratio)
            yield result


def _unwrap_model(model: Model) -> Model:
    return model


def _compute_array(array: Any, on_task_done: Callable[[], object]) -> NDArray[Any]:
    """Compute a dask array block by block. dask's `compute` would hold it in memory twice."""
    target = _ArrayReference(np.empty(array.shape, array.dtype))
    callbacks = [(None, None, None, lambda *_: on_task_done(), None)]
    with ThreadPoolExecutor(threads.get_thread_count()) as pool:
        da.store(array, target, lock=False, scheduler="threads", pool=pool, callbacks=callbacks)
    return target.array


class _ArrayReference:
    """Wraps an ndarray, which dask would otherwise copy or hash."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array, self.shape, self.ndim, self.dtype = array, array.shape, array.ndim, array.dtype

    def __dask_tokenize__(self) -> int:
        return id(self)

    def __getitem__(self, index: Index) -> NDArray[Any]:
        return self.array[index]

    def __setitem__(self, index: Index, block: NDArray[Any]) -> None:
        self.array[index] = block
