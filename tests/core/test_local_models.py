"""Models with `normalization="none"`: tiles, equivariance, locality, rounding and uncertainty."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import sr_plugins
from sr_plugins.core import block_plan, resample
from sr_plugins.core.record import Record
from sr_plugins.testing import check_upscaler


class Denoiser(sr_plugins.Model):
    """Blends a blur with means of 3×3 blocks, so a misaligned tile changes its result."""

    scales, reach, alignment, tile_size = (1, 2, 3), 9, 3, 100
    normalization, thread_safe = "none", True

    def upscale(self, plane, scale):
        assert (len(plane), plane.dtype) == (1, np.float32)
        _, height, width = plane.shape
        blurred = ndimage.gaussian_filter(plane, 1, radius=3, axes=(1, 2))
        padded = np.pad(plane - blurred, [(0, 0), (0, -height % 3), (0, -width % 3)])
        blocks = resample.upsample_nearest(resample.bin_pixels(padded, 3), 3)
        return resample.upsample_bicubic(blurred + blocks[:, :height, :width] / 4, scale)

    def estimate_uncertainty(self, plane, scale):
        return scale * np.abs(plane - self.upscale(plane, 1))


class Cubic(sr_plugins.Model):
    """Its negative lobes would be clipped around sparse photons."""

    scales, reach, normalization = (1, 2, 4), 2, "none"

    def upscale(self, plane, scale):
        return resample.upsample_bicubic(plane, scale)


def make_upscaler(**attributes):
    model = Denoiser()
    vars(model).update(attributes)
    return sr_plugins.Upscaler(model)


tiled, untiled, cubic = make_upscaler(), make_upscaler(tile_size=4096), sr_plugins.Upscaler(Cubic())


def make_counts(shape=(131, 170), dtype="uint16"):
    scene = data.camera()[100 : 100 + shape[0], 150 : 150 + shape[1]]
    return np.random.default_rng(0).poisson(scene / 8).astype(dtype)


@pytest.mark.parametrize("normalization", ["none", "range"])
def test_conformance(normalization):
    check_upscaler(make_upscaler(normalization=normalization))


@pytest.mark.parametrize(
    "options", [{"scale": 1}, {}, {"scale": 3, "strength": 0.4}, {"scale": 5}, {"ensemble": True}]
)
def test_tiles_and_chunks_give_identical_integers(options, monkeypatch):
    monkeypatch.setattr(block_plan, "MIN_BLOCK_SIZE", 64)
    monkeypatch.setattr(block_plan, "_MAX_BLOCK_PIXELS", 1)
    image = make_counts()
    expected, lazy = untiled(image, **options), tiled(da.from_array(image, 50), **options)
    assert min(lazy.numblocks) > 1
    np.testing.assert_array_equal(tiled(image, **options), expected)
    np.testing.assert_array_equal(lazy.compute(), expected)


@pytest.mark.parametrize("options", [{}, {"scale": 4}, {"ensemble": True}])
def test_tiles_of_a_range_model_are_aligned_too(options):
    image = make_counts(dtype="float32") - 50
    actual, expected = (
        make_upscaler(normalization="range", tile_size=size)(image, **options)
        for size in (100, 4096)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("region", [np.s_[37:61, 50:103], np.s_[130:, :1]])
def test_a_preview_at_any_offset_equals_the_result(region):
    image = make_counts()
    rows, columns = (slice(*(2 * n for n in s.indices(131)[:2])) for s in region)
    actual = sr_plugins.Preview(tiled, image)(region).upscaled
    np.testing.assert_array_equal(actual, tiled(image)[rows, columns])


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("f4", 7, -300),
        ("f4", 1e-30, 0),
        ("f4", 1e36, 0),
        ("f8", 1e-3, 1e9),
        ("f8", 1e-200, 0),
        ("f8", 1e290, -1e291),
        ("i8", 1000, 2**45),
        (">i4", 1000, -(2**30)),
    ],
)
def test_gain_and_offset_pass_through(dtype, gain, offset):
    counts = make_counts(dtype="float64")
    result = tiled((counts * gain + offset).astype(dtype))
    np.testing.assert_allclose((result.astype(float) - offset) / gain, tiled(counts), atol=1.1e-3)


@pytest.mark.parametrize("dtype", ["uint16", "float32", "float64"])
@pytest.mark.parametrize("value", [0, 60000, -5, np.nan])
def test_nothing_changes_a_distant_pixel(dtype, value):
    clean = make_counts(dtype=dtype) if dtype == "uint16" else make_counts(dtype=dtype) / 50
    image = clean.copy()
    image[:, :20] = abs(np.nan_to_num(value)) if dtype == "uint16" else value
    np.testing.assert_array_equal(untiled(image)[:, 72:], untiled(clean)[:, 72:])


@pytest.mark.parametrize("upscaler", [untiled, cubic], ids=["smoothing", "ringing"])
@pytest.mark.parametrize("scale", [1, 2, 4])
@pytest.mark.parametrize(("dtype", "offset"), [("uint8", 0), ("uint16", 100), ("float32", 0)])
def test_faint_regions_keep_their_mean(upscaler, scale, dtype, offset):
    rates = np.repeat([0.05, 0.2, 0.4, 100], 110)
    counts = np.random.default_rng(0).poisson(rates, (120, 440))
    result = upscaler((counts + offset).astype(dtype), scale).astype(float) - offset
    assert result.min() >= 0
    for start in 5, 115, 225:
        actual = result[:, start * scale : (start + 100) * scale].mean()
        assert actual == pytest.approx(counts[:, start : start + 100].mean(), rel=0.03)


def test_rounding_costs_a_photograph_little_more_than_rounding_to_nearest(photograph):
    errors = cubic(photograph) - cubic(photograph, dtype="float64")
    assert np.abs(errors).max() < 1
    assert np.mean(errors**2) < 1.2 / 12  # dithering gives 2 / 12


@pytest.mark.parametrize(("dtype", "level"), [("u1", 255), ("u2", 4095), ("f4", 1), ("f8", 77.7)])
@pytest.mark.parametrize("scale", [1, 2])
def test_saturated_pixels_stay_saturated(dtype, level, scale):
    radius = np.hypot(*np.indices((60, 60)) - 30)
    noise = np.random.default_rng(0).random(radius.shape)
    image = (level * np.where(radius < 7.5, 1, 0.2 * noise)).astype(dtype)
    for upscaler in tiled, cubic:
        result = upscaler(image, scale)
        assert (result[resample.upsample_nearest(radius < 7.5, scale)] == image.max()).all()
        assert result.max() == image.max()


def test_a_narrow_white_gap_between_black_strokes_is_not_darkened():
    image = np.full((30, 30), 255, np.uint8)
    image[:, [11, 12, 15, 16]] = 0
    assert (cubic(image)[:, 27:29] == 255).all()


@pytest.mark.parametrize("dtype", ["u2", "f2", "f4", "f8"])
def test_flat_regions_are_exact(dtype):
    image = make_counts(dtype=dtype)
    image[:, :40] = 11.1
    assert (tiled(image, 3)[:, :96] == image[0, 0]).all()


def test_holes_stay_in_place_and_tiles_agree():
    image = make_counts(dtype="float32")
    image[20:90, 30:120], image[100, 5] = np.nan, -np.inf
    result, marks = tiled(image), resample.upsample_nearest(image, 2)
    np.testing.assert_array_equal(result, untiled(image))
    np.testing.assert_array_equal(result[~np.isfinite(result)], marks[~np.isfinite(marks)])
    assert np.isnan(tiled(np.full((9, 9), np.nan))).all()


def test_transparent_color_is_hidden_near_visible_pixels_and_kept_elsewhere(photograph):
    rgba = np.dstack([photograph, np.zeros(photograph.shape[:2], np.uint8)])
    np.testing.assert_array_equal(tiled(rgba)[..., :3], tiled(photograph))
    rgba[:, :50, 3] = 255
    expected = tiled(rgba)
    rgba[:, 50:] = 0
    np.testing.assert_array_equal(tiled(rgba)[:, :100], expected[:, :100])


def test_the_default_scale_is_the_smallest_above_1():
    assert tiled(np.eye(4)).shape == (8, 8)
    denoiser = make_upscaler(scales=(1,))
    assert [denoiser(np.eye(4), scale).shape for scale in (None, 3)] == [(4, 4), (12, 12)]


@pytest.mark.parametrize("normalization", ["none", "range"])
def test_uncertainty_is_in_the_image_s_units_tiled_and_lazy(normalization):
    upscaler, image = make_upscaler(normalization=normalization), make_counts(dtype="float64")
    error = Denoiser().estimate_uncertainty(image[None].astype("f4"), 2)[0]
    expected = resample.upsample_nearest(error, 2)
    stack = np.dstack([image * 1e3 + 1e12, image, image[::-1]])
    stack[0, 0, 1] = np.inf
    for result in (upscaler.estimate_uncertainty(a) for a in (stack, da.from_array(stack, 60))):
        result = np.asarray(result)
        assert result.dtype == np.float32
        np.testing.assert_allclose(result[..., 0] / 1e3, expected, atol=1e-4)
        np.testing.assert_allclose(result[30:, :, 1], expected[30:], atol=1e-4)
        assert np.argwhere(np.isnan(result)).tolist() == [[y, x, 1] for y, x in np.ndindex(2, 2)]


def test_a_record_s_call_reproduces_the_result(monkeypatch):
    monkeypatch.setattr(sr_plugins, "get", lambda name: tiled)
    image, settings = make_counts((20, 20)), {"scale": 1, "strength": np.float32(0.5)}
    for extra, expected in [
        ({}, tiled(image, **settings)),
        ({"uncertainty": True}, tiled.estimate_uncertainty(image, 1)),
    ]:
        record = Record.from_json(Record.of(tiled, settings | extra).to_json())
        np.testing.assert_array_equal(eval(record.call), expected)
    assert Record.of(tiled, {"strength": 1.0, "uncertainty": False}).settings == {"scale": 2}


@pytest.mark.parametrize("shape", [(19, 9, 13), (5, 33, 70), (3, 20, 20, 3)])
def test_a_small_plane_s_result_does_not_depend_on_the_rest_of_its_stack(shape):
    rng, upscaler = np.random.default_rng(0), sr_plugins.get("restore")
    stack = rng.poisson(30, shape).astype(np.float32)
    stack = (stack.T * np.logspace(-12, 12, len(stack), dtype=np.float32)).T
    stack[1] = 7
    expected = [upscaler(plane) for plane in stack]
    np.testing.assert_array_equal(upscaler(stack), expected)
