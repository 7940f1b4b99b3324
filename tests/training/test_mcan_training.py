import runpy
import signal
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from imagecodecs import imwrite
from skimage import data

import sr_plugins
from sr_plugins.core import model_file, resample
from sr_plugins.errors import InputError
from sr_plugins.models.mcan import MCAN, VARIANTS
from sr_plugins.samples import degradation
from sr_plugins.training.mcan import initialization
from sr_plugins.training.mcan.batches import McanTask
from sr_plugins.training.mcan.facades import render_facades
from sr_plugins.training.mcan.recipes import RECIPES
from sr_plugins.training.network.trainer import DivergedError, Trainer

ASTRONAUT = data.astronaut().transpose(2, 0, 1)


def create_task(recipe="quick", photographs=(ASTRONAUT,), micrographs=(), **settings):
    recipe = replace(RECIPES[recipe], **settings)
    return McanTask(VARIANTS["mcan-t"], photographs, micrographs, recipe)


def create_trainer(recipe="quick", device="cpu", **settings):
    torch.manual_seed(0)
    network = MCAN("mcan-t")
    initialization.initialize_near_identity(network)
    task = create_task(recipe, micrographs=[data.camera()], batch=4, crop=16, **settings)
    options = {"device": device, "learning_rate_gains": initialization.GAINS}
    return Trainer(network.get_arrays(), task, minutes=60, **options)


def draw_batch(task, scale, seed):
    return task.draw_batch(VARIANTS["mcan-t"].get_graph(scale), np.random.default_rng(seed))


def load_shipped(name):
    return MCAN(name).load_arrays(sr_plugins.get(name).model.file.arrays)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    imwrite(tmp_path / "photos" / "a.png", data.astronaut()[:128, :128])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    thread_count = torch.get_num_threads()

    def run(*arguments):
        output = tmp_path / "out.safetensors"
        fixed = ["--photographs", str(tmp_path / "photos"), "-o", str(output), "--crop", "16"]
        monkeypatch.setattr(sys, "argv", ["train", *fixed, *arguments])
        runpy.run_module("sr_plugins.training.mcan", run_name="__main__")
        return output

    yield run
    torch.set_num_threads(thread_count)


@pytest.mark.parametrize("recipe", ["quick", "robust", "paper"])
def test_each_recipe_lowers_the_error(recipe):
    trainer = create_trainer(recipe, steps=45)
    low, high = map(torch.from_numpy, draw_batch(trainer.task, 2, 99))
    before = (MCAN("mcan-t").load_arrays(trainer.get_arrays())(low) - high).abs().mean()
    assert len(list(trainer.run())) == 45
    assert (
        MCAN("mcan-t").load_arrays(trainer.get_arrays())(low) - high
    ).abs().mean() < 0.9 * before


@pytest.mark.parametrize("recipe", ["quick", "paper"])
@pytest.mark.parametrize("device", ["cpu:0", "cuda"])
def test_pytorch_devices_follow_the_cpu_kernels(recipe, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    actual, expected = (list(create_trainer(recipe, d, steps=21).run()) for d in (device, "cpu"))
    np.testing.assert_allclose(actual, expected, rtol=0.05)


def test_an_interrupted_run_resumes_as_if_it_had_not_stopped(tmp_path):
    first, second = create_trainer(steps=9), create_trainer(steps=9)
    list(islice(first.run(), 4))
    first.save_state(tmp_path / "state", {})
    second.load_state(tmp_path / "state", {})
    assert list(second.run()) == list(first.run())
    np.testing.assert_equal(second.get_arrays(), first.get_arrays())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_crops_drawn_ahead_by_another_process_are_the_same():
    inline, prefetched = create_trainer(steps=4), create_trainer(steps=4)
    prefetched.task.worker_count = 1
    assert list(prefetched.run()) == list(inline.run())


def test_the_time_budget_ends_a_run():
    run = create_trainer()
    run.minutes = 1e-9
    assert len(list(run.run())) == 1


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_clean_crops_are_aligned_pairs_with_gray_ones_among_them(scale):
    low, high = draw_batch(create_task(batch=40), scale, 0)
    inner = np.s_[..., 2:-2, 2:-2]
    assert np.abs(resample.downsample_bicubic(high, scale) - low)[inner].mean() < 0.5 / 255
    assert 0 < (np.ptp(high, axis=1).max((1, 2)) == 0).sum() < 20


@pytest.mark.parametrize("wider", ["mcan-s", "mcan-m", "mcan"])
def test_a_wider_network_starts_where_the_narrower_one_stands(wider):
    network, trained, image = MCAN(wider), load_shipped("mcan-s"), torch.rand(1, 3, 12, 12)
    initialization.widen_network(network, trained)
    for scale in 2, 3, 4:
        torch.testing.assert_close(network(image, scale), trained(image, scale), atol=1e-4, rtol=0)


def test_the_paper_s_schedule_halves_twice():
    paper = RECIPES["paper"]
    rates = [paper.get_learning_rate(step, step / paper.steps) for step in (1, 400_001, 1_199_999)]
    assert rates == [2e-4, 1e-4, 5e-5]


def test_the_command_resumes_from_the_shipped_weights(command, photograph):
    output = command("mcan-t", "--minutes", "5", "--steps", "2", "--seed", "7")
    old, new = sr_plugins.get("mcan-t"), sr_plugins.get(output)
    *history, latest = model_file.read_header(output).training
    assert tuple(history) == old.model.file.header.training
    assert (latest["steps"], latest["seed"]) == (2, 7)
    assert new.digest != old.digest
    assert np.abs(new(photograph) - 1.0 * old(photograph)).mean() < 1
    assert not output.with_suffix(".state").exists()


def test_mcan_fast_can_start_from_mcan(command, photograph):
    output = command("mcan-fast", "--start", "mcan", "--minutes", "5", "--steps", "1")
    assert sr_plugins.evaluate(output, photograph).mean.gain > 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--crop 20", "multiple of 8"),
        ("--start mcan-m", "no wider"),
        ("--start mcan-x", "Cannot start from mcan-x"),
        ("--start forest.safetensors", "of the architecture 'mcan'"),
        ("--device gpu", "cannot use the device 'gpu'"),
        ("--micrographs nowhere", "nowhere"),
        ("--photographs photos nowhere", "nowhere"),
        ("--photographs deep.png", "deep.png is not an 8-bit photograph"),
        ("--photographs cut-out.png", "cut-out.png has transparent"),
        ("--micrographs holed.npy", "holed.npy has transparent or missing"),
        ("--micrographs small.png", "need micrographs of at least"),
        ("-o a.state", "cannot be a model file"),
        ("-o forest.safetensors", "already"),
        ("--minutes nan", "not a number from 0.001 up"),
        ("--minutes -1", "not a number from 0.001 up"),
        ("--steps 0", "not a number from 1 up"),
        ("--step-size -1", "not a number from 0 to 1"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(command, tmp_path, capsys, arguments, message):
    gray = data.camera()[:128, :128]
    imwrite("small.png", gray[:40])
    imwrite("deep.png", gray * np.uint16(257))
    imwrite("cut-out.png", np.dstack([gray] * 3 + [np.tri(128, dtype=np.uint8)]))
    np.save("holed.npy", np.where(np.eye(128), np.nan, gray))
    sr_plugins.get("forest-rf").save("forest.safetensors")
    before = set(tmp_path.iterdir())
    with pytest.raises(SystemExit) as stop:
        command("mcan-t", "--minutes", "1", "--steps", "1", *arguments.split())
    assert message in f"{stop.value} {capsys.readouterr().err}"
    assert set(tmp_path.iterdir()) == before


def test_directories_are_read_as_people_keep_them(command):
    Path("photos/Thumbs.db").write_text("no image")
    Path("photos/more").mkdir()
    imwrite("photos/more/gray.tif", data.camera()[:128, :128])
    output = command("mcan-t", "--minutes", "1", "--steps", "1", "--micrographs", "photos")
    assert model_file.read_header(output).training[-1]["steps"] == 1


def test_only_the_same_run_resumes_from_a_state(command, monkeypatch):
    run = "mcan-t", "--minutes", "5", "--steps", "3", "--batch", "4"
    with monkeypatch.context() as patch:
        patch.setattr(signal, "signal", lambda number, handle: handle(number, None))
        with pytest.raises(SystemExit, match="Stopped"):
            command(*run)
    for change, previous in [
        ("--batch=8", "batch 4"),
        ("--start=nothing", "start"),
        ("--seed=1", "seed"),
    ]:
        with pytest.raises(SystemExit, match=f"another run, with {previous}"):
            command(*run, change)
    resumed = model_file.read_model_file(command(*run))
    assert resumed.digest() == model_file.read_model_file(command(*run, "--overwrite")).digest()
    Path("out.state").write_text("cut short")
    with pytest.raises(SystemExit, match=r"out\.state is damaged"):
        command(*run, "--overwrite")


def test_facades_replace_their_fraction_of_the_photographs():
    facades = render_facades([ASTRONAUT], 3, 0, torch.device("cpu"))
    assert [facade.shape for facade in facades] == [(3, 256, 256)] * 3
    recipe = replace(RECIPES["quick"], facades=0.3, batch=200)
    task = McanTask(VARIANTS["mcan-t"], [np.zeros_like(ASTRONAUT)], [], recipe, facades)
    has_detail = draw_batch(task, 2, 0)[1].std((2, 3)).max(1) > 1e-4
    assert has_detail.mean() == pytest.approx(0.3, abs=0.1)


def test_images_too_small_for_a_crop_are_left_out():
    small, flat = ASTRONAUT[:, :100], np.full((3, 128, 128), 200, np.uint8)
    _, high = draw_batch(create_task(photographs=[small, flat]), 4, 0)
    assert np.ptp(high, axis=(2, 3)).max() < 1e-4
    with pytest.raises(InputError, match="at least 128×128"):
        create_task(photographs=[small])


def test_robust_pairs_agree_in_their_local_means_despite_the_noise():
    flat, rng = np.full((1, 256, 256), 0.5, np.float32), np.random.default_rng(0)
    pairs = [degradation.degrade(flat, 2, rng) for _ in range(10)]
    low, high = max(pairs, key=lambda pair: pair[0].std())
    actual, expected = resample.bin_pixels(low, 32), resample.bin_pixels(high, 64)
    assert high.std() < 0.15 * low.std()
    assert (actual - expected).std() < 0.4 * actual.std()


def test_a_batch_that_overflows_is_skipped_but_not_many_in_a_row(monkeypatch):
    trainer = create_trainer(steps=40)
    steps, draw = trainer.run(), trainer.task.draw_batch
    list(islice(steps, 3))
    before = trainer.get_arrays()
    with monkeypatch.context() as patch:
        patch.setattr(trainer.task, "draw_batch", lambda *given: [1e6 * x for x in draw(*given)])
        assert list(islice(steps, 3)) == [np.inf] * 3
    np.testing.assert_equal(trainer.get_arrays(), before)
    assert np.isfinite(list(islice(steps, 9))).all()
    monkeypatch.setattr(trainer.task, "draw_batch", lambda *given: [1e6 * x for x in draw(*given)])
    with pytest.raises(DivergedError, match="step 28"):
        list(steps)
