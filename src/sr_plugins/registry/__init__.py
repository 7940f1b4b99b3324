"""Every upscaler by name: the built-ins, plugins, and the models in the user directory."""

from sr_plugins.registry.catalogue import (
    DEFAULT,
    find_info,
    get,
    get_info,
    list_upscalers,
    problems,
    register,
    upscale,
)
from sr_plugins.registry.hooks import UpscalerInfo, hookimpl
from sr_plugins.registry.parameters import Parameter
from sr_plugins.registry.user_directory import get_user_directory

__all__ = [
    "DEFAULT",
    "Parameter",
    "UpscalerInfo",
    "find_info",
    "get",
    "get_info",
    "get_user_directory",
    "hookimpl",
    "list_upscalers",
    "problems",
    "register",
    "upscale",
]
