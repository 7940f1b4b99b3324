"""Adapting a picture to the metadata that a format holds, and naming what is lost."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sr_plugins.io.arrays import as_computable
from sr_plugins.io.features import Feature
from sr_plugins.io.metadata import exif
from sr_plugins.io.picture import Picture


def convert(picture: Picture, keeps: Collection[Feature], keep_gps: bool) -> Picture:
    """Return the picture to encode in a format that holds the features in `keeps`."""
    picture = picture if keep_gps else exif.remove_gps(picture)
    if Feature.TEXT not in keeps:
        picture = exif.copy_credits_from_text(picture)
    if picture.value_scales and Feature.VALUE_SCALE not in keeps:
        picture = _apply_value_scales(picture)
    return picture


def outline_converted(picture: Picture, keeps: Collection[Feature]) -> Picture:
    """Return a picture with the dtype that `convert` gives, and placeholder pixels."""
    if not picture.value_scales or Feature.VALUE_SCALE in keeps:
        return picture
    placeholder = np.zeros((), _get_physical_dtype(picture))
    return replace(picture, data=np.broadcast_to(placeholder, picture.data.shape))


def describe_losses(
    pictures: Sequence[Picture], format_name: str, keeps: Collection[Feature], keep_gps: bool
) -> list[str]:
    """Return a message for each kind of change that writing makes to the metadata."""
    lost = dict.fromkeys(name for picture in pictures for name in _list_lost(picture, keeps))
    messages = []
    if Feature.VALUE_SCALE in lost:
        del lost[Feature.VALUE_SCALE]
        dtype = _get_physical_dtype(next(one for one in pictures if one.value_scales))
        messages.append(f"{format_name} holds no value scale, so it was applied, as {dtype}.")
    if lost:
        messages.append(f"Not kept in {format_name}: {', '.join(lost)}.")
    if not keep_gps and Feature.EXIF in keeps and any(map(exif.has_gps, pictures)):
        messages.append("The GPS position was removed; --keep-gps keeps it.")
    return messages


def _list_lost(picture: Picture, keeps: Collection[Feature]) -> list[str]:
    present = {
        Feature.CALIBRATION: any(step.unit for step in picture.measured_steps.values()),
        Feature.CHANNELS: any(channel.name for channel in picture.channels) and not picture.colour,
        Feature.VALUE_SCALE: picture.value_scales,
        Feature.NO_DATA: picture.no_data is not None,
        Feature.MASK: picture.mask is not None,
        Feature.INVERTED: picture.inverted,
        Feature.ICC: picture.icc,
    } | dict.fromkeys(picture.native, True)
    if picture.is_label and Feature.TEXT in keeps:  # PNG stores labels as indexed color
        present.pop(Feature.PALETTE, None)
    if Feature.WORLD_FILE in present:  # it is all of the georeferencing
        del present[Feature.GEOREFERENCING]
    if picture.storage.zarr and picture.storage.zarr.has_ome_xml and Feature.ZARR in keeps:
        present.pop(Feature.OME, None)
    steps = picture.measured_steps.values() if Feature.OME in keeps or Feature.ZARR in keeps else ()
    foreign_units = [s.unit for s in steps if s.unit.startswith("1/")]  # of a diffraction pattern
    return [
        *(f"the pixel size in {unit}" for unit in foreign_units),
        *(name for name, value in present.items() if value and name not in keeps),
        *picture.omitted,
    ]


def _get_physical_dtype(picture: Picture) -> np.dtype[Any]:
    """Return a 16-bit integer dtype if that holds every physical value exactly, else a float."""
    dtype: np.dtype[Any] = picture.data.dtype
    scales = picture.value_scales
    if all((scale.slope, scale.intercept) == (1, 0) for scale in scales):
        return dtype
    is_shift = all(scale.slope == 1 and scale.intercept % 1 == 0 for scale in scales)
    if dtype.kind in "iu" and is_shift and picture.no_data is None:
        minimum = np.iinfo(dtype).min
        maximum = 2**picture.bits - 1 if picture.bits else np.iinfo(dtype).max
        for candidate in map(np.iinfo, (np.uint16, np.int16)):
            if all(
                candidate.min - minimum <= s.intercept <= candidate.max - maximum for s in scales
            ):
                return np.dtype(candidate.dtype)
    return np.result_type(dtype, np.float32)


def _apply_value_scales(picture: Picture) -> Picture:
    scales, dtype = picture.value_scales, _get_physical_dtype(picture)
    if all((scale.slope, scale.intercept) == (1, 0) for scale in scales):
        return replace(picture, value_scales=())
    shape = [1] * len(picture.axes)
    shape[picture.geometry.channel or 0] = len(scales)
    float_dtype = np.result_type(dtype, np.float32)
    slopes = np.array([scale.slope for scale in scales], float_dtype).reshape(shape)
    intercepts = np.array([scale.intercept for scale in scales], float_dtype).reshape(shape)
    stored = as_computable(picture.data)
    values = stored * slopes + intercepts
    if picture.no_data is not None:
        values = np.where(stored == picture.no_data, np.nan, values)
    return replace(
        picture,
        data=values.astype(dtype),
        value_scales=(),
        no_data=None if picture.no_data is None else np.nan,
        bits=None,
        channels=tuple(replace(channel, contrast_limits=None) for channel in picture.channels),
    )
