"""The world coordinates of a layer and of its result, and the region that is in view."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sr_plugins.core.axes import Index
from sr_plugins.core.tiling import Region


def overlay(
    factor: ArrayLike,
    axes: Sequence[int],
    *,
    scale: ArrayLike,
    translate: ArrayLike = 0,
    rotate: ArrayLike | None = None,
    shear: ArrayLike | None = None,
    corner: ArrayLike = 0,
) -> dict[str, NDArray[np.float64]]:
    """Return the `scale` and `translate` that align a result with its source.

    The result keeps its source's `rotate`, `shear` and `affine`.

    Parameters
    ----------
    factor : number or numbers
        The ratio of the result's length to the source's, for all of `axes` or for each.
    axes : ints
        The indices of the upscaled axes.
    scale, translate, rotate, shear : array_like
        The attributes of the source's napari layer: `rotate` is a matrix, and `shear` a matrix or
        the values above its diagonal.
    corner : array_like
        The index of the first source pixel, if a crop was upscaled.

    Examples
    --------
    >>> overlay(2, (1, 2), scale=(5, 1, 1))
    {'scale': array([5. , 0.5, 0.5]), 'translate': array([ 0.  , -0.25, -0.25])}
    """
    scale = np.asarray(scale, float)
    factors = np.ones(len(scale))
    factors[list(axes)] = factor
    first_center = np.asarray(corner) - (factors - 1) / (2 * factors)
    offset = _compose_linear(scale, rotate, shear) @ first_center
    return {"scale": scale / factors, "translate": offset + translate}


def scale_index(index: Index, shape: Sequence[int], result_shape: Sequence[int]) -> Index:
    """Return the pixels of a result that cover the pixels `index` of its source.

    Examples
    --------
    >>> scale_index(np.s_[1:2, :], (4, 3), (10, 6))
    (slice(2, 5, None), slice(0, 6, None))
    """
    spans = (range(length)[span] for span, length in zip(index, shape, strict=True))
    return tuple(
        slice(span.start * new // old, -(-span.stop * new // old))
        for span, old, new in zip(spans, shape, result_shape, strict=True)
    )


def get_world_matrix(attributes: Mapping[str, Any]) -> NDArray[np.float64]:
    """Return the homogeneous matrix from a layer's pixel indices to world coordinates."""
    matrix = np.eye(len(attributes["scale"]) + 1)
    matrix[:-1, :-1] = _compose_linear(*(attributes[key] for key in ("scale", "rotate", "shear")))
    matrix[:-1, -1] = attributes["translate"]
    return np.asarray(attributes["affine"] @ matrix)


def get_covered_region(points: ArrayLike, shape: Sequence[int]) -> Region | None:
    """Return the pixels of a plane in the bounding box of (row, column) `points`, if any.

    Examples
    --------
    >>> get_covered_region([(-20, 9.7), (30.2, 500)], (100, 200))
    (slice(0, 31, None), slice(10, 200, None))
    """
    indices = np.floor(np.asarray(points, float) + 0.5)
    starts, stops = (np.clip(bound, 0, shape) for bound in (indices.min(0), indices.max(0) + 1))
    rows, columns = map(slice, starts.astype(int).tolist(), stops.astype(int).tolist(), strict=True)
    return (rows, columns) if (starts < stops).all() else None


def crop_to_center(region: Region, max_side: int) -> Region:
    """Return the central part of `region` that has at most `max_side` rows and columns."""

    def crop(span: slice) -> slice:
        start = max(span.start, (span.start + span.stop - max_side) // 2)
        return slice(start, min(start + max_side, span.stop))

    return crop(region[0]), crop(region[1])


def crop_to_right_half(region: Region, rightwards: ArrayLike) -> Region:
    """Return the half of `region` that lies in the direction `rightwards`, as (rows, columns)."""
    axis, spans = int(np.abs(rightwards).argmax()), list(region)
    start, stop = region[axis].start, region[axis].stop
    length = (stop - start + 1) // 2
    is_forward = np.asarray(rightwards)[axis] > 0
    spans[axis] = slice(stop - length, stop) if is_forward else slice(start, start + length)
    return spans[0], spans[1]


def _compose_linear(scale: Any, rotate: Any, shear: Any) -> NDArray[np.float64]:
    """Return `rotate @ shear @ diag(scale)`, which is napari's order."""
    matrix = np.eye(len(scale))
    if np.ndim(shear) == 2:
        matrix = np.asarray(shear)
    elif shear is not None:
        matrix[np.triu_indices(len(scale), 1)] = shear
    return np.asarray((matrix if rotate is None else np.asarray(rotate) @ matrix) * scale, float)
