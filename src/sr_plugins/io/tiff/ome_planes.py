"""Restricting an OME-TIFF's XML to the planes that the file itself contains.

This covers a file of a multi-file set, a renamed file and a stopped acquisition.
"""

from collections.abc import Iterator
from itertools import groupby, product
from math import prod
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import TiffFile

from sr_plugins.errors import InputError
from sr_plugins.io import acquisition, limits
from sr_plugins.io.metadata import ome_xml
from sr_plugins.io.tiff import damage

type PlaneCounts = tuple[int, int, int]  # read, present and declared


class IrregularPlanesError(Exception):
    """The file's part of its set is not a rectangular stack."""


def find_companion(file: TiffFile, path: Path) -> Path | None:
    """Return the path of the file that holds the XML, if this one only refers to it."""
    if "BinaryOnly" not in (text := file.ome_metadata or ""):
        return None
    if (reference := ome_xml.parse_document(text).find("BinaryOnly")) is None:
        return None
    return path.with_name(Path(reference.get("MetadataFile", "").replace("\\", "/")).name)


def read_document(file: TiffFile, path: Path) -> Element:
    """Return the file's XML, or that of the companion file that it names."""
    root = ome_xml.parse_document(file.ome_metadata or "")
    if (companion := find_companion(file, path)) is None:
        return root
    if not companion.is_file():
        raise InputError(
            f"Its axes and calibration are in {companion.name}, which is missing. Copy that file "
            "into the same directory."
        )
    if companion.suffix.lower() in (".tif", ".tiff", ".btf", ".tf2", ".tf8"):
        with damage.open_file(companion) as other:
            document = ome_xml.parse_document(other.ome_metadata or "")
    else:
        document = ome_xml.parse_document(companion.read_bytes())
    document.set("UUID", root.get("UUID", ""))
    return document


def restrict_to_file(root: Element, file: TiffFile) -> PlaneCounts | None:
    """Edit `root` in place. Return the plane counts if the acquisition is incomplete."""
    own_uuids, is_set = _find_own_uuids(root, file.filename)
    counts, images = np.zeros(3, int), root.findall("Image")
    for image in images:
        pixels = image.findall("Pixels")[0]
        channels = pixels.findall("Channel")
        sample_count = file.pages.first.samplesperpixel if len(images) == 1 else 1
        sample_count = (
            int(channels[0].get("SamplesPerPixel", sample_count)) if channels else sample_count
        )
        order = pixels.attrib["DimensionOrder"][:1:-1]
        shape = [
            max(int(pixels.attrib[f"Size{a}"]) // (sample_count if a == "C" else 1), 1)
            for a in order
        ]
        limits.validate_plane_count(shape)
        limits.validate_side(max(int(pixels.attrib[f"Size{letter}"]) for letter in "XY"))
        entries = pixels.findall("TiffData") or [Element("TiffData")] * (len(images) == 1)
        own = [one for one in entries if one.findtext("UUID", "").strip() in own_uuids]
        ifds = dict(_iterate_planes(own, order, shape, len(file.pages)))
        counts[1:] += len(ifds), prod(shape) * bool(entries)
        if not ifds:
            root.remove(image)
            continue
        try:
            grid = acquisition.find_complete_grid(ifds)
        except EOFError:
            if is_set:
                raise IrregularPlanesError from None
            raise
        if is_set and prod(map(len, grid)) < len(ifds):
            raise IrregularPlanesError
        counts[0] += prod(map(len, grid))
        _rewrite_pixels(pixels, dict(zip(order, grid, strict=True)), ifds, sample_count)
    read_count, present_count, declared_count = counts.tolist()
    is_incomplete = not is_set and read_count < declared_count
    return (read_count, present_count, declared_count) if is_incomplete else None


def _find_own_uuids(root: Element, file_name: str) -> tuple[set[str], bool]:
    """Return the UUIDs that refer to this file, and whether others are referred to."""
    names = {(one.text or "").strip(): one.get("FileName", "") for one in root.iter("UUID")}
    own = names.keys() & {root.get("UUID")}
    own = own or {uuid for uuid, name in names.items() if name.lower() == file_name.lower()}
    if not own and len(names) > 1:
        raise IrregularPlanesError
    own = own or set(names)  # the only file was renamed
    return {"", *own}, len(own) < len(names)


def _iterate_planes(
    entries: list[Element], order: str, shape: list[int], page_count: int
) -> Iterator[tuple[tuple[int, ...], int]]:
    """Yield the index and IFD of each plane that `entries` list and the file has."""
    for entry in entries:
        first_ifd = int(entry.get("IFD", 0))
        default_count = 1 if "IFD" in entry.attrib else page_count
        count = int(entry.get("PlaneCount", entry.get("NumPlanes", default_count)))
        start = int(np.ravel_multi_index([int(entry.get(f"First{a}", 0)) for a in order], shape))
        for offset in range(min(count, page_count - first_ifd, prod(shape) - start)):
            outer, inner = divmod(start + offset, shape[1] * shape[2])
            yield (outer, *divmod(inner, shape[2])), first_ifd + offset


def _rewrite_pixels(
    pixels: Element, grid: dict[str, list[int]], ifds: dict[tuple[int, ...], int], sample_count: int
) -> None:
    new_indices = {a: {old: new for new, old in enumerate(values)} for a, values in grid.items()}
    for letter, values in grid.items():
        pixels.set(f"Size{letter}", str(len(values) * (sample_count if letter == "C" else 1)))
    channels = [one for n, one in enumerate(pixels.findall("Channel")) if n in new_indices["C"]]
    for channel in channels or (channels := [Element("Channel")]):
        channel.set("SamplesPerPixel", str(sample_count))
    entries = []
    # One entry for each run of planes in consecutive IFDs.
    numbered = enumerate(product(*grid.values()))
    for _, group in groupby(numbered, lambda item: ifds[item[1]] - item[0]):
        run = [index for _, index in group]
        firsts = {f"First{a}": str(new_indices[a][n]) for a, n in zip(grid, run[0], strict=True)}
        entries.append(Element("TiffData", firsts, IFD=str(ifds[run[0]]), PlaneCount=str(len(run))))
    planes = []
    for plane in pixels.findall("Plane"):
        index = {f"The{a}": new_indices[a].get(int(plane.get(f"The{a}", 0))) for a in grid}
        if None not in index.values():
            plane.attrib |= {name: str(value) for name, value in index.items()}
            planes.append(plane)
    pixels[:] = [*channels, *entries, *planes]
