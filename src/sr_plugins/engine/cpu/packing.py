"""Rearranges weights for the kernels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine.cpu.instructions import LARGE_KERNEL, POINTWISE, WINOGRAD
from sr_plugins.engine.cpu.large_kernel import pack_large_kernel
from sr_plugins.engine.cpu.pointwise import pack_pointwise
from sr_plugins.engine.cpu.winograd import pack_winograd


class PackedConvolution(NamedTuple):
    kind: int
    weights: NDArray[Any]
    epilogue: NDArray[np.float32]


def round_up_to_even(channels: int) -> int:
    """Return the channels that a map stores, since the kernels read them in pairs."""
    return channels + channels % 2


def pad_channels(array: NDArray[Any], channels: int, axis: int = 0) -> NDArray[Any]:
    if array.shape[axis] == channels:
        return array
    shape = [channels - n if index == axis else n for index, n in enumerate(array.shape)]
    return np.concatenate([array, np.zeros(shape, array.dtype)], axis)


def arrange_outputs(array: NDArray[Any], shuffle: int, stored_channels: int) -> NDArray[Any]:
    """Order the first axis by the phase of a pixel shuffle, and pad each phase's channels."""
    by_channel = pad_channels(array.reshape(-1, shuffle**2, *array.shape[1:]), stored_channels)
    return by_channel.swapaxes(0, 1).reshape(-1, *array.shape[1:])


def build_epilogue(gain: Any, bias: NDArray[Any], parameter: Any) -> NDArray[np.float32]:
    epilogue = np.empty((len(bias), 3), np.float32)
    epilogue[:, 0], epilogue[:, 1], epilogue[:, 2] = gain, bias, parameter
    return epilogue


def pack_convolution(
    weight: NDArray[np.float32], bias: NDArray[np.float32], parameter: Any, is_signed: bool
) -> PackedConvolution:
    """Pack a dense convolution. `is_signed` says that its inputs may be negative."""
    if weight.shape[-1] < 3:
        kind, (words, gains) = POINTWISE, pack_pointwise(weight)
    elif weight.shape[-1] == 3:
        kind, (words, gains) = WINOGRAD, pack_winograd(weight, is_signed)
    else:
        kind, (words, gains) = LARGE_KERNEL, pack_large_kernel(weight)
    return PackedConvolution(kind, words, build_epilogue(gains, bias, parameter))
