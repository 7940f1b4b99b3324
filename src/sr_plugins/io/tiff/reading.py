"""Interpreting a TIFF's tags: its axes, its colors and the meaning of its values."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL.ExifTags import Base
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from sr_plugins.core.axes import Step
from sr_plugins.core.values import round_to_dtype
from sr_plugins.errors import InputError
from sr_plugins.io import acquisition, limits, units
from sr_plugins.io.arrays import as_computable
from sr_plugins.io.features import Feature
from sr_plugins.io.metadata import exif, geo, ome_xml, xmp
from sr_plugins.io.picture import Picture, Storage
from sr_plugins.io.tiff import damage, gdal, imagej, sub_ifds, vendors
from sr_plugins.io.tiff.series import Contents, load_pixels, open_contents
from sr_plugins.io.tiff.writing import read_xmp

_RESOLUTION_UNITS = {1: "", 2: "inch", 3: "centimeter", 4: "millimeter", 5: "micrometer"}
_COLORS: dict[int, Any] = {
    PHOTOMETRIC.MINISWHITE: "",
    PHOTOMETRIC.MINISBLACK: "",
    PHOTOMETRIC.PALETTE: "",
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.SEPARATED: "cmyk",
}
_DECODED_TO_RGB = COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.JPEG_LOSSY


def read(path: Path) -> list[Picture]:
    with open_contents(path) as contents, damage.raise_on_data_loss():
        lazy = sum(series.nbytes for series in contents.images) > limits.LARGE_INPUT
        pictures = [_read_image(path, contents, n, lazy) for n in range(len(contents.images))]
    if contents.incomplete_counts:
        acquisition.report_incomplete(path, *contents.incomplete_counts)
    return pictures


def _read_image(path: Path, contents: Contents, index: int, lazy: bool) -> Picture:
    file, series = contents.file, contents.images[index]
    page = series.keyframe
    picture = Picture(
        load_pixels(path, contents, index, lazy=lazy),
        series.axes,
        _get_color(page) if "S" in series.axes else "",
        steps=_read_resolution(page),
        icc=page.iccprofile,
        inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
        omitted=contents.omitted,
        storage=Storage(page.compression != COMPRESSION.NONE, pyramidal=series.is_pyramidal),
    )
    if index < len(contents.masks) and contents.masks[index].shape == picture.geometry.plane_shape:
        mask = load_pixels(path, contents, len(contents.images) + index, lazy=lazy)
        picture = replace(picture, mask=mask)
    picture = geo.apply_world_file(gdal.apply_metadata(picture, page), path)
    tags = sub_ifds.read_tags(page)
    if not file.flags <= {"uniform", "geotiff", "gdal"}:  # a vendor's description would be stale
        tags.pop(Base.ImageDescription, None)
    packet = read_xmp(page)
    picture = exif.apply_tags(picture, tags, packet, orient=False)
    picture = _apply_alpha(picture, page)
    picture = vendors.apply_metadata(picture, file, series)
    if series.kind == "imagej":
        picture = imagej.apply_metadata(picture, file.imagej_metadata or {})
    picture = _apply_bit_depth(_apply_palette(picture, file, page), page)
    if contents.ome_root is not None:
        picture = _apply_ome(picture, contents, index)
    elif series.kind == "shaped" and '"axes"' not in (page.shaped_description or ""):
        picture = _interpret_bare_array(picture, series)
    if series.kind == "shaped" and file.shaped_metadata:
        keys = sorted(file.shaped_metadata[0].keys() - {"shape", "axes", "truncated"})
        picture = picture.add_omitted(*(f"the description's {key!r}" for key in keys))
    if Feature.GEOREFERENCING in picture.native:
        # GIS programs ignore the orientation, and coordinates refer to stored pixels.
        return picture
    return exif.apply_orientation(
        picture, page.tags.valueof(Base.Orientation) or xmp.find_orientation(packet)
    )


def _get_color(page: TiffPage) -> Any:
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression in _DECODED_TO_RGB:
        return "rgb"
    if page.photometric not in _COLORS:
        name = getattr(page.photometric, "name", page.photometric)
        raise InputError(f"Its colors are stored as {name}. Save it as RGB or gray first.")
    return _COLORS[page.photometric]


def _read_resolution(page: TiffPage) -> dict[str, Step]:
    unit = _RESOLUTION_UNITS.get(page.resolutionunit, "")
    is_unset = page.resolution == (1, 1) and unit in ("", "inch")
    return {} if is_unset else units.create_steps_from_density(*page.resolution, unit)


def _apply_ome(picture: Picture, contents: Contents, index: int) -> Picture:
    assert contents.ome_root is not None
    images = contents.ome_root.findall("Image")
    if contents.images[index].kind == "ome" and len(images) == len(contents.images):
        return ome_xml.apply_metadata(picture, ome_xml.Source(contents.ome_root, images[index]))
    # The XML does not map onto the pages. Only a pixel size that all its images share applies.
    sources = (ome_xml.Source(contents.ome_root, image) for image in images)
    steps = [ome_xml.apply_metadata(picture, source).steps for source in sources]
    shared = [{a: replace(one[a], origin=0) for a in "YX" if a in one} for one in steps]
    is_shared = shared and all(one == shared[0] for one in shared)
    return replace(picture, steps=shared[0] if is_shared else {}).add_omitted(Feature.OME)


def _interpret_bare_array(picture: Picture, series: TiffPageSeries) -> Picture:
    """Undo tifffile's guess for an array without axes: it tags any axis of 3 or 4 as RGB."""
    if "S" not in picture.axes:
        is_bare = len(picture.axes) > 2 and not picture.steps and not picture.native
        return replace(picture, axes="") if is_bare else picture
    if series.keyframe.photometric != PHOTOMETRIC.RGB or Feature.GEOREFERENCING in picture.native:
        return picture
    if picture.icc or EXTRASAMPLE.ASSOCALPHA in series.keyframe.extrasamples:
        return picture
    if picture.axes.endswith("SYX"):
        return picture.convert_samples_to_channels()
    return picture.update_storage(rgb_inferred=picture.get_length("S") == 3 + picture.alpha)


def _apply_alpha(picture: Picture, page: TiffPage) -> Picture:
    """Find the alpha sample, and convert premultiplied color to straight color."""
    kinds = page.extrasamples
    offset = next((n - len(kinds) for n, kind in enumerate(kinds) if kind), None)
    if offset is None or "S" not in picture.axes:
        return picture
    picture = replace(picture, alpha=True, alpha_index=offset)
    if kinds[offset] != EXTRASAMPLE.ASSOCALPHA:
        return picture
    picture = picture.move_axes_last("YXS")
    data, color_count = as_computable(picture.data), picture.get_length("S") - len(kinds)
    opaque = 1 if data.dtype.kind == "f" else np.iinfo(data.dtype).max
    alpha = data[..., offset][..., None]
    color = data[..., :color_count] * (np.float32(opaque) / np.where(alpha > 0, alpha, opaque))
    samples = [round_to_dtype(color, data.dtype), data[..., color_count:]]
    return replace(picture, data=np.concatenate(samples, -1))


def _apply_palette(picture: Picture, file: TiffFile, page: TiffPage) -> Picture:
    """Look up indexed color. A scientific format's palette is only for display."""
    colormap = page.colormap
    if colormap is None or page.is_sem:  # Zeiss's is gray, apart from annotation colors
        return picture
    table = (colormap.T >> 8 if colormap.max() > 255 else colormap.T).astype(np.uint8)
    if file.is_imagej or file.is_ome or file.is_lsm:
        picture = picture.add_native(Feature.PALETTE, colormap)
        return replace(picture, inverted=picture.inverted or imagej.is_inverting(table.T))
    if page.photometric != PHOTOMETRIC.PALETTE:
        return picture
    if "S" in picture.axes:
        raise InputError("It has both a palette and transparency. Save it as RGBA first.")
    indices = as_computable(picture.data).astype(np.uint16)
    if picture.no_data is not None:  # it is an index, whose color valid pixels may share
        if picture.plane_count > 1:
            raise InputError("It is a stack with a palette and a no-data index. Split its pages.")
        is_valid = indices != picture.no_data
        mask = is_valid if picture.mask is None else is_valid & (as_computable(picture.mask) != 0)
        picture = replace(picture, no_data=None, mask=mask)
    if picture.axes == "YX" and picture.data.dtype == np.uint8:
        palette = np.pad(table.T * np.uint16(257), ((0, 0), (0, 256 - len(table))))
        picture = replace(picture, indices=picture.data).update_storage(palette=palette)
    if isinstance(indices, np.ndarray):
        data = table.take(indices, 0)
    else:
        chunks = *indices.chunks, (3,)
        data = indices.map_blocks(
            table.take, 0, chunks=chunks, new_axis=indices.ndim, dtype=np.uint8
        )
    if (table == table[:, :1]).all():
        return replace(picture, data=data[..., 0])
    return replace(
        picture, data=data, axes=f"{picture.axes}S", colour="rgb", channels=(), value_scales=()
    )


def _apply_bit_depth(picture: Picture, page: TiffPage) -> Picture:
    """Record the significant bits. Fewer than 8 become 8, since upscaled edges need grays."""
    dtype, bits = picture.data.dtype, page.bitspersample
    if (
        dtype.kind not in "bu"
        or not isinstance(bits, int)
        or page.photometric == PHOTOMETRIC.PALETTE
    ):
        return picture
    if bits == 8 * dtype.itemsize:
        maximum = page.tags.valueof(Base.MaxSampleValue)
        is_bit_limit = (
            isinstance(maximum, int) and 255 < maximum < 2**bits - 1 and not maximum & (maximum + 1)
        )
        return replace(picture, bits=maximum.bit_length()) if is_bit_limit else picture
    is_measurement = picture.no_data is not None or Feature.GEOREFERENCING in picture.native
    if bits > 8 or (is_measurement and bits > 1):
        return replace(picture, bits=bits).update_storage(packed=True)
    data = (as_computable(picture.data) * np.uint16(255) // (2**bits - 1)).astype(np.uint8)
    no_data = picture.no_data and picture.no_data * 255  # only one-bit data has any here
    if picture.inverted:
        data, no_data = ~data, None if no_data is None else 255 - no_data
    return replace(picture, data=data, inverted=False, no_data=no_data)
