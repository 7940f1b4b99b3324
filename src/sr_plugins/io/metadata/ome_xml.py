"""OME-XML, for OME-TIFF and for bioformats2raw's OME-Zarr. Elements have no namespace in memory."""

import logging
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import product
from typing import Any
from uuid import uuid4
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from PIL.ExifTags import Base

from sr_plugins._version import __version__
from sr_plugins.core.axes import Step
from sr_plugins.io import units
from sr_plugins.io.features import Feature
from sr_plugins.io.picture import NAMED_STACK_AXES, Channel, Picture

PIXEL_TYPES = {
    **{name: name for name in ("uint8", "uint16", "uint32", "int8", "int16", "int32")},
    **{"float32": "float", "float64": "double"},
}
_SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_OME_NAMESPACE = re.compile(r"\{https?://www\.openmicroscopy\.org/(?:XML)?[Ss]chemas/[^}]*\}")
_OLDEST_COMPATIBLE_YEAR = 2013  # earlier schemas structure instruments and plates differently
_ROOT_ORDER = (
    "Rights", "Project", "Dataset", "Folder", "Experiment", "Plate", "Screen", "Experimenter",
    "ExperimenterGroup", "Instrument",
)  # fmt: skip
_STEP_ATTRIBUTES = {
    "X": "PhysicalSizeX", "Y": "PhysicalSizeY", "Z": "PhysicalSizeZ", "T": "TimeIncrement"
}  # fmt: skip
_MODULO = "openmicroscopy.org/omero/dimension/modulo"
_RECORD = "sr-plugins"
_STALE_ANNOTATIONS = _MODULO, _RECORD, "openmicroscopy.org/PyramidResolution"
_MODULO_LETTERS = {name: letter for letter, name in NAMED_STACK_AXES.items()} | {"other": "Q"}
_INVALID_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """An input's document, and the image in it that a picture came from."""

    root: Element
    image: Element

    @property
    def modulo_axes(self) -> dict[str, Element]:
        """The `ModuloAlong` elements of the image, by the letter of the axis that each adds."""
        references = {one.get("ID") for one in self.image.findall("AnnotationRef")}
        return {
            _MODULO_LETTERS.get(element.get("Type", ""), "Q"): element
            for annotation in self.root.iterfind(f"StructuredAnnotations/*[@Namespace='{_MODULO}']")
            if annotation.get("ID") in references
            for element in annotation.iter()
            if element.tag.startswith("ModuloAlong")
        }


def parse_document(text: str | bytes) -> Element:
    """Parse OME-XML of any version, keeping what is valid in the current schema."""
    root = ElementTree.fromstring(text)
    year = re.search(r"/(\d{4})-\d\d\}", root.tag)
    for element in root.iter():
        element.tag = _OME_NAMESPACE.sub("", element.tag)
    if not year or int(year[1]) < _OLDEST_COMPATIBLE_YEAR:
        kept = "Image", "Pixels", "Channel", "TiffData", "UUID", "Plane", "BinaryOnly"
        for element in list(root.iter()):
            element[:] = [child for child in element if child.tag in kept]
    return root


def serialize_document(root: Element) -> str:
    root.attrib = {"xmlns": _SCHEMA, **root.attrib}
    text = ElementTree.tostring(root, "unicode")
    return '<?xml version="1.0" encoding="UTF-8"?>' + _INVALID_CHARACTERS.sub("", text)


def apply_metadata(picture: Picture, source: Source) -> Picture:
    """Return the picture with the name, calibration, channels and bit depth of `source`."""
    pixels = source.image.findall("Pixels")[0]
    steps = units.create_steps(
        **{
            letter: (pixels.get(name), pixels.get(f"{name}Unit", "s" if letter == "T" else "µm"))
            for letter, name in _STEP_ATTRIBUTES.items()
        }
    )
    planes = pixels.iterfind("Plane")
    first_plane = next(
        (p for p in planes if not any(int(p.get(f"The{a}", 0)) for a in "ZCT")), None
    )
    for letter in steps.keys() & {*"ZYX"}:
        for element, name in (
            (source.image.find("StageLabel"), letter),
            (first_plane, f"Position{letter}"),
        ):
            if element is not None and name in element.attrib:
                unit = units.parse_unit(element.get(f"{name}Unit", ""))
                origin = units.convert_value(float(element.attrib[name]), unit, steps[letter].unit)
                steps[letter] = replace(steps[letter], origin=origin or steps[letter].origin)
    for letter, axis in source.modulo_axes.items():
        if "Start" in axis.attrib and "Unit" in axis.attrib:
            unit = units.parse_unit(axis.attrib["Unit"])
            steps[letter] = Step(float(axis.get("Step", 1)), unit, float(axis.attrib["Start"]))
    channels = tuple(map(_parse_channel, pixels.findall("Channel")))
    bits, dtype = int(pixels.get("SignificantBits", 0)), picture.data.dtype
    picture = replace(
        picture,
        name=source.image.get("Name", ""),
        steps=steps,
        channels=channels if len(channels) == picture.get_length("C") else (),
        bits=bits if dtype.kind == "u" and 0 < bits < 8 * dtype.itemsize else picture.bits,
    ).add_native(Feature.OME, source)
    picture = picture.update_storage(nominal_resolution=False)
    return picture.add_omitted("OME regions") if source.root.findall("ROI") else picture


def _parse_channel(element: Element) -> Channel:
    rgba = element.get("Color")  # a signed 32-bit integer
    return Channel(element.get("Name", ""), f"{int(rgba) % 2**32:08X}"[:6] if rgba else "")


def arrange_axes(picture: Picture) -> Picture | None:
    """Order the axes as OME stores them: each modulo axis after its host, then Y, X and S."""
    if picture.storage.rgb_inferred and picture.alpha:
        picture = picture.convert_samples_to_channels()
    modulo_letters = [*NAMED_STACK_AXES, *_get_source_modulo_axes(picture)]
    named = picture.restrict_letters("TZCYXS" + "".join(modulo_letters))
    if named is None or named.axes.count("Q") > 1 or (hosts := _assign_hosts(named)) is None:
        return None
    order = "".join(host + hosts.get(host, "") for host in _get_dimension_order(named))
    return named.move_axes_last(f"{order}YXS")


def _get_source_modulo_axes(picture: Picture) -> dict[str, Element]:
    source = picture.native.get(Feature.OME)
    return source.modulo_axes if source and not picture.storage.relabeled else {}


def _assign_hosts(picture: Picture) -> dict[str, str] | None:
    """Return the modulo axis that each of T, Z and C carries; None if there are too many."""
    letters = [letter for letter in "HEAPRQ" if letter in picture.axes]
    source_axes = _get_source_modulo_axes(picture)
    hosts = {source_axes[letter].tag[-1]: letter for letter in letters if letter in source_axes}
    unused = [host for host in "TZC" if host not in hosts]
    unassigned = [letter for letter in letters if letter not in hosts.values()]
    if len(unassigned) > len(unused):
        return None
    return hosts | dict(zip(unused, unassigned, strict=False))


def _get_dimension_order(picture: Picture) -> str:
    """Return T, Z and C in the picture's order, outermost first."""
    hosts = _assign_hosts(picture) or {}
    indices = {a: picture.axes.find(a if a in picture.axes else hosts.get(a, a)) for a in "TCZ"}
    return "".join(sorted(indices, key=indices.__getitem__))


def build_document(pictures: Sequence[Picture], file_name: str, *, has_tiff_data: bool) -> str:
    """Describe pictures that `arrange_axes` ordered, with the input's other valid metadata."""
    document = _build_unvalidated_document(pictures, has_tiff_data)
    if not any(picture.native.get(Feature.OME) for picture in pictures):
        return document
    from sr_plugins.io.metadata.ome_schema import repair_document

    repaired, removed = repair_document(document)
    if repaired is None or removed:
        names = ", ".join(removed) or "all but the axes, sizes and channels"
        _logger.warning("%s: Not kept of the input's invalid OME-XML: %s.", file_name, names)
    bare_pictures = [picture.add_native(Feature.OME, None) for picture in pictures]
    return repaired or _build_unvalidated_document(bare_pictures, has_tiff_data)


def _build_unvalidated_document(pictures: Sequence[Picture], has_tiff_data: bool) -> str:
    sources: list[Any] = [picture.native.get(Feature.OME) for picture in pictures]
    is_one_document = all(source and source.root is sources[0].root for source in sources)
    if not is_one_document or len({id(source.image) for source in sources}) < len(sources):
        pictures = [one.add_native(Feature.OME, None) for one in pictures]
    source_root = sources[0].root if pictures[0].native[Feature.OME] else Element("OME")
    root = Element("OME", UUID=f"urn:uuid:{uuid4()}", Creator=f"sr-plugins {__version__}")
    root.extend(deepcopy(one) for tag in _ROOT_ORDER for one in source_root.findall(tag))
    annotations = Element("StructuredAnnotations")
    for annotation in source_root.iterfind("StructuredAnnotations/*"):
        if annotation.get("Namespace") not in _STALE_ANNOTATIONS:
            annotations.append(deepcopy(annotation))
    first_ifd = 0
    for index, picture in enumerate(pictures):
        storage = Element("MetadataOnly")
        if has_tiff_data:
            storage = Element("TiffData", IFD=str(first_ifd), PlaneCount=str(picture.plane_count))
        root.append(_build_image(picture, index, storage, annotations))
        first_ifd += picture.plane_count
    if len(annotations):
        root.append(annotations)
    return serialize_document(root)


def _build_image(picture: Picture, index: int, storage: Element, annotations: Element) -> Element:
    source: Source | None = picture.native[Feature.OME]
    image = Element("Image", {"ID": f"Image:{index}", **(source.image.attrib if source else {})})
    if picture.name:
        image.set("Name", picture.name)
    hosts = _assign_hosts(picture) or {}
    pixels = _build_pixels(picture, index, hosts, storage)
    image.extend(
        [pixels if c.tag == "Pixels" else deepcopy(c) for c in source.image] if source else [pixels]
    )

    description = picture.native.get(Feature.EXIF, {}).get(Base.ImageDescription)
    if description and not source:
        image.insert(0, Element("Description"))
        image[0].text = str(description)

    def add_annotation(tag: str, namespace: str) -> Element:
        identifier = f"Annotation:{_RECORD}:{tag}:{index}"
        if not image.findall(f"AnnotationRef[@ID='{identifier}']"):
            SubElement(image, "AnnotationRef", ID=identifier)
        return SubElement(SubElement(annotations, tag, ID=identifier, Namespace=namespace), "Value")

    if hosts:
        modulo = SubElement(add_annotation("XMLAnnotation", _MODULO), "Modulo")
        modulo.set("namespace", "http://www.openmicroscopy.org/Schemas/Additions/2011-09")
        modulo.extend(
            _build_modulo_axis(picture, host, hosts[host]) for host in "ZTC" if host in hosts
        )
    if record := picture.record:
        entries = add_annotation("MapAnnotation", _RECORD)
        for key in ("model", "digest", "version", "call"):
            if value := getattr(record, key):
                SubElement(entries, "M", K=key).text = value
    return image


def _build_modulo_axis(picture: Picture, host: str, letter: str) -> Element:
    if (element := _get_source_modulo_axes(picture).get(letter)) is not None:
        return deepcopy(element)
    step = picture.steps.get(letter, Step(1))
    end = step.origin + step.size * (picture.get_length(letter) - 1)
    attributes = {"Type": NAMED_STACK_AXES[letter], "Unit": units.get_symbol(step.unit, letter)}
    attributes |= {"Start": str(step.origin), "Step": str(step.size), "End": str(end)}
    return Element(f"ModuloAlong{host}", _format_attributes(attributes))


def _build_pixels(picture: Picture, index: int, hosts: dict[str, str], storage: Element) -> Element:
    sizes = {a: picture.get_length(a) * picture.get_length(hosts.get(a, "-")) for a in "ZCT"}
    sample_count = picture.get_length("S")
    attributes: dict[str, Any] = {
        "ID": f"Pixels:{index}",
        "DimensionOrder": "XY" + _get_dimension_order(picture)[::-1],
        "Type": PIXEL_TYPES[picture.data.dtype.name],
        "SignificantBits": picture.bits,
        "Interleaved": "true" if sample_count > 1 else None,
        **{f"Size{letter}": picture.get_length(letter) for letter in "XY"},
        **{f"Size{letter}": size for letter, size in sizes.items()},
        "SizeC": sizes["C"] * sample_count,
    }
    steps = picture.measured_steps
    for letter, name in _STEP_ATTRIBUTES.items():
        # A size without a unit would be read as micrometers.
        if letter in steps and (symbol := units.get_symbol(steps[letter].unit, letter)):
            attributes |= {name: steps[letter].size, f"{name}Unit": symbol}
    pixels = Element("Pixels", _format_attributes(attributes))
    source = picture.native[Feature.OME]
    source_pixels = source.image.find("Pixels") if source else Element("Pixels")
    has_same_planes = not picture.storage.relabeled and all(
        source_pixels.get(f"Size{letter}") == pixels.get(f"Size{letter}") for letter in "ZCT"
    )
    channels = deepcopy(source_pixels.findall("Channel"))
    if len(channels) != sizes["C"] or not (has_same_planes or picture.channels):
        described = picture.channels if len(picture.channels) == picture.get_length("C") else ()
        repeat_count = sizes["C"] // picture.get_length("C")
        channels = [_build_channel(one) for one in described for _ in range(repeat_count)]
        channels = channels or [Element("Channel") for _ in range(sizes["C"])]
    for number, channel in enumerate(channels):
        channel.attrib |= {"ID": f"Channel:{index}:{number}", "SamplesPerPixel": str(sample_count)}
    planes = deepcopy(source_pixels.findall("Plane")) if has_same_planes else []
    if picture.get_zoom("Z") != 1 and not picture.storage.relabeled and "Z" not in hosts:
        planes = _resample_planes(source_pixels.findall("Plane"), sizes["Z"], picture.get_zoom("Z"))
    pixels.extend([*channels, storage, *(planes or _build_planes(picture, sizes))])
    return pixels


def _build_channel(channel: Channel) -> Element:
    attributes: dict[str, Any] = {"Name": channel.name or None}
    if re.fullmatch(r"[\dA-Fa-f]{6}", channel.colour):
        attributes["Color"] = int.from_bytes(bytes.fromhex(f"{channel.colour}FF"), signed=True)
    return Element("Channel", _format_attributes(attributes))


def _resample_planes(planes: list[Element], depth: int, zoom: float) -> list[Element]:
    """Give each new plane the nearest one's attributes, with its Z position interpolated."""
    stacks: dict[tuple[Any, ...], dict[int, Element]] = {}
    for plane in planes:
        stacks.setdefault((plane.get("TheT"), plane.get("TheC")), {})[int(plane.get("TheZ", 0))] = (
            plane
        )
    results = []
    for stack, z in product(stacks.values(), range(depth)):
        source_z = (z + 0.5) / zoom - 0.5
        if (nearest := stack.get(index := round(source_z))) is None:
            continue
        results.append(plane := deepcopy(nearest))
        plane.set("TheZ", str(z))
        other_index = index + (1 if source_z > index else -1)
        other_index = other_index if other_index in stack else 2 * index - other_index
        if (text := plane.attrib.pop("PositionZ", None)) and other_index in stack:
            slope = (float(stack[other_index].get("PositionZ", text)) - float(text)) / (
                other_index - index
            )
            plane.set("PositionZ", str(float(text) + slope * (source_z - index)))
    return results


def _build_planes(picture: Picture, sizes: dict[str, int]) -> list[Element]:
    """Return planes with positions, if the input had an origin."""
    steps = {
        letter: step
        for letter, step in picture.measured_steps.items()
        if letter in "ZYX" and units.get_symbol(step.unit, letter)
    }
    source_steps = [step.scale_by(1 / picture.get_zoom(a)) for a, step in steps.items()]
    if all(abs(step.origin) < 1e-9 * step.size for step in source_steps):
        return []
    planes = []
    for t, c, z in np.ndindex(*(sizes[letter] for letter in "TCZ")):
        attributes: dict[str, Any] = {"TheZ": z, "TheT": t, "TheC": c}
        for letter, step in steps.items():
            z_index = z * picture.get_length("Z") // sizes["Z"] if letter == "Z" else 0
            attributes[f"Position{letter}"] = step.origin + z_index * step.size
            attributes[f"Position{letter}Unit"] = units.get_symbol(step.unit, letter)
        planes.append(Element("Plane", _format_attributes(attributes)))
    return planes


def _format_attributes(attributes: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in attributes.items() if value is not None}
