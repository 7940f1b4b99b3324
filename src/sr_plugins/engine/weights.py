"""The arrays of a graph's nodes, in the forms that several back ends need."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.resample import cubic
from sr_plugins.engine.graph import Convolution, Parameter, Resize, Weight

type Floats = NDArray[np.float32]
type Arrays = Mapping[str, NDArray[Any]]  # by the name of the parameter


def get_array(weight: Weight, arrays: Arrays) -> NDArray[np.float32]:
    return np.asarray(arrays[weight.name] if isinstance(weight, Parameter) else weight, np.float32)


def get_weights(node: Convolution, arrays: Arrays) -> tuple[Floats, Floats]:
    """Return a convolution's weight and bias. A missing bias is zero."""
    bias = np.zeros(node.channels, np.float32) if node.bias is None else node.bias
    return get_array(node.weight, arrays), get_array(bias, arrays)


def get_dense_weights(node: Convolution, arrays: Arrays) -> tuple[Floats, Floats]:
    weight, bias = get_weights(node, arrays)
    return expand_groups(weight, node.groups), bias


def expand_groups(weight: NDArray[Any], groups: int) -> NDArray[Any]:
    """Return a grouped convolution's weights as those of an equal dense convolution."""
    if groups == 1:
        return weight
    output_channels, group_size = weight.shape[:2]
    output_group = np.arange(output_channels) // (output_channels // groups)
    input_group = np.arange(groups * group_size) // group_size
    dense = np.tile(weight, (1, groups, 1, 1))
    dense[output_group[:, None] != input_group] = 0
    return dense


def compute_resize_taps(node: Resize) -> NDArray[np.float32]:
    """Return the interpolation weights along an axis, as [phase][offset + radius]."""
    centers = (np.arange(node.factor) + 0.5) / node.factor - 0.5
    distances = np.abs(centers[:, None] - np.arange(-node.radius, node.radius + 1))
    if not node.radius:
        return np.ones_like(distances, np.float32)
    taps = cubic(distances) if node.mode == "bicubic" else np.maximum(1 - distances, 0)
    return taps.astype(np.float32)
