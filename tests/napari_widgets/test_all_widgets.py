"""The manifest, and the behavior that the widgets share."""

import sys

import numpy as np
import pytest
from napari_widgets.helpers import (
    GatedArray,
    assert_overlays,
    create_image,
    list_job_threads,
    open_widget,
    run_widget,
    wait_until,
    wait_until_idle,
)

import sr_plugins
from sr_plugins.registry import plugins


def test_the_manifest_is_valid_and_its_samples_open(viewer):
    from npe2 import PluginManifest

    manifest = PluginManifest.from_distribution("sr-plugins")
    manifest.validate_imports()
    contributions = manifest.contributions
    in_menus = {item.command for menu in contributions.menus.values() for item in menu}
    assert in_menus == {widget.command for widget in contributions.widgets}
    assert all(menu.startswith("napari/layers/") for menu in contributions.menus)
    coarse, sharp = viewer.open_sample("sr-plugins", "pair")
    assert_overlays(sharp, coarse, 2, (0, 1))
    viewer.layers.clear()
    assert viewer.open_sample("sr-plugins", "stack")[0].data.shape == (5, 384, 384)


WIDGETS = ["Upscale", "Preview", "Check", "Train"]


def get_status(widget):
    return run_widget(widget) if hasattr(widget, "run_button") else wait_until_idle(widget)


def start_blocked_run(viewer, name):
    """Return a widget whose job is blocked in a read, and the array that blocks it."""
    data = GatedArray(create_image(3, 160, 160))
    viewer.add_image(data, name="cells")
    data.gate.clear()
    widget = open_widget(viewer, name)
    if name != "Preview":
        widget.run_button.native.click()
    wait_until(lambda: data.reads)
    return widget, data


@pytest.mark.parametrize("name", WIDGETS[1:])
def test_no_layer_labels_and_masks_get_error_messages(viewer, name):
    widget = open_widget(viewer, name)
    assert "no image layer" in get_status(widget)
    viewer.add_labels(create_image(40, 40) // 500)
    assert "Labels layer cannot be used" in get_status(widget)
    viewer.add_image(create_image(40, 40) > 2000)
    assert "nearest" in get_status(widget)
    assert len(viewer.layers) == 2


@pytest.mark.parametrize("name", WIDGETS[:3])
def test_a_broken_model_gets_an_error_message(viewer, home, name):
    sr_plugins.register(sr_plugins.UpscalerInfo("broken", "", (2,), lambda: 1 / 0))
    viewer.add_image(create_image(40, 40))
    widget = open_widget(
        viewer, name, **{"models": ["broken"]} if name == "Check" else {"model": "broken"}
    )
    assert "'broken' from this program failed to load" in get_status(widget)
    assert len(viewer.layers) == 1


def test_a_damaged_model_file_and_a_missing_extra_are_named(viewer, home, monkeypatch):
    (home / "truncated.safetensors").write_bytes(b"truncated")
    viewer.add_image(create_image(40, 40))
    widget = open_widget(viewer, "Upscale", device="cuda")
    assert "truncated.safetensors" in widget.summary.value
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "[torch] extra" in run_widget(widget)


@pytest.mark.parametrize("name", ["Check", "Train"])
def test_cancel_stops_reading(viewer, home, name):
    widget, data = start_blocked_run(viewer, name)
    widget.cancel_button.native.click()
    data.gate.set()
    assert wait_until_idle(widget) == "Cancelled."
    assert (len(data.reads), list(home.iterdir())) == (1, [])


@pytest.mark.parametrize("name", WIDGETS)
def test_the_source_is_removed_mid_run(viewer, home, name):
    widget, data = start_blocked_run(viewer, name)
    viewer.layers.remove("cells")
    data.gate.set()
    assert ("no image layer" if name == "Preview" else "cells was removed") in wait_until_idle(
        widget
    )
    assert (list(viewer.layers), list(home.iterdir())) == ([], [])


@pytest.mark.parametrize("method", ["viewer", "window"])
def test_the_viewer_is_closed_mid_run(create_viewer, model, home, method):
    viewer, data = create_viewer(), GatedArray(create_image(3, 160, 160))
    viewer.add_image(data)
    data.gate.clear()
    widgets = [
        open_widget(viewer, "Upscale", model="blocks"),
        open_widget(viewer, "Check", models=["blocks"]),
    ]
    widgets.append(open_widget(viewer, "Train"))
    for widget in widgets:
        widget.run_button.native.click()
    widgets.append(open_widget(viewer, "Preview", model="blocks"))
    wait_until(lambda: len(list_job_threads()) == 4 and len(data.reads) >= 4)
    (viewer if method == "viewer" else widgets[0].native.window()).close()
    wait_until(lambda: all(widget.is_closed for widget in widgets))
    data.gate.set()
    wait_until(lambda: not list_job_threads())
    assert (model.calls, list(home.iterdir())) == ([], [])


def test_an_installed_plugin_is_in_the_list(viewer, example_plugin, monkeypatch):
    monkeypatch.syspath_prepend(example_plugin)
    # Packages are looked up once in a process.
    monkeypatch.setattr(plugins, "_list_entry_points", plugins._list_entry_points.__wrapped__)
    image = viewer.add_image(create_image(2, 20, 24)).data
    run_widget(open_widget(viewer, "Upscale", model="lanczos"))
    np.testing.assert_array_equal(viewer.layers[-1].data, sr_plugins.get("lanczos")(image))


def test_the_widgets_share_their_settings_and_follow_the_selection(viewer):
    first, second = (viewer.add_image(create_image(20, 30, seed=seed)) for seed in range(2))
    upscale = open_widget(viewer, "Upscale", model="mcan-t", scale=3)
    preview, check, train = (open_widget(viewer, name) for name in WIDGETS[1:])
    preview.strength.value = 0.5
    assert (preview.model.value, train.scale.value, upscale.strength.value) == ("mcan-t", 3, 0.5)
    assert check.models.value == ["mcan-t"]

    def list_layers():
        return [widget.layer.value for widget in (upscale, preview, check, train)]

    assert list_layers() == [second] * 4
    viewer.layers.selection.active = first
    viewer.add_points()
    assert list_layers() == [first] * 4
    check.layer.value = second
    assert (viewer.layers.selection.active, list_layers()) == (second, [second] * 4)
