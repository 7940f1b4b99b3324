"""The interface of a back end, and the adaptor that lets it take any plane size."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from sr_plugins.core import tiling
from sr_plugins.core.model import Plane
from sr_plugins.models.imported.profile import Geometry

# Returns the result and the plane's means: the second argument, or for None the plane's own.
type Runner = Callable[[Plane, Any], tuple[Plane, Any]]


def accept_any_size(run: Runner, geometry: Geometry, halo: int = 0) -> Runner:
    """Pad a plane to the sizes of `geometry`, or split it into windows that overlap by `halo`."""
    scale, margin, multiple = geometry.scale, geometry.margin, geometry.multiple

    def run_padded(plane: Plane, means: Any) -> tuple[Plane, Any]:
        channels, height, width = plane.shape
        sides = (max(length + 2 * margin, geometry.minimum) for length in (height, width))
        rows, columns = geometry.fixed_shape or (length + -length % multiple for length in sides)
        if (rows, columns) != (height, width):
            widths = (0, 0), (margin, rows - height - margin), (margin, columns - width - margin)
            plane = np.pad(plane, widths, "reflect")  # as spandrel and most exported models do
        result, means = run(plane, means)
        expected = channels, (rows - 2 * margin) * scale, (columns - 2 * margin) * scale
        if result.shape != expected:
            raise ValueError(f"it maps shape {plane.shape} to {result.shape}, and not {expected}")
        return result[:, : height * scale, : width * scale], means

    def run_windows(plane: Plane, means: Any) -> tuple[Plane, Any]:
        assert geometry.fixed_shape
        channels, height, width = plane.shape
        rows, columns = (
            _split_into_windows(length, size - 2 * margin, halo)
            for length, size in zip((height, width), geometry.fixed_shape, strict=True)
        )
        result = np.empty((channels, height * scale, width * scale), np.float32)
        for (core_y, window_y), (core_x, window_x) in product(rows, columns):
            tile = tiling.Tile((core_y, core_x), (window_y, window_x))
            output, means = run_padded(plane[:, *tile.padded], means)
            inner = tiling.scale_region(tile.inner, scale)
            result[:, *tiling.scale_region(tile.core, scale)] = output[:, *inner]
        return result, means

    return run_windows if geometry.fixed_shape else run_padded


def _split_into_windows(length: int, size: int, halo: int) -> list[tuple[slice, slice]]:
    """Return cores and their windows of `size`, which stay inside the plane where it has room."""
    if length <= size:
        return [(slice(0, length),) * 2]
    halo = min(halo, size // 3)
    starts = [*range(0, length - size, size - 2 * halo), length - size]
    edges = [0, *(start + size - halo for start in starts[:-1]), length]
    return [(slice(*edges[n : n + 2]), slice(y, y + size)) for n, y in enumerate(starts)]
