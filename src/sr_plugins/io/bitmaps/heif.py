"""HEIC, through libheif. Only the primary image is read, as photo viewers do."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from sr_plugins.errors import import_optional
from sr_plugins.io.bitmaps import common
from sr_plugins.io.metadata import color_space, exif
from sr_plugins.io.picture import Picture

_NON_ASCII_ITEM_TYPE = re.compile(rb"infe(\x02\0\0.{5}|\x03\0\0.{7}).{0,3}[\x80-\xff]", re.DOTALL)


def read(path: Path) -> list[Picture]:
    encoded = path.read_bytes()
    if _NON_ASCII_ITEM_TYPE.search(encoded):  # on which pi_heif crashes the process
        raise ValueError("an item's type is not ASCII")
    file = import_optional("pi_heif", "heif", "HEIC").open_heif(encoded, convert_hdr_to_8bit=False)
    image = file[file.primary_index]
    common.validate_size(image.size[::-1], 8, path)
    picture, info = common.create_picture(np.array(image), "YXS"), image.info
    picture = replace(picture, icc=info.get("icc_profile"))
    # libheif has applied the container's rotation, which overrides that of EXIF and XMP.
    tags = exif.parse_block(info.get("exif"))
    picture = exif.apply_tags(picture, tags, info.get("xmp"), orient=False)
    if nclx := info.get("nclx_profile"):
        codes = nclx["color_primaries"], nclx["transfer_characteristics"]
        picture = color_space.apply_cicp(picture, *codes)
    if len(file) > 1:
        picture = picture.add_omitted(f"{len(file) - 1} secondary images")
    return [picture]
