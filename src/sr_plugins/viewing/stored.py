"""Writing a lazy result as an OME-Zarr, and reading its levels back with the result's axes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np

from sr_plugins import io
from sr_plugins.errors import InputError
from sr_plugins.io import formats, pyramid
from sr_plugins.runtime.progress import Progress
from sr_plugins.viewing.layer_data import rename_unnamed_axis

_FILE_ORDER = "TCSQZYX"
_MAX_AXIS_COUNT = 5


def validate_new_path(path: Path) -> None:
    """Raise `InputError` unless `path` can be created without replacing anything."""
    if not path.absolute().parent.is_dir():
        raise InputError(f"The parent directory of {path} does not exist. Create it first.")
    if path.exists():
        raise InputError(f"{path} exists already, and is never replaced. Choose another name.")


def write_levels(path: Path, picture: io.Picture, progress: Progress) -> list[Any]:
    """Compute `picture.data` into a new OME-Zarr, and return its levels as dask arrays."""
    if not formats.split_suffix(path.name)[1].lower().endswith(".zarr"):
        raise InputError(f"{path} is not the name of an OME-Zarr. End it in .ome.zarr.")
    validate_new_path(path)
    axes = (picture := rename_unnamed_axis(picture, allows_untyped=True)).geometry
    has_excess = len(axes.shape) > _MAX_AXIS_COUNT
    pairs = list(zip(axes.letters, axes.shape, strict=True))
    dropped = [axis for axis, pair in enumerate(pairs) if has_excess and pair == ("Q", 1)]
    kept = [axis for axis in range(len(pairs)) if axis not in dropped]
    squeezed = axes.transpose(kept)
    is_untyped = squeezed.letters.count("Q") == 1 and squeezed.channel is None
    named = squeezed.restrict_letters(_FILE_ORDER if is_untyped else _FILE_ORDER.replace("Q", ""))
    if named is None or len(kept) > _MAX_AXIS_COUNT:
        raise InputError(
            f"An OME-Zarr holds at most five axes, and the result's shape is {axes.shape}. "
            "Upscale one plane, or split the image along an axis."
        )
    order = named.get_permutation(_FILE_ORDER)
    permutation = [*dropped, *(kept[axis] for axis in order)]
    data = picture.data.transpose(permutation)[(0,) * len(dropped)]
    picture = replace(picture, data=data, axes=named.transpose(order).letters)
    io.write(path, [picture], progress=progress)
    names = map(str, range(pyramid.count_levels(picture.geometry)))
    levels = (da.from_zarr(path.absolute(), name)[(None,) * len(dropped)] for name in names)
    return [level.transpose(np.argsort(permutation).tolist()) for level in levels]
