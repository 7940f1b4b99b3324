import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from skimage import data

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def silence_compilation(monkeypatch):
    """Keep the command's output independent of which kernels earlier tests have compiled."""
    monkeypatch.setattr(
        "sr_plugins.runtime.compilation.on_first_compilation", lambda _: nullcontext()
    )


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Return an empty user directory, which isolates the test from the user's own models."""
    directory = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("SR_PLUGINS_HOME", str(directory))
    return directory


@pytest.fixture(scope="session")
def photograph():
    image = np.ascontiguousarray(data.astronaut()[40:160, 150:294])
    image.flags.writeable = False
    return image


@pytest.fixture(scope="session")
def example_plugin(tmp_path_factory):
    """Install examples/sr-lanczos with pip, and return its site directory."""
    site_directory = tmp_path_factory.mktemp("site")
    source = Path(__file__).parents[1] / "examples/sr-lanczos"
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, "--target", site_directory, source],
        check=True,
    )
    return site_directory
