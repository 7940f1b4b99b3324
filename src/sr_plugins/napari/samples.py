"""Sample data, simulated on demand: fluorescent filaments and vesicles, with shot noise."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from skimage.measure import block_reduce

from sr_plugins.viewing.metadata import LayerData

_SIDE, _PIXEL_SIZE = 768, 0.05  # of the simulated scene, in pixels and micrometers
_PHOTONS, _BACKGROUND, _OFFSET = 300, 15, 100


def create_stack() -> list[LayerData]:
    """Return five 16-bit planes through the focus."""
    rng = np.random.default_rng(0)
    scene = _simulate_scene(rng)
    planes = [_simulate_exposure(scene, np.hypot(1.7, z), 2, rng) for z in range(-2, 3)]
    attributes = {
        "name": "filaments",
        "scale": (0.3, 2 * _PIXEL_SIZE, 2 * _PIXEL_SIZE),
        "units": ("um",) * 3,
        "axis_labels": ("z", "y", "x"),
        "colormap": "magma",
    }
    return [(np.stack(planes), attributes, "image")]


def create_pair() -> list[LayerData]:
    """Return one scene at two pixel sizes, as a training pair."""
    rng = np.random.default_rng(1)
    scene = _simulate_scene(rng)
    return [
        (
            _simulate_exposure(scene * exposure, sigma, binning, rng),
            {
                "name": name,
                "scale": (binning * _PIXEL_SIZE,) * 2,
                "translate": ((binning - 1) / 2 * _PIXEL_SIZE,) * 2,
                "units": ("um",) * 2,
                "colormap": "magma",
            },
            "image",
        )
        for name, exposure, sigma, binning in (("coarse", 1, 1.7, 2), ("sharp", 8, 1.2, 1))
    ]


def _simulate_scene(rng: np.random.Generator) -> NDArray[np.float64]:
    """Return the fluorophore density of random paths, sampled every half pixel."""
    curvatures = rng.normal(0, 0.00008, (45, 1400)).cumsum(1)
    headings = rng.uniform(0, 2 * np.pi, (45, 1)) + curvatures.cumsum(1)
    paths = list(0.5 * np.exp(1j * headings).cumsum(1))
    paths += [r * np.exp(1j * np.arange(0, 2 * np.pi, 0.5 / r)) for r in rng.uniform(3, 9, 70)]
    points = np.concatenate([path + complex(*rng.uniform(0, _SIDE, 2)) for path in paths])
    weights = np.concatenate([np.full(len(path), rng.uniform(0.05, 0.15)) for path in paths])
    coordinates = points.real % _SIDE, points.imag % _SIDE
    return np.histogram2d(*coordinates, _SIDE, [(0, _SIDE)] * 2, weights=weights)[0]


def _simulate_exposure(
    scene: NDArray[np.float64], sigma: float, binning: int, rng: np.random.Generator
) -> NDArray[np.uint16]:
    intensity = block_reduce(gaussian_filter(scene, sigma), binning, np.mean)
    return np.asarray(_OFFSET + rng.poisson(_PHOTONS * intensity + _BACKGROUND), np.uint16)
