"""ImageJ's metadata, and writing its hyperstacks."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.axes import Step
from sr_plugins.io import units
from sr_plugins.io.arrays import NearestArray
from sr_plugins.io.features import Feature
from sr_plugins.io.formats import WriteOptions
from sr_plugins.io.metadata import xmp
from sr_plugins.io.picture import Channel, Picture, ValueScale
from sr_plugins.io.tiff import writing
from sr_plugins.io.tiff.writing import is_complete as is_complete
from sr_plugins.io.tiff.writing import read_record as read_record

_DTYPES = "uint8", "uint16", "int16", "float32"
_AXIS_ORDER = "TZCYXS"
_KEPT_KEYS = re.compile(
    r"[yztv]?unit|fps|loop|min|max|mode|[xyz]origin|inverty|c[f\d]|zeroclip"
    r"|Info|Labels|Ranges|LUTs|Properties"
)
_PER_PLANE_KEYS = "Labels", "Ranges", "LUTs", "mode", "zorigin"
_STALE_INFO_LINE = re.compile(rf"{xmp.GPS_PATTERN}|^\s*(sr-plugins|Size[XY]) =")
_DEFAULT_COLORS = "FF0000", "00FF00", "0000FF", "FFFFFF", "00FFFF", "FF00FF", "FFFF00"
_UNIT_KEYS = {"X": "unit", "Y": "yunit", "Z": "zunit", "T": "tunit"}
_STRAIGHT_LINE = 0  # the code of the calibration function c0 + c1 * x


def apply_metadata(picture: Picture, metadata: dict[str, Any]) -> Picture:
    is_composite = metadata.get("channels", 1) > 1 or picture.data.dtype != np.uint8
    if "S" in picture.axes and "C" not in picture.axes and is_composite:
        picture = picture.convert_samples_to_channels()
    kept = {key: value for key, value in metadata.items() if _KEPT_KEYS.fullmatch(key)}
    tables = np.reshape(metadata.get("LUTs", []), (-1, 3, 256))
    picture = replace(
        picture.move_axes_last(_AXIS_ORDER).add_native(Feature.IMAGEJ, kept),
        steps=_read_steps(picture, metadata),
        channels=_read_channels(picture, metadata, tables),
        inverted=picture.inverted or (len(tables) == 1 and is_inverting(tables[0])),
    )
    if "unit" in metadata:
        picture = picture.update_storage(nominal_resolution=False)
    if metadata.get("cf") == _STRAIGHT_LINE:  # which is also how ImageJ stores signed 16-bit data
        unit = str(metadata.get("vunit", "")).replace("Gray Value", "")
        scale = ValueScale(float(metadata.get("c1", 1)), float(metadata.get("c0", 0)), unit)
        picture = replace(picture, value_scales=(scale,))
    if "ROI" in metadata or "Overlays" in metadata:
        picture = picture.add_omitted("ImageJ selections and overlays")
    return picture


def is_inverting(table: NDArray[Any]) -> bool:
    """Return whether a (3, n) lookup table gets darker as the value grows."""
    brightness = table.sum(0, np.int64)
    return bool(brightness[0] > brightness[-1] and (np.diff(brightness) <= 0).all())


def _parse_unit(text: object) -> str:
    """Older versions of tifffile made users escape µ themselves, so it may be escaped twice."""
    return units.parse_unit(str(text).replace("\\u00B5", "µ"))


def _read_steps(picture: Picture, metadata: dict[str, Any]) -> dict[str, Step]:
    unit = metadata.get("unit", "")
    sizes: dict[str, tuple[Any, str]] = {}
    for letter in "XY":
        if letter in picture.steps or unit not in ("", "pixel"):
            step = picture.steps.get(letter, Step(1))
            sizes[letter] = (
                step.size,
                _parse_unit(metadata.get(_UNIT_KEYS[letter], unit or step.unit)),
            )
    sizes["Z"] = abs(metadata.get("spacing", 0)), _parse_unit(metadata.get("zunit", unit))
    sizes["T"] = metadata.get("finterval"), _parse_unit(metadata.get("tunit", "sec"))
    return {
        letter: replace(step, origin=0.0 - metadata.get(f"{letter.lower()}origin", 0) * step.size)
        for letter, step in units.create_steps(**sizes).items()
    }


def _read_channels(
    picture: Picture, metadata: dict[str, Any], tables: NDArray[Any]
) -> tuple[Channel, ...]:
    count = picture.get_length("C")
    if count == 1:
        return ()
    labels = np.atleast_1d(metadata.get("Labels", [])).tolist()
    # A label belongs to a plane. It names a channel if all planes of that channel share it.
    names = labels[:count] if labels == labels[:count] * (picture.plane_count // count) else []
    colors = [bytes(table[:, -1]).hex().upper() for table in tables] or _DEFAULT_COLORS
    ranges = [tuple(pair) for pair in np.reshape(metadata.get("Ranges", []), (-1, 2)).tolist()]
    columns = [*names, *[""] * count], [*colors, *[""] * count], [*ranges, *[None] * count]
    return tuple(map(Channel, *columns, strict=False))[:count]


def describe_unsupported(pictures: Sequence[Picture]) -> str:
    picture, dtype = pictures[0], pictures[0].data.dtype.name
    is_wide = max(picture.geometry.plane_shape) > writing.MAX_FLAT_SIZE
    is_supported = (
        len(pictures) == 1
        and dtype in _DTYPES
        and ("S" not in picture.axes or (picture.colour == "rgb" and dtype == "uint8"))
        and picture.restrict_letters(_AXIS_ORDER) is not None
        and picture.nbytes <= writing.MAX_CLASSIC_BYTES
        and not (is_wide and writing.needs_pyramid(pictures))
    )
    return "" if is_supported else "this size, dtype or layout"


def write(path: Path, pictures: Sequence[Picture], options: WriteOptions) -> None:
    (picture,) = pictures
    picture = (picture.restrict_letters(_AXIS_ORDER) or picture).move_axes_last(_AXIS_ORDER)
    metadata = _build_metadata(picture)
    has_table = Feature.PALETTE in picture.native or "LUTs" in metadata
    picture = replace(picture, inverted=picture.inverted and not has_table)  # the table inverts
    keywords = writing.build_options(picture, options.compression or "none")
    keywords |= {"metadata": metadata, "colormap": picture.native.get(Feature.PALETTE)}
    if "unit" in metadata:  # the resolution tags then count in that unit
        resolution = [1 / picture.steps[letter].size for letter in "XY"]
        keywords |= {"resolution": resolution, "resolutionunit": None}
    with writing.open_writer(path, pictures, "imagej") as (writer, first_page_tags):
        keywords["extratags"] += first_page_tags
        writing.write_flat(writer, picture, keywords, path.parent, options.progress)


def _resample_labels(labels: list[str], picture: Picture) -> list[str]:
    """Give each plane the label of the nearest input plane. An RGB composite has only one."""
    frame_count, depth, channel_count = map(picture.get_length, "TZC")
    shape = frame_count, round(depth / picture.get_zoom("Z")), channel_count
    table = np.array([*labels, *[""] * prod(shape)][: prod(shape)]).reshape(shape)
    return list(map(str, np.ravel(NearestArray(table, (frame_count, depth, channel_count)))))


def _build_metadata(picture: Picture) -> dict[str, Any]:
    source = picture.native[Feature.IMAGEJ]
    stale_keys = (*_UNIT_KEYS.values(), *_PER_PLANE_KEYS * picture.storage.relabeled)
    metadata = {key: value for key, value in source.items() if key not in stale_keys}
    for letter in "xy":  # counted from the first pixel's edge
        if f"{letter}origin" in metadata:
            metadata[f"{letter}origin"] *= picture.get_zoom(letter.upper())
    if (zoom := picture.get_zoom("Z")) != 1:
        if "zorigin" in metadata:  # counted from the first plane's center
            metadata["zorigin"] = metadata["zorigin"] * zoom + (zoom - 1) / 2
        if "unit" in source:
            metadata["spacing"] = 1 / zoom  # ImageJ omits a spacing of 1
    if "Labels" in metadata:
        metadata["Labels"] = _resample_labels(np.atleast_1d(metadata["Labels"]).tolist(), picture)
    steps = dict(picture.steps)
    is_tag_unit = (
        "unit" not in source and "X" in steps and steps["X"].unit in ("", "inch", "centimeter")
    )
    if is_tag_unit or not {*"XY"} <= steps.keys():
        steps = {letter: step for letter, step in steps.items() if letter not in "XY"}
    length_unit = steps["X"].unit if "X" in steps else ""
    for letter, step in steps.items():
        key = _UNIT_KEYS.get(letter)
        if key and (
            key in source or step.unit != {"X": "", "T": "second"}.get(letter, length_unit)
        ):
            spelling = str(source.get(key, "")).replace("\\u00B5", "µ")
            is_same_unit = _parse_unit(spelling) == step.unit
            metadata[key] = (
                spelling if is_same_unit else units.get_symbol(step.unit, letter) or step.unit
            )
    metadata |= {
        key: steps[a].size for a, key in (("Z", "spacing"), ("T", "finterval")) if a in steps
    }
    if not picture.value_scales and source.get("cf") == _STRAIGHT_LINE:
        metadata = {
            key: value for key, value in metadata.items() if not re.fullmatch(r"c[f\d]", key)
        }
    for scale in picture.value_scales[:1]:
        metadata |= {"cf": _STRAIGHT_LINE, "c0": scale.intercept, "c1": scale.slope}
    lines = [one for one in source.get("Info", "").splitlines() if not _STALE_INFO_LINE.search(one)]
    lines += [f"sr-plugins = {picture.record.to_json()}"] if picture.record else []
    metadata.pop("Info", None)
    return metadata | {"axes": picture.axes} | ({"Info": "\n".join(lines)} if lines else {})
