"""One thread pool for all kernels, so that nested tasks do not oversubscribe the cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, partial

from numba import config

_MIN_VALUES_PER_THREAD = 1 << 18  # below this, waking a thread costs more than it saves

_local = threading.local()


def get_thread_count() -> int:
    """Return the threads available to this one: NUMBA_NUM_THREADS, or less in `limit_threads`."""
    return int(getattr(_local, "limit", config.NUMBA_NUM_THREADS))


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Limit the tasks that this thread starts to `thread_count` threads."""
    previous = get_thread_count()
    _local.limit = max(1, min(thread_count, previous))
    try:
        yield
    finally:
        _local.limit = previous


def map_parallel[T](function: Callable[[int], T], task_count: int) -> list[T]:
    """Map `function` over `range(task_count)`, on this thread and on any idle workers."""
    if task_count == 1:
        return [function(0)]
    results: dict[int, T] = {}

    def run_task(index: int) -> None:
        results[index] = function(index)

    # Only the queue refers to the tasks, so a worker that never starts retains no memory.
    queue = deque(partial(run_task, index) for index in range(task_count))

    def drain_queue() -> None:
        with limit_threads(1):
            try:
                while task := _pop_task(queue):
                    task()
            finally:
                queue.clear()  # after a failure, no further task starts

    worker_count = min(get_thread_count(), task_count) - 1
    futures = [_get_pool(os.getpid()).submit(drain_queue) for _ in range(worker_count)]
    try:
        drain_queue()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return [results[index] for index in range(task_count)]


def map_ranges[T](function: Callable[[int, int], T], length: int, min_length: int = 1) -> list[T]:
    """Split `range(length)` among the threads, and call `function(start, stop)` on each part."""
    count = max(1, min(get_thread_count(), length // max(min_length, 1)))
    return map_parallel(lambda n: function(length * n // count, length * (n + 1) // count), count)


def map_row_ranges[T](
    function: Callable[[int, int], T], row_count: int, value_count: int
) -> list[T]:
    """Apply `map_ranges` to a cheap operation on `value_count` values in all."""
    min_length = _MIN_VALUES_PER_THREAD * row_count // max(value_count, 1)
    return map_ranges(function, row_count, min_length)


def _pop_task(queue: deque[partial[None]]) -> partial[None] | None:
    try:
        return queue.popleft()
    except IndexError:
        return None


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked child inherits its parent's pool without threads."""
    return ThreadPoolExecutor(max(config.NUMBA_NUM_THREADS - 1, 1), "sr-plugins")
