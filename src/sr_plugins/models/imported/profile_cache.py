"""Profiles a network once, and keeps the result in the user's cache directory."""

import os
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import platformdirs
from numpy.typing import NDArray

from sr_plugins._version import __version__
from sr_plugins.core.model_file import SUFFIX, Header, ModelFile, read_model_file
from sr_plugins.errors import ModelError
from sr_plugins.models.imported.profile import Geometry, Profile
from sr_plugins.runtime.processor import HAS_FLOAT16_MAPS, HAS_INT16_PRODUCTS

type Arrays = dict[str, NDArray[Any]]

_MAX_CACHE_BYTES = 2**31
_TIMEOUT = 600  # seconds; a large transformer needs a few minutes on one core
_SAFE_SIDE = 32  # pixels
_BASE_MEMORY, _MEMORY_PER_FILE_BYTE = 3 * 2**30, 24


def get_profile(file: ModelFile) -> tuple[Profile, Arrays]:
    """Return a network's profile, and the arrays of its graph. Raises ValueError."""
    digest = replace(file, header=replace(file.header, scales=())).digest()  # they are measured
    name = f"{digest}-{__version__}-{HAS_FLOAT16_MAPS:d}{HAS_INT16_PRODUCTS:d}"
    path = _get_cache_directory() / (name + SUFFIX)
    with suppress(ModelError, LookupError, TypeError):  # it is missing or damaged
        entry = read_model_file(path)
        fields = entry.header.settings
        fields["geometry"] = Geometry(**fields["geometry"])
        return Profile(**fields), entry.arrays
    profile, arrays = _create_profile(file)
    with suppress(OSError):  # a cache that is not writable only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        _evict_oldest(path.parent)
        ModelFile(Header("profile", (), asdict(profile)), arrays).write(path)
    return profile, arrays


def _get_cache_directory() -> Path:
    if home := os.environ.get("SR_PLUGINS_HOME"):
        return Path(home).expanduser() / ".cache"
    return platformdirs.user_cache_path("sr-plugins", False) / "imported"


def _create_profile(file: ModelFile) -> tuple[Profile, Arrays]:
    from sr_plugins.models.imported import isolation, precision, probes, profiling

    size = sum(array.nbytes for array in file.arrays.values())
    task = partial(profiling.profile_network, file, probes.load_photograph())
    limits = _BASE_MEMORY + _MEMORY_PER_FILE_BYTE * size, _TIMEOUT
    try:
        profile, arrays, references = isolation.call_isolated(task, *limits)
    except isolation.CrashError:
        # ONNX Runtime divides by zero where a small image pools to nothing.
        task = partial(task, min_side=_SAFE_SIDE)
        profile, arrays, references = isolation.call_isolated(task, *limits)
    if profile.graph:
        profile = precision.choose_backend(profile, arrays, *references)
    return profile, arrays


def _evict_oldest(directory: Path) -> None:
    paths = sorted(directory.glob(f"*{SUFFIX}"), key=lambda path: -path.stat().st_mtime)
    for path, total in zip(paths, accumulate(path.stat().st_size for path in paths), strict=True):
        if total > _MAX_CACHE_BYTES:
            path.unlink()
