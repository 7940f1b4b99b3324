"""Upscaling of a dask or zarr array to a lazy dask array.

Each block of the `BlockPlan` is one task, which reads the block with its halo. If a plane spans
several blocks, and the model normalizes by range or a channel may be alpha, a first pass computes
its statistics:

    range of each block --+
                          +--> statistics of each plane --> render each block
    sampled windows ------+

A `DepthPipeline` is a second layer, with a task for each of its own blocks.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import batched, repeat
from operator import or_
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from numpy.typing import NDArray

from sr_plugins.core import planes, tiling
from sr_plugins.core.alpha import AlphaStatistics
from sr_plugins.core.axes import Axes, Index
from sr_plugins.core.block_plan import MIN_BLOCK_SIZE, BlockPlan, Edges, Position
from sr_plugins.core.depth_pipeline import CallPipeline, DepthPipeline
from sr_plugins.core.lazy_readers import GraphBuilder, Reader, create_reader
from sr_plugins.core.range_pipeline import PlaneStatistics, RangePipeline
from sr_plugins.core.tiling import PlaneCrop, Tile
from sr_plugins.core.value_range import ValueRange
from sr_plugins.errors import InputError
from sr_plugins.runtime import threads

type Ranges = dict[int, ValueRange]  # by channel count: with and without alpha
type Measurement = tuple[AlphaStatistics | None, Ranges]  # of one plane of one block
type Statistics = tuple[AlphaStatistics | None, PlaneStatistics | None]  # of one plane


def upscale_lazily(pipeline: CallPipeline, axes: Axes, image: Any, *, regular: bool = False) -> Any:
    """Return the result as a dask array, without reading `image`.

    `image` is a dask array, or any object with a shape, a dtype and slicing. Blocks end where the
    in-memory tiles do, so the results are identical. `regular` blocks have one size, a multiple of
    512, as a chunked file needs; their tiles differ, which changes a value by at most 1/255. A
    fractional scale, or one along a stack axis, always has regular blocks.
    """
    if np.isnan(image.shape).any():
        raise InputError("The dask array's shape is unknown. Call compute_chunk_sizes() first.")
    if isinstance(pipeline, DepthPipeline):
        source = upscale_lazily(pipeline.planes, axes, image) if pipeline.planes else image
        return _scale_depth(pipeline, source)
    axes, chunk_shape = replace(axes, shape=tuple(image.shape)), _get_chunk_shape(image)
    plan = BlockPlan.create(pipeline, axes, chunk_shape, regular)
    image = _share_large_chunks(image, axes, [edges[1] for edges in plan.edges])
    if pipeline.context and not isinstance(image, da.Array):
        image = _convert_to_dask(image, _get_chunks(plan.edges))  # each plane is then read once
    has_first_pass = isinstance(plan.pipeline, RangePipeline) or axes.is_alpha_ambiguous
    graph = GraphBuilder()
    name, plan_ref = graph.get_name("upscale"), graph.add_node("plan", DataNode(None, plan))
    source = create_reader(graph, image)
    for slab in plan.iterate_slabs():
        statistics, reader = None, source
        if has_first_pass and not plan.has_whole_planes:
            statistics = _add_statistics_tasks(graph, plan, plan_ref, source, slab)
            index, _ = planes.add_context(axes, plan.get_index(slab), pipeline.context)
            reader = source.defer_until(statistics, index)
        edges = plan.output_edges if plan.resampled else plan.edges
        for position, core in plan.iterate_blocks(slab, edges):
            tile, key = pipeline.get_input_tile(core, axes.plane_shape), (name, *position)
            index, span = planes.add_context(
                axes, plan.get_index(slab, tile.padded), pipeline.context
            )
            raw = reader.read_region(index)
            graph.tasks[key] = Task(key, _render_block, plan_ref, raw, tile, span, statistics)
    return _create_array(graph, name, image, _get_chunks(plan.output_edges), pipeline.dtype)


def _scale_depth(pipeline: DepthPipeline, image: Any) -> Any:
    chunk_shape, graph = pipeline.chunk_shape, GraphBuilder()
    image = _share_large_chunks(image, pipeline.axes, chunk_shape)
    name, reader = graph.get_name("upscale-depth"), create_reader(graph, image)
    pipeline_ref = graph.add_node("plan", DataNode(None, pipeline))
    for block in pipeline.iterate_blocks():
        key = name, *(span.start // size for span, size in zip(block, chunk_shape, strict=True))
        raw = reader.read_region(pipeline.get_input_index(block))
        graph.tasks[key] = Task(key, _render_depth_block, pipeline_ref, raw, block)
    chunks = da.core.normalize_chunks(chunk_shape, pipeline.output_shape)
    return _create_array(graph, name, image, chunks, pipeline.dtype)


def _create_array(
    graph: GraphBuilder, name: str, image: Any, chunks: Sequence[Any], dtype: np.dtype[Any]
) -> Any:
    dependencies = [image] if isinstance(image, da.Array) else []
    layers = HighLevelGraph.from_collections(name, graph.tasks, dependencies)
    return da.Array(layers, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _get_chunks(edges: Sequence[Edges]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(np.diff(axis_edges).tolist()) for axis_edges in edges)


def _share_large_chunks(image: Any, axes: Axes, block_shape: Sequence[int]) -> Any:
    """Let blocks share a stored chunk that is much larger than they are, to decode it once."""
    chunk_shape = _get_chunk_shape(image)
    is_large = any(chunk_shape[axis] > 4 * block_shape[axis] for axis in axes.spatial)
    return (
        _convert_to_dask(image, "auto") if is_large and not isinstance(image, da.Array) else image
    )


def _convert_to_dask(image: Any, chunks: Any) -> Any:
    return da.from_array(image, chunks, name=False, meta=np.empty(0, image.dtype))


def _get_chunk_shape(image: Any) -> Sequence[int]:
    if isinstance(image, da.Array):
        return tuple(image.chunksize)
    return getattr(image, "chunks", None) or [min(n, MIN_BLOCK_SIZE) for n in image.shape]


def _add_statistics_tasks(
    graph: GraphBuilder, plan: BlockPlan, plan_ref: TaskRef, reader: Reader, slab: Position
) -> TaskRef:
    shape, ranges = plan.axes.plane_shape, []
    for _, core in plan.iterate_blocks(slab, plan.edges):
        tile = tiling.add_halo(core, shape, 1)
        raw = reader.read_region(plan.get_index(slab, tile.padded))
        ranges.append(graph.add_node("range", Task(None, _measure_block, plan_ref, raw, tile)))
    regions = tiling.select_windows(shape) if isinstance(plan.pipeline, RangePipeline) else []
    windows = [reader.read_region(plan.get_index(slab, region)) for region in regions]
    task = Task(None, _compute_statistics, plan_ref, List(*windows), List(*ranges))
    return graph.add_node("statistics", task)


# The tasks. The scheduler distributes them over the cores, so each one uses a single thread.


def _measure_block(plan: BlockPlan, raw: NDArray[Any], tile: Tile) -> list[Measurement]:
    def measure_plane(plane: NDArray[Any]) -> Measurement:
        crop, ranges = PlaneCrop(plane, tile.padded, plan.axes.plane_shape), {}
        if isinstance(plan.pipeline, RangePipeline):
            counts = {len(plane), min(len(plane), 3)}
            ranges = {n: plan.pipeline.measure_range(crop, n, tile.core) for n in counts}
        return planes.measure_alpha(plan.axes, plane[:, *tile.inner]), ranges

    return list(map(measure_plane, planes.iterate_inputs(plan.axes, raw)))


def _compute_statistics(
    plan: BlockPlan, windows: list[NDArray[Any]], blocks: list[list[Measurement]]
) -> list[Statistics]:
    def compute_one(measurements: Sequence[Measurement], *pieces: NDArray[Any]) -> Statistics:
        alphas, ranges = zip(*measurements, strict=True)
        alpha = alphas[0] and reduce(or_, alphas)
        if not isinstance(plan.pipeline, RangePipeline):
            return alpha, None
        sample = planes.drop_false_alpha(tiling.build_mosaic(list(pieces)), alpha)
        return alpha, plan.pipeline.compute_sample_statistics(
            sample, lambda count: reduce(or_, (r[count] for r in ranges))
        )

    pieces = (planes.iterate_inputs(plan.axes, window) for window in windows)
    with threads.limit_threads(1):
        return list(map(compute_one, zip(*blocks, strict=True), *pieces, strict=True))


def _render_block(
    plan: BlockPlan, raw: NDArray[Any], tile: Tile, span: slice, statistics: list[Statistics] | None
) -> NDArray[Any]:
    """Render `tile` of the planes of `raw`, or with context of those in `span` of its axis."""
    pipeline, scale, axes = plan.resampled or plan.pipeline, plan.pipeline.scale, plan.axes
    output_region = tile.core if plan.resampled else tiling.scale_region(tile.core, scale)
    shape = list(axes.replace_spatial(raw.shape, tiling.get_region_shape(output_region)))
    if pipeline.context:
        shape[pipeline.context.axis] = span.stop - span.start
    result = np.empty(shape, pipeline.dtype)
    with threads.limit_threads(1):
        if plan.has_whole_planes:
            pairs = planes.iterate_pairs(axes, raw, result, pipeline.context, span)
            for batch in batched(pairs, tiling.get_batch_size(axes.plane_shape), strict=False):
                pipeline.upscale_planes(batch)
            return result
        inputs = planes.iterate_inputs(axes, raw, pipeline.context, span)
        outputs = planes.iterate_outputs(axes, result)
        for plane, out, (alpha, plane_statistics) in zip(
            inputs, outputs, statistics or repeat((None, None)), strict=False
        ):
            plane = planes.drop_false_alpha(plane, alpha)
            crop = planes.crop_plane(plane, tile.padded, axes.plane_shape)
            if plan.resampled:
                list(pipeline.render(crop, plane_statistics, out, tile.core))
                continue
            for core in plan.iterate_tiles(tile.core):
                region = tiling.scale_region(tiling.make_relative(core, tile.core), scale)
                list(pipeline.render(crop, plane_statistics, out[:, *region], core))
    return result


def _render_depth_block(pipeline: DepthPipeline, raw: NDArray[Any], block: Index) -> NDArray[Any]:
    with threads.limit_threads(1):
        return pipeline.render(raw, block)
