"""Dense textures without noise, as (count, 1, TILE_SIZE, TILE_SIZE) tiles in about 0..1."""

import torch
from torch import Tensor

from sr_plugins.samples.simulation.sampling import Sampler, blur_gaussian
from sr_plugins.samples.simulation.specimens import draw_voronoi


def draw_textures(count: int) -> Tensor:
    """Speckle, fibers and granules. Downsampled, they resemble correlated noise."""
    sampler = Sampler(count)
    speckle, fractal = sampler.draw_field(1.5, 5), sampler.draw_field(2, 12, is_fractal=True)
    fibers = torch.stack([sampler.draw_field(0.8, 2.5, max_elongation=8) for _ in range(3)]).amax(0)
    nearest, second, value = draw_voronoi(sampler, sampler.draw_log_uniform(5, 20))
    granules = (0.4 + value) * ((second - nearest) / sampler.draw_log_uniform(1, 4)).tanh()
    texture = sampler.draw_choice(
        (0.3, speckle), (0.2, fractal), (0.25, fibers), (0.25, blur_gaussian(granules, 0.7))
    )
    texture = (texture - texture.mean((2, 3), keepdim=True)) / texture.std((2, 3), keepdim=True)
    texture = texture + sampler.draw_field(4, 30, is_fractal=True) * sampler.draw_uniform(0, 0.8)
    envelope = (sampler.draw_field(15, 50) * sampler.draw_uniform(0, 0.4)).exp()
    return 0.5 + texture * envelope * sampler.draw_log_uniform(0.012, 0.16)
