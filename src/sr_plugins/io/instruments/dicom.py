"""DICOM, through pydicom: one file, or a directory of slices. No patient data is copied."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import pixel_array

from sr_plugins.errors import InputError
from sr_plugins.io import formats, limits, units
from sr_plugins.io.arrays import FileHandle, PlaneArray, PlaneReader, Region
from sr_plugins.io.instruments import dicom_codecs
from sr_plugins.io.picture import Picture, ValueScale

type Frame = tuple[
    Any, int, ValueScale
]  # a file's dataset, a frame's index in it, and its rescaling

_SPACING_TOLERANCE = 0.01  # relative, above which slices are not evenly spaced
_PALETTE_KEYWORDS = [f"{color}PaletteColorLookupTableData" for color in ("Red", "Green", "Blue")]

dicom_codecs.register_plugin()


def read(path: Path) -> list[Picture]:
    groups: dict[tuple[Any, ...], list[Any]] = {}
    with warnings.catch_warnings(action="ignore"):  # of values that break the standard
        files = formats.list_dicom_files(path) if path.is_dir() else [path]
        is_large = sum(file.stat().st_size for file in files) > limits.LARGE_INPUT
        for file in files:
            dataset = _read_dataset(file.absolute(), stop_before_pixels=is_large)
            if "Rows" in dataset:
                orientation = np.round(
                    np.array(dataset.get("ImageOrientationPatient") or (), float), 2
                )
                frame_key = file if _count_frames(dataset) > 1 else None  # a stack by itself
                key = dataset.get("SeriesInstanceUID"), dataset.Rows, dataset.Columns, frame_key
                groups.setdefault((*key, *orientation), []).append(dataset)
        if not groups:
            raise InputError(
                "It holds no image: it is truncated, or a report, a plan or other DICOM data."
            )
        return [_read_series(datasets) for datasets in groups.values()]


def _read_dataset(path: Path, stop_before_pixels: bool = False) -> Any:
    dataset = pydicom.dcmread(path, stop_before_pixels=stop_before_pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:  # a file without a preamble
        is_implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    if dataset.file_meta.TransferSyntaxUID == uid.ExplicitVRBigEndian:
        for keyword in _PALETTE_KEYWORDS:  # pydicom takes their words for little-endian
            if words := dataset.get(keyword):
                dataset[keyword].value = np.frombuffer(words, "u2").byteswap().tobytes()
    return dataset


def _count_frames(dataset: Any) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def _find_value(dataset: Any, keyword: str, frame_index: int = 0) -> Any:
    """Look in the dataset, and then in the functional groups of an enhanced multi-frame file."""
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence", [])[frame_index : frame_index + 1]
    groups = (*per_frame, *dataset.get("SharedFunctionalGroupsSequence", ()))
    items = (item for group in groups for one in group if one.VR == "SQ" for item in one.value)
    return next(
        (one.get(keyword) for one in (dataset, *items) if one.get(keyword) is not None), None
    )


def _get_depth(dataset: Any, frame_index: int) -> float | None:
    """Return a slice's position along its normal, in millimeters."""
    if (offsets := dataset.get("GridFrameOffsetVector")) is not None:  # of a dose grid
        return float(np.ravel(offsets)[frame_index])
    position = _find_value(dataset, "ImagePositionPatient", frame_index)
    orientation = _find_value(dataset, "ImageOrientationPatient", frame_index)
    if position is None or orientation is None:
        return None
    return round(
        float(np.cross(*np.array(orientation, float).reshape(2, 3)) @ np.array(position, float)), 4
    )


def _read_series(datasets: list[Any]) -> Picture:
    datasets.sort(key=lambda dataset: int(dataset.get("InstanceNumber") or 0))
    first = datasets[0]
    tiled_size = first.get("TotalPixelMatrixRows", 0), first.get("TotalPixelMatrixColumns", 0)
    if tiled_size[0] > first.Rows or tiled_size[1] > first.Columns:
        raise InputError("Its frames are the tiles of a whole slide. Convert it to OME-TIFF first.")
    slices = [(dataset, index) for dataset in datasets for index in range(_count_frames(dataset))]
    order, stack_sizes, z_size = _arrange_slices([_get_depth(*one) for one in slices], first)
    frames = [(slices[n][0], slices[n][1], _read_value_scale(*slices[n])) for n in order]
    scales = {scale for _, _, scale in frames}
    plane = _decode_frame(first, 0)
    # Rescaling that differs between slices can only be applied.
    is_rescaled = len(scales) > 1
    stack_shape = tuple(stack_sizes.values())
    handle = FileHandle(_open_planes, frames, stack_shape, is_rescaled)
    dtype = np.dtype(np.float32) if is_rescaled else plane.dtype
    spacing = _find_value(first, "PixelSpacing") or first.get("ImagerPixelSpacing") or (None, None)
    sizes = {"Y": (spacing[0], "mm"), "X": (spacing[1], "mm"), "Z": (z_size, "mm")}
    has_spare_bits = dtype.kind == "u" and 1 < first.BitsStored < 8 * dtype.itemsize
    has_spare_bits = has_spare_bits and not _has_palette(first)
    return Picture(
        PlaneArray(handle, (*stack_shape, *plane.shape), dtype, plane.ndim)
        if stack_shape
        else plane,
        "".join(stack_sizes) + "YXS"[: plane.ndim],
        "rgb" if plane.ndim == 3 else "",
        steps=units.create_steps(**sizes, T=(first.get("FrameTime"), "ms")),
        bits=first.BitsStored if has_spare_bits else None,
        inverted=first.PhotometricInterpretation == "MONOCHROME1",
        is_label=first.get("SegmentationType") in ("BINARY", "LABELMAP"),
        value_scales=() if is_rescaled else tuple(scales - {ValueScale()}),
        omitted=("the other DICOM attributes",),
    )


def _arrange_slices(
    depths: list[Any], first: Any
) -> tuple[Sequence[int], dict[str, int], float | None]:
    """Return the order of the slices, the lengths of the stack axes, and the Z step."""
    count = len(depths)
    distinct = sorted(set(depths) - {None})
    if None in depths or len(distinct) == 1:
        letter = "T" if "FrameTime" in first or distinct else "Q"
        return range(count), {letter: count} if count > 1 else {}, None
    indices_by_depth = [[n for n in range(count) if depths[n] == depth] for depth in distinct]
    if len(set(map(len, indices_by_depth))) > 1:
        return range(count), {"Q": count}, None
    gaps, time_count = np.diff(distinct), count // len(distinct)
    z_size = float(gaps.mean()) if np.ptp(gaps) <= _SPACING_TOLERANCE * gaps.mean() else None
    sizes = {"T": time_count} if time_count > 1 else {}
    return np.transpose(indices_by_depth).ravel().tolist(), sizes | {"Z": len(distinct)}, z_size


def _read_value_scale(dataset: Any, frame_index: int) -> ValueScale:
    slope, intercept = (
        _find_value(dataset, f"Rescale{n}", frame_index) for n in ("Slope", "Intercept")
    )
    return ValueScale(float(slope or dataset.get("DoseGridScaling") or 1), float(intercept or 0))


def _has_palette(dataset: Any) -> bool:
    return bool(dataset.PhotometricInterpretation == "PALETTE COLOR")


def _decode_frame(dataset: Any, index: int) -> Any:
    """Decode from memory if `dataset` was read with its pixels, and otherwise from its file."""
    source = dataset if "PixelData" in dataset else dataset.filename
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in uid.AllTransferSyntaxes or (
        syntax == uid.RLELossless and dataset.BitsAllocated == 1
    ):
        raise InputError(
            f"Its compression, {syntax.name}, is not supported. Export it uncompressed."
        )
    with warnings.catch_warnings(action="ignore"):
        if source is not dataset and (syntax.is_deflated or dataset.preamble is None):
            source = _read_dataset(source)  # pydicom cannot read these in parts
        plane = pixel_array(source, index=index)
    return apply_color_lut(plane, dataset) if _has_palette(dataset) else plane


@contextmanager
def _open_planes(
    frames: list[Frame], stack_shape: tuple[int, ...], is_rescaled: bool
) -> Iterator[PlaneReader]:
    def read_plane(index: tuple[int, ...], region: Region) -> Any:
        dataset, frame_index, scale = frames[
            np.ravel_multi_index(index, stack_shape) if index else 0
        ]
        plane = _decode_frame(dataset, frame_index)[region]
        return plane * scale.slope + scale.intercept if is_rescaled else plane

    yield read_plane
