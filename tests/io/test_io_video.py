"""Videos, written by PyAV."""

from itertools import product

import av
import numpy as np
import pytest
from upscaling import create_noise, read_picture, upscale_file

from sr_plugins.io import limits


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4"), ("a.avi", "libx264")]
)
def test_video_frames_can_be_read_in_any_order(tmp_path, monkeypatch, name, codec):
    levels = np.arange(60) * 4
    with av.open(source := tmp_path / name, "w") as container:
        stream = container.add_stream(codec, 20, width=32, height=16, gop_size=10)
        for level in levels:
            frame = av.VideoFrame.from_ndarray(np.full((16, 32, 3), level, np.uint8))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    result = read_picture(upscale_file(source, "b.ome.tif"))
    assert (result.axes, result.steps["T"].size) == ("TYXS", pytest.approx(0.05))
    np.testing.assert_allclose(result.data[:, 0, 0, 1], levels, atol=6)
    monkeypatch.setattr(limits, "LARGE_INPUT", 0)
    lazy = read_picture(source).data
    for index in (50, 3, 59, 31, 30, 0):
        assert lazy[index, 0, 0, 1] == result.data[index, 0, 0, 1]


def write_video(path, codec, frames, pixel_format, rotation=(0, False)):
    with av.open(path, "w") as container:
        height, width = frames.shape[1:3]
        stream = container.add_stream(codec, 20, width=width, height=height, pix_fmt=pixel_format)
        stream.set_display_rotation(rotation[0], hflip=rotation[1])
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, pixel_format)))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("rotation", list(product((0, 90, 180, 270), (False, True))))
def test_video_keeps_its_alpha_and_follows_its_display_matrix(tmp_path, rotation):
    frames = create_noise((2, 8, 12, 4), "uint8")
    picture = read_picture(write_video(tmp_path / "a.mov", "png", frames, "rgba", rotation))
    expected = np.rot90(frames, rotation[0] // 90, (1, 2))
    np.testing.assert_array_equal(picture.data, expected[:, :, ::-1] if rotation[1] else expected)
    assert picture.alpha


def test_gray_video_keeps_its_counts_and_reports_truncation(tmp_path, caplog):
    frames = create_noise((6, 32, 48)) >> 4
    source = write_video(tmp_path / "a.mkv", "ffv1", frames, "gray12le")
    np.testing.assert_array_equal(read_picture(source).data, frames)
    assert not caplog.text
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 3 // 4])
    assert len(read_picture(source).data) == 4
    assert "4 of 6 planes" in caplog.text
