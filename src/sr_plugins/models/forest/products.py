"""Matrix products in which each sample has its group's matrix: a leaf's, or an orientation's.

    a (anywhere in memory)          b                         out
    a_rows[r] + a_terms[k]          b_terms[k] + lane         out_rows[r] + lane
    . x . . x . x . .   r = 0       [ 16 lanes ] k = 0        [ 16 lanes ] r = 0
    . . x . . x . x .   r = 1   @   [ 16 lanes ] k = 1   +=>  [ 16 lanes ] r = 1
    ...                             ...                       ...

Samples are sorted by group but never moved: one tile of registers reads and writes them through
lists of offsets. All arrays are C-ordered, and the width of `b` and `out` is a multiple of LANES.
Bounds are not checked.
"""

from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from sr_plugins.runtime import processor, simd
from sr_plugins.runtime.compilation import kernel
from sr_plugins.runtime.workspace import allocate_aligned

type Floats = NDArray[np.float32]
type Groups = NDArray[np.uint16]
type Offsets = NDArray[np.int64]

LANES = simd.CACHE_LINE // 4  # float32 values; rows are padded to a multiple of this
_PREFETCH_DISTANCE = 960  # values: about as far as the next leaf's matrix
_MOMENT_BLOCK_SIZE = 96  # samples that stay in the cache
# The largest tile that fits in the registers.
_TILE_HEIGHT, _TILE_WIDTH = (8, 2 * LANES) if processor.LANES == 16 else (4, LANES)


def round_up_to_lanes(width: int) -> int:
    return -(-width // LANES) * LANES


def allocate_zeros(*shape: int) -> Floats:
    """Return zeros that start on a cache line, so that no vector spans two."""
    memory = allocate_aligned(4 * prod(shape), simd.CACHE_LINE)
    memory.fill(0)
    return memory.view(np.float32).reshape(shape)


def pad_to_lanes(array: NDArray[Any], offset: NDArray[Any] | float = 0) -> Floats:
    """Return `array - offset` in float32, with its last axis zero-padded to a multiple of LANES."""
    result = allocate_zeros(*array.shape[:-1], round_up_to_lanes(array.shape[-1]))
    np.subtract(array, offset, out=result[..., : array.shape[-1]], casting="same_kind")
    return result


@intrinsic
def _add_tile(
    _: Any,
    out: Any,
    out_rows: Any,
    out_offset: Any,
    a: Any,
    a_rows: Any,
    a_terms: Any,
    b: Any,
    b_terms: Any,
    b_offset: Any,
    rows: Any,
    terms: Any,
    width: Any,
) -> Any:
    """Accumulate one tile from row `rows[0]`. Past `rows[1]` it repeats the last row."""
    argument_types = (
        out,
        out_rows,
        out_offset,
        a,
        a_rows,
        a_terms,
        b,
        b_terms,
        b_offset,
        rows,
        terms,
        width,
    )

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        for lanes in {LANES, _TILE_WIDTH}:
            with builder.if_then(builder.icmp_signed("==", values[-1], values[-1].type(lanes))):
                emit(context, builder, values, lanes)

    def emit(context: Any, builder: Any, values: Any, width: int) -> None:
        out, out_rows, out_offset, a, a_rows, a_terms, b, b_terms, b_offset, rows, terms, _ = (
            context.make_array(argument_type)(context, builder, value).data
            if isinstance(argument_type, types.Array)
            else value
            for argument_type, value in zip(argument_types, values, strict=True)
        )
        vector = ir.VectorType(simd.F32, width)

        def add_offset(data: Any, offsets: Any, index: Any) -> Any:
            return builder.gep(data, [builder.load(builder.gep(offsets, [index]))])

        def get_vector_pointer(pointer: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(pointer, [offset]), vector.as_pointer())

        first, stop = cgutils.unpack_tuple(builder, rows)
        one, sources, targets = first.type(1), [], []
        for row in (builder.add(first, first.type(n)) for n in range(_TILE_HEIGHT)):
            row = builder.select(builder.icmp_signed("<", row, stop), row, builder.sub(stop, one))
            sources.append(add_offset(a, a_rows, row))
            targets.append(get_vector_pointer(add_offset(out, out_rows, row), out_offset))
        sums = [cgutils.alloca_once_value(builder, builder.load(t, align=4)) for t in targets]
        with cgutils.for_range_slice(builder, *cgutils.unpack_tuple(builder, terms), one) as (
            term,
            _,
        ):
            simd.make_opaque(builder, term)  # unrolled, the loop would spill its sums
            b_row = add_offset(b, b_terms, term)
            weights = builder.load(get_vector_pointer(b_row, b_offset), align=4)
            for distance in range(_PREFETCH_DISTANCE, _PREFETCH_DISTANCE + width, LANES):
                pointer = builder.gep(b_row, [builder.add(b_offset, b_offset.type(distance))])
                simd.emit_prefetch(builder, pointer, cache_level=1)
            for source, total in zip(sources, sums, strict=True):
                value = simd.emit_broadcast(
                    builder, builder.load(add_offset(source, a_terms, term)), width
                )
                builder.store(simd.emit_fma(builder, value, weights, builder.load(total)), total)
        for target, total in zip(targets, sums, strict=True):
            builder.store(builder.load(total), target, align=4)

    return types.void(*argument_types), generate


@kernel
def sort_by_group(groups: Groups, count: int) -> tuple[Offsets, Offsets]:
    """Return the sorted sample indices and each group's start. Group `count` marks exclusion."""
    ends, order = np.zeros(count + 3, np.int64), np.empty(len(groups), np.int64)
    counts, positions = ends[2:], ends[1:]
    for n in range(len(groups)):
        counts[groups[n]] += 1
    for group in range(count):
        counts[group + 1] += counts[group]
    for n in range(len(groups)):
        order[np.uint64(positions[groups[n]])] = n
        positions[groups[n]] += 1
    return order, ends


@kernel
def _list_multiples(step: int, count: int) -> Offsets:
    result = np.empty(count, np.int64)
    for n in range(count):
        result[n] = n * step
    return result


@kernel
def add_products(
    out: Floats, source: Floats, starts: Offsets, taps: Offsets, groups: Groups, matrices: Floats
) -> None:
    """`out[n] += source[starts[n] + taps] @ matrices[groups[n]]`, with a flat `source`."""
    count, height, width = matrices.shape
    out_rows, bounds = sort_by_group(groups, count)
    source_rows, matrix_rows = np.empty(len(groups), np.int64), _list_multiples(width, len(taps))
    for n in range(len(groups)):
        source_rows[n] = starts[np.uint64(out_rows[n])]
        out_rows[n] *= out.shape[1]
    for group in range(count):
        for row in range(bounds[group], bounds[group + 1], _TILE_HEIGHT):
            for lane in range(0, width, _TILE_WIDTH):
                offset, rows = group * height * width + lane, (row, bounds[group + 1])
                _add_tile(
                    out, out_rows, lane, source, source_rows, taps,
                    matrices, matrix_rows, offset, rows, (0, len(taps)),
                    min(width - lane, _TILE_WIDTH),
                )  # fmt: skip


@kernel
def add_moments(out: Floats, left: Floats, right: Floats, groups: Groups) -> None:
    """`out[groups[n]] += outer(left[n, :height], right[n])`."""
    count, height, width = out.shape
    left_rows, bounds = sort_by_group(groups, count)
    right_rows = np.empty(len(groups), np.int64)
    for n in range(len(groups)):
        right_rows[n] = left_rows[n] * width
        left_rows[n] *= left.shape[1]
    out_rows, columns = _list_multiples(width, height), _list_multiples(1, height)
    for group in range(count):
        for start in range(bounds[group], bounds[group + 1], _MOMENT_BLOCK_SIZE):
            terms = start, min(start + _MOMENT_BLOCK_SIZE, bounds[group + 1])
            for row in range(0, height, _TILE_HEIGHT):
                for lane in range(0, width, _TILE_WIDTH):
                    _add_tile(
                        out, out_rows, group * height * width + lane, left, columns, left_rows,
                        right, right_rows, lane, (row, height), terms,
                        min(width - lane, _TILE_WIDTH),
                    )  # fmt: skip


@kernel
def add_row_products(out: Floats, rows: Floats, groups: Groups, matrices: Floats) -> None:
    """`out[n] += rows[n, :height] @ matrices[groups[n]]`."""
    starts, taps = _list_multiples(rows.shape[1], len(rows)), _list_multiples(1, matrices.shape[1])
    add_products(out, rows.reshape(rows.size), starts, taps, groups, matrices)
