"""A plot of quality against time at ×2, with OpenCV's FSRCNN and ESPCN on it.

    python benchmarks/frontier.py DATA docs/images/quality-time.png

Needs matplotlib and opencv-contrib-python-headless 4.x.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from matplotlib import pyplot, ticker
from opencv import create_doubling_function
from timing import create_photograph, time_in_turns

import sr_plugins
from sr_plugins.scoring.evaluation import evaluate_function

type Upscale = Callable[[np.ndarray], np.ndarray]

_FAMILIES = {
    "MCAN": ["mcan-t", "mcan-s", "mcan-m", "mcan"],
    "forests": ["forest-agr", "forest-cascade"],
    "for noisy images": [sr_plugins.DEFAULT],
    "OpenCV": ["ESPCN", "FSRCNN"],
}


def load_opencv(data: Path, name: str) -> Upscale:
    """Return an OpenCV model as a function of RGB images; it expects BGR."""
    upsample = create_doubling_function(data, name)
    return lambda image: upsample(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[..., ::-1]


def measure_psnr(upscale: Upscale, directory: Path) -> float:
    def upscale_plane(plane: np.ndarray, scale: int) -> np.ndarray:
        rgb = np.broadcast_to(plane, (3, *plane.shape[1:]))
        return np.moveaxis(upscale(np.ascontiguousarray(np.moveaxis(rgb, 0, -1))), -1, 0)

    return evaluate_function(upscale_plane, "", directory, 2).mean.psnr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    models = {
        name: load_opencv(options.data, name) if family == "OpenCV" else sr_plugins.get(name)
        for family, names in _FAMILIES.items()
        for name in names
    }
    quality = {
        name: measure_psnr(up, options.data / "benchmarks/set14") for name, up in models.items()
    }
    image = create_photograph("640x360", "colour")
    seconds = time_in_turns({name: partial(up, image) for name, up in models.items()}, 5)

    figure, axes = pyplot.subplots(figsize=(6.4, 4), layout="constrained")
    for family, names in _FAMILIES.items():
        points = [(1000 * seconds[name], quality[name]) for name in names]
        axes.plot(*zip(*points, strict=True), "o-", label=family)
        for name, point in zip(names, points, strict=True):
            axes.annotate(name, point, (5, -11), textcoords="offset points", fontsize=8)
            print(f"{name} | {point[0]:.0f} ms | {point[1]:.2f} dB")
    axes.set(
        xscale="log", xlabel="milliseconds for ×2 on 640×360", ylabel="PSNR on Set14 at ×2, in dB"
    )
    axes.set_xticks([20, 50, 100, 200, 400], [20, 50, 100, 200, 400])
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.legend(frameon=False)
    figure.savefig(options.output, dpi=110)


if __name__ == "__main__":
    main()
