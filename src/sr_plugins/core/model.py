"""The interface between a model's mathematics and the `Upscaler` that wraps it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.model_file import ModelFile
from sr_plugins.errors import InputError

Plane = NDArray[np.float32]  # (channels, height, width)
Normalization = Literal["range", "nominal", "units", "none"]
GlobalStatistics = dict[Any, Any]  # a model's statistics of a whole plane; small and picklable


class Model(ABC):
    """Map a float32 plane to one that is `scale` times as large.

    Attributes
    ----------
    scales : tuple of int
        The scales that `upscale` takes. A scale of 1 denoises.
    channels : tuple of int
        Whether it takes gray planes (1), color planes (3) or both. A gray model gets a
        photograph's luma, and a color model gets a gray plane in all three channels.
    reach : int or None
        The radius of the receptive field, in input pixels. With None, planes are never tiled.
    alignment : int
        Every tile starts on a multiple of this, counted from the plane's origin. A tile may have
        any size, so a model that needs a multiple pads it at the bottom and right.
    tile_size : int
        The approximate side of the largest tile, including its halo.
    normalization : "range", "nominal", "units" or "none"
        With "range", the plane's range is mapped to 0..1. "nominal" divides uint8 by 255, passes
        floats inside 0..1 unchanged, and is "range" for other planes. "units" passes all values
        unchanged. "none" declares that the model is local and equivariant to gain and offset. It
        then gets one channel at a time, in the image's units (shifted and scaled where float32
        requires it), and no statistic of the whole plane affects the result.
    context_offsets : tuple of int
        The positions of the adjacent planes that it can use, relative to the plane. They then
        follow the plane as further channels. It needs a `normalization` of "none".
    depth_scale : int
        The number of planes into which `predict_depth_detail` splits one. With 0, Z is scaled by
        enlarging the XZ and YZ sections.
    thread_safe : bool
        Whether several threads may call the model at once.
    linear : bool
        Whether it is plain interpolation, which needs no hot-pixel removal and is the identity at
        a scale of 1.
    file : ModelFile or None
        The serialized model, if it has weights.

    Examples
    --------
    >>> class Nearest(Model):
    ...     scales, reach = (2, 3), 0
    ...     def upscale(self, plane, scale):
    ...         return plane.repeat(scale, 1).repeat(scale, 2)
    """

    scales: tuple[int, ...] = (2,)
    channels: tuple[int, ...] = (1,)
    reach: int | None = None
    alignment: int = 1
    tile_size: int = 512
    normalization: Normalization = "range"
    context_offsets: tuple[int, ...] = ()
    depth_scale: int = 0
    thread_safe: bool = False
    linear: bool = False
    file: ModelFile | None = None

    @abstractmethod
    def upscale(self, plane: Plane, scale: int) -> Plane:
        """Map (channels, H, W) to (channels, scale H, scale W)."""

    def render(self, tile: Plane, scale: int, global_statistics: GlobalStatistics) -> Plane:
        """Upscale one tile. Override this if the model uses statistics of the whole plane.

        The first call gets the plane, or a mosaic of windows from it, and fills the empty
        `global_statistics`. Every tile is then rendered with that dictionary.
        """
        return self.upscale(tile, scale)

    def render_batch(self, tiles: Sequence[Plane], scale: int) -> Iterator[Plane]:
        """Upscale independent tiles of one shape. It needs a `normalization` of "none".

        Override this if small tiles are faster together.
        """
        return (self.render(tile, scale, {}) for tile in tiles)

    def predict_depth_detail(self, tiles: Sequence[Plane]) -> Iterator[Plane]:
        """Yield what to add to the cubic interpolation along Z of each tile, as (planes, H, W).

        A tile is a plane, followed by those at `context_offsets`. Optional: see `depth_scale`.
        """
        raise NotImplementedError

    def estimate_uncertainty(self, plane: Plane, scale: int) -> Plane:
        """Return the expected rms error of `upscale`, in the shape and units of `plane`.

        Optional: override this if the model predicts its own error.
        """
        raise NotImplementedError

    @property
    def has_uncertainty(self) -> bool:
        """Whether `estimate_uncertainty` is implemented."""
        return type(self).estimate_uncertainty is not Model.estimate_uncertainty

    def on(self, device: str) -> Model:
        """Return the same model on a device other than "cpu"."""
        raise InputError(f"This model runs on the CPU only: use device 'cpu', not {device!r}.")
