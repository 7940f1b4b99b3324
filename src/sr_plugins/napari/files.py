"""The reader and the writer, for every format of `sr_plugins.io`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from napari.utils.notifications import show_warning

from sr_plugins import io
from sr_plugins.errors import SRError
from sr_plugins.io import formats, search
from sr_plugins.napari.jobs import capture_file_warnings
from sr_plugins.viewing.layer_data import convert_to_layers, convert_to_picture, rename_unnamed_axis
from sr_plugins.viewing.metadata import TRANSFORM_WARNING, LayerData, is_axis_aligned
from sr_plugins.viewing.stored import validate_new_path


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Return the reader for one image's path. napari's own reader stacks several files."""
    is_supported = isinstance(path, str) and not search.is_plain_directory(Path(path))
    return read_layers if is_supported else None


def read_layers(path: str) -> list[LayerData]:
    stem = formats.split_suffix(Path(path).name)[0]
    with capture_file_warnings(_show_file_warning):
        pictures = [replace(one, record=io.read_record(path)) for one in io.read(path)]
    return [layer for picture in pictures for layer in convert_to_layers(picture, stem)]


def write_layers(path: str, layers: list[LayerData]) -> list[str]:
    """Write image layers as the channels of one new file, with any Labels layers as its labels."""
    try:
        validate_new_path(Path(path))
        with capture_file_warnings(_show_file_warning):
            is_zarr = Path(path).suffix.lower() == ".zarr"
            picture = rename_unnamed_axis(convert_to_picture(layers), is_zarr)
            io.write(path, [picture if is_zarr else _add_tiff_losses(picture)])
    except ValueError as error:  # napari would report only that no plugin can write the layers
        raise SRError(str(error)) from error
    if not all(is_axis_aligned(attributes) for _, attributes, _ in layers):
        show_warning(TRANSFORM_WARNING)
    return [path]


def _add_tiff_losses(picture: io.Picture) -> io.Picture:
    """Name what only OME-Zarr holds of a layer, so that writing warns of it."""
    losses = {
        "a scale or origin without a unit": any(not step.unit for step in picture.steps.values()),
        "the origin in time": "T" in picture.steps and picture.steps["T"].origin,
        "its type, Labels": picture.is_label,
    }
    return picture.add_omitted(*(name for name, is_lost in losses.items() if is_lost))


def _show_file_warning(file_name: str, text: str) -> None:
    show_warning(f"{text} ({file_name})")
