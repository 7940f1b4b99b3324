"""A bioimage.io package (format 0.5) around an ONNX graph, for deepImageJ, ilastik and QuPath."""

import hashlib
import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from imagecodecs import png_encode
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from sr_plugins._version import __version__
from sr_plugins.engine.onnx import OPSET
from sr_plugins.export.graph import INPUT, OUTPUT
from sr_plugins.models.network import NetworkModel

_MANUAL = """# Image super-resolution

Enlarges {takes} {scale} times, in the same units. Exported by sr-plugins {version}
from weights with the SHA-256 `{digest}`.

{tiling}If you tile an image, give each tile a halo of {halo} input pixels.
Never use the model on masks or labels.

# Validation

Shrink some of your own images, enlarge them with this model, and compare with the originals.
"""
_TILING_NOTE = """The network uses statistics of all that it sees, so tiles can show seams: give it
whole planes where memory allows.

"""


def write_package(
    path: Path, network: onnx.ModelProto, model: NetworkModel, name: str, scale: int, is_color: bool
) -> None:
    graph = model.architecture.get_graph(scale)
    halo = (model.reach or 0) + -(model.reach or 0) % graph.alignment
    white = 255 if is_color else 1  # hosts pass color as 0..255
    sample = _draw_rings(3 if is_color else 1, 64)
    outputs: Any = ReferenceEvaluator(network).run(None, {INPUT: sample / np.float32(white)})
    result = outputs[0] * np.float32(white)
    is_local = not graph.has_plane_means and (is_color or model.normalization == "none")
    manual = _MANUAL.format(
        takes="8-bit color images" if is_color else "one channel of any bit depth",
        tiling="" if is_local else _TILING_NOTE,
        halo=halo,
        scale=scale,
        version=__version__,
        digest=model.file.digest(),
    )
    cover = np.moveaxis(result[0], 0, -1).squeeze().clip(0, 255).astype(np.uint8)
    files = {
        "weights.onnx": network.SerializeToString(),
        "test_input.npy": _encode_npy(sample),
        "test_output.npy": _encode_npy(result),
        "README.md": manual.encode(),
        "cover.png": bytes(png_encode(np.ascontiguousarray(cover))),
    }

    def describe_file(file: str) -> dict[str, str]:
        return {"source": file, "sha256": hashlib.sha256(files[file]).hexdigest()}

    def describe_gain(factor: float) -> list[dict[str, Any]]:
        return [{"id": "scale_linear", "kwargs": {"gain": factor}}] if is_color else []

    names = ["red", "green", "blue"] if is_color else ["intensity"]
    stack = [{"type": "batch"}, {"type": "channel", "channel_names": names}]
    input_axes = [{"type": "space", "id": a, "size": {"min": 1, "step": 1}} for a in "yx"]
    # The format would forbid inputs smaller than two halos, so only the manual states the halo.
    output_axes = [
        {
            "type": "space",
            "id": axis,
            "size": {"tensor_id": INPUT, "axis_id": axis},
            "scale": 1 / scale,
        }
        for axis in "yx"
    ]
    description = {
        "type": "model",
        "format_version": "0.5.3",
        "name": f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:50]} (x{scale})",
        "description": f"Super-resolution by {scale} with a network: {model.architecture.name}.",
        "authors": [{"name": "the sr-plugins maintainers"}],
        "documentation": "README.md",
        "covers": ["cover.png"],
        "tags": ["super-resolution", "2d"],
        "inputs": [
            {
                "id": INPUT,
                "axes": stack + input_axes,
                "test_tensor": describe_file("test_input.npy"),
                "preprocessing": describe_gain(1 / white),
            }
        ],
        "outputs": [
            {
                "id": OUTPUT,
                "axes": stack + output_axes,
                "test_tensor": describe_file("test_output.npy"),
                "postprocessing": describe_gain(white),
            }
        ],
        "weights": {"onnx": {**describe_file("weights.onnx"), "opset_version": OPSET}},
    }
    if citation := model.architecture.citation:
        description["cite"] = [dict(zip(("text", "url"), citation, strict=True))]
    if model.file.header.training:  # weights that we did not train are not ours to license
        description["license"] = "BSD-3-Clause"
    files["rdf.yaml"] = json.dumps(description, indent=2).encode()  # JSON is YAML
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file, content in files.items():
            archive.writestr(file, content)


def _draw_rings(channels: int, size: int) -> NDArray[np.float32]:
    """Draw a test image, so that no user's data goes into a package."""
    y, x = np.indices((size, size)) - (size - 1) / 2
    rings = 128 + 90 * np.cos((y**2 + x**2) / 70 + np.arange(channels)[:, None, None])
    return np.asarray(np.rint(rings)[None], np.float32)


def _encode_npy(array: NDArray[Any]) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
