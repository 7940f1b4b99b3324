"""`evaluate`: the scores of an upscaler against reference images, beside the baselines."""

import os
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from itertools import islice, product
from statistics import fmean
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from sr_plugins import registry
from sr_plugins.core import resample, tiling
from sr_plugins.core.axes import AxisOptions
from sr_plugins.core.resample import Downsampling
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.core.values import convert_to_float, round_to_dtype
from sr_plugins.errors import InputError
from sr_plugins.samples.alignment import CrossCorrelation
from sr_plugins.samples.images import NamedImage, skip_unreadable
from sr_plugins.samples.pairs import iterate_pairs, match_intensities
from sr_plugins.scoring.cases import Case, Row, Sample, Upscale, bind_upscaler, score_cases
from sr_plugins.scoring.metrics import SSIM_WINDOW, UINT8_RANGE, compute_luma
from sr_plugins.scoring.notebook import render_report

_MAX_TILE_SIZE = 2048  # in pixels of the reference; bounds the memory
_INTENSITY_TOLERANCE = 0.003  # of the range: a pair that matching changes less is left as it is
_MIN_VISIBLE_FRACTION = 0.1  # of the visible pixels that must remain after downsampling
_SCENE_TILE_COUNT = 8  # from which the scenes of a pair are compared


@dataclass(frozen=True)
class Evaluation:
    """The scores of one model. It prints as a table.

    Attributes
    ----------
    rows : tuple of Row
        One for each image.
    failures : tuple of str
        The error of each file that could not be read.
    """

    model: str
    scale: int
    rows: tuple[Row, ...]
    failures: tuple[str, ...] = ()

    @property
    def mean(self) -> Row:
        """The mean row. Blank images, whose PSNR is not finite, count only if all are blank."""
        rows = [row for row in self.rows if np.isfinite(row.psnr + row.bicubic_psnr)] or self.rows
        return Row("mean", *map(fmean, zip(*(astuple(row)[1:] for row in rows), strict=True)))

    def __str__(self) -> str:
        rows, title = (*self.rows, self.mean), f"{self.model} x{self.scale}"
        width = max(len(row.name) for row in rows)
        scores = f"{'PSNR':>9} {'SSIM':>7}"
        lines = [
            f"{'':{width}}  {title:>17}  {'bicubic':>25}  {'smoothed':>14}",
            f"{'':{width}}  {scores}  {scores}  {'gain':>6}  {'PSNR':>7} {'gain':>6}",
        ]
        lines += [
            f"{row.name:{width}}  {row.psnr:9.2f} {row.ssim:7.4f}  "
            f"{row.bicubic_psnr:9.2f} {row.bicubic_ssim:7.4f}  {row.gain:+6.2f}  "
            f"{row.smoothed_psnr:7.2f} {row.gain_over_smoothed:+6.2f}"
            for row in rows
        ]
        return "\n".join([*lines, *(f"Skipped: {failure}" for failure in self.failures)])

    def _repr_html_(self) -> str:
        rows, title = (*self.rows, self.mean), f"{self.model} ×{self.scale}"
        table = [[title, "PSNR", "SSIM", "Over bicubic", "Over smoothed"]]
        for row in rows:
            gains = f"{row.gain:+.2f}", f"{row.gain_over_smoothed:+.2f}"
            table.append([row.name, f"{row.psnr:.2f}", f"{row.ssim:.4f}", *gains])
        failures = (f"Skipped: {failure}" for failure in self.failures)
        return render_report(table, [row.gain for row in rows], failures)


def evaluate(
    upscaler: Upscaler | str | os.PathLike[str],
    images: Any,
    scale: int | None = None,
    *,
    low: Any = None,
    shrink: Downsampling = "bicubic",
    ensemble: bool = False,
    progress: Callable[[Row], object] | None = None,
    **axis_options: Unpack[AxisOptions],
) -> Evaluation:
    """Score an upscaler against reference images, beside bicubic and `smoothed`.

    The protocol is the papers': crop to a multiple of the scale, downsample, upscale, round to the
    image's dtype, and compare luma without a border of `scale` pixels.

    Parameters
    ----------
    upscaler : Upscaler, name or path
    images : array, file or directory, or a list or dictionary of them
    scale : int, optional
        A scale of 1 needs `low`.
    low : as `images`, optional
        Real inputs, in place of downsampling. They are paired with `images` by name, or else by
        position. If a pair's intensities differ, the reference gets the input's gain and offset.
    shrink : "bicubic" or "bin"
        MATLAB's bicubic as in the papers, or the mean of each block as in a camera.
    ensemble : bool
    progress : callable, optional
        Called with each image's row as soon as it is scored.
    channel_axis, rgb, spatial_axes
        As for `Upscaler`.

    Examples
    --------
    >>> from skimage import data
    >>> evaluate("mcan-t", data.astronaut()[:128, 128:256]).mean.gain > 1
    True
    """
    if not isinstance(upscaler, Upscaler):
        upscaler = registry.get(upscaler)
    return evaluate_function(
        bind_upscaler(upscaler, ensemble=ensemble),
        upscaler.name + "+" * ensemble,
        images,
        validate_integer_scale(upscaler, scale),
        low=low,
        shrink=resample.validate_downsampling(shrink),
        progress=progress,
        **axis_options,
    )


def evaluate_function(
    upscale: Upscale,
    name: str,
    images: Any,
    scale: int,
    *,
    low: Any = None,
    shrink: Downsampling = "bicubic",
    progress: Callable[[Row], object] | None = None,
    **axis_options: Unpack[AxisOptions],
) -> Evaluation:
    """Score any function of a (channels, y, x) plane and a scale, as `evaluate` does."""
    if scale == 1 and low is None:
        raise InputError(
            "At scale=1, evaluate needs the noisy images in `low` and their references in "
            "`images`. Without references, use check."
        )
    rows, failures = [], list[str]()
    for low_image, image in iterate_pairs(images, low, scale, axis_options, failures):
        with skip_unreadable(failures):
            cases = _ImageCases(low_image, image, scale, shrink)
            row = score_cases(upscale, image.name, cases)
            rows.append(replace(row, name=row.name + " (intensities matched)" * cases.is_matched))
            if progress:
                progress(rows[-1])
    if not rows:
        raise InputError(
            " ".join(failures) or "There are no images to evaluate. Pass arrays or image files."
        )
    return Evaluation(name, scale, tuple(rows), tuple(failures))


def validate_integer_scale(upscaler: Upscaler, scale: Any) -> int:
    """Return the scale that `upscaler` would use, or raise InputError unless it is an integer."""
    validated: Any = upscaler.validate_scale(scale)
    if not isinstance(validated, int):
        raise InputError(f"Scoring needs an integer scale, not {scale!r}.")
    return validated


def _count_visible_pixels(plane: NDArray[Any]) -> int:
    return int(np.count_nonzero(plane[3]) if len(plane) == 4 else plane[0].size)


class _ImageCases:
    """Iterates over the planes of one image, in tiles if they are large."""

    def __init__(
        self, low: NamedImage | None, high: NamedImage, scale: int, shrink: Downsampling
    ) -> None:
        self.low, self.high, self.scale, self.shrink = low, high, scale, shrink
        self.is_matched = False
        high.validate_size(scale * -(-(SSIM_WINDOW + 2 * scale) // scale), scale)
        height, width = (length // scale for length in high.axes.plane_shape)
        tiles = tiling.split_into_tiles((height, width), 0, _MAX_TILE_SIZE // scale)
        self.tiles = list(product(range(high.plane_count), (tile.core for tile in tiles)))
        if low:
            step = -(-len(self.tiles) // _SCENE_TILE_COUNT)
            planes = (
                (convert_to_float(low.read_plane(*tile)), convert_to_float(self._read_high(*tile)))
                for tile in islice(self.tiles, step // 2, None, step)
            )
            CrossCorrelation.measure(high.name, planes, scale).validate_scene()

    def __iter__(self) -> Iterator[Case]:
        bicubic, visible_count, scored_count = bind_upscaler(), 0, 0
        for tile in self.tiles:
            high = self._read_high(*tile)
            if self.low:
                low = self.low.read_plane(*tile)
                high = self._match_reference(low, high)
            else:
                low = self._downsample(high)
                visible_count += _count_visible_pixels(high)
                scored_count += _count_visible_pixels(low)
            reference = compute_luma(high)
            reference[resample.upsample_nearest(np.isnan(compute_luma(low)), self.scale)] = np.nan
            sample = Sample(low, reference, self.scale)
            if np.isfinite(scored := reference[sample.interior]).any():
                own_range = float(np.nanmin(scored)), float(np.nanmax(scored))
                yield Case([sample], UINT8_RANGE if high.dtype == np.uint8 else own_range, bicubic)
        if scored_count * self.scale**2 < _MIN_VISIBLE_FRACTION * visible_count:
            raise InputError(
                f"{self.high.name}: Its transparent pixels are so scattered that too few pixels "
                "can be scored. If its fourth channel is not alpha, pass rgb=False."
            )

    def _read_high(self, plane_index: int, region: tiling.Region) -> NDArray[Any]:
        return self.high.read_plane(plane_index, tiling.scale_region(region, self.scale))

    def _downsample(self, high: NDArray[Any]) -> NDArray[Any]:
        """Missing and transparent pixels spread to the pixels that they contribute to."""
        low = resample.downsample(convert_to_float(high), self.scale, self.shrink)
        if len(high) == 4:
            low = np.concatenate([np.nan_to_num(low), np.isfinite(low).all(0, keepdims=True)])
        return np.asarray(round_to_dtype(low, high.dtype))

    def _match_reference(self, low: NDArray[Any], high: NDArray[Any]) -> NDArray[Any]:
        """Return `high` in the units of `low`, since the score would measure their difference."""
        matched = match_intensities(convert_to_float(low), convert_to_float(high), self.scale)
        if not (valid := np.isfinite(matched)).any():
            return high
        change = np.abs(matched - high[:3])[valid].mean()
        if change <= _INTENSITY_TOLERANCE * np.ptp(matched[valid]):
            return high
        self.is_matched = True
        return matched
