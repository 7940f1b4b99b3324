"""The images that the shipped models learn from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.values import convert_to_float
from sr_plugins.errors import InputError
from sr_plugins.samples.images import NamedImage, iterate_images

type Photograph = NDArray[np.uint8]  # (channels, y, x)


def read_photographs(paths: Iterable[Path]) -> list[Photograph]:
    photographs: list[Photograph] = []
    for image in iterate_images(list(paths)):
        photographs.extend(_get_complete_planes(image))
        if image.planes.dtype != np.uint8:
            raise InputError(f"{image.name} is not an 8-bit photograph. Use `sr-plugins train`.")
    return photographs


def read_micrographs(paths: Iterable[Path]) -> list[NDArray[Any]]:
    """Return each channel of each plane, as (y, x)."""
    images = iterate_images(list(paths))
    return [
        channel for image in images for plane in _get_complete_planes(image) for channel in plane
    ]


def read_volumes(paths: Iterable[Path]) -> list[NDArray[Any]]:
    """Return each channel of each Z stack, as (z, y, x)."""
    images = iterate_images(list(paths))
    return [volume for image in images for volume in _get_complete_planes(image).swapaxes(0, 1)]


def _get_complete_planes(image: NamedImage) -> NDArray[Any]:
    if any(np.isnan(convert_to_float(plane)).any() for plane in image.planes):
        raise InputError(
            f"{image.name} has transparent or missing pixels. Crop it, or use `sr-plugins train`."
        )
    return image.planes
