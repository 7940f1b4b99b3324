"""Runs a program on any number of threads, inside one call of one kernel.

A stage is a few instructions that one band passes through together. Each thread claims bands from
its own partition of a stage and then steals from the others, so any thread can finish alone.

    counters   [stage][bands finished, then bands claimed from each partition], a cache line each
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64, void
from numpy.typing import NDArray

from sr_plugins.engine.cpu.convolution import convolve_winograd
from sr_plugins.engine.cpu.direct import convolve_directly
from sr_plugins.engine.cpu.elementwise import apply_elementwise
from sr_plugins.engine.cpu.gather import gather_taps
from sr_plugins.engine.cpu.instructions import (
    DENSE,
    DIRECT,
    ELEMENTWISE,
    GATHER,
    LARGE_KERNEL,
    PACK_INPUT,
    POINTWISE,
    SUM,
    UNPACK_OUTPUT,
    WINOGRAD,
    Record,
)
from sr_plugins.engine.cpu.large_kernel import convolve_large_kernel
from sr_plugins.engine.cpu.layout import BAND, clear_padding, fill_ghosts
from sr_plugins.engine.cpu.layout_conversion import pack_input, unpack_output
from sr_plugins.engine.cpu.pointwise import convolve_pointwise
from sr_plugins.engine.cpu.reduction import accumulate_sums, apply_dense
from sr_plugins.runtime.compilation import kernel
from sr_plugins.runtime.inner_functions import inner
from sr_plugins.runtime.processor import IS_X86
from sr_plugins.runtime.simd import CACHE_LINE, emit_call, emit_pointer, primitive

_SPIN_LIMIT = 20_000 if IS_X86 else 500_000  # a few tenths of a millisecond


@primitive(int64(int64))
def _fetch_and_increment(builder: Any, address: Any) -> Any:
    pointer = emit_pointer(builder, address.type, address)
    return builder.atomic_rmw("add", pointer, address.type(1), "acq_rel")


@primitive(int64(int64))
def _load_atomic(builder: Any, address: Any) -> Any:
    return builder.load_atomic(emit_pointer(builder, address.type, address), "acquire", 8)


@primitive(void())
def _pause(builder: Any) -> None:
    if IS_X86:
        emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType())


@inner
def _run_band(op: Record, job: Record, top: int, scratch: int, owns_next: bool) -> None:
    if op.kind == WINOGRAD:
        convolve_winograd(op, job, top, scratch, owns_next)
    elif op.kind == DIRECT:
        convolve_directly(op, job, top, owns_next)
    elif op.kind == POINTWISE:
        convolve_pointwise(op, job, top, scratch)
    elif op.kind == SUM and not job.has_vectors:
        accumulate_sums(op, job, top)
    elif op.kind == DENSE:
        apply_dense(op, job, scratch)
    elif op.kind == PACK_INPUT:
        pack_input(op, job, top, scratch)
    elif op.kind == UNPACK_OUTPUT:
        unpack_output(op, job, top, scratch)
    if op.fills_border:
        clear_padding(op, job, top)
        fill_ghosts(op, job, top)


def get_counters_size(stage_count: int, thread_count: int) -> int:
    return stage_count * (thread_count + 1) * CACHE_LINE


@kernel
def run_stages(
    instructions: NDArray[Any],
    stage_starts: NDArray[np.int64],
    has_generic: bool | None,
    jobs: NDArray[Any],
    counters: int,
    scratch: int,
    thread: int,
    thread_count: int,
    first_stage: int,
) -> int:
    """Return the stage to resume from after a long wait, or the number of stages when done.

    With `has_generic=None`, numba does not compile the kernels that fused graphs never need.
    """
    job = jobs[0]
    for stage in range(first_stage, len(stage_starts) - 1):
        first = instructions[stage_starts[stage]]
        band_count = 1 - job.has_vectors if first.kind == DENSE else job.rows * first.zoom // BAND
        finished = counters + stage * (thread_count + 1) * CACHE_LINE
        for turn in range(thread_count):
            partition = (thread + turn) % thread_count
            start = band_count * partition // thread_count
            stop = band_count * (partition + 1) // thread_count
            while True:
                band = start + _fetch_and_increment(finished + (partition + 1) * CACHE_LINE)
                if band >= stop:
                    break
                for index in range(stage_starts[stage], stage_starts[stage + 1]):
                    op = instructions[index]
                    if has_generic is not None:
                        if op.kind == ELEMENTWISE:
                            apply_elementwise(op, job, band * BAND)
                        elif op.kind == GATHER:
                            gather_taps(op, job, band * BAND, scratch)
                        elif op.kind == LARGE_KERNEL:
                            convolve_large_kernel(op, job, band * BAND, scratch)
                    _run_band(op, job, band * BAND, scratch, band + 1 < stop)
                _fetch_and_increment(finished)
        spin_count = 0
        while _load_atomic(finished) < band_count:
            spin_count += 1
            if spin_count > _SPIN_LIMIT:
                return stage
            _pause()
    return len(stage_starts) - 1
