"""Assembles steps into a program: stages, and a memory offset for each map.

A program serves every size of plane. Offsets are counted in cells: the memory that one channel
needs at the coarsest resolution.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.engine.cpu.instructions import (
    DENSE,
    DIRECT,
    ELEMENTWISE,
    GATHER,
    INSTRUCTION,
    LARGE_KERNEL,
    POINTWISE,
    SUM,
    WINOGRAD,
    make_instruction,
)

_READ_NEIGHBORS = WINOGRAD, DIRECT, GATHER, LARGE_KERNEL


@dataclass(eq=False)
class Buffer:
    """The memory of one feature map."""

    channels: int
    zoom: int
    is_signed: bool = True
    needs_border: bool = False
    offset: int = -1

    @property
    def cell_count(self) -> int:
        return self.channels * self.zoom**2


@dataclass
class Step:
    """An instruction before assembly. An array in `fields` stands for its address."""

    kind: int
    zoom: int
    sources: Sequence[Buffer] = ()
    target: Buffer | None = None
    residual: Buffer | None = None
    fields: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Program:
    instructions: NDArray[Any]  # with offsets for the maps' addresses; -1 is no residual
    stage_starts: NDArray[np.int64]  # each stage's first instruction, and the end
    cell_count: int
    vector_size: int  # values in all vectors
    constants: list[NDArray[Any]]  # keeps alive what the instructions point to

    def bind_addresses(self, base_address: int, cell_size: int) -> NDArray[Any]:
        """Return the instructions with addresses in place of offsets."""
        bound = self.instructions.view(np.int64).copy().view(INSTRUCTION)  # records copy slowly
        for name in "sources", "target", "residual":
            offsets = self.instructions[name]
            bound[name] = np.where(offsets < 0, 0, base_address + offsets * cell_size)
        return bound


def assemble_program(steps: Sequence[Step], vector_size: int) -> Program:
    stages = _group_into_stages(steps)
    cell_count = _allocate_buffers(stages)
    instructions, constants = [], []
    for step in steps:
        fields: dict[str, Any] = {"residual": step.residual.offset if step.residual else -1}
        if step.sources:
            fields["input_channels"] = [source.channels for source in step.sources]
            fields["is_signed"] = any(source.is_signed for source in step.sources)
        if target := step.target:
            fields |= {"target": target.offset, "output_channels": target.channels}
            fields["fills_border"] = target.needs_border
        for name, value in step.fields.items():
            if isinstance(value, np.ndarray):
                constants.append(np.ascontiguousarray(value))
                value = constants[-1].ctypes.data
            fields[name] = value
        sources = [source.offset for source in step.sources]
        instructions.append(
            make_instruction(kind=step.kind, zoom=step.zoom, sources=sources, **fields)
        )
    starts = np.cumsum([0, *map(len, stages)], dtype=np.int64)
    return Program(np.array(instructions, INSTRUCTION), starts, cell_count, vector_size, constants)


def _group_into_stages(steps: Sequence[Step]) -> list[list[Step]]:
    """A step that reads no neighbors follows the previous one band by band, in the cache."""
    stages: list[list[Step]] = []
    for step in steps:
        if stages and _can_follow(stages[-1][0], step):
            stages[-1].append(step)
        else:
            stages.append([step])
    return stages


def _can_follow(first: Step, step: Step) -> bool:
    if DENSE in (first.kind, step.kind):
        return first.kind == step.kind
    buffers = [*step.sources, step.target, first.target]
    has_same_bands = all(item.zoom == first.zoom for item in (step, *buffers) if item)
    return step.kind in (POINTWISE, ELEMENTWISE, SUM) and has_same_bands


def _allocate_buffers(stages: Sequence[Sequence[Step]]) -> int:
    """Give each buffer an offset that is free for its lifetime. Returns the cells in all."""
    steps = [step for stage in stages for step in stage]
    last_use = {b: n for n, step in enumerate(steps) for b in (*step.sources, step.residual) if b}
    live: list[Buffer] = []
    index = cell_count = 0
    for stage in stages:
        live = [buffer for buffer in live if last_use[buffer] >= index]
        # Other bands of the stage may still read these.
        shared = stage[0].sources if stage[0].kind in _READ_NEIGHBORS else ()
        for step in stage:
            if target := step.target:
                # Within a stage, only a buffer of the same shape can reuse memory, band for band.
                dead = [b for b in live if last_use[b] <= index and b not in shared]
                dead = [b for b in dead if (b.channels, b.zoom) == (target.channels, target.zoom)]
                if dead:
                    reused = max(dead, key=last_use.__getitem__)  # the likeliest to be cached
                    live.remove(reused)
                    target.offset = reused.offset
                else:
                    target.offset = _find_first_fit(live, target.cell_count)
                live.append(target)
                cell_count = max(cell_count, target.offset + target.cell_count)
            index += 1
    return cell_count


def _find_first_fit(live: Sequence[Buffer], cell_count: int) -> int:
    offset = 0
    for buffer in sorted(live, key=lambda buffer: buffer.offset):
        if buffer.offset - offset >= cell_count:
            break
        offset = buffer.offset + buffer.cell_count
    return offset
