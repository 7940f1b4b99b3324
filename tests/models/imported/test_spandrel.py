"""Checkpoints with seeded weights, against spandrel's own result."""

import numpy as np
import pytest
import safetensors.torch
import torch
from onnx_models import measure_psnr

import sr_plugins

pytestmark = pytest.mark.filterwarnings("ignore")  # spandrel's and torchvision's own


@pytest.mark.parametrize(
    ("architecture", "options", "suffix", "backend"),
    [
        ("Compact", {"num_feat": 8, "num_conv": 2, "upscale": 2}, ".pth", "sr-plugins"),
        (
            "SPAN",
            {"num_in_ch": 3, "num_out_ch": 3, "feature_channels": 4, "norm": False},
            ".pt",
            "sr-plugins",
        ),
        (
            "ESRGAN",
            {"in_nc": 12, "num_filters": 4, "num_blocks": 1, "shuffle_factor": 2},
            ".safetensors",
            "sr-plugins",
        ),
        ("SAFMN", {"dim": 8, "n_blocks": 1, "upscaling_factor": 2}, ".pth", "PyTorch"),
    ],
)
def test_the_result_is_spandrel_s(architecture, options, suffix, backend, photograph, tmp_path):
    import spandrel

    torch.manual_seed(0)
    network = getattr(getattr(spandrel.architectures, architecture), architecture)(**options)
    state = {name: tensor.bfloat16() for name, tensor in network.state_dict().items()}
    if suffix == ".safetensors":
        safetensors.torch.save_file(state, tmp_path / f"model{suffix}")
    else:
        torch.save({"params_ema": state, "iteration": 7}, tmp_path / f"model{suffix}")
    upscaler, image = sr_plugins.get(tmp_path / f"model{suffix}"), photograph[:23, :37]
    assert upscaler.model.describe()["back end"] == backend
    descriptor = spandrel.ModelLoader().load_from_state_dict(state).eval()
    expected = descriptor(torch.tensor(image).permute(2, 0, 1)[None] / 255)[0].permute(1, 2, 0)
    assert np.ptp(expected.numpy()) > 0.01
    assert measure_psnr(upscaler(image, dtype="f4"), 255 * expected.numpy()) > 60


def test_an_unknown_architecture_is_refused(tmp_path):
    torch.save({"a": torch.ones(3), "b": torch.ones(3)}, tmp_path / "model.pth")
    with pytest.raises(sr_plugins.SRError, match="an architecture that spandrel knows"):
        sr_plugins.get(tmp_path / "model.pth")
