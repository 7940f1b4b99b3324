"""The decision whether the last of four undeclared channels is alpha."""

import dask.array as da
import numpy as np
import pytest
from skimage import data

import sr_plugins


def create_fluorescence(shape, dtype):
    """Return four channels. The last has a zero background, and is partly saturated."""
    rng = np.random.default_rng(0)
    image = rng.poisson(20, (*shape, 4))
    image[..., 3] = 0
    image[4:12, 4:12, 3] = rng.normal(200, 50, (8, 8)).clip(1, 255)
    return (image / (255 if dtype == "float32" else 1)).astype(dtype)


@pytest.mark.parametrize("name", ["restore", "mcan-t", "bicubic"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_fourth_signal_does_not_erase_the_others(name, dtype):
    upscaler, image = sr_plugins.get(name), create_fluorescence((24, 24), dtype)
    image[16:] = 0  # padding
    result = upscaler(image)
    np.testing.assert_array_equal(result[..., :3], upscaler(image[..., :3]))
    np.testing.assert_array_equal(result[..., 3], upscaler(image[..., 3]))
    assert not np.array_equal(upscaler(image, rgb=True), result)


def test_sparse_photon_counts_are_not_alpha():
    counts = (np.random.default_rng(0).random((32, 32, 4)) < 0.02).astype(np.float32)
    upscaler = sr_plugins.get("bicubic")
    np.testing.assert_array_equal(upscaler(counts)[..., :3], upscaler(counts[..., :3]))


@pytest.mark.parametrize(
    ("opacity", "is_background_black"), [(255, True), (128, True), (255, False)]
)
@pytest.mark.parametrize("unit", [np.uint8(1), np.float32(255)])
def test_a_cutout_is_rgba(opacity, is_background_black, unit):
    alpha = opacity * (14 - np.hypot(*(np.indices((40, 40)) - 20))).clip(0, 1)
    image = np.dstack([data.astronaut()[:40, :40], alpha]).astype(np.uint8)
    image[image[..., 3] == 0] *= not is_background_black
    image, upscaler = (image / unit).astype(unit.dtype), sr_plugins.get("bicubic")
    np.testing.assert_array_equal(upscaler(image), upscaler(image, rgb=True))


@pytest.mark.parametrize("normalization", ["range", "none"])
def test_all_blocks_of_a_lazy_plane_agree(normalization):
    class Blocks(sr_plugins.Model):
        reach = 0

        def upscale(self, plane, scale):
            return plane.repeat(scale, 1).repeat(scale, 2)

    Blocks.normalization = normalization
    upscaler = sr_plugins.Upscaler(Blocks())
    stack = np.stack([create_fluorescence((120, 4500), "uint8")] * 2)
    stack[:, :20, -20:, 3] = 255
    stack[0, :60, :60, 3] //= 2
    stack[0, 60:, :60, 3] = 90  # the last block alone would look like a cutout
    result = upscaler(da.from_array(stack, (1, 120, 1000, 4))).compute()
    np.testing.assert_array_equal(result, upscaler(stack))
    np.testing.assert_array_equal(result[0, ..., :3], upscaler(stack[0, ..., :3]))
