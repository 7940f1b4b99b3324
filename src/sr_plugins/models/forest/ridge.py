"""Ridge regression in every leaf at once."""

import numpy as np
from numpy.typing import NDArray

from sr_plugins.models.forest.products import Floats, Groups
from sr_plugins.models.forest.trees import Trees
from sr_plugins.runtime import threads

_ROUNDING_ERROR = 1e-5  # the relative error of a Gram matrix that is summed in float32
_BATCH_SIZE = 256


def get_penalties(trees: Trees, alpha: float) -> Floats:
    """Return the penalty of each row of a leaf. That of the bias is 0."""
    return np.append(np.full(trees.feature_count, alpha), 0).astype(np.float32)


def invert_grams(trees: Trees, x: Floats, members: Groups, alpha: float) -> Floats:
    """Return (xᵀx + alpha I)⁻¹ of each leaf."""
    size = trees.feature_count + 1
    grams, diagonal = trees.compute_moments(x, x, members)[..., :size], np.arange(size)

    def invert(batch: int) -> None:
        part = grams[batch * _BATCH_SIZE : (batch + 1) * _BATCH_SIZE]
        exact: NDArray[np.float64] = part.astype(np.float64)
        entries = exact[:, diagonal, diagonal] * (1 + _ROUNDING_ERROR) + get_penalties(trees, alpha)
        exact[:, diagonal, diagonal] = np.where(entries > 0, entries, 1)
        part[...] = np.linalg.inv(exact)

    threads.map_parallel(invert, -(-len(grams) // _BATCH_SIZE))
    return grams


def fit_leaves(trees: Trees, x: Floats, y: Floats, members: Groups, alpha: float) -> Floats:
    """Fit each leaf by itself, and divide its model by the number of trees."""
    leaves = trees.compute_moments(x, y, members)
    leaves[...] = invert_grams(trees, x, members, alpha) @ leaves
    leaves /= len(trees)
    return leaves
