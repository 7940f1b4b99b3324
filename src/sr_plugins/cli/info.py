"""Show a file's axes and calibration, how a result was made, or a model's card."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sr_plugins.cli.common import print_error, print_output
from sr_plugins.errors import InputError, SRError

if TYPE_CHECKING:
    from sr_plugins.io import Picture

type Rows = Iterator[tuple[str, object]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subjects", nargs="+", metavar="FILE_OR_MODEL", help="an image, a model's name or its file"
    )


def run(options: argparse.Namespace) -> int:
    from sr_plugins.cli.cards import describe_model

    status = 0
    for subject in options.subjects:
        try:
            if _is_image(Path(subject)):
                _print_file(Path(subject))
            else:
                _print_section(subject, describe_model(subject))
        except (SRError, OSError) as error:
            print_error(str(error))
            status = 1
    return status


def _is_image(path: Path) -> bool:
    from sr_plugins.io import formats

    try:
        return bool(formats.get_format_by_name(path) or formats.detect_format(path))
    except InputError:
        return False


def _print_file(path: Path) -> None:
    from sr_plugins import io
    from sr_plugins.cli.cards import describe_record

    pictures = io.read(path)
    for number, picture in enumerate(pictures, 1):
        title = f"{path}, image {number} of {len(pictures)}" if len(pictures) > 1 else str(path)
        _print_section(title, _describe_picture(picture))
    if record := io.read_record(path):
        _print_section("How it was made", describe_record(record))


def _print_section(title: str, rows: Iterable[tuple[str, object]]) -> None:
    lines = [f"  {name + ':':<15} {' '.join(str(text).split())}" for name, text in rows if text]
    print_output("\n".join([title, *lines, ""]))


def _describe_picture(picture: Picture) -> Rows:
    from sr_plugins.io import units

    yield "Name", picture.name
    yield "Axes", picture.axes or "not named"
    yield "Shape", " × ".join(map(str, picture.data.shape))
    yield "Type", picture.data.dtype.name + (f", {picture.bits} bits" if picture.bits else "")
    color = "" if picture.storage.rgb_inferred else picture.colour.upper()
    yield "Color", color + " with alpha" * bool(color and picture.alpha)
    steps = picture.measured_steps
    for letter in filter(steps.__contains__, dict.fromkeys(picture.axes + "ZYX")):
        step = steps[letter]
        unit = units.get_symbol(step.unit, letter) or step.unit
        origin = f", first at {step.origin:.9g} {unit}" * bool(step.origin)
        yield f"{letter} step", f"{step.size:.6g} {unit}{origin}"
    yield "Pixel size", "not stated" * ("X" not in steps)
    yield "Channels", ", ".join(channel.name for channel in picture.channels if channel.name)
    for scale in dict.fromkeys(picture.value_scales):
        yield "Values", f"stored × {scale.slope:g} {scale.intercept:+g} {scale.unit}"
    yield "No-data value", "" if picture.no_data is None else f"{picture.no_data:g}"
    yield (
        "Labels",
        "the image itself" if picture.is_label else ", ".join(one.name for one in picture.labels),
    )
    yield "Metadata", ", ".join(picture.native)
