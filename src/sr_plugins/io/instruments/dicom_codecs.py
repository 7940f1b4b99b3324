"""A pydicom decoder plugin over imagecodecs, for the JPEG variants that Pillow lacks."""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

_DECODERS: dict[str, Any] = {
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    uid.JPEGLossless: imagecodecs.jpeg8_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_decode,
    uid.JPEG2000: imagecodecs.jpeg2k_decode,
    uid.HTJ2KLossless: imagecodecs.jpeg2k_decode,
    uid.HTJ2KLosslessRPCL: imagecodecs.jpeg2k_decode,
    uid.HTJ2K: imagecodecs.jpeg2k_decode,
}


def is_available(transfer_syntax: str) -> bool:
    return transfer_syntax in _DECODERS


def decode_frame(encoded: bytes, runner: Any) -> bytes:
    decode, options = _DECODERS[runner.transfer_syntax], {}
    if decode is imagecodecs.jpeg8_decode and runner.samples_per_pixel == 3:
        options = {"colorspace": "RGB", "outcolorspace": "RGB"}  # pydicom converts YCbCr
    frame = decode(encoded, **options)
    if frame.shape[:2] != (runner.rows, runner.columns) and frame.ndim == 3:
        frame = frame.transpose(1, 2, 0)
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
        runner.set_option("photometric_interpretation", "RGB")
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * frame.itemsize)
    return bytes(frame.tobytes())


def register_plugin() -> None:
    for transfer_syntax in _DECODERS:
        get_decoder(transfer_syntax).add_plugin("sr-plugins", (__name__, "decode_frame"))
