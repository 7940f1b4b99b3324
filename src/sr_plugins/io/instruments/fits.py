"""FITS, through astropy's headers. Each image extension is an image; rows stay in stored order."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.record import Record
from sr_plugins.errors import import_optional
from sr_plugins.io import pyramid
from sr_plugins.io.arrays import FileHandle, LazyArray, PlaneArray, PlaneReader, Region
from sr_plugins.io.features import Feature
from sr_plugins.io.formats import WriteOptions
from sr_plugins.io.instruments import volumes
from sr_plugins.io.picture import Picture, ValueScale

_DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}  # by BITPIX
_BLOCK_BYTES = 2880
_RECORD_KEY = "SRPLUGIN"
_FLAG_EXTENSIONS = re.compile(r"DQ|.*MASK|FLAGS?|SEG.*|CTX|CON")
# Rewritten, or stale: statistics, checksums, pixel sections, and plate and distortion solutions.
_REMOVED_KEYS = re.compile(
    rf"{_RECORD_KEY}|BSCALE|BZERO|BLANK|DATAM(IN|AX)|CHECKSUM|DATASUM|\w+SEC|LT[VM][\d_]+|CNPIX\d"
    r"|AMD[XY]\d+|PPO\d|[XY]PIXELSZ|PLT(RA|DEC)\w+|CPDIS\d|DP\d.*|D2IM.*|[AB]_DMAX"
)


@contextmanager
def _open_file(path: Path) -> Iterator[Any]:
    fits = import_optional("astropy.io.fits", "fits", "FITS")
    with path.open("rb") as file:
        with warnings.catch_warnings(action="ignore"):  # of cards that break the standard
            hdus = fits.open(file, do_not_scale_image_data=True, lazy_load_hdus=False)
        with hdus:
            yield hdus


@contextmanager
def _open_compressed_planes(path: Path, hdu_index: int) -> Iterator[PlaneReader]:
    with _open_file(path) as hdus:
        yield lambda index, region: hdus[hdu_index].section[*index, *region]


def _flip_sign_bit(values: NDArray[Any]) -> NDArray[Any]:
    """Convert between unsigned integers and the signed ones that FITS stores with BZERO."""
    size = values.dtype.itemsize
    flipped: NDArray[Any] = values.astype(f"u{size}") ^ np.dtype(f"u{size}").type(
        1 << (8 * size - 1)
    )
    return flipped.view(f"{'i' if values.dtype.kind == 'u' else 'u'}{size}")


@dataclass(eq=False)
class _UnsignedArray(LazyArray):
    source: Any

    def __post_init__(self) -> None:
        self.shape, self.dtype = self.source.shape, np.dtype(f"u{self.source.dtype.itemsize}")

    def read_region(self, region: Region) -> NDArray[Any]:
        return _flip_sign_bit(self.source[region])


def read(path: Path) -> list[Picture]:
    with _open_file(path) as hdus:
        indices = [n for n, hdu in enumerate(hdus) if hdu.is_image and len(hdu.shape) > 1]
        pictures = [_read_image(path, hdus, index) for index in indices]
        others = [
            f"the extension {hdu.name}" for n, hdu in enumerate(hdus) if n and n not in indices
        ]
    return [picture.add_omitted(*others) for picture in pictures]


def _read_image(path: Path, hdus: Any, index: int) -> Picture:
    hdu = hdus[index]
    header, dtype = hdu.header, np.dtype(_DTYPES[hdu.header["BITPIX"]])
    if hasattr(hdu, "compressed_data"):
        data = PlaneArray(
            FileHandle(_open_compressed_planes, path.absolute(), index), hdu.shape, dtype
        )
    else:
        data = volumes.open_array(path, hdu.fileinfo()["datLoc"], hdu.shape, dtype)
    scale = ValueScale(float(header.get("BSCALE", 1)), float(header.get("BZERO", 0)))
    no_data = header.get("BLANK") if dtype.kind != "f" else None
    picture = Picture(
        data, "Q" * (data.ndim - 2) + "YX", name=header.get("EXTNAME", ""), no_data=no_data
    )
    if dtype.kind == "i" and scale == ValueScale(1, -np.iinfo(dtype).min):
        no_data = None if no_data is None else no_data + scale.intercept
        picture = replace(picture, data=_UnsignedArray(data), no_data=no_data)
    elif scale != ValueScale():
        picture = replace(picture, value_scales=(scale,))
    is_label = dtype.kind != "f" and bool(_FLAG_EXTENSIONS.fullmatch(picture.name))
    primary_header = None if index == 0 or len(hdus[0].shape) > 1 else hdus[0].header.copy()
    return replace(picture, is_label=is_label).add_native(
        Feature.FITS, (header.copy(), primary_header)
    )


def read_record(path: Path) -> Record | None:
    with _open_file(path) as hdus:
        return Record.from_json(hdus[0].header.get(_RECORD_KEY, ""))


def is_complete(path: Path) -> bool:
    with _open_file(path) as hdus:
        extension_count = hdus[0].header["NEXTEND"]
        return len(hdus) > extension_count and bool(read(path))  # which raises if it is truncated


def describe_unsupported(pictures: Sequence[Picture]) -> str:
    dtypes = {picture.data.dtype.name for picture in pictures} & {"int8", "float16"}
    return volumes.describe_foreign_input(pictures, Feature.FITS) or " or ".join(
        f"{d} values" for d in dtypes
    )


def write(path: Path, pictures: Sequence[Picture], options: WriteOptions) -> None:
    primary_header = pictures[0].native[Feature.FITS][1]
    headers = [
        _build_header(one, is_primary=not n and primary_header is None)
        for n, one in enumerate(pictures)
    ]
    empty_headers = (
        []
        if primary_header is None
        else [
            _copy_cards(
                primary_header, [("SIMPLE", True), ("BITPIX", 8), ("NAXIS", 0), ("EXTEND", True)]
            )
        ]
    )
    first = [*empty_headers, *headers][0]
    first["NEXTEND"] = len(empty_headers) + len(headers) - 1
    if pictures[0].record:
        first[_RECORD_KEY] = pictures[0].record.to_json()
    with path.open("wb") as file, warnings.catch_warnings(action="ignore"):
        file.writelines(header.tostring().encode() for header in empty_headers)
        for picture, header in zip(pictures, headers, strict=True):
            file.write(header.tostring().encode())
            for band in pyramid.iterate_bands(picture, path.parent, options.progress):
                stored = _flip_sign_bit(band) if _is_offset_unsigned(band.dtype) else band
                file.write(stored.astype(_DTYPES[header["BITPIX"]]).tobytes())
            file.write(bytes(-file.tell() % _BLOCK_BYTES))


def _is_offset_unsigned(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "u" and dtype.itemsize > 1


def _copy_cards(source: Any, structural_cards: list[tuple[str, Any]]) -> Any:
    header = import_optional("astropy.io.fits", "fits", "FITS").Header(structural_cards)
    cards = source.copy(strip=True).cards
    header.extend(card for card in cards if not _REMOVED_KEYS.fullmatch(card.keyword))
    return header


def _build_header(picture: Picture, *, is_primary: bool) -> Any:
    dtype, shape = picture.data.dtype, picture.data.shape
    cards: list[tuple[str, Any]] = [
        ("SIMPLE", True) if is_primary else ("XTENSION", "IMAGE"),
        ("BITPIX", dtype.itemsize * (-8 if dtype.kind == "f" else 8)),
        ("NAXIS", len(shape)),
        *((f"NAXIS{axis}", length) for axis, length in enumerate(shape[::-1], 1)),
        *([("EXTEND", True)] if is_primary else [("PCOUNT", 0), ("GCOUNT", 1)]),
    ]
    (scale,) = picture.value_scales or (ValueScale(),)
    offset = 1 << (8 * dtype.itemsize - 1) if _is_offset_unsigned(dtype) else 0
    if offset or picture.value_scales:
        zero = scale.intercept + offset * scale.slope if picture.value_scales else offset
        cards += [("BSCALE", scale.slope), ("BZERO", zero)]
    if picture.no_data is not None and dtype.kind != "f":
        cards.append(("BLANK", int(picture.no_data) - offset))
    header = _copy_cards(picture.native[Feature.FITS][0], cards)
    _scale_coordinates(header, dict(enumerate(volumes.get_zooms(picture), 1)))
    return header


def _scale_coordinates(header: Any, zooms: dict[int, float]) -> None:
    """Update every world coordinate system, so that each pixel keeps its position on the sky."""
    for key in list(header):
        if match := re.fullmatch(r"(?:CRVAL|CDELT|CTYPE)(\d)([A-Z]?)", key):
            axis, system = match.groups()
            header.setdefault(f"CRPIX{axis}{system}", 0.0)
            if not any(re.fullmatch(rf"CD\d_\d{system}", other) for other in header):
                header.setdefault(f"CDELT{axis}{system}", 1.0)
    for key in list(header):
        if not isinstance(value := header[key], int | float):
            continue
        if match := re.fullmatch(r"CRPIX(\d)[A-Z]?", key):
            header[key] = (value - 0.5) * zooms.get(int(match[1]), 1) + 0.5
        elif match := re.fullmatch(r"(?:CDELT|CD\d_)(\d)[A-Z]?", key):
            header[key] = value / zooms.get(int(match[1]), 1)
        elif match := re.fullmatch(r"PC(\d)_(\d)[A-Z]?", key):  # CDELT has scaled its row
            header[key] = value * zooms.get(int(match[1]), 1) / zooms.get(int(match[2]), 1)
        elif match := re.fullmatch(r"([AB])P?_(\d+)_(\d+)", key):  # SIP distortion, in pixels
            zoom = zooms[1 if match[1] == "A" else 2]
            header[key] = value * zoom / zooms[1] ** int(match[2]) / zooms[2] ** int(match[3])
        elif match := re.fullmatch(r"([XY])PIXSZ|PIXSCALE|SECPIX", key):
            header[key] = value / zooms[2 if match[1] == "Y" else 1]
