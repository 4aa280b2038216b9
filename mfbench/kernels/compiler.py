"""Compilation of kernels with numba, their disk cache, and a timer for compilation."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target

from mfbench.kernels import intrinsics
from mfbench.utils.hashing import compute_digest, compute_source_digest


class _FaultTolerantCache(FunctionCache):  # type: ignore[misc]
    """A disk cache that ignores corrupt files and write errors, where numba's would raise."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Return a numba dispatcher for `function` that releases the GIL and is cached on disk."""
    # numba invalidates its cache only when the function's file changes, not when an inlined
    # function does. Those are defined in this package or in the function's package, so a digest of
    # both is appended to `__qualname__`, which is part of the cache file's name.
    packages = "mfbench.kernels", function.__module__.rpartition(".")[0]
    function.__qualname__ += f"_{compute_digest(*map(compute_source_digest, packages))}"
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    with suppress(RuntimeError):  # no writable cache directory: compile in every process
        dispatcher._cache = _FaultTolerantCache(function)
    return dispatcher


def register_inline_kernel(function: Callable[..., Any]) -> None:
    numba.extending.register_jitable(error_model="numpy", forceinline=True, _nrt=False)(function)


def resolve_intrinsic_type(name: str) -> Any:
    """Register the function `name` of `intrinsics` with numba and return its numba type."""
    operation = numba.extending.intrinsic(getattr(intrinsics, name))
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(operation)


class CompilationTimer(event.TimingListener):  # type: ignore[misc]
    """Measure the time that the creating thread spends in numba's compiler.

    Other threads are ignored, because in a worker process they may compile for another run.
    """

    def __init__(self) -> None:
        super().__init__()
        self._thread_id = threading.get_ident()
        event.register("numba:compiler_lock", self)

    def notify(self, compiler_event: Any) -> None:
        if threading.get_ident() == self._thread_id:
            super().notify(compiler_event)

    def get_elapsed_seconds(self) -> float:
        return float(self.duration) if self.done else 0.0

    def stop(self) -> None:
        event.unregister("numba:compiler_lock", self)
