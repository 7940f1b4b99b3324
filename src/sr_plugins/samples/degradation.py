"""The random degradations that `mcan-robust` is trained on."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from sr_plugins.core.resample import bin_pixels, downsample_bicubic, upsample_bicubic

type Planes = NDArray[np.float32]

_FLUX_RADIUS = 2.5  # a Gaussian's sigma, in low-resolution pixels


def degrade(high: Planes, scale: int, rng: np.random.Generator) -> tuple[Planes, Planes]:
    """Apply an optional blur, binning or bicubic downsampling, and optional noise.

    Returns that, and the target: `high` with the noise's local mean. A network that
    learned to remove that too would take some of the flux of faint spots with it.
    """
    blurred = high
    if rng.random() < 0.15:  # mild: the network cannot tell blur from a soft subject
        blurred = gaussian_filter(high, rng.uniform(0.05, 0.4, 2) * scale, axes=(1, 2))
    low: Planes = (bin_pixels if rng.random() < 0.45 else downsample_bicubic)(blurred, scale)
    if rng.random() < 0.4:
        return low, high
    deviation = _draw_log_uniform(0.003, 0.12, rng)  # at the brightest
    shot_fraction = rng.random()
    photon = max(shot_fraction * deviation**2, 1e-7)
    counted = rng.poisson(low.clip(0) / photon) * photon
    read = rng.normal(0, deviation * (1 - shot_fraction) ** 0.5, low.shape)
    noisy = np.asarray(counted + read, np.float32)
    return noisy, high + upsample_bicubic(
        gaussian_filter(noisy - low, _FLUX_RADIUS, axes=(1, 2)), scale
    )


def compress_randomly(low: Planes, rng: np.random.Generator) -> Planes:
    """With some probability, apply JPEG at a random quality and block offset."""
    if rng.random() > 0.18:
        return low
    top, left = rng.integers(16, size=2)
    shifted = np.pad(np.rint(low * 255).astype(np.uint8), [(0, 0), (top, 0), (left, 0)], "edge")
    file = io.BytesIO()
    Image.fromarray(np.moveaxis(shifted, 0, -1).squeeze()).save(
        file, "JPEG", quality=int(rng.integers(35, 98)), subsampling=int(rng.choice([0, 2]))
    )
    decoded = np.moveaxis(np.atleast_3d(np.asarray(Image.open(file))), -1, 0)
    return np.asarray(decoded[:, top:, left:] / 255, np.float32)


def draw_spots(side: int, scale: int, rng: np.random.Generator) -> Planes:
    """Draw beads of one width on a flat background, or the background alone."""
    count = rng.integers(25) * (rng.random() < 0.85)
    width = _draw_log_uniform(0.5, 2.5, rng) * scale
    background = 0.5 * rng.random() ** 2
    peaks = _draw_log_uniform(0.1, 1, rng) * (1 - background) * rng.uniform(0.2, 1, count)
    rows, columns = np.exp(
        -0.5 * ((np.arange(side) - rng.uniform(0, side, (2, count, 1))) / width) ** 2
    )
    return np.asarray(background + (rows.T * peaks) @ columns, np.float32)[None]


def draw_texture(side: int, scale: int, rng: np.random.Generator) -> Planes:
    """Draw faint random texture, which differs from noise only in that it spans several pixels."""
    field = gaussian_filter(rng.normal(size=(side, side)), _draw_log_uniform(0.4, 2, rng) * scale)
    return np.asarray(field * _draw_log_uniform(0.004, 0.08, rng) / field.std(), np.float32)


def _draw_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
