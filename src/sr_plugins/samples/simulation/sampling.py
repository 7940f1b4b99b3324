"""Random values and filters for the simulation. New tensors go to PyTorch's default device."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sr_plugins.core.resample import resize_bicubic

TILE_SIZE = 256


class Sampler:
    """Draws one value per sample, in a shape that broadcasts over (count, channel, row, column)."""

    def __init__(self, count: int) -> None:
        self.count, self.shape = count, (count, 1, 1, 1)

    def draw_uniform(self, low: float, high: float) -> Tensor:
        return torch.empty(self.shape).uniform_(low, high)

    def draw_log_uniform(self, low: float, high: float) -> Tensor:
        return self.draw_uniform(math.log(low), math.log(high)).exp_()

    def draw_flag(self, probability: float | Tensor) -> Tensor:
        return torch.rand(self.shape) < probability

    def draw_optional(self, probability: float, low: float, high: float) -> Tensor:
        """Draw a log-uniform value with `probability`, and zero otherwise."""
        return self.draw_log_uniform(low, high) * self.draw_flag(probability)

    def draw_choice(self, *options: tuple[float, Tensor]) -> Tensor:
        """Draw one of the (probability, value) `options` per sample. The probabilities sum to 1."""
        position, threshold, result = self.draw_uniform(0, 1), 0.0, options[0][1]
        for probability, value in options:
            result = torch.where(position >= threshold, value, result)
            threshold += probability
        return result

    def draw_rotated_grid(self, side: int) -> tuple[Tensor, Tensor]:
        """Draw pixel coordinates relative to the center, rotated by a random angle."""
        axis, angle = torch.arange(side) - (side - 1) / 2, self.draw_uniform(0, 2 * math.pi)
        return axis * angle.cos() + axis[:, None] * angle.sin(), axis[
            :, None
        ] * angle.cos() - axis * angle.sin()

    def draw_field(
        self,
        min_length: float,
        max_length: float,
        max_elongation: float = 1,
        is_fractal: bool = False,
    ) -> Tensor:
        """Draw Gaussian random tiles with unit variance, and a Gaussian or a power-law spectrum."""
        columns, rows = torch.fft.rfftfreq(TILE_SIZE), torch.fft.fftfreq(TILE_SIZE)[:, None]
        angle = self.draw_uniform(0, math.pi)
        along = (columns * angle.cos() + rows * angle.sin()) * self.draw_log_uniform(
            max_elongation**0.4, max_elongation
        )
        across = rows * angle.cos() - columns * angle.sin()
        squared = (along**2 + across**2) * (
            2 * math.pi * self.draw_log_uniform(min_length, max_length)
        ) ** 2
        response = (
            (1 + squared) ** -self.draw_uniform(0.5, 1.1) if is_fractal else (-0.5 * squared).exp()
        )
        response[..., 0, 0] = 0
        field = torch.fft.irfft2(
            torch.fft.rfft2(torch.randn(self.count, 1, TILE_SIZE, TILE_SIZE)) * response
        )
        return torch.div(field, (field.std((2, 3), keepdim=True) + 1e-20))


def blur_gaussian(planes: Tensor, sigma: Tensor | float) -> Tensor:
    """Blur square planes (N, C, S, S) with one `sigma` per sample, renormalized at the borders."""
    position = torch.arange(planes.shape[-1], dtype=torch.float32, device=planes.device)
    sigma = torch.as_tensor(sigma, dtype=torch.float32, device=planes.device).clamp(min=0.05)
    matrix = ((position[:, None] - position) ** 2 * (-0.5 / sigma**2)).softmax(-1)
    return matrix @ planes @ matrix.mT


def sample_planes(
    planes: Tensor, columns: Tensor, rows: Tensor, *, mode: str = "bicubic"
) -> Tensor:
    """Interpolate square `planes` at (N, C, H, W) pixel coordinates relative to their center."""
    grid = torch.stack([columns, rows], -1).flatten(1, 2) * (2 / planes.shape[-1])
    return functional.grid_sample(planes, grid, mode, "reflection", align_corners=False)


@cache
def build_bicubic_matrix(input_size: int, output_size: int, device: torch.device) -> Tensor:
    """Return `resize_bicubic` along one axis, as a matrix."""
    matrix = resize_bicubic(np.eye(input_size, dtype=np.float32), (output_size, input_size))
    return torch.from_numpy(matrix).to(device)


def enlarge_bicubic(planes: Tensor, scale: int) -> Tensor:
    """Enlarge square planes."""
    matrix = build_bicubic_matrix(planes.shape[-1], planes.shape[-1] * scale, planes.device)
    return planes if scale == 1 else matrix @ planes @ matrix.T


def compute_mean(planes: Tensor) -> Tensor:
    """Return the mean of each sample's first plane."""
    return planes[:, :1].mean((2, 3), keepdim=True)


def normalize_peak(planes: Tensor) -> Tensor:
    return planes / (planes.amax((2, 3), keepdim=True) + 1e-6)


def measure_detail(planes: Tensor, sigma: float) -> Tensor:
    """Return the contrast of structures smaller than `sigma`, without smooth illumination."""
    return (planes - blur_gaussian(planes, sigma)).std((2, 3), keepdim=True)
