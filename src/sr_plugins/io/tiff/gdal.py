"""GeoTIFF's tags and GDAL's: band names, value scales, units and the no-data value."""

from dataclasses import replace
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import escape, unescape

import numpy as np
from tifffile import TiffPage

from sr_plugins.io.features import Feature
from sr_plugins.io.metadata import geo
from sr_plugins.io.picture import Channel, Picture, ValueScale

_METADATA, _NO_DATA = 42112, 42113
_BAND_ROLES = "scale", "offset", "unittype", "description"
_STALE_PREFIXES = "STATISTICS_", "OVR_RESAMPLING"


def apply_metadata(picture: Picture, page: TiffPage) -> Picture:
    if tags := {code: page.tags.valueof(code) for code in geo.TAG_TYPES if code in page.tags}:
        picture = picture.add_native(Feature.GEOREFERENCING, tags)
    if text := page.tags.valueof(_NO_DATA):
        no_data, dtype = float(text.replace(",", ".")), picture.data.dtype
        with np.errstate(over="ignore"):  # GDAL compares in the band's precision
            picture = replace(
                picture, no_data=float(dtype.type(no_data)) if dtype.kind == "f" else no_data
            )
    if _METADATA not in page.tags:
        return picture
    bands: list[dict[str, str]] = [{} for _ in range(page.samplesperpixel)]
    other_items = []
    for item in ElementTree.fromstring(page.tags.valueof(_METADATA)):
        if item.get("role") in _BAND_ROLES and int(item.get("sample", 0)) < len(bands):
            # GDAL escapes the text before it serializes it.
            bands[int(item.get("sample", 0))][item.attrib["role"]] = unescape(item.text or "")
        elif item.get("domain") != "IMAGE_STRUCTURE" and not item.get("name", "").startswith(
            _STALE_PREFIXES
        ):
            other_items.append(item)
    scales = tuple(
        ValueScale(
            float(band.get("scale", 1)), float(band.get("offset", 0)), band.get("unittype", "")
        )
        for band in bands
    )
    channels = tuple(Channel(band.get("description", "")) for band in bands)
    return replace(
        picture.add_native(Feature.GDAL, other_items),
        value_scales=scales if set(scales) != {ValueScale()} else (),
        channels=channels if set(channels) != {Channel()} else (),
    )


def build_geo_tags(picture: Picture) -> list[tuple[Any, ...]]:
    """Return georeferencing and the no-data value, as `extratags` for tifffile."""
    tags: list[tuple[Any, ...]] = [
        (code, "s", 0, value.encode(), True)
        if isinstance(value, str)
        else (code, geo.TAG_TYPES[code], np.size(value), np.ravel(value).tolist(), True)
        for code, value in geo.scale_tags(picture).items()
    ]
    return tags + build_no_data_tags(picture)


def build_no_data_tags(picture: Picture) -> list[tuple[Any, ...]]:
    return [] if picture.no_data is None else [(_NO_DATA, "s", 0, f"{picture.no_data:.17g}", True)]


def build_metadata_tags(picture: Picture) -> list[tuple[Any, ...]]:
    root = ElementTree.Element("GDALMetadata")
    root.extend(picture.native.get(Feature.GDAL, ()))
    entries = [(band, "description", one.name) for band, one in enumerate(picture.channels)]
    for band, scale in enumerate(picture.value_scales):
        entries += [(band, "scale", repr(scale.slope)), (band, "offset", repr(scale.intercept))]
        entries.append((band, "unittype", scale.unit))
    for band, role, text in entries:
        if text:
            item = ElementTree.SubElement(
                root, "Item", name=role.upper(), sample=str(band), role=role
            )
            item.text = escape(text)
    return (
        [(_METADATA, "s", 0, ElementTree.tostring(root, "unicode").encode(), True)]
        if len(root)
        else []
    )
