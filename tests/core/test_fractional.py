"""Fractional scales, pairs of scales, and nearest neighbor."""

import dask.array as da
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import sr_plugins
from sr_plugins.core import block_plan, resample
from sr_plugins.core.adaptors import Interpolation
from sr_plugins.core.nearest import Nearest
from sr_plugins.core.record import Record
from sr_plugins.testing import check_upscaler


class Smoother(sr_plugins.Model):
    scales, reach, alignment, normalization = (1, 2, 3), 5, 4, "none"

    def __init__(self, tile_size):
        self.tile_size = tile_size

    def upscale(self, plane, scale):
        blurred = ndimage.gaussian_filter(plane, 1, radius=3, axes=(1, 2))
        return resample.upsample_bicubic(blurred, scale)

    def estimate_uncertainty(self, plane, scale):
        return np.abs(plane - self.upscale(plane, 1))


bicubic, nearest, tiled, untiled = map(
    sr_plugins.Upscaler, [Interpolation(), Nearest(), Smoother(128), Smoother(4096)]
)
tiny = sr_plugins.get("mcan-t")


@pytest.mark.parametrize("scale", [1.01, 1.5, 2.7, 4.5, (1, 2), (3.3, 1.2)])
def test_the_result_covers_the_same_area(scale):
    def sample_wave(shape):
        y, x = (np.indices(shape) + 0.5) / np.reshape(shape, (2, 1, 1))
        return np.sin(15 * y) + np.cos(13 * x)

    shape = tuple(round(n) for n in np.multiply((31, 37), scale))
    result = tiny(sample_wave((31, 37)), scale)
    assert result.shape == shape
    assert np.abs(result - sample_wave(shape))[9:-9, 9:-9].mean() < 0.015  # half a pixel: 0.05


def test_bicubic_matches_pillow(photograph):
    image = photograph[..., 1].astype(np.float32) - 300
    expected = Image.fromarray(image).resize((216, 180), Image.Resampling.BICUBIC)
    for result in bicubic(image, 1.5), tiny(image, 1.5, strength=0):
        np.testing.assert_allclose(result[3:-3, 3:-3], np.asarray(expected)[3:-3, 3:-3], atol=1e-3)


@pytest.mark.parametrize("scale", [1.5, (2.3, 1)])
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_tiles_and_chunks_agree(scale, dtype, monkeypatch):
    monkeypatch.setattr(block_plan, "MIN_BLOCK_SIZE", 128)
    monkeypatch.setattr(block_plan, "_MAX_BLOCK_PIXELS", 1)
    image = np.random.default_rng(0).poisson(9, (201, 283)).astype(dtype)
    if dtype == "float32":
        image[50:140, 80:90] = np.nan
    expected, lazy = untiled(image, scale), tiled(da.from_array(image, 70), scale)
    assert min(lazy.numblocks) > 1
    np.testing.assert_array_equal(tiled(image, scale), expected)
    np.testing.assert_array_equal(lazy.compute(), expected)
    error = tiled.estimate_uncertainty(da.from_array(image, 70), scale).compute()
    np.testing.assert_array_equal(error, untiled.estimate_uncertainty(image, scale))
    assert error.shape == expected.shape


def test_a_network_gives_the_same_result_lazily(photograph, monkeypatch):
    monkeypatch.setattr(block_plan, "_MAX_BLOCK_PIXELS", 1)
    image = np.tile(photograph, (3, 7, 1))
    lazy = tiny(da.from_array(image, 200), 1.5)
    assert lazy.chunks[1] == (512, 512, 488)
    np.testing.assert_allclose(lazy.compute(), tiny(image, 1.5), atol=1)


@pytest.mark.parametrize("upscaler", [bicubic, tiny, tiled])
def test_flat_regions_limits_and_missing_values_are_kept(upscaler):
    image = np.random.default_rng(0).integers(0, 2, (40, 60)).astype(np.float32)
    image[:, 30:], image[3:6, 4] = 0.3, [np.nan, np.inf, np.finfo("f4").min]
    result, expected = upscaler(image, 1.6), nearest(image, 1.6)
    valid = abs(expected) <= 1
    np.testing.assert_array_equal(result[~valid], expected[~valid])
    assert 0 <= result[valid].min() <= result[valid].max() <= 1
    assert (result[:, 68:] == np.float32(0.3)).all()


def test_faint_counts_keep_their_mean():
    counts = np.random.default_rng(0).poisson(0.05, (120, 120)).astype(np.uint8)
    assert tiled(counts, 1.5).mean() == pytest.approx(counts.mean(), rel=0.03)


@pytest.mark.parametrize("scale", [0, -2, 0.5, 16.5, np.nan, "1.5", (2,), (4, 1, 0), (2, None)])
def test_an_invalid_scale_is_rejected(scale):
    with pytest.raises(sr_plugins.SRError, match="scale must be a number from 1 to 16"):
        tiny(np.eye(4), scale)


def test_a_record_holds_the_scale():
    scales = [Record.of(tiny, {"scale": s}).settings["scale"] for s in (1.5, (2, 2.0), (1, 2))]
    assert scales == [1.5, 2, [1, 2]]


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize(("scale", "size"), [(1, (600, 500)), (3, (1800, 1500)), (1.6, (960, 800))])
def test_nearest_copies_labels_and_masks_exactly(scale, size, wrap):
    labels = np.random.default_rng(0).integers(0, 9, (500, 600), np.uint8)
    expected = np.asarray(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))
    large = np.asarray(nearest(wrap(labels + np.int64(2**62)), scale))
    np.testing.assert_array_equal(large, expected + np.int64(2**62), strict=True)
    mask = np.asarray(nearest(wrap(labels > 4), scale))
    np.testing.assert_array_equal(mask, expected > 4, strict=True)


@pytest.mark.parametrize("options", [{"strength": 0.5}, {"dtype": "uint8"}])
def test_nearest_rejects_settings_that_would_change_values(options):
    with pytest.raises(sr_plugins.SRError, match="creates no new value"):
        nearest(np.eye(4, dtype=int), **options)


def test_nearest_conforms():
    check_upscaler(nearest)
