"""Nearest-neighbor upscaling, which copies values exactly and so suits masks and labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import resample
from sr_plugins.core.adaptors import MAX_SCALE
from sr_plugins.core.model import Model, Plane
from sr_plugins.core.pipeline import Pipeline
from sr_plugins.core.tiling import Region


class Nearest(Model):
    """Repeat each pixel. `Upscaler` runs it on the stored values, through `NearestPipeline`."""

    scales = tuple(range(2, MAX_SCALE + 1))
    channels, reach = (1, 3), 0
    thread_safe = linear = True

    def upscale(self, plane: Plane, scale: int) -> Plane:
        return resample.upsample_nearest(plane, scale)


@dataclass(frozen=True)
class NearestPipeline(Pipeline):
    """Copy pixels to a dtype that holds them, without converting them to floats."""

    @property
    def halo(self) -> int:
        return 0

    @property
    def fill_radius(self) -> int:
        return 0

    def _render_tile(self, plane: Any, statistics: None, core: Region, out: NDArray[Any]) -> None:
        out[...] = resample.upsample_nearest(np.asarray(plane[:3, *core]), self.scale)
