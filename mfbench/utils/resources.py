"""The cores and memory that this process may use, under cgroup (v1 and v2) and Slurm limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_PROC_DIRECTORY = Path("/proc/self")
# For cgroup v2 and v1: the limit file, the usage file, and the prefix of the keys in memory.stat
# that include descendant cgroups.
_MEMORY_INTERFACES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def count_available_threads() -> int:
    """Return the minimum of the CPU affinity, cgroup quota, Slurm cores and NUMBA_NUM_THREADS."""
    if hasattr(os, "sched_getaffinity"):
        core_count = len(os.sched_getaffinity(0))
    else:
        core_count = os.cpu_count() or 1
    limits = (
        core_count,
        _get_slurm_core_count(),
        _get_environment_limit("NUMBA_NUM_THREADS"),
        *_iter_cgroup_cpu_quotas(),
    )
    return min(limit for limit in limits if limit)


def get_available_memory() -> int:
    """Return the bytes that can be allocated within the host's, cgroups' and Slurm's limits."""
    import psutil

    available_bytes = [psutil.virtual_memory().available, *_iter_cgroup_available_memory()]
    if slurm_limit := _get_slurm_memory_limit():
        available_bytes.append(slurm_limit - psutil.Process().memory_info().rss)
    return max(0, int(min(available_bytes)))


def _get_environment_limit(name: str) -> int:
    """Return the integer value of the environment variable `name`, or 0 for no limit."""
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def _get_slurm_core_count() -> int:
    cores_per_task = _get_environment_limit("SLURM_CPUS_PER_TASK")
    return cores_per_task or _get_environment_limit("SLURM_CPUS_ON_NODE")


def _get_slurm_memory_limit() -> int:
    """Return the bytes that Slurm allocated on this node, or 0 for no limit."""
    core_count = _get_environment_limit("SLURM_CPUS_ON_NODE") or _get_slurm_core_count()
    mebibytes_per_node = _get_environment_limit("SLURM_MEM_PER_NODE")
    mebibytes_per_core = _get_environment_limit("SLURM_MEM_PER_CPU")
    return (mebibytes_per_node or mebibytes_per_core * core_count) << 20


def _iter_cgroup_cpu_quotas() -> Iterator[int]:
    """Yield each CPU quota that applies to this process, rounded up to whole cores."""
    for directory in _find_cgroup_directories(_PROC_DIRECTORY, "cpu"):
        fields = _read_text(directory / "cpu.max").split() or [
            _read_text(directory / "cpu.cfs_quota_us"),
            _read_text(directory / "cpu.cfs_period_us"),
        ]
        if all(field.isdecimal() for field in fields):  # no quota is "max" in v2 and -1 in v1
            quota, period = map(int, fields)
            yield math.ceil(quota / period)


def _iter_cgroup_available_memory() -> Iterator[int]:
    """Yield the bytes that remain under each memory limit that applies to this process."""
    for directory in _find_cgroup_directories(_PROC_DIRECTORY, "memory"):
        for limit_name, usage_name, key_prefix in _MEMORY_INTERFACES:
            limit = _read_text(directory / limit_name)
            if not limit.isdecimal():
                continue
            used_bytes = int(_read_text(directory / usage_name) or 0)
            # The usage includes the page cache, which the kernel reclaims on demand.
            for line in _read_text(directory / "memory.stat").splitlines():
                key, _, value = line.partition(" ")
                if key in (f"{key_prefix}active_file", f"{key_prefix}inactive_file"):
                    used_bytes -= int(value)
            yield int(limit) - max(used_bytes, 0)


@cache
def _find_cgroup_directories(proc_directory: Path, controller: str) -> list[Path]:
    """Return the directories of this process's cgroup and its ancestors, whose limits all apply."""
    cgroup_paths = {}
    for line in _read_text(proc_directory / "cgroup").splitlines():
        _, controllers, cgroup_path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroup_paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(cgroup_path)
    directories = []
    for line in _read_text(proc_directory / "mountinfo").splitlines():
        fields = line.split(" ")
        mount_root, mount_point = fields[3:5]
        filesystem, _, options = fields[-3:]
        if filesystem not in cgroup_paths:
            continue
        if filesystem == "cgroup" and controller not in options.split(","):
            continue
        with suppress(ValueError):  # this mount shows another part of the hierarchy
            relative_path = cgroup_paths[filesystem].relative_to(mount_root)
            for path in (relative_path, *relative_path.parents):
                directories.append(Path(mount_point, path))
    return directories


def _read_text(path: Path) -> str:
    """Return the stripped contents of `path`, or "" if it cannot be read."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
