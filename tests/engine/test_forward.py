"""Each back end's forward pass, against PyTorch's in float64."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from random_graphs import (
    BLOCKS,
    apply_prelu,
    build_graph,
    draw_arrays,
    draw_graph,
    draw_image,
    measure_forward_error,
    run_reference,
)
from skimage import data
from torch.nn import functional

import sr_plugins
from sr_plugins.core.resample import upsample_bicubic
from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.cpu.engine import CpuEngine
from sr_plugins.engine.graph import (
    Activation,
    Convolution,
    Input,
    Node,
    PixelShuffle,
    PlaneMean,
    Pool,
    Resize,
    UnsupportedGraphError,
    concatenate,
    convolve,
)
from sr_plugins.engine.onnx import OnnxBuilder
from sr_plugins.engine.torch_engine import TorchEngine
from sr_plugins.runtime.threads import limit_threads

TOLERANCE = 0.004  # of the largest magnitude, for float16 maps and int16 products


def run_onnx(graph, arrays, plane):
    builder = OnnxBuilder()
    builder.add_graph(graph, arrays, "x")
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [None] * 4) for n in "xy")
    session = onnxruntime.InferenceSession(builder.build_model("test", x, y).SerializeToString())
    return session.run(None, {"x": plane[None]})[0][0]


def run_cpu(graph, arrays, plane):
    return CpuEngine(graph, arrays).run(plane)[0]


def run_torch(graph, arrays, plane):
    return TorchEngine(graph, arrays, "cpu").run(plane)[0]


@pytest.mark.parametrize("block", BLOCKS)
def test_each_operation_on_the_cpu_kernels(block):
    graph, rng = build_graph([block]), np.random.default_rng(0)
    for height, width in (3, 2), (37, 53), (64, 64), (9, 150):
        assert measure_forward_error(graph, rng, height, width) < TOLERANCE


@pytest.mark.parametrize("block", BLOCKS)
def test_each_operation_in_onnx_runtime(block):
    graph, rng = build_graph([block], 2, 3, "bicubic"), np.random.default_rng(0)
    arrays, plane = draw_arrays(graph, rng), draw_image(rng, 2, 7, 10)
    expected = run_reference(graph, arrays, plane)
    np.testing.assert_allclose(run_onnx(graph, arrays, plane), expected, atol=2e-5)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_at_random_sizes(seed):
    rng = np.random.default_rng(seed)
    assert measure_forward_error(draw_graph(rng), rng, *rng.integers(2, 90, 2)) < TOLERANCE


@pytest.mark.parametrize("run", [run_cpu, run_torch, run_onnx])
def test_a_prelu_stack_agrees_with_plain_pytorch(run):
    """The layout of Real-ESRGAN's compact network."""
    image, rng = Input(3), np.random.default_rng(0)
    x = image
    for index in range(4):
        x = apply_prelu(f"layer{index}", convolve(f"layer{index}", x, 16))
    graph = Graph(PixelShuffle(convolve("last", x, 48), 4) + Resize(image, 4, "nearest"))
    arrays, plane = draw_arrays(graph, rng), draw_image(rng, 3, 21, 34)
    y, tensors = torch.tensor(plane)[None], {k: torch.tensor(v) for k, v in arrays.items()}
    for name in "layer0", "layer1", "layer2", "layer3", "last":
        y = functional.conv2d(y, tensors[f"{name}.weight"], tensors[f"{name}.bias"], padding=1)
        y = y if name == "last" else functional.prelu(y, tensors[f"{name}.slope"])
    expected = functional.pixel_shuffle(y, 4)[0].numpy() + plane.repeat(4, 1).repeat(4, 2)
    assert abs(run(graph, arrays, plane) - expected).max() < TOLERANCE * abs(expected).max()


@pytest.mark.parametrize("run", [run_cpu, run_torch, run_onnx])
@pytest.mark.parametrize("shape", [(1, 1), (2, 19), (23, 17)])
def test_a_bicubic_skip_is_matlab_s_in_float32(run, shape):
    image, plane = Input(1), 60_000 + 100 * draw_image(np.random.default_rng(0), 1, *shape)
    zero = PixelShuffle(Convolution(image, np.zeros((9, 1, 1, 1), "f4")), 3)
    actual = run(Graph(zero + Resize(image, 3, "bicubic")), {}, plane)
    np.testing.assert_allclose(actual, upsample_bicubic(plane.astype(float), 3), atol=0.05)


@pytest.mark.parametrize("run", [run_cpu, run_torch, run_onnx])
def test_a_skip_may_read_only_the_first_channel(run):
    image, plane = Input(5), draw_image(np.random.default_rng(0), 5, 9, 14)
    zero = PixelShuffle(Convolution(image, np.zeros((4, 5, 1, 1), "f4")), 2)
    actual = run(Graph(zero + Resize(image, 2, "bicubic", channel_count=1)), {}, plane)
    np.testing.assert_allclose(actual, upsample_bicubic(plane[:1], 2), atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_the_result_does_not_depend_on_the_thread_count(seed):
    rng = np.random.default_rng(seed)
    graph = draw_graph(rng)
    engine = CpuEngine(graph, draw_arrays(graph, rng))
    plane = draw_image(rng, graph.input.channels, 150, 90)
    with limit_threads(1):
        expected = engine.run(plane)[0]
    np.testing.assert_array_equal(engine.run(plane)[0], expected)


@pytest.mark.parametrize("seed", range(20))
def test_a_batch_gives_the_result_of_each_plane(seed):
    rng = np.random.default_rng(seed)
    graph = build_graph(
        rng.choice(["3x3", "2x2", "prelu", "residual"], 3).tolist(), 2, 3, "bicubic"
    )
    graph = draw_graph(rng) if seed % 2 else graph
    arrays, shape = draw_arrays(graph, rng), rng.integers(2, 40, 2)
    planes = [draw_image(rng, graph.input.channels, *shape) for _ in range(rng.integers(2, 20))]
    for engine, tolerance in (
        (CpuEngine(graph, arrays), 0),
        (TorchEngine(graph, arrays, "cpu"), 1e-4),
    ):
        expected = [engine.run(plane)[0] for plane in planes]
        np.testing.assert_allclose(list(engine.run_batch(planes)), expected, 0, tolerance)


@pytest.mark.parametrize("seed", range(8))
def test_the_receptive_radius_is_the_farthest_pixel_that_matters(seed):
    rng = np.random.default_rng(seed)
    linear = ["3x3", "1x1", "2x2", "residual", "shuffle", "unshuffle", "concatenate", "bicubic"]
    graph = build_graph(rng.choice(linear, 4).tolist(), skip="nearest")
    arrays, zeros, distances = draw_arrays(graph, rng), np.zeros((1, 2, 80), "f4"), []
    for position in range(40, 40 + graph.alignment):
        impulse = zeros.copy()
        impulse[..., position] = 1
        change = run_reference(graph, arrays, impulse) - run_reference(graph, arrays, zeros)
        distances += list(abs(np.flatnonzero(change.any((0, 1))) // graph.scale - position))
    # Each phase of a cubic has only four of its five taps, so its bound may be loose.
    has_bicubic = any(isinstance(n, Resize) and n.mode == "bicubic" for n in graph.nodes)
    assert 0 <= graph.receptive_radius - max(distances) <= 4 * has_bicubic


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: convolve("wide", x, 4, 4), r"Convolution\('wide'\).*kernel is \(4, 4\)"),
        (lambda x: convolve("edge", x, 4, 5, padding="reflect"), r"'edge'.*zeros only"),
        (lambda x: convolve("odd", x, 3, groups=2), r"Convolution\('odd'\).*groups"),
        (lambda x: convolve("ring", x, 4, padding="circular"), r"'ring'.*'circular'"),
        (lambda x: Activation(x, "gelu", name="smooth"), r"Activation\('smooth'\).*'gelu'"),
        (lambda x: x + convolve("narrow", x, 2), "Add.*4 and 2 channels"),
        (lambda x: x * Pool(x, 2), "Multiply.*resolutions"),
        (lambda x: concatenate(x, Pool(x, 2)), "Concatenate.*resolutions"),
        (lambda x: PixelShuffle(x, 3), "PixelShuffle.*multiple of 9"),
        (lambda x: Pool(x, 2, name="half"), r"Pool\('half'\).*not a whole scale"),
        (lambda x: x + Input(4), "Input.*one input"),
        (lambda x: x * (PlaneMean(x) + PlaneMean(x)), "Add.*on the CPU"),
    ],
)
def test_an_unsupported_graph_names_the_node(build, message):
    with pytest.raises(UnsupportedGraphError, match=message):
        CpuEngine(Graph(build(Input(4))), {})


@pytest.mark.parametrize("run", [run_cpu, run_torch, run_onnx])
def test_an_unknown_node_type_is_named(run):
    @dataclass(frozen=True, eq=False, repr=False)
    class Attention(Node):
        inputs: tuple = ()

    with pytest.raises(UnsupportedGraphError, match=r"Attention\('global'\).*no such operation"):
        run(Graph(Attention((Input(1),), name="global")), {}, np.ones((1, 4, 4), "f4"))


@pytest.mark.parametrize(("name", "gain"), [("mcan-t", 1), ("restore", 1e-9), ("restore", 6e4)])
def test_pytorch_in_float16_is_within_one_level_of_the_cpu_engine(name, gain):
    model = sr_plugins.get(name).model
    graph, plane = model.architecture.get_graph(2, 1), data.camera()[None, 100:124, 100:300] / 255
    plane = np.float32(gain * plane)
    units = np.full(400, gain / 255)
    if graph.is_homogeneous:  # a region that float16 cannot hold beside the rest
        plane[..., 40:] *= 1e-8
        units[2 * (40 + 88) :] *= 1e-8
    actual = TorchEngine(graph, model.file.arrays, "cpu", use_float16=True).run(plane)[0]
    assert (abs(actual - run_cpu(graph, model.file.arrays, plane)) < units).all()
