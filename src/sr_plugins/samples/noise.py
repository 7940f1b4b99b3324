"""A plane's noise: its variance at each intensity, and its correlation between pixels and channels.

The estimates come from the DCT of 8×8 blocks (Ponomarenko et al., 2007). Three properties separate
noise from texture: it has the same level in all blocks of one intensity, its DCT coefficients are
Gaussian, and its spectrum is flat at low frequencies, where a scene's follows a power law.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, optimize, special
from skimage.util import view_as_windows

from sr_plugins.core.resample import bin_pixels

type Floats = NDArray[np.float64]

_BLOCK_SIZE = 8
_BAND_COUNT, _MIN_BAND_BLOCKS = 12, 48  # of the intensity bands
_MAX_OVERLAPPING_PIXELS = 400 * 400  # smaller planes use overlapping blocks, to have enough
_FLAT_FRACTION = 0.2  # of the blocks, from which the correlation is estimated
_MAX_WIDTH = 3.0  # gives a correlation of about 0.75 between adjacent pixels
# Noise has a median kurtosis of 2.8 in the flat blocks, and a spread of 1: its median block
# variance equals the lowest, apart from sampling. Texture exceeds both. One pair must hold.
_KURTOSIS_AND_SPREAD_LIMITS = (2.84, np.inf), (3.0, 1.4), (np.inf, 1.2)
_MAX_ENERGY_RATIO = 3.5  # of a block of noise, over the first decile at its intensity
_SPECTRUM_FLOOR = 0.1  # of the mean power; weaker frequencies barely affect the fit
_MAX_BLOCK_KURTOSIS = 3.8  # exceeded by 1 block of noise in 15
_MAX_WHITE_FRACTION, _MAX_LOW_EXCESS = 0.65, 1.5  # at high frequencies, and at the lowest
_QUANTILES = np.array([0.02, 0.1, 0.25, 0.5])

_DCT = fft.dct(np.eye(_BLOCK_SIZE), norm="ortho", axis=0)
_GRID = np.pi * (np.arange(32) + 0.5) / 32  # the frequencies over which spectra are integrated
_DCT_RESPONSE = abs(_DCT @ np.exp(1j * np.outer(range(_BLOCK_SIZE), _GRID))) ** 2 / len(_GRID)
_FREQUENCY = np.hypot(*np.indices((_BLOCK_SIZE, _BLOCK_SIZE)))  # of each DCT coefficient
_AC = _FREQUENCY > 0
_LOW, _HIGH, _HIGHEST = _AC & (_FREQUENCY < 3), _FREQUENCY >= 5, _FREQUENCY >= 7


@dataclass(frozen=True)
class Correlation:
    """A mixture of white noise and noise behind a separable low-pass filter."""

    white_fraction: float = 1.0
    widths: tuple[float, float] = (0.0, 0.0)  # of the filter along y and x; 0 is no filter
    steepness: float = 0.0  # of the filter's cutoff

    def compute_spectrum(self, rows: Floats, columns: Floats) -> Floats:
        """Return the power spectrum for unit variance, at frequencies in radians per pixel."""
        vertical, horizontal = (
            self._compute_response(frequencies, width) / self._compute_response(_GRID, width).mean()
            for frequencies, width in zip((rows, columns), self.widths, strict=True)
        )
        return self.white_fraction + (1 - self.white_fraction) * np.outer(vertical, horizontal)

    def compute_block_spectrum(self) -> Floats:
        """Return the expected power of each DCT coefficient of a block, for unit variance."""
        return np.asarray(_DCT_RESPONSE @ self.compute_spectrum(_GRID, _GRID) @ _DCT_RESPONSE.T)

    def _compute_response(self, frequencies: Floats, width: float) -> Floats:
        return np.exp(width * (np.cos(frequencies) - self.steepness * np.cos(2 * frequencies)))


@dataclass(frozen=True)
class NoiseModel:
    """Shot and read noise of one channel: its variance is linear in the intensity."""

    slope: float = 0.0
    offset: float = 0.0
    correlation: Correlation = field(default_factory=Correlation)

    def compute_variance(self, intensities: NDArray[Any]) -> Floats:
        return np.maximum(self.slope * intensities.astype(np.float64) + self.offset, 0)


def estimate_noise(plane: NDArray[Any]) -> NoiseModel:
    """Estimate the noise of a (y, x) plane, ignoring NaN."""
    if min(plane.shape) < _BLOCK_SIZE:
        return NoiseModel()
    step = _BLOCK_SIZE // 2 if plane.size <= _MAX_OVERLAPPING_PIXELS else _BLOCK_SIZE
    blocks = view_as_windows(plane.astype(np.float64), _BLOCK_SIZE, step)  # float32² can overflow
    means, peaks = blocks.mean((2, 3)), blocks.max((2, 3))
    valid = peaks > blocks.min((2, 3))  # constant blocks are padding or saturation
    if not valid.any():
        return NoiseModel()
    power = (_DCT @ (blocks - means[..., None, None]) @ _DCT.T) ** 2
    stride = _BLOCK_SIZE // step  # from a block to the next that does not overlap it
    roughness = _measure_roughness(power, valid, stride)[valid]
    means, power, is_saturated = means[valid], power[valid], peaks[valid] == peaks[valid].max()
    bands = _split_into_bands(means, _MIN_BAND_BLOCKS * stride)
    candidates = np.flatnonzero(~is_saturated & ~_find_edge_blocks(means, power, bands))
    flat_count = max(round(_FLAT_FRACTION * len(means)), 2 * _MIN_BAND_BLOCKS)
    flat = candidates[roughness[candidates].argsort()[:flat_count]]
    if len(flat) >= _MIN_BAND_BLOCKS:
        spectrum, kurtosis = _measure_spectrum(power[flat])
        correlation, variance = _fit_correlation(spectrum)
        line, levels = _fit_variance(means, power, bands, _HIGH, spectrum[_HIGH[_AC]] / variance)
        spread = levels[3] / levels[0] if levels[0] else np.inf
        if (np.array([kurtosis, spread]) <= _KURTOSIS_AND_SPREAD_LIMITS).all(1).any():
            # The line is biased low, but sparse photon counts also lower the first quantiles.
            slope, offset = line * min(1.3 * levels[1], np.clip(levels[0], 1, 1.1))
            return NoiseModel(slope, offset, correlation)
    # Even the flattest blocks hold texture, so only the highest frequencies bound the noise. The
    # less the lowest levels agree, the further the noise is below that bound.
    line, levels = _fit_variance(means, power, bands, _HIGHEST, np.ones(_HIGHEST.sum()))
    agreement = min(1.1 * levels[0] / levels[2], 1) if levels[2] else 0
    slope, offset = line * min(levels[0], 1) * agreement**4
    return NoiseModel(slope, offset)


def _measure_roughness(power: Floats, valid: NDArray[np.bool_], stride: int) -> Floats:
    """Return the fraction of low-frequency power in the neighbors of each block.

    Selecting a block by its own spectrum would bias that spectrum.
    """
    total = np.where(valid, power.sum((2, 3)), 1)
    low_fraction = np.where(valid, power[..., _LOW].sum(-1) / total, 1)
    ring = np.zeros((2 * stride + 1,) * 2)
    ring[::stride, ::stride], ring[stride, stride] = 1 / 8, 0
    return np.asarray(ndimage.correlate(low_fraction, ring, mode="mirror"))


def _find_edge_blocks(
    means: Floats, power: Floats, bands: list[NDArray[np.intp]]
) -> NDArray[np.bool_]:
    """Return a mask of the blocks with more power than noise can give at their intensity."""
    energies = power.sum((1, 2))
    centers = np.array([means[band].mean() for band in bands])
    floors = np.array([np.quantile(energies[band], 0.1) for band in bands])
    limits = _MAX_ENERGY_RATIO * np.polyval(_fit_lower_line(centers, floors), means)
    return np.asarray(energies > limits)


def _measure_spectrum(blocks: Floats) -> tuple[Floats, float]:
    """Return the blocks' common spectrum with a mean of 1, and their median kurtosis under it."""
    power = blocks[:, _AC]
    spectrum, inliers = np.ones(power.shape[1]), np.ones(len(power), bool)
    for _ in range(8):  # each block has equal weight, whatever its variance
        whitened = power / spectrum
        whitened /= whitened.mean(1, keepdims=True)
        spectrum *= whitened[inliers].mean(0)
        spectrum = (spectrum / spectrum.mean()).clip(1e-4)
        # A block that overlaps an edge has a few outlying coefficients.
        kurtosis = (whitened**2).mean(1)
        inliers = kurtosis <= max(_MAX_BLOCK_KURTOSIS, np.median(kurtosis))
    return spectrum, float(np.median(kurtosis))


def _fit_correlation(spectrum: Floats) -> tuple[Correlation, float]:
    """Fit noise plus a power law to a block's AC spectrum. Also returns the noise's variance."""

    def compute_residuals(parameters: Floats) -> Floats:
        white_fraction, height, width, steepness, variance, signal, exponent = parameters
        noise = Correlation(white_fraction, (height, width), steepness).compute_block_spectrum()
        model = variance * noise[_AC] + signal * _FREQUENCY[_AC] ** -exponent
        residuals = np.log((model + _SPECTRUM_FLOOR) / (spectrum + _SPECTRUM_FLOOR))
        return np.asarray(np.r_[residuals, 0.1 * height, 0.1 * width])  # white if undecided

    fit = optimize.least_squares(
        compute_residuals,
        [0.3, 0.5, 0.5, 0.2, 1, 1, 4],
        bounds=([0, 0, 0, 0.15, 0, 0, 3], [1, _MAX_WIDTH, _MAX_WIDTH, 0.4, np.inf, np.inf, 5]),
        ftol=1e-3,
        max_nfev=15,
    )
    white_fraction, height, width, steepness, variance = map(float, fit.x[:5])
    correlation = Correlation(white_fraction, (height, width), steepness)
    noise = variance * correlation.compute_block_spectrum()
    # A smooth texture above white noise fits equally well, but leaves more low-frequency power.
    is_mostly_white = variance * white_fraction > _MAX_WHITE_FRACTION * noise[_HIGH].mean()
    lowest = _FREQUENCY == 1
    if is_mostly_white and spectrum[lowest[_AC]].mean() > _MAX_LOW_EXCESS * noise[lowest].mean():
        return Correlation(), float(spectrum[_HIGHEST[_AC]].mean())
    return correlation, variance


def _split_into_bands(means: Floats, min_count: int) -> list[NDArray[np.intp]]:
    """Group the indices of blocks by intensity."""
    order = means.argsort()
    # Bands of equal count suit the background, and bands of equal width the rare bright parts.
    fractions = np.arange(1, _BAND_COUNT) / _BAND_COUNT
    equal_width = np.searchsorted(means[order], means.min() + fractions * np.ptp(means))
    cuts = [0]
    for cut in np.union1d(equal_width, (fractions * len(means)).astype(int)):
        if cuts[-1] + min_count <= cut <= len(means) - min_count:
            cuts.append(cut)
    return np.split(order, cuts[1:])


def _fit_variance(
    means: Floats,
    power: Floats,
    bands: list[NDArray[np.intp]],
    coefficients: NDArray[np.bool_],
    spectrum: Floats,
) -> tuple[Floats, Floats]:
    """Fit a line to the variance of the flatter half of each band's blocks.

    The variance is measured in `coefficients`, whose power is `spectrum` for a variance of 1.
    Also returns the `_QUANTILES` of all blocks' variances, relative to those that the model
    predicts. They are 1 if the coefficients hold only noise.
    """
    freedom = spectrum.sum() ** 2 / (spectrum**2).sum()
    chi_squared = special.chdtri(freedom, 1 - _QUANTILES) / freedom
    variances, contrasts = power[:, coefficients].sum(1) / spectrum.sum(), power[:, _LOW].sum(1)
    flatter = [band[contrasts[band] <= np.median(contrasts[band])] for band in bands]
    centers = np.array([means[band].mean() for band in flatter])
    medians = np.array([np.median(variances[band]) for band in flatter]) / chi_squared[-1]
    line = _fit_lower_line(centers, medians)
    expected = np.polyval(line, means)
    ratios = variances[expected > 0] / expected[expected > 0]
    return line, np.quantile(ratios, _QUANTILES) / chi_squared if ratios.size else 0 * _QUANTILES


def _fit_lower_line(intensities: Floats, variances: Floats) -> Floats:
    """Return the slope and offset of the best line that is constant or joins two of the points.

    Texture only adds variance, so a point below the line costs three times as much as one above it.
    """
    first, second = np.nonzero(intensities[:, None] < intensities)
    slopes = (variances[second] - variances[first]) / (intensities[second] - intensities[first])
    offsets = np.r_[variances, variances[first] - slopes * intensities[first]]
    slopes = np.r_[0 * variances, slopes]
    epsilon = 1e-6 * variances.max() + np.finfo(float).tiny
    predicted = (slopes[:, None] * intensities + offsets[:, None]).clip(0)
    excess = np.log((variances + epsilon) / (predicted + epsilon))
    best = np.maximum(excess, -3 * excess).clip(max=3).sum(1).argmin()
    return np.array([slopes[best], offsets[best]])


def estimate_noise_mixing(plane: NDArray[Any]) -> Floats:
    """Return the matrix that gives independent noise the channel correlation of a (c, y, x) plane.

    A gray or tinted image that was saved as RGB has the same noise in every channel.
    """
    # Second differences along both axes ignore shading and straight edges (Immerkær, 1996).
    residual = np.diff(np.diff(plane.astype(np.float64), 2, -2), 2, -1)
    covariances = np.nan_to_num(bin_pixels(residual[:, None] * residual, _BLOCK_SIZE)).T
    # Channels also share texture, so only the half of the blocks with less power is used.
    power = covariances.trace(0, -2, -1)
    order = power[power > 0].argsort()
    flatter = covariances[power > 0][order[: -(-len(order) // 2)]]
    correlations = _normalize_covariances(_normalize_covariances(flatter).sum(0))
    np.fill_diagonal(correlations, 1)
    values, vectors = np.linalg.eigh(correlations)
    return np.asarray(vectors * np.sqrt(values.clip(0)) @ vectors.T)


def _normalize_covariances(covariances: Floats) -> Floats:
    deviations = np.sqrt(covariances.diagonal(0, -2, -1))
    products = deviations[..., None] * deviations[..., None, :]
    return np.asarray(covariances / np.where(products > 0, products, np.inf))
