"""A task in a worker thread, which the GUI thread polls."""

import errno
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sr_plugins.errors import SRError
from sr_plugins.runtime.logs import capture_warnings
from sr_plugins.runtime.progress import Progress

type Task = Callable[[Progress], Any]

_logger = logging.getLogger(__name__)


class JobCancelled(BaseException):
    """Not an `Exception`, which a batch would record as the failure of one file."""


class Job:
    """Run `task(progress)`. The thread uses no Qt object, so it may outlive its widget.

    napari's own workers share a thread pool, and would block each other on few cores.
    """

    def __init__(self, task: Task) -> None:
        self.fraction_done, self.is_compiling, self.is_cancelled = 0.0, False, False
        self.start_time = time.monotonic()
        executor = ThreadPoolExecutor(1, "sr-plugins-job")
        self.future: Future[Any] = executor.submit(self._run_task, task)
        executor.shutdown(wait=False)

    def cancel(self) -> None:
        """Make the task's next call of `progress` raise `JobCancelled`."""
        self.is_cancelled = True

    def _run_task(self, task: Task) -> Any:
        from sr_plugins.runtime.compilation import on_first_compilation  # imports numba

        with on_first_compilation(lambda: setattr(self, "is_compiling", True)):
            return task(self._report_progress)

    def _report_progress(self, done: int, total: int) -> None:
        if self.is_cancelled:
            raise JobCancelled
        self.fraction_done = done / total


@contextmanager
def capture_file_warnings(callback: Callable[[str, str], object]) -> Iterator[None]:
    """Call `callback(file_name, text)` for each warning that `sr_plugins.io` logs."""

    def split_message(message: str) -> None:
        path, _, text = message.partition(": ")
        callback(Path(path).name, text)

    with capture_warnings("sr_plugins.io", split_message):
        yield


def format_error(error: BaseException) -> str:
    """Return a message for the user, and log the traceback."""
    _logger.debug("The task failed", exc_info=error)
    match error:
        case SRError():
            return str(error)
        case MemoryError():
            return "There is not enough memory. Remove some layers, or process a smaller region."
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return "The disk is full, so the file was not written. Free some space, and retry."
        case OSError():
            return f"A file could not be read or written: {error}. Check its path and permissions."
    return (
        f"The task failed with {type(error).__name__}: {error}. Check that the input is readable."
    )
