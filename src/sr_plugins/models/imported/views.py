"""Tensors that rearrange a feature map, for the translation of ONNX's data movement operators.

Exporters spell a pixel shuffle, a change of layout or a split in many ways. A view follows any
sequence of them as index arithmetic, and only the end result must be something that the engine has.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine.graph import Activation, Node, PixelShuffle, PixelUnshuffle
from sr_plugins.engine.passes import mix_channels, scale_channels
from sr_plugins.models.imported.profile import UnsupportedOperationError

type Offsets = NDArray[np.int64]

CHANNELS_FIRST, CHANNELS_LAST = (0, 1, 2, 3), (0, 3, 1, 2)  # the axes of batch, channel, y and x
_MAX_MERGED_LENGTH = 1 << 24


@dataclass(frozen=True)
class View:
    """Element (i, j, ...) is element `offsets[0][i] + offsets[1][j] + ...` of the flat map.

    `size` is the map's height and width. `limits` are those of a clip that is not applied yet.
    """

    node: Node
    size: tuple[int, int]
    offsets: tuple[Offsets, ...]
    limits: tuple[float, float] = (-inf, inf)

    @classmethod
    def create(cls, node: Node, image_shape: tuple[int, int]) -> View:
        """Return the view of a whole map, with channels first."""
        height, width = (max(int(length * node.resolution), 1) for length in image_shape)
        steps = (1, 0), (node.channels, height * width), (height, width), (width, 1)
        return cls(node, (height, width), tuple(np.arange(n) * step for n, step in steps))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.offsets))

    def transpose(self, axes: Sequence[int]) -> View:
        return replace(self, offsets=tuple(self.offsets[axis] for axis in axes))

    def select(self, axis: int, index: Any) -> View:
        offsets = list(self.offsets)
        offsets[axis] = offsets[axis][index]
        return replace(self, offsets=tuple(offsets))

    def reshape(self, shape: Sequence[int]) -> View:
        if prod(shape) != prod(self.shape):
            raise ValueError(f"a tensor of shape {self.shape} is reshaped to {tuple(shape)}")
        pending = [offsets for offsets in self.offsets if len(offsets) > 1]
        remainder = np.array([sum(offsets[0] for offsets in self.offsets if len(offsets) == 1)])
        result = []
        for length in shape:
            while len(remainder) % length:
                if len(remainder) * len(pending[0]) > _MAX_MERGED_LENGTH:
                    raise UnsupportedOperationError("it flattens a map")
                remainder = np.add.outer(remainder, pending.pop(0)).ravel()
            table = remainder.reshape(length, -1)
            result.append(table[:, 0])
            remainder = table[0] - table[0, 0]
            if not np.array_equal(table, np.add.outer(result[-1], remainder)):
                raise UnsupportedOperationError("it reshapes across transposed axes")
        return replace(self, offsets=tuple(result))

    @cached_property
    def materialized(self) -> tuple[Node, tuple[int, ...]]:
        """The node that has these values, and the view's axes of batch, channel, y and x."""
        for axes in (CHANNELS_FIRST, CHANNELS_LAST) if len(self.offsets) == 4 else ():
            if node := self._match_map(*(self.offsets[axis] for axis in axes)):
                return _clip(node, *self.limits), axes
        raise UnsupportedOperationError("its input is not a whole feature map")

    def get_map(self) -> Node:
        node, axes = self.materialized
        if axes != CHANNELS_FIRST:
            raise UnsupportedOperationError("its input does not have channels first")
        return node

    def _match_map(self, batch: Offsets, channels: Offsets, y: Offsets, x: Offsets) -> Node | None:
        """Recognize a selection of channels before a pixel shuffle, or after an unshuffle."""
        (height, width), area = self.size, prod(self.size)
        if len(batch) != 1 or not len(channels) or len(y) * width != len(x) * height or not len(y):
            return None
        channels, y, x = channels + batch[0] + y[0] + x[0], y - y[0], x - x[0]
        if factor := len(y) // height:
            rows = np.add.outer(np.arange(height) * width, y[:factor]).ravel()
            columns = np.add.outer(np.arange(width), x[:factor]).ravel()
            phases = np.add.outer(np.add.outer(channels, y[:factor]), x[:factor]).ravel()
            if not (np.array_equal(y, rows) and np.array_equal(x, columns)):
                return None
            if (phases % area).any():
                return None
            node = select_channels(self.node, phases // area)
            return PixelShuffle(node, factor) if factor > 1 else node
        factor = height // len(y)
        channel, row, column = np.unravel_index(channels, (self.node.channels, height, width))
        is_strided = np.array_equal(y, np.arange(0, height, factor) * width)
        is_strided &= np.array_equal(x, np.arange(0, width, factor))
        if not is_strided or max(row.max(), column.max()) >= factor or factor == 1:
            return None
        indices = (channel * factor + row) * factor + column
        return select_channels(PixelUnshuffle(self.node, factor), indices)


def select_channels(node: Node, indices: Offsets) -> Node:
    if np.array_equal(indices, np.arange(node.channels)):
        return node
    return mix_channels(node, np.equal.outer(indices, np.arange(node.channels)))


def _clip(node: Node, low: float, high: float) -> Node:
    if low > -inf:
        node = scale_channels(Activation(scale_channels(node, 1, -low)), 1, low)
    if high < inf:
        node = scale_channels(Activation(scale_channels(node, -1, high)), -1, high)
    return node
