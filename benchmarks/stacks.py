"""The quality and the time of Z scaling and of context, through the public interface.

python benchmarks/stacks.py DATA
python benchmarks/stacks.py DATA --only depth context --model my-model.safetensors
"""

import argparse
import time
from itertools import groupby, product
from operator import itemgetter
from pathlib import Path

import numpy as np
from quality import match_truth, print_row, read_frames, read_image
from scipy import ndimage

import sr_plugins


def compute_gain(result: np.ndarray, baseline: np.ndarray, truth: np.ndarray) -> float:
    return 10 * np.log10(np.square(baseline - truth).mean() / np.square(result - truth).mean())


def read_stacks(options: argparse.Namespace, pattern: str) -> dict[str, np.ndarray]:
    paths = sorted((options.data / options.stacks).glob(pattern))
    return {path.stem: read_image(path).astype(np.float32) for path in paths}


def add_shot_noise(stack: np.ndarray, ratio: float) -> np.ndarray:
    """Add Poisson noise whose rms is `ratio` times the stack's standard deviation."""
    signal = stack - stack.min()
    gain = ratio**2 * signal.var() / signal.mean()
    return (np.random.default_rng(0).poisson(signal / gain) * gain + stack.min()).astype("f4")


def measure_context_gain(up: sr_plugins.Upscaler, stack: np.ndarray, truth: np.ndarray) -> float:
    return compute_gain(up(stack, 1, context_axis=0), up(stack, 1), truth)


def measure_depth(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """dB over cubic on stacks that were binned along their first axis, by 2 and by 4."""
    for name, stack in read_stacks(options, "*.tif").items():
        gains = []
        for factor in 2, 4:
            truth = stack[: len(stack) - len(stack) % factor]
            binned = truth.reshape(-1, factor, *truth.shape[1:]).mean(1)
            cubic = sr_plugins.upscale(binned, (factor, 1, 1), "bicubic")
            gains.append(f"{compute_gain(up(binned, (factor, 1, 1)), cubic, truth):+.2f}")
        print_row(name, *gains)


def measure_context(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """dB over single planes: all planes, then every fifth; relative noise of 0.5, then 1."""
    for name, stack in read_stacks(options, "*.tif").items():
        truths = stack[len(stack) // 2 - 8 :][:16], stack[::5][:16]
        gains = (
            measure_context_gain(up, add_shot_noise(truth, ratio), truth)
            for truth, ratio in product(truths, (0.5, 1))
        )
        print_row(name, *(f"{gain:+.2f}" for gain in gains))


def measure_repeats(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """dB over single planes on the repeated frames of real-noise/test."""
    gains = []
    for name, group in groupby(read_frames(options), itemgetter(0)):
        pairs = [(frame, match_truth(frame, truth)) for _, frame, truth in group]
        gains.append(measure_context_gain(up, *map(np.stack, zip(*pairs, strict=True))))
        print_row(name, f"{gains[-1]:+.2f}")
    print_row("mean", f"{np.mean(gains):+.2f}")


def measure_events(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """The signal that spots in one frame keep there: without context, and with it."""
    scene = read_stacks(options, "t-mitosis.tif")["t-mitosis"][0, :160, :160]
    noise, rng = scene.std() / 2, np.random.default_rng(0)
    movie = (scene + rng.normal(0, noise, (5, *scene.shape))).astype(np.float32)
    centers = np.zeros_like(scene)
    centers[15::43, 15::43] = 1
    for sigma, amplitude in product((1.5, 3), (3, 5, 10)):
        spots = ndimage.gaussian_filter(centers, sigma)
        event, aperture = np.zeros_like(movie), spots > 0.02 * spots.max()
        event[2] = amplitude * noise * spots / spots.max()
        changes = (
            up(movie + event, 1, context_axis=axis) - up(movie, 1, context_axis=axis)
            for axis in (None, 0)
        )
        kept = (f"{change[2, aperture].sum() / event[2, aperture].sum():.0%}" for change in changes)
        print_row(f"sigma {sigma}, peak {amplitude} times the noise", *kept)


def measure_time(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """Seconds of processor time, and on the clock."""
    stack = np.random.default_rng(0).poisson(100, (64, 512, 512)).astype(np.uint16)
    up(stack[:5, :32, :32], (4, 1, 1), context_axis=0)  # loads the kernels
    totals = {None: 0.0, 0: 0.0}
    for _, axis in product(range(3), totals):
        start = time.process_time()
        up(stack[:8], 1, context_axis=axis)
        totals[axis] += time.process_time() - start
    print_row("context over single planes", f"{totals[0] / totals[None]:.3f}")
    start = np.array([time.process_time(), time.perf_counter()])
    up(stack, (4, 1, 1))
    seconds = [time.process_time(), time.perf_counter()] - start
    print_row(f"{stack.shape} at (4, 1, 1)", *seconds.round(1))


def main() -> None:
    measures = measure_depth, measure_context, measure_repeats, measure_events, measure_time
    by_name = {one.__name__.removeprefix("measure_"): one for one in measures}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--model", default=sr_plugins.DEFAULT)
    parser.add_argument("--stacks", default="stacks", help="a directory in DATA")
    parser.set_defaults(split="test")
    options = parser.parse_args()
    for name in options.only:
        print(f"\n{by_name[name].__doc__}")
        by_name[name](sr_plugins.get(options.model), options)


if __name__ == "__main__":
    main()
