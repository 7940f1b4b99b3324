"""Photographs, and rendered text, line art and facades."""

import math
import string
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional

from sr_plugins.core.adaptors import LUMA
from sr_plugins.samples.simulation.sampling import TILE_SIZE, Sampler, blur_gaussian, sample_planes

SUPERSAMPLING = 2


def convert_to_luma(color: Tensor) -> Tensor:
    return torch.einsum("ncyx,c->nyx", color.float(), torch.tensor(LUMA.tolist()))[:, None]


def cut_photograph(image: NDArray[np.uint8]) -> Tensor:
    """Cut (channels, y, x) into color tiles. A smaller image is mirrored up to TILE_SIZE."""
    padding = [(0, 0), *((0, max(TILE_SIZE - size, 0)) for size in image.shape[1:])]
    color = torch.from_numpy(np.pad(image, padding, "symmetric")).expand(3, -1, -1)
    tiles = color.unfold(1, TILE_SIZE, TILE_SIZE).unfold(2, TILE_SIZE, TILE_SIZE)
    return tiles.flatten(1, 2).transpose(0, 1)


def render_graphics(count: int, seed: int, fonts: Sequence[Path]) -> Tensor:
    """Render text, boxes and lines in 0..1, as in scans, screenshots and scale bars."""
    rng = np.random.default_rng(seed)
    letters, tiles = (
        list(
            3 * string.ascii_lowercase
            + string.ascii_uppercase
            + string.digits
            + ".,:-()"
            + 18 * " "
        ),
        [],
    )
    for _ in range(count):
        factor, background = (
            int(rng.integers(1, 3)),
            int(rng.choice([255, 255, 0, rng.integers(256)])),
        )
        side = factor * TILE_SIZE
        image = Image.new("L", (side, side), background)
        canvas = ImageDraw.Draw(image)
        canvas.fontmode = "1" if rng.random() < 0.2 else "L"
        for _ in range(rng.integers(20)):
            corners, level, width = (
                rng.integers(-20, side + 20, (2, 2)),
                int(rng.integers(256)),
                int(rng.integers(1, 4 * factor + 1)),
            )
            if rng.random() < 0.4:
                canvas.line(corners.ravel().tolist(), level, width)
            else:
                draw_shape = canvas.rectangle if rng.random() < 0.6 else canvas.ellipse
                draw_shape(
                    np.sort(corners, 0).ravel().tolist(),
                    level if rng.random() < 0.6 else None,
                    level,
                    width,
                )
        size = int(factor * np.exp(rng.uniform(np.log(10), np.log(60))))
        font = (
            ImageFont.truetype(fonts[int(rng.integers(len(fonts)))], size)
            if fonts
            else ImageFont.load_default(size)
        )
        for top in range(0, side * (rng.random() < 0.75), int(size * rng.uniform(1.1, 2.5))):
            canvas.text(
                (-5, top),
                "".join(rng.choice(letters, 2 * side // size)),
                255 * (background < 128),
                font,
            )
        tiles.append(np.array(image.reduce(factor)))
    return torch.as_tensor(np.stack(tiles))[:, None] / 255


def draw_perspective_grid(sampler: Sampler) -> tuple[Tensor, Tensor]:
    """Draw the coordinates of a slanted or curved surface, in units of about one pixel."""
    axis = (torch.arange(SUPERSAMPLING * TILE_SIZE) + 0.5) / SUPERSAMPLING - TILE_SIZE / 2
    x, y = axis, axis[:, None]
    angle = torch.where(
        sampler.draw_flag(0.5), sampler.draw_uniform(-0.15, 0.15), sampler.draw_uniform(0, math.pi)
    )
    other_angle = angle + sampler.draw_uniform(-0.8, 0.8) * sampler.draw_uniform(0, 1)
    depth = (
        1 + (x * sampler.draw_uniform(-0.5, 0.5) + y * sampler.draw_uniform(-0.5, 0.5)) / TILE_SIZE
    )
    u, v = (
        (x * angle.cos() + y * angle.sin()) / depth,
        (y * other_angle.cos() - x * other_angle.sin()) / depth,
    )
    v = v + u**2 * sampler.draw_optional(0.25, 2e-4, 4e-3)
    is_swapped = sampler.draw_flag(0.5)
    return torch.where(is_swapped, v, u), torch.where(is_swapped, u, v)


def draw_facades(photographs: Tensor, graphics: Tensor, count: int) -> Tensor:
    """Gratings, windows, repeated patches and text in perspective, as color tiles in 0..1."""
    sampler = Sampler(count)

    def draw_photographs() -> Tensor:
        return photographs[torch.randint(len(photographs), (count,))] / 255

    def draw_material() -> Tensor:
        """A color with some of a photograph's shading and texture."""
        texture = functional.interpolate(
            draw_photographs(), scale_factor=SUPERSAMPLING, mode="bilinear"
        )
        color = sampler.draw_uniform(0, 1) + torch.randn(count, 3, 1, 1) * sampler.draw_log_uniform(
            0.01, 0.15
        )
        return texture.lerp(color, 1 - sampler.draw_log_uniform(0.04, 0.7))

    def draw_bars(position: Tensor, period: Tensor, phase: Tensor | float, duty: Tensor) -> Tensor:
        distance = ((position / period + phase) % 1 - 0.5).abs()
        return ((duty / 2 - distance) * period * 1.5 + 0.5).clamp(0, 1)

    canvas = functional.interpolate(draw_photographs(), scale_factor=SUPERSAMPLING, mode="bicubic")
    for layer_index in range(2):
        u, v = draw_perspective_grid(sampler)
        u_period = sampler.draw_log_uniform(5, 48)
        v_period = (u_period * sampler.draw_log_uniform(0.4, 3)).clamp(min=4.5)
        cell_value = (
            ((u / u_period).floor() * 13.7 + (v / v_period).floor() * 71.3).sin().mul(411.1).frac()
        )
        layer = draw_material() * (1 + cell_value * sampler.draw_optional(0.5, 0.05, 0.6))
        zoom = sampler.draw_uniform(1, 2)
        patch_u, patch_v = (
            (axis % period) * zoom + sampler.draw_uniform(-100, 20)
            for axis, period in ((u, u_period), (v, v_period))
        )
        layer = torch.where(
            sampler.draw_flag(0.35),
            sample_planes(draw_photographs(), patch_u, patch_v, mode="bilinear"),
            layer,
        )
        frame = draw_material()
        for position, period, probability in ((u, u_period, 0.9), (v, v_period, 0.6)):
            is_present, duty = sampler.draw_flag(probability), sampler.draw_uniform(0.08, 0.6)
            division = sampler.draw_uniform(1, 4).floor().minimum((period / 5).floor().clamp(min=1))
            shadow = draw_bars(
                position,
                period / division,
                sampler.draw_uniform(0, 1),
                sampler.draw_uniform(0.08, 0.4),
            )
            layer = layer * (1 - shadow * is_present * sampler.draw_optional(0.6, 0.2, 0.9))
            layer = layer.lerp(
                frame * sampler.draw_uniform(0.7, 1.1),
                draw_bars(position, period, 0.5, duty) * is_present,
            )
        text = sample_planes(graphics[torch.randint(len(graphics), (count,))], u, v)
        layer = torch.where(sampler.draw_flag(0.1), draw_material().lerp(frame, text), layer)
        edge = (
            u - sampler.draw_uniform(-60, 60) if layer_index else v + sampler.draw_uniform(30, 250)
        )
        canvas = canvas.lerp(layer, (edge * 1.5).clamp(0, 1))
    # Lenses blur in linear light.
    canvas = blur_gaussian(canvas.clamp(0, 1) ** 2.2, sampler.draw_log_uniform(0.3, 1.3)).clamp(
        min=0
    ) ** (1 / 2.2)
    tiles = functional.interpolate(
        canvas, size=(TILE_SIZE, TILE_SIZE), mode="bicubic", antialias=True
    )
    return (
        tiles + torch.randn(count, 1, TILE_SIZE, TILE_SIZE) * sampler.draw_log_uniform(0.001, 0.008)
    ).clamp(0, 1)
