"""Recognizing a mask or label image that its file does not declare as one.

Such an image consists of constant regions with hard edges. Noise and anti-aliasing leave pixels
that equal none of their neighbors, and a smooth image steps through its values one by one.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.axes import Axes
from sr_plugins.io import units
from sr_plugins.io.features import Feature
from sr_plugins.io.picture import Picture

_WINDOW_SIZE, _MAX_WINDOWS = 128, 1024
_MIN_EDGES, _ENOUGH_EDGES = 2_000, 50_000  # for an early rejection, and for an acceptance
_MAX_EDGE_FRACTION = 0.25  # of the pairs of adjacent pixels
_MAX_ISOLATED_FRACTION = 0.02  # pixels for each edge
_MAX_RAMP_FRACTION, _MIN_RAMP_LEVELS = 0.5, 8  # edges between consecutive values, of that many
_SCAN_DPI = 100, 1200


def is_label_image(data: Any, axes: Axes) -> bool:
    """Return whether a bounded sample of `data`, which may be lazy, looks like labels."""
    if data.dtype == bool:
        return True
    counts: Counter[str] = Counter()
    for window in _sample_windows(data, axes):
        window_counts = _count_features(window)
        counts += window_counts
        # One channel of intensities rules out a stack. The margin spares a crowded window.
        if window_counts["edges"] > _MIN_EDGES and not _has_label_features(window_counts, 2):
            return False
        if counts["edges"] > _ENOUGH_EDGES:
            break
    return counts["edges"] > 0 and _has_label_features(counts, 1)


def mark_labels(picture: Picture) -> Picture:
    """Set `is_label` if the pixels look like labels. A palette's indices replace its colors."""
    density = units.get_density(picture.steps, "inch", 1e9)
    is_scan = density and _SCAN_DPI[0] <= density[0] <= _SCAN_DPI[1] and "Z" not in picture.axes
    is_scan = is_scan and picture.data.dtype == np.uint8 and picture.indices is None
    is_media = (
        picture.storage.lossy or picture.storage.quantized or Feature.ANIMATION in picture.native
    )
    if (
        picture.is_label
        or is_scan
        or is_media
        or not is_label_image(picture.data, picture.geometry)
    ):
        return picture
    if picture.indices is None:
        return replace(picture, is_label=True)
    indexed = replace(picture, data=picture.indices, axes="YX", colour="", alpha=False, icc=None)
    return replace(indexed, is_label=True).add_native(Feature.PALETTE, picture.storage.palette)


def _sample_windows(data: Any, axes: Axes) -> Iterator[NDArray[Any]]:
    """Yield (samples, y, x) windows of a grid over all planes, in a seeded random order."""
    sizes = list(axes.replace_spatial([1] * len(axes.shape), (_WINDOW_SIZE, _WINDOW_SIZE)))
    if "S" in axes.letters:
        sizes[axes.letters.index("S")] = axes.get_length("S")
    grid = [ceil(length / size) for length, size in zip(axes.shape, sizes, strict=True)]
    count = min(prod(grid), _MAX_WINDOWS)
    for flat_index in np.random.default_rng(0).choice(prod(grid), count, replace=False):
        cell = zip(map(int, np.unravel_index(flat_index, grid)), sizes, strict=True)
        window = axes.to_planar(np.asarray(data[*(slice(n * s, n * s + s) for n, s in cell)]))
        yield window.reshape(window.shape[-3:])


def _count_features(window: NDArray[Any]) -> Counter[str]:
    _, height, width = window.shape
    counts = Counter(pairs=2 * height * width)
    if (window == window[:, :1, :1]).all():
        return counts
    ranks = np.stack([np.unique(sample, return_inverse=True)[1] for sample in window])
    for axis in (1, 2):
        steps = np.abs(np.diff(ranks, axis=axis)).max(0)
        counts["edges"] += int(np.count_nonzero(steps))
        if ranks.max() >= _MIN_RAMP_LEVELS:
            is_foreground = np.delete(ranks, 0, axis).any(0) & np.delete(ranks, -1, axis).any(0)
            counts["ramps"] += int(np.count_nonzero((steps == 1) & is_foreground))
    is_isolated = np.ones((max(height - 2, 0), max(width - 2, 0)), bool)
    for top, left in product(range(3), repeat=2):
        if (top, left) != (1, 1):
            neighbors = ranks[:, top:, left:][:, : len(is_isolated), : is_isolated.shape[1]]
            is_isolated &= (ranks[:, 1:-1, 1:-1] != neighbors).any(0)
    counts["isolated"] = int(np.count_nonzero(is_isolated))
    return counts


def _has_label_features(counts: Counter[str], margin: float) -> bool:
    return (
        counts["edges"] < margin * _MAX_EDGE_FRACTION * counts["pairs"]
        and counts["isolated"] < margin * _MAX_ISOLATED_FRACTION * counts["edges"]
        and counts["ramps"] < margin * _MAX_RAMP_FRACTION * counts["edges"]
    )
