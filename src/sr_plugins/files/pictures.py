"""Upscaling a `Picture`: its pixels, with its alpha, missing pixels, calibration and labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sr_plugins.core.axes import Axes
from sr_plugins.core.values import get_dtype_limits, round_to_dtype
from sr_plugins.errors import InputError
from sr_plugins.io.arrays import NearestArray, as_computable
from sr_plugins.io.features import Feature
from sr_plugins.io.picture import Picture
from sr_plugins.runtime.progress import Progress, ignore_progress, split_progress

if TYPE_CHECKING:
    from sr_plugins.core.upscaler import Upscaler

_CAMERA_BITS = 10, 12, 14
_SATURATION = 63 / 64  # of the full scale, which leaves room for a subtracted dark offset
# An uncertainty map has the result's geometry, but not its appearance.
_GEOMETRY_FEATURES = (
    Feature.GEOREFERENCING,
    Feature.WORLD_FILE,
    Feature.NIFTI,
    Feature.MRC,
    Feature.FITS,
)


def outline_result(upscaler: Upscaler, picture: Picture, settings: Mapping[str, Any]) -> Picture:
    """Return the result with placeholder pixels. Raises for settings that do not fit `picture`."""
    source_dtype = picture.data.dtype
    plan = upscaler.plan_call(
        np.uint8 if picture.is_label else source_dtype, **settings, axes=picture.geometry
    )
    dtype = source_dtype if picture.is_label else plan.dtype
    if picture.no_data is not None and not np.can_cast(source_dtype, dtype):
        raise InputError(
            f"Its no-data value is {picture.no_data:g}, which dtype={dtype} may not hold. Keep "
            "its dtype, or choose a wider one."
        )
    if dtype.kind != "f" and not np.can_cast(source_dtype, dtype):
        raise InputError(
            f"Its {source_dtype} values keep their units, so dtype={dtype} could clip them. Keep "
            "its dtype or choose a wider one, or rescale the image first."
        )
    axes = picture.geometry
    shape = axes.scale_by(upscaler.parse_scale(settings.get("scale"))).shape
    result = picture.replace_data(np.broadcast_to(np.zeros((), dtype), shape))
    labels = tuple(_resize_like(label, picture, result) for label in picture.labels)
    mask = None if picture.mask is None else NearestArray(picture.mask, result.geometry.plane_shape)
    return replace(
        result, labels=labels, mask=mask, bits=picture.bits if dtype == source_dtype else None
    )


def outline_uncertainty(result: Picture) -> Picture:
    """Return the uncertainty map of `result`, with placeholder pixels."""
    return Picture(
        np.broadcast_to(np.float32(0), result.data.shape),
        result.axes if "C" in result.axes else result.axes.replace("S", "C"),
        steps=result.steps,
        name=result.name,
        channels=tuple(replace(one, contrast_limits=None) for one in result.channels),
        no_data=None if result.no_data is None and result.mask is None else np.nan,
        native={key: value for key, value in result.native.items() if key in _GEOMETRY_FEATURES},
        zoom=result.zoom,
        record=result.record and result.record.with_settings({"uncertainty": True}),
        value_scales=tuple(
            replace(one, slope=abs(one.slope), intercept=0) for one in result.value_scales
        ),
        storage=replace(result.storage, rgb_inferred=False, relabeled=True, zarr=None),
    )


def upscale(
    upscaler: Upscaler,
    picture: Picture,
    settings: Mapping[str, Any],
    *,
    lazy: bool = False,
    progress: Progress | None = None,
) -> Picture:
    """Return the upscaled picture. If `lazy`, its data is a dask array that suits `io.write`."""
    picture = picture.with_axes()
    result = outline_result(upscaler, picture, settings)
    if picture.is_label:
        return replace(result, data=NearestArray(picture.data, result.data.shape))
    bits = _find_bit_depth(picture) if result.data.dtype == picture.data.dtype else None
    result = replace(result, bits=bits if bits == result.bits else None)
    has_missing = picture.no_data is not None or picture.mask is not None
    dtype = np.result_type(picture.data.dtype, np.float32) if has_missing else result.data.dtype
    data = _run_model(
        upscaler, picture, {**settings, "dtype": dtype}, lazy, progress or ignore_progress
    )
    if bits:
        data = np.minimum(data, 2**bits - 1)
    return replace(result, data=_restore_missing(data, result) if has_missing else data)


def estimate_uncertainty(
    upscaler: Upscaler,
    picture: Picture,
    settings: Mapping[str, Any],
    *,
    lazy: bool = False,
    progress: Progress | None = None,
) -> Picture:
    """Return each result pixel's expected rms error, as a float32 picture."""
    picture = picture.with_axes()
    outline = outline_uncertainty(outline_result(upscaler, picture, settings))
    settings = {
        key: settings[key] for key in ("scale", "in_range", "context_axis") if key in settings
    }
    data = _run_model(
        upscaler, picture, settings, lazy, progress or ignore_progress, uncertainty=True
    )
    return replace(outline, data=data)


def get_model_input(picture: Picture) -> tuple[Any, Axes]:
    """Return the values that an upscaler gets, and their axes. Lazy data stays lazy.

    Missing pixels become NaN. With alpha, the values are RGBA: gray is repeated, and samples
    beyond the first color are left out.
    """
    picture = picture.with_axes()
    return _select_model_input(_mark_missing(picture), picture, _list_sample_groups(picture)[0])


def _find_bit_depth(picture: Picture) -> int | None:
    """Return the declared depth unless a value exceeds it, or a camera's if the values reach it."""
    if not picture.bits and picture.data.dtype.name != "uint16":
        return None
    maximum = int(as_computable(picture.data).max())
    if picture.bits:
        return picture.bits if maximum < 2**picture.bits else None
    return next((n for n in _CAMERA_BITS if _SATURATION * 2**n <= maximum < 2**n), None)


def _mark_missing(picture: Picture) -> Any:
    """Return the data with NaN for missing pixels, which the upscaler keeps from spreading."""
    data = picture.data
    if picture.no_data is not None:
        data = np.where(
            as_computable(data) == picture.no_data, np.float32(np.nan), as_computable(data)
        )
    if picture.mask is not None:
        data = np.where(_broadcast_mask(picture, data), as_computable(data), np.float32(np.nan))
    return data


def _broadcast_mask(picture: Picture, data: Any) -> Any:
    mask = np.asarray(picture.mask) if isinstance(data, np.ndarray) else as_computable(picture.mask)
    return (mask != 0)[*(slice(None) if letter in "YX" else None for letter in picture.axes)]


def _restore_missing(data: Any, result: Picture) -> Any:
    dtype, no_data = result.data.dtype, result.no_data
    is_missing = np.isnan(data) if result.mask is None else ~_broadcast_mask(result, data)
    if no_data is not None:
        is_missing = is_missing | np.isnan(data)
    if dtype.kind != "f":
        data = np.where(np.isnan(data), 0, data)
        round_block = partial(_round_block, axes=result.geometry, result_dtype=dtype)
        if isinstance(data, np.ndarray):
            data = round_block(data)
        else:
            data = data.map_blocks(round_block, meta=np.empty((0,) * data.ndim, dtype))
        maximum = 2**result.bits - 1 if result.bits else get_dtype_limits(dtype)[1]
        if no_data is None or not get_dtype_limits(dtype)[0] <= no_data <= maximum:
            no_data = None  # no pixel can have it
        else:  # a valid pixel must not come to read as missing
            data = np.where(data == no_data, int(no_data) + (1 if no_data < maximum else -1), data)
    return np.where(is_missing, dtype.type(no_data or 0), data).astype(dtype)


def _round_block(
    block: Any, axes: Axes, result_dtype: np.dtype[Any], block_info: Any = None
) -> Any:
    """Round as the upscaler rounds integer results, so that a faint signal keeps its mean."""
    from sr_plugins.core.rounding import round_keeping_sums

    location = block_info[0]["array-location"] if block_info else [(0, 0)] * block.ndim
    top, left = (location[axis][0] for axis in axes.spatial)
    planar, rounded = axes.to_planar(block), np.empty(block.shape, result_dtype)
    for index in np.ndindex(*planar.shape[:-3]):
        planes = round_keeping_sums(planar[index].astype(np.float64, order="C"), (top, left))
        axes.to_planar(rounded)[index] = round_to_dtype(planes, result_dtype)
    return rounded


def _list_sample_groups(picture: Picture) -> list[Sequence[int] | None]:
    """Return the sample indices of each call, as RGBA; or [None] for one call on all samples."""
    sample_count = picture.get_length("S")
    if not picture.alpha or picture.storage.rgb_inferred or picture.geometry.colour:
        return [None]
    alpha, color_count = picture.alpha_index % sample_count, 3 * (picture.colour == "rgb")
    bands = [(n, n, n, alpha) for n in range(color_count, sample_count) if n != alpha]
    return [*[(0, 1, 2, alpha)] * bool(color_count), *bands]


def _select_model_input(
    data: Any, picture: Picture, samples: Sequence[int] | None
) -> tuple[Any, Axes]:
    if samples is None:
        return data, picture.geometry
    axis = picture.axes.index("S")
    rgba = np.concatenate([_get_sample(as_computable(data), axis, n) for n in samples], axis)
    return rgba, replace(picture.geometry, shape=rgba.shape, colour=True)


def _get_sample(data: Any, axis: int, index: int) -> Any:
    return data[*[slice(None)] * axis, index : index + 1]


def _run_model(
    upscaler: Upscaler,
    picture: Picture,
    settings: Mapping[str, Any],
    lazy: bool,
    progress: Progress,
    *,
    uncertainty: bool = False,
) -> Any:
    data = _mark_missing(picture if lazy else replace(picture, data=np.asarray(picture.data)))
    groups = _list_sample_groups(picture)
    results_by_sample: dict[int, Any] = {}
    for index, samples in enumerate(groups):
        values, axes = _select_model_input(data, picture, samples)
        if lazy:
            from sr_plugins.core.lazy import upscale_lazily

            pipeline = upscaler.plan_call(
                values.dtype, **settings, uncertainty=uncertainty, axes=axes
            )
            result = upscale_lazily(pipeline, axes, values, regular=True)
        else:
            call = upscaler.estimate_uncertainty if uncertainty else upscaler
            result = call(
                values,
                **settings,
                **axes.options,
                progress=split_progress(progress, index, len(groups)),
            )
        if samples is None:
            return result
        axis = picture.axes.index("S")
        # Of three equal samples, green has the most weight in a color model.
        results_by_sample |= {samples[n]: _get_sample(result, axis, n) for n in (0, 2, 1, 3)}
    return np.concatenate([results_by_sample[n] for n in sorted(results_by_sample)], axis)


def _resize_like(label: Picture, source: Picture, result: Picture) -> Picture:
    """Resize a label image by nearest neighbor, by the factors from `source` to `result`."""
    shape = tuple(
        round(length * result.get_length(letter) / source.get_length(letter))
        for letter, length in zip(label.axes, label.data.shape, strict=True)
    )
    return label.replace_data(NearestArray(label.data, shape))
