"""Helpers for the tests of files and of the command."""

import numpy as np
import tifffile
from hypothesis import strategies as st

import sr_plugins
from sr_plugins.cli import main

BICUBIC = sr_plugins.get("bicubic")
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a.0-", max_size=3),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.just("a"), values),
    max_leaves=4,
)


def create_mutation(seed):
    """Return a function that truncates bytes, or replaces or removes a few of them."""

    def mutate(data):
        rng = np.random.default_rng(seed)
        start, replacement = (
            rng.integers(len(data)),
            bytes(rng.choice(list(b'09-."<\0x'), 1).tolist()),
        )
        tails = b"", replacement + data[start + 1 :], data[start + rng.integers(1, 9) :]
        return data[:start] + tails[rng.choice(3, p=[0.15, 0.7, 0.15])]

    return mutate


MUTATIONS = st.integers(0, 2**32).map(create_mutation)


def create_noise(shape, dtype="uint16", seed=0):
    maximum = 1 if np.dtype(dtype).kind == "f" else min(np.iinfo(dtype).max, 60_000)
    return (np.random.default_rng(seed).random(shape) * maximum).astype(dtype)


def run_command(*arguments):
    """Return the exit status of `sr-plugins upscale`, with bicubic unless `-m` is given."""
    return main(["upscale", "-m", "bicubic", *map(str, arguments)])


def upscale_file(source, name=None, *flags):
    target = source.with_name(name or f"result-{source.name}")
    assert run_command(source, "-o", target, "-q", *flags) == 0
    return target


def snapshot_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def get_error_line(capsys, source, name=None, *flags):
    """Return the error of a run that must fail and leave the input's directory unchanged."""
    before = snapshot_directory(source.parent)
    capsys.readouterr()
    assert run_command(source, "-o", source.parent / (name or f"result-{source.name}"), *flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert snapshot_directory(source.parent) == before
    return line


def read_picture(path):
    (picture,) = sr_plugins.io.read(path)
    return picture


def write_tiff(path, data, **options):
    """Write without tifffile's own description, as other programs do."""
    tifffile.imwrite(path, data, **{"metadata": None, **options})
