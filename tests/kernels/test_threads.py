"""Error propagation in the thread pool."""

import threading

import pytest

from mfbench.kernels.threads import ThreadPool


def test_thread_pool_propagates_worker_exception_to_caller():
    barrier = threading.Barrier(2, timeout=30)
    calling_thread = threading.current_thread()

    def raise_on_worker():
        barrier.wait()
        if threading.current_thread() is not calling_thread:
            raise KeyError("worker failed")

    with ThreadPool(2) as thread_pool, pytest.raises(KeyError, match="worker failed"):
        thread_pool.run_on_all_threads(raise_on_worker)
