"""Calibration, channels and bit depth in the private tags of instruments."""

import re
from dataclasses import replace
from html import unescape
from typing import Any

from tifffile import TiffFile, TiffPage, TiffPageSeries

from sr_plugins.core.axes import Step
from sr_plugins.io import units
from sr_plugins.io.picture import Channel, Picture
from sr_plugins.io.tiff.series import SIS_TAG, UNSTRUCTURED_KINDS

_GATAN_UNITS, _GATAN_SIZES = (65003, 65004, 65005), (65009, 65010, 65011)  # X, Y and the stack axis
_TESCAN_TAG, _MICRO_MANAGER_TAG = 50431, 51123
_ZEISS_REFERENCE_WIDTH = 1024  # older files state the pixel size for an image of this width
_LSM_12_BIT = 2
# tifffile omits these units.
_IMPLIED_UNITS = {("lsm", "T"): "s", ("ndtiff", "T"): "ms", ("ndtiff", "Z"): "µm"}


def apply_metadata(picture: Picture, file: TiffFile, series: TiffPageSeries) -> Picture:
    page = series.keyframe
    steps = _read_tag_steps(file, page)
    if series.kind not in (*UNSTRUCTURED_KINDS, "shaped", "ome", "imagej"):
        steps = (steps or {}) | _read_series_steps(series)
        steps = steps if "X" in steps or file.is_svs or file.is_lsm else {**picture.steps, **steps}
        picture = replace(picture, channels=_read_channels(file, series))
    if steps is not None:  # the resolution tags of these instruments are only a print size
        picture = replace(picture, steps=steps).add_omitted("the instrument's private tags")
        picture = picture.update_storage(nominal_resolution=units.is_screen_resolution(steps))
        picture = replace(
            picture,
            axes=picture.axes.replace(
                "I", "T" if "T" in steps and "T" not in picture.axes else "I"
            ),
        )
    bits = 0
    if file.is_lsm:
        picture = replace(picture, axes=picture.axes.replace("P", "R"))  # stage positions
        bits = 12 * ((file.lsm_metadata or {}).get("DataType") == _LSM_12_BIT)
    elif isinstance(settings := page.tags.valueof(_MICRO_MANAGER_TAG), dict):
        bits = int(settings.get("BitDepth", 0))
    return replace(picture, bits=bits) if 8 < bits < 16 and series.dtype == "uint16" else picture


def _read_tag_steps(file: TiffFile, page: TiffPage) -> dict[str, Step] | None:
    """Return None unless the page is from a known instrument."""
    tags = page.tags
    if page.is_fei:
        scan = (file.fei_metadata or {}).get("Scan", {})
        return units.create_steps_from_meters(X=scan.get("PixelWidth"), Y=scan.get("PixelHeight"))
    if page.is_sem:
        settings = file.sem_metadata or {}
        if entry := settings.get("ap_image_pixel_size"):
            return units.create_steps(X=entry[1:3], Y=entry[1:3])
        values = settings.get("", ())
        size = values[3] * _ZEISS_REFERENCE_WIDTH / page.imagewidth if len(values) > 3 else None
        return units.create_steps_from_meters(X=size, Y=size)
    if isinstance(sis := tags.valueof(SIS_TAG), dict):
        return units.create_steps_from_meters(X=sis.get("pixelsizex"), Y=sis.get("pixelsizey"))
    if isinstance(tags.valueof(_GATAN_SIZES[0]), float) and 65027 in tags:
        is_time = units.get_symbol(units.parse_unit(tags.valueof(_GATAN_UNITS[2], "")), "T")
        pairs = zip("XYT" if is_time else "XYZ", _GATAN_SIZES, _GATAN_UNITS, strict=True)
        return units.create_steps(
            **{a: (tags.valueof(n), tags.valueof(u, "")) for a, n, u in pairs}
        )
    if isinstance(header := tags.valueof(_TESCAN_TAG), bytes):
        sizes = re.findall(rb"PixelSize([XY])=([\d.eE+-]+)", header)
        return units.create_steps_from_meters(**{axis.decode(): size for axis, size in sizes})
    if page.is_metaseries:
        info = (file.metaseries_metadata or {}).get("PlaneInfo", {})
        unit = info.get("spatial-calibration-units", "")
        sizes_by_letter = {a: (info.get(f"spatial-calibration-{a.lower()}"), unit) for a in "XY"}
        return (
            units.create_steps(**sizes_by_letter) if info.get("spatial-calibration-state") else {}
        )
    return {} if page.is_tvips else None


def _read_series_steps(series: TiffPageSeries) -> dict[str, Step]:
    sizes: dict[str, Any] = {}
    for letter, size in series.coord_scales.items():
        unit = series.coord_units.get(letter) or _IMPLIED_UNITS.get((series.kind, letter))
        if letter in "XYZTH" and unit and unit not in ("inch", "centimeter"):
            sizes[letter] = abs(size), unit
    return units.create_steps(**sizes)


def _read_channels(file: TiffFile, series: TiffPageSeries) -> tuple[Channel, ...]:
    if "C" not in series.axes:
        return ()
    if series.kind == "qpi":
        return tuple(_parse_qptiff_channel(page.aspage().description) for page in series if page)
    names = series.coords.get("C", ())
    channels = [Channel(str(name)) for name in names if isinstance(name, str)]
    colors = ((file.lsm_metadata or {}).get("ChannelColors") or {}).get("Colors", ())
    if len(colors) == len(channels):
        return tuple(
            replace(channel, colour=bytes(color[:3]).hex().upper())
            for channel, color in zip(channels, colors, strict=True)
        )
    return tuple(channels)


def _parse_qptiff_channel(description: str) -> Channel:
    name = re.search("<Biomarker>([^<]+)<", description) or re.search("<Name>([^<]*)<", description)
    color = re.search(r"<Color>(\d+),(\d+),(\d+)<", description)
    rgb = "".join(f"{int(value):02X}" for value in color.groups()) if color else ""
    return Channel(unescape(name[1]) if name else "", rgb)
