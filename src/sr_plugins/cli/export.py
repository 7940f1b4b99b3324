"""Write a network as ONNX, or as a bioimage.io package."""

import argparse
from pathlib import Path

from sr_plugins.cli.common import print_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name or a model file")
    add("-o", "--output", type=Path, required=True, help="a .onnx file, or a .zip for bioimage.io")
    add("-s", "--scale", type=int, help="one of the model's own (default: its smallest above 1)")
    add(
        "--input",
        choices=["colour", "grey"],
        help="RGB, or one channel in any units (default: colour for .onnx, grey for .zip)",
    )
    add("--overwrite", action="store_true", help="replace an existing file")


def run(options: argparse.Namespace) -> int:
    from sr_plugins.export import export_model

    colour = options.input and options.input == "colour"
    export_model(
        options.model, options.output, options.scale, colour=colour, overwrite=options.overwrite
    )
    print_output(f"Wrote {options.output}")
    return 0
