"""The network, and the agreement of its two back ends."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sr_plugins
from sr_plugins.models.loading import create_model
from sr_plugins.models.mcan import MCAN, VARIANTS

get = cache(sr_plugins.get)


def count_parameters(network):
    return sum(tensor.numel() for tensor in network.parameters())


def assert_within_a_level(actual, expected):
    error = 255 * (actual - expected)
    assert np.abs(error).max() < 1
    assert np.sqrt(np.mean(error**2)) < 0.07


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("name", [*VARIANTS, "mcan-robust"])
def test_the_cpu_engine_agrees_with_pytorch(name, scale, photograph):
    image = photograph[30:67, 40:93] / 255
    assert_within_a_level(get(name)(image, scale), get(name, device="cpu:0")(image, scale))


@given(st.integers(1, 100), st.integers(1, 140), st.integers(2, 4), st.sampled_from([1, 3]))
def test_they_agree_at_any_size(photograph, height, width, scale, channels):
    plane = photograph.transpose(2, 0, 1)[:channels, :height, :width] / np.float32(255)
    actual, expected = (
        get("mcan-t", device=d).model.upscale(plane, scale) for d in ("cpu", "cpu:0")
    )
    assert_within_a_level(actual, expected)


@pytest.mark.parametrize(("mim", "eff"), [(False, False), (True, False), (False, True)])
def test_the_ablations_are_smaller_and_run_on_both_back_ends(mim, eff):
    torch.manual_seed(0)
    network, image = MCAN("mcan-s", mim=mim, eff=eff), torch.rand(1, 3, 21, 30)
    assert count_parameters(network) < count_parameters(MCAN("mcan-s"))
    result = network(image, 2)
    result.sum().backward()
    unused = {name[:2] for name, tensor in network.named_parameters() if tensor.grad is None}
    assert unused == {"x3", "x4"}
    model = create_model(network.architecture.create_file(network.get_arrays(), dtype=np.float32))
    assert_within_a_level(model.upscale(image[0].numpy(), 2), result[0].detach().numpy())


@pytest.mark.parametrize(
    ("name", "thousands"), [("mcan", 1233), ("mcan-m", 594), ("mcan-s", 243), ("mcan-t", 35)]
)
def test_parameters_are_those_of_table_1_less_its_unused_fuses(name, thousands):
    width = VARIANTS[name].trunk
    used = count_parameters(MCAN(name))
    assert round((used + 14 * width**2 + 6 * width) / 1000) == thousands


def test_multiply_adds_are_those_that_pytorch_counts():
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        MCAN("mcan-s")(torch.rand(1, 3, 8, 8), 4)
    convolutions = counter.get_flop_counts()["Global"][torch.ops.aten.convolution]
    assert convolutions == 2 * 64 * VARIANTS["mcan-s"].get_graph(4).multiply_add_count


def get_authors_name(name):
    """Return the layer's name in the authors' checkpoints."""
    layer, part = name.split(".")
    words = layer.split("_")
    if layer.startswith("x"):
        return f"upsample.up{layer[1]}.body.{3 * (int(layer[-1]) - 1)}.{part}"
    if not layer.startswith("mcac"):
        return name
    path = [f"cell{word[-1]}" for word in words if word.startswith("mca")]
    if words[-1].startswith("fuse"):
        fixed = "_fix" * (words[-1] == "fuse0" and len(path) == 2 and path[0] != "cell1")
        return ".".join([*path, f"c{layer[-1]}{fixed}", "body.0", part])
    inner = {"conv1": "0", "conv2": "2", "squeeze": "3.body.1", "excite": "3.body.3"}[words[-1]]
    return ".".join([*path, f"b{words[2][-1]}", "body", inner, part])


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_checkpoint_in_the_authors_layout_is_read(is_zip, photograph, tmp_path):
    upscaler = get("mcan-t")
    state = {
        get_authors_name(name): torch.tensor(a) for name, a in upscaler.model.file.arrays.items()
    }
    state["cell2.cell2.c0.body.0.weight"] = torch.ones(8, 16, 1, 1)  # never used
    state["cell1.cell2.c0_fix.body.0.weight"] = torch.ones(8, 24, 1, 1)
    torch.save(state, tmp_path / "MCAN-T.pth", _use_new_zipfile_serialization=is_zip)
    np.testing.assert_array_equal(
        get(tmp_path / "MCAN-T.pth")(photograph, 4), upscaler(photograph, 4)
    )


def test_only_its_name_tells_a_checkpoint_of_mcan_fast(photograph, tmp_path):
    upscaler, image = get("mcan-fast"), photograph[:32, :32]
    state = {
        get_authors_name(name): torch.tensor(a) for name, a in upscaler.model.file.arrays.items()
    }
    for name in "MCAN-FAST.pth", "latest.pth":
        torch.save(state, tmp_path / name)
    np.testing.assert_array_equal(get(tmp_path / "MCAN-FAST.pth")(image), upscaler(image))
    with pytest.raises(sr_plugins.SRError, match="MCAN or MCAN-FAST"):
        get(tmp_path / "latest.pth")
