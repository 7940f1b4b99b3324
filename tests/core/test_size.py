"""Tiles, threads, progress, the ensemble and scales of several passes."""

import multiprocessing
import pickle
import tracemalloc
from itertools import product

import numpy as np
import pytest
from skimage import data

import sr_plugins
from sr_plugins.core import resample


class RecordingModel(sr_plugins.Model):
    """Records the size of the largest plane that it gets."""

    reach, largest = 3, 0

    def upscale(self, plane, scale):
        self.largest = max(self.largest, plane[0].size)
        return resample.upsample_bicubic(plane, scale)


@pytest.fixture(scope="module")
def large():
    return np.pad(data.camera(), [(0, 90), (0, 200)], "symmetric")


@pytest.mark.parametrize("name", ["mcan-robust", "mcan-t"])
def test_tiles_are_close_to_the_network_s_result_on_the_whole_plane(name, large):
    """The tiles' gates come from a sample of the plane, so the two are not identical."""
    up = sr_plugins.get(name)
    expected = 255 * up.model.upscale(large[None] / np.float32(255), 2)[0].clip(0, 1)
    assert np.abs(up(large, dtype="f4") - expected).mean() < 0.35


def test_a_periodic_plane_has_a_periodic_result_across_tiles(large):
    """A seam, or gates that differ between tiles, would break the period."""
    result = sr_plugins.get("mcan-robust")(np.tile(large[100:164, 200:264], (10, 12)), dtype="f4")
    periods = result.reshape(10, 128, 12, 128)[1:-1, :, 1:-1]
    assert np.ptp(periods, axis=(0, 2)).max() < 1


def test_the_default_model_gives_the_same_result_in_any_tiles(large):
    whole, tiled = (sr_plugins.get("restore") for _ in range(2))
    tiled.model.tile_size, image = 256, large[:301, :330].astype(np.uint16)
    np.testing.assert_allclose(tiled(image, dtype="f4"), whole(image, dtype="f4"), atol=0.25)


def test_tiles_with_holes_and_hot_pixels_equal_the_untiled_result(large):
    image = large.astype(np.float32)
    image[290:320, 100:500], image[301, 356], image[5, 355] = np.nan, np.inf, 1e5
    tiled, whole = RecordingModel(), RecordingModel()
    whole.reach = None
    actual, expected = (sr_plugins.Upscaler(model)(image) for model in (tiled, whole))
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert tiled.largest < image.size / 3
    assert whole.largest == image.size


def test_working_memory_does_not_grow_with_the_plane(large):
    up, peaks = sr_plugins.get("bicubic"), []
    up(large)
    for repeats in 3, 6:
        image = np.tile(large, (repeats, repeats))
        tracemalloc.start()
        result = up(image)
        peaks.append(tracemalloc.get_traced_memory()[1] - result.nbytes)
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("shape", [(1, 40000), (40000, 2)])
def test_a_long_thin_plane(shape):
    image = np.sin(np.arange(40000) / 9).repeat(min(shape)).reshape(shape)
    result = sr_plugins.get("mcan-t")(image).mean(np.argmin(shape))
    assert np.abs(result - np.sin((np.arange(80000) - 0.5) / 18)).mean() < 0.03


@pytest.mark.parametrize("shape", [(700, 1100), (300, 16, 16), (3, 200, 200)])
def test_progress_counts_up_and_its_exception_stops_the_work(shape):
    image, reports = np.random.default_rng(0).random(shape), []
    up = sr_plugins.get("bicubic")
    up(image, progress=lambda *report: reports.append(report))
    done, totals = zip(*reports, strict=True)
    assert list(done) == sorted(set(done))
    assert len(done) > 2
    assert set(totals) == {done[-1]}

    def cancel(done, total):
        reports.append(done)
        if done:
            raise KeyboardInterrupt

    reports.clear()
    with pytest.raises(KeyboardInterrupt):
        up(image, progress=cancel)
    assert len(reports) == 2


def test_the_ensemble_is_the_mean_over_flips_and_rotations(photograph):
    up, image = sr_plugins.get("mcan-t"), photograph[:40, :56, 0] - 128.0
    transformed = [
        np.rot90(up(np.rot90(image[::flip], turns)), -turns)[::flip]
        for flip, turns in product([1, -1], range(4))
    ]
    np.testing.assert_allclose(up(image, ensemble=True), np.mean(transformed, 0), atol=1e-3)


@pytest.mark.parametrize("scale", range(5, 17))
def test_any_integer_scale_keeps_pixel_centers(scale):
    def sample_wave(n, m):
        y, x = (np.indices((20 * n, 24 * n)) + 0.5) / n
        return (np.sin(y / 2) + np.cos(x / 3))[m : 20 * n - m, m : 24 * n - m]

    result = sr_plugins.get("mcan-s")(sample_wave(1, 0), scale)
    assert result.shape == (20 * scale, 24 * scale)
    border = 3 * scale
    assert np.abs(result[border:-border, border:-border] - sample_wave(scale, border)).mean() < 0.02


def test_later_passes_are_tiled_too(large):
    image, tiled, whole = large[:260, :280].astype(np.float32), RecordingModel(), RecordingModel()
    whole.reach = None
    actual, expected = (sr_plugins.Upscaler(model)(image, 7) for model in (tiled, whole))
    np.testing.assert_allclose(actual, expected, atol=0.01)
    assert tiled.largest <= 520**2 < whole.largest


def test_an_upscaler_can_be_pickled(photograph):
    up = sr_plugins.get("mcan-t")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(up))(photograph), up(photograph))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_process_can_upscale(photograph):
    up = sr_plugins.get("mcan-t")
    expected = up(photograph)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(up, [photograph]).get(60), expected)
