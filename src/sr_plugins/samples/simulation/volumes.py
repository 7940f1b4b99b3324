"""Rendered volumes of spots, filaments, membranes and bodies, for Z scaling."""

import math
import random

import torch
from torch import Tensor

VOLUME_SHAPE = (80, 96, 96)


def render_volume(rng: random.Random) -> Tensor:
    """Return a noise-free (z, y, x) volume in 0..1. Voxels also come from PyTorch's generator."""
    sampling = _draw_log_uniform(rng, 0.25, 0.6) if rng.random() < 0.25 else 1  # coarse along Z
    stretch = sampling * _draw_log_uniform(rng, 0.5, 2)  # of structures along Z
    volume = torch.zeros(VOLUME_SHAPE)
    renderers = _render_spots, _render_filaments, _render_membranes, _render_bodies, _render_texture
    for render in rng.choices(renderers, (3, 2, 2, 3, 1), k=rng.randint(1, 3)):
        layer = render(rng, stretch)
        modulation = _draw_field(rng, 1, 12, stretch, is_fractal=True) * rng.uniform(0, 0.9)
        layer = layer * modulation.exp()
        volume += layer / (layer.std() + 1e-9) * _draw_log_uniform(rng, 0.2, 1)
    if rng.random() < 0.3:
        volume *= _draw_layers(rng)
    sigma = _draw_log_uniform(rng, 0.35, 2.2)
    squared = _get_squared_frequencies(sampling * _draw_log_uniform(rng, 0.8, 3.5)) * sigma**2
    haze = rng.uniform(0.05, 0.7) * (rng.random() < 0.6)
    haze_response = (1 + squared * _draw_log_uniform(rng, 2, 40)) ** -rng.uniform(0.5, 2)
    volume = _filter_volume(volume, (-0.5 * squared).exp() * (1 - haze + haze * haze_response))
    return normalize_range(volume)


def normalize_range(volume: Tensor) -> Tensor:
    return (volume - volume.min()) / (volume.max() - volume.min() + 1e-9)


def _render_spots(rng: random.Random, stretch: float) -> Tensor:
    density = (_draw_field(rng, 3, 12, stretch) * rng.uniform(0, 2)).exp()
    density *= _draw_log_uniform(rng, 1e-4, 1e-2) / density.mean()
    seeds = (torch.rand(VOLUME_SHAPE) < density) * (torch.randn(VOLUME_SHAPE) * 0.7).exp()
    sigma = _draw_log_uniform(rng, 0.6, 3)
    return _filter_volume(seeds, (-0.5 * sigma**2 * _get_squared_frequencies(stretch)).exp())


def _render_filaments(rng: random.Random, stretch: float) -> Tensor:
    """Two surfaces intersect in curves."""
    squared = _draw_distance(rng, stretch) ** 2 + _draw_distance(rng, stretch) ** 2
    return (-0.5 * squared / _draw_log_uniform(rng, 0.6, 2) ** 2).exp()


def _render_membranes(rng: random.Random, stretch: float) -> Tensor:
    return (-0.5 * (_draw_distance(rng, stretch) / _draw_log_uniform(rng, 0.6, 2)) ** 2).exp()


def _render_bodies(rng: random.Random, stretch: float) -> Tensor:
    distance = _draw_distance(rng, stretch, level=rng.uniform(0, 2.2))
    return (distance / _draw_log_uniform(rng, 0.3, 1.5)).sigmoid()


def _render_texture(rng: random.Random, stretch: float) -> Tensor:
    return (_draw_field(rng, 0.7, 8, stretch, rng.random() < 0.6) * rng.uniform(0.1, 1)).exp()


def _draw_layers(rng: random.Random) -> Tensor:
    """Return a mask of nearly flat layers with one sharp side, like cells on a coverslip."""
    depth = VOLUME_SHAPE[0]
    period, relief = depth / rng.randint(2, 5), _draw_log_uniform(rng, 0.1, 3)
    heights = torch.arange(depth)[:, None, None] + relief * _draw_field(rng, 8, 25, 1)[0]
    heights = (heights * rng.choice([-1, 1]) + rng.uniform(0, period)) % period
    profile: Tensor = heights.clamp(max=1) * (-heights / _draw_log_uniform(rng, 1.5, 10)).exp()
    return profile + _draw_log_uniform(rng, 0.005, 0.2)


def _draw_distance(rng: random.Random, stretch: float, level: float | None = None) -> Tensor:
    """Return the approximate signed distance, in voxels, to a level set of a smooth field."""
    field = _draw_field(rng, 2, 14, stretch)
    slope = sum(gradient**2 for gradient in torch.gradient(field)) ** 0.5
    assert isinstance(slope, Tensor)
    return (field - (rng.uniform(0, 1.3) if level is None else level)) / (slope + 1e-3)


def _draw_field(
    rng: random.Random,
    min_length: float,
    max_length: float,
    stretch: float,
    is_fractal: bool = False,
) -> Tensor:
    """Draw a Gaussian random field with unit variance."""
    length = _draw_log_uniform(rng, min_length, max_length)
    squared = _get_squared_frequencies(stretch) * length**2
    response = (1 + squared) ** -rng.uniform(0.9, 1.5) if is_fractal else (-0.5 * squared).exp()
    response[0, 0, 0] = 0
    field = _filter_volume(torch.randn(VOLUME_SHAPE), response)
    return field / field.std()


def _get_squared_frequencies(stretch: float) -> Tensor:
    """Return the squared angular frequency of each element of `rfftn`."""
    depth, height, width = VOLUME_SHAPE
    z, y = torch.fft.fftfreq(depth)[:, None, None] * stretch, torch.fft.fftfreq(height)[:, None]
    squared: Tensor = z**2 + y**2 + torch.fft.rfftfreq(width) ** 2
    return squared * (2 * math.pi) ** 2


def _filter_volume(volume: Tensor, response: Tensor) -> Tensor:
    # The threshold avoids denormal numbers, which are slow.
    filtered: Tensor = torch.fft.irfftn(torch.fft.rfftn(volume) * response * (response > 1e-8))
    return filtered


def _draw_log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
