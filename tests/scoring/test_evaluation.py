"""`evaluate`: its protocol, its baselines and its inputs."""

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import color, data, metrics

import sr_plugins
from sr_plugins import cli
from sr_plugins.core import resample
from sr_plugins.models.mcan import VARIANTS

bicubic = sr_plugins.get("bicubic")


@pytest.mark.parametrize("scale", [2, 3, 4, 5])
def test_resampling_matches_pillow_on_a_mirrored_image(scale, photograph):
    """Pillow has MATLAB's kernel and antialiasing, but not its borders."""
    image = photograph[:, :120, 0] - np.float32(128)

    def resize_with_pillow(factor, padding):
        padded = Image.fromarray(np.pad(image, padding, "symmetric"))
        side, padding = round((120 + 2 * padding) * factor), round(padding * factor)
        return np.array(padded.resize((side, side), Image.Resampling.BICUBIC))[
            padding:-padding, padding:-padding
        ]

    np.testing.assert_allclose(bicubic(image, scale), resize_with_pillow(scale, 2), atol=1e-3)
    np.testing.assert_allclose(
        resample.downsample_bicubic(image, scale),
        resize_with_pillow(1 / scale, 2 * scale),
        atol=1e-3,
    )


def test_scores_follow_the_papers_protocol(photograph):
    (row,) = sr_plugins.evaluate("mcan-t", photograph[:119, :143], scale=3).rows
    truth = photograph[:117, :141]
    low = np.rint(resample.downsample_bicubic(truth.transpose(2, 0, 1), 3)).clip(0, 255)
    low = low.astype(np.uint8).transpose(1, 2, 0)
    for up, psnr, ssim in [
        (sr_plugins.get("mcan-t"), row.psnr, row.ssim),
        (bicubic, row.bicubic_psnr, row.bicubic_ssim),
    ]:
        a, b = (color.rgb2ycbcr(image)[3:-3, 3:-3, 0] for image in (truth, up(low, 3)))
        ssim_settings = {"gaussian_weights": True, "use_sample_covariance": False}
        assert psnr == pytest.approx(metrics.peak_signal_noise_ratio(a, b, data_range=255))
        assert ssim == pytest.approx(
            metrics.structural_similarity(a, b, data_range=255, **ssim_settings)
        )


def test_other_dtypes_are_scored_against_their_own_range(photograph):
    image = photograph[..., 0] - 99.0
    small, large = sr_plugins.evaluate(bicubic, {"small": image, "large": image * 1e3 - 1e8}).rows
    assert (small.name, small.gain) == ("small", 0)
    assert (small.psnr, small.ssim) == pytest.approx((large.psnr, large.ssim), abs=1e-4)


def test_blank_image_is_excluded_from_mean(photograph):
    result = sr_plugins.evaluate("mcan-t", [photograph, np.zeros((40, 40))])
    assert result.mean.gain == result.rows[0].gain


def test_nan_is_left_out_of_the_scores(photograph):
    image = photograph / 255
    clean = sr_plugins.evaluate("mcan-t", image).mean
    image[60, 60] = np.nan
    assert sr_plugins.evaluate("mcan-t", image).mean.psnr == pytest.approx(clean.psnr, abs=0.1)


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("name", [*VARIANTS, "mcan-robust"])
def test_every_mcan_beats_bicubic_in_color_and_gray(name, scale, photograph):
    rows = sr_plugins.evaluate(name, [photograph, data.camera()[100:220, 200:344]], scale).rows
    assert min(row.gain for row in rows) > 1


@pytest.mark.parametrize("noise", [0, 0.02, 0.08])
def test_the_default_model_beats_bicubic_on_binned_and_noisy_counts(noise):
    truth = data.coins()[:200, :200] * 16.0 + 100
    low = resample.bin_pixels(truth, 2) + np.random.default_rng(0).normal(
        0, noise * 4096, (100, 100)
    )
    assert sr_plugins.evaluate(sr_plugins.DEFAULT, truth, low=low).mean.gain > 0.5


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([], {}, "no images"),
        (np.ones((12, 40)), {}, "too small.*16×16"),
        (np.ones((40, 40), bool), {}, "image 1.*bool"),
        (np.ones((40, 40)), {"low": np.ones((10, 10))}, "not 2 times the size"),
        (np.ones((40, 40)), {"low": [np.ones((20, 20))] * 2}, "2 low and 1 high"),
        (np.ones((40, 40)), {"scale": 1}, "needs the noisy images in `low`"),
        (data.camera()[:200, :200], {"low": data.coins()[:100, :100]}, "not show the same scene"),
        (np.ones((40, 40)), {"shrink": "lanczos"}, "'bicubic' or 'bin'"),
    ],
)
def test_invalid_input_raises(images, options, message):
    with pytest.raises(sr_plugins.SRError, match=message):
        sr_plugins.evaluate(bicubic, images, **options)


def test_the_command_prints_the_table(photograph, tmp_path, capsys):
    Image.fromarray(photograph).save(tmp_path / "a.png")
    Image.fromarray(photograph[..., 0]).save(tmp_path / "b.png")
    assert cli.main(["evaluate", str(tmp_path), "--scale", "3"]) == 0
    expected = sr_plugins.evaluate(
        sr_plugins.DEFAULT, {"a.png": photograph, "b.png": photograph[..., 0]}, 3
    )
    assert capsys.readouterr().out == f"{expected}\n"
    assert f"{expected.mean.psnr:.2f}" in str(expected).splitlines()[-1]
    assert cli.main(["evaluate", str(tmp_path), "--model", "mcan-x"]) == 1
    assert "Did you mean" in capsys.readouterr().err


def test_command_accepts_channel_axis(tmp_path, capsys):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((64, 64, 7)))
    assert cli.main(["evaluate", str(tmp_path), "-m", "bicubic"]) == 1
    assert "channel_axis=-1" in capsys.readouterr().err
    assert cli.main(["evaluate", str(tmp_path), "-m", "bicubic", "--channel-axis", "-1"]) == 0


def test_a_pair_in_different_units_scores_as_one_in_the_same(photograph):
    high = photograph[..., 1].astype(float)
    low = resample.bin_pixels(high, 2)
    (same,) = sr_plugins.evaluate("mcan-t", high, low=low).rows
    (other,) = sr_plugins.evaluate("mcan-t", high * 7 + 300, low=low).rows
    assert (other.psnr, other.gain) == pytest.approx((same.psnr, same.gain), abs=0.01)
    assert "matched" in other.name
    assert "matched" not in same.name


@pytest.mark.parametrize("missing_value", [np.nan, np.finfo("f4").min])
def test_missing_pixels_count_in_neither_score(missing_value):
    image = data.camera()[64:256, 160:352].astype(np.float32)
    part = sr_plugins.evaluate("mcan-t", image[:96]).mean
    image[96:] = missing_value
    result = sr_plugins.evaluate("mcan-t", image).mean
    assert result.psnr == pytest.approx(part.psnr, abs=0.3)
    assert result.ssim == pytest.approx(part.ssim, abs=0.003)


def test_one_transparent_pixel_keeps_score_of_gray_file(tmp_path):
    image, scores = np.dstack([data.camera()[:128, 192:320] // 3] * 2), []
    for corner in 255, 0:
        image[..., 1], image[0, 0, 1] = 255, corner
        Image.fromarray(image).save(tmp_path / "a.png")
        scores.append(sr_plugins.evaluate("mcan-t", tmp_path / "a.png").mean.psnr)
    assert scores[1] == pytest.approx(scores[0], abs=0.05)


def test_a_transparent_plane_of_a_stack_is_not_scored(photograph):
    opaque = np.dstack([photograph, np.full(photograph.shape[:2], 255, np.uint8)])
    transparent = np.random.default_rng(0).integers(256, size=opaque.shape, dtype=np.uint8)
    transparent[..., 3] = 0
    alone, both = (
        sr_plugins.evaluate("mcan-t", x).mean for x in (opaque, np.stack([opaque, transparent]))
    )
    assert (both.psnr, both.ssim) == pytest.approx((alone.psnr, alone.ssim))


def test_scattered_transparency_error_suggests_rgb_false(photograph):
    sparse = np.random.default_rng(0).integers(2, size=photograph.shape[:2], dtype=np.uint8) * 255
    for function in sr_plugins.train, lambda image: sr_plugins.evaluate("bicubic", image):
        with pytest.raises(sr_plugins.SRError, match="rgb=False"):
            function(np.dstack([photograph, sparse]))


@pytest.mark.parametrize("scale", [1, 2])
def test_smoothed_is_bicubic_with_the_best_blur(scale):
    truth = gaussian_filter(data.coins()[:200, :200] * 1.0, 1.5)
    low = resample.bin_pixels(truth, scale)
    low += np.random.default_rng(0).normal(0, 8, low.shape)
    (row,) = sr_plugins.evaluate(bicubic, truth, scale, low=low).rows
    interior, enlarged = np.s_[scale:-scale, scale:-scale], resample.upsample_bicubic(low, scale)
    expected = max(
        metrics.peak_signal_noise_ratio(
            truth[interior],
            gaussian_filter(enlarged, sigma)[interior],
            data_range=np.ptp(truth[interior]),
        )
        for sigma in np.arange(0, 6, 0.05)
    )
    assert row.smoothed_psnr == pytest.approx(expected, abs=0.1)
    assert row.gain_over_smoothed < -2


def test_smoothed_equals_bicubic_on_a_clean_photograph(photograph):
    mean = sr_plugins.evaluate("mcan-t", photograph).mean
    assert mean.gain_over_smoothed == mean.gain


@pytest.mark.parametrize(
    ("high_pattern", "low_pattern"),
    [("cell{}.png", "cell{}_low.png"), ("sted_{}.png", "confocal{:03}.tif"), ("{}.png", "{}.tif")],
)
def test_files_are_paired_by_name(high_pattern, low_pattern, tmp_path):
    expected = {}
    for directory in "high", "low":
        (tmp_path / directory).mkdir()
    for number, image in (1, data.camera()), (10, data.coins()), (2, data.text()):
        high = image[:160, 200:360]
        low = np.rint(resample.bin_pixels(high, 2)).astype(np.uint8)
        Image.fromarray(high).save(tmp_path / "high" / high_pattern.format(number))
        Image.fromarray(low).save(tmp_path / "low" / low_pattern.format(number))
        expected[high_pattern.format(number)] = sr_plugins.evaluate(
            bicubic, high, low=low
        ).mean.psnr
    for low in tmp_path / "low", sorted((tmp_path / "low").iterdir(), reverse=True):
        rows = sr_plugins.evaluate(bicubic, tmp_path / "high", low=low).rows
        assert {row.name: row.psnr for row in rows} == expected


def test_command_compares_models_and_skips_an_unreadable_file(photograph, tmp_path, capsys):
    Image.fromarray(photograph).save(tmp_path / "b.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "b.png").read_bytes()[:200])
    assert cli.main(["evaluate", str(tmp_path), "-m", "mcan-t", "-m", "bicubic"]) == 1
    results = [sr_plugins.evaluate(name, tmp_path) for name in ("mcan-t", "bicubic")]
    assert capsys.readouterr().out == f"{results[0]}\n\n{results[1]}\n"
    assert [row.name for row in results[0].rows] == ["b.png"]
    assert "a.png" in str(results[0]).splitlines()[-1]


def test_tiles_of_a_large_image_give_nearly_its_scores(monkeypatch):
    expected = sr_plugins.evaluate("mcan-t", data.camera()).mean
    monkeypatch.setattr("sr_plugins.scoring.evaluation._MAX_TILE_SIZE", 256)
    tiled = sr_plugins.evaluate("mcan-t", data.camera()).mean
    assert tiled.psnr != expected.psnr
    assert tiled.psnr == pytest.approx(expected.psnr, abs=0.15)
    assert tiled.ssim == pytest.approx(expected.ssim, abs=0.005)


def test_an_image_without_a_counterpart_is_named():
    highs = {f"cell{number}": np.eye(32) for number in (1, 2)}
    lows = {f"cell{number}_low": np.eye(16) for number in (1, 2, 3)}
    with pytest.raises(sr_plugins.SRError, match=r"Unpaired: cell3_low\."):
        sr_plugins.evaluate("bicubic", highs, low=lows)


def test_zeros_in_a_fourth_signal_hide_no_pixels():
    rng = np.random.default_rng(0)
    image = np.dstack([data.astronaut()[:48, 200:248], rng.poisson(0.5, (48, 48)).astype("u1")])
    expected = sr_plugins.evaluate("bicubic", image[..., :3]).mean.psnr
    assert sr_plugins.evaluate("bicubic", image).mean.psnr == expected


def test_a_small_image_is_named_and_the_rest_is_scored():
    result = sr_plugins.evaluate("bicubic", {"tiny": np.eye(5), "large": np.eye(32)})
    assert [row.name for row in result.rows] == ["large"]
    assert "tiny is too small" in result.failures[0]
