"""BMP, the format of many training sets."""

from pathlib import Path

from PIL.BmpImagePlugin import BmpImageFile

from sr_plugins.io.bitmaps import common
from sr_plugins.io.picture import Picture


def read(path: Path) -> list[Picture]:
    return [common.read_with_pillow(BmpImageFile, path)]
