import json
import os
import pickle
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

import sr_plugins
from sr_plugins import cli, registry
from sr_plugins.models.bicubic import Bicubic

BUILT_IN = [info for info in sr_plugins.list_upscalers() if info.provider == "sr-plugins"]


def run_python(script, **environment):
    command = [sys.executable, "-c", dedent(script)]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def write_distribution(directory, name, group, source):
    """Write an installed distribution with one entry point."""
    (directory / f"{name}.py").write_text(dedent(source))
    (info := directory / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    target = name if group == "sr_plugins" else f"{name}:upscale"
    (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")


@pytest.fixture
def site(tmp_path):
    good = """
        import sr_plugins
        class Nearest(sr_plugins.Model):
            def upscale(self, plane, scale):
                return plane.repeat(scale, 1).repeat(scale, 2)
        @sr_plugins.hookimpl
        def sr_upscalers():
            names = "Blocks", "MCAN"
            return [sr_plugins.UpscalerInfo(name, "Blocks.", (2,), Nearest) for name in names]
    """
    write_distribution(tmp_path, "good", "sr_plugins", good)
    write_distribution(tmp_path, "broken", "sr_plugins", "import a_module_that_is_missing")
    plain = "def upscale(image, scale=2): return image.repeat(scale, 0).repeat(scale, 1)"
    write_distribution(tmp_path, "plain", "sr_plugins.upscalers", plain)
    return str(tmp_path)


@pytest.mark.parametrize("info", BUILT_IN, ids=lambda info: info.name)
def test_each_built_in_is_as_listed_and_has_an_entry_point(info, photograph):
    up = sr_plugins.get(info.name.upper().replace("-", "_"))
    assert (up.name, up.scales) == (info.name, info.scales)
    function = entry_points(group="sr_plugins.upscalers")[info.name].load()
    image = photograph[:24, :24]
    np.testing.assert_array_equal(function(image, 1.5, dtype="f4"), up(image, 1.5, dtype="f4"))
    np.testing.assert_array_equal(function(image), up(image))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(function))(image, scale=3), up(image, 3)
    )


def test_importing_and_listing_load_no_heavy_library():
    script = """
        import sys, sr_plugins, sr_plugins.cli
        sr_plugins.list_upscalers(), sr_plugins.hookimpl, sr_plugins.Model
        print(*{"torch", "sklearn", "numba", "dask", "qtpy", "scipy"} & set(sys.modules))
    """
    assert run_python(script).strip() == ""


def test_everything_runs_without_torch_and_says_what_needs_it():
    script = """
        import sys, numpy, sr_plugins
        sys.modules["torch"] = None
        print(sr_plugins.get("mcan-m")(numpy.eye(5)).shape)
        try:
            sr_plugins.get("mcan-m", device="cuda")
        except ImportError as error:
            print(error)
    """
    shape, message = run_python(script).splitlines()
    assert shape == "(10, 10)"
    assert "[torch] extra" in message


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mcan-robsut", "Did you mean 'mcan-robust'"),
        ("esrgan", "The names are .*bicubic"),
        ("", "no upscaler named"),
        ("missing.safetensors", "no model file at missing.safetensors"),
        (Path("some/directory"), "no model file"),
        (3, "name or path"),
    ],
)
def test_an_unknown_name(name, message):
    with pytest.raises(sr_plugins.SRError, match=message):
        sr_plugins.get(name)


def test_plugins_are_found_and_a_broken_one_breaks_nothing(site):
    script = """
        import json, numpy, sr_plugins
        image = numpy.arange(12, dtype="u2").reshape(2, 2, 3) * 99
        results = [sr_plugins.get(name)(image).tolist() for name in ("blocks", "plain")]
        providers = {info.name: info.provider for info in sr_plugins.list_upscalers()}
        print(json.dumps([results, providers, sr_plugins.registry.problems()]))
    """
    results, providers, problems = json.loads(run_python(script, PYTHONPATH=site))
    expected = (np.arange(12).reshape(2, 2, 3) * 99).repeat(2, 0).repeat(2, 1)
    np.testing.assert_array_equal(results, [expected, expected])
    assert [providers[name] for name in ("Blocks", "plain", "mcan")] == [
        "good",
        "plain",
        "sr-plugins",
    ]
    broken, taken = problems
    assert "broken" in broken
    assert "a_module_that_is_missing" in broken
    assert "'MCAN' from good" in taken


@pytest.mark.parametrize(("disable", "remaining"), [("1", ""), ("good, broken", "plain")])
def test_plugins_can_be_disabled(site, disable, remaining):
    script = """
        import sr_plugins as sr
        print(*{info.provider for info in sr.list_upscalers()} - {"sr-plugins"})
        assert not sr.registry.problems()
    """
    assert run_python(script, PYTHONPATH=site, SR_PLUGINS_DISABLE=disable).strip() == remaining


def test_register(monkeypatch):
    monkeypatch.setattr("sr_plugins.registry.catalogue._registered", [])
    sr_plugins.register(sr_plugins.UpscalerInfo("mine", "Mine.", (2,), Bicubic))
    sr_plugins.register(sr_plugins.UpscalerInfo("failing", "Fails.", (2,), lambda: 1 / 0))
    assert sr_plugins.get("Mine")(np.eye(3)).shape == (6, 6)
    with pytest.raises(sr_plugins.SRError, match=r"'failing'.*ZeroDivisionError"):
        sr_plugins.get("failing")
    with pytest.raises(sr_plugins.SRError, match="taken by sr-plugins"):
        sr_plugins.register(sr_plugins.UpscalerInfo("MCAN_M", "Mine.", (2,), Bicubic))


def test_the_user_directory(home, capsys):
    tiny = sr_plugins.get("mcan-t")
    for name in "My_Scope", "mcan-s":
        tiny.save(home / f"{name}.safetensors")
    (home / "truncated.safetensors").write_bytes(b"truncated")
    assert sr_plugins.get("my-scope").digest == tiny.digest != sr_plugins.get("mcan-s").digest
    taken, truncated = registry.problems()
    assert "'mcan-s'" in taken
    assert "truncated.safetensors is damaged" in truncated
    assert cli.main(["list"]) == 0
    listed = capsys.readouterr()
    assert all(name in listed.out for name in ["My_Scope", *(info.name for info in BUILT_IN)])
    assert "truncated.safetensors" in listed.err
