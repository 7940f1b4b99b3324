"""xarray inputs."""

import numpy as np
import pytest
import xarray as xr

import sr_plugins

bicubic = sr_plugins.get("bicubic")


def create_array(**sizes):
    values = np.random.default_rng(0).random(tuple(sizes.values()), np.float32)
    return xr.DataArray(values, dims=list(sizes), name="signal", attrs={"unit": "V", "res": 3})


@pytest.mark.parametrize("is_lazy", [False, True])
def test_dimensions_are_read_by_name_and_coordinates_updated(is_lazy):
    image = create_array(y=4, x=6, time=3).assign_coords(
        y=("y", [30, 20, 10, 0], {"units": "m"}), time=["a", "b", "c"], site="north"
    )
    image.coords["sum"] = image.y + xr.DataArray(np.arange(6), dims="x")
    result = bicubic(image.chunk() if is_lazy else image)
    assert (result.chunks is not None) == is_lazy
    assert (result.dims, result.name, result.attrs) == (image.dims, "signal", {"unit": "V"})
    np.testing.assert_array_equal(result, bicubic(image.values, spatial_axes=(0, 1), rgb=False))
    np.testing.assert_allclose(result.y, 32.5 - 5 * np.arange(8))
    np.testing.assert_allclose(result["sum"][0], 32.25 + np.arange(12) / 2)
    assert (result.y.units, list(result.time), result.site) == ("m", ["a", "b", "c"], "north")


def test_a_stack_axis_is_scaled_past_named_channels():
    days = np.array(["2020-01-01", "2020-01-02"], "M8[s]")
    image = create_array(T=2, C=5, Y=6, X=3).assign_coords(T=days)
    result = bicubic(image, (2, 1, 1))
    assert result.shape == (4, 5, 6, 3)
    assert result["T"][1] == np.datetime64("2020-01-01T06")


def test_axis_keywords_take_names():
    image, restore = create_array(a=8, z=3, b=8), sr_plugins.get("restore")
    result = restore(image, spatial_axes=("a", "b"), context_axis="z")
    np.testing.assert_array_equal(
        result, restore(image.values, spatial_axes=(0, 2), context_axis=1)
    )
    assert restore.estimate_uncertainty(image, spatial_axes=("a", "b")).dims == image.dims
    with pytest.raises(sr_plugins.SRError, match="no dimension 't'"):
        restore(image, context_axis="t")


def test_a_declared_fill_value_does_not_spread():
    array = create_array(y=12, x=14).assign_attrs(_FillValue=-9999)
    array[3:6, 4:8] = -9999
    result = bicubic(array)
    np.testing.assert_array_equal(result, bicubic(np.where(array == -9999, np.nan, array)))
    assert "_FillValue" not in result.attrs


def test_evaluate_reads_dimensions_by_name():
    array = create_array(y=24, x=26, time=20)
    expected = sr_plugins.evaluate(bicubic, array.values, spatial_axes=(0, 1), channel_axis=None)
    assert sr_plugins.evaluate(bicubic, array).mean.psnr == expected.mean.psnr
