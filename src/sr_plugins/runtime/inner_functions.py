"""Functions that only kernels call. They become LLVM IR, and are compiled as part of the kernel.

By default numba optimizes each function and emits its machine code, and repeats both for every
caller up the chain, which nearly doubles the time of a first call.
"""

from functools import partial
from typing import Any

from numba import njit
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _UncompiledLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InnerCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.library = library = _UncompiledLibrary(context.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        # Callers look a function up by its entry point, which must be a unique built-in method.
        key = library.__sizeof__
        context.insert_user_function(key, result.fndesc, [library])
        return result._replace(entry_point=key)


inner: Any = partial(
    njit,
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    pipeline_class=_InnerCompiler,
)
inline: Any = inner(forceinline=True)
