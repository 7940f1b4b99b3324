"""Other programs' files as self-contained model files. `settings["format"]` names the source."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from sr_plugins.core.model_file import Header, ModelFile
from sr_plugins.models.checkpoint import read_checkpoint, widen_bfloat16
from sr_plugins.models.imported.limits import read_bytes

ARCHITECTURE = "imported"
ONNX, PACKAGE, CHECKPOINT = "ONNX", "bioimage.io", "checkpoint"
_SAFETENSORS_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8"}
_SAFETENSORS_DTYPES |= {"I32": "<i4", "I16": "<i2", "I8": "i1", "U8": "u1", "BOOL": "?"}


def read_onnx_file(path: Path) -> ModelFile:
    from sr_plugins.models.imported.onnx_file import parse_onnx

    return _wrap_onnx(parse_onnx(read_bytes(path), path.parent), {"format": ONNX})


def read_package_file(path: Path) -> ModelFile:
    from sr_plugins.models.imported.package import read_package

    try:
        model, settings = read_package(path)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError("it is not a readable ZIP file") from error
    return _wrap_onnx(model, {"format": PACKAGE} | settings)


def read_checkpoint_file(path: Path) -> ModelFile:
    from sr_plugins.models.mcan.authors import convert_checkpoint

    state = read_checkpoint(path)
    return convert_checkpoint(state, path) or _wrap_state(state)


def _wrap_state(arrays: dict[str, NDArray[Any]]) -> ModelFile:
    return ModelFile(Header(ARCHITECTURE, (), {"format": CHECKPOINT}), arrays)


def is_foreign_safetensors(path: Path) -> bool:
    """Whether it holds convolution weights, and not our header, even under a damaged key."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            if "sr_plugins" in metadata or any('{"format": ' in x for x in metadata.values()):
                return False
            return any(len(file.get_slice(name).get_shape()) == 4 for name in names)
    except safetensors.SafetensorError, OSError:
        return False


def read_safetensors_file(path: Path) -> ModelFile:
    """safetensors' own loader for NumPy fails on bfloat16."""
    arrays = {}
    for name, tensor in safetensors.deserialize(read_bytes(path)):
        if tensor["dtype"] not in _SAFETENSORS_DTYPES:
            raise ValueError(f"a tensor has the dtype {tensor['dtype']}")
        array = np.frombuffer(tensor["data"], _SAFETENSORS_DTYPES[tensor["dtype"]])
        arrays[name] = widen_bfloat16(array).reshape(tensor["shape"])
    return _wrap_state(arrays)


def _wrap_onnx(model: Any, settings: dict[str, Any]) -> ModelFile:
    content = np.frombuffer(model.SerializeToString(), np.uint8)
    return ModelFile(Header(ARCHITECTURE, (), settings), {"onnx": content})
