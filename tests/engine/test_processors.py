"""The kernels, compiled for other instruction sets than this machine's."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import random_graphs

import sr_plugins
from sr_plugins.runtime.processor import FEATURES, HAS_FLOAT16_MAPS


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="x86 only")
@pytest.mark.parametrize(
    ("features", "check"),
    [
        ("sse2", "check_every_kernel"),
        ("avx,f16c", "check_inference"),
        ("avx,f16c,avx2,fma", "check_every_kernel"),
        ("avx,f16c,avx2,fma,avx512f,avx512bw,avx512vl", "check_inference"),
    ],
)
def test_other_instruction_sets(features, check):
    if not set(features.split(",")) <= FEATURES:
        pytest.skip("this processor lacks these features")
    environment = os.environ | {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": ",".join(f"+{feature}" for feature in features.split(",")),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, __file__, check], env=environment, check=True)


def check_inference():
    rng = np.random.default_rng(0)
    blocks = ["gated depthwise", "2x2", "prelu"]  # one for each kernel that a fused graph uses
    graph = random_graphs.build_graph(blocks, 3, 3, "bicubic")
    assert random_graphs.measure_forward_error(graph, rng, 37, 53) < 0.004


def check_every_kernel():
    """SSE2 has float32 maps and products, so there any wrong term exceeds the tolerance."""
    rng = np.random.default_rng(0)
    for block in random_graphs.BLOCKS:
        graph = random_graphs.build_graph([block], 2, 3, "bicubic")
        error = random_graphs.measure_forward_error(graph, rng, 37, 53)
        assert error < (0.004 if HAS_FLOAT16_MAPS else 2e-5), (block, error)
        arrays = random_graphs.draw_arrays(graph, rng)
        errors = random_graphs.measure_gradient_errors(graph, arrays, rng, 2)
        assert max(errors.values()) < (0.01 if HAS_FLOAT16_MAPS else 1e-4), (block, errors)
    for name in "mcan-t", "restore":
        graph = sr_plugins.get(name).model.architecture.get_graph(4)
        arrays = random_graphs.draw_arrays(graph, rng, gain=0.6)
        errors = random_graphs.measure_gradient_errors(graph, arrays, rng, 2)
        assert max(errors.values()) < (0.05 if HAS_FLOAT16_MAPS else 0.01), (name, errors)
        # One unit on the other side of its ReLU sets the maximum, but not the median.
        assert np.median(list(errors.values())) < (0.005 if HAS_FLOAT16_MAPS else 1e-5), name


if __name__ == "__main__":
    globals()[sys.argv[1]]()
