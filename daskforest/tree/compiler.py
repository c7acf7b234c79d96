"""How kernels are compiled.

A *kernel* is called from Python, releases the GIL and is cached on disk. A *routine* or an *inline*
function is called from compiled code only. None of them allocates: the caller owns every array, so
there is no reference counting and a raw pointer is valid for the whole call.
"""

import contextlib
import functools
import hashlib
import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import event, lowering
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.typed_passes import NativeLowering
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def _only_for_linking(library: Any, optimise: bool) -> None:
    """Each kernel gets its own copy of what it calls, so machine code for the original is never run."""
    finish = library._finalize_final_module

    def finish_without_code() -> None:
        library._finalized = True
        library._get_module_for_linking()  # takes the copy now
        for function in library._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        finish()

    library._finalize_final_module = finish_without_code
    if not optimise:  # it will be, in each caller
        library._optimize_final_module = lambda: None


class _Lower(lowering.Lower):
    def pre_lower(self) -> None:
        super().pre_lower()
        # Every instruction of this CPU is still used. But tuned for some CPUs, LLVM unrolls each loop
        # eightfold, and most of our loops run a few times: that only adds branches and compile time.
        set.add(self.function.attributes, '"tune-cpu"="generic"')
        if self.flags.no_cpython_wrapper:
            _only_for_linking(self.library, optimise=not self.flags.forceinline)

    def post_lower(self) -> None:
        # LLVM will not inline across tunings unless told to, not even Numba's `min`.
        for block in self.function.blocks:
            for call in block.instructions:
                if isinstance(call, ir.CallInstr) and call.callee.name.startswith("_ZN5numba"):
                    call.attributes.add("alwaysinline")
        super().post_lower()


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "daskforest_lowering"
    lowering_class = _Lower


class _Compiler(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_Lowering if step is NativeLowering else step, name) for step, name in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


# No fastmath: it lets the order of sums, and so the forest, depend on the CPU.
_OPTIONS = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "pipeline_class": _Compiler,
}
_MARK = "_sources_"


@functools.cache
def _hash_sources(folder: Path) -> str:
    """A kernel may call compiled code of this package, and of its own."""
    here = Path(__file__).parent
    sources = [path.read_bytes() for path in sorted(here.glob("*.py"))]
    if folder != here:
        own = (path.read_bytes() for path in sorted(folder.glob("*.py")))
        sources += [source for source in own if __name__.encode() in source]
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


def kernel(function: Function, nogil: bool = True) -> Function:
    """Compile on first call, and keep the result for later processes."""
    # Numba checks only the kernel's own file for edits. The name is part of its cache key, so this
    # retires cached code when a callee in any other file changes.
    function.__qualname__ += _MARK + _hash_sources(Path(function.__code__.co_filename).parent)
    dispatcher = numba.njit(nogil=nogil, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # raised when no cache folder is writable
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


def brief_kernel(function: Function) -> Function:
    """A kernel that keeps the GIL, since handing it to another thread would take longer."""
    return kernel(function, nogil=False)


def routine(function: Function) -> Function:
    """Make a function callable from compiled code."""
    return cast(Function, register_jitable(no_cpython_wrapper=True, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Like `routine`, but copied into each caller, where constant arguments specialise it."""
    decorate = register_jitable(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
    return cast(Function, decorate(function))


class _CompilationNotice(event.Listener):
    """Explains the pause, once per process."""

    def __init__(self) -> None:
        self._first = threading.Lock()

    def on_start(self, started: event.Event) -> None:
        ours = _MARK in started.data["dispatcher"].py_func.__qualname__
        if ours and self._first.acquire(blocking=False):
            outlook = "Later runs reuse the result."
            if started.data["dispatcher"].stats.cache_path is None:
                outlook = (
                    "To keep the result for later runs, set NUMBA_CACHE_DIR to a writable folder."
                )
            logging.getLogger("daskforest").warning(
                "daskforest is compiling for this CPU. %s", outlook
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
