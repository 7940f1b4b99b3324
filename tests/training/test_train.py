from functools import partial

import dask.array as da
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter

import sr_plugins
from sr_plugins import cli, registry
from sr_plugins.core import model_file, resample
from sr_plugins.errors import InputError, ModelError
from sr_plugins.runtime.time_budget import TimeBudget
from sr_plugins.samples.examples import collect_examples
from sr_plugins.scoring.holdout import list_cautions
from sr_plugins.training.kinds import FORESTS

TRAINING_SHAPE = 320, 320  # on less, rounding alone moves a forest's gain by 0.4 dB


def make_cells(seed, shape=(192, 192)):
    """Return blobs with soft edges, from 20 to 220 photons."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=shape), 5)
    return 20 + 200 * gaussian_filter(1.0 * (field > 0.02), 1)


def add_shot_noise(photons, seed=0):
    return np.random.default_rng(seed).poisson(photons).astype(np.uint16)


def make_low_image(photons, scale=2, seed=1):
    return add_shot_noise(resample.bin_pixels(photons, scale), seed)


def measure_test_gain(upscaler, scale=2):
    truth = make_cells(99)
    return sr_plugins.evaluate(
        upscaler, truth, scale, low=1.0 * make_low_image(truth, scale)
    ).mean.gain


def get_record(upscaler):
    return upscaler.model.file.header.training[-1]


@pytest.fixture(scope="module")
def trained():
    return sr_plugins.train(add_shot_noise(make_cells(0, TRAINING_SHAPE)), minutes=10)


def test_training_on_noisy_images_learns_their_noise(trained):
    assert trained.scales == (2,)
    assert measure_test_gain(trained) > 2
    assert sr_plugins.held_out_report(trained).mean.gain > 0.5
    assert list_cautions(trained) == []


@pytest.mark.parametrize("model", FORESTS)
def test_every_forest_learns_from_pairs(model):
    high = make_cells(0)
    upscaler = sr_plugins.train(high, low=make_low_image(high, 3), model=model, scale=3, minutes=10)
    assert measure_test_gain(upscaler, 3) > 1.5


def test_model_from_pairs_keeps_input_units():
    high = make_cells(0)
    upscaler = sr_plugins.train(high * 37 + 5000, low=make_low_image(high), minutes=10)
    assert measure_test_gain(upscaler) > 2


def test_seed_determines_model(trained):
    image = add_shot_noise(make_cells(0, TRAINING_SHAPE))
    assert sr_plugins.train(image, minutes=10).digest == trained.digest
    assert sr_plugins.train(image, minutes=10, seed=1).digest != trained.digest


def test_whole_images_are_held_out_when_there_are_five():
    images = {f"cells {n}": add_shot_noise(make_cells(n, (96, 96))) for n in range(5)}
    (row,) = sr_plugins.held_out_report(sr_plugins.train(images)).rows
    assert row.name in images


def test_held_out_strip_does_not_affect_model():
    high = make_cells(0)
    other = high.copy()
    # The same values, so that the plane's range and gain stay as they were.
    other[168:] = other[168:, ::-1]
    first, second = (sr_plugins.train(h, low=resample.bin_pixels(h, 2)) for h in (high, other))
    probe = make_low_image(make_cells(5)).astype(float)
    reports = [sr_plugins.held_out_report(upscaler).rows[0] for upscaler in (first, second)]
    assert reports[0].name == "image 1, bottom strip"
    assert reports[0].psnr != reports[1].psnr
    np.testing.assert_allclose(first(probe), second(probe), atol=0.01)


def test_stacks_color_blank_planes_and_nan_are_accepted():
    stack = np.stack([add_shot_noise(make_cells(n, (160, 160)), n) for n in range(3)], -1).astype(
        float
    )
    assert measure_test_gain(sr_plugins.train(stack / 300, shrink="bicubic")) > 0.5
    stack[..., 0], stack[40:50, 60:90, 1], stack[5, 5, 2] = 7, np.nan, 1e6
    assert measure_test_gain(sr_plugins.train(stack, channel_axis=-1, rgb=False)) > 2


def test_rgb_fluorescence_is_learned_by_channel():
    channels = np.dstack([add_shot_noise(make_cells(n, (160, 160)), n) for n in range(3)]) / 300
    as_rgb, separate = (sr_plugins.train(channels, rgb=rgb) for rgb in (True, False))
    assert measure_test_gain(as_rgb) == pytest.approx(measure_test_gain(separate), abs=0.2)


def test_progress_is_monotonic_and_can_cancel():
    calls = []
    sr_plugins.train(add_shot_noise(make_cells(0)), progress=lambda *call: calls.append(call))
    done, totals = zip(*calls, strict=True)
    assert list(done) == sorted(done)
    assert (done[0], {done[-1]}) == (0, set(totals))

    def cancel(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sr_plugins.train(add_shot_noise(make_cells(0)), progress=cancel)


@pytest.mark.parametrize("model", ["forest-agr", "forest-cascade"])
def test_timeout_returns_model_with_warning(model):
    upscaler = sr_plugins.train(add_shot_noise(make_cells(0)), model=model, minutes=1e-9)
    assert [stage["steps"] for stage in get_record(upscaler)["stages"]] == [1]
    assert measure_test_gain(upscaler) > 0
    assert "more minutes" in list_cautions(upscaler)[0]


def test_large_stack_is_sampled():
    stack = np.broadcast_to(add_shot_noise(make_cells(0, (512, 512))), (100_000, 512, 512))
    assert measure_test_gain(sr_plugins.train(stack, minutes=0.01)) > 0


def test_background_tile_is_normalized_with_plane_range():
    photons = np.full((64, 3000), 20.0)
    photons[:, :500] = make_cells(0, (64, 500))
    settings = {"options": {}, "max_pixels": np.inf, "budget": TimeBudget()}
    examples = collect_examples(
        add_shot_noise(photons), None, 2, rng=np.random.default_rng(1), **settings
    )
    assert sorted(round(float(example.low.max())) for example in examples) == [0, 0, 1]


HIGH = make_cells(0)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([], {}, "too little to train on"),
        (HIGH[:100, :100], {}, "at least 128×128"),
        (np.full((300, 300), 7), {}, "not counting blank"),
        (np.full((300, 300), np.nan), {}, "not counting blank planes and NaN"),
        (HIGH[:20], {}, "image 1 is too small"),
        (HIGH > 100, {}, "dtype is bool"),
        (HIGH, {"low": [make_low_image(HIGH)] * 2}, "2 low and 1 high"),
        (HIGH, {"low": make_low_image(HIGH, 3)}, "not 2 times the size"),
        (HIGH, {"low": make_low_image(make_cells(1))}, "do not show the same scene"),
        (
            [HIGH] * 2,
            {"low": [make_low_image(HIGH), make_low_image(make_cells(1))]},
            "image 2 and its counterpart do",
        ),
        (HIGH, {"low": np.full((96, 96), 3)}, "blank, or hold only noise"),
        (HIGH, {"low": add_shot_noise(np.full((96, 96), 9))}, "blank, or hold only noise"),
        (HIGH, {"low": np.roll(make_low_image(HIGH), 3, 0)}, r"misaligned: .*\(\+3\.0, .0\.0\)"),
        (HIGH, {"low": np.roll(make_low_image(HIGH), -2, 1)}, r"misaligned: .*, -2\.0\)"),
        (HIGH, {"scale": 1}, "integer scale from 2 to 8"),
        (HIGH, {"scale": 2.5}, "integer scale from 2 to 8"),
        (HIGH, {"frame_axis": 0}, "not an axis of 2 or more frames"),
        (HIGH[None], {"frame_axis": 0}, "not an axis of 2 or more frames"),
        (np.stack([HIGH] * 2), {"frame_axis": 3}, "not an axis of 2 or more frames"),
        (np.stack([HIGH, make_cells(1)]), {"frame_axis": 0}, "do not show the same scene"),
        (np.stack([HIGH, np.roll(HIGH, 3, 0)]), {"frame_axis": 0}, "misaligned"),
        (HIGH, {"frame_axis": "t"}, "frame_axis must be an integer"),
        (HIGH, {"frame_axis": 0, "low": HIGH}, "either low or frame_axis"),
        (HIGH, {"minutes": 0}, "minutes"),
        (HIGH, {"minutes": np.nan}, "minutes"),
        (HIGH, {"device": "cuda"}, "CPU only"),
        (HIGH, {"seed": -1}, "seed"),
        (HIGH, {"shrink": "area"}, "shrink"),
    ],
)
def test_invalid_input_raises(images, options, message):
    with pytest.raises(InputError, match=message):
        sr_plugins.train(images, **options)


@pytest.mark.parametrize("model", ["bicubic", None])
def test_untrainable_model_raises(model):
    with pytest.raises(ModelError, match="Use one of forest-rf"):
        sr_plugins.train(HIGH, model=model)


def test_decimated_and_empty_pairs_are_valid():
    empty = np.full(HIGH.shape, 20)
    upscaler = sr_plugins.train(
        [HIGH, add_shot_noise(empty)], low=[add_shot_noise(HIGH[::2, ::2]), make_low_image(empty)]
    )
    assert measure_test_gain(upscaler) > 0


@pytest.mark.parametrize("shift", [(2, 0), (-1, 1)])
def test_pair_that_drifted_is_registered(shift):
    aligned, drifted = (
        sr_plugins.train(HIGH, low=make_low_image(np.roll(HIGH, offset, (0, 1))))
        for offset in ((0, 0), shift)
    )
    assert measure_test_gain(drifted) == pytest.approx(measure_test_gain(aligned), abs=0.3)


def test_unreadable_file_is_skipped_and_named(tmp_path, capsys):
    tifffile.imwrite(tmp_path / "a.tif", add_shot_noise(HIGH))
    (tmp_path / "b.png").write_bytes(b"\x89PNG\r\n\x1a\ntruncated")
    assert cli.main(["train", str(tmp_path), "--name", "scope"]) == 1
    assert "b.png" in capsys.readouterr().out
    assert measure_test_gain(sr_plugins.get("scope")) > 2
    with pytest.raises(InputError, match=r"b\.png"):
        sr_plugins.train(tmp_path / "b.png")


def test_lazy_array_is_read_only_where_it_is_sampled():
    read_blocks = []

    def read_block(block_id):
        read_blocks.append(block_id)
        return add_shot_noise(make_cells(block_id[0], (512, 512)))[None]

    chunks = (1,) * 10_000, (512,), (512,)
    stack = da.map_blocks(read_block, chunks=chunks, meta=np.empty((0, 0, 0), np.uint16))
    sr_plugins.train(stack, minutes=0.01)
    assert 4 <= len(read_blocks) <= 6


def test_a_saved_model_loads_by_path_and_by_name_with_its_report(trained, tmp_path):
    trained.save(tmp_path / "mine.safetensors")
    assert sr_plugins.install(trained, "my-scope").parent == registry.get_user_directory()
    low = make_low_image(make_cells(3))
    for loaded in map(sr_plugins.get, [tmp_path / "mine.safetensors", "My_Scope"]):
        np.testing.assert_array_equal(loaded(low), trained(low))
        assert sr_plugins.held_out_report(loaded).rows == sr_plugins.held_out_report(trained).rows
    assert sr_plugins.held_out_report(sr_plugins.get("bicubic")) is None


@pytest.mark.parametrize("name", ["MCAN_S", "../up", "a/b", ".hidden", "", "a.b", "NUL", "x" * 99])
def test_built_in_and_unsafe_names_are_refused(trained, home, name):
    with pytest.raises(ModelError, match=r"taken|cannot be a model's name"):
        sr_plugins.install(trained, name, overwrite=True)
    assert not list(home.iterdir())


def test_name_is_replaced_only_with_overwrite(trained, home):
    (home / "My_Scope.safetensors").write_text("somebody's")
    with pytest.raises(ModelError, match="already saved"):
        sr_plugins.install(trained, "my-scope")
    assert (home / "My_Scope.safetensors").read_text() == "somebody's"
    assert [sr_plugins.install(trained, "my-scope", overwrite=True)] == list(home.iterdir())
    assert sr_plugins.get("my-scope").digest == trained.digest


def test_the_command_trains_reports_and_saves(tmp_path, capsys):
    high, low, file = (str(tmp_path / n) for n in ("high.tif", "low.tif", "new/m.safetensors"))
    tifffile.imwrite(high, add_shot_noise(HIGH))
    tifffile.imwrite(low, make_low_image(HIGH, 3))
    assert cli.main(["train", high, "--name", "scope"]) == 0
    assert "high.tif, bottom strip" in capsys.readouterr().out
    assert measure_test_gain(sr_plugins.get("scope")) > 2
    assert cli.main(["train", high, "--low", low, "-s", "3", "-o", file]) == 0
    assert model_file.read_header(file).scales == (3,)
    for destination in (["-n", "scope"], ["-o", file], ["-o", high, "--overwrite"]):
        assert cli.main(["train", high, *destination]) == 1
    assert capsys.readouterr().err.count("sr-plugins: ") == 3


def test_gray_saved_as_rgb_trains_equally_well():
    gray, low = (
        np.minimum(image, 255).astype(np.uint8)
        for image in (add_shot_noise(HIGH), make_low_image(make_cells(9)))
    )
    gray_result = sr_plugins.train(gray, minutes=10)(low)
    rgb_result = sr_plugins.train(np.dstack([gray] * 3), minutes=10)(np.dstack([low] * 3))[..., 0]
    assert (rgb_result - make_cells(9)).std() < 1.05 * (gray_result - make_cells(9)).std()


def test_mostly_nan_strip_does_not_affect_report():
    stack = np.stack([1.0 * add_shot_noise(make_cells(n, (200, 200))) for n in range(2)])
    stack[1, 162:] = np.nan
    assert sr_plugins.held_out_report(sr_plugins.train(stack)).mean.gain > 0.5


def test_a_round_field_of_view_still_has_a_strip_to_hold_out():
    outside = np.hypot(*np.mgrid[-160:160, -160:160]) > 90
    image = np.where(outside, np.nan, add_shot_noise(make_cells(0, (320, 320))))
    assert sr_plugins.held_out_report(sr_plugins.train(image)).mean.gain > 0.5


@pytest.mark.parametrize("channels", [1, 3])
def test_transparent_pixels_are_neither_learned_nor_scored(channels, tmp_path):
    image = np.dstack([add_shot_noise(HIGH / 2)] * channels + [np.full(HIGH.shape, 255)]).astype(
        np.uint8
    )
    image[171:, :, -1] = image[:41, :51, -1] = 0
    results = []
    for transparent_color in 0, np.random.default_rng(0).integers(256, size=image[..., :-1].shape):
        image[..., :-1] = np.where(image[..., -1:], image[..., :-1], transparent_color)
        Image.fromarray(image).save(path := tmp_path / "cut-out.png")
        upscaler = sr_plugins.train(path, minutes=10)
        Image.fromarray(image[::2, ::2]).save(low_path := tmp_path / "low.png")
        scores = [sr_plugins.evaluate(upscaler, path, low=low).mean for low in (None, low_path)]
        scores += [sr_plugins.held_out_report(upscaler).mean]
        scores += sr_plugins.check(image, upscaler).rows if channels == 3 else []
        assert all(10 < row.psnr < 50 for row in scores)
        results.append((upscaler.digest, [row.psnr for row in scores]))
    assert results[0] == results[1]


@pytest.mark.parametrize("use", [sr_plugins.train, partial(sr_plugins.evaluate, "bicubic")])
def test_masks_and_palettes_are_refused_as_in_upscaling(use):
    with pytest.raises(InputError, match="masked array"):
        use(np.ma.masked_greater(HIGH, 200))
    with pytest.raises(InputError, match="masked array"):
        sr_plugins.check(np.ma.masked_greater(HIGH, 200))
    with pytest.raises(InputError, match="palette"):
        use(Image.fromarray(HIGH.astype(np.uint8)).convert("P"))
