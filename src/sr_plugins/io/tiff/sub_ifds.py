"""EXIF and GPS directories in a TIFF. tifffile reads them only by name, and cannot write them."""

import struct
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL.TiffImagePlugin import ImageFileDirectory_v2
from tifffile import TiffFile, TiffPage

from sr_plugins.io.metadata import exif


def read_tags(page: TiffPage) -> exif.Tags:
    """Return the page's descriptive tags and sub-IFDs, as `exif.parse_block` does."""
    values = {code: page.tags.valueof(code) for code in exif.TEXT_TAGS}
    tags: exif.Tags = {code: value for code, value in values.items() if isinstance(value, str)}
    for code in exif.SUB_IFDS:
        if code not in page.tags:
            continue
        path = page.parent.filehandle.path
        with (
            Path(path).open("rb") as file,
            suppress(*exif.PARSE_ERRORS),
            warnings.catch_warnings(action="ignore"),
        ):
            directory = ImageFileDirectory_v2(
                file.read(16 if page.parent.is_bigtiff else 8), group=code
            )
            file.seek(page.tags[code].valueoffset)
            directory.load(file)
            tags[code] = exif.decode_text(directory)
    return tags


def build_placeholder_tags(tags: exif.Tags, *, bigtiff: bool) -> list[tuple[Any, ...]]:
    """Reserve entries under the unused codes just below, which sort to the same index."""
    return [
        (code - 1, "Q" if bigtiff else "I", 1, 0, True) for code in exif.SUB_IFDS if code in tags
    ]


def append_directories(path: Path, tags: exif.Tags) -> None:
    """Append the sub-IFDs to a finished file, and point its first page's placeholders at them."""
    if not any(code in tags for code in exif.SUB_IFDS):
        return
    with TiffFile(path) as tiff:
        entry_offsets = {tag.code + 1: tag.offset for tag in tiff.pages.first.tags}
        byte_order, is_bigtiff = tiff.byteorder, tiff.is_bigtiff
    entry_format, offset_type = ("HHQQ", 16) if is_bigtiff else ("HHII", 4)
    with path.open("r+b") as file:
        header = file.read(16 if is_bigtiff else 8)
        for code in exif.SUB_IFDS:
            if code not in tags:
                continue
            offset = file.seek(0, 2) + file.write(b"\0" * (file.tell() % 2))
            directory = ImageFileDirectory_v2(header, group=code)
            for key, value in exif.encode_text(tags[code]).items():
                directory[key] = value
            try:
                file.write(directory.tobytes(offset))
            except exif.PARSE_ERRORS:  # a value of the wrong type, which must not cost the image
                file.write(ImageFileDirectory_v2(header).tobytes(offset))
            file.seek(entry_offsets[code])
            file.write(struct.pack(byte_order + entry_format, code, offset_type, 1, offset))
