"""Each built-in as a plain function, for tools that use only `importlib.metadata`."""

from collections.abc import Callable
from functools import cache
from typing import Any

from sr_plugins import registry
from sr_plugins.registry import builtin

_get_upscaler = cache(registry.get)


def _create_function(info: registry.UpscalerInfo) -> Callable[..., Any]:
    def upscale(image: Any, scale: float = 2, **options: Any) -> Any:
        return _get_upscaler(info.name)(image, scale, **options)

    # pickle looks a function up by its name in this module.
    upscale.__name__ = upscale.__qualname__ = info.name.replace("-", "_")
    upscale.__doc__ = info.summary
    return upscale


globals().update({f.__name__: f for f in map(_create_function, builtin.sr_upscalers())})
