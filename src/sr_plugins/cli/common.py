"""The arguments and the output that the subcommands share."""

import argparse
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sr_plugins import registry
from sr_plugins.registry import DEFAULT
from sr_plugins.registry.parameters import find_parameter

if TYPE_CHECKING:
    from sr_plugins.core.upscaler import Upscaler

MODEL_HELP = "a name, or a model file: ours, ONNX, a PyTorch checkpoint or a bioimage.io package"
_CONTROL_CHARACTERS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def add_model_arguments(parser: argparse.ArgumentParser, scale_type: type = int) -> None:
    add = parser.add_argument
    add("-m", "--model", help=f"{MODEL_HELP} (default: {DEFAULT})")
    add(
        "-p",
        "--parameter",
        action="append",
        default=[],
        dest="parameters",
        metavar="NAME=VALUE",
        help="one of a plugin's parameters, which `sr-plugins info MODEL` lists",
    )
    add("-s", "--scale", type=scale_type, help="up to 16; 1 only denoises (default: usually 2)")
    add("--ensemble", action="store_true", help="average eight flips and rotations; 8 times slower")
    add("--device", default="cpu", help="cpu, or a PyTorch device such as cuda or mps")


def add_stack_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--scale-z", type=float, help="enlarge Z by this factor; --scale then defaults to 1")
    add(
        "--isotropic",
        action="store_true",
        help="likewise, so that Z's step equals the result's X step",
    )
    add("--context", choices=("z", "t"), help="give the model the adjacent planes along this axis")


def load_model(options: argparse.Namespace) -> Upscaler:
    """Load the upscaler that the arguments of `add_model_arguments` describe."""
    model = DEFAULT if options.model is None else options.model
    info = registry.find_info(model) if options.parameters else None
    values = {
        name: find_parameter(info.parameters if info else (), name, model).parse_value(text)
        for name, _, text in (argument.partition("=") for argument in options.parameters)
    }
    return registry.get(model, device=options.device, **values)


def add_channel_axis_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--channel-axis",
        type=lambda text: {"channel_axis": None if text.lower() == "none" else int(text)},
        default={},
        dest="axis_options",
        metavar="AXIS",
        help="a number or 'none', for files that do not say which axis holds channels",
    )


def print_output(text: str) -> None:
    print(escape_control_characters(text))


def print_message(message: str) -> None:
    """Print to standard error, above any progress bar."""
    from tqdm import tqdm

    tqdm.write(escape_control_characters(message), file=sys.stderr)


def escape_control_characters(text: str) -> str:
    """Keep file names and metadata from sending escape sequences to the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_error(message: str) -> None:
    print_message(f"sr-plugins: {' '.join(message.splitlines())}")


@contextmanager
def announce_compilation() -> Iterator[None]:
    from sr_plugins.runtime.compilation import on_first_compilation

    with on_first_compilation(
        lambda: print_message("Compiling for this processor; later runs skip this.")
    ):
        yield
