"""`sr_plugins.upscale`, `scale=1`, `strength`, and inputs that would be misread."""

import dask.array as da
import numpy as np
import pytest
from PIL import Image

import sr_plugins

tiny, bicubic = map(sr_plugins.get, ["mcan-t", "bicubic"])


def test_upscale_is_short_for_get_and_a_call(photograph):
    image = photograph[:30, :40]
    expected = sr_plugins.get(sr_plugins.DEFAULT)(image, 2)
    np.testing.assert_array_equal(sr_plugins.upscale(image), expected)
    actual = sr_plugins.upscale(image, 3, "mcan-t", dtype="f4")
    np.testing.assert_array_equal(actual, tiny(image, 3, dtype="f4"), strict=True)


def test_strength_interpolates_between_bicubic_and_the_model(photograph):
    image = photograph[..., 1] - 128.0
    np.testing.assert_array_equal(tiny(image, strength=0), bicubic(image))
    expected = 0.3 * bicubic(image) + 0.7 * tiny(image)
    np.testing.assert_allclose(tiny(image, strength=0.7), expected, atol=1e-3)


@pytest.mark.parametrize("strength", [-0.1, 1.5, np.nan, "1", None])
def test_an_invalid_strength_is_rejected(strength):
    with pytest.raises(sr_plugins.SRError, match="strength must be a number from 0 to 1"):
        tiny(np.eye(4), strength=strength)


def test_bicubic_at_scale_1_is_the_identity(photograph):
    np.testing.assert_array_equal(bicubic(photograph, 1), photograph)


def test_a_mask_is_rejected_in_favor_of_nearest():
    with pytest.raises(sr_plugins.SRError, match=r"bool.*'nearest'"):
        tiny(np.eye(4, dtype=bool))


def test_a_model_names_what_it_cannot_do():
    with pytest.raises(sr_plugins.SRError, match=r"'mcan-t' cannot denoise at scale=1"):
        tiny(np.eye(4), 1)
    assert not tiny.has_uncertainty
    with pytest.raises(sr_plugins.SRError, match="'mcan-t' does not estimate its uncertainty"):
        tiny.estimate_uncertainty(np.eye(4))


@pytest.mark.parametrize(
    "wrap", [lambda a: a, lambda a: [a, a], lambda a: ([a.data], [a]), list, da.from_array]
)
def test_masked_values_are_rejected_in_any_container(wrap):
    with pytest.raises(sr_plugins.SRError, match="masked array"):
        bicubic(wrap(np.ma.masked_equal(np.eye(6), 1)))


@pytest.mark.parametrize("mode", ["P", "PA", "CMYK", "YCbCr", "LAB", "HSV", "RGBX", "RGBa", "La"])
def test_a_pillow_image_that_is_not_gray_or_rgb_is_rejected(mode):
    image = Image.new(mode, (6, 6))
    for argument in image, [image]:
        with pytest.raises(sr_plugins.SRError, match=rf"mode='{mode}'.*image\.convert"):
            bicubic(argument)
