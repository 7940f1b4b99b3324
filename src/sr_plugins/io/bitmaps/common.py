"""Reading and writing through Pillow, and the checks that all bitmap formats share."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from io import BytesIO
from math import prod
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from sr_plugins.core.values import round_to_dtype
from sr_plugins.io import limits, units
from sr_plugins.io.arrays import FileHandle, PlaneArray, Region
from sr_plugins.io.features import Feature
from sr_plugins.io.metadata import exif, geo
from sr_plugins.io.picture import Picture

_pixel_limit_lock = threading.Lock()


def create_picture(data: Any, axes: str, **fields: Any) -> Picture:
    """Return gray or color, with or without alpha. `axes` ends in S even if `data` has none."""
    sample_count = data.shape[-1] if data.ndim == len(axes) else 1
    colour = fields.pop("colour", "rgb" if sample_count > 2 else "")
    alpha = sample_count in (2, 4) and colour != "cmyk"
    return Picture(data, axes[: data.ndim], colour, alpha, **fields)


def validate_size(shape: Sequence[int], bytes_per_pixel: int, path: Path) -> None:
    limits.validate_shape(shape)
    limits.validate_compression_ratio(shape, path.stat().st_size)
    limits.validate_block(shape[-2:], bytes_per_pixel)


def open_image(decoder: type[ImageFile.ImageFile], source: Path | BytesIO) -> ImageFile.ImageFile:
    """Read the header. `validate_size` replaces Pillow's limit, which is below 200 megapixels."""
    with _pixel_limit_lock, warnings.catch_warnings(action="ignore"):  # of malformed EXIF
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return decoder(source)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def decode_frames(image: ImageFile.ImageFile, path: Path, mode: str = "") -> Picture:
    """Decode an image, or the frames of an animation without APNG's default image."""
    indices = range(bool(image.info.get("default_image")), getattr(image, "n_frames", 1))
    shape = (len(indices), image.height, image.width)[len(indices) == 1 :]
    validate_size(shape, len(image.getbands()), path)
    base_mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    mode = mode or (
        "CMYK" if image.mode == "CMYK" else base_mode + "A" * image.has_transparency_data
    )
    fields: dict[str, Any] = {"colour": "cmyk"} if mode == "CMYK" else {}
    loop_count = image.info.get("loop", int(image.format == "GIF"))
    if len(indices) == 1:
        return create_picture(_decode_frame(image, indices[0], mode), "YXS", **fields)
    handle = FileHandle(_open_frames, type(image), path.absolute(), indices, mode)
    frames = handle.get_value()
    data = PlaneArray(handle, (len(indices), *frames.shape), np.dtype("u1"), len(frames.shape))
    animation = {Feature.ANIMATION: {"duration": frames.durations, "loop": loop_count}}
    return create_picture(data, "TYXS", native=animation, **fields)


def _decode_frame(image: ImageFile.ImageFile, index: int, mode: str) -> NDArray[Any]:
    image.seek(index)
    return np.asarray(image if image.mode == mode else image.convert(mode))


@dataclass
class _DecodedFrames:
    """Each frame depends on the previous one, so all are decoded once, into a temporary file."""

    spool: IO[bytes]
    shape: tuple[int, ...] = ()
    durations: list[float] = field(default_factory=list)

    def __call__(self, index: tuple[int, ...], region: Region) -> NDArray[Any]:
        self.spool.seek(index[0] * prod(self.shape))
        return np.frombuffer(self.spool.read(prod(self.shape)), np.uint8).reshape(self.shape)[
            region
        ]


@contextmanager
def _open_frames(
    decoder: type[ImageFile.ImageFile], path: Path, indices: range, mode: str
) -> Iterator[Any]:
    with SpooledTemporaryFile(limits.MAX_SPOOLED_BYTES) as spool:
        frames = _DecodedFrames(spool)
        with open_image(decoder, path) as image:
            for index in indices:
                frame = _decode_frame(image, index, mode)
                if frames.shape not in ((), frame.shape):
                    raise ValueError(f"frame {index} lies outside the image")
                frames.shape = frame.shape
                frames.durations.append(image.info.get("duration", 0))
                spool.write(frame.data)
        yield frames


def apply_info(picture: Picture, info: dict[Any, Any], path: Path) -> Picture:
    """Attach the metadata in Pillow's `info` and in a world file, and apply the orientation."""
    x_density, y_density = info.get("dpi", (0, 0))
    steps = units.create_steps_from_density(x_density, y_density, "inch")
    picture = replace(picture, icc=info.get("icc_profile"), steps=picture.steps or steps)
    picture = geo.apply_world_file(picture, path)
    # A world file refers to the stored pixels, and GIS programs ignore the orientation.
    orient = Feature.WORLD_FILE not in picture.native
    return exif.apply_tags(
        picture, exif.parse_block(info.get("exif")), info.get("xmp"), orient=orient
    )


def read_with_pillow(decoder: type[ImageFile.ImageFile], path: Path) -> Picture:
    with open_image(decoder, path) as image:
        info = dict(image.info)
        return apply_info(decode_frames(image, path), info, path)


def describe_unsupported(
    pictures: Sequence[Picture],
    *,
    dtypes: Sequence[str] = ("uint8",),
    max_size: int,
    lacks: Sequence[str],
) -> str:
    """Name what a bitmap format cannot hold of `pictures`."""
    picture, dtype = pictures[0], pictures[0].data.dtype.name
    channel_count = picture.get_length("S") - picture.alpha
    is_animation = Feature.ANIMATION in picture.native
    block_bytes = picture.nbytes // (1 if "streaming" in lacks else picture.plane_count)
    problems = {
        f"{len(pictures)} images": len(pictures) > 1,
        "a stack or separate channels": picture.plane_count > 1 and not is_animation,
        "an animation": is_animation and ("animation" in lacks or dtype != "uint8"),
        f"{dtype} values": dtype not in dtypes,
        f"{channel_count} channels": channel_count != {"": 1, "rgb": 3, "cmyk": 4}[picture.colour],
        "CMYK": picture.colour == "cmyk" and "cmyk" in lacks,
        "labels": picture.is_label and "labels" in lacks,
        "transparency": picture.alpha and "alpha" in lacks,
        f"more than {max_size:,} pixels a side": max(picture.geometry.plane_shape) > max_size,
        "more than 4 GiB": block_bytes > limits.MAX_BLOCK_BYTES,
    }
    return " or ".join(name for name, is_present in problems.items() if is_present)


def get_display_frames(picture: Picture) -> NDArray[Any]:
    """Return (frames, y, x[, samples]), with black at 0 and white at the dtype's maximum."""
    data = np.asarray(picture.move_axes_last("YXS").data)
    data = data.reshape(-1, *map(picture.get_length, "YXS"))
    maximum = np.iinfo(data.dtype).max
    if picture.bits and picture.storage.packed:
        data = round_to_dtype(data * np.float32(maximum / (2**picture.bits - 1)), data.dtype)
    elif picture.bits:
        maximum = 2**picture.bits - 1
    if picture.inverted:
        data = np.concatenate([maximum - data[..., :1].clip(max=maximum), data[..., 1:]], -1)
    return np.ascontiguousarray(data[..., 0] if data.shape[-1] == 1 else data, data.dtype.name)


def encode_with_pillow(picture: Picture, format_name: str, **options: Any) -> bytes:
    """In memory: given a real file, Pillow treats a short write to a full disk as success."""
    frames = get_display_frames(picture)
    if picture.colour == "cmyk":
        first, others = Image.frombytes("CMYK", frames.shape[2:0:-1], frames.tobytes()), []
    else:
        first, *others = map(Image.fromarray, frames)
    if others:
        options |= {"save_all": True, "append_images": others, **picture.native[Feature.ANIMATION]}
    first.save(encoded := BytesIO(), format_name, **options)
    return encoded.getvalue()
