"""One grower for RF (section 2.1) and ADRF (section 2.3): all trees, a level at a time."""

import numpy as np
from numpy.typing import NDArray

from sr_plugins.models.forest import ridge
from sr_plugins.models.forest.products import Floats, Groups, Offsets, allocate_zeros, sort_by_group
from sr_plugins.models.forest.splitting import Splitter
from sr_plugins.models.forest.trees import Forest, Trees, descend
from sr_plugins.runtime import threads
from sr_plugins.runtime.compilation import kernel

_MAX_RESIDUAL_SAMPLES = 5000  # in ADRF's fit of one child


class Grower:
    """Grows trees from their roots. `members` holds each sample's leaf in each tree."""

    def __init__(
        self,
        x: Floats,
        y: Floats,
        splitter: Splitter,
        *,
        tree_count: int,
        alternating: bool,
        min_leaf_size: int,
        alpha: float,
        seed: int,
    ) -> None:
        self.x, self.y, self.splitter = x, y, splitter
        self.alternating, self.min_leaf_size, self.alpha = alternating, min_leaf_size, alpha
        self.rngs = np.random.default_rng(seed).spawn(tree_count)
        self.members = np.zeros((tree_count, len(x)), np.uint16)
        self.trees = self._create_roots(tree_count)
        if alternating:
            root = ridge.fit_leaves(self._create_roots(1), x, y, self.members[:1], alpha)
            self._leaves: Floats = np.repeat(root / np.float32(tree_count), tree_count, 0)

    def get_forest(self) -> Forest:
        """Return the forest at its current depth."""
        if self.alternating:
            return Forest(self.trees, self._leaves)
        leaves = ridge.fit_leaves(self.trees, self.x, self.y, self.members, self.alpha)
        return Forest(self.trees, leaves)

    def grow_level(self) -> None:
        """Split every leaf that can be split."""
        previous, targets = self.trees, self.y
        if self.alternating:
            targets = compute_residuals(self.get_forest(), self.x, self.y, self.members)
        pairs, thresholds = np.zeros_like(previous.pairs), np.full_like(previous.thresholds, np.inf)
        threads.map_parallel(
            lambda n: self._split(n, targets, pairs[n], thresholds[n]), len(previous)
        )
        self.trees = Trees(
            np.hstack([previous.pairs, pairs]),
            np.hstack([previous.thresholds, thresholds]),
            previous.feature_count,
        )
        if self.alternating:
            self._fit_children(np.isfinite(thresholds[previous.reachable]), targets)

    def _create_roots(self, count: int) -> Trees:
        thresholds = np.full((count, 1), np.inf, np.float32)
        return Trees(np.zeros((count, 1, 2), np.uint32), thresholds, self.splitter.feature_count)

    def _split(
        self, tree: int, targets: Floats, pairs: NDArray[np.uint32], thresholds: Floats
    ) -> None:
        """Fill in one tree's new level, and move its samples down."""
        (slots,) = np.nonzero(self.trees.reachable[tree])
        members, rng = self.members[tree], self.rngs[tree]
        sizes = _count_members(members, len(slots))
        subsample = _subsample(members, self.splitter.sample_count / sizes, rng.random(len(slots)))
        order, bounds = sort_by_group(subsample, len(slots))
        for leaf in np.flatnonzero(sizes >= 2 * self.min_leaf_size):
            rows, min_fraction = (
                order[bounds[leaf] : bounds[leaf + 1]],
                self.min_leaf_size / sizes[leaf],
            )
            split = self.splitter.choose(self.x[rows], targets[rows], min_fraction, rng)
            pairs[slots[leaf]], thresholds[slots[leaf]] = split[:2], split[2]
        descend(self.x, pairs[slots], thresholds[slots], members)
        # The subsample only estimated the children's sizes.
        is_accepted = (
            _count_members(members, 2 * len(slots)).reshape(-1, 2).min(1) >= self.min_leaf_size
        )
        thresholds[slots[~is_accepted]] = np.inf
        indices = np.column_stack([np.ones_like(is_accepted), is_accepted]).cumsum() - 1
        indices.astype(np.uint16).take(members, out=members)

    def _fit_children(self, was_split: NDArray[np.bool_], residual: Floats) -> None:
        """A child is its parent plus a fit to the whole forest's residual (equations 2 and 3)."""
        fitted = np.empty_like(self.members)

        def subsample_tree(tree: int) -> None:
            members = self.members[tree]
            sizes = _count_members(members, self.trees.reachable[tree].sum())
            phases = self.rngs[tree].random(len(sizes))
            fitted[tree] = _subsample(members, _MAX_RESIDUAL_SAMPLES / sizes, phases)

        threads.map_parallel(subsample_tree, len(self.trees))
        leaves = ridge.fit_leaves(self.trees, self.x, residual, fitted, self.alpha)
        parents = np.repeat(np.arange(len(was_split)), 1 + was_split)
        leaves[~was_split[parents]] = 0
        leaves += self._leaves[parents]
        self._leaves = leaves


def compute_residuals(forest: Forest, x: Floats, y: Floats, members: Groups) -> Floats:
    """Return the negative gradients of equation 3."""
    out = np.negative(y, out=allocate_zeros(*y.shape))
    return np.negative(forest.trees.predict(forest.leaves, x, members, out), out=out)


@kernel
def _count_members(members: Groups, leaf_count: int) -> Offsets:
    sizes = np.zeros(leaf_count, np.int64)
    for n in range(len(members)):
        sizes[members[n]] += 1
    return sizes


@kernel
def _subsample(
    members: Groups, fractions: NDArray[np.float64], phases: NDArray[np.float64]
) -> Groups:
    """Keep evenly spaced samples of each leaf, and give the others the reserved index."""
    result = np.empty(len(members), np.uint16)
    for n in range(len(members)):
        leaf = members[n]
        phases[leaf] += fractions[leaf]
        result[n] = len(fractions)
        if phases[leaf] >= 1:
            phases[leaf] -= 1
            result[n] = leaf
    return result
