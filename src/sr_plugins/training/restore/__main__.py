"""Train the shipped `restore`: `python -m sr_plugins.training.restore --help`."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from sr_plugins import registry
from sr_plugins.core.model_file import ModelFile
from sr_plugins.engine.weights import Arrays
from sr_plugins.errors import InputError
from sr_plugins.models.module import NetworkModule
from sr_plugins.models.restore import Restore
from sr_plugins.samples import corpus
from sr_plugins.samples.simulation.atlas import AtlasBuilder
from sr_plugins.training.network import command
from sr_plugins.training.restore.depth_task import DEPTH_RECIPE, DepthTask
from sr_plugins.training.restore.task import CPU_RECIPE, GPU_RECIPE, RestoreTask

_DEPTH_WIDTHS = 24, 24, 48


def _train(options: argparse.Namespace) -> None:
    start = command.read_start_file(options.start or Restore.name, Restore.name)
    architecture = Restore(**start.header.settings) if start else Restore(texture_scales=(3, 4))
    if options.volumes:
        _train_depth(options, architecture, start)
        return
    is_cpu = torch.device(options.device).type == "cpu"
    recipe = command.override_recipe(CPU_RECIPE if is_cpu else GPU_RECIPE, options)
    if not (options.photographs and options.micrographs) or recipe.crop % 16:
        raise InputError(
            "restore needs --photographs, --micrographs, and a --crop that is a multiple of 16."
        )
    photographs = corpus.read_photographs(options.photographs)
    micrograph_sets = [corpus.read_micrographs([path]) for path in options.micrographs]
    denoiser = registry.get(Restore.name, device=options.device).model
    with torch.device(options.device):
        rendered_count = min(3 * recipe.batch, 384)
        builder = AtlasBuilder(
            photographs, micrograph_sets, denoiser, options.fonts, rendered_count
        )
    task = RestoreTask(architecture, builder, recipe)
    counts = f"{len(photographs)} photographs and {sum(map(len, micrograph_sets))} micrographs"
    arrays = start.arrays if start else _initialize_arrays(architecture)
    directories = [*options.photographs, *options.micrographs]
    command.train_and_save(options, architecture, start, arrays, task, directories, counts)


def _train_depth(
    options: argparse.Namespace, architecture: Restore, start: ModelFile | None
) -> None:
    if options.photographs or options.micrographs or start is None:
        raise InputError(
            "--volumes trains only the depth network of existing weights. It takes no "
            "--photographs or --micrographs, and no --start of 'nothing'."
        )
    architecture = replace(architecture, depth_widths=architecture.depth_widths or _DEPTH_WIDTHS)
    volumes = corpus.read_volumes(options.volumes)
    task = DepthTask(architecture, volumes, command.override_recipe(DEPTH_RECIPE, options))
    arrays = {**_initialize_arrays(architecture), **start.arrays}
    counts = f"{len(volumes)} volumes"
    command.train_and_save(options, architecture, start, arrays, task, options.volumes, counts)


def _initialize_arrays(architecture: Restore) -> Arrays:
    """Start near bicubic, with small heads."""
    arrays = NetworkModule(architecture).get_arrays()
    return {name: array * (0.03 if "_x" in name else 1) for name, array in arrays.items()}


if __name__ == "__main__":
    parser = command.create_parser("sr_plugins.training.restore")
    parser.add_argument("--fonts", type=Path, nargs="+", default=[], help="for rendered text")
    parser.add_argument(
        "--volumes", type=Path, nargs="+", default=[], help="Z stacks, to train Z scaling alone"
    )
    command.run_command(parser, _train)
