"""Plain, ImageJ, OME and Geo TIFF, through the command."""

import json
import uuid

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from upscaling import BICUBIC, create_noise, get_error_line, upscale_file, write_tiff

from sr_plugins import io


@pytest.fixture
def source(tmp_path):
    return tmp_path / "a.tif"


def read_ome_image(path, number=0):
    images = tifffile.xml2dict(tifffile.tiffcomment(path))["OME"]["Image"]
    return images[number] if isinstance(images, list) else images


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"bigtiff": True},
        {"compression": "lzw", "predictor": True},
        {"compression": "zlib", "tile": (16, 16)},
        {"compression": "packbits", "rowsperstrip": 5},
        {"compression": "jpeg"},
    ],
)
def test_compressions_and_layouts_keep_pixels_and_tags(source, photograph, options):
    write_tiff(
        source,
        photograph,
        iccprofile=b"profile!",
        resolution=(300, 300),
        description="Hello",
        **options,
    )
    with Image.open(upscale_file(source)) as result:
        np.testing.assert_array_equal(result, BICUBIC(tifffile.imread(source)))
        assert (result.info["icc_profile"], result.info["dpi"]) == (b"profile!", (600, 600))
        assert result.tag_v2[270] == "Hello"


@pytest.mark.parametrize("dtype", ["i1", "u2", "i2", "u4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_stack_keeps_its_dtype(source, dtype, compression):
    stack = create_noise((3, 8, 4), dtype)
    write_tiff(source, stack, photometric="minisblack", compression=compression)
    expected = BICUBIC(stack, channel_axis=None)
    np.testing.assert_array_equal(tifffile.imread(upscale_file(source)), expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "options", "call"),
    [
        ((8, 9, 3), {"photometric": "rgb"}, {"rgb": True}),
        (
            (3, 8, 9),
            {"photometric": "rgb", "planarconfig": "separate"},
            {"channel_axis": 0, "rgb": True},
        ),
        ((8, 9, 4), {"photometric": "rgb", "extrasamples": [2]}, {"rgb": True}),
        ((8, 9, 4), {"photometric": "rgb", "extrasamples": [0]}, {"rgb": False}),
        ((8, 9, 7), {"photometric": "rgb", "planarconfig": "contig"}, {"channel_axis": 2}),
        ((8, 9, 3), {"photometric": "minisblack", "planarconfig": "contig"}, {"rgb": False}),
        ((8, 9, 4), {"photometric": "separated"}, {"rgb": False}),
        ((8, 9), {"photometric": "miniswhite"}, {}),
    ],
)
def test_photometric_tags_decide_which_samples_are_color(source, shape, options, call):
    write_tiff(source, image := create_noise(shape), **options)
    result = upscale_file(source)
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(result) as after:
        np.testing.assert_array_equal(after.asarray(), BICUBIC(image, **call))
        for tag in ("photometric", "planarconfig", "extrasamples"):
            assert getattr(after.pages.first, tag) == getattr(before.pages.first, tag)
    assert io.read_record(result).settings["rgb"] == call.get("rgb", False)


@pytest.mark.filterwarnings("ignore:.*stored as RGB")
def test_three_planes_of_a_bare_array_are_not_color(source):
    tifffile.imwrite(source, stack := create_noise((3, 8, 9)))
    result = upscale_file(source)
    np.testing.assert_array_equal(tifffile.imread(result), BICUBIC(stack))
    assert io.read_record(result).settings["rgb"] is False


def test_ambiguous_axes_require_the_axes_option(source, capsys):
    tifffile.imwrite(source, image := create_noise((60, 64, 7)))
    assert "--axes YXC" in get_error_line(capsys, source)
    result = tifffile.imread(upscale_file(source, None, "--axes", "yxc"))
    np.testing.assert_array_equal(result, BICUBIC(image, channel_axis=2))


def test_packed_12_bit_samples_keep_their_depth(source):
    write_tiff(source, image := (create_noise((9, 11)) >> 15) * 4095, bitspersample=12)
    assert BICUBIC(image).max() > 4095
    with tifffile.TiffFile(upscale_file(source)) as result:
        assert result.pages.first.bitspersample == 12
        np.testing.assert_array_equal(result.asarray(), BICUBIC(image).clip(0, 4095))
    with Image.open(upscale_file(source, "b.png")) as result:
        assert np.asarray(result).max() == 65535


@pytest.mark.parametrize("photometric", ["miniswhite", "minisblack"])
@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_miniswhite_keeps_its_appearance_in_png(source, photometric, dtype):
    write_tiff(
        source, (create_noise((9, 11), "uint8") // 128 * 255).astype(dtype), photometric=photometric
    )
    with Image.open(source) as image, Image.open(upscale_file(source, "b.png")) as result:
        np.testing.assert_allclose(result, BICUBIC(np.asarray(image.convert("L"))), atol=1)


def test_a_plain_palette_is_looked_up(source, photograph):
    image = Image.fromarray(photograph).quantize(32)
    image.save(source)
    expected = BICUBIC(np.asarray(image.convert("RGB")))
    np.testing.assert_array_equal(tifffile.imread(upscale_file(source)), expected)


def test_premultiplied_color_keeps_its_hue_at_edges(source):
    image = np.zeros((8, 12, 4), np.uint8)
    image[:, :5], image[:, 5] = (200, 100, 0, 255), (40, 20, 0, 51)
    write_tiff(source, image, photometric="rgb", extrasamples=["assocalpha"])
    with Image.open(upscale_file(source)) as result:
        assert np.unique(np.asarray(result)[..., :3].reshape(-1, 3), axis=0).tolist() == [
            [200, 100, 0]
        ]


def test_orientation_is_applied(source, photograph):
    write_tiff(source, photograph, extratags=[(274, "H", 1, 6, True)])
    with Image.open(source) as image:
        expected = BICUBIC(np.asarray(ImageOps.exif_transpose(image)))
    np.testing.assert_array_equal(tifffile.imread(upscale_file(source)), expected)


def test_differing_pages_are_upscaled_in_order_without_thumbnails(source):
    pages = [
        create_noise((32, 48)),
        create_noise((16, 24)),
        create_noise((32, 48), seed=1),
        create_noise((5, 6, 3), "uint8"),
    ]
    with tifffile.TiffWriter(source) as file:
        for page in pages:
            file.write(page, metadata=None)
        file.write(create_noise((3, 5)), metadata=None, subfiletype=1)
    with tifffile.TiffFile(upscale_file(source)) as result:
        for page, image in zip(result.pages, pages, strict=True):
            np.testing.assert_array_equal(page.asarray(), BICUBIC(image))


def test_lab_is_refused(source, capsys):
    Image.new("LAB", (5, 5)).save(source)
    assert "CIELAB" in get_error_line(capsys, source)


@pytest.fixture
def hyperstack(source):
    data, tables = create_noise((2, 3, 2, 8, 9)), np.zeros((2, 3, 256), np.uint8)
    tables[0, 1] = tables[1, 0] = tables[1, 2] = range(256)
    metadata = {
        "axes": "TZCYX",
        "mode": "composite",
        "unit": "µm",
        "spacing": 1.5,
        "finterval": 20,
        "xorigin": 3,
        "Labels": ["GFP", "DAPI"] * 6,
        "LUTs": list(tables),
        "Ranges": (0.0, 5.0, 1.0, 9.0),
        "Info": "Objective = 63×",
    }
    tifffile.imwrite(source, data, imagej=True, resolution=(4, 2), metadata=metadata)
    return data


def test_imagej_hyperstack_keeps_its_metadata(source, hyperstack):
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(upscale_file(source)) as after:
        np.testing.assert_array_equal(after.asarray(), BICUBIC(hyperstack))
        assert (after.series[0].axes, after.pages.first.resolution) == ("TZCYX", (8, 4))
        metadata = after.imagej_metadata
        info, record = metadata["Info"].split("\nsr-plugins = ")
        np.testing.assert_equal(metadata | {"Info": info}, before.imagej_metadata | {"xorigin": 6})
    assert json.loads(record)["model"] == "bicubic"


def test_imagej_without_a_unit_keeps_the_resolution_unit(source):
    tifffile.imwrite(
        source, create_noise((8, 9)), imagej=True, resolution=(50, 50), resolutionunit=3
    )
    with tifffile.TiffFile(upscale_file(source)) as result:
        assert (result.pages.first.resolution, result.pages.first.resolutionunit) == ((100, 100), 3)


def test_an_ome_tiff_does_not_identify_the_computer(source):
    write_tiff(source, create_noise((8, 9)))
    identifier = tifffile.xml2dict(tifffile.tiffcomment(upscale_file(source, "b.ome.tif")))["OME"][
        "UUID"
    ]
    assert uuid.UUID(identifier).version == 4


def test_axes_option_overrides_ome_axes(source):
    tifffile.imwrite(source, stack := create_noise((5, 8, 9)), ome=True, metadata={"axes": "ZYX"})
    with tifffile.TiffFile(upscale_file(source, None, "--axes", "CYX")) as result:
        assert result.series[0].axes == "CYX"
        np.testing.assert_array_equal(result.asarray(), BICUBIC(stack))


def test_imagej_to_ome(source, hyperstack):
    pixels = read_ome_image(upscale_file(source, "b.ome.tif"))["Pixels"]
    sizes = [pixels[f"PhysicalSize{axis}"] for axis in "XYZ"]
    assert (sizes, pixels["PhysicalSizeXUnit"], pixels["TimeIncrement"]) == (
        [0.125, 0.25, 1.5],
        "µm",
        20,
    )
    channels = [(one["Name"], one["Color"] % 2**32) for one in pixels["Channel"]]
    assert channels == [("GFP", 0x00FF00FF), ("DAPI", 0xFF00FFFF)]


def test_an_imagej_composite_tagged_as_rgb_is_channels(source):
    description = "ImageJ=1.53t\nchannels=3\nmode=composite\n"
    write_tiff(source, image := create_noise((8, 9, 3)), photometric="rgb", description=description)
    with tifffile.TiffFile(path := upscale_file(source)) as result:
        assert (result.series[0].axes, result.imagej_metadata["mode"]) == ("CYX", "composite")
        np.testing.assert_array_equal(result.asarray(), BICUBIC(np.moveaxis(image, 2, 0)))
    assert io.read_record(path).settings["rgb"] is False


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_an_imagej_palette_is_a_display_table(source, dtype):
    table, image = create_noise((3, 256)), create_noise((8, 9), dtype)
    tifffile.imwrite(source, image, imagej=True, colormap=table)
    with tifffile.TiffFile(upscale_file(source)) as result:
        np.testing.assert_array_equal(result.asarray(), BICUBIC(image))
        np.testing.assert_array_equal(result.pages.first.colormap, table)


def test_imagej_rgb_stays_rgb(source):
    tifffile.imwrite(
        source, movie := create_noise((2, 8, 9, 3), "uint8"), imagej=True, metadata={"axes": "TYXS"}
    )
    with tifffile.TiffFile(upscale_file(source)) as result:
        assert (result.is_imagej, result.series[0].axes) == (True, "TYXS")
        np.testing.assert_array_equal(result.asarray(), BICUBIC(movie))


def test_every_ome_image_is_upscaled_with_its_metadata(tmp_path):
    stack, overview = create_noise((2, 3, 8, 4)), create_noise((6, 7, 3), "uint8")
    names = ['<b>"核" & {x}', "β-actin"]
    metadata = {
        "axes": "CZYX",
        "Name": "well <A1>",
        "PhysicalSizeX": 200,
        "PhysicalSizeXUnit": "nm",
        "PhysicalSizeY": 0.3,
        "PhysicalSizeZ": 2,
        "Channel": {"Name": names, "EmissionWavelength": [461, 509]},
        "Plane": {"DeltaT": list(range(6))},
    }
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(stack, photometric="minisblack", metadata=metadata)
        file.write(overview, photometric="rgb")
    path = upscale_file(tmp_path / "a.ome.tif", "b.tif", "--scale", 4)
    with tifffile.TiffFile(path) as result:
        assert [series.axes for series in result.series] == ["CZYX", "YXS"]
        np.testing.assert_array_equal(result.asarray(), BICUBIC(stack, 4, channel_axis=None))
        np.testing.assert_array_equal(result.asarray(series=1), BICUBIC(overview, 4))
        assert "sr_plugins.get('bicubic')(image, scale=4" in result.ome_metadata
    image, before = read_ome_image(path), read_ome_image(tmp_path / "a.ome.tif")
    sizes = [
        (image["Pixels"][f"PhysicalSize{a}"], image["Pixels"][f"PhysicalSize{a}Unit"])
        for a in "XYZ"
    ]
    assert sizes == [(50, "nm"), (0.075, "µm"), (2, "µm")]
    assert image["Name"] == "well <A1>"
    for kept in ("Channel", "Plane"):
        assert image["Pixels"][kept] == before["Pixels"][kept]


def test_each_file_of_an_ome_set_is_upscaled_separately(tmp_path):
    planes = create_noise((2, 8, 9))
    parts = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(2)
    )
    for z, plane in enumerate(planes):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" '
            'Type="uint16" SizeX="9" SizeY="8" SizeZ="2" SizeC="1" SizeT="1" PhysicalSizeX="3">'
            f"{parts}</Pixels></Image></OME>"
        )
        write_tiff(tmp_path / f"z{z}.ome.tif", plane, description=xml)
    result = upscale_file(tmp_path / "z1.ome.tif")
    np.testing.assert_array_equal(tifffile.imread(result), BICUBIC(planes[1]))
    assert read_ome_image(result)["Pixels"]["PhysicalSizeX"] == 1.5


@pytest.mark.parametrize(("raster_type", "corner"), [(1, 0), (2, -0.5)])
@pytest.mark.parametrize("by_matrix", [False, True])
def test_a_geotiff_covers_the_same_ground(source, raster_type, corner, by_matrix):
    keys = (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, raster_type), True)
    matrix = [(34264, "d", 16, (30, 2, 0, 500, 1, -30, 0, 900, *[0] * 7, 1), True)]
    tied = [(33550, "d", 3, (30, 30, 0), True), (33922, "d", 6, (1, 2, 0, 500, 900, 0), True)]
    write_tiff(source, create_noise((8, 9)), extratags=[keys, *(matrix if by_matrix else tied)])

    def compute_corners(path):
        with tifffile.TiffFile(path) as file:
            tags, (height, width) = file.pages.first.tags, file.pages.first.shape
            assert tags.valueof(34735) == keys[3]
            pixels = np.array([[0, 0, 0, 1], [width, height, 0, 1]]) + np.array(
                [corner, corner, 0, 0]
            )
            if by_matrix:
                return pixels @ np.reshape(tags.valueof(34264), (4, 4)).T
            tie, size = np.array(tags.valueof(33922)), np.array(tags.valueof(33550))
            return tie[3:5] + (pixels[:, :2] - tie[:2]) * size[:2] * (1, -1)

    np.testing.assert_allclose(
        compute_corners(upscale_file(source, None, "-s", 3)), compute_corners(source)
    )


def test_missing_pixels_of_a_geotiff_do_not_spread(source):
    heights = create_noise((12, 12), "int16") // 1000 + 500
    heights[4:7, 4:7] = -9999
    write_tiff(source, heights, extratags=[(42113, "s", 0, "-9999", True)])
    with tifffile.TiffFile(upscale_file(source)) as file:
        result, no_data = file.asarray(), file.pages.first.nodata
    np.testing.assert_array_equal(result == no_data, (heights == -9999).repeat(2, 0).repeat(2, 1))
    assert result.dtype == np.int16
    assert result[result != no_data].min() > 480


@pytest.mark.parametrize(
    "options",
    [
        {"metadata": None},
        {},
        {"imagej": True},
        {"ome": True},
        {"compression": "zlib", "metadata": None},
    ],
)
def test_truncated_stack_never_gives_fewer_planes_or_zeros(source, capsys, options):
    tifffile.imwrite(source, stack := create_noise((5, 16, 16)), **options)
    encoded = source.read_bytes()
    for length in range(6, len(encoded), 97):
        source.write_bytes(encoded[:length])
        try:
            (picture,) = io.read(source)
        except ValueError:
            assert "damaged" in get_error_line(capsys, source)
        else:  # only spare tags were lost
            np.testing.assert_array_equal(picture.data, stack)


@pytest.mark.parametrize(
    "options", [{}, {"compression": "zlib"}, {"compression": "zlib", "tile": (16, 16)}]
)
@pytest.mark.parametrize("side", [2**31, 10**6, 50_000])
def test_small_file_that_declares_a_huge_shape_is_rejected(source, capsys, options, side):
    write_tiff(source, create_noise((16, 16)), **options)
    with tifffile.TiffFile(source, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages.first.tags[tag].overwrite(side, dtype="I")
    assert ("limit of 10^13" if side == 2**31 else "damaged") in get_error_line(capsys, source)
