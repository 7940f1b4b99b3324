"""The matrixed channel attention networks."""

from typing import Any

from sr_plugins.errors import import_optional
from sr_plugins.models.mcan.graph import VARIANTS, Mcan

__all__ = ["VARIANTS", "Mcan"]


def __getattr__(name: str) -> Any:
    if name != "MCAN":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_optional("torch", "torch", "The MCAN module")
    from sr_plugins.models.mcan.module import MCAN

    return MCAN
