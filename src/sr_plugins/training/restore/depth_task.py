"""The task of `restore`'s depth network: to split a plane into the planes that were binned."""

import random
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from sr_plugins.errors import InputError
from sr_plugins.models.restore import CONTEXT_OFFSETS, DEPTH_SCALE, Restore
from sr_plugins.samples.simulation.sampling import Sampler, blur_gaussian, build_bicubic_matrix
from sr_plugins.samples.simulation.volumes import VOLUME_SHAPE, normalize_range, render_volume
from sr_plugins.training.network.recipe import Recipe

DEPTH_RECIPE = Recipe(batch=32, crop=32, learning_rate=2e-3, weight_decay=0.02)

_RADIUS = max(CONTEXT_OFFSETS)
_PLANE_COUNT = 2 * _RADIUS + 1
_CROP_DEPTH = _PLANE_COUNT * DEPTH_SCALE
_REAL_PROBABILITY = 0.3
_RENDERED_COUNT, _STEPS_PER_VOLUME = 96, 30  # the pool of rendered volumes, and its turnover
_NOISE_FLOOR = 0.3  # of the noise's variance; smaller errors matter little
_MIN_RELATIVE_ERROR = 0.04  # of a crop's rms difference; bounds any one sample's gradient


class DepthTask:
    """Draws from rendered volumes, and from real `volumes` of shape (z, y, x) along any axis."""

    def __init__(
        self, architecture: Restore, volumes: Sequence[NDArray[Any]], recipe: Recipe
    ) -> None:
        if recipe.crop > min(VOLUME_SHAPE[1:]):
            raise InputError(f"--crop must be at most {min(VOLUME_SHAPE[1:])}, not {recipe.crop}.")
        graph = architecture.get_depth_graph()
        assert graph is not None
        self.recipe, self.graphs = recipe, [graph]
        self._real = [view for volume in volumes for view in _list_views(volume, recipe.crop)]
        if not self._real:
            raise InputError(
                f"No volume has at least {_CROP_DEPTH}×{recipe.crop}×{recipe.crop} voxels."
            )

    def generate_batches(
        self, first_step: int, seed: int, device: torch.device
    ) -> Iterator[Sequence[Tensor]]:
        rng = random.Random(torch.manual_seed(hash((seed, first_step))).initial_seed())
        rendered: list[Tensor] = []
        size, side = self.recipe.batch, self.recipe.crop
        real_count = round(size * _REAL_PROBABILITY)
        for step in count():
            with device:
                if step % _STEPS_PER_VOLUME == 0 or len(rendered) < _RENDERED_COUNT:
                    rendered = [*rendered[1 - _RENDERED_COUNT :], render_volume(rng)]
                sources = rng.choices(self._real, k=real_count)
                sources += rng.choices(rendered, k=size - real_count)
                crops = torch.stack([_draw_crop(one, side, rng).to(device) for one in sources])
                is_real = torch.arange(size).view(-1, 1, 1, 1) < real_count
                samples = _prepare_samples(*_add_noise(crops, is_real))
            yield samples

    def compute_loss(self, output: Tensor, targets: Sequence[Tensor], progress: Tensor) -> Tensor:
        """Take the logarithm of each sample's squared error, so that the mean is that of PSNR."""
        residual, error_floor = targets
        return ((output - residual).square().mean((1, 2, 3), True) + error_floor).log().mean()


def _list_views(volume: NDArray[Any], crop: int) -> Iterator[Tensor]:
    """Yield a volume in 0..1 at three resolutions of Y and X, with each axis as the first."""
    values = normalize_range(torch.from_numpy(volume.astype(np.float32)))
    for factor in 1, 2, 3:
        binned = functional.avg_pool2d(values, factor)
        for axis in 0, 0, 1, 2:  # the optical axis is drawn as often as the other two
            view = binned.movedim(axis, 0)
            if len(view) >= _CROP_DEPTH and min(view.shape[1:]) >= crop:
                yield view


def _draw_crop(volume: Tensor, side: int, rng: random.Random) -> Tensor:
    """Return the more detailed of two crops, with random flips."""
    shape = _CROP_DEPTH, side, side

    def draw_candidate() -> Tensor:
        starts = (rng.randint(0, n - size) for n, size in zip(volume.shape, shape, strict=True))
        return volume[*(slice(n, n + size) for n, size in zip(starts, shape, strict=True))]

    crop = max(draw_candidate(), draw_candidate(), key=lambda one: one[::3, ::3, ::3].std().item())
    crop = crop.flip([axis for axis in range(3) if rng.random() < 0.5])
    return crop.mT if rng.random() < 0.5 else crop


def _add_noise(crops: Tensor, is_real: Tensor) -> tuple[Tensor, Tensor]:
    """Add shot and read noise, and saturation. Also return the variance of the added noise.

    Noise is drawn for the binned planes, and enlarged. So nothing is denoised, and the target has
    no unpredictable part, which would add noise to the gradient.
    """
    sampler, axes = Sampler(len(crops)), (1, 2, 3)
    light = crops - crops.amin(axes, True)
    contrast, mean = light.std(axes, keepdim=True), light.mean(axes, True) + 1e-9
    sigma = contrast * sampler.draw_log_uniform(0.008, 0.7)
    sigma = sigma * sampler.draw_flag(torch.where(is_real, 0.2, 0.8))
    variance = torch.ones_like(light).lerp(light / mean, sampler.draw_uniform(0, 1.3).clamp(max=1))
    deviation = sigma * _bin_planes(variance).sqrt()
    noise = blur_gaussian(torch.randn_like(deviation), sampler.draw_optional(0.25, 0.4, 1.2))
    noise = deviation * noise
    # In a stack that was resampled or filtered, noise varies smoothly along Z.
    smoothness = sampler.draw_uniform(-1, 2).clamp(0, 1)
    noisy = light + noise.repeat_interleave(DEPTH_SCALE, 1).lerp(_enlarge_cubic(noise), smoothness)
    ceiling = noisy.amax(axes, True) * sampler.draw_uniform(0.4, 8).clamp(max=1)
    sign = torch.where(sampler.draw_flag(0.15), -1, 1)
    return noisy.minimum(ceiling) * sign, noise.square().mean(axes, True)


def _enlarge_cubic(planes: Tensor) -> Tensor:
    matrix = build_bicubic_matrix(_PLANE_COUNT, _CROP_DEPTH, planes.device)
    return torch.einsum("pz,nzyx->npyx", matrix, planes)


def _bin_planes(crops: Tensor) -> Tensor:
    return torch.mean(crops.unflatten(1, (_PLANE_COUNT, DEPTH_SCALE)), 2)


def _prepare_samples(crops: Tensor, noise_variance: Tensor) -> list[Tensor]:
    """Return the binned planes, the residual over cubic and the error floor, scaled for float16."""
    sampler, axes = Sampler(len(crops)), (1, 2, 3)
    planes = _bin_planes(crops)
    # Beyond the first or last plane of a stack, planes are mirrored.
    offsets = torch.arange(-_RADIUS, _RADIUS + 1).view(1, -1, 1, 1)
    first, last = (sign * sampler.draw_uniform(0, 14).long() for sign in (-1, 1))
    offsets = torch.where(offsets < first, 2 * first - 1 - offsets, offsets)
    offsets = torch.where(offsets > last, 2 * last + 1 - offsets, offsets).maximum(first)
    planes = planes.take_along_dim(offsets + _RADIUS, 1)

    center, own = planes[:, _RADIUS, None], slice(_RADIUS * DEPTH_SCALE, -_RADIUS * DEPTH_SCALE)
    residual = crops[:, own] - _enlarge_cubic(planes)[:, own]
    variance = (planes - center).square().mean(axes, True) + residual.square().mean(axes, True)
    unit = (variance + center.diff().square().mean(axes, True)).sqrt() + 1e-6
    ordered = planes[:, [_RADIUS + offset for offset in (0, *CONTEXT_OFFSETS)]]
    error_floor = _NOISE_FLOOR * noise_variance / unit**2 + _MIN_RELATIVE_ERROR**2
    return [(ordered - center.mean(axes, True)) / unit, residual / unit, error_floor]
