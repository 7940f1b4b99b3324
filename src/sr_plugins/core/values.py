"""Pixel values: supported dtypes, missing values, and conversion to and from floats."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sr_plugins.errors import DtypeError

RANGE_OVERFLOW = "The image's range overflows float64. Scale its values down."


def validate_dtype(
    dtype: DTypeLike, role: str = "The image's dtype", allow_bool: bool = False
) -> np.dtype[Any]:
    """Return `dtype` as a NumPy dtype, or raise DtypeError unless it can hold intensities."""
    try:
        parsed = np.dtype(dtype)
    except TypeError:
        raise DtypeError(f"{dtype!r} is not a dtype. Use one such as 'float32'.") from None
    if parsed.kind == "b" and not allow_bool:
        raise DtypeError(
            f"{role} is bool. A model would interpolate between the values of a mask or label "
            "image. Use the model 'nearest', which creates no new value."
        )
    if parsed.kind not in "buif" or parsed.itemsize > 8:
        raise DtypeError(
            f"{role} is {parsed}, but only integers and floats of up to 64 bits are intensities. "
            "Convert it, as with astype('float32')."
        )
    return parsed


def get_dtype_limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Return the smallest and largest float64 that convert to `dtype` without overflow."""
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    minimum, maximum = np.iinfo(dtype).min, np.iinfo(dtype).max
    # float64 rounds the largest 64-bit integers up, to a value outside their range.
    exact = float(maximum) == maximum
    return float(minimum), float(maximum if exact else np.nextafter(float(maximum), 0))


@cache
def get_result_limits(source: np.dtype[Any], target: np.dtype[Any]) -> tuple[float, float]:
    """Return the limits at which a result saturates: its dtype's, and an integer source's."""
    low, high = get_dtype_limits(target)
    source_low, source_high = (low, high) if source.kind == "f" else get_dtype_limits(source)
    return max(low, source_low), min(high, source_high)


def round_to_dtype(values: Any, dtype: DTypeLike) -> Any:
    """Convert a NumPy or dask array to `dtype`; integers round half to even, and saturate.

    NaN has no integer value: replace it first.

    Examples
    --------
    >>> round_to_dtype(np.array([-3.0, 0.5, 1.5, 300.0]), np.uint8).tolist()
    [0, 0, 2, 255]
    """
    if np.dtype(dtype).kind == "f" or np.can_cast(values.dtype, dtype):
        return values.astype(dtype)
    exact = values.astype(np.result_type(values.dtype, dtype, np.float32), copy=False)
    return np.clip(np.rint(exact), *get_dtype_limits(np.dtype(dtype))).astype(dtype)


def find_missing_values(raw: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask of NaN, infinity, and the largest float32 and float64 (GDAL's no-data)."""
    magnitudes = np.abs(raw)
    mask: NDArray[np.bool_] = ~(magnitudes < np.float64(3.4e38))
    if mask.any():
        mask &= ~((magnitudes > np.float64(3.41e38)) & (magnitudes < np.float64(1.79e308)))
    return mask


def convert_to_float(raw: NDArray[Any]) -> NDArray[Any]:
    """Copy a (channels, y, x) plane to a float dtype that holds its values; missing ones are NaN.

    A fourth channel is alpha. It is dropped, and the pixels where it is 0 count as missing.
    """
    values = raw[:3].astype(np.result_type(raw.dtype, np.float32), order="C")
    if raw.dtype.kind == "f":
        values[find_missing_values(values)] = np.nan
    if len(raw) == 4:
        np.copyto(values, np.nan, where=raw[3] == 0)
    return values


def convert_volume_to_float(raw: NDArray[Any]) -> NDArray[Any]:
    """Apply `convert_to_float` to each plane of a (z, y, x) volume."""
    return np.concatenate([convert_to_float(plane[None]) for plane in raw])


def copy_missing_values(raw: NDArray[Any], out: NDArray[Any], as_nan: bool = False) -> None:
    """Copy each missing value of a plane, or NaN, to the pixels that it covers in `out`."""
    if raw.dtype.kind != "f" or not (missing := find_missing_values(raw)).any():
        return
    if out.dtype.kind != "f":
        raise DtypeError(
            f"The image holds NaN or infinity, which dtype={out.dtype} cannot represent. Pass a "
            "float dtype, or replace them first, as with numpy.nan_to_num."
        )
    scale = out.shape[1] // raw.shape[1]
    with np.errstate(over="ignore"):  # a narrower float marks them as infinite
        for y, x in np.ndindex(scale, scale):
            out[:, y::scale, x::scale][missing] = np.nan if as_nan else raw[missing]


@contextmanager
def open_kernel_output(out: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield `out`, or a buffer for it if numba lacks its dtype: float16, or swapped bytes."""
    if out.dtype.isnative and out.dtype != np.float16:
        yield out
    else:
        yield (buffer := np.empty(out.shape))
        out[...] = buffer
