"""Georeferenced rasters, written and read back by GDAL."""

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.enums import Resampling
from rasterio.rpc import RPC
from rasterio.transform import RPCTransformer
from upscaling import create_noise, get_error_line, read_picture, upscale_file, write_tiff

import sr_plugins
from sr_plugins.io import limits

TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "a.tif"


def create_raster(path, bands, **options):
    count, height, width = bands.shape
    options = {"crs": "EPSG:32633", "transform": TRANSFORM, "dtype": bands.dtype, **options}
    dataset = rasterio.open(path, "w", "GTiff", width, height, count, **options)
    dataset.write(bands)
    return dataset


def test_band_metadata_is_kept_or_applied(source, capsys):
    with create_raster(source, np.full((2, 8, 9), 43_997, np.uint16)) as dataset:
        dataset.scales, dataset.offsets = (0.00341802, 1), (149, 0)
        dataset.units, dataset.descriptions = ("K", "m"), ("Température <&>", "height")
        dataset.update_tags(SENSOR="TIRS")
        dataset.update_tags(1, STATISTICS_MAXIMUM="5")
    with rasterio.open(source) as before, rasterio.open(upscale_file(source)) as after:
        for name in ("scales", "offsets", "units", "descriptions", "bounds", "crs"):
            assert getattr(after, name) == getattr(before, name)
        assert (after.tags()["SENSOR"], after.tags(1)) == ("TIRS", {})
    np.testing.assert_allclose(np.load(upscale_file(source, "b.npy"))[0, 0], [299.38, 43_997], 1e-4)
    assert "Not kept in NumPy: channel names, georeferencing" in capsys.readouterr().err


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("scale", [3, 2.3])
def test_internal_mask_is_kept_and_does_not_bleed(source, monkeypatch, is_streamed, scale):
    if is_streamed:
        monkeypatch.setattr(limits, "LARGE_INPUT", 0)
        monkeypatch.setattr(limits, "LARGE_RESULT", 0)
    mask = np.zeros((20, 600), np.uint8)
    mask[:, 151:] = 255
    with create_raster(source, np.stack([mask // 255 * 200] * 3), photometric="rgb") as dataset:
        dataset.write_mask(mask)
    with rasterio.open(path := upscale_file(source, None, "-s", scale)) as result:
        np.testing.assert_array_equal(
            result.dataset_mask(), sr_plugins.upscale(mask, scale, "nearest")
        )
        assert result.bounds == pytest.approx((500_000, 3_999_800, 506_000, 4_000_000))
        assert set(result.read(masked=True).compressed()) == {200}
    if is_streamed:
        with rasterio.open(path, overview_level=0) as overview:
            assert set(overview.read(masked=True).compressed()) == {200}


def test_no_data_is_not_averaged_into_overviews(source):
    bands = np.full((1, 40, 700), 100, np.int16)
    bands[:, 11:30, 101:300] = -9999
    with create_raster(source, bands, nodata=-9999, tiled=True) as dataset:
        dataset.build_overviews([2], Resampling.average)
    path = upscale_file(source, None, "-s", 3)
    for level in range(2):
        with rasterio.open(path, overview_level=level) as overview:
            assert set(np.unique(overview.read())) == {100, -9999}


@pytest.mark.parametrize(
    ("dtype", "bits", "no_data"), [("u1", 4, 15), ("u2", 12, 4095), ("u1", 8, 0)]
)
def test_no_data_survives_packed_samples_and_palettes(source, dtype, bits, no_data):
    bands = (create_noise((1, 12, 12), dtype) % 2 * (2**bits - 3) + 1).astype(dtype)
    bands[:, 4:7, 4:7] = no_data
    options = {"photometric": "palette"} if bits == 8 else {"nbits": bits}
    with create_raster(source, bands, nodata=no_data, **options) as dataset:
        if bits == 8:
            dataset.write_colormap(1, {0: (9, 9, 200), 1: (0, 90, 0), 254: (0, 99, 0)})
    with rasterio.open(upscale_file(source)) as result:
        np.testing.assert_array_equal(
            result.dataset_mask() == 0, (bands[0] == no_data).repeat(2, 0).repeat(2, 1)
        )
        assert result.read(masked=True).max() < (110 if bits == 8 else no_data)


def test_rpc_maps_the_ground_to_the_same_point(source):
    def create_polynomial(*terms):
        return [*terms, *[0] * (20 - len(terms))]

    rpc = RPC(
        height_off=0, height_scale=1, lat_off=10, lat_scale=0.1, long_off=20, long_scale=0.1,
        line_off=4, line_scale=5, samp_off=3, samp_scale=6,
        line_num_coeff=create_polynomial(0.1, 0, -1), line_den_coeff=create_polynomial(1),
        samp_num_coeff=create_polynomial(0, 1), samp_den_coeff=create_polynomial(1),
    )  # fmt: skip
    create_raster(source, create_noise((1, 8, 9)), rpcs=rpc).close()
    with (
        rasterio.open(upscale_file(source, None, "-s", 3)) as result,
        RPCTransformer(rpc) as before,
        RPCTransformer(result.rpcs) as after,
    ):
        expected = 3 * np.array(before.rowcol(20.03, 10.02, op=float))
        np.testing.assert_allclose(after.rowcol(20.03, 10.02, op=float), expected)


@pytest.mark.parametrize(("name", "world_name"), [("a.tif", "a.tfw"), ("a.png", "a.wld")])
@pytest.mark.parametrize("result_name", ["b.tif", "b.png", "b.jpg"])
def test_world_file_is_honored(tmp_path, name, world_name, result_name):
    Image.fromarray(create_noise((8, 9), "uint8")).save(source := tmp_path / name)
    (tmp_path / world_name).write_text("2\n0.1\n0.2\n-2\n100\n500\n")
    with rasterio.open(source) as before, rasterio.open(upscale_file(source, result_name)) as after:
        np.testing.assert_allclose(after.bounds, before.bounds)
        assert after.transform.a == 1


def test_a_world_file_is_part_of_its_image(tmp_path, capsys):
    for name in "map.png", "plain.png":
        Image.fromarray(create_noise((8, 9), "uint8")).save(tmp_path / name)
    source, world_path = tmp_path / "map.png", tmp_path / "result.pgw"
    (tmp_path / "map.pgw").write_text("2\n0\n0\n-2\n100\n500\n")
    upscale_file(source, "result.png")
    world_path.unlink()
    upscale_file(source, "result.png")
    assert world_path.exists()
    assert "georeferencing sets" in get_error_line(capsys, source, "b.png", "--pixel-size", "1m")
    (tmp_path / "map.pgw").write_text("2\n0\n0\n-2\n101\n500\n")
    assert "from another input" in get_error_line(capsys, source, "result.png")
    upscale_file(tmp_path / "plain.png", "result.png", "--overwrite")
    assert not world_path.exists()


def test_orientation_does_not_move_pixels_off_their_coordinates(source):
    tags = [
        (274, "H", 1, 4, True),
        (33550, "d", 3, (1, 1, 0), True),
        (33922, "d", 6, (0,) * 6, True),
    ]
    write_tiff(source, np.repeat([[10], [200]], 4, 0).repeat(8, 1).astype(np.uint8), extratags=tags)
    assert tifffile.imread(result := upscale_file(source))[0, 0] == 10
    assert read_picture(result).data[0, 0] == 10
