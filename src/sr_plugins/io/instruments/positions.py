"""Stage positions, which a result holds as separate images, each with its origin."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from sr_plugins.io.picture import Picture


def set_position(picture: Picture, position: Mapping[str, float]) -> Picture:
    """Set the origin of each calibrated axis in `position`. Both are in micrometers."""
    steps = {a: replace(s, origin=position.get(a, s.origin)) for a, s in picture.steps.items()}
    return replace(picture, steps=steps)


def split_positions(
    picture: Picture, letter: str, get_position: Callable[[int], Mapping[str, float]]
) -> list[Picture]:
    """Return a picture for each index of axis `letter` of an ndarray or a `PlaneArray`."""
    if letter not in picture.axes:
        return [set_position(picture, get_position(0))]
    axis, data = picture.axes.index(letter), picture.data
    return [
        replace(
            set_position(picture, get_position(index)),
            data=np.moveaxis(data, axis, 0)[index]
            if isinstance(data, np.ndarray)
            else data.select(axis, index),
            axes=picture.axes.replace(letter, ""),
            name=f"{picture.name} position {index + 1}".strip(),
        )
        for index in range(picture.get_length(letter))
    ]
