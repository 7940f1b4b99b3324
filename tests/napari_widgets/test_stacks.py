"""Z scaling, context, masks and plugin parameters in the widgets."""

import numpy as np
import pytest
from napari_widgets.helpers import (
    TRANSFORMS,
    create_channels,
    create_image,
    open_widget,
    read_table,
    run_widget,
    wait_until_idle,
)

import sr_plugins
from sr_plugins import io

restore = sr_plugins.get("restore")


def get_corners(layer):
    """Return the world coordinates of the outer corners of a layer's first and last voxel."""
    return [layer.data_to_world(np.subtract(edge, 0.5)) for edge in ((0, 0, 0), layer.data.shape)]


@pytest.mark.parametrize(("z_step", "plane_count"), [(0.5, 10), (0.4, 8), (0.1, 5)])
def test_isotropic_takes_planes_that_are_as_close_as_pixels(viewer, z_step, plane_count):
    calibration = TRANSFORMS["calibrated"] | {"scale": (z_step, 0.5, 0.5)}
    viewer.add_image(create_image(5, 12, 14), **calibration)
    run_widget(open_widget(viewer, "Upscale", model="bicubic", depth_scale="isotropic"))
    assert viewer.layers[-1].data.shape == (plane_count, 24, 28)


@pytest.mark.parametrize("is_rolled", [False, True])
def test_an_isotropic_result_overlays_its_source(viewer, is_rolled):
    source = viewer.add_image(
        create_image(5, 12, 14), **TRANSFORMS["calibrated"] | {"scale": (0.7, 0.5, 0.5)}
    )
    viewer.dims.order = (1, 0, 2) if is_rolled else (0, 1, 2)
    widget = open_widget(viewer, "Upscale", depth_scale="isotropic", context="Z")
    run_widget(widget)
    assert widget.result_size.value.startswith("Result: 14 × 24 × 28")
    result, image = viewer.layers[-1], source.data
    np.testing.assert_array_equal(result.data, restore(image, (2.8, 2, 2), context_axis=0))
    np.testing.assert_array_equal(result.data, eval(result.metadata["sr_plugins"]["call"]))
    np.testing.assert_allclose(get_corners(result), get_corners(source))
    viewer.dims.order = 0, 1, 2


def test_channels_and_labels_are_written_with_new_planes(viewer, tmp_path):
    layers = create_channels(viewer, (3, 12, 14), scale=(2, 1, 1))
    labels = viewer.add_labels(np.arange(3 * 12 * 14).reshape(3, 12, 14), scale=(2, 1, 1))
    viewer.layers.selection = {*layers, labels}
    path = tmp_path / "result.ome.zarr"
    settings = {"scale": 1, "depth_scale": 2, "context": "Z", "to_disk": True, "path": path}
    assert "Written to" in run_widget(open_widget(viewer, "Upscale", **settings))
    (picture,) = io.read(path)
    assert (picture.axes, picture.steps["Z"].size, picture.steps["Z"].origin) == ("CZYX", 1, -0.5)
    expected = restore(layers[1].data, (2, 1, 1), context_axis=0)
    np.testing.assert_array_equal(np.asarray(picture.data)[1], expected)
    np.testing.assert_array_equal(viewer.layers[-1].data, labels.data.repeat(2, 0))


@pytest.mark.parametrize(
    ("settings", "order", "scale", "index"),
    [
        ({"context": "T"}, (0, 1, 2), 2, np.s_[2:3]),
        ({"depth_scale": 3, "context": "Z"}, (0, 1, 2), (3, 2, 2), np.s_[6:9]),
        ({"depth_scale": 3, "scale": 1}, (1, 0, 2), (3, 1, 1), np.s_[:, 2:3]),
    ],
)
def test_the_preview_equals_the_result(viewer, settings, order, scale, index):
    image = np.random.default_rng(0).poisson(create_image(20, 24), (6, 20, 24)).astype(np.uint16)
    source = viewer.add_image(image, scale=(3, 1, 1))
    viewer.dims.order = order
    viewer.reset_view()
    viewer.dims.set_current_step(order[0], 2)
    widget = open_widget(viewer, "Preview", view="Model", **settings)
    assert wait_until_idle(widget).startswith("Showing")
    (preview,) = widget.preview_layers
    expected = restore(image, scale, context_axis=0 if "context" in settings else None)
    np.testing.assert_allclose(preview.data, expected[index], atol=2)
    corners = np.array([np.zeros(3), image.shape])
    corners[:, order[0]] = 2, 3
    np.testing.assert_allclose(
        get_corners(preview), [source.data_to_world(c - 0.5) for c in corners]
    )
    viewer.dims.order = 0, 1, 2


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({"context": "Z", "model": "blocks"}, "zyx", "cannot use adjacent planes"),
        ({"context": "T"}, "cyx", "has no time axis"),
        ({"depth_scale": 2}, "pyx", "has no Z axis"),
        ({"depth_scale": "isotropic"}, "zyx", "Set the layer's scale"),
    ],
)
def test_errors_name_the_cause(viewer, settings, labels, message):
    viewer.add_image(create_image(3, 12, 14), axis_labels=tuple(labels))
    assert message in run_widget(open_widget(viewer, "Upscale", **settings))


def test_check_reports_both_features(viewer):
    viewer.add_image(np.random.default_rng(0).poisson(create_image(32, 32) / 50, (6, 32, 32)))
    widget = open_widget(viewer, "Check", scale=1, depth_scale=2, context="Z")
    assert "With restore, context helps" in run_widget(widget)
    assert [row[0] for row in read_table(widget.scores)[-2:]] == [
        "restore, Z scaling",
        "restore, context",
    ]


def test_a_mask_in_an_image_layer_gets_no_new_value(viewer):
    mask = np.zeros((24, 24), np.uint16)
    mask[3:12, 4:15], mask[12:20, 8:20] = 7, 300
    viewer.add_image(mask)
    viewer.reset_view()
    preview = open_widget(viewer, "Preview", view="Model", model="bicubic")
    wait_until_idle(preview)
    expected = mask.repeat(2, 0).repeat(2, 1)
    np.testing.assert_array_equal(preview.preview_layers[0].data, expected)
    preview.live.value = False
    widget = open_widget(viewer, "Upscale")
    assert "nearest" in run_widget(widget)
    np.testing.assert_array_equal(viewer.layers["mask ×2 nearest"].data, expected)
    widget.detect_labels.value = False
    assert "bicubic" in run_widget(widget)


def test_plugin_parameters_are_shared_and_used(viewer, model):
    calls = []
    parameters = (
        sr_plugins.Parameter("radius", 0.125, minimum=0, maximum=4),
        sr_plugins.Parameter("pass_count", 2),
        sr_plugins.Parameter("window", "hann", choices=("hann", "box")),
    )

    def load(**values):
        calls.append(values)
        return model

    sr_plugins.register(sr_plugins.UpscalerInfo("tuned", "", (2,), load, parameters=parameters))
    viewer.add_image(create_image(12, 14))
    preview = open_widget(viewer, "Preview", model="tuned")
    preview.parameters.controls["window"].value = "box"
    wait_until_idle(preview)
    assert calls[-1] == {"radius": 0.125, "pass_count": 2, "window": "box"}
    preview.live.value = False
    widget = open_widget(viewer, "Upscale")
    widget.parameters.controls["pass_count"].value = -3
    run_widget(widget)
    assert (
        calls[-1]
        == preview.parameters.value
        == {"radius": 0.125, "pass_count": -3, "window": "box"}
    )
    widget.model.value = "blocks"
    assert not preview.parameters.controls


@pytest.mark.parametrize(
    ("name", "channel_count", "expected"),
    [("a.ome.zarr", 1, "QYX"), ("a.ome.zarr", 2, "TCYX"), ("a.ome.tif", 1, "TYX")],
)
def test_an_unnamed_axis_is_not_written_as_z(viewer, tmp_path, name, channel_count, expected):
    layers = viewer.add_image(create_image(channel_count, 3, 12, 14), channel_axis=0)
    viewer.layers.save(str(tmp_path / name), plugin="sr-plugins")
    assert io.read(tmp_path / name)[0].axes == expected
    if name.endswith(".zarr"):
        viewer.layers.selection = set(layers)
        run_widget(
            open_widget(viewer, "Upscale", model="blocks", to_disk=True, path=tmp_path / "b")
        )
        assert io.read(tmp_path / "b.ome.zarr")[0].axes == expected


def test_a_directory_of_stacks_gets_new_planes(viewer, tmp_path):
    (tmp_path / "in").mkdir()
    io.write(tmp_path / "in/a.ome.tif", [io.Picture(create_image(3, 12, 14), "ZYX")])
    directories = {"input_directory": tmp_path / "in", "output_directory": tmp_path / "out"}
    run_widget(open_widget(viewer, "Directory", depth_scale=3, context="Z", **directories))
    (path,) = (tmp_path / "out").glob("*.tif")
    expected = restore(create_image(3, 12, 14), (3, 2, 2), context_axis=0)
    np.testing.assert_array_equal(io.read(path)[0].data, expected)


@pytest.mark.parametrize("to_disk", [False, True])
def test_a_part_of_a_stack_gets_its_adjacent_planes_as_context(viewer, tmp_path, to_disk):
    stack = np.random.default_rng(0).poisson(20, (7, 24, 28)).astype(np.float32)
    viewer.add_image(stack)
    viewer.dims.set_current_step(0, 3)
    widget = open_widget(viewer, "Upscale", model="restore", context="Z", part="Current plane")
    widget.to_disk.value, widget.path.value = to_disk, tmp_path / "a.ome.zarr"
    run_widget(widget)
    np.testing.assert_array_equal(viewer.layers[-1].data, restore(stack, context_axis=0)[3:4])
    assert viewer.layers[-1].translate[0] == 3
    if to_disk:
        assert io.read(widget.path.value)[0].steps["Z"] == io.Step(1, origin=3)


def test_a_range_of_planes_is_the_same_in_the_world_for_each_layer(viewer):
    fine = viewer.add_image(create_image(8, 12, 14))
    coarse = viewer.add_image(create_image(4, 12, 14), scale=(2, 1, 1), translate=(0.5, 0, 0))
    viewer.layers.selection.active = fine
    widget = open_widget(viewer, "Upscale", model="nearest", part="Range of planes")
    viewer.layers.selection.add(coarse)
    widget.ranges[0].value = 2, 5
    run_widget(widget)
    np.testing.assert_array_equal(viewer.layers[-1].data[:, ::2, ::2], coarse.data[1:3])


def test_rolled_axes_keep_their_order_on_disk(viewer, tmp_path):
    viewer.add_image(create_image(5, 12, 14), scale=(2, 0.5, 0.5), units="um")
    viewer.dims.order = 1, 0, 2
    path = tmp_path / "a.ome.zarr"
    run_widget(open_widget(viewer, "Upscale", model="bicubic", to_disk=True, path=path))
    (picture,) = io.read(path)
    assert (picture.axes, picture.data.shape, picture.steps["Z"].size) == ("ZYX", (10, 12, 28), 1)
