"""The kinds of metadata that a picture may have and a format may hold."""

from enum import StrEnum


class Feature(StrEnum):
    """Each value is the name that messages and the docs use."""

    # Fields of `Picture`.
    CALIBRATION = "pixel size"
    CHANNELS = "channel names"
    VALUE_SCALE = "value scale"
    NO_DATA = "no-data value"
    MASK = "mask"
    LABELS = "labels"
    INVERTED = "white-is-zero"
    ICC = "ICC profile"

    # Keys of `Picture.native`.
    COLOR_SPACE = "gamma and chromaticities"
    HDR = "HDR signaling"
    EXIF = "EXIF"
    XMP = "XMP"
    TEXT = "text and comments"
    ANIMATION = "frame times"
    GEOREFERENCING = "georeferencing"
    WORLD_FILE = "world file"
    GDAL = "GDAL metadata"
    PALETTE = "display palette"
    IMAGEJ = "ImageJ metadata"
    OME = "OME-XML"
    ZARR = "zarr attributes"
    NIFTI = "NIfTI header"
    MRC = "MRC header"
    FITS = "FITS header"
