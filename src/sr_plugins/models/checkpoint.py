"""Reads the tensors of a PyTorch checkpoint, in the ZIP format or the one before PyTorch 1.6.

PyTorch refuses the older format unless it may run the file's code. This unpickler resolves only
the names that a plain state dictionary uses, to functions of its own, so no code can run.
"""

import io
import pickle
import pickletools
import zipfile
from collections import OrderedDict
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {"Float": "<f4", "Half": "<f2", "Double": "<f8", "Long": "<i8", "Int": "<i4"}
_STORAGE_DTYPES |= {"BFloat16": "<u2", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
# Training scripts nest the weights under one of these, beside the optimizer's state.
_STATE_KEYS = "model_state_dict", "state_dict", "params_ema", "params-ema", "params", "model", "net"
_MUTATING_OPCODES = "APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS", "BUILD"
_MAX_TUPLE_SIZE = 1000
_MAX_EXPANSION = 16  # of tensors that share storages, such as a recursive network's


class _Tensor(NamedTuple):
    storage: tuple[str, str]  # its key and its dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _validate_opcodes(file: IO[bytes]) -> None:
    """Refuse the next pickle if its memo would be huge, or hashing a tuple would hang or crash.

    Each entry of the simulated stack is the size of a value, with nested tuples expanded.
    """
    start = file.tell()
    stack: list[int] = []
    marks: list[int] = []
    memo: dict[Any, int] = {}
    for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
        name, operands = opcode.name, opcode.stack_before
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith("PUT") or name == "MEMOIZE":
            memo[index := len(memo) if argument is None else argument] = stack[-1]
            if index > count + 1:
                raise ValueError(f"its pickle skips to the memo index {index}")
        elif name.endswith("GET"):
            stack.append(memo[argument])
        else:
            has_mark = pickletools.markobject in operands
            first = marks.pop() - len(operands) + 2 if has_mark else len(stack) - len(operands)
            size = stack[first] if name in _MUTATING_OPCODES else 1 + sum(stack[first:])
            stack[first:] = [size] * len(opcode.stack_after)
            if size > _MAX_TUPLE_SIZE or first < 0 or name.startswith("POP"):
                raise ValueError(f"its pickle has an oversized or misplaced {name}")
    file.seek(start)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        _validate_opcodes(file)
        super().__init__(file)
        self.dtypes: dict[str, str] = {}  # of the storages

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *fields: _Tensor(*fields[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name.removesuffix("Storage") in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[name.removesuffix("Storage")]
        raise ValueError(f"it refers to {f'{module}.{name}'!r}, which is not a plain tensor")

    def persistent_load(self, identifier: Any) -> tuple[str, str]:
        _, dtype, key, *_ = identifier
        self.dtypes[key] = dtype
        return key, dtype


def read_checkpoint(path: Path) -> dict[str, NDArray[Any]]:
    """Raises ValueError for a file that is not a dictionary of tensors."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            state, storages = _read_zip(file) if is_zip else _read_legacy(file)
        views = {name: _build_view(x, storages) for name, x in _find_tensors(state).items()}
        if sum(view.nbytes for view in views.values()) > _MAX_EXPANSION * path.stat().st_size:
            raise ValueError(f"its tensors are over {_MAX_EXPANSION} times as large as the file")
        return {name: widen_bfloat16(view.copy()) for name, view in views.items()}
    except ValueError:
        raise
    except Exception as error:  # a malformed pickle fails in many ways
        raise ValueError("it holds no dictionary of tensors") from error


def widen_bfloat16(array: NDArray[Any]) -> NDArray[Any]:
    """Convert uint16, which stands for bfloat16, to float32. Other arrays pass through."""
    if array.dtype != np.uint16:
        return array
    return np.asarray(array.astype(np.uint32) << 16).view(np.float32)


def _find_tensors(state: Any) -> dict[str, _Tensor]:
    state = next((state[key] for key in _STATE_KEYS if isinstance(state.get(key), dict)), state)
    if len(state) == 1 and isinstance(only := next(iter(state.values())), dict):
        state = only
    tensors = {k: v for k, v in state.items() if isinstance(k, str) and isinstance(v, _Tensor)}
    if not tensors:
        raise ValueError("it holds no dictionary of tensors")
    return tensors


def _read_zip(file: IO[bytes]) -> tuple[Any, dict[str, bytes]]:
    with zipfile.ZipFile(file) as archive:
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
            raise ValueError("its entries are compressed, and PyTorch's are not")
        root = archive.namelist()[0].partition("/")[0]
        unpickler = _Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl")))
        state = unpickler.load()
        return state, {key: archive.read(f"{root}/data/{key}") for key in unpickler.dtypes}


def _read_legacy(file: IO[bytes]) -> tuple[Any, dict[str, bytes]]:
    """Five pickles are followed by each storage's length and values."""
    magic, _version, _platform = (_Unpickler(file).load() for _ in range(3))
    if magic != _LEGACY_MAGIC:
        raise ValueError("it is not a PyTorch checkpoint")
    state, keys = (unpickler := _Unpickler(file)).load(), _Unpickler(file).load()
    data, storages = io.BytesIO(file.read()), {}
    for key in keys:
        length = int.from_bytes(data.read(8), "little")
        storages[key] = data.read(length * np.dtype(unpickler.dtypes[key]).itemsize)
    return state, storages


def _build_view(tensor: _Tensor, storages: dict[str, bytes]) -> NDArray[Any]:
    key, dtype = tensor.storage
    if dtype not in _STORAGE_DTYPES.values():
        raise ValueError(f"a tensor has the dtype {dtype!r}")
    size, data = np.dtype(dtype).itemsize, storages[key]
    if prod(tensor.shape) * size > len(data):
        raise ValueError(f"a tensor of shape {tensor.shape} is larger than its storage")
    strides = [stride * size for stride in tensor.strides]
    return np.ndarray(tensor.shape, dtype, data, tensor.offset * size, strides)
