"""Zeiss's CZI, through czifile. Each scene is an image, with its mosaic tiles stitched."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from czifile import CziFile

from sr_plugins.io import limits, units
from sr_plugins.io.arrays import FileHandle, PlaneArray, PlaneReader, Region
from sr_plugins.io.instruments.positions import set_position
from sr_plugins.io.picture import Channel, Picture

_LETTERS = {**{letter: letter for letter in "TZCYXS"}, "H": "P", "R": "A"}  # phase and rotation


def read(path: Path) -> list[Picture]:
    with CziFile(path) as file:
        root = Element("ImageDocument") if file.xml_element is None else file.xml_element
        bits = int(root.findtext(".//Image/ComponentBitCount") or 0)
        is_large = sum(scene.nbytes for scene in file.scenes.values()) > limits.LARGE_INPUT
        elements = {one.get("Index"): one for one in root.iterfind(".//Dimensions/S/Scenes/Scene")}
        pictures = []
        for key, scene in file.scenes.items():
            handle = FileHandle(_open_planes, path.absolute(), key)
            planes = PlaneArray(handle, scene.shape, scene.dtype, 2 + ("S" in scene.sizes))
            picture = _describe_scene(planes if is_large else scene.asarray(), scene, bits)
            pictures.append(set_position(picture, _read_position(elements.get(str(key)), picture)))
        return pictures


def _read_position(scene: Element | None, picture: Picture) -> dict[str, float]:
    """Return a field's stage position, or that of the first pixel of a tiled region."""
    if scene is None:
        return {}
    point = scene.find("Positions/Position")
    if point is not None and (letters := picture.steps.keys() & point.attrib.keys()):
        return {letter: float(point.attrib[letter]) for letter in letters}
    center = filter(None, scene.findtext("CenterPosition", "").split(","))
    return {
        letter: float(text) - (picture.get_length(letter) - 1) / 2 * picture.steps[letter].size
        for letter, text in zip("XY", center, strict=False)
        if letter in picture.steps
    }


def _describe_scene(data: Any, scene: Any, bits: int) -> Picture:
    sample_count, scales = scene.sizes.get("S", 1), scene.coord_scales
    time_step = scales.get("T"), scene.coord_units.get("T", "s")
    return Picture(
        data,
        "".join(_LETTERS.get(letter, "Q") for letter in scene.dims),
        "rgb" if sample_count > 2 else "",
        alpha=sample_count == 4,
        steps=units.create_steps_from_meters(**{a: scales.get(a) for a in "ZYX"})
        | units.create_steps(T=time_step),
        name=scene.name,
        channels=tuple(
            Channel(name, settings.get("Color", "")[-6:])
            for name, settings in scene.channels.items()
        ),
        bits=bits if scene.dtype.kind == "u" and 0 < bits < 8 * scene.dtype.itemsize else None,
        omitted=("the other CZI metadata",),
    )


@contextmanager
def _open_planes(path: Path, key: int) -> Iterator[PlaneReader]:
    with CziFile(path) as file:
        scene = file.scenes[key]
        starts = dict(zip(scene.dims, scene.start, strict=True))
        left, top, _, _ = scene.bbox

        def read_plane(index: tuple[int, ...], region: Region) -> Any:
            rows, columns, *samples = region
            height, width = rows.stop - rows.start, columns.stop - columns.start
            selection: dict[str, Any] = {
                a: starts[a] + n for a, n in zip(scene.dims, index, strict=False)
            }
            view = scene(roi=(left + columns.start, top + rows.start, width, height), **selection)
            pixels = view.asarray().reshape(height, width, -1)
            return pixels[..., samples[0] if samples else 0]

        yield read_plane
