"""From planes to a forest's samples (section 4.2)."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.errors import InputError
from sr_plugins.models.forest.patches import DIHEDRAL_COUNT, PATCH_SIZE, PatchGrid
from sr_plugins.models.forest.products import Floats, allocate_zeros, round_up_to_lanes
from sr_plugins.models.forest.stage import Coding
from sr_plugins.runtime.time_budget import TimeBudget
from sr_plugins.training.forest.recipes import Recipe

Pair = tuple[Floats, Floats]  # an estimate of a high-resolution plane, and the truth

_RETAINED_ENERGY = 0.999
_PCA_PIXELS = 12_000_000  # in the windows from which the principal components are computed


def fit_coding(
    pairs: Sequence[Pair], scale: int, stage: int, recipe: Recipe, rng: np.random.Generator
) -> Coding:
    """Compute the uncentered PCA of the filters' responses, and of the missing detail."""
    # Only the results of earlier stages have detail finer than a low-resolution pixel.
    filters, pixels = _build_filters(scale, gap=1 if stage else scale), (PATCH_SIZE * scale) ** 2
    mean_removal = np.eye(len(filters), dtype=np.float32) - np.float32(1 / len(filters))
    identity_coding = Coding(mean_removal, np.eye(pixels, dtype=np.float32), recipe.softness)
    count = min(_PCA_PIXELS // len(filters), recipe.patches)
    windows, details = draw_samples(pairs, identity_coding, count, recipe.turns, rng, TimeBudget())
    windows, details = windows[:, : len(filters)], details[:, :pixels]
    energies, directions = _compute_principal_components(
        filters.T @ (windows.T @ windows) @ filters
    )
    component_count = int(np.searchsorted(energies.cumsum(), _RETAINED_ENERGY * energies.sum())) + 1
    projection = filters @ directions[:, : min(component_count, recipe.most_features)]
    basis = _compute_principal_components(details.T @ details)[1][:, : _count_outputs(scale, stage)]
    return Coding(projection.astype(np.float32), basis.astype(np.float32), recipe.softness)


def draw_samples(
    pairs: Sequence[Pair],
    coding: Coding,
    count: int,
    turns: bool,
    rng: np.random.Generator,
    budget: TimeBudget,
) -> tuple[Floats, Floats]:
    """Return features and targets of up to `count` distinct patches, drawn uniformly.

    Their rows are zero-padded for `LinearForestRegressor.fit_in_place`.
    """
    x = allocate_zeros(count, round_up_to_lanes(coding.feature_count + 1))
    y = allocate_zeros(count, round_up_to_lanes(coding.basis.shape[1]))
    filled = 0
    for features, targets in _iterate_samples(
        pairs, coding, count, DIHEDRAL_COUNT if turns else 1, rng
    ):
        is_known = np.isfinite(targets[:, 0])
        rows = slice(filled, filled := filled + int(is_known.sum()))
        x[rows, : features.shape[1]] = features[is_known]
        y[rows, : targets.shape[1]] = targets[is_known]
        budget.report_progress(filled / count)
    if not filled:
        raise InputError(
            "There is too little to train on: every patch holds NaN. Fill the gaps, or pass "
            "other images."
        )
    return x[:filled], y[:filled]


def _iterate_samples(
    pairs: Sequence[Pair], coding: Coding, count: int, turns: int, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    sizes = np.cumsum([0, *(truth.size for _, truth in pairs)])
    for (estimate, truth), quota in zip(pairs, np.diff(sizes * count // sizes[-1]), strict=True):
        grid, residual = (
            PatchGrid(p, coding.scale, coding.margin) for p in (estimate, truth - estimate)
        )
        choices = len(grid) * turns
        indices = np.sort(rng.choice(choices, min(quota, choices), replace=False))
        corners = grid.get_corners(indices // turns)
        orientations = (
            (indices % turns).astype(np.uint16)
            if turns > 1
            else coding.find_orientations(grid, corners)
        )
        features, contrast = coding.extract_features(grid, corners, orientations)
        yield (
            features[:, : coding.feature_count],
            coding.encode(residual, corners, orientations) / contrast,
        )


def _count_outputs(scale: int, stage: int) -> int:
    """Return how many principal components the leaves predict. Later stages need fewer."""
    return 32 if scale == 2 else 48 if stage < 2 else 40


def _build_filters(scale: int, gap: int) -> NDArray[np.float64]:
    """Return first and second differences with taps `gap` apart, as (window pixels, filters)."""
    side = PATCH_SIZE * scale
    window = np.eye(side + 2 * gap)

    def shift_window(step: int) -> NDArray[np.float64]:
        return window[:, gap + step : gap + step + side]

    first = shift_window(gap - gap // 2) - shift_window(-(gap // 2))
    second = (shift_window(gap) + shift_window(-gap)) / 2 - shift_window(0)
    per_axis = [(np.kron(shift_window(0), f), np.kron(f, shift_window(0))) for f in (first, second)]
    return np.hstack([*per_axis[0], *per_axis[1]])


def _compute_principal_components(
    moments: NDArray[Any],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    energies, directions = np.linalg.eigh(moments.astype(np.float64))
    return energies[::-1].clip(0), directions[:, ::-1]
