"""Fractional scales: the next integer scale, resampled to `round(length * scale)` pixels a side.

Regions here are in output pixels, since an output pixel's edge need not be an input pixel's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import pixel_defects, resample, rounding, tiling
from sr_plugins.core.model import Model
from sr_plugins.core.pipeline import Pipeline
from sr_plugins.core.planes import Context
from sr_plugins.core.tiling import Region, Tile
from sr_plugins.core.values import (
    convert_to_float,
    copy_missing_values,
    get_result_limits,
    round_to_dtype,
)

type Scale = float | tuple[float, ...]

_TILE_MARGIN = 16  # input pixels, for the taps and the alignment on one side of a tile


@dataclass(frozen=True)
class ResampledPipeline:
    """Resample the result of an `inner` pipeline, tile by tile."""

    inner: Pipeline
    scale: Scale
    dtype: np.dtype[Any]
    # "bounded" is bicubic without overshoot, so that the guarantees of `inner` still hold.
    method: Literal["nearest", "bicubic", "bounded"]

    @property
    def model(self) -> Model:
        return self.inner.model

    @property
    def context(self) -> Context | None:
        return self.inner.context

    def get_output_shape(self, shape: tuple[int, int]) -> tuple[int, int]:
        y_scale, x_scale = np.broadcast_to(self.scale, 2).tolist()
        return round(shape[0] * y_scale), round(shape[1] * x_scale)

    def count_tiles(self, shape: tuple[int, int]) -> int:
        """Return how many times `upscale_plane` yields."""
        region = tiling.get_full_region(self.get_output_shape(shape))
        return len(self._split_region(region)) if self.inner.is_tiled(shape) else 1

    def get_input_tile(self, region: Region, shape: tuple[int, int]) -> Tile:
        """Return `region` of the output, with the region of the input that `render` reads."""
        source = self._get_source_region(region, shape)
        return Tile(region, self.inner.get_input_tile(source, shape).padded)

    def upscale_plane(self, plane: Any, out: NDArray[Any]) -> Iterator[None]:
        """Upscale a whole plane into `out`."""
        shape, region = plane.shape[1:], tiling.get_full_region(out.shape[1:])
        if self.inner.is_tiled(shape):
            yield from self.render(plane, self.inner.compute_statistics(plane), out, region)
        else:
            self.upscale_planes([(plane, out)])
            yield

    def upscale_planes(self, pairs: Sequence[tuple[Any, NDArray[Any]]]) -> None:
        """Upscale whole planes of one size, each into the array beside it."""
        shape = pairs[0][0].shape[1:]
        if self.inner.is_tiled(shape):
            for plane, out in pairs:
                list(self.upscale_plane(plane, out))
            return
        source, region = map(tiling.get_full_region, (shape, self.get_output_shape(shape)))
        inner = [(plane, self._allocate_inner_result(len(out), source)) for plane, out in pairs]
        self.inner.upscale_planes(inner)
        for (plane, upscaled), (_, out) in zip(inner, pairs, strict=True):
            self._resample_tile(plane, upscaled, source, region, out)

    def render(
        self, plane: Any, statistics: Any, out: NDArray[Any], region: Region
    ) -> Iterator[None]:
        """Write `region` of the result, which starts on a rounding block, to `out`."""
        for tile in self._split_region(region):
            source = self._get_source_region(tile, plane.shape[1:])
            upscaled = self._allocate_inner_result(len(out), source)
            list(self.inner.render(plane, statistics, upscaled, source))
            tile_out = out[:, *tiling.make_relative(tile, region)]
            self._resample_tile(plane, upscaled, source, tile, tile_out)
            yield

    def _split_region(self, region: Region) -> list[Region]:
        halo = self.inner.halo + _TILE_MARGIN
        core_size = max(self.inner.tile_size - 2 * halo, 2 * halo)
        rows, columns = (
            tiling.split_span(span, 0, int(core_size * scale), rounding.BLOCK_SIZE)
            for span, scale in zip(region, np.broadcast_to(self.scale, 2), strict=True)
        )
        return list(product(rows, columns))

    def _get_taps(self, region: Region, shape: tuple[int, int]) -> list[resample.Taps]:
        """Return each axis's taps for `region`. Their indices count `inner`'s output pixels."""
        dtype = np.result_type(self.inner.dtype, np.float32)
        return [
            resample.compute_taps(length * self.inner.scale, output_length, dtype).crop(span)
            for span, length, output_length in zip(
                region, shape, self.get_output_shape(shape), strict=True
            )
        ]

    def _get_source_region(self, region: Region, shape: tuple[int, int]) -> Region:
        """Return the input pixels under the taps of `region`, and those that fill their holes."""
        taps, scale = self._get_taps(region, shape), self.inner.scale
        source = tiling.shrink_region((taps[0].span, taps[1].span), scale)
        fill_radius = max(len(axis.indices) for axis in taps)
        return tiling.add_halo(source, shape, -(-fill_radius // scale)).padded

    def _allocate_inner_result(self, channel_count: int, source: Region) -> NDArray[Any]:
        shape = tiling.get_region_shape(tiling.scale_region(source, self.inner.scale))
        return np.empty((channel_count, *shape), self.inner.dtype)

    def _resample_tile(
        self, plane: Any, upscaled: NDArray[Any], source: Region, region: Region, out: NDArray[Any]
    ) -> None:
        shape, origin = plane.shape[1:], tiling.scale_region(source, self.inner.scale)
        y, x = (
            resample.find_nearest_indices(length * self.inner.scale, output_length, span)
            - offset.start
            for length, output_length, span, offset in zip(
                shape, self.get_output_shape(shape), region, origin, strict=True
            )
        )
        if self.method == "nearest":
            out[...] = upscaled[:, y][..., x]
            return
        rows, columns = (
            taps.shift(offset.start)
            for taps, offset in zip(self._get_taps(region, shape), origin, strict=True)
        )
        values = convert_to_float(upscaled)
        if has_holes := np.isnan(values).any():
            for channel in values:
                radius = max(len(rows.indices), len(columns.indices))
                pixel_defects.fill_holes(channel, radius, -np.inf, np.inf)
            values[np.isnan(values)] = 0
        result = resample.apply_taps(values, rows, columns)
        result = result.clip(*self._compute_bounds(values, rows, columns, plane.dtype))
        result = result.clip(*get_result_limits(plane.dtype, self.dtype), dtype=np.float64)
        if self.dtype.kind != "f" and self.method == "bounded":
            result = rounding.round_keeping_sums(result, (region[0].start, region[1].start))
        out[...] = round_to_dtype(result, self.dtype)
        if has_holes:
            copy_missing_values(upscaled[:, y][..., x], out)

    def _compute_bounds(
        self,
        values: NDArray[Any],
        rows: resample.Taps,
        columns: resample.Taps,
        source_dtype: np.dtype[Any],
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        def reduce_taps(function: np.ufunc) -> NDArray[Any]:
            lines = reduce(function, (values[:, indices] for indices in rows.indices))
            return np.asarray(reduce(function, (lines.take(x, 2) for x in columns.indices)))

        lower, upper = reduce_taps(np.minimum), reduce_taps(np.maximum)
        if self.method == "bounded":
            return lower, upper
        return get_bicubic_bounds(lower, upper, source_dtype)


def get_bicubic_bounds(
    lower: NDArray[Any], upper: NDArray[Any], source_dtype: np.dtype[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the bounds of plain bicubic, given the extremes of each pixel's taps.

    It keeps its overshoot, but not past a float's 0 and 1 if its taps are inside.
    """
    is_flat, is_positive = lower == upper, (lower >= 0) & (source_dtype.kind == "f")
    return (
        np.where(is_flat, lower, np.where(is_positive, 0, -np.inf)),
        np.where(is_flat, upper, np.where(is_positive & (upper <= 1), 1, np.inf)),
    )
