"""Metadata that several formats embed: EXIF, XMP, color spaces, georeferencing, OME-XML."""
