"""The preprocessing and postprocessing that a bioimage.io package states.

A step is a JSON object with an "id" and the validated arguments that `package.py` gives it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.model import GlobalStatistics, Plane
from sr_plugins.core.model_file import ModelFile

type Step = dict[str, Any]
type Affine = tuple[NDArray[np.float64], NDArray[np.float64]]  # gain and offset

_UNIT_STEPS = "scale_linear", "scale_mean_variance"  # in postprocessing, they set the units


@dataclass(frozen=True)
class Processing:
    """The statistics of the first plane that fills `global_statistics` serve all of its tiles."""

    preprocessing: list[Step]
    postprocessing: list[Step]

    def preprocess(self, image: Plane, global_statistics: GlobalStatistics) -> Plane:
        return _apply_steps(
            self.preprocessing, image, image, global_statistics.setdefault("pre", {})
        )

    def postprocess(
        self, result: Plane, image: Plane, global_statistics: GlobalStatistics
    ) -> Plane:
        """Where no step restores the image's units, the preprocessing is inverted."""
        result = _apply_steps(
            self.postprocessing, result, image, global_statistics.setdefault("post", {})
        )
        if not any(step["id"] in _UNIT_STEPS for step in self.postprocessing):
            for gain, offset in reversed(global_statistics["pre"].values()):
                result = ((result - offset) / gain).astype(np.float32)
        return result


def get_processing(file: ModelFile) -> Processing | None:
    settings = file.header.settings
    if "preprocessing" not in settings:
        return None
    return Processing(settings["preprocessing"], settings["postprocessing"])


def _apply_steps(steps: list[Step], x: Plane, image: Plane, affines: dict[int, Affine]) -> Plane:
    for index, step in enumerate(steps):
        if step["id"] == "clip":
            x = np.clip(x, step["min"], step["max"])
        elif step["id"] == "sigmoid":
            x = np.asarray(0.5 + 0.5 * np.tanh(0.5 * x), np.float32)
        else:
            if index not in affines:
                affines[index] = _compute_affine(step, x, image)
            x = (x * affines[index][0] + affines[index][1]).astype(np.float32)
    return x


def _compute_affine(step: Step, x: Plane, image: Plane) -> Affine:
    if step["id"] == "scale_linear":
        return np.reshape(step["gain"], (-1, 1, 1)), np.reshape(step["offset"], (-1, 1, 1))
    options: dict[str, Any] = {"axis": (1, 2) if step["per_channel"] else None, "keepdims": True}
    if step["id"] == "scale_range":
        reference = image if step["reads_input"] else x
        low, high = np.percentile(reference, step["percentiles"], **options).astype(np.float64)
        return 1 / (high - low + step["eps"]), -low / (high - low + step["eps"])
    options["dtype"] = np.float64
    gain, mean = 1 / (x.std(**options) + step["eps"]), x.mean(**options)
    if step["id"] == "zero_mean_unit_variance":
        return gain, -mean * gain
    gain *= image.std(**options) + step["eps"]
    return gain, image.mean(**options) - mean * gain
