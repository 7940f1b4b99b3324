"""A dask or zarr array in, a lazy dask array out."""

import threading
import weakref

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from scipy.ndimage import gaussian_filter

import sr_plugins
from sr_plugins.core import block_plan, lazy_readers
from sr_plugins.runtime import threads


class Gated(sr_plugins.Model):
    """Depends on the whole plane and on a pixel's neighbors, as MCAN does."""

    scales, reach, thread_safe, channels = (2,), 3, True, (1, 3)

    def __init__(self):
        self.statistics_count, self.threads = 0, set()

    def upscale(self, plane, scale):
        return self.render(plane, scale, {})

    def render(self, tile, scale, global_statistics):
        self.statistics_count += not global_statistics
        self.threads.add(threads.get_thread_count())
        gate = global_statistics.setdefault("gate", float(tile.std()))
        mixed = tile + gate * (
            tile**2 - np.roll(tile, (3, 3), (1, 2)) ** 2 * _make_interior_mask(tile)
        )
        return mixed.repeat(scale, 1).repeat(scale, 2)


def _make_interior_mask(tile):
    mask = np.zeros_like(tile)
    mask[:, 3:, 3:] = 1
    return mask


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Blocks of 512 pixels a side, so that a small plane has several."""
    monkeypatch.setattr(block_plan, "_MAX_BLOCK_PIXELS", 1 << 20)


@pytest.fixture
def gated():
    return sr_plugins.Upscaler(Gated())


def make_scene(shape, dtype="uint16", seed=0):
    noise = np.random.default_rng(seed).random(shape, np.float32)
    return (noise * np.linspace(40, 250, noise.size, dtype="f4").reshape(shape)).astype(dtype)


@pytest.mark.parametrize(
    "chunks", [-1, (100, 333), (7, 1100), (512, 512), ((1, 1, 698), (1099, 1))]
)
def test_the_result_is_the_in_memory_one_for_any_chunks(gated, chunks):
    image = make_scene((700, 1100))
    result = gated(da.from_array(image, chunks))
    assert isinstance(result, da.Array)
    assert min(result.numblocks) > 1
    np.testing.assert_array_equal(result.compute(), gated(image), strict=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "chunks", "options"),
    [
        ((5, 2, 40, 50), "uint16", (2, 1, 16, 16), {}),
        ((600, 640, 3), "uint8", (256, 256, 1), {}),
        ((3, 600, 640), "float32", (2, 300, 300), {"channel_axis": 0, "rgb": True}),
        ((600, 3, 640), "int16", (200, 2, 200), {"spatial_axes": (0, 2), "dtype": "float32"}),
        ((600, 640, 2), ">u2", (600, 100, 2), {"in_range": (0, 4095)}),
        ((3, 9000), "uint8", (1, 1000), {"scale": 3}),
        ((530, 540), "uint8", 128, {"ensemble": True}),
        ((1, 1), "float64", 1, {"scale": 5}),
    ],
)
def test_every_layout_and_setting(gated, shape, dtype, chunks, options):
    image = make_scene(shape, dtype)
    result, expected = gated(da.from_array(image, chunks), **options), gated(image, **options)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(result.compute(), expected)


def test_holes_and_hot_pixels_on_the_edges_of_blocks(gated):
    image = make_scene((700, 700), "float32")
    image[340:360, 345:351], image[349, 100], image[0, 0] = np.nan, 1e6, np.inf
    np.testing.assert_array_equal(gated(da.from_array(image, 175)).compute(), gated(image))


@pytest.mark.parametrize("transparent", [np.s_[:360], np.s_[:]])
def test_transparency(gated, transparent):
    image = make_scene((700, 600, 4), "uint8")
    image[transparent, :, 3] = 0
    np.testing.assert_array_equal(gated(da.from_array(image, 250)).compute(), gated(image))


@pytest.mark.parametrize("chunks", [(1, 128, 128), (2, 600, 2600)])
def test_a_zarr_array_is_lazy_too(gated, tmp_path, chunks):
    image = make_scene((2, 600, 2600))
    result = gated(zarr.create_array(tmp_path, data=image, chunks=chunks))
    assert gated.model.statistics_count == 0
    np.testing.assert_array_equal(result.compute(), gated(image))


def test_a_network_gives_identical_values():
    upscaler = sr_plugins.get("mcan-t")
    image = gaussian_filter(make_scene((300, 1000), "float32"), 1)
    np.testing.assert_array_equal(upscaler(da.from_array(image, 200)).compute(), upscaler(image))


def test_statistics_are_computed_once_for_each_requested_plane(gated):
    result = gated(da.from_array(make_scene((3, 700, 700)), (1, 100, 100)))
    assert gated.model.statistics_count == 0
    result[1].compute()
    assert gated.model.statistics_count == 1


def test_a_task_uses_one_thread(gated, monkeypatch):
    monkeypatch.setattr(threads.config, "NUMBA_NUM_THREADS", 4)
    gated(da.from_array(make_scene((700, 700)))).compute(num_workers=2)
    assert gated.model.threads == {1}


def test_a_model_without_a_reach_gets_whole_planes(gated):
    gated.model.reach, image = None, make_scene((700, 1100))
    result = gated(da.from_array(image, 200))
    assert result.numblocks == (1, 1)
    np.testing.assert_array_equal(result.compute(), gated(image))


@pytest.mark.parametrize("scheduler", ["synchronous", "threads"])
def test_a_large_plane_is_not_retained_between_its_two_passes(monkeypatch, scheduler):
    monkeypatch.setattr(lazy_readers, "_MAX_RETAINED_BYTES", 0)
    alive, counts, lock = {}, [], threading.Lock()

    def make_chunk(block_id):
        array = make_scene((512, 256), "uint8", block_id[0])
        with lock:
            alive[id(array)] = weakref.finalize(array, alive.pop, id(array))
            counts.append(len(alive))
        return array

    image = da.map_blocks(make_chunk, chunks=((512,) * 40, (256,)), meta=np.empty((0, 0), "uint8"))
    bicubic = sr_plugins.get("bicubic")
    with dask.config.set(scheduler=scheduler, num_workers=2):
        total = bicubic(image).sum().compute()
    assert len(counts) == 80
    assert max(counts) < 10
    assert total == bicubic(image.compute()).sum()


@pytest.mark.parametrize(
    "make",
    [
        lambda image: da.from_array(image, 300),
        lambda image: da.from_array(image, 300).persist(),
        lambda image: da.from_zarr(zarr.array(image, chunks=(1, 300, 300))),
        lambda image: (da.from_array(image[:, ::-1], 200)[:, ::-1] + 0).rechunk(450),
        lambda image: da.stack(
            [da.from_delayed(dask.delayed(np.copy)(p), p.shape, p.dtype) for p in image]
        ),
    ],
    ids=["array", "persisted", "zarr", "derived", "delayed"],
)
def test_any_graph_can_be_read_twice(gated, monkeypatch, make):
    monkeypatch.setattr(lazy_readers, "_MAX_RETAINED_BYTES", 0)
    image = make_scene((2, 600, 700))
    np.testing.assert_array_equal(gated(make(image)).compute(), gated(image))


def test_a_graph_can_be_read_twice_with_fusion_disabled(gated, monkeypatch):
    monkeypatch.setattr(lazy_readers, "_MAX_RETAINED_BYTES", 0)
    image = make_scene((600, 700))
    with dask.config.set({"optimization.fuse.active": False}):
        result = gated(da.from_array(image, 300).cumsum(0, "uint16")).compute()
    np.testing.assert_array_equal(result, gated(image.cumsum(0, "uint16")))


def test_the_model_is_in_the_graph_once(gated):
    gated.model.weights = bytes(1_000_000)
    tasks = dict(gated(da.ones((2000, 2000))).dask).values()
    assert sum(len(cloudpickle.dumps(task)) > 1_000_000 for task in tasks) == 1


def test_bad_arrays_are_rejected_before_anything_is_computed(gated):
    image = da.ones((20, 20))
    with pytest.raises(sr_plugins.SRError, match="bool"):
        gated(image > 0)
    with pytest.raises(sr_plugins.SRError, match="compute_chunk_sizes"):
        gated(image[image[:, 0] > 0])
