"""The time limit of a job, divided among its subtasks as its progress is."""

import time
from dataclasses import dataclass, field, replace
from math import inf
from typing import Self

from sr_plugins.runtime.progress import PROGRESS_TOTAL, Progress, map_progress


@dataclass(frozen=True)
class TimeBudget:
    """Covers the fractions `start` to `stop` of a job's progress and of its `seconds`."""

    seconds: float = inf
    progress: Progress | None = None
    start_time: float = field(default_factory=time.monotonic)
    start: float = 0.0
    stop: float = 1.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.start_time

    @property
    def remaining_seconds(self) -> float:
        """Until this subtask's deadline. It inherits what earlier subtasks did not use."""
        return self.seconds * self.stop - self.elapsed

    def subdivide(self, start: float, stop: float) -> Self:
        length = self.stop - self.start
        return replace(self, start=self.start + start * length, stop=self.start + stop * length)

    def report_progress(self, fraction: float) -> None:
        """Report the completed fraction of this subtask. Exceptions of `progress` propagate."""
        if self.progress:
            report = map_progress(self.progress, self.start, self.stop)
            report(round(fraction * PROGRESS_TOTAL), PROGRESS_TOTAL)
