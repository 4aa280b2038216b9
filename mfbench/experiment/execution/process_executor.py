"""An executor of local worker processes in which a killed worker fails only its own task."""

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from queue import LifoQueue
from typing import Any

import loky  # unlike multiprocessing, it neither forks nor runs the caller's script again
import psutil

from mfbench.utils.console import get_log_level, set_log_level


class IsolatedProcessExecutor(Executor):
    """Runs each worker in a separate process pool, because one killed process breaks its pool."""

    def __init__(self, worker_count: int) -> None:
        # Starting a resource tracker unblocks SIGINT in the calling thread, so start the trackers
        # here instead of in `_run_on_idle_worker`.
        if os.name == "posix":
            for package in "multiprocessing", "loky.backend":
                import_module(f"{package}.resource_tracker").ensure_running()
        self._dispatch_threads = ThreadPoolExecutor(worker_count)
        self._idle_worker_indices = LifoQueue[int]()
        self._workers = [_create_worker() for _ in range(worker_count)]
        for worker_index in range(worker_count):
            self._idle_worker_indices.put(worker_index)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        return self._dispatch_threads.submit(self._run_on_idle_worker, function, arguments)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._dispatch_threads.shutdown(wait=not cancel_futures, cancel_futures=cancel_futures)
        for worker in self._workers:
            worker.shutdown(kill_workers=cancel_futures)

    def _run_on_idle_worker(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        # A new worker inherits the signal mask, so SIGINT cannot interrupt its startup.
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        worker_index = self._idle_worker_indices.get()
        try:
            return self._workers[worker_index].submit(function, *arguments).result()
        except BrokenExecutor as error:
            self._workers[worker_index] = _create_worker()
            raise MemoryError("its worker was killed, most likely for lack of memory") from error
        finally:
            self._idle_worker_indices.put(worker_index)


def _create_worker() -> Any:
    # Disable loky's leak detection, which would restart a worker that caches a large dataset.
    environment = {"TQDM_DISABLE": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
    return loky.ProcessPoolExecutor(
        1, initializer=_initialize_worker, initargs=[os.getpid(), get_log_level()], env=environment
    )


def _initialize_worker(parent_pid: int, log_level: int) -> None:
    _monitor_parent(parent_pid)
    set_log_level(log_level)


def _monitor_parent(parent_pid: int) -> None:
    """Ignore SIGINT, which the parent handles, and exit when the parent exits or is killed."""

    def exit_with_parent() -> None:
        # Poll the process, because on Windows `os.getppid` does not change for an orphan.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
