"""Any architecture as a `torch.nn.Module`."""

from collections.abc import Mapping
from math import prod
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.pytorch import Interpreter
from sr_plugins.models.architecture import Architecture

_PRELU_SLOPE = 0.25


class NetworkModule(nn.Module):
    """Holds the parameters of all scales, under their names in the model file."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self._interpreters: dict[Graph, Interpreter] = {}
        shapes = architecture.get_parameter_shapes()
        for name, shape in shapes.items():
            layer, _, role = name.partition(".")
            if not hasattr(self, layer):
                self.add_module(layer, nn.Module())
            if weight_shape := shapes.get(f"{layer}.weight"):
                bound = prod(weight_shape[1:]) ** -0.5
                values = torch.empty(shape).uniform_(-bound, bound)
            else:
                values = torch.full(shape, _PRELU_SLOPE)
            self.get_submodule(layer).register_parameter(role, nn.Parameter(values))

    def forward(self, image: Tensor, scale: int = 2) -> Tensor:
        """Map (N, C, H, W) to (N, C, scale H, scale W). The alignment must divide H and W."""
        graph = self.architecture.get_graph(scale, image.shape[1])
        interpreter = self._interpreters.setdefault(graph, Interpreter(graph))
        return interpreter.run(image, dict(self.named_parameters()))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_interpreters": {}}  # a cache, too deep for pickle

    def load_arrays(self, arrays: Mapping[str, NDArray[Any]]) -> Self:
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return self

    def get_arrays(self) -> dict[str, NDArray[np.float32]]:
        return {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}
