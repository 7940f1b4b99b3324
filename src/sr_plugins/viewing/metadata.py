"""What a layer's attributes say about its image. The GUI thread imports this, so it is light."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sr_plugins.core.axes import Axes, Step
from sr_plugins.viewing.geometry import get_world_matrix

type LayerData = tuple[Any, dict[str, Any], str]  # napari's (data, attributes, layer type)

# Keys of `layer.metadata`.
RECORD_KEY = "sr_plugins"  # how a result was made
FILE_KEY = "sr_plugins_file"  # "rgb" and "icc", as the layer's file declares them
SOURCE_KEY = "sr_plugins_source"  # the unique_id of a result's source layer
PREVIEW_KEY = "sr_plugins_preview"  # marks a layer that is not an input

MAX_TEXTURE_SIDE = 8192  # which every graphics card of the last decade supports
TRANSFORM_WARNING = "The file stores pixel sizes and the origin, but no rotation, shear or flip."

_LETTER_BY_LABEL = {"time": "T", "frame": "T", "channel": "C", "depth": "Z"} | {
    letter.lower(): letter for letter in "TCZYX"
}
_LETTER_BY_DIMENSION = {"[time]": "T", "[length]": "Z"}


def infer_axes(
    shape: Sequence[int],
    attributes: Mapping[str, Any],
    spatial: Sequence[int] | None = None,
    letters: str = "",
) -> Axes:
    """Return a layer's axes, with the pixel sizes and origin of its whole transform.

    Unless `letters` are given, an axis is named by its label, or else by its unit, or else Q.
    Y and X default to the last two axes if those are lengths, and else to `spatial` if given.
    """
    is_rgb, units = bool(attributes.get("rgb")), attributes["units"]
    letters = letters.upper() or _infer_letters(attributes, spatial) + "S" * is_rgb
    matrix = get_world_matrix(attributes)
    sizes, origins = np.linalg.norm(matrix[:-1, :-1], axis=0).tolist(), matrix[:-1, -1].tolist()
    steps = {
        letter: step
        for letter, size, unit, origin in zip(letters, sizes, units, origins, strict=False)
        if (step := Step(size, str(unit).removeprefix("pixel"), origin)) != Step(1)
        and letters.count(letter) == 1
    }
    return Axes(letters, tuple(shape), is_rgb, steps)


def infer_file_axes(
    shape: Sequence[int], attributes: Mapping[str, Any], call_axes: Axes, letters: str = ""
) -> Axes:
    """Apply `infer_axes`, and name the axes that a call has taken for Z and time."""
    pairs = zip(
        infer_axes(shape, attributes, call_axes.spatial).letters, call_axes.letters, strict=True
    )
    inferred = "".join(used if own == "Q" and used in "ZT" else own for own, used in pairs)
    return infer_axes(shape, attributes, letters=letters or inferred)


def is_axis_aligned(attributes: Mapping[str, Any]) -> bool:
    """Return whether a layer has no rotation, shear or flip, which files cannot store."""
    linear = get_world_matrix(attributes)[:-1, :-1]
    return bool(np.allclose(linear / np.linalg.norm(linear, axis=0), np.eye(len(linear))))


def _infer_letters(attributes: Mapping[str, Any], spatial: Sequence[int] | None) -> str:
    labeled = [_LETTER_BY_LABEL.get(label.lower()) for label in attributes["axis_labels"]]
    by_unit = [_LETTER_BY_DIMENSION.get(str(unit.dimensionality)) for unit in attributes["units"]]
    ndim = len(labeled)
    if {"Y", "X"} <= set(labeled):
        spatial = labeled.index("Y"), labeled.index("X")
    elif by_unit[-2:] == ["Z", "Z"]:
        spatial = None  # the last two axes are lengths, whichever are displayed
    letters = dict(zip(spatial or (ndim - 2, ndim - 1), "YX", strict=True))
    for candidates in labeled, by_unit:
        for axis, letter in reversed(list(enumerate(candidates))):
            if letter and letter not in letters.values():
                letters.setdefault(axis, letter)
    return "".join(letters.get(axis, "Q") for axis in range(ndim))
