"""Worker pools: local processes, or a Dask cluster."""

import itertools
import logging
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import gettempdir
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from mfbench.algorithms.plugins import plugin_files
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.archive import open_archive, save_archive
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError, describe_missing_extra
from mfbench.utils.files import open_temporary_directory
from mfbench.utils.hashing import compute_source_digest
from mfbench.utils.resources import count_available_threads

CONNECT_TIMEOUT_SECONDS = 10
NO_WORKERS_TIMEOUT_SECONDS = 60  # time allowed for a cluster to replace its last worker
POLL_INTERVAL_SECONDS = 1


@dataclass(frozen=True)
class WorkerPool:
    """A common interface to local worker processes and Dask workers."""

    executor: Executor
    broadcast_value: Callable[[Any], Any]
    """Returns a handle for a large argument, so that each worker receives the value only once."""
    threads_per_task: int
    has_shared_filesystem: bool
    check_health: Callable[[], None] = lambda: None
    """Raises InputError if the pool can no longer return results."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Call `function(*arguments, thread_pool)` on a worker."""
        self.check_health()
        return self.executor.submit(
            _run_task,
            compute_source_digest(),
            self.threads_per_task,
            [*plugin_files.values()],
            function,
            *arguments,
        )

    def map_tasks(
        self, function: Callable[[Any, ThreadPool], Any], tasks: Iterable[Any]
    ) -> Iterator[Any]:
        """Yield `function(task, thread_pool)` for each task, in order, computed on the workers."""
        futures = deque(self.submit(function, task) for task in tasks)
        try:
            while futures:
                while not wait([futures[0]], POLL_INTERVAL_SECONDS).done:
                    self.check_health()
                yield futures.popleft().result()
        finally:
            for future in futures:
                future.cancel()


@contextmanager
def open_worker_pool(
    jobs: int, scheduler: str | None, threads: int | None
) -> Iterator[WorkerPool | None]:
    """Yield a Dask pool, a pool of up to `jobs` processes, or None for serial execution.

    In a local pool, workers times threads never exceeds the number of available cores.
    """
    core_count = count_available_threads()
    worker_count = min(jobs, core_count)
    if scheduler:
        with _open_dask_pool(scheduler, threads or 1) as worker_pool:
            yield worker_pool
    elif worker_count > 1:
        threads_per_task = min(threads or core_count, core_count // worker_count)
        with _open_process_pool(worker_count, threads_per_task) as worker_pool:
            yield worker_pool
    else:
        yield None


@contextmanager
def _open_process_pool(worker_count: int, threads_per_task: int) -> Iterator[WorkerPool]:
    from mfbench.experiment.execution.process_executor import IsolatedProcessExecutor

    with open_temporary_directory(Path(gettempdir())) as temporary_directory:
        file_indices = itertools.count()

        def broadcast_value(value: Any) -> _SharedValue:
            return _SharedValue.save(value, temporary_directory / f"{next(file_indices)}.npz")

        executor = IsolatedProcessExecutor(worker_count)
        try:
            yield WorkerPool(
                executor, broadcast_value, threads_per_task, has_shared_filesystem=True
            )
        except BaseException:
            executor.shutdown(cancel_futures=True)
            raise
        executor.shutdown()


@contextmanager
def _open_dask_pool(address: str, threads_per_task: int) -> Iterator[WorkerPool]:
    if message := describe_missing_extra("distributed", "dask"):
        raise InputError(f"--scheduler: {message}")
    from distributed import Client

    # Dask logs a traceback for each lost connection.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (TimeoutError, OSError, ValueError) as error:
        hint = "Start one with `dask scheduler`, or correct the address."
        raise InputError(f"Cannot connect to a Dask scheduler at {address}. {hint}") from error
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        if not client.nthreads():
            log_info(f"{address} has no workers yet. Waiting for `dask worker {address}`.")

        monitor = _ClusterMonitor(client, address)

        def broadcast_value(value: Any) -> Any:
            monitor.check_health()
            # Scattered data is lost with its worker, whereas the scheduler can recompute a task.
            return client.submit(pickle.loads, pickle.dumps(value, protocol=5), pure=False)

        yield WorkerPool(
            client.get_executor(pure=False),
            broadcast_value,
            threads_per_task,
            has_shared_filesystem=False,
            check_health=monitor.check_health,
        )


@dataclass
class _ClusterMonitor:
    """Detects the loss of a Dask cluster's scheduler or of all its workers."""

    client: Any
    address: str
    _worker_last_seen_at: float | None = None
    """The monotonic time at which the cluster last had a worker."""

    def check_health(self) -> None:
        hint = "Completed runs are saved: restart the cluster, and run the same command again."
        try:
            if self.client.status != "running":
                raise ConnectionError
            has_workers = bool(self.client.nthreads())
        except (OSError, RuntimeError, TimeoutError):
            message = f"The Dask scheduler at {self.address} is unreachable. {hint}"
            raise InputError(message) from None
        if has_workers:
            self._worker_last_seen_at = time.monotonic()
        elif (
            self._worker_last_seen_at
            and time.monotonic() > self._worker_last_seen_at + NO_WORKERS_TIMEOUT_SECONDS
        ):
            raise InputError(f"The Dask cluster at {self.address} has lost every worker. {hint}")


@dataclass(frozen=True)
class _SharedValue:
    """A handle for a pickled value whose arrays all local workers memory-map from one file."""

    path: Path

    @classmethod
    def save(cls, value: Any, path: Path) -> Self:
        buffers: list[Any] = []
        pickled_bytes = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        raw_buffers = [pickled_bytes, *(buffer.raw() for buffer in buffers)]
        arrays = [np.frombuffer(buffer, np.uint8) for buffer in raw_buffers]
        save_archive(path, {}, arrays, durable=False)
        return cls(path)


@lru_cache(1)
def _load_shared_value(handle: _SharedValue) -> Any:
    with open_archive(handle.path) as archive:
        pickled_bytes, *buffers = archive.load_value(map_file=True)
    return pickle.loads(pickled_bytes, buffers=buffers)


def _run_task(
    source_digest: str, threads: int, plugins: object, function: Callable[..., Any], *arguments: Any
) -> Any:
    """Call `function` on a worker whose mfbench source must match `source_digest`.

    Unpickling `plugins` registers them, so they precede the `arguments` that refer to them.
    """
    if source_digest != compute_source_digest():
        raise RuntimeError(
            "a worker has a different version of mfbench. Install the same one and restart it"
        )
    threads = min(threads, count_available_threads())
    # The limits are never restored, because concurrent tasks may share this process.
    threadpool_limits({"blas": 1, "openmp": threads})
    with ThreadPool(threads) as thread_pool:
        resolved_arguments = [
            _load_shared_value(argument) if isinstance(argument, _SharedValue) else argument
            for argument in arguments
        ]
        return function(*resolved_arguments, thread_pool)
