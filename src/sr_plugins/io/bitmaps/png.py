"""PNG. libpng decodes still images and encodes all, since Pillow has no 16-bit color."""

import os
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngImageFile, PngInfo, iTXt, putchunk

from sr_plugins.core.record import Record
from sr_plugins.errors import InputError
from sr_plugins.io import limits, pyramid, units
from sr_plugins.io.arrays import FileHandle, PlaneArray, PlaneReader
from sr_plugins.io.bitmaps import common
from sr_plugins.io.features import Feature
from sr_plugins.io.formats import WriteOptions
from sr_plugins.io.metadata import color_space, exif, xmp
from sr_plugins.io.picture import Picture
from sr_plugins.runtime.progress import Progress

_SIGNATURE_END, _HEADER_END = 8, 33  # offsets after the signature and after the IHDR chunk
_END_CHUNK_BYTES = 12
_SAMPLE_COUNTS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}  # by color type
_PALETTE_TYPE, _COLOR_TYPE_INDEX = 3, 9  # the index is in the data of IHDR
_MAX_INFLATED_BYTES = 1 << 26  # of a profile, and of all text together
_XMP_KEYWORD = "XML:com.adobe.xmp"
# ImageMagick's keywords for embedded blocks, and its copies of their tags.
_RAW_PROFILE = "Raw profile type "
_STALE_KEYWORD = re.compile(rf"{_RAW_PROFILE}|{_XMP_KEYWORD}|(exif|tiff|png|jpeg|xmp|Thumb):")


def read(path: Path) -> list[Picture]:
    chunk_list = list(_iterate_chunks(path))
    chunks = dict(chunk_list)
    width, height, depth, color_type = struct.unpack_from(">IIBB", chunks[b"IHDR"])
    common.validate_size((height, width), _SAMPLE_COUNTS[color_type] * max(depth // 8, 1), path)
    if b"acTL" not in chunks:
        picture = common.create_picture(imagecodecs.png_decode(path.read_bytes()), "YXS")
        if color_type == _PALETTE_TYPE:
            picture = _add_indices(picture, path, chunks[b"PLTE"])
    elif depth > 8:
        raise InputError("It is a 16-bit animation, which is not supported. Save it as TIFF first.")
    else:
        with common.open_image(PngImageFile, path) as image:
            picture = common.decode_frames(image, path)
    if b"pHYs" in chunks:
        x_density, y_density, is_metric = struct.unpack(">IIB", chunks[b"pHYs"])
        steps = units.create_steps_from_density(x_density, y_density, "meter" * is_metric)
        picture = replace(picture, steps=steps)
    entries = _parse_text(chunk_list)
    text = dict(entries)
    profile = chunks.get(b"iCCP", b"").partition(b"\0")[2][1:]
    info = {
        "icc_profile": zlib.decompressobj().decompress(profile, _MAX_INFLATED_BYTES) or None,
        "exif": chunks.get(b"eXIf") or _parse_raw_profile(text, "exif", "APP1"),
        "xmp": text.get(_XMP_KEYWORD, "").encode() or _parse_raw_profile(text, "xmp"),
    }
    if entries := [entry for entry in entries if not _STALE_KEYWORD.match(entry[0])]:
        picture = picture.add_native(Feature.TEXT, entries)
    return [color_space.apply_chunks(common.apply_info(picture, info, path), chunks)]


def _add_indices(picture: Picture, path: Path, table: bytes) -> Picture:
    """Attach the palette's indices, which are decoded only if they are read."""
    palette = np.frombuffer(table.ljust(768, b"\0"), np.uint8).reshape(256, 3).T * np.uint16(257)
    handle = FileHandle(_open_indices, path.absolute())
    indices = PlaneArray(handle, picture.data.shape[:2], np.dtype(np.uint8))
    return replace(picture, indices=indices).update_storage(palette=palette)


@contextmanager
def _open_indices(path: Path) -> Iterator[PlaneReader]:
    with common.open_image(PngImageFile, path) as image:
        indices = np.asarray(image)
    yield lambda _, region: indices[region]


def _write_header(file: BinaryIO, encoded: bytes, picture: Picture) -> None:
    """Write the chunks before the pixels. Gray labels with a palette become indexed color."""
    header = bytearray(encoded[_SIGNATURE_END + 8 : _HEADER_END - 4])
    palette = picture.native.get(Feature.PALETTE) if picture.is_label else None
    is_indexed = palette is not None and header[_COLOR_TYPE_INDEX - 1 :].startswith(b"\x08\0")
    header[_COLOR_TYPE_INDEX] |= _PALETTE_TYPE * is_indexed
    file.write(encoded[:_SIGNATURE_END])
    putchunk(file, b"IHDR", bytes(header))
    for chunk_type, data, _ in _build_metadata(picture).chunks:
        putchunk(file, chunk_type, data)
    if palette is not None and is_indexed:
        putchunk(file, b"PLTE", (palette.T >> 8).astype(np.uint8).tobytes())


def read_record(path: Path) -> Record | None:
    chunks = (data for chunk_type, data in _iterate_chunks(path) if chunk_type == b"iTXt")
    return next(filter(None, map(xmp.find_record, chunks)), None)


def is_complete(path: Path) -> bool:
    return b"IEND" in dict(_iterate_chunks(path))


def describe_unsupported(pictures: Sequence[Picture]) -> str:
    dtypes = "uint8", "uint16"  # libpng's limit is a million pixels a side
    return common.describe_unsupported(pictures, dtypes=dtypes, max_size=10**6, lacks=("cmyk",))


def write(path: Path, pictures: Sequence[Picture], options: WriteOptions) -> None:
    (picture,) = pictures
    animation = picture.native.get(Feature.ANIMATION)
    sequence_numbers = count()
    with path.open("wb") as file:
        for index, frame in enumerate(_iterate_frames(picture, path.parent, options.progress)):
            # An upscaled image is smooth: this compresses nearly as well as the default, faster.
            encoded = imagecodecs.png_encode(frame, level=1, filter=imagecodecs.PNG.FILTER.UP)
            if not index:
                _write_header(file, bytes(encoded[:_HEADER_END]), picture)
            if animation:  # not through Pillow, which merges equal frames
                if not index:
                    putchunk(
                        file, b"acTL", struct.pack(">II", picture.plane_count, animation["loop"])
                    )
                milliseconds = round(animation["duration"][index])
                delay = (
                    (milliseconds, 1000)
                    if milliseconds < 2**16
                    else (milliseconds // 1000 % 2**16, 1)
                )
                region = frame.shape[1], frame.shape[0], 0, 0
                control = next(sequence_numbers), *region, *delay, 0, 0
                putchunk(file, b"fcTL", struct.pack(">5I2H2B", *control))
            if index:
                parts = (data for name, data in _parse_chunks(BytesIO(encoded)) if name == b"IDAT")
                putchunk(file, b"fdAT", next(sequence_numbers).to_bytes(4), *parts)
            else:
                file.write(memoryview(encoded)[_HEADER_END:-_END_CHUNK_BYTES])
        putchunk(file, b"IEND")


def _iterate_frames(picture: Picture, directory: Path, progress: Progress) -> Iterator[Any]:
    """Yield the frames to encode. A large lazy animation is staged in `directory`."""
    is_large = picture.nbytes > limits.LARGE_RESULT and not isinstance(picture.data, np.ndarray)
    if not (is_large and picture.axes.startswith("T")):
        yield from common.get_display_frames(picture)
        return
    with pyramid.stage_levels(picture, directory, 1, progress) as (frames,):
        for index in range(picture.plane_count):
            progress(1, 1)  # all is computed, but the callback may cancel
            yield from common.get_display_frames(replace(picture, data=frames[index : index + 1]))


def _iterate_chunks(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and data of every chunk without pixels."""
    with path.open("rb") as file:
        yield from _parse_chunks(file, skipped_types=(b"IDAT", b"fdAT"))


def _parse_chunks(
    file: BinaryIO, skipped_types: Sequence[bytes] = ()
) -> Iterator[tuple[bytes, bytes]]:
    file_size, chunk_type = file.seek(0, os.SEEK_END), b""
    file.seek(_SIGNATURE_END)
    while chunk_type != b"IEND":
        length, chunk_type = struct.unpack(">I4s", file.read(8).ljust(8, b"\xff"))
        next_offset = file.tell() + length + 4
        if next_offset > file_size:
            raise EOFError("it is truncated")
        if chunk_type not in skipped_types:
            yield chunk_type, file.read(length)
        file.seek(next_offset)


def _parse_text(chunks: Sequence[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    """Return the keyword and text of each well-formed text chunk."""
    entries: list[tuple[str, str]] = []
    remaining_bytes = _MAX_INFLATED_BYTES
    for chunk_type, data in chunks:
        if chunk_type not in (b"tEXt", b"zTXt", b"iTXt") or remaining_bytes <= 0:
            continue
        keyword, _, body = data.partition(b"\0")
        with suppress(ValueError, IndexError, zlib.error):
            is_compressed = chunk_type == b"zTXt" or (chunk_type == b"iTXt" and body[0])
            if chunk_type == b"iTXt":
                language, translated_keyword, body = body[2:].split(b"\0", 2)
            elif is_compressed:
                body = body[1:]
            if is_compressed:
                body = zlib.decompressobj().decompress(body, remaining_bytes)
            remaining_bytes -= len(body)
            text = body.decode("latin-1")
            if chunk_type == b"iTXt":
                text = iTXt(body.decode(), language.decode(), translated_keyword.decode())
            entries.append((keyword.decode("latin-1"), text))
    return entries


def _parse_raw_profile(text: dict[str, str], *names: str) -> bytes | None:
    """Decode ImageMagick's form of a block: its name, its length, then hexadecimal lines."""
    for name in names:
        if words := text.get(_RAW_PROFILE + name, "").split()[2:]:
            with suppress(ValueError):
                return bytes.fromhex("".join(words))
    return None


def _build_metadata(picture: Picture) -> PngInfo:
    info = PngInfo()
    if picture.icc:
        info.add(b"iCCP", b"ICC profile\0\0" + zlib.compress(picture.icc))
    for feature in (Feature.COLOR_SPACE, Feature.HDR):
        for chunk_type, data in picture.native.get(feature, {}).items():
            info.add(chunk_type, data)
    has_resolution = False
    for unit in ("meter", ""):  # without a unit, pHYs is the pixel's aspect ratio
        density = units.get_density(picture.steps, unit, 2**31 - 1)
        if density and all(abs(n - round(n)) < n / 1000 for n in density):
            info.add(b"pHYs", struct.pack(">IIB", *map(round, density), bool(unit)))
            has_resolution = True
    if block := exif.encode_block(picture, with_resolution=not has_resolution):
        info.add(b"eXIf", block.removeprefix(b"Exif\0\0"))
    for keyword, text in picture.native.get(Feature.TEXT, ()):
        info.add_text(keyword, text)
    if packet := xmp.encode_packet(picture):
        info.add_itxt(_XMP_KEYWORD, packet)
    return info
