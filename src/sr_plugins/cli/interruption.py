"""Stopping the command on Ctrl-C, SIGTERM or SIGHUP, with no draft left."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sr_plugins.runtime.atomic import abort_writes

INTERRUPTED_STATUS = 130
_SIGNAL_NAMES = "SIGINT", "SIGTERM", "SIGHUP"
_EXIT_TIMEOUT = 1.0  # seconds for which a running kernel or encoder may delay the exit


@contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Handle SIGTERM and SIGHUP as Ctrl-C. An ignored signal, as under nohup, stays ignored."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, signal.default_int_handler)
        for number in _list_signals()
        if is_main_thread and signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def start_watchdog(report_interruption: Callable[[], object]) -> None:
    """End the process soon after a signal, even if its threads are inside compiled code.

    Python runs a handler only when the main thread returns from such code, but it writes to the
    wakeup socket at once.
    """
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which `os._exit` would leak
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())

    def exit_after_signal() -> None:
        while receiver.recv(1)[0] not in _list_signals():
            pass
        threading.Event().wait(_EXIT_TIMEOUT)
        try:
            abort_writes()
            report_interruption()
            sys.stdout.flush()
        finally:  # after SIGHUP, the terminal is closed
            os._exit(INTERRUPTED_STATUS)

    threading.Thread(target=exit_after_signal, name="watchdog", daemon=True).start()


def _list_signals() -> list[signal.Signals]:
    return [number for number in signal.Signals if number.name in _SIGNAL_NAMES]
