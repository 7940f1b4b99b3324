"""Video, through PyAV: the frames of the first video stream."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.errors import import_optional
from sr_plugins.io import acquisition, units
from sr_plugins.io.arrays import FileHandle, PlaneArray, PlaneReader, Region
from sr_plugins.io.features import Feature
from sr_plugins.io.metadata import color_space, exif
from sr_plugins.io.picture import Picture

# EXIF's, by the signs of the display matrix's first two rows and columns.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5, (0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8,
}  # fmt: skip
_MAX_SKIPPED_FRAMES = 16  # that are decoded rather than seeking
_GRAY_DEPTHS = 9, 10, 12, 14
_HDR_TRANSFERS = 16, 18  # PQ and HLG
_RATE_TOLERANCE = 0.1  # relative, above which the frame rate is variable


@contextmanager
def _open_container(path: Path) -> Iterator[Any]:
    # A file object, so that FFmpeg does not take the name for a URL.
    with (
        path.open("rb") as file,
        import_optional("av", "video", "Video").open(file, "r") as container,
    ):
        yield container


def read(path: Path) -> list[Picture]:
    with _open_container(path) as container:
        if not container.streams.video:
            return []
        stream = container.streams.video[0]
        packets = (one for one in container.demux(stream) if one.size and not one.is_discard)
        times = sorted(one.dts or 0 if one.pts is None else one.pts for one in packets)
        intervals = np.diff(times) * float(stream.time_base)
        declared_count = stream.frames or _estimate_frame_count(container, intervals)
        omitted = ["audio"] * bool(container.streams.audio)
        omitted += ["the aspect ratio of its pixels"] * ((stream.sample_aspect_ratio or 1) != 1)
    with _open_container(path) as container:
        if (frame := next(container.decode(video=0), None)) is None:
            raise EOFError("it is truncated before its first frame")
    pixel_format = _choose_pixel_format(frame.format)
    plane, is_gray = frame.to_ndarray(format=pixel_format), pixel_format.startswith("gray")
    handle = FileHandle(_open_planes, path.absolute(), pixel_format, times)
    data = PlaneArray(handle, (len(times), *plane.shape), plane.dtype, plane.ndim)
    picture = Picture(
        data, "TYXS"[: data.ndim], "" if is_gray else "rgb", pixel_format.startswith("rgba")
    )
    picture = picture.update_storage(quantized=True).add_omitted(*omitted)
    if is_gray and (bits := frame.format.components[0].bits) in _GRAY_DEPTHS:
        picture = replace(picture, bits=bits)
    if len(intervals) and np.ptp(intervals) <= _RATE_TOLERANCE * intervals.mean():
        picture = replace(picture, steps=units.create_steps(T=(intervals.mean(), "s")))
    elif len(intervals):
        picture = picture.add_omitted(Feature.ANIMATION)
    if len(times) < declared_count:
        acquisition.report_incomplete(path, len(times), len(times), declared_count)
    if frame.color_trc in _HDR_TRANSFERS:
        picture = color_space.apply_cicp(picture, frame.color_primaries, frame.color_trc)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        signs = np.sign(np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]])
        picture = exif.apply_orientation(picture, _ORIENTATIONS.get(tuple(signs.tolist())))
    return [picture]


def _choose_pixel_format(source: Any) -> str:
    """Keep gray counts as they are, and any alpha."""
    bits = source.components[0].bits
    if source.name.startswith("gray"):
        return "gray" if bits <= 8 else f"gray{bits if bits in _GRAY_DEPTHS else 16}le"
    has_alpha = any(component.is_alpha for component in source.components)
    return (("rgb24", "rgb48le"), ("rgba", "rgba64le"))[has_alpha][bits > 8]


def _estimate_frame_count(container: Any, intervals: NDArray[Any]) -> int:
    """Matroska states only a duration, which is that of its longest stream."""
    if not (container.duration and len(intervals) and len(container.streams) == 1):
        return 0
    return int(container.duration / 1e6 / intervals.max() + 0.5)


@contextmanager
def _open_planes(path: Path, pixel_format: str, times: list[int]) -> Iterator[PlaneReader]:
    """`times` are the frames' sorted time stamps."""
    with _open_container(path) as container:
        stream = container.streams.video[0]
        # Later frames may depend on encoder settings that only the first one states.
        frames = container.decode(stream)
        frame, frame_index = next(frames), 0

        def read_plane(index: tuple[int, ...], region: Region) -> Any:
            nonlocal frames, frame, frame_index
            (target,) = index
            if not 0 <= target - frame_index <= _MAX_SKIPPED_FRAMES:
                # A seek may land after its target, when frames are stored out of order.
                for start in (max(target - _MAX_SKIPPED_FRAMES, 0), 0):
                    container.seek(times[start], stream=stream)
                    frames = container.decode(stream)
                    frame = next(frames)
                    frame_index = (
                        bisect_left(times, frame.pts) if start and frame.pts is not None else 0
                    )
                    if not start or (frame_index <= target and has_ordered_times):
                        break
            while frame_index < target:
                frame, frame_index = next(frames, None), frame_index + 1
            if frame is None:
                raise EOFError(f"frame {target} cannot be decoded")
            return frame.to_ndarray(format=pixel_format)[region]

        # AVI stores no presentation times, so with B-frames only counting from the start is exact.
        has_ordered_times = container.format.name != "avi" or not stream.codec_context.has_b_frames
        yield read_plane
