"""Writing OME-TIFF."""

from collections.abc import Sequence
from pathlib import Path

from sr_plugins.io.formats import WriteOptions
from sr_plugins.io.metadata import ome_xml
from sr_plugins.io.picture import Picture
from sr_plugins.io.tiff import writing
from sr_plugins.io.tiff.writing import is_complete as is_complete
from sr_plugins.io.tiff.writing import read_record as read_record
from sr_plugins.runtime.progress import split_progress


def describe_unsupported(pictures: Sequence[Picture]) -> str:
    for picture in pictures:
        if picture.data.dtype.name not in ome_xml.PIXEL_TYPES:
            return f"{picture.data.dtype.name} values"
        if not ome_xml.arrange_axes(picture):
            return "axes beyond time, channel, z, y and x"
    return ""


def write(path: Path, pictures: Sequence[Picture], options: WriteOptions) -> None:
    pictures = [ome_xml.arrange_axes(picture) or picture for picture in pictures]
    description = ome_xml.build_document(pictures, path.name, has_tiff_data=True).encode()
    is_pyramid = writing.needs_pyramid(pictures)
    with writing.open_writer(path, pictures, "generic") as (writer, first_page_tags):
        for index, picture in enumerate(pictures):
            keywords = writing.build_options(picture, options.compression)
            keywords["metadata"] = None
            if not index:
                keywords["description"] = description
                keywords["extratags"] += first_page_tags
            progress = split_progress(options.progress, index, len(pictures))
            if is_pyramid or max(picture.geometry.plane_shape) > writing.MAX_FLAT_SIZE:
                writing.write_pyramid(
                    writer, picture, keywords, path.parent, progress, options.compression
                )
            else:
                writing.write_flat(writer, picture, keywords, path.parent, progress)
