"""The functions behind the widgets, without Qt."""

import dask.array as da
import numpy as np
import pytest
import zarr
from scipy.ndimage import gaussian_filter

import sr_plugins


def create_image(*shape):
    smooth = gaussian_filter(np.random.default_rng(0).random(shape), 1.2, axes=(-2, -1))
    return (4000 * smooth).astype(np.uint16)


class PeriodicSlide:
    """A slide that repeats one tile, and counts the pixels that are read."""

    shape, ndim, dtype = (3, 100_000, 100_000), 3, np.dtype(np.uint16)

    def __init__(self):
        self.tile, self.read_count = create_image(3, 64, 64), 0

    def __getitem__(self, index):
        ranges = [range(length)[span] for length, span in zip(self.shape, index, strict=True)]
        self.read_count += np.prod([len(span) for span in ranges])
        assert self.read_count < 1e7
        return self.tile[np.ix_(*(np.array(span) % 64 for span in ranges))]


@pytest.mark.parametrize("shear", [[0.5], [[1, 0.5], [0, 1]]])
def test_overlay_matches_a_worked_example(shear):
    rotation = [[0, -1], [1, 0]]
    result = sr_plugins.overlay(
        2, [0, 1], scale=(4, 8), translate=(10, 20), rotate=rotation, shear=shear, corner=(1, 0)
    )
    # The first center is at (0.75, -0.25): scaled (3, -2), sheared (2, -2), rotated (2, 2).
    assert (result["scale"].tolist(), result["translate"].tolist()) == ([2, 4], [12, 22])


@pytest.mark.parametrize("region", [np.s_[:40, :50], np.s_[300:364, 530:]])
def test_a_preview_is_that_part_of_the_result(region):
    image, upscaler = create_image(520, 600), sr_plugins.get("mcan-t")
    image[100:110, 100:110] += 3000  # sets the plane's range, and lies in neither region
    result = sr_plugins.Preview(upscaler, da.from_array(image, 200))(region)
    index = tuple(
        slice(span.start and 2 * span.start, span.stop and 2 * span.stop) for span in region
    )
    np.testing.assert_allclose(result.upscaled, upscaler(image)[index], atol=np.ptp(image) / 255)
    np.testing.assert_allclose(result.bicubic, sr_plugins.get("bicubic")(image)[index], atol=1)


def test_a_preview_of_color_with_alpha():
    image = np.moveaxis(create_image(4, 40, 7000) // 16, 0, -1).astype(np.uint8)
    image[10:20, 110:120, 3] = 0
    upscaler = sr_plugins.get("bicubic")
    result = sr_plugins.Preview(upscaler, image, 3)(np.s_[5:30, 100:140])
    np.testing.assert_allclose(result.upscaled, upscaler(image, 3)[15:90, 300:420], atol=1)


def test_side_by_side_follows_the_screen():
    result = sr_plugins.Preview(sr_plugins.get("mcan-t"), create_image(20, 30))(np.s_[:, :])
    upwards = result.side_by_side((-3, 1))
    np.testing.assert_array_equal(upwards[20:], result.bicubic[20:])
    np.testing.assert_array_equal(upwards[:19], result.upscaled[:19])


def test_a_slide_is_previewed_and_sampled_without_being_read():
    slide = PeriodicSlide()
    preview = sr_plugins.Preview(sr_plugins.get("bicubic"), slide, channel_axis=0)
    result = preview(np.s_[64_010:64_050, 6_410:6_450]).upscaled
    expected = sr_plugins.get("bicubic")(slide.tile)[:, 20:100, 20:100]
    np.testing.assert_allclose(result, expected, atol=1)
    assert slide.read_count < 2e5
    assert sr_plugins.excerpt(slide, pixels=2**21).high.shape == (2, 1, 1020, 1020)
    with pytest.raises(sr_plugins.SRError, match="is a stack"):
        sr_plugins.Preview(sr_plugins.get("bicubic"), slide)


def test_an_excerpt_crops_a_pair_identically_and_skips_blank_planes():
    low = create_image(4, 30, 700)
    low[1] = 7
    result = sr_plugins.excerpt(zarr.array(low.repeat(3, 1).repeat(3, 2)), da.from_array(low))
    assert result.high.shape == (9, 1, 90, 699)
    np.testing.assert_array_equal(result.high[..., ::3, ::3], result.low)


@pytest.mark.parametrize(
    ("shape", "options", "axes"),
    [
        ((2, 12, 14, 3), {}, "TSYX"),
        ((12, 2, 14, 3), {"spatial_axes": (0, 2), "channel_axis": None}, "TZYX"),
        ((1, 1, 2, 1, 12, 14), {}, "QYX"),
        ((2, 4200), {}, "YX"),
    ],
)
def test_a_result_on_disk_has_the_axes_of_its_source(tmp_path, shape, options, axes):
    image, upscaler = (create_image(*shape) // 16).astype(np.uint8), sr_plugins.get("bicubic")
    path = tmp_path / "result.ome.zarr"
    stored = sr_plugins.upscale_for_viewer(upscaler, image, path=path, **options)
    in_memory = sr_plugins.upscale_for_viewer(upscaler, zarr.array(image), **options)
    assert len(stored) == (5 if shape[-1] > 4096 else 1)
    for level, expected in zip(stored, in_memory, strict=True):
        np.testing.assert_array_equal(level, expected)
    np.testing.assert_array_equal(in_memory[0], upscaler(image, **options))
    assert sr_plugins.io.read(path)[0].axes == axes
    assert sr_plugins.io.read_record(path).model == "bicubic"


def test_a_lazy_result_is_computed_in_blocks_with_progress(tmp_path):
    image = zarr.array(np.tile(create_image(1, 100, 100), (3, 6, 6)), chunks=(1, 200, 200))
    reads, fractions = [], []
    recorded = da.from_zarr(image).map_blocks(lambda b: reads.append(b.size) or b, meta=image[:0])
    sr_plugins.upscale_for_viewer(
        sr_plugins.get("bicubic"),
        recorded,
        progress=lambda done, total: fractions.append(done / total),
    )
    assert max(reads) == 200 * 200
    assert len(set(fractions)) > 10
    assert 0.8 < max(fractions) <= 1


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("a.png", (8, 8), "End it in .ome.zarr"),
        ("missing/a.ome.zarr", (8, 8), "does not exist"),
        ("a.ome.zarr", (2, 2, 2, 2, 8, 8), "at most five axes"),
    ],
)
def test_a_path_that_cannot_hold_the_result_is_rejected(tmp_path, name, shape, message):
    with pytest.raises(sr_plugins.SRError, match=message):
        sr_plugins.upscale_for_viewer(
            sr_plugins.get("bicubic"), create_image(*shape), path=tmp_path / name
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("scale", "height"), [(1, 700), (2, 1800), (3, 700)])
def test_a_preview_of_the_default_model_is_exact_at_any_offset(scale, height):
    rng = np.random.default_rng(scale)
    image = rng.poisson(create_image(height, 700)).astype(np.uint16)
    upscaler = sr_plugins.get(sr_plugins.DEFAULT)
    expected = upscaler(image, scale, strength=0.7)
    preview = sr_plugins.Preview(upscaler, image, scale, strength=0.7)
    for top, left in rng.integers(0, 650, (4, 2)).tolist():
        result = preview(np.s_[top : top + 37, left : left + 50]).upscaled
        crop = expected[scale * top : scale * (top + 37), scale * left : scale * (left + 50)]
        np.testing.assert_allclose(result, crop, atol=1)
