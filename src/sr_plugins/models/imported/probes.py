"""The images on which an imported network is measured."""

from typing import NamedTuple

import numpy as np

from sr_plugins.core.model import Plane
from sr_plugins.models.imported.profile import Interval

# Just above multiples of 64, so that a network that needs any multiple fails on them.
SHAPE, SMALL_SHAPE = (65, 129), (33, 35)
_STRESS_SHAPE = 32, 96


class Probe(NamedTuple):
    image: Plane
    result: Plane  # in float32 arithmetic
    limits: Interval  # of the output's range

    def measure_psnr(self, actual: Plane) -> float:
        """Return the PSNR in dB of `actual` against `result`, or -inf if it is not finite.

        Values far beyond the range saturate, since they are no image in any precision.
        """
        if actual.shape != self.result.shape or not np.isfinite(actual).all():
            return -np.inf
        (low, high), peak = self.limits, max(self.limits[1] - self.limits[0], 1e-6)
        first, second = (x.clip(low - peak / 4, high + peak / 4) for x in (actual, self.result))
        return float(-10 * np.log10(np.square((first - second) / peak).mean() + 1e-20))


def get_limits(plane: Plane) -> Interval:
    return float(plane.min()), float(plane.max())


def is_within(plane: Plane, limits: Interval) -> bool:
    """Return False for NaN too."""
    return bool(limits[0] <= plane.min() and plane.max() <= limits[1])


def load_photograph() -> Plane:
    """Return a detailed, colorful region of a photograph that scikit-image installs."""
    from skimage import data

    blocks = data.astronaut()[100:500, 100:360].reshape(200, 2, 130, 2, 3).mean((1, 3))
    return np.ascontiguousarray(blocks.transpose(2, 1, 0)[:, :, 40:] / 255, np.float32)


def fit_photograph(photograph: Plane, channels: int, shape: tuple[int, int]) -> Plane:
    planes = photograph if channels == 3 else photograph.mean(0, keepdims=True)
    padded = np.pad(planes, [(0, 0), (0, shape[0]), (0, shape[1])], "symmetric")
    return np.ascontiguousarray(padded[:, : shape[0], : shape[1]])


def draw_stress_image(channels: int) -> Plane:
    """Return saturated blocks, lines and noise, which drive activations toward overflow."""
    rng, (height, width) = np.random.default_rng(0), _STRESS_SHAPE
    blocks = rng.integers(2, size=(channels, height // 8, width // 8))
    image = blocks.repeat(8, 1).repeat(8, 2).astype(np.float32)
    image[..., : width // 3] = np.arange(width // 3) // 2 % 2
    image[..., -width // 3 :] = rng.random((channels, height, width // 3))
    return image


def map_range(plane: Plane, source: Interval, target: Interval) -> Plane:
    if tuple(source) == tuple(target):
        return plane
    gain = (target[1] - target[0]) / (source[1] - source[0])
    return plane * np.float32(gain) + np.float32(target[0] - source[0] * gain)


def measure_coarse_error(result: Plane, image: Plane) -> float:
    """Return the rms difference of their means over blocks of 4×4 input pixels."""
    scale, rows, columns = result.shape[1] // image.shape[1], *(n // 4 for n in image.shape[1:])
    first, second = (
        x[:, : rows * n, : columns * n].reshape(len(x), rows, n, columns, n).mean((2, 4))
        for x, n in ((result, 4 * scale), (image, 4))
    )
    return float(np.nan_to_num(np.sqrt(np.square(first - second).mean()), nan=np.inf))
