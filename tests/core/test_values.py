import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import sr_plugins
from sr_plugins.core.resample import bin_pixels

up, robust, bicubic, restore = map(sr_plugins.get, ["mcan-s", "mcan-robust", "bicubic", "restore"])

DTYPES = ["u1", "i1", "u2", ">i2", "u4", "i8", "u8", "f2", "f4", ">f4", "f8"]


def make_beads(sigma):
    y, x = np.indices((64, 64))
    centers = [(12, 15), (30.4, 44.2), (50.5, 20.5)]
    return 100 + sum(
        3000 * np.exp(-((y - i) ** 2 + (x - j) ** 2) / (2 * sigma**2)) for i, j in centers
    )


@pytest.mark.parametrize(("upscaler", "scale"), [(up, 2), (restore, 2), (restore, 1.5)])
@given(st.sampled_from(DTYPES), st.integers(1, 12), st.integers(1, 12), st.data())
def test_any_values_keep_their_dtype_and_stay_near_their_range(
    upscaler, scale, dtype, height, width, data
):
    dtype = np.dtype(dtype)
    limit = min(float(np.finfo(dtype).max), 2.0**1000) if dtype.kind == "f" else None
    values = arrays.from_dtype(
        dtype, **({"min_value": -limit, "max_value": limit} if limit else {})
    )
    image = data.draw(arrays.arrays(dtype, (height, width), elements=values))
    result = upscaler(image, scale)
    assert (result.dtype, result.shape) == (dtype, (round(scale * height), round(scale * width)))
    minimum, maximum = float(image.min()), float(image.max())
    margin = maximum - minimum + 1e-15 * abs(maximum)  # float64 rounds the largest integers
    assert minimum - margin <= float(result.min()) <= float(result.max()) <= maximum + margin


@given(st.integers(2, 24), st.integers(2, 24), st.integers(2, 4), st.integers(0, 99))
def test_the_mean_is_kept_even_by_tiny_planes_of_noise(height, width, scale, seed):
    image = np.random.default_rng(seed).exponential(size=(height, width)) ** 2
    assert abs(robust(image, scale).mean() - image.mean()) < 0.003 * np.ptp(image)


@pytest.mark.parametrize("side", [64, 600])
def test_rounding_does_not_erase_sparse_photon_counts(side):
    counts = np.random.default_rng(0).poisson(0.3, (side, side)).astype(np.uint8)
    assert abs(robust(counts).mean() - counts.mean()) < 0.003 * counts.max()


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i4", "i8", "u8"])
def test_integers_saturate(dtype):
    minimum, maximum = np.iinfo(dtype).min, np.iinfo(dtype).max
    image = np.full((8, 8), minimum, dtype)
    image[:, 4:] = maximum
    row = bicubic(image)[4].astype(float)
    assert (np.diff(row) >= 0).all()
    np.testing.assert_allclose(row[[0, -1]], [minimum, maximum], rtol=1e-15)


def test_white_stays_white_and_a_constant_channel_stays_constant(photograph):
    image = photograph.copy()
    image[:40], image[..., 2] = 255, 17
    result = robust(image)
    assert (result[:70, :, :2] == 255).all()
    assert (result[..., 2] == 17).all()


def test_a_dim_16_bit_image_is_not_treated_as_8_bits(photograph):
    dim = photograph[..., 1].astype(np.uint16) // 4 + 100
    np.testing.assert_allclose(up(dim * 200) / 200, up(dim), atol=0.7)


def test_another_dtype_has_the_same_units(photograph):
    exact = up(photograph, dtype="float32")
    assert exact.dtype == np.float32
    assert 0.4 < np.abs(exact - up(photograph)).max() <= 0.501


@pytest.mark.parametrize("in_range", [(0, 4095), (1000, 1500), (0, 1)])
def test_in_range_never_clips(photograph, in_range):
    image = photograph[..., 1] * 16.0
    result = up(image, in_range=in_range)
    assert result.max() > 0.95 * image.max()
    assert np.abs(result - bicubic(image)).mean() < 0.02 * image.max()
    assert not np.array_equal(result, up(image))


@pytest.mark.parametrize("hot", [np.s_[20, 20], np.s_[0, 0], np.s_[20, 20:22], np.s_[9:11, 9:11]])
def test_a_hot_pixel_is_kept_and_does_not_change_distant_results(photograph, hot):
    clean = photograph[..., 1].astype(np.uint16) + 500
    image = clean.copy()
    image[hot] = 65535
    result = up(image)
    np.testing.assert_allclose(result[80:], up(clean)[80:], atol=1)
    assert result[:50, :50].max() > 65000
    assert result.min() > 450  # no dark ring


@pytest.mark.parametrize("sigma", [0.7, 1, 2])
def test_sparse_beads_go_through_the_model(sigma):
    image = make_beads(sigma)
    np.testing.assert_allclose(up(image), up(image, in_range=(image.min(), image.max())))
    assert np.abs(up(image) - bicubic(image)).max() > 10


def test_non_finite_pixels_mark_their_own_output_in_their_own_channel(photograph):
    image = photograph / 255
    image[3, 4, 0], image[50:80, 60:90], image[100, 100, 1] = np.nan, np.inf, -np.inf
    result, expected = up(image, 3), image.repeat(3, 0).repeat(3, 1)
    marked = ~np.isfinite(expected)
    np.testing.assert_array_equal(result[marked], expected[marked])
    assert np.abs(result - up(photograph / 255, 3))[~marked].mean() < 1 / 255


def test_a_plane_of_nan_stays_nan():
    assert np.isnan(up(np.full((6, 6), np.nan))).all()


def test_a_hot_column_does_not_change_distant_results(photograph):
    clean = photograph[..., 1] + np.random.default_rng(0).normal(500, 2, photograph.shape[:2])
    image = clean.copy()
    image[:, 5] = 65535
    np.testing.assert_allclose(up(image)[:, 60:], up(clean)[:, 60:], atol=1)


def test_bicubic_treats_an_isolated_pixel_like_any_other():
    impulse = np.full((9, 9), -1.0)
    impulse[4, 4] = 0
    taps = np.array([-3, -9, 29, 111, 111, 29, -9, -3]) / 128
    np.testing.assert_allclose(bicubic(impulse)[5:13, 5:13] + 1, np.outer(taps, taps), atol=1e-6)


@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("peak", [5, 30])
def test_mcan_robust_keeps_the_flux_of_spots_in_noise(peak, scale):
    radius = np.hypot(*np.indices((256, 256)) % 32 - 15.5)
    image = np.random.default_rng(1).normal(100 + peak * np.exp(-0.5 * (radius / 1.3) ** 2))
    result = bin_pixels(robust(image, scale), scale)
    after, before = ((a[radius < 5] - a[radius > 10].mean()).sum() for a in (result, image))
    assert after == pytest.approx(before, rel=0.05)
    assert result[radius > 10].std() < 0.3


def test_a_hot_pixel_does_not_widen_the_tolerance_of_the_mean():
    counts = np.random.default_rng(0).poisson(0.5, (128, 128)).astype(np.uint16)
    tolerance = 0.003 * counts.max()
    counts[5, 5] = 4000
    assert abs(robust(counts).mean() - counts.mean()) < tolerance


@pytest.mark.parametrize("upscaler", [up, robust, bicubic])
def test_the_mean_is_that_of_the_valid_pixels(upscaler):
    strip = np.full((128, 128), np.nan)
    strip[:, :10] = np.random.default_rng(1).poisson(0.5, (128, 10))
    assert abs(np.nanmean(upscaler(strip)) - np.nanmean(strip)) < 0.003 * np.nanmax(strip)
    sprite = np.zeros((128, 128, 4), np.uint8)
    sprite[8:24, 8:24] = np.linspace(100, 121, 16).round()[:, None]
    sprite[8:24, 8:24, 3] = 255
    assert abs(upscaler(sprite)[16:48, 16:48, :3].mean() - sprite[8:24, 8:24, :3].mean()) < 0.1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_no_data_value_of_gdal_is_a_hole(photograph, dtype):
    image = photograph[..., 1].astype(dtype)
    image[:4] = np.nan
    expected = np.nan_to_num(up(image), nan=np.finfo(dtype).min)
    image[:4] = np.finfo(dtype).min
    np.testing.assert_array_equal(up(image), expected)


@pytest.mark.parametrize(
    ("normalization", "dtype", "maximum", "expected_change"),
    [
        ("nominal", "uint8", 100, 51),
        ("nominal", "float32", 0.5, 0.2),
        ("nominal", "uint16", 1000, 0),
        ("units", "float32", 1000, 0.2),
    ],
)
def test_fixed_ranges_are_not_corrected(normalization, dtype, maximum, expected_change):
    class Brighter(sr_plugins.Model):
        def upscale(self, plane, scale):
            return plane.repeat(scale, 1).repeat(scale, 2) + 0.2

    Brighter.normalization = normalization
    image = (np.random.default_rng(0).random((24, 24)) * maximum).astype(dtype)
    change = sr_plugins.Upscaler(Brighter())(image).mean() - image.mean()
    assert change == pytest.approx(expected_change, abs=0.01 if expected_change else 3)
