"""A vector type for numba, whose own vectorizer cannot keep tiles in registers.

    registers and scratch   [LANES float32]                 load_vector    VECTOR_BYTES
    feature maps            [LANES float16], or float32     load_feature   FEATURE_BYTES
    operands of a product   [LANES][2 channels, int16],     stage_pair     STAGED_BYTES
                            or [2 channels][LANES float32]

Addresses are plain integers. Each primitive emits generic LLVM IR, and LLVM selects the
instructions.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import float32, int64, types, void
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from sr_plugins.runtime.processor import HAS_FLOAT16_MAPS, HAS_INT16_PRODUCTS, LANES

Vector = Any  # one channel of LANES pixels; it exists only inside kernels

VECTOR_BYTES = 4 * LANES
FEATURE_BYTES = VECTOR_BYTES // 2 if HAS_FLOAT16_MAPS else VECTOR_BYTES
STAGED_BYTES = VECTOR_BYTES if HAS_INT16_PRODUCTS else 2 * VECTOR_BYTES
CACHE_LINE = 64
_ROUNDING_OFFSET = 1.5 * 2**23  # adding it leaves the rounded value in the low bits

F32, I16, I32 = ir.FloatType(), ir.IntType(16), ir.IntType(32)
FLOATS, INTEGERS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)
_FEATURE = ir.VectorType(ir.HalfType(), LANES) if HAS_FLOAT16_MAPS else FLOATS
_FEATURE_BITS = ir.VectorType(I16, LANES) if HAS_FLOAT16_MAPS else INTEGERS


class _VectorType(types.Type):
    pass


vector = _VectorType("sr_plugins.Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def primitive(signature: Any, *operators: Any) -> Callable[[Any], Any]:
    """Let kernels call `emit(builder, *arguments)`, by its name or as these operators."""

    def register(emit: Any) -> Any:
        for key in operators or [emit]:
            template = type("Typing", (ConcreteTemplate,), {"key": key, "cases": [signature]})
            infer_global(key, types.Function(template))
            lower_builtin(key, *signature.args)(
                lambda _, builder, __, arguments: emit(builder, *arguments)
            )
        return emit

    return register


# IR helpers, for primitives and intrinsics.


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def emit_pointer(builder: Any, ir_type: Any, address: Any, offset: int = 0) -> Any:
    return builder.inttoptr(builder.add(address, address.type(offset)), ir_type.as_pointer())


def emit_load(builder: Any, ir_type: Any, address: Any, offset: int = 0) -> Any:
    return builder.load(emit_pointer(builder, ir_type, address, offset), align=2)


def emit_store(builder: Any, value: Any, address: Any, offset: int = 0) -> None:
    builder.store(value, emit_pointer(builder, value.type, address, offset), align=2)


def emit_broadcast(builder: Any, scalar: Any, lane_count: int = LANES) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return _emit_shuffle(builder, one, one, [0] * lane_count)


def emit_prefetch(builder: Any, pointer: Any, cache_level: int) -> None:
    for_reading, locality, as_data = I32(0), I32(4 - cache_level), I32(1)
    pointer = builder.bitcast(pointer, cgutils.voidptr_t)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, locality, as_data)


def _emit_shuffle(builder: Any, x: Any, y: Any, order: Iterable[int]) -> Any:
    order = list(order)
    return builder.shuffle_vector(x, y, ir.VectorType(I32, len(order))(order))


def _emit_widening(builder: Any, x: Any) -> Any:
    return builder.fpext(x, FLOATS) if HAS_FLOAT16_MAPS else x


# Memory.


@primitive(float32(int64))
def load_scalar(builder: Any, address: Any) -> Any:
    return emit_load(builder, F32, address)


@primitive(int64(int64))
def load_index(builder: Any, address: Any) -> Any:
    """Load a whole number from a table of float32."""
    return builder.fptosi(emit_load(builder, F32, address), address.type)


@primitive(void(int64, float32))
def store_scalar(builder: Any, address: Any, value: Any) -> None:
    emit_store(builder, value, address)


@primitive(vector(int64))
def load_vector(builder: Any, address: Any) -> Any:
    return emit_load(builder, FLOATS, address)


@primitive(void(int64, vector))
def store_vector(builder: Any, address: Any, x: Any) -> None:
    emit_store(builder, x, address)


@primitive(vector(int64))
def load_feature(builder: Any, address: Any) -> Any:
    return _emit_widening(builder, emit_load(builder, _FEATURE, address))


@primitive(void(int64, vector))
def store_feature(builder: Any, address: Any, x: Any) -> None:
    emit_store(builder, builder.fptrunc(x, _FEATURE) if HAS_FLOAT16_MAPS else x, address)


@primitive(void(int64, int64, vector))
def copy_lanes(builder: Any, target: Any, address: Any, mask: Any) -> None:
    """Copy a feature vector, with 0 in the lanes where `mask` is clear."""
    bits = builder.trunc(builder.bitcast(mask, INTEGERS), _FEATURE_BITS)
    emit_store(builder, builder.and_(emit_load(builder, _FEATURE_BITS, address), bits), target)


@primitive(void(int64, vector, vector, vector))
def stage_pair(builder: Any, address: Any, first: Any, second: Any, scale: Any) -> None:
    """Store two channels as the operand of a product. `scale` applies to int16 only."""
    if HAS_INT16_PRODUCTS:
        rounded = (emit_fma(builder, x, scale, FLOATS(_ROUNDING_OFFSET)) for x in (first, second))
        first, second = (builder.bitcast(x, ir.VectorType(I16, 2 * LANES)) for x in rounded)
        order = [n // 2 * 2 + n % 2 * 2 * LANES for n in range(2 * LANES)]
    else:
        order = list(range(2 * LANES))
    emit_store(builder, _emit_shuffle(builder, first, second, order), address)


@primitive(void(int64))
def transpose(builder: Any, address: Any) -> None:
    """Transpose LANES vectors in place."""
    rows, half = (
        [emit_load(builder, FLOATS, address, n * VECTOR_BYTES) for n in range(LANES)],
        LANES // 2,
    )
    zipped = [n // 2 + n % 2 * LANES for n in range(2 * LANES)]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [
            _emit_shuffle(builder, x, y, zipped[n : n + LANES])
            for x, y in pairs
            for n in (0, LANES)
        ]
    for n, row in enumerate(rows):
        emit_store(builder, row, address, n * VECTOR_BYTES)


@primitive(void(int64))
def prefetch(builder: Any, address: Any) -> None:
    emit_prefetch(builder, emit_pointer(builder, I32, address), cache_level=2)


@primitive(int64(int64))
def make_opaque(builder: Any, address: Any) -> Any:
    """Return `address` unchanged, as a barrier against unrolling and register spills."""
    return builder.asm(
        ir.FunctionType(address.type, [address.type]), "", "=r,0", [address], side_effect=True
    )


# Arithmetic.


def emit_fma(builder: Any, x: Any, y: Any, z: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{x.type.count}f32", x.type, x, y, z)


def _define_arithmetic(instruction: str, *operators: Any) -> None:
    @primitive(vector(vector, vector), *operators)
    @primitive(vector(float32, vector), *operators)
    def emit(builder: Any, x: Any, y: Any) -> Any:  # "contract" lets LLVM form fused multiply-adds
        x = x if x.type == FLOATS else emit_broadcast(builder, x)
        return getattr(builder, instruction)(x, y, flags=["contract"])


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub)
_define_arithmetic("fmul", operator.mul)
_define_arithmetic("fdiv", operator.truediv)


@primitive(vector(float32, vector, vector))
def multiply_add(builder: Any, factor: Any, x: Any, y: Any) -> Any:
    """Force one instruction, which LLVM does not select for a product with two uses."""
    return emit_fma(builder, emit_broadcast(builder, factor), x, y)


@primitive(vector(float32))
def broadcast(builder: Any, value: Any) -> Any:
    return emit_broadcast(builder, value)


@primitive(vector(vector, vector))
def maximum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


@primitive(vector(vector, vector))
def minimum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


@primitive(vector(vector, vector))
def scale_negative(builder: Any, x: Any, slope: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, FLOATS(0.0)), x, builder.fmul(x, slope))


@primitive(vector(vector))
def mask_positive(builder: Any, x: Any) -> Any:
    """Return the mask of the lanes where `x` > 0."""
    return builder.bitcast(
        builder.sext(builder.fcmp_ordered(">", x, FLOATS(0.0)), INTEGERS), FLOATS
    )


@primitive(vector(vector, vector))
def apply_mask(builder: Any, mask: Any, x: Any) -> Any:
    """Return `x` in the lanes where `mask` has all bits set, and 0 where it has none."""
    return builder.bitcast(
        builder.and_(builder.bitcast(mask, INTEGERS), builder.bitcast(x, INTEGERS)), FLOATS
    )


@primitive(float32(vector))
def sum_lanes(builder: Any, x: Any) -> Any:
    while (count := x.type.count) > 1:
        x = builder.fadd(
            *(_emit_shuffle(builder, x, x, range(n, n + count // 2)) for n in (0, count // 2))
        )
    return builder.extract_element(x, I32(0))


@primitive(vector(int64, vector))
def sum_lanes_of_each(builder: Any, address: Any, weights: Any) -> Any:
    """Return the weighted sum over the lanes of each of LANES vectors."""
    rows = [
        builder.fmul(weights, emit_load(builder, FLOATS, address, n * VECTOR_BYTES))
        for n in range(LANES)
    ]
    while len(rows) > 1:
        rows = [
            builder.fadd(*(_emit_shuffle(builder, x, y, range(n, 2 * LANES, 2)) for n in (0, 1)))
            for x, y in zip(rows[::2], rows[1::2], strict=True)
        ]
    return rows[0]


@primitive(vector(int64, int64, int64))
def find_peak(builder: Any, address: Any, pairs: Any, signed: Any) -> Any:
    """Return each lane's largest magnitude over `pairs` pairs of feature vectors. Never 0."""
    pair_type = ir.VectorType(_FEATURE_BITS.element, 2 * LANES)

    def emit_maximum(x: Any, y: Any) -> Any:  # magnitudes sort as their bits do
        return builder.select(builder.icmp_signed(">", x, y), x, y)

    top = cgutils.alloca_once_value(
        builder, pair_type(0x400 if HAS_FLOAT16_MAPS else 0x30000000)
    )  # 6e-5, 5e-10
    with builder.if_else(builder.icmp_signed("!=", signed, signed.type(0))) as branches:
        for branch, has_sign in zip(branches, (True, False), strict=True):
            with branch, cgutils.for_range(builder, pairs) as loop:
                bits = emit_load(
                    builder,
                    pair_type,
                    builder.add(address, builder.mul(loop.index, address.type(2 * FEATURE_BYTES))),
                )
                if has_sign:
                    bits = builder.and_(bits, pair_type(2 ** (pair_type.element.width - 1) - 1))
                builder.store(emit_maximum(bits, builder.load(top)), top)
    halves = (
        _emit_shuffle(builder, builder.load(top), builder.load(top), range(n, n + LANES))
        for n in (0, LANES)
    )
    return _emit_widening(builder, builder.bitcast(emit_maximum(*halves), _FEATURE))
