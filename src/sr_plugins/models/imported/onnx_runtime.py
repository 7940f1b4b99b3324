"""The ONNX Runtime back end, which computes in float32."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from sr_plugins.core.model import Plane
from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.onnx import OnnxBuilder
from sr_plugins.models.imported.adaptors import Runner
from sr_plugins.models.imported.onnx_file import INPUT, OUTPUT
from sr_plugins.runtime import threads

_USES_GIVEN = "sr_plugins_uses_given_means"
_FATAL_LOG_LEVEL = 4  # errors are raised, so the log would only repeat them


class OnnxRunner:
    """Runs a model from `standardize_interface` in ONNX Runtime.

    The tensors `mean_names` become outputs and optional inputs, so that tiles can share them.
    """

    def __init__(self, model: onnx.ModelProto, mean_names: Sequence[str] = ()) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads.get_thread_count()
        options.log_severity_level = _FATAL_LOG_LEVEL
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        content = (_expose_tensors(model, mean_names) if mean_names else model).SerializeToString()
        self._session = onnxruntime.InferenceSession(
            content, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        self._names = mean_names

    def __call__(self, plane: Plane, means: Any) -> tuple[Plane, Any]:
        feeds: dict[str, Any] = {INPUT: np.ascontiguousarray(plane)[None]}
        for index, name in enumerate(self._names):
            feeds[f"{name}/given"] = means[index] if means else np.zeros((), np.float32)
            feeds[_USES_GIVEN] = np.array(bool(means))
        result, *means = self._session.run([OUTPUT, *self._names], feeds)
        if result.ndim != 4 or len(result) != 1:
            raise ValueError(f"its output has shape {result.shape}, which is not one image")
        return result[0], means


def find_mean_names(model: onnx.ModelProto) -> list[str]:
    """Return the tensors that may be statistics of the whole plane."""
    operators = "GlobalAveragePool", "GlobalMaxPool", "ReduceMean"
    return [node.output[0] for node in model.graph.node if node.op_type in operators]


def _expose_tensors(original: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph, name_set = model.graph, set(names)
    for node in graph.node:
        if node.output[0] in name_set:
            node.output[0] += "/own"
    graph.input.append(helper.make_tensor_value_info(_USES_GIVEN, TensorProto.BOOL, []))
    for name in names:  # ONNX Runtime sorts the nodes
        inputs = [_USES_GIVEN, f"{name}/given", f"{name}/own"]
        graph.node.append(helper.make_node("Where", inputs, [name]))
        graph.input.append(helper.make_tensor_value_info(inputs[1], TensorProto.FLOAT, None))
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    return model


def build_onnx_model(builder: OnnxBuilder, channels: int) -> onnx.ModelProto:
    """Return the model of `builder`'s nodes, with the interface of `standardize_interface`."""
    source = helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [1, channels, None, None])
    result = helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, None)
    return builder.build_model("imported", source, result)


def create_float32_runner(graph: Graph) -> Runner:
    builder = OnnxBuilder()
    builder.add_node("Identity", builder.add_graph(graph, {}, INPUT))
    model = build_onnx_model(builder, graph.input.channels)
    return OnnxRunner(model, find_mean_names(model))
