"""The settings of a training run."""

from dataclasses import dataclass
from typing import Literal

_HOLD_FRACTION = 0.3  # of a run, before the learning rate starts to fall


@dataclass(frozen=True)
class Recipe:
    """The defaults give the most for a minute of one core."""

    optimizer: Literal["soap", "adam"] = "soap"
    batch: int = 32
    crop: int = 32  # in input pixels
    learning_rate: float = 2.5e-3
    weight_decay: float = 0.0
    schedule: Literal["linear", "halving"] = "linear"
    steps: int | None = None  # the run ends here, or when its minutes are spent

    def get_learning_rate(self, step: int, progress: float) -> float:
        """`progress` is the completed fraction of the run."""
        if self.schedule == "halving":
            return self.learning_rate / (1 << min(int(3 * progress), 2))
        warmup = max(step / 100, min(step / 20, 10 * progress))  # shorter in a short run
        return self.learning_rate * min(warmup, 1, (1 - progress) / (1 - _HOLD_FRACTION))
