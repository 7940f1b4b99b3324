"""Exports a network for other programs: as ONNX, or as a bioimage.io package."""

import os
from pathlib import Path

from sr_plugins import registry
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.errors import InputError, ModelError
from sr_plugins.models.network import NetworkModel
from sr_plugins.runtime.atomic import write_atomically


def export_model(
    upscaler: Upscaler | str | os.PathLike[str],
    path: str | os.PathLike[str],
    scale: int | None = None,
    *,
    colour: bool | None = None,
    overwrite: bool = False,
) -> None:
    """Write one scale of a network, with free batch size, height and width.

    Parameters
    ----------
    upscaler : Upscaler, name or path
    path : path
        Ends in .onnx, or in .zip for a bioimage.io package.
    scale : int, optional
    colour : bool, optional
        A color network takes (N, 3, H, W) in 0..1. A gray one takes (N, 1, H, W) in any units,
        which its result keeps. By default ONNX is color, and a package is gray.
    overwrite : bool
    """
    from sr_plugins.export import graph, package

    if not isinstance(upscaler, Upscaler):
        upscaler = registry.get(upscaler)
    path, scale, model = Path(path), upscaler.validate_scale(scale), upscaler.model
    if not isinstance(model, NetworkModel):
        raise ModelError(f"{upscaler.name!r} is not a network. Export one, such as 'restore'.")
    if scale not in model.scales:
        raise InputError(
            f"Export one of the scales {model.scales} of {upscaler.name}, not {scale}."
        )
    if path.suffix.lower() not in (".onnx", ".zip"):
        raise InputError(f"{path} names no format. End it in .onnx, or in .zip for bioimage.io.")
    if not path.parent.is_dir():
        raise InputError(f"The parent directory {path.parent} does not exist. Create it first.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another path, or ask to overwrite it.")

    is_onnx = path.suffix.lower() == ".onnx"
    colour = is_onnx if colour is None else colour
    network = graph.build_onnx_model(model, upscaler.name, scale, colour)
    with write_atomically(path) as temporary_path:
        if is_onnx:
            temporary_path.write_bytes(network.SerializeToString())
        else:
            package.write_package(temporary_path, network, model, upscaler.name, scale, colour)
