"""Training targets for examples that have no real counterpart at the model's scale."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

import numpy as np

from sr_plugins.core import resample
from sr_plugins.core.resample import Downsampling
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.samples.examples import Example
from sr_plugins.scoring.cases import bind_upscaler

_MIN_ADDED_NOISE = 0.5  # of the plane's own variance; less makes the targets noisier
_MIN_PIXELS, _MAX_DRAWS = 1 << 20, 4  # few pixels are drawn repeatedly, with other added noise


def make_downsampled_examples(
    examples: list[Example], scale: int, shrink: Downsampling, rng: np.random.Generator
) -> Iterator[Example]:
    """Yield downsampled inputs with the planes' own noise. Real pairs pass unchanged."""
    for example in examples:
        if example.noise is None:
            yield example
        else:
            yield example.downsample(scale, shrink).recorrupt(shrink, _MIN_ADDED_NOISE, rng)[0]


def make_denoiser_examples(
    examples: list[Example],
    start: Upscaler,
    scale: int,
    shrink: Downsampling,
    rng: np.random.Generator,
) -> list[Example]:
    """Return examples at the user's own pixel size, and above scale 1 also downsampled ones."""
    native = _make_native_examples(examples, start, scale, shrink, rng)
    return [*native, *make_downsampled_examples(examples if scale > 1 else [], scale, shrink, rng)]


def _make_native_examples(
    examples: list[Example],
    start: Upscaler,
    scale: int,
    shrink: Downsampling,
    rng: np.random.Generator,
) -> Iterator[Example]:
    """Yield inputs at the user's own pixel size, with references whose noise is independent.

    Those references have no detail finer than an input pixel. Above scale 1, the target takes it
    from the result of `start`, by one step of back-projection (Irani and Peleg, 1991).
    """
    upscale = bind_upscaler(start, in_range=(0, 1))
    draw_count = min(ceil(_MIN_PIXELS / sum(2 * e.low[0].size for e in examples)), _MAX_DRAWS)
    for example in examples:
        if example.frame_count > 1:
            draws = [example]
        else:
            pairs = (example.recorrupt(shrink, _MIN_ADDED_NOISE, rng) for _ in range(draw_count))
            draws = [draw for pair in pairs for draw in pair]
        for draw in draws:
            if scale == 1:
                yield draw
                continue
            result = upscale(draw.low, scale)
            residual = draw.high - resample.downsample(result, scale, shrink)
            yield replace(draw, high=result + resample.upsample_bicubic(residual, scale))
