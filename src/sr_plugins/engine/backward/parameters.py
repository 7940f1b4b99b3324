"""A graph's parameters as one vector, and each convolution's packed for the kernels."""

from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.cpu.packing import (
    PackedConvolution,
    arrange_outputs,
    pack_convolution,
    pad_channels,
    round_up_to_even,
)
from sr_plugins.engine.fusion import Fused, fuse_graph
from sr_plugins.engine.graph import Convolution, Parameter, Weight
from sr_plugins.engine.weights import expand_groups


class ParameterIndices(NamedTuple):
    """The indices in the vector of a convolution's dense weights and bias, in the kernels' order.

    A 2×2 convolution is a 1×1 over its unshuffled sources.
    """

    weight: NDArray[np.intp]
    bias: NDArray[np.intp]


class ParameterLayout:
    """The vector holds a zero for padding, then the parameters, and then the constants."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.steps = graph, fuse_graph(graph, for_training=True)
        self.slices: dict[str, slice] = {}
        self._size = 1
        for name, shape in graph.parameter_shapes.items():
            self.slices[name] = self._reserve(prod(shape))
        self.constants = np.empty(0, np.float32)
        self.indices = {
            step: self._index_convolution(step, step.convolution)
            for step in self.steps
            if isinstance(step, Fused) and step.convolution
        }

    def _index_convolution(self, fused: Fused, node: Convolution) -> ParameterIndices:
        weight = expand_groups(self._index_weight(node.weight), node.groups)
        bias = (
            np.zeros(len(weight), np.intp) if node.bias is None else self._index_weight(node.bias)
        )
        source_channels = round_up_to_even(fused.sources[0].channels)
        weight = pad_channels(weight, len(fused.sources) * source_channels, axis=1)
        if node.stride > 1:
            by_tap = weight.reshape(len(weight), len(fused.sources), source_channels, -1)
            weight = by_tap.swapaxes(2, 3).reshape(len(weight), -1, 1, 1)
        channels = round_up_to_even(fused.output.channels)
        return ParameterIndices(
            *(arrange_outputs(x, fused.shuffle, channels) for x in (weight, bias))
        )

    def _index_weight(self, weight: Weight) -> NDArray[np.intp]:
        if isinstance(weight, Parameter):
            run = self.slices[weight.name]
        else:
            run, self.constants = self._reserve(weight.size), np.append(self.constants, weight)
        return np.arange(run.start, run.stop).reshape(weight.shape)

    def _reserve(self, size: int) -> slice:
        self._size += size
        return slice(self._size - size, self._size)


class PackedParameters:
    """The values of one step. Packed convolutions are cached for the other threads."""

    def __init__(self, layout: ParameterLayout, values: NDArray[np.float32]) -> None:
        self.layout, self.values = layout, values
        self._cache: dict[object, PackedConvolution] = {}

    def pack_forward(self, fused: Fused, is_signed: bool) -> PackedConvolution:
        if fused not in self._cache:
            weight, bias = map(self.values.take, self.layout.indices[fused])
            floor = 0 if fused.activation else -np.inf
            self._cache[fused] = pack_convolution(weight, bias, floor, is_signed)
        return self._cache[fused]

    def pack_backward(self, fused: Fused, source_index: int) -> PackedConvolution:
        """Pack the transposed convolution, from the output's gradient to one source's."""
        key = fused, source_index
        if key not in self._cache:
            indices = self.layout.indices[fused].weight
            count = indices.shape[1] // len(fused.sources)
            weight = self.values.take(indices[:, source_index * count :][:, :count])
            transposed = weight[..., ::-1, ::-1].swapaxes(0, 1)
            bias = np.zeros(count, np.float32)
            self._cache[key] = pack_convolution(transposed, bias, -np.inf, True)
        return self._cache[key]
