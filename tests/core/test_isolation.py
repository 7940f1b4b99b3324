"""Channels and distant pixels do not affect each other, with models that normalize by range."""

import dask.array as da
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage import data

import sr_plugins
from sr_plugins.core import block_plan

each_model = pytest.mark.parametrize("name", ["mcan-robust", "mcan-t", "forest-agr"])


def make_fluorescence(noise):
    """Return (Y, X, 3) with spots in the green channel only."""
    radius = np.hypot(*np.indices((64, 64)) % 16 - 8)
    image = 20 + np.exp(-(radius**2) / 4)[..., None] * [0, 150, 0]
    return np.random.default_rng(0).normal(image, noise)


@each_model
@pytest.mark.parametrize("noise", [0, 3])
@pytest.mark.parametrize(("dtype", "rgb"), [("u1", "auto"), ("f4", "auto"), ("u2", True)])
def test_fluorescence_channels_are_not_mixed(name, noise, dtype, rgb):
    up, image = sr_plugins.get(name), make_fluorescence(noise).astype(dtype)
    expected = np.dstack([up(image[..., n]) for n in range(3)])
    np.testing.assert_array_equal(up(image, rgb=rgb), expected)


def test_spots_on_a_background_that_all_channels_share_are_not_mixed():
    up, image = sr_plugins.get("mcan-t"), make_fluorescence(0)
    image += np.random.default_rng(0).normal(0, 3, (64, 64, 1))
    np.testing.assert_array_equal(up(image)[..., 0], up(image[..., 0]))


def test_a_photograph_goes_through_the_model_in_color(photograph):
    up = sr_plugins.get("mcan-t")
    expected = 255 * up.model.upscale(photograph.transpose(2, 0, 1) / np.float32(255), 2)
    np.testing.assert_allclose(up(photograph), expected.transpose(1, 2, 0).clip(0, 255), atol=1)


@each_model
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_gray_rgb_stays_gray(name, dtype, photograph):
    result = sr_plugins.get(name)(photograph[..., [1, 1, 1]].astype(dtype))
    assert (result == result[..., :1]).all()


@each_model
@pytest.mark.parametrize("shape", ["square", "blob"])
@pytest.mark.parametrize(("dtype", "gain"), [("u2", 1), ("f4", 1 / 400)])
def test_a_small_bright_defect_does_not_change_distant_results(name, shape, dtype, gain):
    clean = np.random.default_rng(0).poisson(100 + data.camera()[:256, 128:384] / 2) * gain
    y, x = np.indices(clean.shape) - 31
    defect = np.maximum(abs(y), abs(x)) < 3 if shape == "square" else np.exp(-(y**2 + x**2) / 8)
    up, image = sr_plugins.get(name), (clean + 60000 * gain * defect).astype(dtype)
    result, expected = up(image), up(clean.astype(dtype))
    np.testing.assert_allclose(result[200:], expected[200:], atol=gain)
    assert result[52:74, 52:74].mean() == pytest.approx(image[26:37, 26:37].mean(), rel=0.15)


def test_a_hot_pixel_does_not_lift_the_ceiling_of_a_plane_inside_0_to_1():
    image = 1.0 * (data.camera()[100:164, 200:264] > 100)
    image[2, 2] = 50
    result = sr_plugins.get("mcan-t")(image)
    assert (result[4:6, 4:6] == 50).all()
    assert result[6:].max() == 1


def test_defects_and_channels_are_handled_alike_in_tiles_and_chunks(monkeypatch):
    monkeypatch.setattr(block_plan, "_MAX_BLOCK_PIXELS", 1)
    image = np.random.default_rng(0).poisson(50, (300, 1000, 3)).astype(np.float32)
    up = sr_plugins.get("forest-rf")
    expected = up(image)
    image[147:152, 330:336, 1] = image[20:24, 664:668, 1] = 5e4
    result = up(image)
    np.testing.assert_array_equal(up(da.from_array(image, 170)).compute(), result)
    np.testing.assert_allclose(result[400:], expected[400:], atol=0.01)
    assert result[294:304, 660:672, 1].mean() == pytest.approx(5e4, rel=0.15)


@pytest.mark.parametrize("name", ["mcan-t", "forest-agr"])
def test_a_spot_on_a_background_that_all_channels_share_stays_in_its_channel(name):
    rng, upscaler = np.random.default_rng(0), sr_plugins.get(name)
    texture = gaussian_filter(rng.normal(40, 40, (64, 64)), 1.5)
    background = np.uint8(texture[..., None] + rng.normal(0, 0.5, (64, 64, 3)))
    spotted = background.copy()
    spotted[30:32, 30:32, 1] += 120
    np.testing.assert_array_equal(upscaler(spotted), upscaler(spotted, rgb=False))
