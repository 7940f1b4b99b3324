"""What follows a convolution's sum: activation(gate × (gain × sum + bias) + residual).

    op.epilogue   [output][gain, bias, the activation's parameter], float32

The gain undoes the scaling of int16 weights. The parameter is CLAMP's limit or PRELU's slope.
"""

import numpy as np

from sr_plugins.engine.cpu.instructions import CLAMP, PRELU, SIGMOID, Record
from sr_plugins.runtime.inner_functions import inline, inner
from sr_plugins.runtime.simd import (
    Vector,
    broadcast,
    load_feature,
    load_scalar,
    maximum,
    scale_negative,
    store_feature,
)

EPILOGUE_BYTES = 12


@inline
def get_gate_address(op: Record, job: Record) -> int:
    """Return 0 for an instruction without a gate."""
    address: int = job.vectors + 4 * op.gate if op.gate >= 0 else 0
    return address


@inline
def load_epilogue(table: int, gates: int, output: int) -> tuple[np.float32, Vector, Vector]:
    """Return one output's gain and bias, both with its gate, and its activation's parameter."""
    gate = load_scalar(gates + 4 * output) if gates else np.float32(1)
    address = table + EPILOGUE_BYTES * output
    gain, bias = gate * load_scalar(address), gate * load_scalar(address + 4)
    return gain, broadcast(bias), broadcast(load_scalar(address + 8))


@inline
def store_activated(
    target: int, value: Vector, has_residual: bool, residual: int, is_prelu: bool, parameter: Vector
) -> None:
    if has_residual:
        value += load_feature(residual)
    if is_prelu:
        store_feature(target, scale_negative(value, parameter))
    else:
        store_feature(target, maximum(value, parameter))


@inner
def activate_scalar(activation: int, value: float, parameter: float) -> float:
    if activation == CLAMP:
        return max(value, parameter)
    if activation == PRELU:
        return value if value > 0 else value * parameter
    return 1 / (1 + np.exp(-value)) if activation == SIGMOID else value / (1 + abs(value))
