"""`train`: a model for the user's own instrument."""

import os
from dataclasses import dataclass, replace
from itertools import accumulate
from math import inf
from numbers import Integral, Real
from typing import Any, Unpack

import numpy as np

from sr_plugins import registry
from sr_plugins._version import __version__
from sr_plugins.core.axes import AxisOptions
from sr_plugins.core.model import Model
from sr_plugins.core.resample import Downsampling, validate_downsampling
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.errors import InputError, ModelError, import_optional
from sr_plugins.models.forest import storage
from sr_plugins.models.forest.model import ForestModel
from sr_plugins.models.loading import create_model
from sr_plugins.models.network import NetworkModel
from sr_plugins.registry.hooks import normalize_name
from sr_plugins.runtime.progress import Progress
from sr_plugins.runtime.time_budget import TimeBudget
from sr_plugins.samples.examples import MIN_PIXELS, Example, collect_examples
from sr_plugins.samples.pixel_size import RECORD_KEY as PIXEL_SIZE_KEY
from sr_plugins.scoring import holdout
from sr_plugins.scoring.estimation import ExampleScorer
from sr_plugins.scoring.evaluation import Evaluation
from sr_plugins.training import targets
from sr_plugins.training.forest.recipes import RECIPES
from sr_plugins.training.kinds import FORESTS, TRAINABLE

MAX_SCALE = 8
# Of the references that are read. A denoiser's time goes into its steps, which see fewer pixels.
_PIXELS_PER_MINUTE, _DENOISER_PIXELS_PER_MINUTE, _MAX_PIXELS = 16e6, 2e6, 64e6
_MAX_SCORED_PIXELS = 2e6


@dataclass(frozen=True)
class _Job:
    """What the trainers of forests and networks share."""

    name: str
    scale: int
    shrink: Downsampling
    examples: list[Example]
    scorer: ExampleScorer  # of the held-out examples
    rng: np.random.Generator

    def score(self, model: Model, budget: TimeBudget) -> Evaluation:
        rows = self.scorer.score(Upscaler(model, self.name), budget)
        return Evaluation(self.name, self.scale, rows)


def train(
    images: Any,
    *,
    low: Any = None,
    frame_axis: int | None = None,
    model: str | os.PathLike[str] = "forest-agr",
    scale: int = 2,
    minutes: float = 1,
    shrink: Downsampling = "bin",
    pixel_size: float | None = None,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress | None = None,
    **axis_options: Unpack[AxisOptions],
) -> Upscaler:
    """Train a model on your own images, and score it on a held-out fifth of them.

    Parameters
    ----------
    images : array, file or directory, or a list or dictionary of them
        Every plane of a stack is used. With `low` they are the references. Without it they are
        images as the model will get them, and may be noisy.
    low : as `images`, optional
        Inputs of the same scenes, with pixels `scale` times as large. They are paired with `images`
        by name, or else by position. The model's results have the intensities of `low`.
    frame_axis : int, optional
        The axis of each image that holds repeated frames of one unchanging field.
    model : str or path
        "forest-agr", "forest-cascade", "forest-gr", "forest-adrf" or "forest-rf"; or the name or
        file of a network, such as "restore", which needs torch. A network starts from its current
        weights, and keeps them unless it does better on the held-out data.
    scale : int
        From 2 to 8 for a forest, 1 to 4 for "restore", and 2 to 4 for an MCAN.
    minutes : float
        Sets how much data is used, and ends the training early on a slow machine.
    shrink : "bin" or "bicubic"
        The mean of each block as in a camera, or MATLAB's bicubic as in the papers.
    pixel_size : float, optional
        Of the images that the model will get, in micrometers. By default it is read from the files.
        The model records it, and `sr-plugins check` reports an image that differs.
    seed : int
        The same seed gives the same model, unless the time runs out.
    device : str
        Where a network trains: "cpu", or a PyTorch device such as "cuda". The result is on "cpu".
    progress : callable, optional
        Called as `progress(done, total)` on this thread. An exception from it stops the work.
    channel_axis, rgb, spatial_axes
        As for `Upscaler`.

    Returns
    -------
    Upscaler
        `held_out_report` gives its scores, and `install` saves it under a name.

    Examples
    --------
    >>> from skimage import data
    >>> mine = train(data.camera()[:256, 128:384], minutes=0.5)
    >>> holdout.held_out_report(mine).mean.gain > 0
    True
    """
    (name, network), shrink = _resolve_model(model), validate_downsampling(shrink)
    _validate_settings(minutes, seed, low, frame_axis, axis_options)
    if pixel_size is not None and not (
        isinstance(pixel_size, Real) and 0 < float(pixel_size) < inf
    ):
        raise InputError(f"pixel_size must be a positive number, not {pixel_size!r}.")
    scales = network.scales if network else range(2, MAX_SCALE + 1)
    if not isinstance(scale, Real) or scale not in scales:
        raise InputError(
            f"{name} trains at an integer scale from {min(scales)} to {max(scales)}, not "
            f"{scale!r}. For scale=1, train restore; for 5 to {MAX_SCALE}, train a forest."
        )
    if not network and device != "cpu":
        raise InputError(f"A forest trains on the CPU only, not on device={device!r}.")
    if network:
        from sr_plugins.engine.pytorch import validate_device

        device = validate_device(device)
    scale, minutes, seed = int(scale), float(minutes), int(seed)
    budget, rng = TimeBudget(60 * minutes, progress), np.random.default_rng(seed)
    budget.report_progress(0)
    failures: list[str] = []
    pixel_rate = _DENOISER_PIXELS_PER_MINUTE if 1 in scales else _PIXELS_PER_MINUTE
    examples = collect_examples(
        images,
        low,
        scale,
        options=axis_options,
        max_pixels=min(max(pixel_rate * minutes, MIN_PIXELS), _MAX_PIXELS),
        rng=rng,
        budget=budget.subdivide(0, 0.2),
        frame_axis=frame_axis,
        failures=failures,
    )
    image_count = len({example.image_index for example in examples})
    sizes = [float(size) for one in examples if (size := pixel_size or one.pixel_size)]
    examples, held_out = holdout.split_examples(examples, scale, rng)
    scorer = ExampleScorer(_limit_pixels(held_out, rng), scale, shrink, rng)
    del held_out
    job = _Job(name, scale, shrink, examples, scorer, rng)
    if network:
        trained, record, report = _tune_network(job, network, device, budget.subdivide(0.2, 1))
    else:
        trained, record, report = _fit_forest(job, minutes, budget.subdivide(0.2, 1))

    unit = "pair" if low is not None else "image" if frame_axis is None else "field"
    data = f"{image_count} {unit}{'s' * (image_count > 1)}"
    record |= {"model": name, "data": data, "shrink": shrink if low is None else None}
    record |= {"seed": seed, "seconds": round(budget.elapsed, 1), "version": __version__}
    record |= holdout.convert_to_record(report) | {"skipped": failures}
    record |= {PIXEL_SIZE_KEY: [min(sizes), max(sizes)]} if sizes else {}
    summary = f"{name} trained on {data}: {report.mean.gain:+.2f} dB over bicubic, held out."
    assert trained.file is not None
    history = (*trained.file.header.training, record)
    header = replace(trained.file.header, scales=(scale,), training=history, summary=summary)
    return Upscaler(create_model(replace(trained.file, header=header)), f"my-{name}")


def _limit_pixels(examples: list[Example], rng: np.random.Generator) -> list[Example]:
    """Return a random subset of about `_MAX_SCORED_PIXELS`, in the same order."""
    order = rng.permutation(len(examples))
    starts = accumulate((examples[index].high[0].size for index in order), initial=0)
    kept = (index for index, n in zip(order, starts, strict=False) if n < _MAX_SCORED_PIXELS)
    return [examples[index] for index in sorted(kept)]


def _fit_forest(
    job: _Job, minutes: float, budget: TimeBudget
) -> tuple[Model, dict[str, Any], Evaluation]:
    from sr_plugins.training.forest.fitting import fit_stages  # deferred: it imports scikit-learn

    pixel_count = sum(example.high[0].size for example in job.examples) // job.scale**2
    recipe = RECIPES[job.name].adapt_to_budget(minutes, pixel_count)
    # Each example is released once it is converted, so that its memory is reused.
    examples = (job.examples.pop(0) for _ in range(len(job.examples)))
    pairs = (
        (pair.low, pair.high)
        for example in examples
        for pair in targets.make_downsampled_examples([example], job.scale, job.shrink, job.rng)
    )
    stages, record = fit_stages(pairs, job.scale, recipe, job.rng, budget.subdivide(0, 7 / 8))
    forest = ForestModel(storage.pack({job.scale: stages}, [], ""))
    return forest, record, job.score(forest, budget.subdivide(7 / 8, 1))


def _tune_network(
    job: _Job, start: NetworkModel, device: str, budget: TimeBudget
) -> tuple[Model, dict[str, Any], Evaluation]:
    """Return the best on the held-out data of the initial network and its checkpoints."""
    from sr_plugins.training.network.tuning import tune

    best: Model = start
    report = initial_report = job.score(best, budget.subdivide(0, 0.05))
    if is_self_supervised := 1 in start.scales and job.examples[0].noise is not None:
        examples = targets.make_denoiser_examples(
            job.examples, Upscaler(best), job.scale, job.shrink, job.rng
        )
    else:
        examples = list(
            targets.make_downsampled_examples(job.examples, job.scale, job.shrink, job.rng)
        )
    best_steps, cut_short, seed = 0, False, int(job.rng.integers(1 << 31))
    for checkpoint in tune(
        start.file, examples, seed, budget.subdivide(0.05, 0.95), device, is_self_supervised
    ):
        cut_short = checkpoint.cut_short
        try:
            model = create_model(checkpoint.file)
            candidate_report = job.score(model, TimeBudget())
        except ValueError:  # its weights or its results are not finite
            break
        if candidate_report.mean.psnr > report.mean.psnr:
            best, best_steps, report = model, checkpoint.steps, candidate_report
    budget.report_progress(1)
    record = {"steps": best_steps, "gain_before": initial_report.mean.gain}
    return best, record | {"unchanged": not best_steps, "cut_short": cut_short}, report


def _resolve_model(model: Any) -> tuple[str, NetworkModel | None]:
    """Return the model's name, and the network to start from unless it is a forest."""
    if isinstance(model, str) and normalize_name(model) in FORESTS:
        return normalize_name(model), None
    upscaler = registry.get(model) if isinstance(model, str | os.PathLike) else None
    if upscaler and upscaler.model.file and upscaler.model.file.header.architecture == "imported":
        raise ModelError("An imported model cannot be trained. Start from 'restore' or an MCAN.")
    if not upscaler or not isinstance(upscaler.model, NetworkModel):
        raise ModelError(
            f"Cannot train {model!r}. Use one of {', '.join(TRAINABLE)}, or a network's file."
        )
    import_optional("torch", "torch", "Training a network")
    return upscaler.name, upscaler.model


def _validate_settings(
    minutes: Any, seed: Any, low: Any, frame_axis: Any, options: AxisOptions
) -> None:
    if not isinstance(minutes, Real) or not 0 < float(minutes) < inf:
        raise InputError(f"minutes must be a positive number, not {minutes!r}.")
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"seed must be a non-negative integer, not {seed!r}.")
    if not isinstance(frame_axis, Integral | None):
        raise InputError(f"frame_axis must be an integer or None, not {frame_axis!r}.")
    if frame_axis is not None and low is not None:
        raise InputError("Pass either low or frame_axis: each one defines the references.")
    if unknown := sorted(options.keys() - AxisOptions.__annotations__.keys()):
        raise TypeError(f"train() got an unexpected keyword argument {unknown[0]!r}")
