"""The overlapping patches of a plane: their projection by a matrix, and their overlap-add.

    +-------------------+
    |      window       |     There is a patch for each low-resolution pixel, and for a ring
    |   +-----------+   |     around them, so that nine patches cover every pixel. Features
    |   |   patch   |   |     are read from the window, which is `margin` wider on each side.
    |   |   +---+   |   |
    |   |   | s |   |   |     A patch is identified by the offset of its top left corner in the
    |   |   +---+   |   |     padded plane, and its pixels by their offsets from there.
    |   +--- 3 s ---+   |
    +-------------------+

An orientation is one of the eight dihedral transforms, or, from 8 on, the same with inverted
contrast. Transforming a matrix costs less than transforming every patch.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.models.forest.products import (
    Floats,
    Groups,
    Offsets,
    add_products,
    add_row_products,
    allocate_zeros,
    pad_to_lanes,
)
from sr_plugins.runtime.compilation import kernel

PATCH_SIZE = 3  # of a patch, in low-resolution pixels
DIHEDRAL_COUNT, ORIENTATION_COUNT = 8, 16
_BLOCK_SIZE = 2048  # patches


class PatchGrid:
    """A high-resolution plane, padded so that all its windows lie inside."""

    def __init__(self, plane: Floats, scale: int, margin: int) -> None:
        self.scale, self.margin, self.padding = scale, margin, (PATCH_SIZE - 1) * scale + margin
        self.padded: Floats = np.pad(plane, self.padding, "symmetric")
        self.rows, self.columns = (int(side) // scale + PATCH_SIZE - 1 for side in plane.shape)

    def __len__(self) -> int:
        return self.rows * self.columns

    def get_corners(self, patches: Offsets) -> Offsets:
        """Return the offsets of patches, from their indices in row-major order."""
        y, x = np.divmod(patches, self.columns)
        width = self.padded.shape[1]
        return np.asarray((y * width + x) * self.scale + self.margin * (width + 1), np.int64)

    def get_taps(self, margin: int = 0) -> Offsets:
        steps = np.arange(-margin, PATCH_SIZE * self.scale + margin, dtype=np.int64)
        return np.ravel(steps[:, None] * self.padded.shape[1] + steps)

    def project(
        self, corners: Offsets, orientations: Groups, matrices: Floats, margin: int = 0
    ) -> Floats:
        """Multiply each patch, or its window, by the matrix of its orientation."""
        out = allocate_zeros(len(corners), matrices.shape[2])
        source, taps = self.padded.reshape(-1), self.get_taps(margin)
        for block in split_into_blocks(len(corners)):
            add_products(out[block], source, corners[block], taps, orientations[block], matrices)
        return out

    def overlap_add(
        self, corners: Offsets, orientations: Groups, matrices: Floats, codes: Floats
    ) -> Floats:
        """Return the sum of the patches `codes @ matrix`, flattened from the first corner."""
        pixels, taps = allocate_zeros(len(corners), matrices.shape[2]), self.get_taps()
        add_row_products(pixels, codes, orientations, matrices)
        strip = np.zeros(corners[-1] - corners[0] + taps[-1] + 1, np.float32)
        _scatter(pixels, corners - corners[0], taps, strip)
        return strip

    def find_canonical_orientations(self, corners: Offsets) -> Groups:
        """Return the orientations that give a bright center and a rightward gradient."""
        responses = self.project(
            corners, np.zeros(len(corners), np.uint16), _build_orientation_filters(self.scale)
        )
        y, x, inverted = responses[:, 0], responses[:, 1], responses[:, 2] < 0
        bits = (y < 0) ^ inverted, (x < 0) ^ inverted, abs(y) > abs(x), inverted
        return np.asarray(bits[0] + 2 * bits[1] + 4 * bits[2] + 8 * bits[3], np.uint16)


def transform_matrix(matrix: NDArray[Any], count: int) -> NDArray[Any]:
    """Return `count` matrices, each equivalent to `matrix` on a patch in one orientation."""
    side = round(len(matrix) ** 0.5)
    square, results = matrix.reshape(side, side, -1), []
    for orientation in range(count):
        transposed = square.swapaxes(0, 1) if orientation & 4 else square
        flipped = transposed[:: -1 if orientation & 1 else 1, :: -1 if orientation & 2 else 1]
        results.append(flipped.reshape(matrix.shape) * (-1 if orientation & 8 else 1))
    return np.stack(results)


@cache
def _build_orientation_filters(scale: int) -> Floats:
    """Return the filters for a patch's y and x gradients, and for its center-surround contrast."""
    steps = (np.arange(PATCH_SIZE * scale) + 0.5) / scale - PATCH_SIZE / 2
    y, x = np.meshgrid(steps, steps, indexing="ij")
    gaussian = np.exp(-(y**2 + x**2))
    columns = np.stack([gaussian * y, gaussian * x, gaussian - gaussian.mean()], -1)
    return pad_to_lanes(columns.reshape(1, -1, 3))


def split_into_blocks(count: int) -> list[slice]:
    return [slice(start, min(start + _BLOCK_SIZE, count)) for start in range(0, count, _BLOCK_SIZE)]


@kernel
def _scatter(pixels: Floats, corners: Offsets, taps: Offsets, out: Floats) -> None:
    for n in range(len(corners)):
        for tap in range(len(taps)):
            out[np.uint64(corners[n] + taps[tap])] += pixels[n, tap]
