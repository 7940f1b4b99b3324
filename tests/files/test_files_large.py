"""Files that are streamed. The limits are lowered, so that small files are streamed too."""

import os
import signal

import dask.array as da
import distributed
import numpy as np
import pytest
import tifffile
import zarr
from upscaling import BICUBIC, create_noise, run_command, snapshot_directory, upscale_file

import sr_plugins
from sr_plugins import io
from sr_plugins.core import block_plan, lazy_readers
from sr_plugins.io import limits, pyramid


@pytest.fixture(autouse=True)
def lower_size_limits(monkeypatch):
    monkeypatch.setattr(limits, "LARGE_INPUT", 0)
    monkeypatch.setattr(limits, "LARGE_RESULT", 0)
    monkeypatch.setattr(block_plan, "_MAX_BLOCK_PIXELS", 1 << 20)
    monkeypatch.setattr(lazy_readers, "_MAX_RETAINED_BYTES", 0)
    monkeypatch.setattr(pyramid, "_BAND_BYTES", 1 << 20)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"tile": (256, 256), "compression": "zstd"},
        {"rowsperstrip": 50, "compression": "zstd"},
    ],
)
def test_a_large_tiff_becomes_a_tiled_pyramid(tmp_path, options):
    image = create_noise((2, 130, 2100)) >> 8
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.5, "Channel": {"Name": ["a", "b"]}}
    tifffile.imwrite(tmp_path / "a.tif", image, ome=True, metadata=metadata, **options)
    assert not isinstance(io.read(tmp_path / "a.tif")[0].data, np.ndarray)
    with tifffile.TiffFile(upscale_file(tmp_path / "a.tif")) as result:
        (series,) = result.series
        assert (series.kind, series.keyframe.is_tiled) == ("ome", True)
        assert [level.shape[2] for level in series.levels] == [4200, 2100, 1050, 525]
        assert 'PhysicalSizeX="0.25"' in result.ome_metadata
        expected = BICUBIC(image)
        np.testing.assert_array_equal(series.asarray(), expected)
        halved = expected.reshape(2, 130, 2, 2100, 2).mean((2, 4))
        np.testing.assert_allclose(series.levels[1].asarray(), halved, atol=0.5)
    assert {path.name for path in tmp_path.iterdir()} == {"a.tif", "result-a.tif"}


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (
            create_noise((40, 600, 3), "u1"),
            {"photometric": "rgb", "extratags": [(274, "H", 1, 8, True)]},
        ),
        (create_noise((3, 40, 600), "u1"), {"photometric": "rgb", "planarconfig": "separate"}),
        (create_noise((40, 600, 4), "u1"), {"photometric": "rgb", "extrasamples": [1]}),
        (create_noise((40, 600, 2), "u1"), {"photometric": "minisblack", "extrasamples": [2]}),
        (create_noise((40, 600), "u1"), {"colormap": create_noise((3, 256))}),
        (create_noise((40, 600), "u1") > 99, {}),
        (create_noise((40, 600), "u1"), {"extratags": [(42113, "s", 0, "0", True)]}),
        (create_noise((40, 600), "f2"), {}),
        (create_noise((5, 20, 30)), {}),
    ],
    ids=[
        "rotated",
        "planar",
        "premultiplied",
        "gray-alpha",
        "palette",
        "one-bit",
        "no-data",
        "half",
        "stack",
    ],
)
def test_streamed_result_equals_in_memory_result(tmp_path, monkeypatch, image, options):
    tifffile.imwrite(tmp_path / "a.tif", image, metadata=None, compression="zlib", **options)
    (streamed,) = io.read(upscale_file(tmp_path / "a.tif", "parts.tif"))
    monkeypatch.undo()
    (in_memory,) = io.read(upscale_file(tmp_path / "a.tif", "whole.tif"))
    assert (streamed.colour, streamed.alpha) == (in_memory.colour, in_memory.alpha)
    np.testing.assert_array_equal(
        *(np.asarray(p.move_axes_last("YXS").data) for p in (streamed, in_memory))
    )


@pytest.mark.parametrize(
    ("shape", "axes", "kind"),
    [
        ((3, 2, 20, 600), "ZCYX", "imagej"),
        ((2, 9, 8, 3), "TYXS", "imagej"),
        ((9, 8), "YX", "imagej"),
        ((9, 2100), "YX", "ome"),
    ],
)
def test_a_large_imagej_stack_stays_one_unless_its_planes_are_wide(tmp_path, shape, axes, kind):
    tifffile.imwrite(
        tmp_path / "a.tif", stack := create_noise(shape, "u1"), imagej=True, metadata={"axes": axes}
    )
    with tifffile.TiffFile(upscale_file(tmp_path / "a.tif")) as result:
        assert (result.series[0].kind, result.series[0].axes) == (kind, axes)
        np.testing.assert_array_equal(result.asarray(), BICUBIC(stack))


def test_pyramid_levels_are_not_separate_images(tmp_path, photograph):
    slide, options = np.tile(photograph, (2, 4, 1)), {"tile": (64, 64), "compression": "jpeg"}
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=True) as file:
        file.write(slide, subifds=1, **options)
        file.write(slide[::2, ::2], subfiletype=1, **options)
        file.write(photograph)
    with tifffile.TiffFile(upscale_file(tmp_path / "a.tif")) as result:
        shapes = [[level.shape[:2] for level in series.levels] for series in result.series]
        assert shapes == [[(480, 1152), (240, 576)], [(240, 288)]]
        np.testing.assert_array_equal(
            result.asarray(), BICUBIC(tifffile.imread(tmp_path / "a.tif"))
        )


@pytest.mark.parametrize("scale", [2, 3])
def test_npy_and_zarr_are_streamed(tmp_path, scale):
    np.save(tmp_path / "a.npy", image := create_noise((2, 530, 600), "uint8"))
    expected = BICUBIC(image, scale)
    np.testing.assert_array_equal(
        np.load(upscale_file(tmp_path / "a.npy", "b.npy", "-s", scale)), expected
    )
    np.testing.assert_array_equal(
        zarr.open(upscale_file(tmp_path / "a.npy", "b.zarr", "-s", scale))["0"][:], expected
    )


def test_regular_blocks_change_values_by_at_most_one_level(tmp_path, photograph):
    np.save(tmp_path / "a.npy", image := np.tile(photograph[..., 1], (3, 8)))
    result = np.load(upscale_file(tmp_path / "a.npy", None, "-m", "mcan-t"))
    np.testing.assert_allclose(result, sr_plugins.get("mcan-t")(image).astype(int), atol=1)


def test_any_dask_array_can_be_written(tmp_path):
    image = create_noise((700, 1300), "uint8")
    result, reports = BICUBIC(da.from_array(image, 300)), []
    io.write(tmp_path / "a.zarr", [io.Picture(result, "YX")], progress=lambda *r: reports.append(r))
    np.testing.assert_array_equal(zarr.open(tmp_path / "a.zarr")["0"][:], BICUBIC(image))
    assert reports == sorted(reports)
    assert any(0 < done < total / 2 + 1 for done, total in reports)
    assert reports[-1][0] == reports[-1][1]


@pytest.mark.parametrize("name", ["b.zarr", "b.tif", "b.npy"])
def test_interrupted_write_leaves_no_file(tmp_path, name):
    def interrupt(done, total):
        if done > total / 3:
            raise KeyboardInterrupt

    result = BICUBIC(da.from_array(create_noise((1100, 1100), "uint8")))
    with pytest.raises(KeyboardInterrupt):
        io.write(tmp_path / name, [io.Picture(result, "YX")], progress=interrupt)
    assert not snapshot_directory(tmp_path)


class WorkerKiller(distributed.SchedulerPlugin):
    """Once the first block is written, ends the process that wrote it."""

    killed = False

    def __init__(self, processes):
        self.processes = processes

    def transition(self, key, start, finish, *args, worker=None, **kwargs):
        if finish == "memory" and "write" in str(key) and not self.killed:
            self.killed = True
            os.kill(self.processes[worker], signal.SIGTERM)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Sending large graph")
def test_cluster_survives_a_killed_worker(tmp_path, monkeypatch):
    image = create_noise((1100, 1600), "uint8")
    tifffile.imwrite(tmp_path / "a.tif", image, tile=(256, 256), compression="zlib")
    monkeypatch.chdir(tmp_path)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        with distributed.Client(cluster) as client:
            persisted = da.from_array(image, 400).persist()
            np.testing.assert_array_equal(BICUBIC(persisted).compute(), BICUBIC(image))
            killer = WorkerKiller(client.run(os.getpid))
        cluster.scheduler.add_plugin(killer)
        assert run_command("a.tif", "-o", "b.zarr", "--scheduler", cluster.scheduler_address) == 0
    assert killer.killed
    np.testing.assert_array_equal(zarr.open("b.zarr")["0"][:], BICUBIC(image))
