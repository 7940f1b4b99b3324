"""Thousands of input pixels that one core trains on in a second, in whole steps.

python benchmarks/network_training.py
"""

from functools import partial
from itertools import islice

import torch
from skimage import data
from timing import time_in_turns

import sr_plugins
from sr_plugins.models.mcan import VARIANTS
from sr_plugins.runtime import threads
from sr_plugins.training.mcan.batches import McanTask
from sr_plugins.training.mcan.recipes import RECIPES
from sr_plugins.training.network.trainer import Trainer

_DEVICES = {"the engine": "cpu", "PyTorch": "cpu:0"}


def train_each_scale(trainer: Trainer) -> None:
    list(islice(trainer.run(), len(trainer.task.graphs)))


def main() -> None:
    torch.set_num_threads(1)
    recipe = RECIPES["quick"]
    for name in "mcan-t", "mcan-s", "mcan-m", "mcan":
        task = McanTask(VARIANTS[name], [data.astronaut().transpose(2, 0, 1)], [], recipe)
        arrays, runs = sr_plugins.get(name).model.file.arrays, {}
        for label, device in _DEVICES.items():
            runs[label] = partial(
                train_each_scale, Trainer(arrays, task, minutes=60, device=device)
            )
            runs[label]()
        pixel_count = len(task.graphs) * recipe.batch * recipe.crop**2
        rates = (f"{k} {pixel_count / t / 1000:.0f}" for k, t in time_in_turns(runs, 5).items())
        print(name, *rates, sep=" | ")


if __name__ == "__main__":
    with threads.limit_threads(1):
        main()
