"""Translates an ONNX model to the engine's graph.

The model is evaluated symbolically at one image size. Whatever does not depend on the pixels,
which includes all arithmetic on shapes, is folded to constants.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, prod
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from sr_plugins.engine import graph as nodes
from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.graph import Node, Padding, UnsupportedGraphError
from sr_plugins.engine.passes import optimize_graph, scale_channels
from sr_plugins.models.imported import convolutions, onnx_file
from sr_plugins.models.imported.limits import quote
from sr_plugins.models.imported.profile import UnsupportedOperationError
from sr_plugins.models.imported.views import CHANNELS_FIRST, View, select_channels

_SYMBOLIC_SHAPE = 192, 384  # multiples of any usual alignment, so that no padding is needed
_PADDING_MODES: dict[str, Padding] = {
    "constant": "zeros",
    "edge": "replicate",
    "reflect": "reflect",
}
_MAX_FLOAT16 = 65504


@dataclass(frozen=True)
class _Padded:
    """A padded map, which only a convolution can read."""

    view: View
    pads: tuple[int, ...]
    mode: Padding


@dataclass(frozen=True)
class _Operation:
    """An ONNX node with the values of its inputs."""

    operator: str
    inputs: list[Any]
    attributes: dict[str, Any]
    output_count: int
    image_shape: tuple[int, int]

    @property
    def view(self) -> View:
        if not isinstance(self.inputs[0], View):
            raise UnsupportedOperationError("its first input is not a feature map")
        return self.inputs[0]

    def get_option(self, name: str, index: int, default: Any = None) -> Any:
        """Return an attribute, or the constant input that replaces it in later opsets."""
        value = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(value, View):
            raise UnsupportedOperationError(f"its {name} depends on the image")
        return self.attributes.get(name, default) if value is None or not value.size else value

    def create_view(self, node: Node, axes: tuple[int, ...] = CHANNELS_FIRST) -> View:
        return View.create(node, self.image_shape).transpose(np.argsort(axes).tolist())


_HANDLERS: dict[str, Callable[[_Operation], Any]] = {}


def _handle(*operators: str) -> Callable[[Callable[[_Operation], Any]], None]:
    return lambda handler: _HANDLERS.update(dict.fromkeys(operators, handler))


def translate_model(model: onnx.ModelProto) -> tuple[Graph, tuple[float, float]]:
    """Return the graph of a model from `standardize_interface`, and the limits of a final clip.

    Raises UnsupportedOperationError, which names the first node that the engine cannot run.
    """
    shape = onnx_file.get_fixed_shape(model) or _SYMBOLIC_SHAPE
    values: dict[str, Any] = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
    values[onnx_file.INPUT] = View.create(nodes.Input(onnx_file.get_channel_count(model)), shape)
    label, opset = "", onnx_file.get_opset(model)
    try:
        for node in model.graph.node:
            label = f"the operator {quote(node.op_type)}"
            inputs = [values[name] if name else None for name in node.input]
            values.update(zip(node.output, _evaluate(node, inputs, shape, opset), strict=False))
        label, output = "the output", values[onnx_file.OUTPUT]
        graph = Graph(replace(output, limits=(-inf, inf)).get_map())
    except (UnsupportedOperationError, UnsupportedGraphError) as error:
        raise UnsupportedOperationError(f"the engine cannot run {label}: {error}") from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # ONNX Runtime has accepted the model, so this is a form that the handler does not know.
        raise UnsupportedOperationError(f"the engine cannot run this form of {label}") from error
    return optimize_graph(graph), output.limits


def _evaluate(
    node: onnx.NodeProto, inputs: list[Any], image_shape: tuple[int, int], opset: int
) -> list[Any]:
    has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)
    if node.domain not in onnx_file.STANDARD_DOMAINS or has_subgraph or "Random" in node.op_type:
        raise UnsupportedOperationError("it has no such operation")
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    attributes = {k: v.decode() if isinstance(v, bytes) else v for k, v in attributes.items()}
    if node.op_type == "Constant" and "value" in attributes:
        return [numpy_helper.to_array(attributes["value"])]
    if not any(isinstance(value, View | _Padded) for value in inputs):
        return _fold_constants(node, inputs, opset)
    if node.op_type not in _HANDLERS:
        raise UnsupportedOperationError("it has no such operation")
    if node.op_type != "Conv" and any(isinstance(value, _Padded) for value in inputs):
        raise UnsupportedOperationError("only a convolution can follow padding")
    operation = _Operation(node.op_type, inputs, attributes, len(node.output), image_shape)
    result = _HANDLERS[node.op_type](operation)
    return result if isinstance(result, list) else [result]


def _fold_constants(node: onnx.NodeProto, inputs: list[Any], opset: int) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    feeds = dict(zip(node.input, inputs, strict=True))
    sources, targets = [
        [helper.make_empty_tensor_value_info(name) for name in names if name]
        for names in (feeds, node.output)
    ]
    graph = helper.make_graph([node], "fold", sources, targets)
    try:
        evaluator = ReferenceEvaluator(graph, {"": opset})
        return [np.asarray(result) for result in evaluator.run(None, feeds)]
    except (NotImplementedError, RuntimeError) as error:
        raise UnsupportedOperationError("its constant inputs cannot be folded") from error


# Data movement.


@_handle("Identity", "Dropout", "Cast", "CastLike")
def _pass_through(op: _Operation) -> Any:
    if op.attributes.get("to", onnx.TensorProto.FLOAT) != onnx.TensorProto.FLOAT:
        raise UnsupportedOperationError("it converts to integers")
    is_constant = op.operator == "CastLike" and not isinstance(op.inputs[0], View)
    return op.inputs[0].astype(np.float32) if is_constant else op.view


@_handle("Shape")
def _get_shape(op: _Operation) -> NDArray[np.int64]:
    return np.array(op.view.shape[op.attributes.get("start") : op.attributes.get("end")], np.int64)


@_handle("Transpose")
def _transpose(op: _Operation) -> View:
    return op.view.transpose(op.attributes.get("perm", range(len(op.view.shape))[::-1]))


@_handle("Reshape")
def _reshape(op: _Operation) -> View:
    shape = [int(n) or op.view.shape[axis] for axis, n in enumerate(op.get_option("shape", 1))]
    return op.view.reshape([prod(op.view.shape) // -prod(shape) if n < 0 else n for n in shape])


@_handle("Squeeze", "Unsqueeze")
def _change_rank(op: _Operation) -> View:
    axes, dummy = op.get_option("axes", 1), np.broadcast_to(False, op.view.shape)
    function: Any = np.squeeze if op.operator == "Squeeze" else np.expand_dims
    return op.view.reshape(function(dummy, None if axes is None else tuple(axes)).shape)


@_handle("DepthToSpace")
def _shuffle(op: _Operation) -> View:
    factor, (_, channels, height, width) = op.attributes["blocksize"], op.view.shape
    channels //= factor**2
    if op.attributes.get("mode") == "CRD":
        view = op.view.reshape([channels, factor, factor, height, width]).transpose([0, 3, 1, 4, 2])
    else:
        view = op.view.reshape([factor, factor, channels, height, width]).transpose([2, 3, 0, 4, 1])
    return view.reshape([1, channels, height * factor, width * factor])


@_handle("SpaceToDepth")
def _unshuffle(op: _Operation) -> View:
    factor, (_, channels, height, width) = op.attributes["blocksize"], op.view.shape
    view = op.view.reshape([channels, height // factor, factor, width // factor, factor])
    view = view.transpose(
        [0, 2, 4, 1, 3] if op.attributes.get("mode") == "CRD" else [2, 4, 0, 1, 3]
    )
    return view.reshape([1, channels * factor**2, height // factor, width // factor])


@_handle("Slice")
def _slice(op: _Operation) -> View:
    view, starts, ends = op.view, op.get_option("starts", 1), op.get_option("ends", 2)
    axes = op.get_option("axes", 3, range(len(starts)))
    steps = op.get_option("steps", 4, [1] * len(starts))
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        view = view.select(axis, slice(*bounds))
    return view


@_handle("Gather")
def _gather(op: _Operation) -> View:
    axis, indices = op.attributes.get("axis", 0) % len(op.view.shape), op.get_option("indices", 1)
    shape = [*op.view.shape[:axis], *indices.shape, *op.view.shape[axis + 1 :]]
    return op.view.select(axis, indices.ravel()).reshape(shape)


@_handle("Split")
def _split(op: _Operation) -> list[View]:
    axis = op.attributes.get("axis", 0)
    equal_sizes = [-(-op.view.shape[axis] // op.output_count)] * op.output_count
    sizes = op.get_option("split", 1, equal_sizes)
    bounds = zip(np.cumsum(sizes), sizes, strict=True)
    return [op.view.select(axis, slice(stop - size, stop)) for stop, size in bounds]


@_handle("Concat")
def _concatenate(op: _Operation) -> View:
    sources, layouts = zip(*(view.materialized for view in op.inputs), strict=True)
    if len(set(layouts)) > 1 or op.attributes["axis"] % 4 != layouts[0][1]:
        raise UnsupportedOperationError("it does not join channels")
    parts = [p for s in sources for p in (s.inputs if isinstance(s, nodes.Concatenate) else [s])]
    return op.create_view(nodes.concatenate(*parts), layouts[0])


@_handle("Pad")
def _pad(op: _Operation) -> View | _Padded:
    pads = np.zeros((2, len(op.view.shape)), int)
    pads[:, op.get_option("axes", 3, slice(None))] = np.reshape(op.get_option("pads", 1), (2, -1))
    if not pads.any():
        return op.view
    if pads[:, :2].any() or pads.min() < 0 or op.get_option("value", 2, 0):
        raise UnsupportedOperationError("it crops, pads channels, or pads with a nonzero value")
    mode = _PADDING_MODES[op.attributes.get("mode", "constant")]
    return _Padded(op.view, tuple(pads[:, 2:].ravel().tolist()), mode)


# Filters.


@_handle("Conv", "ConvTranspose")
def _convolve(op: _Operation) -> View:
    weight, bias, source = op.get_option("weight", 1), op.get_option("bias", 2), op.inputs[0]
    is_transposed = op.operator == "ConvTranspose"
    kernel = convolutions.Kernel.parse(weight.shape[2:], op.attributes, is_transposed)
    if is_transposed:
        if op.attributes.get("group", 1) > 1:
            raise UnsupportedOperationError("it has groups")
        node = convolutions.build_transposed_convolution(op.view.get_map(), weight, bias, kernel)
        return op.create_view(node)
    padded = source if isinstance(source, _Padded) else _Padded(op.view, (0,) * 4, "zeros")
    if any(kernel.pads) and padded.mode != "zeros":
        raise UnsupportedOperationError("it pads in two modes")
    kernel = replace(kernel, pads=tuple(np.add(kernel.pads, padded.pads).tolist()))
    node = convolutions.build_convolution(padded.view.get_map(), weight, bias, kernel, padded.mode)
    return op.create_view(node)


@_handle("Resize", "Upsample")
def _resize(op: _Operation) -> View:
    (source, axes), shape = op.view.materialized, np.array(op.view.shape)
    is_legacy, factors = len(op.inputs) < 3, np.ones(4)  # before opset 11
    selected = op.attributes.get("axes", slice(None))
    scales = op.get_option("scales", 1 if is_legacy else 2)
    factors[selected] = op.get_option("sizes", 3) / shape[selected] if scales is None else scales
    factor = int(factors[axes[2]])
    if factors[list(axes)].tolist() != [1, 1, factor, factor]:
        raise UnsupportedOperationError("it does not enlarge both axes by one whole factor")
    mode, rounding = (
        op.attributes.get("mode", "nearest"),
        op.attributes.get("nearest_mode", "round"),
    )
    default = "asymmetric" if is_legacy else "half_pixel"
    grid = op.attributes.get("coordinate_transformation_mode", default)
    is_centered = grid in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
    is_floored = grid in ("asymmetric", "tf_half_pixel_for_nn") and (
        rounding == "floor" or is_legacy
    )
    if mode == "nearest" and (is_floored or (is_centered and rounding.startswith("round"))):
        return op.create_view(nodes.Resize(source, factor, "nearest"), axes)
    if mode == "linear" and is_centered:
        return op.create_view(nodes.Resize(source, factor, "bilinear"), axes)
    raise UnsupportedOperationError(f"it has mode={quote(mode)} on the grid {quote(grid)}")


@_handle("AveragePool", "MaxPool")
def _pool(op: _Operation) -> View:
    kernel = convolutions.Kernel.parse(tuple(op.attributes["kernel_shape"]), op.attributes, False)
    if kernel != convolutions.Kernel((kernel.stride,) * 2, kernel.stride, (1, 1), (0,) * 4):
        raise UnsupportedOperationError("its windows overlap or are padded")
    source, is_maximum = op.view.get_map(), op.operator == "MaxPool"
    return op.create_view(nodes.Pool(source, kernel.stride, "max" if is_maximum else "mean"))


@_handle("GlobalAveragePool", "ReduceMean")
def _average(op: _Operation) -> View:
    source, axes = op.view.materialized
    reduced = op.get_option("axes", 1, ()) if op.operator == "ReduceMean" else (2, 3)
    if sorted(axis % 4 for axis in reduced) != list(axes[2:]):
        raise UnsupportedOperationError("it does not average over the plane")
    mean = op.create_view(nodes.PlaneMean(source), axes)
    return mean if op.attributes.get("keepdims", 1) else mean.reshape([1, source.channels])


# Elementwise arithmetic.


def _get_channel_values(constant: Any, view: View) -> NDArray[np.float32]:
    """Broadcast a constant operand to the channels of `view`."""
    source, axes = view.materialized
    values = np.array(constant, np.float32, ndmin=4).transpose(axes)
    if values.size != values.shape[1] or values.size not in (1, source.channels):
        raise UnsupportedOperationError("its constant is not one value for each channel")
    return np.broadcast_to(values.ravel(), source.channels).copy()


@_handle("Relu", "Sigmoid", "Softsign", "Tanh", "Swish")
def _activate(op: _Operation) -> View:
    source, axes = op.view.materialized
    if op.attributes.get("alpha", 1) != 1:
        raise UnsupportedOperationError("its alpha is not 1")
    kind: Any = "silu" if op.operator == "Swish" else op.operator.lower()
    return op.create_view(nodes.Activation(source, kind), axes)


@_handle("PRelu", "LeakyRelu")
def _scale_negative(op: _Operation) -> View:
    (source, axes), slope = op.view.materialized, op.get_option("alpha", 1, 0.01)
    return op.create_view(
        nodes.Activation(source, "prelu", _get_channel_values(slope, op.view)), axes
    )


@_handle("Clip")
def _clip(op: _Operation) -> View:
    low, high = (np.asarray(op.get_option(*o)).item() for o in (("min", 1, -inf), ("max", 2, inf)))
    limits = low if low > -_MAX_FLOAT16 else -inf, high if high < _MAX_FLOAT16 else inf
    return replace(op.create_view(*op.view.materialized), limits=limits)


@_handle("BatchNormalization")
def _normalize(op: _Operation) -> View:
    weight, bias, mean, variance = op.inputs[1:]
    gain = weight / np.sqrt(variance + op.attributes.get("epsilon", 1e-5))
    if op.attributes.get("training_mode"):
        raise UnsupportedOperationError("it is in training mode")
    return op.create_view(scale_channels(op.view.get_map(), gain, bias - gain * mean))


@_handle("Neg")
def _negate(op: _Operation) -> View:
    source, axes = op.view.materialized
    return op.create_view(scale_channels(source, -1), axes)


@_handle("Add", "Sub", "Mul", "Div")
def _apply_arithmetic(op: _Operation) -> View:
    left, right = op.inputs
    if op.operator == "Div" and isinstance(right, View):
        raise UnsupportedOperationError("it divides by a feature map")
    if isinstance(left, View) and isinstance(right, View):
        return _combine_maps(op)
    view, constant = (left, right) if isinstance(left, View) else (right, left)
    (source, axes), values = view.materialized, _get_channel_values(constant, view)
    match op.operator:
        case "Add":
            node = scale_channels(source, 1, values)
        case "Sub":
            node = scale_channels(source, *((1, -values) if view is left else (-1, values)))
        case _:
            node = scale_channels(source, values if op.operator == "Mul" else 1 / values)
    return op.create_view(node, axes)


def _combine_maps(op: _Operation) -> View:
    operands, layouts = zip(*(view.materialized for view in op.inputs), strict=True)
    if layouts[0] != layouts[1]:
        raise UnsupportedOperationError("its operands have different layouts")
    indices = np.arange(max(node.channels for node in operands))
    left, right = (select_channels(node, indices % node.channels) for node in operands)
    if op.operator != "Mul":
        right = scale_channels(right, -1) if op.operator == "Sub" else right
        return op.create_view(left + right, layouts[0])
    for x, gate in (left, right), (right, left):
        if isinstance(gate, nodes.Activation) and gate.kind == "sigmoid" and gate.source is x:
            return op.create_view(nodes.Activation(x, "silu"), layouts[0])
    return op.create_view(left * right, layouts[0])
