"""The reader and the writer."""

import dask.array as da
import numpy as np
import pytest
import tifffile
from napari_widgets.helpers import (
    TRANSFORMS,
    assert_overlays,
    create_channels,
    create_image,
    open_widget,
    run_widget,
)

import sr_plugins
from sr_plugins.cli import main
from sr_plugins.io import formats


@pytest.mark.parametrize("suffix", [".ome.zarr", ".ome.tif"])
def test_channels_keep_their_calibration_and_display_in_a_file(viewer, tmp_path, suffix):
    transform = {name: [value] * 3 for name, value in TRANSFORMS["calibrated"].items()}
    channels = create_channels(viewer, **transform)
    path = tmp_path / f"cells{suffix}"
    assert viewer.layers.save(str(path)) == [str(path)]
    with pytest.raises(sr_plugins.SRError, match="exists already"):
        viewer.layers.save(str(path))
    viewer.layers.clear()
    layers = viewer.open(path, plugin="sr-plugins")
    for expected, layer in zip(channels, layers, strict=True):
        np.testing.assert_array_equal(layer.data, expected.data)
        np.testing.assert_allclose(layer.scale, expected.scale)
        np.testing.assert_array_equal(layer.colormap.colors, expected.colormap.colors)
        assert (layer.name, layer.units, layer.blending) == (
            expected.name,
            expected.units,
            expected.blending,
        )
        assert layer.axis_labels == ("z", "y", "x")
        if suffix == ".ome.zarr":
            assert_overlays(layer, expected, 1, ())
            assert layer.contrast_limits == expected.contrast_limits


def test_a_saved_result_keeps_its_record_and_labels(viewer, tmp_path):
    image = viewer.add_image(create_image(20, 30))
    viewer.layers.selection = {image, viewer.add_labels(image.data // 100, name="../nuclei")}
    run_widget(open_widget(viewer, "Upscale", model="mcan-t"))
    viewer.layers.selection = set(expected := list(viewer.layers[1::2]))
    viewer.layers.save(str(tmp_path / "a.ome.zarr"), selected=True)
    layers = viewer.open(tmp_path / "a.ome.zarr", plugin="sr-plugins")
    assert layers[0].metadata["sr_plugins"]["model"] == "mcan-t"
    for original, layer in zip(expected, layers, strict=True):
        assert type(layer) is type(original)
        np.testing.assert_array_equal(layer.data, original.data)
        assert_overlays(layer, original, 1, ())


def test_a_layer_has_physical_values(viewer, tmp_path):
    stored = create_image(20, 30)
    calibration = {"cf": 0, "c0": -1024, "c1": 2}  # ImageJ's straight line
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata=calibration)
    (layer,) = viewer.open(tmp_path / "a.tif", plugin="sr-plugins")
    np.testing.assert_array_equal(layer.data, 2.0 * stored - 1024)


def test_layers_on_different_grids_are_not_saved_as_channels(viewer, tmp_path):
    for scale in 1, 2:
        viewer.add_image(create_image(20, 30), scale=(scale, scale))
    with pytest.raises(sr_plugins.SRError, match="cannot be the channels of one file"):
        viewer.layers.save(str(tmp_path / "a.ome.tif"))
    assert not list(tmp_path.iterdir())


def test_a_photograph_is_upscaled_as_the_command_does(viewer, tmp_path, photograph):
    source, target = tmp_path / "a.png", tmp_path / "b.png"
    sr_plugins.io.write(source, [sr_plugins.io.Picture(photograph, "YXS", "rgb")])
    assert main(["upscale", str(source), "-o", str(target), "-m", "mcan-t"]) == 0
    viewer.open(source, plugin="sr-plugins")
    run_widget(open_widget(viewer, "Upscale", model="mcan-t"))
    np.testing.assert_array_equal(viewer.layers[-1].data, sr_plugins.io.read(target)[0].data)


def test_a_large_file_opens_lazily_as_a_multiscale_layer(viewer, tmp_path):
    data = da.ones((8200, 16400), np.uint8, chunks=2048)
    sr_plugins.io.write(tmp_path / "a.ome.zarr", [sr_plugins.io.Picture(data, "YX")])
    (layer,) = viewer.open(tmp_path / "a.ome.zarr", plugin="sr-plugins")
    assert layer.multiscale
    assert isinstance(layer.data[0], da.Array)
    assert layer.data[0].shape == data.shape


def test_the_manifest_lists_every_readable_format():
    from npe2 import PluginManifest

    (reader,) = PluginManifest.from_distribution("sr-plugins").contributions.readers
    assert set(reader.filename_patterns) == {f"*{suffix}" for suffix in formats.READ_SUFFIXES}
