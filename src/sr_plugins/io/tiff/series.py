"""Selecting the images of a TIFF among its pages, and reading their pixels."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from sr_plugins.errors import InputError
from sr_plugins.io import acquisition, limits
from sr_plugins.io.arrays import FileHandle, LazyArray, MappedArray, Region
from sr_plugins.io.metadata import geo, ome_xml
from sr_plugins.io.tiff import damage, ome_planes

UNSTRUCTURED_KINDS = "uniform", "generic", "geotiff"  # series that no metadata describes
SIS_TAG = 33560

_AUXILIARY_NAMES = "Thumbnail", "Label", "Macro", "Overview", "Map", "Probability"
_RAW_PHOTOMETRICS = PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW
# Orientation, resolution, palette, ICC profile, GDAL's metadata and no-data value.
_INTERPRETATION_TAGS = 274, 282, 283, 296, 320, 34675, 42112, 42113, *geo.TAG_TYPES


@dataclass
class Contents:
    file: TiffFile
    images: list[TiffPageSeries] = field(default_factory=list)
    masks: list[TiffPageSeries] = field(default_factory=list)
    ome_root: Element | None = None
    incomplete_counts: ome_planes.PlaneCounts | None = None
    omitted: tuple[str, ...] = ()


@contextmanager
def open_contents(path: Path) -> Iterator[Contents]:
    with ExitStack() as stack:
        with damage.raise_on_data_loss():
            # As Micro-Manager's own series, each file of a set would give the whole set.
            contents = Contents(stack.enter_context(damage.open_file(path, is_mmstack=False)))
            if not contents.file.pages:
                raise EOFError("it contains no image")
            description = contents.file.pages.first.description
            if contents.file.is_ome:
                _reopen_ome(contents, path, stack)
            elif description.startswith("<?xml") and "<OME" in description:
                raise EOFError("its OME-XML is truncated")
            _select_images(contents)
        yield contents


def _reopen_ome(contents: Contents, path: Path, stack: ExitStack) -> None:
    options: dict[str, Any] = {"is_ome": False}
    contents.ome_root = root = ome_planes.read_document(contents.file, path)
    try:
        contents.incomplete_counts = ome_planes.restrict_to_file(root, contents.file)
        if root.findall("Image"):
            options = {"omexml": ome_xml.serialize_document(root)}
    except ome_planes.IrregularPlanesError:
        contents.omitted = ("the axes of its multi-file set",)
    contents.file = stack.enter_context(damage.open_file(path, is_mmstack=False, **options))


def _select_images(contents: Contents) -> None:
    file = contents.file
    if file.is_imagej and not file.is_ome:
        limits.validate_plane_count(list(_get_imagej_sizes(file).values()))
    found = list(file.series)
    file.filehandle.seek(8)
    is_raw = file.is_dng or file.filehandle.read(3) == b"CR\2"
    if is_raw or any(one.keyframe.photometric in _RAW_PHOTOMETRICS for one in found):
        raise InputError(
            "It holds a camera's raw sensor data, with previews. Develop it to RGB first."
        )
    if file.is_ndtiff and found[0].kind != "ndtiff":
        contents.omitted += ("its axes, since NDTiff.index is missing",)
    contents.masks = [s for s in found if s.keyframe.is_mask and not s.keyframe.is_reduced]
    if file.is_imagej and found[0].kind in UNSTRUCTURED_KINDS:
        found = [_build_stopped_hyperstack(contents)]
    elif found[0].kind in UNSTRUCTURED_KINDS and not _is_pyramid(found[0]):
        found = _group_pages([page.aspage() for page in file.pages]) or found
    if found[0].kind not in ("ome", "shaped"):
        contents.omitted += tuple(
            f"the {one.name.lower()} image" for one in found if one.name in _AUXILIARY_NAMES[1:]
        )
        found = [one for one in found if one.name not in _AUXILIARY_NAMES]
    primary = [one for one in found if not (one.keyframe.is_reduced or one.keyframe.is_mask)]
    # Olympus puts an 8-bit display copy before the measured page.
    primary = [one for one in primary if SIS_TAG in one.keyframe.tags] or primary
    contents.images = [_remove_absent_planes(one, contents) for one in primary or found]


def _is_pyramid(series: TiffPageSeries) -> bool:
    """tifffile also takes any later page of half the size for a level."""
    return series.is_pyramidal and (
        series.keyframe.is_tiled or series.levels[1].keyframe.is_reduced
    )


def _group_pages(pages: Sequence[TiffPage]) -> list[TiffPageSeries]:
    """Return one stack if all pages are interpreted alike, or else a series for each page."""

    def get_key(page: TiffPage) -> tuple[object, ...]:
        values = (page.tags.valueof(code) for code in _INTERPRETATION_TAGS if code in page.tags)
        return page.hash, *(v.tobytes() if isinstance(v, np.ndarray) else repr(v) for v in values)

    pages = [page for page in pages if not (page.is_reduced or page.is_mask)]
    if len(pages) > 1 and len(set(map(get_key, pages))) == 1:
        return [_build_stack(pages, {"I": len(pages)}, "generic")]
    return [_build_stack([page], {}, "generic") for page in pages]


def _build_stack(
    pages: Sequence[Any], sizes: dict[str, int], kind: str, **options: Any
) -> TiffPageSeries:
    keyframe, sizes = pages[0].keyframe, {letter: n for letter, n in sizes.items() if n > 1}
    shape, axes = (*sizes.values(), *keyframe.shape), "".join(sizes) + keyframe.axes
    return TiffPageSeries(pages, shape, keyframe.dtype, axes, kind=kind, **options)


def _get_imagej_sizes(file: TiffFile) -> dict[str, int]:
    keys = {"T": "frames", "Z": "slices", "C": "channels"}
    return {
        letter: max(int((file.imagej_metadata or {}).get(key, 1)), 1)
        for letter, key in keys.items()
    }


def _build_stopped_hyperstack(contents: Contents) -> TiffPageSeries:
    """Return the complete planes of an ImageJ file that has fewer pages than it declares."""
    sizes, pages = _get_imagej_sizes(contents.file), list(contents.file.pages)
    declared_count = prod(sizes.values())
    if len(pages) >= declared_count:
        return _build_stack(pages, {"I": len(pages)}, "imagej")
    first = contents.file.pages.first
    if len(pages) == 1 and contents.file.filehandle.size - first.dataoffsets[0] > 2 * first.nbytes:
        raise EOFError(f"it is truncated within its {declared_count:,} planes")
    indices = [index for index, _ in zip(np.ndindex(*sizes.values()), pages, strict=False)]
    lengths = list(map(len, acquisition.find_complete_grid(indices)))
    contents.incomplete_counts = prod(lengths), len(pages), declared_count
    return _build_stack(pages[: prod(lengths)], dict(zip(sizes, lengths, strict=True)), "imagej")


def _remove_absent_planes(series: TiffPageSeries, contents: Contents) -> TiffPageSeries:
    """tifffile fills the planes that a stopped acquisition lacks with zeros."""
    if series.dataoffset is not None or all(page is not None for page in series):
        return series
    stack_shape = series.shape[: series.ndim - series.keyframe.ndim]
    numbered = zip(np.ndindex(*stack_shape), series, strict=True)
    pages = {index: page for index, page in numbered if page is not None}
    grid = acquisition.find_complete_grid(pages)
    contents.incomplete_counts = prod(map(len, grid)), len(pages), len(series)
    sizes = dict(zip(series.axes, map(len, grid), strict=False))
    coords = {
        letter: values[: sizes.get(letter)]
        for letter, values in series.coords.items()
        if sizes.get(letter, 2) > 1
    }
    kept = [pages[index] for index in product(*grid)]
    return _build_stack(kept, sizes, series.kind, coords=coords, units=series.coord_units)


def load_pixels(path: Path, contents: Contents, index: int, *, lazy: bool) -> Any:
    """Read one of `contents.images`, or of the masks after them."""
    series = [*contents.images, *contents.masks][index]
    limits.validate_shape(series.shape)
    damage.validate_segments(series)
    if series.dataoffset is not None and series.transform is None:
        dtype = series.dtype.newbyteorder(contents.file.byteorder)
        mapped = MappedArray(path, series.dataoffset, series.shape, dtype)  # checks the file's size
        return mapped if lazy else series.asarray()
    limits.validate_block(series.keyframe.chunks, series.dtype.itemsize)
    if not lazy:
        return series.asarray()
    return _SegmentArray(FileHandle(_open_zarr, path.absolute(), index), series.shape, series.dtype)


@contextmanager
def _open_zarr(path: Path, index: int) -> Iterator[Any]:
    import zarr

    with open_contents(path) as contents:
        yield zarr.open([*contents.images, *contents.masks][index].aszarr(level=0), mode="r")


@dataclass(eq=False)
class _SegmentArray(LazyArray):
    """A series of compressed or scattered strips or tiles."""

    handle: FileHandle[Any]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def chunks(self) -> tuple[int, ...]:
        return tuple(self.handle.get_value().chunks)

    def read_region(self, region: Region) -> NDArray[Any]:
        with damage.raise_on_data_loss():
            return np.asarray(self.handle.get_value()[region])
