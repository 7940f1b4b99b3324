"""One run of the Upscale widget: several layers, in memory or as the channels of OME-Zarr files."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from sr_plugins import registry
from sr_plugins.core.axes import Axes, Index
from sr_plugins.core.record import Record
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.files.labels import is_label_image
from sr_plugins.io import Picture, formats
from sr_plugins.runtime.progress import Progress, split_progress
from sr_plugins.samples.cropping import crop_lazily, crop_planes, read_crop
from sr_plugins.viewing.layer_calls import LayerCall
from sr_plugins.viewing.layer_data import convert_to_picture, get_channel_key
from sr_plugins.viewing.metadata import LayerData, infer_file_axes
from sr_plugins.viewing.results import upscale_for_viewer
from sr_plugins.viewing.stored import validate_new_path


@dataclass(frozen=True)
class LayerResult:
    levels: list[Any]
    record: Record
    path: Path | None
    uncertainty: list[Any] = field(default_factory=list)  # its levels, if it was requested


def upscale_layers(
    upscaler: Upscaler,
    layers: Sequence[tuple[LayerData, LayerCall]],
    *,
    path: Path | None,
    letters: str,
    uncertainty: bool,
    detect_labels: bool,
    progress: Progress,
    **settings: Any,
) -> list[LayerResult]:
    """Return the result of each layer. Labels and boolean masks are upscaled by `nearest`.

    With `detect_labels`, so is an image layer that looks like labels. With a `path`, layers on
    one grid become the channels of one file, and each further group gets a numbered file beside
    it. `letters` names the axes in those files.
    """
    is_categorical = [
        kind == "labels" or data.dtype == bool or (detect_labels and is_mask(data, call.axes))
        for (data, _, kind), call in layers
    ]
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, (layer, _) in enumerate(layers):
        is_channel = path and not is_categorical[index]
        groups[get_channel_key(*layer[:2]) if is_channel else index].append(index)
    suffixes = ["", *(f"-{number}" for number in range(2, len(groups) + 1))]
    for suffix in [*suffixes, *(f"{suffix}-uncertainty" for suffix in suffixes if uncertainty)]:
        if path:
            validate_new_path(_append_to_stem(path, suffix))
    results: dict[int, LayerResult] = {}
    for number, (indices, suffix) in enumerate(zip(groups.values(), suffixes, strict=True)):
        group, call = [layers[index][0] for index in indices], layers[indices[0]][1]
        group_upscaler, group_settings, passes = (
            upscaler,
            settings,
            [True, False] if uncertainty else [False],
        )
        if is_categorical[indices[0]]:
            group_upscaler, group_settings, passes = registry.get("nearest"), {}, [False]
            if call.planes and call.context_axis is not None:
                ((data, attributes, kind),) = group
                group = [(crop_planes(data, call.context_axis, call.planes), attributes, kind)]
            call = replace(call, context_axis=None, planes=None)
        group_progress = split_progress(progress, number, len(groups))
        upscale = partial(_upscale_group, group_upscaler, group, call, letters, **group_settings)
        outputs = [
            upscale(
                path=path and _append_to_stem(path, suffix + "-uncertainty" * is_uncertainty),
                uncertainty=is_uncertainty,
                progress=split_progress(group_progress, pass_index, len(passes)),
            )
            for pass_index, is_uncertainty in enumerate(passes)
        ]
        record = Record.of(group_upscaler, group_settings | call.keywords)
        for index, *uncertainties, levels in zip(indices, *outputs, strict=True):
            group_path = path and _append_to_stem(path, suffix)
            results[index] = LayerResult(levels, record, group_path, *uncertainties)
    return [results[index] for index in range(len(layers))]


def _upscale_group(
    upscaler: Upscaler, layers: list[LayerData], call: LayerCall, letters: str, **options: Any
) -> list[list[Any]]:
    """Return the levels of each layer."""
    data, attributes, _ = layers[0]
    options["planes"] = call.planes
    if options["path"] is None:
        return [upscale_for_viewer(upscaler, data, **options, **call.keywords)]
    file_axes = infer_file_axes(data.shape, attributes, call.axes, letters)
    validated = Picture(data).with_axes(file_axes.letters).geometry
    picture = convert_to_picture(layers, replace(validated, steps=file_axes.steps))
    if len(layers) > 1:
        call = call.prepend_channels(len(layers))
    levels = upscale_for_viewer(upscaler, picture.data, picture=picture, **options, **call.keywords)
    if len(layers) == 1:
        return [levels]
    return [[level[channel] for level in levels] for channel in range(len(layers))]


def is_mask(data: Any, axes: Axes) -> bool:
    """Apply the command's test for label images to a layer's data."""
    return is_label_image(_CropReader(data), replace(axes, shape=tuple(data.shape)))


class _CropReader:
    """Reads through `read_crop`, which is safe beside napari's own thread."""

    def __init__(self, data: Any) -> None:
        self._data, self.dtype = data, crop_lazily(data).dtype

    def __getitem__(self, index: Index) -> Any:
        return read_crop(self._data, index)


def _append_to_stem(path: Path, text: str) -> Path:
    stem, suffix = formats.split_suffix(path.name)
    return path.with_name(stem + text + suffix)
