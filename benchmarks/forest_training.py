"""What training costs, and what it gains on microscopy.

    python benchmarks/forest_training.py DATA paper     # the paper's ADRF+AGR, a million patches
    python benchmarks/forest_training.py DATA default   # `train` on four 1024×1024 images
    python benchmarks/forest_training.py DATA gain      # on test images

DATA holds photos/t91 and microscopy/. Each part starts with nothing compiled.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile

import sr_plugins

PHOTONS = 200  # in a low pixel at an image's 99.9th percentile


def train_paper(directory: Path) -> None:
    from sr_plugins.runtime.time_budget import TimeBudget
    from sr_plugins.samples import corpus
    from sr_plugins.training.forest import fitting, photographs
    from sr_plugins.training.forest.recipes import RECIPES

    recipe = replace(RECIPES["forest-agr"], turns=False).replace_regressor(max_iter=12)
    images = photographs.build_pyramid(corpus.read_photographs([directory / "photos/t91"]))
    _, run = fitting.fit_stages(
        photographs.make_pairs(images, 3), 3, recipe, np.random.default_rng(0), TimeBudget()
    )
    print(run["stages"])


def train_default(directory: Path) -> None:
    images = [
        np.pad(image, [(0, 1024)] * 2, "symmetric")[:1024, :1024]
        for image in read_images(directory / "microscopy/train", "cells_fly")[:4]
    ]
    upscaler = sr_plugins.train(images)
    print(upscaler.model.file.header.training[-1]["stages"])
    print(sr_plugins.held_out_report(upscaler))


def measure_gain(directory: Path) -> None:
    """Trains on microscopy/train, and scores on microscopy/test, for each kind of image."""
    rng = np.random.default_rng(0)
    print("| Images | Trained on | PSNR | over bicubic | over forest-agr |")
    for kind in ("nuclei", "cells", "sem"):
        training, test = (
            read_images(directory / "microscopy" / part, kind) for part in ("train", "test")
        )
        training_low, test_low = (
            [simulate_camera(image, 2, rng) for image in part] for part in (training, test)
        )
        shipped = sr_plugins.evaluate("forest-agr", test, low=test_low).mean
        for source, upscaler in [
            ("pairs", sr_plugins.train(training, low=training_low)),
            ("low images alone", sr_plugins.train(training_low)),
        ]:
            trained = sr_plugins.evaluate(upscaler, test, low=test_low).mean
            gains = f"{trained.gain:+.2f} | {trained.psnr - shipped.psnr:+.2f}"
            print(f"| {kind} | {source} | {trained.psnr:.2f} | {gains} |", flush=True)


def read_images(directory: Path, kind: str) -> list[np.ndarray]:
    return [tifffile.imread(path).astype(np.float32) for path in sorted(directory.glob(f"{kind}*"))]


def simulate_camera(image: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """Return the binned image with shot noise, in the image's units."""
    from sr_plugins.core.resample import bin_pixels

    dark, bright = np.percentile(image, [0, 99.9])
    photon = (bright - dark) / PHOTONS
    return (rng.poisson((bin_pixels(image, scale) - dark) / photon) * photon + dark).astype("f4")


if __name__ == "__main__":
    parts = {"paper": train_paper, "default": train_default, "gain": measure_gain}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=parts)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache  # numba is first imported after this
        wall, cpu = time.perf_counter(), time.process_time()
        parts[options.part](options.data)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"wall {wall:.1f} s, CPU {cpu:.1f} s, peak memory {gigabytes:.2f} GB")
