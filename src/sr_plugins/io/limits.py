"""Limits on the sizes that a header may declare, and the thresholds for streaming."""

from collections.abc import Sequence
from math import prod

from sr_plugins.errors import InputError

MAX_VALUE_COUNT = 10**13  # in one image; a whole slide has about 3 × 10^10
MAX_PLANE_COUNT = 10**7  # in a format that lists every plane
MAX_SIDE = 10**7  # in OME-XML, for which tifffile allocates coordinates
MAX_BLOCK_BYTES = 2**32  # in a block that is decoded or encoded in one call
LARGE_INPUT = 2**27  # bytes above which a file is read lazily
LARGE_RESULT = 2**29  # bytes above which a result is computed and written in blocks
MAX_SPOOLED_BYTES = 2**26  # of a stream's decoded planes in memory; more go to a temporary file

_MAX_PIXELS_PER_BYTE = 10_000  # deflate stores at most 8,256 one-bit pixels in a byte
_MAX_UNCHECKED_PIXELS = 2**28  # lossless WebP compresses its largest image beyond that ratio


def validate_shape(shape: Sequence[int]) -> None:
    if prod(shape) > MAX_VALUE_COUNT:
        raise InputError(
            f"It declares {_format_shape(shape)} values, above the limit of 10^13. If it is not "
            "damaged, split it."
        )


def validate_plane_count(stack_shape: Sequence[int]) -> None:
    if prod(stack_shape) > MAX_PLANE_COUNT:
        raise InputError(
            f"It declares {prod(stack_shape):,} planes, above the limit of 10^7. If it is not "
            "damaged, split it."
        )


def validate_side(length: int) -> None:
    if length > MAX_SIDE:
        raise InputError(
            f"It declares {length:,} pixels a side, above the limit of 10^7. If it is not damaged, "
            "split it."
        )


def validate_block(shape: Sequence[int], itemsize: int) -> None:
    """Check a block that a decoder returns in one call: a PNG, a strip, a tile or a chunk."""
    if prod(shape) * itemsize > MAX_BLOCK_BYTES:
        raise InputError(
            f"It declares a block of {_format_shape(shape)}, above the limit of 4 GiB. If it is "
            "not damaged, convert it to tiled TIFF or to OME-Zarr with smaller chunks."
        )


def validate_compression_ratio(shape: Sequence[int], file_size: int) -> None:
    """Check a format whose decoder pads the pixels that a file lacks."""
    if prod(shape) > max(_MAX_UNCHECKED_PIXELS, _MAX_PIXELS_PER_BYTE * file_size):
        raise InputError(
            f"It declares {_format_shape(shape)} pixels, which its {file_size:,} bytes cannot "
            "hold. Copy or export it again."
        )


def _format_shape(shape: Sequence[int]) -> str:
    return " × ".join(f"{length:,}" for length in shape)
