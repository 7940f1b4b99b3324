"""The Check and Train widgets."""

import errno

import numpy as np
import pytest
from napari_widgets.helpers import (
    GatedArray,
    create_image,
    open_widget,
    read_table,
    run_widget,
)

import sr_plugins


def test_check_shows_scores_and_a_verdict(viewer):
    source = viewer.add_image(create_image(2, 64, 64))
    widget = open_widget(viewer, "Check", models=["blocks"])
    status, expected = run_widget(widget), sr_plugins.check(source.data, "blocks")
    assert expected.verdict in status
    rows = [row[:-1] for row in read_table(widget.scores)]  # without the timings
    assert rows == [row[:-1] for row in expected.table()[1:]]
    assert {row[0] for row in rows} == {"bicubic", "smoothed", "blocks"}
    assert expected.limits in widget.limits.value
    widget.models.value = []
    assert "No model is selected" in run_widget(widget)


@pytest.mark.parametrize("paired", [False, True])
def test_a_trained_model_is_listed_in_every_widget(viewer, home, tmp_path, paired):
    sharp = viewer.add_image(create_image(240, 240))
    coarse = viewer.add_image(sharp.data.reshape(80, 3, 80, 3).mean((1, 3)))
    upscale = open_widget(viewer, "Upscale")
    widget = open_widget(
        viewer, "Train", layer=sharp, model_name="mine", kind="forest-rf", minutes=0.3
    )
    widget.path.value = tmp_path / "copy.safetensors"
    widget.low.value = coarse if paired else None
    status = run_widget(widget)
    report = sr_plugins.held_out_report(sr_plugins.get(home / "mine.safetensors"))
    assert f"{report.mean.gain:+.2f} dB over bicubic" in status
    assert sr_plugins.get(widget.path.value).digest == sr_plugins.get("mine").digest
    assert report.scale == (3 if paired else 2)
    upscale.model.value = "mine"
    assert run_widget(upscale).startswith("Added")
    assert "mine" in open_widget(viewer, "Check").models.choices
    assert "already saved" in run_widget(widget)
    widget.low.value = sharp
    assert "both the sharp and the coarse" in run_widget(widget)


def test_a_model_that_cannot_be_saved_is_not_lost(viewer, home, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    data = GatedArray(create_image(160, 160))
    viewer.add_image(data)
    widget = open_widget(viewer, "Train", kind="forest-rf", minutes=0.1)
    with monkeypatch.context() as patch:
        patch.setattr("sr_plugins.core.model_file.ModelFile.write", raise_disk_full)
        assert run_widget(widget).startswith("The disk is full")
    data.reads.clear()
    assert "in the model lists" in run_widget(widget)
    assert (home / "my-scope.safetensors").exists()
    assert not data.reads


def test_restore_is_trained_from_repeated_frames(viewer):
    frames = np.random.default_rng(0).poisson(create_image(160, 160) / 100, (3, 160, 160))
    viewer.add_image(frames.astype(np.uint16))
    widget = open_widget(viewer, "Train", kind="restore", scale=1, frame_axis=0, minutes=0.1)
    assert "dB over smoothed" in run_widget(widget)
    training = sr_plugins.get("my-scope").model.file.header.training[-1]
    assert (training["model"], training["data"]) == ("restore", "1 field")


def test_check_shows_a_mismatch_with_the_trained_pixel_size(viewer):
    layer = viewer.add_image(create_image(240, 240), scale=(0.1, 0.1), units="um")
    run_widget(open_widget(viewer, "Train", model_name="mine", kind="forest-rf", minutes=0.3))
    widget = open_widget(viewer, "Check", models=["mine"])
    assert "was trained at" not in run_widget(widget)
    layer.scale = 0.8, 0.8
    assert "this image has 0.8 µm" in run_widget(widget)
