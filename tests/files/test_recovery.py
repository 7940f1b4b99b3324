"""Runs that are stopped or killed, and the runs after them."""

import json
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import zarr
from upscaling import BICUBIC, create_noise, read_picture, run_command, snapshot_directory

import sr_plugins
from sr_plugins.files import batch, destinations
from sr_plugins.files.file_upscaler import FileUpscaler
from sr_plugins.io import limits
from sr_plugins.runtime.atomic import remove_abandoned_drafts, write_atomically

STACK = create_noise((6, 8, 9))


class CountingModel(sr_plugins.Model):
    call_count = 0

    def upscale(self, plane, scale):
        CountingModel.call_count += 1
        return plane.repeat(2, 1).repeat(2, 2)


@pytest.fixture(autouse=True)
def create_streamed_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "LARGE_INPUT", 0)
    monkeypatch.setattr(limits, "LARGE_RESULT", 0)
    zarr.create_array("in/a.zarr", data=STACK, chunks=(1, 8, 9))


def run_until_stopped(upscaler, output, should_stop, suffix=None):
    """Return whether it was stopped. `killed` then holds what kill -9 would have left."""

    def report_progress(done, total):
        if should_stop(done / total):
            # Other threads are still renaming files.
            with suppress(shutil.Error, FileNotFoundError):
                shutil.copytree(output, "killed")
            raise KeyboardInterrupt

    jobs = destinations.plan_jobs([Path("in")], Path(output), suffix).jobs
    try:
        outcomes = list(batch.run(upscaler, jobs, report_progress))
    except KeyboardInterrupt:
        return True
    assert [outcome.message for outcome in outcomes] == [""] * len(jobs)
    return False


@pytest.mark.parametrize("change", [None, "chunks", "input"])
def test_killed_zarr_job_resumes_from_intact_blocks(change):
    upscaler = FileUpscaler(sr_plugins.Upscaler(CountingModel()))
    assert run_until_stopped(upscaler, "out", lambda fraction: fraction >= 0.5)
    expected = STACK
    if change == "chunks":
        for path in Path("killed").glob("*/a.zarr/0/c/*/0/0"):
            path.write_bytes(b"")
    elif change == "input":
        zarr.open("in/a.zarr", mode="r+")[...] = expected = STACK[::-1]
    remove_abandoned_drafts(Path("killed"), ["another.zarr"])
    CountingModel.call_count = 0
    assert not run_until_stopped(upscaler, "killed", lambda _: False)
    assert CountingModel.call_count == 6 if change else CountingModel.call_count <= 3
    result = read_picture("killed/a.zarr").data[...]
    np.testing.assert_array_equal(result, expected.repeat(2, 1).repeat(2, 2))
    assert not list(Path("killed").rglob(".*"))


@pytest.mark.parametrize("suffix", [".ome.zarr", ".ome.tif", ".npy"])
@pytest.mark.parametrize("seed", range(3))
def test_run_stopped_at_random_is_finished_by_the_next(suffix, seed):
    np.save("in/b.npy", STACK[0])
    before, upscaler = snapshot_directory(Path("in")), FileUpscaler(BICUBIC)
    calls, stop_index = count(), np.random.default_rng([seed, len(suffix)]).integers(1, 20)
    assert run_until_stopped(upscaler, "out", lambda _: next(calls) >= stop_index, suffix)
    assert not list(Path("out").glob(".*"))
    assert not run_until_stopped(upscaler, "killed", lambda _: False, suffix)
    assert sorted(path.name for path in Path("killed").iterdir()) == [f"a{suffix}", f"b{suffix}"]
    for directory in ("out", "killed"):
        for path in Path(directory).glob("*"):
            expected = BICUBIC(STACK if path.name[0] == "a" else STACK[0])
            np.testing.assert_array_equal(read_picture(path).data[...], expected)
    assert snapshot_directory(Path("in")) == before


def test_draft_of_a_live_writer_is_kept():
    with write_atomically("a.txt") as temporary_path:
        temporary_path.write_text("whole")
        remove_abandoned_drafts(Path(), ["a.txt"])
    assert Path("a.txt").read_text() == "whole"


BLOCKED_SCRIPT = """
import os, signal, threading
from sr_plugins import cli
from sr_plugins.runtime.atomic import write_atomically

def write_forever():
    with write_atomically("out.tif"):
        os.kill(os.getpid(), signal.SIGTERM)
        threading.Event().wait()

cli.listing.run = lambda _: [(t := threading.Thread(target=write_forever)).start(), t.join()]
cli.main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="SIGTERM cannot be handled")
def test_signal_ends_the_command_while_a_thread_is_blocked():
    command = [sys.executable, "-c", BLOCKED_SCRIPT, "list"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (process.returncode, process.stderr) == (130, "sr-plugins: Interrupted.\n")
    assert [path.name for path in Path().iterdir()] == ["in"]


def test_dry_run_predicts_the_report(capsys):
    for name in ("b.npy", "b_raw.npy", "old/c.npy", ".hidden.npy"):
        Path("in", name).parent.mkdir(exist_ok=True)
        np.save(Path("in", name), STACK[0])
    for name in ("notes.txt", "damaged.png"):
        Path("in", name).write_text("text")
    arguments = "in", "-o", "out", "--exclude", "*_raw.*", "--exclude", "old", "--report", "r.json"

    def run_with_report(*flags):
        assert run_command(*arguments, *flags) == 1
        entries = json.loads(Path("r.json").read_text())["files"]
        assert all(entry["reason"] for entry in entries if not entry["outputs"])
        return {Path(entry["input"]).name: entry["outcome"] for entry in entries}

    others = {"damaged.png": "failed", "notes.txt": "ignored"}
    others |= dict.fromkeys(["b_raw.npy", "old", ".hidden.npy"], "excluded")
    assert run_with_report("--dry-run") == others | {"a.zarr": "planned", "b.npy": "planned"}
    assert f"planned  {Path('in/b.npy')} -> {Path('out/b.npy')}\n" in capsys.readouterr().out
    assert not Path("out").exists()
    assert run_with_report() == others | {"a.zarr": "written", "b.npy": "written"}
    assert run_with_report("--dry-run") == others | {"a.zarr": "skipped", "b.npy": "skipped"}
    assert run_command("in", "-o", "out", "--report", "in/a.zarr/zarr.json", "--overwrite") == 1
    assert "is not a report" in capsys.readouterr().err
