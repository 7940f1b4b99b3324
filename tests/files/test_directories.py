"""Many inputs: where results go, what is never overwritten, and going on after a failure."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest
import zarr
from PIL import Image
from upscaling import BICUBIC, create_noise, run_command, snapshot_directory

from sr_plugins import io
from sr_plugins.files import batch, destinations
from sr_plugins.files.file_upscaler import FileUpscaler


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_images(*names):
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(create_noise((6, 8), "uint8", seed)).save(name)


def list_files(directory):
    return sorted(
        p.relative_to(directory).as_posix() for p in Path(directory).rglob("*") if p.is_file()
    )


def is_result(target, source):
    result, image = (np.asarray(io.read(Path(name))[0].data) for name in (target, source))
    return np.array_equal(result, BICUBIC(image))


def test_directory_structure_is_kept(capsys):
    create_images("in/a.png", "in/deep/er/b.TIF", "in/c.bmp", "in/.hidden/d.png", "in/._a.png")
    Path("in/notes.txt").write_text("not an image")
    assert run_command("in", "-o", "out") == 0
    assert list_files("out") == ["a.png", "c.png", "deep/er/b.TIF"]
    assert is_result("out/deep/er/b.TIF", "in/deep/er/b.TIF")
    assert "1 ignored as not images, such as notes.txt" in capsys.readouterr().err


def test_zarr_in_a_directory_is_one_image():
    zarr.create_array("in/cells", data=create_noise((6, 8)))
    assert io.find([Path("in")]) == [Path("in/cells")]
    assert run_command("in", "-o", "out") == 0
    assert is_result("out/cells.ome.zarr", "in/cells")


def test_inputs_with_equal_names_get_distinct_results():
    create_images("x/a.png", "y/a.png", "y/b.png", "y/b.tif", "y/b.bmp")
    assert run_command("x/a.png", "y", "y/a.png", "-o", "out", "--format", "TIFF") == 0
    pairs = {"x/a.tif": "x/a.png", "y/a.tif": "y/a.png", "y/b.tif": "y/b.tif"}
    pairs |= {"y/b.png.tif": "y/b.png", "y/b.bmp.tif": "y/b.bmp"}
    assert list_files("out") == sorted(pairs)
    assert all(is_result(f"out/{target}", source) for target, source in pairs.items())


def test_a_name_that_still_collides_fails_rather_than_overwrites(capsys):
    create_images("in/a.bmp", "in/a.png", "in/a.png.tif")
    assert run_command("in", "-o", "out", "--format", "tif", "--overwrite") == 1
    assert "Another input's result" in capsys.readouterr().err
    assert is_result("out/a.png.tif", "in/a.png")


def test_invalid_files_are_reported_and_the_run_continues(capsys):
    create_images("in/a.png", "in/c.png", "in/e.png")
    Path("in/b.png").touch()
    Path("in/d.jpg").write_text("<html>")
    Path("in/loop.png").symlink_to("loop.png")
    Path("empty").mkdir()
    assert run_command("in", "missing", "empty", "-o", "out") == 1
    assert list_files("out") == ["in/a.png", "in/c.png", "in/e.png"]
    *errors, summary = capsys.readouterr().err.splitlines()
    assert sorted(line.split(": ")[1] for line in errors) == [
        "empty",
        *map(os.path.normpath, ["in/b.png", "in/d.jpg", "in/loop.png"]),
        "missing",
    ]
    assert summary == "3 written to out; 5 failed."


@pytest.mark.parametrize("kind", ["png", "jpg", "webp", "tif", "ome.tif", "ome.zarr", "npy"])
def test_second_run_skips_finished_results(capsys, kind):
    create_images("in/a.png")
    assert run_command("in", "-o", "out", "--format", kind, "--in-range", 0, 255) == 0
    written = Path(f"out/a.{kind}").stat()
    create_images("in/a.png", "in/b.png")
    assert run_command("in", "-o", "out", "--format", kind, "--in-range", 0, 255) == 0
    assert "1 written to out; 1 done already." in capsys.readouterr().err
    assert Path(f"out/a.{kind}").stat().st_mtime_ns == written.st_mtime_ns


@pytest.mark.parametrize("kind", ["png", "ome.zarr"])
@pytest.mark.parametrize(
    "change", [("-s", 3), ("--ensemble",), ("--axes", "XY"), ("-m", "mcan-t"), ()]
)
def test_result_of_other_settings_requires_overwrite(capsys, kind, change):
    create_images("a.png")
    assert run_command("a.png", "-o", f"b.{kind}") == 0
    if not change:
        create_images("other.png", "a.png")
    before = snapshot_directory(Path())
    assert run_command("a.png", "-o", f"b.{kind}", *change) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert snapshot_directory(Path()) == before
    assert run_command("a.png", "-o", f"b.{kind}", "--overwrite", "-s", 4) == 0
    assert io.read(Path(f"b.{kind}"))[0].data.shape == (24, 32)


def test_existing_file_is_not_replaced():
    create_images("a.png", "b.png")
    before = snapshot_directory(Path())
    assert run_command("a.png", "-o", "b.png") == 1
    assert snapshot_directory(Path()) == before


def test_file_created_during_the_write_is_not_replaced():
    def create_conflicting_file(done, total):
        Path("a.zarr").write_text("mine")

    with pytest.raises(FileExistsError):
        io.write(
            Path("a.zarr"), [io.Picture(create_noise((6, 8)))], progress=create_conflicting_file
        )
    assert snapshot_directory(Path()) == {Path("a.zarr"): b"mine"}


@pytest.mark.parametrize(
    "arguments",
    [
        ("in/a.png", "-o", "in/a.png"),
        ("in/a.png", "-o", "in"),
        ("in/a.png", "-o", "link/a.png"),
        ("in", "-o", "in/../in", "--format", "tif"),
        ("in", "-o", "link"),
        ("b.zarr/0", "-o", "b.zarr"),
        ("b.zarr", "-o", "b.zarr/inside.zarr"),
        ("in", "-o", "one.png"),
        ("in", "-o", "no/such/folder"),
        ("in/a.png", "-o", "no/b.png"),
        ("in/a.png", "-o", "b.gif"),
        ("in/a.png", "-o", "b.png", "--format", "tif"),
        ("in", "-o", "b.zarr"),
    ],
    ids=" ".join,
)
def test_an_unsafe_or_unclear_output_is_refused_even_with_overwrite(capsys, arguments):
    create_images("in/a.png")
    Path("link").symlink_to("in")
    io.write(Path("b.zarr"), [io.Picture(create_noise((6, 8)))])
    before = snapshot_directory(Path())
    assert run_command(*arguments, "--overwrite") == 1
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert snapshot_directory(Path()) == before


def test_plain_directory_is_never_replaced():
    create_images("in/a.png", "out/a.ome.zarr/precious.png")
    assert run_command("in", "-o", "out", "--format", "zarr", "--overwrite") == 1
    assert list_files("out") == ["a.ome.zarr/precious.png"]


def test_output_directory_inside_the_input_is_excluded():
    create_images("in/a.png", "elsewhere/b.png")
    Path("in/loop").symlink_to("../in")
    Path("in/more").symlink_to("../elsewhere")
    for _ in range(2):
        assert run_command("in", "-o", "in/large") == 0
    assert list_files("in/large") == ["a.png", "more/b.png"]


def test_reading_and_writing_overlap_upscaling():
    create_images("in/0.png", "in/1.png", "in/2.png")
    barrier = threading.Barrier(3, timeout=20)

    class SynchronizedUpscaler(FileUpscaler):
        def load(self, job):
            if job.source.stem == "2":
                barrier.wait()
            return super().load(job)

        def upscale(self, loaded, progress):
            if np.array_equal(loaded.pictures[0].data, create_noise((6, 8), "uint8", 1)):
                barrier.wait()
            return super().upscale(loaded, progress)

        def save(self, loaded, results, progress):
            if loaded.job.target.stem == "0":
                barrier.wait()
            super().save(loaded, results, progress)

    jobs = destinations.plan_jobs([Path("in")], Path("out")).jobs
    assert [outcome.status for outcome in batch.run(SynchronizedUpscaler(BICUBIC), jobs)] == [
        "written"
    ] * 3


def test_directory_run_skips_earlier_results(capsys):
    create_images("in/a.png")
    for scale in (2, 4, 2, 4):
        assert run_command("in", "-o", f"in/x{scale}", "-s", scale) == 0
    assert list_files("in") == ["a.png", "x2/a.png", "x4/a.png"]
    assert "1 skipped as results of sr-plugins" in capsys.readouterr().err


@pytest.mark.parametrize("extra", ["notes.txt", "0/notes.txt", "other", "labels/cells"])
@pytest.mark.parametrize("is_ours", [False, True])
def test_overwrite_keeps_a_zarr_that_holds_more_than_one_image(capsys, extra, is_ours):
    create_images("a.png")
    if is_ours:
        assert run_command("a.png", "-o", "b.zarr") == 0
    else:
        zarr.create_group("b.zarr").create_array("0", data=create_noise((6, 8)))
    if extra.endswith(".txt"):
        Path("b.zarr", extra).write_text("notes")
    else:
        zarr.open_group("b.zarr").create_array(extra, data=create_noise((6, 8)))
    before = snapshot_directory(Path())
    assert run_command("a.png", "-o", "b.zarr", "--overwrite") == 1
    assert "is not a single image" in capsys.readouterr().err
    assert snapshot_directory(Path()) == before


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif", "ome.tif", "ome.zarr", "npy"])
def test_truncated_result_is_never_reported_as_done(capsys, suffix):
    Image.fromarray(create_noise((60, 80), "uint8")).save("a.png")
    target = Path(f"b.{suffix}")
    assert run_command("a.png", "-o", target) == 0
    expected = io.read(target)[0].data
    file = target / "0/c/0/0" if target.is_dir() else target
    file.write_bytes(file.read_bytes()[:-20])
    if run_command("a.png", "-o", target) == 0:
        np.testing.assert_array_equal(io.read(target)[0].data, expected)
    else:  # the record was lost, so the file may be someone else's
        assert suffix in ("webp", "npy")
    assert "done already" not in capsys.readouterr().err


def test_change_behind_a_symlink_invalidates_the_result(capsys):
    array = zarr.create_array("real.zarr", data=create_noise((6, 8)))
    Path("a.zarr").mkdir()
    for name in ("zarr.json", "c"):
        Path("a.zarr", name).symlink_to(Path("real.zarr", name).absolute())
    assert run_command("a.zarr", "-o", "b.tif") == 0
    array[:] = 7
    assert run_command("a.zarr", "-o", "b.tif") == 1
    assert "from another input" in capsys.readouterr().err


def test_concurrent_run_with_the_same_result_is_no_failure():
    create_images("a.png")
    jobs = destinations.plan_jobs([Path("a.png")], Path("out")).jobs

    class OvertakenUpscaler(FileUpscaler):
        def upscale(self, loaded, progress):
            assert run_command("a.png", "-o", "out") == 0
            return super().upscale(loaded, progress)

    assert [outcome.status for outcome in batch.run(OvertakenUpscaler(BICUBIC), jobs)] == [
        "written"
    ]
    assert is_result("out/a.png", "a.png")


def test_uncertainty_maps_get_distinct_names_and_a_stale_one_is_reported(tmp_path, capsys):
    (inputs := tmp_path / "in").mkdir()
    for name in "a.png", "a.tif":
        Image.fromarray(create_noise((20, 24), "uint8")).save(inputs / name)
    arguments = inputs, "-o", tmp_path / "out", "-m", "restore"
    assert run_command(*arguments, "--uncertainty") == 0
    names = {path.name for path in tmp_path.glob("out/*uncertainty*")}
    assert names == {"a.png.uncertainty.tif", "a.uncertainty.tif"}
    assert run_command(*arguments, "--overwrite") == 0
    assert "replaced result" not in capsys.readouterr().err
    assert run_command(*arguments, "--overwrite", "-s", 3) == 0
    assert "a.uncertainty.tif: It describes the replaced result" in capsys.readouterr().err
