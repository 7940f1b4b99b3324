"""The tap tables of the kernels that resample: `gather_taps`, `pack_input` and `unpack_output`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine.cpu.gather import TAP_FIELDS
from sr_plugins.engine.graph import (
    Node,
    PixelShuffle,
    PixelUnshuffle,
    Pool,
    Resize,
    UnsupportedGraphError,
)
from sr_plugins.engine.weights import compute_resize_taps

type Table = NDArray[np.float32]


def build_concatenation_taps(channels: Sequence[int], stored_channels: Sequence[int]) -> Table:
    """Return the taps that copy sources with these channel counts."""
    sources = np.repeat(np.arange(len(channels)), channels)[:, None]
    indices = np.concatenate([np.arange(count) for count in channels])[:, None]
    return _stack_fields(
        source=sources, source_channels=np.take(stored_channels, sources), channel=indices
    )


def build_resampling_taps(node: Node, stored_channels: int) -> Table:
    """Return the taps of a node whose source has `stored_channels`."""
    channel = np.arange(node.channels)[:, None]
    fields: dict[str, Any]
    match node:
        case PixelShuffle(factor=factor):
            fields = {"channel": channel * factor**2 + np.arange(factor**2)[:, None, None]}
        case PixelUnshuffle(factor=factor):
            row, column = np.divmod(channel % factor**2, factor)
            fields = {"channel": channel // factor**2, "row": row, "column": column}
        case Pool(factor=factor):
            row, column = np.divmod(np.arange(factor**2), factor)
            weight = 1 if node.kind == "max" else factor**-2
            fields = {"channel": channel, "row": row, "column": column, "weight": weight}
        case Resize():
            taps = compute_resize_taps(node)
            row, column = np.indices((taps.shape[1],) * 2).reshape(2, -1) - node.radius
            weights = np.kron(taps, taps)[:, None]
            fields = {"channel": channel, "row": row, "column": column, "weight": weights}
        case _:
            raise UnsupportedGraphError(node, "the CPU back end has no such operation")
    return _stack_fields(source_channels=stored_channels, **fields)


def build_filter_taps(weight: NDArray[np.float32]) -> Table:
    """Return the nonzero taps of a convolution, in the format of `pack_input`."""
    weights = weight.reshape(len(weight), -1)
    tap_count = np.count_nonzero(weights, axis=1).max()
    indices = np.argsort(weights == 0, axis=1, stable=True)[:, :tap_count]
    channel, row, column = np.unravel_index(indices, weight.shape[1:])
    center = weight.shape[-1] // 2
    fields = channel, row - center, column - center, np.take_along_axis(weights, indices, 1)
    return np.stack(fields, -1).astype(np.float32)


def build_skip_taps(skip: Resize | None, scale: int) -> Table:
    """Return the neighbors of each phase, in the format of `unpack_output`."""
    table = np.zeros((scale, 3, 2), np.float32)
    if skip and skip.radius:
        taps = compute_resize_taps(skip)
        taps[:, skip.radius] = 0
        indices = np.argsort(-abs(taps), axis=1)[:, :3]
        table[..., 0], table[..., 1] = indices - skip.radius, np.take_along_axis(taps, indices, 1)
    return table


def _stack_fields(**fields: Any) -> Table:
    """Broadcast the fields to [phase][output][tap]."""
    fields = dict.fromkeys(TAP_FIELDS, 0) | {"weight": np.ones((1, 1, 1))} | fields
    table = np.stack(np.broadcast_arrays(*fields.values()), -1).astype(np.float32)
    return table.reshape(-1, *table.shape[-3:])
