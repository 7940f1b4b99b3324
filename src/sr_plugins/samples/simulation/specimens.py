"""Rendered fluorescent specimens, as (count, 1, TILE_SIZE, TILE_SIZE) tiles before any optics."""

import itertools
import math

import torch
from torch import Tensor
from torch.nn import functional

from sr_plugins.samples.simulation.sampling import (
    TILE_SIZE,
    Sampler,
    blur_gaussian,
    normalize_peak,
    sample_planes,
)

LATTICE_SIZE = 64


def splat_points(rows: Tensor, columns: Tensor, intensity: Tensor) -> Tensor:
    """Bilinear splatting of (count, ...) points onto tiles, which wrap around."""
    rows, columns, intensity = rows.flatten(1), columns.flatten(1), intensity.flatten(1)
    tiles = torch.zeros(len(rows), TILE_SIZE**2)
    for row_offset, column_offset in itertools.product((0, 1), repeat=2):
        row, column = rows.floor() + row_offset, columns.floor() + column_offset
        weight = (1 - (rows - row).abs()) * (1 - (columns - column).abs())
        tiles.scatter_add_(
            1, row.long() % TILE_SIZE * TILE_SIZE + column.long() % TILE_SIZE, intensity * weight
        )
    return tiles.view(-1, 1, TILE_SIZE, TILE_SIZE)


def draw_spots(sampler: Sampler, max_count: int = 2000) -> Tensor:
    """Point sources with a median flux of 1."""
    rows, columns = torch.rand(2, sampler.count, 1, 1, max_count) * TILE_SIZE
    is_used = torch.arange(max_count) < sampler.draw_log_uniform(12, max_count)
    return splat_points(
        rows, columns, (torch.randn_like(rows) * sampler.draw_uniform(0, 0.8)).exp() * is_used
    )


def draw_curves(
    sampler: Sampler, curve_count: int, step_count: int, curvature: Tensor, length: Tensor
) -> Tensor:
    """Persistent random walks with a median intensity of 1 per step."""
    per_curve = (sampler.count, 1, curve_count, 1)
    heading = sampler.draw_uniform(0, 2 * math.pi) + torch.randn(
        per_curve
    ) * sampler.draw_log_uniform(0.08, 5)
    turns = functional.avg_pool2d(
        torch.randn(sampler.count, 1, curve_count, step_count + 16), (1, 17), 1
    )
    heading = heading + (turns * curvature).cumsum(3)
    rows, columns = (
        torch.rand(per_curve) * TILE_SIZE + 0.7 * step.cumsum(3)
        for step in (heading.sin(), heading.cos())
    )
    is_used = torch.arange(curve_count)[:, None] < sampler.draw_log_uniform(
        curve_count / 16, curve_count
    )
    is_used = is_used & (torch.arange(step_count) < length * (0.1 + torch.rand(per_curve) ** 2))
    log_intensity = torch.randn(per_curve) * sampler.draw_uniform(0.1, 0.8) + turns.flip(
        3
    ) * sampler.draw_uniform(0, 2)
    return splat_points(rows, columns, log_intensity.exp() * is_used)


def draw_filaments(sampler: Sampler) -> Tensor:
    """Stress fibers, microtubules and neurites: a thin layer, and a thick or defocused one."""
    curvature = sampler.draw_log_uniform(0.004, 0.25)
    thin, thick = (
        draw_curves(sampler, count, 400, curvature, sampler.draw_log_uniform(60, 800))
        for count in (384, 128)
    )
    thick = normalize_peak(blur_gaussian(thick, sampler.draw_log_uniform(0.8, 4)))
    return normalize_peak(blur_gaussian(thin, 0.5)) + thick * sampler.draw_optional(0.7, 0.2, 1.5)


def draw_tubules(sampler: Sampler) -> Tensor:
    """Mitochondria and bacteria: short and thick, with an intensity that saturates."""
    curves = draw_curves(
        sampler, 2048, 80, sampler.draw_log_uniform(0.08, 0.7), sampler.draw_log_uniform(6, 100)
    )
    width = sampler.draw_log_uniform(0.6, 2.2)
    tubules = (
        blur_gaussian(curves, width).clamp(min=0) * width * sampler.draw_log_uniform(0.5, 4)
    ).tanh() ** sampler.draw_uniform(1, 2.5)
    return normalize_peak(
        tubules
        * (sampler.draw_field(2, 10, is_fractal=True) * sampler.draw_uniform(0.1, 0.45)).exp()
    )


def draw_warped_grid(sampler: Sampler, amplitude: Tensor) -> tuple[Tensor, Tensor]:
    columns, rows = sampler.draw_rotated_grid(TILE_SIZE)
    columns, rows = (
        axis + amplitude * (sampler.draw_field(20, 50) + 0.15 * sampler.draw_field(4, 10))
        for axis in (columns, rows)
    )
    return columns, rows


def draw_striations(sampler: Sampler) -> Tensor:
    """Dense, nearly parallel fibers that the optics do not resolve one by one."""
    field = sampler.draw_field(1.5, 8, max_elongation=40, is_fractal=True)
    field = sample_planes(field, *draw_warped_grid(sampler, sampler.draw_log_uniform(1, 10)))
    return normalize_peak(functional.softplus(2 * field + sampler.draw_uniform(-2, 3)))


def draw_voronoi(sampler: Sampler, period: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the distances to the nearest two seeds of a jittered lattice, and a value per cell."""
    columns, rows = draw_warped_grid(sampler, sampler.draw_log_uniform(1, 7))
    columns, rows = columns / period / sampler.draw_log_uniform(1, 1.8), rows / period
    seeds = torch.rand(sampler.count, 3, LATTICE_SIZE**2)
    nearest, second, value = (
        torch.full_like(rows, 9),
        torch.full_like(rows, 9),
        torch.zeros_like(rows),
    )
    for row_offset, column_offset in itertools.product((-1, 0, 1), repeat=2):
        row, column = rows.floor() + row_offset, columns.floor() + column_offset
        index = (
            (row.long() % LATTICE_SIZE * LATTICE_SIZE + column.long() % LATTICE_SIZE)
            .flatten(2)
            .expand(-1, 3, -1)
        )
        seed_row, seed_column, seed_value = (
            seeds.gather(2, index).unflatten(2, rows.shape[2:]).split(1, 1)
        )
        distance = torch.hypot(
            row + 0.1 + 0.8 * seed_row - rows, column + 0.1 + 0.8 * seed_column - columns
        )
        value = torch.where(distance < nearest, seed_value, value)
        nearest, second = nearest.minimum(distance), second.minimum(nearest.maximum(distance))
    return nearest * period, second * period, value


def draw_membranes(sampler: Sampler) -> Tensor:
    """Epithelia, plant tissue and reticula."""
    nearest, second, value = draw_voronoi(sampler, sampler.draw_log_uniform(7, 60))
    width = sampler.draw_log_uniform(1, 4) * (0.3 * sampler.draw_field(4, 15)).exp()
    walls = (1 + ((second - nearest) / width) ** 2) ** -sampler.draw_uniform(0.7, 3)
    walls = (
        walls * (sampler.draw_field(3, 20, is_fractal=True) * sampler.draw_uniform(0.15, 0.6)).exp()
    )
    return normalize_peak(walls + value**2 * sampler.draw_optional(0.6, 0.05, 0.7))


def draw_nuclei(sampler: Sampler) -> Tensor:
    """Nuclei with chromatin, chromocenters and nucleoli. The small, hollow ones are vesicles."""
    period = sampler.draw_log_uniform(9, 130)
    nearest, second, value = draw_voronoi(sampler, period)
    depth = (
        period * sampler.draw_uniform(0.2, 0.45) * (0.7 + 0.6 * (value * 97).frac()) - nearest
    ).minimum((second - nearest) / 2 - 0.5)
    inside = (depth / sampler.draw_log_uniform(0.3, 1.5)).sigmoid()
    texture = (sampler.draw_field(1.5, 8, is_fractal=True) * sampler.draw_uniform(0.05, 0.35)).exp()
    foci = ((sampler.draw_field(1.2, 4) - sampler.draw_uniform(1.2, 2.3)) * 4).sigmoid()
    nucleoli = ((sampler.draw_field(3, 7) - 1.5) * 5).sigmoid() * sampler.draw_optional(
        0.4, 0.3, 0.8
    )
    rim = (-((depth / sampler.draw_log_uniform(1, 3)) ** 2)).exp() * sampler.draw_optional(
        0.35, 0.3, 6
    )
    brightness = (value < sampler.draw_uniform(0.25, 1.2)) * (0.3 + (value * 31).frac())
    return normalize_peak(
        brightness
        * texture
        * (inside * (1 + foci * sampler.draw_optional(0.65, 0.3, 2)) * (1 - nucleoli) + rim)
    )


def add_fine_texture(tiles: Tensor) -> Tensor:
    """Modulate some tiles by grain or fibers near the resolution limit, as in real tissue.

    Without it, the network learns that dense, faint structure is always noise.
    """
    sampler = Sampler(len(tiles))
    grain, fibers = sampler.draw_field(0.6, 2), sampler.draw_field(0.6, 2, max_elongation=15)
    field = sampler.draw_choice((0.5, grain), (0.5, fibers))
    return tiles * (field * sampler.draw_optional(0.6, 0.05, 0.45)).exp()


def draw_specimens(count: int) -> Tensor:
    """Draw `count` tiles of each structure, inside cell bodies and mixed with other structures."""
    structures = (
        draw_filaments,
        draw_filaments,
        draw_striations,
        draw_tubules,
        draw_tubules,
        draw_membranes,
        draw_nuclei,
        draw_nuclei,
    )
    tiles = torch.cat([draw_structure(Sampler(count)) for draw_structure in structures])
    sampler = Sampler(len(tiles))
    tiles = tiles + tiles[torch.randperm(len(tiles))] * sampler.draw_optional(0.4, 0.1, 1)
    tiles = tiles + normalize_peak(
        blur_gaussian(draw_spots(sampler), sampler.draw_log_uniform(0.5, 2))
    ) * sampler.draw_optional(0.35, 0.3, 4)
    level = sampler.draw_field(12, 45) + sampler.draw_field(
        10, 30, is_fractal=True
    ) * sampler.draw_log_uniform(0.01, 0.15)
    level = (level + sampler.draw_uniform(-0.5, 1.5)) * sampler.draw_log_uniform(3, 60)
    body, cortex = level.sigmoid(), (-0.5 * level**2).exp() * sampler.draw_optional(0.3, 0.1, 0.8)
    cytoplasm = (sampler.draw_field(3, 30, is_fractal=True) * sampler.draw_uniform(0.1, 0.6)).exp()
    tiles = tiles * (sampler.draw_field(10, 40) * sampler.draw_uniform(0, 0.6)).exp()
    tiles = tiles * body.lerp(torch.ones_like(body), sampler.draw_optional(0.5, 0.05, 1))
    return normalize_peak(
        tiles + cytoplasm * (cortex + body * sampler.draw_optional(0.65, 0.015, 0.4))
    )


def draw_flat_regions(count: int) -> Tensor:
    """Draw empty fields, gradients and steps, where any structure in the result is an artifact."""
    sampler = Sampler(count)
    steps = (sampler.draw_field(25, 60) * 50).sigmoid() * sampler.draw_optional(0.4, 0.1, 0.9)
    return (1 - steps) * (sampler.draw_field(30, 60) * sampler.draw_optional(0.5, 0.02, 0.4)).exp()


def convert_to_emitters(pictures: Tensor) -> Tensor:
    """Photographs with the sparse highlights of fluorescence."""
    sampler = Sampler(len(pictures))
    emitters = torch.where(sampler.draw_flag(0.35), 1 - pictures, pictures)
    emitters = normalize_peak(
        emitters - emitters.amin((2, 3), keepdim=True)
    ) ** sampler.draw_log_uniform(1, 5)
    return normalize_peak(
        emitters * ((sampler.draw_field(10, 40) + sampler.draw_uniform(-0.5, 2.5)) * 5).sigmoid()
    )
