"""NumPy's .npy. The record follows the array, where NumPy ignores it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from sr_plugins.core.record import Record
from sr_plugins.errors import DtypeError
from sr_plugins.io import limits, pyramid
from sr_plugins.io.arrays import MappedArray
from sr_plugins.io.formats import WriteOptions
from sr_plugins.io.picture import Picture

_MAX_RECORD_BYTES = 1 << 16


def read(path: Path) -> list[Picture]:
    return [Picture(_open_array(path))]


def read_record(path: Path) -> Record | None:
    with path.open("rb") as file:
        file.seek(_open_array(path).end)
        return Record.from_json(file.readline(_MAX_RECORD_BYTES))


def is_complete(path: Path) -> bool:
    return read_record(path) is not None


def describe_unsupported(pictures: Sequence[Picture]) -> str:
    return f"{len(pictures)} images" if len(pictures) > 1 else ""


def write(path: Path, pictures: Sequence[Picture], options: WriteOptions) -> None:
    (picture,) = pictures
    dtype, shape = picture.data.dtype, picture.data.shape
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        npy.write_array_header_1_0(file, header)
        for band in pyramid.iterate_bands(picture, path.parent, options.progress):
            file.write(np.ascontiguousarray(band, dtype).data)
        file.write(picture.record.to_json().encode() if picture.record else b"")


def _open_array(path: Path) -> MappedArray:
    with path.open("rb") as file:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
        if dtype.hasobject:
            raise DtypeError("It contains Python objects. Save an array of numbers instead.")
        limits.validate_shape(shape)
        return MappedArray(path, file.tell(), shape, dtype, "F" if is_fortran else "C")
