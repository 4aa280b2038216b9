"""A thread pool with dynamic task scheduling, and the atomic operations that kernels use with it.

Every thread runs the same kernel and claims the next task when it is idle, so a preempted thread
delays only one task. There is no spin barrier, which is what makes numba's `prange` slow on a
loaded machine. The partition into tasks depends only on the data, so results do not depend on the
thread count.
"""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from mfbench.kernels.jit import intrinsic
from mfbench.utils.resources import count_available_threads

AtomicCounter = NDArray[np.int64]


class ThreadPool:
    """The calling thread and `size - 1` worker threads."""

    def __init__(self, size: int = 1) -> None:
        self.size = size
        self._executor = ThreadPoolExecutor(max(size - 1, 1), "mfbench")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown()

    def run_on_all_threads(self, function: Callable[..., object], *args: object) -> None:
        """Call `function(*args)` on every thread.

        A single call must be able to complete all tasks, because calls that have not started when
        this thread's call returns are cancelled.
        """
        futures = [self._executor.submit(function, *args) for _ in range(self.size - 1)]
        try:
            function(*args)
        finally:
            started_futures = [future for future in futures if not future.cancel()]
            wait(started_futures)
        for future in started_futures:
            future.result()

    def run_kernel(self, kernel: Callable[..., object], *args: object) -> None:
        """Call `kernel(counter, *args)` on every thread. It claims tasks by `atomic_fetch_add`."""
        self.run_on_all_threads(kernel, np.zeros(1, np.int64), *args)

    @contextmanager
    def run_in_background(self, function: Callable[[], object]) -> Iterator[None]:
        """Run `function` concurrently with the `with` block, which must share no state with it.

        If no worker thread has started it by the end of the block, this thread runs it then.
        """
        future = Future[object]()
        if self.size > 1:
            with_error_state = np.errstate(**np.geterr())
            future = self._executor.submit(with_error_state(function))
        try:
            yield
        finally:
            if not future.cancel():
                future.result()
        if future.cancelled():
            function()

    def parallel_for(self, size: int, chunk_size: int, function: Callable[[slice], object]) -> None:
        """Call `function` on consecutive slices of `range(size)`, each of length `chunk_size`.

        The calls run in parallel while they release the GIL, as NumPy operations do.
        """
        chunk_starts = itertools.count(0, chunk_size)
        error_state = np.geterr()

        def process_chunks() -> None:
            with np.errstate(**error_state):
                while (start := next(chunk_starts)) < size:
                    function(slice(start, start + chunk_size))

        if size > chunk_size:
            self.run_on_all_threads(process_chunks)
        else:
            process_chunks()


@contextmanager
def open_thread_pool(threads: int | None) -> Iterator[ThreadPool]:
    """Yield a pool of `threads` threads, at most one per core.

    BLAS is limited to one thread, because the pool's threads call it concurrently.
    """
    max_size = count_available_threads()
    size = min(threads or max_size, max_size)
    with ThreadPool(size) as thread_pool, threadpool_limits({"blas": 1, "openmp": size}):
        yield thread_pool


def compute_balanced_bounds(indptr: NDArray[np.int64], range_count: int) -> NDArray[np.int64]:
    """Return the bounds of `range_count` row ranges of about equal weight.

    `indptr` is the cumulative weight of the rows, starting at zero.
    """
    bounds = np.searchsorted(indptr, np.arange(range_count + 1) * indptr[-1] // range_count)
    bounds[-1] = len(indptr) - 1
    return np.asarray(bounds)


@intrinsic
def atomic_fetch_add(counter: AtomicCounter) -> Any:
    """Atomically increment `counter[0]` and return its previous value, a unique task index."""


@intrinsic
def atomic_load(counters: AtomicCounter, index: int) -> Any:
    """Return `counters[index]`. Prior writes of the thread that incremented it become visible."""


@intrinsic
def compare_and_increment(counters: AtomicCounter, index: int, expected: int) -> Any:
    """Atomically increment `counters[index]` if it equals `expected`. Return whether it did."""
