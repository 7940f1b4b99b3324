"""The shipped `restore`, through the public call."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage import data

import sr_plugins
from sr_plugins.core.resample import bin_pixels

RESTORE = sr_plugins.get("restore")


def compute_psnr(actual, expected):
    return 10 * np.log10(np.ptp(expected) ** 2 / np.mean((actual - expected) ** 2))


@pytest.fixture(scope="module")
def truth():
    return gaussian_filter(data.camera()[60:252, 150:342].astype("f4"), 1)


def add_noise(image, sigma, seed=0):
    return (image + np.random.default_rng(seed).normal(0, sigma, image.shape)).astype("f4")


@pytest.mark.parametrize("scale", [1, 2, 3, 4])
def test_it_beats_the_best_gaussian_blur_and_matches_float32(truth, scale):
    noisy = add_noise(bin_pixels(truth, scale), 15)
    bicubic = RESTORE(noisy, scale, strength=0)
    smoothed = max(compute_psnr(gaussian_filter(bicubic, s), truth) for s in np.arange(0, 4, 0.25))
    actual = compute_psnr(RESTORE(noisy, scale), truth)
    assert actual > smoothed + 1
    reference = sr_plugins.get("restore", device="cpu:0")(noisy, scale)
    assert abs(actual - compute_psnr(reference, truth)) < 0.02


@pytest.mark.parametrize(("gain", "offset"), [(2.0**-70, 0), (3e-5, 1), (7, -4000), (1e25, 0)])
def test_gain_and_offset_pass_through(truth, gain, offset):
    noisy = add_noise(truth, 10).astype(float) + 2
    actual = (RESTORE(gain * noisy + offset, 2) - offset) / gain
    np.testing.assert_allclose(actual, RESTORE(noisy, 2), atol=0.2)


@pytest.mark.parametrize("peak", [65_535, 1e7, -1e12, 1e30])
def test_a_bright_speck_changes_no_distant_pixel(peak):
    noisy = add_noise(np.full((96, 256), 100), 1)
    expected = RESTORE(noisy, 2)
    noisy[40:43, 10:13] = peak
    np.testing.assert_allclose(RESTORE(noisy, 2)[:, 256:], expected[:, 256:], atol=0.01)


@pytest.mark.parametrize("period", [1, 2, 4])
def test_the_hardest_patterns_do_not_overflow_float16(period):
    rows, columns = np.indices((64, 64)) // period
    for pattern in (
        (rows + columns) % 2,
        columns % 2,
        np.random.default_rng(0).random((64, 64)) > 0.5,
    ):
        plane = 255.9 * pattern.astype("f4")[None]
        expected = sr_plugins.get("restore", device="cpu:0").model.upscale(plane, 2)
        np.testing.assert_allclose(RESTORE.model.upscale(plane, 2), expected, atol=25)


@pytest.mark.parametrize("scale", [1, 2])
def test_the_uncertainty_is_calibrated(truth, scale):
    noisy = add_noise(bin_pixels(truth, scale), 15)
    error, sigma = RESTORE(noisy, scale) - truth, RESTORE.estimate_uncertainty(noisy, scale)
    assert 0.85 < np.mean(abs(error) < 2 * sigma) < 0.995
    low, high = np.quantile(sigma, [0.2, 0.8])
    assert error[sigma > high].std() > 1.5 * error[sigma < low].std()


@pytest.mark.parametrize("scale", [1, 2])
def test_small_scales_remove_correlated_noise(scale):
    noise = gaussian_filter(add_noise(np.zeros((96, 96)), 1), 0.7)
    assert RESTORE(100 + noise, scale).std() < 0.4 * noise.std()


@pytest.mark.parametrize("scale", [3, 4])
@pytest.mark.parametrize("name", ["cell", "gravel"])
def test_large_scales_keep_texture_that_is_as_fine_as_the_pixels(name, scale):
    texture = getattr(data, name)()[:300, :300].astype("f4")
    assert sr_plugins.evaluate(RESTORE, texture, scale, shrink="bin").mean.gain > 0
