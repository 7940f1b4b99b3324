"""The axes of an image: their roles, lengths and calibration, for arrays, files and layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal, Self, TypedDict

import numpy as np

from sr_plugins.errors import InputError

type ChannelAxis = int | Literal["auto"] | None
type Index = tuple[slice, ...]
type Rgb = bool | Literal["auto"]

_MAX_INFERRED_CHANNELS, _MAX_AMBIGUOUS_CHANNELS, _MIN_AMBIGUOUS_ASPECT = 4, 32, 8


class AxisOptions(TypedDict, total=False):
    """The keywords of an upscaler's call that describe the axes. `resolve_axes` parses them."""

    channel_axis: ChannelAxis
    rgb: Rgb
    spatial_axes: Sequence[int] | None


@dataclass(frozen=True)
class Step:
    """The calibration of one axis: the center of pixel n is at `origin + n * size`."""

    size: float
    unit: str = ""  # OME-Zarr's name, such as "micrometer"
    origin: float = 0.0

    def scale_by(self, factor: float) -> Step:
        """Return the calibration of `factor` times as many pixels over the same extent."""
        size = self.size / factor
        return Step(size, self.unit, self.origin + (size - self.size) / 2)


@dataclass(frozen=True)
class ChannelGroup:
    """Channels that are upscaled together."""

    read: slice  # RGB also reads its alpha, to exclude transparent pixels
    write: slice


@dataclass(frozen=True)
class Axes:
    """The role, length and calibration of each axis of an image.

    Attributes
    ----------
    letters : str
        One for each axis: Y and X, Z, T, C for independent channels, S for the samples of a pixel,
        and Q, which may repeat, or any other letter for a stack.
    shape : tuple of int
    colour : bool
        Whether the channel axis holds RGB or RGBA that is upscaled together.
    steps : dict
        The `Step` of each calibrated axis, by its letter.
    is_colour_inferred : bool
        Whether only the shape and dtype suggest `colour`.

    Examples
    --------
    >>> axes = Axes("ZYX", (5, 10, 10), steps={"X": Step(0.2, "micrometer")}).scale_by(2)
    >>> axes.shape, axes.steps["X"]
    ((5, 20, 20), Step(size=0.1, unit='micrometer', origin=-0.05))
    """

    letters: str
    shape: tuple[int, ...]
    colour: bool = False
    steps: Mapping[str, Step] = field(default_factory=dict, hash=False)
    is_colour_inferred: bool = False

    @property
    def spatial(self) -> tuple[int, int]:
        """The indices of Y and X, in increasing order."""
        first, second = sorted(map(self.letters.index, "YX"))
        return first, second

    @property
    def channel(self) -> int | None:
        """The index of S, or else of C."""
        return next((self.letters.index(letter) for letter in "SC" if letter in self.letters), None)

    @property
    def plane_shape(self) -> tuple[int, int]:
        return self.shape[self.spatial[0]], self.shape[self.spatial[1]]

    @property
    def options(self) -> AxisOptions:
        """The keywords that describe these axes to an upscaler."""
        rgb: Rgb = "auto" if self.is_alpha_ambiguous else self.colour
        return {"spatial_axes": self.spatial, "channel_axis": self.channel, "rgb": rgb}

    @property
    def is_alpha_ambiguous(self) -> bool:
        """Whether only its values can tell if a fourth channel is alpha."""
        return self.is_colour_inferred and self.get_length("S") == 4

    def get_length(self, letter: str) -> int:
        """Return the length of an axis, or 1 if there is none."""
        return int(self.shape[self.letters.index(letter)]) if letter in self.letters else 1

    def replace_spatial[T](self, values: Sequence[T], spatial: Sequence[T]) -> tuple[T, ...]:
        """Return `values`, one for each axis, with `spatial` at the two spatial indices."""
        replacements = dict(zip(self.spatial, spatial, strict=True))
        return tuple(replacements.get(axis, value) for axis, value in enumerate(values))

    def scale_by(self, scale: float | Sequence[float]) -> Self:
        """Return the axes of an upscaled image, with `round(length * scale)` pixels on each."""
        factors = self.get_factors(scale)
        return self.resize([round(n * f) for n, f in zip(self.shape, factors, strict=True)])

    def compose_scale(self, factors: Mapping[str, float]) -> tuple[float, ...]:
        """Return the `scale` of a call that scales each axis by its letter's factor."""
        if missing := sorted(set(factors) - set(self.letters)):
            raise InputError(f"There is no {missing[0]} axis to scale among {self.letters}.")
        return tuple(factors.get(letter, 1) for letter in self.letters if letter not in "CS")

    def get_factors(self, scale: float | Sequence[float]) -> list[float]:
        """Return each axis's factor.

        A number or a pair scales the spatial axes. A longer sequence scales the last axes that are
        not channels.
        """
        if isinstance(scale, Sequence) and len(scale) > 2:
            axes = [axis for axis, letter in enumerate(self.letters) if letter not in "CS"]
            if len(scale) > len(axes):
                raise InputError(
                    f"scale={scale!r} has {len(scale)} values, but shape {self.shape} has only "
                    f"{len(axes)} axes that are not channels."
                )
            factors = dict(zip(reversed(axes), reversed(scale), strict=False))
        else:
            factors = dict(zip(self.spatial, np.broadcast_to(scale, 2).tolist(), strict=True))
        return [factors.get(axis, 1) for axis in range(len(self.shape))]

    def find_depth_axis(self, scale: float | Sequence[float]) -> int | None:
        """Return the index of the stack axis that `scale` enlarges, if there is one."""
        factors = enumerate(self.get_factors(scale))
        scaled = [axis for axis, factor in factors if factor != 1 and axis not in self.spatial]
        if len(scaled) > 1:
            raise InputError(
                f"scale={scale!r} enlarges the axes {scaled} besides the spatial axes "
                f"{self.spatial}. Enlarge one of them in each call."
            )
        return scaled[0] if scaled else None

    def parse_context_axis(self, axis: Any) -> int:
        """Return the index of a stack axis, or raise InputError."""
        index = _parse_axis(axis, self.shape, "context_axis")
        if self.letters[index] in "YXCS":
            role = "a spatial axis" if index in self.spatial else "the channel axis"
            raise InputError(
                f"context_axis={axis} is {role} of shape {self.shape}. Name an axis of adjacent "
                "planes, such as Z or time."
            )
        return index

    def resize(self, shape: Sequence[int]) -> Self:
        """Return axes of `shape` over the same extent. Each step follows its own axis's ratio."""
        factors = dict(zip(self.letters, np.divide(shape, self.shape).tolist(), strict=True))
        steps = {name: step.scale_by(factors.get(name, 1)) for name, step in self.steps.items()}
        return replace(self, shape=tuple(shape), steps=steps)

    def get_permutation(self, order: str) -> list[int]:
        """Return the transposition that moves the letters of `order` last, in that order."""
        return sorted(range(len(self.letters)), key=lambda axis: order.find(self.letters[axis]))

    def transpose(self, permutation: Sequence[int]) -> Self:
        letters = "".join(self.letters[axis] for axis in permutation)
        return replace(self, letters=letters, shape=tuple(self.shape[n] for n in permutation))

    def restrict_letters(self, supported: str) -> Self | None:
        """Rename unsupported axes to the unused of Z, T and C. Return None if too few are unused.

        A renamed axis loses its step, which measures another quantity.
        """
        unsupported = [axis for axis, letter in enumerate(self.letters) if letter not in supported]
        unused = [letter for letter in "ZTC" if letter not in self.letters]
        if len(unsupported) > len(unused):
            return None
        names = dict(zip(reversed(unsupported), unused, strict=False))
        letters = "".join(names.get(*item) for item in enumerate(self.letters))
        steps = {letter: step for letter, step in self.steps.items() if letter in supported}
        return replace(self, letters=letters, steps=steps)

    def get_planar_order(self) -> list[int]:
        """Return the axis indices in the order (stack..., channel, y, x)."""
        last = [*([] if self.channel is None else [self.channel]), *self.spatial]
        return [*(axis for axis in range(len(self.letters)) if axis not in last), *last]

    def to_planar(self, array: Any) -> Any:
        """Return a view as (stack..., channel, y, x), with a channel axis in every case."""
        view = array.transpose(self.get_planar_order())
        return view[..., None, :, :] if self.channel is None else view

    def iterate_channel_groups(self, channel_count: int) -> Iterator[ChannelGroup]:
        """Yield the groups of channels that are upscaled together."""
        if self.colour:
            yield ChannelGroup(slice(0, channel_count), slice(0, 3))
        for channel in range(3 * self.colour, channel_count):
            yield ChannelGroup(slice(channel, channel + 1), slice(channel, channel + 1))


def resolve_axes(
    shape: Sequence[int],
    dtype: np.dtype[Any],
    channel_axis: ChannelAxis = "auto",
    rgb: Rgb = "auto",
    spatial_axes: Sequence[int] | None = None,
) -> Axes:
    """Return the axes that the keywords of a call describe. Stack axes get the letter Q."""
    shape, last = tuple(shape), len(shape) - 1
    if len(shape) < 2:
        raise InputError(f"An image has at least 2 axes, but this has shape {shape}. Reshape it.")
    if 0 in shape:
        raise InputError(f"The array is empty (shape {shape}). Give one with at least one pixel.")
    spatial = None if spatial_axes is None else _parse_spatial_axes(spatial_axes, shape)
    if channel_axis == "auto":
        channel = _infer_channel_axis(shape, spatial)
    else:
        channel = None if channel_axis is None else _parse_axis(channel_axis, shape, "channel_axis")
    others = [axis for axis in range(len(shape)) if axis != channel]
    if len(others) < 2 or channel in (spatial or ()):
        raise InputError(
            f"channel_axis={channel_axis} is one of the two axes to scale in shape {shape}. "
            "Name another axis, or pass channel_axis=None."
        )
    could_be_rgb = channel is not None and shape[channel] in (3, 4)
    if rgb not in ("auto", True, False):
        raise InputError(f"rgb must be True, False or 'auto', not {rgb!r}.")
    if is_inferred := rgb == "auto":
        rgb = could_be_rgb and channel == last and (dtype == np.uint8 or dtype.kind == "f")
    elif rgb and not could_be_rgb:
        raise InputError(
            f"rgb=True needs an axis of 3 or 4 channels, and shape {shape} with "
            f"channel_axis={channel_axis!r} has none. Name it in channel_axis, or pass rgb=False."
        )
    letters = _assign_letters(len(shape), spatial or others[-2:], channel, bool(rgb))
    return Axes(letters, shape, bool(rgb), is_colour_inferred=is_inferred and bool(rgb))


def _assign_letters(ndim: int, spatial: Sequence[int], channel: int | None, rgb: bool) -> str:
    letters = {spatial[0]: "Y", spatial[1]: "X", channel: "S" if rgb else "C"}
    return "".join(letters.get(axis, "Q") for axis in range(ndim))


def _infer_channel_axis(shape: tuple[int, ...], spatial: tuple[int, int] | None) -> int | None:
    last = len(shape) - 1
    if last < 2 or last in (spatial or ()):
        return None
    if shape[last] <= _MAX_INFERRED_CHANNELS:
        return last
    is_narrow = min(shape[-3:-1]) > _MIN_AMBIGUOUS_ASPECT * shape[last]
    if is_narrow and shape[last] <= _MAX_AMBIGUOUS_CHANNELS and spatial is None:
        raise InputError(
            f"In shape {shape}, the last axis could be {shape[last]} channels or a narrow image's "
            "width. Pass channel_axis=-1 for channels, or channel_axis=None to scale it."
        )
    return None


def _parse_spatial_axes(axes: Sequence[int], shape: tuple[int, ...]) -> tuple[int, int]:
    indices = sorted({_parse_axis(axis, shape, "spatial_axes") for axis in np.ravel(axes).tolist()})
    if len(indices) != 2 or np.size(axes) != 2:
        raise InputError(f"spatial_axes must be two different axes, such as (0, 1), not {axes!r}.")
    return indices[0], indices[1]


def _parse_axis(axis: Any, shape: tuple[int, ...], keyword: str) -> int:
    ndim = len(shape)
    if isinstance(axis, bool) or not isinstance(axis, Integral) or not -ndim <= int(axis) < ndim:
        raise InputError(
            f"{keyword} names axis {axis!r}, which shape {shape} does not have. "
            f"Use an integer from {-ndim} to {ndim - 1}."
        )
    return int(axis) % ndim


def compute_isotropic_factor(z_step: float, x_step: float, x_factor: float) -> float:
    """Return the factor that gives Z the result's X step, or 1 if Z is finer than that already."""
    return max(round(abs(z_step / x_step) * x_factor, 6), 1)
