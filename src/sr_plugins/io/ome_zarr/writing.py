"""Writing OME-Zarr pyramids: version 0.4 from a zarr 2 input, and otherwise 0.5."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import gcd
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from sr_plugins.core.axes import Step
from sr_plugins.core.record import Record
from sr_plugins.io import pyramid, storing, units
from sr_plugins.io.features import Feature
from sr_plugins.io.formats import Compression, WriteOptions
from sr_plugins.io.metadata import ome_xml
from sr_plugins.io.ome_zarr.reading import (
    INVENTORY_KEY,
    OME_XML_PATH,
    RECORD_KEY,
    RGBA_CHANNELS,
    Layout,
    get_ome_attributes,
)
from sr_plugins.io.picture import NAMED_STACK_AXES, Channel, Picture
from sr_plugins.runtime.progress import map_progress, split_progress

_AXIS_TYPES = {"T": "time", "C": "channel", **dict.fromkeys("ZYX", "space"), **NAMED_STACK_AXES}
_VERSIONS = {2: "0.4", 3: "0.5"}  # by zarr format
_METADATA_FILES = {"zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata", ".DS_Store"}
_CHUNK_NAME = re.compile(r"c|(c\.)?\d+(\.\d+)*")


def read_record(path: Path) -> Record | None:
    return Record.from_dict(zarr.open(path, mode="r").attrs.get(RECORD_KEY))


def is_complete(path: Path) -> bool:
    inventory: Any = zarr.open(path, mode="r").attrs.get(INVENTORY_KEY)
    return not inventory or inventory["bytes"] == _count_chunk_bytes(path, inventory["arrays"])


def _count_chunk_bytes(path: Path, array_paths: Sequence[str]) -> int:
    files = (file for name in array_paths for file in (path / name).rglob("*") if file.is_file())
    return sum(file.stat().st_size for file in files if file.name not in _METADATA_FILES)


def find_foreign_entry(path: Path) -> Path | None:
    """Return an entry of a zarr directory that belongs to neither its one image nor our result."""
    root = zarr.open(path, mode="r")
    inventory: Any = root.attrs.get(INVENTORY_KEY)
    if inventory:
        names = [*inventory["arrays"], OME_XML_PATH]
    else:
        multiscales = get_ome_attributes(root).get("multiscales", ())[:1]
        names = [dataset["path"] for one in multiscales for dataset in one["datasets"]]
    expected = {path} if isinstance(root, zarr.Array) else {path / name for name in names}
    groups = {parent for entry in expected for parent in entry.parents}
    for directory, subdirectories, files in path.walk():
        is_in_array = not expected.isdisjoint((directory, *directory.parents))
        for name in sorted({*subdirectories, *files} - _METADATA_FILES):
            is_chunk = is_in_array and _CHUNK_NAME.fullmatch(name)
            if not (is_chunk or directory / name in expected or directory / name in groups):
                return directory / name
    return None


def describe_unsupported(pictures: Sequence[Picture]) -> str:
    if any(picture.colour == "cmyk" for picture in pictures):
        return "CMYK"
    return "" if all(map(_arrange_axes, pictures)) else "axes beyond time, channel, z, y and x"


def write(path: Path, pictures: Sequence[Picture], options: WriteOptions) -> None:
    zarr_format: Any = _get_layout(pictures[0]).zarr_format
    root = zarr.open_group(path.absolute(), mode="a", zarr_format=zarr_format)  # or resume
    group_paths = [_get_layout(picture).path for picture in pictures]
    is_renumbered = len(set(group_paths)) < len(pictures)
    if is_renumbered:
        group_paths = list(map(str, range(len(pictures))))
        _set_ome_attributes(root, {"bioformats2raw.layout": 3})
    arrays = []
    for index, picture in enumerate(pictures):
        for parent_path, attributes in _get_layout(picture).parents.items():
            _set_ome_attributes(_require_group(root, parent_path), attributes)
        group = _require_group(root, group_paths[index])
        level_count = pyramid.count_levels(picture.geometry)
        progress = split_progress(options.progress, index, len(pictures))
        arrays += _write_image(group, picture, level_count, replace(options, progress=progress))
        if picture.labels:
            names = [label.name for label in picture.labels]
            _set_ome_attributes(_require_group(group, "labels"), {"labels": names})
        for label in picture.labels:
            label_options = replace(options, progress=map_progress(progress, 1, 1))
            label_group = _require_group(group, f"labels/{label.name}")
            arrays += _write_image(
                label_group, replace(label, is_label=True), level_count, label_options
            )
        for one in (picture, *picture.labels):
            for node_path, attributes in one.native.get(Feature.ZARR, {}).items():
                if not is_renumbered and (not node_path or node_path in root):
                    (root[node_path] if node_path else root).attrs.update(attributes)
    if all(_get_layout(picture).has_ome_xml for picture in pictures):
        _set_ome_attributes(root.require_group("OME"), {"series": group_paths})
        arranged = [ome_xml.arrange_axes(picture) or picture for picture in pictures]
        (path / OME_XML_PATH).write_bytes(
            ome_xml.build_document(arranged, path.name, has_tiff_data=False).encode()
        )
    storing.remove_journals(path)
    array_paths = [array.path for array in arrays]
    inventory: Any = {"arrays": array_paths, "bytes": _count_chunk_bytes(path, array_paths)}
    root = zarr.open_group(path.absolute(), mode="r+")
    root.attrs[INVENTORY_KEY] = inventory
    if pictures[0].record:
        root.attrs[RECORD_KEY] = pictures[0].record.as_dict()


def _get_layout(picture: Picture) -> Layout:
    return picture.storage.zarr or Layout()


def _require_group(parent: Any, path: str) -> Any:
    return parent.require_group(path) if path else parent


def _set_ome_attributes(group: Any, ome: dict[str, Any]) -> None:
    if ome:
        is_version_3 = group.metadata.zarr_format == 3
        group.attrs.update({"ome": {"version": _VERSIONS[3], **ome}} if is_version_3 else ome)


def _arrange_axes(picture: Picture) -> Picture | None:
    """Order the axes as time, one channel or custom axis, and space. None if they do not fit."""
    if "S" in picture.axes:
        if "C" in picture.axes:
            return None
        is_rgb = picture.colour == "rgb" and picture.get_length("S") == 3 + picture.alpha
        if is_rgb and not (picture.storage.rgb_inferred and picture.alpha):
            picture = replace(picture, channels=RGBA_CHANNELS[: picture.get_length("S")])
        picture = picture.convert_samples_to_channels()
    custom = "".join(NAMED_STACK_AXES)
    if sum(letter in f"CQ{custom}" for letter in picture.axes) == 1:
        custom += "Q"  # an axis without a type, of which the format allows one
    named = picture.restrict_letters(f"TCZYX{custom}")
    if named is None or sum(letter in f"C{custom}" for letter in named.axes) > 1:
        return None
    return named.move_axes_last(f"TC{custom}ZYX")


def _write_image(
    group: Any, picture: Picture, level_count: int, options: WriteOptions
) -> list[Any]:
    picture = _arrange_axes(picture) or picture
    layout, zarr_format = _get_layout(picture), group.metadata.zarr_format
    # An uncalibrated axis counts in the input's pixels, so that the result overlays the input.
    steps = [
        picture.measured_steps.get(letter) or Step(1.0).scale_by(picture.get_zoom(letter))
        for letter in picture.axes
    ]
    axes = []
    for letter, step in zip(picture.axes, steps, strict=True):
        axis = {
            "name": NAMED_STACK_AXES.get(letter, letter.lower()),
            "type": _AXIS_TYPES.get(letter),
        }
        axis |= {} if picture.storage.relabeled else layout.axes.get(letter, {})
        axis |= {"type": "space"} if letter in "YX" else {}
        if units.is_physical(step.unit) or picture.storage.relabeled:
            axis["unit"] = step.unit
        axes.append({key: value for key, value in axis.items() if value})

    def create_array(name: str, chunks: tuple[int, ...], **keywords: Any) -> Any:
        if name in group:
            return group[name]
        keywords["compressors"] = _select_compressor(options.compression, zarr_format)
        if zarr_format == 2:
            keywords["chunk_key_encoding"] = {"name": "v2", "separator": "/"}
            return group.create_array(name, chunks=chunks, **keywords)
        if inner := layout.inner_chunks:
            sizes = [
                _select_inner_size(n, inner.get(a, n))
                for a, n in zip(picture.axes, chunks, strict=True)
            ]
            keywords["shards"] = tuple(
                -(-n // size) * size for n, size in zip(chunks, sizes, strict=True)
            )
            chunks = tuple(sizes)
        names = [axis["name"] for axis in axes]
        return group.create_array(name, chunks=chunks, dimension_names=names, **keywords)

    arrays = pyramid.write_levels(picture, create_array, level_count, options.progress)
    multiscale = {
        **({"version": _VERSIONS[2]} if zarr_format == 2 else {}),
        "name": picture.name or "image",
        "axes": axes,
        "datasets": [_build_dataset(picture.axes, steps, level) for level in range(level_count)],
        "type": "nearest" if picture.is_label else "mean",
    }
    ome: dict[str, Any] = {"multiscales": [multiscale]}
    if len(picture.channels) == picture.get_length("C"):
        ome["omero"] = {"channels": [_build_channel(one, picture) for one in picture.channels]}
    if picture.is_label:
        ome["image-label"] = {}
    for key, value in {} if picture.storage.relabeled else layout.attributes.items():
        ome[key] = ome.get(key, {}) | value
    if not isinstance(ome.get("omero", {}).get("channels"), list):
        ome.pop("omero", None)
    _set_ome_attributes(group, ome)
    return arrays


def _select_inner_size(shard_size: int, source_size: int) -> int:
    """Return the input's chunk size if it divides the shard, or else a power of two near it."""
    if source_size >= shard_size or gcd(shard_size, source_size) == source_size:
        return min(source_size, shard_size)
    return 1 << (source_size.bit_length() - 1)


def _select_compressor(compression: Compression | None, zarr_format: int) -> Any:
    if compression == "deflate":
        settings = {"level": 1}
        return (
            {"id": "gzip", **settings}
            if zarr_format == 2
            else {"name": "gzip", "configuration": settings}
        )
    return None if compression == "none" else "auto"  # which is zstd


def _build_dataset(letters: str, steps: Sequence[Step], level: int) -> dict[str, Any]:
    steps = [
        s.scale_by(0.5**level) if a in "YX" else s for a, s in zip(letters, steps, strict=True)
    ]
    transformations = [
        {"type": "scale", "scale": [step.size for step in steps]},
        {"type": "translation", "translation": [step.origin for step in steps]},
    ]
    return {"path": str(level), "coordinateTransformations": transformations}


def _build_channel(channel: Channel, picture: Picture) -> dict[str, Any]:
    dtype = picture.data.dtype
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (0, 1)
    high = 2**picture.bits - 1 if picture.bits else high
    start, end = map(float, channel.contrast_limits or (low, high))
    window = {"min": min(low, start), "max": max(high, end), "start": start, "end": end}
    return {
        "label": channel.name,
        "color": channel.colour or "FFFFFF",
        "window": window,
        "active": True,
    }
