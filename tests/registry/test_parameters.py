"""A plugin's parameters, scales and version, in `get`, the command and records."""

from importlib.metadata import Distribution
from textwrap import dedent

import numpy as np
import pytest
from upscaling import create_noise, run_command

import sr_plugins
from sr_plugins import io, registry
from sr_plugins.cli import main

SOURCE = """
    import sr_plugins
    from sr_plugins.registry import Parameter

    def upscale(image, scale=2, blend=0.0):
        result = image.repeat(scale, 0).repeat(scale, 1)
        result[1::scale] += blend * (result[1::scale, ::-1] - result[1::scale])
        return result

    upscale.scales = (2, 5)

    class Blend(sr_plugins.Model):
        def __init__(self, blend):
            self.blend = blend

        def upscale(self, plane, scale):
            return upscale(plane[0], scale, self.blend)[None]

    @sr_plugins.hookimpl
    def sr_upscalers():
        parameters = (Parameter("blend", 0.0, "Of the mirror image.", 0, 1),)
        return [sr_plugins.UpscalerInfo("hooked", "Blends.", (2,), Blend, parameters=parameters)]
"""


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    (tmp_path / "blending.py").write_text(dedent(SOURCE))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)

    def install(version):
        (directory := tmp_path / f"blending-{version}.dist-info").mkdir()
        (directory / "METADATA").write_text(f"Name: blending\nVersion: {version}\n")
        (directory / "entry_points.txt").write_text(
            "[sr_plugins]\nblending = blending\n[sr_plugins.upscalers]\nplain = blending:upscale\n"
        )
        points = list(Distribution.at(directory).entry_points)
        monkeypatch.setattr(registry.plugins, "_list_entry_points", lambda: points)
        registry.plugins._load_entry_point.cache_clear()

    install("1.0")
    return install


@pytest.mark.parametrize(("name", "scales"), [("hooked", (2,)), ("plain", (2, 5))])
def test_parameters_and_version_decide_a_result(install_plugin, capsys, name, scales):
    np.save("a.npy", image := create_noise((8, 9)))
    arguments = "a.npy", "-o", "b.npy", "-m", name, "-p"
    assert run_command(*arguments, "blend=0.5") == 0
    record, result = io.read_record("b.npy"), np.load("b.npy")
    assert (record.plugin, record.parameters) == ("blending 1.0", {"blend": 0.5})
    np.testing.assert_array_equal(
        eval(record.call, {"sr_plugins": sr_plugins, "image": image}), result
    )
    assert not np.array_equal(sr_plugins.get(name)(image), result)
    np.testing.assert_array_equal(sr_plugins.upscale(image, None, name, blend=0.5), result)
    assert sr_plugins.get(name).scales == registry.get_info(name).scales == scales
    assert run_command(*arguments, "blend=0.5") == 0
    assert run_command(*arguments, "blend=0.25") == 1
    install_plugin("1.1")
    assert run_command(*arguments, "blend=0.5") == 1
    assert capsys.readouterr().err.count("from another input, model or setting") == 2
    assert main(["info", name]) == 0
    assert "blend=0.0" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("hooked", {"blend": 2}, "a number from 0 up to 1, not 2"),
        ("plain", {"blend": "a"}, "blend must be a number"),
        ("hooked", {"blnd": 1}, "no parameter 'blnd'. It has blend"),
        ("bicubic", {"blend": 1}, "It has none"),
    ],
)
def test_invalid_parameter_is_named(install_plugin, name, values, message):
    with pytest.raises(sr_plugins.SRError, match=message):
        sr_plugins.get(name, **values)
