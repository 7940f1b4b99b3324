"""The pixel size of a model's training images, against that of the image that it is used on."""

from collections.abc import Mapping
from math import sqrt
from typing import TYPE_CHECKING

from sr_plugins.core.axes import Step
from sr_plugins.io import units

if TYPE_CHECKING:
    from sr_plugins.core.upscaler import Upscaler

RECORD_KEY = "pixel_size_um"  # of a training record: the smallest and the largest
_TOLERANCE = 1.1  # the ratio up to which two sizes count as equal


def get_pixel_size(steps: Mapping[str, Step]) -> float | None:
    """Return the geometric mean of the Y and X steps in micrometers, if both are lengths."""
    if density := units.get_density(steps, "micrometer", 1e30):
        return 1 / sqrt(density[0] * density[1])
    return None


def describe_training_size(upscaler: Upscaler) -> str:
    """Return the size, or the range of sizes, with its unit. Empty if none was recorded."""
    sizes = dict.fromkeys(f"{size:.4g}" for size in _get_training_sizes(upscaler))
    return f"{' to '.join(sizes)} µm" if sizes else ""


def describe_mismatch(upscaler: Upscaler, pixel_size: float | None) -> str:
    """Return a caution if `pixel_size`, in micrometers, differs from the training images'."""
    sizes = _get_training_sizes(upscaler)
    if (
        not sizes
        or not pixel_size
        or min(sizes) / _TOLERANCE <= pixel_size <= max(sizes) * _TOLERANCE
    ):
        return ""
    return (
        f"{upscaler.name} was trained at a pixel size of {describe_training_size(upscaler)}, but "
        f"this image has {pixel_size:.4g} µm."
    )


def _get_training_sizes(upscaler: Upscaler) -> list[float]:
    records = upscaler.model.file.header.training if upscaler.model.file else ()
    sizes = records[-1].get(RECORD_KEY) if records else None
    return [n for n in sizes if isinstance(n, int | float)] if isinstance(sizes, list) else []
