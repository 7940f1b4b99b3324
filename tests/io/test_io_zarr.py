"""OME-Zarr and .npy, through the command."""

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from PIL import Image
from upscaling import BICUBIC, create_noise, get_error_line, read_picture, upscale_file

from sr_plugins import io

AXIS_TYPES = {"t": "time", "c": "channel"}


def set_ome_attributes(group, **ome):
    is_version_3 = group.metadata.zarr_format == 3
    group.attrs.update({"ome": {"version": "0.5", **ome}} if is_version_3 else ome)


def get_ome_attributes(group):
    return group.attrs["ome"] if group.metadata.zarr_format == 3 else group.attrs


def add_image(group, data, names, scale=None, translation=None, multiscale_fields=(), **attributes):
    group.create_array("s0", data=data, chunks=tuple(min(n, 5) for n in data.shape))
    axes = [
        {"name": n, "type": AXIS_TYPES.get(n, "space")}
        | ({} if n in AXIS_TYPES else {"unit": "nanometer"})
        for n in names
    ]
    transformations = [{"type": "scale", "scale": scale or [1] * data.ndim}]
    transformations += [{"type": "translation", "translation": translation}] if translation else []
    multiscale = {
        "axes": axes,
        "datasets": [{"path": "s0", "coordinateTransformations": transformations}],
    }
    set_ome_attributes(group, multiscales=[multiscale | dict(multiscale_fields)], **attributes)


def get_scale_and_translation(group, level=0):
    transformations = get_ome_attributes(group)["multiscales"][0]["datasets"][level][
        "coordinateTransformations"
    ]
    return np.array(transformations[0]["scale"]), np.array(transformations[1]["translation"])


@pytest.fixture
def source(tmp_path):
    return tmp_path / "a.ome.zarr"


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("scale", [2, 3])
def test_an_image_and_its_labels_overlay_the_input(source, zarr_format, scale):
    image, cells = create_noise((2, 3, 4, 9, 4)), create_noise((4, 9, 4), "uint32")
    omero = {"channels": [{"label": name, "color": "00FF00"} for name in ("a", "β", "c")]}
    label_colors = {"colors": [{"label-value": 1, "rgba": [255, 0, 0, 255]}]}
    root = zarr.create_group(source, zarr_format=zarr_format)
    add_image(root, image, "tczyx", [5, 1, 900, 300, 150], [0, 0, 7, 1000, -50], omero=omero)
    set_ome_attributes(root.create_group("labels"), labels=["cells"])
    add_image(
        root.create_group("labels/cells"),
        cells,
        "zyx",
        [900, 300, 150],
        [7, 1000, -50],
        **{"image-label": label_colors},
    )

    result = zarr.open(upscale_file(source, None, "-s", scale), mode="r")
    labels = result["labels/cells"]
    assert result.metadata.zarr_format == zarr_format
    np.testing.assert_array_equal(
        result["0"][:], BICUBIC(image, scale, channel_axis=None), strict=True
    )
    np.testing.assert_array_equal(
        labels["0"][:], cells.repeat(scale, 1).repeat(scale, 2), strict=True
    )
    channels = get_ome_attributes(result)["omero"]["channels"]  # with the window that they lacked
    for channel, expected in zip(channels, omero["channels"], strict=True):
        assert channel.items() >= expected.items()
        assert "window" in channel
    assert (
        get_ome_attributes(result)["multiscales"][0]["axes"]
        == get_ome_attributes(root)["multiscales"][0]["axes"]
    )
    assert get_ome_attributes(result["labels"])["labels"] == ["cells"]
    assert get_ome_attributes(labels)["image-label"] == label_colors
    for group in (result, labels):
        size, origin = (values[-3:] for values in get_scale_and_translation(group))
        np.testing.assert_allclose(size, [900, 300 / scale, 150 / scale])
        np.testing.assert_allclose(origin - size / 2, [7 - 450, 1000 - 150, -50 - 75])


def test_multiscale_transformation_is_applied(source):
    multiscale_fields = {
        "coordinateTransformations": [
            {"type": "scale", "scale": [10, 10]},
            {"type": "translation", "translation": [3, 3]},
        ]
    }
    add_image(
        zarr.create_group(source), create_noise((6, 6)), "yx", [2, 2], [1, 1], multiscale_fields
    )
    np.testing.assert_allclose(
        get_scale_and_translation(zarr.open(upscale_file(source))), [[10, 10], [8, 8]]
    )


def test_pyramid_levels_cover_the_same_extent(source):
    image, cells = create_noise((3, 1101), "float32"), create_noise((3, 1101))
    add_image(root := zarr.create_group(source), image, "yx")
    set_ome_attributes(root.create_group("labels"), labels=["cells"])
    add_image(root.create_group("labels/cells"), cells, "yx")
    result = zarr.open(upscale_file(source))
    assert [result[level].shape for level in "012"] == [(6, 2202), (3, 1101), (2, 551)]
    halved = BICUBIC(image).reshape(3, 2, 1101, 2).mean((1, 3))
    np.testing.assert_allclose(result["1"][:], halved, atol=1e-6)
    np.testing.assert_array_equal(result["labels/cells/1"][:], cells)
    for level in range(3):
        size, origin = get_scale_and_translation(result, level)
        np.testing.assert_allclose([size, origin - size / 2], [[2**level / 2] * 2, [-0.5] * 2])


def test_every_plate_field_is_upscaled(source):
    root, fields = (
        zarr.create_group(source),
        {"A/1/0": create_noise((6, 7)), "B/2/0": create_noise((6, 7), seed=1)},
    )
    plate = {"wells": [{"path": "A/1"}, {"path": "B/2"}], "name": "screen"}
    set_ome_attributes(root, plate=plate)
    for path, image in fields.items():
        add_image(root.create_group(path), image, "yx")
        set_ome_attributes(root[path[:3]], well={"images": [{"path": "0"}]})
    result = zarr.open(upscale_file(source))
    assert get_ome_attributes(result)["plate"] == plate
    for path, image in fields.items():
        assert get_ome_attributes(result[path[:3]])["well"] == {"images": [{"path": "0"}]}
        np.testing.assert_array_equal(result[f"{path}/0"][:], BICUBIC(image))


def test_version_0_1_has_five_unnamed_axes(source):
    root = zarr.create_group(source, zarr_format=2)
    root.create_array("0", data=(image := create_noise((1, 2, 1, 6, 3))))
    set_ome_attributes(root, multiscales=[{"version": "0.1", "datasets": [{"path": "0"}]}])
    np.testing.assert_array_equal(
        zarr.open(upscale_file(source))["0"][:], BICUBIC(image, channel_axis=1)
    )


def test_rgb_round_trips_and_fluorescence_is_not_rgb(tmp_path, source, photograph):
    Image.fromarray(photograph).save(tmp_path / "a.png")
    intermediate = upscale_file(tmp_path / "a.png", "b.zarr")
    assert zarr.open(intermediate)["0"].shape == (3, 240, 288)
    with Image.open(upscale_file(intermediate, "c.png")) as result:
        np.testing.assert_array_equal(result, BICUBIC(BICUBIC(photograph)))
    channels = [{"label": "dye", "color": colour} for colour in ("FF0000", "00FF00", "0000FF")]
    add_image(
        zarr.create_group(source),
        create_noise((3, 6, 6), "uint8"),
        "cyx",
        omero={"channels": channels},
    )
    assert io.read_record(upscale_file(source)).settings["rgb"] is False


def test_calibration_converts_between_ome_tiff_and_ome_zarr(tmp_path):
    metadata = {"axes": "ZCYX", "PhysicalSizeX": 0.4, "PhysicalSizeY": 0.4, "PhysicalSizeZ": 2}
    metadata["Channel"] = {"Name": ["DAPI", "GFP"]}
    tifffile.imwrite(tmp_path / "a.ome.tif", stack := create_noise((5, 2, 6, 7)), metadata=metadata)
    result = zarr.open(intermediate := upscale_file(tmp_path / "a.ome.tif", "b.ome.zarr"))
    np.testing.assert_array_equal(result["0"][:], BICUBIC(stack).swapaxes(0, 1))
    np.testing.assert_allclose(
        get_scale_and_translation(result), [[1, 2, 0.2, 0.2], [0, 0, -0.1, -0.1]]
    )
    assert get_ome_attributes(result)["multiscales"][0]["axes"][1] == {
        "name": "z",
        "type": "space",
        "unit": "micrometer",
    }
    pixels = tifffile.xml2dict(tifffile.tiffcomment(upscale_file(intermediate, "c.tif")))["OME"][
        "Image"
    ]["Pixels"]
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeZ"], pixels["SizeZ"]) == (0.1, 2, 5)
    assert [channel["Name"] for channel in pixels["Channel"]] == ["DAPI", "GFP"]


def test_several_images_become_a_numbered_collection(tmp_path):
    images = create_noise((6, 7)), create_noise((9, 5))
    for image in images:
        tifffile.imwrite(tmp_path / "a.tif", image, append=True)
    result = zarr.open(upscale_file(tmp_path / "a.tif", "b.zarr"))
    assert get_ome_attributes(result)["bioformats2raw.layout"] == 3
    for number, image in enumerate(images):
        np.testing.assert_array_equal(result[f"{number}/0"][:], BICUBIC(image))


def test_labels_are_neither_interpolated_nor_dropped(source, capsys):
    add_image(root := zarr.create_group(source), create_noise((6, 6)), "yx")
    set_ome_attributes(root.create_group("labels"), labels=["cells"])
    add_image(root.create_group("labels/cells"), create_noise((6, 6)), "yx", **{"image-label": {}})
    assert "label image" in get_error_line(capsys, source / "labels/cells", "../../../b.zarr")
    assert "cannot hold label images. Write the result as .ome.zarr" in get_error_line(
        capsys, source, "b.tif"
    )


def test_a_plain_zarr_array(source):
    zarr.create_array(source, data=(stack := create_noise((2, 8, 9))))
    np.testing.assert_array_equal(zarr.open(upscale_file(source))["0"][:], BICUBIC(stack))


@pytest.mark.parametrize(
    ("shape", "chunks", "message"),
    [
        ((10**9, 10**9), (512, 512), "limit of 10^13"),
        ((10**6, 10**6), (10**6, 10**6), "limit of 4 GiB"),
    ],
)
def test_zarr_above_the_limits_is_rejected(source, capsys, shape, chunks, message):
    zarr.create_array(source, shape=shape, chunks=chunks, dtype="uint8")
    assert message in get_error_line(capsys, source)


def test_a_damaged_chunk_is_reported(source, capsys):
    add_image(zarr.create_group(source), create_noise((20, 20)), "yx")
    (source / "s0/c/2/2").write_bytes(b"invalid")
    assert str(source) in get_error_line(capsys, source)


@pytest.mark.parametrize(
    "array",
    [
        create_noise((2, 2, 2, 2, 5, 6)),
        create_noise((5, 6, 3), "f4"),
        create_noise((5, 6, 1)),
        create_noise((5, 6), ">i2"),
        create_noise((5, 6)).T,
    ],
    ids=lambda array: f"{array.shape}{array.dtype}",
)
@pytest.mark.parametrize(("name", "load"), [("b.npy", np.load), ("b.tif", tifffile.imread)])
def test_npy_is_read_as_an_array_is(tmp_path, array, name, load):
    np.save(tmp_path / "a.npy", array)
    np.testing.assert_array_equal(
        load(result := upscale_file(tmp_path / "a.npy", name)), BICUBIC(array, rgb=False)
    )
    assert io.read_record(result).model == "bicubic"


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[{}]]), "Python objects"),
        (np.ones((4, 4), bool), "model 'nearest'"),
        (np.ones((4, 4), complex), "complex"),
        (np.ones(4), "at least 2 axes"),
        (np.ones((0, 4)), "empty"),
    ],
)
def test_npy_without_an_image_is_rejected(tmp_path, capsys, array, message):
    np.save(tmp_path / "a.npy", array)
    assert message in get_error_line(capsys, tmp_path / "a.npy")


def test_labels_follow_corrected_axes_and_pixel_sizes(tmp_path):
    group = zarr.open_group(source := tmp_path / "a.zarr", mode="w")
    add_image(group, create_noise((3, 8, 9)), "zyx", [5, 2, 2])
    set_ome_attributes(labels := group.create_group("labels"), labels=["cells"])
    add_image(labels.create_group("cells"), create_noise((3, 8, 9), "uint8"), "zyx", [5, 2, 2])
    result = read_picture(upscale_file(source, "b.zarr", "--pixel-size", "3um", "--axes", "TYX"))
    assert (result.axes, result.steps["X"].size) == ("TYX", 1.5)
    assert (result.labels[0].axes, result.labels[0].steps) == (result.axes, result.steps)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_an_xarray_s_store_keeps_its_axes_and_missing_values(tmp_path, zarr_format, dtype):
    values = create_noise((12, 14, 40), "uint8").astype(dtype)
    values[2:5, 3:9] = -9999
    array = xr.DataArray(values, dims=("y", "x", "time"), name="a")
    options = {"encoding": {"a": {"_FillValue": -9999}}, "consolidated": False}
    array.to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format, **options)
    result = np.load(upscale_file(tmp_path / "a.zarr/a", "b.npy"))
    np.testing.assert_array_equal(result == -9999, (values == -9999).repeat(2, 0).repeat(2, 1))
    assert result[result != -9999].min() > -200
