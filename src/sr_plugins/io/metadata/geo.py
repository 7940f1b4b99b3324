"""Georeferencing: GeoTIFF's tags, rational polynomial coefficients and world files.

`Picture.native[Feature.GEOREFERENCING]` maps TIFF tag codes to the input's values.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np

from sr_plugins.io.features import Feature
from sr_plugins.io.picture import Picture

_PIXEL_SCALE, _TIE_POINTS, _MATRIX, _KEYS, _RPC = 33550, 33922, 34264, 34735, 50844
TAG_TYPES = {
    _PIXEL_SCALE: "d", _TIE_POINTS: "d", _MATRIX: "d", _KEYS: "H", 34736: "d", 34737: "s", _RPC: "d"
}  # fmt: skip
_PIXEL_IS_POINT = [1025, 0, 1, 2]  # the key by which raster coordinates count from a pixel's center
_RPC_OFFSETS, _RPC_SCALES = [3, 2], [8, 7]  # the indices of (sample, line)


def scale_tags(picture: Picture) -> dict[int, Any]:
    """Return the input's tags, updated so that the picture covers the same ground."""
    tags = dict(picture.native.get(Feature.GEOREFERENCING, {}))
    zoom = np.array([picture.get_zoom("X"), picture.get_zoom("Y")])
    center_shift = (zoom - 1) / 2  # the result's coordinate of the input's first pixel center
    shift = center_shift * (_PIXEL_IS_POINT in np.reshape(tags.get(_KEYS, ()), (-1, 4)).tolist())
    if _PIXEL_SCALE in tags:
        tags[_PIXEL_SCALE] = np.divide(tags[_PIXEL_SCALE], (*zoom, 1)[: len(tags[_PIXEL_SCALE])])
    if _TIE_POINTS in tags:
        tags[_TIE_POINTS] = points = np.array(tags[_TIE_POINTS], float).reshape(-1, 6)
        points[:, :2] = points[:, :2] * zoom + shift
    if _MATRIX in tags:
        to_input = np.diag([*1 / zoom, 1, 1])
        to_input[:2, 3] = -shift / zoom
        tags[_MATRIX] = np.reshape(tags[_MATRIX], (4, 4)) @ to_input
    if _RPC in tags:
        tags[_RPC] = coefficients = np.array(tags[_RPC], float)
        coefficients[_RPC_OFFSETS] = coefficients[_RPC_OFFSETS] * zoom + center_shift
        coefficients[_RPC_SCALES] *= zoom
    return tags


def get_world_path(path: Path) -> Path:
    """Return the usual name of a world file: a.pgw for a.png."""
    return path.with_name(f"{path.stem}.{path.suffix[1:2]}{path.suffix[-1:]}w")


def find_world_file(path: Path) -> Path | None:
    stem, suffix = os.path.splitext(path)  # noqa: PTH122 (Path objects would slow a small read)
    endings = get_world_path(path).suffix, f"{suffix}w", ".wld"
    names = (stem + case(ending) for ending in endings for case in (str.lower, str.upper))
    return next(map(Path, filter(os.path.isfile, names)), None)


def apply_world_file(picture: Picture, path: Path) -> Picture:
    """Attach the transformation in a world file beside `path`, unless the image has its own."""
    tags = picture.native.get(Feature.GEOREFERENCING, {})
    if _MATRIX in tags or _TIE_POINTS in tags:
        return picture
    if os.path.isfile(f"{path}.aux.xml"):  # noqa: PTH113 (a Path would slow a small read)
        picture = picture.add_omitted("GDAL's .aux.xml file")
    if not (world_path := find_world_file(path)):
        return picture
    try:
        columns = np.array(world_path.read_text().split(), float).reshape(3, 2)
    except ValueError:
        raise ValueError(f"its world file {world_path.name} does not have six numbers") from None
    matrix = np.diag([0.0, 0, 0, 1])
    matrix[:2, :2] = columns[:2].T
    matrix[:2, 3] = (
        columns[2] - columns[:2].sum(0) / 2
    )  # from the first pixel's center to its corner
    picture = picture.add_native(Feature.GEOREFERENCING, {**tags, _MATRIX: matrix})
    return picture.add_native(Feature.WORLD_FILE, world_path.resolve())


def format_world_file(picture: Picture) -> str:
    matrix = scale_tags(picture)[_MATRIX]
    first_center = matrix[:2] @ (0.5, 0.5, 0, 1)
    return "".join(f"{float(n)!r}\n" for n in (*matrix[:2, :2].T.ravel(), *first_center))
