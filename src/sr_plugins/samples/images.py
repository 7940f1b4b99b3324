"""The inputs of `evaluate` and `train`: arrays, files and directories, read by region."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from math import prod
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from sr_plugins import io
from sr_plugins.core import tiling
from sr_plugins.core.alpha import AlphaStatistics
from sr_plugins.core.axes import Axes, AxisOptions, resolve_axes
from sr_plugins.core.inputs import convert_to_array, is_labeled
from sr_plugins.core.labeled_arrays import complete_options
from sr_plugins.core.values import validate_dtype
from sr_plugins.errors import InputError, SRError
from sr_plugins.files.pictures import get_model_input
from sr_plugins.samples.cropping import crop_lazily, read_crop
from sr_plugins.samples.pixel_size import get_pixel_size

type Failures = list[str] | None  # collects the errors of unreadable files; with None they raise

_ALPHA_SCAN_SIZE = 2048


class UnreadableImageError(InputError):
    """A file that cannot be opened or decoded, or whose image is too small to use."""


@dataclass(frozen=True)
class NamedImage:
    """An image as a sequence of planes, each with 1 channel or with 3 of color."""

    name: str
    data: Any  # an array, or something that reads when it is sliced
    axes: Axes
    file_axes: Axes | None = None  # with the letters and measured steps that its file states

    @property
    def named_axes(self) -> Axes:
        """`axes`, with the file's letters and steps unless options have moved its planes."""
        stated = self.file_axes
        is_same = stated and (stated.spatial, stated.channel) == (
            self.axes.spatial,
            self.axes.channel,
        )
        return stated if stated and is_same else self.axes

    @property
    def pixel_size(self) -> float | None:
        """In micrometers, if its file states it."""
        return get_pixel_size(self.file_axes.steps) if self.file_axes else None

    @property
    def channel_count(self) -> int:
        """Of a plane, without alpha."""
        return 3 if self.axes.colour else 1

    @cached_property
    def stack_axes(self) -> list[int]:
        """The axes that enumerate the planes."""
        in_plane = *self.axes.spatial, self.axes.channel if self.axes.colour else None
        return [axis for axis in self.axes.get_planar_order() if axis not in in_plane]

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return tuple(self.axes.shape[axis] for axis in self.stack_axes)

    @property
    def plane_count(self) -> int:
        return prod(self.stack_shape)

    @cached_property
    def planes(self) -> NDArray[Any]:
        """All pixels, as (planes, channels, y, x)."""
        return np.stack([self.read_plane(index) for index in range(self.plane_count)])

    def validate_size(self, min_size: int, scale: int) -> None:
        if min(self.axes.plane_shape) < min_size:
            raise UnreadableImageError(
                f"{self.name} is too small for scale={scale}: it needs at least "
                f"{min_size}×{min_size} pixels."
            )

    def read_plane(self, index: int, region: tiling.Region | None = None) -> NDArray[Any]:
        """Read (channels, y, x). If a pixel is transparent, a fourth channel is 0 there, else 1."""
        plane = self._read_channels(index, region or tiling.get_full_region(self.axes.plane_shape))
        is_visible = plane[3:] != 0
        if is_visible.all() or not self._has_alpha:
            return plane[:3]
        return np.concatenate([plane[:3], is_visible])

    @cached_property
    def _has_alpha(self) -> bool:
        """As in upscaling, a fourth channel may be a signal, and all zeros hide nothing."""
        tiles = tiling.split_into_tiles(self.axes.plane_shape, 0, _ALPHA_SCAN_SIZE)
        parts = product(range(self.plane_count), (tile.core for tile in tiles))
        blocks = (self._read_channels(*part) for part in parts)
        if not self.axes.is_alpha_ambiguous:
            return any(block[3].any() for block in blocks)
        alpha = reduce(or_, map(AlphaStatistics.measure, blocks))
        return alpha.nonzero_count > 0 and alpha.is_alpha

    def _read_channels(self, index: int, region: tiling.Region) -> NDArray[Any]:
        slices = list(self.axes.replace_spatial([slice(None)] * len(self.axes.shape), region))
        for axis, n in zip(self.stack_axes, np.unravel_index(index, self.stack_shape), strict=True):
            slices[axis] = slice(int(n), int(n) + 1)
        try:
            planes = self.axes.to_planar(read_crop(self.data, tuple(slices)))
        except SRError, MemoryError:
            raise
        except Exception as error:  # each decoder fails in its own way
            raise UnreadableImageError(f"{self.name}: Cannot read its pixels ({error}).") from error
        return np.asarray(planes.reshape(planes.shape[-3:]))


@dataclass(frozen=True)
class Source:
    """An array or a file, before it is opened."""

    name: str
    content: Any
    key: str | None  # what pairs it with another source: a relative path or a dictionary's key

    def open(self, options: AxisOptions) -> list[NamedImage]:
        """Return its images. `options` overrides what a file states about its axes."""
        if not isinstance(self.content, Path):
            return [_open_image(self.name, self.content, options)]
        try:
            pictures = io.read(self.content)
        except (InputError, OSError) as error:
            raise UnreadableImageError(str(error)) from error
        return [
            _open_image(self.name + f" [{number}]" * (len(pictures) > 1), picture, options)
            for number, picture in enumerate(pictures, 1)
        ]


def list_sources(images: Any) -> list[Source]:
    """Expand an array, a file or a directory, or a list or dictionary of them."""
    if hasattr(images, "shape") or isinstance(images, Image | str | os.PathLike):
        images = [images]
    items = images.items() if isinstance(images, Mapping) else ((None, image) for image in images)
    sources = []
    for number, (key, image) in enumerate(items, 1):
        if not isinstance(image, str | os.PathLike):
            name = None if key is None else str(key)
            sources.append(Source(name or f"image {number}", image, name))
            continue
        for path in io.find([root := Path(image)]):
            name = path.name if path == root else path.relative_to(root).as_posix()
            sources.append(Source(name, path, str(key) if key and path == root else name))
    return sources


def iterate_images(
    images: Any, options: AxisOptions | None = None, failures: Failures = None
) -> Iterator[NamedImage]:
    """Yield the images of `list_sources(images)`, opening one source at a time."""
    for source in list_sources(images):
        with skip_unreadable(failures):
            yield from source.open(options or {})


@contextmanager
def skip_unreadable(failures: Failures) -> Iterator[None]:
    """Append the message of an `UnreadableImageError` to `failures`, and continue."""
    try:
        yield
    except UnreadableImageError as error:
        if failures is None:
            raise
        failures.append(str(error))


def _open_image(name: str, image: Any, options: AxisOptions) -> NamedImage:
    try:
        if not isinstance(image, io.Picture):
            data = convert_to_array(image)
            options = complete_options(image, options) if is_labeled(image) else options
        elif image.axes:
            data, file_axes = get_model_input(image)
            options = file_axes.options | options
        else:
            data = image.data
        data = crop_lazily(data)
        axes = resolve_axes(data.shape, validate_dtype(data.dtype), **options)
    except InputError as error:
        raise type(error)(f"{name}: {error}") from None
    if not isinstance(image, io.Picture):
        return NamedImage(name, data, axes)
    stated = image.geometry if image.axes else axes
    return NamedImage(name, data, axes, replace(stated, steps=image.measured_steps))
