"""The hook that a plugin implements, and the record that it returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pluggy

from sr_plugins.registry.parameters import Parameter

if TYPE_CHECKING:
    from sr_plugins.core.model import Model

PROJECT = "sr_plugins"  # pluggy's project name, and the entry-point group of plugins
hookimpl = pluggy.HookimplMarker(PROJECT)


@dataclass(frozen=True)
class UpscalerInfo:
    """Describe an upscaler without loading it.

    Parameters
    ----------
    name : str
    summary : str
        A one-line description.
    scales : tuple of int
    load : callable
        Returns the `Model`. Import heavy libraries inside it, so that listing stays fast.
    provider : str
        The package that provides it. The registry sets this.
    parameters : tuple of Parameter
        The keywords that `load` gets, which are keywords of `get` too.
    distribution : str or None
        The plugin's name and version, for records. The registry sets this.
    """

    name: str
    summary: str
    scales: tuple[int, ...]
    load: Callable[..., Model]
    provider: str = ""
    parameters: tuple[Parameter, ...] = ()
    distribution: str | None = None


class Hooks:
    @pluggy.HookspecMarker(PROJECT)
    def sr_upscalers(self) -> Iterable[UpscalerInfo]:  # type: ignore[empty-body]
        """Return the upscalers that this plugin provides."""


def normalize_name(name: str) -> str:
    """Return the canonical form of a name: case-folded, with `-` for `_`."""
    return name.casefold().replace("_", "-")
