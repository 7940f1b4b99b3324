"""Rewrites of a graph with constant weights, which keep its function and reduce its work."""

from collections import Counter
from dataclasses import fields, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.graph import (
    Activation,
    Convolution,
    Input,
    Multiply,
    Node,
    PixelShuffle,
    Resize,
    make_constant,
)
from sr_plugins.engine.weights import Floats, get_dense_weights, get_weights

# In products of a large kernel: one of a 3×3 kernel's channel pairs, and then in such pairs the
# transforms of one channel.
_WINOGRAD_COST, _TRANSFORM_COST = 3, 24


def mix_channels(source: Node, matrix: NDArray[Any], bias: Any = 0) -> Convolution:
    """Return the 1×1 convolution by `matrix`, as a channel scaling where that is possible."""
    bias = make_constant(np.broadcast_to(bias, len(matrix)))
    is_diagonal = np.array_equal(matrix, np.diag(matrix.diagonal()))
    # A dense filter of the input stays in float32.
    weight = matrix.diagonal()[:, None] if is_diagonal and not isinstance(source, Input) else matrix
    return Convolution(source, make_constant(weight)[..., None, None], bias)


def scale_channels(source: Node, gain: Any, bias: Any = 0) -> Convolution:
    return mix_channels(source, np.diag(np.broadcast_to(gain, source.channels)), bias)


def optimize_graph(graph: Graph) -> Graph:
    return _Rewriter(graph).rewrite_graph()


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.extra_uses: Counter[Node] = Counter()  # of each new node, beyond the first

    def rewrite_graph(self) -> Graph:
        replacements: dict[Node, Node] = {}
        for node in self.graph.nodes:
            result = replacements[node] = self._rewrite(_replace_inputs(node, replacements))
            self.extra_uses[result] += len(self.graph.consumers[node]) - 1
        return Graph(replacements[self.graph.output])

    def _rewrite(self, node: Node) -> Node:
        if isinstance(node, Multiply):
            return self._hoist_gain(node)
        if not isinstance(node, Convolution):
            return node
        source, is_private = node.source, not self.extra_uses[node.source]
        weight, bias = get_dense_weights(node, {})
        is_identity = node.size == 1 and np.array_equal(weight[..., 0, 0], np.eye(source.channels))
        if is_identity and not bias.any():
            return source
        if (
            node.size == 5
            and node.padding == "zeros"
            and (factored := _factor(source, weight, bias))
        ):
            return factored
        match source:
            case Convolution() if is_private and (composed := _compose(source, node)):
                return self._rewrite(composed)
            case PixelShuffle(source=Convolution() as inner, factor=factor) if (
                is_private and node.size == 1 and not self.extra_uses[inner]
            ):
                matrix = np.kron(weight[..., 0, 0], np.eye(factor**2))
                mixed = mix_channels(inner, matrix, bias.repeat(factor**2))
                if composed := _compose(inner, mixed):
                    return PixelShuffle(composed, factor)
            case Resize(mode="nearest") if node.size == 3 and node.padding == "zeros":
                return _convolve_before_enlarging(source, weight, bias)
            case Activation(kind="sigmoid") if (
                is_private and node.is_channel_scaling and source.resolution
            ):
                gain = get_weights(node, {})[0].ravel()
                # As tanh, since float16 would round a sigmoid near 1/2 before it is centered.
                if np.array_equal(bias, -gain / 2):
                    halved = scale_channels(source.source, 0.5)
                    return scale_channels(Activation(halved, "tanh"), gain / 2)
        return node

    def _hoist_gain(self, node: Multiply) -> Node:
        """Scale a product of maps in place of its operand, since one kernel does both."""
        for scaled, other in node.inputs, node.inputs[::-1]:
            is_private = not self.extra_uses[scaled] and scaled.resolution == other.resolution
            if isinstance(scaled, Convolution) and scaled.is_channel_scaling and is_private:
                gain, bias = get_weights(scaled, {})
                if not bias.any():
                    return scale_channels(scaled.source * other, gain.ravel())
        return node


def _replace_inputs(node: Node, replacements: dict[Node, Node]) -> Node:
    changes: dict[str, Any] = {}
    for field in fields(node):
        if isinstance(value := getattr(node, field.name), Node):
            changes[field.name] = replacements[value]
        elif isinstance(value, tuple):
            changes[field.name] = tuple(replacements[source] for source in value)
    return replace(node, **changes)


def _compose(first: Convolution, second: Convolution) -> Convolution | None:
    """Return one convolution for two, if it is exact at the border and costs no more."""
    if second.is_channel_scaling:
        (weight, bias), (gain, offset) = get_weights(first, {}), get_weights(second, {})
        return replace(first, weight=gain * weight, bias=gain.ravel() * bias + offset)
    (inner, inner_bias), (outer, outer_bias) = (get_dense_weights(n, {}) for n in (first, second))
    wider = second if first.size == 1 else first
    count = second.channels * first.source.channels * wider.size**2
    # Zero padding follows the first bias, and so does not get it.
    pads_bias = second.radius and second.padding == "zeros" and inner_bias.any()
    if min(first.size, second.size) > 1 or pads_bias:
        return None
    if count > prod(first.weight.shape) + prod(second.weight.shape):
        return None
    if first.size == 1:
        weight = np.einsum("omyx,mi->oiyx", outer, inner[..., 0, 0], optimize=True)
    else:
        weight = np.einsum("om,miyx->oiyx", outer[..., 0, 0], inner, optimize=True)
    bias = outer.sum((2, 3)) @ inner_bias + outer_bias
    return Convolution(first.source, weight, bias, wider.padding, name=wider.name)


def _factor(source: Node, weight: Floats, bias: Floats) -> Node | None:
    """Return a 5×5 convolution as two of 3×3, if that costs less, as it does for few outputs.

    The first computes partial sums, which the second shifts and adds. An outer tap and its shift
    point the same way, so a partial sum beyond the image is zero, as the padding has it.
    """
    taps = np.zeros((5, 3, 3), np.float32)  # [offset][shift][tap of the first kernel]
    taps[range(5), [0, 1, 1, 1, 2], [0, 0, 1, 2, 2]] = 1
    parts = np.einsum("oiyx,ypu,xqv->opqiuv", weight, taps, taps, optimize=True)
    outputs, rows, columns = np.nonzero(parts.any((3, 4, 5)))
    count, (output_count, input_count) = len(outputs), weight.shape[:2]
    cost = _WINOGRAD_COST * count * (input_count + output_count + _TRANSFORM_COST)
    if not 0 < cost < 25 * input_count * max(output_count, 4):
        return None
    shifts = np.zeros((output_count, count, 3, 3), np.float32)
    shifts[outputs, range(count), rows, columns] = 1
    return Convolution(Convolution(source, parts[outputs, rows, columns]), shifts, bias)


def _convolve_before_enlarging(resize: Resize, weight: Floats, bias: Floats) -> Node:
    """Give each phase of a nearest-neighbor enlargement its own 3×3 kernel on the small map."""
    factor = resize.factor
    offsets = (np.arange(factor)[:, None] + np.arange(-1, 2)) // factor  # [phase][tap]
    taps = np.eye(3, dtype=np.float32)[offsets + 1]
    phases = np.einsum("oiyx,pyu,qxv->opqiuv", weight, taps, taps, optimize=True)
    phases = phases.reshape(-1, *weight.shape[1:])
    return PixelShuffle(Convolution(resize.source, phases, bias.repeat(factor**2)), factor)
