"""An input and a reference with uncorrelated noise, from one noisy plane.

This is Recorrupted-to-Recorrupted (Pang et al., 2021), extended to downsampling. For a plane y with
noise covariance Σ, the downsampling D, and added noise z of covariance A:

    input = D y + z        reference = y - Σ Dᵀ A⁻¹ z

The second term cancels the covariance Σ Dᵀ between the plane's noise and the input's, so the
squared error against the reference is that against the noise-free plane plus a constant.
Downsampling averages noise away, and A is what restores the spectrum of Σ. Both are applied in
the DCT domain, where a stationary covariance is diagonal.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from sr_plugins.core import resample
from sr_plugins.core.model import Plane
from sr_plugins.core.resample import Downsampling
from sr_plugins.samples.noise import (
    Correlation,
    Floats,
    NoiseModel,
    estimate_noise,
    estimate_noise_mixing,
)


@dataclass(frozen=True)
class PlaneNoise:
    """The noise of a (channels, y, x) plane."""

    channels: tuple[NoiseModel, ...]
    mixing: Floats
    maxima: NDArray[Any]  # of each channel

    @classmethod
    def estimate(cls, plane: NDArray[Any]) -> Self:
        mixing = estimate_noise_mixing(plane) if len(plane) > 1 else np.eye(1)
        return cls(tuple(map(estimate_noise, plane)), mixing, np.fmax.reduce(plane, (1, 2)))

    def draw_white(self, plane: Plane, rng: np.random.Generator) -> Plane:
        """Draw noise for the intensities of `plane`, without correlation between pixels."""
        variances = np.stack(
            [model.compute_variance(c) for model, c in zip(self.channels, plane, strict=True)]
        )
        # Saturated pixels and constant padding have lost their noise.
        is_constant = ndimage.morphological_gradient(plane, (1, 7, 7)) == 0
        variances[(plane >= self.maxima[:, None, None]) | is_constant] = 0
        unit_noise = np.tensordot(self.mixing, rng.standard_normal(plane.shape, np.float32), 1)
        return np.asarray(np.sqrt(variances) * unit_noise, np.float32)

    def draw(self, plane: Plane, rng: np.random.Generator) -> Plane:
        """Draw noise like that of `plane`."""
        return _filter(self.draw_white(plane, rng), np.sqrt(self._compute_spectra(plane.shape[1:])))

    def draw_recorruption(
        self,
        low: Plane,
        scale: int,
        shrink: Downsampling,
        min_added: float,
        rng: np.random.Generator,
        noise_ratio: float = 1,
    ) -> tuple[Plane, Plane]:
        """Draw the terms to add to `low`, the downsampled plane, and to the plane itself.

        The input gets `noise_ratio` times the plane's noise variance, but the added noise has at
        least `min_added` times the variance that `low` retains: less makes the reference noisier.
        """
        height, width = low.shape[1:]
        retained = np.stack(
            [
                _compute_downsampled_spectrum(model.correlation, (height, width), scale, shrink)
                for model in self.channels
            ]
        )
        missing = noise_ratio * self._compute_spectra((height, width)) - retained
        amplitudes = np.sqrt(np.maximum(missing, min_added * retained))
        white = self.draw_white(low, rng)
        upsample = resample.upsample_nearest if shrink == "bin" else resample.upsample_bicubic
        transposed = upsample(_filter(white, 1 / amplitudes), scale) / scale**2
        correction = _filter(transposed, self._compute_spectra(transposed.shape[1:]))
        return _filter(white, amplitudes), -correction

    def _compute_spectra(self, shape: tuple[int, ...]) -> Floats:
        rows, columns = map(_get_frequencies, shape)
        return np.stack([m.correlation.compute_spectrum(rows, columns) for m in self.channels])


def _get_frequencies(length: int) -> Floats:
    return np.pi * np.arange(length, dtype=np.float64) / length


def _filter(plane: Plane, gains: Floats) -> Plane:
    coefficients = fft.dctn(plane, axes=(1, 2)) * gains.astype(np.float32)
    return np.asarray(fft.idctn(coefficients, axes=(1, 2)), np.float32)


def _compute_downsampled_spectrum(
    correlation: Correlation, shape: tuple[int, int], scale: int, shrink: Downsampling
) -> Floats:
    """Return the spectrum of D Σ Dᵀ: the sum over the frequencies that alias to each one."""
    impulses = np.eye(8 * scale)[:, None].repeat(scale, 1)
    taps = resample.downsample(impulses, scale, shrink)[:, 0, 4]
    axes = []
    for length in shape:
        aliases = (_get_frequencies(length) + 2 * np.pi * np.arange(scale)[:, None]) / scale
        responses = abs(np.exp(1j * aliases[..., None] * np.arange(len(taps))) @ taps) ** 2 / scale
        axes.append(list(zip(aliases, responses, strict=True)))
    spectrum = np.zeros(shape)
    for (rows, row_response), (columns, column_response) in product(*axes):
        response = np.outer(row_response, column_response)
        spectrum += response * correlation.compute_spectrum(rows, columns)
    return spectrum
