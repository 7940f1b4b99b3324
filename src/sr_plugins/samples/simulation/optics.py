"""The specimen as the optics project it, in one plane or in a sequence of five."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from sr_plugins.models.restore import CONTEXT_OFFSETS
from sr_plugins.samples.simulation.atlas import Atlas, Kind
from sr_plugins.samples.simulation.sampling import (
    TILE_SIZE,
    Sampler,
    blur_gaussian,
    build_bicubic_matrix,
    sample_planes,
)

KIND_PROBABILITIES = {  # by scale, in the order of Kind
    1: (0.15, 0.02, 0.01, 0.00, 0.00, 0.27, 0.12, 0.35, 0.055, 0.025),
    2: (0.31, 0.03, 0.02, 0.12, 0.00, 0.15, 0.07, 0.25, 0.035, 0.015),
    3: (0.37, 0.03, 0.03, 0.13, 0.07, 0.11, 0.05, 0.18, 0.02, 0.01),
    4: (0.41, 0.03, 0.03, 0.12, 0.09, 0.09, 0.04, 0.16, 0.02, 0.01),
}
CLEAN_PICTURE_PROBABILITIES = {1: 0.15, 2: 0.65, 3: 0.7, 4: 0.75}
# A plane cannot show whether correlated grain is noise or texture. Larger scales favor texture.
CORRELATION_PROBABILITIES = {1: 0.25, 2: 0.25, 3: 0.17, 4: 0.17}


class Optics(Sampler):
    """Draws `count` samples of one task. Construct a new one for each draw."""

    def __init__(self, atlas: Atlas, size: int, scale: int, count: int, has_context: bool) -> None:
        super().__init__(count)
        self.atlas, self.size, self.scale, self.has_context = atlas, size, scale, has_context
        probabilities = dict(
            zip(Kind, KIND_PROBABILITIES[1 if has_context else scale], strict=True)
        )
        self.tile_index = atlas.draw_indices(probabilities, count)
        self.kind = atlas.kinds[self.tile_index].view(self.shape)
        self.is_picture = self.kind <= Kind.FACADE
        clean_probability = CLEAN_PICTURE_PROBABILITIES[1 if has_context else scale]
        self.is_clean = self.draw_flag(torch.where(self.is_picture, clean_probability, 0.05))
        self.is_clean |= (self.kind == Kind.NATIVE_MICROGRAPH) | (self.kind == Kind.TEXTURE)
        weight = torch.where(self.is_picture, 0.4, 1)
        self.is_correlated = self.draw_flag(CORRELATION_PROBABILITIES[scale] * weight)
        self.is_correlated &= ~self.is_clean
        self.offsets = torch.tensor([0.0, *CONTEXT_OFFSETS]).view(1, -1, 1, 1)

    def draw_crops(self, is_resampled: Tensor) -> Tensor:
        """Draw rotated and magnified crops where `is_resampled`, and exact ones elsewhere."""
        side = self.size * self.scale
        axis, margin = torch.arange(side) - (side - 1) / 2, abs(TILE_SIZE - side) // 2
        columns, rows = (
            (
                self.draw_uniform(-margin, margin + 1).floor()
                + torch.where(self.draw_flag(0.5), line, -line)
            ).expand(-1, 1, side, side)
            for line in (axis, axis[:, None])
        )
        is_transposed = self.draw_flag(0.5)
        exact = torch.where(is_transposed, rows, columns), torch.where(is_transposed, columns, rows)
        zoom = 0.75 * 3 ** (self.draw_uniform(0, 1) ** 2)
        zoom = zoom * self.scale ** self.draw_uniform(-0.7, 0.8).clamp(min=0)
        rotated = (
            line / zoom + self.draw_uniform(-90, 90) for line in self.draw_rotated_grid(side)
        )
        return sample_planes(
            self.atlas.tiles[self.tile_index],
            *(torch.where(is_resampled, *pair) for pair in zip(rotated, exact, strict=True)),
        )

    def draw_scene(self) -> Tensor:
        """Draw the blurred specimen. The target has the same blur, so nothing is deconvolved."""
        kind, is_spots = self.kind, self.kind == Kind.SPOTS
        scene = self.draw_crops(
            (kind >= Kind.DENOISED_MICROGRAPH) & ~is_spots & self.draw_flag(0.7)
        )
        blur_probability = (
            torch.tensor([0.08, 0.25, 0.08, 0, 0.1, 0.2, 0.85, 1, 1, 1])[kind]
            + 0.3 * self.is_correlated
        )
        blur = (
            self.draw_log_uniform(0.4, 1.2)
            * (1 + self.draw_optional(0.2, 0.3, 2))
            * self.scale ** self.draw_uniform(-0.3, 1.3).clamp(0, 1)
        )
        blur = torch.where(
            is_spots,
            self.draw_log_uniform(0.7, 2.8)
            * self.scale ** self.draw_uniform(0.3, 1.5).clamp(max=1),
            blur,
        )
        blur = blur * self.draw_flag(blur_probability)
        scene = blur_gaussian(scene, blur) * torch.where(
            is_spots, 2 * math.pi * blur**2, 1
        )  # spots have a median peak of 1
        haze_probability = torch.tensor([0, 0, 0, 0, 0, 0.2, 0.4, 0.6, 0.25, 0])[kind]
        haze = blur_gaussian(scene, blur.clamp(min=1) * self.draw_log_uniform(2, 12))
        return scene.lerp(haze, self.draw_uniform(0.1, 0.8) * self.draw_flag(haze_probability))

    def draw_smooth_fields(self, channel_count: int) -> Tensor:
        fields = []
        for knot_count in (3, 12):
            matrix = build_bicubic_matrix(knot_count, self.size * self.scale, self.kind.device)
            fields.append(
                matrix @ torch.randn(self.count, channel_count, knot_count, knot_count) @ matrix.T
            )
        return fields[0].lerp(fields[1], self.draw_uniform(0, 1) ** 2)

    def animate_scene(self, scene: Tensor, min_depth: float, max_depth: float) -> Tensor:
        """Return five planes of a stack, in which structures move, appear and disappear."""
        side, fields = scene.shape[-1], self.draw_smooth_fields(3)
        steps = (
            self.offsets
            + torch.randn(self.count, 5, 1, 1)
            * self.offsets.abs().sqrt()
            * self.draw_uniform(0, 1) ** 2
        )
        steps = steps * self.draw_optional(0.8, 0.05, 10) * self.scale
        axis = torch.arange(side) - (side - 1) / 2
        planes = sample_planes(
            scene, axis + steps * fields[:, :1], axis[:, None] + steps * fields[:, 1:2]
        ).view(self.count, 5, side, side)
        depth = self.draw_log_uniform(min_depth, max_depth)
        return (
            planes
            * (
                -0.5 * ((self.offsets - fields[:, 2:] * (0.7 * depth).clamp(min=1)) / depth) ** 2
            ).exp()
        )

    def draw_sequence(self, scene: Tensor) -> tuple[Tensor, Tensor]:
        """Draw repeated or changing planes, and the events that only the first one has."""
        contrast = scene.std((2, 3), keepdim=True).clamp(min=0.02)
        is_static = self.draw_flag(0.25)
        transient = self.animate_scene(
            (scene - scene.amin((2, 3), keepdim=True)).roll(1, 0), 0.25, 3
        )
        transient = transient * contrast / contrast.roll(1, 0) * self.draw_optional(0.5, 0.1, 2)
        planes = torch.where(is_static, scene, self.animate_scene(scene, 1.2, 60) + transient)
        is_unrelated = self.draw_flag(0.06) & (self.offsets != 0)
        planes = torch.where(
            is_unrelated,
            torch.cat([scene, scene.mT, scene.flip(2), scene.flip(3), scene.flip(2, 3)], 1),
            planes,
        )
        event_sigma = self.draw_log_uniform(0.8, 5) * self.scale
        is_event = torch.rand_like(planes) < self.draw_optional(0.45, 0.5, 8) / planes[0, 0].numel()
        events = (
            blur_gaussian(is_event * torch.randn_like(planes).mul(0.5).exp(), event_sigma)
            * 2
            * math.pi
            * event_sigma**2
        )
        events = events * contrast * self.draw_log_uniform(0.7, 10)
        flicker = torch.randn(self.count, 5, 1, 1) * self.draw_optional(0.4, 0.003, 0.1)
        return (planes + events) * (1 + flicker), events[:, :1]

    def downsample_scene(self, scene: Tensor) -> Tensor:
        """A camera bins its pixels; software shrinks with a bicubic kernel."""
        if self.scale == 1:
            return scene
        shrink = build_bicubic_matrix(self.size * self.scale, self.size, scene.device)
        is_binned = self.draw_flag(
            torch.where(self.is_picture, 0.25, torch.where(self.is_clean, 0.5, 0.85))
        )
        return torch.where(
            is_binned, functional.avg_pool2d(scene, self.scale), shrink @ scene @ shrink.T
        )
