"""Fault injection with real signals, processes and files: no data is lost, and a rerun succeeds."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from conftest import REPOSITORY_ROOT

import mfbench
from mfbench.datasets import cache
from mfbench.datasets.download import get_archive_path
from mfbench.utils.resources import count_available_threads

SMALL_DATASET = {"name": "small", "synthetic": {"users": 300, "items": 100, "ratings": 9000}}
LONG_RUNNING_METHOD = {"name": "bias", "label": "slow", "params": {"epochs": 10**6}}
OVERSIZED_GRID = {name: list(range(99)) for name in "abcdefgh"}
OUT_OF_MEMORY_PLUGIN = """
import os, signal, mfbench
class Killed(mfbench.Algorithm):
    def fit(self, train, context):
        os.kill(os.getpid(), signal.SIGKILL)  # As the kernel's OOM killer does.
"""

requires_two_cores = pytest.mark.skipif(
    count_available_threads() < 2, reason="local workers require at least two cores"
)


@contextmanager
def start_cli_process(*arguments, **popen_options):
    """Start `mfbench` in a new process group, and kill it on exit."""
    command = [sys.executable, "-m", "mfbench", *map(str, arguments)]
    pipe_options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, start_new_session=True, **pipe_options, **popen_options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run_cli_process(*arguments, **popen_options):
    """Run `mfbench`, assert that it prints no traceback, and return its exit code and stderr."""
    with start_cli_process(*arguments, **popen_options) as process:
        _, stderr = process.communicate(timeout=200)
    assert "Traceback" not in stderr
    return process.returncode, stderr


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def write_config(*algorithms, repeats=1):
    config = {"datasets": [SMALL_DATASET], "split": {"repeats": repeats}, "algorithms": algorithms}
    Path("c.yaml").write_text(json.dumps(config))
    return "c.yaml"


def list_temporary_files():
    return list(Path().rglob("*.part"))


def has_terminated(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=requires_two_cores)])
@pytest.mark.parametrize(
    ("signal_number", "expected_exit_code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)]
)
def test_interrupted_run_preserves_records_and_terminates_workers(
    signal_number, expected_exit_code, jobs
):
    config_path = write_config("global-mean", LONG_RUNNING_METHOD)
    with start_cli_process("run", config_path, "--jobs", jobs) as process:
        wait_until(lambda: mfbench.read_records("runs"))
        time.sleep(0.5)
        child_processes = psutil.Process(process.pid).children(recursive=True)
        if signal_number == signal.SIGINT:
            os.killpg(process.pid, signal_number)  # A terminal signals the whole process group.
        else:
            os.kill(process.pid, signal_number)
        _, stderr = process.communicate(timeout=60)
    wait_until(lambda: all(map(has_terminated, child_processes)))
    assert process.returncode == expected_exit_code
    assert "Traceback" not in stderr
    (saved_record,) = mfbench.read_records("runs")
    assert mfbench.run(write_config("global-mean", "bias"))[0] == saved_record


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_download_resumes_with_a_range_request(run_cli, signal_number):
    shutdown_event = threading.Event()
    range_headers = []

    class BlockingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            range_header = self.headers["Range"]
            range_headers.append(range_header)
            self.send_response(404 if range_header else 200)
            self.send_header("Content-Length", str(10**7))
            self.end_headers()
            if not range_header:
                self.wfile.write(bytes(1 << 16))
                shutdown_event.wait(120)

    with ThreadingHTTPServer(("127.0.0.1", 0), BlockingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/netflix.zip"
        with start_cli_process("download", "netflix", "--from", url) as process:
            wait_until(lambda: any(path.stat().st_size for path in Path().rglob("*.unfinished")))
            process.send_signal(signal_number)
            _, stderr = process.communicate(timeout=60)
            assert "Traceback" not in stderr
        run_cli("download", "netflix", "--from", url)
        shutdown_event.set()
        server.shutdown()
    assert not get_archive_path("netflix").exists()
    assert range_headers == [None, "bytes=65536-"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("delay_seconds", "signal_count"), [(0, 1), (0.25, 1), (0.75, 1), (1.45, 1), (2.35, 2)]
)
def test_sigint_prints_no_traceback_at_any_time(delay_seconds, signal_count):
    config_path = write_config(LONG_RUNNING_METHOD, repeats=2)
    with start_cli_process("run", config_path, "--jobs", 2) as process:
        # Wait for the interpreter to start.
        wait_until(lambda: psutil.Process(process.pid).cpu_times().user > 0.06)
        time.sleep(delay_seconds)
        for _ in range(signal_count):
            os.killpg(process.pid, signal.SIGINT)
            time.sleep(0.01)
        _, stderr = process.communicate(timeout=60)
    assert process.returncode in (130, -signal.SIGINT)
    assert "Traceback" not in stderr


def test_full_disk_preserves_existing_records_and_models(samples_directory):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    ratings_path = samples_directory / "u.data"
    (saved_record,) = mfbench.run(write_config("bias"))
    mfbench.fit(ratings_path, "global-mean", "model")
    for arguments, file_suffix in (
        (("run", "c.yaml", "--force"), ".json"),
        (("fit", ratings_path, "--algorithm", "bias", "--output", "model"), "model"),
    ):
        exit_code, stderr = run_cli_process(*arguments, preexec_fn=limit_file_size)
        assert exit_code == 2
        assert f"{file_suffix}: File too large" in stderr
    assert mfbench.read_records("runs") == [saved_record]
    assert list_temporary_files() == []
    assert mfbench.load_model("model").algorithm == "global-mean"


def test_load_succeeds_when_the_cache_cannot_be_written(monkeypatch):
    save_mock = Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
    monkeypatch.setattr(cache, "save_archive", save_mock)
    assert len(mfbench.load("synthetic-100k").ratings) == 100_000
    save_mock.assert_called()


def test_concurrent_runs_can_write_to_one_directory():
    tuned_method = {"name": "bias", "tune": {"trials": 3}}
    config_path = write_config("bias", "global-mean", tuned_method, repeats=8)
    with (
        start_cli_process("run", config_path) as first_process,
        start_cli_process("run", config_path) as second_process,
    ):
        outputs = [process.communicate(timeout=200) for process in (first_process, second_process)]
    assert first_process.returncode == 0, outputs
    assert second_process.returncode == 0, outputs
    assert list_temporary_files() == []
    expected = {record.key: record.rmse for record in mfbench.run(config_path, out="serial")}
    records = mfbench.read_records("runs")
    assert len(records) == len(expected) == 24
    assert {record.key: record.rmse for record in records} == expected


@pytest.mark.slow
@requires_two_cores
def test_killed_worker_fails_only_its_current_run(write_file):
    config_path = write_config("killed", "bias", "global-mean", repeats=2)
    plugin_path = write_file(OUT_OF_MEMORY_PLUGIN, "killed.py")
    exit_code, stderr = run_cli_process("run", config_path, "--jobs", 2, "--plugin", plugin_path)
    assert exit_code == 1
    assert stderr.count("lack of memory. Use fewer --jobs") == 2
    statuses = sorted(record.status for record in mfbench.read_records("runs"))
    assert statuses == ["failed"] * 2 + ["ok"] * 4


@pytest.mark.slow
def test_corrupt_kernel_cache_is_recompiled(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    environment.pop("NUMBA_CACHE_LOCATOR_CLASSES", None)  # It would override NUMBA_CACHE_DIR.
    assert run_cli_process("run", write_config("bias"), env=environment)[0] == 0
    cache_paths = list(tmp_path.glob("kernels/*/*.nb?"))
    assert len(cache_paths) > 1
    for path in cache_paths:
        path.write_bytes(path.read_bytes()[:40])
    assert run_cli_process("run", "c.yaml", "--force", env=environment)[0] == 0


@pytest.mark.slow
def test_run_and_report_succeed_with_read_only_installation_and_home(write_file, tmp_path):
    """Root ignores permissions, so a regular file occupies the path of each cache directory."""
    shutil.copytree(
        REPOSITORY_ROOT / "mfbench", "site/mfbench", ignore=shutil.ignore_patterns("__pycache__")
    )
    for init_path in list(Path("site").rglob("__init__.py")):
        init_path.with_name("__pycache__").touch()
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("XDG", "MFBENCH", "NUMBA"))
    }
    environment["HOME"] = str(write_file("", "home"))
    environment["PYTHONPATH"] = str(tmp_path / "site")
    assert run_cli_process("run", write_config("bias"), env=environment)[0] == 0
    assert run_cli_process("report", "--format", "html", env=environment)[0] == 0
    exit_code, stderr = run_cli_process(
        "download", "movielens-1m", "--from", "c.yaml", env=environment
    )
    assert exit_code == 2
    assert "Set MFBENCH_DATA" in stderr


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("big.yaml", "#" * (2 << 20), "is over 1,048,576 bytes"),
        ("deep.yaml", "a: " + "[" * 5000, "deep.yaml"),
        (
            "aliases.yaml",
            "a0: &a0 [1]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(15)),
            "100,000 values",
        ),
        (
            "grid.yaml",
            json.dumps(
                {"datasets": ["netflix"], "algorithms": [{"name": "pmf", "grid": OVERSIZED_GRID}]}
            ),
            "the limit is 10,000",
        ),
        ("line.csv", "1,7," + "4" * (40 << 20), "over 1,048,576 bytes"),
    ],
    ids=["size", "nesting", "aliases", "grid", "line"],
)
def test_oversized_input_is_rejected_within_a_memory_limit(write_file, file_name, content, message):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    path = write_file(content, file_name)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    exit_code, stderr = run_cli_process("run", path, preexec_fn=limit_memory, env=environment)
    assert exit_code == 2
    assert message in stderr
