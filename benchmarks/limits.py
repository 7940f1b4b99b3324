"""Start-up, threads, a 48-megapixel plane, and the cost of reduced precision.

python benchmarks/limits.py DATA [--only startup threading large precision calls]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image
from timing import create_photograph, time_in_turns

import sr_plugins
from sr_plugins.core import tiling
from sr_plugins.runtime import threads

_FIRST_CALL = """
import time; started = time.perf_counter()
import numpy, sr_plugins
sr_plugins.get({name!r})(numpy.random.default_rng(0).integers(0, 255, (32, 32, 3), "u1"))
print(time.perf_counter() - started)
"""


def measure_startup(data: Path) -> None:
    """Seconds in a new process, imports included."""
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": directory}
        run = partial(
            subprocess.run, env=environment, cwd=directory, capture_output=True, check=True
        )

        def time_first_call(name: str) -> float:
            return float(run([sys.executable, "-c", _FIRST_CALL.format(name=name)]).stdout)

        print(f"the very first call, which compiles: {time_first_call(sr_plugins.DEFAULT):.1f}")
        for name in sr_plugins.DEFAULT, "mcan":
            print(f"later first calls, {name}: {min(time_first_call(name) for _ in range(3)):.2f}")
        Image.fromarray(create_photograph("128x128", "colour")).save(Path(directory, "in.png"))
        commands = "--help", "list", "upscale in.png -o out.png --overwrite"
        runs = {c: partial(run, [sys.executable, "-m", "sr_plugins", *c.split()]) for c in commands}
        for command, seconds in time_in_turns(runs, 3).items():
            print(f"sr-plugins {command}: {seconds:.2f}")


def measure_threading(data: Path) -> None:
    """Speed-up over one thread at ×2. In brackets, that of a plane each: the machine's limit."""

    def run_serial(up: sr_plugins.Upscaler, image: np.ndarray) -> None:
        with threads.limit_threads(1):
            up(image)

    def run_plane_per_thread(up: sr_plugins.Upscaler, image: np.ndarray) -> None:
        threads.map_parallel(lambda _: up(image), threads.get_thread_count())

    for name in "restore", "mcan", "mcan-s", "mcan-t":
        up, cells = sr_plugins.get(name), []
        for size, kind in product(["64x64", "640x360"], ["grey", "colour"]):
            image = create_photograph(size, kind)
            runs = {
                "one": partial(run_serial, up),
                "all": up,
                "apart": partial(run_plane_per_thread, up),
            }
            run_plane_per_thread(up, image)
            one, together, each = time_in_turns(
                {k: partial(f, image) for k, f in runs.items()}, 3
            ).values()
            cells.append(
                f"{size} {kind} {one / together:.2f} "
                f"({one * threads.get_thread_count() / each:.2f})"
            )
        print(name, *cells, sep=" | ")


def measure_large(data: Path) -> None:
    """An 8000×6000 gray plane at ×2, compared with the largest untiled one."""
    up, image = sr_plugins.get(sr_plugins.DEFAULT), create_photograph("8000x6000", "grey")
    size = up.model.tile_size
    small = image[:size, :size]
    up(image[:600, :600])
    whole = time_in_turns({"whole": partial(up, small)}, 5)["whole"] / small.size
    started = time.perf_counter()
    result = up(image)
    seconds = time.perf_counter() - started
    print(f"{seconds:.1f} s, which is {seconds / image.size / whole:.2f} times as long a pixel")

    max_error, halo = 0.0, up.create_pipeline(image.dtype).halo
    for tile in tiling.split_into_tiles(image.shape, halo, size, alignment=4)[20::9]:
        y, x = (max(span.start, 128) for span in tile.core)  # a corner between four tiles
        expected = up(image[y - 128 : y + 128, x - 128 : x + 128])[128:-128, 128:-128]
        actual = result[2 * y - 128 : 2 * y + 128, 2 * x - 128 : 2 * x + 128]
        max_error = max(max_error, np.abs(actual - expected.astype(float)).max())
    print(f"across tile borders it differs from an untiled crop by at most {max_error:.0f} level")

    del result
    for name, scale, rows in (sr_plugins.DEFAULT, 2, 1920), ("mcan", 4, 960):
        time.sleep(4)  # until the engine releases its idle buffers
        tracemalloc.start()
        result = sr_plugins.get(name)(image[:rows, :rows], scale)
        extra = tracemalloc.get_traced_memory()[1] - result.nbytes
        tracemalloc.stop()
        print(f"{name} x{scale}, tiles of the largest size: {extra / 1e6:.0f} MB beyond the result")


def measure_precision(data: Path) -> None:
    """PSNR of the engine less that of PyTorch in float32, at ×2: the worst image's, in dB."""
    nuclei = sorted((data / "microscopy/test").glob("nuclei*"))
    sets = {"photographs": data / "benchmarks/set5", "dim 16-bit nuclei": nuclei}
    for name in "restore", "mcan-m":
        for label, images in sets.items():
            engine, exact = (
                sr_plugins.evaluate(sr_plugins.get(name, device=device), images).rows
                for device in ("cpu", "cpu:0")
            )
            print(
                name,
                label,
                f"{min(a.psnr - b.psnr for a, b in zip(engine, exact, strict=True)):+.4f}",
            )


def measure_calls(data: Path) -> None:
    """Time for each pixel, over that of the plain call on one 512×512 gray uint8 plane."""
    gray = create_photograph("512x512", "grey")
    with_nan, hot = gray.astype(np.float32), gray.astype(np.uint16)
    with_nan[100:200, 100:200], hot[9, 9] = np.nan, 60000
    rgba = np.dstack(
        [create_photograph("512x512", "colour"), np.where(gray > 60, 255, 0).astype("u1")]
    )
    for name in "restore", "mcan-t", "bicubic":
        up = sr_plugins.get(name)
        runs = {
            "plain": partial(up, gray),
            "uint16": partial(up, gray.astype(np.uint16)),
            "float64": partial(up, gray / 255),
            "float16": partial(up, gray.astype(np.float16)),
            "NaN": partial(up, with_nan),
            "hot pixel": partial(up, hot),
            "color": partial(up, rgba[..., :3]),
            "RGBA": partial(up, rgba),
            "64 planes": partial(up, gray.reshape(8, 64, 8, 64).swapaxes(1, 2)),
            "ensemble": partial(up, gray, ensemble=True),
            "evaluate": partial(sr_plugins.evaluate, up, gray.repeat(2, 0).repeat(2, 1)),
        }
        for run in runs.values():
            run()
        seconds = time_in_turns(runs, 3)
        ratios = (f"{kind} {value / seconds['plain']:.2f}" for kind, value in seconds.items())
        print(f"{name}, {1000 * seconds['plain']:.1f} ms:", ", ".join(ratios))


def main() -> None:
    functions = measure_startup, measure_threading, measure_large, measure_precision, measure_calls
    parts = {function.__name__.removeprefix("measure_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        print(parts[name].__doc__)
        parts[name](options.data)


if __name__ == "__main__":
    main()
