"""The matrix product of the Winograd and pointwise convolutions.

    staged inputs   [pair of inputs][2 tiles]
    weights         [block of outputs][position][input][output of the block], from `pack_matrix`
    products        [output of the block][2 tiles], PRODUCT_STRIDE bytes apart

In int16, two inputs share a word of the weights. Inputs are scaled by the peak of the small patch
that they come from, so nothing is calibrated, and each output's weights are scaled so that no sum
can overflow int32.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64, void
from numba.core import cgutils
from numpy.typing import NDArray

from sr_plugins.runtime.processor import BLOCK_SIZES, HAS_INT16_PRODUCTS, HAS_VNNI, LANES
from sr_plugins.runtime.simd import (
    FLOATS,
    I16,
    INTEGERS,
    STAGED_BYTES,
    VECTOR_BYTES,
    emit_broadcast,
    emit_call,
    emit_load,
    emit_store,
    primitive,
)

POSITIONS = 36  # of a Winograd tile
PRODUCT_STRIDE = POSITIONS * VECTOR_BYTES

DOT_ROWS, DOT_COLUMNS, DOT_STEP = 4, max(BLOCK_SIZES) // 3, 2 * STAGED_BYTES

_WORDS = INTEGERS if HAS_INT16_PRODUCTS else FLOATS
_WORDS_PER_PAIR = STAGED_BYTES // VECTOR_BYTES


class PackedWeights(NamedTuple):
    words: NDArray[Any]
    units: NDArray[np.float32]  # the factor of each output's products


def _choose_block_size(outputs: int) -> int:
    """Larger blocks reload their inputs less often, but may compute outputs that do not exist."""
    return min(BLOCK_SIZES, key=lambda block: -(-outputs // block) * (block + 1))


def pack_matrix(weights: NDArray[np.float32], max_input: int) -> PackedWeights:
    """Pack weights of shape (inputs, positions, outputs) for `multiply_block`."""
    inputs, positions, outputs = weights.shape
    words: NDArray[Any] = weights
    units = np.ones(outputs, np.float32)
    if HAS_INT16_PRODUCTS:
        max_sum, magnitudes = (
            2**31 / max_input - inputs,
            abs(weights),
        )  # rounding adds up to `inputs`
        units = np.maximum(magnitudes.sum(0) / max_sum, magnitudes.max(0) / 32767).max(0) + 1e-20
        quantized = np.rint(weights / np.tile(units, (positions, 1))).astype(np.int32)
        words = quantized[0::2] & 0xFFFF | quantized[1::2] << 16
    block = _choose_block_size(outputs)
    padded = np.zeros((*words.shape[:2], outputs + -outputs % block), words.dtype)
    padded[..., :outputs] = words
    blocks = padded.reshape(len(words), positions, -1, block).transpose(2, 1, 0, 3)
    return PackedWeights(blocks.copy(), units)


def _emit_multiply_add(builder: Any, total: Any, x: Any, weight: Any) -> Any:
    if not HAS_INT16_PRODUCTS:
        return emit_call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, x, weight, total)
    if HAS_VNNI:
        return emit_call(
            builder, f"llvm.x86.avx512.vpdpwssd.{32 * LANES}", _WORDS, total, x, weight
        )
    name = "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd"
    halves = ir.VectorType(I16, 2 * LANES)
    return builder.add(
        total,
        emit_call(
            builder, name, _WORDS, builder.bitcast(x, halves), builder.bitcast(weight, halves)
        ),
    )


def _emit_conversion(builder: Any, total: Any) -> Any:
    return (
        builder.sitofp(builder.load(total), FLOATS) if HAS_INT16_PRODUCTS else builder.load(total)
    )


def _emit_block(
    builder: Any, block: int, staged: Any, weights: Any, products: Any, pairs: Any
) -> Any:
    """Multiply two tiles by `block` outputs' weights, with the sums in registers."""
    sums = {
        (o, t): cgutils.alloca_once_value(builder, _WORDS(0)) for o in range(block) for t in (0, 1)
    }
    step = weights.type(4 * block * _WORDS_PER_PAIR)
    with cgutils.for_range(builder, pairs) as loop:
        inputs = builder.add(staged, builder.mul(loop.index, staged.type(2 * STAGED_BYTES)))
        row = builder.add(weights, builder.mul(loop.index, step))
        for word in range(_WORDS_PER_PAIR):
            for (o, t), total in sums.items():
                x = emit_load(builder, _WORDS, inputs, t * STAGED_BYTES + word * VECTOR_BYTES)
                weight = emit_broadcast(
                    builder, emit_load(builder, _WORDS.element, row, 4 * (word * block + o))
                )
                builder.store(_emit_multiply_add(builder, builder.load(total), x, weight), total)
    for (o, t), total in sums.items():
        emit_store(
            builder, _emit_conversion(builder, total), products, (2 * o + t) * PRODUCT_STRIDE
        )
    return builder.add(weights, builder.mul(pairs, step))


@primitive(int64(int64, int64, int64, int64, int64))
def multiply_block(
    builder: Any, block: Any, staged: Any, weights: Any, products: Any, pairs: Any
) -> Any:
    """Compute one position of one block. Returns the address of the next weights."""
    next_weights = cgutils.alloca_once_value(builder, weights)
    for size in BLOCK_SIZES:
        with builder.if_then(builder.icmp_signed("==", block, block.type(size))):
            builder.store(
                _emit_block(builder, size, staged, weights, products, pairs), next_weights
            )
    return builder.load(next_weights)


@primitive(void(int64, int64, int64, int64, int64))
def compute_dot_products(
    builder: Any, rows: Any, columns: Any, stride: Any, steps: Any, products: Any
) -> None:
    """Compute each lane's dot products of staged channels, as [DOT_ROWS][DOT_COLUMNS].

    Channels are DOT_STEP bytes apart, and continue every `stride` bytes. The backward pass uses it.
    """
    offsets = [(n * DOT_STEP, m * DOT_STEP) for n in range(DOT_ROWS) for m in range(DOT_COLUMNS)]
    sums = {key: cgutils.alloca_once_value(builder, _WORDS(0)) for key in offsets}
    with cgutils.for_range(builder, steps) as loop:
        left, right = (
            builder.add(address, builder.mul(loop.index, stride)) for address in (rows, columns)
        )
        for word in range(0, DOT_STEP, VECTOR_BYTES):
            for (row, column), total in sums.items():
                x, y = (
                    emit_load(builder, _WORDS, left, row + word),
                    emit_load(builder, _WORDS, right, column + word),
                )
                builder.store(_emit_multiply_add(builder, builder.load(total), x, y), total)
    for n, total in enumerate(sums.values()):
        emit_store(builder, _emit_conversion(builder, total), products, n * VECTOR_BYTES)
