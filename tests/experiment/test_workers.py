"""Local workers and a Dask cluster on loopback reproduce the results of a serial run."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from unittest.mock import patch

import pytest
from distributed import Client

import mfbench
from mfbench.experiment.execution import workers
from mfbench.experiment.execution.process_executor import IsolatedProcessExecutor

CONFIG = {
    "datasets": [
        {"path": "ratings.csv"},
        {"name": "planted", "planted": {"rows": 80, "rank": 2, "rate": 0.6, "noise": 0.1}},
    ],
    "split": {"repeats": 2},
    "algorithms": [
        "biased-mf",
        {"name": "bias", "tune": {"trials": 2}},
        {"name": "dfc", "params": {"base": {"name": "altmin-complete", "params": {"rank": 2}}}},
    ],
}
WORKER_TASK_COUNT = 8 + 4 * 4  # eight runs, and four blocks for each of the four DFC runs


@pytest.fixture
def serial_results(write_file):
    write_file("".join(f"{i % 53},{i % 47},{i * i % 5 + 1}\n" for i in range(1500)), "ratings.csv")
    return extract_results(mfbench.run(CONFIG, out="serial"))


def extract_results(records):
    assert {(record.status, record.message) for record in records} == {("ok", "")}
    return [
        (record.key, record.rmse, record.train_rmse, record.params, record.n_train)
        for record in records
    ]


def set_core_count(monkeypatch, core_count):
    """Fix the core count that sizes worker pools, so that a test does not depend on the host."""
    monkeypatch.setattr(workers, "count_available_threads", lambda: core_count)


class DaskCluster:
    """Scheduler and worker processes with a separate working directory and data directory."""

    def __init__(self, directory, exit_stack):
        self.directory = directory
        self._exit_stack = exit_stack
        options = "--host", "127.0.0.1", "--port", "0", "--no-dashboard"
        options += "--dashboard-address", "127.0.0.1:0", "--scheduler-file", "address.json"
        self.scheduler_process = self._start_process("scheduler", *options)
        self.client = exit_stack.enter_context(
            Client(scheduler_file=str(directory / "address.json"), timeout=60, set_as_default=False)
        )
        self.address = self.client.scheduler.address
        self.worker_processes = []

    def add_workers(self, worker_count):
        options = "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"
        options += "--dashboard-address", "127.0.0.1:0"
        expected_count = len(self.client.nthreads()) + worker_count
        for _ in range(worker_count):
            self.worker_processes.append(self._start_process("worker", self.address, *options))
        self.client.wait_for_workers(expected_count, timeout=60)

    def _start_process(self, *arguments):
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments],
            cwd=self.directory,
            env=os.environ | {"MFBENCH_DATA": str(self.directory / "data")},
            stderr=subprocess.DEVNULL,
        )
        self._exit_stack.enter_context(process)
        self._exit_stack.callback(process.kill)
        return process


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as exit_stack:
        dask_cluster = DaskCluster(tmp_path_factory.mktemp("cluster"), exit_stack)
        dask_cluster.add_workers(2)
        yield dask_cluster


def test_local_workers_execute_every_run_and_match_serial_results(
    serial_results, run_cli, write_file, monkeypatch
):
    set_core_count(monkeypatch, 2)
    write_file(json.dumps(CONFIG), "config.yaml")
    with patch.object(
        IsolatedProcessExecutor, "submit", autospec=True, side_effect=IsolatedProcessExecutor.submit
    ) as submit_spy:
        assert run_cli("run", "config.yaml", "--jobs", 64).exit_code == 0
    assert submit_spy.call_count == WORKER_TASK_COUNT
    records = mfbench.read_records("runs")
    assert sorted(extract_results(records), key=str) == sorted(serial_results, key=str)
    assert {record.threads for record in records if record.algorithm != "dfc"} == {1}


@pytest.mark.parametrize(
    ("jobs", "threads", "expected_worker_count", "expected_threads"),
    [(2, None, 2, 4), (3, None, 3, 2), (2, 3, 2, 3), (2, 64, 2, 4), (64, None, 8, 1)],
)
def test_worker_pool_limits_workers_times_threads_to_core_count(
    monkeypatch, jobs, threads, expected_worker_count, expected_threads
):
    set_core_count(monkeypatch, 8)
    with workers.open_worker_pool(jobs, None, threads) as worker_pool:
        assert len(worker_pool.executor._workers) == expected_worker_count
        assert worker_pool.threads_per_task == expected_threads


def test_worker_pool_is_none_on_single_core(monkeypatch):
    set_core_count(monkeypatch, 1)
    with workers.open_worker_pool(64, None, None) as worker_pool:
        assert worker_pool is None


def test_crashed_local_worker_fails_its_runs_and_rerun_succeeds(serial_results, monkeypatch):
    set_core_count(monkeypatch, 2)
    with patch.object(
        workers.WorkerPool, "submit", lambda self, *_: self.executor.submit(os._exit, 1)
    ):
        assert {record.status for record in mfbench.run(CONFIG, jobs=2)} == {"failed"}
    assert extract_results(mfbench.run(CONFIG)) == serial_results


def test_cluster_matches_serial_results_and_receives_each_dataset_once(serial_results, cluster):
    initial_task_count = len(cluster.client.get_task_stream())
    assert extract_results(mfbench.run(CONFIG, scheduler=cluster.address)) == serial_results
    task_keys = [str(task["key"]) for task in cluster.client.get_task_stream()[initial_task_count:]]
    assert sum(key.startswith("loads") for key in task_keys) == 2
    assert len(task_keys) == 2 + WORKER_TASK_COUNT
    assert not list(cluster.directory.rglob("trials"))


@pytest.mark.slow
@pytest.mark.parametrize("task_type", ["runs", "blocks"])
def test_cluster_recomputes_tasks_of_killed_worker(cluster, task_type):
    slow_entry = {"name": "gradient-descent", "params": {"rank": 3, "step": 0.001, "epochs": 500}}
    dfc_entry = {"name": "dfc", "params": {"base": slow_entry}}
    config = {
        "datasets": [{"planted": {"rows": 200, "rank": 3, "rate": 0.5}}],
        "split": {"repeats": 6 if task_type == "runs" else 1},
        "algorithms": [slow_entry if task_type == "runs" else dfc_entry],
    }
    cluster.add_workers(2 - len(cluster.client.nthreads()))
    pids_by_address = cluster.client.run(os.getpid)
    processes_by_pid = {process.pid: process for process in cluster.worker_processes}
    killed_pids = []
    run_finished = threading.Event()

    def kill_busy_worker():
        while not run_finished.is_set():
            for address, task_keys in cluster.client.processing().items():
                if "_run_task" in str(task_keys):
                    time.sleep(0.05)
                    processes_by_pid[pids_by_address[address]].kill()
                    killed_pids.append(pids_by_address[address])
                    return

    kill_thread = threading.Thread(target=kill_busy_worker)
    kill_thread.start()
    try:
        records = mfbench.run(config, scheduler=cluster.address)
    finally:
        run_finished.set()
        kill_thread.join()
    assert len(killed_pids) == 1
    assert len(cluster.client.nthreads()) == 1
    assert extract_results(records) == extract_results(mfbench.run(config, out="serial"))


def test_worker_with_different_source_fails_run(cluster, monkeypatch):
    monkeypatch.setattr(workers, "compute_source_digest", lambda: "edited")
    config = {"datasets": CONFIG["datasets"][1:], "algorithms": ["bias"], "split": {"repeats": 1}}
    (record,) = mfbench.run(config, scheduler=cluster.address)
    assert record.status == "failed"
    assert "different version of mfbench" in record.message
    assert "failed" in mfbench.render([record])


def test_unreachable_scheduler_is_input_error(run_cli, monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved_socket.getsockname()[1]}"
        result = run_cli("run", "quickstart", "--scheduler", address)
        conflict_result = run_cli("run", "quickstart", "--scheduler", address, "--jobs", 2)
    assert result.exit_code == 2
    assert "Cannot connect to a Dask scheduler" in result.stderr
    assert conflict_result.exit_code == 2
    assert "Omit --jobs" in conflict_result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("killed_role", "message"),
    [("scheduler", "scheduler at .* is unreachable"), ("worker", "every worker")],
)
def test_lost_cluster_raises_input_error_and_keeps_completed_runs(
    tmp_path, monkeypatch, capfd, killed_role, message
):
    monkeypatch.setattr(workers, "NO_WORKERS_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(workers, "CONNECT_TIMEOUT_SECONDS", 3)
    slow_entry = {"name": "bias", "params": {"epochs": 10**6}}
    dataset = {"name": "small", "synthetic": {"users": 300, "items": 100, "ratings": 9000}}
    config = {
        "datasets": [dataset],
        "split": {"repeats": 1},
        "algorithms": ["global-mean", slow_entry],
    }

    def kill_after_first_record(process):
        while not mfbench.read_records("runs"):
            time.sleep(0.05)
        process.kill()

    with ExitStack() as exit_stack:
        cluster = DaskCluster(tmp_path, exit_stack)
        cluster.add_workers(1)
        cluster.client.close()
        processes = {"scheduler": cluster.scheduler_process, "worker": cluster.worker_processes[0]}
        threading.Thread(
            target=kill_after_first_record, args=[processes[killed_role]], daemon=True
        ).start()
        with pytest.raises(mfbench.InputError, match=message):
            mfbench.run(config, scheduler=cluster.address)
    (record,) = mfbench.read_records("runs")
    assert (record.algorithm, record.status) == ("global-mean", "ok")
    assert "Traceback" not in capfd.readouterr().err


def test_local_worker_is_not_restarted_after_memory_growth():
    def allocate_memory(byte_count):
        vars(sys).setdefault("retained_buffers", []).append(b"x" * byte_count)
        if byte_count:
            time.sleep(1.1)  # loky checks memory use once per second
        return os.getpid()

    executor = IsolatedProcessExecutor(1)
    pids = {
        executor.submit(allocate_memory, byte_count).result() for byte_count in (0, 350 << 20, 0)
    }
    executor.shutdown()
    assert len(pids) == 1
