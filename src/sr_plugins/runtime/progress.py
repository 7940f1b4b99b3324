"""Progress callbacks for a job that consists of subtasks."""

from collections.abc import Callable

type Progress = Callable[[int, int], object]  # (done, total); an exception from it stops the job

PROGRESS_TOTAL = 1_000_000  # the total that a job with subtasks reports


def ignore_progress(done: int, total: int) -> None:
    """The callback of a caller that passed none."""


def map_progress(progress: Progress, start: float, stop: float) -> Progress:
    """Return the callback of a subtask that takes the job from fraction `start` to `stop`."""
    return lambda done, total: progress(
        round(PROGRESS_TOTAL * (start + (stop - start) * done / total)), PROGRESS_TOTAL
    )


def split_progress(progress: Progress, index: int, count: int) -> Progress:
    """Return the callback of one of `count` equal subtasks."""
    return map_progress(progress, index / count, (index + 1) / count)
