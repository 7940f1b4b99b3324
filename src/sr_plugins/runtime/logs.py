"""Forwards the package's logged warnings to an adapter."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def capture_warnings(logger_name: str, callback: Callable[[str], object]) -> Iterator[None]:
    """Call `callback` with the message of each warning that the logger or a child emits."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            callback(record.getMessage())

    logger, handler = logging.getLogger(logger_name), Handler(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
