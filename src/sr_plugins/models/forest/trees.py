"""A forest's arrays, and how samples pass through them.

    nodes of one tree, as a heap          an augmented sample
              1                           [ features ... | 1 | zero padding ]
         2         3
       4   5     6   7    <- slots        at node n it goes to 2n + 1 if
       0   -     1   2    <- leaves       x[first] - x[second] > threshold, else to 2n

A node that does not split has an infinite threshold, and unreachable slots have no leaf.
The last row of a leaf's matrix, which multiplies the 1, is its bias.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.models.forest.products import (
    Floats,
    Groups,
    Offsets,
    add_moments,
    add_row_products,
    allocate_zeros,
    round_up_to_lanes,
)
from sr_plugins.runtime import threads
from sr_plugins.runtime.compilation import kernel

MAX_DEPTH = 15  # a tree's leaves are indexed in 16 bits, with one index reserved
_MIN_BLOCK_SIZE, _SAMPLES_PER_LEAF = 2048, 32  # samples: few enough to stay in the cache


@dataclass(frozen=True)
class Trees:
    """The splits of a forest."""

    pairs: NDArray[np.uint32]  # (trees, 2 ** depth, 2); node 0 is not used
    thresholds: Floats  # (trees, 2 ** depth)
    feature_count: int

    def __len__(self) -> int:
        return len(self.thresholds)

    @property
    def depth(self) -> int:
        return int(self.thresholds.shape[1]).bit_length() - 1

    @cached_property
    def reachable(self) -> NDArray[np.bool_]:
        """A mask of shape (trees, slots)."""
        mask = np.ones((len(self), 1), bool)
        for level in range(self.depth):
            splits = np.isfinite(self.thresholds[:, 1 << level : 2 << level])
            mask = np.stack([mask, mask & splits], -1).reshape(len(self), -1)
        return mask

    @cached_property
    def leaf_indices(self) -> Groups:
        """The index of each slot's leaf within its tree, as (trees, slots)."""
        return np.asarray(self.reachable.cumsum(1) - 1, np.uint16)

    @cached_property
    def bounds(self) -> Offsets:
        """The index of each tree's first leaf in the whole forest, and then the leaf count."""
        return np.append(0, self.reachable.sum(1)).cumsum(dtype=np.int64)

    @property
    def leaf_count(self) -> int:
        return int(self.bounds[-1])

    def split_into_blocks(self, sample_count: int) -> list[slice]:
        size = max(_MIN_BLOCK_SIZE, _SAMPLES_PER_LEAF * self.leaf_count // len(self))
        return [slice(start, start + size) for start in range(0, sample_count, size)]

    def route(self, x: Floats) -> Groups:
        """Return the leaf that each sample reaches, as (trees, samples)."""
        members = np.empty((len(self), len(x)), np.uint16)

        def process(block: slice) -> None:
            _route(x[block], self.pairs, self.thresholds, self.leaf_indices, members, block.start)

        self._map_blocks(process, len(x))
        return members

    def predict(self, leaves: Floats, x: Floats, members: Groups, out: Floats) -> Floats:
        """Add the sum of each sample's leaves to `out`: W φ(x) of equation 4."""

        def process(block: slice) -> None:
            _add_leaves(out[block], x[block], members, block.start, leaves, self.bounds)

        self._map_blocks(process, len(x))
        return out

    def compute_moments(self, x: Floats, y: Floats, members: Groups) -> Floats:
        """Sum xᵀy over the samples of each leaf: the transpose of `predict`."""
        sums = allocate_zeros(self.leaf_count, self.feature_count + 1, y.shape[1])

        def process(start: int, stop: int) -> None:
            bounds = self.bounds[start : stop + 1]
            for block in self.split_into_blocks(len(x)):
                _add_moments(sums, x[block], y[block], members[start:stop], block.start, bounds)

        threads.map_ranges(process, len(self))
        return sums

    def _map_blocks(self, process: Callable[[slice], None], sample_count: int) -> None:
        blocks = self.split_into_blocks(sample_count)
        threads.map_parallel(lambda n: process(blocks[n]), len(blocks))


@dataclass(frozen=True)
class Forest:
    """Trees with a linear model in each leaf."""

    trees: Trees
    leaves: Floats  # (leaves, features + 1, padded outputs), divided by the number of trees

    def predict(self, x: Floats) -> Floats:
        """Evaluate equation 1 for augmented samples."""
        out = allocate_zeros(len(x), self.leaves.shape[2])
        return self.trees.predict(self.leaves, x, self.trees.route(x), out)

    def iterate_trees(self) -> Iterator[Forest]:
        """Yield each tree as a forest of its own."""
        trees = self.trees
        for n, (start, stop) in enumerate(pairwise(trees.bounds)):
            tree = Trees(trees.pairs[n, None], trees.thresholds[n, None], trees.feature_count)
            yield Forest(tree, self.leaves[start:stop] * np.float32(len(trees)))


def augment_samples(features: NDArray[Any], center: NDArray[Any]) -> Floats:
    x = allocate_zeros(len(features), round_up_to_lanes(len(center) + 1))
    np.subtract(features, center, out=x[:, : len(center)], casting="same_kind")
    x[:, len(center)] = 1
    return x


@kernel
def descend(x: Floats, pairs: NDArray[np.uint32], thresholds: Floats, nodes: Groups) -> None:
    """Move each sample from its node n to 2n or 2n + 1."""
    for n in range(len(x)):
        node = nodes[n]
        right = x[n, pairs[node, 0]] - x[n, pairs[node, 1]] > thresholds[node]
        nodes[n] = node + node + right


# These take a block of samples, which starts at index `first` of the members. Looping over the
# trees inside the kernel avoids contention for the GIL.


@kernel
def _route(
    x: Floats,
    pairs: NDArray[np.uint32],
    thresholds: Floats,
    leaves: Groups,
    out: Groups,
    first: int,
) -> None:
    for tree in range(len(out)):
        nodes, width = out[tree, first : first + len(x)], 1
        for n in range(len(x)):
            nodes[n] = 1
        while width < thresholds.shape[1]:  # level by level, since the samples are independent
            descend(x, pairs[tree], thresholds[tree], nodes)
            width *= 2
        for n in range(len(x)):
            nodes[n] = leaves[tree, np.uint64(nodes[n] - width)]


@kernel
def _add_leaves(
    out: Floats, x: Floats, members: Groups, first: int, leaves: Floats, bounds: Offsets
) -> None:
    for tree in range(len(members)):
        groups = members[tree, first : first + len(x)]
        add_row_products(out, x, groups, leaves[bounds[tree] : bounds[tree + 1]])


@kernel
def _add_moments(
    sums: Floats, x: Floats, y: Floats, members: Groups, first: int, bounds: Offsets
) -> None:
    for tree in range(len(members)):
        groups = members[tree, first : first + len(x)]
        add_moments(sums[bounds[tree] : bounds[tree + 1]], x, y, groups)
