"""The trainer of the shipped `restore`, and its simulated camera."""

import runpy
import signal
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from imagecodecs import imwrite
from skimage import data

import sr_plugins
from sr_plugins.models.loading import create_model
from sr_plugins.samples.simulation.atlas import AtlasBuilder
from sr_plugins.samples.simulation.camera import Camera
from sr_plugins.training.network.trainer import Trainer
from sr_plugins.training.restore.task import CPU_RECIPE, RestoreTask


def create_builder(device):
    torch.manual_seed(0)
    photograph, denoiser = data.astronaut().transpose(2, 0, 1), sr_plugins.get("restore").model
    with torch.device(device):
        return AtlasBuilder([photograph], [[data.cell()[250:500, 300:]]], denoiser, [], 2)


@pytest.fixture(scope="module")
def atlas():
    return create_builder("cpu").build_atlas()


@pytest.mark.parametrize("scale", [1, 2, 3, 4])
def test_the_observed_plane_is_an_aligned_and_unbiased_view_of_the_target(atlas, scale):
    torch.manual_seed(scale)
    samples = Camera(atlas, 32, scale, 200, has_context=False).draw_samples()
    expected = torch.nn.functional.avg_pool2d(samples.target, scale)
    error = samples.observed - expected
    relative_bias = error.mean((1, 2, 3)) / (error.std((1, 2, 3)) + 1e-3)
    assert relative_bias.abs().median() < 0.05
    for shift in (1, 0), (-1, 0), (0, 1), (0, -1):
        shifted = samples.observed - expected.roll(shift, (2, 3))
        assert (shifted.std((1, 2, 3)) > error.std((1, 2, 3))).float().mean() > 0.8


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_training_repairs_damaged_weights(device, photograph):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    recipe = replace(CPU_RECIPE, optimizer="adam", batch=8, crop=32, steps=48, learning_rate=1e-3)
    shipped = sr_plugins.get("restore").model
    architecture, arrays = shipped.architecture, shipped.file.arrays
    arrays = arrays | {"head_x2.weight": np.zeros_like(arrays["head_x2.weight"])}  # now bicubic
    task = RestoreTask(architecture, create_builder(device), recipe)
    trainer = Trainer(arrays, task, minutes=60, device=device)
    assert np.isfinite(list(trainer.run())).mean() > 0.8
    model = create_model(architecture.create_file(trainer.get_arrays()))
    assert sr_plugins.evaluate(sr_plugins.Upscaler(model), photograph[..., 1], 2).mean.gain > 0.05


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    thread_count = torch.get_num_threads()

    def run(arguments):
        arguments += " -o out.safetensors --minutes 5 --steps 2 --batch 2 --crop 32"
        monkeypatch.setattr(sys, "argv", ["train", *arguments.split()])
        runpy.run_module("sr_plugins.training.restore", run_name="__main__")
        return sr_plugins.get("out.safetensors")

    yield run
    torch.set_num_threads(thread_count)


def test_volumes_train_the_depth_network_alone(run_command):
    np.save("stack.npy", np.random.default_rng(0).poisson(9, (20, 32, 32)))
    trained = run_command("--volumes stack.npy").model.file.arrays
    for name, array in sr_plugins.get("restore").model.file.arrays.items():
        assert np.array_equal(trained[name], array) != name.startswith("depth_")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--volumes plane.npy", "at least 20×32×32"),
        ("--volumes plane.npy --photographs plane.npy", "takes no --photographs"),
        ("--micrographs plane.npy", "needs --photographs"),
    ],
)
def test_the_command_names_unusable_data(run_command, arguments, message):
    np.save("plane.npy", data.camera()[:40, :40])
    with pytest.raises(SystemExit, match=message):
        run_command(arguments)


def test_the_command_resumes_from_the_shipped_weights(run_command, photograph):
    imwrite("photograph.png", photograph)
    imwrite("cell.png", data.cell()[250:500, 300:])
    trained = run_command("--photographs photograph.png --micrographs cell.png")
    shipped = sr_plugins.get("restore")
    *history, latest = trained.model.file.header.training
    assert (tuple(history), latest["steps"]) == (shipped.model.file.header.training, 2)
    assert trained.digest != shipped.digest
    assert np.abs(trained(photograph) - 1.0 * shipped(photograph)).mean() < 1
