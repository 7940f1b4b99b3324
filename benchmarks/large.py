"""Images larger than memory through `sr-plugins upscale`. For Linux.

    python benchmarks/large.py DATA --gigapixels 1 10
    python benchmarks/large.py DATA --cluster

The input is one grey 8-bit plane, laid out from the photographs in DATA/photos/valid. It and its
result go to the temporary folder (TMPDIR), which needs 1.7 GB for each gigapixel of output.
"""

import argparse
import os
import subprocess
import sys
import time
from math import isqrt
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np
import zarr
from PIL import Image

import sr_plugins
from sr_plugins import io

MODEL, BLOCK = "mcan-t", 2048


def write_input(data: Path, path: Path, gigapixels: float, scale: int = 2) -> None:
    photographs = [Image.open(p).convert("L") for p in io.find([data / "photos/valid"])]
    patterns = [
        np.pad(image, [(0, BLOCK), (0, BLOCK)], "reflect")[:BLOCK, :BLOCK] for image in photographs
    ]

    def block(empty: np.ndarray, block_id: tuple[int, int]) -> np.ndarray:
        return patterns[(3 * block_id[0] + block_id[1]) % len(patterns)][*map(slice, empty.shape)]

    side = isqrt(round(gigapixels * 1e9)) // scale
    plane = da.empty((side, side), dtype="uint8", chunks=BLOCK).map_blocks(block, dtype="uint8")
    io.write(path, [io.Picture(plane, "YX")])


def start_command(source: Path, target: Path, model: str, *flags: str) -> subprocess.Popen[bytes]:
    program = [sys.executable, "-m", "sr_plugins", "upscale", "-q", "-m", model]
    return subprocess.Popen([*program, source, "-o", target, *flags])


def measure_peak(process: subprocess.Popen[bytes]) -> tuple[float, float]:
    """Gigabytes and processor seconds. rusage's peak would count this process's, at the fork."""
    peak = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            peak = int(line.split()[1]) if line.startswith("VmHWM") else peak
        time.sleep(0.1)
    process.returncode = ended[1]
    assert process.returncode == 0
    return peak * 1024 / 1e9, ended[2].ru_utime + ended[2].ru_stime


def measure_command(
    data: Path, scratch: Path, gigapixels: float, suffix: str, model: str, scale: int
) -> None:
    write_input(data, source := scratch / "in.ome.zarr", gigapixels, scale)
    budget = time.perf_counter()
    peak, used = measure_peak(
        start_command(source, target := scratch / f"out.{suffix}", model, "-s", str(scale))
    )
    wall = time.perf_counter() - budget
    image, result = (io.read(path)[0].data for path in (source, target))
    assert result.shape == tuple(scale * n for n in image.shape)
    corner = result[-512 * scale :, -512 * scale :].reshape(512, scale, 512, scale).mean((1, 3))
    assert abs(corner - image[-512:, -512:]).mean() < 4
    print(
        f"{gigapixels:g} gigapixels to {suffix}, {model} x{scale}: peak {peak:.2f} GB, "
        f"processor {used:.0f} s ({used / gigapixels:.1f} s a gigapixel), budget {wall:.0f} s",
        flush=True,
    )


def measure_cluster(data: Path, scratch: Path, gigapixels: float = 0.15) -> None:
    from distributed import Client, LocalCluster

    write_input(data, source := scratch / "in.ome.zarr", gigapixels)
    upscaler, image = sr_plugins.get(MODEL), zarr.open(source / "0", mode="r")
    expected = upscaler(image[:])
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as two, Client(two) as client:

        def kill_a_worker() -> None:
            os.kill(next(iter(client.run(os.getpid).values())), 9)

        def compare(what: str, result: np.ndarray) -> None:
            error = abs(result.astype(np.int16) - expected)
            print(
                f"{what}: largest difference {error.max()}, in {np.mean(error > 0):.3%} of pixels"
            )

        future = client.compute(upscaler(image))
        while sum("upscale" in str(key) for key in client.who_has()) < 2:
            time.sleep(0.1)
        assert not future.done()
        kill_a_worker()
        compare("lazy array", future.result())

        client.wait_for_workers(2)
        process = start_command(
            source, scratch / "out.ome.zarr", MODEL, "--scheduler", two.scheduler_address
        )
        while len(list(scratch.glob(".sr-plugins-*/*/0/c/*/*"))) < 20:
            assert process.poll() is None
            time.sleep(0.1)
        kill_a_worker()
        assert process.wait() == 0
        compare("command", zarr.open(scratch / "out.ome.zarr/0", mode="r")[:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--gigapixels", type=float, nargs="+", default=[], help="of output")
    parser.add_argument("--model", default=MODEL, help="for --gigapixels")
    parser.add_argument("--scale", type=int, default=2, help="for --gigapixels")
    parser.add_argument("--format", default="ome.zarr", help="of the result")
    parser.add_argument("--cluster", action="store_true", help="two workers, one killed on the way")
    options = parser.parse_args()
    for size in options.gigapixels:
        with TemporaryDirectory() as folder:
            measure_command(
                options.data, Path(folder), size, options.format, options.model, options.scale
            )
    if options.cluster:
        with TemporaryDirectory() as folder:
            measure_cluster(options.data, Path(folder))
