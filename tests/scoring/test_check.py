from itertools import permutations

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter
from skimage import data

import sr_plugins
from sr_plugins import cli
from sr_plugins.core import resample


class UnsharpMask(sr_plugins.Model):
    """Bicubic, sharpened by `amount`. A negative amount smooths."""

    scales, reach = (1, 2, 3), 8

    def __init__(self, amount):
        self.amount = amount

    def upscale(self, plane, scale):
        detail = plane - gaussian_filter(plane, (0, 1, 1))
        return resample.upsample_bicubic(plane + self.amount * detail, scale)


SHARPEN = sr_plugins.Upscaler(UnsharpMask(0.3), "sharpen")
SMOOTH = sr_plugins.Upscaler(UnsharpMask(-0.6), "smooth")


def make_pair(scale, noise_sigma, noise_blur=0, size=256):
    """Return a clean image, and a noisy one with pixels `scale` times as large."""
    rng = np.random.default_rng(0)
    field = gaussian_filter(rng.standard_normal((size * scale,) * 2), 6 * scale)
    truth = 1000 + 200 * gaussian_filter(1.0 * (field > 0), 1.2 * scale)
    noise = gaussian_filter(rng.standard_normal((size, size)), noise_blur)
    return truth, resample.bin_pixels(truth, scale) + noise * noise_sigma / noise.std()


@pytest.mark.parametrize(
    ("scale", "noise_sigma", "noise_blur"),
    [(1, 20, 0), (1, 20, 0.7), (2, 20, 0), (2, 20, 0.7), (2, 0, 0), (3, 5, 0)],
)
def test_ranking_agrees_with_the_true_pair(scale, noise_sigma, noise_blur):
    truth, noisy = make_pair(scale, noise_sigma, noise_blur)
    true_gains = {"bicubic": 0}
    for model in SHARPEN, SMOOTH:
        mean = sr_plugins.evaluate(model, truth, scale, low=noisy).mean
        true_gains |= {model.name: mean.gain, "smoothed": mean.gain - mean.gain_over_smoothed}
    gains = {row.name: row.gain for row in sr_plugins.check(noisy, [SHARPEN, SMOOTH], scale).rows}
    assert list(gains.values()) == sorted(gains.values(), reverse=True)
    distinct = [(a, b) for a, b in permutations(gains, 2) if true_gains[a] > true_gains[b] + 0.5]
    assert len(distinct) >= 4
    assert all(gains[a] > gains[b] for a, b in distinct)
    if noise_sigma >= 20:
        assert gains == pytest.approx(true_gains, abs=0.3, rel=0.3)


def test_sharpened_noise_and_mere_smoothing_are_not_rewarded():
    noisy = make_pair(2, 30)[1]
    result = sr_plugins.check(noisy, [SHARPEN, SMOOTH])
    assert [row.name for row in result.rows] == ["smoothed", "smooth", "bicubic", "sharpen"]
    assert result.verdict.startswith("No model here is clearly better than bicubic followed by")
    assert result.verdict.endswith("Worse than bicubic: sharpen.")
    assert "finer than the optics resolved" in str(result)


@pytest.mark.parametrize("image", [data.grass()[:256, :256], data.astronaut()[:256, 128:384]])
def test_texture_of_a_clean_photograph_is_not_taken_for_noise(image):
    result = sr_plugins.check(image, ["forest-agr", SMOOTH])
    gains = {row.name: row.gain for row in result.rows}
    expected = sr_plugins.evaluate("forest-agr", image, shrink="bin").mean.gain
    assert gains["forest-agr"] == pytest.approx(expected, abs=0.4)
    assert gains["smoothed"] == 0
    assert result.verdict.startswith("forest-agr helps")


def test_command_prints_a_table_for_each_readable_file(tmp_path, capsys):
    noisy = make_pair(2, 20, size=96)[1]
    tifffile.imwrite(tmp_path / "noisy.tif", noisy)
    tifffile.imwrite(tmp_path / "blank.tif", 0 * noisy)
    assert cli.main(["check", str(tmp_path), "-m", "mcan-t", "-m", "forest-agr"]) == 1
    output = capsys.readouterr()
    assert sr_plugins.check(noisy, ["mcan-t", "forest-agr"]).verdict in output.out
    assert "blank.tif: The image is blank" in output.err
    assert cli.main(["check", str(tmp_path / "noisy.tif"), "-m", "mcan-t"]) == 0


def test_color_nan_and_unknown_model(photograph):
    image = photograph / np.float32(255)
    image[30:50, 40:60] = np.nan
    result = sr_plugins.check(image, [SHARPEN, "mcan-x"], 3)
    assert np.isfinite([row.psnr for row in result.rows]).all()
    assert (len(result.rows), result.scale) == (3, 3)
    assert "no upscaler named 'mcan-x'" in result.failures[0]


def test_seed_determines_scores():
    noisy = make_pair(2, 20, size=64)[1]
    first, again, other = (sr_plugins.check(noisy, SMOOTH, seed=n).rows[0].psnr for n in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.ones((64, 64)), "blank"),
        (np.full((64, 64), np.nan), "blank"),
        (np.eye(20), "at least 32×32"),
        (np.eye(64, dtype=bool), "dtype is bool"),
        ("cells.tif", "one array"),
    ],
)
def test_invalid_input_raises(image, message):
    with pytest.raises(sr_plugins.SRError, match=message):
        sr_plugins.check(image, SMOOTH)


def test_excerpt_skips_transparent_windows():
    high = np.random.default_rng(0).integers(1, 256, (4, 64, 64, 4), np.uint8)
    low = high[:, ::2, ::2].copy()
    high[:2, ..., 3] = low[2, ..., 3] = 0
    for seed in range(4):
        result = sr_plugins.excerpt(high, low, pixels=64 * 64, seed=seed)
        np.testing.assert_array_equal(result.high, high[3:].transpose(0, 3, 1, 2))


def create_stack(speed, noise, seed=0):
    scene = gaussian_filter(data.camera()[60:260, 180:380].astype(np.float32), 1)
    truth = np.stack([scene[n : n + 64, n : n + 64] for n in speed * np.arange(5)])
    return truth + np.random.default_rng(seed).normal(0, noise, truth.shape), truth


@pytest.mark.parametrize(
    ("speed", "verdict"), [(0, "context helps"), (25, "context does not help")]
)
def test_the_gain_of_context_is_near_the_true_one(speed, verdict):
    restore, differences = sr_plugins.get("restore"), []
    for seed in range(8):  # one estimate on so few pixels scatters by 1.5 dB
        stack, truth = create_stack(speed, 15, seed)
        errors = [np.square(restore(stack, 1, context_axis=a) - truth)[2].mean() for a in (None, 0)]
        result = sr_plugins.check(stack, [restore, "bicubic"], 1, context_axis=0)
        differences.append(result.stack_gains[0].gain - 10 * np.log10(errors[0] / errors[1]))
        assert verdict in str(result)
    assert np.mean(differences) == pytest.approx(0, abs=1)


def test_z_scaling_is_checked_without_the_planes():
    field = gaussian_filter(np.random.default_rng(0).normal(size=(16, 32, 32)), 3)
    result = sr_plugins.check(np.tanh(60 * field), "mcan-t", (4, 1, 1))
    assert not result.rows
    assert result.verdict.startswith("With mcan-t, Z scaling helps: +")
    (failure,) = sr_plugins.check(field, "mcan-t", context_axis=0).failures
    assert "cannot use adjacent planes" in failure
    with pytest.raises(sr_plugins.SRError, match="at least 6 planes"):
        sr_plugins.check(field[:5], "mcan-t", (4, 1, 1))
