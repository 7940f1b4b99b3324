"""ONNX files through the public interface."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx_models import (
    ModelBuilder,
    add_network,
    apply_erf,
    build_network,
    measure_psnr,
    run_on_image,
    save_model,
)

import sr_plugins
from sr_plugins import cli
from sr_plugins.core.tiling import sample_plane
from sr_plugins.models.imported import isolation

both_backends = pytest.mark.parametrize(
    ("block", "backend"), [("prelu", "sr-plugins"), (apply_erf, "ONNX Runtime")]
)


def load_network(model, directory, backend="sr-plugins"):
    upscaler = sr_plugins.get(save_model(model, directory))
    assert upscaler.model.describe()["back end"] == backend
    return upscaler


def assert_matches(upscaler, reference, image, min_psnr=58):
    expected = 255 * run_on_image(reference, image / 255).clip(0, 1)
    assert measure_psnr(upscaler(image, dtype="f4").clip(0, 255), expected) > min_psnr


@both_backends
@pytest.mark.parametrize("channels", [1, 3])
def test_the_result_is_onnx_runtime_s(block, backend, channels, photograph, tmp_path):
    model = build_network([block], channels=channels, scale=3)
    upscaler = load_network(model, tmp_path, backend)
    assert upscaler.scales == (3,)
    for height, width in (16, 17), (41, 30):
        assert_matches(upscaler, model, photograph[-height:, -width:, :channels])
    assert upscaler(np.ones((2, 1, 1), "u2"), channel_axis=None).shape == (2, 3, 3)


@both_backends
def test_tiles_share_the_plane_s_means(block, backend, photograph, tmp_path):
    model = build_network([block, "channel attention", "pool"], gain=0.3)
    upscaler = load_network(model, tmp_path, backend)
    upscaler.model.tile_size = 64
    image = np.hstack([photograph[:48, :96] // 4, photograph[:48, :96]])
    tiled = upscaler(image, dtype="f4")
    global_statistics, plane = {}, image.transpose(2, 0, 1) / np.float32(255)
    upscaler.model.render(sample_plane(plane), 2, global_statistics)
    expected = 255 * upscaler.model.render(plane, 2, global_statistics).transpose(1, 2, 0)
    assert measure_psnr(tiled.clip(0, 255), expected.clip(0, 255)) > 60


@both_backends
def test_a_fixed_shape_takes_any_size(block, backend, photograph, tmp_path):
    upscaler = load_network(build_network([block], size=(24, 32)), tmp_path, backend)
    assert_matches(upscaler, build_network([block]), photograph[:53, :70])
    assert upscaler(photograph[:5, :40]).shape == (10, 80, 3)


def test_a_large_fixed_shape_is_never_run(photograph, tmp_path):
    upscaler = load_network(build_network(size=(4096, 4096), scale=4), tmp_path)
    assert_matches(upscaler, build_network(scale=4), photograph[:20, :30])


def test_a_network_that_needs_a_multiple_is_padded(photograph, tmp_path):
    model = build_network([apply_erf, "reshaped unshuffle"])
    upscaler, image = load_network(model, tmp_path, "ONNX Runtime"), photograph[:21, :33]
    padded = np.pad(image, [(0, 1), (0, 1), (0, 0)], "reflect")
    expected = 255 * run_on_image(model, padded / 255)[:42, :66].clip(0, 1)
    assert abs(upscaler(image) - expected).max() < 0.51


def test_convolutions_without_padding_stay_aligned(photograph, tmp_path):
    builder, center = ModelBuilder(), np.zeros((3, 1, 5, 5))
    center[..., 2, 2] = 1
    builder.enlarge(builder.add_node("Conv", "x", builder.add_constant(center), group=3), 2)
    upscaler = load_network(builder.finish([1, 3, "h", "w"]), tmp_path, "ONNX Runtime")
    np.testing.assert_array_equal(upscaler(photograph), photograph.repeat(2, 0).repeat(2, 1))


def test_a_float16_file_with_external_data(photograph, tmp_path):
    model = build_network()
    for tensor in model.graph.initializer[:-1]:  # the last holds the scales of Resize
        tensor.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(tensor).astype("f2"), tensor.name)
        )
    for value in model.graph.input[0], model.graph.output[0]:
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
    path = save_model(model, tmp_path, save_as_external_data=True, size_threshold=0)
    assert_matches(sr_plugins.get(path), build_network(), photograph)


@pytest.mark.parametrize("element_type", [TensorProto.FLOAT, TensorProto.UINT8])
def test_channels_last_in_0_to_255(element_type, photograph, tmp_path):
    b = ModelBuilder()
    x = b.add_node("Transpose", b.add_node("Cast", "x", to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    y = add_network(b, ["prelu"], b.add_node("Div", x, b.add_constant(255)), gain=0.02)
    y = b.add_node(
        "Clip", b.add_node("Mul", y, b.add_constant(255)), *map(b.add_constant, (0, 255))
    )
    b.add_node("Cast", b.add_node("Transpose", y, perm=[0, 2, 3, 1]), to=element_type)
    upscaler = sr_plugins.get(save_model(b.finish([1, "h", "w", 3], element_type), tmp_path))
    assert upscaler.model.describe()["values"] == "0..255 in, 0..255 out"
    assert_matches(upscaler, build_network(gain=0.02), photograph, 50)


@pytest.mark.parametrize(
    ("operator", "inverse", "value"), [("Add", "Sub", 300), ("Mul", "Div", 1e6)]
)
def test_a_network_that_needs_float32_gets_it(operator, inverse, value, photograph, tmp_path):
    def pass_through_large_values(b, x):
        y = b.add_node("Relu", b.add_node(operator, x, b.add_constant(value)))
        return b.add_node(inverse, y, b.add_constant(value))

    model = build_network([pass_through_large_values], gain=0.3)
    upscaler = load_network(model, tmp_path, "ONNX Runtime")
    assert "needs float32" in upscaler.model.describe()["reason"]
    assert_matches(upscaler, model, photograph, 55)


def test_values_that_would_overflow_float16_run_in_float32(photograph, tmp_path):
    model, plane = build_network(), photograph.transpose(2, 0, 1) * np.float32(1e4)
    actual = load_network(model, tmp_path).model.upscale(plane, 2).transpose(1, 2, 0)
    assert measure_psnr(actual, run_on_image(model, photograph * 1e4), 255e4) > 100


def test_a_tile_on_which_the_network_diverges_runs_in_float32(photograph, tmp_path):
    b = ModelBuilder()
    excess = b.add_node("Relu", b.add_node("Sub", "x", b.add_constant(1.1)))
    b.enlarge(b.add_node("Add", "x", b.add_node("Mul", excess, b.add_constant(1e6))), 2)
    model = load_network(b.finish([1, 3, "h", "w"]), tmp_path).model
    np.testing.assert_allclose(model.upscale(np.full((3, 4, 4), 1.4, "f4"), 2), 3e5, rtol=1e-4)


def test_it_is_profiled_once_and_installs_whole(photograph, tmp_path, monkeypatch, capsys):
    path = save_model(build_network([apply_erf]), tmp_path, save_as_external_data=True)
    expected = sr_plugins.get(path)(photograph)
    monkeypatch.delattr(isolation, "call_isolated")
    assert cli.main(["install", str(path)]) == 0
    for file in tmp_path.iterdir():
        file.unlink()
    upscaler = pickle.loads(pickle.dumps(sr_plugins.get("model")))
    np.testing.assert_array_equal(upscaler(photograph), expected)
    assert cli.main(["info", "model"]) == 0
    assert "the engine cannot run the operator 'Erf'" in capsys.readouterr().out


def test_a_damaged_cache_entry_is_replaced(home, tmp_path):
    load_network(build_network(), tmp_path)
    (entry,) = (home / ".cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-4] + b"\x01" * 4)
    load_network(build_network(), tmp_path)
    assert not entry.read_bytes().endswith(b"\x01" * 4)


def test_a_pytorch_device_needs_a_translated_graph(photograph, tmp_path):
    path = save_model(model := build_network(["channel attention"]), tmp_path)
    assert_matches(sr_plugins.get(path, device="cpu:0"), model, photograph, 100)
    with pytest.raises(sr_plugins.SRError, match=r"CPU only.*'Erf'"):
        sr_plugins.get(save_model(build_network([apply_erf]), tmp_path), device="cpu:0")


def test_our_own_export_comes_back_to_the_engine(photograph, tmp_path):
    sr_plugins.export_model("mcan-t", tmp_path / "mcan.onnx", 2)
    model = onnx.load(tmp_path / "mcan.onnx")
    upscaler = load_network(model, tmp_path)
    expected = sr_plugins.get("mcan-t")(photograph, dtype="f4").clip(0, 255)
    assert measure_psnr(upscaler(photograph, dtype="f4"), expected) > 55


def test_a_network_that_aligns_corners_is_not_tiled(photograph, tmp_path):
    builder = ModelBuilder()
    builder.enlarge("x", 2, "linear", coordinate_transformation_mode="align_corners")
    model, image = builder.finish([1, 3, "h", "w"]), np.tile(photograph, (9, 9, 1))[:420, :450]
    assert_matches(load_network(model, tmp_path, "ONNX Runtime"), model, image)
