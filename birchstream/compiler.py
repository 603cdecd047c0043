"""A shorter way through numba and LLVM, which halves the time that a first run spends compiling.

Numba optimises every function twice and emits machine code for each, even one that only other functions call. Here such
a helper is only tidied, and all the rest happens once, in the kernel that links it. Kernels use no closures, contexts,
array expressions or reference counts, so the passes for those are left out.
"""

import contextlib
import gc
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import llvmlite.binding
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import PassManager
from numba.core.llvm_bindings import create_pass_builder

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class Compiler(CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        state, passes = self.state, PassManager("birchstream")
        library = _Helper if state.flags.no_cpython_wrapper else _Kernel
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        for each in _PASSES:
            passes.add_pass(each)
        passes.finalize()
        return [passes]


@contextlib.contextmanager
def without_collector() -> Iterator[None]:
    """Compiling makes millions of small objects, which Python's collector would walk again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Turn numba's stack slots into values, which shrinks a function severalfold before it is copied about."""
        module.data_layout = self._codegen._data_layout
        passes = llvmlite.binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, create_pass_builder(self._codegen._tm))


class _Kernel(_Library):
    def _optimize_final_module(self) -> None:
        builder = create_pass_builder(self._codegen._tm, opt=3, loop_vectorize=True)
        # Loops over a row are short. Unrolled, they take longer both to compile and to run.
        llvmlite.binding.set_option("", "-unroll-max-count=1")
        try:
            builder.getModulePassManager().run(self._final_module, builder)
        finally:
            llvmlite.binding.set_option("", f"-unroll-max-count={2**32 - 1}")


class _Helper(_Library):
    codegen = SimpleNamespace(set_env=lambda name, environment: None)
    """Without machine code, there is no place for a Python environment."""

    def _optimize_final_module(self) -> None:
        """The kernel does it."""

    def _finalize_final_module(self) -> None:
        self._finalized = True
