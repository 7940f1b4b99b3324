"""Writing plain TIFF and GeoTIFF."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import FILETYPE, TiffWriter

from sr_plugins.io import pyramid
from sr_plugins.io.arrays import as_computable
from sr_plugins.io.formats import WriteOptions
from sr_plugins.io.picture import Picture
from sr_plugins.io.tiff import gdal, writing
from sr_plugins.io.tiff.writing import is_complete as is_complete
from sr_plugins.io.tiff.writing import read_record as read_record
from sr_plugins.runtime.progress import Progress, map_progress, split_progress


def describe_unsupported(pictures: Sequence[Picture]) -> str:
    return ""


def write(path: Path, pictures: Sequence[Picture], options: WriteOptions) -> None:
    is_pyramid = writing.needs_pyramid(pictures)
    with writing.open_writer(path, pictures, "shaped") as (writer, first_page_tags):
        for index, picture in enumerate(pictures):
            if not writing.has_interleaved_samples(picture.axes):
                picture = picture.move_axes_last("SYX")
            keywords = writing.build_options(picture, options.compression)
            keywords["extratags"] += gdal.build_metadata_tags(picture) + first_page_tags * (
                not index
            )
            keywords |= _build_description(picture, is_only_image=len(pictures) == 1)
            progress = split_progress(options.progress, index, len(pictures))
            if is_pyramid:
                writing.write_pyramid(
                    writer,
                    picture,
                    keywords,
                    path.parent,
                    progress,
                    options.compression,
                    sub_ifd_levels=keywords["metadata"] is not None,
                )
            else:
                if picture.bits and picture.storage.packed and not options.compression:
                    # tifffile cannot compress packed samples.
                    keywords |= {
                        "bitspersample": picture.bits,
                        "compression": None,
                        "predictor": None,
                    }
                writing.write_flat(writer, picture, keywords, path.parent, progress)
            if picture.mask is not None:
                level_count = pyramid.count_levels(picture.geometry) if is_pyramid else 1
                _write_mask(
                    writer, picture.mask, level_count, path.parent, map_progress(progress, 1, 1)
                )


def _build_description(picture: Picture, *, is_only_image: bool) -> dict[str, Any]:
    if picture.storage.rgb_inferred:  # a shape without axes, so that it is not read as declared RGB
        return {"metadata": {}}
    if is_only_image and picture.axes in ("YX", "YXS", "SYX") and picture.data.shape[-1] > 1:
        description = writing.get_description(picture).encode(errors="surrogateescape")
        return {"metadata": None, "description": description}
    return {"metadata": {"axes": picture.axes}}


def _write_mask(
    writer: TiffWriter, mask: Any, level_count: int, directory: Path, progress: Progress
) -> None:
    """Write GDAL's internal mask. A level's pixel is valid if all that it averages are."""
    options = {"photometric": "mask", "compression": "zlib", "metadata": None}
    picture = Picture((as_computable(mask) != 0).astype(np.float32), "YX")
    with pyramid.stage_levels(picture, directory, level_count, progress) as levels:
        for index, level in enumerate(levels):
            subfile_type = FILETYPE.MASK | (FILETYPE.REDUCEDIMAGE if index else 0)
            is_valid = pyramid.rechunk_to_blocks(level, (0, 1)) == 1
            writing.write_tiles(
                writer, is_valid, 0, options | {"subfiletype": subfile_type}, progress
            )
