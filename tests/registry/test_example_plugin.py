"""The plugin in examples/, installed by pip as its users would."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image


@pytest.fixture
def run_python(example_plugin):
    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(example_plugin)}
        process = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True)
        assert process.returncode == 0, process.stderr.decode()
        return process.stdout.decode()

    return run


def test_it_is_listed_and_conforms(run_python):
    assert "sr-lanczos" in run_python("-m", "sr_plugins", "list")
    run_python("-c", "import sr_plugins; sr_plugins.testing.check_upscaler('lanczos')")


def test_the_command_tiles_a_16_bit_stack_with_it(run_python, photograph, tmp_path):
    stack = np.tile(photograph.transpose(2, 0, 1)[:2], (1, 5, 5)).astype(np.uint16) * 99 + 9000
    np.save(tmp_path / "a.npy", stack)
    output = tmp_path / "b.tif"
    run_python(
        "-m", "sr_plugins", "upscale", tmp_path / "a.npy", "-o", output, "--model", "lanczos"
    )
    actual = tifffile.imread(output)
    assert actual.dtype == np.uint16
    for plane, result in zip(stack, actual, strict=True):
        expected = Image.fromarray(plane.astype("f4")).resize(
            (1440, 1200), Image.Resampling.LANCZOS
        )
        np.testing.assert_allclose(result, expected, atol=0.51)
