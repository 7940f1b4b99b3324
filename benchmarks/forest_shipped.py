"""Score and time the shipped forests, and compare their speed with OpenCV's FSRCNN.

    python benchmarks/forest_shipped.py DATA quality
    python benchmarks/forest_shipped.py DATA speed

DATA holds benchmarks/ and opencv-models/. The comparison needs opencv-contrib-python-headless 4.x.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from skimage import data

import sr_plugins
from sr_plugins.models.weights import get_weights_path
from sr_plugins.runtime import threads
from sr_plugins.training.forest.recipes import RECIPES


def measure_quality(data_directory: Path) -> None:
    print("| Model | MB | Set5 ×2, ×3, ×4 | Set14 ×2, ×3, ×4 |")
    for name in RECIPES:
        cells = [name, f"{get_weights_path(name).stat().st_size / 1e6:.2f}"]
        for images in (data_directory / "benchmarks/set5", data_directory / "benchmarks/set14"):
            scores = (sr_plugins.evaluate(name, images, scale).mean.psnr for scale in (2, 3, 4))
            cells.append(", ".join(f"{score:.2f}" for score in scores))
        print("|", " | ".join(cells), "|", flush=True)


def measure_speed(data_directory: Path) -> None:
    import cv2
    from opencv import create_doubling_function

    color = cv2.resize(data.astronaut(), (640, 640), interpolation=cv2.INTER_CUBIC)[:360]
    runners = {"FSRCNN": create_doubling_function(data_directory, "FSRCNN")}
    runners |= {name: sr_plugins.get(name) for name in ("forest-agr", "forest-cascade")}
    print(f"×2 on 640×360, {threads.get_thread_count()} threads; 15 interleaved runs")
    for kind, image in {"color": color, "gray": color[..., 1].copy()}.items():
        calls = [partial(run, image) for run in runners.values()]
        times = np.array([[time_call(call) for call in calls] for _ in range(16)])[1:]
        best, median = times.min(0), np.median(times, 0)
        for n, name in enumerate(runners):
            print(
                f"{kind:6} {name:14} wall: best {best[n, 0]:4.0f}, median {median[n, 0]:4.0f} ms"
                f" ({median[0, 0] / median[n, 0]:.2f}× FSRCNN's speed); CPU: median "
                f"{median[n, 1]:4.0f} ms ({median[0, 1] / median[n, 1]:.2f}×)"
            )


def time_call(call: partial) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    call()
    return 1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - cpu)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["quality", "speed"])
    options = parser.parse_args()
    {"quality": measure_quality, "speed": measure_speed}[options.part](options.data)
