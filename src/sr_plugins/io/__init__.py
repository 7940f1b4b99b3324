"""Image files: each is read as a list of `Picture`, and written from one.

Incomplete acquisitions and metadata that a format cannot hold are logged as warnings.

Examples
--------
>>> import numpy, tempfile
>>> with tempfile.TemporaryDirectory() as directory:
...     path = Path(directory, "a.ome.tif")
...     write(path, [Picture(numpy.ones((2, 8, 9), "uint16"), "ZYX")])
...     read(path)[0].axes
'ZYX'
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from os.path import lexists
from pathlib import Path

import numpy as np

from sr_plugins.core.axes import Step
from sr_plugins.core.record import Record
from sr_plugins.errors import InputError, SRError
from sr_plugins.io import conversion, formats, limits
from sr_plugins.io.features import Feature
from sr_plugins.io.formats import Compression, WriteOptions
from sr_plugins.io.metadata import geo
from sr_plugins.io.picture import Channel, Picture, ValueScale
from sr_plugins.io.search import find
from sr_plugins.runtime.atomic import write_atomically
from sr_plugins.runtime.progress import Progress, ignore_progress

__all__ = ["Channel", "Picture", "Step", "ValueScale", "find", "read", "read_record", "write"]

_logger = logging.getLogger(__name__)


def read(path: str | PathLike[str]) -> list[Picture]:
    """Read every image of a file, upright. The pixels of a large file are read when sliced."""
    path = Path(path)
    with prefix_errors(path):
        file_format = formats.detect_format(path)
        try:
            pictures = file_format.reader.read(path)
            if not pictures:
                raise EOFError("it contains no image")
            for picture in pictures:
                limits.validate_shape(picture.data.shape)
            if sum(picture.nbytes for picture in pictures) > limits.LARGE_INPUT:
                return pictures
            return [replace(picture, data=np.asarray(picture.data)) for picture in pictures]
        except SRError, MemoryError, PermissionError:
            raise
        except Exception as error:  # decoders share no exception type
            reason = str(error).strip() or type(error).__name__
            raise InputError(
                f"It is a damaged {file_format.name} file ({reason}). Copy or export it again."
            ) from error


def read_record(path: str | PathLike[str]) -> Record | None:
    """Return a result's record without reading its pixels, or None for any other file."""
    try:
        writer = formats.detect_format(Path(path)).writer
        return writer.encoder.read_record(Path(path)) if writer else None
    except Exception:  # an unreadable file has no record
        return None


def is_complete(path: Path) -> bool:
    """Return whether a result still has all the bytes that were written. Decodes no pixels."""
    try:
        writer = formats.detect_format(path).writer
        return writer is not None and writer.encoder.is_complete(path)
    except Exception:  # a truncated header
        return False


def write(
    path: str | PathLike[str],
    pictures: Sequence[Picture],
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
    quality: int | None = None,
    compression: Compression | None = None,
    keep_gps: bool = False,
) -> None:
    """Write the format that the suffix of `path` selects, atomically.

    Parameters
    ----------
    path : path-like
    pictures : sequence of Picture
        Dask arrays are computed as they are written, on the current dask scheduler.
    overwrite : bool
    progress : callable, optional
        Called as `progress(done, total)`. An exception from it stops the work.
    quality : int, optional
        From 1 to 100, for JPEG and WebP. It makes a WebP lossy.
    compression : "none", "deflate", "lzw" or "zstd", optional
        For TIFF and OME-Zarr.
    keep_gps : bool
        Whether to write the GPS position in EXIF and XMP.
    """
    path = Path(path)
    options = WriteOptions(progress or ignore_progress, quality, compression)
    pictures = [picture.with_axes() for picture in pictures]
    file_format, writer = select_writer(path, pictures)
    validate_output_path(path, overwrite=overwrite)
    messages = conversion.describe_losses(pictures, file_format.name, writer.keeps, keep_gps)
    pictures = [conversion.convert(picture, writer.keeps, keep_gps) for picture in pictures]
    world_path = geo.get_world_path(path)
    has_world_file = writer.world_file and Feature.WORLD_FILE in pictures[0].native
    input_world_path = pictures[0].native.get(Feature.WORLD_FILE)
    is_input_world_file = input_world_path and input_world_path == world_path.resolve()
    replaces_image = path.is_file()
    if has_world_file and is_input_world_file:
        raise InputError(f"{world_path} is the input's world file. Choose another output name.")
    if has_world_file:
        validate_output_path(world_path, overwrite=overwrite)
    resume_key = _get_resume_key(pictures, options) if file_format is formats.ZARR else ""
    with write_atomically(path, overwrite=overwrite, resume_key=resume_key) as temporary_path:
        writer.encoder.write(temporary_path, pictures, options)
    if has_world_file:
        with write_atomically(world_path, overwrite=overwrite) as temporary_path:
            temporary_path.write_text(geo.format_world_file(pictures[0]))
    elif replaces_image and not is_input_world_file:
        world_path.unlink(missing_ok=True)  # it would georeference the new image as the old one
    for message in messages:
        _logger.warning("%s: %s", path, message)


def _get_resume_key(pictures: Sequence[Picture], options: WriteOptions) -> str:
    """Identify a large result by its record, if that has the fingerprint of its input."""
    record = pictures[0].record
    if not record or not record.source or sum(p.nbytes for p in pictures) <= limits.LARGE_RESULT:
        return ""
    return f"{record.to_json()} {options.compression} {[one.data.shape for one in pictures]}"


def select_writer(path: Path, pictures: Sequence[Picture]) -> tuple[formats.Format, formats.Writer]:
    """Return the format for `path`, or raise if it cannot hold `pictures`. Reads no pixels."""
    file_format = formats.get_format_by_name(path)
    if file_format is formats.TIFF:
        from sr_plugins.io.tiff.writing import select_variant

        file_format = select_variant(pictures)
    if file_format is None or (writer := file_format.writer) is None:
        raise InputError(
            f"The name {path.name} has no writable suffix. Use one of "
            f"{', '.join(formats.PRIMARY_WRITE_SUFFIXES)}."
        )
    pictures = [conversion.outline_converted(picture, writer.keeps) for picture in pictures]
    if any(picture.labels for picture in pictures) and Feature.LABELS not in writer.keeps:
        unsupported, alternative = "label images", ".ome.zarr"
    elif any(Feature.HDR in one.native for one in pictures) and Feature.HDR not in writer.keeps:
        if any(picture.plane_count > 1 for picture in pictures):
            raise InputError("No writable format holds an HDR video. Convert it to SDR first.")
        unsupported, alternative = "its HDR transfer function (cICP)", ".png"
    else:
        unsupported, alternative = writer.encoder.describe_unsupported(pictures), ".tif"
        alternative += " or .ome.zarr" * (file_format is formats.OME_TIFF)
    if unsupported:
        raise InputError(
            f"{file_format.name} cannot hold {unsupported}. Write the result as {alternative} "
            "instead."
        )
    return file_format, writer


def validate_output_path(path: Path, *, overwrite: bool) -> None:
    """Raise unless `path` is free, or `overwrite` is set and `path` is a single image."""
    if path.is_dir() and not formats.is_zarr(path):
        raise InputError(f"{path} is a directory, which is never replaced. Choose another name.")
    if not overwrite and lexists(path):
        raise InputError(f"{path} exists already. Choose another name, or pass --overwrite.")
    if path.is_dir():
        from sr_plugins.io.ome_zarr.writing import find_foreign_entry

        if entry := find_foreign_entry(path):
            raise InputError(
                f"{path} is not a single image: it also contains {entry.relative_to(path)}, so it "
                "is never replaced. Choose another name."
            )


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    """Prefix the message of each SRError in the block with `path`."""
    try:
        yield
    except SRError as error:
        if str(error).startswith(f"{path}: "):
            raise
        raise type(error)(f"{path}: {error}") from error
