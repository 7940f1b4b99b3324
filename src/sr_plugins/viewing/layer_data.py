"""Conversion between a file's `Picture` and napari's (data, attributes, type) tuples."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from sr_plugins import io
from sr_plugins.core.axes import Axes, Step
from sr_plugins.core.record import Record
from sr_plugins.errors import InputError
from sr_plugins.files.pictures import get_model_input
from sr_plugins.io import conversion, pyramid, units
from sr_plugins.samples.cropping import crop_lazily
from sr_plugins.viewing.geometry import get_world_matrix
from sr_plugins.viewing.metadata import (
    FILE_KEY,
    MAX_TEXTURE_SIDE,
    RECORD_KEY,
    LayerData,
    infer_axes,
)

_DEFAULT_COLORMAPS = "green", "magenta", "cyan", "yellow", "red", "blue"


def convert_to_layers(picture: io.Picture, name: str) -> list[LayerData]:
    """Return a layer for each channel of `picture`, and for each of its label images."""
    # A layer holds no value scale, so this applies it.
    picture = conversion.convert(picture.with_axes(), keeps=(), keep_gps=False)
    data, axes = get_model_input(picture)
    permutation = axes.get_permutation("TZYXS" if axes.colour else "TZYX")
    channel_axes = [
        axis for axis in permutation if axes.letters[axis] in "C" + "S" * (not axes.colour)
    ]
    permutation = channel_axes + [axis for axis in permutation if axis not in channel_axes]
    data = _make_array(data, axes.spatial).transpose(permutation)
    axes = axes.transpose(permutation)
    letters = axes.letters[len(channel_axes) :].removesuffix("S")
    steps = [picture.measured_steps.get(letter, Step(1)) for letter in letters]
    shared = {
        "scale": [step.size for step in steps],
        "translate": [step.origin for step in steps],
        "units": [step.unit if units.is_physical(step.unit) else "pixel" for step in steps],
        "axis_labels": list(letters.lower()),
    }
    indices = list(np.ndindex(data.shape[: len(channel_axes)]))
    layers: list[LayerData] = []
    for number, index in enumerate(indices):
        levels = _subsample_levels(data[index], len(letters))
        channel = picture.channels[number] if number < len(picture.channels) else io.Channel()
        metadata: dict[str, Any] = {FILE_KEY: {"rgb": axes.colour, "icc": picture.icc}}
        if picture.record:
            metadata[RECORD_KEY] = picture.record.as_dict()
        attributes = shared | {
            "name": (not axes.colour and channel.name)
            or (f"{name} [{number}]" if len(indices) > 1 else name),
            "metadata": metadata,
            "multiscale": len(levels) > 1,
        }
        is_labels = picture.is_label and data.dtype.kind != "f" and not axes.colour
        if not is_labels:
            attributes |= _get_display_attributes(picture, channel, number, len(indices))
            attributes["rgb"] = axes.colour
        layer_type = "labels" if is_labels else "image"
        layers.append((levels if len(levels) > 1 else levels[0], attributes, layer_type))
    for labels in picture.labels:
        layers += convert_to_layers(replace(labels, is_label=True), labels.name or f"{name} labels")
    return layers


def convert_to_picture(layers: Sequence[LayerData], axes: Axes | None = None) -> io.Picture:
    """Return one picture, with a channel for each image layer, and the Labels layers as labels.

    `axes` replaces what the first layer's labels and units imply. Lazy data stays lazy.
    """
    images = [layer for layer in layers if layer[2] == "image"] or layers[:1]
    arrays = [crop_lazily(data[0] if more["multiscale"] else data) for data, more, _ in images]
    attributes = images[0][1]
    axes = axes or infer_axes(arrays[0].shape, attributes)
    keys = {get_channel_key(array, layer[1]) for array, layer in zip(arrays, images, strict=True)}
    if len(keys) > 1:
        names = ", ".join(repr(layer[1]["name"]) for layer in images)
        raise InputError(
            f"The layers {names} cannot be the channels of one file: each must have a single "
            "channel, and the same shape, dtype, units and transform. Save them separately."
        )
    data = _make_array(arrays[0], axes.spatial)
    if len(arrays) > 1:
        data = da.stack([pyramid.rechunk_to_blocks(array, axes.spatial) for array in arrays])
        axes = replace(axes, letters=f"C{axes.letters}", shape=data.shape)
    is_label = images[0][2] == "labels"
    has_channels = not is_label and (len(images) > 1 or axes.channel is None)
    name = attributes["name"] if len(images) == 1 else ""
    labels = [layer for layer in layers if not any(layer is image for image in images)]
    records = [layer[1]["metadata"].get(RECORD_KEY) for layer in images]
    return io.Picture.from_geometry(
        data,
        axes,
        name=re.sub(r"[/\\]|^\.+$", "_", name) if is_label else name,  # it names a directory
        channels=tuple(_describe_channel(layer[1]) for layer in images if has_channels),
        icc=attributes["metadata"].get(FILE_KEY, {}).get("icc"),
        is_label=is_label,
        labels=tuple(convert_to_picture([layer]) for layer in labels),
        record=Record.from_dict(records[0]) if records.count(records[0]) == len(records) else None,
    )


def rename_unnamed_axis(picture: io.Picture, allows_untyped: bool) -> io.Picture:
    """Keep a writer from storing a single unnamed axis as Z, which would make time a distance.

    It becomes T, as in Bio-Formats, unless the file `allows_untyped` axes and has no channels.
    """
    is_untyped = allows_untyped and not {*"CS"} & {*picture.axes}
    if picture.axes.count("Q") != 1 or "T" in picture.axes or is_untyped:
        return picture
    steps = {name.replace("Q", "T"): step for name, step in picture.steps.items()}
    labels = tuple(rename_unnamed_axis(one, False) for one in picture.labels)
    return replace(picture, axes=picture.axes.replace("Q", "T"), steps=steps, labels=labels)


def get_channel_key(array: Any, attributes: Mapping[str, Any]) -> Hashable:
    """Return a key that is equal for layers that can be the channels of one image."""
    if infer_axes(array.shape, attributes).channel is not None:
        return object()
    matrix = get_world_matrix(attributes).round(12)
    return array.shape, array.dtype, tuple(matrix.flat), tuple(attributes["units"])


def _make_array(data: Any, spatial: Sequence[int]) -> Any:
    """Wrap anything that reads when it is sliced in a dask array."""
    is_array = isinstance(data, np.ndarray | da.Array)
    return data if is_array else pyramid.rechunk_to_blocks(data, spatial)


def _subsample_levels(data: Any, ndim: int) -> list[Any]:
    """Return `data`, and strided views of it if its planes exceed a texture."""
    levels, prefix = [data], (slice(None),) * (ndim - 2)
    if max(data.shape[ndim - 2 : ndim]) > MAX_TEXTURE_SIDE:
        while max(levels[-1].shape[ndim - 2 : ndim]) > MAX_TEXTURE_SIDE // 4:
            levels.append(levels[-1][*prefix, ::2, ::2])
    return levels


def _get_display_attributes(
    picture: io.Picture, channel: io.Channel, index: int, channel_count: int
) -> dict[str, Any]:
    colormap = "gray_r" if picture.inverted else "gray"
    if channel.colour and channel.colour.upper() != "FFFFFF":
        colormap = f"#{channel.colour}"
    elif channel_count > 1 and not channel.colour:
        colormap = _DEFAULT_COLORMAPS[index % len(_DEFAULT_COLORMAPS)]
    attributes: dict[str, Any] = {"colormap": colormap}
    if channel_count > 1:
        attributes["blending"] = "additive" if index else "translucent_no_depth"
    if channel.contrast_limits and channel.contrast_limits[0] < channel.contrast_limits[1]:
        attributes["contrast_limits"] = channel.contrast_limits
    return attributes


def _describe_channel(attributes: Mapping[str, Any]) -> io.Channel:
    """Files hold one color for a channel, so a colormap with several hues is stored as white."""
    colors = np.asarray(attributes["colormap"]["colors"])[:, :3]
    is_ramp = np.linalg.matrix_rank(colors, tol=0.05) == 1 and not colors[0].any()
    color = bytes(np.rint(255 * (colors[-1] if is_ramp else np.ones(3))).astype(np.uint8))
    low, high = map(float, attributes["contrast_limits"])
    return io.Channel(attributes["name"], color.hex().upper(), (low, high))
