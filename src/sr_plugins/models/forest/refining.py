"""One solver for GR (equation 4) and AGR (equation 5)."""

from collections.abc import Iterator

import numpy as np

from sr_plugins.models.forest import ridge
from sr_plugins.models.forest.products import Floats, Groups, allocate_zeros
from sr_plugins.models.forest.trees import Forest


def refine(
    forest: Forest, x: Floats, residual: Floats, members: Groups, alpha: float
) -> Iterator[None]:
    """Add to the leaves the W that minimizes |residual - W φ(x)|² + alpha |W|², step by step.

    For GR the leaves start at zero, and the residual is the targets. This is conjugate gradients,
    preconditioned with each leaf's own Gram matrix; `residual` is overwritten as scratch space.
    """
    trees, leaves = forest.trees, forest.leaves
    inverses = ridge.invert_grams(trees, x, members, alpha)
    penalties = ridge.get_penalties(trees, alpha)[:, None]
    descent = trees.compute_moments(x, residual, members)
    direction, previous_size, tolerance = allocate_zeros(*leaves.shape), np.inf, None
    while True:
        step = inverses @ descent
        size = _dot(descent, step)
        tolerance = size * 1e-10 if tolerance is None else tolerance  # the limit of float32
        if size <= tolerance:
            return
        direction *= size / previous_size
        direction += step
        residual.fill(0)
        trees.predict(direction, x, members, residual)
        change = trees.compute_moments(x, residual, members)
        change += penalties * direction
        length, previous_size = size / _dot(direction, change), size
        leaves += length * direction
        descent -= length * change
        yield


def _dot(a: Floats, b: Floats) -> float:
    return float(np.einsum("lij,lij->", a, b, dtype=np.float64))
