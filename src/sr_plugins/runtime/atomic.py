"""Atomic writes: a failure leaves the previous file, or none.

A file is written in a draft: a hidden directory beside its path. The writer holds an OS lock on a
file in it, so a draft whose lock is free was left by a process that was killed.
"""

import hashlib
import os
import re
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PREFIX, _LOCK_NAME = ".sr-plugins-", ".sr-plugins-lock"
# A resumable draft's name starts with the hashes of its file's name and of its key.
_DRAFT_NAME = re.compile(rf"{re.escape(_PREFIX)}(?:(\w{{12}})-\w{{12}}-)?[\da-f]{{12}}")
_CREATION_TIMEOUT = 60  # seconds, after which a draft that never got its lock is abandoned

_active_drafts: set[Path] = set()
_state_lock = threading.Lock()  # held while a draft is created or committed


@contextmanager
def write_atomically(
    path: str | os.PathLike[str], *, overwrite: bool = True, resume_key: str = ""
) -> Iterator[Path]:
    """Yield a temporary path, whose file or directory becomes `path` if the block succeeds.

    If a killed process was writing `path` with the same `resume_key`, the temporary path holds
    what it wrote.
    """
    path = Path(path)
    with _open_draft(path, resume_key) as draft:
        yield draft / path.name
        with _state_lock:
            _commit(draft / path.name, path, overwrite)


def validate_writable(directory: Path) -> None:
    """Create `directory` if it is missing, and raise OSError unless it accepts a new file."""
    directory.mkdir(parents=True, exist_ok=True)
    with _open_draft(directory / "probe", ""):
        pass


def remove_abandoned_drafts(directory: Path, finished_names: Collection[str] = ()) -> None:
    """Remove what killed processes left. A resumable draft stays until its file is finished."""
    finished_hashes = {None, *map(_hash_text, finished_names)}
    for draft in directory.glob(f"{_PREFIX}*"):
        if (match := _DRAFT_NAME.fullmatch(draft.name)) and match[1] in finished_hashes:
            with ExitStack() as stack:
                if _adopt_draft(draft, stack):
                    stack.close()
                    shutil.rmtree(draft, ignore_errors=True)


def abort_writes() -> None:
    """Remove this process's drafts and block all later commits, just before it exits."""
    _state_lock.acquire()
    for draft in list(_active_drafts):
        shutil.rmtree(draft, ignore_errors=True)


def _commit(source: Path, path: Path, overwrite: bool) -> None:
    if not overwrite:
        with suppress(OSError):  # a directory, a file system without hard links, or a taken path
            path.hardlink_to(source)  # unlike a check and a rename, this cannot race
            return
        if os.path.lexists(path):
            raise FileExistsError(f"{path} was created by another process, and was not replaced.")
    if not (overwrite and source.is_dir() and os.path.lexists(path)):
        source.replace(path)
        return
    backup = source.with_name(f"{path.name}.old")  # rename cannot replace a directory
    try:
        path.rename(backup)
        source.rename(path)
    finally:
        if not os.path.lexists(path):
            backup.rename(path)


@contextmanager
def _open_draft(path: Path, resume_key: str) -> Iterator[Path]:
    """On Windows, a file from `tempfile`'s directories would keep their owner-only ACL."""
    prefix, draft = _PREFIX, None
    with ExitStack() as stack:
        if resume_key:
            prefix += f"{_hash_text(path.name)}-{_hash_text(resume_key)}-"
            draft = next(
                (d for d in path.parent.glob(f"{prefix}*") if _adopt_draft(d, stack)), None
            )
            remove_abandoned_drafts(path.parent, [path.name])
        try:
            with _state_lock:
                is_new, draft = not draft, draft or path.parent / (prefix + secrets.token_hex(6))
                _active_drafts.add(draft)
                if is_new:
                    draft.mkdir()
                    lock_file = stack.enter_context((draft / _LOCK_NAME).open("xb", buffering=0))
                    _acquire_lock(lock_file)
                    lock_file.write(b"1")  # an empty lock file may be about to be locked
            yield draft
        finally:
            if draft:
                if sys.platform == "win32":  # which cannot remove an open file
                    stack.close()
                shutil.rmtree(draft, ignore_errors=True)
                _active_drafts.discard(draft)


def _adopt_draft(draft: Path, stack: ExitStack) -> bool:
    """Return whether `draft` is abandoned. If so, `stack` holds its lock."""
    lock_path = draft / _LOCK_NAME
    with suppress(OSError):  # it is another user's, or was just removed
        is_locked = lock_path.is_file() and lock_path.stat().st_size
        if not draft.is_symlink() and (
            is_locked or time.time() - draft.stat().st_mtime > _CREATION_TIMEOUT
        ):
            return _acquire_lock(stack.enter_context(lock_path.open("ab", buffering=0)))
    return False


def _acquire_lock(file: BinaryIO) -> bool:
    """Return False if another writer holds the lock, or the file system has no locks."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _hash_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
