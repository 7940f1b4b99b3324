"""The error of a model on an example, estimated without a noise-free or sharper image.

The error is the sum of two orthogonal bands. The coarse band is what the input's pixels resolve:
the model runs on the plane itself, and its downsampled result is compared with a reference whose
noise is independent. The fine band has no reference, so it is measured one scale lower, on a
downsampled copy. That copy has more detail in each pixel, so its noise is raised and its error
is weighted down by the same factor.
"""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np

from sr_plugins.core.resample import Downsampling, bin_pixels, crop_to_multiple
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.runtime.time_budget import TimeBudget
from sr_plugins.samples.examples import Example
from sr_plugins.samples.noise import Floats
from sr_plugins.scoring.cases import Band, Case, Row, Sample, bind_upscaler, score_cases
from sr_plugins.scoring.metrics import compute_luma

MIN_ADDED_NOISE = 0.1  # of the plane's own variance: the model sees 5% more noise
_VALUE_RANGE = 0.0, 1.0
_MIN_SCORED_PIXELS = 16  # of one example's input


class ExampleScorer:
    """Scores models on the same examples, with the same added noise and baselines."""

    def __init__(
        self,
        examples: Sequence[Example],
        scale: int,
        shrink: Downsampling,
        rng: np.random.Generator,
    ) -> None:
        self.scale = scale
        self.images = [
            (name, [make_case(example, scale, shrink, rng) for example in group])
            for (_, name), group in groupby(examples, attrgetter("image_index", "name"))
        ]

    @property
    def cases(self) -> list[Case]:
        return [case for _, cases in self.images for case in cases]

    def score(self, upscaler: Upscaler, budget: TimeBudget) -> tuple[Row, ...]:
        """Return a row for each image."""
        upscale = bind_upscaler(upscaler, in_range=_VALUE_RANGE)
        fractions = iter(np.linspace(0, 1, len(self.cases)))

        def report_progress(case: Case) -> Case:
            budget.report_progress(next(fractions))
            return case

        rows = [score_cases(upscale, n, map(report_progress, cases)) for n, cases in self.images]
        budget.report_progress(1)
        return tuple(rows)


def count_usable_pixels(example: Example) -> int:
    """Return the number of input pixels with a reference, or 0 if the reference is constant."""
    known = example.high[:, np.isfinite(example.high).all(0)]
    return known.shape[1] // example.scale**2 if known.size and np.ptp(known, 1).any() else 0


def can_be_scored(example: Example, scale: int) -> bool:
    """Return whether enough pixels have a reference, inside the border that is not scored."""
    if example.scale < scale:
        example = example.downsample(scale, "bin")
    rows, columns = (slice(1, length - 1) for length in example.low.shape[1:])
    return count_usable_pixels(example.cropped((rows, columns))) >= _MIN_SCORED_PIXELS


def make_case(example: Example, scale: int, shrink: Downsampling, rng: np.random.Generator) -> Case:
    bicubic = bind_upscaler(in_range=_VALUE_RANGE)
    if example.noise is None:
        return Case([Sample(example.low, compute_luma(example.high), scale)], _VALUE_RANGE, bicubic)
    noise = compute_luma(example.noise.draw(example.low, rng))
    bands: list[tuple[Band, Example, float]] = [("coarse", example, 1)]
    if scale > 1:
        decay = _estimate_detail_decay(compute_luma(example.low), noise, scale)
        bands.append(("fine", example.downsample(scale, shrink), decay))
    samples, reference_noise = [], 0.0
    for band, source, weight in bands:
        original = Sample(source.low, compute_luma(source.high), scale, band, shrink, weight)
        if source.frame_count > 1:
            samples.append(original)
            # The variance of a frame less the mean of n - 1 others is n times that of the mean.
            reference_noise += original.measure_error(compute_luma(source.low)) / source.frame_count
            continue
        for recorrupted in source.recorrupt(shrink, MIN_ADDED_NOISE, rng, 1 / weight):
            luma = compute_luma(recorrupted.high)
            samples.append(Sample(recorrupted.low, luma, scale, band, shrink, weight / 2))
        # The correction is known exactly. The plane's own noise is only known in distribution.
        height, width = luma.shape
        reference_noise += original.measure_error(luma)
        reference_noise += original.measure_error(original.reference + noise[:height, :width])
    return Case(samples, _VALUE_RANGE, bicubic, reference_noise, float(np.square(noise).mean()))


def _estimate_detail_decay(plane: Floats, noise: Floats, scale: int) -> float:
    """Return the ratio of the scene's fine-band power to that of its downsampled copy.

    The same ratio is assumed between the next finer band and this one. It is about 1 for a
    fractal texture, and 1 / scale² for a scene that the optics have blurred.
    """

    def measure_variances(values: Floats) -> Floats:
        values = crop_to_multiple(values, scale**2)
        return np.array([bin_pixels(values, scale**power).var() for power in range(3)])

    fine, coarser = -np.diff(measure_variances(plane) - measure_variances(noise))
    return float(np.clip(fine / coarser, scale**-2, 1)) if coarser > 0 else 1.0
