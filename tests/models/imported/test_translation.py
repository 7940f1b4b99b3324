"""The engine's graph of an ONNX model, against ONNX Runtime on the original."""

import numpy as np
import pytest
from onnx_models import BLOCKS, build_network, measure_psnr, run_onnx

from sr_plugins.engine.cpu.engine import CpuEngine
from sr_plugins.engine.graph import Convolution, Resize
from sr_plugins.engine.serialization import deserialize_graph, serialize_graph
from sr_plugins.models.imported.onnx_file import standardize_interface
from sr_plugins.models.imported.onnx_runtime import create_float32_runner
from sr_plugins.models.imported.translation import translate_model


def translate_network(*arguments, **options):
    standardize_interface(model := build_network(*arguments, **options))
    return deserialize_graph(*serialize_graph(translate_model(model)[0]))


def assert_same_function(blocks, seed, shape, **options):
    options |= {"channels": shape[0], "gain": 1}
    plane = np.random.default_rng(seed).random(shape, "f4")
    expected = run_onnx(build_network(blocks, seed, **options), plane[None])[0]
    graph, peak = translate_network(blocks, seed, **options), abs(expected).max()
    assert measure_psnr(create_float32_runner(graph)(plane, None)[0], expected, peak) > 110
    assert measure_psnr(CpuEngine(graph, {}).run(plane)[0], expected, peak) > 60


@pytest.mark.parametrize("block", BLOCKS)
def test_each_block(block):
    assert_same_function([block], 0, (3, 22, 38))


@pytest.mark.parametrize("seed", range(20))
def test_random_networks(seed):
    rng = np.random.default_rng(seed)
    blocks = rng.choice(list(BLOCKS), rng.integers(2, 6)).tolist()
    shape = int(rng.choice([1, 3])), *(2 * rng.integers(1, 25, 2))
    assert_same_function(blocks, seed, shape, scale=int(rng.integers(1, 5)))


@pytest.mark.parametrize(
    ("block", "sizes"),
    [("linear chain", [1, 3]), ("batch norm", [3]), ("5x5 to one channel", [3, 3, 3, 3])],
)
def test_linear_layers_are_composed_or_factored(block, sizes):
    graph = translate_network(["prelu", block, "silu"])
    assert [node.size for node in graph.nodes if isinstance(node, Convolution)][2:-1] == sizes


def test_a_convolution_moves_before_an_enlargement():
    graph = translate_network(["nearest"])
    assert [node for node in graph.nodes if isinstance(node, Resize)] == [graph.skip]
