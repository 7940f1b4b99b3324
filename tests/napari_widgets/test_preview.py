"""The Preview widget."""

import threading

import numpy as np
import pytest
from napari_widgets.helpers import (
    TRANSFORMS,
    assert_overlays,
    center_view,
    create_channels,
    create_image,
    open_widget,
    process_events,
    run_widget,
    wait_until,
    wait_until_idle,
)

import sr_plugins


def get_preview_index(widget, source, scale=2):
    """Return the index of the preview layer in the whole result."""
    layer = widget.preview_layers[0]
    start = source.world_to_data(layer.data_to_world([-0.5] * layer.ndim)) + 0.5
    np.testing.assert_allclose(start, start.round(), atol=1e-6)
    start = start.round().astype(int)
    assert_overlays(layer, source, scale, (source.ndim - 2, source.ndim - 1), start)
    start[-2:] *= scale
    return tuple(slice(n, n + size) for n, size in zip(start, layer.data.shape, strict=False))


@pytest.mark.parametrize("transform", ["calibrated", "affine"])
def test_the_preview_follows_the_view(viewer, transform):
    source = viewer.add_image(create_image(3, 150, 160), **TRANSFORMS[transform])
    center_view(viewer, source, (1, 50, 40), 20)
    widget = open_widget(viewer, "Preview", model="mcan-t", view="Model")

    def assert_shows(name, plane, row, column):
        assert "in view" in wait_until_idle(widget)
        part = get_preview_index(widget, source)
        assert part[0].start == plane
        assert part[1].start < 2 * row < part[1].stop
        assert part[2].start < 2 * column < part[2].stop
        whole = sr_plugins.get(name)(source.data)
        np.testing.assert_allclose(widget.preview_layers[0].data, whole[part], atol=1)
        return widget.preview_layers[0].data.size

    small = assert_shows("mcan-t", 1, 50, 40)
    center_view(viewer, source, (1, 100, 120), 40)
    assert small < assert_shows("mcan-t", 1, 100, 120) < 4 * source.data[0].size
    viewer.dims.set_current_step(0, 2)
    assert_shows("mcan-t", 2, 100, 120)
    widget.model.value = "blocks"
    assert_shows("blocks", 2, 100, 120)
    widget.view.value = "Bicubic"
    assert_shows("bicubic", 2, 100, 120)
    assert (len(viewer.layers), viewer.layers.selection.active) == (2, source)
    assert widget.layer.choices == (source,)


def test_the_preview_compares_with_bicubic_and_follows_its_source(viewer):
    source = viewer.add_image(create_image(40, 60))
    widget = open_widget(viewer, "Preview", model="blocks")
    wait_until_idle(widget)
    bicubic, upscaled = (sr_plugins.get(name)(source.data) for name in ("bicubic", "blocks"))
    np.testing.assert_array_equal(widget.preview_layers[0].data[:, :60], bicubic[:, :60])
    np.testing.assert_array_equal(widget.preview_layers[0].data[:, 61:], upscaled[:, 61:])
    source.data = create_image(40, 60, seed=1)
    source.contrast_limits, source.colormap, source.translate = (1700, 2100), "red", (1, 2)
    widget.view.value = "Model"
    wait_until_idle(widget)
    layer = widget.preview_layers[0]
    np.testing.assert_array_equal(layer.data[::2, ::2], source.data)
    assert (layer.contrast_limits, layer.colormap.name) == ([1700, 2100], "red")
    assert_overlays(layer, source, 2, (0, 1))


def test_stale_previews_are_dropped(viewer, model):
    source = viewer.add_image(create_image(6, 30, 30))
    viewer.dims.set_current_step(0, 0)
    model.gate.clear()
    widget = open_widget(viewer, "Preview", model="blocks", view="Model")
    wait_until(lambda: model.calls)
    drawn = []
    widget.subscribe(viewer.layers.events.inserted, lambda event: drawn.append(event.value.data))
    for step in range(1, 6):
        viewer.dims.set_current_step(0, step)
        process_events()
    model.gate.set()
    wait_until_idle(widget)
    assert len(model.calls) == 2
    assert threading.main_thread() not in model.calls
    np.testing.assert_array_equal(drawn[0][0, ::2, ::2], source.data[5])


def test_the_preview_is_removed_when_it_does_not_apply(viewer):
    source = viewer.add_image(create_image(3, 30, 30))
    widget = open_widget(viewer, "Preview", model="blocks")
    wait_until_idle(widget)
    viewer.layers.remove(widget.preview_layers[0])
    wait_until_idle(widget)
    assert (widget.live.value, len(viewer.layers)) == (False, 1)
    widget.live.value, viewer.dims.ndisplay = True, 3
    assert "2D" in wait_until_idle(widget)
    viewer.dims.ndisplay = 2
    center_view(viewer, source, (0, 900, 900), 30)
    assert "out of view" in wait_until_idle(widget)
    viewer.reset_view()
    wait_until_idle(widget)
    assert len(viewer.layers) == 2
    viewer.layers.clear()
    wait_until_idle(widget)
    viewer.add_layer(source)
    wait_until_idle(widget)
    assert len(viewer.layers) == 2
    viewer.window.remove_dock_widget("all")
    assert list(viewer.layers) == [source]


def test_on_screen_results_and_previews_cover_their_source_and_can_be_removed(create_viewer):
    viewer = create_viewer(show=True)
    widgets = [open_widget(viewer, name, model="blocks") for name in ("Upscale", "Preview")]
    widgets[1].view.value = "Model"
    for seed in range(3):  # napari alone crashes on Mesa, once layers have been removed
        source = viewer.add_image(create_image(3, 12, 16, seed=seed), **TRANSFORMS["affine"])
        run_widget(widgets[0]), wait_until_idle(widgets[1])
        screenshots = []
        for layer in (
            source,
            widgets[1].preview_layers[0],
            viewer.layers[f"{source.name} ×2 blocks"],
        ):
            for other in viewer.layers:
                other.visible = other is layer
            screenshots.append(viewer.screenshot(flash=False).astype(int))
        assert len(np.unique(screenshots[0])) > 50
        for screenshot in screenshots[1:]:
            assert np.mean(abs(screenshot - screenshots[0]) > 1) < 0.002
        viewer.layers.clear()
        wait_until_idle(widgets[1])
    viewer.close()


@pytest.mark.parametrize("scale", [1, 2])
def test_the_default_preview_equals_the_result(viewer, scale):
    source = viewer.add_image(np.random.default_rng(0).poisson(create_image(700, 650)).astype("u2"))
    center_view(viewer, source, (333, 351), 61)
    preview = open_widget(viewer, "Preview", view="Model", scale=scale, strength=0.7)
    run_widget(open_widget(viewer, "Upscale"))
    wait_until_idle(preview)
    expected = viewer.layers[1].data[get_preview_index(preview, source, scale)]
    np.testing.assert_allclose(preview.preview_layers[0].data, expected, atol=1)


def test_a_composite_keeps_its_colors_and_annotations_on_screen(create_viewer):
    viewer = create_viewer(show=True)
    preview = open_widget(viewer, "Preview", model="blocks", view="Model", live=False)
    upscale = open_widget(viewer, "Upscale")
    upscale.native.window().centralWidget().setFixedSize(400, 400)
    channels = create_channels(viewer, (12, 16))
    viewer.add_labels(np.tri(12, 16, -6, np.uint8))
    viewer.add_points([(4, 10)], size=3)

    def assert_screen_is_unchanged():
        assert np.mean(abs(viewer.screenshot(flash=False) - expected) > 1) < 0.002

    for step in range(2):
        preview.live.value, channels[1].visible = False, bool(step)
        wait_until_idle(preview)
        expected = viewer.screenshot(flash=False).astype(int)
        preview.live.value = True
        wait_until_idle(preview)
        assert len(preview.preview_layers) == 2 + step
        assert_screen_is_unchanged()
    preview.live.value = False
    for selection in {channels[1]}, {channels[0], channels[2]}:
        viewer.layers.selection = selection
        assert run_widget(upscale).startswith("Added")
        assert_screen_is_unchanged()
    viewer.close()
