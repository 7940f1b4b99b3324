"""Reads an untrusted ONNX file into a self-contained model, and gives it one interface."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sr_plugins.core.model_file import ModelFile
from sr_plugins.models.imported.limits import (
    MAX_FILE_BYTES,
    MAX_FIXED_SIZE,
    MAX_MESSAGE_COUNT,
    MAX_NODE_COUNT,
    MAX_TENSOR_VALUES,
    MAX_WEIGHT_USES,
    quote,
    read_bytes,
    resolve_inside,
)

INPUT, OUTPUT = "sr_plugins_input", "sr_plugins_output"
STANDARD_DOMAINS = "", "ai.onnx"
_LAYOUT = "bcyx"
_FORBIDDEN_OPERATORS = {
    "Loop": "whose run time has no bound",
    "Scan": "whose run time has no bound",
    "EPContext": "which loads compiled code",
}
_OTHER_FLOATS = TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE


def parse_onnx(content: bytes, directory: Path | None = None) -> onnx.ModelProto:
    """Parse and validate a model, and embed its external data, which must be in `directory`.

    Raises ValueError.
    """
    try:
        model = onnx.load_model_from_string(content)
    except Exception as error:  # protobuf's DecodeError, which onnx does not export
        raise ValueError("it is not an ONNX model") from error
    if not (model.graph.node and model.graph.input and model.graph.output):
        raise ValueError("it has no ONNX graph with an input, nodes and an output")
    messages = list(_walk_messages(model))
    nodes = [message for message in messages if isinstance(message, onnx.NodeProto)]
    _validate_nodes(model, nodes)
    budget = MAX_FILE_BYTES - len(content)
    for tensor in messages:
        if isinstance(tensor, TensorProto) and (tensor.data_location or tensor.external_data):
            budget -= _embed_external_data(tensor, directory, budget)
    return model


def load_onnx_model(file: ModelFile) -> onnx.ModelProto:
    """Validate it again, since a model file that holds a network is untrusted too."""
    model = parse_onnx(file.arrays["onnx"].tobytes())
    standardize_interface(model, file.header.settings.get("layouts"))
    return model


def _walk_messages(model: onnx.ModelProto) -> Iterator[Any]:
    """Yield every nested message, so that no subgraph, function or sparse tensor is missed."""
    pending: list[Any] = [model]
    count = 0
    while pending:
        yield (message := pending.pop())
        if isinstance(message, TensorProto):  # listing its fields would copy its data
            continue
        for field, value in message.ListFields():
            if field.message_type and field.name not in ("metadata_props", "shape"):
                children = value if field.is_repeated else [value]
                if (count := count + len(children)) > MAX_MESSAGE_COUNT:
                    raise ValueError(f"it has over {MAX_MESSAGE_COUNT:,} nodes and attributes")
                pending += children


def _validate_nodes(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> None:
    if len(nodes) > MAX_NODE_COUNT:
        raise ValueError(f"it has {len(nodes):,} nodes, and the limit is {MAX_NODE_COUNT:,}")
    domains = {*STANDARD_DOMAINS, "com.microsoft", *(f.domain for f in model.functions)}
    for node in nodes:
        if reason := _FORBIDDEN_OPERATORS.get(node.op_type):
            raise ValueError(f"it has the operator {node.op_type}, {reason}")
        if node.domain not in domains:
            raise ValueError(f"it has the custom operator {quote(f'{node.domain}.{node.op_type}')}")
    sizes = {tensor.name: abs(prod(tensor.dims[:8])) for tensor in model.graph.initializer}
    if (uses := sum(sizes.get(name, 0) for node in nodes for name in node.input)) > MAX_WEIGHT_USES:
        raise ValueError(f"its nodes read {uses:,} weights, and the limit is {MAX_WEIGHT_USES:,}")


def _embed_external_data(tensor: TensorProto, directory: Path | None, budget: int) -> int:
    """Return the number of bytes that were read."""
    if directory is None:
        raise ValueError(f"the tensor {quote(tensor.name)} refers to another file")
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path = resolve_inside(directory, entries.get("location", ""))
    offset, length = int(entries.get("offset", 0)), entries.get("length")
    tensor.raw_data = data = read_bytes(path, budget, offset, int(length) if length else None)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    return len(data)


def validate_tensor_sizes(model: onnx.ModelProto, image_shape: tuple[int, int]) -> None:
    """Refuse, without running it, a model from `standardize_interface` that has a huge tensor."""
    sized = onnx.ModelProto()
    sized.CopyFrom(model)
    dimensions = sized.graph.input[0].type.tensor_type.shape.dim
    dimensions[2].dim_value, dimensions[3].dim_value = image_shape
    for value in onnx.shape_inference.infer_shapes(sized, data_prop=True).graph.value_info:
        if prod(shape := _get_dimensions(value)) > MAX_TENSOR_VALUES:
            raise ValueError(
                f"its tensor {quote(value.name)} has shape {tuple(shape[:8])} for an image of "
                f"{image_shape}, and the limit is {MAX_TENSOR_VALUES:,} values"
            )


def get_fixed_shape(model: onnx.ModelProto) -> tuple[int, int] | None:
    """Return the input size that a model from `standardize_interface` requires, if any."""
    height, width = _get_dimensions(model.graph.input[0])[2:]
    return (height or width, width or height) if height or width else None


def get_channel_count(model: onnx.ModelProto) -> int:
    """Return it for a model from `standardize_interface`."""
    return _get_dimensions(model.graph.input[0])[1]


def get_opset(model: onnx.ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in STANDARD_DOMAINS), default=0)


def standardize_interface(model: onnx.ModelProto, layouts: list[str] | None = None) -> None:
    """Make `model` compute in float32, from INPUT to OUTPUT, both (1, channels, height, width).

    `layouts` has the axes of the input and of the output, as letters of "bcyx".
    """
    graph = model.graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    if len(inputs) != 1:
        raise ValueError(f"it has {len(inputs)} inputs, and not one image")
    _convert_to_float32(model)
    source, target = inputs[0], graph.output[0]
    input_layout = layouts[0] if layouts else _infer_layout(source, _LAYOUT)
    output_layout = layouts[1] if layouts else _infer_layout(target, input_layout)
    sizes = dict(zip(input_layout, _get_dimensions(source), strict=False))
    channels = (sizes.get("c") or _infer_channel_count(graph)) if "c" in input_layout else 1
    if channels not in (1, 3):
        raise ValueError(f"its input has {channels} channels, and not 1 or 3")
    if (size := max(sizes.get("y", 0), sizes.get("x", 0))) > MAX_FIXED_SIZE:
        raise ValueError(f"its input has a side of {size:,}, and the limit is {MAX_FIXED_SIZE:,}")

    before, after = _Chain(model, INPUT), _Chain(model, target.name)
    before.convert_layout(_LAYOUT, input_layout)
    if (element_type := source.type.tensor_type.elem_type) != TensorProto.FLOAT:
        before.append_rounding(element_type)
    before.append("Identity").output[0] = source.name
    after.append("Cast", to=TensorProto.FLOAT)
    after.convert_layout(output_layout, _LAYOUT)
    after.nodes[-1].output[0] = OUTPUT
    for index, node in enumerate(before.nodes):
        graph.node.insert(index, node)
    graph.node.extend(after.nodes)
    shape = 1, channels, sizes.get("y") or None, sizes.get("x") or None
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.append(helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, shape))
    graph.output.append(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, None))
    model.ir_version = max(model.ir_version, 4)  # before it, weights had to be inputs too


class _Chain:
    """Nodes that each read the previous one's output."""

    def __init__(self, model: onnx.ModelProto, source: str) -> None:
        self.model, self.last = model, source
        self.nodes: list[onnx.NodeProto] = []

    def append(self, operator: str, *constants: Any, **attributes: Any) -> onnx.NodeProto:
        output = f"{self.last}/sr_plugins_{operator}"
        tensors = [numpy_helper.from_array(x, f"{output}_{n}") for n, x in enumerate(constants)]
        self.model.graph.initializer.extend(tensors)
        inputs = [self.last, *(tensor.name for tensor in tensors)]
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        self.last = output
        return self.nodes[-1]

    def append_rounding(self, element_type: int) -> None:
        if element_type not in (TensorProto.UINT8, TensorProto.UINT16):
            raise ValueError("its input is not of a float type, uint8 or uint16")
        limit = np.iinfo(helper.tensor_dtype_to_np_dtype(element_type)).max
        for operator, value in ("Add", 0.5), ("Max", 0), ("Min", limit):
            self.append(operator, np.array(value, np.float32))
        self.append("Cast", to=element_type)

    def convert_layout(self, source: str, target: str) -> None:
        if extra := [n for n, axis in enumerate(source) if axis not in target]:
            self._append_with_axes("Squeeze", extra)
        if missing := [axis for axis in target if axis not in source]:
            self._append_with_axes("Unsqueeze", list(range(len(missing))))
        current = [*missing, *(axis for axis in source if axis in target)]
        if current != list(target):
            self.append("Transpose", perm=[current.index(axis) for axis in target])

    def _append_with_axes(self, operator: str, axes: list[int]) -> None:
        if get_opset(self.model) < 13:
            self.append(operator, axes=axes)
        else:
            self.append(operator, np.array(axes, np.int64))


def _get_dimensions(value: onnx.ValueInfoProto) -> list[int]:
    """A free dimension is 0."""
    return [max(dimension.dim_value, 0) for dimension in value.type.tensor_type.shape.dim]


def _infer_layout(value: onnx.ValueInfoProto, default: str) -> str:
    dimensions = _get_dimensions(value)
    if len(dimensions) not in (0, 2, 3, 4):
        raise ValueError(f"its tensor {quote(value.name)} has {len(dimensions)} axes, and not 4")
    if len(dimensions) < 3:
        return "yx" if dimensions else default
    is_first, is_last = (0 < dimensions[axis] <= 4 for axis in (-3, -1))
    is_last = default.endswith("c") if is_first == is_last else is_last
    return ("byxc" if is_last else _LAYOUT)[-len(dimensions) :]


def _infer_channel_count(graph: onnx.GraphProto) -> int:
    """Return 1 if the first convolution reads one channel, and otherwise 3."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    weights = (name for node in graph.node if node.op_type == "Conv" for name in node.input[1:2])
    return 1 if list(shapes.get(next(weights, ""), ()))[1:2] == [1] else 3


def _convert_to_float32(model: onnx.ModelProto) -> None:
    """Widen float16, which a CPU emulates slowly, and narrow float64, which has no convolution."""
    for message in list(_walk_messages(model)):
        if isinstance(message, TensorProto) and message.data_type in _OTHER_FLOATS:
            values = numpy_helper.to_array(message).astype(np.float32)
            message.CopyFrom(numpy_helper.from_array(values, message.name))
        elif isinstance(message, onnx.TypeProto.Tensor) and message.elem_type in _OTHER_FLOATS:
            message.elem_type = TensorProto.FLOAT
        elif isinstance(message, onnx.AttributeProto) and message.name in ("to", "dtype"):
            message.i = TensorProto.FLOAT if message.i in _OTHER_FLOATS else message.i
