"""EXIF, XMP, PNG text and color signaling, within and between formats."""

import struct
from io import BytesIO
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms
from PIL.ExifTags import GPS, IFD, Base
from PIL.PngImagePlugin import PngInfo
from upscaling import create_noise, get_error_line, read_picture, upscale_file

from sr_plugins.io import formats

SUFFIXES = "jpg", "png", "webp", "tif", "ome.tif"
COPYRIGHT = "© Zürich 東京"
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" '
    'xmlns:exif="http://ns.adobe.com/exif/1.0/" xmlns:tiff="http://ns.adobe.com/tiff/1.0/" '
    'xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" GPano:FullPanoWidthPixels="18" '
    'exif:GPSLatitude="47,22.5N" tiff:Orientation="6">'
    "<exif:GPSLongitude>8,32.5E</exif:GPSLongitude>"
    "<exif:PixelXDimension>9</exif:PixelXDimension><dc:title>Café</dc:title>"
    "</rdf:Description></rdf:RDF></x:xmpmeta>"
).encode()


@pytest.fixture
def image():
    return Image.fromarray(create_noise((8, 9, 3), "uint8"))


@pytest.fixture
def tagged_jpeg(tmp_path, image):
    tags = Image.Exif()
    tags[Base.Copyright] = COPYRIGHT.encode()
    tags.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = "2020:01:02 03:04:05"
    tags.get_ifd(IFD.GPSInfo)[GPS.GPSLatitude] = 47.0, 22.0, 30.0
    image.save(tmp_path / "a.jpg", exif=tags, xmp=XMP)
    return tmp_path / "a.jpg"


def save_png(path, image, *chunks, **text):
    info = PngInfo()
    for chunk in chunks:
        info.add(*chunk)
    for keyword, value in text.items():
        info.add_text(keyword, value, zip=True)
    image.save(path, pnginfo=info)
    return path


@pytest.mark.parametrize("keep_gps", [False, True])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_gps_is_removed_by_default_and_credits_are_kept(tagged_jpeg, capsys, suffix, keep_gps):
    intermediate = upscale_file(tagged_jpeg, f"b.{suffix}", *["--keep-gps"] * keep_gps)
    assert ("GPS position was removed" in capsys.readouterr().err) != keep_gps
    for path in (intermediate, upscale_file(intermediate, "c.jpg", "--keep-gps")):
        with Image.open(path) as result:
            tags = result.getexif()
            assert bool(tags.get_ifd(IFD.GPSInfo)) == keep_gps
            assert tags.get_ifd(IFD.Exif)[Base.DateTimeOriginal] == "2020:01:02 03:04:05"
        assert COPYRIGHT.encode() in path.read_bytes()
        assert (b"47,22.5N" in path.read_bytes(), b"8,32.5E" in path.read_bytes()) == (
            keep_gps,
        ) * 2


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_xmp_is_kept_without_stale_properties(tagged_jpeg, suffix):
    path = upscale_file(tagged_jpeg, f"b.{suffix}")
    assert read_picture(path).data.shape == (18, 16, 3)
    encoded = path.read_bytes()
    assert "<dc:title>Café</dc:title>".encode() in encoded
    assert b'FullPanoWidthPixels="36"' in encoded
    assert b"Orientation" not in encoded
    assert b"PixelXDimension" not in encoded


def test_png_text_is_kept_or_reported(tmp_path, image, capsys):
    source = save_png(tmp_path / "a.png", image, Copyright=COPYRIGHT, Title="Zürich")
    with Image.open(upscale_file(source)) as result:
        assert (result.text["Copyright"], result.text["Title"]) == (COPYRIGHT, "Zürich")
    assert COPYRIGHT.encode() in upscale_file(source, "b.jpg").read_bytes()
    assert "Not kept in JPEG: text and comments." in capsys.readouterr().err


def test_exif_in_png_text_gives_orientation_and_leaks_no_gps(tmp_path, image):
    tags = Image.Exif()
    tags[Base.Orientation] = 6
    tags.get_ifd(IFD.GPSInfo)[GPS.GPSLatitude] = 47.0, 22.0, 30.0
    block = tags.tobytes()
    text = {
        "Raw profile type exif": f"\nexif\n{len(block)}\n{block.hex()}",
        "exif:GPSLatitude": "47",
    }
    with Image.open(upscale_file(save_png(tmp_path / "a.png", image, **text))) as result:
        assert (result.size, list(result.text)) == ((16, 18), ["XML:com.adobe.xmp"])
        assert not result.getexif().get_ifd(IFD.GPSInfo)


@pytest.mark.parametrize(
    "chunk", [(b"gAMA", struct.pack(">I", 100_000)), (b"cICP", bytes([1, 8, 0, 1]))]
)
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("suffix", ["jpg", "webp", "tif"])
def test_linear_light_keeps_its_appearance(tmp_path, suffix, mode, chunk):
    source = save_png(tmp_path / "a.png", Image.new("L", (16, 16), 55).convert(mode), chunk)
    with Image.open(upscale_file(source, f"b.{suffix}")) as result:
        profiles = BytesIO(result.info["icc_profile"]), ImageCms.createProfile("sRGB")
        displayed = ImageCms.profileToProfile(result, *profiles, outputMode="RGB")
    np.testing.assert_allclose(displayed, 128, atol=1)


def test_hdr_signaling_is_kept_or_the_conversion_is_rejected(tmp_path, image, capsys):
    chunks = (b"cICP", bytes([9, 16, 0, 1])), (b"cLLI", bytes(8))
    encoded = upscale_file(source := save_png(tmp_path / "a.png", image, *chunks)).read_bytes()
    assert b"".join(chunks[0]) in encoded
    assert b"cLLI" not in encoded
    assert "HDR transfer function" in get_error_line(capsys, source, "b.tif")


def test_apng_default_image_is_not_a_frame(tmp_path):
    default, *frames = (Image.new("RGB", (8, 8), name) for name in ("red", "lime", "blue"))
    options = {"save_all": True, "default_image": True, "duration": [100, 200]}
    default.save(tmp_path / "a.png", append_images=frames, **options)
    result = imagecodecs.apng_decode(upscale_file(tmp_path / "a.png").read_bytes())
    assert result[:, 0, 0].tolist() == [[0, 255, 0], [0, 0, 255]]


def test_docs_show_the_table_of_formats():
    assert formats.format_table() in (Path(__file__).parents[2] / "docs/files.md").read_text(
        "utf-8"
    )
