"""The hardware, library versions and memory use that a record reports."""

import platform
import re
from contextlib import suppress
from pathlib import Path

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name

from mfbench import __version__


def get_environment() -> dict[str, str]:
    return {
        "cpu": f"{platform.machine()} {numba.config.CPU_NAME or get_host_cpu_name()}",
        "cores": str(numba.config.NUMBA_DEFAULT_NUM_THREADS),
        "system": platform.system(),
        "python": platform.python_version(),
        "mfbench": __version__,
        "numba": numba.__version__,
        "numpy": np.__version__,
    }


def reset_peak_memory() -> None:
    """Reset the peak resident set size of this process. It has no effect outside Linux."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def get_peak_memory_mib() -> int | None:
    """Return the process's peak resident set size since the last reset, or None outside Linux."""
    with suppress(OSError):
        if match := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(match[1]) // 1024
    return None
