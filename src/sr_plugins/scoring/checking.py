"""`check`: a ranking of models on an image that has no noise-free or sharper counterpart."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf, nan
from typing import Any, ClassVar, Unpack

import numpy as np

from sr_plugins import registry
from sr_plugins.core import labeled_arrays
from sr_plugins.core.axes import AxisOptions, resolve_axes
from sr_plugins.core.inputs import is_labeled
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.core.values import validate_dtype
from sr_plugins.errors import InputError, ModelError
from sr_plugins.runtime.progress import Progress, ignore_progress, map_progress, split_progress
from sr_plugins.runtime.time_budget import TimeBudget
from sr_plugins.samples.cropping import crop_lazily
from sr_plugins.samples.examples import MIN_SIZE, collect_examples
from sr_plugins.samples.excerpts import excerpt
from sr_plugins.scoring.cases import Row, bind_upscaler
from sr_plugins.scoring.estimation import ExampleScorer, can_be_scored
from sr_plugins.scoring.evaluation import validate_integer_scale
from sr_plugins.scoring.notebook import render_report
from sr_plugins.scoring.stack_gains import MIN_DIFFERENCE, ContextScorer, DepthScorer, StackGain

type ModelOrName = Upscaler | str | os.PathLike[str]

BASELINES = "bicubic", "smoothed"
_PIXEL_COUNT = 1 << 20


@dataclass(frozen=True)
class Check:
    """The ranking of models on one image. It prints as a table with a verdict.

    Attributes
    ----------
    rows : tuple of Row
        One for each model and each baseline, best first, with `name`, `psnr`, `gain`,
        `gain_over_smoothed` and `seconds`. The time is that for one million input pixels.
    failures : tuple of str
        The error of each model that could not run.
    stack_gains : tuple of StackGain
        Each model's `gain` from Z scaling and from context, if they were checked.
    """

    scale: int
    rows: tuple[Row, ...]
    failures: tuple[str, ...] = ()
    stack_gains: tuple[StackGain, ...] = ()
    limits: ClassVar[str] = (
        "These are estimates from the image's own noise and detail, so trust the order more than "
        "the figures. They cannot show a detail finer than the optics resolved, nor that any one "
        "new detail is real. `smoothed` is bicubic followed by the best Gaussian blur."
    )

    @property
    def verdict(self) -> str:
        planes = [self._describe_planes()] if self.rows or not self.stack_gains else []
        return " ".join([*planes, *(gain.verdict for gain in self.stack_gains)])

    def _describe_planes(self) -> str:
        models = [row for row in self.rows if row.name not in BASELINES]
        if not models:
            return "No model was compared with the baselines."
        best = models[0]
        blur_helps = best.smoothed_psnr - best.bicubic_psnr > MIN_DIFFERENCE
        if best.gain_over_smoothed > MIN_DIFFERENCE:
            verdict = f"{best.name} helps on this image: {best.gain:.2f} dB better than bicubic"
            verdict += f", and {best.gain_over_smoothed:.2f} dB better than smoothed" * blur_helps
        else:
            baseline = "bicubic followed by a blur" if blur_helps else "bicubic"
            verdict = f"No model here is clearly better than {baseline}. Use that, or train a model"
        worse = [row.name for row in models if row.gain < -MIN_DIFFERENCE]
        return f"{verdict}." + f" Worse than bicubic: {', '.join(worse)}." * bool(worse)

    def table(self) -> list[list[str]]:
        """Return the headings and then the rows, as text."""
        gains = [
            [f"{one.name}, {one.feature}", "", f"{one.gain:+.2f}", "", ""]
            for one in self.stack_gains
        ]
        rows = [
            [
                row.name,
                f"{row.psnr:.2f}",
                f"{row.gain:+.2f}",
                f"{row.gain_over_smoothed:+.2f}",
                "" if np.isnan(row.seconds) else f"{row.seconds:.2f}",
            ]
            for row in self.rows
        ]
        return [["Model", "PSNR", "Gain", "Over smoothed", "s/Mpx"], *rows, *gains]

    def format_table(self) -> str:
        table = self.table()
        name_width, *widths = (max(map(len, column)) + 2 for column in zip(*table, strict=True))
        lines = [
            (name.ljust(name_width) + "".join(map(str.rjust, cells, widths, strict=True))).rstrip()
            for name, *cells in table
        ]
        return "\n".join(lines)

    def __str__(self) -> str:
        return "\n".join([self.format_table(), self.verdict, *self.failures, self.limits])

    def _repr_html_(self) -> str:
        gains = [row.gain for row in self.rows] + [one.gain for one in self.stack_gains]
        return render_report(self.table(), gains, [self.verdict, *self.failures, self.limits])


def check(
    image: Any,
    models: ModelOrName | Iterable[ModelOrName] = (registry.DEFAULT,),
    scale: int | Sequence[float] = 2,
    *,
    context_axis: Any = None,
    seed: int = 0,
    progress: Progress | None = None,
    **axis_options: Unpack[AxisOptions],
) -> Check:
    """Estimate each model's error on an image, and rank the models with bicubic and `smoothed`.

    The image's noise is estimated, and the references are made independent of it, so a model
    gains nothing by keeping or sharpening noise.

    Parameters
    ----------
    image : array_like
        In memory, or a dask or zarr array. About one million pixels are drawn from it.
    models : Upscaler, name or path, or several
    scale : int, or one number for each of the last axes
        A scale of 1 checks denoising. One such as (4, 1, 1) checks Z scaling against cubic.
    context_axis : int, optional
        Also check whether adjacent planes along this axis improve denoising.
    seed : int
        For the windows and the added noise.
    progress : callable, optional
        Called as `progress(done, total)`. An exception from it stops the work.
    channel_axis, rgb, spatial_axes
        As for `Upscaler`.

    Examples
    --------
    >>> from skimage import data
    >>> sorted(row.name for row in check(data.camera()[:128, 192:320], "mcan-t").rows)
    ['bicubic', 'mcan-t', 'smoothed']
    """
    if not hasattr(image, "shape"):
        raise InputError(f"check takes one array, not a {type(image).__name__}. Read or stack it.")
    progress, bicubic = progress or ignore_progress, registry.get("bicubic")
    if is_labeled(image):
        axis_options = labeled_arrays.complete_options(image, axis_options)
        context_axis = labeled_arrays.get_axis_index(image, context_axis)
        image = labeled_arrays.get_values(image)
    axes = resolve_axes(image.shape, validate_dtype(crop_lazily(image).dtype), **axis_options)
    plane_scale: Any = scale
    depth_axis, scorers = None, list[DepthScorer | ContextScorer]()
    if isinstance(scale, list | tuple):
        factors = axes.get_factors(bicubic.parse_scale(scale))
        plane_scale = bicubic.parse_scale([factors[axis] for axis in axes.spatial])
        if (depth_axis := axes.find_depth_axis(scale)) is not None:
            scorers.append(DepthScorer(image, axes, depth_axis, factors[depth_axis], seed))
    plane_scale = validate_integer_scale(bicubic, plane_scale)
    if context_axis is not None:
        scorers.append(ContextScorer(image, axes, axes.parse_context_axis(context_axis), seed))
    models = [models] if isinstance(models, Upscaler | str | os.PathLike) else list(models)
    models = [model for model in dict.fromkeys(models) if model not in BASELINES]
    rows, gains, failures, scorer = list[Row](), [], [], None
    if plane_scale > 1 or depth_axis is None or context_axis is not None:  # as in the call
        scorer = _create_scorer(
            image, plane_scale, seed, map_progress(progress, 0, 0.2), axis_options
        )
        baseline = _score_model(bicubic, scorer, map_progress(progress, 0.2, 0.4 if models else 1))
        smoothed = replace(baseline, name="smoothed", psnr=baseline.smoothed_psnr, seconds=nan)
        rows += baseline, replace(smoothed, ssim=nan)
    for index, model in enumerate(models):
        model_progress = split_progress(map_progress(progress, 0.4, 1), index, len(models))
        first, *others = (
            split_progress(model_progress, n, len(scorers) + 1) for n in range(len(scorers) + 1)
        )
        try:
            upscaler = model if isinstance(model, Upscaler) else registry.get(model)
            if upscaler.name != bicubic.name:
                rows += [_score_model(upscaler, scorer, first)] if scorer else []
                for stack_scorer, stack_progress in zip(scorers, others, strict=True):
                    gains.append(stack_scorer.score(upscaler, stack_progress))
        except (ModelError, InputError) as error:  # the latter for a scale that the model lacks
            failures.append(str(error))
    rows.sort(key=lambda row: -row.psnr)
    return Check(plane_scale, tuple(rows), tuple(failures), tuple(gains))


def _create_scorer(
    image: Any, scale: int, seed: int, progress: Progress, options: AxisOptions
) -> ExampleScorer:
    windows = excerpt(
        image, pixels=_PIXEL_COUNT, seed=seed, progress=map_progress(progress, 0, 0.5), **options
    )
    rng = np.random.default_rng(seed)
    examples = collect_examples(
        {"The image": windows.high},
        None,
        scale,
        options=windows.axis_options,
        max_pixels=inf,
        rng=rng,
        budget=TimeBudget(progress=map_progress(progress, 0.5, 1)),
    )
    if not (examples := [example for example in examples if can_be_scored(example, scale)]):
        raise InputError("The image is blank or NaN after downsampling. Crop it to its content.")
    return ExampleScorer(examples, scale, "bin", rng)


def _score_model(upscaler: Upscaler, scorer: ExampleScorer, progress: Progress) -> Row:
    inputs = [sample.low for case in scorer.cases for sample in case.samples]
    # The first call loads kernels, which must not count toward the model's time.
    bind_upscaler(upscaler)(inputs[0][:, :MIN_SIZE, :MIN_SIZE], scorer.scale)
    (row,) = scorer.score(upscaler, TimeBudget(progress=progress))
    megapixels = sum(plane[0].size for plane in inputs) / 1e6
    return replace(row, name=upscaler.name, seconds=row.seconds / megapixels)
