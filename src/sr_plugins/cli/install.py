"""Copy a model file to your own models, for use as --model NAME."""

import argparse
from pathlib import Path

from sr_plugins.cli.common import print_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="any file that --model accepts")
    add("-n", "--name", help="(default: the file's name without its suffix)")
    add("--overwrite", action="store_true", help="replace an installed model of that name")


def run(options: argparse.Namespace) -> int:
    from sr_plugins.registry.saving import install

    path = install(options.file, options.name, overwrite=options.overwrite)
    print_output(f"Installed {path.stem} as {path}")
    return 0
