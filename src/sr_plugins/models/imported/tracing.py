"""Records a convolutional PyTorch network as an ONNX model, while it runs on one image.

`torch.export` fails on SPAN, which assigns its weights in `forward`. Here, whatever does not depend
on the image simply runs, and the first unknown operation on the image ends the trace.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sr_plugins.engine.onnx import OnnxBuilder
from sr_plugins.models.imported.onnx_file import INPUT
from sr_plugins.models.imported.onnx_runtime import build_onnx_model
from sr_plugins.models.imported.profile import UnsupportedOperationError

_UNARY = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "neg": "Neg"}
_BINARY = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "truediv": "Div"}
_IDENTITIES = (
    "contiguous",
    "clone",
    "detach",
    "float",
    "to",
    "type",
    "type_as",
    "dropout",
    "dropout2d",
)
_METADATA = "get", "size", "dim", "len", "numel", "is_floating_point", "is_contiguous"
_PADDING_MODES = {"constant": "constant", "replicate": "edge", "reflect": "reflect"}
_RESIZE_OPTIONS: dict[str, dict[str, str]] = {
    "nearest": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    "bilinear": {"mode": "linear"},
}
# The parameters after the first, for the functions that take them by position or by name.
_PARAMETERS = {
    "conv2d": "weight bias stride padding dilation groups",
    "conv_transpose2d": "weight bias stride padding output_padding groups dilation",
    "batch_norm": "running_mean running_var weight bias training momentum eps",
    "interpolate": "size scale_factor mode align_corners",
    "leaky_relu": "negative_slope",
    "clamp": "min max",
    "pad": "pad mode value",
    "cat": "dim",
    "mean": "dim keepdim",
    "split": "size dim",
    "chunk": "chunks dim",
}


def trace_network(network: Callable[[Tensor], Tensor], image: Tensor) -> onnx.ModelProto:
    """Raises UnsupportedOperationError, which names the first function that is not known."""
    with _Tracer(image) as tracer:
        result = network(image)
    tracer.builder.add_node("Identity", tracer.get_name(result))
    return build_onnx_model(tracer.builder, image.shape[1])


class _Tracer(TorchFunctionMode):
    def __init__(self, image: Tensor) -> None:
        super().__init__()
        self.builder = OnnxBuilder()
        self._traced = {id(image): (INPUT, image)}  # the reference keeps the id unique

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords, name = keywords or {}, function.__name__.strip("_")
        values = [*arguments, *keywords.values()]
        values += [item for value in values if isinstance(value, list | tuple) for item in value]
        result = function(*arguments, **keywords)
        outputs = result if isinstance(result, tuple) else (result,)
        is_metadata = name in _METADATA and not isinstance(result, Tensor)
        if not is_metadata and any(id(value) in self._traced for value in values):
            options = dict(zip(_PARAMETERS.get(name, "").split(), arguments[1:], strict=False))
            try:
                names = self._record(name, arguments, options | keywords, outputs)
            except (LookupError, RuntimeError, TypeError) as error:
                raise UnsupportedOperationError(
                    f"the engine cannot run this form of the operation {name!r}"
                ) from error
            names = [names] if isinstance(names, str) else names
            self._traced |= {id(x): (n, x) for n, x in zip(names, outputs, strict=True)}
        return result

    def get_name(self, value: Any) -> str:
        """Return the ONNX tensor of a traced value, of a constant, or "" for None."""
        if id(value) in self._traced:
            return self._traced[id(value)][0]
        if value is None:
            return ""
        return self.builder.add_constant(torch.as_tensor(value).detach().numpy())

    def _record(
        self, name: str, arguments: Any, options: dict[str, Any], outputs: tuple[Tensor, ...]
    ) -> str | list[str]:
        add, integers, get = self.builder.add_node, self.builder.add_integers, self.get_name
        if name == "cat":
            return add("Concat", *map(get, arguments[0]), axis=options.get("dim", 0))
        source, result = arguments[0], outputs[0]
        x = get(source)
        match name:
            case _ if name in _IDENTITIES and getattr(result, "dtype", None) == torch.float32:
                return x
            case _ if name in _UNARY:
                return add(_UNARY[name], x)
            case "silu":
                return add("Mul", x, add("Sigmoid", x))
            case _ if name in _BINARY and not options:
                return add(_BINARY[name], x, get(arguments[1]))
            case "rsub" if not options:
                return add("Sub", get(arguments[1]), x)
            case "conv2d" | "conv_transpose2d":
                return self._record_convolution(name, x, options)
            case "batch_norm" if options["weight"] is not None and not options["training"]:
                inputs = (options[key] for key in ("weight", "bias", "running_mean", "running_var"))
                return add("BatchNormalization", x, *map(get, inputs), epsilon=options["eps"])
            case "leaky_relu":
                return add("LeakyRelu", x, alpha=float(options.get("negative_slope", 0.01)))
            case "prelu":
                return add("PRelu", x, get(arguments[1].reshape(-1, 1, 1)))
            case "clamp":
                return add("Clip", x, get(options.get("min")), get(options.get("max")))
            case "pixel_shuffle":
                return add(
                    "DepthToSpace", x, blocksize=result.shape[2] // source.shape[2], mode="CRD"
                )
            case "pixel_unshuffle":
                return self.builder.add_unshuffle(
                    x, source.shape[2] // result.shape[2], result.shape[1]
                )
            case "interpolate" if (
                options["mode"] in _RESIZE_OPTIONS and not options["align_corners"]
            ):
                scales = self.builder.add_constant(np.divide(result.shape, source.shape))
                return add("Resize", x, "", scales, **_RESIZE_OPTIONS[options["mode"]])
            case "pad" if len(options["pad"]) == 4 and options["mode"] in _PADDING_MODES:
                left, right, top, bottom = options["pad"]
                pads = integers([0, 0, top, left, 0, 0, bottom, right])
                return add(
                    "Pad", x, pads, get(options["value"]), mode=_PADDING_MODES[options["mode"]]
                )
            case "adaptive_avg_pool2d" if result.shape[2:] == (1, 1):
                return add("GlobalAveragePool", x)
            case "mean" if "dim" in options:
                axes = integers(np.atleast_1d(options["dim"]))
                return add("ReduceMean", x, axes, keepdims=int(options.get("keepdim", False)))
            case "split" | "chunk" if options.get("dim") == 1:
                sizes = [output.shape[1] for output in outputs]
                parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
                return [add("Gather", x, integers(part), axis=1) for part in parts]
            case "getitem" if (
                result.shape == source.shape and result.data_ptr() == source.data_ptr()
            ):
                return x  # the crop after padding that this image did not need
        raise UnsupportedOperationError(f"the engine cannot run the operation {name!r}")

    def _record_convolution(self, name: str, x: str, options: dict[str, Any]) -> str:
        def get_pair(key: str, default: int) -> list[int]:
            return [int(n) for n in np.broadcast_to(options.get(key, default), 2)]

        attributes: dict[str, Any] = {"group": options.get("groups", 1)}
        attributes |= {"strides": get_pair("stride", 1), "dilations": get_pair("dilation", 1)}
        if isinstance(padding := options.get("padding"), str):
            attributes["auto_pad"] = "SAME_UPPER" if padding == "same" else "VALID"
        else:
            attributes["pads"] = get_pair("padding", 0) * 2
        if name != "conv2d":
            attributes["output_padding"] = get_pair("output_padding", 0)
        weights = (self.get_name(options.get(key)) for key in ("weight", "bias"))
        operator = "Conv" if name == "conv2d" else "ConvTranspose"
        return self.builder.add_node(operator, x, *weights, **attributes)
