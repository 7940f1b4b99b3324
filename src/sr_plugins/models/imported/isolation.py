"""Calls a function in a child process, so that a model cannot crash or exhaust this one."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from sr_plugins.errors import SRError
from sr_plugins.models.imported.limits import quote

_POLL_INTERVAL = 0.02  # seconds


class CrashError(ValueError):
    """The child process ended without a result."""


def call_isolated[T](function: Callable[[], T], memory_limit: int, timeout: float) -> T:
    """Return `function()`. Any failure but an SRError becomes a ValueError with its reason.

    `memory_limit` is in resident bytes, and `timeout` in seconds.
    """
    with TemporaryDirectory(prefix="sr-plugins-") as directory:
        request, response = Path(directory, "request"), Path(directory, "response")
        with request.open("wb") as file:
            pickle.dump(function, file)
        # With -P and no empty entry, no module is imported from beside the model.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        streams: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        command = [sys.executable, "-P", "-m", __name__, str(request), str(response)]
        with subprocess.Popen(command, env=environment, **streams) as process:
            try:
                _wait_within_limits(process, memory_limit, timeout)
            finally:
                _kill_process_tree(process)
        if process.returncode:
            raise CrashError(f"its trial run crashed, with exit status {process.returncode}")
        with response.open("rb") as file:
            result: T | Exception = pickle.load(file)
    if isinstance(result, Exception):
        raise result
    return result


def _list_processes(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """On Windows, a virtual environment's interpreter is a launcher with a child of its own."""
    root = psutil.Process(process.pid)
    return [*root.children(), root]


def _kill_process_tree(process: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.NoSuchProcess):
        for member in _list_processes(process) if process.poll() is None else ():
            member.kill()


def _wait_within_limits(
    process: subprocess.Popen[bytes], memory_limit: int, timeout: float
) -> None:
    deadline = time.monotonic() + timeout
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            if sum(member.memory_info().rss for member in _list_processes(process)) > memory_limit:
                raise ValueError(f"its trial run needs over {memory_limit / 2**30:.1f} GiB")
        if time.monotonic() > deadline:
            raise ValueError(f"its trial run takes over {timeout:g} seconds")
        time.sleep(_POLL_INTERVAL)


def call_capturing_errors[T](function: Callable[[], T]) -> T | Exception:
    """Return the result, or an error that is safe to pickle and to print."""
    try:
        return function()
    except SRError as error:
        return error
    except Exception as error:  # ONNX Runtime and spandrel raise many types
        text = str(error)
        is_own = type(error) is ValueError and text.isprintable() and len(text) < 1000
        return ValueError(text if is_own else f"{type(error).__name__}: {quote(text)}")


if __name__ == "__main__":
    with Path(sys.argv[1]).open("rb") as source, Path(sys.argv[2]).open("wb") as target:
        pickle.dump(call_capturing_errors(pickle.load(source)), target)
