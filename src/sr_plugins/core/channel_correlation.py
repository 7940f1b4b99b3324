"""Whether three channels are a photograph's colors, which a model may mix, or separate signals.

Edges in a photograph appear in all three channels, and a color model relies on that. Applied to
fluorescence, it would copy one channel's structures into the others.
"""

from functools import partial
from math import inf, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sr_plugins.runtime.compilation import kernel

_EXCLUSIVE_RATIO = 5  # an edge is one channel's own by what it exceeds this multiple of the others


class Limits(NamedTuple):
    """What a photograph's channels satisfy."""

    min_correlation: float  # of any two channels' gradients; detects sparse spots in one
    min_sign_correlation: float  # of their signs; robust to a bright defect in all three
    # In the other channels' rms gradient; detects a spot in one channel on a shared background.
    max_exclusive_edge: float


STRICT_LIMITS = Limits(0.65, 0.45, 8)
# For a model that must match other programs: these include even strongly colored photographs.
LENIENT_LIMITS = Limits(0.2, 0.15, inf)


def has_correlated_channels(values: NDArray[Any], limits: Limits = STRICT_LIMITS) -> bool:
    """Return whether the gradients of a (3, y, x) float plane correlate as a photograph's do."""
    products, edges = _measure_gradients(values)
    for sums, limit in zip(products.tolist(), limits[:2], strict=True):
        norms = [sqrt(square) for square in sums[:3]]
        if not all(sums[3 + n] > limit * norms[n] * norms[(n + 1) % 3] for n in range(3)):
            return False
    energies, count = products[0, :3], products[1, :3].max()
    other_rms = np.sqrt((np.roll(energies, 1) + np.roll(energies, 2)) / (2 * count))
    return bool((edges <= limits.max_exclusive_edge * other_rms).all())


@partial(kernel, fastmath={"contract", "reassoc"})
def _measure_gradients(values: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Sum RR, GG, BB, RG, GB and BR over diagonal differences (row 0) and their signs (row 1).

    Also return each channel's largest exclusive edge.
    """
    products, edges = np.zeros((2, 6)), np.zeros(3)
    differences = np.empty((2, 3, values.shape[2] - 1))
    for y in range(0, values.shape[1] - 1, 2):
        shift = y // 2 % 2  # alternate between the two diagonals
        for channel in range(3):
            above, below = values[channel, y, shift:], values[channel, y + 1, 1 - shift :]
            gradients, signs = differences[0, channel], differences[1, channel]
            for x in range(len(gradients)):
                difference = above[x] - below[x]
                gradients[x] = 0.0 if np.isnan(difference) else difference
                signs[x] = 1.0 if difference > 0 else -1.0 if difference < 0 else 0.0
        for kind in range(2):
            for channel in range(3):
                first, second = differences[kind, channel], differences[kind, (channel + 1) % 3]
                square = product = 0.0
                for x in range(len(first)):
                    square += first[x] * first[x]
                    product += first[x] * second[x]
                products[kind, channel] += square
                products[kind, 3 + channel] += product
        for channel in range(3):
            own, first, second = (
                differences[0, channel],
                differences[0, channel - 1],
                differences[0, channel - 2],
            )
            edge = edges[channel]
            for x in range(len(own)):
                edge = max(
                    edge, abs(own[x]) - _EXCLUSIVE_RATIO * max(abs(first[x]), abs(second[x]))
                )
            edges[channel] = edge
    return products, edges
