"""The choice of one node's split."""

from dataclasses import dataclass
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from sr_plugins.models.forest.products import Floats

_RANDOM_THRESHOLD_COUNT = 5
_MAX_LINEAR_COLUMNS = 16  # of the features and of the outputs that the linear criterion uses


@dataclass(frozen=True)
class Splitter:
    """Tries differences of two features against a few thresholds, and keeps the best."""

    feature_count: int
    output_count: int
    criterion: str = "variance"
    pair_count: int | None = None
    sample_count: int = 512
    feature_weight: float = 1.0

    def choose(
        self, x: Floats, y: Floats, min_fraction: float, rng: np.random.Generator
    ) -> tuple[int, int, float]:
        """Return two columns and a threshold, which is infinite if no split is balanced enough."""
        count = self.pair_count or isqrt(self.feature_count)
        first = rng.integers(self.feature_count, size=count)
        # A single feature is paired with the column of ones, which only shifts the threshold.
        second = (first + rng.integers(1, max(self.feature_count, 2), count)) % max(
            self.feature_count, 2
        )
        responses = x.T[first] - x.T[second]
        ranks = rng.integers(len(x), size=(count, _RANDOM_THRESHOLD_COUNT + 1))
        ranks[:, 0] = (len(x) - 1) // 2
        ordered, pair = np.sort(responses), np.arange(count)[:, None]
        thresholds = (ordered[pair, ranks] + ordered[pair, np.minimum(ranks + 1, len(x) - 1)]) / 2
        right = (responses[:, None] > thresholds[..., None]).reshape(-1, len(x))
        fractions = np.count_nonzero(right, 1) / len(x)
        (allowed,) = np.nonzero(np.minimum(fractions, 1 - fractions) >= min_fraction)
        if not len(allowed):
            return 0, 0, np.inf
        score = (
            self._score_by_variance if self.criterion == "variance" else self._score_by_linear_fit
        )
        best = allowed[score(x, y, right[allowed].astype(np.float32)).argmax()]
        chosen = best // thresholds.shape[1]
        return first[chosen], second[chosen], thresholds.flat[best]

    def _score_by_variance(self, x: Floats, y: Floats, right: Floats) -> NDArray[np.floating]:
        """Return the reduction in the variance of targets and features, per dimension."""
        targets = y[:, : self.output_count] * self.output_count**-0.5
        features = x[:, : self.feature_count] * (self.feature_weight / self.feature_count) ** 0.5
        sides = np.vstack([right, 1 - right])
        sums = sides @ np.hstack([targets, features])
        gains = np.square(sums, dtype=np.float64).sum(1) / sides.sum(1)
        return np.asarray(gains.reshape(2, -1).sum(0))

    def _score_by_linear_fit(self, x: Floats, y: Floats, right: Floats) -> NDArray[np.floating]:
        """Return the squared error that a linear model on each side would remove."""
        inputs = x[
            :, [*range(min(self.feature_count, _MAX_LINEAR_COLUMNS - 1)), self.feature_count]
        ]
        size = inputs.shape[1]
        both = np.hstack([inputs, y[:, :_MAX_LINEAR_COLUMNS]])
        terms = np.einsum("ni,nj->nij", inputs, both).reshape(len(x), -1)
        sums = np.vstack([right, np.ones(len(x), np.float32)]) @ terms
        sums = sums.reshape(len(sums), size, -1).astype(np.float64)
        sides = np.stack([sums[:-1], sums[-1] - sums[:-1]])
        # Regularized with the node's Gram matrix, or a side with few samples would overfit.
        prior = 0.02 * sums[-1, :, :size]
        prior += np.diag(prior.diagonal() * 0.01 + 1e-30)
        grams, moments = sides[..., :size] + prior, sides[..., size:]
        return np.asarray((moments * np.linalg.solve(grams, moments)).sum((0, 2, 3)))
