"""The split of examples into a training and a held-out part, and the stored held-out report."""

from collections import defaultdict
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.upscaler import Upscaler
from sr_plugins.errors import InputError
from sr_plugins.samples.examples import MIN_SIZE, Example
from sr_plugins.scoring.cases import Row
from sr_plugins.scoring.estimation import can_be_scored, count_usable_pixels
from sr_plugins.scoring.evaluation import Evaluation

_FOLD_COUNT = 5  # one of which is held out
_MIN_TOTAL_SIZE = 64  # the side of a square with as many input pixels as training needs


def split_examples(
    examples: list[Example], scale: int, rng: np.random.Generator
) -> tuple[list[Example], list[Example]]:
    """Return training and held-out examples. A fifth of the images, or of each plane, is held out.

    A held-out strip has the same position in every plane, since a stack's planes are similar.
    """
    pixel_count = sum(count_usable_pixels(example) * example.scale**2 for example in examples)
    if pixel_count < (size := _MIN_TOTAL_SIZE * scale) ** 2:
        raise InputError(
            f"There is too little to train on: {pixel_count:,} pixels, not counting blank planes "
            f"and NaN, nor where a fourth channel is 0 (alpha, unless rgb=False). scale={scale} "
            f"needs at least {size}×{size}, in one image or several."
        )
    indices = sorted({example.image_index for example in examples})
    held_indices = rng.choice(indices, len(indices) // _FOLD_COUNT, replace=False)
    held_out = [example for example in examples if example.image_index in held_indices]
    training = [example for example in examples if example.image_index not in held_indices]
    is_too_large = sum(map(count_usable_pixels, held_out)) > sum(map(count_usable_pixels, training))
    if is_too_large or not any(can_be_scored(example, scale) for example in held_out):
        min_size = MIN_SIZE * scale // examples[0].scale
        parts = [_split_strip(e, min_size) for e in _crop_empty_margins(examples, min_size)]
        training = [remainder for remainder, _ in parts]
        held_out = [strip for _, strip in parts if strip]
    training = list(filter(count_usable_pixels, training))
    held_out = [example for example in held_out if can_be_scored(example, scale)]
    if not training or not held_out:
        raise InputError(
            "No part of these images can be held out to score the model: they are too small, or "
            "blank or NaN along their last rows or columns. Crop them, or pass more images."
        )
    return training, held_out


def convert_to_record(report: Evaluation) -> dict[str, Any]:
    """Return the entries that store `report` in a training record of a model file's header."""
    return {"scale": report.scale, "held_out": [asdict(row) for row in report.rows]}


def held_out_report(upscaler: Upscaler) -> Evaluation | None:
    """Return the held-out scores of a model from `train`, or None for any other model.

    The report is stored with the model. It prints as a table. `.mean.gain` is the gain over bicubic
    in dB, and `.mean.gain_over_smoothed` that over bicubic followed by the best blur.
    """
    record = _get_last_record(upscaler)
    if "held_out" not in record:
        return None
    rows = tuple(Row(**row) for row in record["held_out"])
    return Evaluation(upscaler.name, record["scale"], rows, tuple(record.get("skipped", ())))


def list_cautions(upscaler: Upscaler) -> list[str]:
    """Return the warnings about a model that `train` has just returned."""
    if not (report := held_out_report(upscaler)):
        return []
    record, mean, cautions = _get_last_record(upscaler), report.mean, []
    advice = f"Give it more {'minutes' if record.get('cut_short') else 'images'}"
    if not mean.gain > 0:
        cautions.append(f"The model does not beat bicubic here. {advice}, or use bicubic.")
    elif mean.gain_over_smoothed <= 0:
        cautions.append(f"The model does not beat bicubic followed by a blur here. {advice}.")
    if record.get("unchanged"):
        cautions.append(f"Training did not help, so these are the initial weights. {advice}.")
    if record.get("cut_short"):
        cautions.append(f"The time ran out before training had finished. {advice}.")
    return cautions


def _get_last_record(upscaler: Upscaler) -> dict[str, Any]:
    records = upscaler.model.file.header.training if upscaler.model.file else ()
    return records[-1] if records else {}


def _crop_empty_margins(examples: list[Example], min_size: int) -> list[Example]:
    """Examples of one shape lose the same margins, so that their strips still coincide."""
    masks: dict[tuple[int, ...], Any] = defaultdict(bool)
    for example in examples:
        subsampled = example.high[:, :: example.scale, :: example.scale]
        masks[example.low.shape[1:]] |= np.isfinite(subsampled).all(0)
    regions = {
        shape: (_find_extent(mask.any(1), min_size), _find_extent(mask.any(0), min_size))
        for shape, mask in masks.items()
    }
    return [example.cropped(regions[example.low.shape[1:]]) for example in examples]


def _find_extent(mask: NDArray[np.bool_], min_size: int) -> slice:
    start = min(int(mask.argmax()), len(mask) - min_size)
    return slice(start, max(len(mask) - int(mask[::-1].argmax()), start + min_size))


def _split_strip(example: Example, min_size: int) -> tuple[Example, Example | None]:
    """Split off the end of the longer side, if both parts are large enough."""
    shape = example.low.shape[1:]
    length = max(shape)
    boundary = length - max(length // _FOLD_COUNT, min_size)
    if boundary < min_size:
        return example, None
    is_tall, shorter = shape[0] == length, slice(0, min(shape))
    remainder, strip = (
        example.cropped((longer, shorter) if is_tall else (shorter, longer))
        for longer in (slice(0, boundary), slice(boundary, length))
    )
    side = "bottom" if is_tall else "right"
    return remainder, replace(strip, name=f"{example.name}, {side} strip")
