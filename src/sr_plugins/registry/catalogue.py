"""Lookup of upscalers by name or path."""

import difflib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sr_plugins.errors import ModelError, SRError
from sr_plugins.models import loading
from sr_plugins.registry import plugins, user_directory
from sr_plugins.registry.hooks import UpscalerInfo, normalize_name
from sr_plugins.registry.parameters import resolve_values

if TYPE_CHECKING:
    from sr_plugins.core.upscaler import Upscaler

DEFAULT = "restore"  # of `upscale`, the command and the widgets

_registered: list[UpscalerInfo] = []


def list_upscalers() -> list[UpscalerInfo]:
    """Describe every upscaler that `get` can load by name, without loading any weights.

    Examples
    --------
    >>> "bicubic" in [info.name for info in list_upscalers()]
    True
    """
    return list(_build_index()[0].values())


def problems() -> list[str]:
    """Return a message for each plugin or model file that was skipped, with the reason."""
    return _build_index()[1]


def register(info: UpscalerInfo) -> None:
    """Register an upscaler in this process. Packages use the `sr_upscalers` hook."""
    info = plugins.validate_info(info, "this program")
    if existing := _build_index()[0].get(normalize_name(info.name)):
        raise ModelError(f"The name {info.name!r} is taken by {existing.provider}. Choose another.")
    _registered.append(info)


def find_info(name: str) -> UpscalerInfo | None:
    """Return the description of a registered upscaler with its parameters, or None."""
    if (info := _build_index()[0].get(normalize_name(name))) is None:
        return None
    with _report_plugin_errors(info):
        return plugins.complete_info(info)


def get_info(name: str) -> UpscalerInfo:
    """Return `find_info(name)`, or raise ModelError."""
    if info := find_info(name):
        return info
    raise _create_not_found_error(name)


def get(
    name_or_path: str | os.PathLike[str], *, device: str = "cpu", **parameters: Any
) -> Upscaler:
    """Load an upscaler.

    Parameters
    ----------
    name_or_path : str or path
        A registered name, in any case and with `_` for `-`; or a model file.
    device : str
        Any device but "cpu", such as "cuda" or "mps", uses PyTorch.
    **parameters
        Values for the `Parameter`s that a plugin declares.

    Examples
    --------
    >>> get("MCAN_T")
    <Upscaler 'mcan-t', scales (2, 3, 4)>
    """
    from sr_plugins.core.upscaler import Upscaler

    if not isinstance(name_or_path, str | os.PathLike):
        raise ModelError(f"get takes a model's name or path, not a {type(name_or_path).__name__}.")
    path = Path(os.path.expanduser(name_or_path))  # noqa: PTH111 (Path's raises on "~name")
    info = find_info(name_or_path) if isinstance(name_or_path, str) else None
    if info:
        parameters = resolve_values(info.parameters, parameters, info.name)
        with _report_plugin_errors(info):
            model = info.load(**parameters)
    elif os.path.isfile(path):  # noqa: PTH113 (Path's raises on an overlong name)
        parameters, model = resolve_values((), parameters, path.name), loading.load_model(path)
    else:
        raise _create_not_found_error(os.fspath(name_or_path))
    upscaler = Upscaler(model, info.name if info else path.stem)
    if str(device) != "cpu":
        upscaler = Upscaler(model.on(str(device)), upscaler.name)
    upscaler.plugin, upscaler.parameters = info.distribution if info else None, parameters
    return upscaler


def upscale(
    image: Any,
    scale: float | Sequence[float] | None = 2,
    model: str | os.PathLike[str] = DEFAULT,
    **keywords: Any,
) -> Any:
    """Upscale an image: short for `get(model)(image, scale, **keywords)`.

    `device` and a plugin's parameters go to `get`. Each call loads the model.
    For many images, call `get` once.

    Examples
    --------
    >>> import numpy as np
    >>> upscale(np.ones((20, 30), np.uint16), 3).shape
    (60, 90)
    """
    info = find_info(model) if keywords and isinstance(model, str) else None
    names = {"device", *(parameter.name for parameter in (info.parameters if info else ()))}
    settings = {name: keywords.pop(name) for name in names & keywords.keys()}
    return get(model, **settings)(image, scale, **keywords)


def _build_index() -> tuple[dict[str, UpscalerInfo], list[str]]:
    """Return the upscalers by name, and the problems. The first provider of a name keeps it."""
    index: dict[str, UpscalerInfo] = {}
    skipped = []
    sources = plugins.discover_upscalers(), _registered, user_directory.discover_upscalers()
    for entry in chain(*sources):
        if isinstance(entry, str):
            skipped.append(entry)
            continue
        existing = index.setdefault(normalize_name(entry.name), entry)
        # A package may provide one upscaler both through the hook and as a plain function.
        if existing is not entry and (
            existing.provider != entry.provider or existing.provider == user_directory.PROVIDER
        ):
            skipped.append(
                f"{entry.name!r} from {entry.provider} is skipped: the name is taken by "
                f"{existing.provider}. Rename it."
            )
    return index, skipped


@contextmanager
def _report_plugin_errors(info: UpscalerInfo) -> Iterator[None]:
    try:
        yield
    except SRError:
        raise
    except (Exception, SystemExit) as error:
        raise ModelError(
            f"{info.name!r} from {info.provider} failed to load: {type(error).__name__}: {error}. "
            "Update that package, or use another model."
        ) from error


def _create_not_found_error(name: str) -> ModelError:
    index, skipped = _build_index()
    return ModelError(" ".join([_format_not_found_message(name, list(index)), *skipped]))


def _format_not_found_message(name: str, names: list[str]) -> str:
    if normalize_name(name) in names:  # given as a path
        return f"There is no model file at {name}; the model {name!r} is installed already."
    if Path(name).name != name or Path(name).suffix[1:].isalpha():
        return f"There is no model file at {name}. Check the path."
    matches = difflib.get_close_matches(normalize_name(name), names, n=1)
    hint = f"Did you mean {matches[0]!r}? " if matches else ""
    return f"There is no upscaler named {name!r}. {hint}The names are {', '.join(names)}."
