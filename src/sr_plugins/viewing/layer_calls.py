"""The keywords of a layer's call, from the widgets' choices. The GUI thread imports this."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from sr_plugins.core.axes import Axes, compute_isotropic_factor
from sr_plugins.errors import InputError
from sr_plugins.viewing.geometry import get_world_matrix
from sr_plugins.viewing.metadata import infer_axes

type DepthScale = float | Literal["isotropic"]
type ContextLetter = Literal["Z", "T", ""]

_DEFAULT_LABEL = re.compile(r"(axis )?-?\d+|q")
_AXIS_NAMES = {"Z": "Z", "T": "time"}


@dataclass(frozen=True)
class LayerCall:
    """The axes of a layer, with Z and T named if they are used, and what is done along them."""

    axes: Axes
    scale: int | tuple[float, ...]
    context_axis: int | None = None
    planes: slice | None = None  # of `context_axis`, if the others are only context

    @property
    def keywords(self) -> dict[str, Any]:
        """The keywords of an upscaler's call."""
        return {"scale": self.scale, "context_axis": self.context_axis, **self.axes.options}

    def get_result_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the result's shape for a crop of the layer."""
        return self.axes.resize(shape).scale_by(self.scale).shape

    def prepend_channels(self, channel_count: int) -> LayerCall:
        """Return the call for several layers that are stacked along a new first axis."""
        axes = replace(
            self.axes, letters=f"C{self.axes.letters}", shape=(channel_count, *self.axes.shape)
        )
        context_axis = None if self.context_axis is None else self.context_axis + 1
        return replace(self, axes=axes, context_axis=context_axis)


def resolve_call(
    axes: Axes,
    attributes: Mapping[str, Any],
    scale: int,
    depth_scale: DepthScale = 1,
    context: ContextLetter = "",
) -> LayerCall:
    """Return the call for a layer whose spatial `axes` are the displayed ones.

    If Z or context is used, `scale` applies to the layer's own Y and X, whatever is displayed.
    """
    if depth_scale == 1 and not context:
        return LayerCall(axes, scale)
    letters = infer_axes(axes.shape, attributes).letters
    depth_axis = None if depth_scale == 1 else _find_axis(letters, attributes, "Z")
    context_axis = _find_axis(letters, attributes, context) if context else None
    names = {context_axis: context, depth_axis: "Z", axes.channel: "S" if axes.colour else "C"}
    own = (letter if letter in "YX" else "Q" for letter in letters)
    axes = replace(axes, letters="".join(names.get(*item) for item in enumerate(own)))
    if depth_axis is None:
        return LayerCall(axes, scale, context_axis)
    if depth_scale == "isotropic":
        depth_scale = compute_isotropic_factor(
            *_get_steps(attributes, depth_axis, axes.spatial[1]), scale
        )
    factors = {"Z": depth_scale, "Y": scale, "X": scale}
    return LayerCall(axes, axes.compose_scale(factors), context_axis)


def _find_axis(letters: str, attributes: Mapping[str, Any], letter: str) -> int:
    """Return the axis of this name. Unnamed axes are time and then Z, by napari's convention."""
    if letter in letters:
        return letters.index(letter)
    unnamed = [
        axis
        for axis, label in enumerate(attributes["axis_labels"])
        if letters[axis] == "Q" and _DEFAULT_LABEL.fullmatch(label)
    ]
    if not unnamed:
        raise InputError(
            f"{attributes['name']} has no {_AXIS_NAMES[letter]} axis: its axes are labeled "
            f"{', '.join(attributes['axis_labels'])}."
        )
    return unnamed[-1 if letter == "Z" else 0]


def _get_steps(attributes: Mapping[str, Any], depth_axis: int, x_axis: int) -> tuple[float, float]:
    """Return the distances between planes and between pixels, in one unit."""
    sizes = np.linalg.norm(get_world_matrix(attributes)[:-1, :-1], axis=0)
    depth, width = (sizes[axis] * attributes["units"][axis] for axis in (depth_axis, x_axis))
    has_units = {str(size.units) != "pixel" for size in (depth, width)}
    is_default = has_units == {False} and depth == width
    if len(has_units) > 1 or is_default or not depth.is_compatible_with(width):
        raise InputError(
            f"Isotropic needs calibrated Z and X steps, but {attributes['name']} has steps of "
            f"{depth:.4g} and {width:.4g}. Set the layer's scale, or choose a factor."
        )
    return float(depth.to(width.units).magnitude), float(width.magnitude)
