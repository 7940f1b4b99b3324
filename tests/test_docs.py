"""The manual's Python and shell examples run, and its links resolve."""

import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from skimage import data
from skimage.measure import block_reduce

import sr_plugins
from sr_plugins.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
OUTPUT_OPTIONS = "-o", "--output", "--report"
IMAGE_SUFFIXES = ".png", ".jpg", ".tif", ".zarr", ".npy"
TRAINING_MINUTES = "0.1"


def find_examples(page, language):
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def parametrize_pages(language):
    pages = [page for page in PAGES if find_examples(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def parse_commands(page):
    """Yield each shell command's arguments, without leading variable assignments."""
    for line in "".join(find_examples(page, "sh")).replace("\\\n", " ").splitlines():
        if arguments := shlex.split(re.sub(r"^(\w+=\S* +)+", "", line), comments=True):
            yield arguments


def get_option(arguments, name, default):
    return arguments[arguments.index(name) + 1] if name in arguments else default


def write_image(path, bin_factor):
    image = block_reduce(data.camera()[40:328, 120:408], bin_factor, np.mean).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    sr_plugins.io.write(path, [sr_plugins.io.Picture(image, "YX")])


def create_inputs(arguments):
    """Create each file or directory that the command reads and no earlier command wrote."""
    for option, argument in pairwise(arguments):
        path = Path(argument)
        if option in OUTPUT_OPTIONS or path.exists() or "*" in argument:
            continue
        bin_factor = int(get_option(arguments, "--scale", 2)) if option == "--low" else 1
        if argument.endswith("/"):
            write_image(path / "image.tif", bin_factor)
        elif path.suffix in IMAGE_SUFFIXES:
            write_image(path, bin_factor)
        elif path.suffix == ".safetensors":
            sr_plugins.get("mcan-t").save(path)


def run_command(arguments):
    """Run `sr-plugins` in the working directory, on this machine's CPU, with short training."""
    arguments = [argument.lstrip("/") for argument in arguments]
    overrides = {"--device": "cpu"} if "--device" in arguments else {}
    if arguments[0] == "train":
        overrides["--minutes"] = TRAINING_MINUTES
    with ExitStack() as stack:
        if "--scheduler" in arguments:
            from distributed import LocalCluster

            cluster = LocalCluster(
                n_workers=1,
                processes=False,
                protocol="tcp",
                host="127.0.0.1",
                dashboard_address=None,
            )
            overrides["--scheduler"] = stack.enter_context(cluster).scheduler_address
        for option, value in overrides.items():
            if option not in arguments:
                arguments += [option, value]
            arguments[arguments.index(option) + 1] = value
        create_inputs(arguments)
        assert main(arguments) == 0, arguments
    for option in OUTPUT_OPTIONS:
        if option in arguments and "--dry-run" not in arguments:
            assert Path(get_option(arguments, option, None)).exists(), arguments


def assert_script_has_options(arguments):
    """Benchmarks and trainers need data sets and hours, so only their options are checked."""
    usage = subprocess.run(
        [sys.executable, *arguments, "--help"], cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout
    options = {argument for argument in arguments if argument.startswith("--")}
    assert options <= set(re.findall(r"--[\w-]+", usage)), arguments


def assert_extras_exist(command):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for extras in re.findall(r"(?:\[|--extra )([\w,]+)", command):
        assert set(extras.split(",")) <= set(project["optional-dependencies"]), command


@parametrize_pages("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in find_examples(page, "python"):
        exec(compile(example, str(page), "exec"), namespace)


@parametrize_pages("sh")
def test_shell_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in parse_commands(page):
        match command:
            case ["sr-plugins", *arguments]:
                run_command(arguments)
            case ["python", *arguments] | ["xvfb-run", "-a", "python", *arguments]:
                assert_script_has_options(arguments)
            # .ci/run installs the package and starts napari.
            case ["pip", "install", *_] | ["python3", "-m", "venv", *_] | [".uv/bin/uv", *_]:
                assert_extras_exist(" ".join(command))
            case _:
                assert command == ["napari"], f"No test runs this command: {command}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
