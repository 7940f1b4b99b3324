"""Gatan's DM3 and DM4. No library under a permissive license reads both, so this parses the tags.

A file is a tree of groups and typed values. Its structure is big-endian, and its values are in
the byte order that the header states. DM4 has 64-bit counts where DM3 has 32-bit ones.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sr_plugins.core.axes import Step
from sr_plugins.errors import InputError
from sr_plugins.io import units
from sr_plugins.io.arrays import MappedArray
from sr_plugins.io.picture import Picture, ValueScale

_GROUP_ENTRY = 20
_STRUCT, _STRING, _ARRAY = 15, 18, 20
_SCALAR_TYPES = {
    2: "i2",
    3: "i4",
    4: "u2",
    5: "u4",
    6: "f4",
    7: "f8",
    8: "u1",
    9: "i1",
    10: "i1",
    11: "i8",
    12: "u8",
}
_PIXEL_TYPES = {
    1: "i2",
    2: "f4",
    6: "u1",
    7: "i4",
    9: "i1",
    10: "u2",
    11: "u4",
    12: "f8",
    14: "u1",
    39: "i8",
    40: "u8",
}
_MAX_DEPTH, _MAX_INFO_COUNT = 64, 4096


@dataclass(frozen=True)
class _Block:
    """The extent of an array or struct, which is read on demand."""

    offset: int
    byte_count: int


class _TagParser:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._count_size = 8 if self._read_integer(4) == 4 else 4
        self._read_integer(self._count_size)  # the file's length
        self.byte_order = "<" if self._read_integer(4) else ">"

    def read_group(self, depth: int = 0) -> dict[str | int, Any]:
        """Return the entries by name, and unnamed ones by index."""
        if depth > _MAX_DEPTH:
            raise ValueError(f"its tags are nested more than {_MAX_DEPTH} deep")
        self._read_bytes(2)  # two flags
        entries: dict[str | int, Any] = {}
        for index in range(self._read_integer(self._count_size)):
            is_group = self._read_integer(1) == _GROUP_ENTRY
            name = self._read_bytes(self._read_integer(2)).decode("latin-1")
            self._read_bytes(8 if self._count_size == 8 else 0)  # the entry's length
            entries[name or index] = self.read_group(depth + 1) if is_group else self._read_value()
        return entries

    def read_text(self, block: _Block | None) -> str:
        if block is None:
            return ""
        self._file.seek(block.offset)
        return self._read_bytes(block.byte_count).decode(
            f"utf-16-{'le' if self.byte_order == '<' else 'be'}"
        )

    def _read_value(self) -> Any:
        marker, info_count = self._read_bytes(4), self._read_integer(self._count_size)
        if marker != b"%%%%" or info_count > _MAX_INFO_COUNT:
            raise ValueError(f"the tag before byte {self._file.tell()} is malformed")
        info = [self._read_integer(self._count_size) for _ in range(info_count)]
        if info[0] in _SCALAR_TYPES:
            dtype = np.dtype(self.byte_order + _SCALAR_TYPES[info[0]])
            return np.frombuffer(self._read_bytes(dtype.itemsize), dtype).item()
        block = _Block(self._file.tell(), _count_bytes(info))
        self._file.seek(block.offset + block.byte_count)
        return block

    def _read_integer(self, byte_count: int) -> int:
        return int.from_bytes(self._read_bytes(byte_count))

    def _read_bytes(self, count: int) -> bytes:
        if len(data := self._file.read(count)) < count:
            raise EOFError("it is truncated")
        return data


def _count_bytes(info: list[int]) -> int:
    """Return the size of a value from its type description."""
    if info[0] == _ARRAY:
        return _count_bytes(info[1:-1]) * info[-1]
    if info[0] == _STRUCT:
        return sum(_count_bytes([field_type]) for field_type in info[4::2])
    return info[1] if info[0] == _STRING else np.dtype(_SCALAR_TYPES[info[0]]).itemsize


def read(path: Path) -> list[Picture]:
    with path.open("rb") as file:
        parser = _TagParser(file)
        root = parser.read_group()
        thumbnails = {entry["ImageIndex"] for entry in root.get("Thumbnails", {}).values()}
        images = (image for index, image in root["ImageList"].items() if index not in thumbnails)
        pictures = [
            _read_image(path, parser, i) for i in images if len(i["ImageData"]["Dimensions"]) > 1
        ]
    if not pictures:
        raise InputError("It contains a one-dimensional spectrum, not an image.")
    return pictures


def _read_image(path: Path, parser: _TagParser, image: dict[str, Any]) -> Picture:
    tags = image["ImageData"]
    if tags["DataType"] not in _PIXEL_TYPES:
        raise InputError("Its pixels are complex or RGB. Export a real-valued image.")
    shape = tuple(tags["Dimensions"].values())[::-1]
    dtype = np.dtype(parser.byte_order + _PIXEL_TYPES[tags["DataType"]])
    content = image.get("ImageTags", {}).get("Meta Data", {}).get("Format")
    is_spectral = parser.read_text(content).lower() == "spectrum image"
    calibrations = tags.get("Calibrations", {})
    letters, steps = list("Q" * (len(shape) - 2) + "YX"), {}
    for index, entry in list(calibrations.get("Dimension", {}).items())[: min(len(shape), 3)]:
        unit = units.parse_unit(parser.read_text(entry.get("Units")))
        if index == 2:
            letter = "Z" if units.get_symbol(unit, "Z") else "T" if units.is_physical(unit) else "Q"
            letters[-3] = "E" if is_spectral and letter == "Z" else letter  # a wavelength
        if unit and letters[-1 - index] != "Q" and entry["Scale"] > 0:
            steps[letters[-1 - index]] = Step(
                entry["Scale"], unit, 0.0 - entry["Origin"] * entry["Scale"]
            )
    brightness = calibrations.get("Brightness", {})
    slope = brightness.get("Scale", 1)
    scale = ValueScale(
        slope, -brightness.get("Origin", 0) * slope, parser.read_text(brightness.get("Units"))
    )
    return Picture(
        MappedArray(path, tags["Data"].offset, shape, dtype),
        "".join(letters),
        steps=steps,
        name=parser.read_text(image.get("Name")),
        value_scales=() if (scale.slope, scale.intercept) == (1, 0) else (scale,),
        omitted=("the other Digital Micrograph tags",),
    )
