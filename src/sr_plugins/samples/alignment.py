"""Whether a low- and a high-resolution image show the same scene at the same position."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from sr_plugins.core.resample import bin_pixels
from sr_plugins.errors import InputError
from sr_plugins.samples.noise import Floats, estimate_noise

_MAX_LAG = 12  # the largest shift that is searched, in low-resolution pixels
_MIN_SHIFT, _MAX_SHIFT = 0.15, 1.5  # between which the reference is registered
_MIN_CORRELATION = 0.3
_BAND_PASS_GAIN = 0.066  # the fraction of white noise's variance that `_apply_band_pass` keeps
_MIN_PEAK_RATIO = 1.01  # stripes correlate equally well at many shifts


@dataclass(frozen=True)
class CrossCorrelation:
    """Of one pair of images, over all its planes, since some of a stack's may be empty."""

    name: str
    surface: Floats  # the correlation at each shift
    noise_fraction: float  # of the low-resolution image's band-passed variance

    @classmethod
    def measure(
        cls, name: str, planes: Iterable[tuple[NDArray[Any], NDArray[Any]]], scale: int
    ) -> Self:
        """Correlate (low, high) float planes, each (channels, y, x)."""
        lags = np.arange(-_MAX_LAG, _MAX_LAG + 1)
        surface, energies, noise_energy = np.zeros((len(lags), len(lags))), np.zeros(2), 0.0
        for low, high in planes:
            gray = low.mean(0)
            details = _apply_band_pass(gray), _apply_band_pass(bin_pixels(high.mean(0), scale))
            shape = [fft.next_fast_len(max(n, _MAX_LAG) + _MAX_LAG, real=True) for n in gray.shape]
            spectrum = fft.rfft2(details[0], shape) * fft.rfft2(details[1], shape).conj()
            surface += fft.irfft2(spectrum, shape)[np.ix_(lags, lags)]
            energies += [np.vdot(detail, detail) for detail in details]
            noise = estimate_noise(gray)
            low_frequency_gain = noise.correlation.compute_block_spectrum()[1, 1]
            variance_sum = np.nansum(noise.compute_variance(gray))
            noise_energy += _BAND_PASS_GAIN * low_frequency_gain * variance_sum
        noise_fraction = noise_energy / energies[0] if energies[0] else 1.0
        return cls(name, surface / (np.sqrt(energies).prod() or 1), noise_fraction)

    @property
    def is_same_scene(self) -> bool:
        return bool(self.surface.max() >= _MIN_CORRELATION)

    def validate_scene(self) -> None:
        """Raise InputError if the scenes differ. An image that holds only noise passes."""
        if not self.is_same_scene and self.noise_fraction < 0.5:
            raise InputError(
                f"{self.name} and its counterpart do not show the same scene (their details "
                f"correlate by {self.surface.max():.2f}). Check the pairing, and register them."
            )

    @property
    def shift(self) -> tuple[float, float]:
        """Of the input, in its pixels along y and x; 0 where it is insignificant."""
        surface = self.surface
        row, column = np.unravel_index(surface.argmax(), surface.shape)
        dy, dx = _locate_peak(surface[:, column]) - _MAX_LAG, _locate_peak(surface[row]) - _MAX_LAG
        distance = max(abs(dy), abs(dx))
        is_distinct = distance < 1 or surface.max() > _MIN_PEAK_RATIO * surface[_MAX_LAG, _MAX_LAG]
        return (dy, dx) if self.is_same_scene and is_distinct and distance > _MIN_SHIFT else (0, 0)

    def validate_shift(self) -> None:
        """Raise InputError if the shift is too large to be drift between two exposures."""
        dy, dx = self.shift
        if max(abs(dy), abs(dx)) > _MAX_SHIFT:
            raise InputError(
                f"{self.name} and its counterpart are misaligned: the input is shifted by "
                f"(y, x) = ({dy:+.1f}, {dx:+.1f}) of its pixels. Register them first, as with "
                "skimage.registration.phase_cross_correlation."
            )


def validate_alignment(correlations: list[CrossCorrelation]) -> None:
    """Raise InputError unless every pair is aligned, and at least one holds more than noise."""
    for correlation in correlations:
        correlation.validate_scene()
        correlation.validate_shift()
    if correlations and not any(correlation.is_same_scene for correlation in correlations):
        raise InputError(
            "The inputs and their counterparts do not show the same scene: the inputs are blank, "
            "or hold only noise. Check that they are the right images."
        )


def shift_plane(plane: NDArray[Any], shift: tuple[float, float]) -> NDArray[Any]:
    """Translate a (channels, y, x) float plane. Pixels without a source become NaN."""
    if not any(shift):
        return plane
    channels = []
    for channel in plane:
        valid = np.isfinite(channel)
        filled = np.where(valid, channel, blur_valid_pixels(channel, valid, 2))
        has_source = ndimage.shift(valid.astype(np.float32), shift, order=1) > 0.999
        channels.append(np.where(has_source, ndimage.shift(filled, shift, mode="reflect"), np.nan))
    return np.array(channels, plane.dtype)


def _apply_band_pass(plane: NDArray[Any]) -> Floats:
    """Remove single-pixel noise, and the shading that unrelated images have in common."""
    valid = np.isfinite(plane)
    if not valid.any() or not np.ptp(plane[valid]):
        return np.zeros(plane.shape)
    centered = np.where(valid, plane - plane[valid].mean(dtype=np.float64), 0)
    fine, coarse = (blur_valid_pixels(centered, valid, sigma) for sigma in (1, 4))
    return np.asarray((fine - coarse) * valid)


def _locate_peak(values: Floats) -> float:
    """Return the fractional index of the maximum, by parabolic interpolation."""
    index = int(values.argmax())
    if index in (0, len(values) - 1):
        return index
    before, peak, after = values[index - 1 : index + 2]
    return float(index + (after - before) / (2 * (2 * peak - before - after)))


def blur_valid_pixels(plane: NDArray[Any], valid: NDArray[np.bool_], sigma: float) -> Floats:
    """Apply a Gaussian blur in which only the `valid` pixels have weight."""
    if valid.all():
        return np.asarray(ndimage.gaussian_filter(plane, sigma))
    weights = ndimage.gaussian_filter(valid.astype(np.float64), sigma).clip(1e-9)
    return np.asarray(ndimage.gaussian_filter(np.where(valid, plane, 0), sigma) / weights)
