"""What NIfTI, MRC and FITS share: a header, then one uncompressed array, optionally in gzip."""

import gzip
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, cast

import numpy as np

from sr_plugins.io import limits
from sr_plugins.io.arrays import FileHandle, MappedArray, PlaneArray, PlaneReader, Region
from sr_plugins.io.features import Feature
from sr_plugins.io.picture import Picture


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_stream(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if is_gzip(path) else path.open("rb")


def open_array(path: Path, offset: int, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
    """Return the C-ordered array at `offset` of the decompressed content."""
    shape = tuple(map(int, shape))
    if not is_gzip(path):
        return MappedArray(path, offset, shape, dtype)
    limits.validate_block(shape[-2:], dtype.itemsize)
    return PlaneArray(
        FileHandle(_open_gzip_planes, path.absolute(), offset, shape, dtype), shape, dtype
    )


@contextmanager
def _open_gzip_planes(
    path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Iterator[PlaneReader]:
    """Decompress once, into a temporary file: seeking backward in gzip restarts from its start."""
    plane_bytes = prod(shape[-2:]) * dtype.itemsize
    with gzip.open(path) as file, SpooledTemporaryFile(limits.MAX_SPOOLED_BYTES) as spool:
        file.seek(offset)

        def read_plane(index: tuple[int, ...], region: Region) -> Any:
            start = plane_bytes * int(np.ravel_multi_index(index, shape[:-2]) if index else 0)
            while spool.seek(0, os.SEEK_END) <= start:
                if spool.write(file.read(plane_bytes)) < plane_bytes:
                    raise EOFError("it is truncated")
            spool.seek(start)
            return np.frombuffer(spool.read(plane_bytes), dtype).reshape(shape[-2:])[region]

        yield read_plane


def describe_foreign_input(pictures: Sequence[Picture], header: Feature) -> str:
    """These formats are only written back: their geometry comes from the input's header."""
    return "" if all(header in one.native for one in pictures) else "an image from another format"


def get_zooms(picture: Picture) -> list[float]:
    """Return the zoom of each axis, from the fastest, as these headers count them."""
    return [picture.get_zoom(letter) for letter in reversed(picture.axes)]
