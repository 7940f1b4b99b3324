"""The Upscale widget."""

import errno
import threading

import dask.array as da
import numpy as np
import pytest
import zarr
from napari_widgets.helpers import (
    TRANSFORMS,
    GatedArray,
    assert_overlays,
    create_channels,
    create_image,
    open_widget,
    run_widget,
    wait_until,
    wait_until_idle,
)

import sr_plugins


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_the_result_overlays_its_source(viewer, transform):
    source = viewer.add_image(create_image(3, 20, 30), **TRANSFORMS[transform])
    widget = open_widget(viewer, "Upscale", model="blocks", scale=3)
    wait_until(lambda: "3 × 60 × 90, uint16, 32.4kB" in widget.result_size.value)
    run_widget(widget)
    assert_overlays(viewer.layers[-1], source, 3, (1, 2))

    viewer.dims.set_point(0, source.data_to_world((2, 0, 0))[0])
    widget.part.value = "Current plane"
    run_widget(widget)
    assert_overlays(viewer.layers[-1], source, 3, (1, 2), corner=(2, 0, 0))
    np.testing.assert_array_equal(viewer.layers[-1].data[:, ::3, ::3], source.data[2:])


def test_the_result_keeps_its_display_settings_and_replaces_nothing(viewer):
    display = {"gamma": 0.7, "blending": "additive", "axis_labels": ("row", "column")}
    display |= {"contrast_limits": [900, 2500], "colormap": "green", "units": ("nm", "nm")}
    source = viewer.add_image(create_image(20, 30), **display)
    widget = open_widget(viewer, "Upscale")
    assert widget.model.value == sr_plugins.DEFAULT
    assert widget.model.choices == tuple(info.name for info in sr_plugins.list_upscalers())
    assert "noise" in widget.summary.value
    run_widget(widget), run_widget(widget)
    assert [layer.data.shape for layer in viewer.layers] == [(20, 30), (40, 60), (40, 60)]
    for name in display:
        assert getattr(viewer.layers[-1], name) == getattr(source, name)
    assert (
        viewer.layers[-1].metadata["sr_plugins"]["digest"]
        == sr_plugins.get(sr_plugins.DEFAULT).digest
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "rgb", "order", "part", "expected"),
    [
        ((20, 24, 3), "uint8", True, (0, 1), "Whole layer", (40, 48, 3)),
        ((2, 20, 24, 4), "float32", True, (0, 1, 2), "Current plane", (1, 40, 48, 4)),
        ((20, 24, 3), "uint8", False, (0, 1, 2), "Whole layer", (20, 48, 6)),
        ((8, 2, 3, 10), "uint16", False, (1, 2, 3, 0), "Whole layer", (16, 2, 3, 20)),
        ((8, 3, 10), "float64", False, (1, 0, 2), "Current plane", (16, 1, 20)),
    ],
)
def test_the_recorded_call_gives_the_same_array(viewer, shape, dtype, rgb, order, part, expected):
    data = (create_image(*shape) / (4000 if dtype.startswith("f") else 16)).astype(dtype)
    viewer.add_image(data, rgb=rgb, name="<b>it's</b> \"mine\"'].x\\")
    viewer.dims.order = order
    widget = open_widget(viewer, "Upscale", model="mcan-t", part=part, ensemble=rgb)
    assert "<b>" in run_widget(widget)
    assert widget.status.native.textFormat().name == "PlainText"
    result = viewer.layers[-1]
    assert (result.data.shape, result.data.dtype, result.rgb) == (expected, dtype, rgb)
    record = result.metadata["sr_plugins"]
    reproduced = eval(record["call"], {"sr_plugins": sr_plugins, "image": eval(record["image"])})
    np.testing.assert_array_equal(result.data, reproduced)


def test_the_current_plane_is_found_among_other_units_and_axes(viewer):
    viewer.add_image(
        create_image(2, 9, 8, 8), scale=(1, 100, 100, 100), units=("s", "nm", "nm", "nm")
    )
    source = viewer.add_image(create_image(4, 20, 30), scale=(0.2, 0.1, 0.1), units=("um",) * 3)
    viewer.dims.set_point(1, 400)
    widget = open_widget(viewer, "Upscale", model="blocks", part="Current plane")
    run_widget(widget)
    np.testing.assert_array_equal(viewer.layers[-1].data[0, ::2, ::2], source.data[2])
    viewer.dims.set_point(1, 800)
    assert "has no plane" in run_widget(widget)


@pytest.mark.parametrize("kind", ["dask", "zarr", "multiscale"])
def test_lazy_layers_give_a_computed_result(viewer, model, kind):
    data = create_image(3, 40, 48)
    stored = zarr.array(data, chunks=(1, 16, 16))
    lazy = {"dask": da.from_array(data, 16), "zarr": stored}
    source = viewer.add_image(lazy.get(kind, [stored, data[:, ::2, ::2]]))
    run_widget(open_widget(viewer, "Upscale", model="blocks"))
    calls = len(model.calls)
    viewer.dims.set_current_step(0, 0)
    np.testing.assert_array_equal(viewer.layers[-1].data[:, ::2, ::2], data)
    assert len(model.calls) == calls
    assert threading.main_thread() not in model.calls
    assert_overlays(viewer.layers[-1], source, 2, (1, 2))


def test_a_result_too_large_for_a_texture_gets_a_pyramid(viewer):
    viewer.add_image(create_image(8, 4200))
    run_widget(open_widget(viewer, "Upscale", model="blocks"))
    result = viewer.layers[-1]
    assert result.multiscale
    np.testing.assert_array_equal(result.data[1], viewer.layers[0].data)


def test_a_result_too_large_for_memory_is_written_to_disk(viewer, tmp_path, monkeypatch):
    import psutil

    low_memory = psutil.virtual_memory()._replace(available=100_000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: low_memory)
    data = GatedArray(create_image(6, 40, 48))
    source = viewer.add_image(data, **TRANSFORMS["calibrated"], axis_labels=("t", "y", "x"))
    widget = open_widget(viewer, "Upscale", model="blocks")
    wait_until(lambda: "too large for memory" in widget.result_size.value)
    assert "Choose a path" in run_widget(widget)
    widget.path.value = tmp_path / "big"
    assert "big.ome.zarr" in run_widget(widget)
    np.testing.assert_array_equal(viewer.layers[-1].data[:, ::2, ::2], data.array)
    assert_overlays(viewer.layers[-1], source, 2, (1, 2))
    (picture,) = sr_plugins.io.read(tmp_path / "big.ome.zarr")
    assert picture.axes == "TYX"
    assert picture.steps["X"] == sr_plugins.io.Step(0.25, "micrometer", 10.875)
    assert "exists already" in run_widget(widget)


def test_a_full_disk_leaves_no_file(viewer, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(zarr.Array, "__setitem__", raise_disk_full)
    viewer.add_image(create_image(20, 30))
    widget = open_widget(
        viewer, "Upscale", model="blocks", to_disk=True, path=tmp_path / "a.ome.zarr"
    )
    assert run_widget(widget).startswith("The disk is full")
    assert (len(viewer.layers), list(tmp_path.iterdir())) == (1, [])


@pytest.mark.parametrize("storage", ["memory", "lazy", "disk"])
def test_cancel_stops_the_model_after_its_tile(viewer, model, tmp_path, storage):
    data = np.tile(create_image(100, 100), (12, 12))
    viewer.add_image(data if storage == "memory" else da.from_array(data))
    widget = open_widget(viewer, "Upscale", model="blocks", path=tmp_path / "a.ome.zarr")
    widget.to_disk.value = storage == "disk"
    model.gate.clear()
    widget.run_button.native.click()
    wait_until(lambda: model.calls)
    widget.cancel_button.native.click()
    model.gate.set()
    assert wait_until_idle(widget) == "Cancelled."
    assert len(model.calls) <= 2  # the sample for the statistics, and one tile of nine
    assert (len(viewer.layers), list(tmp_path.iterdir())) == (1, [])
    assert run_widget(widget).startswith("Added")


def test_the_size_follows_the_displayed_axes(viewer):
    viewer.add_image(create_image(5, 20, 30))
    widget = open_widget(viewer, "Upscale", part="Current plane")
    viewer.dims.order = 2, 0, 1
    wait_until(lambda: "10 × 40 × 1" in widget.result_size.value)
    viewer.dims.ndisplay = 3
    assert "Switch the viewer to 2D" in run_widget(widget)


def test_a_renamed_layer_stays_selected(viewer):
    first = viewer.add_image(create_image(8, 8))
    viewer.add_image(create_image(8, 8))
    widget = open_widget(viewer, "Upscale", layer=first)
    first.name = "renamed"
    assert widget.layer.value is first


def test_selected_channels_and_labels_are_upscaled_together(viewer):
    channels = create_channels(viewer)
    labels = viewer.add_labels(channels[0].data // 100 % 3 * np.int64(70_001))
    widget = open_widget(viewer, "Upscale", model="mcan-t")
    viewer.layers.selection = {*channels, labels}
    run_widget(widget)
    results = viewer.layers[1::2]
    assert list(viewer.layers[::2]) == [*channels, labels]
    assert viewer.layers.selection == {*channels, labels}
    for source, result in zip(channels, results, strict=False):
        np.testing.assert_array_equal(result.data, sr_plugins.get("mcan-t")(source.data))
    assert type(results[3]) is type(labels)
    np.testing.assert_array_equal(results[3].data, labels.data.repeat(2, 1).repeat(2, 2))
    assert_overlays(results[3], labels, 2, (1, 2))


def test_a_model_file_is_installed_and_selected(viewer, home, tmp_path):
    sr_plugins.get("mcan-t").save(path := tmp_path / "shared.safetensors")
    widget = open_widget(viewer, "Upscale", model_file=path)
    widget.install_button.native.click()
    wait_until_idle(widget)
    assert widget.model.value == "shared"
    assert (home / path.name).read_bytes() == path.read_bytes()


def test_a_mask_is_upscaled_without_interpolation(viewer):
    mask = viewer.add_image(create_image(20, 30) > 2000).data
    run_widget(open_widget(viewer, "Upscale"))
    np.testing.assert_array_equal(
        viewer.layers[-1].data, mask.repeat(2, 0).repeat(2, 1), strict=True
    )


def test_a_range_of_planes_and_a_shapes_region_crop_the_source(viewer):
    source = viewer.add_image(create_image(6, 40, 50), **TRANSFORMS["calibrated"])
    widget = open_widget(viewer, "Upscale", model="blocks", part="Range of planes")
    widget.region.value = shapes = viewer.add_shapes(ndim=2, units=("nm", "nm"))
    assert "has no shapes" in run_widget(widget)
    corners = [source.data_to_world((0, *corner))[1:] for corner in [(10.2, 5), (19, 24.3)]]
    shapes.add_rectangles(1000 * np.array(corners))
    widget.ranges[0].value = 2, 4
    run_widget(widget)
    result = viewer.layers[1]
    np.testing.assert_array_equal(result.data[:, ::2, ::2], source.data[2:5, 10:20, 5:25])
    assert_overlays(result, source, 2, (1, 2), corner=(2, 10, 5))
    assert (widget.layer.value, viewer.layers.selection.active) == (source, shapes)
    shapes.translate = 1e6, 1e6
    assert "outside" in run_widget(widget)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("name", [sr_plugins.DEFAULT, "mcan-t"])
def test_fluorescence_channels_are_not_mixed(viewer, name, dtype):
    image = np.random.default_rng(0).poisson(20, (40, 48, 3)).astype(dtype)
    spotted = image.copy()
    spotted[4::8, 4::8, 1] = spotted[5::8, 4::8, 1] = 170
    widget, results = open_widget(viewer, "Upscale", model=name), []
    for data in image, spotted:
        assert viewer.add_image(data).rgb
        run_widget(widget)
        results.append(viewer.layers[-1].data)
    np.testing.assert_array_equal(results[0][..., ::2], results[1][..., ::2])
    widget.rgb.value = True
    run_widget(widget)
    expected = sr_plugins.get(name)(spotted, rgb=True)
    np.testing.assert_array_equal(viewer.layers[-1].data, expected)


@pytest.mark.parametrize("to_disk", [False, True])
def test_denoising_with_strength_and_uncertainty(viewer, tmp_path, to_disk):
    source = viewer.add_image(
        np.random.default_rng(0).poisson(create_image(2, 40, 48)).astype("u2")
    )
    settings = {"scale": 1, "strength": 0.5, "uncertainty": True, "to_disk": to_disk}
    widget = open_widget(viewer, "Upscale", path=tmp_path / "a.ome.zarr", **settings)
    assert run_widget(widget).startswith("Added")
    _, result, uncertainty = viewer.layers
    upscaler = sr_plugins.get(sr_plugins.DEFAULT)
    np.testing.assert_array_equal(result.data, upscaler(source.data, 1, strength=0.5))
    np.testing.assert_array_equal(uncertainty.data, upscaler.estimate_uncertainty(source.data, 1))
    assert_overlays(uncertainty, source, 1, (1, 2))
    widget.model.value, widget.scale.value, widget.to_disk.value = "blocks", 2, False
    assert "uncertainty" in run_widget(widget)
    assert len(viewer.layers) == 3


def test_a_file_keeps_the_affine_the_channels_and_the_time_axis(viewer, tmp_path):
    affine = np.diag([2, 0.2, 0.2, 1])
    affine[1:3, 3] = 100
    channels = create_channels(viewer, affine=[affine] * 3, units=[("s", "um", "um")] * 3)
    viewer.layers.selection = set(channels)
    path = tmp_path / "a.ome.zarr"
    run_widget(open_widget(viewer, "Upscale", model="blocks", to_disk=True, path=path))
    (picture,) = sr_plugins.io.read(path)
    assert picture.axes == "TCYX"
    step = picture.steps["X"]
    assert (step.size, step.origin) == pytest.approx((0.1, 99.95))
    assert (step.unit, picture.steps["T"]) == ("micrometer", sr_plugins.io.Step(2, "second"))
    assert picture.channels[1] == sr_plugins.io.Channel("GFP", "00FF00", (1400, 2600))
    for index, (source, result) in enumerate(zip(channels, viewer.layers[1::2], strict=True)):
        np.testing.assert_array_equal(picture.data[:, index, ::2, ::2], source.data)
        np.testing.assert_array_equal(result.data[:, ::2, ::2], source.data)


def test_layers_on_different_grids_get_separate_files(viewer, tmp_path):
    image = viewer.add_image(create_image(3, 20, 30), rotate=30)
    labels = viewer.add_labels(image.data // 100)
    viewer.layers.selection = {image, labels}
    widget = open_widget(viewer, "Upscale", model="blocks", to_disk=True, path=tmp_path / "a")
    widget.axes.value = "TX"
    assert "TX" in run_widget(widget)
    widget.axes.value = "tyx"
    assert "no rotation" in run_widget(widget)
    pictures = [sr_plugins.io.read(tmp_path / f"{stem}.ome.zarr")[0] for stem in ("a", "a-2")]
    assert [(one.axes, one.is_label) for one in pictures] == [("TYX", False), ("TYX", True)]
