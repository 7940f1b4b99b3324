"""The command: its options, its record, and how it fails."""

import errno
import io as streams
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from upscaling import (
    BICUBIC,
    create_noise,
    get_error_line,
    read_picture,
    run_command,
    snapshot_directory,
    upscale_file,
)

import sr_plugins
from sr_plugins import io
from sr_plugins.cli import main
from sr_plugins.io import limits


@pytest.fixture
def source(tmp_path, photograph):
    Image.fromarray(photograph).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def run_python(script, *arguments):
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )


def test_the_default_model_and_its_record(source, photograph, capsys):
    target = source.with_name("b.png")
    assert main(["upscale", str(source), "-o", str(target)]) == 0
    assert capsys.readouterr().err.endswith(f"Wrote {target}.\n")
    default, record = sr_plugins.get("restore"), io.read_record(target)
    np.testing.assert_array_equal(io.read(target)[0].data, default(photograph))
    assert (record.model, record.digest) == ("restore", default.digest)
    assert record.version == sr_plugins.__version__


def test_the_recorded_call_gives_the_result(tmp_path, monkeypatch):
    model = tmp_path / "it's <mine> & {yours}.safetensors"
    sr_plugins.get("mcan-t").save(model)
    np.save(tmp_path / "a.npy", image := create_noise((9, 2, 11)))
    flags = "-s", 6, "--ensemble", "--in-range", 0, 4095, "--dtype", "f4", "--axes", "YCX"
    target = upscale_file(tmp_path / "a.npy", "b.ome.tif", "-m", model, *flags)
    monkeypatch.chdir(tmp_path)
    reproduced = eval(io.read_record(target).call, {"sr_plugins": sr_plugins, "image": image})
    np.testing.assert_array_equal(tifffile.imread(target), reproduced.swapaxes(0, 1), strict=True)
    assert reproduced.shape == (54, 2, 66)
    assert tmp_path.name.encode() not in target.read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("-m", "mcan-x"), "Did you mean"),
        (("-s", 17), "to 16"),
        (("--width", 100), "1 to 16 times"),
        (("--width", 200, "-s", 2), "either --scale"),
        (("--quality", 0), "from 1 to 100"),
        (("--uncertainty",), "does not estimate"),
        (("--dtype", "bool"), "bool"),
        (("--dtype", "int8"), "could clip"),
        (("--in-range", 5, 1), "low before high"),
        (("--axes", "YX"), "do not fit its shape (120, 144, 3)"),
    ],
)
def test_invalid_option_is_reported(source, capsys, flags, message):
    assert message in get_error_line(capsys, source, None, *flags)


@pytest.mark.parametrize(
    ("image", "name", "message"),
    [
        (
            create_noise((5, 8, 9)),
            "b.jpg",
            "JPEG cannot hold a stack or separate channels or uint16 values",
        ),
        (create_noise((8, 9), "f4"), "b.png", "PNG cannot hold float32 values"),
        (create_noise((8, 9, 4), "u1"), "b.jpg", "JPEG cannot hold transparency"),
        (
            create_noise((1, 9000), "u1"),
            "b.webp",
            "WebP cannot hold more than 16,383 pixels a side",
        ),
        (create_noise((8, 9), "f2"), "b.ome.tif", "OME-TIFF cannot hold float16 values"),
        (create_noise((2, 2, 2, 2, 8, 9)), "b.zarr", "OME-Zarr cannot hold axes beyond"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_content_is_rejected_before_upscaling(
    tmp_path, capsys, monkeypatch, image, name, message
):
    monkeypatch.delattr(sr_plugins.Upscaler, "__call__")
    np.save(tmp_path / "a.npy", image)
    assert message in get_error_line(capsys, tmp_path / "a.npy", name)


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif", "ome.tif", "npy"])
@pytest.mark.parametrize("fraction", [0, 0.001, 0.5, 0.9])
def test_truncated_file_is_reported(tmp_path, photograph, capsys, suffix, fraction):
    io.write(path := tmp_path / f"a.{suffix}", [io.Picture(photograph)])
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    assert get_error_line(capsys, path).startswith(f"sr-plugins: {path}: It is ")


def test_a_missing_input(tmp_path, capsys):
    assert "no such file or directory" in get_error_line(capsys, tmp_path / "photos", "out")


def test_a_full_disk_ends_the_run(source, capsys, monkeypatch):
    def write_to_full_disk(path, *_):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    source.with_name("b.png").write_bytes(source.read_bytes())
    monkeypatch.setattr(
        io.formats.get_format_by_name(source).writer.encoder, "write", write_to_full_disk
    )
    assert run_command(source.parent, "-o", source.parent / "out") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "The disk is full" in line
    assert not snapshot_directory(source.parent / "out")


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a limit on a file's size")
@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif", "zarr", "npy"])
def test_failed_write_keeps_the_previous_result(source, photograph, capsys, suffix):
    import resource

    tifffile.imwrite(source, photograph)  # uncompressed, so that a TIFF result is too
    target = upscale_file(source, f"b.{suffix}")
    file_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, file_limits[1]))
    try:
        line = get_error_line(capsys, source, target.name, "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, file_limits)
    assert "too large" in line


INTERRUPTING_SCRIPT = """
import signal, sys
import sr_plugins
from sr_plugins.cli import main

class InterruptingModel(sr_plugins.Model):
    def upscale(self, plane, scale):
        if plane.shape[1] == 7:
            signal.raise_signal(int(sys.argv[1]))
        return plane.repeat(2, 1).repeat(2, 2)

signal.signal(int(sys.argv[1]), signal.SIG_DFL)  # a background job inherits SIG_IGN
sr_plugins.register(sr_plugins.UpscalerInfo("interrupting", "", (2,), InterruptingModel))
sys.exit(main(["upscale", sys.argv[2], "-o", sys.argv[3], "-m", "interrupting"]))
"""


@pytest.mark.parametrize(
    "signal_name", [name for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
)
def test_interruption_leaves_only_complete_results(tmp_path, signal_name):
    for height in (6, 7, 8):
        np.save(tmp_path / f"{height}.npy", create_noise((height, 9)))
    run = run_python(
        INTERRUPTING_SCRIPT, int(getattr(signal, signal_name)), tmp_path, tmp_path / "out"
    )
    assert run.returncode == 130
    assert run.stderr.splitlines()[-1] == "sr-plugins: Interrupted."
    assert "Traceback" not in run.stderr
    assert [np.load(path).shape for path in (tmp_path / "out").iterdir()] == [(12, 18)]


def test_unresponsive_scheduler_is_reported(source, capsys, monkeypatch):
    monkeypatch.setattr("sr_plugins.cli.upscale._CONNECT_TIMEOUT", 0.2)
    with socket.socket() as unresponsive:
        unresponsive.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unresponsive.getsockname()[1]}"
        assert "No dask scheduler responds" in get_error_line(
            capsys, source, None, "--scheduler", address
        )


@pytest.mark.parametrize(("flags", "is_shown"), [((), True), (("-q",), False)])
def test_a_terminal_gets_a_progress_bar(source, monkeypatch, flags, is_shown):
    terminal = streams.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    assert run_command(source, "-o", source.with_name("b.png"), *flags) == 0
    assert ("%|" in terminal.getvalue()) == is_shown


def test_small_png_imports_no_large_library(source, photograph):
    script = "import sys; from sr_plugins.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    run = run_python(
        script, "upscale", source, "-o", target := source.with_name("b.png"), "-m", "bicubic"
    )
    np.testing.assert_array_equal(io.read(Path(target))[0].data, BICUBIC(photograph))
    assert not {"dask", "zarr", "torch", "sklearn", "tifffile"} & {*run.stdout.split()}


def test_scale_1_keeps_the_geometry(tmp_path):
    metadata = {"PhysicalSizeX": 0.4, "PhysicalSizeY": 0.4}
    tifffile.imwrite(tmp_path / "a.ome.tif", image := create_noise((8, 9)), metadata=metadata)
    result = read_picture(path := upscale_file(tmp_path / "a.ome.tif", "b.zarr", "-s", 1))
    np.testing.assert_array_equal(result.data, image)
    assert result.steps["X"] == io.Step(0.4, "micrometer")
    assert "(image, scale=1," in io.read_record(path).call


def test_strength_is_applied_and_recorded(source, photograph):
    path = upscale_file(source, None, "-m", "mcan-t", "--strength", 0.5)
    expected = sr_plugins.get("mcan-t")(photograph, strength=0.5)
    np.testing.assert_array_equal(read_picture(path).data, expected)
    assert io.read_record(path).settings["strength"] == 0.5


@pytest.mark.parametrize(
    ("text", "sizes"),
    [("0.2", {"Y": 0.1, "X": 0.1}), ("300,60,80 nm", {"Z": 300, "Y": 30, "X": 40})],
)
@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_pixel_size_replaces_the_calibration(tmp_path, kind, text, sizes):
    metadata = (
        {"axes": "ZYX", "PhysicalSizeX": 9} if kind == "ome" else {"axes": "ZYX", "unit": "mm"}
    )
    tifffile.imwrite(tmp_path / "a.tif", create_noise((2, 8, 9)), metadata=metadata, **{kind: True})
    steps = read_picture(upscale_file(tmp_path / "a.tif", None, "--pixel-size", text)).steps
    assert {letter: step.size for letter, step in steps.items()} == pytest.approx(sizes)
    assert {step.unit for step in steps.values()} == {"nanometer" if "nm" in text else "micrometer"}


@pytest.mark.parametrize("text", ["0", "-1", "1,2,3,4", "5 s", "wide"])
def test_invalid_pixel_size_is_a_usage_error(source, text):
    with pytest.raises(SystemExit, match="2"):
        run_command(source, "-o", source.with_name("b.png"), f"--pixel-size={text}")


@pytest.mark.parametrize("suffix", ["jpg", "webp"])
def test_quality_sets_the_file_size(source, suffix):
    low, high = (upscale_file(source, f"{n}.{suffix}", "--quality", n) for n in (30, 90))
    assert low.stat().st_size < high.stat().st_size / 2


@pytest.mark.parametrize(
    ("name", "code"), [("none", 1), ("lzw", 5), ("deflate", 8), ("zstd", 50000)]
)
def test_compression_selects_the_codec(source, photograph, name, code):
    with tifffile.TiffFile(upscale_file(source, "b.tif", "--compression", name)) as result:
        assert result.pages.first.compression == code
    result = read_picture(upscale_file(source, "b.zarr", "--compression", name))
    np.testing.assert_array_equal(result.move_axes_last("YXS").data, BICUBIC(photograph))


def test_escape_sequences_are_printed_as_text(tmp_path, capsys):
    assert "\\x1b[2J" in get_error_line(capsys, tmp_path / "\x1b[2J.png", "b.png")


@pytest.mark.parametrize(
    ("flags", "shape"),
    [
        (("-s", 1.5), (16, 20)),
        (("--width", 30), (25, 30)),
        (("--height", 22), (22, 26)),
        (("--width", 17, "--height", 40), (40, 17)),
    ],
)
@pytest.mark.parametrize("name", ["b.ome.tif", "b.zarr"])
def test_any_size_covers_the_same_extent(tmp_path, capsys, name, flags, shape):
    metadata = {"PhysicalSizeX": 0.4, "PhysicalSizeY": 0.5}
    tifffile.imwrite(
        source := tmp_path / "a.ome.tif", image := create_noise((11, 13)), metadata=metadata
    )
    result = read_picture(path := upscale_file(source, name, *flags))
    assert result.data.shape == shape
    extents = [result.steps[letter].size * result.get_length(letter) for letter in "YX"]
    assert extents == pytest.approx([11 * 0.5, 13 * 0.4])
    reproduced = eval(io.read_record(path).call, {"sr_plugins": sr_plugins, "image": image})
    np.testing.assert_array_equal(result.data, reproduced)
    assert run_command(source, "-o", path, *flags) == 0
    assert "done already" in capsys.readouterr().err
    assert run_command(source, "-o", path, "--width", 31) == 1


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("scale", [1, 2])
def test_uncertainty_is_written_beside_the_result(
    tmp_path, monkeypatch, capsys, scale, is_streamed
):
    monkeypatch.setattr(limits, "LARGE_RESULT", 0 if is_streamed else limits.LARGE_RESULT)
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.4, "PhysicalSizeY": 0.4}
    tifffile.imwrite(
        source := tmp_path / "a.ome.tif", image := create_noise((2, 16, 20)), metadata=metadata
    )
    flags = "-m", "restore", "-s", scale
    result = upscale_file(source, "b.ome.tif", *flags)
    modified_time = result.stat().st_mtime_ns
    upscale_file(source, "b.ome.tif", *flags, "--uncertainty")
    assert result.stat().st_mtime_ns == modified_time
    uncertainty = read_picture(path := tmp_path / "b.uncertainty.ome.tif")
    assert uncertainty.geometry == read_picture(result).geometry
    call = io.read_record(path).call
    assert ".estimate_uncertainty(" in call
    expected = eval(call, {"sr_plugins": sr_plugins, "image": image})
    np.testing.assert_allclose(uncertainty.data, expected, 1e-3, strict=True)


def test_uncertainty_of_a_photograph_is_a_float_tiff(source):
    upscale_file(source, "b.png", "-m", "restore", "--uncertainty")
    result = tifffile.imread(source.with_name("b.uncertainty.tif"))
    assert (result.shape, result.dtype) == ((240, 288, 3), np.float32)


def test_nearest_upscales_a_bool_mask(tmp_path):
    np.save(tmp_path / "a.npy", mask := create_noise((8, 9)) > 30_000)
    result = np.load(upscale_file(tmp_path / "a.npy", None, "-m", "nearest"))
    np.testing.assert_array_equal(result, mask.repeat(2, 0).repeat(2, 1), strict=True)
