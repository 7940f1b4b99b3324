"""Leica's LIF, through liffile."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from liffile import LifFile
from PIL import ImageColor

from sr_plugins.io import limits, units
from sr_plugins.io.arrays import FileHandle, PlaneArray, PlaneReader
from sr_plugins.io.instruments.positions import split_positions
from sr_plugins.io.picture import Channel, Picture

_LETTERS = {**{letter: letter for letter in "TZCYXSMAH"}, "λ": "E", "Λ": "E"}


def read(path: Path) -> list[Picture]:
    pictures, omitted = [], ["the other LIF metadata"]
    with LifFile(path) as file:
        is_large = path.stat().st_size > limits.LARGE_INPUT
        for index, image in enumerate(file.images):
            # Raw photon streams and line scans have no planes.
            if image.is_flim or sum(letter in "YXZ" for letter in image.frames.frame_dims) < 2:
                omitted.append(f"the non-image {image.name}")
            elif image.memory_block.offset + image.memory_block.size > path.stat().st_size:
                raise EOFError("it is truncated")
            else:
                picture = _read_image(path, index, image, lazy=is_large)
                pictures += split_positions(picture, "M", partial(_read_position, image))
    return [picture.add_omitted(*omitted) for picture in pictures]


def _read_position(image: Any, index: int) -> dict[str, float]:
    """Return the stage position of a tile, or of the image."""
    if (scan := image.tilescan) is not None and index < len(scan):
        x, y = (float(scan[index][name]) * 1e6 for name in ("pos_x", "pos_y"))
        x, y = (y, x) if scan.swap_xy else (x, y)
        return {"X": -x if scan.flip_x else x, "Y": -y if scan.flip_y else y}
    settings = image.xml_element.find("./Data/Image/Attachment/*[@StagePosX][@StagePosY]")
    return {} if settings is None else {a: float(settings.get(f"StagePos{a}")) * 1e6 for a in "XY"}


def _read_image(path: Path, index: int, image: Any, *, lazy: bool) -> Picture:
    frames = image.frames
    plane_dims = [dim for dim in frames.frame_dims if dim != "S"]  # which are Z and X in an XZ scan
    stack_dims = _list_stack_dims(image)
    letters: dict[str, str] = {}
    for dim in stack_dims:
        letter = _LETTERS.get(dim, "Q")
        letter = "Z" if letter in "YX" else letter
        letters[dim] = "Q" if letter in letters.values() else letter
    letters |= dict(zip(plane_dims, "YX", strict=True)) | {
        dim: "S" for dim in frames.frame_dims if dim == "S"
    }
    steps = {}
    for dim, values in image.coords.items():
        if letters.get(dim, "Q") in "TZYXE" and len(values) > 1:
            factor, unit = {"T": (1, "s"), "E": (1e9, "nm")}.get(letters[dim], (1e6, "µm"))
            size = abs(values[-1] - values[0]) / (len(values) - 1) * factor
            for letter, step in units.create_steps(**{letters[dim]: (size, unit)}).items():
                steps[letter] = replace(
                    step, origin=float(values[0] * factor) if letter == "E" else 0
                )
    descriptions = image.xml_element.findall("./Data/Image/ImageDescription//ChannelDescription")
    bits = max((int(one.get("Resolution", 0)) for one in descriptions), default=0)
    handle = FileHandle(_open_planes, path.absolute(), index)
    shape = tuple(image.sizes[dim] for dim in letters)
    channels = [_parse_channel(one.get("LUTName", "")) for one in descriptions]
    if len(dyes := image.coords.get("C", ())) == len(channels):
        channels = [
            one if re.fullmatch(r"Ch\d+", dye) else replace(one, name=str(dye))
            for one, dye in zip(channels, dyes, strict=True)
        ]
    return Picture(
        PlaneArray(handle, shape, image.dtype, len(frames.frame_dims))
        if lazy
        else image.asarray().transpose([image.dims.index(dim) for dim in letters]),
        "".join(letters.values()),
        "rgb" if "S" in letters else "",
        steps=steps,
        name=image.name,
        channels=() if "S" in letters else tuple(channels),
        bits=bits if image.dtype.kind == "u" and 0 < bits < 8 * image.dtype.itemsize else None,
    )


def _list_stack_dims(image: Any) -> list[str]:
    return [dim for dim in image.dims if dim not in image.frames.frame_dims]


def _parse_channel(table_name: str) -> Channel:
    """Without a dye, a channel is named by its lookup table, such as "Green"."""
    if table_name.lower() not in ImageColor.colormap:
        return Channel(table_name)
    return Channel(table_name, "".join("FF" if n else "00" for n in ImageColor.getrgb(table_name)))


@contextmanager
def _open_planes(path: Path, image_index: int) -> Iterator[PlaneReader]:
    with LifFile(path) as file:
        image: Any = file.images[image_index]
        dims = _list_stack_dims(image)
        yield lambda index, region: image.frame(**dict(zip(dims, index, strict=True)))[region]
