"""The PyTorch back end, for GPUs and as the reference of the other back ends."""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from sr_plugins.engine import graph as nodes
from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.graph import Node, Parameter, UnsupportedGraphError, Weight
from sr_plugins.engine.weights import compute_resize_taps
from sr_plugins.errors import InputError

_MIN_GROUP_SIZE = 8  # narrower groups run slower than the equal dense convolution


def validate_device(device: str) -> str:
    try:
        torch.zeros(1, device=device).cpu()
    except Exception as error:  # each missing device raises its own type
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(
            f"PyTorch cannot use the device {device!r} ({reason}). Use device 'cpu'."
        ) from error
    return device


class Interpreter:
    """Evaluates nodes on tensors. It caches their constants, so CUDA graphs can capture a call."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._constants: dict[tuple[Any, ...], Tensor] = {}

    def run(
        self,
        image: Tensor,
        parameters: Mapping[str, Tensor],
        vectors: dict[int, Tensor] | None = None,
        input_limit: float = inf,
    ) -> Tensor:
        """Evaluate the graph on an image whose sides are multiples of its alignment.

        `vectors` holds the values of vector nodes by their index. Those that it lacks are added.
        The first maps saturate at a magnitude of `input_limit`.
        """
        graph = self.graph
        values: dict[Node, Tensor] = {graph.input: image}
        vectors = {} if vectors is None else vectors
        use_counts = {node: len(graph.consumers[node]) for node in graph.nodes}
        for index, node in enumerate(graph.nodes):
            if index in vectors:
                values[node] = vectors[index]
            elif node.inputs:
                is_limited = input_limit < inf and node not in graph.float32_nodes
                inputs = [
                    values[source].nan_to_num().clamp_(-input_limit, input_limit)
                    if is_limited and source in graph.float32_nodes
                    else values[source]
                    for source in node.inputs
                ]
                values[node] = self.evaluate(node, inputs, parameters)
            if not node.resolution:
                vectors[index] = values[node]
            for source in node.inputs:
                use_counts[source] -= 1
                if not use_counts[source]:
                    del values[source]
        return values[graph.output]

    def evaluate(
        self, node: Node, inputs: Sequence[Tensor], parameters: Mapping[str, Tensor]
    ) -> Tensor:
        """Evaluate one node. Vectors and `Graph.float32_nodes` are exempt from autocast."""
        device = inputs[0].device
        weights = [self._get_tensor(weight, parameters, device) for weight in node.weights]
        is_exact = not node.resolution or node in self.graph.float32_nodes
        if is_exact and torch.is_autocast_enabled(device.type):
            with torch.autocast(device.type, enabled=False):
                inputs = (
                    inputs if isinstance(node, nodes.PlaneMean) else [x.float() for x in inputs]
                )
                return self._apply(node, inputs, weights, is_exact)
        return self._apply(node, inputs, weights, is_exact)

    def _apply(
        self, node: Node, inputs: Sequence[Tensor], weights: Sequence[Tensor], is_exact: bool
    ) -> Tensor:
        x = inputs[0]
        match node:
            case nodes.Convolution():
                return _convolve(node, x, is_exact, *weights)
            case nodes.Activation(kind="prelu"):
                return functional.prelu(x, weights[0].to(x.dtype))
            case nodes.Activation(kind=kind):
                result: Tensor = getattr(functional, kind)(x)
                return result
            case nodes.Add() | nodes.Multiply():
                if node.resolution and not is_exact:  # a vector must not promote a map to float32
                    dtype = min((y.dtype for y in inputs), key=lambda dtype: dtype.itemsize)
                    inputs = [y.to(dtype) for y in inputs]
                return (torch.add if isinstance(node, nodes.Add) else torch.mul)(*inputs)
            case nodes.Concatenate():
                return torch.cat(list(inputs), 1)
            case nodes.PixelShuffle():
                return functional.pixel_shuffle(x, node.factor)
            case nodes.PixelUnshuffle():
                return functional.pixel_unshuffle(x, node.factor)
            case nodes.Pool(kind="mean"):
                return functional.avg_pool2d(x, node.factor)
            case nodes.Pool():
                return functional.max_pool2d(x, node.factor)
            case nodes.Resize():
                return self._resize(node, x[:, : node.channels])
            case nodes.PlaneMean():
                dtype = torch.promote_types(x.dtype, torch.float32)
                return x.mean((2, 3), keepdim=True, dtype=dtype)
        raise UnsupportedGraphError(node, "the PyTorch back end has no such operation")

    def _resize(self, node: nodes.Resize, x: Tensor) -> Tensor:
        if node.mode != "bicubic":
            result: Tensor = functional.interpolate(x, None, float(node.factor), node.mode)
            return result
        # PyTorch's own bicubic has another kernel and other borders than MATLAB's.
        taps = self._get_constant(node, lambda: compute_resize_taps(node), x.device)
        for _ in range(2):
            length = x.shape[-1]
            positions = torch.arange(-node.radius, length + node.radius, device=x.device)
            positions = positions % (2 * length)
            windows = x[..., positions.minimum(2 * length - 1 - positions)]
            x = (windows.unfold(-1, taps.shape[1], 1) @ taps.T.to(x.dtype)).flatten(-2).mT
        return x

    def _get_tensor(
        self, weight: Weight, parameters: Mapping[str, Tensor], device: torch.device
    ) -> Tensor:
        if isinstance(weight, Parameter):
            return parameters[weight.name]
        return self._get_constant(id(weight), lambda: weight, device)

    def _get_constant(
        self, key: object, compute: Callable[[], NDArray[np.float32]], device: torch.device
    ) -> Tensor:
        if (key, device) not in self._constants:
            with torch.inference_mode(False):  # or a later backward pass could not use it
                self._constants[key, device] = torch.tensor(compute(), device=device)
        return self._constants[key, device]


def _convolve(
    node: nodes.Convolution, x: Tensor, is_exact: bool, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    groups, padding = node.groups, node.radius
    if padding and node.padding != "zeros":
        x, padding = functional.pad(x, [padding] * 4, node.padding), 0
    if groups > 1 and (is_exact or weight.shape[1] < _MIN_GROUP_SIZE):
        output_group = torch.arange(len(weight), device=x.device) // (len(weight) // groups)
        input_group = torch.arange(x.shape[1], device=x.device) // weight.shape[1]
        mask = (output_group[:, None] == input_group)[..., None, None]
        weight, groups = weight.repeat(1, groups, 1, 1) * mask, 1
    if not node.resolution:
        return functional.linear(x.flatten(1), weight.flatten(1), bias)[..., None, None]
    if is_exact:  # as a matrix product, since cuDNN rounds a convolution's operands to TF32
        windows = x.unfold(2, node.size, 1).unfold(3, node.size, 1).permute(0, 2, 3, 1, 4, 5)
        bias = None if bias is None else bias.to(x.dtype)
        result = functional.linear(windows.flatten(3), weight.flatten(1).to(x.dtype), bias)
        return result.permute(0, 3, 1, 2)
    return functional.conv2d(x, weight, bias, node.stride, padding, groups=groups)
