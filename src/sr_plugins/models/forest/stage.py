"""One pass of the paper's pipeline (section 4.1): features, forest, and stitched patches."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, isqrt

import numpy as np

from sr_plugins.models.forest.patches import (
    ORIENTATION_COUNT,
    PATCH_SIZE,
    PatchGrid,
    split_into_blocks,
    transform_matrix,
)
from sr_plugins.models.forest.products import Floats, Groups, Offsets, pad_to_lanes
from sr_plugins.models.forest.trees import Forest
from sr_plugins.runtime import threads

_BATCH_SIZE = 64  # bounds the memory of the strips before they are summed


@dataclass(frozen=True)
class Coding:
    """The linear maps from windows to a forest's features, and from patches to its outputs.

    With a `softness`, each patch is transformed to its canonical orientation and divided by its
    contrast, so that one leaf fits an edge of any strength in sixteen orientations. The softness is
    a lower bound of that divisor.
    """

    projection: Floats  # (window's pixels, features): the filters and their PCA, as one matrix
    basis: Floats  # (patch's pixels, outputs), orthonormal
    softness: float | None

    @property
    def scale(self) -> int:
        return isqrt(len(self.basis)) // PATCH_SIZE

    @property
    def margin(self) -> int:
        return (isqrt(len(self.projection)) - PATCH_SIZE * self.scale) // 2

    @property
    def feature_count(self) -> int:
        """Includes the softness, which after the division encodes the contrast."""
        return int(self.projection.shape[1]) + (self.softness is not None)

    def find_orientations(self, grid: PatchGrid, corners: Offsets) -> Groups:
        if self.softness is None:
            return np.zeros(len(corners), np.uint16)
        return grid.find_canonical_orientations(corners)

    def extract_features(
        self, grid: PatchGrid, corners: Offsets, orientations: Groups
    ) -> tuple[Floats, Floats]:
        """Return the features, with a spare column for the bias, and their divisors."""
        x = grid.project(corners, orientations, self._projections, self.margin)
        if self.softness is None:
            return x, np.ones((1, 1), np.float32)
        x[:, self.feature_count - 1] = self.softness
        contrast = np.sqrt(np.einsum("ni,ni->n", x, x))[:, None]
        x /= contrast
        return x, contrast

    def encode(self, grid: PatchGrid, corners: Offsets, orientations: Groups) -> Floats:
        return grid.project(corners, orientations, self._encoders)[:, : self.basis.shape[1]]

    @cached_property
    def decoders(self) -> Floats:
        """Scaled so that the sum of the overlapping patches is their mean."""
        return pad_to_lanes(
            transform_matrix(self.basis / PATCH_SIZE**2, ORIENTATION_COUNT).swapaxes(1, 2)
        )

    @cached_property
    def _encoders(self) -> Floats:
        return pad_to_lanes(transform_matrix(self.basis, ORIENTATION_COUNT))

    @cached_property
    def _projections(self) -> Floats:
        padding = self.feature_count + 1 - self.projection.shape[1]
        return pad_to_lanes(
            transform_matrix(np.pad(self.projection, [(0, 0), (0, padding)]), ORIENTATION_COUNT)
        )


@dataclass(frozen=True)
class Stage:
    """Adds the detail that it predicts to an estimate of the high-resolution plane."""

    coding: Coding
    center: Floats  # of the features
    forest: Forest

    @property
    def receptive_radius(self) -> int:
        """In low-resolution pixels: to the far side of the farthest window that holds a pixel."""
        return PATCH_SIZE - 1 + ceil(self.coding.margin / self.coding.scale)

    def add_detail(self, estimate: Floats) -> Floats:
        grid = PatchGrid(estimate, self.coding.scale, self.coding.margin)
        result, blocks = grid.padded.copy(), split_into_blocks(len(grid))
        for start in range(0, len(blocks), _BATCH_SIZE):
            # Added in order, so that the threads do not change the rounding.
            for corner, strip in self._predict_strips(grid, blocks[start : start + _BATCH_SIZE]):
                result.reshape(-1)[corner : corner + len(strip)] += strip
        return result[grid.padding : -grid.padding, grid.padding : -grid.padding]

    def _predict_strips(self, grid: PatchGrid, blocks: list[slice]) -> list[tuple[int, Floats]]:
        coding, offset = self.coding, pad_to_lanes(np.append(-self.center, 1))

        def predict_block(n: int) -> tuple[int, Floats]:
            corners = grid.get_corners(np.arange(blocks[n].start, blocks[n].stop))
            orientations = coding.find_orientations(grid, corners)
            x, contrast = coding.extract_features(grid, corners, orientations)
            x += offset
            codes = self.forest.predict(x)
            codes *= contrast
            return corners[0], grid.overlap_add(corners, orientations, coding.decoders, codes)

        return threads.map_parallel(predict_block, len(blocks))
