"""Resampling: bicubic as in MATLAB's `imresize`, binning, and nearest neighbor."""

from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.values import round_to_dtype
from sr_plugins.errors import InputError
from sr_plugins.runtime import threads
from sr_plugins.runtime.compilation import kernel

type Downsampling = Literal["bicubic", "bin"]

BICUBIC_RADIUS = 2  # of upsampling, in input pixels


def cubic(distance: NDArray[np.float64]) -> NDArray[np.float64]:
    """Evaluate Keys' kernel with a = -1/2."""
    x = np.abs(distance)
    near, far = (1.5 * x - 2.5) * x**2 + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2
    return np.where(x <= 1, near, np.where(x < 2, far, 0))


class Taps(NamedTuple):
    """The input indices and the weights of each output sample, both as (taps, samples)."""

    indices: NDArray[np.uint32]
    weights: NDArray[Any]

    @property
    def span(self) -> slice:
        """The input samples that are read."""
        return slice(int(self.indices.min()), int(self.indices.max()) + 1)

    def crop(self, samples: slice) -> Taps:
        return Taps(self.indices[:, samples].copy(), self.weights[:, samples].copy())

    def shift(self, first_index: int) -> Taps:
        """Return the taps for an input that was cropped to start at `first_index`."""
        return Taps(self.indices - np.uint32(first_index), self.weights)


@lru_cache(maxsize=64)
def compute_taps(input_size: int, output_size: int, dtype: np.dtype[Any]) -> Taps:
    """Compute the bicubic taps of one axis."""
    stretch = max(input_size / output_size, 1)
    centers = (np.arange(output_size) + 0.5) * input_size / output_size - 0.5
    indices = np.floor(centers - 2 * stretch) + 1 + np.arange(np.ceil(4 * stretch))[:, None]
    weights = cubic((centers - indices) / stretch)
    return Taps(mirror_indices(indices, input_size), (weights / weights.sum(0)).astype(dtype))


def compute_filter_taps(weights: NDArray[Any], size: int, dtype: np.dtype[Any]) -> Taps:
    """Compute the taps of a filter with an odd number of `weights`, with mirrored borders."""
    indices = np.arange(size) + np.arange(len(weights))[:, None] - len(weights) // 2
    return Taps(mirror_indices(indices, size), weights.astype(dtype)[:, None].repeat(size, 1))


def mirror_indices(indices: NDArray[Any], size: int) -> NDArray[np.uint32]:
    """Reflect indices beyond either end into `range(size)`."""
    folded = indices % (2 * size)
    return np.asarray(np.minimum(folded, 2 * size - 1 - folded), np.uint32)


@kernel
def _resize(
    planes: NDArray[Any],
    rows: NDArray[np.uint32],
    row_weights: NDArray[Any],
    columns: NDArray[np.uint32],
    column_weights: NDArray[Any],
    result: NDArray[Any],
    start: int,
    stop: int,
) -> None:
    # A ring buffer of horizontally resized rows: each is computed once, and stays in the cache.
    ring = np.empty((len(rows), result.shape[2]), result.dtype)
    for n in range(len(planes)):
        cached_rows = np.full(len(rows), -1)
        for y in range(start, stop):
            line = result[n, y]
            line[:] = 0
            for tap in range(len(rows)):
                row = np.int64(rows[tap, y])
                resized_row = ring[row % len(rows)]
                if cached_rows[row % len(rows)] != row:
                    cached_rows[row % len(rows)], source = row, planes[n, row]
                    resized_row[:] = 0
                    for k in range(len(columns)):
                        for x in range(len(resized_row)):
                            resized_row[x] += column_weights[k, x] * source[columns[k, x]]
                weight = row_weights[tap, y]
                for x in range(len(line)):
                    line[x] += weight * resized_row[x]


def resize_bicubic(planes: NDArray[Any], shape: tuple[int, int]) -> NDArray[Any]:
    """Resize the last two axes, with pixel centers aligned, antialiasing and mirrored borders.

    The result is float32 if that holds the input's values, and otherwise float64.
    """
    dtype = np.result_type(planes.dtype, np.float32)
    if planes.shape[-2:] == shape:
        return np.array(planes, dtype, order="C")
    rows, columns = map(compute_taps, planes.shape[-2:], shape, (dtype, dtype), strict=True)
    return apply_taps(planes, rows, columns)


def apply_taps(planes: NDArray[Any], rows: Taps, columns: Taps) -> NDArray[Any]:
    """Resample the last two axes, in the dtype of the weights."""
    *stack, height, width = planes.shape
    dtype, shape = rows.weights.dtype, (rows.indices.shape[1], columns.indices.shape[1])
    source = np.require(planes, dtype, ["C", "A", "W"]).reshape(-1, height, width)
    result = np.empty((len(source), *shape), dtype)
    task = partial(_resize, source, *rows, *columns, result)
    threads.map_row_ranges(task, shape[0], result.size + source.size)
    return result.reshape(*stack, *shape)


def apply_depth_taps(volume: NDArray[Any], taps: Taps) -> NDArray[Any]:
    """Resample the first axis, in the dtype of the weights."""
    result = np.zeros((taps.indices.shape[1], *volume.shape[1:]), taps.weights.dtype)
    for plane, indices, weights in zip(result, taps.indices.T, taps.weights.T, strict=True):
        for index, weight in zip(indices, weights, strict=True):
            plane += weight * volume[index]
    return result


def find_nearest_indices(input_size: int, output_size: int, samples: slice) -> NDArray[np.intp]:
    """Return the input pixel under the center of each of the output's `samples`."""
    doubled_centers = np.arange(2 * samples.start + 1, 2 * samples.stop, 2)
    return np.asarray(doubled_centers * input_size // (2 * output_size))


def upsample_bicubic(planes: NDArray[Any], scale: int) -> NDArray[Any]:
    """Enlarge the last two axes by `scale`."""
    return resize_bicubic(planes, (planes.shape[-2] * scale, planes.shape[-1] * scale))


def upsample_nearest(planes: NDArray[Any], scale: int) -> NDArray[Any]:
    """Repeat each pixel of the last two axes as a `scale`×`scale` block."""
    return planes.repeat(scale, -2).repeat(scale, -1)


def reduce_windows(function: np.ufunc, plane: NDArray[Any], radius: int) -> NDArray[Any]:
    """Reduce a square around each pixel. Importing scipy.ndimage would slow the first call."""
    for _ in range(2):
        padded = np.pad(plane, [(radius, radius), (0, 0)], "edge")
        plane = reduce(function, (padded[n : n + len(plane)] for n in range(2 * radius + 1))).T
    return plane


def crop_to_multiple(planes: NDArray[Any], scale: int) -> NDArray[Any]:
    """Crop the last two axes to a multiple of `scale`."""
    height, width = planes.shape[-2:]
    return planes[..., : height - height % scale, : width - width % scale]


def downsample_bicubic(planes: NDArray[Any], scale: int) -> NDArray[Any]:
    """Crop to a multiple of `scale` and downsample, as the MCAN and forest papers do."""
    return resize_bicubic(
        crop_to_multiple(planes, scale), (planes.shape[-2] // scale, planes.shape[-1] // scale)
    )


def bin_pixels(planes: NDArray[Any], scale: int) -> NDArray[Any]:
    """Crop to a multiple of `scale` and average each block, like a camera with larger pixels."""
    planes = crop_to_multiple(planes, scale).astype(
        np.result_type(planes.dtype, np.float32), copy=False
    )
    rows = sum(planes[..., phase::scale, :] for phase in range(scale))
    return np.asarray(sum(np.asarray(rows)[..., x::scale] for x in range(scale)) / scale**2)


def validate_downsampling(shrink: Any) -> Downsampling:
    """Return the `shrink` keyword, or raise InputError unless it names a downsampling method."""
    if shrink not in ("bicubic", "bin"):
        raise InputError(f"shrink must be 'bicubic' or 'bin', not {shrink!r}.")
    return "bin" if shrink == "bin" else "bicubic"


def downsample(planes: NDArray[Any], scale: int, method: Downsampling) -> NDArray[Any]:
    """Downsample the last two axes with `bin_pixels` or `downsample_bicubic`."""
    return (bin_pixels if method == "bin" else downsample_bicubic)(planes, scale)


def halve_resolution(
    image: NDArray[Any], spatial_axes: Sequence[int], labels: bool = False
) -> NDArray[Any]:
    """Compute the next pyramid level, in the dtype of `image`. An odd side is rounded up.

    Each pixel is the mean of a 2×2 block, or with `labels` the block's first pixel.
    """
    planes = np.moveaxis(image, spatial_axes, (-2, -1))
    if labels:
        return np.moveaxis(planes[..., ::2, ::2], (-2, -1), spatial_axes)
    padding = [(0, 0)] * (planes.ndim - 2) + [(0, size % 2) for size in planes.shape[-2:]]
    # Dividing first keeps the sum of the largest floats finite.
    quarters = np.pad(planes, padding, "edge") * np.float32(0.25)
    with np.errstate(invalid="ignore"):  # infinities of both signs
        means: NDArray[Any] = round_to_dtype(4 * bin_pixels(quarters, 2), image.dtype)
    return np.moveaxis(means, (-2, -1), spatial_axes)
