"""Adjacent planes as a model's context."""

from collections import Counter

import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import ndimage
from skimage import data

import sr_plugins

restore = sr_plugins.get("restore")
SCENE = ndimage.gaussian_filter(data.camera()[60:260, 180:380].astype(np.float32), 1)


class Mean(sr_plugins.Model):
    """The mean of a plane and its context, which shows where context is used."""

    scales, reach, normalization, context_offsets = (1, 2), 0, "none", (-2, -1, 1, 2)
    tile_size, thread_safe = 96, True

    def upscale(self, plane, scale):
        return plane.mean(0, keepdims=True).repeat(scale, 1).repeat(scale, 2)


mean = sr_plugins.Upscaler(Mean())


def create_movie(speed=0, side=64, noise=20, frame_count=5):
    """Return the noisy frames of a scene that moves by `speed` pixels a frame, and their truth."""
    starts = speed * np.arange(frame_count)
    truth = np.stack([SCENE[start : start + side, start : start + side] for start in starts])
    return truth + np.random.default_rng(0).normal(0, noise, truth.shape).astype("f4"), truth


def measure_gain(movie, truth):
    errors = [np.square(restore(movie, 1, context_axis=a) - truth).mean() for a in (None, 0)]
    return 10 * np.log10(errors[0] / errors[1])


def test_repeated_frames_gain():
    assert measure_gain(*create_movie()) > 1.2


@pytest.mark.parametrize(("speed", "noise"), [(3, 3), (6, 10), (25, 20)])
def test_fast_motion_loses_nothing(speed, noise):
    assert measure_gain(*create_movie(speed, noise=noise)) > -0.1


def test_texture_that_changes_between_planes_is_not_taken_for_correlated_noise():
    rng = np.random.default_rng(0)
    texture = ndimage.gaussian_filter(rng.normal(size=(5, 96, 96)), (0, 0.9, 0.9))
    texture /= texture.std()
    stack = texture + rng.normal(size=texture.shape)
    # The same grain without white noise is a detector's, and is averaged.
    for planes, expected in (stack, 0), (texture, 1):
        is_averaged = ~np.isclose(mean(planes, 1, context_axis=0)[2], planes[2], atol=1e-4)
        assert is_averaged.mean() == pytest.approx(expected, abs=0.35)


@pytest.mark.parametrize("upscaler", [restore, mean])
@pytest.mark.parametrize(("amplitude", "sigma"), [(5, 2), (2, 4)])
def test_an_event_stays_in_its_frame(upscaler, amplitude, sigma):
    movie, truth = create_movie(noise=10)
    movies = np.stack([movie, 2 * truth - movie])  # opposite noise, which cancels in the flux
    radii = np.hypot(*(np.indices((64, 64)) - 30))
    event = np.zeros_like(movie)
    event[2] = 10 * amplitude * np.exp(-np.square(radii / sigma) / 2)
    change = upscaler(movies + event, 1, context_axis=1) - upscaler(movies, 1, context_axis=1)
    fluxes = change.mean(0)[:, radii < 3 * sigma].sum(1) / event.sum()
    np.testing.assert_allclose(fluxes, [0, 0, 1, 0, 0], atol=0.1)


def test_context_stays_within_its_channel_and_position():
    movie, _ = create_movie(side=24)
    other = movie + np.random.default_rng(1).normal(0, 20, movie.shape).astype("f4")
    image = np.stack([np.stack([movie, other], 1), np.stack([other, other], 1)], 1)  # TPCYX
    result = mean(image, 1, context_axis=0, channel_axis=2)
    np.testing.assert_array_equal(result[:, 0, 0], mean(movie, 1, context_axis=0))
    assert result[2, 0, 0].std() < movie[2].std()


@pytest.mark.parametrize(
    "settings", [{"scale": 1.5}, {"scale": 6}, {"ensemble": True, "strength": 0.5}]
)
def test_a_single_plane_is_its_own_context_with_any_setting(settings):
    movie, _ = create_movie(side=16, frame_count=1)
    expected = restore(movie, **settings)
    np.testing.assert_allclose(restore(movie, context_axis=0, **settings), expected, atol=0.5)
    repeated = restore(movie.repeat(2, 0), context_axis=0, **settings)
    np.testing.assert_allclose(repeated[:1], expected, atol=0.5)


def test_gain_offset_and_missing_values_pass_through():
    movie = create_movie(side=32)[0].astype(float)
    movie[1, 8:12, 8:12] = np.nan
    expected = restore(movie, 1, context_axis=0)
    np.testing.assert_array_equal(np.isnan(expected), np.isnan(movie))
    result = restore(movie * 1e-20 + 1e-12, 1, context_axis=0)
    np.testing.assert_allclose((result - 1e-12) / 1e-20, expected, atol=0.5)


def test_context_lowers_the_uncertainty():
    movie, _ = create_movie(side=32)
    errors = [restore.estimate_uncertainty(movie, 1, context_axis=a).mean() for a in (None, 0)]
    assert errors[1] < 0.95 * errors[0]


def test_tiles_and_chunks_do_not_change_the_result():
    movie = np.tile(create_movie(side=40, frame_count=6)[0], (1, 1, 30))[..., :1100]
    whole = Mean()
    whole.tile_size = 2048
    expected = sr_plugins.Upscaler(whole)(movie, 2, context_axis=0)
    np.testing.assert_array_equal(mean(movie, 2, context_axis=0), expected)
    result = mean(da.from_array(movie, (1, 25, 400)), 2, context_axis=0)
    np.testing.assert_array_equal(result.compute(), expected)


def test_each_plane_is_read_once():
    class CountingStore(zarr.storage.WrapperStore):
        async def get(self, key, *arguments, **options):
            read_counts[key] += 1
            return await super().get(key, *arguments, **options)

    read_counts, (movie, _) = Counter(), create_movie(side=16, frame_count=7)
    source = zarr.create_array(
        CountingStore(zarr.storage.MemoryStore()), data=movie, chunks=(1, 16, 16)
    )
    read_counts.clear()
    result = mean(source, 1, context_axis=0)
    assert not read_counts
    np.testing.assert_array_equal(result.compute(), mean(movie, 1, context_axis=0))
    assert list(read_counts.values()) == [1] * 7


@pytest.mark.parametrize(
    ("model", "axis", "message"),
    [
        ("mcan-t", 0, "'mcan-t' cannot use adjacent planes"),
        ("restore", 1, "context_axis=1 is a spatial axis"),
        ("restore", -1, "context_axis=-1 is the channel axis"),
        ("restore", 4, "context_axis names axis 4"),
    ],
)
def test_errors_name_the_cause(model, axis, message):
    with pytest.raises(sr_plugins.SRError, match=message):
        sr_plugins.upscale(np.ones((3, 8, 8, 2)), model=model, context_axis=axis)
