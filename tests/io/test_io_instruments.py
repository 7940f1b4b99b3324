"""Formats of cameras, scanners and telescopes, written and read back by their own libraries."""

import gzip
import struct
import sys
from itertools import product
from pathlib import Path

import imagecodecs
import mrcfile
import nibabel
import numpy as np
import pillow_heif
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from PIL import Image
from upscaling import BICUBIC, create_noise, get_error_line, read_picture, run_command, upscale_file

from sr_plugins import io
from sr_plugins.io import limits


def assert_second_run_skips(source, result, capsys, *flags):
    assert run_command(source, "-o", result, *flags) == 0
    assert "is done already" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "kind"), [("a.nii", nibabel.Nifti1Image), ("a.nii.gz", nibabel.Nifti2Image)]
)
def test_nifti_keeps_its_extent_and_value_scale(tmp_path, capsys, either_mode, name, kind):
    affine = np.array([[0, -2, 0, 30], [3, 0, 0, -40], [0, 0, 5, 7], [0, 0, 0, 1.0]])
    image = kind(stored := create_noise((9, 8, 3, 2), "int16"), affine)
    image.set_qform(affine, 1)
    image.header.set_slope_inter(0.5, 100)
    image.to_filename(source := tmp_path / name)
    result = nibabel.load(path := upscale_file(source, None, "-s", 3))
    np.testing.assert_array_equal(result.get_fdata().T, BICUBIC(stored.T, 3) * 0.5 + 100)
    for transform in (result.get_sform(), result.get_qform()):
        corner = transform @ (26.5, 23.5, 2.5, 1)
        np.testing.assert_allclose(corner, affine @ (8.5, 7.5, 2.5, 1), atol=1e-4)
    assert_second_run_skips(source, path, capsys, "-s", 3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:mrcfile", "ignore:Setting the")
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_mrc_keeps_its_extent_and_has_a_valid_header(tmp_path, capsys, either_mode, dtype):
    with mrcfile.new(
        source := tmp_path / "a.mrc", volume := create_noise((3, 8, 9), dtype)
    ) as file:
        file.voxel_size, file.nstart = (2, 4, 5), (10, 0, 1)
    path = upscale_file(source)
    assert mrcfile.validate(path, print_file=sys.stdout)
    with mrcfile.open(path) as result:
        np.testing.assert_array_equal(result.data, BICUBIC(volume))
        assert (result.voxel_size.item(), result.header.origin.item()) == ((1, 2, 5), (19.5, -1, 5))
    assert_second_run_skips(source, path, capsys)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:mrcfile", "ignore:Setting the")
def test_mrc_without_a_map_identifier_gives_a_valid_result(tmp_path):
    with mrcfile.new(source := tmp_path / "a.mrc", volume := create_noise((3, 8, 9))) as file:
        file.header.map, file.header.machst = b"", 0
    with mrcfile.open(upscale_file(source)) as result:
        np.testing.assert_array_equal(result.data, BICUBIC(volume))


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
@pytest.mark.parametrize("hdu_type", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize(
    "linear",
    [
        {"CD1_1": -1e-3, "CD1_2": 2e-4, "CD2_1": 1e-4, "CD2_2": 1e-3},
        {"CDELT1": -1e-3, "CDELT2": 1e-3, "PC1_2": 0.1},
    ],
)
def test_fits_keeps_sky_coordinates_and_flags(tmp_path, capsys, either_mode, linear, hdu_type):
    cards = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "CRPIX1": 3, "CRPIX2": 4, **linear}
    cards |= {"CRVAL1": 250, "CRVAL2": 36, "A_ORDER": 2, "B_ORDER": 2, "A_2_0": 0.01, "B_1_1": 0.02}
    image, flags = create_noise((8, 9)), create_noise((8, 9), "int16") % 4
    primary = fits.PrimaryHDU(header=fits.Header({"OBSERVER": "Leavitt"}))
    hdus = [
        primary,
        hdu_type(image, fits.Header(cards), name="SCI"),
        fits.ImageHDU(flags, name="DQ"),
    ]
    fits.HDUList(hdus).writeto(source := tmp_path / "a.fits", checksum=True)
    with fits.open(path := upscale_file(source), checksum=True, memmap=False) as result:
        result.verify("exception")
        assert result[0].header["OBSERVER"] == "Leavitt"
        np.testing.assert_array_equal(result["SCI"].data, BICUBIC(image), strict=True)
        np.testing.assert_array_equal(result["DQ"].data, flags.repeat(2, 0).repeat(2, 1))
        corner = WCS(result["SCI"].header).pixel_to_world_values(17.5, 15.5)
    np.testing.assert_allclose(
        corner, WCS(fits.Header(cards)).pixel_to_world_values(8.5, 7.5), 1e-12
    )
    assert_second_run_skips(source, path, capsys)


def encode_dm(version, root):
    count_format = "Q" if version == 4 else "I"

    def encode_group(entries):
        encoded = struct.pack(f">xx{count_format}", len(entries))
        for name, value in (
            entries.items() if isinstance(entries, dict) else (("", v) for v in entries)
        ):
            is_group = isinstance(value, dict | list)
            body = encode_group(value) if is_group else encode_value(value)
            encoded += struct.pack(">BH", 20 if is_group else 21, len(name)) + name.encode()
            encoded += (struct.pack(">Q", len(body)) if version == 4 else b"") + body
        return encoded

    def encode_value(value):
        if isinstance(value, int | float):
            info, data = (
                ([3], struct.pack("<i", value))
                if isinstance(value, int)
                else ([6], struct.pack("<f", value))
            )
        else:
            data = value.encode("utf-16-le") if isinstance(value, str) else value.tobytes()
            info = [20, 4, len(data) // 2]
        return b"%%%%" + struct.pack(f">{len(info) + 1}{count_format}", len(info), *info) + data

    return struct.pack(f">I{count_format}I", version, 0, 1) + encode_group(root)


@pytest.mark.parametrize("version", [3, 4])
def test_digital_micrograph_has_a_pixel_size_and_no_thumbnail(tmp_path, capsys, version):
    image, dimension = create_noise((8, 9)), {"Scale": 0.5, "Origin": 0.0, "Units": "nm"}
    tags = {
        "Data": image,
        "DataType": 10,
        "Dimensions": [9, 8],
        "Calibrations": {"Dimension": [dimension] * 2},
    }
    root = {"ImageList": [{"ImageData": tags}] * 2, "Thumbnails": [{"ImageIndex": 0}]}
    (source := tmp_path / "a.dm").write_bytes(encoded := encode_dm(version, root))
    result = read_picture(upscale_file(source, "b.ome.tif"))
    assert (result.steps["X"].size, result.steps["X"].unit) == (0.25, "nanometer")
    np.testing.assert_array_equal(result.data, BICUBIC(image))
    for length in range(20, len(encoded), 61):
        source.write_bytes(encoded[:length])
        assert "truncated" in get_error_line(capsys, source, "c.ome.tif")


def test_lif_channels_and_voxel_size(tmp_path, either_mode):
    stack = create_noise((3, 2, 8, 9)) >> 5
    channels = "".join(
        '<ChannelDescription DataType="0" ChannelTag="0" NameOfMeasuredQuantity="" Unit="" '
        'IsLUTInverted="0" Resolution="12" Min="0" Max="1" '
        f'LUTName="{name}" BitInc="0" BytesInc="{offset}"/>'
        for name, offset in (("Green", 0), ("Red", 144))
    )
    dimensions = "".join(
        f'<DimensionDescription DimID="{axis}" NumberOfElements="{length}" Origin="0" '
        f'Length="{(length - 1) * 1e-6}" Unit="m" BitInc="0" BytesInc="{stride}"/>'
        for axis, length, stride in ((1, 9, 2), (2, 8, 18), (3, 3, 288))
    )
    scan = (
        '<Attachment Name="TileScanInfo" SwapXY="1" FlipY="1"><Tile PosX="1e-3" PosY="2e-3"/>'
        "</Attachment>"
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children>'
        '<Element Name="cell">'
        f"<Data><Image><ImageDescription><Channels>{channels}</Channels><Dimensions>{dimensions}"
        f'</Dimensions></ImageDescription>{scan}</Image></Data><Memory Size="{stack.nbytes}" '
        'MemoryBlockID="M"/></Element></Children></Element></LMSDataContainerHeader>'
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 16, 0x2A, stack.nbytes, 0x2A, 1) + "M".encode("utf-16-le")
    (source := tmp_path / "a.lif").write_bytes(header + block + stack.tobytes())
    result = read_picture(upscale_file(source, "b.ome.tif"))
    assert (result.axes, result.bits, result.channels[0].colour) == ("ZCYX", 12, "00FF00")
    assert [result.steps[letter].size for letter in "ZYX"] == pytest.approx([1, 0.5, 0.5])
    assert [result.steps[letter].origin for letter in "YX"] == pytest.approx([-1000.25, 1999.75])
    np.testing.assert_array_equal(result.data, BICUBIC(stack))


def test_gif_keeps_repeated_frames_and_their_times(tmp_path, either_mode):
    first, *others = (Image.new("RGB", (8, 8), name) for name in ("gray", "red", "blue"))
    first.save(tmp_path / "a.gif", save_all=True, append_images=others, duration=[40, 80, 120])
    assert run_command(tmp_path / "a.gif", "-o", tmp_path / "out") == 0
    result = read_picture(tmp_path / "out/a.png")
    assert isinstance(read_picture(tmp_path / "a.gif").data, np.ndarray) == bool(limits.LARGE_INPUT)
    assert result.data[:, 0, 0].tolist() == [[128] * 3, [255, 0, 0], [0, 0, 255]]
    assert result.native[io.Feature.ANIMATION] == {"duration": [40, 80, 120], "loop": 1}


@pytest.mark.parametrize(
    ("name", "encode", "bits"),
    [
        ("a.jpg", imagecodecs.jpeg8_encode, 12),
        ("a.avif", imagecodecs.avif_encode, 10),
        ("a.avif", imagecodecs.avif_encode, 8),
    ],
)
def test_deep_photographs_keep_their_brightness(tmp_path, name, encode, bits):
    image = np.full((16, 16, 3), 2 ** (bits - 1), np.uint16 if bits > 8 else np.uint8)
    (tmp_path / name).write_bytes(encode(image, bitspersample=bits))
    result = read_picture(upscale_file(tmp_path / name, "b.png")).data
    assert result.dtype == image.dtype
    np.testing.assert_allclose(result / np.iinfo(result.dtype).max, 0.5, atol=0.01)


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
def test_container_rotation_is_applied_once(tmp_path, photograph, name):
    tags = Image.Exif()
    tags[274] = 6
    image = Image.fromarray(photograph)
    if name == "a.heic":
        pillow_heif.from_pillow(image).save(tmp_path / name, exif=tags.tobytes(), quality=90)
    else:
        image.save(tmp_path / name, exif=tags, quality=90)
    result = read_picture(upscale_file(tmp_path / name, "b.png")).data
    assert abs(result - BICUBIC(np.rot90(photograph, -1)).astype(int)).mean() < 4


def test_12_bit_jpeg_is_written_back_as_itself(tmp_path, photograph, capsys):
    (source := tmp_path / "a.jpg").write_bytes(
        imagecodecs.jpeg8_encode(photograph * np.uint16(16), 95, bitspersample=12)
    )
    expected = BICUBIC(imagecodecs.jpeg8_decode(source.read_bytes()), rgb=True)
    result = imagecodecs.jpeg8_decode((path := upscale_file(source)).read_bytes())
    assert abs(result - expected.astype(int)).mean() < 8
    assert_second_run_skips(source, path, capsys)


def test_heic_with_a_damaged_item_type_is_an_error(tmp_path, photograph, capsys):
    (tags := Image.Exif())[315] = "Artist"
    pillow_heif.from_pillow(Image.fromarray(photograph)).save(
        source := tmp_path / "a.heic", exif=tags.tobytes()
    )
    source.write_bytes(source.read_bytes().replace(b"Exif", b"E\xeaif", 1))
    assert "not ASCII" in get_error_line(capsys, source, "b.png")


def test_missing_library_names_its_extra(tmp_path, capsys, monkeypatch):
    fits.writeto(tmp_path / "a.fits", create_noise((8, 9)))
    monkeypatch.setitem(sys.modules, "astropy.io.fits", None)
    assert "[fits] extra" in get_error_line(capsys, tmp_path / "a.fits")


def test_nd2_positions_become_calibrated_images(tmp_path, either_mode, capsys):
    # Consecutive integers as (T, position, Z, Y, X, C), written with Laboratory Imaging's limnd2.
    stack = np.arange(2 * 2 * 3 * 6 * 8 * 2, dtype=np.uint16).reshape(2, 2, 3, 6, 8, 2)
    encoded = (source := write_nd2(tmp_path / "a.nd2")).read_bytes()
    results = io.read(upscale_file(source, "b.ome.tif"))
    for result, expected in zip(results, stack.transpose(1, 0, 2, 5, 3, 4), strict=True):
        np.testing.assert_array_equal(result.data, BICUBIC(expected))
        assert [result.steps[letter].size for letter in "TZYX"] == [150, 2, 0.25, 0.25]
        assert [channel.name for channel in result.channels] == ["DAPI", "RFP"]
    assert [results[1].steps[letter].origin for letter in "YX"] == [19.875, 9.875]
    source.write_bytes(encoded[: len(encoded) // 2])
    assert "damaged ND2" in get_error_line(capsys, source, "c.ome.tif")


def write_nd2(path, **attributes):
    """Write the stack of consecutive integers under other attributes."""
    encoded = gzip.decompress((Path(__file__).parent / "data/stack.nd2.gz").read_bytes())
    for name, value in attributes.items():
        start = encoded.index(key := f"{name}\0".encode("utf-16-le")) + len(key)
        encoded = encoded[:start] + struct.pack("<I", value) + encoded[start + 4 :]
    path.write_bytes(encoded)
    return path


def test_rgb_nd2_is_read_in_rgb_order(tmp_path, either_mode, capsys):
    attributes = {"uiWidth": 5, "uiComp": 6, "uiBpcInMemory": 8, "uiBpcSignificant": 8}
    picture = io.read(write_nd2(tmp_path / "a.nd2", **attributes, uiWidthBytes=30))[0]
    frames = np.arange(2 * 2 * 3 * 96, dtype="<u2").view(np.uint8).reshape(2, 2, 3, 192)
    stored = frames[:, 0, :, :180].reshape(2, 3, 6, 5, 2, 3).transpose(0, 1, 4, 2, 3, 5)
    assert (picture.axes, picture.colour) == ("TZCYXS", "rgb")
    np.testing.assert_array_equal(picture.data, stored[..., ::-1])
    padded = write_nd2(tmp_path / "b.nd2", **attributes)
    assert "padded rows" in get_error_line(capsys, padded, "c.ome.tif")


def test_stopped_nd2_gives_its_complete_time_points(tmp_path, caplog):
    expected = io.read(write_nd2(tmp_path / "a.nd2"))[1].data[:1]
    stopped = io.read(write_nd2(tmp_path / "b.nd2", uiSequenceCount=8))
    np.testing.assert_array_equal(stopped[1].data, expected)
    assert "12 of 24 planes were read" in caplog.text


def encode_czi(tiles, xml):
    """Encode BGR tiles, each given with its start along every dimension."""

    def encode_segment(name, data):
        return struct.pack("<16sqq", name, len(data), len(data)) + data

    header_length, body, entries = 32 + 512, b"", b""
    for starts, tile in tiles:
        sizes = {"X": tile.shape[1], "Y": tile.shape[0]}
        entry = struct.pack("<2siqii6xi", b"DV", 3, header_length + len(body), 0, 0, len(starts))
        for name, start in starts.items():
            entry += struct.pack(
                "<4siifi", name.encode(), start, sizes.get(name, 1), 0, sizes.get(name, 1)
            )
        subblock = (struct.pack("<iiq", 0, 0, tile.nbytes) + entry).ljust(256, b"\0")
        body += encode_segment(b"ZISRAWSUBBLOCK", subblock + tile.tobytes())
        entries += entry
    directory = encode_segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(tiles)) + entries)
    metadata = encode_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml.encode())
    offset = header_length + len(body)
    header = struct.pack("<i48xqq", 1, offset, offset + len(directory)).ljust(512, b"\0")
    return encode_segment(b"ZISRAWFILE", header) + body + directory + metadata


def test_czi_mosaic_is_stitched_as_rgb(tmp_path, either_mode, capsys):
    stack = create_noise((2, 6, 8, 3), "uint8")
    tiles = [
        ({"X": 100 + x, "Y": -50, "Z": z + 1, "C": 0, "M": x // 4}, stack[z, :, x : x + 4, ::-1])
        for z, x in product(range(2), (0, 4))
    ]
    distances = "".join(f'<Distance Id="{name}"><Value>5e-7</Value></Distance>' for name in "XY")
    xml = f"<ImageDocument><Metadata><Scaling><Items>{distances}</Items></Scaling>"
    xml += '<Information><Image><Dimensions><S><Scenes><Scene Index="0"><CenterPosition>100,-50'
    xml += "</CenterPosition></Scene></Scenes></S></Dimensions></Image></Information>"
    xml += "</Metadata></ImageDocument>"
    (source := tmp_path / "a.czi").write_bytes(encoded := encode_czi(tiles, xml))
    result = read_picture(upscale_file(source, "b.ome.tif"))
    assert (result.axes, set(result.steps), result.steps["X"].size) == (
        "ZYXS",
        {*"YX"},
        pytest.approx(0.25),
    )
    np.testing.assert_array_equal(result.data, BICUBIC(stack))
    assert result.steps["X"].origin + 7.5 * 0.25 == pytest.approx(100)
    source.write_bytes(encoded[: len(encoded) // 2])
    assert "damaged CZI" in get_error_line(capsys, source, "c.ome.tif")
