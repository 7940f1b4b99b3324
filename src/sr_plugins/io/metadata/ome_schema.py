"""Removing from an OME-XML document what the 2016-06 schema does not allow."""

import re
import threading
from functools import cache
from importlib.metadata import distribution
from typing import Any

from lxml import etree

_MAX_PASSES = 32  # the validator reports one unexpected child for each parent
_ESSENTIAL_TAGS = "OME", "Image", "Pixels", "Channel", "TiffData", "MetadataOnly"
_lock = threading.Lock()  # a schema has one error log


def repair_document(text: str) -> tuple[str | None, list[str]]:
    """Return a valid document, or None if there is none, and the names of what was removed."""
    root = etree.fromstring(text.encode(), etree.XMLParser(huge_tree=True, resolve_entities=False))
    _remove_dangling_references(root)  # to regions and to other files' images, which is expected
    removed: list[str] = []
    for _ in range(_MAX_PASSES):
        with _lock:
            schema = _load_schema()
            if schema.validate(root):
                repaired = etree.tostring(root, encoding="UTF-8", xml_declaration=True).decode()
                return repaired, list(dict.fromkeys(removed))
            errors = [(error.path, error.message) for error in schema.error_log]
        # All paths are resolved first, since a removal changes the later ones.
        tree = root.getroottree()
        elements = {tree.getpath(element): element for element in root.iter()}
        for path, message in errors:
            if path in elements:
                removed += _repair_element(elements[path], message)
        removed += _remove_dangling_references(root)
    return None, []


def _remove_dangling_references(root: Any) -> list[str]:
    """Remove the references to identifiers that no element has, and return their tags."""

    def is_reference(element: Any) -> bool:
        return str(element.tag).endswith(("Ref", "Settings")) and "ID" in element.attrib

    identifiers = {one.get("ID") for one in root.iter() if not is_reference(one)}
    dangling = [
        one for one in root.iter() if is_reference(one) and one.get("ID") not in identifiers
    ]
    for element in dangling:
        element.getparent().remove(element)
    return [etree.QName(element).localname for element in dangling]


def _repair_element(element: Any, message: str) -> list[str]:
    tag, match = etree.QName(element).localname, re.search(r"', attribute '([^']+)'", message)
    if re.search("No precomputed value|Not all fields", message):  # follows from another error
        return []
    prefix = re.search(r"\|\((\w+):\\S\+\)", message)  # in the pattern of an identifier
    if match and match[1] == "ID":
        if prefix:  # its references get the same new value
            element.set("ID", f"{prefix[1]}:_{''.join(element.get('ID').split())}")
    elif match:
        element.attrib.pop(match[1], None)
        return [f"{tag}/@{match[1]}"]
    elif tag not in _ESSENTIAL_TAGS and element.getparent() is not None:
        element.getparent().remove(element)
        return [tag]
    return []


@cache
def _load_schema() -> Any:
    """Read ome-types' copy, without the second that importing that package takes."""
    tree = etree.parse(str(distribution("ome-types").locate_file("ome_types/ome-2016-06.xsd")))
    etree.strip_elements(tree, "{*}import")  # of an unused schema, by URL
    return etree.XMLSchema(tree)
