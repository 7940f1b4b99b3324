"""Feature maps with one crop in each lane, their memory, and the kernel calls on them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sr_plugins.engine.backward import kernels
from sr_plugins.engine.backward.kernels import LaneValues, Shape
from sr_plugins.engine.cpu import convolution, scheduler
from sr_plugins.engine.cpu.instructions import INSTRUCTION, JOB, make_instruction
from sr_plugins.engine.cpu.packing import PackedConvolution, round_up_to_even
from sr_plugins.runtime.processor import HAS_FLOAT16_MAPS, LANES
from sr_plugins.runtime.simd import FEATURE_BYTES
from sr_plugins.runtime.workspace import allocate_aligned

_ARENA_SIZE = 1 << 25  # bytes; NumPy requests huge pages for so large an array
_ONE_STAGE = np.arange(2, dtype=np.int64)


@dataclass(eq=False)
class FeatureMap:
    shape: Shape
    memory: Tensor
    is_signed: bool = True
    needs_gradient: bool = True
    gradient: FeatureMap | None = None

    @property
    def address(self) -> int:
        return self.memory.data_ptr()

    @property
    def crops(self) -> Tensor:
        """A view as (crop, channel, y, x)."""
        return self.memory[1:-1, 1:-1].permute(3, 2, 0, 1)

    def sum_pixels(self, multiplier: FeatureMap | None = None) -> LaneValues:
        sums = np.zeros((self.shape[2], LANES), np.float32)
        kernels.sum_pixels(self.shape, self.address, get_address(multiplier), sums)
        return sums


def get_address(feature_map: FeatureMap | None) -> int:
    return feature_map.address if feature_map else 0


class MapPool:
    """One thread's memory, which is reused from step to step."""

    def __init__(self) -> None:
        self._free: dict[Shape, list[Tensor]] = defaultdict(list)
        self._arena = self._scratch = np.empty(0, np.uint8)
        self._counters = np.zeros(scheduler.get_counters_size(1, 1), np.uint8)
        self._job = np.zeros(1, JOB)

    def allocate(self, shape: Shape, is_signed: bool = True) -> FeatureMap:
        """Return the map that was released last, which is the likeliest to be cached."""
        if self._free[shape]:
            return FeatureMap(shape, self._free[shape].pop(), is_signed)
        rows, columns, channels = shape
        size = (rows + 2) * (columns + 2) * channels * FEATURE_BYTES
        if len(self._arena) < size:
            self._arena = allocate_aligned(max(size, _ARENA_SIZE))
        memory, self._arena = torch.from_numpy(self._arena[:size]), self._arena[size:]
        memory = memory.zero_().view(torch.float16 if HAS_FLOAT16_MAPS else torch.float32)
        return FeatureMap(shape, memory.view(rows + 2, columns + 2, channels, LANES), is_signed)

    def release(self, feature_map: FeatureMap) -> None:
        self._free[feature_map.shape].append(feature_map.memory)

    def copy_crops(self, crops: Tensor) -> FeatureMap:
        count, channels, rows, columns = crops.shape
        result = self.allocate((rows, columns, round_up_to_even(channels)))
        result.memory.zero_()
        result.crops[:count, :channels] = crops.detach()
        return result

    def unshuffle(
        self, source: FeatureMap, factor: int, mask: FeatureMap | None = None
    ) -> FeatureMap:
        rows, columns, channels = source.shape
        shape = rows // factor, columns // factor, channels * factor**2
        result = self.allocate(shape, source.is_signed)
        kernels.unshuffle(source.shape, result.address, source.address, factor, get_address(mask))
        return result

    def convolve(
        self,
        layer: PackedConvolution,
        sources: Sequence[FeatureMap],
        target: FeatureMap,
        residual: FeatureMap | None,
    ) -> None:
        """Run the forward kernel, with a pixel shuffle if `target` is larger than `sources`."""
        rows, columns, channels = sources[0].shape
        instruction = make_instruction(
            kind=layer.kind,
            shuffle=target.shape[0] // rows,
            sources=[source.address for source in sources],
            input_channels=channels,
            is_signed=any(source.is_signed for source in sources),
            target=target.address,
            output_channels=target.shape[2],
            residual=get_address(residual),
            epilogue=layer.epilogue.ctypes.data,
            weights=layer.weights.ctypes.data,
            block_size=layer.weights.shape[-1],
        )
        if len(self._scratch) < (size := convolution.get_scratch_size(len(sources) * channels)):
            self._scratch = allocate_aligned(size)
        self._counters[:], self._job["rows"], self._job["columns"] = 0, rows, columns
        code = np.array([instruction], INSTRUCTION), _ONE_STAGE, None
        memory = self._counters.ctypes.data, self._scratch.ctypes.data
        scheduler.run_stages(*code, self._job, *memory, 0, 1, 0)
