"""Aligned working memory, cached for reuse because the first access to a page is slow."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import NDArray

_IDLE_TIMEOUT = 30.0  # seconds; longer than a user takes to inspect a result and run again
_PAGE_SIZE = 4096

_free_buffers: deque[tuple[NDArray[np.uint8], float]] = deque()  # with the time of release
_eviction_thread: threading.Thread | None = None


def allocate_aligned(size: int, alignment: int = _PAGE_SIZE) -> NDArray[np.uint8]:
    """Return `size` uninitialized bytes whose address is a multiple of `alignment`."""
    memory = np.empty(size + alignment, np.uint8)
    return memory[-memory.ctypes.data % alignment :][:size]


@contextmanager
def borrow_memory(size: int) -> Iterator[NDArray[np.uint8]]:
    """Yield at least `size` aligned, uninitialized bytes."""
    global _eviction_thread
    memory = np.empty(0, np.uint8)
    with suppress(IndexError):
        memory = _free_buffers.pop()[0]
    if len(memory) < size:
        del memory
        memory = allocate_aligned(size + size // 16)  # tiles differ slightly in size
    yield memory
    _free_buffers.append((memory, time.monotonic()))
    if _eviction_thread is None or not _eviction_thread.is_alive():
        _eviction_thread = threading.Thread(
            target=_evict_idle_buffers, name="sr-plugins-memory", daemon=True
        )
        _eviction_thread.start()


def _evict_idle_buffers() -> None:
    with suppress(IndexError):  # no buffer is free
        while True:
            time.sleep(max(_free_buffers[0][1] + _IDLE_TIMEOUT - time.monotonic(), 0))
            if _free_buffers[0][1] + _IDLE_TIMEOUT <= time.monotonic():
                _free_buffers.popleft()
