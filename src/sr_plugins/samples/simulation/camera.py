"""The whole simulated camera, which adds storage and defects, and draws training samples."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sr_plugins.samples.simulation.atlas import Kind
from sr_plugins.samples.simulation.detector import Detector, NoiseModel, filter_planes
from sr_plugins.samples.simulation.sampling import (
    blur_gaussian,
    enlarge_bicubic,
    measure_detail,
)

# Enlarging keeps this fraction of faint grain, which one plane cannot distinguish from texture.
# The fraction falls to zero between these two ratios of noise to detail.
GRAIN_FRACTION, GRAIN_NOISE_RATIOS = 0.8, (0.06, 0.16)
# The target keeps this fraction of the noise's local mean, over a Gaussian with this sigma. That
# keeps as much of the flux of any faint spot that is taken for noise, at no cost on real images.
LOCAL_MEAN_FRACTION, LOCAL_MEAN_SIGMA = 0.5, 2.5
# By scale. Real errors exceed simulated ones (fixed patterns, noise in any reference image),
# so the uncertainty output also includes this fraction of the input's noise.
UNMODELED_NOISE_FRACTIONS = {1: 0.12, 2: 0.22, 3: 0.25, 4: 0.25}
JPEG_LUMINANCE_TABLE = [  # ITU-T T.81, table K.1
    [16, 11, 10, 16, 24, 40, 51, 61], [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56], [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77], [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101], [72, 92, 95, 98, 112, 100, 103, 99],
]  # fmt: skip


class Samples(NamedTuple):
    observed: Tensor  # (N, 1, size, size), or 5 planes with context
    target: Tensor  # (N, 1, scale * size, scale * size)
    error_floor: Tensor  # the squared error below which the loss saturates
    flux_weights: Tensor  # (N, 1, size, size), from the error to the spots' relative flux error
    unmodeled_error: Tensor  # (N, 1, size, size); see UNMODELED_NOISE_FRACTIONS


class Camera(Detector):
    def compress_jpeg(self, planes: Tensor) -> Tensor:
        index, position, block_count = torch.arange(8), torch.arange(self.size), self.size // 8
        dct = torch.cos((2 * index + 1) * index[:, None] * math.pi / 16) / 2
        dct[0] /= math.sqrt(2)
        blocks: Tensor = torch.block_diag(*[dct] * block_count)
        rows, columns = (
            blocks.T[(position + self.draw_uniform(0, 8).long()[..., 0]) % self.size].mT
            for _ in range(2)
        )
        table = torch.tensor(JPEG_LUMINANCE_TABLE).repeat(block_count, block_count)
        step = (table * self.draw_log_uniform(0.06, 1.5)).round().clamp(min=1) / 255
        return rows.mT @ ((rows @ planes @ columns.mT / step).round() * step) @ columns

    def quantize_planes(self, observed: Tensor, model: NoiseModel) -> Tensor:
        """JPEG compression, and rounding to integer levels."""
        if not self.has_context:
            is_compressed = (
                self.draw_flag(torch.where(self.is_picture, 0.14, 0.02))
                & (self.kind != Kind.NATIVE_MICROGRAPH)
                & ~model.is_counting
            )
            observed = torch.where(is_compressed, self.compress_jpeg(observed), observed)
        step = torch.where(
            self.is_picture | self.is_clean,
            1 / 255,
            model.sigma * self.draw_log_uniform(0.05, 1.5) + 1e-6,
        )
        phase = self.draw_uniform(0, 1) * ~self.is_picture
        is_quantized = self.draw_flag(torch.where(self.is_picture, 0.85, 0.5)) & ~model.is_counting
        return torch.where(
            is_quantized, ((observed / step + phase).round() - phase) * step, observed
        )

    def add_defects(self, observed: Tensor, target: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
        """Add constant borders, hot pixels and debris. The target keeps them: any may be signal."""
        position = torch.arange(self.size) / self.size - 0.5
        angle = torch.where(
            self.draw_flag(0.6),
            self.draw_uniform(0, 4).floor() * math.pi / 2,
            self.draw_uniform(0, 2 * math.pi),
        )
        is_border = (
            position * angle.cos() + position[:, None] * angle.sin() > self.draw_uniform(0, 0.5)
        ) & self.draw_flag(0.03)
        border_value = torch.where(
            self.draw_flag(0.85),
            -unit * self.draw_log_uniform(0.1, 100),
            1 + unit * self.draw_log_uniform(0.1, 30),
        )
        is_hot = torch.rand_like(observed[:, :1]) < self.draw_optional(0.08, 1.5e-4, 8e-4)
        radius = self.draw_uniform(-1, 2.9).clamp(min=0)  # 0 is a hot pixel, and more is debris
        offsets = torch.arange(-2, 3) + self.draw_uniform(0, 0.5) * (radius > 0)
        footprint = (offsets**2 + offsets.mT**2 <= radius**2).float()
        seeds = is_hot.float().transpose(0, 1)
        is_hot = (
            functional.conv2d(seeds, footprint, padding=2, groups=self.count).transpose(0, 1) > 0
        )
        is_hot &= ~self.is_picture
        value = torch.where(
            is_border, border_value, observed[:, :1] + unit * self.draw_log_uniform(12, 3000)
        )
        is_defect = is_border | is_hot
        enlarged_mask, enlarged_value = (
            functional.interpolate(planes, scale_factor=self.scale)
            for planes in (is_defect.float(), value)
        )
        return torch.where(is_defect, value, observed), torch.where(
            enlarged_mask > 0, enlarged_value, target
        )

    def compute_flux_weights(self, spots: Tensor, model: NoiseModel) -> Tensor:
        """Apertures around detectable spots. Squared error alone would shrink their flux."""
        spots = functional.avg_pool2d(spots, self.scale)
        aperture = functional.max_pool2d((spots > 3.5 * model.sigma).float(), 9, 1, 4)
        aperture = aperture * ~(self.is_clean | model.is_counting)
        flux, flux_noise = (
            (aperture * spots).sum((2, 3), keepdim=True),
            model.sigma * aperture.sum((2, 3), keepdim=True).sqrt(),
        )
        return aperture / (torch.hypot(flux, 6 * flux_noise) + 1e-6)

    def draw_samples(self) -> Samples:
        scene = self.draw_scene()
        spots = scene * (self.kind == Kind.SPOTS)
        if self.has_context:
            scene, spots = self.draw_sequence(scene)
        target, signal = scene[:, :1], self.downsample_scene(scene)
        contrast = signal[:, :1].std((2, 3), keepdim=True).clamp(min=0.01)

        # What correlates the noise usually filters the signal too. Otherwise the signal would be
        # noise-free at high frequencies, and the network would depend on that.
        kernel, mask = self.draw_detector_response()
        is_filtered = self.is_correlated & self.draw_flag(0.75)
        filtered = torch.where(is_filtered, filter_planes(signal, kernel), signal)
        target = target + enlarge_bicubic((filtered - signal)[:, :1], self.scale)

        is_floored = self.draw_flag(0.12) & ~self.is_clean
        is_gaussian = (
            is_floored
            | (self.is_correlated & ~is_filtered)
            | (mask.amax((2, 3), keepdim=True) > 1)
            | self.draw_flag(0.08)
        )
        model = self.draw_noise_model(signal, contrast, is_gaussian)
        noise = self.draw_noise(signal.clamp(min=0) + model.background, model, kernel, mask)
        observed, target = self.clip_range(filtered + noise, target, model, is_floored)
        unclipped_noise = (noise * (observed == filtered + noise))[:, :1]
        kept_noise = blur_gaussian(unclipped_noise, LOCAL_MEAN_SIGMA) * LOCAL_MEAN_FRACTION
        kept_noise = kept_noise / (1 + self.has_context)  # adjacent planes reveal more of it
        target = target + enlarge_bicubic(kept_noise, self.scale)
        if self.scale > 1:
            low, high = GRAIN_NOISE_RATIOS
            noise_ratio = model.sigma / (measure_detail(filtered[:, :1], 8) + 1e-6)
            fraction = GRAIN_FRACTION * (
                (high / (noise_ratio + 1e-6)).log() / math.log(high / low)
            ).clamp(0, 1)
            target = target + enlarge_bicubic(fraction * unclipped_noise, self.scale)
        observed, target = self.add_defects(
            self.quantize_planes(observed, model), target, contrast + model.sigma
        )

        if self.has_context:  # near the ends of a stack, some planes are missing
            first, last = (self.draw_uniform(0, 9).floor() for _ in range(2))
            observed = torch.where(
                (self.offsets < -first) | (self.offsets > last), observed[:, :1], observed
            )
        sign = torch.where(self.draw_flag(0.06), -1, 1)  # inverted lookup tables
        relative_floor = 0.012 if self.scale == 1 else 0.008
        error_floor = (relative_floor * contrast) ** 2 + (0.09 * model.sigma) ** 2
        unmodeled_error = (
            UNMODELED_NOISE_FRACTIONS[self.scale]
            * unclipped_noise
            * torch.randn_like(unclipped_noise).sign()
        )
        return Samples(
            sign * observed,
            sign * target,
            error_floor,
            self.compute_flux_weights(spots, model),
            unmodeled_error + sign * kept_noise,
        )
