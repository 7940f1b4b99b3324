"""The ONNX back end. It needs no torch."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sr_plugins.engine import graph as nodes
from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.graph import Node, UnsupportedGraphError
from sr_plugins.engine.weights import Arrays, compute_resize_taps, get_array

OPSET = 28  # the newest that ONNX Runtime implements

_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "softsign": "Softsign", "tanh": "Tanh"}
_PADDING_MODES = {"replicate": "edge", "reflect": "reflect"}


class OnnxBuilder:
    """Collects ONNX nodes. A tensor is represented by its name."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"constant_{len(self._initializers)}"
        self._initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def add_integers(self, value: Any) -> str:
        return self.add_constant(value, np.int64)

    def add_unshuffle(self, x: str, factor: int, channels: int) -> str:
        """SpaceToDepth alone would order the result's `channels` by phase."""
        order = np.arange(channels).reshape(factor**2, -1).T.ravel()
        x = self.add_node("SpaceToDepth", x, blocksize=factor)
        return self.add_node("Gather", x, self.add_integers(order), axis=1)

    def add_graph(self, graph: Graph, arrays: Arrays, image: str) -> str:
        """Apply a graph to an image of any size, which is padded to the graph's alignment."""
        padded = image if graph.alignment == 1 else self._pad_symmetric(image, 0, graph.alignment)
        tensors: dict[Node, str] = {graph.input: padded}
        for node in filter(lambda node: node.inputs, graph.nodes):
            tensors[node] = self._convert(node, [tensors[n] for n in node.inputs], arrays)
        if graph.alignment == 1:
            return tensors[graph.output]
        sizes = self.add_node("Shape", image, start=2)
        stops = self.add_node("Mul", sizes, self.add_integers(graph.scale))
        starts, axes = self.add_integers([0, 0]), self.add_integers([2, 3])
        return self.add_node("Slice", tensors[graph.output], starts, stops, axes)

    def build_model(
        self, name: str, source: onnx.ValueInfoProto, result: onnx.ValueInfoProto, **fields: Any
    ) -> onnx.ModelProto:
        """Return the model whose output, `result`, is that of the last node."""
        self._nodes[-1].output[0] = result.name
        graph = helper.make_graph(self._nodes, name, [source], [result], self._initializers)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model_gen_version(graph, opset_imports=opsets, **fields)

    def _convert(self, node: Node, inputs: list[str], arrays: Arrays) -> str:
        x, weights = inputs[0], [get_array(weight, arrays) for weight in node.weights]
        match node:
            case nodes.Convolution():
                padding = node.radius
                if padding and node.padding != "zeros":
                    pads = self.add_integers([0, 0, padding, padding] * 2)
                    x, padding = self.add_node("Pad", x, pads, mode=_PADDING_MODES[node.padding]), 0
                shape = {"kernel_shape": [node.size] * 2, "strides": [node.stride] * 2}
                constants = map(self.add_constant, weights)
                return self.add_node(
                    "Conv", x, *constants, pads=[padding] * 4, group=node.groups, **shape
                )
            case nodes.Activation(kind="prelu"):
                return self.add_node("PRelu", x, self.add_constant(weights[0][:, None, None]))
            case nodes.Activation(kind="silu"):
                return self.add_node("Mul", x, self.add_node("Sigmoid", x))
            case nodes.Activation(kind=kind):
                return self.add_node(_ACTIVATIONS[kind], x)
            case nodes.Add():
                return self.add_node("Add", *inputs)
            case nodes.Multiply():
                return self.add_node("Mul", *inputs)
            case nodes.Concatenate():
                return self.add_node("Concat", *inputs, axis=1)
            case nodes.PixelShuffle():
                return self.add_node("DepthToSpace", x, blocksize=node.factor, mode="CRD")
            case nodes.PixelUnshuffle():
                return self.add_unshuffle(x, node.factor, node.channels)
            case nodes.Pool():
                operator, block = "MaxPool" if node.kind == "max" else "AveragePool", node.factor
                return self.add_node(operator, x, kernel_shape=[block] * 2, strides=[block] * 2)
            case nodes.Resize():
                return self._resize(node, x)
            case nodes.PlaneMean():
                return self.add_node("GlobalAveragePool", x)
        raise UnsupportedGraphError(node, "the ONNX back end has no such operation")

    def _resize(self, node: nodes.Resize, x: str) -> str:
        if node.channels < node.source.channels:
            x = self.add_node("Gather", x, self.add_integers(np.arange(node.channels)), axis=1)
        if node.radius < 2:
            scales = self.add_constant([1, 1, node.factor, node.factor])
            return self.add_node(
                "Resize", x, "", scales, mode="linear" if node.radius else "nearest"
            )
        # ONNX's cubic mode replicates the border, where MATLAB's mirrors it.
        taps = compute_resize_taps(node)
        kernels = np.einsum("py,qx->pqyx", taps, taps).reshape(-1, 1, *[taps.shape[1]] * 2)
        weight = self.add_constant(np.tile(kernels, (node.channels, 1, 1, 1)))
        x = self.add_node(
            "Conv", self._pad_symmetric(x, node.radius, 1), weight, group=node.channels
        )
        return self.add_node("DepthToSpace", x, blocksize=node.factor, mode="CRD")

    def _pad_symmetric(self, x: str, margin: int, alignment: int) -> str:
        """Mirror `margin` pixels on each side, and more at the ends up to `alignment`."""
        add, integer = self.add_node, self.add_integers
        for axis in 2, 3:
            length = add("Gather", add("Shape", x), integer(axis))
            remainder = add("Mod", add("Neg", length), integer(alignment))
            stop = add("Add", add("Add", length, remainder), integer(margin))
            period = add("Add", length, length)
            positions = add("Mod", add("Range", integer(-margin), stop, integer(1)), period)
            mirrored = add("Sub", add("Sub", period, integer(1)), positions)
            x = add("Gather", x, add("Min", positions, mirrored), axis=axis)
        return x
