"""The pipeline of models whose `normalization` is "none": every step depends on nearby pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import frexp, isfinite, lcm
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import context_gate, local_bounds, pixel_defects, rounding, tiling
from sr_plugins.core.model import Plane
from sr_plugins.core.pipeline import Pipeline
from sr_plugins.core.planes import ContextPlane
from sr_plugins.core.tiling import Region, Tile
from sr_plugins.core.values import (
    RANGE_OVERFLOW,
    convert_to_float,
    copy_missing_values,
    get_result_limits,
)
from sr_plugins.errors import InputError

_MAX_EXPONENT = 40  # of 2; leaves a model's float32 arithmetic far from overflow and underflow
_MIN_OFFSET_TO_SPREAD = 256  # below this, float32 resolves the spread to 16 bits without a shift
_OFFSET_SAMPLE_SIZE = 4096


class _Channel(NamedTuple):
    """One channel of a tile, on its way through the model."""

    values: NDArray[Any]
    dtype: np.dtype[Any]  # of the image
    model_input: Plane  # `(values - offset) / unit`, and any adjacent planes
    offset: np.float64
    unit: np.float64
    targets: list[NDArray[Any]]  # its result, and those of equal channels


@dataclass(frozen=True)
class LocalPipeline(Pipeline):
    """Run each channel in its own units, clamp it to local bounds, and round it without bias."""

    @property
    def halo(self) -> int:
        return max(self.model.reach or 0, local_bounds.BOUNDS_RADIUS) + local_bounds.CLAMP_RADIUS

    @property
    def fill_radius(self) -> int:
        # With a radius of `halo`, whatever fills the rest of a hole affects no valid pixel.
        return max(self.halo, context_gate.RADIUS if self.context else 0)

    @property
    def alignment(self) -> int:
        return lcm(self.model.alignment, rounding.BLOCK_SIZE)

    def upscale_planes(self, pairs: Sequence[tuple[Any, NDArray[Any]]]) -> None:
        if self.is_tiled(shape := pairs[0][0].shape[1:]):
            super().upscale_planes(pairs)
        else:
            self._render_tiles(pairs, tiling.get_full_region(shape))

    def _render_tile(self, plane: Any, statistics: None, core: Region, out: NDArray[Any]) -> None:
        self._render_tiles([(plane, out)], core)

    def _render_tiles(self, pairs: Sequence[tuple[Any, NDArray[Any]]], core: Region) -> None:
        """Render one region of each plane. The model gets all their channels as batches."""
        tile = self._add_halo(core, pairs[0][0].shape[1:], self.halo)
        tiles = [(plane, *self._read_filled(plane, tile), out) for plane, out in pairs]
        channels = [
            channel
            for plane, values, _, out in tiles
            for channel in self._prepare_channels(plane, values, tile, out)
        ]
        # A plane without adjacent ones has fewer channels.
        for _, group in groupby(channels, lambda channel: len(channel.model_input)):
            batch = list(group)
            results = self.model.render_batch([one.model_input for one in batch], self.scale)
            for channel, result in zip(batch, results, strict=True):
                self._write_channel(channel, result[0], tile)
        for _, _, raw_core, out in tiles:
            copy_missing_values(raw_core, out, as_nan=self.uncertainty)

    def _prepare_channels(
        self, plane: Any, values: NDArray[Any], tile: Tile, out: NDArray[Any]
    ) -> Iterator[_Channel]:
        outer = self.get_input_tile(tile.core, plane.shape[1:]).padded
        adjacent = _read_adjacent(plane, outer) if self.context and plane.neighbors else {}
        copies = [
            n
            for n in range(1, len(values))
            if not adjacent and np.array_equal(values[n], values[0])
        ]
        for index, channel in enumerate(values):
            if index in copies:
                continue
            model_input, offset, unit = convert_to_float32(channel, plane.dtype)
            planes = model_input[None]
            if self.context and adjacent:
                shifted = {
                    n: _shift_values(one[index], offset, unit) for n, one in adjacent.items()
                }
                region = tiling.make_relative(tile.padded, outer)
                planes = context_gate.stack_planes(
                    model_input, shifted, self.context.offsets, region
                )
            targets = [out[n] for n in (index, *(() if index else copies))]
            yield _Channel(channel, plane.dtype, planes, offset, unit, targets)

    def _write_channel(self, channel: _Channel, result: NDArray[np.float32], tile: Tile) -> None:
        out, *copies = channel.targets
        if self.uncertainty:
            with np.errstate(over="ignore"):  # an error beyond float32 is infinite
                out[...] = result[tiling.scale_region(tile.inner, self.scale)] * channel.unit
        else:
            bounds = local_bounds.compute_bounds(channel.values, channel.dtype.kind == "f")
            limits = get_result_limits(channel.dtype, self.dtype)
            origin = tile.core[0].start * self.scale, tile.core[1].start * self.scale
            local_bounds.write_clamped(
                result, channel.offset, channel.unit, bounds, limits, tile.inner, origin, out
            )
        for copy in copies:
            copy[...] = out

    def _read_filled(self, plane: Any, tile: Tile) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the padded tile as floats with its holes filled, and the core as it is stored."""
        raw = np.asarray(plane[:, *tile.padded])
        values, raw_core = convert_to_float(raw), raw[:3, *tile.inner]
        if (raw.dtype.kind != "f" and len(raw) < 4) or not np.isnan(values).any():
            return values, raw_core
        outer = self.get_input_tile(tile.core, plane.shape[1:]).padded
        filled = convert_to_float(np.asarray(plane[:, *outer]))
        for channel in filled:
            pixel_defects.fill_holes(channel, self.fill_radius, -np.inf, np.inf)
        values = np.ascontiguousarray(filled[:, *tiling.make_relative(tile.padded, outer)])
        # Far from any visible pixel, transparent ones keep their color.
        np.copyto(values, convert_to_float(raw[:3]), where=np.isnan(values))
        for channel in values:
            channel[np.isnan(channel)] = np.nan_to_num(np.fmax.reduce(channel, None))
        return values, raw_core


def _read_adjacent(plane: ContextPlane, region: Region) -> dict[int, NDArray[Any]]:
    """Return `plane` and its adjacent planes by offset. Where one is missing, it equals `plane`."""
    planes = {0: plane.plane, **plane.neighbors}
    planes = {offset: convert_to_float(one[:, *region]) for offset, one in planes.items()}
    if plane.dtype.kind == "f" or plane.shape[0] == 4:
        is_missing = np.isnan(own := planes[0])
        own[is_missing] = 0
        for values in planes.values():
            np.copyto(values, own, where=is_missing | np.isnan(values))
    return planes


def _shift_values(values: NDArray[Any], offset: np.float64, unit: np.float64) -> NDArray[Any]:
    return (values - offset) / unit if offset or unit != 1 else values


def convert_to_float32(
    values: NDArray[Any], source_dtype: np.dtype[Any]
) -> tuple[Plane, np.float64, np.float64]:
    """Return `(values - offset) / unit`, `offset` and `unit`, a power of two.

    They are 0 and 1 unless float32 would lose the signal, so distant pixels rarely affect rounding.
    """
    offset, unit = np.float64(0), np.float64(1)
    if source_dtype.itemsize <= 2:
        return values, offset, unit
    minimum, maximum = float(values.min()), float(values.max())
    if not isfinite(maximum - minimum):
        raise InputError(RANGE_OVERFLOW)
    if values.dtype == np.float64:
        # Distinct values, so that a constant border counts once.
        levels = np.unique(values.ravel()[:: values.size // _OFFSET_SAMPLE_SIZE | 1])
        low, median, high = np.quantile(levels, [0.25, 0.5, 0.75], method="higher")
        if abs(median) / _MIN_OFFSET_TO_SPREAD > high - low:
            offset = median
    exponent = frexp(max(maximum - offset, offset - minimum))[1]
    if abs(exponent) > _MAX_EXPONENT:
        unit = np.ldexp(1.0, max(exponent - _MAX_EXPONENT, -1022))
    return _shift_values(values, offset, unit).astype(np.float32, copy=False), offset, unit
