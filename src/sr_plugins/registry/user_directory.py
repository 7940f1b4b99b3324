"""The models that the user has saved, under their file names."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import platformdirs

from sr_plugins.core import model_file
from sr_plugins.errors import ModelError
from sr_plugins.models import loading
from sr_plugins.registry.hooks import UpscalerInfo

PROVIDER = "your models"


def get_user_directory() -> Path:
    """Return SR_PLUGINS_HOME if it is set, and otherwise the platform's user data directory."""
    override = os.environ.get("SR_PLUGINS_HOME")
    return (
        Path(override).expanduser()
        if override
        else platformdirs.user_data_path("sr-plugins", False)
    )


def discover_upscalers() -> Iterator[UpscalerInfo | str]:
    """Yield the saved models, and a message for each file that cannot be read."""
    for path in sorted(get_user_directory().glob("[!.]*")):
        if path.suffix.lower() != model_file.SUFFIX:
            continue
        try:
            header = model_file.read_header(path)
        except ModelError as error:
            yield str(error)
        else:
            summary = header.summary or f"Your own {header.architecture} model."
            load = partial(loading.load_model, path)
            yield UpscalerInfo(path.stem, summary, header.scales, load, PROVIDER)
