"""The errors that users read. Each message names the cause and the remedy."""

import importlib
from types import ModuleType


class SRError(Exception):
    """The base class. Adapters show these errors as one line, without a traceback."""


class InputError(SRError, ValueError):
    """An image or a setting that cannot be used."""


class DtypeError(InputError, TypeError):
    """An array whose values are not intensities."""


class ModelError(SRError, ValueError):
    """A model that is unknown, damaged or misbehaves."""


class MissingExtraError(SRError, ImportError):
    """A feature whose optional dependency is not installed."""


def import_optional(module: str, extra: str, feature: str) -> ModuleType:
    """Import an optional dependency, or raise an error that names its extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{feature} needs {module}: install sr-plugins with its [{extra}] extra."
        ) from error
