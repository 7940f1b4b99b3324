"""The planes of an array, or of a block of one, as pipelines read and write them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import tiling
from sr_plugins.core.alpha import AlphaStatistics
from sr_plugins.core.axes import Axes, Index


@dataclass(frozen=True)
class Context:
    """The positions of the adjacent planes that a model gets."""

    axis: int
    offsets: Sequence[int]


@dataclass(frozen=True)
class ContextPlane:
    """A (channels, y, x) plane with its adjacent planes. They are keyed by their offset."""

    plane: Any
    neighbors: Mapping[int, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.plane.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return cast("np.dtype[Any]", self.plane.dtype)

    def __getitem__(self, index: tuple[slice, slice, slice]) -> NDArray[Any]:
        return np.asarray(self.plane[index])


def add_context(axes: Axes, index: Index, context: Context | None) -> tuple[Index, slice]:
    """Return `index` with its adjacent planes, and the span of its own planes among those."""
    if context is None:
        return index, slice(None)
    own = index[context.axis]
    span = tiling.extend_span(own, axes.shape[context.axis], max(map(abs, context.offsets)))
    extended = tuple(span if axis == context.axis else one for axis, one in enumerate(index))
    return extended, slice(own.start - span.start, own.stop - span.start)


def crop_plane(pixels: Any, region: tiling.Region, shape: tuple[int, int]) -> Any:
    """Return `pixels`, which hold `region` of a plane of `shape`, as a `PlaneCrop`."""
    return _map_plane(lambda channels: tiling.PlaneCrop(channels, region, shape), pixels)


def _map_plane(function: Callable[[Any], Any], plane: Any) -> Any:
    """Apply `function` to a plane, and to its adjacent planes if it has any."""
    if not isinstance(plane, ContextPlane):
        return function(plane)
    neighbors = {offset: function(other) for offset, other in plane.neighbors.items()}
    return ContextPlane(function(plane.plane), neighbors)


def iterate_outputs(axes: Axes, block: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield a view of each group of channels in each plane."""
    planar = axes.to_planar(block)
    for index in np.ndindex(*planar.shape[:-3]):
        for group in axes.iterate_channel_groups(planar.shape[-3]):
            yield planar[*index, group.write]


def iterate_inputs(
    axes: Axes, block: NDArray[Any], context: Context | None = None, span: slice = slice(None)
) -> Iterator[Any]:
    """Yield the input of each of `iterate_outputs`. Color includes a fourth channel.

    With `context`, only `span` of its axis is yielded, and the rest of `block` is context.
    """
    planar = axes.to_planar(block)
    position = axes.get_planar_order().index(context.axis) if context else None
    for index in np.ndindex(*planar.shape[:-3]):
        if position is not None and index[position] not in range(planar.shape[position])[span]:
            continue
        for group in axes.iterate_channel_groups(planar.shape[-3]):
            if context is None or position is None:
                yield planar[*index, group.read]
                continue
            stack = planar[*index[:position], :, *index[position + 1 :], group.read]
            own = index[position]
            neighbors = {n: stack[own + n] for n in context.offsets if 0 <= own + n < len(stack)}
            yield ContextPlane(stack[own], neighbors)


def iterate_pairs(
    axes: Axes,
    block: NDArray[Any],
    result: NDArray[Any],
    context: Context | None,
    span: slice = slice(None),
) -> Iterator[tuple[Any, NDArray[Any]]]:
    """Yield each of `iterate_inputs` with its output. Its own pixels decide about alpha."""
    inputs = iterate_inputs(axes, block, context, span)
    for plane, out in zip(inputs, iterate_outputs(axes, result), strict=True):
        yield drop_false_alpha(plane, measure_alpha(axes, plane)), out


def measure_alpha(axes: Axes, plane: Any) -> AlphaStatistics | None:
    """Return None unless one of `iterate_inputs` has a fourth channel that may not be alpha."""
    is_ambiguous = axes.is_alpha_ambiguous and plane.shape[0] == 4
    return AlphaStatistics.measure(plane[:, :, :]) if is_ambiguous else None


def drop_false_alpha(plane: Any, statistics: AlphaStatistics | None) -> Any:
    """Return `plane` without its fourth channel if that is not alpha."""
    is_signal = statistics and not statistics.is_alpha
    return _map_plane(lambda channels: channels[:3], plane) if is_signal else plane
