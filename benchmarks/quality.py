"""The quality figures of the docs, for any model or model file, through the public interface.

python benchmarks/quality.py DATA                                  # all but `tuning`
python benchmarks/quality.py DATA --only photographs --models mcan-t my-model.safetensors
python benchmarks/quality.py DATA --only real_noise ranking --split valid    # to choose settings
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations, product
from math import prod
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy import ndimage
from skimage import data as samples
from skimage.color import rgb2gray
from skimage.metrics import peak_signal_noise_ratio

import sr_plugins
from sr_plugins.core import resample
from sr_plugins.core.values import round_to_dtype

_SCALES = 2, 3, 4
_RANKED_MODELS = "mcan-robust", "mcan-s", "forest-agr"  # beside --models and the baselines
_NOISE_KERNELS = {"white": [[1]], "correlated": np.outer([1, 2, 1], [1, 2, 1]) / 6}


def print_row(*cells: object) -> None:
    print(*cells, sep=" | ", flush=True)


def read_image(path: Path) -> np.ndarray:
    return np.asarray(sr_plugins.io.read(path)[0].data)


def read_frames(
    options: argparse.Namespace, directory: str = "raw", first_only: bool = False
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield the kind of each real noisy frame, the frame, and its truth, both as float."""
    root = options.data / "real-noise" / options.split
    for truth_path in sorted((root / "truth").iterdir()):
        paths = sorted((root / directory).glob(f"{truth_path.stem}*"))
        for path in paths[:1] if first_only else paths:
            yield truth_path.stem, *(read_image(p).astype(np.float32) for p in (path, truth_path))


def match_truth(frame: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Give the truth the frame's gain and offset, since samples bleach."""
    line = np.polyfit(*(ndimage.gaussian_filter(a, 2).ravel() for a in (truth, frame)), 1)
    return np.polyval(line, truth).astype(np.float32)


def draw_noise(kind: str, shape: tuple[int, int]) -> np.ndarray:
    """Draw noise of unit variance. The correlated kind has 0.67 between adjacent pixels."""
    white = np.random.default_rng(0).standard_normal(shape, np.float32)
    return ndimage.convolve(white, np.array(_NOISE_KERNELS[kind]), mode="wrap")


def list_noise_scales(upscaler: sr_plugins.Upscaler) -> list[int]:
    return [scale for scale in (1, 2) if scale in upscaler.scales]


def measure_fmd(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """FMD's published protocol: PSNR at ×1, of single frames and of means of 16."""
    for directory in "raw", "avg16":
        if 1 in up.scales and (frames := list(read_frames(options, directory))):
            psnr = fmean(
                peak_signal_noise_ratio(truth, up(frame, 1).clip(0, 255), data_range=255)
                for _, frame, truth in frames
            )
            print_row(up.name, directory, f"{psnr:.2f}")


def measure_real_noise(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """Gain over `smoothed` in dB on real noisy frames: the mean, the worst kind, and each kind."""
    for scale in list_noise_scales(up):
        gains = defaultdict(list)
        for kind, frame, truth in read_frames(options):
            low = resample.bin_pixels(frame, scale)
            result = sr_plugins.evaluate(up, match_truth(frame, truth), scale, low=low)
            gains[kind].append(result.mean.gain_over_smoothed)
        means = {kind: fmean(values) for kind, values in gains.items()}
        summary = f"mean {fmean(means.values()):+.2f}", f"worst {min(means.values()):+.2f}"
        print_row(up.name, f"x{scale}", *summary, *(f"{k} {v:+.2f}" for k, v in means.items()))


def measure_clean(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """Clean images, binned: the lowest gain over bicubic in dB of each kind; halos; texture."""
    paths = sorted((options.data / "microscopy/test").iterdir())
    images = {path.stem: read_image(path)[:768, :768] for path in paths}
    images |= {"histology": samples.immunohistochemistry(), "phase": samples.cell()}
    images |= {"text_page": samples.page(), "text_script": samples.text()}
    images |= {"graphics_logo": samples.logo()[..., :3], "graphics_board": samples.checkerboard()}
    images |= {"graphics_phantom": round_to_dtype(255 * samples.shepp_logan_phantom(), np.uint8)}
    textures = {
        f"texture_{name}": getattr(samples, name)() for name in ("grass", "gravel", "brick")
    }
    for scale in 2, 4:
        gains = defaultdict(list)
        for row in sr_plugins.evaluate(up, images | textures, scale, shrink="bin").rows:
            gains[row.name.partition("_")[0]].append(row.gain)
        print_row(up.name, f"x{scale}", *(f"{kind} {min(v):+.2f}" for kind, v in gains.items()))
        # A disk of 1 on 0, offset so that no result is clipped.
        disk = np.float32(np.hypot(*np.mgrid[-128:128, -128:128] + 0.3) < 80) - 0.5
        overshoots = (
            f"{model.name} {abs(model(resample.bin_pixels(disk, scale), scale)).max() - 0.5:.1%}"
            for model in (up, sr_plugins.get("bicubic"))
        )
        print_row(up.name, f"x{scale}", "overshoot at a hard edge", *overshoots)
    for scale in list_noise_scales(up):
        ratios = []
        for name, image in textures.items():
            planes = resample.bin_pixels(up(np.float32(image), scale), scale), np.float32(image)
            after, before = ((plane - ndimage.gaussian_filter(plane, 1)).std() for plane in planes)
            ratios.append(f"{name.partition('_')[2]} {after / before:.1%}")
        print_row(up.name, f"x{scale}", "finest texture kept", *ratios)


def measure_photographs(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """PSNR and SSIM by the papers' protocol at ×2, ×3 and ×4."""
    for directory in options.sets:
        means = (
            sr_plugins.evaluate(up, options.data / directory, s, ensemble=options.ensemble).mean
            for s in _SCALES
        )
        print_row(up.name, directory, *(f"{mean.psnr:.2f} / {mean.ssim:.4f}" for mean in means))


def measure_uncertainty(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """Real frames: errors within 2 sigma; rms error of the most over the least uncertain fifth."""
    for scale in list_noise_scales(up) if up.has_uncertainty else ():
        coverages, ratios = [], []
        for _, frame, truth in read_frames(options, first_only=True):
            low = resample.bin_pixels(frame, scale)
            sigma = up.estimate_uncertainty(low, scale).ravel()
            errors = abs(up(low, scale) - match_truth(frame, truth)).ravel()
            lowest, *_, highest = np.array_split(errors[sigma.argsort()] ** 2, 5)
            coverages.append(np.mean(errors <= 2 * sigma))
            ratios.append(np.sqrt(highest.mean() / lowest.mean()))
        coverage = f"{fmean(coverages):.1%} (worst {min(coverages):.1%})"
        print_row(up.name, f"x{scale}", coverage, f"{fmean(ratios):.2f} (worst {min(ratios):.2f})")


def measure_invariance(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """Largest changes in levels: by gain and offset, and beyond the reach of a defect."""
    frame = next(read_frames(options))[1]
    margin = 64 + (up.model.reach or 0)
    for scale in list_noise_scales(up):
        expected, changes = up(frame - 50, scale), []
        for gain, offset in (1e-3, -1), (257, -1000):
            result = up(np.float64(frame - 50) * gain + offset, scale)
            changes.append(f"gain {gain}: {abs((result - offset) / gain - expected).max():.1e}")
        for name, size, value in ("hot pixel", 1, 65535), ("debris", 8, 65535), ("border", 64, -50):
            changed = frame - 50
            changed[64 - size : 64, 64 - size : 64] = value
            change = abs(up(changed, scale) - expected)[margin * scale :].max()
            changes.append(f"{name}: {change:.1e}")
        print_row(up.name, f"x{scale}", *changes)


def measure_spots(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """Flux kept by spots (sigma 1.3) of a peak over the noise, and detections in pure noise."""
    y, x = np.indices((448, 448)) % 32 - 15.5
    spots = np.exp(-(y**2 + x**2) / (2 * 1.3**2))
    for scale, kind in product(list_noise_scales(up), _NOISE_KERNELS):
        noise, fractions = 100 + draw_noise(kind, y.shape), []
        radius = resample.upsample_nearest(np.hypot(y, x), scale)
        for peak in 1.5, 3, 5, 10, 30:
            image = noise + peak * spots
            after, before = (
                (plane[radius < 5] - plane[radius > 10].mean()).sum()
                for plane in (up(image, scale), resample.upsample_nearest(image, scale))
            )
            fractions.append(f"peak {peak}: {after / before:.1%}")
        result = up(noise, scale) - 100
        counts = (f"{ndimage.label(result > n)[1]} above {n} sigma" for n in (1, 3))
        print_row(up.name, f"x{scale}", kind, *fractions, *counts, f"rms {result.std():.2f}")


def measure_counts(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """The mean of faint regions beside a bright one, as integers and floats; and saturation."""
    rates, rng = (0.05, 0.1, 0.2, 0.4, 100), np.random.default_rng(0)
    counts = rng.poisson(np.repeat(rates, 192)[:, None], (5 * 192, 256))
    glow = 900 * np.exp(-((np.hypot(*np.mgrid[-96:96, -96:96]) / 40) ** 2)) + 20
    saturated = rng.poisson(glow).clip(max=255).astype(np.uint8)
    for scale in list_noise_scales(up):
        for dtype in np.uint16, np.float32:
            planes = resample.bin_pixels(up(counts.astype(dtype), scale), scale), counts
            after, before = (plane.reshape(5, 192, -1)[:4, 16:-16].mean((1, 2)) for plane in planes)
            changes = (f"{r}: {c:+.1%}" for r, c in zip(rates, after / before - 1, strict=False))
            print_row(up.name, f"x{scale}", np.dtype(dtype), *changes)
        result, mask = up(saturated, scale), saturated == 255
        fractions = (
            f"{name} {np.mean(result[resample.upsample_nearest(region, scale)] == 255):.1%}"
            for name, region in (("all", mask), ("interior", ndimage.binary_erosion(mask)))
        )
        print_row(up.name, f"x{scale}", "still saturated", *fractions)


def measure_ranking(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """Real frames on which `check` orders all models as the truth does, beyond 0.5 dB."""
    for scale in list_noise_scales(up):
        models = [up, *(sr_plugins.get(name) for name in _RANKED_MODELS if name != up.name)]
        models = [model for model in models if scale in model.scales]
        mistakes, gain_errors = {}, []
        for kind, frame, truth in read_frames(options, first_only=True):
            low, truth, true_gains = (
                resample.bin_pixels(frame, scale),
                match_truth(frame, truth),
                {},
            )
            for model in models:
                mean = sr_plugins.evaluate(model, truth, scale, low=low).mean
                true_gains[model.name] = mean.gain
            true_gains |= {"bicubic": 0, "smoothed": mean.gain - mean.gain_over_smoothed}
            gains = {row.name: row.gain for row in sr_plugins.check(low, models, scale).rows}
            mistakes[kind] = [
                f"{kind}: {better} below {worse}"
                for better, worse in permutations(gains, 2)
                if true_gains[better] > true_gains[worse] + 0.5 and gains[better] <= gains[worse]
            ]
            gain_errors += [abs(gains[n] - true_gains[n]) for n in gains if n != "bicubic"]
        print_row(
            up.name,
            f"x{scale}",
            f"{sum(not lines for lines in mistakes.values())} of {len(mistakes)}",
            f"median error of a gain {np.median(gain_errors):.2f} dB",
            *(line for lines in mistakes.values() for line in lines),
        )


def measure_tuning(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """Gain in dB over the untuned model, after a minute's training on real-noise/valid.

    Training gets the left three quarters of each frame, and the rest is scored against the truth.
    """
    valid = argparse.Namespace(data=options.data, split="valid")
    pairs = [(frame, match_truth(frame, truth)) for _, frame, truth in read_frames(valid)]
    for scale, source in product(list_noise_scales(up), ("noisy images alone", "pairs")):
        parts = [[np.hsplit(a, [a.shape[1] * 3 // 4]) for a in pair] for pair in pairs]
        lows, test_lows = ([resample.bin_pixels(p[0][n], scale) for p in parts] for n in (0, 1))
        truths, test_truths = ([p[1][n] for p in parts] for n in (0, 1))
        images, low = (truths, lows) if source == "pairs" else (lows, None)
        tuned = sr_plugins.train(images, low=low, model=options.model, scale=scale)
        before, after = (
            np.array(
                [r.psnr for r in sr_plugins.evaluate(m, test_truths, scale, low=test_lows).rows]
            )
            for m in (up, tuned)
        )
        steps = tuned.model.file.header.training[-1]["steps"]
        gains = f"mean {np.mean(after - before):+.2f}", f"worst {min(after - before):+.2f}"
        print_row(up.name, f"x{scale}", source, *gains, f"{steps} steps")


def measure_microscopy(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """Gain over bicubic in dB for each kind, binned, and with noise of variance 4e-4 x + 1e-4."""
    paths = sorted((options.data / "microscopy/test").iterdir())
    truths = {path.stem: read_image(path) for path in paths}
    # Kinds that no model was trained on.
    sted = sorted((options.data / "microscopy/paired/test/high").iterdir())
    truths |= {f"sted_{path.stem}": read_image(path) for path in sted}
    truths |= {"phase": samples.cell(), "histology": rgb2gray(samples.immunohistochemistry())}
    truths = {name: image.astype(np.float32) for name, image in truths.items()}
    truths = {name: (image - image.min()) / np.ptp(image) for name, image in truths.items()}
    for scale, is_noisy in product((2, 4), (False, True)):
        rng, gains = np.random.default_rng(0), defaultdict(list)
        lows = [resample.bin_pixels(image, scale) for image in truths.values()]
        lows = [rng.normal(low, is_noisy * np.sqrt(4e-4 * low + 1e-4)) for low in lows]
        for row in sr_plugins.evaluate(up, truths, scale, low=lows).rows:
            gains[row.name.partition("_")[0]].append(row.gain)
        kinds = (f"{kind} {fmean(values):+.2f}" for kind, values in gains.items())
        print_row(up.name, f"x{scale}", "noisy" if is_noisy else "clean", *kinds)


def compare_authors(data: Path) -> None:
    """Our two back ends against the MCAN authors' own outputs, and their checkpoints on Set5."""
    reference = np.load(data / "mcan-authors/outputs.npz")
    for variant, scale in product("MST", _SCALES):
        path = data / f"mcan-authors/MCAN-{variant}.pth"
        engine, pytorch = sr_plugins.get(path), sr_plugins.get(path, device="cpu:0")
        expected = reference[f"{variant.lower()}_x{scale}"].clip(0, 1)
        engine_error, pytorch_error = (
            abs(up(reference["input"], scale, in_range=(0, 1), rgb=True) - expected)
            for up in (engine, pytorch)
        )
        print_row(
            f"MCAN-{variant} x{scale}",
            f"PyTorch {pytorch_error.max():.1e}",
            f"engine, in levels: max {255 * engine_error.max():.2f}",
            f"rms {255 * np.sqrt(np.mean(engine_error**2)):.3f}",
            f"Set5 {sr_plugins.evaluate(engine, data / 'benchmarks/set5', scale).mean.psnr:.2f}",
        )


def compare_matlab(data: Path) -> None:
    """Mean difference from MATLAB's imresize, in levels."""
    for scale in _SCALES:
        high, low = (
            np.moveaxis(read_image(data / f"benchmarks/matlab-bicubic/x{scale}_{name}.png"), -1, 0)
            for name in ("hr", "lr")
        )
        result = round_to_dtype(resample.downsample_bicubic(high, scale), np.uint8)
        print_row(f"x{scale}", f"{np.abs(result - np.float32(low)).mean():.3f}")


def measure_size(up: sr_plugins.Upscaler, options: argparse.Namespace) -> None:
    """A network's parameters, and its multiply-adds for a 1280×720 result at ×2, ×3 and ×4."""
    if architecture := getattr(up.model, "architecture", None):
        count = sum(map(prod, architecture.get_parameter_shapes().values()))
        costs = (architecture.get_graph(s).multiply_add_count * 1280 * 720 / s**2 for s in _SCALES)
        print_row(up.name, f"{count:,}", *(f"{cost / 1e9:.2f}G" for cost in costs))


_MODEL_TABLES = {
    "fmd": measure_fmd,
    "real_noise": measure_real_noise,
    "clean": measure_clean,
    "photographs": measure_photographs,
    "uncertainty": measure_uncertainty,
    "invariance": measure_invariance,
    "spots": measure_spots,
    "counts": measure_counts,
    "ranking": measure_ranking,
    "microscopy": measure_microscopy,
    "sizes": measure_size,
    "tuning": measure_tuning,
}
_REFERENCE_TABLES = {"authors": compare_authors, "matlab": compare_matlab}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add, tables = parser.add_argument, _MODEL_TABLES | _REFERENCE_TABLES
    add("data", type=Path)
    add("--only", nargs="+", choices=tables, default=[n for n in _MODEL_TABLES if n != "tuning"])
    add("--models", nargs="+", default=[sr_plugins.DEFAULT])
    add("--sets", nargs="+", default=["benchmarks/set5", "benchmarks/set14"])
    add("--split", choices=["test", "valid"], default="test", help="of the real noisy frames")
    add("--ensemble", action="store_true")
    options = parser.parse_args()
    for name in options.only:
        print(f"\n{tables[name].__doc__}")
        if name in _REFERENCE_TABLES:
            _REFERENCE_TABLES[name](options.data)
            continue
        for model in options.models:
            options.model = model
            _MODEL_TABLES[name](sr_plugins.get(model), options)


if __name__ == "__main__":
    main()
