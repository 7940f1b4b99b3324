"""The dimension names and coordinates of an xarray `DataArray`, without importing xarray."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import isnan
from numbers import Real
from typing import Any

import numpy as np

from sr_plugins.core import resample
from sr_plugins.core.axes import AxisOptions
from sr_plugins.errors import InputError

_NAMES_BY_LETTER = {
    "Y": {"y", "row", "rows", "height", "lat", "latitude"},
    "X": {"x", "col", "cols", "column", "columns", "width", "lon", "longitude"},
    "S": {"s", "samples", "rgb", "rgba"},
    "C": {"c", "ch", "channel", "channels", "band", "bands"},
    "T": {"t", "time", "frame"},
    "Z": {"z", "depth", "plane"},
    "Q": {"p", "position"},
}
_NO_DATA_ATTRIBUTES = "_FillValue", "missing_value", "nodata"
# These would describe the input's pixels.
_STALE_ATTRIBUTES = "transform", "res", "resolution", "GeoTransform", *_NO_DATA_ATTRIBUTES


def get_axis_letters(names: Iterable[Hashable]) -> list[str]:
    """Return the letter of `Axes` that each dimension's name implies, or an empty string."""
    return [
        next((letter for letter, known in _NAMES_BY_LETTER.items() if name in known), "")
        for name in (str(name).lower() for name in names)
    ]


def find_no_data_value(attributes: Mapping[Any, Any]) -> Any:
    """Return the number that marks missing pixels by the CF conventions, or None."""
    values = map(attributes.get, _NO_DATA_ATTRIBUTES)
    return next((one for one in values if isinstance(one, Real) and not isnan(one)), None)


def get_values(image: Any) -> Any:
    """Return the data, which may be lazy. With a no-data value, it is float and has NaN there."""
    no_data = find_no_data_value(image.attrs)
    return image.data if no_data is None else image.where(image != no_data).data


def complete_options(image: Any, options: AxisOptions) -> AxisOptions:
    """Return `options`, with the defaults replaced by what the dimensions' names imply."""
    letters = get_axis_letters(image.dims)
    y, x, samples, channel = (letters.index(a) if a in letters else None for a in "YXSC")
    spatial: Any = options.get("spatial_axes")
    if spatial is not None:
        spatial = [get_axis_index(image, axis) for axis in np.ravel(np.array(spatial, object))]
    elif y is not None and x is not None:
        spatial = y, x
    channel_axis, rgb = options.get("channel_axis", "auto"), options.get("rgb", "auto")
    if channel_axis != "auto":
        channel_axis = get_axis_index(image, channel_axis)
    elif samples is not None:
        channel_axis = samples
        rgb = image.shape[samples] in (3, 4) if rgb == "auto" else rgb
    elif channel is not None or letters[-1] in ("T", "Z", "Q"):
        channel_axis = channel
    return {"spatial_axes": spatial, "channel_axis": channel_axis, "rgb": rgb}


def get_axis_index(image: Any, axis: Any) -> Any:
    """Return the index of a dimension's name. Any other `axis` is returned as it is."""
    if isinstance(axis, str) and axis not in image.dims:
        raise InputError(f"The array has no dimension {axis!r}, only {image.dims}.")
    return image.dims.index(axis) if isinstance(axis, str) else axis


def label_result(image: Any, result: Any) -> Any:
    """Return `result` with the names of `image`, and its coordinates at the new pixel centers."""
    sizes = dict(zip(image.dims, result.shape, strict=True))
    coordinates = {
        name: (old.dims, _resize_coordinate(old.values, old.dims, sizes), _keep_attributes(old))
        for name, old in image.coords.items()
    }
    return type(image)(result, coordinates, image.dims, image.name, _keep_attributes(image))


def _keep_attributes(array: Any) -> dict[Hashable, Any]:
    return {key: value for key, value in array.attrs.items() if key not in _STALE_ATTRIBUTES}


def _resize_coordinate(values: Any, dims: Sequence[Hashable], sizes: dict[Hashable, int]) -> Any:
    """Interpolate and extrapolate numbers and times linearly, and repeat anything else."""
    for axis, size in enumerate(sizes[name] for name in dims):
        if size == (length := values.shape[axis]):
            continue
        values = np.moveaxis(values, axis, -1)
        if values.dtype.kind in "iufmM" and length > 1:
            centers = (np.arange(size) + 0.5) * length / size - 0.5
            left = np.floor(centers).clip(0, length - 2).astype(int)
            # Times keep their type, in a unit that can hold a fraction of a step.
            kind = values.dtype.kind
            values = values.astype(f"{kind}8[ns]" if kind in "mM" else float)
            values = values[..., left] + np.diff(values)[..., left] * (centers - left)
        else:
            values = values[..., resample.find_nearest_indices(length, size, slice(0, size))]
        values = np.moveaxis(values, -1, axis)
    return values
