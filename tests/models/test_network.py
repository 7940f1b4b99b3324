"""What every network architecture gets from its graph."""

import pickle

import numpy as np
import pytest
import torch

import sr_plugins


def test_a_missing_device_is_named():
    with pytest.raises(sr_plugins.SRError, match=r"cannot use the device 'cuda:99'.*'cpu'"):
        sr_plugins.get("mcan-t", device="cuda:99")


@pytest.mark.parametrize("device", ["cpu:0", "cuda"])
@pytest.mark.parametrize("name", ["mcan-s", "restore"])
def test_pytorch_devices_agree_with_the_cpu_kernels(name, device, photograph):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    upscaler = pickle.loads(pickle.dumps(sr_plugins.get(name, device=device)))
    plane = 60_000 + photograph[:67, :93, 1].astype("f4")  # an offset that TF32 would not hold
    np.testing.assert_allclose(upscaler(plane, 3), sr_plugins.get(name)(plane, 3), atol=0.6)
