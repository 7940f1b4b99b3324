"""Whether new planes along Z, and adjacent planes as context, help on one stack."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sr_plugins import registry
from sr_plugins.core.axes import Axes
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.core.values import convert_volume_to_float
from sr_plugins.errors import InputError
from sr_plugins.runtime.progress import Progress, ignore_progress, split_progress
from sr_plugins.samples.cropping import read_crop
from sr_plugins.samples.examples import MIN_SIZE, Example
from sr_plugins.samples.recorruption import PlaneNoise
from sr_plugins.scoring.cases import bind_upscaler, score_cases
from sr_plugins.scoring.estimation import MIN_ADDED_NOISE, make_case

MIN_DIFFERENCE = 0.05  # dB; smaller ones count as a tie
_VOLUME_COUNT, _ATTEMPT_COUNT = 4, 16  # some volumes are blank
_DEPTH_SHAPE, _CONTEXT_SHAPE = (64, 128), (5, 256)  # the planes and the side of a volume
_MIN_BINNED_PLANES = 3


@dataclass(frozen=True)
class StackGain:
    """One model's gain in dB: along Z over cubic, or with context over single planes."""

    name: str
    feature: Literal["Z scaling", "context"]
    gain: float

    @property
    def verdict(self) -> str:
        baseline = "single planes" if self.feature == "context" else "cubic"
        effect = "helps" if self.gain > MIN_DIFFERENCE else "does not help"
        return f"With {self.name}, {self.feature} {effect}: {self.gain:+.2f} dB over {baseline}."


class DepthScorer:
    """Bins volumes along an axis, and compares their results with the volumes themselves.

    The result keeps the noise as cubic does, so the references' noise only dilutes a gain.
    """

    def __init__(self, image: Any, axes: Axes, axis: int, factor: float, seed: int) -> None:
        if (max_factor := axes.shape[axis] // _MIN_BINNED_PLANES) < 2:
            raise InputError(
                f"Checking Z scaling needs at least {2 * _MIN_BINNED_PLANES} planes, and axis "
                f"{axis} has {axes.shape[axis]}."
            )
        self.factor = int(np.clip(round(factor), 2, max_factor))
        volumes = _draw_volumes(image, axes, axis, *_DEPTH_SHAPE, np.random.default_rng(seed))
        self.volumes = [one[: len(one) - len(one) % self.factor] for one in volumes]

    def score(self, upscaler: Upscaler, progress: Progress) -> StackGain:
        errors = np.array([self._cubic_error, self._measure_error(upscaler, progress)])
        gain = 10 * np.log10(errors[0] / errors[1]) if errors.all() else 0
        return StackGain(upscaler.name, "Z scaling", float(gain))

    @cached_property
    def _cubic_error(self) -> float:
        return self._measure_error(registry.get("bicubic"), ignore_progress)

    def _measure_error(self, upscaler: Upscaler, progress: Progress) -> float:
        """Return the summed squared error of all volumes."""
        error = 0.0
        for number, volume in enumerate(self.volumes):
            binned = volume.reshape(-1, self.factor, *volume.shape[1:]).mean(1)
            report = split_progress(progress, number, len(self.volumes))
            result = upscaler(binned, (self.factor, 1, 1), channel_axis=None, progress=report)
            error += float(np.nansum(np.square(result - volume)))
        return error


class ContextScorer:
    """Estimates the error of denoising the middle plane of volumes, as `check` does any plane's."""

    def __init__(self, image: Any, axes: Axes, axis: int, seed: int) -> None:
        rng, self.volumes, self.cases = np.random.default_rng(seed), [], []
        for volume in _draw_volumes(image, axes, axis, *_CONTEXT_SHAPE, rng):
            reference = volume[len(volume) // 2, None]
            plane = np.where(np.isnan(reference), np.nanmean(volume), reference)
            noise = PlaneNoise.estimate(reference)
            self.cases.append(make_case(Example("", 0, plane, reference, noise), 1, "bin", rng))
            # The adjacent planes get as much added noise as the cases' inputs have.
            added = np.concatenate([noise.draw(plane, rng) for _ in volume])
            self.volumes.append(volume + MIN_ADDED_NOISE**0.5 * added)

    def score(self, upscaler: Upscaler, progress: Progress) -> StackGain:
        upscaler.validate_context()
        pairs = zip(self.cases, self.volumes, strict=True)
        volumes = {id(sample.low): volume for case, volume in pairs for sample in case.samples}

        def denoise_with_context(plane: NDArray[Any], scale: int) -> NDArray[Any]:
            progress(0, 1)
            volume = volumes[id(plane)].copy()
            volume[middle := len(volume) // 2] = plane[0]
            return np.asarray(upscaler(volume, scale, context_axis=0)[middle, None])

        single, joint = (
            score_cases(denoise, upscaler.name, self.cases).psnr
            for denoise in (bind_upscaler(upscaler), denoise_with_context)
        )
        progress(1, 1)
        return StackGain(upscaler.name, "context", joint - single if joint != single else 0)


def _draw_volumes(
    image: Any, axes: Axes, axis: int, depth: int, side: int, rng: np.random.Generator
) -> list[NDArray[np.float32]]:
    """Read (z, y, x) volumes of one channel each at random, and map each one's range to 0..1."""
    if min(axes.plane_shape) < MIN_SIZE:
        raise InputError(f"The planes are too small: they need {MIN_SIZE}×{MIN_SIZE} pixels.")
    limits = {axis: depth, **dict.fromkeys(axes.spatial, side)}
    sizes = [min(limits.get(n, 1), length) for n, length in enumerate(axes.shape)]

    def iterate_volumes() -> Iterator[NDArray[np.float32]]:
        corners = rng.integers(
            np.subtract(axes.shape, sizes) + 1, size=(_ATTEMPT_COUNT, len(sizes))
        )
        for corner in dict.fromkeys(map(tuple, corners.tolist())):
            crop = read_crop(
                image, tuple(slice(n, n + size) for n, size in zip(corner, sizes, strict=True))
            )
            planes = np.moveaxis(crop, (axis, *axes.spatial), (-3, -2, -1))
            volume = convert_volume_to_float(planes.reshape(planes.shape[-3:]))
            low, high = np.fmin.reduce(volume, None), np.fmax.reduce(volume, None)
            if low < high:
                yield ((volume - low) / (high - low)).astype(np.float32)

    if not (volumes := list(islice(iterate_volumes(), _VOLUME_COUNT))):
        raise InputError("The stack is blank wherever it was sampled. Crop it to its content.")
    return volumes
