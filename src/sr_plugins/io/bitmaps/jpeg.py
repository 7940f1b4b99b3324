"""JPEG. Only the primary image is read; the others in a phone's file are previews and gain maps."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from sr_plugins.core.record import Record
from sr_plugins.io import units
from sr_plugins.io.bitmaps import common
from sr_plugins.io.features import Feature
from sr_plugins.io.formats import WriteOptions
from sr_plugins.io.metadata import color_space, exif, xmp
from sr_plugins.io.picture import Picture

_DEFAULT_QUALITY = 95
_MAX_SEGMENT_BYTES = 65_500
_START_OF_FRAME = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_QUANTIZATION_TABLES = {0xDB}
_END_OF_IMAGE = b"\xff\xd9"

_logger = logging.getLogger(__name__)


def read(path: Path) -> list[Picture]:
    encoded = path.read_bytes()
    offset = _find_segment(encoded, _START_OF_FRAME) + 4
    bits = encoded[offset]
    # Pillow parses the header only if it declares 8 bits.
    as_8_bit = encoded if bits == 8 else encoded[:offset] + b"\x08" + encoded[offset + 1 :]
    with common.open_image(JpegImageFile, BytesIO(as_8_bit)) as image:
        info = dict(image.info)
        if bits == 8:
            picture = common.decode_frames(image, path)
        else:
            from imagecodecs import jpeg8_decode

            common.validate_size(image.size[::-1], 6, path)
            if _END_OF_IMAGE not in encoded[offset:]:
                raise EOFError("it is truncated")
            picture = common.create_picture(jpeg8_decode(encoded), "YXS", bits=bits % 16 or None)
            picture = picture.update_storage(packed=True)
    if not info.get("jfif_unit"):  # Pillow then reports 72 dpi if EXIF has no resolution
        info.pop("dpi", None)
    picture = common.apply_info(picture.update_storage(quantized=True), info, path)
    if "comment" in info:
        picture = picture.add_native(
            Feature.TEXT, [("Comment", info["comment"].decode(errors="replace"))]
        )
    return [picture.add_omitted("IPTC") if 0x404 in info.get("photoshop", ()) else picture]


def _find_segment(encoded: bytes, markers: Collection[int]) -> int:
    """Return the offset of the first segment that has one of `markers`."""
    offset = 2
    while (offset := encoded.find(b"\xff", offset)) >= 0 and offset + 4 < len(encoded):
        marker = encoded[offset + 1]
        if marker in markers:
            return offset
        offset += 1 if marker in (0, 0xFF) else 2 + int.from_bytes(encoded[offset + 2 : offset + 4])
    raise EOFError("it has no frame header")


def read_record(path: Path) -> Record | None:
    encoded = path.read_bytes()
    return xmp.find_record(encoded[: _find_segment(encoded, _START_OF_FRAME)])


def is_complete(path: Path) -> bool:
    return path.read_bytes().endswith(_END_OF_IMAGE)


def describe_unsupported(pictures: Sequence[Picture]) -> str:
    dtype = "uint16" if _is_12_bit_jpeg(pictures[0]) else "uint8"
    lacks = "alpha", "animation", "labels"
    return common.describe_unsupported(pictures, dtypes=[dtype], max_size=65_500, lacks=lacks)


def _is_12_bit_jpeg(picture: Picture) -> bool:
    """Few programs open one, so only such an input gives one."""
    return picture.bits == 12 and picture.storage.quantized and not picture.inverted


def write(path: Path, pictures: Sequence[Picture], options: WriteOptions) -> None:
    (picture,) = pictures
    for feature, encoded in (
        (Feature.XMP, xmp.encode_packet(picture)),
        (Feature.EXIF, exif.encode_block(picture, with_resolution=True)),
    ):
        if len(encoded) > _MAX_SEGMENT_BYTES:
            _logger.warning("%s: Not kept in JPEG: %s above 64 KiB.", path.name, feature)
            picture = picture.add_native(feature, {})
    is_12_bit, quality = _is_12_bit_jpeg(picture), options.quality or _DEFAULT_QUALITY
    placeholder = np.zeros((1, 1, 3)[: len(picture.axes)], np.uint8)  # for the metadata's segments
    encoded = common.encode_with_pillow(
        replace(picture, data=placeholder, bits=None) if is_12_bit else picture,
        "JPEG",
        quality=quality,
        subsampling="4:4:4",  # chroma subsampling would undo the upscaling of color
        dpi=units.get_density(picture.steps, "inch", 2**16 - 1) or (0, 0),
        icc_profile=color_space.get_icc_profile(picture),
        exif=exif.encode_block(picture, with_resolution=True),
        xmp=xmp.encode_packet(picture),
    )
    if is_12_bit:
        from imagecodecs import jpeg8_encode

        pixels = np.ascontiguousarray(picture.data)
        body = bytes(jpeg8_encode(pixels, quality, subsampling="444", bitspersample=12))
        metadata = encoded[: _find_segment(encoded, _QUANTIZATION_TABLES)]
        encoded = metadata + body[_find_segment(body, _QUANTIZATION_TABLES) :]
    path.write_bytes(encoded)
