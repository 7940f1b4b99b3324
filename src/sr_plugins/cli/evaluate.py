"""Score models against reference images, beside bicubic and smoothed."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from sr_plugins import registry
from sr_plugins.cli.common import add_channel_axis_argument, announce_compilation, print_output

if TYPE_CHECKING:
    from sr_plugins.core.upscaler import Upscaler


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", type=Path, metavar="IMAGE", help="image files or directories")
    add_scoring_arguments(parser)
    add("-s", "--scale", type=int, help="(default: each model's smallest above 1)")
    add("--ensemble", action="store_true", help="average eight flips and rotations")
    add("--low", nargs="+", type=Path, help="real inputs for the images, paired by name")
    add(
        "--shrink",
        choices=["bicubic", "bin"],
        default="bicubic",
        help="without --low: as in the papers (default), or as in a camera with larger pixels",
    )


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `evaluate` and `check` share."""
    parser.add_argument(
        "-m",
        "--model",
        action="append",
        dest="models",
        metavar="MODEL",
        help=f"a name or a model file; repeat it to compare several (default: {registry.DEFAULT})",
    )
    parser.add_argument("--device", default="cpu", help="cpu, or a PyTorch device such as cuda")
    add_channel_axis_argument(parser)


def load_models(options: argparse.Namespace) -> list[Upscaler]:
    names = options.models or [registry.DEFAULT]
    return [registry.get(name, device=options.device) for name in names]


def run(options: argparse.Namespace) -> int:
    from tqdm import tqdm

    from sr_plugins.scoring.evaluation import evaluate

    has_failures = False
    for index, upscaler in enumerate(load_models(options)):
        with announce_compilation(), tqdm(unit=" images", disable=None, leave=False) as bar:
            result = evaluate(
                upscaler,
                options.images,
                options.scale,
                low=options.low,
                shrink=options.shrink,
                ensemble=options.ensemble,
                progress=lambda row: bar.update(),
                **options.axis_options,
            )
        print_output("\n" * (index > 0) + str(result))
        has_failures |= bool(result.failures)
    return int(has_failures)
