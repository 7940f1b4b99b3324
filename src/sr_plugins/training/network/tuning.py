"""Fine-tunes a network on a user's examples."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from sr_plugins.core.model_file import ModelFile
from sr_plugins.engine.backward.function import get_crop_multiple
from sr_plugins.models.architecture import Architecture
from sr_plugins.models.loading import create_model
from sr_plugins.models.network import NetworkModel
from sr_plugins.runtime.time_budget import TimeBudget
from sr_plugins.samples.examples import Example
from sr_plugins.training.network.pairs import (
    PairRecipe,
    PairTask,
    Planes,
    apply_dihedral_transform,
)
from sr_plugins.training.network.trainer import DivergedError, Trainer

RECIPE = PairRecipe(batch=16, learning_rate=5e-4, rms_from=0)

_MAX_EPOCHS = 400  # of the eight orientations together; beyond that, a network overfits
_FIRST_CHECKPOINT, _AVERAGE_DECAY = 32, 0.95
# Of the learning rate, and of the total change of the weights. Halving that change keeps most of
# what was learned, and a quarter of the error that noisy gradients have added.
_NOISY_TARGET_GAINS = 0.4, 0.5
_MIN_STEPS = 100  # for the learning rate to rise and fall


class Checkpoint(NamedTuple):
    file: ModelFile
    steps: int
    cut_short: bool  # whether the time ran out too early to judge the examples


class _ExampleTask(PairTask):
    def __init__(
        self, architecture: Architecture, examples: list[Example], learning_rate: float
    ) -> None:
        self.examples, self.graphs = examples, [architecture.get_graph(examples[0].scale)]
        areas = np.array([example.low[0].size for example in examples])
        self.probabilities, multiple = areas / areas.sum(), get_crop_multiple(self.graphs[0])
        side = min(RECIPE.crop, *(min(example.low.shape[1:]) for example in examples))
        crop = max(side // multiple, 1) * multiple
        batch = max(RECIPE.batch * RECIPE.crop**2 // crop**2, 1)
        steps = int(_MAX_EPOCHS * areas.sum() / (batch * crop**2))
        steps = min(max(steps, 1), RECIPE.steps or steps + 1)
        self.recipe = replace(
            RECIPE, crop=crop, batch=batch, steps=steps, learning_rate=learning_rate
        )

    def draw_pair(self, scale: int, rng: np.random.Generator) -> tuple[Planes, Planes]:
        example = self.examples[rng.choice(len(self.examples), p=self.probabilities)]
        side, low, high = self.recipe.crop, example.low, example.high
        if len(low) > self.graphs[0].input.channels:
            channel = [rng.integers(len(low))]
            low, high = low[channel], high[channel]
        top, left = (int(rng.integers(max(n - side, 0) + 1)) for n in low.shape[1:])
        low = low[:, top : top + side, left : left + side]
        high = high[:, top * scale :, left * scale :][:, : side * scale, : side * scale]
        if (padding := np.array([(0, 0), *((0, side - n) for n in low.shape[1:])])).any():
            low = np.pad(low, padding, "symmetric")
            high = np.pad(high, padding * scale, constant_values=np.nan)
        index = int(rng.integers(8))
        return apply_dihedral_transform(low, index), apply_dihedral_transform(high, index)


def tune(
    start: ModelFile,
    examples: list[Example],
    seed: int,
    budget: TimeBudget,
    device: str = "cpu",
    has_noisy_targets: bool = False,
) -> Iterator[Checkpoint]:
    """Yield the weights each time the step count doubles, and at the end.

    On little data an early checkpoint is best. It is a moving average, since its learning rate has
    not fallen yet.
    """
    model = create_model(start)
    assert isinstance(model, NetworkModel)
    rate_gain, update_gain = _NOISY_TARGET_GAINS if has_noisy_targets else (1, 1)
    task = _ExampleTask(model.architecture, examples, rate_gain * RECIPE.learning_rate)
    trainer = Trainer(start.arrays, task, minutes=inf, seed=seed, device=device)
    averages = [stack.detach().clone() for stack in trainer.stacks]
    min_steps = min(_MIN_STEPS, task.recipe.steps or inf)
    seconds = max(budget.remaining_seconds, 1e-6)
    with suppress(DivergedError):  # the earlier checkpoints are still valid
        for _ in trainer.run():
            if trainer.step == 1:  # it loads or compiles kernels, which must not use up the budget
                trainer.seconds, trainer.minutes, timer = 0, seconds / 60, TimeBudget(seconds)
            for average, stack in zip(averages, trainer.stacks, strict=True):
                average.lerp_(stack.detach(), 1 - _AVERAGE_DECAY)
            budget.report_progress(min(trainer.progress, 1))
            has_doubled = trainer.step >= _FIRST_CHECKPOINT and trainer.step.bit_count() == 1
            # The caller's scoring of checkpoints also consumes the budget.
            is_last = trainer.progress >= 1 or timer.remaining_seconds < 0
            if has_doubled or is_last:
                arrays = trainer.get_arrays(averages if trainer.progress < 1 else None)
                for name, initial in start.arrays.items():
                    arrays[name] = arrays[name] + (1 - update_gain) * (initial - arrays[name])
                file = model.architecture.create_file(arrays, start.header.training)
                yield Checkpoint(file, trainer.step, is_last and trainer.step < min_steps)
            if is_last:
                return
