"""The forests as a scikit-learn regressor, independent of images."""

from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from sr_plugins.errors import InputError
from sr_plugins.models.forest.growing import Grower, compute_residuals
from sr_plugins.models.forest.products import Floats, pad_to_lanes
from sr_plugins.models.forest.refining import refine
from sr_plugins.models.forest.splitting import Splitter
from sr_plugins.models.forest.trees import MAX_DEPTH, Forest, augment_samples

_CHOICES = {
    "growth": ("greedy", "alternating"),
    "refinement": (None, "global", "additive"),
    "criterion": ("variance", "linear"),
}
_BOUNDS = {
    "n_estimators": (Integral, 1, None),
    "max_depth": (Integral, 0, MAX_DEPTH),
    "min_samples_leaf": (Integral, 1, None),
    "split_samples": (Integral, 2, None),
    "max_iter": (Integral, 1, None),
    "alpha": (Real, 0, None),
    "refinement_alpha": (Real, 0, None),
    "feature_weight": (Real, 0, None),
}


class LinearForestRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A random forest with a ridge regression in each leaf, trained on the forest's own loss.

    The defaults are the ADRF+AGR of [1]_. It computes in float32. Splits compare features with
    each other, so give features that share a unit, or standardize them.

    Parameters
    ----------
    n_estimators : int
        The number of trees. Each sees all samples.
    max_depth : int
        From 0, which is ridge regression, to 15.
    growth : "greedy" or "alternating"
        Each tree by itself (RF), or each level on the whole forest's residual (ADRF).
    refinement : None, "global" or "additive"
        Fit all leaves jointly: anew (GR), or as a correction to the grown ones (AGR).
    alpha : float
        The ridge penalty of a leaf's own fit.
    refinement_alpha : float
        The ridge penalty of the refinement: N / C in equations 4 and 5. Biases are not penalized.
    max_iter : int
        The limit of conjugate-gradient steps in the refinement. Stopping early also regularizes.
    min_samples_leaf : int
    criterion : "variance" or "linear"
        A split is scored by the variance that it removes from targets and features, or by the
        error that linear models on its two sides remove. "linear" uses only the first 15 features
        and 16 outputs, so put the important ones first, as PCA does.
    feature_weight : float
        Of the features' variance beside the targets', in the "variance" criterion.
    split_pairs : int, optional
        The pairs of features that a node tries; by default the root of the number of features.
    split_samples : int
        The number of samples on which a node scores them.
    random_state : int, RandomState or None

    Attributes
    ----------
    forest_ : Forest
        The splits and leaves, for features less `centre_`.
    centre_ : ndarray
        The mean of each feature.
    n_outputs_ : int
    n_iter_ : int
        The steps taken: one for the roots, one for each level, and those of the refinement.

    References
    ----------
    .. [1] Grabner, Poier, Opitz, Schulter and Roth, "Loss-Specific Training of Random Forests for
           Super-Resolution", 2017.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(5000, 3))
    >>> y = abs(X[:, 0] - X[:, 1])
    >>> LinearForestRegressor(max_depth=3, random_state=0).fit(X, y).score(X, y) > 0.95
    True
    """

    def __init__(
        self,
        n_estimators: int = 15,
        *,
        max_depth: int = 6,
        growth: str = "alternating",
        refinement: str | None = "additive",
        alpha: float = 0.01,
        refinement_alpha: float = 1.0,
        max_iter: int = 10,
        min_samples_leaf: int = 64,
        criterion: str = "variance",
        feature_weight: float = 1.0,
        split_pairs: int | None = None,
        split_samples: int = 512,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.growth = growth
        self.refinement = refinement
        self.alpha = alpha
        self.refinement_alpha = refinement_alpha
        self.max_iter = max_iter
        self.min_samples_leaf = min_samples_leaf
        self.criterion = criterion
        self.feature_weight = feature_weight
        self.split_pairs = split_pairs
        self.split_samples = split_samples
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: ArrayLike, monitor: Callable[[int, int], object] | None = None
    ) -> Self:
        """Grow the forest, and refine it.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
        y : array_like of shape (n_samples,) or (n_samples, n_outputs)
        monitor : callable, optional
            Called as `monitor(done, total)` after each step. If it returns True, the fit ends
            with the current forest.
        """
        self._validate_parameters()
        features, targets = validate_data(
            self, X, y, dtype=[np.float32, np.float64], multi_output=True, y_numeric=True
        )
        self._is_single_output = targets.ndim == 1
        targets = np.asarray(targets).reshape(len(targets), -1)
        # Centering changes no split and no fit, but preserves the precision of float32.
        center, mean = features.mean(0, np.float64), targets.mean(0, np.float64)
        samples, centered = augment_samples(features, center), pad_to_lanes(targets, mean)
        return self._fit_centered(samples, centered, center, mean, monitor)

    def fit_in_place(
        self,
        samples: Floats,
        targets: Floats,
        feature_count: int,
        output_count: int,
        monitor: Callable[[int, int], object] | None = None,
    ) -> Self:
        """Fit without a copy of the data, which is overwritten.

        Both arrays are zero-padded as by `pad_to_lanes`, and `samples` has a spare column.
        """
        self._validate_parameters()
        self.n_features_in_, self._is_single_output = feature_count, False
        features, outputs = samples[:, :feature_count], targets[:, :output_count]
        center, mean = features.mean(0, np.float64), outputs.mean(0, np.float64)
        features -= center
        outputs -= mean
        samples[:, feature_count] = 1
        return self._fit_centered(samples, targets, center, mean, monitor)

    def _fit_centered(
        self,
        samples: Floats,
        centered: Floats,
        center: NDArray[np.float64],
        mean: NDArray[np.float64],
        monitor: Callable[[int, int], object] | None,
    ) -> Self:
        self.centre_, self.n_outputs_ = center, len(mean)
        total = 1 + self.max_depth + (self.max_iter if self.refinement else 0)
        with threadpool_limits(1, "blas"):  # our own threads already use all cores
            for done, result in enumerate(self._iterate_steps(samples, centered), 1):
                self.n_iter_, get_forest = done, result
                if monitor and monitor(done, total):
                    break
            self.forest_ = get_forest()
        self.forest_.leaves[:, -1, : self.n_outputs_] += mean / self.n_estimators
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the mean of the trees' predictions (equation 1)."""
        samples = self._prepare_samples(X)
        return self._format_outputs(self.forest_.predict(samples))

    def predict_trees(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return each tree's own prediction, along a new first axis."""
        samples = self._prepare_samples(X)
        return np.stack(
            [self._format_outputs(tree.predict(samples)) for tree in self.forest_.iterate_trees()]
        )

    def _iterate_steps(self, x: Floats, y: Floats) -> Iterator[Callable[[], Forest]]:
        """After each step, yield a function that returns the current forest."""
        splitter = Splitter(
            self.n_features_in_,
            self.n_outputs_,
            self.criterion,
            self.split_pairs,
            self.split_samples,
            self.feature_weight,
        )
        grower = Grower(
            x,
            y,
            splitter,
            tree_count=self.n_estimators,
            alternating=self.growth == "alternating",
            min_leaf_size=self.min_samples_leaf,
            alpha=self.alpha,
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
        )
        yield grower.get_forest
        for _ in range(self.max_depth):
            grower.grow_level()
            yield grower.get_forest
        if self.refinement:
            forest, members = grower.get_forest(), grower.members
            if self.refinement == "global":
                forest.leaves.fill(0)
            residual = compute_residuals(forest, x, y, members)
            steps = refine(forest, x, residual, members, self.refinement_alpha)
            for _ in zip(range(self.max_iter), steps, strict=False):
                yield lambda: forest

    def _validate_parameters(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {choices}, not {getattr(self, name)!r}.")
        for name, (kind, minimum, maximum) in _BOUNDS.items():
            check_scalar(getattr(self, name), name, kind, min_val=minimum, max_val=maximum)
        if self.split_pairs is not None:
            check_scalar(self.split_pairs, "split_pairs", Integral, min_val=1)

    def _prepare_samples(self, X: ArrayLike) -> Floats:
        check_is_fitted(self, "forest_")
        features = validate_data(self, X, dtype=[np.float32, np.float64], reset=False)
        return augment_samples(features, self.centre_)

    def _format_outputs(self, outputs: Floats) -> NDArray[Any]:
        return outputs[:, 0 if self._is_single_output else slice(self.n_outputs_)].astype(
            np.float64
        )
