"""Training pairs as the paper makes them: clean photographs, downsampled by bicubic."""

from collections.abc import Iterable, Iterator

import numpy as np

from sr_plugins.core import resample
from sr_plugins.core.model import Plane
from sr_plugins.core.values import round_to_dtype
from sr_plugins.samples.corpus import Photograph

_ZOOMS = 0.96 ** np.arange(6)  # enough for the paper's 91 images to hold a million patches at ×4


def build_pyramid(photographs: Iterable[Photograph]) -> list[Photograph]:
    """Return each photograph at six slightly different sizes."""
    resized = (
        resample.resize_bicubic(image, (round(image.shape[1] * zoom), round(image.shape[2] * zoom)))
        for image in photographs
        for zoom in _ZOOMS
    )
    return [round_to_dtype(image, np.uint8) for image in resized]


def make_pairs(photographs: Iterable[Photograph], scale: int) -> Iterator[tuple[Plane, Plane]]:
    for photograph in photographs:
        low = round_to_dtype(resample.downsample_bicubic(photograph, scale), np.uint8)
        high = resample.crop_to_multiple(photograph, scale)
        yield np.divide(low, 255, dtype=np.float32), np.divide(high, 255, dtype=np.float32)
