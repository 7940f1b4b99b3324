"""AVIF. Pillow decodes only to 8 bits, so libavif decodes deeper images."""

import re
from pathlib import Path

import imagecodecs
from PIL.AvifImagePlugin import AvifImageFile

from sr_plugins.io.bitmaps import common
from sr_plugins.io.metadata import color_space
from sr_plugins.io.picture import Picture

_HIGH_BIT_DEPTH, _TWELVE_BIT = 0x40, 0x20  # flags in the third byte of the av1C box


def read(path: Path) -> list[Picture]:
    encoded = path.read_bytes()
    header = encoded.partition(b"mdat")[0]
    configuration = re.search(rb"av1C..(.)", header, re.DOTALL)
    flags = configuration[1][0] if configuration else 0
    with common.open_image(AvifImageFile, path) as image:
        info, frame_count = dict(image.info), getattr(image, "n_frames", 1)
        if flags & _HIGH_BIT_DEPTH:
            common.validate_size((frame_count, image.height, image.width), 8 * frame_count, path)
            data = imagecodecs.avif_decode(encoded)
            axes, bits = "TYXS" if frame_count > 1 else "YXS", 12 if flags & _TWELVE_BIT else 10
            picture = common.create_picture(data, axes, bits=bits).update_storage(packed=True)
        else:
            picture = common.decode_frames(image, path)
    picture = common.apply_info(picture, info, path)
    if nclx := re.search(rb"colrnclx\0(.)\0(.)", header, re.DOTALL):
        picture = color_space.apply_cicp(picture, nclx[1][0], nclx[2][0])
    return [picture]
