"""The tiling of one plane, at an integer scale.

A plane is (channels, y, x) with 1 channel, 3 of color, or 3 and their alpha. It can be any object
with a shape, a dtype and slicing, since only tiles are read.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import tiling
from sr_plugins.core.model import Model
from sr_plugins.core.planes import Context
from sr_plugins.core.tiling import Region, Tile

_MAX_OUTPUT_TILE_SIZE = 3072  # bounds the memory of large scales


@dataclass(frozen=True)
class Pipeline(ABC):
    """The validated settings of one call, and the methods that apply them to a plane.

    The methods that render are generators that yield after each tile, for progress reports.
    """

    model: Model  # takes gray and color at `scale`
    scale: int
    dtype: np.dtype[Any]  # of the result
    uncertainty: bool  # whether `model` renders errors, which have a unit but no offset
    context: Context | None = field(default=None, kw_only=True)  # planes are then `ContextPlane`s

    @property
    @abstractmethod
    def halo(self) -> int:
        """The radius around a tile's core that the model gets."""

    @property
    @abstractmethod
    def fill_radius(self) -> int:
        """The additional radius that is read to fill missing pixels."""

    @property
    def alignment(self) -> int:
        return self.model.alignment

    @property
    def tile_size(self) -> int:
        return min(self.model.tile_size, _MAX_OUTPUT_TILE_SIZE // self.scale)

    def is_tiled(self, shape: tuple[int, int]) -> bool:
        return self.model.reach is not None and not tiling.fits_in_tile(shape, self.tile_size)

    def split_span(self, span: slice) -> list[slice]:
        """Split one axis of an aligned region into the cores of its tiles."""
        if self.model.reach is None:
            return [span]
        return tiling.split_span(span, self.halo, self.tile_size, self.alignment)

    def get_output_shape(self, shape: tuple[int, int]) -> tuple[int, int]:
        return shape[0] * self.scale, shape[1] * self.scale

    def count_tiles(self, shape: tuple[int, int]) -> int:
        """Return how many times `upscale_plane` yields."""
        if not self.is_tiled(shape):
            return 1
        return prod(len(self.split_span(span)) for span in tiling.get_full_region(shape))

    def get_input_tile(self, region: Region, shape: tuple[int, int]) -> Tile:
        """Return `region` with everything that `render` reads for it, in a plane of `shape`."""
        halo = self.halo + self.fill_radius
        return Tile(
            region, self._add_halo(self._add_halo(region, shape, 0).padded, shape, halo).padded
        )

    def upscale_plane(self, plane: Any, out: NDArray[Any]) -> Iterator[None]:
        """Upscale a whole plane into `out`."""
        if self.is_tiled(plane.shape[1:]):
            yield from self.render(plane, self.compute_statistics(plane), out)
        else:
            self._upscale_untiled(plane, out)
            yield

    def upscale_planes(self, pairs: Sequence[tuple[Any, NDArray[Any]]]) -> None:
        """Upscale whole planes of one size, each into the array beside it."""
        for plane, out in pairs:
            list(self.upscale_plane(plane, out))

    def render(
        self, plane: Any, statistics: Any, out: NDArray[Any], region: Region | None = None
    ) -> Iterator[None]:
        """Upscale `region` of a plane into `out`, given the result of `compute_statistics`.

        `plane` may be a `PlaneCrop` that holds the region's `get_input_tile`.
        """
        shape = plane.shape[1:]
        region = region or tiling.get_full_region(shape)
        aligned = self._add_halo(region, shape, 0)
        target = out
        if aligned.padded != region:
            height, width = tiling.get_region_shape(aligned.padded)
            target = np.empty((len(out), height * self.scale, width * self.scale), out.dtype)
        for rows in self.split_span(aligned.padded[0]):
            for columns in self.split_span(aligned.padded[1]):
                relative = tiling.make_relative((rows, columns), aligned.padded)
                tile_out = target[:, *tiling.scale_region(relative, self.scale)]
                self._render_tile(plane, statistics, (rows, columns), tile_out)
                yield
        if target is not out:
            out[...] = target[:, *tiling.scale_region(aligned.inner, self.scale)]

    def compute_statistics(self, plane: Any) -> Any:
        """Return what a tile needs from the rest of its plane, if anything."""
        return None

    def _upscale_untiled(self, plane: Any, out: NDArray[Any]) -> None:
        self._render_tile(plane, None, tiling.get_full_region(plane.shape[1:]), out)

    @abstractmethod
    def _render_tile(
        self, plane: Any, statistics: Any, core: Region, out: NDArray[Any]
    ) -> None: ...

    def _add_halo(self, core: Region, shape: tuple[int, int], halo: int) -> Tile:
        if self.model.reach is None:
            return Tile(core, tiling.get_full_region(shape))
        return tiling.add_halo(core, shape, halo, self.alignment)
