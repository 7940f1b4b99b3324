"""The other ways to run a network on a CPU. Needs `pip install onnx onnxruntime openvino`.

Each peer is built for one fixed size and gets its preferred float32 tensor, so it pays for no
conversion. Our own call pays for all of its own.
"""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
import openvino
import torch

from sr_plugins import Upscaler
from sr_plugins.engine.onnx import OnnxBuilder
from sr_plugins.models.module import NetworkModule

type Run = Callable[[], Any]

PEERS = ["ONNX Runtime f32", "OpenVINO f32", "PyTorch f32"]
_CAPABILITIES = openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
if "BF16" in _CAPABILITIES and os.environ.get("ONEDNN_MAX_CPU_ISA") != "AVX2":
    PEERS += ["OpenVINO bf16", "PyTorch bf16"]


def build_peers(
    names: list[str], upscaler: Upscaler, planes: np.ndarray, scale: int, thread_count: int
) -> dict[str, Run]:
    """Each maps `planes`, (C, H, W) in 0..1, to (1, C, scale H, scale W), or slightly more."""
    architecture, arrays = upscaler.model.architecture, upscaler.model.file.arrays
    graph = architecture.get_graph(scale, len(planes))
    padding = [(0, 0), *((0, -length % graph.alignment) for length in planes.shape[1:])]
    batch = np.pad(planes, padding, "symmetric")[None]
    builder = OnnxBuilder()
    builder.add_graph(graph, arrays, "image")
    source, result = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("image", batch.shape), ("result", [None] * 4))
    )
    model = builder.build_model(upscaler.name, source, result).SerializeToString()
    runs = {}
    for name in names:
        runtime, precision = name.rsplit(" ", 1)
        if runtime == "PyTorch":
            module = NetworkModule(architecture).load_arrays(arrays)
            runs[name] = _build_pytorch(module, batch, scale, thread_count, precision)
        elif runtime == "OpenVINO":
            runs[name] = build_openvino(model, batch, thread_count, precision)
        else:
            runs[name] = build_onnx_runtime(model, batch, thread_count)
    return runs


def build_onnx_runtime(model: bytes, batch: np.ndarray, thread_count: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"image": batch})[0]


def build_openvino(model: bytes, batch: np.ndarray, thread_count: int, precision: str) -> Run:
    core = openvino.Core()
    options = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": thread_count,
        "PERFORMANCE_HINT": "LATENCY",
    }
    compiled = core.compile_model(core.read_model(model), "CPU", options)
    return lambda: compiled(batch, share_outputs=True)[0]


def _build_pytorch(
    module: NetworkModule, batch: np.ndarray, scale: int, thread_count: int, precision: str
) -> Run:
    torch.set_num_threads(thread_count)
    tensor = torch.from_numpy(batch).contiguous(memory_format=torch.channels_last)

    def run() -> np.ndarray:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, precision == "bf16"):
            return module(tensor, scale).numpy()

    return run
