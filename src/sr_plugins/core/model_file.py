"""Model files: safetensors with a versioned JSON header. docs/model-files.md has the format."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from sr_plugins.errors import ModelError
from sr_plugins.runtime.atomic import write_atomically

FORMAT = 2
SUFFIX = ".safetensors"
_METADATA_KEY = "sr_plugins"


@dataclass(frozen=True)
class Header:
    """The metadata that describes a model file's arrays."""

    architecture: str
    scales: tuple[int, ...]
    settings: dict[str, Any] = field(default_factory=dict)
    training: tuple[dict[str, Any], ...] = ()  # one record for each run, oldest first
    summary: str = ""


@dataclass(frozen=True)
class ModelFile:
    """A serialized model: its header and its arrays."""

    header: Header
    arrays: dict[str, NDArray[Any]]

    def digest(self) -> str:
        """Return the SHA-256 of all that decides the results, without the training's history."""
        header = self.header
        return _compute_checksum([header.architecture, header.scales, header.settings], self.arrays)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = True) -> None:
        fields = {"format": FORMAT, **vars(self.header)}
        fields["sha256"] = _compute_checksum(fields, self.arrays)
        # safetensors copies an array's buffer without regard to its strides.
        arrays = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        with write_atomically(path, overwrite=overwrite) as temporary_path:
            temporary_path.write_bytes(
                safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(fields)})
            )


def read_header(path: str | os.PathLike[str]) -> Header:
    """Read the header, without loading any weights."""
    return _read_metadata(Path(path))[0]


def read_model_file(path: str | os.PathLike[str]) -> ModelFile:
    """Read a model file, and verify its checksum."""
    header, fields = _read_metadata(Path(path))
    try:
        file = ModelFile(header, safetensors.numpy.load_file(path))
    except (safetensors.SafetensorError, TypeError) as error:
        raise make_damage_error(path, str(error)) from error
    checksum = fields.pop("sha256", None)
    if checksum != _compute_checksum(fields if fields["format"] > 1 else None, file.arrays):
        raise make_damage_error(path, "its header and weights do not match their checksum")
    return file


def make_damage_error(path: str | os.PathLike[str], reason: str) -> ModelError:
    return ModelError(
        f"{path} is damaged or is not a model file ({reason}). Copy it again, or train it again."
    )


def _compute_checksum(fields: Any, arrays: dict[str, NDArray[Any]]) -> str:
    """Hash `fields`, unless it is None as in format 1, and then the arrays."""
    digest = hashlib.sha256()
    if fields is not None:
        # The round trip turns keys into text, as in a file, before they are sorted.
        digest.update(json.dumps(json.loads(json.dumps(fields)), sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _read_metadata(path: Path) -> tuple[Header, dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
        if _METADATA_KEY not in metadata:
            raise ValueError("it has no sr-plugins header")
        fields = json.loads(metadata[_METADATA_KEY])
        if fields["format"] <= FORMAT:
            header = Header(
                str(fields["architecture"]),
                tuple(map(int, fields["scales"])),
                dict(fields["settings"]),
                tuple(map(dict, fields["training"])),
                str(fields["summary"]),
            )
            return header, fields
    except KeyError as error:
        raise make_damage_error(path, f"its header lacks {error}") from error
    except (
        safetensors.SafetensorError,
        OSError,
        ValueError,
        TypeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise make_damage_error(path, str(error)) from error
    raise ModelError(
        f"{path} has model format {fields['format']}, and this sr-plugins reads up to format "
        f"{FORMAT}. Upgrade sr-plugins to open it."
    )
