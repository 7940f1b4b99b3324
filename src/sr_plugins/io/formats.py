"""The table of formats. Content selects the reader, and the output's suffix the writer."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, cast

from sr_plugins.errors import InputError
from sr_plugins.io.features import Feature as F
from sr_plugins.runtime.progress import Progress, ignore_progress

if TYPE_CHECKING:
    from sr_plugins.core.record import Record
    from sr_plugins.io.picture import Picture

type Compression = Literal["none", "deflate", "lzw", "zstd"]

COMPRESSIONS = "none", "deflate", "lzw", "zstd"
_HEADER_LENGTH = 512
# Without a preamble, a file starts with an element of group 2 or 8, and soon has a DICOM UID.
_DICOM_SIGNATURE = rb".{128}DICM|[\x02\x08]\0.\0.*1\.2\.840\.10008\."
_ZARR_METADATA_FILES = "zarr.json", ".zgroup", ".zarray"


@dataclass(frozen=True)
class WriteOptions:
    """The settings of `io.write` that encoders read."""

    progress: Progress = ignore_progress
    quality: int | None = None
    compression: Compression | None = None

    def __post_init__(self) -> None:
        if self.quality is not None and not 1 <= self.quality <= 100:
            raise InputError(f"quality must be from 1 to 100, not {self.quality!r}.")
        if self.compression not in (None, *COMPRESSIONS):
            raise InputError(f"compression={self.compression!r} is not one of {COMPRESSIONS}.")


class Encoder(Protocol):
    """The functions of a `Writer`'s module."""

    def describe_unsupported(self, pictures: Sequence[Picture]) -> str:
        """Name what the format cannot hold, without reading pixels. Empty if it holds all."""

    def write(self, path: Path, pictures: Sequence[Picture], options: WriteOptions) -> None: ...

    def read_record(self, path: Path) -> Record | None: ...

    def is_complete(self, path: Path) -> bool:
        """Return whether a file from `write` is untruncated. It may raise if it is not."""


@dataclass(frozen=True)
class Reader:
    """`module` has `read(path) -> list[Picture]`, and is imported on first use."""

    module: str
    signature: bytes | None = None  # a regular expression for the start of a file
    accepts: Callable[[Path], bool] | None = None  # for directories

    def can_read(self, path: Path, header: bytes) -> bool:
        """`header` is the start of a file, and empty for a directory."""
        if header:
            return bool(self.signature and re.match(self.signature, header, re.DOTALL))
        return bool(self.accepts and self.accepts(path))

    def read(self, path: Path) -> list[Picture]:
        return list(import_module(f"sr_plugins.io.{self.module}").read(path))


@dataclass(frozen=True)
class Writer:
    """`module` is an `Encoder`, and is imported on first use."""

    module: str
    keeps: tuple[F, ...] = ()
    streams: bool = False  # whether memory is independent of the image's size
    streams_frames: bool = False  # whether it is independent of an animation's length
    world_file: bool = False  # whether georeferencing goes into a world file beside the image

    @property
    def encoder(self) -> Encoder:
        return cast(Encoder, import_module(f"sr_plugins.io.{self.module}"))


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: str  # separated by spaces, the usual one first
    reader: Reader
    writer: Writer | None = None
    result_suffix: str = ".ome.tif"  # the default for a format without a writer
    extra: str = ""  # of sr-plugins, if the reader needs one


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in _ZARR_METADATA_FILES)


def list_dicom_files(directory: Path) -> list[Path]:
    """Return the DICOM files of a directory that has no subdirectory and no other image."""
    entries = sorted(entry for entry in directory.iterdir() if not entry.name.startswith("."))
    other_suffixes = set(READ_SUFFIXES) - set(DICOM.suffixes.split())
    if any(split_suffix(one.name)[1].lower() in other_suffixes or one.is_dir() for one in entries):
        return []
    files = (entry for entry in entries if entry.is_file() and entry.name != "DICOMDIR")
    return [file for file in files if re.match(_DICOM_SIGNATURE, _read_header(file), re.DOTALL)]


def is_dicom_series(path: Path) -> bool:
    return path.is_dir() and len(list_dicom_files(path)) > 1


def _read_header(path: Path) -> bytes:
    """Return the start of a file, decompressed if it is gzip."""
    with path.open("rb") as file:
        header = file.read(_HEADER_LENGTH)
        if not header.startswith(b"\x1f\x8b"):
            return header
        try:
            start = zlib.decompressobj(wbits=31).decompress(header + file.read(4096), 512)
        except zlib.error:
            return header
    return start if re.match(_GZIP_CONTENTS, start, re.DOTALL) else header


_NIFTI_SIGNATURE = rb".{344}n\+1\0|.{4}n\+2\0"
# Older programs, FEI's among them, write no "MAP". That leaves sizes, a mode and an axis order.
_MRC_SIGNATURE = rb".{208}MAP[ \0]|(...\0){3}[\0-\x02\x06]\0{3}.{48}([\x01-\x03]\0{3}){3}"
_FITS_SIGNATURE = rb"SIMPLE  ="
_GZIP_CONTENTS = b"|".join((_NIFTI_SIGNATURE, _MRC_SIGNATURE, _FITS_SIGNATURE))
_PHOTO = F.CALIBRATION, F.ICC, F.COLOR_SPACE, F.EXIF, F.XMP, F.INVERTED
_TAGS = *_PHOTO, F.NO_DATA, F.GEOREFERENCING, F.WORLD_FILE, F.PALETTE
_TIFF_READER = Reader("tiff.reading", rb"II[*+]\0|MM\0[*+]")
_TIFF_VARIANT_READER = Reader("tiff.reading")  # detected as TIFF

TIFF = Format(
    "TIFF",
    ".tif .tiff .btf",
    _TIFF_READER,
    Writer("tiff.plain", (*_TAGS, F.GDAL, F.VALUE_SCALE, F.CHANNELS, F.MASK), streams=True),
)
OME_TIFF = Format(
    "OME-TIFF",
    ".ome.tif .ome.tiff .ome.btf",
    _TIFF_VARIANT_READER,
    Writer("tiff.ome", (*_TAGS, F.CHANNELS, F.OME), streams=True),
)
IMAGEJ_TIFF = Format(
    "ImageJ TIFF",
    ".tif .tiff",
    _TIFF_VARIANT_READER,
    Writer("tiff.imagej", (*_TAGS, F.CHANNELS, F.VALUE_SCALE, F.IMAGEJ), streams=True),
)
ZARR = Format(
    "OME-Zarr",
    ".ome.zarr .zarr",
    Reader("ome_zarr.reading", accepts=is_zarr),
    Writer("ome_zarr.writing", (F.CALIBRATION, F.CHANNELS, F.LABELS, F.ZARR), streams=True),
)
DICOM = Format(
    "DICOM", ".dcm .dicom .ima", Reader("instruments.dicom", _DICOM_SIGNATURE, is_dicom_series)
)
FORMATS = (
    Format(
        "PNG",
        ".png .apng",
        Reader("bitmaps.png", rb"\x89PNG\r\n\x1a\n"),
        Writer(
            "bitmaps.png",
            (*_PHOTO, F.HDR, F.TEXT, F.ANIMATION, F.WORLD_FILE),
            streams_frames=True,
            world_file=True,
        ),
    ),
    Format(
        "JPEG",
        ".jpg .jpeg .jpe .jfif",
        Reader("bitmaps.jpeg", rb"\xff\xd8\xff"),
        Writer("bitmaps.jpeg", (*_PHOTO, F.WORLD_FILE), world_file=True),
    ),
    Format(
        "WebP",
        ".webp",
        Reader("bitmaps.webp", rb"RIFF....WEBP"),
        Writer("bitmaps.webp", (*_PHOTO, F.ANIMATION)),
    ),
    DICOM,  # before TIFF: its preamble may be a TIFF header
    TIFF,
    OME_TIFF,
    IMAGEJ_TIFF,
    ZARR,
    Format("NumPy", ".npy", Reader("npy", rb"\x93NUMPY"), Writer("npy", streams=True)),
    Format(
        "NIfTI",
        ".nii .nii.gz",
        Reader("instruments.nifti", _NIFTI_SIGNATURE),
        Writer("instruments.nifti", (F.CALIBRATION, F.VALUE_SCALE, F.NIFTI), streams=True),
    ),
    Format(
        "MRC",
        ".mrc .mrcs .map .rec .st",
        Reader("instruments.mrc", _MRC_SIGNATURE),
        Writer("instruments.mrc", (F.CALIBRATION, F.MRC), streams=True),
    ),
    Format(
        "FITS",
        ".fits .fit .fts",
        Reader("instruments.fits", _FITS_SIGNATURE),
        Writer("instruments.fits", (F.VALUE_SCALE, F.NO_DATA, F.FITS), streams=True),
        extra="fits",
    ),
    Format("LSM, SVS, NDPI, QPTIFF", ".lsm .svs .ndpi .qptiff", _TIFF_VARIANT_READER),
    Format("ND2", ".nd2", Reader("instruments.nd2", rb"\xda\xce\xbe\x0a")),
    Format("CZI", ".czi", Reader("instruments.czi", rb"ZISRAWFILE")),
    Format("LIF", ".lif", Reader("instruments.lif", rb"p\0\0\0....\*")),
    Format(
        "DM3, DM4",
        ".dm3 .dm4",
        Reader("instruments.gatan", rb"\0\0\0(\x03.{4}|\x04.{8})\0\0\0[\0\x01]"),
    ),
    Format("BMP", ".bmp", Reader("bitmaps.bmp", rb"BM.{13}\0\0\0"), result_suffix=".png"),
    Format("GIF", ".gif", Reader("bitmaps.gif", rb"GIF8[79]a"), result_suffix=".png"),
    Format(
        "AVIF",
        ".avif",
        Reader("bitmaps.avif", rb"....ftyp(....){0,8}?avi[fs]"),
        result_suffix=".png",
    ),
    Format(
        "HEIC",
        ".heic .heif .hif",
        Reader("bitmaps.heif", rb"....ftyp(hei[cxms]|hev[cx]|mif1|msf1)"),
        result_suffix=".png",
        extra="heif",
    ),
    Format(
        "Video",
        ".mp4 .mov .avi .mkv .webm",
        Reader("instruments.video", rb"....(ftyp|moov|mdat|wide)|RIFF....AVI |\x1a\x45\xdf\xa3"),
        extra="video",
    ),
)
_FORMATS_BY_SUFFIX = {suffix: one for one in reversed(FORMATS) for suffix in one.suffixes.split()}
READ_SUFFIXES = tuple(sorted(_FORMATS_BY_SUFFIX, key=len, reverse=True))
WRITE_SUFFIXES = tuple(suffix for suffix in READ_SUFFIXES if _FORMATS_BY_SUFFIX[suffix].writer)
PRIMARY_WRITE_SUFFIXES = tuple(dict.fromkeys(f.suffixes.split()[0] for f in FORMATS if f.writer))


def split_suffix(name: str) -> tuple[str, str]:
    """Split a name into its stem and its image suffix, which is empty if it has none."""
    length = next((len(suffix) for suffix in READ_SUFFIXES if name.lower().endswith(suffix)), 0)
    return name[: len(name) - length], name[len(name) - length :]


def get_format_by_name(path: Path) -> Format | None:
    """Return the format that the suffix of `path` stands for."""
    return _FORMATS_BY_SUFFIX.get(split_suffix(path.name)[1].lower())


def detect_format(path: Path) -> Format:
    """Return the format of the content at `path`."""
    if not (is_file := path.is_file()) and not path.is_dir():
        raise InputError("There is no such file or directory. Check the path.")
    header = _read_header(path) if is_file else b""
    for file_format in FORMATS:
        if file_format.reader.can_read(path, header):
            return file_format
    if path.is_dir():
        raise InputError(
            "It is a directory, but not OME-Zarr or a DICOM series. Name a file in it."
        )
    if not header:
        raise InputError("It is empty. Copy or export it again.")
    names = ", ".join(file_format.name for file_format in FORMATS)
    raise InputError(f"It is not an image in a readable format ({names}). Convert it to one.")


def format_table() -> str:
    """Return the table of formats in Markdown, as docs/files.md shows it."""
    rows = ["| Format | Suffixes | Written as | A result keeps |", "|---|---|---|---|"]
    for one in sorted(FORMATS, key=lambda one: one.writer is None):
        name = f"{one.name} (extra `{one.extra}`)" if one.extra else one.name
        result = "itself" if one.writer else f"`{one.result_suffix}`"
        keeps = ", ".join(one.writer.keeps) if one.writer else ""
        rows.append(f"| {name} | `{one.suffixes}` | {result} | {keeps} |")
    return "\n".join(rows)
