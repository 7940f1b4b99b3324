"""Redo the forest paper's experiments: tables 1 to 3, the operation count, and figure 2.

    python benchmarks/forest_paper.py DATA --plot docs/images/forest-depth.png

DATA holds photos/t91, benchmarks/set5 and benchmarks/set14. The plot needs matplotlib.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from skimage.metrics import peak_signal_noise_ratio

from sr_plugins.core import resample
from sr_plugins.core.adaptors import LUMA
from sr_plugins.models.forest import storage
from sr_plugins.models.forest.growing import Grower, compute_residuals
from sr_plugins.models.forest.patches import PatchGrid
from sr_plugins.models.forest.products import Floats, pad_to_lanes
from sr_plugins.models.forest.refining import refine
from sr_plugins.models.forest.splitting import Splitter
from sr_plugins.models.forest.stage import Stage
from sr_plugins.models.forest.trees import Forest, augment_samples
from sr_plugins.runtime.time_budget import TimeBudget
from sr_plugins.samples import corpus
from sr_plugins.training.forest import fitting, photographs
from sr_plugins.training.forest.recipes import RECIPES
from sr_plugins.training.forest.sampling import Pair, draw_samples, fit_coding

PAPER = replace(RECIPES["forest-agr"], turns=False)
STEPS = 12  # of both refinements, so that neither is compared half solved
TABLE_1 = {"set5": {2: 36.55, 3: 32.50, 4: 30.13}, "set14": {2: 32.27, 3: 29.07, 4: 27.25}}
TABLE_2 = {
    ("RF", 12): (32.38, 447.54),
    ("ADRF", 12): (32.54, 446.71),
    ("ADRF+GR", 6): (32.46, 19.81),
    ("ADRF+AGR", 6): (32.48, 19.81),
}
TABLE_3 = {
    "RF": (3.24, 3.92, 0.67),
    "ADRF": (3.14, 5.54, 0.33),
    "ADRF+GR": (3.36, 15.65, 0.10),
    "ADRF+AGR": (3.12, 7.06, 0.20),
}
SWEEP = {(method, depth) for method in TABLE_3 for depth in (0, 2, 4, 5, 6, 8, 10, 12)}


def make_luma_pairs(images: list[photographs.Photograph], scale: int) -> list[Pair]:
    """Follow the paper: 8-bit luma, downsampled in floating point."""
    lumas = (
        np.rint(16 + np.einsum("c,cyx->yx", LUMA, p) * 219 / 255)[None] if len(p) == 3 else p
        for p in images
    )
    highs = (resample.crop_to_multiple(luma, scale).astype(np.float32) / 255 for luma in lumas)
    return fitting.make_initial_pairs(
        ((resample.downsample_bicubic(high, scale), high) for high in highs), scale
    )


def measure_psnr(stage: Stage | None, pairs: list[Pair], scale: int) -> float:
    inner, scores = (slice(scale, -scale),) * 2, []
    for estimate, truth in pairs:
        result = np.rint(255 * (stage.add_detail(estimate) if stage else estimate)).clip(0, 255)
        scores.append(peak_signal_noise_ratio(255 * truth[inner], result[inner], data_range=255))
    return float(np.mean(scores))


def grow_forests(
    pairs: list[Pair], scale: int, requested: set[tuple[str, int]], seed: int
) -> Iterator[tuple[str, int, Stage]]:
    """Yield the requested methods and depths. Shallow forests are snapshots of deep ones."""
    rng = np.random.default_rng(seed)
    coding = fit_coding(pairs, scale, 0, PAPER, rng)
    features, targets = draw_samples(pairs, coding, PAPER.patches, PAPER.turns, rng, TimeBudget())
    features, targets = features[:, : coding.feature_count], targets[:, : coding.basis.shape[1]]
    settings, center = fitting.create_regressor(PAPER, coding, seed), features.mean(0)
    x, y = augment_samples(features, center), pad_to_lanes(targets)
    splitter = Splitter(len(center), targets.shape[1], feature_weight=settings.feature_weight)
    for family in sorted({method.split("+")[0] for method, _ in requested}):
        grower = Grower(
            x,
            y,
            splitter,
            tree_count=settings.n_estimators,
            alternating=family == "ADRF",
            min_leaf_size=settings.min_samples_leaf,
            alpha=settings.alpha,
            seed=seed,
        )
        for depth, method in sorted((d, m) for m, d in requested if m.startswith(family)):
            while grower.trees.depth < depth:
                grower.grow_level()
            forest = grower.get_forest()
            if "+" in method:
                forest = Forest(forest.trees, pad_to_lanes(forest.leaves * method.endswith("AGR")))
                residual = compute_residuals(forest, x, y, grower.members)
                steps = refine(forest, x, residual, grower.members, settings.refinement_alpha)
                list(islice(steps, STEPS))
            yield method, depth, Stage(coding, center, forest)


def count_megabytes(stage: Stage) -> tuple[float, float]:
    """Return the size as our files store it, and with leaves that hold whole patches in float64."""
    arrays = storage.pack({stage.coding.scale: [stage]}, [], "").arrays
    whole = stage.forest.leaves[..., 0].size * len(stage.coding.basis) * 8
    return sum(array.nbytes for array in arrays.values()) / 1e6, whole / 1e6


def count_gigaflops(stage: Stage, side: int = 512) -> tuple[float, float]:
    """Count operations for a square result: ours, and with leaves that hold whole patches."""
    coding, trees = stage.coding, stage.forest.trees
    pixels, outputs = coding.basis.shape
    patches = len(PatchGrid(np.zeros((side, side), np.float32), coding.scale, coding.margin))
    shared = 2 * coding.projection.size + 2 * len(trees) * trees.depth + pixels
    each_output = 2 * len(trees) * (trees.feature_count + 1)
    ours, whole = each_output * outputs + 2 * coding.basis.size, each_output * pixels
    bicubic = 8 * side**2 * (1 + 1 / coding.scale)
    return tuple((patches * (shared + leaves) + bicubic) / 1e9 for leaves in (ours, whole))


def measure_strength(stage: Stage, pairs: list[Pair]) -> tuple[float, ...]:
    """Return the patch errors of the forest and its trees in levels, and their correlation."""
    pixels = np.eye(len(stage.coding.basis), dtype=np.float32)
    rng = np.random.default_rng(0)
    features, truth = draw_samples(
        pairs, replace(stage.coding, basis=pixels), 30_000, False, rng, TimeBudget()
    )
    features, truth = features[:, : len(stage.center)], truth[:, : len(pixels)]
    x, expansion = augment_samples(features, stage.center), pad_to_lanes(stage.coding.basis).T
    errors: Floats = np.stack(
        [
            255 * (tree.predict(x) @ expansion - truth).ravel()
            for tree in stage.forest.iterate_trees()
        ]
    )
    correlation = np.corrcoef(errors)[np.triu_indices(len(errors), 1)].mean()
    return abs(errors.mean(0)).mean(), abs(errors).mean(), correlation


def plot_gains(gains: dict[tuple[str, int], float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for method, marker in zip(TABLE_3, "osv^", strict=True):
        points = sorted((depth, gain) for (name, depth), gain in gains.items() if name == method)
        axes.plot(*zip(*points, strict=True), marker=marker, label=method)
    axes.set(xlabel="Maximum depth", ylabel="Gain over bicubic (dB)", title="Set5, ×3")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=120)


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=3, help="to average the tables over")
    parser.add_argument("--plot", type=Path, help="sweep the depth in the first run, and plot it")
    options = parser.parse_args()
    images = photographs.build_pyramid(corpus.read_photographs([options.data / "photos/t91"]))
    sets = {name: corpus.read_photographs([options.data / "benchmarks" / name]) for name in TABLE_1}

    results, gains = defaultdict(list), {}
    for scale in (3, 2, 4):
        training = make_luma_pairs(images, scale)
        tests = {name: make_luma_pairs(sets[name], scale) for name in sets}
        bicubic = {name: measure_psnr(None, tests[name], scale) for name in sets}
        for seed in range(options.runs):
            requested = {*TABLE_2, *((m, 5) for m in TABLE_3)} if scale == 3 else {("ADRF+AGR", 6)}
            swept = SWEEP if options.plot and (scale, seed) == (3, 0) else set()
            for method, depth, stage in grow_forests(training, scale, requested | swept, seed):
                score = measure_psnr(stage, tests["set5"], scale)
                print(f"x{scale} run {seed} {method} depth {depth}: {score:.3f}", flush=True)
                if swept:
                    gains[method, depth] = score - bicubic["set5"]
                if scale == 3 and (method, depth) in TABLE_2:
                    results[method, depth].append(
                        (score, *count_megabytes(stage), *count_gigaflops(stage))
                    )
                if depth == 5:
                    results[method].append(measure_strength(stage, tests["set5"]))
                for name in sets if (method, depth) == ("ADRF+AGR", 6) else ():
                    results[name, scale].append(
                        (bicubic[name], measure_psnr(stage, tests[name], scale))
                    )
    mean = {key: np.mean(rows, 0, float).tolist() for key, rows in results.items()}

    print("\nTable 1: set, scale, bicubic, ADRF+AGR at depth 6, the paper's")
    for name, scores in TABLE_1.items():
        for scale, score in scores.items():
            print_row(name, scale, *mean[name, scale], score)
    print("\nTable 2: method, depth, PSNR, MB as stored, MB in float64; the paper's PSNR and MB")
    for key, published in TABLE_2.items():
        print_row(*key, *mean[key][:3], *published)
    print("\nGFLOPs for 512×512 at ×3: ours, with whole patches, the paper's")
    print_row(*mean["ADRF+AGR", 6][3:], 2.75)
    print("\nTable 3: mean absolute error of the forest and its trees, correlation; the paper's")
    for method, published in TABLE_3.items():
        print_row(method, *mean[method], *published)
    if options.plot:
        plot_gains(gains, options.plot)


if __name__ == "__main__":
    main()
