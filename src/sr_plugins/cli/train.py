"""Train a model on your own images, and score it on a held-out part of them."""

import argparse
from itertools import count
from pathlib import Path

from sr_plugins.cli.common import (
    add_channel_axis_argument,
    announce_compilation,
    print_error,
    print_output,
)
from sr_plugins.core.model_file import SUFFIX
from sr_plugins.training.kinds import TRAINABLE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", type=Path, metavar="IMAGE", help="image files or directories")
    add_destination = parser.add_mutually_exclusive_group(required=True).add_argument
    add_destination("-n", "--name", help="save it with your own models, for use as --model NAME")
    add_destination("-o", "--output", type=Path, help=f"save it as this {SUFFIX} file")
    add("--low", nargs="+", type=Path, help="real inputs for the images, paired by name")
    add(
        "--frame-axis",
        type=int,
        metavar="AXIS",
        help="the axis that holds repeated frames of one unchanging field",
    )
    add(
        "-m",
        "--model",
        default="forest-agr",
        help=f"{', '.join(TRAINABLE)}, or a network's name or file (default: %(default)s)",
    )
    add(
        "-s",
        "--scale",
        type=int,
        default=2,
        help="from 2 to 8; for restore, 1 to 4 (default: %(default)s)",
    )
    add("--minutes", type=float, default=1, help="the time limit (default: %(default)s)")
    add(
        "--shrink",
        choices=["bin", "bicubic"],
        default="bin",
        help="without --low: as in a camera with larger pixels (default), or as in the papers",
    )
    add_channel_axis_argument(parser)
    add(
        "--pixel-size",
        type=float,
        metavar="MICRONS",
        help="of the model's inputs (default: the files')",
    )
    add("--seed", type=int, default=0, help="for a repeatable model (default: %(default)s)")
    add("--device", default="cpu", help="for a network: cpu, or a PyTorch device such as cuda")
    add("--overwrite", action="store_true", help="replace an existing model")


def run(options: argparse.Namespace) -> int:
    from tqdm import tqdm

    from sr_plugins.registry import saving
    from sr_plugins.scoring import holdout
    from sr_plugins.training.api import train

    # Validated before training, so that no training time is lost to a bad destination.
    if options.output is None:
        path = saving.get_install_path(options.name, overwrite=options.overwrite)
    else:
        path = saving.validate_output_path(options.output, overwrite=options.overwrite)
    bar_format = "Training {percentage:3.0f}%|{bar}| {elapsed}"
    with (
        announce_compilation(),
        tqdm(total=1, disable=None, leave=False, bar_format=bar_format) as bar,
    ):
        upscaler = train(
            options.images,
            low=options.low,
            frame_axis=options.frame_axis,
            model=options.model,
            scale=options.scale,
            minutes=options.minutes,
            shrink=options.shrink,
            pixel_size=options.pixel_size,
            seed=options.seed,
            device=options.device,
            progress=lambda done, total: bar.update(done / total - bar.n),
            **options.axis_options,
        )
    saved_path = path
    for number in count(2):
        try:
            saving.save(upscaler, saved_path, overwrite=options.overwrite)
            break
        except FileExistsError:  # a concurrent run took the name, and neither model may be lost
            saved_path = path.with_stem(f"{path.stem}-{number}")
    upscaler.name = saved_path.stem
    report = holdout.held_out_report(upscaler)
    print_output(f"On the held-out data:\n{report}\nSaved {saved_path}")
    for caution in holdout.list_cautions(upscaler):
        print_error(caution)
    if saved_path != path:
        print_error(f"Another process created {path}, so this model is {saved_path.name}.")
    return int(saved_path != path or bool(report and report.failures))
