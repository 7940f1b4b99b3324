"""Train the shipped MCANs: `python -m sr_plugins.training.mcan --help`."""

import argparse

import numpy as np
import torch

from sr_plugins.core.model_file import ModelFile
from sr_plugins.errors import InputError
from sr_plugins.models.mcan import VARIANTS, Mcan
from sr_plugins.models.mcan.module import MCAN
from sr_plugins.samples import corpus
from sr_plugins.training.arguments import make_range_parser
from sr_plugins.training.mcan import initialization
from sr_plugins.training.mcan.batches import McanTask
from sr_plugins.training.mcan.facades import render_facades
from sr_plugins.training.mcan.recipes import RECIPES
from sr_plugins.training.network import command

_FACADES_PER_PHOTOGRAPH = 4  # times their fraction, so that each is drawn a quarter as often


def _create_parser() -> argparse.ArgumentParser:
    parser = command.create_parser("sr_plugins.training.mcan")
    add = parser.add_argument
    add("variant", choices=VARIANTS)
    add("--recipe", choices=RECIPES, default="quick")
    add("--no-mim", dest="mim", action="store_false", help="ablate the matrix in matrix")
    add("--no-eff", dest="eff", action="store_false", help="ablate the edge feature fusion")
    for setting in "rms-from", "chroma", "facades":
        add(f"--{setting}", type=make_range_parser(float, 0, 1), help="overrides the recipe")
    return parser


def _train(options: argparse.Namespace) -> None:
    if not options.photographs:
        raise InputError("An MCAN needs --photographs.")
    start = command.read_start_file(options.start or options.variant, Mcan.name)
    network = MCAN(options.variant, mim=options.mim, eff=options.eff)
    photographs = corpus.read_photographs(options.photographs)
    micrographs = corpus.read_micrographs(options.micrographs)
    recipe = command.override_recipe(RECIPES[options.recipe], options)
    facade_count = round(_FACADES_PER_PHOTOGRAPH * recipe.facades * len(photographs))
    facades = render_facades(photographs, facade_count, options.seed, torch.device(options.device))
    task = McanTask(network.architecture, photographs, micrographs, recipe, facades)
    task.worker_count = 0 if options.device.startswith("cpu") else options.threads - 1
    _initialize(network, start, task, options.seed)
    counts = f"{len(task.photographs)} photographs and {len(task.micrographs)} micrographs"
    gains = initialization.GAINS if task.recipe.near_identity else None
    arrays = network.get_arrays()
    directories = [*options.photographs, *options.micrographs]
    command.train_and_save(
        options, network.architecture, start, arrays, task, directories, counts, gains
    )


def _initialize(network: MCAN, start: ModelFile | None, task: McanTask, seed: int) -> None:
    if task.recipe.near_identity:
        initialization.initialize_near_identity(network)
    if start:
        trained = MCAN(Mcan(**start.header.settings)).load_arrays(start.arrays)
        initialization.widen_network(network, trained)
        if network.architecture.fast_sigmoid and not trained.architecture.fast_sigmoid:
            rng, count = np.random.default_rng(seed), 64 // task.recipe.batch + 1
            crops = np.concatenate([task.draw_batch(task.graphs[0], rng)[0] for _ in range(count)])
            initialization.match_gates(network, trained, torch.from_numpy(crops))


if __name__ == "__main__":
    command.run_command(_create_parser(), _train)
