"""From low and high planes to the stages of a forest model."""

import time
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np

from sr_plugins.core import resample
from sr_plugins.core.adaptors import LUMA
from sr_plugins.core.model import Plane
from sr_plugins.models.forest.estimator import LinearForestRegressor
from sr_plugins.models.forest.products import Floats
from sr_plugins.models.forest.stage import Coding, Stage
from sr_plugins.runtime.time_budget import TimeBudget
from sr_plugins.training.forest.recipes import Recipe
from sr_plugins.training.forest.sampling import Pair, draw_samples, fit_coding


def fit_stages(
    planes: Iterable[tuple[Plane, Plane]],
    scale: int,
    recipe: Recipe,
    rng: np.random.Generator,
    budget: TimeBudget,
) -> tuple[list[Stage], dict[str, Any]]:
    """Fit stages to normalized low and high planes. Also returns a record of the run.

    When the budget runs out, the forest is returned in its current state.
    """
    pairs, stages, runs = make_initial_pairs(planes, scale), list[Stage](), []
    for index in range(recipe.stages):
        stage_budget = budget.subdivide(index / recipe.stages, (index + 1) / recipe.stages)
        if stages and not _apply_stage(
            pairs, stages[-1], stage_budget.subdivide(0, 0.2), stage_budget
        ):
            break
        coding = fit_coding(pairs, scale, index, recipe, rng)
        x, y = draw_samples(
            pairs, coding, recipe.patches, recipe.turns, rng, stage_budget.subdivide(0.2, 0.3)
        )
        if index == recipe.stages - 1:
            pairs.clear()  # the fit needs their memory
        monitor = _FitMonitor(stage_budget.subdivide(0.3, 1))
        regressor = create_regressor(recipe, coding, int(rng.integers(2**31)))
        regressor.fit_in_place(x, y, coding.feature_count, coding.basis.shape[1], monitor)
        stages.append(create_stage(coding, regressor))
        runs.append({"patches": len(x), "steps": regressor.n_iter_, "cut_short": monitor.timed_out})
        del x, y
    cut_short = len(stages) < recipe.stages or any(run["cut_short"] for run in runs)
    return stages, {
        "scale": scale,
        "recipe": asdict(recipe),
        "stages": runs,
        "cut_short": cut_short,
    }


def make_initial_pairs(planes: Iterable[tuple[Plane, Plane]], scale: int) -> list[Pair]:
    return [
        (resample.upsample_bicubic(_convert_to_luma(low), scale), _convert_to_luma(high))
        for low, high in planes
    ]


def create_regressor(recipe: Recipe, coding: Coding, seed: int) -> LinearForestRegressor:
    # The targets' variance is averaged over a patch's pixels, though fewer outputs carry it.
    weight = len(coding.basis) / coding.basis.shape[1]
    return LinearForestRegressor(feature_weight=weight, random_state=seed, **recipe.regressor)


def create_stage(coding: Coding, regressor: LinearForestRegressor) -> Stage:
    return Stage(coding, regressor.centre_.astype(np.float32), regressor.forest_)


def _apply_stage(pairs: list[Pair], stage: Stage, progress: TimeBudget, limit: TimeBudget) -> bool:
    """Update the estimates with a stage. Return False if no time is left for the next stage."""
    for index, (estimate, truth) in enumerate(pairs):
        if limit.remaining_seconds < 0:
            break
        pairs[index] = stage.add_detail(estimate), truth
        progress.report_progress((index + 1) / len(pairs))
    return limit.remaining_seconds > 0


def _convert_to_luma(plane: Plane) -> Floats:
    return np.asarray(plane[0] if len(plane) == 1 else np.einsum("c,cyx->yx", LUMA, plane))


class _FitMonitor:
    """Reports a fit's progress, and stops it when another step would exceed the budget."""

    def __init__(self, budget: TimeBudget) -> None:
        self.budget, self.last_time, self.timed_out = budget, time.monotonic(), False

    def __call__(self, done: int, total: int) -> bool:
        self.budget.report_progress(done / total)
        previous_time, self.last_time = self.last_time, time.monotonic()
        # The first two steps include compilation, so they do not predict the next.
        step_seconds = self.last_time - previous_time if done > 2 else 0
        self.timed_out = done < total and self.budget.remaining_seconds < step_seconds
        return self.timed_out
