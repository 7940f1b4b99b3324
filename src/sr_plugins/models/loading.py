"""From a model file to the model that runs it."""

import pkgutil
from importlib import import_module
from pathlib import Path

from sr_plugins import models
from sr_plugins.core.model import Model
from sr_plugins.core.model_file import SUFFIX, ModelFile, make_damage_error, read_model_file
from sr_plugins.errors import ModelError, SRError

_CHECKPOINT_SUFFIXES, _PACKAGE_SUFFIXES = (".pth", ".pt", ".ckpt"), (".zip", ".yaml")
MODEL_SUFFIXES = SUFFIX, ".onnx", *_CHECKPOINT_SUFFIXES, *_PACKAGE_SUFFIXES


def load_model(path: Path) -> Model:
    """Load one of our model files, or import another program's."""
    from sr_plugins.models.imported import sources

    suffix = path.suffix.lower()
    is_foreign = suffix in MODEL_SUFFIXES[1:] or sources.is_foreign_safetensors(path)
    try:
        if not is_foreign:
            return create_model(read_model_file(path), str(path))
        if suffix in _CHECKPOINT_SUFFIXES:
            return create_model(sources.read_checkpoint_file(path))
        if suffix in _PACKAGE_SUFFIXES:
            return create_model(sources.read_package_file(path))
        read_file = sources.read_onnx_file if suffix == ".onnx" else sources.read_safetensors_file
        return create_model(read_file(path))
    except SRError:
        raise
    except (ArithmeticError, LookupError, OSError, TypeError, ValueError) as error:
        if is_foreign:
            raise ModelError(f"{path} cannot be imported: {error}.") from error
        raise make_damage_error(path, str(error)) from error


def create_model(file: ModelFile, label: str = "The file") -> Model:
    """Import the file's architecture, which is a module of this package or is imported already."""
    name = file.header.architecture
    if name == "forest":
        from sr_plugins.models.forest.model import ForestModel

        return ForestModel(file)
    if name == "imported":
        from sr_plugins.models.imported.model import ImportedModel

        return ImportedModel(file)
    from sr_plugins.models.architecture import ARCHITECTURES
    from sr_plugins.models.network import NetworkModel

    if name in (module.name for module in pkgutil.iter_modules(models.__path__)):
        import_module(f"{models.__name__}.{name}")
    if name not in ARCHITECTURES:
        raise ModelError(
            f"{label} holds a model of the architecture {name!r}, which this sr-plugins does not "
            "know. Upgrade sr-plugins to open it."
        )
    return NetworkModel(ARCHITECTURES[name](**file.header.settings), file)
