"""Detecting damaged TIFFs, for which tifffile only logs and returns zeros or fewer planes."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

from tifffile import COMPRESSION, FileHandle, TiffFile, TiffPageSeries

# Without these, the axes, the values or the calibration would be misread.
_ESSENTIAL_TAGS = (
    "270|28[23]|320|33550|33922|34118|34264|34412|3468[02]|3473[567]|4211[23]|508(3[89]|44)"
    "|33560|650(0[3-9]|1[01]|27)"
)
_DATA_LOSS = re.compile(
    r"invalid (page offset|offset to)|corrupted (tag list of|strip|tile)|shaped series .*corrupted"
    r"|failed to reshape|truncated (strip|tile)|incompletely written|expected \d+ segments"
    rf"|failed to read \d+ bytes|TiffTag ({_ESSENTIAL_TAGS}) @\d+> invalid value offset"
)
_active_reads: set[object] = set()


class DamageError(BaseException):
    """Not an `Exception`, so that it passes tifffile's own handlers."""


def _filter_record(record: logging.LogRecord) -> bool:
    """Raise on the thread that logs: tifffile and zarr decode on thread pools of their own."""
    if _active_reads and _DATA_LOSS.search(message := record.getMessage()):
        raise DamageError(re.sub(r"^<[^>]*> ", "", message).removesuffix(" padded"))
    return not _active_reads


logging.getLogger("tifffile").addFilter(_filter_record)


@contextmanager
def raise_on_data_loss() -> Iterator[None]:
    """Raise EOFError where tifffile would log that data is lost, and silence its other messages."""
    _active_reads.add(token := object())
    try:
        yield
    except DamageError as error:
        raise EOFError(str(error)) from None
    finally:
        _active_reads.discard(token)


@contextmanager
def open_file(path: Path, **options: Any) -> Iterator[TiffFile]:
    """Open a TIFF with a handle of our own, which tifffile would not close on a DamageError."""
    with FileHandle(path) as handle, TiffFile(handle, **options) as file:
        yield file


def validate_segments(series: TiffPageSeries) -> None:
    """Raise EOFError unless every strip or tile of `series` is inside its file."""
    keyframe = series.keyframe
    is_raw = keyframe.compression == COMPRESSION.NONE and not keyframe.is_subsampled
    page_bytes = (
        keyframe.size * min(keyframe.nbytes * 8 // keyframe.size, keyframe.bitspersample) // 8
    )
    # Such a series may describe all its planes with one page.
    is_virtual = series.kind in ("imagej", "shaped", "stk") and series.dataoffset is not None
    for page in [keyframe] if is_virtual else series:
        if page is None or len(page.dataoffsets) < prod(keyframe.chunked):
            raise EOFError("strips or tiles are missing")
        byte_counts = page.databytecounts
        end = max(map(sum, zip(page.dataoffsets, byte_counts, strict=True)))
        if missing_count := max(end - page.parent.filehandle.size, 0):
            raise EOFError(f"it is truncated by at least {missing_count:,} bytes")
        if is_raw and all(byte_counts) and sum(byte_counts) < page_bytes:
            raise EOFError(f"a page has {sum(byte_counts):,} of its {page_bytes:,} bytes")
