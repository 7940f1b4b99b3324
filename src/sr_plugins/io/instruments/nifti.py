"""NIfTI-1 and NIfTI-2, through nibabel's headers. Its axes i, j and k are X, Y and Z."""

import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.nifti1 import Nifti1Extension, Nifti1Header
from nibabel.nifti2 import Nifti2Header

from sr_plugins.core.record import Record
from sr_plugins.io import pyramid, units
from sr_plugins.io.features import Feature
from sr_plugins.io.formats import WriteOptions
from sr_plugins.io.instruments import volumes
from sr_plugins.io.picture import Picture, ValueScale

_COMMENT = 6  # the code of a text extension
_LABEL_INTENTS = 1002, 1003
_MAX_NIFTI1_LENGTH = 2**15 - 1
_UNITS = {"meter": "m", "mm": "mm", "micron": "µm", "sec": "s", "msec": "ms", "usec": "µs"}


def _read_header(path: Path) -> Any:
    with volumes.open_stream(path) as file:
        header_type = Nifti2Header if file.read(8)[4:7] == b"n+2" else Nifti1Header
        file.seek(0)
        return header_type.from_fileobj(file)


def _open_array(path: Path, header: Any) -> Any:
    shape, offset = header.get_data_shape()[::-1], header.get_data_offset()
    return volumes.open_array(path, offset, shape, header.get_data_dtype())


def read(path: Path) -> list[Picture]:
    header = _read_header(path)
    data = _open_array(path, header)
    length_unit, time_unit = (_UNITS.get(unit, "") for unit in header.get_xyzt_units())
    sizes = zip("XYZT", header.get_zooms(), [length_unit] * 3 + [time_unit], strict=False)
    slope, intercept = header.get_slope_inter()
    scale = ValueScale(slope or 1.0, intercept or 0.0)
    picture = Picture(
        data,
        "QQCTZYX"[-data.ndim :],
        steps=units.create_steps(**{letter: (size, unit) for letter, size, unit in sizes}),
        value_scales=() if scale == ValueScale() else (scale,),
        is_label=int(header["intent_code"]) in _LABEL_INTENTS,
    )
    return [picture.add_native(Feature.NIFTI, header)]


def read_record(path: Path) -> Record | None:
    comments = (one.content for one in _read_header(path).extensions if one.code == _COMMENT)
    return next(filter(None, map(Record.from_json, comments)), None)


def is_complete(path: Path) -> bool:
    data = _open_array(path, _read_header(path))
    return bool(data[(-1,) * (data.ndim - 1)].size)  # raises if the last row is missing


def describe_unsupported(pictures: Sequence[Picture]) -> str:
    if foreign := volumes.describe_foreign_input(pictures, Feature.NIFTI):
        return foreign
    data, is_version_2 = (
        pictures[0].data,
        isinstance(pictures[0].native[Feature.NIFTI], Nifti2Header),
    )
    if max(data.shape) > _MAX_NIFTI1_LENGTH and not is_version_2:
        return f"more than {_MAX_NIFTI1_LENGTH:,} pixels a side"
    if len(pictures) > 1:
        return f"{len(pictures)} images"
    return "float16 values" if data.dtype.name == "float16" else ""


def write(path: Path, pictures: Sequence[Picture], options: WriteOptions) -> None:
    (picture,) = pictures
    header = _build_header(picture)
    is_compressed = path.suffix.lower() == ".gz"
    with gzip.open(path, "wb", compresslevel=1) if is_compressed else path.open("wb") as file:
        header.write_to(file)
        file.write(bytes(header.get_data_offset() - file.tell()))
        for band in pyramid.iterate_bands(picture, path.parent, options.progress):
            file.write(band.astype(header.get_data_dtype()).tobytes())


def _build_header(picture: Picture) -> Any:
    source = picture.native[Feature.NIFTI]
    header = source.copy()
    header.set_data_shape(picture.data.shape[::-1])
    header.set_data_dtype(picture.data.dtype.name)
    zooms = np.array([*volumes.get_zooms(picture), 1][:3])
    source_sizes = np.array(source["pixdim"][1:4], float)
    sizes = source_sizes / zooms
    unit = units.parse_unit(_UNITS.get(source.get_xyzt_units()[0], "mm"))
    for axis, letter in enumerate(picture.axes[::-1][:3]):
        if step := picture.steps.get(letter):  # which differs only after a corrected pixel size
            sizes[axis] = units.convert_value(step.size, step.unit, unit) or sizes[axis]
    # From the result's voxel indices to the input's.
    to_source = np.diag([*np.divide(sizes, source_sizes, out=1 / zooms, where=source_sizes > 0), 1])
    to_source[:3, 3] = (1 / zooms - 1) / 2
    if source["qform_code"]:
        header.set_qform(source.get_qform() @ to_source, int(source["qform_code"]))
    if source["sform_code"]:
        header.set_sform(source.get_sform() @ to_source, int(source["sform_code"]))
    header["pixdim"][1:4] = sizes
    if header["dim_info"] and zooms[source.get_dim_info()[2] or 2] != 1:
        header["slice_code"] = header["slice_start"] = header["slice_end"] = 0
    (scale,) = picture.value_scales or (ValueScale(),)
    header.set_slope_inter(scale.slope, scale.intercept)
    # Other extensions, such as AFNI's and CIFTI's, describe the input's grid.
    comments = [one for one in source.extensions if one.code == _COMMENT]
    header.extensions[:] = [one for one in comments if not Record.from_json(one.content)]
    if picture.record:
        header.extensions.append(Nifti1Extension(_COMMENT, picture.record.to_json().encode()))
    header["vox_offset"] = header.single_vox_offset + header.extensions.get_sizeondisk()
    return header
