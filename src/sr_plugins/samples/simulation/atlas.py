"""The scenes that `restore` learns from, as one tensor of gray tiles on the default device."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from sr_plugins.core.model import Model
from sr_plugins.samples.simulation.pictures import (
    convert_to_luma,
    cut_photograph,
    draw_facades,
    render_graphics,
)
from sr_plugins.samples.simulation.sampling import TILE_SIZE, Sampler, measure_detail
from sr_plugins.samples.simulation.specimens import (
    add_fine_texture,
    convert_to_emitters,
    draw_flat_regions,
    draw_specimens,
    draw_spots,
)
from sr_plugins.samples.simulation.textures import draw_textures

ZOOMS = (1, 0.7, 0.5, 0.35)
DENOISED_FRACTION = 0.65  # the remainder keeps texture that the denoiser would erase
MAX_NATIVE_NOISE_RATIO = (
    0.26  # of a tile's noise to its detail; above it, a tile does not count as clean
)


class Kind(IntEnum):
    PHOTOGRAPH = 0
    GRAPHIC = 1
    FACADE = 2
    NATIVE_MICROGRAPH = 3  # unchanged, so its own grain is part of the target
    TEXTURE = 4
    DENOISED_MICROGRAPH = 5
    EMITTER = 6
    SPECIMEN = 7
    SPOTS = 8
    FLAT = 9


class Atlas(NamedTuple):
    tiles: Tensor  # (N, 1, TILE_SIZE, TILE_SIZE), about 0..1
    kinds: Tensor
    weights: Tensor  # sampling probabilities, which sum to 1 within each kind
    own_noise: Tensor  # the standard deviation of the noise that a tile had before denoising

    def draw_indices(self, probabilities: Mapping[Kind, float], count: int) -> Tensor:
        kind_probabilities = torch.tensor([probabilities.get(kind, 0.0) for kind in Kind])
        return torch.multinomial(
            kind_probabilities[self.kinds] * self.weights, count, replacement=True
        )


def cut_micrograph(image: NDArray[Any], max_tile_count: int) -> Tensor:
    """Cut a plane into overlapping tiles at each of ZOOMS, each scaled to its own range."""
    planes, tiles = torch.as_tensor(image.astype(np.float32))[None], []
    for zoom in ZOOMS:
        if zoom < 1 and zoom * min(planes.shape[1:]) < TILE_SIZE / 2:
            break
        zoomed = functional.interpolate(
            planes[None], scale_factor=zoom, mode="bicubic", antialias=True
        )[0]
        while min(zoomed.shape[1:]) < TILE_SIZE:
            axis = 1 + (zoomed.shape[2] < zoomed.shape[1])
            zoomed = torch.cat([zoomed, zoomed.flip(axis)], axis)
        candidates = (
            zoomed.unfold(1, TILE_SIZE, int(128 * zoom))
            .unfold(2, TILE_SIZE, int(128 * zoom))
            .flatten(0, 2)
        )
        tiles.append(
            candidates[torch.randperm(len(candidates))[: round(max_tile_count * zoom)], None]
        )
    stacked = torch.cat(tiles)
    smooth = functional.avg_pool2d(stacked, 4)
    floor, peak = smooth.amin((2, 3), keepdim=True), smooth.amax((2, 3), keepdim=True)
    return (stacked - floor) / (peak - floor + 1e-6)


class AtlasBuilder:
    """Each `build_atlas` renders new scenes, and draws another subset of the photographs.

    `micrograph_sets` holds the planes of each source, so that a large one does not dominate.
    `denoiser` cleans them. `rendered_count` scales the size of an atlas.
    """

    def __init__(
        self,
        photographs: Sequence[NDArray[np.uint8]],
        micrograph_sets: Sequence[Sequence[NDArray[Any]]],
        denoiser: Model,
        fonts: Sequence[Path],
        rendered_count: int,
    ) -> None:
        self.fonts, self.rendered_count = fonts, rendered_count
        self.photographs = torch.cat([*map(cut_photograph, photographs)]).to(
            torch.get_default_device()
        )
        cut = partial(cut_micrograph, max_tile_count=min(2 + rendered_count // 32, 12))
        groups = [torch.cat([*map(cut, planes)]) for planes in micrograph_sets]
        self.native = torch.cat(groups)
        self.source_sizes = torch.tensor(
            [len(group) for group in groups for _ in range(len(group))]
        )
        denoised = [denoiser.upscale(tile, 1) for tile in self.native.cpu().numpy()]
        self.denoised = torch.as_tensor(np.stack(denoised))

    def build_atlas(self) -> Atlas:
        count = self.rendered_count
        color = self.photographs[torch.randperm(len(self.photographs))[: 16 * count]]
        graphics = render_graphics(count, int(torch.randint(1 << 31, ())), self.fonts)
        photographs = torch.cat([color, convert_to_luma(color)], 1).flatten(0, 1)[:, None] / 255
        own_noise = (self.native - self.denoised).std((1, 2, 3))
        detail = measure_detail(self.denoised, 16).flatten()
        noise_ratio = own_noise / (detail + 1e-6)
        balance = self.source_sizes**-0.6 * (detail > 0.01)
        groups: dict[
            Kind, tuple[Tensor, Tensor | int, Tensor | int]
        ] = {  # tiles, weights, own noise
            Kind.PHOTOGRAPH: (photographs, 1, 0),
            Kind.GRAPHIC: (graphics, 1, 0),
            Kind.FACADE: (convert_to_luma(draw_facades(color, graphics, count)), 1, 0),
            Kind.NATIVE_MICROGRAPH: (
                self.native,
                balance * (noise_ratio < MAX_NATIVE_NOISE_RATIO) + 1e-12,
                0,
            ),
            Kind.TEXTURE: (draw_textures(4 * count), 1, 0),
            Kind.DENOISED_MICROGRAPH: (
                add_fine_texture(self.native.lerp(self.denoised, DENOISED_FRACTION)),
                balance / noise_ratio.clamp(0.15, 3) ** 1.5,
                own_noise,
            ),
            Kind.EMITTER: (
                convert_to_emitters(photographs[torch.randint(len(photographs), (4 * count,))]),
                1,
                0,
            ),
            Kind.SPECIMEN: (add_fine_texture(draw_specimens(count)), 1, 0),
            Kind.SPOTS: (draw_spots(Sampler(2 * count), 1000), 1, 0),
            Kind.FLAT: (draw_flat_regions(count), 1, 0),
        }
        columns = []
        for kind, (tiles, weights, noise) in groups.items():
            ones = torch.ones(len(tiles))
            columns.append(
                (
                    tiles,
                    ones.long() * int(kind),
                    ones * weights / (ones * weights).sum(),
                    ones * noise,
                )
            )
        return Atlas(*(torch.cat(column) for column in zip(*columns, strict=True)))
