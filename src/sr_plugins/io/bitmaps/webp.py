"""WebP. A result is lossless unless its input was a lossy WebP or a quality is given."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL.WebPImagePlugin import WebPImageFile

from sr_plugins.core.record import Record
from sr_plugins.io.bitmaps import common
from sr_plugins.io.formats import WriteOptions
from sr_plugins.io.metadata import color_space, exif, xmp
from sr_plugins.io.picture import Picture

_CONTAINER_HEADER_BYTES = {b"RIFF": 4, b"ANMF": 16}  # for chunks that contain chunks
_DEFAULT_QUALITY, _LOSSLESS_EFFORT = 95, 20


def read(path: Path) -> list[Picture]:
    picture = common.read_with_pillow(WebPImageFile, path)
    # Pillow does not report whether the file is lossy.
    return [picture.update_storage(lossy=b"VP8 " in _iterate_chunk_types(path.read_bytes()))]


def read_record(path: Path) -> Record | None:
    return xmp.find_record(path.read_bytes())


def is_complete(path: Path) -> bool:
    encoded = path.read_bytes()
    return int.from_bytes(encoded[4:8], "little") + 8 == len(encoded)


def describe_unsupported(pictures: Sequence[Picture]) -> str:
    return common.describe_unsupported(pictures, max_size=16_383, lacks=("cmyk", "streaming"))


def write(path: Path, pictures: Sequence[Picture], options: WriteOptions) -> None:
    (picture,) = pictures
    quality = options.quality or (_DEFAULT_QUALITY if picture.storage.lossy else None)
    quality = None if picture.is_label else quality
    encoded = common.encode_with_pillow(
        picture,
        "WEBP",
        lossless=quality is None,
        quality=quality or _LOSSLESS_EFFORT,
        method=2,
        exact=True,
        icc_profile=color_space.get_icc_profile(picture, gray_as_rgb=True),
        exif=exif.encode_block(picture, with_resolution=True),
        xmp=xmp.encode_packet(picture),
    )
    path.write_bytes(encoded)


def _iterate_chunk_types(encoded: bytes) -> Iterator[bytes]:
    offset = 0
    while offset + 8 <= len(encoded):
        chunk_type, length = struct.unpack_from("<4sI", encoded, offset)
        yield chunk_type
        offset += 8 + _CONTAINER_HEADER_BYTES.get(chunk_type, length + length % 2)
