"""The tape as one differentiable PyTorch function, on all threads.

PyTorch's own convolutions are several times slower on maps with so few channels.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.backward.maps import MapPool
from sr_plugins.engine.backward.parameters import PackedParameters, ParameterLayout
from sr_plugins.engine.backward.tape import Tape
from sr_plugins.engine.cpu.layout import SPAN
from sr_plugins.engine.pytorch import Interpreter
from sr_plugins.errors import InputError
from sr_plugins.runtime.processor import LANES
from sr_plugins.runtime.threads import map_parallel

_MAX_GRADIENT = 32.0  # at the output; inside, it is often 50 times that, and must fit float16


def get_crop_multiple(graph: Graph) -> int:
    """Return the number that must divide the sides of a crop."""
    return SPAN * graph.alignment


class KernelInterpreter:
    """Runs a graph as `Interpreter.run` does, with gradients for the parameters only."""

    def __init__(self, graph: Graph) -> None:
        self._layout, self._interpreter = ParameterLayout(graph), Interpreter(graph)
        self._pools: list[MapPool] = []

    def run(self, crops: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        layout, multiple = self._layout, get_crop_multiple(self._layout.graph)
        if any(side % multiple for side in crops.shape[2:]):
            raise InputError(
                f"On a CPU, the side of a crop must be a multiple of {multiple}, "
                f"not {tuple(crops.shape[2:])}."
            )
        flattened = [parameters[name].view(-1) for name in layout.slices]
        vector = torch.cat([torch.zeros(1), *flattened, torch.from_numpy(layout.constants)])
        packed, batches = PackedParameters(layout, vector.detach().numpy()), crops.split(LANES)
        self._pools += [MapPool() for _ in batches[len(self._pools) :]]
        pairs = zip(self._pools, batches, strict=False)
        tapes = [Tape(packed, self._interpreter, pool, batch) for pool, batch in pairs]
        result: Tensor = _TapeFunction.apply(vector, tapes)
        return result


class _TapeFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vector: Tensor, tapes: list[Tape]) -> Tensor:
        context.tapes = tapes
        return torch.cat(map_parallel(lambda index: tapes[index].run_forward(), len(tapes)))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        unit = gradient.abs().max().clamp(min=1e-30) / _MAX_GRADIENT
        batches = (gradient / unit).split(LANES)
        results = map_parallel(lambda n: context.tapes[n].run_backward(batches[n]), len(batches))
        return torch.from_numpy(sum(results[1:], results[0])) * unit, None
