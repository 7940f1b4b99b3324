"""Stacks that have fewer planes than their header declares, as after a stopped acquisition."""

import logging
from collections.abc import Collection
from math import prod
from pathlib import Path

_logger = logging.getLogger(__name__)


def find_complete_grid(indices: Collection[tuple[int, ...]]) -> list[list[int]]:
    """Return the indices along each axis, outermost first, for which every plane is present.

    An incomplete last index of the outermost axis is left out. Any other gap raises EOFError.

    Examples
    --------
    >>> find_complete_grid({(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)})
    [[0, 1], [0, 1]]
    """
    grid = [sorted(set(values)) for values in zip(*indices, strict=True)]
    if prod(map(len, grid)) == len(indices):
        return grid
    outermost = next(axis for axis, values in enumerate(grid) if len(values) > 1)
    last = grid[outermost].pop()
    if prod(map(len, grid)) != sum(index[outermost] != last for index in indices):
        raise EOFError("planes are missing from the middle of the stack")
    return grid


def report_incomplete(path: Path, read_count: int, present_count: int, declared_count: int) -> None:
    partial_count = present_count - read_count
    _logger.warning(
        "%s: The acquisition is incomplete: %d of %d planes were read%s.",
        path,
        read_count,
        declared_count,
        f", without {partial_count} of an unfinished last group" if partial_count else "",
    )
