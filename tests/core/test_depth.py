"""Scaling along a stack axis."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import sr_plugins
from sr_plugins.core import depth_pipeline, resample
from sr_plugins.models.loading import create_model

restore, bicubic, nearest = map(sr_plugins.get, ["restore", "bicubic", "nearest"])


def create_volume(shape, seed=0):
    """Return smooth blobs with sharp edges, inside 0..1."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 4)
    return ndimage.gaussian_filter(np.where(field > 0, 0.9, 0.1), 0.8).astype(np.float32)


def create_section_restore():
    architecture = replace(restore.model.architecture, depth_widths=())
    arrays = {name: restore.model.file.arrays[name] for name in architecture.get_parameter_shapes()}
    return sr_plugins.Upscaler(create_model(architecture.create_file(arrays)))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(depth_pipeline, "_BLOCK_SIZE", 64)
    monkeypatch.setattr(depth_pipeline, "_MIN_BLOCK_DEPTH", 32)


@pytest.mark.parametrize("name", ["restore", "mcan-t"])
def test_models_beat_cubic_and_keep_each_planes_mean(name):
    truth = create_volume((32, 32, 32))
    binned = truth.reshape(8, 4, 32, 32).mean(1)
    result, cubic = sr_plugins.upscale(binned, (4, 1, 1), name), bicubic(binned, (4, 1, 1))
    assert np.square(result - truth).mean() < 0.65 * np.square(cubic - truth).mean()
    np.testing.assert_allclose(result.reshape(8, -1).mean(1), binned.mean((1, 2)), atol=0.003)


def test_bicubic_and_zero_strength_are_cubic_interpolation():
    volume = create_volume((6, 9, 10)) - 2
    expected = resample.resize_bicubic(volume.swapaxes(0, 1), (15, 10)).swapaxes(0, 1)
    np.testing.assert_allclose(bicubic(volume, (2.5, 1, 1)), expected, atol=1e-5)
    np.testing.assert_allclose(restore(volume, (2.5, 1, 1), strength=0), expected, atol=1e-5)


@settings(max_examples=12)
@given(
    st.tuples(st.integers(1, 6), st.integers(1, 9), st.integers(5, 9)),
    st.sampled_from([1.3, 2, 4, 6.5]),
    st.sampled_from([1, 1.5, 2]),
    st.sampled_from(["uint8", ">u2", "float16", "float64"]),
)
def test_any_shape_keeps_its_dtype_and_constant_values(shape, z_scale, scale, dtype):
    result = restore(np.full(shape, 201, dtype), (z_scale, scale, scale))
    assert result.shape == tuple(np.round(np.multiply(shape, (z_scale, scale, scale))))
    assert result.dtype == dtype
    assert (result == 201).all()


@pytest.mark.parametrize("scale", [(4, 1, 1), (2.5, 2, 2)])
def test_a_blob_stays_at_its_position(scale):
    center = np.array([5.2, 12.0, 10.7])
    offsets = np.indices((12, 24, 24)).T - center
    blob = np.exp(-np.square(offsets / [1.3, 3, 3]).sum(-1).T / 2)
    result = restore(blob, scale)
    expected = (center + 0.5) * scale - 0.5
    np.testing.assert_allclose(ndimage.center_of_mass(result), expected, atol=0.1)
    assert 0 <= result.min() < result.max() <= 1


def test_channels_and_other_axes_are_independent():
    volume = create_volume((4, 12, 12))
    image = np.zeros((2, 4, 2, 12, 12), np.float32)  # TZCYX
    image[1, :, 0] = volume
    result = restore(image, (2, 1, 1), channel_axis=2)
    np.testing.assert_array_equal(result[1, :, 0], restore(volume, (2, 1, 1)))
    assert not result[0].any()
    assert not result[:, :, 1].any()
    depth_last = restore(
        np.moveaxis(volume, 0, -1), (1, 1, 2), spatial_axes=(0, 1), channel_axis=None
    )
    np.testing.assert_array_equal(np.moveaxis(depth_last, -1, 0), result[1, :, 0])


@pytest.mark.parametrize("upscaler", [restore, bicubic])
def test_missing_values_do_not_spread(upscaler):
    volume = create_volume((6, 16, 16))
    volume[2, 5, 5] = volume[4] = np.nan
    result = upscaler(volume, (3, 1, 1))
    np.testing.assert_array_equal(np.isnan(result), np.isnan(volume).repeat(3, 0))


def test_saturated_voxels_are_not_exceeded():
    volume = (create_volume((8, 24, 24)) * 9000).clip(0, 4095).astype(np.uint16)
    volume[3:5, 4:20, 4:20] = 4095
    result = restore(volume, (4, 1, 1))
    assert result[12:20, 5:19, 5:19].max() == 4095


def test_nearest_copies_labels():
    labels = np.random.default_rng(0).integers(2**60, 2**61, (3, 5, 6))
    expected = labels.repeat(3, 0).repeat(2, 1).repeat(2, 2)
    np.testing.assert_array_equal(nearest(labels, (3, 2, 2)), expected)


@pytest.mark.parametrize(("gain", "offset"), [(1e-30, 0), (1e200, 0), (1, 1e9)])
def test_gain_and_offset_pass_through(gain, offset):
    volume = create_volume((6, 24, 24)).astype(np.float64) + 2
    result = restore(volume * gain + offset, (4, 1, 1))
    np.testing.assert_allclose((result - offset) / gain, restore(volume, (4, 1, 1)), atol=0.003)


def test_a_distant_hot_voxel_changes_nothing():
    volume = (1000 * create_volume((6, 16, 120))).astype(np.uint16)
    expected = restore(volume, (4, 1, 1))
    volume[3, 8, 2] = 65535
    np.testing.assert_allclose(restore(volume, (4, 1, 1))[..., 60:], expected[..., 60:], atol=1)


def test_a_model_file_without_a_depth_network_enlarges_sections():
    truth = create_volume((32, 32, 32))
    binned = truth.reshape(8, 4, 32, 32).mean(1)
    result, cubic = create_section_restore()(binned, (4, 1, 1)), bicubic(binned, (4, 1, 1))
    assert np.square(result - truth).mean() < 0.65 * np.square(cubic - truth).mean()


@pytest.mark.parametrize("get_upscaler", [lambda: restore, create_section_restore])
def test_blocks_have_no_seams(request, get_upscaler):
    restore = get_upscaler()
    volume = create_volume((40, 6, 140)) + np.random.default_rng(0).normal(0, 0.02, (40, 6, 140))
    expected = restore(volume, (2, 1, 1))
    request.getfixturevalue("small_blocks")
    np.testing.assert_allclose(restore(volume, (2, 1, 1)), expected, atol=2 / 255)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("upscaler", "shape", "settings"),
    [
        (restore, (5, 6, 50), {"scale": (2.4, 2, 2), "context_axis": 0}),
        (restore, (20, 70, 5), {"scale": (2, 1, 1), "channel_axis": None}),
        (bicubic, (2, 40, 70, 66, 3), {"scale": (2.5, 1, 1)}),
    ],
)
def test_lazy_results_equal_those_in_memory(upscaler, shape, settings):
    volume = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    expected = upscaler(volume, **settings)
    for source in da.from_array(volume, 33), zarr.array(volume, chunks=(17,) * len(shape)):
        result = upscaler(source, **settings)
        assert result.npartitions > 1
        np.testing.assert_array_equal(result.compute(), expected)


def test_progress_increases_to_its_total():
    fractions = []
    restore(create_volume((4, 16, 16)), (2, 2, 2), progress=lambda n, m: fractions.append(n / m))
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_errors_name_the_cause():
    with pytest.raises(sr_plugins.SRError, match="only 2 axes that are not channels"):
        restore(np.ones((8, 8, 3)), (2, 1, 1))
    with pytest.raises(sr_plugins.SRError, match="Enlarge one of them"):
        restore(np.ones((2, 2, 8, 8)), (2, 2, 1, 1))
    with pytest.raises(sr_plugins.SRError, match="no uncertainty estimate for the new planes"):
        restore.estimate_uncertainty(np.ones((2, 8, 8)), (2, 1, 1))
