"""Real low- and high-resolution images: which belong together, and their relative intensities."""

import re
from collections.abc import Iterator
from os.path import commonprefix
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from sr_plugins.core.axes import AxisOptions
from sr_plugins.core.resample import bin_pixels
from sr_plugins.errors import InputError
from sr_plugins.samples.images import (
    Failures,
    NamedImage,
    Source,
    iterate_images,
    list_sources,
    skip_unreadable,
)


def iterate_pairs(
    images: Any, low: Any, scale: int, options: AxisOptions, failures: Failures = None
) -> Iterator[tuple[NamedImage | None, NamedImage]]:
    """Yield each of `images` after its counterpart in `low`, or after None if `low` is None."""
    if low is None:
        yield from ((None, image) for image in iterate_images(images, options, failures))
        return
    for low_source, high_source in _match_sources(list_sources(low), list_sources(images)):
        with skip_unreadable(failures):
            lows, highs = low_source.open(options), high_source.open(options)
            if len(lows) != len(highs):
                raise InputError(
                    f"{high_source.name} holds {len(highs)} images, but its low counterpart "
                    f"{low_source.name} holds {len(lows)}."
                )
            for pair in zip(lows, highs, strict=True):
                _validate_shapes(*pair, scale)
                yield pair


def match_intensities(low: NDArray[Any], high: NDArray[Any], scale: int) -> NDArray[Any]:
    """Return the (channels, y, x) plane `high` with the gain and offset that best match `low`."""
    matched = np.full_like(high, np.nan)
    for low_channel, high_channel, output in zip(low, high, matched, strict=True):
        # Noise in the predictor would bias the gain toward 0, so both are smoothed.
        target, predictor = (
            gaussian_filter(channel, 1.5, radius=3)
            for channel in (low_channel, bin_pixels(high_channel, scale))
        )
        if not (valid := np.isfinite(target + predictor)).any():
            continue
        target, predictor = target[valid].astype(np.float64), predictor[valid].astype(np.float64)
        centered = predictor - predictor.mean()
        covariance = centered @ (target - target.mean())
        gain = covariance / (centered @ centered) if np.ptp(predictor) else 0.0
        output[...] = (high_channel - predictor.mean()) * gain + target.mean()
    return matched


def _match_sources(lows: list[Source], highs: list[Source]) -> list[tuple[Source, Source]]:
    """Pair by name, then by the part of the names that varies, and otherwise by position."""
    low_keys, high_keys, unpaired = _get_stems(lows), _get_stems(highs), list[str]()
    for _ in range(2):
        if len({*low_keys}) == len(lows) == len(highs) and {*low_keys} == {*high_keys}:
            low_by_key = dict(zip(low_keys, lows, strict=True))
            return [(low_by_key[key], high) for key, high in zip(high_keys, highs, strict=True)]
        if not unpaired and (paired := {*low_keys} & {*high_keys}):
            keyed = zip(low_keys + high_keys, lows + highs, strict=False)
            unpaired = [source.name for key, source in keyed if key not in paired]
        low_keys, high_keys = _strip_common_affixes(low_keys), _strip_common_affixes(high_keys)
    if len(lows) != len(highs):
        raise InputError(
            f"There are {len(lows)} low and {len(highs)} high images; each needs a counterpart."
            + f" Unpaired: {', '.join(unpaired[:5])}." * bool(unpaired)
        )
    return list(zip(lows, highs, strict=True))


def _get_stems(sources: list[Source]) -> list[str]:
    """Return the keys without file suffixes, and with numbers stripped of leading zeros."""
    keys = (source.key for source in sources if source.key is not None)
    stems = (re.sub(r"(\.ome)?\.[a-z][a-z0-9]{1,3}$", "", key.lower()) for key in keys)
    return [re.sub(r"(?<!\d)0+(?=\d)", "", stem) for stem in stems]


def _strip_common_affixes(names: list[str]) -> list[str]:
    """Turn cell1_low and cell10_low into 1 and 10. Digits always stay."""
    for _ in range(2):  # the prefix, and then that of the reversed names
        length = len(commonprefix(names).rstrip("0123456789"))  # noqa: RUF071
        names = [name[length:][::-1] for name in names]
    return names


def _validate_shapes(low: NamedImage, high: NamedImage, scale: int) -> None:
    low_shape, high_shape = (
        (image.plane_count, image.channel_count, *image.axes.plane_shape) for image in (low, high)
    )
    if low_shape != (*high_shape[:2], *(length // scale for length in high_shape[2:])):
        raise InputError(
            f"{high.name} is not {scale} times the size of its low image {low.name}: their "
            f"(planes, channels, rows, columns) are {high_shape} and {low_shape}. Check the scale "
            "and the names of the pairs."
        )
