"""Nikon's ND2, through nd2."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from sr_plugins.errors import InputError
from sr_plugins.io import acquisition, limits, units
from sr_plugins.io.arrays import FileHandle, PlaneArray, PlaneReader, Region
from sr_plugins.io.instruments.positions import split_positions
from sr_plugins.io.picture import Channel, Picture

_PERIOD_TOLERANCE = 0.1  # relative
_MAX_MAPPED_BYTES = 1 << 27


def read(path: Path) -> list[Picture]:
    with nd2.ND2File(path) as file:
        axes = "".join(letter if letter in "PTZCYXS" else "Q" for letter in file.sizes)
        _validate_rows(file)
        shape = _find_acquired_shape(path, file)
        if file.nbytes > limits.LARGE_INPUT or shape != file.shape:
            data: Any = PlaneArray(
                FileHandle(_open_planes, path.absolute()), shape, file.dtype, 2 + file.is_rgb
            )
        else:
            data = np.array(_order_samples(file, file.asarray()))
        channels = file.metadata.channels or []
        sizes: dict[str, Any] = {}
        for volume in (channel.volume for channel in channels[:1]):
            # nd2 reports 1 µm for an axis without calibration.
            entries = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
            sizes = {letter: (size, "µm") for letter, size, is_stated in entries if is_stated}
        for loop in file.experiment:
            if loop.type in ("TimeLoop", "NETimeLoop"):
                sizes["T"] = _get_period(loop.parameters), "ms"
            elif loop.type == "ZStackLoop":
                sizes["Z"] = abs(loop.parameters.stepUm), "µm"
        bits = file.attributes.bitsPerComponentSignificant
        picture = Picture(
            data,
            axes,
            "rgb" if file.is_rgb else "",
            steps=units.create_steps(**sizes),
            channels=tuple(
                Channel(one.channel.name, bytes(one.channel.color[:3]).hex().upper())
                for one in channels
            ),
            bits=bits if file.dtype.kind == "u" and bits < 8 * file.dtype.itemsize else None,
            omitted=("the other ND2 metadata",),
        )
        return split_positions(picture, "P", partial(_read_position, file))


def _validate_rows(file: Any) -> None:
    attributes = file.attributes
    row_bytes = attributes.widthPx * attributes.componentCount * file.dtype.itemsize
    if {*"CS"} <= file.sizes.keys() and attributes.widthBytes not in (None, row_bytes):
        raise InputError(
            "It has several RGB channels in padded rows, which the nd2 library misreads. Export it "
            "as OME-TIFF first."
        )


def _get_loop_shape(file: Any) -> list[int]:
    return [length for letter, length in file.sizes.items() if letter not in "CYXS"]


def _find_acquired_shape(path: Path, file: Any) -> tuple[int, ...]:
    """Leave out the frames that a stopped acquisition lacks, which nd2 fills with zeros."""
    loop_shape, frame_count = _get_loop_shape(file), file.attributes.sequenceCount
    if not 0 < frame_count < prod(loop_shape):
        return tuple(file.shape)
    grid = acquisition.find_complete_grid(list(islice(np.ndindex(*loop_shape), frame_count)))
    lengths, channel_count = list(map(len, grid)), file.sizes.get("C", 1)
    counts = prod(lengths), frame_count, prod(loop_shape)
    acquisition.report_incomplete(path, *(count * channel_count for count in counts))
    return (*lengths, *file.shape[len(lengths) :])


def _get_period(parameters: Any) -> float | None:
    """Return the measured interval if it is regular, and otherwise the one that was set."""
    phase, *others = getattr(parameters, "periods", None) or [parameters]
    if any(other.periodMs != phase.periodMs for other in others):
        return None
    measured = phase.periodDiff
    is_regular = measured.avg and measured.max - measured.min <= _PERIOD_TOLERANCE * measured.avg
    return float(measured.avg if is_regular else phase.periodMs)


def _read_position(file: Any, index: int) -> dict[str, float]:
    """Return a point of the position loop, or else the stage position of the first frame."""
    for loop in file.experiment:
        if loop.type == "XYPosLoop" and len(loop.parameters.points) >= loop.count > 1:
            return dict(zip("XY", loop.parameters.points[index].stagePositionUm, strict=False))
    try:
        with warnings.catch_warnings(action="ignore"):
            stage = file.frame_metadata(0).channels[0].position.stagePositionUm
    except LookupError, AttributeError:  # the frames have no metadata, or a legacy file's
        return {}
    position = dict(zip("XYZ", stage, strict=True))
    if any(one.type == "ZStackLoop" and not one.parameters.bottomToTop for one in file.experiment):
        del position["Z"]  # a step is positive, so the other planes would be misplaced
    return position


def _order_samples(file: Any, pixels: Any) -> Any:
    return pixels[..., ::-1] if file.is_rgb else pixels  # stored as BGR


@contextmanager
def _open_planes(path: Path) -> Iterator[PlaneReader]:
    with nd2.ND2File(path) as file:
        loop_shape, mapped_bytes = _get_loop_shape(file), 0

        def read_plane(index: tuple[int, ...], region: Region) -> Any:
            nonlocal mapped_bytes
            if mapped_bytes > _MAX_MAPPED_BYTES:  # nd2 maps the file, whose pages stay resident
                file.close()
                file.open()
                mapped_bytes = 0
            loop_index, channel = index[: len(loop_shape)], index[len(loop_shape) :]
            frame = file.read_frame(
                np.ravel_multi_index(loop_index, loop_shape) if loop_shape else 0
            )
            mapped_bytes += frame.nbytes
            plane = frame.reshape(file.shape[len(loop_shape) :])[channel]
            return _order_samples(file, plane)[region].copy()

        yield read_plane
