"""Fits a homogeneous graph's input into float16, whatever its units and its range.

Gains are powers of two, which change no rounding, and so no distant pixel. One gain serves regions
whose peaks differ by up to 2**17, which covers every 16-bit image. Fainter regions get further
passes, in which the first map saturates where the image is too bright for them.
"""

from collections.abc import Callable
from math import inf

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.graph import Convolution
from sr_plugins.engine.weights import Arrays, Floats, get_array

# The first map stays under 2**6, so activations may grow 1024 times. Checkerboards reach 165.
_PEAK_EXPONENT = 6
_EXPONENTS_PER_PASS, _MAX_GAIN_EXPONENT = 17, 120
_BLOCK_SIZE = 32


class GainControl:
    """Chooses the gains for one graph. One that is not homogeneous, or not local, gets 1."""

    def __init__(self, graph: Graph, arrays: Arrays) -> None:
        self._graph = graph
        weights = [  # of the constant filters between the image and the first maps
            get_array(node.weight, arrays)
            if isinstance(node, Convolution) and node in graph.float32_nodes
            else np.ones((1, 1, 1, 1), np.float32)
            for node in graph.consumers[graph.input]
            if node is not graph.skip
        ]
        self._reads_differences = not any(weight.sum((1, 2, 3)).any() for weight in weights)
        gain = max(float(abs(weight).sum((1, 2, 3)).max()) for weight in weights)
        self._filter_gain = gain / (1 + self._reads_differences)

    def run(self, run_once: Callable[[float, Floats], Floats], planes: Floats) -> Floats:
        """Combine the results of `run_once(input_limit, gains)` on (plane, channel, y, x).

        Each plane has a gain. The magnitude of the first maps must saturate at `input_limit`.
        """
        if not self._graph.is_homogeneous or self._graph.has_plane_means:
            return run_once(inf, np.ones(len(planes), np.float32))
        radius = self._graph.receptive_radius
        highs, lows = (_reduce_nearby(planes, ufunc, radius) for ufunc in (np.maximum, np.minimum))
        peaks = highs - lows if self._reads_differences else np.maximum(highs, -lows)
        exponents, is_pending = np.frexp(self._filter_gain * peaks)[1], peaks > 0
        result = None
        while result is None or is_pending.any():
            tops = exponents.max((1, 2), where=is_pending, initial=exponents.min())
            tops = np.where(is_pending.any((1, 2)), tops, _PEAK_EXPONENT)
            gains = np.ldexp(np.float32(1), np.minimum(_PEAK_EXPONENT - tops, _MAX_GAIN_EXPONENT))
            current = run_once(2.0**_PEAK_EXPONENT, gains)
            if result is None:
                result = current
            else:
                size, (height, width) = _BLOCK_SIZE * self._graph.scale, result.shape[2:]
                mask = is_pending.repeat(size, 1).repeat(size, 2)
                np.copyto(result, current, where=mask[:, None, :height, :width])
            is_pending &= exponents <= tops[:, None, None] - _EXPONENTS_PER_PASS
        return result


def _reduce_nearby(planes: Floats, ufunc: np.ufunc, radius: int) -> NDArray[np.float64]:
    """Reduce the pixels within `radius` of each block, to (plane, y, x)."""
    height, width = planes.shape[2:]
    bands = (planes[:, :, y : y + _BLOCK_SIZE] for y in range(0, height, _BLOCK_SIZE))
    rows = np.stack([ufunc.reduce(band, (1, 2)) for band in bands], 1)
    blocks = ufunc.reduceat(rows, np.arange(0, width, _BLOCK_SIZE), 2).astype(np.float64)
    margin = -(-radius // _BLOCK_SIZE)
    padded = np.pad(blocks, [(0, 0), (margin, margin), (margin, margin)], "edge")
    windows = sliding_window_view(padded, (2 * margin + 1,) * 2, (1, 2))
    return np.asarray(ufunc.reduce(windows, (3, 4)))
