"""What the writers of plain, ImageJ and OME-TIFF share: tags, tiles and pyramids."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from io import BufferedRandom, FileIO, UnsupportedOperation
from math import ceil
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base
from tifffile import TiffPage, TiffWriter

from sr_plugins._version import __version__
from sr_plugins.core.record import Record
from sr_plugins.io import conversion, formats, limits, pyramid, units
from sr_plugins.io.features import Feature
from sr_plugins.io.formats import Compression
from sr_plugins.io.metadata import color_space, exif, xmp
from sr_plugins.io.picture import Picture
from sr_plugins.io.tiff import damage, gdal, sub_ifds
from sr_plugins.runtime.progress import Progress

MAX_FLAT_SIZE = 4096  # pixels a side, above which an OME-TIFF gets a pyramid
MAX_CLASSIC_BYTES = 4 * 10**9  # of pixels, which leaves room for tags without BigTIFF

_XMP_TAG = 700
_TILES_PER_READ = 32
_BUFFER_BYTES = 1 << 24  # that tifffile gathers for its compression threads
_CODECS = {"none": None, "deflate": "zlib", "lzw": "lzw", "zstd": "zstd"}
_PRINT_UNITS = "", "inch", "centimeter", "meter"


class _Stream(BufferedRandom):
    """Hides its descriptor from NumPy's `tofile`, which does not report a full disk as ENOSPC."""

    def fileno(self) -> int:
        raise UnsupportedOperation("fileno")


def select_variant(pictures: Sequence[Picture]) -> formats.Format:
    """Return the variant for `.tif`: the input's own, or OME-TIFF if plain TIFF loses metadata."""
    first = pictures[0]
    if (
        Feature.GEOREFERENCING in first.native
        or Feature.GDAL in first.native
        or first.mask is not None
    ):
        return formats.TIFF
    needs_ome = (
        needs_pyramid(pictures)
        or first.storage.zarr
        or first.channels
        or first.value_scales
        or not first.native.keys().isdisjoint((Feature.OME, Feature.IMAGEJ))
        or any(a not in "YX" or step.unit not in _PRINT_UNITS for a, step in first.steps.items())
    )
    candidates = [formats.IMAGEJ_TIFF] * (Feature.IMAGEJ in first.native)
    for candidate in candidates + [formats.OME_TIFF] * bool(needs_ome):
        assert candidate.writer
        outlines = [conversion.outline_converted(one, candidate.writer.keeps) for one in pictures]
        if not candidate.writer.encoder.describe_unsupported(outlines):
            return candidate
    return formats.TIFF


def needs_pyramid(pictures: Sequence[Picture]) -> bool:
    is_large = sum(picture.nbytes for picture in pictures) > limits.LARGE_RESULT
    return is_large or any(picture.storage.pyramidal for picture in pictures)


def read_xmp(page: TiffPage) -> bytes:
    packet = page.tags.valueof(_XMP_TAG)
    return (
        packet.encode() if isinstance(packet, str) else packet if isinstance(packet, bytes) else b""
    )


def read_record(path: Path) -> Record | None:
    with damage.raise_on_data_loss(), damage.open_file(path) as file:
        return xmp.find_record(read_xmp(file.pages.first))


def is_complete(path: Path) -> bool:
    with damage.raise_on_data_loss(), damage.open_file(path) as file:
        for series in file.series:
            damage.validate_segments(series.levels[-1])
        page = file.pages[-1].aspage()
        return not page.subifds or len(file.series[-1].levels) > len(page.subifds)


@contextmanager
def open_writer(
    path: Path, pictures: Sequence[Picture], kind: Literal["generic", "imagej", "shaped"]
) -> Iterator[tuple[TiffWriter, list[Any]]]:
    """Yield a writer, and the extra tags for its first page."""
    # Half the limit leaves room for a pyramid that compresses badly.
    bigtiff = kind != "imagej" and sum(one.nbytes for one in pictures) > MAX_CLASSIC_BYTES // 2
    tags = pictures[0].native.get(Feature.EXIF, {})
    with (
        _Stream(FileIO(path, "w+")) as stream,
        TiffWriter(stream, bigtiff=bigtiff, kind=kind) as writer,
    ):
        yield writer, sub_ifds.build_placeholder_tags(tags, bigtiff=bigtiff)
    sub_ifds.append_directories(path, tags)


def has_interleaved_samples(axes: str) -> bool:
    return axes.endswith("YXS") or (axes.endswith("YXC") and "S" not in axes)


def build_options(picture: Picture, compression: Compression | None) -> dict[str, Any]:
    """Return the keywords of `TiffWriter.write` that every variant shares."""
    dtype, is_interleaved = picture.data.dtype, has_interleaved_samples(picture.axes)
    sample_count = picture.data.shape[-1] if is_interleaved else picture.get_length("S")
    gray = "miniswhite" if picture.inverted else "minisblack"
    photometrics = {"": (gray, 1), "rgb": ("rgb", 3), "cmyk": ("separated", 4)}
    photometric, color_count = photometrics[picture.colour]
    extra_samples = ["unspecified"] * (sample_count - color_count)
    if picture.alpha:
        extra_samples[picture.alpha_index] = "unassalpha"
    tags: list[tuple[Any, ...]] = [
        (code, "s", 0, text.encode(errors="surrogateescape"), True)
        for code, text in picture.native.get(Feature.EXIF, {}).items()
        if code in exif.TEXT_TAGS and code != Base.ImageDescription and isinstance(text, str)
    ]
    if packet := xmp.encode_packet(picture):
        tags.append((_XMP_TAG, "B", len(packet), packet, True))
    if picture.bits and picture.bits < 16 and sample_count == 1:
        tags.append((Base.MaxSampleValue, "H", 1, 2**picture.bits - 1, True))
    options: dict[str, Any] = {
        "photometric": photometric,
        "planarconfig": None if sample_count == 1 else "contig" if is_interleaved else "separate",
        "extrasamples": extra_samples or None,
        "iccprofile": color_space.get_icc_profile(picture),
        "software": f"sr-plugins {__version__}",
        "extratags": [*tags, *gdal.build_geo_tags(picture)],
        **_build_resolution(picture),
    }
    table = picture.native.get(Feature.PALETTE)
    if table is not None and dtype == np.uint8 and table.shape == (3, 256) and sample_count == 1:
        options |= {"photometric": "palette", "colormap": table}
    default: Compression = "deflate" if picture.storage.compressed else "none"
    return options | _build_compression(dtype, compression or default)


def get_description(picture: Picture) -> str:
    return str(picture.native.get(Feature.EXIF, {}).get(Base.ImageDescription, ""))


def _build_resolution(picture: Picture) -> dict[str, Any]:
    unit = picture.steps["X"].unit if "X" in picture.steps else ""
    unit = unit if unit in ("", "inch") else "centimeter"
    resolution = units.get_density(picture.steps, unit, 2**31)
    return {"resolution": resolution, "resolutionunit": unit or "none"} if resolution else {}


def _build_compression(dtype: np.dtype[Any], compression: Compression) -> dict[str, Any]:
    """Use a fast level, and the predictor only for the dtypes for which every reader has it."""
    return {
        "compression": _CODECS[compression],
        "compressionargs": {"level": 1} if compression in ("deflate", "zstd") else None,
        "predictor": compression != "none" and dtype.kind != "f" and dtype.itemsize <= 4,
    }


def write_flat(
    writer: TiffWriter,
    picture: Picture,
    options: dict[str, Any],
    directory: Path,
    progress: Progress,
) -> None:
    if isinstance(picture.data, np.ndarray) or picture.nbytes <= limits.LARGE_RESULT:
        writer.write(np.asarray(picture.data), **options)
        return
    with pyramid.stage_levels(picture, directory, 1, progress) as (stack,):
        page_axis = picture.axes.index("Y")
        planes = (stack[index] for index in np.ndindex(*stack.shape[:page_axis]))
        writer.write(planes, shape=stack.shape, dtype=stack.dtype, **options)


def write_pyramid(
    writer: TiffWriter,
    picture: Picture,
    options: dict[str, Any],
    directory: Path,
    progress: Progress,
    compression: Compression | None,
    *,
    sub_ifd_levels: bool = True,
) -> None:
    """Write tiled levels: as sub-IFDs, or as following pages, where GIS programs expect them."""
    level_count = pyramid.count_levels(picture.geometry)
    has_sub_ifds = sub_ifd_levels and level_count > 1
    options = options | _build_compression(picture.data.dtype, compression or "deflate")
    options |= {"bitspersample": None, "subifds": level_count - 1 if has_sub_ifds else None}
    with pyramid.stage_levels(picture, directory, level_count, progress) as levels:
        for index, level in enumerate(levels):
            if index:
                steps = {a: step.scale_by(0.5**index) for a, step in picture.steps.items()}
                options |= _build_resolution(replace(picture, steps=steps))
                options |= {"metadata": None, "description": None, "subifds": None}
                options |= {"subfiletype": 1, "extratags": gdal.build_no_data_tags(picture)}
            write_tiles(writer, level, picture.axes.index("Y"), options, progress)


def write_tiles(
    writer: TiffWriter, array: Any, y_axis: int, options: dict[str, Any], progress: Progress
) -> None:
    height, width = array.shape[y_axis : y_axis + 2]
    tile_shape = [min(pyramid.TILE_SIZE, 16 * ceil(length / 16)) for length in (height, width)]
    (tile_height, tile_width), read_width = tile_shape, tile_shape[1] * _TILES_PER_READ

    def iterate_tiles() -> Iterator[NDArray[Any]]:
        for plane in np.ndindex(*array.shape[:y_axis]):
            for top in range(0, height, tile_height):
                for left in range(0, width, read_width):
                    progress(1, 1)  # all is computed, but the callback may cancel
                    band = np.asarray(
                        array[*plane, top : top + tile_height, left : left + read_width]
                    )
                    yield from np.split(band, range(tile_width, band.shape[1], tile_width), axis=1)

    layout = {"shape": array.shape, "dtype": array.dtype, "tile": tile_shape}
    writer.write(iterate_tiles(), buffersize=_BUFFER_BYTES, **layout, **options)
