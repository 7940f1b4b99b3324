"""The wrapper that gives every model the same call and the same guarantees."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

from sr_plugins.core import adaptors, eager, labeled_arrays
from sr_plugins.core.adaptors import MAX_SCALE
from sr_plugins.core.axes import Axes, AxisOptions, ChannelAxis, Rgb, resolve_axes
from sr_plugins.core.depth_detail import DetailPredictor, create_predictor
from sr_plugins.core.depth_pipeline import CallPipeline, DepthPipeline, PlanePipeline
from sr_plugins.core.inputs import convert_to_array, is_labeled
from sr_plugins.core.local_pipeline import LocalPipeline
from sr_plugins.core.model import Model, Normalization
from sr_plugins.core.nearest import Nearest, NearestPipeline
from sr_plugins.core.pipeline import Pipeline
from sr_plugins.core.planes import Context
from sr_plugins.core.range_pipeline import RangePipeline
from sr_plugins.core.resampled_pipeline import ResampledPipeline, Scale
from sr_plugins.core.values import validate_dtype
from sr_plugins.errors import InputError, ModelError
from sr_plugins.runtime.progress import Progress, ignore_progress


class Upscaler:
    """A model behind an ndarray-in, ndarray-out call. `sr_plugins.get` creates these.

    Parameters
    ----------
    model : Model
    name : str, optional
        The model's name in errors and records.
    """

    def __init__(self, model: Model, name: str | None = None) -> None:
        self.model, self.name = model, name or type(model).__name__
        self.plugin: str | None = None  # its distribution and version; `get` sets both
        self.parameters: dict[str, Any] = {}
        if not isinstance(model, Model) or min(model.scales, default=0) < 1:
            raise ModelError(
                f"{self.name!r} is not a model. Subclass sr_plugins.Model, with scales from 1 up."
            )
        if (
            model.normalization not in get_args(Normalization)
            or min(model.alignment, model.tile_size) < 1
        ):
            raise ModelError(
                f"{self.name!r} has normalization={model.normalization!r}, alignment="
                f"{model.alignment} and tile_size={model.tile_size}. Expected one of "
                f"{get_args(Normalization)}, and two positive integers."
            )

    def __repr__(self) -> str:
        return f"<Upscaler {self.name!r}, scales {self.scales}>"

    @property
    def scales(self) -> tuple[int, ...]:
        """The scales that take a single pass of the model."""
        return tuple(self.model.scales)

    @property
    def has_uncertainty(self) -> bool:
        """Whether the model supports `estimate_uncertainty`."""
        return self.model.has_uncertainty

    @property
    def has_context(self) -> bool:
        """Whether the call takes a `context_axis`."""
        return bool(self.model.context_offsets) and self.model.normalization == "none"

    @property
    def digest(self) -> str | None:
        """The SHA-256 of the weights, if any. It identifies a model whose name was reused."""
        return self.model.file.digest() if self.model.file else None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file that `sr_plugins.get` can load."""
        if self.model.file is None:
            raise ModelError(f"{self.name!r} has no weights to save. Load it by its name instead.")
        self.model.file.write(path)

    def __call__(
        self,
        image: Any,
        scale: float | Sequence[float] | None = None,
        *,
        strength: float = 1.0,
        context_axis: int | str | None = None,
        channel_axis: ChannelAxis = "auto",
        rgb: Rgb = "auto",
        spatial_axes: Sequence[int] | None = None,
        in_range: tuple[float, float] | None = None,
        ensemble: bool = False,
        dtype: DTypeLike | None = None,
        progress: Progress | None = None,
    ) -> Any:
        """Upscale an image, or every plane of a stack.

        Parameters
        ----------
        image : array_like
            Integers or floats, with at least two axes. It is never modified.
        scale : float or floats, optional
            From 1, which only denoises, to 16. A side gets `round(length * scale)` pixels. A pair
            scales the two spatial axes. More values scale the last axes that are not channels, as
            (4, 1, 1) does Z. The default is the smallest of `scales` above 1.
        strength : float
            From 0, which gives bicubic, to 1, which gives the model's result.
        context_axis : int, optional
            An axis such as Z or time. The model also gets each plane's adjacent planes along it,
            wherever they agree with the plane. See `has_context`.
        channel_axis : int, None or "auto"
            "auto" selects a last axis of at most 4 that follows two others.
        rgb : bool or "auto"
            Whether the channels may be color, with or without alpha. "auto" means 3 or 4 channels
            last, as uint8 or float. A model mixes them only if they correlate as in a photograph.
            With "auto", a fourth channel is alpha only in planes where it has an opaque plateau.
        spatial_axes : two ints, optional
            The axes to scale. The default is the last two that are not channels.
        in_range : (low, high), optional
            The values that are normalized to 0 and 1, in place of each plane's own range. Nothing
            is clipped to it. It does not affect a model whose `normalization` is "none".
        ensemble : bool
            Average over the eight flips and rotations, in eight times the time.
        dtype : dtype, optional
            The result's dtype, by default the image's. The units stay the same.
        progress : callable, optional
            Called as `progress(done, total)` on this thread. An exception from it stops the call.

        Returns
        -------
        ndarray
            `scale` times as large on the two spatial axes. A dask or zarr array gives a lazy dask
            array, and `progress` is not called. An xarray gives an xarray with updated coordinates;
            its dimensions are read by name, and the axis keywords also take names.

        Examples
        --------
        >>> import sr_plugins
        >>> sr_plugins.get("mcan-t")(np.ones((5, 20, 30), np.uint16), scale=3).shape
        (5, 60, 90)
        """
        options = AxisOptions(channel_axis=channel_axis, rgb=rgb, spatial_axes=spatial_axes)
        settings = scale, in_range, ensemble, dtype, strength
        return self._run_call(image, options, context_axis, progress, *settings)

    def estimate_uncertainty(
        self,
        image: Any,
        scale: float | Sequence[float] | None = None,
        *,
        context_axis: int | str | None = None,
        channel_axis: ChannelAxis = "auto",
        rgb: Rgb = "auto",
        spatial_axes: Sequence[int] | None = None,
        in_range: tuple[float, float] | None = None,
        progress: Progress | None = None,
    ) -> Any:
        """Estimate the rms error of each pixel of `self(image, scale)`, in the image's units.

        The parameters are those of the call. The result is float32, NaN where the image has missing
        values, and lazy if the image is.
        """
        options = AxisOptions(channel_axis=channel_axis, rgb=rgb, spatial_axes=spatial_axes)
        return self._run_call(
            image, options, context_axis, progress, scale, in_range, uncertainty=True
        )

    def _run_call(
        self,
        image: Any,
        options: AxisOptions,
        context_axis: Any,
        progress: Progress | None,
        *settings: Any,
        uncertainty: bool = False,
    ) -> Any:
        array = convert_to_array(image)
        validate_dtype(array.dtype, allow_bool=isinstance(self.model, Nearest))
        if is_labeled(image):
            options = labeled_arrays.complete_options(image, options)
            context_axis = labeled_arrays.get_axis_index(image, context_axis)
        axes = resolve_axes(array.shape, array.dtype, **options)
        keywords = {"uncertainty": uncertainty, "context_axis": context_axis, "axes": axes}
        pipeline = self.plan_call(array.dtype, *settings, **keywords)
        if isinstance(array, np.ndarray):
            result = eager.upscale_eagerly(pipeline, axes, array, progress or ignore_progress)
        else:
            from sr_plugins.core import lazy

            result = lazy.upscale_lazily(pipeline, axes, array)
        return labeled_arrays.label_result(image, result) if is_labeled(image) else result

    def plan_call(
        self,
        source: DTypeLike,
        scale: float | Sequence[float] | None = None,
        in_range: tuple[float, float] | None = None,
        ensemble: bool = False,
        dtype: DTypeLike | None = None,
        strength: float = 1.0,
        uncertainty: bool = False,
        *,
        context_axis: int | None = None,
        axes: Axes | None = None,
    ) -> CallPipeline:
        """Validate the settings of a call on an image of dtype `source`, and return its pipeline.

        `context_axis`, and a scale of more than two values, need the image's `axes`.
        """
        parsed, context = self.parse_scale(scale), None
        is_bicubic = strength == 0 or isinstance(self.model, adaptors.Interpolation)
        create = partial(
            self.create_pipeline, in_range=in_range, ensemble=ensemble, uncertainty=uncertainty
        )

        def plan_planes(plane_scale: Any, result_dtype: DTypeLike | None) -> PlanePipeline:
            parsed = self.parse_scale(plane_scale)
            inner = create(source, ceil(np.max(parsed)), dtype=result_dtype, strength=strength)
            inner = replace(inner, context=None if is_bicubic else context)
            if isinstance(parsed, int):
                return inner
            return _add_resampling(inner, parsed, source, is_bicubic)

        if context_axis is None and np.size(parsed) <= 2:
            return plan_planes(parsed, dtype)
        if axes is None:
            raise TypeError(f"scale={scale!r} with context_axis={context_axis!r} needs `axes`.")
        if context_axis is not None:
            self.validate_context()
            context = Context(axes.parse_context_axis(context_axis), self.model.context_offsets)
        factors = axes.get_factors(parsed)
        plane_scale = [factors[axis] for axis in axes.spatial]
        if (axis := axes.find_depth_axis(parsed)) is None:
            return plan_planes(plane_scale, dtype)
        if uncertainty:
            raise InputError(
                f"There is no uncertainty estimate for the new planes of scale={scale!r}. "
                "Estimate it at the scale of the two spatial axes alone."
            )
        checked = create(source, dtype=dtype, strength=strength)
        exact = np.result_type(source, checked.dtype, np.float32)
        method: DetailPredictor | Literal["nearest", "cubic"]
        if isinstance(checked, NearestPipeline):
            method, exact = "nearest", checked.dtype
        elif is_bicubic:
            method = "cubic"
        else:
            sufficient = (native for native in self.scales if native >= factors[axis])
            method = create_predictor(create(exact, min(sufficient, default=max(self.scales))))
        has_plane_stage = context is not None or max(plane_scale) > 1
        return DepthPipeline(
            planes=plan_planes(plane_scale, exact) if has_plane_stage else None,
            method=method,
            axes=axes.scale_by(plane_scale),
            axis=axis,
            depth=axes.scale_by(parsed).shape[axis],
            plane_scale=round(min(plane_scale)),
            strength=float(strength),
            source_dtype=np.dtype(source),
            dtype=checked.dtype,
        )

    def validate_context(self) -> None:
        """Raise ModelError unless the model can use adjacent planes."""
        if not self.has_context:
            raise ModelError(
                f"The model {self.name!r} cannot use adjacent planes as context. Use one that can, "
                "such as 'restore'."
            )

    def create_pipeline(
        self,
        source: DTypeLike,
        scale: int | None = None,
        in_range: tuple[float, float] | None = None,
        ensemble: bool = False,
        dtype: DTypeLike | None = None,
        strength: float = 1.0,
        uncertainty: bool = False,
    ) -> Pipeline:
        """Validate the settings of a call on images of dtype `source`, and return its pipeline.

        With `uncertainty`, it is the pipeline of `estimate_uncertainty`.
        """
        is_nearest, scale = isinstance(self.model, Nearest), self.validate_scale(scale)
        source = validate_dtype(source, allow_bool=is_nearest)
        dtype = (
            source if dtype is None else validate_dtype(dtype, "The requested dtype", is_nearest)
        )
        in_range = None if in_range is None else _validate_range(in_range)
        if not (isinstance(strength, Real) and 0 <= float(strength) <= 1):
            raise InputError(f"strength must be a number from 0 to 1, not {strength!r}.")
        if is_nearest and not uncertainty:
            if strength != 1 or not np.can_cast(source, dtype):
                raise InputError(
                    f"{self.name!r} creates no new value, so it needs strength=1 and a dtype that "
                    f"holds {source}, not strength={strength} and dtype={dtype}."
                )
            return NearestPipeline(self.model, scale, dtype, uncertainty)
        if not uncertainty:
            model = adaptors.adapt_model(self.model, self.name, scale, ensemble, strength)
        elif self.has_uncertainty:
            validated = adaptors.Validated(self.model, self.name)
            model, dtype = adaptors.AnyChannels(adaptors.Uncertainty(validated)), np.dtype("f4")
        else:
            raise ModelError(
                f"The model {self.name!r} does not estimate its uncertainty. Use one that does, "
                "such as 'restore'."
            )
        if model.normalization == "none":
            return LocalPipeline(model, scale, dtype, uncertainty)
        return RangePipeline(model, scale, dtype, uncertainty, in_range)

    def parse_scale(self, scale: Any) -> Scale:
        """Return the scale that a call would use: an int, a float or a tuple."""
        if scale is None or (isinstance(scale, Real) and scale in self.scales):
            return self.validate_scale(scale)
        factors = list(scale) if isinstance(scale, list | tuple) else [scale, scale]
        if len(factors) < 2 or not all(
            isinstance(factor, Real) and 1 <= float(factor) <= MAX_SCALE for factor in factors
        ):
            raise InputError(
                f"The scale must be a number from 1 to {MAX_SCALE}, a pair of them for the two "
                f"spatial axes, or one for each of the last axes, not {scale!r}."
            )
        if len(factors) > 2:
            return tuple(int(f) if float(f).is_integer() else float(f) for f in factors)
        y_scale, x_scale = map(float, factors)
        if y_scale != x_scale:
            return y_scale, x_scale
        return self.validate_scale(y_scale) if y_scale.is_integer() else y_scale

    def validate_scale(self, scale: Any) -> int:
        """Return the integer scale that a call would use, or raise InputError."""
        if scale is None:
            return min((native for native in self.scales if native > 1), default=1)
        if not isinstance(scale, Real) or scale not in (*range(1, MAX_SCALE + 1), *self.scales):
            raise InputError(
                f"The scale must be an integer from 2 to {MAX_SCALE}, or 1 to denoise, not "
                f"{scale!r}. {self.name} has the native scales {', '.join(map(str, self.scales))}."
            )
        if scale == 1 and not (1 in self.scales or self.model.linear):
            raise InputError(
                f"The model {self.name!r} cannot denoise at scale=1. Use a scale from 2 to "
                f"{MAX_SCALE}, or a model that has scale 1, such as 'restore'."
            )
        return int(float(scale))


def _add_resampling(
    inner: Pipeline, scale: Scale, source: DTypeLike, is_bicubic: bool
) -> ResampledPipeline:
    """Return the pipeline of a fractional `scale`, given that of the next integer scale."""
    if isinstance(inner, NearestPipeline):
        return ResampledPipeline(replace(inner, scale=1), scale, inner.dtype, "nearest")
    if inner.uncertainty:
        return ResampledPipeline(inner, scale, inner.dtype, "nearest")
    exact = replace(inner, dtype=np.result_type(source, inner.dtype, np.float32))
    if is_bicubic:
        identity = replace(exact, model=adaptors.Interpolation(), scale=1)
        return ResampledPipeline(identity, scale, inner.dtype, "bicubic")
    return ResampledPipeline(exact, scale, inner.dtype, "bounded")


def _validate_range(in_range: Any) -> tuple[float, float]:
    try:
        low, high = map(float, in_range)
    except TypeError, ValueError:
        low = high = np.nan
    if not 0 < high - low < np.inf:
        raise InputError(
            f"in_range must be two finite numbers, low before high, such as (0, 4095), "
            f"not {in_range!r}."
        )
    return low, high
