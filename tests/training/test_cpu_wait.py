"""CpuWaitTimer, against a temporary directory that substitutes for /proc/self/task."""

import shutil

import pytest

from mfbench.training import cpu_wait
from mfbench.training.cpu_wait import CpuWaitTimer


@pytest.fixture
def task_directory(tmp_path, monkeypatch):
    directory = tmp_path / "task"
    monkeypatch.setattr(cpu_wait, "Path", {"/proc/self/task": directory}.__getitem__)
    return directory


def write_schedstat(task_directory, thread_id, wait_seconds):
    """Write the kernel's three fields: run time (ns), run queue wait (ns) and time slice count."""
    thread_directory = task_directory / str(thread_id)
    thread_directory.mkdir(parents=True, exist_ok=True)
    (thread_directory / "schedstat").write_text(f"777000000000 {int(wait_seconds * 1e9)} 42\n")


def test_timer_returns_largest_per_thread_increase(task_directory):
    write_schedstat(task_directory, 1, wait_seconds=100)
    write_schedstat(task_directory, 2, wait_seconds=3)
    timer = CpuWaitTimer()
    assert timer.get_seconds() == 0
    write_schedstat(task_directory, 1, wait_seconds=101)
    write_schedstat(task_directory, 2, wait_seconds=5.5)
    assert timer.get_seconds() == 2.5


def test_timer_counts_full_wait_of_new_thread(task_directory):
    write_schedstat(task_directory, 1, wait_seconds=100)
    timer = CpuWaitTimer()
    write_schedstat(task_directory, 2, wait_seconds=4)
    assert timer.get_seconds() == 4


def test_timer_skips_exited_threads(task_directory):
    for thread_id in range(5):
        write_schedstat(task_directory, thread_id, wait_seconds=1)
    timer = CpuWaitTimer()
    shutil.rmtree(task_directory / "0")
    # These threads exit between the directory listing and the read.
    for thread_id in 1, 3, 4:
        (task_directory / str(thread_id) / "schedstat").unlink()
    write_schedstat(task_directory, 2, wait_seconds=1.25)
    assert timer.get_seconds() == 0.25


def test_timer_returns_none_without_procfs(task_directory):
    assert not task_directory.exists()
    assert CpuWaitTimer().get_seconds() is None
