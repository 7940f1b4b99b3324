"""Reading OME-Zarr and plain zarr arrays."""

import warnings
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from sr_plugins.core.axes import Step
from sr_plugins.core.labeled_arrays import find_no_data_value, get_axis_letters
from sr_plugins.errors import InputError
from sr_plugins.io import formats, limits, units
from sr_plugins.io.features import Feature
from sr_plugins.io.metadata import ome_xml
from sr_plugins.io.picture import NAMED_STACK_AXES, Channel, Picture, Storage

RECORD_KEY, INVENTORY_KEY = "sr_plugins", "sr_plugins_inventory"
OME_XML_PATH = "OME/METADATA.ome.xml"
RGBA_CHANNELS = (
    Channel("Red", "FF0000"),
    Channel("Green", "00FF00"),
    Channel("Blue", "0000FF"),
    Channel("Alpha"),
)
_COLLECTION_KEYS = "plate", "well", "bioformats2raw.layout", "series"
_IMAGE_KEYS = "omero", "image-label"
_GRID_KEYS = "resolution", "offset", "voxel_size", "pixelResolution"  # no standard defines them
# Rewritten, or stale.
_REPLACED_KEYS = {
    *_COLLECTION_KEYS, *_IMAGE_KEYS, RECORD_KEY, INVENTORY_KEY, "ome", "multiscales", "labels",
    "_ARRAY_DIMENSIONS", "_creator", *_GRID_KEYS,
}  # fmt: skip
_LETTERS_BY_TYPE = {"time": "T", "channel": "C"} | {name: a for a, name in NAMED_STACK_AXES.items()}


@dataclass(frozen=True)
class Layout:
    """Where and how an image was stored."""

    zarr_format: int = 3
    path: str = ""  # of the image's group
    parents: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # OME attributes by path
    attributes: Mapping[str, Any] = field(default_factory=dict)  # "omero" and "image-label"
    axes: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # by letter
    inner_chunks: Mapping[str, int] | None = None  # by letter, if the array was sharded
    has_ome_xml: bool = False


def get_ome_attributes(node: Any) -> dict[str, Any]:
    return dict(node.attrs.get("ome", node.attrs))


def read(path: Path) -> list[Picture]:
    root = zarr.open(path.absolute(), mode="r")
    with warnings.catch_warnings(action="ignore"):  # zarr warns of each stray file
        if isinstance(root, zarr.Array):
            return [replace(_read_plain_array(root), is_label=_is_inside_labels(path))]
        pictures = list(_iterate_images(root, {}))
        groups = (
            [name for name, _ in root.groups()] if "multiscales" in get_ome_attributes(root) else []
        )
    if not pictures:
        raise InputError("It contains no OME-Zarr image. Name the directory of one array in it.")
    if _is_inside_labels(path):
        pictures = [replace(picture, is_label=True) for picture in pictures]
    if others := [f"the group {name}" for name in groups if name != "labels"]:
        pictures[0] = pictures[0].add_omitted(*others)
    return _apply_ome_xml(pictures, root, path) if (path / OME_XML_PATH).is_file() else pictures


def _read_plain_array(array: Any) -> Picture:
    """Follow xarray's conventions for the names of dimensions and for missing values."""
    attributes = dict(array.attrs)
    if "_ARRAY_DIMENSIONS" in attributes and array.fill_value:  # xarray's, in zarr format 2
        attributes["_FillValue"] = array.fill_value
    elif isinstance(text := attributes.get("_FillValue"), str):  # a float, in format 3
        attributes["_FillValue"] = np.frombuffer(b64decode(text), "<f8")[0]
    picture = Picture(_validate_array(array), no_data=find_no_data_value(attributes))
    names = attributes.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None)
    letters = get_axis_letters(names or ())
    if {*"YX"} <= {*letters}:
        letters = [a if a and letters.index(a) == n else "Q" for n, a in enumerate(letters)]
        picture = picture.with_axes("".join(letters))
    omitted = (f"the attribute {key}" for key in _GRID_KEYS if key in attributes)
    return _add_user_attributes(picture.add_omitted(*omitted), {"": array})


def _is_inside_labels(path: Path) -> bool:
    """A label image need not have "image-label": its location identifies it."""
    path = path.resolve()
    for directory in (path, *path.parents):
        if directory.name == "labels" and formats.is_zarr(directory):
            if directory != path or "multiscales" not in get_ome_attributes(
                zarr.open(path, mode="r")
            ):
                return True
        elif not formats.is_zarr(directory):
            break
    return False


def _iterate_images(group: Any, parents: dict[str, Any]) -> Iterator[Picture]:
    if "multiscales" in get_ome_attributes(group):
        labels = _iterate_images(group["labels"], {}) if "labels" in group else ()
        prefix = f"{group.path}/labels/".lstrip("/")
        yield replace(
            _read_image(group, parents),
            labels=tuple(
                replace(one, name=one.storage.zarr.path.removeprefix(prefix), is_label=True)
                for one in labels
            ),
        )
        return
    for _, child in sorted(group.groups(), key=lambda member: (len(member[0]), member[0])):
        yield from _iterate_images(child, {**parents, group.path: group})


def _read_image(group: Any, parents: dict[str, Any]) -> Picture:
    ome = get_ome_attributes(group)
    multiscale = ome["multiscales"][0]
    if "coordinateSystems" in multiscale:
        raise InputError("It is newer than OME-Zarr 0.5. Convert it to that version first.")
    dataset = multiscale["datasets"][0]
    data = _validate_array(group[dataset["path"]])
    # Version 0.3 lists only the axes' names, and earlier versions always have these five.
    axes = [{"name": a} if isinstance(a, str) else a for a in multiscale.get("axes", "tczyx")]
    axes = [{key: value for key, value in a.items() if isinstance(value, str)} for a in axes]
    letters = _assign_letters(axes)
    if len(letters) != data.ndim or len({axis["name"] for axis in axes} - {""}) < data.ndim:
        raise ValueError(f"its axes do not name the {data.ndim} dimensions of its array")
    sizes, origins = np.ones(data.ndim), np.zeros(data.ndim)
    for owner in (dataset, multiscale):
        for transformation in owner.get("coordinateTransformations") or ():
            if "path" in transformation:
                values = np.ravel(group[transformation["path"]][...])
                transformation = {transformation["type"]: values}
            factors = transformation.get("scale", 1)
            sizes, origins = (
                sizes * factors,
                origins * factors + transformation.get("translation", 0),
            )
    calibration = zip(letters, axes, sizes.tolist(), origins.tolist(), strict=True)
    channels = (ome.get("omero") or {}).get("channels") or ()
    attributes = {key: dict(ome[key]) for key in _IMAGE_KEYS if isinstance(ome.get(key), dict)}
    if not all(map(_is_valid_channel, channels)):  # a result gets what could be read of them
        del attributes["omero"]["channels"]
    layout = Layout(
        group.metadata.zarr_format,
        group.path,
        {
            path: {
                key: value
                for key, value in get_ome_attributes(parent).items()
                if key in _COLLECTION_KEYS
            }
            for path, parent in parents.items()
        },
        attributes,
        dict(zip(letters, axes, strict=True)),
        dict(zip(letters, data.chunks, strict=True)) if data.shards else None,
    )
    picture = Picture(
        data,
        letters,
        steps={
            letter: Step(size, units.parse_unit(axis.get("unit") or ""), origin)
            for letter, axis, size, origin in calibration
            if size and isfinite(size + origin)
        },
        name=_get_text(multiscale, "name") or group.path,
        channels=tuple(map(_parse_channel, channels)),
        is_label="image-label" in ome,
        storage=Storage(zarr=layout),
    )
    picture = _add_user_attributes(picture, {**parents, group.path: group, f"{group.path}/0": data})
    # The format cannot declare RGB, and fluorescence is displayed in those colors too.
    names = [channel.name.lower() for channel in picture.channels]
    spellings = (
        [one.name.lower() for one in RGBA_CHANNELS[: len(names)]],
        list("rgba"[: len(names)]),
    )
    if data.dtype == np.uint8 and picture.get_length("C") == len(names) > 2 and names in spellings:
        return replace(picture, axes=letters.replace("C", "S"), colour="rgb", alpha=len(names) > 3)
    return picture


def _add_user_attributes(picture: Picture, nodes: Mapping[str, Any]) -> Picture:
    """Attach the attributes that OME-Zarr does not define, by their node's path in a result."""
    attributes = {
        path.lstrip("/"): kept
        for path, node in nodes.items()
        if (kept := {key: value for key, value in node.attrs.items() if key not in _REPLACED_KEYS})
    }
    return picture.add_native(Feature.ZARR, attributes) if attributes else picture


def _get_text(settings: dict[str, Any], key: str) -> str:
    return value if isinstance(value := settings.get(key), str) else ""


def _get_window(settings: dict[str, Any], *keys: str) -> Any:
    """Return the values of `keys` in a channel's window, or None unless all are numbers."""
    window = settings.get("window")
    values = tuple(map(window.get, keys)) if isinstance(window, dict) else (None,)
    return values if all(type(n) in (int, float) and isfinite(n) for n in values) else None  # type: ignore[arg-type]


def _is_valid_channel(settings: dict[str, Any]) -> bool:
    types = {"label": str, "color": str, "family": str, "active": bool}
    return (
        all(isinstance(settings[key], kind) for key, kind in types.items() if key in settings)
        and "color" in settings
        and _get_window(settings, "min", "max", "start", "end") is not None
    )


def _parse_channel(settings: dict[str, Any]) -> Channel:
    label, color = _get_text(settings, "label"), _get_text(settings, "color")
    return Channel(label, color, _get_window(settings, "start", "end"))


def _apply_ome_xml(pictures: list[Picture], root: Any, path: Path) -> list[Picture]:
    """Attach bioformats2raw's XML, whose images are in the order of the "series" attribute."""
    document = ome_xml.parse_document((path / OME_XML_PATH).read_bytes())
    images = document.findall("Image")
    paths = get_ome_attributes(root["OME"]).get("series") if "OME" in root else None
    images_by_path = dict(
        zip(paths or (p.storage.zarr.path for p in pictures), images, strict=False)
    )
    results = []
    for picture in pictures:
        if (image := images_by_path.get(picture.storage.zarr.path)) is not None:
            described = ome_xml.apply_metadata(picture, ome_xml.Source(document, image))
            has_units = any(step.unit for step in picture.steps.values())
            picture = replace(
                described,
                steps=picture.steps if has_units else {**picture.steps, **described.steps},
                channels=picture.channels or described.channels,
            ).update_storage(zarr=replace(picture.storage.zarr, has_ome_xml=True))
        results.append(picture)
    return results


def _assign_letters(axes: Sequence[dict[str, Any]]) -> str:
    names = [axis["name"].upper() for axis in axes]
    letters = [_LETTERS_BY_TYPE.get(axis.get("type", "")) for axis in axes]
    if "Y" in names and "X" in names:
        pairs = zip(letters, names, strict=True)
        return "".join(
            name if name in (*"YX",) else a or (name if name in (*"TCZ",) else "Q")
            for a, name in pairs
        )
    stack_axes = zip(letters[:-2], axes, strict=False)
    return (
        "".join(a or ("Z" if axis.get("type") == "space" else "Q") for a, axis in stack_axes) + "YX"
    )


def _validate_array(array: Any) -> Any:
    limits.validate_shape(array.shape)
    limits.validate_block(array.chunks, array.dtype.itemsize)
    return array
