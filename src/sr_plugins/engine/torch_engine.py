"""Runs one graph on planes of any size, on a PyTorch device."""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.dynamic_range import GainControl
from sr_plugins.engine.graph import Convolution, Parameter
from sr_plugins.engine.pytorch import Interpreter
from sr_plugins.engine.weights import Arrays, Floats

_BATCH_PIXELS = 1 << 20  # about one tile, which bounds the memory


class TorchEngine:
    """With `use_float16`, feature maps are narrowed where the CPU engine narrows them."""

    def __init__(
        self, graph: Graph, arrays: Arrays, device: str, use_float16: bool = False
    ) -> None:
        self.device, self._interpreter = torch.device(device), Interpreter(graph)
        self._gain_control = GainControl(graph, arrays) if use_float16 else None
        narrow_names = {  # autocast would convert these again in every call
            weight.name
            for node in graph.nodes
            for weight in node.weights
            if isinstance(node, Convolution) and node.resolution and isinstance(weight, Parameter)
        }
        self._parameters = {
            name: torch.tensor(arrays[name], device=device).to(
                torch.float16 if use_float16 and name in narrow_names else torch.float32
            )
            for name in graph.parameter_shapes
        }

    def run(
        self, plane: Floats, vectors: dict[int, Floats] | None = None
    ) -> tuple[Floats, dict[int, Floats]]:
        """Return the result and the vector nodes' values: `vectors`, or the plane's own."""
        tensors = {n: torch.tensor(v, device=self.device) for n, v in (vectors or {}).items()}
        (result,) = self._run_planes(plane[None], tensors)
        return result, vectors or {n: v.cpu().numpy() for n, v in tensors.items()}

    def run_batch(self, planes: Sequence[Floats]) -> Iterator[Floats]:
        """Yield what `run` gives for each of `planes`, which have one shape."""
        for batch in batched(planes, max(_BATCH_PIXELS // planes[0][0].size, 1), strict=False):
            yield from self._run_planes(np.stack(batch), {})

    @torch.inference_mode()
    def _run_planes(self, planes: Floats, vectors: dict[int, Tensor]) -> Floats:
        graph, (height, width) = self._interpreter.graph, planes.shape[2:]
        padding = (0, 0), (0, 0), (0, -height % graph.alignment), (0, -width % graph.alignment)
        images = torch.from_numpy(np.pad(planes, padding, "symmetric")).to(self.device)
        images = images.contiguous(memory_format=torch.channels_last)

        def download_results(results: Tensor) -> Floats:
            results = results[..., : height * graph.scale, : width * graph.scale]
            return results.contiguous().cpu().numpy()

        def run_narrowed(input_limit: float, gains: Floats) -> Floats:
            factors = torch.tensor(gains, device=self.device).view(-1, 1, 1, 1)
            arguments = images * factors, self._parameters, vectors, input_limit
            with torch.autocast(self.device.type, torch.float16):
                results = self._interpreter.run(*arguments)
            return download_results(results / factors)

        if self._gain_control:
            return self._gain_control.run(run_narrowed, planes)
        return download_results(self._interpreter.run(images, self._parameters, vectors))
