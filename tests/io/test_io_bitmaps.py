"""PNG, JPEG, WebP and BMP, through the command."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import IFD, Base
from PIL.PngImagePlugin import PngInfo
from upscaling import BICUBIC, create_noise, get_error_line, upscale_file

from sr_plugins import io

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


def load_image(path):
    with Image.open(path) as image:
        image.load()
        return image


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("samples", [(), (3,), (4,)])
def test_png_keeps_its_depth_and_channels(tmp_path, dtype, samples):
    image = create_noise((9, 13, *samples), dtype)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(image))
    result = imagecodecs.png_decode(upscale_file(tmp_path / "a.png").read_bytes())
    np.testing.assert_array_equal(result, BICUBIC(image, rgb=bool(samples)), strict=True)


def test_transparent_gray_does_not_fringe(tmp_path):
    image = np.zeros((12, 12, 2), np.uint8)
    image[:, :6] = 200, 255
    Image.fromarray(image).save(tmp_path / "a.png")
    result = read_pixels(upscale_file(tmp_path / "a.png"))
    assert result.shape == (24, 24, 2)
    assert set(result[result[..., 1] > 0, 0]) == {200}
    np.testing.assert_array_equal(result[..., 1], BICUBIC(image[..., 1]))


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGB"), ("a.png", "RGBA"), ("a.bmp", "RGB")])
def test_a_palette_is_looked_up_first(tmp_path, photograph, name, mode):
    options = {"transparency": 3} if mode == "RGBA" else {}
    Image.fromarray(photograph).quantize(16).save(tmp_path / name, **options)
    expected = np.asarray(load_image(tmp_path / name).convert(mode))
    np.testing.assert_array_equal(
        read_pixels(upscale_file(tmp_path / name, "b.png")), BICUBIC(expected)
    )


def test_one_bit_becomes_gray(tmp_path):
    mask = create_noise((10, 10), "uint8") > 128
    Image.fromarray(mask).save(tmp_path / "a.png")
    np.testing.assert_array_equal(
        read_pixels(upscale_file(tmp_path / "a.png")), BICUBIC(mask * np.uint8(255))
    )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_orientation_is_applied_once(tmp_path, photograph, orientation, suffix):
    tags = Image.Exif()
    tags[Base.Orientation] = orientation
    Image.fromarray(photograph[:24, :40]).save(source := tmp_path / f"a.{suffix}", exif=tags)
    result = load_image(upscale_file(source, "b.png"))
    upright = np.asarray(ImageOps.exif_transpose(load_image(source)))
    np.testing.assert_array_equal(np.asarray(result), BICUBIC(upright))
    assert Base.Orientation not in result.getexif()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_profile_resolution_and_exif_are_kept(tmp_path, photograph, suffix):
    tags = Image.Exif()
    tags.update({Base.Artist: "A. Author", Base.XResolution: 300, Base.YResolution: 150})
    tags.get_ifd(IFD.Exif).update(
        {Base.DateTimeOriginal: "2020:01:02 03:04:05", Base.ExifImageWidth: 144}
    )
    source = tmp_path / f"a.{suffix}"
    Image.fromarray(photograph).save(source, icc_profile=PROFILE, exif=tags, dpi=(300, 150))
    result = load_image(upscale_file(source))
    assert result.info["icc_profile"] == PROFILE
    assert result.info.get("dpi", (600, 300)) == pytest.approx((600, 300), 1e-3)
    assert float(result.getexif()[Base.XResolution]) == pytest.approx(600, 1e-3)
    assert result.getexif()[Base.Artist] == "A. Author"
    assert result.getexif().get_ifd(IFD.Exif) == {Base.DateTimeOriginal: "2020:01:02 03:04:05"}
    assert b"sr_plugins.get('bicubic')" in result.info["xmp"]


def test_rotation_swaps_the_resolutions(tmp_path, photograph):
    tags = Image.Exif()
    tags[Base.Orientation] = 6
    Image.fromarray(photograph).save(tmp_path / "a.jpg", exif=tags, dpi=(300, 100))
    assert load_image(upscale_file(tmp_path / "a.jpg")).info["dpi"] == (200, 600)


@pytest.mark.parametrize("block", [b"invalid", b"II*\0\xff\xff\0\0", b"II*\0\x08\0\0\0\x09\0\x12"])
def test_malformed_exif_is_ignored(tmp_path, photograph, block):
    Image.fromarray(photograph).save(tmp_path / "a.jpg", exif=b"Exif\0\0" + block)
    assert load_image(upscale_file(tmp_path / "a.jpg")).size == (288, 240)


def test_png_gamma_is_kept(tmp_path, photograph):
    chunks = PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 35000))
    Image.fromarray(photograph).save(tmp_path / "a.png", pnginfo=chunks)
    assert load_image(upscale_file(tmp_path / "a.png")).info["gamma"] == 0.35


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_progressive_jpeg_keeps_its_mode(tmp_path, photograph, mode):
    Image.fromarray(photograph).convert(mode).save(tmp_path / "a.jpg", progressive=True)
    result = load_image(upscale_file(tmp_path / "a.jpg"))
    expected = BICUBIC(read_pixels(tmp_path / "a.jpg"), rgb=mode == "RGB")
    assert (result.format, result.mode) == ("JPEG", mode)
    assert abs(np.asarray(result) - expected.astype(int)).mean() < 1.5


def test_secondary_mpo_image_is_not_a_frame(tmp_path, photograph):
    main = Image.fromarray(photograph)
    main.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[main.reduce(4)])
    assert load_image(upscale_file(tmp_path / "a.jpg")).size == (288, 240)


@pytest.mark.parametrize("lossless", [True, False])
def test_webp_is_lossy_only_if_it_was(tmp_path, photograph, lossless):
    Image.fromarray(photograph).save(tmp_path / "a.webp", lossless=lossless)
    result = imagecodecs.webp_decode(upscale_file(tmp_path / "a.webp").read_bytes())
    error = abs(result - BICUBIC(read_pixels(tmp_path / "a.webp")).astype(int)).mean()
    assert error == 0 if lossless else 0 < error < 2


@pytest.mark.parametrize("suffix", ["png", "webp"])
def test_every_animation_frame_is_upscaled(tmp_path, suffix):
    frames = create_noise((3, 10, 12, 3), "uint8")
    first, *others = map(Image.fromarray, frames)
    timing = {"duration": [40, 80, 120], "loop": 2}
    first.save(
        tmp_path / f"a.{suffix}", save_all=True, append_images=others, lossless=True, **timing
    )
    path = upscale_file(tmp_path / f"a.{suffix}")
    with Image.open(path) as result:
        assert (result.n_frames, result.info["loop"]) == (3, 2)
        for number, frame in enumerate(frames):
            result.seek(number)
            np.testing.assert_array_equal(result.convert("RGB"), BICUBIC(frame))
            assert result.info["duration"] == timing["duration"][number]
    assert io.read_record(path).model == "bicubic"


def test_the_content_decides_how_to_read_and_the_name_how_to_write(tmp_path, photograph):
    source = tmp_path / "写真 é.PNG"
    Image.fromarray(photograph).save(source, "JPEG")
    result = load_image(upscale_file(source, "Фото.PnG"))
    assert result.format == "PNG"
    np.testing.assert_array_equal(result, BICUBIC(read_pixels(source)))


def test_png_with_an_impossible_size_is_rejected(tmp_path, capsys):
    valid = imagecodecs.png_encode(create_noise((4, 4), "uint8"))
    for side, message in [(2**31 - 1, "limit of 10^13"), (60_000, "bytes cannot hold")]:
        header = b"IHDR" + struct.pack(">II", side, side) + valid[24:29]
        modified = valid[:12] + header + struct.pack(">I", zlib.crc32(header)) + valid[33:]
        (tmp_path / "a.png").write_bytes(modified)
        assert message in get_error_line(capsys, tmp_path / "a.png")


def test_jpeg_with_an_impossible_size_is_rejected(tmp_path, capsys):
    valid = imagecodecs.jpeg8_encode(create_noise((8, 8), "uint8"))
    size = valid.index(b"\xff\xc0") + 5
    (tmp_path / "a.jpg").write_bytes(
        valid[:size] + struct.pack(">HH", 65000, 65000) + valid[size + 4 :]
    )
    assert "bytes cannot hold" in get_error_line(capsys, tmp_path / "a.jpg")


def test_pillow_pixel_limit_does_not_apply(tmp_path, photograph, monkeypatch):
    Image.fromarray(photograph).save(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert io.read(tmp_path / "a.jpg")[0].data.shape == photograph.shape
