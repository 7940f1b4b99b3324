"""A graph on the CPU kernels, forward and then backward, for one crop in each vector lane.

Convolutions, gates, sums and ReLUs run on feature maps. Every other node, which includes vectors
and the float32 ends, runs on tensors through the PyTorch back end, whose autograd differentiates
it. The tape converts between the two where they meet.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sr_plugins.engine.backward import kernels
from sr_plugins.engine.backward.kernels import LaneValues
from sr_plugins.engine.backward.maps import FeatureMap, MapPool, get_address
from sr_plugins.engine.backward.parameters import PackedParameters, ParameterLayout
from sr_plugins.engine.backward.weight_gradient import compute_weight_gradient
from sr_plugins.engine.cpu.packing import round_up_to_even
from sr_plugins.engine.fusion import Fused
from sr_plugins.engine.graph import Node, Parameter, PlaneMean
from sr_plugins.engine.pytorch import Interpreter
from sr_plugins.runtime.processor import LANES


class Tape:
    """One forward pass, which records how to differentiate each step."""

    def __init__(
        self, parameters: PackedParameters, interpreter: Interpreter, pool: MapPool, crops: Tensor
    ) -> None:
        self._parameters, self._interpreter, self._pool = parameters, interpreter, pool
        self._layout: ParameterLayout = parameters.layout
        self._count = len(crops)
        self._maps: dict[Node, FeatureMap] = {}
        self._tensors: dict[Node, Tensor] = {self._layout.graph.input: crops}
        self._leaves: dict[str, Tensor] = {}
        self._backward_steps: list[Callable[[], None]] = []
        self._gradient = np.zeros_like(parameters.values)

    @torch.enable_grad()
    @np.errstate(all="ignore")  # the trainer reports values that are not finite
    def run_forward(self) -> Tensor:
        for step in self._layout.steps:
            if isinstance(step, Fused):
                (self._convolve if step.convolution else self._scale_and_add)(step)
            elif isinstance(step, PlaneMean) and step.source in self._maps:
                self._compute_mean(step)
            elif step.inputs:
                self._evaluate(step)
        return self._get_tensor(self._layout.graph.output).detach()

    @np.errstate(all="ignore")
    def run_backward(self, gradient: Tensor) -> NDArray[np.float32]:
        """Return the gradient of the parameter vector. `gradient` must be in float16's range."""
        _propagate(self._tensors[self._layout.graph.output], gradient)
        while self._backward_steps:
            self._backward_steps.pop()()
        for name, leaf in self._leaves.items():
            if leaf.grad is not None:
                self._gradient[self._layout.slices[name]] += leaf.grad.numpy().ravel()
        return self._gradient

    def _convolve(self, fused: Fused) -> None:
        assert fused.convolution
        pool, parameters, stride = self._pool, self._parameters, fused.convolution.stride
        sources = [self._get_map(source) for source in fused.sources]
        residual = self._get_map(fused.residual) if fused.residual else None
        inputs = [pool.unshuffle(x, stride) for x in sources] if stride > 1 else sources
        rows, columns, _ = shape = inputs[0].shape
        channels, is_signed = (
            round_up_to_even(fused.output.channels),
            any(x.is_signed for x in inputs),
        )
        result_shape = rows * fused.shuffle, columns * fused.shuffle, channels
        result = pool.allocate(result_shape, is_signed=not fused.activation)
        pool.convolve(parameters.pack_forward(fused, is_signed), inputs, result, residual)

        def differentiate(gradient: FeatureMap) -> None:
            mask = result if fused.activation else None
            if residual or fused.shuffle == 1:
                self._differentiate_epilogue(gradient, mask, residual)
                mask = None
            if fused.shuffle > 1:
                gradient = pool.unshuffle(gradient, fused.shuffle, mask)
            indices, addresses = self._layout.indices[fused], [x.address for x in inputs]
            self._gradient[indices.weight] += compute_weight_gradient(
                shape, addresses, is_signed, gradient.address, indices.weight.shape
            )
            if indices.bias.any():
                self._gradient[indices.bias] += gradient.sum_pixels().sum(1)
            for index, source in enumerate(sources):
                if source.needs_gradient:
                    previous = source.gradient
                    source.gradient = previous or pool.allocate(source.shape)
                    layer = parameters.pack_backward(fused, index)
                    pool.convolve(layer, [gradient], source.gradient, previous)
            for temporary in [gradient] * (fused.shuffle > 1) + inputs * (stride > 1):
                pool.release(temporary)

        self._record_map(fused.output, result, differentiate)

    def _scale_and_add(self, fused: Fused) -> None:
        source = self._get_map(fused.sources[0])
        residual = self._get_map(fused.residual) if fused.residual else None
        gate = self._get_tensor(fused.gate) if fused.gate else None
        gain = self._convert_to_lanes(gate, source.shape[2], 1)
        result = self._pool.allocate(source.shape, is_signed=not fused.activation)
        addresses, floor = (result.address, source.address), 0.0 if fused.activation else -np.inf
        kernels.scale_and_add(
            source.shape, *addresses, gain, 0 * gain, get_address(residual), floor
        )

        def differentiate(gradient: FeatureMap) -> None:
            self._differentiate_epilogue(gradient, result if fused.activation else None, residual)
            self._accumulate(source, gradient, gain)
            if gate is not None:
                sums = gradient.sum_pixels(source)
                _propagate(gate, self._convert_from_lanes(sums, gate.shape[1]))

        self._record_map(fused.output, result, differentiate)

    def _compute_mean(self, node: PlaneMean) -> None:
        source = self._maps[node.source]
        area = np.float32(source.shape[0] * source.shape[1])
        mean = self._convert_from_lanes(source.sum_pixels() / area, node.channels)

        def differentiate(gradient: Tensor) -> None:
            bias = self._convert_to_lanes(gradient, source.shape[2], 0) / area
            self._accumulate(source, source, 0 * bias, bias)

        self._record_leaf(node, mean, differentiate)

    def _evaluate(self, node: Node) -> None:
        for weight in node.weights:
            if isinstance(weight, Parameter) and weight.name not in self._leaves:
                values = self._parameters.values[self._layout.slices[weight.name]]
                leaf = torch.from_numpy(values.reshape(weight.shape))
                self._leaves[weight.name] = leaf.requires_grad_()
        inputs = [self._get_tensor(source) for source in node.inputs]
        self._tensors[node] = self._interpreter.evaluate(node, inputs, self._leaves)

    def _get_map(self, node: Node) -> FeatureMap:
        if node not in self._maps:
            tensor = self._tensors[node]
            result = self._pool.copy_crops(tensor)
            result.needs_gradient = tensor.requires_grad
            self._record_map(node, result, lambda x: _propagate(tensor, self._copy(x, node)))
        return self._maps[node]

    def _get_tensor(self, node: Node) -> Tensor:
        if node not in self._tensors:
            source = self._maps[node]

            def differentiate(gradient: Tensor) -> None:
                self._accumulate(source, temporary := self._pool.copy_crops(gradient))
                self._pool.release(temporary)

            self._record_leaf(node, self._copy(source, node), differentiate)
        return self._tensors[node]

    def _record_map(
        self, node: Node, result: FeatureMap, differentiate: Callable[[FeatureMap], None]
    ) -> None:
        def run_step() -> None:
            if result.gradient:
                differentiate(result.gradient)
                self._pool.release(result.gradient)
            self._pool.release(result)

        self._maps[node] = result
        self._backward_steps.append(run_step)

    def _record_leaf(
        self, node: Node, leaf: Tensor, differentiate: Callable[[Tensor], None]
    ) -> None:
        self._tensors[node] = leaf.requires_grad_()
        self._backward_steps.append(lambda: None if leaf.grad is None else differentiate(leaf.grad))

    def _differentiate_epilogue(
        self, gradient: FeatureMap, mask: FeatureMap | None, residual: FeatureMap | None
    ) -> None:
        """Pass `gradient` through a ReLU in place, and on to the residual."""
        if mask:
            kernels.unshuffle(mask.shape, gradient.address, gradient.address, 1, mask.address)
        if residual:
            self._accumulate(residual, gradient)

    def _accumulate(
        self,
        target: FeatureMap,
        gradient: FeatureMap,
        gain: LaneValues | None = None,
        bias: LaneValues | None = None,
    ) -> None:
        """Add gain × gradient + bias to the gradient of `target`."""
        if target.needs_gradient:
            ones, previous = np.ones((target.shape[2], LANES), np.float32), target.gradient
            gain, bias = ones if gain is None else gain, 0 * ones if bias is None else bias
            target.gradient = previous or self._pool.allocate(target.shape)
            addresses = target.gradient.address, gradient.address
            kernels.scale_and_add(
                target.shape, *addresses, gain, bias, get_address(previous), -np.inf
            )

    def _copy(self, source: FeatureMap, node: Node) -> Tensor:
        crops = source.crops[: self._count, : node.channels]
        return crops.to(torch.float32, copy=True, memory_format=torch.contiguous_format)

    def _convert_to_lanes(self, vector: Tensor | None, channels: int, default: float) -> LaneValues:
        values = np.full((channels, LANES), default, np.float32)
        if vector is not None:
            values[: vector.shape[1], : self._count] = vector.detach().numpy()[..., 0, 0].T
        return values

    def _convert_from_lanes(self, values: LaneValues, channels: int) -> Tensor:
        return torch.from_numpy(values[:channels, : self._count, None, None].swapaxes(0, 1).copy())


def _propagate(tensor: Tensor, gradient: Tensor) -> None:
    if tensor.requires_grad:
        tensor.backward(gradient, retain_graph=True)  # another use may share a part of its graph
