"""TIFFs whose axes, calibration, values or main image are easy to misread."""

import json
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image
from upscaling import BICUBIC, create_noise, get_error_line, read_picture, upscale_file, write_tiff

import sr_plugins
from sr_plugins import io
from sr_plugins.io import limits

GRAY_RAMP = np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))


@pytest.fixture
def source(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.filterwarnings("ignore:.*stored as RGB")
@pytest.mark.parametrize("channel_axis", [0, 2])
@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize("name", ["a.tif", "a.npy"])
def test_planes_of_a_bare_array_never_mix(tmp_path, name, count, channel_axis):
    planes = np.zeros((count, 24, 24), np.uint8)
    for index, plane in enumerate(planes):
        plane[4 + 4 * index : 7 + 4 * index, 10:13] = 200
    save = tifffile.imwrite if name == "a.tif" else np.save
    save(tmp_path / name, np.moveaxis(planes, 0, channel_axis))
    result = upscale_file(tmp_path / name, "b.tif", "-m", "mcan-t")
    expected = [sr_plugins.get("mcan-t")(plane) for plane in planes]
    np.testing.assert_array_equal(np.moveaxis(tifffile.imread(result), channel_axis, 0), expected)
    assert read_picture(result).axis_options["rgb"] is False


@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_renamed_axis_loses_a_step_of_another_quantity(source, kind):
    metadata = {"axes": "ZYX", "PhysicalSizeZ": 2, "PhysicalSizeX": 1, "PhysicalSizeY": 1}
    metadata = metadata if kind == "ome" else {"axes": "ZYX", "spacing": 2, "unit": "um"}
    tifffile.imwrite(source, create_noise((5, 8, 9)), metadata=metadata, **{kind: True})
    result = read_picture(upscale_file(source, None, "--axes", "TYX"))
    assert (result.axes, set(result.steps)) == ("TYX", {"Y", "X"})


def encode_text_tag(code, text):
    return code, "B", len(text), text.encode("latin-1"), True


ZEISS_NUMBERS = "0\r\n0\r\n0\r\n1.25e-007\r\n"
VENDOR_TAGS = {
    "fei": [encode_text_tag(34682, "[Scan]\r\nPixelWidth=4e-006\r\nPixelHeight=4e-006\r\n")],
    "zeiss": [encode_text_tag(34118, "AP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 4.0 µm\r\n")],
    "old zeiss": [encode_text_tag(34118, ZEISS_NUMBERS)],
    "tescan": [encode_text_tag(50431, "PixelSizeX=4e-6\nPixelSizeY=4e-6\n")],
    "gatan": [
        *((code, "s", 0, "nm", True) for code in (65003, 65004)),
        *((code, "d", 1, 4000.0, True) for code in (65009, 65010)),
        encode_text_tag(65027, "tag tree"),
    ],
}


@pytest.mark.parametrize("vendor", VENDOR_TAGS)
@pytest.mark.parametrize("name", ["b.tif", "b.ome.tif", "b.zarr", "b.png"])
def test_vendor_pixel_size_overrides_nominal_dpi(source, vendor, name):
    options = {"resolution": (64, 64), "resolutionunit": "inch", "extratags": VENDOR_TAGS[vendor]}
    write_tiff(source, create_noise((8, 32)), **options)
    step = read_picture(upscale_file(source, name)).steps["X"]
    assert io.units.convert_value(step.size, step.unit, "micrometer") == pytest.approx(2)


@pytest.mark.parametrize(
    "options",
    [
        {"resolution": (72, 72), "resolutionunit": "inch"},
        {"resolution": (64, 64), "extratags": [encode_text_tag(34682, "[User]\r\nUser=a\r\n")]},
        {"imagej": True, "metadata": {"axes": "YX"}},
    ],
)
def test_unstated_pixel_size_is_not_written(source, options):
    write_tiff(source, create_noise((8, 9)), **options)
    assert "PhysicalSize" not in tifffile.tiffcomment(upscale_file(source, "b.ome.tif"))


def test_imagej_unit_is_escaped_once_and_spacing_is_not_invented(source):
    metadata = {"axes": "ZYX", "unit": "µm"}
    tifffile.imwrite(source, create_noise((2, 8, 9)), imagej=True, metadata=metadata)
    description = tifffile.tiffcomment(upscale_file(source))
    assert "unit=\\u00B5m" in description.splitlines()
    assert "spacing" not in description


@pytest.mark.parametrize("extratags", [[], VENDOR_TAGS["zeiss"]])
def test_gray_palette_stays_gray(source, extratags):
    table = GRAY_RAMP.copy()
    table[0, 9] = 65535 if extratags else table[0, 9]  # Zeiss's annotation color
    write_tiff(source, image := create_noise((8, 9), "u1"), colormap=table, extratags=extratags)
    np.testing.assert_array_equal(tifffile.imread(upscale_file(source)), BICUBIC(image))


def test_each_page_uses_its_own_palette(source):
    with tifffile.TiffWriter(source) as file:
        for index in range(10):
            table = GRAY_RAMP * (np.arange(3) == (index == 4))[:, None].astype(np.uint16)
            file.write(np.full((8, 9), 200, np.uint8), colormap=table, metadata=None)
    with tifffile.TiffFile(upscale_file(source)) as result:
        colors = [page.asarray()[0, 0].tolist() for page in result.pages]
    assert colors == [[0, 200, 0] if index == 4 else [200, 0, 0] for index in range(10)]


@pytest.mark.parametrize("name", ["b.ome.tif", "b.zarr", "b.npy"])
def test_imagej_signed_offset_is_applied_where_it_cannot_be_stored(source, name):
    signed = create_noise((8, 9), "int16") // 100 - 150
    metadata = {"cf": 0, "c0": -32768.0, "c1": 1.0}
    stored = (signed.astype(int) + 32768).astype(np.uint16)
    tifffile.imwrite(source, stored, imagej=True, metadata=metadata)
    result = read_picture(upscale_file(source, name)).data
    assert result.dtype == np.int16
    np.testing.assert_allclose(result, BICUBIC(signed), atol=1)
    assert read_picture(upscale_file(source)).value_scales == (io.ValueScale(1, -32768),)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_inverting_table_keeps_its_appearance_in_png(source, dtype):
    tifffile.imwrite(source, np.full((8, 9), 10, dtype), imagej=True, colormap=GRAY_RAMP[:, ::-1])
    assert (read_picture(upscale_file(source, "b.png")).data == np.iinfo(dtype).max - 10).all()
    assert (tifffile.imread(upscale_file(source)) == 10).all()


@pytest.mark.parametrize(("photometric", "color_count"), [("rgb", 3), ("minisblack", 1)])
def test_alpha_need_not_be_the_last_sample(source, photometric, color_count):
    image = np.zeros((12, 12, color_count + 2), np.uint8)
    image[:, :6] = *[200] * color_count, 255, 90
    options = {"photometric": photometric, "planarconfig": "contig", "extrasamples": [2, 0]}
    write_tiff(source, image, **options)
    with tifffile.TiffFile(upscale_file(source)) as file:
        result = file.asarray()
        assert file.pages.first.extrasamples == (2, 0)
    visible = np.delete(result, color_count, -1)[result[..., color_count] > 0]
    assert np.unique(visible, axis=0).tolist() == [[*[200] * color_count, 90]]


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"SignificantBits": 12}},
        {"extratags": [(281, "H", 1, 4095, True)]},
    ],
)
def test_declared_bit_depth_bounds_the_result_unless_the_input_exceeds_it(source, options):
    write_tiff(source, image := (create_noise((9, 11)) >> 15) * 4095, **options)
    result = read_picture(upscale_file(source))
    assert (result.bits, result.data.max()) == (12, 4095)
    write_tiff(source, image * 2, **options)
    np.testing.assert_array_equal(
        tifffile.imread(upscale_file(source, "b.tif")), BICUBIC(image * 2)
    )


@pytest.mark.parametrize("extratags", [[], [(50706, "B", 4, bytes([1, 4, 0, 0]), True)]])
def test_raw_file_is_rejected_rather_than_its_preview_upscaled(source, capsys, extratags):
    with tifffile.TiffWriter(source) as file:
        preview = create_noise((8, 8, 3), "uint8")
        file.write(preview, subifds=1, subfiletype=1, metadata=None, extratags=extratags)
        file.write(create_noise((32, 32)), photometric="cfa", metadata=None)
    assert "raw sensor data" in get_error_line(capsys, source)


def test_svs_thumbnail_and_label_are_not_images(source, photograph):
    description = "Aperio Image Library v10\n144x120|AppMag = 20|MPP = 0.5"
    with tifffile.TiffWriter(source) as file:
        file.write(photograph, tile=(64, 64), description=description, metadata=None)
        file.write(photograph[::4, ::4], description=description, metadata=None)
        file.write(photograph[:30, :20], description="Aperio Image Library\nlabel", metadata=None)
    result = read_picture(upscale_file(source, "b.ome.tif"))
    assert (result.data.shape, result.steps["X"].size) == ((240, 288, 3), 0.25)


def test_qptiff_has_named_channels_and_no_thumbnail(source):
    template = (
        "<PerkinElmer-QPI-ImageDescription><Name>{}</Name></PerkinElmer-QPI-ImageDescription>"
    )
    options = {"software": "PerkinElmer-QPI", "metadata": None}
    resolution = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}
    with tifffile.TiffWriter(source) as file:
        for name in ("DAPI", "FITC"):
            file.write(
                create_noise((32, 32)), description=template.format(name), **options, **resolution
            )
        file.write(create_noise((8, 8, 3), "uint8"), **options)
    result = read_picture(upscale_file(source))
    assert [channel.name for channel in result.channels] == ["DAPI", "FITC"]
    assert (result.axes, result.steps["X"].size) == ("CYX", 0.25)


@pytest.mark.parametrize("plane_count", [6, 5])
def test_ndtiff_axes_come_from_its_index(tmp_path, plane_count):
    path, planes = tmp_path / "a_NDTiffStack.tif", create_noise((plane_count, 8, 9))
    with tifffile.TiffWriter(path) as file:
        for plane in planes:
            file.write(plane, metadata=None, extratags=[(51123, "s", 0, '{"BitDepth": 16}', True)])
    # Move the first IFD to the end, to make room for NDTiff's header.
    encoded = bytearray(path.read_bytes())
    encoded += encoded[8 : 14 + 12 * encoded[8]]
    header = struct.pack("<5I", path.stat().st_size, 483729, 3, 0, 2355492) + b"\2\0\0\0{}"
    encoded[4 : 4 + len(header)] = header
    path.write_bytes(encoded)
    with tifffile.TiffFile(path) as file:
        offsets = [page.dataoffsets[0] for page in file.pages]
    with (tmp_path / "NDTiff.index").open("wb") as index:
        for number, offset in enumerate(offsets):
            for text in (json.dumps({"time": number // 2, "channel": number % 2}), path.name):
                index.write(struct.pack("<I", len(text)) + text.encode())
            index.write(struct.pack("<8I", offset, 9, 8, 1, 0, 0, 0, 0))
    picture = read_picture(path)
    assert picture.axes == "TCYX"
    np.testing.assert_array_equal(picture.data, planes[: plane_count // 2 * 2].reshape(-1, 2, 8, 9))


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("compression", [None, "packbits"])
def test_short_strip_is_reported(source, capsys, monkeypatch, compression, is_lazy):
    monkeypatch.setattr(limits, "LARGE_INPUT", 0 if is_lazy else limits.LARGE_INPUT)
    write_tiff(source, np.full((64, 64), 7, np.uint8), rowsperstrip=16, compression=compression)
    with tifffile.TiffFile(source, mode="r+") as file:
        tag = file.pages.first.tags["StripByteCounts"]
        tag.overwrite((tag.value[0], tag.value[1] // 2, *tag.value[2:]))
    assert ("truncated strip" if compression else "3,584 of its 4,096 bytes") in get_error_line(
        capsys, source
    )


@pytest.mark.parametrize("page_count", [6, 7])
@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_stopped_acquisition_gives_its_complete_time_points(source, capsys, kind, page_count):
    description = tifffile.imagej_description((10, 2, 8, 9), axes="TCYX")
    if kind == "ome":
        xml = tifffile.OmeXml(UUID="1")
        xml.addimage("uint16", (10, 2, 8, 9), (20, 1, 1, 8, 9, 1), axes="TCYX")
        description = xml.tostring(declaration=True)
    planes = create_noise((page_count, 8, 9))
    with tifffile.TiffWriter(source) as file:
        for plane in planes:
            file.write(plane, description=description, metadata=None)
    result = read_picture(upscale_file(source))
    assert "incomplete: 6 of 20 planes" in capsys.readouterr().err
    assert result.axes == "TCYX"
    np.testing.assert_array_equal(result.data, BICUBIC(planes[:6].reshape(3, 2, 8, 9)))


def test_many_small_series_are_read_lazily(source, monkeypatch):
    for seed in range(3):
        tifffile.imwrite(source, create_noise((8, 9), seed=seed), append=True, compression="zlib")
    monkeypatch.setattr(limits, "LARGE_INPUT", 2 * 8 * 9 * 2)
    for seed, picture in enumerate(io.read(source)):
        assert not isinstance(picture.data, np.ndarray)
        np.testing.assert_array_equal(
            picture.data[::-2, 3], create_noise((8, 9), seed=seed)[::-2, 3]
        )


def test_xmp_orientation_is_applied(source):
    packet = '<x:xmpmeta xmlns:x="adobe:ns:meta/" tiff:Orientation="3"/>'
    write_tiff(source, image := create_noise((8, 9)), extratags=[encode_text_tag(700, packet)])
    with Image.open(upscale_file(source)) as result:
        np.testing.assert_array_equal(result, BICUBIC(image[::-1, ::-1]))


def test_two_channel_lsm_is_not_rgb(tmp_path):
    info = np.zeros(1, tifffile.TIFF.CZ_LSMINFO)
    fields = {"MagicNumber": 67127628, "StructureSize": info.nbytes, "VoxelSizeZ": 2e-6}
    fields |= {"VoxelSizeX": 5e-7, "VoxelSizeY": 5e-7, "DimensionX": 9, "DimensionY": 8}
    for name, value in (
        fields | {"DimensionZ": 3, "DimensionChannels": 2, "DimensionTime": 1}
    ).items():
        info[name] = value
    stack, options = create_noise((3, 2, 8, 9)), {"planarconfig": "separate", "metadata": None}
    with tifffile.TiffWriter(path := tmp_path / "a.lsm") as file:
        for planes in stack:
            tags = [(34412, "B", info.nbytes, info.tobytes(), True)]
            file.write(planes, photometric="minisblack", extratags=tags, **options)
            file.write(
                create_noise((3, 4, 5), "uint8"), photometric="rgb", subfiletype=1, **options
            )
    # Zeiss tags two channels as RGB, and stores their BitsPerSample at an offset.
    encoded, bits = path.read_bytes(), struct.pack("<HH", 16, 16)
    bits_entry, photometric_entry = (struct.pack("<HHI", *n) for n in ((258, 3, 2), (262, 3, 1)))
    encoded = encoded.replace(bits_entry + bits, bits_entry + struct.pack("<I", len(encoded)))
    path.write_bytes(encoded.replace(photometric_entry + b"\1", photometric_entry + b"\2") + bits)
    result = read_picture(upscale_file(path, "b.ome.tif"))
    assert [result.steps[letter].size for letter in "ZYX"] == pytest.approx([2, 0.25, 0.25])
    np.testing.assert_array_equal(result.data, BICUBIC(stack))


def test_olympus_display_copy_is_not_the_image(source):
    header = struct.pack("<4s6xhhhhh6x32shhhI", b"SIS0", 0, 0, 1, 0, 100, b"", 1, 1, 1, 0)
    calibration = struct.pack("<10xhdd8xd2x34s32s", -6, 4.0, 4.0, 1.0, b"", b"")
    tag = header + calibration
    with tifffile.TiffWriter(source) as file:
        file.write(create_noise((8, 9, 3), "uint8"), metadata=None)
        tags = [(33560, "B", len(tag), tag, True)]
        file.write(
            image := create_noise((8, 9)), metadata=None, resolution=(72, 72), extratags=tags
        )
    encoded = bytearray(source.read_bytes())
    end = encoded.index(header) + len(header)
    encoded[end - 4 : end] = struct.pack("<I", end)  # the file offset of the calibration
    source.write_bytes(encoded)
    result = read_picture(upscale_file(source))
    assert result.steps["X"].size == pytest.approx(2)
    np.testing.assert_array_equal(result.data, BICUBIC(image))
