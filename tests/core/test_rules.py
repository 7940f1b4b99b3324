"""`check_upscaler` over the whole registry, and on models that must fail it."""

import numpy as np
import pytest
from scipy import ndimage

import sr_plugins
from sr_plugins.testing import check_upscaler

BUILT_IN = [info.name for info in sr_plugins.list_upscalers() if info.provider == "sr-plugins"]


class Nearest(sr_plugins.Model):
    scales, reach = (2, 3), 0

    def upscale(self, plane, scale):
        return plane.repeat(scale, 1).repeat(scale, 2)


class ColorOnly(Nearest):
    channels, reach = (3,), None

    def upscale(self, plane, scale):
        assert len(plane) == 3
        return super().upscale(plane, scale)


class Shifted(Nearest):
    reach = 1

    def upscale(self, plane, scale):
        return ndimage.shift(super().upscale(plane, scale), (0, 0, 0.5), order=1, mode="nearest")


class UnderstatedReach(Nearest):
    def upscale(self, plane, scale):
        return super().upscale(ndimage.uniform_filter(plane, (1, 13, 13)), scale)


class Unaligned(Nearest):
    """Adds a pattern with a period of 4 pixels, and declares no `alignment`."""

    def upscale(self, plane, scale):
        pattern = 0.02 * np.cos(np.arange(plane.shape[2]) * np.pi / 2)
        return super().upscale(plane + pattern, scale)


class NotEquivariant(Nearest):
    normalization = "none"

    def upscale(self, plane, scale):
        return super().upscale(plane + 0.01 * np.sin(200 * plane), scale)


class NegativeUncertainty(Nearest):
    def estimate_uncertainty(self, plane, scale):
        return plane - 0.5


class Nondeterministic(Nearest):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def upscale(self, plane, scale):
        result = super().upscale(plane, scale)
        return result + self.rng.normal(0, 0.01, result.shape)


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_ins_conform(name):
    check_upscaler(name)


@pytest.mark.parametrize("model", [Nearest, ColorOnly])
def test_the_wrapper_makes_a_minimal_model_conform(model):
    check_upscaler(model())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Shifted, "geometry.*shifted"),
        (UnderstatedReach, "size.*seams"),
        (Nondeterministic, "geometry|size"),
        (Unaligned, "size.*alignment"),
        (NotEquivariant, "rule on values"),
        (NegativeUncertainty, "uncertainty.*negative"),
    ],
)
def test_a_faulty_model_fails_the_check(model, message):
    with pytest.raises(AssertionError, match=message):
        check_upscaler(model())


@pytest.mark.parametrize(
    ("upscale", "message"),
    [
        (lambda plane, scale: plane, r"returned shape \(1, 4, 4\)"),
        (lambda plane, scale: np.full((1, 8, 8), np.nan), "returned NaN"),
        (lambda plane, scale: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_failing_model_is_named(upscale, message):
    model = Nearest()
    model.upscale = upscale
    with pytest.raises(sr_plugins.SRError, match=f"'theirs'.*{message}"):
        sr_plugins.Upscaler(model, "theirs")(np.arange(16.0).reshape(4, 4))


def test_a_gray_model_gets_the_luma_of_a_color_image(photograph):
    image = photograph / 255
    result = sr_plugins.Upscaler(Nearest())(image)
    unclipped = ((result > 0) & (result < 1)).all(-1)
    luma = np.array([0.299, 0.587, 0.114])
    expected = (image @ luma).repeat(2, 0).repeat(2, 1)
    np.testing.assert_allclose((result @ luma)[unclipped], expected[unclipped], atol=1e-5)
