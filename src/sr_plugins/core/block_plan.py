"""The division of a lazy image into blocks, each of which is one task.

A slab is the set of blocks that share the same planes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from math import ceil, isqrt, prod

import numpy as np

from sr_plugins.core import tiling
from sr_plugins.core.axes import Axes, Index
from sr_plugins.core.pipeline import Pipeline
from sr_plugins.core.resampled_pipeline import ResampledPipeline
from sr_plugins.core.tiling import Region

type Edges = Sequence[int]
type Position = tuple[int, ...]  # in the grid of blocks

MIN_BLOCK_SIZE = 512
_MAX_BLOCK_PIXELS = 1 << 24  # of a block's result, unless one tile is larger


@dataclass(frozen=True)
class BlockPlan:
    """What all tasks share. It is one node of the graph, so a worker receives the model once."""

    pipeline: Pipeline
    axes: Axes
    edges: tuple[Edges, ...]  # of the blocks, along each axis
    # A block's tiles also end at these edges, to match the tiles of the in-memory call.
    tile_edges: tuple[Edges, ...]
    resampled: ResampledPipeline | None  # the pipeline around `pipeline`, at a fractional scale

    @classmethod
    def create(
        cls,
        outer: Pipeline | ResampledPipeline,
        axes: Axes,
        chunk_shape: Sequence[int],
        regular: bool,
    ) -> BlockPlan:
        """Plan the blocks of an image. See `upscale_lazily` for `regular`."""
        resampled = outer if isinstance(outer, ResampledPipeline) else None
        pipeline = outer.inner if isinstance(outer, ResampledPipeline) else outer
        shape, plane_shape = axes.shape, axes.plane_shape
        is_tiled = pipeline.is_tiled(plane_shape)
        min_size = max(MIN_BLOCK_SIZE, _floor_power_of_two(pipeline.tile_size))
        pixel_budget = _MAX_BLOCK_PIXELS // ceil(np.max(outer.scale)) ** 2
        # Planes that are stored together are read together, within the budget.
        plane_pixels = min(prod(plane_shape), min_size**2) if is_tiled else prod(plane_shape)
        plane_budget = pixel_budget // plane_pixels
        edges: dict[int, Edges] = {}
        for axis in reversed(axes.get_planar_order()[:-2]):
            is_color = axes.colour and axis == axes.channel
            depth = shape[axis] if is_color else max(1, min(chunk_shape[axis], plane_budget))
            edges[axis] = _get_regular_edges(depth, shape[axis])
            plane_budget, pixel_budget = plane_budget // depth, pixel_budget // depth
        size = max(min_size, _floor_power_of_two(isqrt(pixel_budget)))
        tile_edges = []
        for axis in axes.spatial:
            length = shape[axis]
            cuts = [*(span.start for span in pipeline.split_span(slice(0, length))), length]
            if not is_tiled or length <= size:
                edges[axis] = [0, length]
            elif regular:
                edges[axis], cuts = _get_regular_edges(size, length), []
            else:
                edges[axis] = [*cuts[: -1 : max(1, size // cuts[1])], length]
            tile_edges.append(cuts)
        all_edges = tuple(edges[axis] for axis in sorted(edges))
        return cls(pipeline, axes, all_edges, tuple(tile_edges), resampled)

    @cached_property
    def output_edges(self) -> tuple[Edges, ...]:
        """The edges of the result's blocks. At a fractional scale they are always regular."""
        spatial = [self.edges[axis] for axis in self.axes.spatial]
        if self.resampled is None:
            spatial = [[edge * self.pipeline.scale for edge in edges] for edges in spatial]
        else:
            lengths = self.resampled.get_output_shape(self.axes.plane_shape)
            for n, (edges, length) in enumerate(zip(spatial, lengths, strict=True)):
                size = max(MIN_BLOCK_SIZE, _floor_power_of_two(edges[1] * length // edges[-1]))
                spatial[n] = _get_regular_edges(length if len(edges) == 2 else size, length)
        return self.axes.replace_spatial(self.edges, spatial)

    @property
    def has_whole_planes(self) -> bool:
        return all(len(self.edges[axis]) == 2 for axis in self.axes.spatial)

    def iterate_slabs(self) -> Iterator[Position]:
        """Yield the position of each slab's first block."""
        counts = [len(edges) - 1 for edges in self.edges]
        return np.ndindex(*self.axes.replace_spatial(counts, (1, 1)))

    def iterate_blocks(
        self, slab: Position, edges: tuple[Edges, ...]
    ) -> Iterator[tuple[Position, Region]]:
        """Yield the position and region of each block of a slab, by `edges` or `output_edges`."""
        spans = (enumerate(_get_spans(edges[axis])) for axis in self.axes.spatial)
        for (row, rows), (column, columns) in product(*spans):
            yield self.axes.replace_spatial(slab, (row, column)), (rows, columns)

    def iterate_tiles(self, block: Region) -> Iterator[Region]:
        rows, columns = (
            _get_spans([span.start, *(n for n in edges if span.start < n < span.stop), span.stop])
            for span, edges in zip(block, self.tile_edges, strict=True)
        )
        return product(rows, columns)

    def get_index(self, slab: Position, region: Region | None = None) -> Index:
        """Return the index into the image of a slab, or of a region of its planes."""
        spans = [slice(edges[n], edges[n + 1]) for edges, n in zip(self.edges, slab, strict=True)]
        region = region or tiling.get_full_region(self.axes.plane_shape)
        return self.axes.replace_spatial(spans, region)


def _floor_power_of_two(value: int) -> int:
    return 1 << max(value.bit_length() - 1, 0)


def _get_regular_edges(step: int, length: int) -> Edges:
    return [*range(0, length, step), length]


def _get_spans(edges: Edges) -> list[slice]:
    return [slice(*pair) for pair in pairwise(edges)]
