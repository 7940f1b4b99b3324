"""Replays a function as one CUDA graph, since a training step is thousands of small kernels."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_WARMUP_CALLS = 3  # in which cuDNN selects its kernels and the optimizer allocates its state


class CapturedFunction:
    """Every call must pass tensors of the same shapes. A result is valid until the next call."""

    def __init__(self, function: Callable[[Sequence[Tensor]], Tensor]) -> None:
        self._function, self._call_count = function, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        self._call_count += 1
        if self._inputs:
            for static, tensor in zip(self._inputs, inputs, strict=True):
                static.copy_(tensor)
        else:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.backends.cudnn.flags(enabled=True, benchmark=True):
                if self._call_count <= _WARMUP_CALLS:
                    with torch.cuda.stream(self._stream):
                        result = self._function(inputs)
                    torch.cuda.current_stream().wait_stream(self._stream)
                    return result
                self._inputs = [tensor.clone() for tensor in inputs]
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._result = self._function(self._inputs)
        self._graph.replay()
        return self._result
