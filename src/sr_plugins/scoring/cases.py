"""The scoring loop of `evaluate`, `check` and the held-out report, and its two baselines."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, nan, pi
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sr_plugins import registry
from sr_plugins.core import resample
from sr_plugins.core.resample import Downsampling
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.samples.alignment import blur_valid_pixels
from sr_plugins.samples.noise import Floats
from sr_plugins.scoring.metrics import compute_luma, compute_psnr, compute_ssim

type Upscale = Callable[[NDArray[Any], int], NDArray[Any]]  # of (channels, y, x), and the scale
# What is scored: everything, the result's downsampled copy, or the detail that this copy lacks.
type Band = Literal["full", "coarse", "fine"]

SMOOTHING_SIGMAS = (0, 0.4, 0.5, 0.6, 0.8, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6)
_MAX_ESTIMATED_GAIN = 8  # over `smoothed`, in squared error; larger estimates are compressed


@dataclass(frozen=True)
class Row:
    """The scores of one image, or their mean. PSNR is in dB."""

    name: str
    psnr: float
    ssim: float
    bicubic_psnr: float
    bicubic_ssim: float
    seconds: float
    smoothed_psnr: float = nan  # missing in the reports of old model files

    @property
    def gain(self) -> float:
        """The PSNR over bicubic's, in dB."""
        return self.psnr - self.bicubic_psnr if self.psnr != self.bicubic_psnr else 0.0

    @property
    def gain_over_smoothed(self) -> float:
        """The PSNR over that of bicubic followed by the best Gaussian blur, in dB."""
        return self.psnr - self.smoothed_psnr if self.psnr != self.smoothed_psnr else 0.0


@dataclass(frozen=True)
class Sample:
    """An input, and the luma that its result is compared with."""

    low: NDArray[Any]
    reference: Floats  # NaN where it is not scored
    scale: int
    band: Band = "full"
    shrink: Downsampling = "bin"
    weight: float = 1.0

    @property
    def interior(self) -> tuple[slice, slice]:
        """The reference without a border of one input pixel."""
        border = 1 if self.band == "coarse" else self.scale
        return slice(border, -border), slice(border, -border)

    def measure_error(self, result: Floats) -> float:
        """Return the weighted mean squared error of a result's luma, in this sample's band."""
        if self.band == "coarse" and result.shape != self.reference.shape:
            result = resample.downsample(result, self.scale, self.shrink)
        residual = (result - self.reference)[self.interior]
        is_unknown = np.isnan(self.reference[self.interior])
        residual[is_unknown] = 0
        total = np.square(residual).sum()
        if self.band == "fine":
            coarse = resample.downsample(residual, self.scale, self.shrink)
            total -= self.scale**2 * np.square(coarse).sum()
        return self.weight * float(total) / max(int((~is_unknown).sum()), 1)


class Measurement(NamedTuple):
    squared_error: float
    ssim: float


class Baselines(NamedTuple):
    bicubic: Measurement
    smoothed_error: float
    noise_error: float  # what the references' noise adds to every squared error


@dataclass(frozen=True)
class Case:
    """The samples of one plane or tile, whose weighted errors add up to its error."""

    samples: Sequence[Sample]
    value_range: tuple[float, float]
    bicubic: Upscale
    reference_noise: float = 0.0  # the estimated error of a noise-free result
    input_noise: float = 0.0  # the estimated variance of the inputs' noise

    @cached_property
    def pixel_count(self) -> int:
        return int(np.isfinite(self.samples[0].reference[self.samples[0].interior]).sum())

    @cached_property
    def baselines(self) -> Baselines:
        results = [compute_luma(self.bicubic(s.low, s.scale)[:3]) for s in self.samples]
        bicubic = self.measure(results)
        best_error, best_sigma = bicubic.squared_error, 0.0
        for sigma in SMOOTHING_SIGMAS[1:]:  # the error has one minimum
            error = sum(
                sample.measure_error(blur_valid_pixels(result, np.isfinite(result), sigma))
                for sample, result in zip(self.samples, results, strict=True)
            )
            if not error < best_error:
                break
            best_error, best_sigma = error, sigma
        # The estimate of the references' noise is less accurate than the differences between the
        # errors. It must leave `smoothed` at least the error of a Wiener filter of its width.
        min_error = self.input_noise / (1 + 2 * pi * (best_sigma / self.samples[0].scale) ** 2)
        return Baselines(bicubic, best_error, min(self.reference_noise, best_error - min_error))

    def measure(self, results: Sequence[Floats]) -> Measurement:
        """Score the luma of each sample's result. SSIM is that of the last sample."""
        error = sum(s.measure_error(r) for s, r in zip(self.samples, results, strict=True))
        last = self.samples[-1]
        planes = results[-1][last.interior], last.reference[last.interior]
        return Measurement(error, compute_ssim(*planes, self.value_range))


def bind_upscaler(upscaler: Upscaler | None = None, **keywords: Any) -> Upscale:
    """Return the call of `upscaler`, by default bicubic, on one (channels, y, x) plane."""
    call = upscaler or registry.get("bicubic")
    return lambda plane, scale: call(plane, scale, channel_axis=0, rgb=len(plane) > 1, **keywords)


def score_cases(upscale: Upscale, name: str, cases: Iterable[Case]) -> Row:
    """Score one image beside the baselines. The errors of its cases are pooled by their area."""
    rows, weights, seconds, minimum, maximum, is_estimate = [], [], 0.0, inf, -inf, False
    for case in cases:
        if not case.pixel_count:
            continue
        start_time = time.perf_counter()
        results = [upscale(sample.low, sample.scale) for sample in case.samples]
        seconds += time.perf_counter() - start_time
        model = case.measure([compute_luma(result[:3]) for result in results])
        del results
        bicubic, smoothed_error, noise_error = case.baselines
        errors = model.squared_error, bicubic.squared_error, smoothed_error
        rows.append([*np.subtract(errors, noise_error), model.ssim, bicubic.ssim])
        weights.append(case.pixel_count)
        minimum, maximum = min(minimum, case.value_range[0]), max(maximum, case.value_range[1])
        is_estimate |= noise_error != 0
    if not rows:
        return Row(name, nan, nan, nan, nan, seconds)
    error, bicubic_error, smoothed_error, ssim, bicubic_ssim = (
        _average_finite(column, weights) for column in zip(*rows, strict=True)
    )
    if is_estimate and error < (limit := smoothed_error / _MAX_ESTIMATED_GAIN):
        error = limit**2 / (2 * limit - error)  # positive, and in the same order
    psnr, bicubic_psnr, smoothed_psnr = (
        compute_psnr(value, (maximum - minimum) or 1)
        for value in (error, bicubic_error, smoothed_error)
    )
    return Row(name, psnr, ssim, bicubic_psnr, bicubic_ssim, seconds, smoothed_psnr)


def _average_finite(values: Sequence[float], weights: Sequence[int]) -> float:
    finite = [pair for pair in zip(values, weights, strict=True) if np.isfinite(pair[0])]
    return fmean(*zip(*finite, strict=True)) if finite else nan
