"""`info`, `install` and `uninstall`, and how `train` saves its model."""

import errno
from pathlib import Path

import pytest
import tifffile
import yaml
from skimage import data
from upscaling import create_noise, upscale_file

import sr_plugins
from sr_plugins.cli import main

TINY = sr_plugins.get("mcan-t")


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_image(name, image, pixel_size, **metadata):
    metadata |= {"PhysicalSizeX": pixel_size, "PhysicalSizeY": pixel_size}
    tifffile.imwrite(name, image, metadata=metadata)
    return Path(name)


def test_install_and_uninstall(home, capsys):
    TINY.save("my scope.v2.safetensors")
    assert main(["install", "my scope.v2.safetensors"]) == 0
    assert sr_plugins.install("my scope.v2.safetensors", "other") == home / "other.safetensors"
    assert sr_plugins.get("my-scope-v2").digest == sr_plugins.get("other").digest == TINY.digest
    for arguments, message in [
        (["install", "my scope.v2.safetensors"], "already saved"),
        (["install", "my scope.v2.safetensors", "--name", "mcan"], "taken by sr-plugins"),
        (["install", "missing.onnx"], "no model file"),
        (["uninstall", "restore"], "comes from sr-plugins"),
        (["uninstall", "othr"], "Did you mean 'other'"),
    ]:
        assert main(arguments) == 1
        assert message in capsys.readouterr().err
    assert main(["uninstall", "My_Scope_v2"]) == 0
    assert [path.name for path in home.iterdir()] == ["other.safetensors"]


def test_info_shows_a_result_and_what_to_cite(capsys):
    channels = {"axes": "CYX", "Channel": {"Name": ["DAPI", "\x9b2J"]}}
    source = write_image("a.ome.tif", create_noise((2, 8, 9)), 0.3, **channels)
    result = upscale_file(source, None, "-m", "mcan-t", "-s", 3, "--strength", 0.5)
    assert main(["info", "missing.tif", str(result), "mcan-t"]) == 1
    output = " ".join(capsys.readouterr().out.split())
    citation = yaml.safe_load((Path(__file__).parents[2] / "CITATION.cff").read_text())
    for expected in (
        "Axes: CYX Shape: 2 × 24 × 27 Type: uint16 Y step: 0.1 µm",
        r"Channels: DAPI, \x9b2J",
        f"Images were enlarged by a factor of 3 with sr-plugins {sr_plugins.__version__}, using "
        f"the model mcan-t (SHA-256 {TINY.digest[:12]}), at strength 0.5",
        citation["title"],
        "Scales: 2, 3, 4",
    ):
        assert expected in output
    assert output.count("Cite: Ma et al.") == 2


def test_check_reports_another_pixel_size_than_the_training_one(capsys):
    write_image("a.ome.tif", data.camera()[100:260, 150:310], 0.1)
    write_image("b.ome.tif", data.camera()[100:164, 150:214], 0.25)
    assert main(["train", "a.ome.tif", "-n", "scope", "-m", "forest-rf", "--minutes", "0.1"]) == 0
    assert main(["info", "scope"]) == 0
    assert "Pixel size: 0.1 µm" in " ".join(capsys.readouterr().out.split())
    assert main(["check", "a.ome.tif", "b.ome.tif", "-m", "scope"]) == 0
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "trained at" in line)
    assert line == "scope was trained at a pixel size of 0.1 µm, but this image has 0.25 µm."


def test_concurrent_training_loses_no_model(monkeypatch, capsys):
    other = sr_plugins.get("mcan-s")

    def train_while_overtaken(*arguments, **keywords):
        sr_plugins.install(other, "scope")
        return sr_plugins.get("mcan-t")

    monkeypatch.setattr("sr_plugins.training.api.train", train_while_overtaken)
    assert main(["train", "a.tif", "--name", "scope"]) == 1
    assert "this model is scope-2.safetensors" in capsys.readouterr().err
    assert [sr_plugins.get(n).digest for n in ("scope", "scope-2")] == [other.digest, TINY.digest]


@pytest.mark.parametrize("destination", [["--name", "scope"], ["-o", "scope.safetensors"]])
def test_read_only_directory_is_found_before_any_image_is_read(monkeypatch, capsys, destination):
    def refuse_write(*arguments, **keywords):  # permissions do not bind root
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("os.mkdir", refuse_write)
    assert main(["train", "missing.tif", *destination]) == 1
    assert "is not writable (Read-only file system)" in capsys.readouterr().err
