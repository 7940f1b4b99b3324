"""Regions of an array that may be too large to read: in memory, dask, zarr, HDF5 or TensorStore."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.inputs import convert_to_array

type Index = tuple[slice, ...]


def crop_lazily(image: Any, index: Index = ()) -> Any:
    """Return `image[index]` without reading any pixel."""
    if isinstance(image, np.ndarray) or _is_dask(image):
        return image[index]
    return _LazyCrop(image, _slice_ranges([range(length) for length in image.shape], index))


def crop_planes(image: Any, axis: int, span: slice) -> Any:
    """Apply `crop_lazily` along one axis."""
    return crop_lazily(image, (*[slice(None)] * axis, span))


def read_crop(image: Any, index: Index = ()) -> NDArray[Any]:
    """Read `image[index]` into memory."""
    crop = crop_lazily(image, index)
    # Without explicit callbacks, dask would take the cache that napari's thread is using.
    return np.asarray(convert_to_array(crop.compute(callbacks=[]) if _is_dask(crop) else crop[()]))


def _is_dask(image: Any) -> bool:
    return type(image).__module__.partition(".")[0] == "dask"


def _slice_ranges(ranges: list[range], index: Index) -> list[range]:
    sliced = [indices[axis_slice] for indices, axis_slice in zip(ranges, index, strict=False)]
    return sliced + ranges[len(index) :]


class _LazyCrop:
    """A deferred slice of an array, such as zarr's, that reads when it is indexed."""

    def __init__(self, image: Any, ranges: list[range]) -> None:
        self._image, self._ranges = image, ranges
        self.shape, self.ndim = tuple(map(len, ranges)), len(ranges)
        self.dtype = np.dtype(getattr(image.dtype, "numpy_dtype", image.dtype))  # TensorStore's
        chunks = getattr(image, "chunks", None)  # xarray lists every chunk's size
        self.chunks = chunks and tuple(int(np.max(sizes)) for sizes in chunks)

    def __getitem__(self, index: Index) -> NDArray[Any]:
        ranges = _slice_ranges(self._ranges, index)
        return np.asarray(self._image[*(slice(indices.start, indices.stop) for indices in ranges)])
