"""Runs one graph on planes of any size, from any number of threads."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, starmap

import numpy as np

from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.cpu import convolution, large_kernel, layout_conversion, scheduler
from sr_plugins.engine.cpu.instructions import GENERIC_KINDS, JOB, LARGE_KERNEL, SUM
from sr_plugins.engine.cpu.layout import BAND, choose_grid, choose_plane_count
from sr_plugins.engine.cpu.lowering import compile_graph
from sr_plugins.engine.cpu.reduction import SUM_COUNT
from sr_plugins.engine.dynamic_range import GainControl
from sr_plugins.engine.weights import Arrays, Floats
from sr_plugins.runtime import threads, workspace
from sr_plugins.runtime.processor import LANES
from sr_plugins.runtime.simd import CACHE_LINE, FEATURE_BYTES, VECTOR_BYTES

_MAX_SHARED_PLANE_PIXELS = 1 << 14  # larger planes nearly fill the lanes by themselves


class CpuEngine:
    def __init__(self, graph: Graph, arrays: Arrays) -> None:
        self._graph, self._program = graph, compile_graph(graph, arrays)
        ops = self._program.instructions
        self._has_generic = True if np.isin(ops["kind"], GENERIC_KINDS).any() else None
        large_kernels = ops[ops["kind"] == LARGE_KERNEL][["mode", "tap_count"]].tolist()
        self._scratch_size = max(
            [
                convolution.get_scratch_size(int(ops["input_channels"].max())),
                *starmap(large_kernel.get_scratch_size, large_kernels),
            ]
        )
        sums = ops[ops["kind"] == SUM]
        self._sums_per_row = int((sums["zoom"] * sums["input_channels"]).max(initial=0))
        self._gain_control = GainControl(graph, arrays)

    def run(self, plane: Floats, vectors: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the result and the vector nodes' values: `vectors`, or the plane's own."""
        results, vectors = self._run_planes(plane[None], vectors)
        return results[0], vectors

    def run_batch(self, planes: Sequence[Floats]) -> Iterator[Floats]:
        """Yield what `run` gives for each of `planes`, which have one shape."""
        graph, start = self._graph, 0
        # Plane means and the generic kernels read across all lanes.
        can_share = not (graph.has_plane_means or self._has_generic)
        can_share &= planes[0][0].size <= _MAX_SHARED_PLANE_PIXELS
        geometry = *self._get_coarse_shape(planes[0].shape), graph.alignment
        while start < len(planes):
            count = choose_plane_count(*geometry, len(planes) - start) if can_share else 1
            batch = np.stack(planes[start : start + count]) if count > 1 else planes[start][None]
            yield from self._run_planes(batch, None)[0]
            start += count

    def _get_coarse_shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        return -(-shape[-2] // self._graph.alignment), -(-shape[-1] // self._graph.alignment)

    def _run_planes(self, planes: Floats, vectors: Floats | None) -> tuple[Floats, Floats]:
        graph, planes = self._graph, np.ascontiguousarray(planes, np.float32)
        if planes.shape[1] != graph.input.channels or not planes.size:
            raise ValueError(
                f"expected {graph.input.channels} channels and some pixels, not shape "
                f"{planes.shape[1:]}"
            )
        has_vectors = vectors is not None
        vectors = np.empty(self._program.vector_size, np.float32) if vectors is None else vectors
        run_once = partial(self._run_program, planes, vectors, has_vectors)
        return self._gain_control.run(run_once, planes), vectors

    def _run_program(
        self, planes: Floats, vectors: Floats, has_vectors: bool, input_limit: float, gains: Floats
    ) -> Floats:
        graph, program = self._graph, self._program
        scale, zoom = graph.scale, graph.alignment
        count, channels, height, width = planes.shape
        result = np.empty((count, graph.output.channels, height * scale, width * scale), np.float32)

        coarse_shape = self._get_coarse_shape(planes.shape)
        grid = choose_grid(*coarse_shape, zoom, count)
        rows, columns, *_, masks = grid
        gains = gains.take(np.arange(LANES) // grid.lanes_per_plane, mode="clip")
        stage_count = len(program.stage_starts) - 1
        thread_count = min(threads.get_thread_count(), rows * zoom // BAND)
        cell_size = (rows + 2) * (columns + 2) * FEATURE_BYTES
        scratch_size = max(
            self._scratch_size,
            layout_conversion.get_scratch_size(columns * zoom, channels, scale),
        )
        sizes = [
            scheduler.get_counters_size(stage_count, thread_count),
            4 * rows // BAND * SUM_COUNT * self._sums_per_row + VECTOR_BYTES,
            program.cell_count * cell_size,
            *[scratch_size] * thread_count,
        ]
        offsets = list(accumulate((size + -size % CACHE_LINE for size in sizes), initial=0))
        with workspace.borrow_memory(offsets[-1]) as memory:
            memory[: sizes[0]] = 0
            counters, sums, maps, *scratches = (memory.ctypes.data + offset for offset in offsets)
            geometry = channels, height, width, *coarse_shape, *grid[:-1], count
            addresses = planes.ctypes.data, result.ctypes.data, masks.ctypes.data, sums
            settings = vectors.ctypes.data, has_vectors, gains.ctypes.data, input_limit
            job = np.array([(*geometry, *addresses, *settings)], JOB)
            code = program.bind_addresses(maps, cell_size), program.stage_starts, self._has_generic

            def run_thread(thread: int) -> None:
                arguments = *code, job, counters, scratches[thread], thread, thread_count
                stage = 0
                while (stage := scheduler.run_stages(*arguments, stage)) < stage_count:
                    time.sleep(1e-5)  # the thread that we wait for may need this core

            threads.map_parallel(run_thread, thread_count)
        return result
