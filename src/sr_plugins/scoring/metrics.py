"""Luma, PSNR and SSIM by the protocol of the MCAN and forest papers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage.metrics import structural_similarity

from sr_plugins.core.adaptors import LUMA
from sr_plugins.core.values import convert_to_float
from sr_plugins.samples.noise import Floats

SSIM_WINDOW = 11
# The papers map 8-bit luma to 16..235, and then score it against a range of 0..255.
UINT8_RANGE = -16 * 255 / 219, 239 * 255 / 219
_STRIP_HEIGHT = 256  # bounds the memory of SSIM


def compute_luma(plane: NDArray[Any]) -> Floats:
    """Convert (channels, y, x) to BT.601 luma, with NaN for missing and transparent pixels."""
    values = convert_to_float(plane)
    if len(values) == 1:
        return np.asarray(values[0], np.float64)
    return np.asarray(np.einsum("c,cyx->yx", LUMA, values, dtype=np.float64))


def compute_psnr(squared_error: float, peak: float) -> float:
    """Return the PSNR in dB for a mean squared error."""
    return float(10 * np.log10(peak**2 / squared_error)) if squared_error else np.inf


def compute_ssim(result: Floats, reference: Floats, value_range: tuple[float, float]) -> float:
    """Return the mean SSIM (Wang et al., 2004) over the pixels that are finite in both planes."""
    valid, radius = np.isfinite(result + reference), SSIM_WINDOW // 2
    black, peak = value_range[0], (value_range[1] - value_range[0]) or 1
    fill_value = reference[valid].mean() if valid.any() else black
    inner, total, count = np.s_[radius:-radius, radius:-radius], 0.0, 0
    for top in range(0, len(reference) - 2 * radius, _STRIP_HEIGHT):
        rows = slice(top, top + _STRIP_HEIGHT + 2 * radius)
        strips = (np.where(valid[rows], plane[rows], fill_value) for plane in (result, reference))
        _, similarities = structural_similarity(
            *((strip - black) / peak for strip in strips),
            data_range=1,
            gaussian_weights=True,
            use_sample_covariance=False,
            full=True,
        )
        total += similarities[inner].sum(where=valid[rows][inner])
        count += int(valid[rows][inner].sum())
    return float(total) / count if count else np.nan
