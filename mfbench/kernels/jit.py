"""Decorators for lazily compiled kernels, and a stopwatch that excludes compilation time.

numba is slow to import, so it is imported only when a kernel is called or a stopwatch is started.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, update_wrapper
from typing import Any, Self, TypeVar, cast

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_pending_inline_kernels: list[Callable[..., Any]] = []
_compile_lock = threading.Lock()


class _LazyKernel:
    """A function whose numba dispatcher is created on the first call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.dispatcher: Any = None
        update_wrapper(self, function)

    def __call__(self, *arguments: Any) -> Any:
        return (self.dispatcher or self._create_dispatcher())(*arguments)

    def _create_dispatcher(self) -> Any:
        from mfbench.kernels import compiler

        with _compile_lock:
            while _pending_inline_kernels:
                compiler.register_inline_kernel(_pending_inline_kernels.pop())
            self.dispatcher = self.dispatcher or compiler.compile_kernel(self._function)
        return self.dispatcher


class _LazyIntrinsic:
    """An intrinsic that is registered with numba when a kernel that uses it is compiled."""

    def __init__(self, name: str) -> None:
        self._name = name

    @cached_property
    def _numba_type_(self) -> Any:
        """The attribute that numba reads to infer the type of an object of an unknown class."""
        from mfbench.kernels import compiler

        return compiler.resolve_intrinsic_type(self._name)


def kernel(function: FunctionT) -> FunctionT:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return cast(FunctionT, _LazyKernel(function))


def inline_kernel(function: FunctionT) -> FunctionT:
    """Inline a function into kernels. It must not allocate, as reference counting is disabled."""
    _pending_inline_kernels.append(function)
    return function


def intrinsic(declaration: FunctionT) -> FunctionT:
    """Declare an intrinsic. The function of the same name in `intrinsics` implements it."""
    return cast(FunctionT, _LazyIntrinsic(declaration.__name__))


class Stopwatch:
    """A context manager for wall-clock time, excluding pauses and kernel compilation or loading."""

    def __enter__(self) -> Self:
        from mfbench.kernels.compiler import CompilationTimer

        self._compilation_timer = CompilationTimer()
        self._start_time = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self._compilation_timer.stop()

    def get_elapsed_seconds(self) -> float:
        wall_seconds = time.perf_counter() - self._start_time
        return wall_seconds - self._compilation_timer.get_elapsed_seconds()

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Exclude the duration of the `with` block from the elapsed time."""
        elapsed_seconds = self.get_elapsed_seconds()
        yield
        self.set_elapsed_seconds(elapsed_seconds)

    def set_elapsed_seconds(self, seconds: float) -> None:
        self._start_time += self.get_elapsed_seconds() - seconds
