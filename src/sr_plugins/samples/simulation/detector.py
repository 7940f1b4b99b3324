"""The detector: its spatial response, its noise, and the clipping of its range."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Gamma
from torch.nn import functional

from sr_plugins.samples.simulation.atlas import Kind
from sr_plugins.samples.simulation.optics import Optics
from sr_plugins.samples.simulation.sampling import (
    compute_mean,
)

KERNEL_RADIUS = 4
NO_LIMIT = 1e6


class NoiseModel(NamedTuple):
    """The variance at a pixel is shot_slope * (signal + background) + read_variance."""

    sigma: Tensor
    background: Tensor
    shot_slope: Tensor
    read_variance: Tensor
    is_gaussian: Tensor
    is_counting: Tensor


def filter_planes(planes: Tensor, kernel: Tensor) -> Tensor:
    """Convolve each sample with its own kernel."""
    padded = functional.pad(planes, (2 * KERNEL_RADIUS,) * 4, "reflect")
    filtered: Tensor = torch.fft.irfft2(
        torch.fft.rfft2(padded) * torch.fft.rfft2(kernel, padded.shape[2:])
    )
    return filtered[..., 3 * KERNEL_RADIUS : -KERNEL_RADIUS, 3 * KERNEL_RADIUS : -KERNEL_RADIUS]


def compute_normal_excess(distance: Tensor, deviation: Tensor) -> Tensor:
    """E[max(distance + noise, 0)] for normal noise."""
    z = (distance / deviation).clamp(min=-8)
    return deviation * (
        z * (1 + torch.erf(z / math.sqrt(2))) / 2 + (-0.5 * z * z).exp() / math.sqrt(2 * math.pi)
    )


def compute_gamma_excess(mean: Tensor, variance: Tensor, limit: Tensor) -> Tensor:
    """E[max(x - limit, 0)] for a gamma distribution, which has the skew of few photons."""
    shape, bound = (mean**2 / variance).clamp(1e-4, 20), (limit * mean / variance).clamp(1e-6, 200)
    return mean * torch.igammac(shape + 1, bound) - limit * torch.igammac(shape, bound)


class Detector(Optics):
    def draw_detector_response(self) -> tuple[Tensor, Tensor]:
        """Draw a kernel with a sum of 1 and a mask with a mean of 1, which correlate the noise.

        They model line-scan bandwidth, intensifiers, interpolation, sharpening and demosaicing.
        """
        x = torch.arange(-KERNEL_RADIUS, KERNEL_RADIUS + 1.0).view(1, 1, 1, -1)
        y = x.mT
        delta = ((x == 0) & (y == 0)).float()

        def build_gaussian(width: Tensor, height: Tensor) -> Tensor:
            kernel = (-0.5 * ((x / width) ** 2 + (y / height) ** 2)).exp()
            return kernel / kernel.sum((2, 3), keepdim=True)

        width = self.draw_uniform(0.35, 0.95) + self.draw_optional(0.15, 0.1, 0.6)
        gaussian = build_gaussian(width, width * (1 - self.draw_optional(0.3, 0.05, 0.4)))
        halo = build_gaussian(2 * width, 2 * width)
        peaked = gaussian.lerp(delta, self.draw_uniform(0, 0.4)).lerp(
            halo, self.draw_uniform(0, 0.4)
        )
        sharpened = gaussian + (gaussian - halo) * self.draw_uniform(0.1, 1)
        line = (
            (y == 0)
            * self.draw_log_uniform(0.05, 0.7) ** x.abs()
            * torch.where(x < 0, self.draw_uniform(-0.3, 1), 1)
        )
        random = torch.rand(self.count, 1, *delta.shape[2:]) - self.draw_uniform(0.1, 0.5)
        random = delta + random * (
            -0.5 * (x**2 + y**2) / self.draw_uniform(0.6, 1.8) ** 2
        ).exp() * self.draw_log_uniform(0.15, 1.2)
        box_width, box_height = self.draw_uniform(1.1, 2.1), self.draw_uniform(1.1, 2.1)
        box = (x >= 0) * (box_width - x).clamp(0, 1) * (y >= 0) * (box_height - y).clamp(0, 1)
        box = torch.where(self.draw_flag(0.2), (x.abs() <= 1) * (y.abs() <= 1) * 1.0, box)
        kernel = self.draw_choice(
            (0.2, gaussian),
            (0.12, peaked),
            (0.12, sharpened),
            (0.24, line),
            (0.22, random),
            (0.1, box),
        )
        # Correlation along an axis alone is a scanner's, also at the scales that favor texture.
        kernel = torch.where(self.draw_flag(0.55 * (self.scale > 2)), line, kernel)

        position = torch.arange(self.size)
        is_even_column, is_even_row = (
            (axis + self.draw_flag(0.5)) % 2 == 0 for axis in (position, position[:, None])
        )
        is_green, is_bayer = self.draw_flag(0.4), self.draw_flag(0.12) & self.is_correlated
        mask = torch.where(
            is_green, 2.0 * (is_even_column == is_even_row), 4.0 * (is_even_column & is_even_row)
        )
        bilinear = torch.where(
            is_green,
            (x.abs() + y.abs() == 1) + 4 * delta,
            (2 - x.abs()).clamp(min=0) * (2 - y.abs()).clamp(min=0),
        )
        kernel = torch.where(
            is_bayer, bilinear, torch.where(self.draw_flag(0.5), kernel, kernel.mT)
        )
        kernel = torch.where(
            self.is_correlated & (kernel.sum((2, 3), keepdim=True) > 0.5), kernel, delta
        )
        return kernel / kernel.sum((2, 3), keepdim=True), torch.where(is_bayer, mask, 1)

    def draw_noise_model(self, signal: Tensor, contrast: Tensor, is_gaussian: Tensor) -> NoiseModel:
        ratio = self.draw_choice(
            (0.42, self.draw_log_uniform(0.03, 3)),
            (0.55, self.draw_log_uniform(0.15, 1.4)),
            (0.03, self.draw_log_uniform(2.5, 20)),
        )
        sigma = contrast * torch.where(self.is_picture, self.draw_log_uniform(0.02, 1), ratio)
        sigma = torch.where(self.kind >= Kind.SPOTS, self.draw_log_uniform(0.03, 0.5), sigma)
        sigma = sigma.maximum(self.atlas.own_noise[self.tile_index].view(self.shape) / self.scale)
        background = (
            torch.where(
                self.kind == Kind.SPOTS,
                self.draw_log_uniform(0.02, 10),
                self.draw_optional(0.8, 0.02, 8) * contrast,
            )
            + 1e-5
        )
        mean_light = compute_mean(signal.clamp(min=0)) + background
        counting_probability = torch.where(self.kind == Kind.FLAT, 0.45, 0.04)
        is_counting = (
            self.draw_flag(counting_probability)
            & ~self.is_picture
            & ~self.is_correlated
            & ~is_gaussian
        )
        sigma = (
            torch.where(is_counting, mean_light / self.draw_log_uniform(0.02, 3).sqrt(), sigma)
            * ~self.is_clean
        )
        shot_fraction = torch.where(
            is_counting, 1, self.draw_uniform(0.3, 1.3).clamp(max=1) * self.draw_flag(0.82)
        )
        return NoiseModel(
            sigma,
            background,
            shot_fraction * sigma**2 / mean_light,
            (1 - shot_fraction) * sigma**2,
            is_gaussian,
            is_counting,
        )

    def draw_noise(self, light: Tensor, model: NoiseModel, kernel: Tensor, mask: Tensor) -> Tensor:
        variance_gain = kernel.square().sum((2, 3), keepdim=True) * compute_mean(mask**2)
        excess = self.draw_uniform(0.05, 1) * self.draw_flag(
            torch.where(model.is_counting, 0.25, 0.6)
        )  # of a photomultiplier or EMCCD
        photon = (model.shot_slope / variance_gain / (1 + excess)).clamp(min=1e-12)
        expected_counts = light / photon
        counts = torch.poisson(expected_counts.nan_to_num(0).clamp(0, 200))
        amplified = (
            Gamma(counts / excess.clamp(min=0.05) + 1e-4, 1, validate_args=False).sample() * excess
        )
        shot = torch.where(excess > 0, amplified, counts) * photon - light
        # Gamma curves and speckle give other powers of the light than 1.
        power = torch.where(model.is_gaussian & self.draw_flag(0.15), self.draw_uniform(0.3, 2), 1)
        variance = (
            model.shot_slope
            / variance_gain
            * compute_mean(light)
            * (light / compute_mean(light)) ** power
        )
        shot = torch.where(
            (expected_counts > 200) | model.is_gaussian,
            torch.randn_like(light) * variance.sqrt(),
            shot,
        )
        white_fraction = self.draw_uniform(0, 1) * self.draw_flag(0.5)
        noise = (
            shot
            + torch.randn_like(light)
            * ((1 - white_fraction) * model.read_variance / variance_gain).sqrt()
        )
        noise = torch.where(self.is_correlated, filter_planes(noise * mask, kernel), noise)

        read_noise = torch.randn_like(light)
        if self.has_context:  # a fixed pattern is the same in every plane
            fixed_fraction = self.draw_uniform(0, 0.7) * self.draw_flag(0.25)
            read_noise = (
                read_noise * (1 - fixed_fraction).sqrt()
                + torch.randn_like(light[:, :1]) * fixed_fraction.sqrt()
            )
        spread = self.draw_optional(
            0.25, 0.15, 0.6
        )  # each pixel of an sCMOS sensor has its own amplifier
        read_noise = read_noise * (torch.randn_like(light[:, :1]) * spread - spread**2).exp()
        white_deviation = (
            white_fraction * model.read_variance
        ).sqrt() + model.sigma * self.draw_optional(0.5, 0.01, 0.3) * ~model.is_counting
        banding = (
            torch.randn_like(light[..., :1])
            * model.sigma
            * self.draw_optional(0.15, 0.03, 0.35)
            * ~model.is_counting
        )
        return (
            noise
            + read_noise * white_deviation
            + torch.where(self.draw_flag(0.5), banding, banding.mT)
        )

    def clip_range(
        self, observed: Tensor, target: Tensor, model: NoiseModel, is_floored: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The target becomes the mean of the clipped values, so that intensities stay unbiased."""
        low, high = target.amin((2, 3), keepdim=True), target.amax((2, 3), keepdim=True)
        low_deviation = (
            model.shot_slope * (low.clamp(min=0) + model.background) + model.read_variance
        ).sqrt()
        floor = torch.where(is_floored, low + self.draw_uniform(-1, 1) * low_deviation, -NO_LIMIT)
        ceiling = low.lerp(high, self.draw_uniform(0.35, 1.1)).maximum(
            compute_mean(target) + 2 * model.sigma
        )
        is_saturated = self.draw_flag(0.14) & ~self.is_picture & ~self.is_clean & ~model.is_counting
        ceiling = torch.where(is_saturated, ceiling, NO_LIMIT)

        index = (is_floored | is_saturated).flatten().nonzero()[:, 0]
        mean, background = target[index], model.background[index]
        light = mean.clamp(min=0) + background
        variance = model.shot_slope[index] * light + model.read_variance[index] + 1e-12
        is_skewed = (
            (light**2 < 20 * variance)
            & ~model.is_gaussian[index]
            & (model.read_variance[index] < 0.3 * variance)
        )
        skewed_excess = (
            compute_gamma_excess(light, variance, ceiling[index] + background) * is_saturated[index]
        )
        excess = torch.where(
            is_skewed, skewed_excess, compute_normal_excess(mean - ceiling[index], variance.sqrt())
        )
        clipped_mean = mean - excess + compute_normal_excess(floor[index] - mean, variance.sqrt())
        return observed.clamp(floor, ceiling), target.index_copy(0, index, clipped_mean)
