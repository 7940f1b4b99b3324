"""Whether the last of four undeclared channels is alpha, or a signal like the other three.

Color under an alpha of 0 is replaced, which would erase data under a signal's zeros. An alpha
channel has a plateau at its maximum, where a signal has a few peaks.
"""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import tiling

# Of the nonzero pixels, at the maximum: if the zeros hide only one color, and if they hide several.
_MIN_PLATEAU_FRACTION, _MIN_OPAQUE_FRACTION = 0.02, 0.5
_MIN_UNIT_AREA = 0.05  # of the plane at 1; sparse photon counts that never reach 2 cover less


@dataclass(frozen=True)
class AlphaStatistics:
    """Counts of the fourth channel's values. Regions combine with `|`."""

    pixel_count: int
    nonzero_count: int
    maximum: float
    maximum_count: int
    hidden_colors: frozenset[tuple[float, ...]]  # under its zeros; at most two for each region

    @classmethod
    def measure(cls, plane: NDArray[Any]) -> AlphaStatistics:
        """Measure a (4, y, x) plane, in tiles to bound the memory."""
        tiles = tiling.split_into_tiles((plane.shape[1], plane.shape[2]), 0)
        return reduce(or_, (cls._measure_tile(plane[:, *tile.core]) for tile in tiles))

    @classmethod
    def _measure_tile(cls, tile: NDArray[Any]) -> AlphaStatistics:
        alpha, hidden = tile[3], np.nan_to_num(tile[:3, tile[3] == 0])
        extremes = [hidden.min(1), hidden.max(1)] if hidden.size else []
        maximum = float(np.fmax.reduce(alpha, None, initial=0))
        colors = frozenset(tuple(color.tolist()) for color in extremes)
        nonzero_count, maximum_count = alpha.size - hidden.shape[1], int((alpha == maximum).sum())
        return cls(alpha.size, nonzero_count, maximum, maximum_count, colors)

    def __or__(self, other: AlphaStatistics) -> AlphaStatistics:
        maximum = max(self.maximum, other.maximum)
        return AlphaStatistics(
            self.pixel_count + other.pixel_count,
            self.nonzero_count + other.nonzero_count,
            maximum,
            sum(part.maximum_count for part in (self, other) if part.maximum == maximum),
            self.hidden_colors | other.hidden_colors,
        )

    @property
    def is_alpha(self) -> bool:
        if len(self.hidden_colors) == 1:
            return self.maximum_count >= _MIN_PLATEAU_FRACTION * self.nonzero_count
        is_opaque = self.maximum == 255 or (
            self.maximum == 1 and self.maximum_count >= _MIN_UNIT_AREA * self.pixel_count
        )
        return is_opaque and self.maximum_count >= _MIN_OPAQUE_FRACTION * self.nonzero_count
