"""A plain `f(ndarray, scale)` from another package, as a model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sr_plugins.core.model import Model, Plane

SCALES = (2, 3, 4)  # a function cannot say which it has


class Function(Model):
    """The function gets float32 images in the usual layout: (H, W) or (H, W, 3)."""

    scales = SCALES
    channels = (1, 3)

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def upscale(self, plane: Plane, scale: int) -> Plane:
        image = plane[0] if len(plane) == 1 else np.ascontiguousarray(np.moveaxis(plane, 0, -1))
        result: Plane = np.atleast_3d(self.function(image, scale=scale))
        return np.moveaxis(result, -1, 0)
