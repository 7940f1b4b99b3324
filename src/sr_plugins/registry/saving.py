"""Saving a trained model to a path, or to the user directory, where `get` finds it by name."""

import os
import re
from pathlib import Path

from sr_plugins import registry
from sr_plugins.core.model_file import SUFFIX
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.errors import InputError, ModelError
from sr_plugins.registry import user_directory
from sr_plugins.registry.hooks import normalize_name
from sr_plugins.runtime.atomic import validate_writable


def install(
    upscaler: Upscaler | str | os.PathLike[str], name: str | None = None, *, overwrite: bool = False
) -> Path:
    """Save a model in the user directory, so that `get(name)` loads it, and return its path.

    Parameters
    ----------
    upscaler : Upscaler or path
        A model, or any file that `get` opens.
    name : str, optional
        Letters, digits, `-` and `_`, and not a built-in's or a plugin's. The default is the model's
        name, or its file's without the suffix.
    overwrite : bool
        Replace a model that was saved under this name before.
    """
    if not isinstance(upscaler, Upscaler):
        upscaler = registry.get(upscaler)
    name = re.sub(r"[^\w-]+", "-", upscaler.name) if name is None else name
    path = get_install_path(name, overwrite=overwrite)
    save(upscaler, path, overwrite=overwrite)
    return path


def uninstall(name: str) -> Path:
    """Delete a model from the user directory, and return the path that it had."""
    if path := _find_installed(name):
        path.unlink()
        return path
    raise ModelError(
        f"{name!r} is not one of your models: it comes from {registry.get_info(name).provider}."
    )


def save(upscaler: Upscaler, path: Path, *, overwrite: bool) -> None:
    """Write a model file. Without `overwrite`, raise FileExistsError if `path` has appeared."""
    if upscaler.model.file is None:
        raise ModelError(f"{upscaler.name!r} has no weights to save. Load it by its name instead.")
    upscaler.model.file.write(path, overwrite=overwrite)


def get_install_path(name: str, *, overwrite: bool = False) -> Path:
    """Return the path that `install` would write, or raise the error that it would."""
    is_valid = isinstance(name, str) and re.fullmatch(r"[^\W_][\w-]{0,59}", name)
    if not is_valid or re.fullmatch(
        r"con|prn|aux|nul|(com|lpt)\d", name.lower()
    ):  # Windows' devices
        raise ModelError(
            f"{name!r} cannot be a model's name. Use up to 60 letters, digits, '-' and '_', "
            "beginning with a letter or a digit, such as 'my-scope'."
        )
    for info in registry.list_upscalers():
        if (
            normalize_name(info.name) == normalize_name(name)
            and info.provider != user_directory.PROVIDER
        ):
            raise ModelError(f"The name {name!r} is taken by {info.provider}. Choose another.")
    if (path := _find_installed(name)) and not overwrite:
        raise ModelError(
            f"A model named {path.stem!r} is already saved, as {path}. Choose another name, "
            "or ask to overwrite it."
        )
    _validate_directory(registry.get_user_directory(), "Set SR_PLUGINS_HOME to another directory.")
    return path or registry.get_user_directory() / (name + SUFFIX)


def validate_output_path(path: Path, *, overwrite: bool) -> Path:
    """Return `path`, or raise InputError if a model file may not be written there."""
    if path.suffix.lower() != SUFFIX or path.is_dir():
        raise InputError(f"{path} cannot be a model file. Name a file that ends in {SUFFIX}.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another path, or pass --overwrite.")
    _validate_directory(path.parent, "Choose another path.")
    return path


def _find_installed(name: str) -> Path | None:
    """Compare file names, not listed names, so that an unreadable model is found too."""
    paths = sorted(registry.get_user_directory().glob("*"))
    return next((p for p in paths if normalize_name(p.name) == normalize_name(name + SUFFIX)), None)


def _validate_directory(directory: Path, remedy: str) -> None:
    try:
        validate_writable(directory)
    except OSError as error:
        raise InputError(
            f"The directory {directory} is not writable ({error.strerror}). {remedy}"
        ) from error
