"""EXIF: orientation, resolution, GPS position, and the tags that stay true of a result.

`Picture.native[Feature.EXIF]` maps tag codes to values, with a nested dict for each sub-IFD.
"""

import re
import struct
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

from sr_plugins.io import units
from sr_plugins.io.arrays import as_computable
from sr_plugins.io.features import Feature
from sr_plugins.io.metadata import xmp
from sr_plugins.io.picture import Picture

type Tags = dict[int, Any]

TEXT_TAGS = (
    Base.DocumentName, Base.ImageDescription, Base.Make, Base.Model, Base.PageName, Base.DateTime,
    Base.Artist, Base.Copyright,
)  # fmt: skip
SUB_IFDS = IFD.Exif, IFD.GPSInfo
PARSE_ERRORS = SyntaxError, ValueError, TypeError, KeyError, OSError, struct.error

# The other tags of the first IFD describe the stored pixels.
_KEPT_TAGS = (
    *TEXT_TAGS, *SUB_IFDS, Base.Software, Base.HostComputer, Base.Rating, Base.RatingPercent,
    Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject,
)  # fmt: skip
# A maker note has offsets into the input file, and may contain a preview or a GPS position.
_STALE_EXIF_TAGS = (
    Base.MakerNote, IFD.Interop, Base.ExifImageWidth, Base.ExifImageHeight, Base.SubjectLocation,
    0x9214, Base.FocalPlaneXResolution, Base.FocalPlaneYResolution, Base.FocalPlaneResolutionUnit,
    Base.CompressedBitsPerPixel, Base.ComponentsConfiguration, Base.CFAPattern, Base.ImageUniqueID,
)  # fmt: skip
# For each orientation: whether rows and columns swap, and the axes that are then reversed.
_ORIENTATIONS = {
    2: (False, "X"), 3: (False, "YX"), 4: (False, "Y"),
    5: (True, ""), 6: (True, "X"), 7: (True, "YX"), 8: (True, "Y"),
}  # fmt: skip
_RESOLUTION_UNITS = {2: "inch", 3: "centimeter"}
_RESOLUTION_TAGS = Base.XResolution, Base.YResolution
_TAGS_BY_PNG_KEYWORD = {
    "Author": Base.Artist,
    "Copyright": Base.Copyright,
    "Description": Base.ImageDescription,
}


class _Utf8Text(str):
    """Pillow encodes text as ASCII with "?" for the rest, and would give bytes another tag type."""

    def encode(self, encoding: str = "", errors: str = "") -> bytes:
        return super().encode("utf-8", "surrogateescape")


def parse_block(block: bytes | None) -> Tags:
    """Return the tags of an EXIF block. A malformed block gives those that could be read."""
    tags: Tags = {}
    if not block:
        return tags
    with warnings.catch_warnings(action="ignore"):
        try:
            parsed = Image.Exif()
            parsed.load(block)
            tags = decode_text({code: parsed[code] for code in parsed if code not in SUB_IFDS})
            tags |= {code: decode_text(parsed.get_ifd(code)) for code in SUB_IFDS if code in parsed}
        except PARSE_ERRORS:
            pass
    return tags


def decode_text(tags: Mapping[int, Any]) -> Tags:
    """Decode as UTF-8 the text that Pillow decoded as Latin-1. Invalid bytes round-trip."""
    return {
        code: value.encode("latin-1").decode("utf-8", "surrogateescape")
        if isinstance(value, str)
        else value
        for code, value in tags.items()
    }


def encode_text(tags: Mapping[int, Any]) -> Tags:
    """Return tags whose text Pillow writes as UTF-8."""
    converters: dict[type, Any] = {str: _Utf8Text, dict: encode_text}
    return {
        code: converters[type(value)](value) if type(value) in converters else value
        for code, value in tags.items()
    }


def apply_tags(
    picture: Picture, tags: Tags, packet: bytes | None, *, orient: bool = True
) -> Picture:
    """Return the picture upright, with the EXIF `tags` and the XMP `packet` that stay true."""
    if not (tags or packet or picture.steps):
        return picture
    try:
        x_density, y_density = (float(tags.get(code, 0)) for code in _RESOLUTION_TAGS)
        unit = _RESOLUTION_UNITS.get(tags.get(Base.ResolutionUnit, 2), "")
        steps = picture.steps or units.create_steps_from_density(x_density, y_density, unit)
    except PARSE_ERRORS:
        steps = picture.steps
    details = tags.get(IFD.Exif, {})
    # A camera's dpi is a print size.
    is_nominal = units.is_screen_resolution(steps) or Base.FNumber in details
    is_nominal = is_nominal and "X" in steps and steps["X"].unit in ("inch", "centimeter", "meter")
    picture = replace(picture, steps=steps).update_storage(nominal_resolution=is_nominal)
    kept = {**tags, IFD.Exif: {k: v for k, v in details.items() if k not in _STALE_EXIF_TAGS}}
    if kept := {code: value for code, value in kept.items() if code in _KEPT_TAGS and value}:
        picture = picture.add_native(Feature.EXIF, kept)
    if Base.MakerNote in details:
        picture = picture.add_omitted("maker notes")
    if cleaned := xmp.remove_stale_properties(packet):
        picture = picture.add_native(Feature.XMP, cleaned)
    orientation = tags.get(Base.Orientation) or xmp.find_orientation(packet)
    return apply_orientation(picture, orientation) if orient else picture


def apply_orientation(picture: Picture, orientation: object) -> Picture:
    """Return the picture as a viewer displays it. TIFF's tag has the same values as EXIF's."""
    if not isinstance(orientation, int) or orientation not in _ORIENTATIONS:
        return picture
    picture = picture.with_axes()
    swaps, reversed_letters = _ORIENTATIONS[orientation]

    def transform(data: Any, letters: str) -> Any:
        data = as_computable(data)
        data = np.swapaxes(data, letters.index("Y"), letters.index("X")) if swaps else data
        return np.flip(data, tuple(map(letters.index, reversed_letters)))

    swapped = {"X": "Y", "Y": "X"} if swaps else {}
    return replace(
        picture,
        data=transform(picture.data, picture.axes),
        mask=None if picture.mask is None else transform(picture.mask, "YX"),
        indices=None if picture.indices is None else transform(picture.indices, "YX"),
        steps={swapped.get(letter, letter): step for letter, step in picture.steps.items()},
    )


def has_gps(picture: Picture) -> bool:
    return any(value != picture.native[key] for key, value in remove_gps(picture).native.items()
               if key in (Feature.EXIF, Feature.XMP, Feature.TEXT))  # fmt: skip


def remove_gps(picture: Picture) -> Picture:
    """Remove the camera's position from EXIF, XMP and PNG text."""
    native = dict(picture.native)
    if Feature.EXIF in native:
        native[Feature.EXIF] = {k: v for k, v in native[Feature.EXIF].items() if k != IFD.GPSInfo}
    if Feature.XMP in native:
        native[Feature.XMP] = xmp.remove_gps(native[Feature.XMP])
    if Feature.TEXT in native:
        entries = native[Feature.TEXT]
        native[Feature.TEXT] = [one for one in entries if not re.search(xmp.GPS_PATTERN, one[0])]
    return replace(picture, native=native)


def copy_credits_from_text(picture: Picture) -> Picture:
    """Copy the PNG text that has an EXIF equivalent, for a format without PNG text."""
    credits = {
        _TAGS_BY_PNG_KEYWORD[keyword]: str(text)
        for keyword, text in picture.native.get(Feature.TEXT, ())
        if keyword in _TAGS_BY_PNG_KEYWORD
    }
    tags = credits | picture.native.get(Feature.EXIF, {})
    return picture.add_native(Feature.EXIF, tags) if credits else picture


def encode_block(picture: Picture, *, with_resolution: bool) -> bytes:
    """Return the EXIF block of a result; empty if it would have no tags."""
    tags = Image.Exif()
    for code, value in encode_text(picture.native.get(Feature.EXIF, {})).items():
        tags[code] = value
    if (with_resolution or tags) and (dpi := units.get_density(picture.steps, "inch", 2**31)):
        tags.update({Base.ResolutionUnit: 2, **dict(zip(_RESOLUTION_TAGS, dpi, strict=True))})
    try:
        return tags.tobytes() if tags else b""
    except PARSE_ERRORS:  # a value of the wrong type, which must not cost the image
        source = picture.native[Feature.EXIF]
        text = {code: value for code, value in source.items() if code in TEXT_TAGS}
        text = {code: value for code, value in text.items() if isinstance(value, str)}
        return encode_block(picture.add_native(Feature.EXIF, text), with_resolution=with_resolution)
