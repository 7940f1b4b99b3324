"""MRC and CCP4 maps, through mrcfile's headers."""

import warnings
from collections.abc import Sequence
from math import inf
from pathlib import Path
from typing import Any

import mrcfile
import numpy as np
from mrcfile import utils

from sr_plugins.core.record import Record
from sr_plugins.io import pyramid, units
from sr_plugins.io.features import Feature
from sr_plugins.io.formats import WriteOptions
from sr_plugins.io.instruments import volumes
from sr_plugins.io.picture import Picture

_DTYPES = "int8", "int16", "uint16", "float16", "float32"
_LABEL_COUNT, _LABEL_LENGTH = 10, 80
_RECORD_START = b'{"model"'
_IMOD_STAMP, _IMOD_STAMP_OFFSET = 1146047817, 152


def _read_header(path: Path) -> Any:
    with (
        warnings.catch_warnings(action="ignore"),
        mrcfile.open(path, header_only=True, permissive=True) as file,
    ):
        return file.header.copy()


def _open_array(path: Path, header: Any) -> Any:
    offset = header.nbytes + int(header.nsymbt)
    dtype = utils.data_dtype_from_header(header)
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, _IMOD_STAMP_OFFSET)
    if dtype == np.int8 and stamp == _IMOD_STAMP and not flags & 1:  # IMOD's unsigned bytes
        dtype = np.dtype(np.uint8)
    return volumes.open_array(path, offset, utils.data_shape_from_header(header), dtype)


def _get_cell_axes(header: Any) -> list[str]:
    """Return the cell's axis along the columns, the rows and the sections."""
    indices = [int(header[name]) - 1 for name in ("mapc", "mapr", "maps")]
    return ["xyz"[index] for index in indices] if sorted(indices) == [0, 1, 2] else list("xyz")


def read(path: Path) -> list[Picture]:
    data = _open_array(path, header := _read_header(path))
    is_stack = header.ispg == 0  # of independent images, which have no Z step
    sizes = {
        letter: (float(header.cella[axis]) / int(header[f"m{axis}"]), "Å")
        for letter, axis in zip("XY" if is_stack else "XYZ", _get_cell_axes(header), strict=False)
        if header[f"m{axis}"]
    }
    axes = ("QYX" if is_stack else "QZYX")[-data.ndim :]
    picture = Picture(data, axes, steps=units.create_steps(**sizes)).add_native(Feature.MRC, header)
    return [picture.add_omitted("the extended MRC header") if header.nsymbt else picture]


def read_record(path: Path) -> Record | None:
    _, start, rest = _read_header(path).label.tobytes().partition(_RECORD_START)
    return Record.from_json((start + rest).rstrip(b"\0 "))


def is_complete(path: Path) -> bool:
    return _open_array(path, _read_header(path)) is not None  # raises if the file is truncated


def describe_unsupported(pictures: Sequence[Picture]) -> str:
    dtype = pictures[0].data.dtype.name
    if len(pictures) > 1:
        return f"{len(pictures)} images"
    foreign = volumes.describe_foreign_input(pictures, Feature.MRC)
    return foreign or ("" if dtype in (*_DTYPES, "uint8") else f"{dtype} values")


def write(path: Path, pictures: Sequence[Picture], options: WriteOptions) -> None:
    (picture,) = pictures
    header = _build_header(picture)
    dtype = picture.data.dtype.newbyteorder(header.mode.dtype.byteorder)
    minimum, maximum, sums = inf, -inf, np.zeros(2)
    with path.open("wb") as file:
        file.seek(header.nbytes)
        for band in pyramid.iterate_bands(picture, path.parent, options.progress):
            file.write(band.astype(dtype).tobytes())
            minimum, maximum = min(minimum, band.min()), max(maximum, band.max())
            sums += band.sum(dtype=np.float64), np.square(band, dtype=np.float64).sum()
        mean, mean_square = sums / np.prod(picture.data.shape)
        header.dmin, header.dmax, header.dmean = minimum, maximum, mean
        header.rms = np.sqrt(max(mean_square - mean**2, 0))
        file.seek(0)
        file.write(header.tobytes())


def _build_header(picture: Picture) -> Any:
    header = picture.native[Feature.MRC].copy()
    # An unsigned byte keeps mode 0, and IMOD's flag.
    header.mode = (
        0 if picture.data.dtype.itemsize == 1 else utils.mode_from_dtype(picture.data.dtype)
    )
    header.nsymbt, header.exttyp, header.map = 0, b"", b"MAP "
    header.machst = utils.machine_stamp_from_byte_order(header.mode.dtype.byteorder)
    has_origin = any(header.origin[axis] for axis in "xyz")
    for name, axis, letter in zip("xyz", _get_cell_axes(header), picture.axes[::-1], strict=False):
        zoom, interval_count = picture.get_zoom(letter), max(int(header[f"m{axis}"]), 1)
        source_size = float(header.cella[axis]) / interval_count
        step = picture.steps.get(letter)
        size = (
            step and units.convert_value(step.size, step.unit, "angstrom")
        ) or source_size / zoom
        # The first voxel's position is in `origin` if that is set, and else in voxels in `nstart`.
        start = (
            float(header.origin[axis]) if has_origin else int(header[f"n{name}start"]) * source_size
        )
        header.origin[axis] = start + source_size * (1 / zoom - 1) / 2
        header[f"n{name}start"] = round(int(header[f"n{name}start"]) * zoom)
        header[f"n{name}"] = round(int(header[f"n{name}"]) * zoom)
        header[f"m{axis}"] = max(round(interval_count * zoom), 1)
        header.cella[axis] = size * int(header[f"m{axis}"])
    labels = header.label.tobytes()[: max(int(header.nlabl), 0) * _LABEL_LENGTH].partition(
        _RECORD_START
    )[0]
    record = picture.record.to_json().encode() if picture.record else b""
    free_count = _LABEL_COUNT + -len(record) // _LABEL_LENGTH
    labels = labels[: free_count * _LABEL_LENGTH] + record if free_count >= 0 else labels
    header.nlabl = -(-len(labels) // _LABEL_LENGTH)
    header.label = np.frombuffer(
        labels.ljust(_LABEL_COUNT * _LABEL_LENGTH, b"\0"), f"S{_LABEL_LENGTH}"
    )
    return header
