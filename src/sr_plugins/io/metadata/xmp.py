"""XMP packets: the input's properties that stay true of a result, and the result's record."""

import re
from collections.abc import Callable, Iterator
from html import escape, unescape
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from sr_plugins.core.record import Record
from sr_plugins.io.features import Feature
from sr_plugins.io.picture import Picture

GPS_PATTERN = r"(?i)gps|latitude|longitude|longtitude|altitude"  # DJI writes "Longtitude"

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_RECORD_NAMESPACE = "urn:sr-plugins:1"
_EMPTY_PACKET = (
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF}"/></x:xmpmeta>'.encode()
)
# These describe the input's pixel grid, or data that followed the image in its file.
_STALE_NAMESPACES = re.compile(
    r"urn:sr-plugins|camera-raw-settings|hdr-?gain-?map|xmp/note|schemas/regions|photo/1\.2"
    r"|google\.com/photos/[^/]+/(?!panorama)",
    re.IGNORECASE,
)
_STALE_NAMES = re.compile(
    r"Orientation|Image(Width|Length|Height)|Pixel[XY]Dimension|(FocalPlane)?([XY]Resolution"
    r"|ResolutionUnit)|Subject(Area|Location)|Thumbnails|BitsPerSample|SamplesPerPixel|Compression"
    r"|PhotometricInterpretation|PlanarConfiguration|YCbCr.*|NativeDigest|format|InstanceID"
    r"|ImageRegion|Calibrated(FocalLength|OpticalCenter[XY])|DewarpData"
)
_PANORAMA_SIZES = re.compile(r"(?:CroppedArea|FullPano).*?(?:(Width|Left)|Height|Top)Pixels")
_MAX_DEPTH = 64


def find_orientation(packet: bytes | None) -> int | None:
    match = re.search(rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*(\d)""", packet or b"")
    return int(match[1]) if match else None


def find_record(packet: bytes | None) -> Record | None:
    match = re.search(rb"<sr:Record>([^<]*)</sr:Record>", packet or b"")
    return Record.from_json(unescape(match[1].decode("latin-1"))) if match else None


def remove_stale_properties(packet: bytes | None) -> bytes:
    """Return the rest of the packet; empty if it is malformed or no property is left."""
    if not packet:
        return b""
    return _remove_properties(
        packet,
        lambda node: (
            _STALE_NAMESPACES.search(node.namespaceURI or "")
            or _STALE_NAMES.fullmatch(node.localName)
        ),
    )


def remove_gps(packet: bytes) -> bytes:
    return _remove_properties(packet, lambda node: re.search(GPS_PATTERN, node.localName))


def encode_packet(picture: Picture) -> bytes:
    """Return the packet of a result; empty if it has neither properties nor a record."""
    source = picture.native.get(Feature.XMP)
    if not source and not picture.record:
        return b""
    document = minidom.parseString(source or _EMPTY_PACKET)
    for _, node in _iterate_properties(document):
        text = node.firstChild
        if (match := _PANORAMA_SIZES.fullmatch(node.localName)) and text and text.data.isdigit():
            size = str(round(int(text.data) * picture.get_zoom("X" if match[1] else "Y")))
            text.data = node.nodeValue = size
    if picture.record:
        record = escape(picture.record.to_json(), quote=False)
        description: Any = minidom.parseString(
            f'<rdf:Description xmlns:rdf="{_RDF}" rdf:about="" xmlns:sr="{_RECORD_NAMESPACE}">'
            f"<sr:Record>{record}</sr:Record></rdf:Description>"
        )
        document.getElementsByTagNameNS(_RDF, "RDF")[0].appendChild(description.childNodes[0])
    return _serialize(document)


def _remove_properties(packet: bytes, should_remove: Callable[[Any], object]) -> bytes:
    try:
        document = minidom.parseString(packet[packet.find(b"<") : packet.rfind(b">") + 1])
        for parent, node in list(_iterate_properties(document)):
            if not should_remove(node):
                continue
            if node.nodeType == node.ATTRIBUTE_NODE:
                parent.removeAttributeNode(node)
            else:
                parent.removeChild(node)
    except ExpatError, RecursionError, LookupError, ValueError:
        return b""
    roots = document.getElementsByTagNameNS(_RDF, "RDF")
    return _serialize(document) if roots and list(_iterate_properties(roots[0])) else b""


def _iterate_properties(parent: Any, depth: int = 0) -> Iterator[tuple[Any, Any]]:
    """Yield (parent, node) for each element and attribute that is not RDF or XML syntax."""
    if depth > _MAX_DEPTH:
        raise RecursionError
    elements = [node for node in parent.childNodes if node.nodeType == node.ELEMENT_NODE]
    for node in (*(parent.attributes.values() if parent.attributes else ()), *elements):
        if not (node.namespaceURI or "").startswith("http://www.w3.org/"):
            yield parent, node
    for element in elements:
        yield from _iterate_properties(element, depth + 1)


def _serialize(document: Any) -> bytes:
    return bytes(document.documentElement.toxml().encode())
