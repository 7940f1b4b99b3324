"""The weights that ship with the package, one file for each built-in name."""

from pathlib import Path

from sr_plugins.core.model_file import SUFFIX


def get_weights_path(name: str) -> Path:
    return Path(__file__).with_name(name + SUFFIX)
