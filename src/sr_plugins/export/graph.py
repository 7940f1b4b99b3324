"""A network as an ONNX model, with the value conversions that make it usable on its own."""

import numpy as np
import onnx
from onnx import helper

from sr_plugins._version import __version__
from sr_plugins.engine.onnx import OnnxBuilder
from sr_plugins.models.network import NetworkModel

INPUT, OUTPUT = "image", "upscaled"


def build_onnx_model(model: NetworkModel, name: str, scale: int, is_color: bool) -> onnx.ModelProto:
    """Color is in 0..1. Gray is in any units, which the result keeps."""
    builder = OnnxBuilder()
    if is_color:
        result = _apply_to_color(builder, model, scale)
        builder.add_node("Clip", result, builder.add_constant(0), builder.add_constant(1))
    elif model.normalization == "range":
        _apply_in_own_range(builder, model, scale)
    else:
        _apply_network(builder, model, scale, INPUT, 1)
    channels = 3 if is_color else 1
    source, target = (
        helper.make_tensor_value_info(
            tensor, onnx.TensorProto.FLOAT, ["batch", channels, f"{prefix}height", f"{prefix}width"]
        )
        for tensor, prefix in ((INPUT, ""), (OUTPUT, "upscaled_"))
    )
    producer = {"producer_name": "sr-plugins", "producer_version": __version__}
    network = builder.build_model(name, source, target, **producer)
    properties = {"model": name, "sha256": model.file.digest(), "scale": str(scale)}
    helper.set_model_props(network, properties)
    return network


def _apply_network(
    builder: OnnxBuilder, model: NetworkModel, scale: int, image: str, channels: int
) -> str:
    graph = model.architecture.get_graph(scale, channels)
    return builder.add_graph(graph, model.file.arrays, image)


def _apply_to_color(builder: OnnxBuilder, model: NetworkModel, scale: int) -> str:
    """A gray network takes the channels one by one, as part of the batch."""
    if 3 in model.channels:
        return _apply_network(builder, model, scale, INPUT, 3)

    def reshape(tensor: str, channels: int) -> str:
        sides = builder.add_node("Shape", tensor, start=2)
        shape = builder.add_node("Concat", builder.add_integers([-1, channels]), sides, axis=0)
        return builder.add_node("Reshape", tensor, shape)

    return reshape(_apply_network(builder, model, scale, reshape(INPUT, 1), 1), 3)


def _apply_in_own_range(builder: OnnxBuilder, model: NetworkModel, scale: int) -> str:
    """Map each plane's range to 0..1 and back. A plane without negative values gets none."""
    add, axes = builder.add_node, builder.add_integers([2, 3])
    minimum, maximum = add("ReduceMin", INPUT, axes), add("ReduceMax", INPUT, axes)
    extent = add("Sub", maximum, minimum)
    divisor = add("Max", extent, builder.add_constant(np.finfo(np.float32).tiny))
    plane = add("Div", add("Sub", INPUT, minimum), divisor)
    if 1 in model.channels:
        result = _apply_network(builder, model, scale, plane, 1)
    else:
        result = _apply_network(builder, model, scale, add("Concat", *[plane] * 3, axis=1), 3)
        result = add("ReduceMean", result, builder.add_integers([1]))
    result, zero = add("Add", add("Mul", result, extent), minimum), builder.add_constant(0)
    return add("Where", add("Less", minimum, zero), result, add("Max", result, zero))
