"""Discovery of the upscalers in installed packages. A plugin's failure is returned, not raised."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy

from sr_plugins.core.model import Model
from sr_plugins.models import function
from sr_plugins.registry import builtin
from sr_plugins.registry.hooks import PROJECT, Hooks, UpscalerInfo, normalize_name
from sr_plugins.registry.parameters import Parameter, infer_parameters

BUILTIN_PROVIDER = "sr-plugins"
_FUNCTION_GROUP = "sr_plugins.upscalers"


def discover_upscalers() -> Iterator[UpscalerInfo | str]:
    """Yield the upscalers, built-ins first, and a message for each plugin that fails."""
    yield from _call_hook(BUILTIN_PROVIDER, lambda: builtin)
    disabled = {
        normalize_name(n.strip()) for n in os.environ.get("SR_PLUGINS_DISABLE", "").split(",")
    }
    if disabled & {"1", "all", "true"}:
        return
    for point in _list_entry_points():
        if disabled.isdisjoint(map(normalize_name, (point.name, _get_provider(point)))):
            yield from _load_entry_point(point)


@cache
def _list_entry_points() -> list[EntryPoint]:
    installed = entry_points()
    points = [*installed.select(group=PROJECT), *installed.select(group=_FUNCTION_GROUP)]
    external = [
        point for point in points if normalize_name(_get_provider(point)) != BUILTIN_PROVIDER
    ]
    return sorted(external, key=lambda point: (point.group, _get_provider(point), point.name))


@cache
def _load_entry_point(point: EntryPoint) -> list[UpscalerInfo | str]:
    provider = _get_provider(point)
    distribution = f"{provider} {point.dist.version}" if point.dist else provider
    entries: list[UpscalerInfo | str]
    if point.group == PROJECT:
        entries = _call_hook(provider, point.load)
    else:
        summary, load = f"The function {point.value}.", _FunctionLoader(point)
        entries = [UpscalerInfo(point.name, summary, function.SCALES, load, provider)]
    return [
        one if isinstance(one, str) else replace(one, distribution=distribution) for one in entries
    ]


def _call_hook(provider: str, load: Callable[[], object]) -> list[UpscalerInfo | str]:
    # A manager for each plugin, since pluggy aborts a hook call at the first exception.
    manager = pluggy.PluginManager(PROJECT)
    manager.add_hookspecs(Hooks)
    try:
        manager.register(load())
        results = manager.hook.sr_upscalers()
        if not results:
            raise TypeError("it has no sr_upscalers hook that is marked with sr_plugins.hookimpl")
        return [validate_info(info, provider) for result in results for info in result]
    except (Exception, SystemExit) as error:
        return [
            f"The plugin {provider} is skipped: {type(error).__name__}: {error}. "
            f"Update it, or disable it with SR_PLUGINS_DISABLE={provider}."
        ]


def validate_info(info: UpscalerInfo, provider: str) -> UpscalerInfo:
    if not (isinstance(info, UpscalerInfo) and isinstance(info.name, str) and callable(info.load)):
        raise TypeError(f"{info!r} is not an UpscalerInfo with a name and a loader")
    if not all(isinstance(parameter, Parameter) for parameter in info.parameters):
        raise TypeError(f"the parameters of {info.name!r} are not all sr_plugins.Parameter")
    return replace(info, scales=tuple(map(int, info.scales)), provider=info.provider or provider)


def complete_info(info: UpscalerInfo) -> UpscalerInfo:
    """Import a plain function, for the scales and parameters that listing cannot know."""
    if not isinstance(info.load, _FunctionLoader):
        return info
    return replace(
        info, scales=info.load().scales, parameters=infer_parameters(info.load.point.load())
    )


@dataclass(frozen=True)
class _FunctionLoader:
    point: EntryPoint

    def __call__(self, **parameters: Any) -> Model:
        upscale = self.point.load()
        model: Model = function.Function(partial(upscale, **parameters))
        model.scales = tuple(map(int, getattr(upscale, "scales", function.SCALES)))
        return model


def _get_provider(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module
