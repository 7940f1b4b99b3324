"""Reads a bioimage.io package of format 0.4 or 0.5: a ZIP file, or an unpacked rdf.yaml."""

import hashlib
import io
import zipfile
from collections.abc import Callable
from functools import cache, partial
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import onnx
import yaml

from sr_plugins.models.imported.limits import MAX_FILE_BYTES, quote, read_bytes, resolve_inside
from sr_plugins.models.imported.onnx_file import parse_onnx
from sr_plugins.models.imported.processing import Step

type ReadFile = Callable[[str, int], bytes]  # takes a name and a limit in bytes

_DESCRIPTION_NAMES = "bioimageio.yaml", "rdf.yaml"
_MAX_DESCRIPTION_BYTES = 1 << 18
_MAX_TEST_TENSOR_BYTES = 1 << 28
_DEFAULT_RANGE = 0.0, 255.0


def read_package(path: Path) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """Return the network, and the settings of its model file. Raises ValueError."""
    if path.suffix.lower() != ".zip":

        def read_file(name: str, limit: int) -> bytes:
            return read_bytes(resolve_inside(path.parent, name), limit)

        return _read_contents(read_bytes(path, _MAX_DESCRIPTION_BYTES), read_file)
    with zipfile.ZipFile(path) as archive:
        if not (names := [name for name in _DESCRIPTION_NAMES if name in archive.namelist()]):
            raise ValueError("it has no rdf.yaml, so it is not a bioimage.io package")
        read_entry = partial(_read_entry, archive)
        return _read_contents(read_entry(names[0], _MAX_DESCRIPTION_BYTES), read_entry)


def _read_entry(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    if (name := name.removeprefix("./")) not in archive.namelist():
        raise ValueError(f"it refers to {quote(name)}, which is not in the package")
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(
            f"its file {quote(name)} is not stored or deflated"
        )  # others are unbounded
    if entry.file_size > limit:
        raise ValueError(f"its file {quote(name)} has {entry.file_size:,} bytes, above {limit:,}")
    with archive.open(entry) as file:
        return file.read(entry.file_size)


def _read_contents(text: bytes, read_file: ReadFile) -> tuple[onnx.ModelProto, dict[str, Any]]:
    description = _parse_yaml(text)
    try:
        if "onnx" not in description["weights"]:
            formats = ", ".join(map(str, description["weights"]))
            raise ValueError(f"it has no ONNX weights, but only {quote(formats)}")
        if len(description["inputs"]) != 1:
            raise ValueError(f"it has {len(description['inputs'])} inputs, and not one image")
        source, target = description["inputs"][0], description["outputs"][0]
        input_name = source.get("id") or source.get("name") or "input"
        settings = {
            "layouts": [_parse_layout(tensor["axes"]) for tensor in (source, target)],
            "preprocessing": _parse_steps(source.get("preprocessing"), input_name),
            "postprocessing": _parse_steps(target.get("postprocessing"), input_name),
        }
        test_tensor = source.get("test_tensor") or description.get("test_inputs", [None])[0]
        settings["typical_range"] = _measure_range(test_tensor, read_file)
        return _read_weights(description["weights"]["onnx"], read_file), settings
    except KeyError as error:
        raise ValueError(f"its description lacks {error}") from error
    except (AttributeError, IndexError, TypeError) as error:
        raise ValueError("its description is not that of a bioimage.io model") from error


def _parse_yaml(text: bytes) -> Any:
    @cache
    def count_nodes(node: yaml.Node) -> int:  # with aliases expanded
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(count_nodes(child) for pair in node.value for child in pair)
        return 1 + sum(map(count_nodes, node.value if isinstance(node, yaml.SequenceNode) else ()))

    try:
        if count_nodes(yaml.compose(text, yaml.SafeLoader)) > _MAX_DESCRIPTION_BYTES:
            raise ValueError(f"its description expands to over {_MAX_DESCRIPTION_BYTES:,} values")
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError("its description is not plain YAML") from error


def _get_file_name(reference: Any) -> str:
    """A URL stands for the file of that name in the package: nothing is downloaded."""
    name = str(reference["source"] if isinstance(reference, dict) else reference)
    if not name.startswith(("http://", "https://")):
        return name
    return urlsplit(name).path.removesuffix("/content").rpartition("/")[2]


def _read_verified(reference: Any, read_file: ReadFile) -> bytes:
    content = read_file(name := _get_file_name(reference), MAX_FILE_BYTES)
    if (digest := reference.get("sha256")) and hashlib.sha256(content).hexdigest() != digest:
        raise ValueError(f"its file {quote(name)} does not match its checksum")
    return content


def _read_weights(entry: dict[str, Any], read_file: ReadFile) -> onnx.ModelProto:
    content = _read_verified(entry, read_file)
    with TemporaryDirectory(prefix="sr-plugins-") as directory:
        if data := entry.get("external_data"):
            path = Path(directory, Path(_get_file_name(data)).name)
            path.write_bytes(_read_verified(data, read_file))
        return parse_onnx(content, Path(directory))


def _measure_range(reference: Any, read_file: ReadFile) -> tuple[float, float]:
    """Return the range of the package's test input, which the probe images then get."""
    try:
        content = read_file(_get_file_name(reference), _MAX_TEST_TENSOR_BYTES)
        values = np.load(io.BytesIO(content), allow_pickle=False)
        low, high = float(values.min()), float(values.max())
    except ValueError, EOFError, MemoryError:  # it is optional
        return _DEFAULT_RANGE
    return (low, high) if 0 < high - low < inf else _DEFAULT_RANGE


def _parse_layout(axes: Any) -> str:
    letters = {"batch": "b", "channel": "c"}
    if not isinstance(axes, str):
        axes = "".join(
            str(axis.get("id", "x")) if axis["type"] == "space" else letters.get(axis["type"], "t")
            for axis in axes
        )
    if len(set(axes)) != len(axes) or not set("yx") <= set(axes) <= set("bcyx"):
        raise ValueError(f"it has the axes {quote(axes)}, and not those of a 2D image")
    return str(axes)


def _parse_steps(entries: Any, input_name: str) -> list[Step]:
    steps = [
        _parse_step(e.get("id") or e["name"], e.get("kwargs") or {}, input_name)
        for e in entries or ()
    ]
    return [step for step in steps if step]


def _parse_step(name: str, arguments: dict[str, Any], input_name: str) -> Step | None:
    def get_values(key: str, default: float) -> Any:
        values = np.array(arguments.get(key, default), np.float64, ndmin=1)
        if values.shape not in ((1,), (3,)) or not np.isfinite(values).all():
            raise ValueError(
                f"the {key} of its step {quote(name)} is not a number for each channel"
            )
        return values

    def make_linear_step(gain: Any, offset: Any) -> Step:
        if not gain.all():
            raise ValueError(f"its step {quote(name)} has a gain of 0")
        return {"id": "scale_linear", "gain": gain.tolist(), "offset": offset.tolist()}

    if name == "zero_mean_unit_variance" and "mean" in arguments:  # format 0.4
        name = "fixed_zero_mean_unit_variance"
    match name:
        case "ensure_dtype":
            return None
        case "sigmoid":
            return {"id": name}
        case "clip" if not any(arguments.get(f"{end}_percentile") for end in ("min", "max")):
            low, high = (arguments.get(end) for end in ("min", "max"))
            limits = {"min": low, "max": high}
            return {"id": name} | {k: None if v is None else float(v) for k, v in limits.items()}
        case "scale_linear":
            return make_linear_step(get_values("gain", 1), get_values("offset", 0))
        case "fixed_zero_mean_unit_variance":
            gain = 1 / (get_values("std", 1) + 1e-6)
            return make_linear_step(gain, -get_values("mean", 0) * gain)
        case "zero_mean_unit_variance" | "scale_range" | "scale_mean_variance":
            axes = {str(axis)[0] for axis in arguments.get("axes") or "cyx"}
            if not set("yx") <= axes:
                raise ValueError(f"its step {quote(name)} takes statistics of rows or columns")
            percentiles = get_values("min_percentile", 0)[0], get_values("max_percentile", 100)[0]
            return {
                "id": name,
                "per_channel": "c" not in axes,
                "eps": float(get_values("eps", 1e-6)[0]),
                "percentiles": list(map(float, percentiles)),
                "reads_input": arguments.get("reference_tensor") == input_name,
            }
    raise ValueError(f"it has the processing step {quote(str(name))}, which is not supported")
