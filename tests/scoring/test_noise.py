"""The noise estimate, and the recorruption that is built on it."""

import numpy as np
import pytest
from scipy.ndimage import convolve, gaussian_filter
from skimage import data

from sr_plugins.core import resample
from sr_plugins.samples.noise import estimate_noise, estimate_noise_mixing
from sr_plugins.samples.recorruption import PlaneNoise

KERNELS = {
    "white": [[1]],
    "line": [[1, 2, 1]],
    "box": [[1, 1], [1, 1]],
    "gaussian": np.outer([1, 4, 1], [1, 4, 1]),
    "binomial": np.outer([1, 2, 1], [1, 2, 1]),
}


def make_cells(size=512):
    field = gaussian_filter(np.random.default_rng(0).normal(size=(size, size)), 5)
    return 20 + 200 * gaussian_filter(1.0 * (field > 0.02), 1)


def draw_noise(kernel, size=512):
    kernel = np.array(KERNELS[kernel], float)
    white = np.random.default_rng(1).normal(size=(size, size))
    return convolve(white, kernel / np.linalg.norm(kernel), mode="wrap")


def measure_covariances(noise):
    return [np.mean(noise * np.roll(noise, lag, (-2, -1))) for lag in ((0, 0), (0, 1), (1, 0))]


def test_shot_noise_is_estimated_at_each_intensity():
    intensities, scene = np.array([20.0, 220.0]), make_cells()
    model = estimate_noise(np.random.default_rng(0).poisson(scene))
    np.testing.assert_allclose(model.compute_variance(intensities), intensities, rtol=0.15)
    assert estimate_noise(scene).compute_variance(intensities).max() < 1


@pytest.mark.parametrize("kernel", KERNELS)
def test_estimate_reproduces_the_covariance_between_pixels(kernel):
    noise = 10 * draw_noise(kernel)
    plane = (gaussian_filter(make_cells(), 3) + noise)[None]
    drawn = PlaneNoise.estimate(plane).draw(plane, np.random.default_rng(0))
    np.testing.assert_allclose(measure_covariances(drawn), measure_covariances(noise), atol=20)


@pytest.mark.parametrize("name", ["camera", "grass", "gravel", "brick", "text"])
def test_texture_is_not_estimated_as_noise(name):
    image = getattr(data, name)().astype(float)
    detail = image - gaussian_filter(image, 1)
    assert estimate_noise(image).compute_variance(image).mean() < 0.1 * detail.var()


def test_smooth_texture_under_white_noise_is_not_estimated_as_correlated_noise():
    fields = np.random.default_rng(0).normal(size=(3, 512, 512))
    texture = sum(
        gain * gaussian_filter(f, s)
        for f, s, gain in zip(fields, (1, 2, 4), (5, 15, 40), strict=True)
    )
    plane = texture + draw_noise("white")
    assert estimate_noise(plane).compute_variance(plane).mean() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("kernel", ["white", "gaussian"])
@pytest.mark.parametrize("shrink", ["bin", "bicubic"])
@pytest.mark.parametrize("scale", [1, 2, 3])
def test_recorrupted_input_and_reference_have_uncorrelated_noise(kernel, shrink, scale):
    plane = draw_noise(kernel, 600)[None].astype(np.float32)
    low = resample.downsample(plane, scale, shrink)
    added, correction = PlaneNoise.estimate(plane).draw_recorruption(
        low, scale, shrink, 0.25, np.random.default_rng(0)
    )
    assert (low + added).var() == pytest.approx(1.25 if scale == 1 else 1, rel=0.2)
    for sigma in 0, 1, 2:
        result = gaussian_filter(resample.upsample_nearest(low + added, scale), (0, sigma, sigma))
        uncorrected = np.mean(result * plane)
        assert abs(np.mean(result * (plane + correction))) < 0.15 * uncorrected


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 0, 0.4), None])
def test_drawn_noise_has_the_covariance_between_channels(tint):
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 5, (3, 400, 400))
    noise = noise if tint is None else np.multiply.outer(tint, noise[0])
    plane = make_cells(400) + noise
    drawn = PlaneNoise.estimate(plane).draw(plane, rng)
    np.testing.assert_allclose(np.cov(drawn.reshape(3, -1)), np.cov(noise.reshape(3, -1)), atol=3)


def test_texture_is_not_estimated_as_channel_correlation():
    photograph = data.astronaut().transpose(2, 0, 1)
    noisy = photograph + np.random.default_rng(0).normal(0, 5, photograph.shape)
    mixing = estimate_noise_mixing(noisy)
    np.testing.assert_allclose(mixing @ mixing.T, np.eye(3), atol=0.1)
    np.testing.assert_array_equal(estimate_noise_mixing(photograph * 0), np.eye(3))
