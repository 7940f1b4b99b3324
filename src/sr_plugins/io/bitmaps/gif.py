"""GIF, as RGB frames, or RGBA if any pixel is transparent."""

from dataclasses import replace
from pathlib import Path

from PIL.GifImagePlugin import GifImageFile

from sr_plugins.io.bitmaps import common
from sr_plugins.io.picture import Picture


def read(path: Path) -> list[Picture]:
    with common.open_image(GifImageFile, path) as image:
        # Any later frame may bring color or transparency.
        picture = common.apply_info(common.decode_frames(image, path, "RGBA"), {}, path)
    data = picture.data
    frames = [data] if picture.axes == "YXS" else (data[index] for index in range(data.shape[0]))
    if not all(frame[..., 3].all() for frame in frames):
        return [picture]
    rgb = data[..., :3] if picture.axes == "YXS" else replace(data, shape=(*data.shape[:-1], 3))
    return [replace(picture, data=rgb, alpha=False)]
