"""Downsampling, and rounding to a dtype."""

import dask.array as da
import numpy as np
import pytest
from PIL import Image

from sr_plugins.core import resample
from sr_plugins.core.values import round_to_dtype


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize("source", ["f2", "f4", "f8"])
@pytest.mark.parametrize("dtype", ["u1", "i1", ">u2", "i4", "u4", "i8", "u8"])
def test_rounding_saturates_and_rounds_half_to_even(dtype, source, wrap):
    values = wrap(np.array([-np.inf, 0.5, 1.5, 2.6, np.inf], source))
    result = np.asarray(round_to_dtype(values, dtype))
    assert result.dtype == dtype
    assert result[:4].tolist() == [np.iinfo(dtype).min, 0, 2, 3]
    assert int(result[4]) == pytest.approx(np.iinfo(dtype).max, rel=1e-15)


@pytest.mark.parametrize(("method", "kernel"), [("bin", Image.BOX), ("bicubic", Image.BICUBIC)])
def test_downsampling_matches_pillow_away_from_the_border(method, kernel):
    plane = np.random.default_rng(0).random((37, 47), np.float32)
    expected = np.asarray(Image.fromarray(plane[:36, :45]).resize((15, 12), kernel))
    result = resample.downsample(plane, 3, method)
    np.testing.assert_allclose(result[2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-6)


def test_halving_averages_blocks_and_repeats_an_odd_edge():
    image = np.array([[0, 4, 9], [8, 12, 11], [1, 3, 7]], np.uint8)[..., None]
    assert resample.halve_resolution(image, (0, 1))[..., 0].tolist() == [[6, 10], [2, 7]]
    labels = resample.halve_resolution(image, (0, 1), labels=True)
    assert labels[..., 0].tolist() == [[0, 9], [1, 7]]


def test_halving_keeps_the_largest_float():
    image = np.full((2, 2), np.finfo(np.float32).min)
    assert resample.halve_resolution(image, (0, 1)) == image[0, 0]
