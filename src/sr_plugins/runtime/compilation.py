"""Compilation and on-disk caching of numba kernels."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from numba import njit
from numba.core import event
from numba.core.caching import FunctionCache

_FROM_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function` on first use, release the GIL, and cache it on disk where possible.

    Kernels never use `parallel=True`: numba's default threading layer aborts the process when two
    threads enter it, as napari's workers and dask do. Run them with `runtime.threads` instead.
    """
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, **options}
    # numba invalidates its cache for the kernel's own file only, not for the files that it calls.
    path = Path(function.__code__.co_filename)
    function.__qualname__ += f"_{_hash_dependencies(path, function.__module__)}"
    dispatcher = njit(no_cfunc_wrapper=True, **options)(function)
    with suppress(RuntimeError):  # neither the package nor the home directory is writable
        dispatcher._cache = _TolerantCache(function)  # numba has no public way to choose the class
    return dispatcher


class _TolerantCache(FunctionCache):
    """A damaged cache file or a full disk costs a compilation, and not the call."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle fails in many ways
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().save_overload(signature, result)


@cache
def _hash_dependencies(path: Path, module_name: str) -> str:
    """Hash a module's source and that of everything it imports from its top-level package."""
    package, root = module_name.partition(".")[0], path.parents[module_name.count(".")]
    sources: dict[Path, str] = {}
    pending = [path]
    while pending:
        if (path := pending.pop()) in sources or not path.is_file():
            continue
        sources[path] = path.read_text("utf-8")
        for module, names in _FROM_IMPORT.findall(sources[path]):
            if module.partition(".")[0] == package:
                stem = root.joinpath(*module.split("."))
                pending.append(stem.with_suffix(".py"))
                if stem.is_dir():
                    pending += [stem / f"{name}.py" for name in re.findall(r"\w+", names)]
    return hashlib.sha256("".join(sources.values()).encode()).hexdigest()[:12]


@contextmanager
def on_first_compilation(notify: Callable[[], object]) -> Iterator[None]:
    """Call `notify` once if a kernel is compiled inside the block, and not loaded from disk."""
    notify_once = cache(notify)

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            notify_once()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
