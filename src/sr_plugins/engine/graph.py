"""The nodes of a network graph. Back ends read them, and know no model's name.

Every node stands for a feature map of shape (batch, channels, height, width). Its `resolution` is
its pixels per input pixel along an axis. A `PlaneMean`, and what is computed from such nodes alone,
is a vector: it has resolution 0, and is broadcast where it meets a map.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from sr_plugins.errors import ModelError

type Padding = Literal["zeros", "replicate", "reflect"]
type ActivationKind = Literal["relu", "prelu", "sigmoid", "softsign", "tanh", "silu"]


class UnsupportedGraphError(ModelError):
    """A node that is malformed, or that a back end cannot run."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"The node {node} is not supported: {reason}.")


@dataclass(frozen=True)
class Parameter:
    """A trainable array, which back ends look up by `name`."""

    name: str
    shape: tuple[int, ...]


type Weight = Parameter | NDArray[np.float32]  # an array is a constant


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """The base class. A subclass validates its fields, and derives the shape of its result."""

    name: str = field(default="", kw_only=True)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})" if self.name else type(self).__name__

    def __add__(self, other: Node) -> Add:
        return Add(self, other)

    def __mul__(self, other: Node) -> Multiply:
        return Multiply(self, other)

    def __post_init__(self) -> None:
        # Derived now, so that a deep graph does not recurse later.
        _ = self.channels, self.resolution
        if reason := next(self.find_errors(), None):
            raise UnsupportedGraphError(self, reason)

    def find_errors(self) -> Iterator[str]:
        return iter(())

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    @property
    def weights(self) -> tuple[Weight, ...]:
        return ()

    @property
    def radius(self) -> int:
        """The pixels that it reads from its inputs beyond those under its own pixel."""
        return 0

    @cached_property
    def channels(self) -> int:
        return self.inputs[0].channels

    @cached_property
    def resolution(self) -> Fraction:
        return max(source.resolution for source in self.inputs)


@dataclass(frozen=True, eq=False, repr=False)
class Input(Node):
    channel_count: int

    @cached_property
    def channels(self) -> int:
        return self.channel_count

    @cached_property
    def resolution(self) -> Fraction:
        return Fraction(1)


@dataclass(frozen=True, eq=False, repr=False)
class _Unary(Node):
    source: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.source,)


@dataclass(frozen=True, eq=False, repr=False)
class Convolution(_Unary):
    """A convolution with an odd, square kernel that keeps the size, or a 2×2 with stride 2.

    `weight` is (output channels, input channels of a group, rows, columns).
    """

    weight: Weight
    bias: Weight | None = None
    padding: Padding = "zeros"

    def find_errors(self) -> Iterator[str]:
        shape, input_channels = self.weight.shape, self.source.channels
        if shape[2:] != (self.size,) * 2 or not (self.size % 2 or self.size == 2):
            yield f"its kernel is {shape[2:]}, and not odd and square, or 2×2 with stride 2"
        if not min(shape) or input_channels % shape[1] or self.channels % self.groups:
            yield f"weights of shape {shape} do not divide {input_channels} channels into groups"
        if self.bias is not None and self.bias.shape != (self.channels,):
            yield f"its bias has shape {self.bias.shape}, and not ({self.channels},)"
        if self.padding not in ("zeros", "replicate", "reflect"):
            yield f"padding={self.padding!r} is not 'zeros', 'replicate' or 'reflect'"
        if self.size > 1 and not self.source.resolution:
            yield "its input is a vector, which takes a 1×1 kernel only"

    @property
    def size(self) -> int:
        return self.weight.shape[-1]

    @property
    def stride(self) -> int:
        return 2 if self.size == 2 else 1

    @property
    def groups(self) -> int:
        return self.source.channels // self.weight.shape[1]

    @property
    def is_channel_scaling(self) -> bool:
        """Whether it is only a gain and a bias for each channel."""
        return self.size == 1 and self.groups == self.channels == self.source.channels

    @property
    def weights(self) -> tuple[Weight, ...]:
        return (self.weight,) if self.bias is None else (self.weight, self.bias)

    @property
    def radius(self) -> int:
        return (self.size - 1) // 2

    @cached_property
    def channels(self) -> int:
        return self.weight.shape[0]

    @cached_property
    def resolution(self) -> Fraction:
        return self.source.resolution / self.stride


@dataclass(frozen=True, eq=False, repr=False)
class Activation(_Unary):
    """An elementwise function. "prelu" has a `slope` for each channel's negative values."""

    kind: ActivationKind = "relu"
    slope: Weight | None = None

    def find_errors(self) -> Iterator[str]:
        if self.kind not in (kinds := get_args(ActivationKind.__value__)):
            yield f"kind={self.kind!r} is not one of {kinds}"
        shape = None if self.slope is None else self.slope.shape
        if shape != (expected := (self.channels,) if self.kind == "prelu" else None):
            yield f"its slope has shape {shape}, and not {expected}"

    @property
    def weights(self) -> tuple[Weight, ...]:
        return () if self.slope is None else (self.slope,)


@dataclass(frozen=True, eq=False, repr=False)
class _Binary(Node):
    left: Node
    right: Node

    def find_errors(self) -> Iterator[str]:
        if self.left.channels != self.right.channels:
            yield f"its operands have {self.left.channels} and {self.right.channels} channels"
        if len({source.resolution for source in self.inputs} - {Fraction(0)}) > 1:
            yield f"its operands have resolutions {self.left.resolution}, {self.right.resolution}"

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.left, self.right


class Add(_Binary):
    """The elementwise sum, also written `left + right`."""


class Multiply(_Binary):
    """The elementwise product, also written `left * right`."""


@dataclass(frozen=True, eq=False, repr=False)
class Concatenate(Node):
    """Joins maps along their channels."""

    sources: tuple[Node, ...]

    def find_errors(self) -> Iterator[str]:
        if len(resolutions := {str(source.resolution) for source in self.sources}) > 1:
            yield f"its inputs have the resolutions {', '.join(sorted(resolutions))}"

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.sources

    @cached_property
    def channels(self) -> int:
        return sum(source.channels for source in self.sources)


@dataclass(frozen=True, eq=False, repr=False)
class _Resampling(_Unary):
    factor: int

    def __post_init__(self) -> None:
        if self.factor < 1 or not self.source.resolution:
            raise UnsupportedGraphError(self, "it needs a map as input, and a factor of 1 or more")
        super().__post_init__()


class _Upsampling(_Resampling):
    @cached_property
    def resolution(self) -> Fraction:
        return self.source.resolution * self.factor


class _Downsampling(_Resampling):
    @cached_property
    def resolution(self) -> Fraction:
        return self.source.resolution / self.factor


class PixelShuffle(_Upsampling):
    """Depth to space. Input channels are ordered (channel, row phase, column phase)."""

    def find_errors(self) -> Iterator[str]:
        if self.source.channels % self.factor**2:
            yield f"{self.source.channels} channels are not a multiple of {self.factor**2}"

    @cached_property
    def channels(self) -> int:
        return self.source.channels // self.factor**2


class PixelUnshuffle(_Downsampling):
    """The inverse of `PixelShuffle`."""

    @cached_property
    def channels(self) -> int:
        return self.source.channels * self.factor**2


@dataclass(frozen=True, eq=False, repr=False)
class Pool(_Downsampling):
    """The mean or the maximum of each block of `factor` × `factor` pixels."""

    kind: Literal["mean", "max"] = "mean"

    def find_errors(self) -> Iterator[str]:
        if self.kind not in ("mean", "max"):
            yield f"kind={self.kind!r} is not 'mean' or 'max'"


_RESIZE_RADII = {"nearest": 0, "bilinear": 1, "bicubic": 2}


@dataclass(frozen=True, eq=False, repr=False)
class Resize(_Upsampling):
    """Interpolation with aligned pixel centers and symmetric borders. "bicubic" is MATLAB's.

    It reads the first `channel_count` channels of its source, by default all.
    """

    mode: Literal["nearest", "bilinear", "bicubic"] = "bilinear"
    channel_count: int | None = None

    @cached_property
    def channels(self) -> int:
        return self.source.channels if self.channel_count is None else self.channel_count

    def find_errors(self) -> Iterator[str]:
        if not 0 < self.channels <= self.source.channels:
            yield f"channel_count={self.channel_count} is not from 1 to {self.source.channels}"
        if self.mode not in _RESIZE_RADII:
            yield f"mode={self.mode!r} is not 'nearest', 'bilinear' or 'bicubic'"

    @property
    def radius(self) -> int:
        return _RESIZE_RADII[self.mode] if self.factor > 1 else 0


class PlaneMean(_Unary):
    """Each channel's mean over the plane, as a vector."""

    def find_errors(self) -> Iterator[str]:
        if not self.source.resolution:
            yield "its input is a vector, and not a map"

    @cached_property
    def resolution(self) -> Fraction:
        return Fraction(0)


def convolve(
    name: str,
    source: Node,
    channels: int,
    size: int = 3,
    *,
    bias: bool = True,
    groups: int = 1,
    padding: Padding = "zeros",
) -> Convolution:
    """Return a trainable convolution, whose parameters are `{name}.weight` and `{name}.bias`."""
    weight = Parameter(f"{name}.weight", (channels, source.channels // groups, size, size))
    offset = Parameter(f"{name}.bias", (channels,)) if bias else None
    return Convolution(source, weight, offset, padding, name=name)


def concatenate(*sources: Node) -> Node:
    return Concatenate(sources) if len(sources) > 1 else sources[0]


def make_constant(values: Any) -> NDArray[np.float32]:
    return np.asarray(values, np.float32)
