"""`train` on the networks."""

from dataclasses import replace
from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from skimage import data

import sr_plugins
from sr_plugins import cli
from sr_plugins.core import resample
from sr_plugins.scoring.holdout import list_cautions
from sr_plugins.training.network import trainer, tuning


@pytest.fixture(autouse=True)
def limit_steps(monkeypatch):
    """So that the steps end a run, and not the clock."""
    monkeypatch.setattr(tuning, "_MAX_EPOCHS", 70)
    monkeypatch.setattr(tuning, "RECIPE", replace(tuning.RECIPE, batch=4, crop=24))


def has_shipped_weights(upscaler):
    shipped = sr_plugins.get("mcan-t").model.file.arrays
    return all(np.array_equal(x, shipped[name]) for name, x in upscaler.model.file.arrays.items())


@pytest.fixture(scope="module")
def pair():
    high = data.camera()[100:260, 150:310].astype(np.float32)
    return high, resample.bin_pixels(high, 2) + np.random.default_rng(0).normal(0, 12, (80, 80))


def test_a_photograph_network_learns_the_noise_of_an_instrument(pair, tmp_path):
    high, low = pair[0].copy(), pair[1]
    high[:8, :8] = np.nan
    sr_plugins.train(high, low=low, model="mcan-t", minutes=30).save(tmp_path / "a.safetensors")
    mine = sr_plugins.get(tmp_path / "a.safetensors")
    assert mine.scales == (2,)
    assert sr_plugins.held_out_report(mine).mean.gain > 0
    unseen = data.coins()[:128, :128].astype(np.float32)
    noisy = resample.bin_pixels(unseen, 2) + np.random.default_rng(1).normal(0, 12, (64, 64))
    before, after = (sr_plugins.evaluate(up, unseen, low=noisy).mean for up in ("mcan-t", mine))
    assert after.psnr > before.psnr + 1


def test_run_that_scores_worse_returns_initial_weights(pair, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tuning, "_MAX_EPOCHS", 1)
    monkeypatch.setattr(tuning, "RECIPE", replace(tuning.RECIPE, learning_rate=-1.0))
    np.save(tmp_path / "high.npy", pair[0])
    arguments = [str(tmp_path / "high.npy"), "-m", "mcan-t", "--minutes", "30", "--name", "mine"]
    assert cli.main(["train", *arguments]) == 0
    assert "initial weights" in capsys.readouterr().err
    assert has_shipped_weights(sr_plugins.get("mine"))


def test_unsupported_scale_raises(pair):
    with pytest.raises(sr_plugins.SRError, match="train a forest"):
        sr_plugins.train(pair[0], model="mcan-s", scale=5)


def test_neither_a_slow_first_step_nor_no_grad_changes_the_model(pair, monkeypatch):
    monkeypatch.setattr(tuning, "_MAX_EPOCHS", 12)
    usual = sr_plugins.train(pair[0], low=pair[1], model="mcan-t", minutes=30)
    assert not has_shipped_weights(usual)
    assert not any("minutes" in line for line in list_cautions(usual))
    seconds = chain([0], repeat(900))
    clock = SimpleNamespace(monotonic=seconds.__next__, process_time=lambda: 0)
    monkeypatch.setattr(trainer, "time", clock)
    with torch.no_grad():
        slow = sr_plugins.train(pair[0], low=pair[1], model="mcan-t", minutes=30)
    assert slow.digest == usual.digest


def test_timeout_warning_asks_for_more_minutes(pair):
    lines = list_cautions(sr_plugins.train(pair[0], low=pair[1], model="mcan-t", minutes=1e-9))
    assert "The time ran out" in lines[-1]
    assert all("more minutes" in line for line in lines)


@pytest.fixture(scope="module")
def weakened_restore(tmp_path_factory):
    """The path of a `restore` that applies a third of its correction, so a few steps gain."""
    file = sr_plugins.get("restore").model.file
    heads = {name: array / 3 for name, array in file.arrays.items() if name.startswith("head")}
    path = tmp_path_factory.mktemp("models") / "weakened.safetensors"
    replace(file, arrays=file.arrays | heads).write(path)
    return path


@pytest.mark.parametrize(
    ("source", "scale"), [("pairs", 1), ("frames", 2), ("alone", 1), ("alone", 2)]
)
def test_restore_learns_correlated_noise(source, scale, weakened_restore, monkeypatch):
    recipe = replace(
        tuning.RECIPE, optimizer="adam", batch=2, crop=32, learning_rate=2e-3, steps=24
    )
    monkeypatch.setattr(tuning, "RECIPE", recipe)
    rng, size = np.random.default_rng(0), 128 * scale
    truth = gaussian_filter(data.camera()[100:, 100:][:size, :size] * 1.0, 1.5 * scale)
    noise = gaussian_filter(rng.normal(0, 40, (4, 128, 128)), (0, 0.6, 0.6))
    unseen, *frames = resample.bin_pixels(truth, scale) + noise
    images, options = {
        "pairs": (truth, {"low": frames[0]}),
        "frames": (np.stack(frames), {"frame_axis": 0}),
        "alone": (frames, {}),
    }[source]
    tuned = sr_plugins.train(images, model=weakened_restore, scale=scale, minutes=30, **options)
    before, after = (
        sr_plugins.evaluate(model, truth, scale, low=unseen).mean.gain
        for model in (weakened_restore, tuned)
    )
    assert after > before + 1
    assert sr_plugins.held_out_report(tuned).mean.gain > before
