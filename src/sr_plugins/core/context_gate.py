"""Withholding of adjacent planes wherever they differ from a plane by more than noise.

A network that gets such planes blurs motion and weakens brief events. A withheld plane becomes a
copy of the plane itself, as beyond the end of a stack, and the result there is that of one plane.

The differences are tested in cells of 4×4 pixels. A cell's Haar transform has 12 fine, 3 medium and
1 coarse coefficient. Noise has the same energy in all, and a scene has most in the coarse one, so
the fine ones measure the noise. The two planes at one distance are averaged first, which cancels a
linear change. No test depends on gain or offset.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import resample
from sr_plugins.core.model import Plane
from sr_plugins.core.tiling import Region
from sr_plugins.runtime import threads
from sr_plugins.runtime.compilation import kernel

type Cells = NDArray[np.float64]

_CELL_SIZE = 4
RADIUS = 18 * _CELL_SIZE  # of all filters in series

_WINDOW = np.ones(9) / 9  # in cells
# Each has unit gain for noise. They match events with a radius of about 2, 4 and 10 pixels.
_EVENT_FILTERS = np.ones(1), np.array([1, 2, 1]) / 6**0.5, np.ones(5) / 5**0.5
# In standard deviations, by the radius of the cells that it excludes: strong events have tails.
_MAX_DEVIATIONS = {1: 3.3, 3: 5}
_MAX_FLICKER = 0.5  # the mean deviation in a window that is ignored
# Relative to noise: in a window, at the scale of 1 and of 3×3 cells; and a cell's fine energy.
_MAX_ENERGY, _MAX_COARSE_ENERGY, _MAX_FINE_ENERGY = 1.65, 2.5, 6
# Correlated noise has more medium than fine energy, and this power of that ratio in the coarse one.
_MAX_MEDIUM_RATIO, _COARSE_EXPONENT = 6, 1.6
_MEDIUM_EXPONENT = 1.8  # bounds that ratio by the ratio of the fine energy to its diagonal part
# Of a difference's energy with distance, which motion raises: for noise, and in a steady scene.
_MAX_NOISE_GROWTH, _MAX_STEADY_GROWTH = 1.35, 1.6
# Bleaching and jitter change a scene slightly. This fraction of its variance counts as noise, in a
# steady scene and in any other, up to a multiple of the noise itself.
_STEADY_TOLERANCE, _TOLERANCE, _MAX_TOLERATED_NOISE = 0.05, 0.005, 2


def stack_planes(
    model_input: Plane, planes: Mapping[int, NDArray[Any]], offsets: Sequence[int], region: Region
) -> Plane:
    """Return a (y, x) plane, followed by the plane at each of `offsets` where it agrees.

    `planes` are the plane itself, under 0, and the adjacent ones, without missing values.
    `model_input` is `region` of the plane, in the same unit. Both start on a cell.
    """
    stack = np.repeat(model_input[None], 1 + len(offsets), 0)
    for distance, agrees in _find_agreement(planes).items():
        mask = resample.upsample_nearest(agrees, _CELL_SIZE)[region]
        for target, offset in zip(stack[1:], offsets, strict=True):
            if abs(offset) == distance and offset in planes:
                target += mask * (planes[offset][region] - planes[0][region])
    return stack


def _find_agreement(planes: Mapping[int, NDArray[Any]]) -> dict[int, NDArray[np.bool_]]:
    """Return the cells in which the planes at each distance, and all nearer ones, may be used."""
    offsets, own_index = sorted(planes), sorted(planes).index(0)
    fine, medium, coarse, diagonal = np.stack(
        [_transform_cells(planes[b], planes[a]) for a, b in pairwise(offsets)], 1
    )
    # The coarse coefficient is linear, so those of the steps add up.
    totals = dict(zip(offsets, [0, *coarse.cumsum(0)], strict=True))
    groups = {
        distance: np.stack([totals[n] - totals[0] for n in offsets if abs(n) == distance])
        for distance in sorted(set(map(abs, offsets)) - {0})
    }
    own, agreement = _transform_cells(planes[0], np.zeros_like(planes[0]))[2], {}
    with np.errstate(all="ignore"):  # without noise, any difference is infinite
        noise, correlation_gain = _estimate_noise(fine, medium, diagonal)
        energies = [
            np.where(noise > 0, np.square(one).mean(0) / noise, 0) for one in groups.values()
        ]
        near, far = (_filter_cells(energies[n], np.ones(13)) for n in (0, -1))
        coarse_noise = noise * np.where(far < _MAX_NOISE_GROWTH * near, correlation_gain, 1)
        tolerance = np.where(far < _MAX_STEADY_GROWTH * near, _STEADY_TOLERANCE, _TOLERANCE)
        # An event of one pixel is as white as noise, but raises only the steps beside its plane.
        own_steps = fine[max(own_index - 1, 0) : own_index + 1]
        agrees = _erode_cells(own_steps.min(0) <= _MAX_FINE_ENERGY * noise, 1)
        for distance, group in groups.items():
            difference = group.mean(0)
            variance = coarse_noise * (len(group) + 1) / (2 * len(group))  # they share one plane
            scene_variance = _compute_covariance(own, own + difference).clip(0)
            variance += np.minimum(tolerance * scene_variance, _MAX_TOLERATED_NOISE * variance)
            agrees = agrees & _find_unchanged_cells(difference, np.sqrt(variance))
            agreement[distance] = agrees
    return agreement


def _estimate_noise(fine: Cells, medium: Cells, diagonal: Cells) -> tuple[Cells, Cells]:
    """Return the noise's fine energy, and the ratio of its coarse energy to that.

    The arguments are the energies of each step between consecutive planes.
    """
    local = _filter_cells(fine, np.ones(3) / 3)
    is_distinct = local > 0  # not a repeated or a constant plane
    counts = is_distinct.sum(0).clip(1)
    mean = local.sum(0) / counts
    # An event raises only two steps. The factors offset the bias of a minimum.
    noise = np.minimum(mean, 1.15 * local.min(0, where=is_distinct, initial=np.inf) + 0.1 * mean)
    # The correlation is the detector's, so a ratio that varies is the scene's.
    ratio = _filter_cells(np.where(mean > 0, medium.sum(0) / (counts * mean), 0), _WINDOW)
    ratio = _erode_cells(ratio, len(_WINDOW) // 2)
    # A detector also colors the fine band, where changing texture leaves white noise white.
    fine_sum, diagonal_sum = _filter_cells(np.stack([fine.sum(0), diagonal.sum(0)]), _WINDOW)
    ratio = np.fmin(ratio, (fine_sum / diagonal_sum) ** _MEDIUM_EXPONENT)
    ratio = (1.1 * ratio).clip(1, _MAX_MEDIUM_RATIO)
    return noise, ratio**_COARSE_EXPONENT


def _compute_covariance(first: Cells, second: Cells) -> Cells:
    means = _filter_cells(np.stack([first * second, first, second]), np.ones(5) / 5)
    return np.asarray(means[0] - means[1] * means[2])


def _find_unchanged_cells(difference: Cells, noise_rms: Cells) -> NDArray[np.bool_]:
    """Return the cells around which `difference` has no peak and no excess of energy."""
    limit = _MAX_FLICKER * noise_rms
    deviation = (difference - _filter_cells(difference, _WINDOW).clip(-limit, limit)) / noise_rms
    deviation[np.isnan(deviation)] = 0
    coarse = _filter_cells(deviation, np.ones(3) / 3**0.5)
    is_unchanged = _filter_cells(deviation**2, _WINDOW) < _MAX_ENERGY
    is_unchanged &= _filter_cells(coarse**2, _WINDOW) < _MAX_COARSE_ENERGY
    peaks = np.max([abs(_filter_cells(deviation, one)) for one in _EVENT_FILTERS], 0)
    for radius, max_deviation in _MAX_DEVIATIONS.items():
        is_unchanged &= _erode_cells(peaks < max_deviation, radius)
    return is_unchanged


def _filter_cells(cells: Cells, weights: Cells) -> Cells:
    rows, columns = (
        resample.compute_filter_taps(weights, n, cells.dtype) for n in cells.shape[-2:]
    )
    return resample.apply_taps(cells, rows, columns) if len(weights) > 1 else cells


def _erode_cells(cells: NDArray[Any], radius: int) -> NDArray[Any]:
    return resample.reduce_windows(np.minimum, cells, radius)


def _transform_cells(first: NDArray[Any], second: NDArray[Any]) -> Cells:
    """Transform `first - second`.

    Return the mean fine and medium energy, the coarse coefficient, and the fine diagonal energy.
    """
    cells = np.empty((4, *(-(-length // _CELL_SIZE) for length in first.shape)))
    task = partial(_transform_rows, first, second, cells)
    threads.map_row_ranges(task, cells.shape[1], first.size)
    return cells


@kernel
def _transform_rows(
    first: NDArray[Any], second: NDArray[Any], cells: Cells, start: int, stop: int
) -> None:
    height, width = first.shape
    strip = np.zeros((_CELL_SIZE, cells.shape[2] * _CELL_SIZE))
    for row in range(start, stop):
        for y in range(_CELL_SIZE):  # a partial cell overlaps the one before it
            source = max(min(row * _CELL_SIZE, height - _CELL_SIZE), 0) + min(y, height - 1)
            minuend, subtrahend, line = first[source], second[source], strip[y]
            for x in range(width):
                line[x] = minuend[x] - subtrahend[x]
        for column in range(cells.shape[2]):
            left = max(min(column * _CELL_SIZE, width - _CELL_SIZE), 0)
            energy = half_energy = total = diagonal = 0.0
            for y in (0, 2):
                for x in (left, left + 2):
                    a, b, c, d = strip[y, x], strip[y, x + 1], strip[y + 1, x], strip[y + 1, x + 1]
                    energy += (a - b) ** 2 + (c - d) ** 2 + (a + b - c - d) ** 2 / 2
                    half_energy += (a + b + c + d) ** 2 / 4
                    total += a + b + c + d
                    diagonal += (a - b - c + d) ** 2
            cells[0, row, column] = energy / 24
            cells[1, row, column] = (half_energy - total**2 / 16) / 3
            cells[2, row, column] = total / 4
            cells[3, row, column] = diagonal / 16
