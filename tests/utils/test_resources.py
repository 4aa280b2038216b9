"""Core and memory limits, from substitute cgroup files and Slurm variables."""

import os
from types import SimpleNamespace

import pytest

from mfbench.utils import resources
from mfbench.utils.errors import InputError, check_memory

GIB = 2**30


@pytest.fixture(autouse=True)
def _simulate_large_host(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=500 * GIB))
    monkeypatch.setattr(resources, "_PROC_DIRECTORY", tmp_path / "proc")
    for name in list(os.environ):
        if name.startswith(("SLURM_", "NUMBA_NUM_THREADS")):
            monkeypatch.delenv(name)


@pytest.fixture
def mount_cgroup(write_file, tmp_path):
    def mount(version, files, mount_root="/"):
        filesystem = "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,cpu,memory"
        write_file("0::/job/step" if version == 2 else "4:cpu,memory:/job/step", "proc/cgroup")
        write_file(f"3 2 0:9 {mount_root} {tmp_path}/cgroup rw - {filesystem}", "proc/mountinfo")
        for name, content in files.items():
            write_file(f"{content}\n", f"cgroup/{name}")

    return mount


def test_host_values_apply_without_cgroups():
    assert resources.count_available_threads() == 64
    assert resources.get_available_memory() == 500 * GIB


@pytest.mark.parametrize(
    ("version", "files", "expected_count"),
    [
        (2, {"job/step/cpu.max": "max 100000"}, 64),
        (2, {"job/step/cpu.max": "800000 100000", "job/cpu.max": "250000 100000"}, 3),
        (2, {"cpu.max": "10000 100000"}, 1),
        (1, {"job/cpu.cfs_quota_us": -1, "job/cpu.cfs_period_us": 100000}, 64),
        (1, {"job/cpu.cfs_quota_us": 400000, "job/cpu.cfs_period_us": 100000}, 4),
    ],
)
def test_thread_count_follows_smallest_cgroup_quota(mount_cgroup, version, files, expected_count):
    mount_cgroup(version, files)
    assert resources.count_available_threads() == expected_count


def test_container_mount_of_own_cgroup_is_found(mount_cgroup):
    mount_cgroup(1, {"memory.limit_in_bytes": GIB}, mount_root="/job/step")
    assert resources.get_available_memory() == GIB


V2_MEMORY_FILES = {
    "job/step/memory.max": "max",
    "job/memory.max": 4 * GIB,
    "job/memory.current": 3 * GIB,
    "job/memory.stat": f"anon {GIB}\nactive_file {GIB}\ninactive_file {GIB}",
}
V1_MEMORY_FILES = {
    "job/step/memory.limit_in_bytes": 2**63 - 4096,
    "job/memory.limit_in_bytes": 4 * GIB,
    "job/memory.usage_in_bytes": 3 * GIB,
    "job/memory.stat": f"inactive_file 5\ntotal_active_file {GIB}\ntotal_inactive_file {GIB}",
}


@pytest.mark.parametrize(("version", "files"), [(2, V2_MEMORY_FILES), (1, V1_MEMORY_FILES)])
def test_memory_check_follows_cgroup_limit_and_ignores_page_cache(mount_cgroup, version, files):
    mount_cgroup(version, files)
    check_memory("The matrix", 3 * GIB)
    with pytest.raises(InputError, match=r"3\.0 GiB is free"):
        check_memory("The matrix", 3 * GIB + 1)


@pytest.mark.parametrize(
    ("variables", "expected_count", "expected_gib"),
    [
        ({"CPUS_PER_TASK": 4, "CPUS_ON_NODE": 8, "MEM_PER_NODE": 10240}, 4, 9),
        ({"CPUS_ON_NODE": 8, "MEM_PER_CPU": 2048}, 8, 15),
        ({"MEM_PER_NODE": 0}, 64, 500),
    ],
)
def test_slurm_allocation_limits_threads_and_memory(
    monkeypatch, variables, expected_count, expected_gib
):
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=GIB))
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert resources.count_available_threads() == expected_count
    assert resources.get_available_memory() == expected_gib * GIB
