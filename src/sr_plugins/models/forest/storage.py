"""Stages as the arrays of a model file. docs/forests.md has the format."""

from collections.abc import Mapping, Sequence
from math import inf, isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.model_file import Header, ModelFile
from sr_plugins.models.forest.patches import PATCH_SIZE
from sr_plugins.models.forest.products import pad_to_lanes
from sr_plugins.models.forest.stage import Coding, Stage
from sr_plugins.models.forest.trees import MAX_DEPTH, Forest, Trees

ARCHITECTURE = "forest"
_MAX_LEVEL = 127
_DTYPES = {
    "projection": np.float32,
    "basis": np.float32,
    "centre": np.float32,
    "pairs": np.uint8,
    "thresholds": np.float32,
    "leaves": np.int8,
    "peaks": np.float16,
}


def pack(
    stages: Mapping[int, Sequence[Stage]], training: Sequence[dict[str, Any]], summary: str
) -> ModelFile:
    """Serialize the stages of each scale. The leaves are quantized to 8 bits."""
    arrays = {
        f"x{scale}.{index}.{name}": np.ascontiguousarray(array, _DTYPES[name])
        for scale, series in stages.items()
        for index, stage in enumerate(series)
        for name, array in _serialize_stage(stage).items()
    }
    settings = {
        f"x{scale}": [{"softness": stage.coding.softness} for stage in series]
        for scale, series in stages.items()
    }
    return ModelFile(
        Header(ARCHITECTURE, tuple(stages), settings, tuple(training), summary), arrays
    )


def unpack(file: ModelFile) -> dict[int, list[Stage]]:
    """Deserialize the stages. Raises ValueError for arrays that a kernel would overrun."""
    stages = {}
    for scale in file.header.scales:
        stages[scale] = [
            _deserialize_stage(
                {name: file.arrays[f"x{scale}.{n}.{name}"] for name in _DTYPES}, scale, **settings
            )
            for n, settings in enumerate(file.header.settings[f"x{scale}"])
        ]
    _require(bool(stages) and min(stages) >= 2 and all(stages.values()), "stages")
    return stages


def _serialize_stage(stage: Stage) -> dict[str, NDArray[Any]]:
    leaves = stage.forest.leaves[..., : stage.coding.basis.shape[1]]
    peaks = abs(leaves).max(2).astype(np.float16)
    levels = leaves / np.where(peaks > 0, peaks, 1)[..., None] * _MAX_LEVEL
    return {
        "projection": stage.coding.projection,
        "basis": stage.coding.basis,
        "centre": stage.center,
        "pairs": stage.forest.trees.pairs,
        "thresholds": stage.forest.trees.thresholds,
        "leaves": np.rint(levels).clip(-_MAX_LEVEL, _MAX_LEVEL),
        "peaks": peaks,
    }


def _deserialize_stage(
    arrays: dict[str, NDArray[Any]], scale: int, softness: float | None
) -> Stage:
    for name, array in arrays.items():
        is_valid = np.isfinite(array) | (name == "thresholds") & (array == inf)
        _require(array.dtype == _DTYPES[name] and array.size > 0 and bool(is_valid.all()), name)
    projection, basis, center, pairs, thresholds, leaves, peaks = arrays.values()
    _require(softness is None or 1e-9 < softness < 1e9, "softness")

    side, window = PATCH_SIZE * scale, isqrt(len(projection))
    _require(basis.ndim == 2 and len(basis) == side**2, "basis")
    _require(projection.ndim == 2 and len(projection) == window**2, "projection")
    _require(window >= side and (window - side) % 2 == 0, "projection")
    coding = Coding(projection, basis, softness)
    _require(center.shape == (coding.feature_count,), "centre")

    nodes = [1 << depth for depth in range(MAX_DEPTH + 1)]
    _require(thresholds.ndim == 2 and thresholds.shape[1] in nodes, "thresholds")
    _require(pairs.shape == (*thresholds.shape, 2) and pairs.max() <= coding.feature_count, "pairs")
    trees = Trees(pairs.astype(np.uint32), np.array(thresholds, order="C"), coding.feature_count)
    _require(leaves.shape == (trees.leaf_count, coding.feature_count + 1, basis.shape[1]), "leaves")
    _require(peaks.shape == leaves.shape[:2], "peaks")
    weights = leaves * (peaks.astype(np.float32) / _MAX_LEVEL)[..., None]
    return Stage(coding, center, Forest(trees, pad_to_lanes(weights)))


def _require(condition: bool, name: str) -> None:
    if not condition:
        raise ValueError(f"the forest's {name!r} has an invalid shape, dtype or value")
