"""The settings of each forest."""

from dataclasses import dataclass, field, replace
from math import log2
from typing import Any

_PATCHES_PER_MINUTE, _MAX_PATCHES = 1_000_000, 4_000_000
_PIXELS_PER_STAGE = 30_000


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's ADRF+AGR, with flips and rotations added.

    The names of the fields are stored in the training records of model files.
    """

    regressor: dict[str, Any] = field(default_factory=dict)  # for LinearForestRegressor
    patches: int = 1_000_000  # for each stage
    turns: bool = True  # draw each patch in any of its eight flips and rotations
    stages: int = 1
    softness: float | None = None  # see Coding
    most_features: int = 47
    patches_a_leaf: int = 16_000  # sets the depth; with fewer, refinement overfits

    def replace_regressor(self, **regressor: Any) -> Recipe:
        return replace(self, regressor=self.regressor | regressor)

    def adapt_to_budget(self, minutes: float, pixel_count: int) -> Recipe:
        """Return a recipe sized for `minutes`, and for `pixel_count` low-resolution pixels."""
        stages = min(max(pixel_count // _PIXELS_PER_STAGE, 1), self.stages)
        patches = int(min(max(_PATCHES_PER_MINUTE * minutes / stages, 20_000), _MAX_PATCHES))
        # A patch's eight orientations count as about four independent patches.
        effective_count = min(patches, pixel_count * (4 if self.turns else 1))
        depth = min(max(round(log2(effective_count / self.patches_a_leaf)), 1), 6)
        sized = replace(self, stages=stages, patches=patches).replace_regressor(max_depth=depth)
        if self.regressor.get("refinement", "additive") != "additive":
            return sized
        # On little data, the later steps of a correction only fit noise.
        return sized.replace_regressor(max_iter=min(self.regressor["max_iter"], max(depth, 3)))


RECIPES = {
    "forest-rf": Recipe({"growth": "greedy", "refinement": None}, patches_a_leaf=500),
    "forest-adrf": Recipe({"refinement": None}, patches_a_leaf=500),
    "forest-gr": Recipe({"refinement": "global", "max_iter": 12}),
    "forest-agr": Recipe({"max_iter": 5}),
    "forest-cascade": Recipe(
        {
            "n_estimators": 12,
            "criterion": "linear",
            "split_pairs": 10,
            "split_samples": 2048,
            "alpha": 0.3,
            "refinement_alpha": 3.0,
            "max_iter": 4,
        },
        turns=False,
        stages=3,
        softness=0.5,
        most_features=30,
        patches_a_leaf=8000,
    ),
}
