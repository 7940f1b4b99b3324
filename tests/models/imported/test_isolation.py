"""The child process in which an untrusted network first runs."""

import os
import time
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
from onnx_models import build_network, save_model

import sr_plugins
from sr_plugins.models.imported.isolation import call_isolated


@pytest.mark.parametrize(
    ("function", "memory_limit", "timeout", "message"),
    [
        (partial(os._exit, 7), 2**30, 60, "crashed, with exit status 7"),
        (partial(time.sleep, 60), 2**30, 0.1, "takes over 0.1 seconds"),
        (partial(time.sleep, 60), 2**20, 60, "needs over"),
        (partial(os.stat, "\x1b"), 2**30, 60, r"FileNotFoundError: .*\\x1b"),
    ],
)
def test_a_failure_becomes_an_error(function, memory_limit, timeout, message):
    with pytest.raises(ValueError, match=message):
        call_isolated(function, memory_limit, timeout)


def test_no_module_is_imported_from_beside_the_model(tmp_path, monkeypatch):
    (tmp_path / "planted.py").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")  # as in an interactive session
    assert call_isolated(partial(find_spec, "planted"), 2**30, 60) is None


def test_a_network_that_crashes_its_runtime_on_tiny_images_gets_padding(tmp_path):
    def gate_by_pooled_map(b, x):  # as the spatial attention of OmniSR and RLFN does
        pooled = b.convolve(x, outputs=16, strides=[2, 2], pads=[0] * 4)
        pooled = b.add_node("MaxPool", pooled, kernel_shape=[7, 7], strides=[3, 3])
        pooled, shape = b.convolve(b.convolve(pooled, 16, 16), 16), b.add_node("Shape", x)
        gate = b.add_node("Resize", pooled, "", "", shape, mode="linear")
        return b.add_node("Mul", x, b.add_node("Sigmoid", gate))

    upscaler = sr_plugins.get(save_model(build_network([gate_by_pooled_map]), tmp_path))
    assert upscaler(np.eye(8, dtype=np.uint8)).shape == (16, 16)
