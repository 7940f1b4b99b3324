"""Conversion of a caller's image to an array, without importing the library that it comes from."""

import os
from typing import Any

import numpy as np

from sr_plugins.core import labeled_arrays
from sr_plugins.errors import InputError

# Pillow modes whose array would be misread as gray or RGB(A), and the mode to convert each to.
_MODE_CONVERSIONS = {
    **dict.fromkeys(["CMYK", "YCbCr", "LAB", "HSV", "RGBX"], "RGB"),
    **dict.fromkeys(["P", "PA", "RGBa"], "RGBA"),
    "La": "LA",
}


def convert_to_array(image: Any) -> Any:
    """Return an ndarray, or a dask or zarr array. Raise InputError for what would be misread."""
    if is_labeled(image):
        image = labeled_arrays.get_values(image)
    if isinstance(image, str | os.PathLike):
        raise InputError(
            f"An upscaler takes an array, not the path {str(image)!r}. Read the file first, or "
            "use the command `sr-plugins upscale`."
        )
    _validate_intensities(image)
    is_lazy = _get_package(image) in ("dask", "zarr") and hasattr(image, "shape")
    return image if is_lazy else np.asarray(image)


def is_labeled(image: Any) -> bool:
    """Return whether `image` is an xarray `DataArray`."""
    return _get_package(image) == "xarray" and hasattr(image, "shape") and hasattr(image, "coords")


def _validate_intensities(image: Any) -> None:
    """Reject masked arrays and unsupported Pillow modes, also inside nested lists."""
    package = _get_package(image)
    if isinstance(image, list | tuple):
        for item in image:
            if not isinstance(item, int | float):
                _validate_intensities(item)
    elif package == "PIL" and getattr(image, "mode", None) in _MODE_CONVERSIONS:
        raise InputError(
            f"A Pillow image with mode={image.mode!r} holds palette indices or other values that "
            f"are not gray or RGB. Use image.convert({_MODE_CONVERSIONS[image.mode]!r}) first."
        )
    elif np.ma.is_masked(image) or (package == "dask" and _has_masked_chunks(image)):
        raise InputError(
            "The masked values of a masked array would spread into the result. Make them NaN "
            "first, with image.astype(float).filled(numpy.nan)."
        )


def _has_masked_chunks(image: Any) -> bool:
    from dask.array.utils import meta_from_array

    return hasattr(image, "shape") and np.ma.isMaskedArray(meta_from_array(image))


def _get_package(value: object) -> str:
    """Return the top-level package of `value`'s type."""
    return type(value).__module__.partition(".")[0]
