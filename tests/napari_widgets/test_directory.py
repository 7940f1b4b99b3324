"""The Directory widget."""

import numpy as np
from napari_widgets.helpers import (
    create_image,
    open_widget,
    read_table,
    run_widget,
    wait_until,
    wait_until_idle,
)

import sr_plugins
from sr_plugins import io


def open_directory(viewer, tmp_path, **values):
    (tmp_path / "input").mkdir()
    for seed, name in enumerate(["a.tif", "b.tif"]):
        io.write(tmp_path / "input" / name, [io.Picture(create_image(20, 30, seed=seed), "YX")])
    directories = {f"{name}_directory": tmp_path / name for name in ("input", "output")}
    return open_widget(viewer, "Directory", **directories, **values)


def test_every_file_has_an_outcome(viewer, tmp_path):
    widget = open_directory(viewer, tmp_path, model="mcan-t", strength=0.5)
    (tmp_path / "input/broken.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    (tmp_path / "input/notes.txt").write_text("notes")
    assert run_widget(widget) == "Ignored: 1, written: 2, failed: 1"
    assert "damaged" in {row[0]: row[2] for row in read_table(widget.outcomes)}["broken.png"]
    expected = sr_plugins.get("mcan-t")(create_image(20, 30), strength=0.5)
    np.testing.assert_array_equal(io.read(tmp_path / "output/a.tif")[0].data, expected)
    assert run_widget(widget) == "Ignored: 1, skipped: 2, failed: 1"
    assert len(read_table(widget.outcomes)) == 4
    widget.output_directory.line_edit.value = ""
    assert "Choose" in run_widget(widget)


def test_cancel_ends_the_batch(viewer, model, tmp_path):
    widget = open_directory(viewer, tmp_path, model="blocks")
    model.gate.clear()
    widget.run_button.native.click()
    wait_until(lambda: model.calls)
    widget.cancel_button.native.click()
    model.gate.set()
    assert wait_until_idle(widget) == "Cancelled."
    assert (len(model.calls), list(tmp_path.glob("output/*"))) == (1, [])
