import numpy as np
import onnx
import onnxruntime
import pytest

import sr_plugins
from sr_plugins import cli


def run_onnx(path, batch):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {"image": batch.astype(np.float32)})[0]


@pytest.mark.parametrize(("name", "scale"), [("mcan-t", 4), ("mcan-fast", 2), ("mcan-robust", 3)])
def test_onnx_runtime_gives_our_result_at_any_size(name, scale, photograph, tmp_path):
    path = tmp_path / "model.onnx"
    assert cli.main(["export", name, "-o", str(path), "--scale", str(scale)]) == 0
    for image in photograph[20:53, 30:77], photograph[50:90, 60:81]:
        actual = 255 * run_onnx(path, image.transpose(2, 0, 1)[None] / 255)[0].transpose(1, 2, 0)
        expected = sr_plugins.get(name)(image, scale, dtype="f4")
        np.testing.assert_allclose(actual, expected, atol=1)


def test_a_grey_export_of_a_user_s_model_keeps_each_plane_s_units(photograph, tmp_path, home):
    sr_plugins.get("mcan-t").save(home / "mine.safetensors")
    sr_plugins.export_model("mine", tmp_path / "mine.onnx", colour=False)
    plane = photograph[20:60, 30:70, 1].astype(float)
    stack = np.stack([plane * 100, plane - 300, np.full_like(plane, 7)])
    actual, expected = (
        run_onnx(tmp_path / "mine.onnx", stack[:, None])[:, 0],
        sr_plugins.get("mine")(stack),
    )
    assert (np.abs(actual - expected).max((1, 2)) <= np.ptp(stack, (1, 2)) / 255).all()


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("colour", [False, True])
def test_restore_takes_any_size_and_each_channel_alone(scale, colour, photograph, tmp_path):
    sr_plugins.export_model("restore", tmp_path / "restore.onnx", scale, colour=colour)
    model = sr_plugins.get("restore").model
    for height, width in (1, 1), (33, 46):
        planes = photograph[:height, :width].transpose(2, 0, 1) / np.float32(255)
        expected = np.concatenate([model.upscale(plane[None], scale) for plane in planes])
        actual = run_onnx(tmp_path / "restore.onnx", planes[None] if colour else planes[:, None])
        expected = expected.clip(0, 1) if colour else expected
        np.testing.assert_allclose(actual.reshape(expected.shape), expected, atol=0.3 / 255)


@pytest.mark.filterwarnings("ignore")  # bioimageio's own
@pytest.mark.parametrize(
    ("name", "colour", "scale"), [("mcan-t", False, 2), ("mcan-t", True, 3), ("restore", False, 2)]
)
def test_bioimageio_s_own_test_passes(name, colour, scale, tmp_path, monkeypatch):
    monkeypatch.setenv("BIOIMAGEIO_CACHE_PATH", str(tmp_path / "cache"))
    monkeypatch.setenv("BIOIMAGEIO_PERFORM_IO_CHECKS", "false")  # they look up the cited address
    from bioimageio.core import predict, test_model

    sr_plugins.export_model(name, tmp_path / "model.zip", scale, colour=colour)
    summary = test_model(tmp_path / "model.zip")
    assert summary.status == "passed", summary.format()
    assert any("Reproduce test outputs" in detail.name for detail in summary.details)
    image = np.ones((1, 3 if colour else 1, 5, 50), np.float32)
    result = predict(model=tmp_path / "model.zip", inputs=image).members["upscaled"]
    assert result.shape_tuple[2:] == (5 * scale, 50 * scale)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bicubic", "-o", "a.onnx"], "not a network"),
        (["mcan-t", "-o", "a.onnx", "-s", "6"], "(2, 3, 4)"),
        (["mcan-t", "-o", "a.pt"], ".onnx"),
        (["mcan-t", "-o", "missing/a.onnx"], "does not exist"),
        (["mcan-t", "-o", "old.onnx"], "already exists"),
    ],
)
def test_what_cannot_be_exported(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.onnx").write_text("old")
    assert cli.main(["export", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
