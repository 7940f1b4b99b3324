"""What the commands that train the shipped networks share: options, resuming and saving."""

import argparse
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sr_plugins.core.model_file import ModelFile, read_header, read_model_file
from sr_plugins.engine.pytorch import validate_device
from sr_plugins.engine.weights import Arrays
from sr_plugins.errors import InputError, SRError
from sr_plugins.models.architecture import Architecture
from sr_plugins.models.weights import get_weights_path
from sr_plugins.registry.saving import validate_output_path
from sr_plugins.runtime.threads import limit_threads
from sr_plugins.training.arguments import make_range_parser
from sr_plugins.training.kinds import NETWORKS
from sr_plugins.training.network.recipe import Recipe
from sr_plugins.training.network.trainer import Task, Trainer

_SAVE_INTERVAL = 60  # seconds


def create_parser(module: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m {module}",
        description="Train a network. If a run is interrupted, the same command resumes it.",
    )
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help="the model file to write")
    add("--overwrite", action="store_true", help="replace an existing model file")
    add("--photographs", type=Path, nargs="+", default=[], help="directories")
    add("--micrographs", type=Path, nargs="+", default=[], help="directories to mix in")
    add("--minutes", type=make_range_parser(float, 1e-3), required=True)
    add("--start", help="a built-in name, a model file or 'nothing' (default: the shipped weights)")
    add("--device", default="cpu")
    add("--threads", type=make_range_parser(int, 1), default=1)
    add("--seed", type=make_range_parser(int, 0, 2**32), default=0)
    for setting in "batch", "crop", "steps":
        add(f"--{setting}", type=make_range_parser(int, 1), help="overrides the recipe")
    add("--learning-rate", "--step-size", type=make_range_parser(float, 0, 1), help="likewise")
    return parser


def run_command(
    parser: argparse.ArgumentParser, main: Callable[[argparse.Namespace], None]
) -> None:
    options = parser.parse_args()
    try:
        validate_output_path(options.output, overwrite=options.overwrite)
        validate_device(options.device)
        torch.set_num_threads(options.threads)
        torch.manual_seed(options.seed)
        with limit_threads(options.threads):
            main(options)
    except (SRError, OSError) as error:
        raise SystemExit(str(error)) from None


def override_recipe[T: Recipe](recipe: T, options: argparse.Namespace) -> T:
    given = {name: getattr(options, name, None) for name in asdict(recipe)}
    overrides: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    return replace(recipe, **overrides)


def read_start_file(name: str, architecture: str) -> ModelFile | None:
    if name == "nothing":
        return None
    path = get_weights_path(name) if name in NETWORKS else Path(name)
    if not path.is_file() or read_header(path).architecture != architecture:
        raise InputError(
            f"Cannot start from {name}. Give 'nothing', or a built-in name or a model file of the "
            f"architecture {architecture!r}."
        )
    return read_model_file(path)


def train_and_save(
    options: argparse.Namespace,
    architecture: Architecture,
    start: ModelFile | None,
    arrays: Arrays,
    task: Task,
    directories: Sequence[Path],
    image_counts: str,
    learning_rate_gains: Mapping[str, float] | None = None,
) -> None:
    """Train from `arrays`, and add this run's record to those of `start`."""
    trainer = Trainer(
        arrays,
        task,
        minutes=options.minutes,
        seed=options.seed,
        device=options.device,
        learning_rate_gains=learning_rate_gains,
    )
    record = {"data": ["/".join(path.resolve().parts[-2:]) for path in directories]}
    record |= {"seed": options.seed}
    settings = record | asdict(task.recipe) | asdict(architecture)
    settings |= {"start": start and start.digest(), "images": image_counts}
    print(f"Training on {image_counts}", flush=True)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    state_path = options.output.with_suffix(".state")
    if state_path.exists():
        trainer.load_state(state_path, settings)
        print(f"Resuming from step {trainer.step} of {state_path}", flush=True)
    _run_until_stopped(trainer, lambda: trainer.save_state(state_path, settings))
    totals = {"steps": trainer.step, "device": trainer.device.type, "recipe": asdict(task.recipe)}
    totals |= {"seconds": round(trainer.seconds), "cpu_minutes": round(trainer.cpu_seconds / 60, 1)}
    history = (*(start.header.training if start else ()), record | totals)
    architecture.create_file(trainer.get_arrays(), history).write(options.output)
    state_path.unlink()


def _run_until_stopped(trainer: Trainer, save_state: Callable[[], None]) -> None:
    """Train, save every minute, and stop between two steps on SIGINT or SIGTERM."""
    signals: list[int] = []
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda number, _: signals.append(number))
    losses, next_save = [], time.monotonic()  # at once, to detect an unwritable directory early
    for loss in trainer.run():
        losses.append(loss)
        if signals or time.monotonic() >= next_save:
            save_state()
            mean_loss = np.ma.masked_invalid(losses).mean()
            print(f"{trainer.progress:.0%}  step {trainer.step}  loss {mean_loss:.5f}", flush=True)
            losses, next_save = [], time.monotonic() + _SAVE_INTERVAL
        if signals:
            raise SystemExit("Stopped. Run the same command to resume.")
