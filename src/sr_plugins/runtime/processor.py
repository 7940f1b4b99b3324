"""Properties of the processor that numba compiles for."""

from numba.core.registry import cpu_target

_TRIPLE, _, _FLAGS = cpu_target.target_context.codegen().magic_tuple()
FEATURES = frozenset(flag[1:] for flag in _FLAGS.split(",") if flag.startswith("+"))
_IS_ARM = _TRIPLE.startswith(("aarch64", "arm64"))

IS_X86 = _TRIPLE.startswith("x86_64")

# float32 values in a vector register.
LANES = 16 if "avx512bw" in FEATURES else 8 if "avx" in FEATURES else 4

# The counts of output channels whose sums, for two tiles, fit in 32 or in 16 registers.
BLOCK_SIZES = (12, 8, 4) if LANES == 16 or _IS_ARM else (6, 4)

# Feature maps are stored in float16 where one instruction converts it.
HAS_FLOAT16_MAPS = _IS_ARM or "f16c" in FEATURES

# Products are in int16 where one instruction multiplies pairs of them and adds each pair.
HAS_INT16_PRODUCTS = "avx2" in FEATURES

# VNNI's instruction also accumulates.
HAS_VNNI = HAS_INT16_PRODUCTS and ("avx512vnni" if LANES == 16 else "avxvnni") in FEATURES
