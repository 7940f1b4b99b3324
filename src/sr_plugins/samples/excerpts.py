"""A random sample of windows from an image that may be too large to read."""

from dataclasses import dataclass
from math import ceil, prod
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import tiling
from sr_plugins.core.axes import Axes, AxisOptions, resolve_axes
from sr_plugins.errors import InputError
from sr_plugins.runtime.progress import Progress
from sr_plugins.samples.cropping import Index, crop_lazily, read_crop

_WINDOW_SIZE = 1024  # large enough that a window has nearly the range of a camera's plane
_MAX_WINDOWS = 256
_ATTEMPTS_PER_WINDOW = 4  # some windows are blank


@dataclass(frozen=True)
class Excerpt:
    """Windows as (window, channel, y, x), ready for `train` or `evaluate`."""

    high: NDArray[Any]
    low: NDArray[Any] | None

    @property
    def axis_options(self) -> AxisOptions:
        return {"channel_axis": 1, "rgb": self.high.shape[1] > 1}


def infer_pair_scale(high: tuple[int, ...], low: tuple[int, ...], axes: Axes) -> int:
    """Return how many times as large the shape `high` is as the shape `low`."""
    scale = high[axes.spatial[0]] // low[axes.spatial[0]] if len(high) == len(low) else 0
    if not scale or low != axes.replace_spatial(high, [high[n] // scale for n in axes.spatial]):
        raise InputError(
            f"The shapes {high} and {low} are not a pair. The height and width of the reference "
            "must be one integer multiple of the input's, and all other axes must be equal."
        )
    return scale


def excerpt(
    image: Any,
    low: Any = None,
    *,
    pixels: int = 1 << 25,
    seed: int = 0,
    progress: Progress | None = None,
    **axis_options: Unpack[AxisOptions],
) -> Excerpt:
    """Read windows at random from all planes of an array, and nothing else.

    They lie on one grid, so a strip that `train` holds out of one is in no other, in any plane.

    Parameters
    ----------
    image : array_like
        In memory, or a dask or zarr array.
    low : array_like, optional
        The same scene at lower resolution, from which the same windows are read.
    pixels : int
        About how many of `image` to take. Blank and transparent windows are left out.
    seed : int
    progress : callable, optional
        Called as `progress(done, total)`. An exception from it stops the work.
    channel_axis, rgb, spatial_axes
        As for `Upscaler`.

    Examples
    --------
    >>> stack = np.arange(50 * 64 * 64).reshape(50, 64, 64)
    >>> excerpt(stack, pixels=3 * 64 * 64).high.shape
    (3, 1, 64, 64)
    """
    image, low = crop_lazily(image), None if low is None else crop_lazily(low)
    axes = resolve_axes(image.shape, image.dtype, **axis_options)
    scale = 1 if low is None else infer_pair_scale(image.shape, low.shape, axes)
    lengths = [image.shape[axis] // scale for axis in axes.spatial]
    counts = [ceil(length * scale / _WINDOW_SIZE) for length in lengths]
    sizes = [length // count for length, count in zip(lengths, counts, strict=True)]
    grid = list(axes.replace_spatial(image.shape, counts))
    steps = list(axes.replace_spatial([1] * len(grid), sizes))
    if axes.colour and axes.channel is not None:
        grid[axes.channel], steps[axes.channel] = 1, 4
    window_count = min(max(pixels // (prod(sizes) * scale**2), 1), _MAX_WINDOWS, prod(grid))
    attempt_count = min(_ATTEMPTS_PER_WINDOW * window_count, prod(grid))

    def read_window(array: Any, index: Index) -> NDArray[Any]:
        planes = axes.to_planar(read_crop(array, index))
        return np.asarray(planes.reshape(planes.shape[-3:]))

    highs: list[NDArray[Any]] = []
    lows: list[NDArray[Any]] = []
    for flat_index in np.random.default_rng(seed).choice(prod(grid), attempt_count, replace=False):
        if progress:
            progress(len(highs), window_count)
        cell = map(int, np.unravel_index(flat_index, grid))
        index = tuple(slice(n * step, (n + 1) * step) for n, step in zip(cell, steps, strict=True))
        region = tiling.scale_region((index[axes.spatial[0]], index[axes.spatial[1]]), scale)
        high = read_window(image, axes.replace_spatial(index, region))
        if _is_transparent(high) or _is_constant(high):
            continue
        low_windows = [] if low is None else [read_window(low, index)]
        if not any(map(_is_transparent, low_windows)):
            highs.append(high)
            lows += low_windows
        if len(highs) == window_count:
            break
    if not highs:
        raise InputError(
            "The image is blank or transparent wherever it was sampled. Crop it to its content, "
            "or drop its alpha."
        )
    return Excerpt(np.stack(highs), np.stack(lows) if lows else None)


def _is_transparent(window: NDArray[Any]) -> bool:
    return len(window) == 4 and not window[3].any()


def _is_constant(window: NDArray[Any]) -> bool:
    return not (np.fmin.reduce(window[:3], (1, 2)) < np.fmax.reduce(window[:3], (1, 2))).any()
