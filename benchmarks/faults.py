"""Peak memory on large inputs, the time to stop, and resuming after kill -9. For Linux.

    python benchmarks/faults.py DATA [--only series zarr pairs evaluate animation stop] [--size 10]

The inputs repeat one photograph of DATA/photos/valid through hard links and sparse files.
"""

import argparse
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from math import isqrt
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile
import zarr
from large import measure_peak
from PIL import Image

from sr_plugins import io

type Case = Callable[[np.ndarray, Path, int], None]


def start_command(*arguments: object) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "sr_plugins", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def report_peak(name: str, *arguments: object) -> None:
    peak, seconds = measure_peak(start_command(*arguments))
    print(f"{name}: peak {peak:.2f} GB, {seconds:.0f} s of processor time", flush=True)


def write_zarr(path: Path, plane: np.ndarray, plane_count: int) -> Path:
    array = zarr.create_array(
        path, shape=(plane_count, *plane.shape), chunks=(1, *plane.shape), dtype=plane.dtype
    )
    array[0] = plane
    for index in range(1, plane_count):
        (directory := path / f"c/{index}/0").mkdir(parents=True)
        (directory / "0").hardlink_to(path / "c/0/0/0")
    return path


def measure_series(plane: np.ndarray, scratch: Path, size: int) -> None:
    with tifffile.TiffWriter(source := scratch / "a.tif", bigtiff=True) as writer:
        for _ in range(45 * size):
            writer.write(shape=(12, 2048, 2048), dtype="uint16", metadata={"axes": "ZYX"})
    arguments = "upscale", source, "-o", scratch / "b.tif", "-q", "-m", "bicubic", "-s", 1
    report_peak(f"{45 * size} series of 100 MB", *arguments)


def measure_zarr(plane: np.ndarray, scratch: Path, size: int) -> None:
    source = write_zarr(scratch / "a.zarr", plane, 5 * size * 10**9 // plane.nbytes)
    report_peak(f"train on {5 * size} GB", "train", source, "-o", scratch / "a.safetensors")


def measure_pairs(plane: np.ndarray, scratch: Path, size: int) -> None:
    low = plane.reshape(1024, 2, 1024, 2).mean((1, 3)).astype(plane.dtype)
    for name, image in ("high", plane), ("low", low):
        (scratch / name).mkdir()
        tifffile.imwrite(scratch / name / "0.tif", image)
        for index in range(1, 500 * size):
            (scratch / name / f"{index}.tif").hardlink_to(scratch / name / "0.tif")
    arguments = scratch / "high", "--low", scratch / "low", "-o", scratch / "a.safetensors"
    report_peak(f"train on {500 * size} pairs", "train", *arguments)


def measure_evaluate(plane: np.ndarray, scratch: Path, size: int) -> None:
    side = isqrt(6656**2 * size)
    tifffile.imwrite(source := scratch / "a.tif", np.pad(plane, (0, side - 2048), "symmetric"))
    report_peak(f"evaluate on {side}×{side}", "evaluate", source, "-m", "mcan-t")


def measure_animation(plane: np.ndarray, scratch: Path, size: int) -> None:
    frames = (Image.fromarray(np.full((1024, 1024), n % 256, np.uint8)) for n in range(400 * size))
    next(frames).save(source := scratch / "a.gif", save_all=True, append_images=frames)
    arguments = "upscale", source, "-o", scratch / "b.png", "-q", "-m", "nearest", "-s", 1
    report_peak(f"a GIF of {1.26 * size:.1f} GB", *arguments)


def measure_stop(plane: np.ndarray, scratch: Path, size: int) -> None:
    source = write_zarr(scratch / "a.zarr", plane, 18 * size)
    (directory := scratch / "out").mkdir()
    arguments = "upscale", source, "-o", directory / "b.zarr", "-q", "-m"
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        process = start_command(*arguments, "mcan", "--ensemble")
        while not any(directory.glob(".*/b.zarr/0")):
            time.sleep(0.1)
        time.sleep(3)
        start = time.perf_counter()
        process.send_signal(number)
        status, seconds = process.wait(), time.perf_counter() - start
        print(
            f"{number.name}: status {status} after {seconds:.2f} s; left {[*directory.iterdir()]}"
        )
    process = start_command(*arguments, "mcan-t")
    while len([*directory.glob(".*/b.zarr/0/.finished-blocks/*")]) < 14 * size:
        time.sleep(0.1)
    process.kill()
    process.wait()
    report_peak("resuming after 14 of 18 blocks", *arguments, "mcan-t")
    assert [path.name for path in directory.iterdir()] == ["b.zarr"]
    result = io.read(directory / "b.zarr")[0].data
    assert np.array_equal(result[0], result[-1]), "equal planes must have equal results"


if __name__ == "__main__":
    cases: dict[str, Case] = {
        "series": measure_series,
        "zarr": measure_zarr,
        "pairs": measure_pairs,
        "evaluate": measure_evaluate,
        "animation": measure_animation,
        "stop": measure_stop,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--size", type=int, default=1, help="a multiple of each input's size")
    options = parser.parse_args()
    gray = np.asarray(Image.open(io.find([options.data / "photos/valid"])[0]).convert("L"))
    photograph = np.pad(gray, (0, 2048), "symmetric")[:2048, :2048] * np.uint16(257)
    for name in options.only:
        with TemporaryDirectory() as directory:
            cases[name](photograph, Path(directory), options.size)
