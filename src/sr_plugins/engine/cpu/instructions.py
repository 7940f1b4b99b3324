"""The records that the kernels read: an INSTRUCTION for each step, and a JOB for each run."""

from typing import Any

import numpy as np

from sr_plugins.engine.fusion import MAX_SOURCES

type Record = Any  # one element of an array of INSTRUCTION or JOB

PACK_INPUT, WINOGRAD, DIRECT, POINTWISE, SUM, DENSE, UNPACK_OUTPUT = range(7)
# These are compiled only for a graph that needs one of them.
GENERIC_KINDS = ELEMENTWISE, GATHER, LARGE_KERNEL = 7, 8, 9

# An instruction's `activation`. CLAMP has a lower limit: 0 for ReLU, or -inf for no activation.
CLAMP, PRELU, SIGMOID, SOFTSIGN, TANH, SILU = range(6)

INSTRUCTION = np.dtype(
    [
        ("kind", np.int64),
        ("zoom", np.int64),  # of the bands: its pixels for each one of the coarsest map, per axis
        ("stride", np.int64),  # the sources' zoom is `zoom * stride`
        ("shuffle", np.int64),  # the target's zoom is `zoom * shuffle`
        ("sources", np.int64, MAX_SOURCES),  # addresses of maps, as are `target` and `residual`
        ("source_count", np.int64),
        ("source_channels", np.int64, MAX_SOURCES),
        ("input_channels", np.int64),  # of all sources
        ("is_signed", np.int64),  # whether a source may be negative
        ("target", np.int64),
        ("output_channels", np.int64),  # of the target
        ("fills_border", np.int64),  # whether the target gets zero padding and ghost pixels
        ("residual", np.int64),  # 0 for none
        ("gate", np.int64),  # the offset of a vector to multiply by, or that DENSE reads; or -1
        ("activation", np.int64),
        ("epilogue", np.int64),  # an address; see epilogue.py
        ("weights", np.int64),  # an address
        ("block_size", np.int64),  # the outputs that the weights are packed for, or in a group
        ("tap_count", np.int64),  # the inputs or taps that one output reads
        ("mode", np.int64),  # specific to the kind
    ]
)

JOB = np.dtype(
    [
        *((f"image_{name}", np.int64) for name in ("channels", "height", "width")),
        ("height", np.int64),  # of the coarsest map, like `width`
        ("width", np.int64),
        ("rows", np.int64),  # of one lane's block of the coarsest map, like `columns`
        ("columns", np.int64),
        *((name, np.int64) for name in ("blocks_per_row", "lanes_per_plane", "plane_count")),
        *((name, np.int64) for name in ("image", "result", "masks", "sums", "vectors")),
        ("has_vectors", np.int64),  # whether they are given, and not computed from this plane
        ("gains", np.int64),  # a vector's address; it multiplies the input, and divides the output
        ("input_limit", np.float64),  # at which the magnitude of a packed input saturates
    ]
)


def make_instruction(**fields: Any) -> tuple[Any, ...]:
    """Return the fields of an INSTRUCTION in order, with neutral values for those not given.

    `input_channels` is given for each source: as a sequence, or as one number for all.
    """
    sources = [*fields.get("sources", ())]
    channels = fields.get("input_channels", 0)
    channels = [channels] * len(sources) if isinstance(channels, int) else [*channels]
    unused = [0] * (MAX_SOURCES - len(sources))
    fields = _DEFAULTS | fields | {"source_count": len(sources), "input_channels": sum(channels)}
    fields |= {"sources": sources + unused, "source_channels": channels + unused}
    return tuple(fields.values())


_DEFAULTS: dict[str, Any] = dict.fromkeys(INSTRUCTION.names or (), 0)
_DEFAULTS |= {"zoom": 1, "stride": 1, "shuffle": 1, "gate": -1}
