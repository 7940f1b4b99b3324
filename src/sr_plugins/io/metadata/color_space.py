"""Color spaces that are signaled without an ICC profile: PNG's gAMA and cHRM, and CICP."""

import struct
from collections.abc import Mapping

from sr_plugins.io.features import Feature
from sr_plugins.io.picture import Picture

_SRGB_CHROMATICITIES = 0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06  # white, red, green, blue
_SRGB_GAMMA = 2.2
# By their codes in ITU-T H.273; 2 is "unspecified".
_CICP_CHROMATICITIES = {
    1: _SRGB_CHROMATICITIES,
    2: _SRGB_CHROMATICITIES,
    9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    12: (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
_CICP_CURVES: dict[int, str | float] = {
    **dict.fromkeys((2, 13), "srgb"),
    **dict.fromkeys((1, 6, 14, 15), "rec709"),
    **{4: 2.2, 5: 2.8, 8: 1.0},
}


def apply_chunks(picture: Picture, chunks: Mapping[bytes, bytes]) -> Picture:
    """Attach the color chunks of a PNG. Those that no ICC profile can replace count as HDR."""
    if kept := {n: chunks[n] for n in (b"gAMA", b"cHRM", b"sRGB", b"cICP") if n in chunks}:
        picture = picture.add_native(Feature.COLOR_SPACE, kept)
    if b"cICP" in chunks:
        primaries, transfer, _, is_full_range = chunks[b"cICP"]
        if not (primaries in _CICP_CHROMATICITIES and transfer in _CICP_CURVES and is_full_range):
            # cLLI, the brightest pixel, does not survive upscaling.
            return picture.add_native(Feature.HDR, {n: chunks[n] for n in chunks if n == b"mDCV"})
    return picture


def apply_cicp(picture: Picture, primaries: int, transfer: int) -> Picture:
    """Attach the code points of decoded full-range RGB, unless they mean sRGB."""
    is_srgb_like = primaries in (1, 2, 5, 6) and transfer in (1, 2, 6, 13)
    if is_srgb_like or (picture.icc and transfer in _CICP_CURVES):
        return picture
    return apply_chunks(picture, {b"cICP": bytes([primaries, transfer, 0, 1])})


def get_icc_profile(picture: Picture, *, gray_as_rgb: bool = False) -> bytes | None:
    """Return a profile for the picture's color space, or None for sRGB."""
    chunks = picture.native.get(Feature.COLOR_SPACE, {})
    is_gray = not picture.colour
    curve: str | float
    if b"cICP" in chunks:
        chromaticities = _CICP_CHROMATICITIES[chunks[b"cICP"][0]]
        curve = _CICP_CURVES[chunks[b"cICP"][1]]
    elif picture.icc or b"sRGB" in chunks or not chunks:
        return None if is_gray and gray_as_rgb else picture.icc
    else:
        exponent = int.from_bytes(chunks.get(b"gAMA", b"")) / 1e5
        curve = 1 / exponent if exponent and abs(exponent * _SRGB_GAMMA - 1) > 0.01 else "srgb"
        chromaticities = _SRGB_CHROMATICITIES
        if len(chunks.get(b"cHRM", b"")) == 32 and all(n := struct.unpack(">8I", chunks[b"cHRM"])):
            chromaticities = tuple(value / 1e5 for value in n)
    if curve == "srgb" and chromaticities == _SRGB_CHROMATICITIES:
        return None
    from imagecodecs import cms_profile

    options = {"transferfunction" if isinstance(curve, str) else "gamma": curve}
    if is_gray and not gray_as_rgb:
        return cms_profile("gray", whitepoint=chromaticities[:2], **options)  # type: ignore[arg-type]
    white, primaries = chromaticities[:2], chromaticities[2:]
    return cms_profile("rgb", whitepoint=white, primaries=primaries, **options)  # type: ignore[arg-type]
