"""--scale-z, --isotropic and --context, and the calibration of their results in each format."""

import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from upscaling import BICUBIC, create_noise, get_error_line, read_picture, run_command, upscale_file

import sr_plugins
from sr_plugins import io
from sr_plugins.cli import main
from sr_plugins.io import limits

STACK = create_noise((4, 2, 8, 9))
SIZES = {
    "PhysicalSizeX": 0.2,
    "PhysicalSizeY": 0.2,
    "PhysicalSizeZ": 500,
    "PhysicalSizeZUnit": "nm",
}


def get_extent(picture, letter):
    step = picture.steps[letter]
    return step.origin - step.size / 2, step.size * picture.get_length(letter)


@pytest.mark.parametrize(("name", "is_streamed"), [("b.ome.tif", False), ("b.ome.zarr", True)])
@pytest.mark.parametrize(
    ("flags", "scale"),
    [
        (["--isotropic"], (2.5, 1, 1)),
        (["--isotropic", "-s", 2], (5, 2, 2)),
        (["--scale-z", 3, "--width", 18], (3, 2, 2)),
    ],
)
def test_z_scaling_covers_the_same_volume(
    tmp_path, monkeypatch, capsys, name, is_streamed, flags, scale
):
    monkeypatch.setattr(limits, "LARGE_RESULT", 0 if is_streamed else 2**29)
    planes = {
        "PositionZ": np.repeat(7000 + 500 * np.arange(4), 2).tolist(),
        "PositionZUnit": ["nm"] * 8,
    }
    metadata = {"axes": "ZCYX", **SIZES, "Plane": planes}
    tifffile.imwrite(source := tmp_path / "a.ome.tif", STACK, metadata=metadata)
    result = read_picture(path := upscale_file(source, name, *flags)).move_axes_last("ZCYX")
    np.testing.assert_array_equal(result.data, BICUBIC(STACK, scale, channel_axis=1))
    assert get_extent(result, "Z") == pytest.approx((6750, 2000))
    assert io.read_record(path).settings["scale"] == list(scale)
    assert run_command(source, "-o", path, *flags) == 0
    assert run_command(source, "-o", path, "--scale-z", 2) == 1
    assert "is done already" in capsys.readouterr().err


def test_descending_plane_positions_keep_their_direction(tmp_path):
    planes = {"PositionZ": [3.0, 2.0, 1.0, 0.0], "ExposureTime": [0.5] * 4}
    metadata = {"axes": "ZYX", "Plane": planes}
    tifffile.imwrite(
        source := tmp_path / "a.ome.tif", STACK[:, 0], metadata=metadata, photometric="minisblack"
    )
    xml = tifffile.tiffcomment(upscale_file(source, None, "--scale-z", 2))
    planes = tifffile.xml2dict(xml)["OME"]["Image"]["Pixels"]["Plane"]
    assert [plane["PositionZ"] for plane in planes] == pytest.approx(3.25 - np.arange(8) / 2)
    assert {plane["ExposureTime"] for plane in planes} == {0.5}


@pytest.mark.filterwarnings("ignore::DeprecationWarning:mrcfile", "ignore:Setting the")
def test_z_geometry_of_imagej_nifti_mrc_and_fits(tmp_path):
    volume = STACK[:, 0].astype(np.float32)
    metadata = {"axes": "ZYX", "spacing": 3, "unit": "um", "zorigin": 2}
    tifffile.imwrite(source := tmp_path / "a.tif", volume, imagej=True, metadata=metadata)
    with tifffile.TiffFile(upscale_file(source, None, "--isotropic")) as file:
        assert [file.imagej_metadata[key] for key in ("slices", "spacing", "zorigin")] == [12, 1, 7]
    nibabel.Nifti1Image(volume.T, np.diag([1.0, 1, 3, 1])).to_filename(source := tmp_path / "a.nii")
    result = nibabel.load(upscale_file(source, None, "--isotropic"))
    assert (result.shape, result.affine[2].tolist()) == ((9, 8, 12), [0, 0, 1, -1])
    with mrcfile.new(source := tmp_path / "a.mrc", volume) as file:
        file.voxel_size = 1, 1, 3
    with mrcfile.open(upscale_file(source, None, "--isotropic")) as file:
        assert (len(file.data), file.voxel_size.item(), file.header.origin.z) == (12, (1, 1, 1), -1)
    fits.writeto(source := tmp_path / "a.fits", volume, fits.Header({"CDELT3": 3, "CRPIX3": 1}))
    header = fits.getheader(upscale_file(source, None, "--scale-z", 3))
    assert [header[key] for key in ("NAXIS3", "CDELT3", "CRPIX3")] == [12, 1, 2]


def test_context_uses_the_named_axis(tmp_path):
    stack = np.random.default_rng(0).poisson(20, (5, 2, 16, 16)).astype(np.float32)
    tifffile.imwrite(source := tmp_path / "a.ome.tif", stack, metadata={"axes": "TZYX"})
    result = read_picture(upscale_file(source, None, "-m", "restore", "-s", 1, "--context", "t"))
    restore = sr_plugins.get("restore")
    np.testing.assert_array_equal(result.data, restore(stack, 1, context_axis=0))
    assert not np.array_equal(result.data, restore(stack, 1))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--isotropic", "--axes", "ZCYX"], "does not state them"),
        (["--scale-z", 2], "QQYX, without Z"),
        (["--scale-z", 0.5], "from 1 to 16"),
        (["--scale-z", 2, "--uncertainty", "-m", "restore", "--axes", "ZCYX"], "no uncertainty"),
        (["--context", "z"], "cannot use adjacent planes"),
    ],
)
def test_invalid_stack_option_is_reported(tmp_path, capsys, flags, message):
    np.save(tmp_path / "a.npy", STACK)
    assert message in get_error_line(capsys, tmp_path / "a.npy", None, *flags)


def test_check_scores_z_scaling(tmp_path, capsys):
    metadata = {"axes": "ZYX", **SIZES, "PhysicalSizeZ": 400}
    tifffile.imwrite(
        source := tmp_path / "a.ome.tif", create_noise((24, 40, 40)), metadata=metadata
    )
    assert main(["check", str(source), "-m", "mcan-t", "--isotropic"]) == 0
    assert "mcan-t, Z" in capsys.readouterr().out


def test_imagej_s_default_spacing_origin_and_labels_follow_new_planes(tmp_path):
    metadata = {"axes": "ZCYX", "unit": "um", "zorigin": 2, "Labels": list("abcd")}
    stack = create_noise((2, 2, 8, 9))
    tifffile.imwrite(source := tmp_path / "a.tif", stack, imagej=True, metadata=metadata)
    with tifffile.TiffFile(upscale_file(source, "b.tif", "--scale-z", 2)) as file:
        result = file.imagej_metadata
    assert (result["spacing"], result["zorigin"], result["Labels"]) == (0.5, 4.5, list("ababcdcd"))
