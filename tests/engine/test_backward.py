"""The backward pass on the CPU kernels, against PyTorch's in float64.

test_processors.py repeats it with float32 maps, where the tolerance is far smaller.
"""

import numpy as np
import pytest
from random_graphs import BLOCKS, build_graph, draw_arrays, draw_graph, measure_gradient_errors

import sr_plugins


@pytest.mark.parametrize("block", BLOCKS)
def test_each_operation(block):
    graph, rng = build_graph([block]), np.random.default_rng(0)
    errors = measure_gradient_errors(graph, draw_arrays(graph, rng), rng, 3)
    assert max(errors.values()) < 0.005, errors


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    rng = np.random.default_rng(seed)
    graph = draw_graph(rng)
    errors = measure_gradient_errors(graph, draw_arrays(graph, rng), rng, int(rng.integers(1, 20)))
    assert max(errors.values()) < 0.01, errors


@pytest.mark.parametrize(("name", "scale"), [("mcan-t", 3), ("mcan-s", 4), ("restore", 2)])
def test_shipped_architectures(name, scale):
    graph, rng = sr_plugins.get(name).model.architecture.get_graph(scale), np.random.default_rng(0)
    errors = measure_gradient_errors(graph, draw_arrays(graph, rng, gain=0.6), rng, 2)
    assert np.median(list(errors.values())) < 0.005
    # In float16, a unit near zero can fall on either side of its ReLU.
    assert max(errors.values()) < 0.05, errors
