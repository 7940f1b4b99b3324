"""Strided, transposed, dilated and rectangular convolutions, as the engine's square ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine.graph import Convolution, Node, Padding, PixelShuffle, PixelUnshuffle
from sr_plugins.engine.weights import expand_groups
from sr_plugins.models.imported.profile import UnsupportedOperationError

type Floats = NDArray[np.float32]

_MAX_RADIUS = 15
_MAX_WASTE = 3  # of a large kernel's products; with more zeros, ONNX Runtime is faster


@dataclass(frozen=True)
class Kernel:
    """The geometry of a convolution. `pads` are top, left, bottom and right."""

    shape: tuple[int, ...]
    stride: int
    dilations: tuple[int, ...]
    pads: tuple[int, ...]

    @classmethod
    def parse(
        cls, shape: tuple[int, ...], attributes: dict[str, Any], is_transposed: bool
    ) -> Kernel:
        strides, dilations = (attributes.get(name, [1, 1]) for name in ("strides", "dilations"))
        if len(shape) != 2 or len(set(strides)) != 1 or "output_shape" in attributes:
            raise UnsupportedOperationError("it is not 2D with one stride for both axes")
        pads = attributes.get("pads", [0] * 4)
        if (mode := attributes.get("auto_pad", "")).startswith("SAME"):
            totals = np.maximum(np.subtract(shape, 1) * dilations + 1 - strides[0], 0)
            starts = (totals + (mode == "SAME_LOWER")) // 2
            pads = [*starts, *(totals - starts)]
        if is_transposed:
            pads = [*pads[:2], *np.subtract(pads[2:], attributes.get("output_padding", 0))]
        return cls(shape, strides[0], tuple(dilations), tuple(map(int, pads)))

    def get_offsets(self, axis: int) -> NDArray[np.int64]:
        return np.arange(self.shape[axis]) * self.dilations[axis] - self.pads[axis]

    def get_excess(self, axis: int) -> int:
        """Return the extent along `axis` that the padding does not make up for."""
        return int(self.get_offsets(axis)[-1] + 1 - self.pads[2 + axis])


def build_convolution(
    source: Node, weight: Floats, bias: Floats | None, kernel: Kernel, padding: Padding
) -> Node:
    stride, groups = kernel.stride, source.channels // weight.shape[1]
    if not all(0 < kernel.get_excess(axis) <= stride for axis in (0, 1)):
        raise UnsupportedOperationError("its padding does not keep the size")
    if stride == 2 and (kernel.shape, kernel.dilations, kernel.pads) == ((2, 2), (1, 1), (0,) * 4):
        return Convolution(source, weight, bias)
    used_count = weight.size
    if stride > 1:
        if padding != "zeros":
            raise UnsupportedOperationError(f"it has a stride and padding={padding!r}")
        source, weight, groups = PixelUnshuffle(source, stride), expand_groups(weight, groups), 1
    taps = _scatter_taps(weight, kernel, 1)
    square = taps.reshape(len(weight), -1, *taps.shape[-2:])
    if square.shape[-1] > 3 and padding != "zeros":
        raise UnsupportedOperationError(f"its kernel is above 3×3, with padding={padding!r}")
    if square.shape[-1] > 3 and square.size * groups > _MAX_WASTE * used_count:
        raise UnsupportedOperationError("its kernel is above 3×3, and is grouped or sparse")
    return Convolution(source, square, bias, padding)


def build_transposed_convolution(
    source: Node, weight: Floats, bias: Floats | None, kernel: Kernel
) -> Node:
    """Give each phase of the output its own kernel, before a pixel shuffle."""
    stride = kernel.stride
    if not kernel.get_excess(0) == kernel.get_excess(1) == stride:
        raise UnsupportedOperationError("its padding does not give a whole scale")
    taps = np.moveaxis(_scatter_taps(weight, kernel, -1), 0, 3)
    square = np.ascontiguousarray(taps.reshape(-1, *taps.shape[-3:]))
    phases = Convolution(source, square, None if bias is None else bias.repeat(stride**2))
    return PixelShuffle(phases, stride) if stride > 1 else phases


def _scatter_taps(weight: Floats, kernel: Kernel, direction: int) -> Floats:
    """Replace the last two axes by [row phase][column phase][row][column] of a coarse kernel."""
    (rows, row_phases), (columns, column_phases) = (
        np.divmod(kernel.get_offsets(axis), kernel.stride) for axis in (0, 1)
    )
    if (radius := max(abs(rows).max(), abs(columns).max())) > _MAX_RADIUS:
        raise UnsupportedOperationError(f"its kernel has a radius above {_MAX_RADIUS}")
    shape = *weight.shape[:2], kernel.stride, kernel.stride, 2 * radius + 1, 2 * radius + 1
    taps = np.zeros(shape, np.float32)
    rows, columns = radius + direction * rows, radius + direction * columns
    taps[..., row_phases[:, None], column_phases, rows[:, None], columns] = weight
    return taps
