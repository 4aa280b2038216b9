"""Measurement of the wall-clock time and peak memory of a Python subprocess."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ONE_SPLIT_CONFIG = str(Path(__file__).resolve().with_name("one-split.yaml"))


class ResourceUsage(NamedTuple):
    seconds: float
    peak_memory_gib: float

    def format_columns(self) -> list[str]:
        return [f"{self.seconds:.2f} s", f"{self.peak_memory_gib:.2f} GiB"]


def run_python(*arguments: object, data_directory: Path, **variables: str) -> ResourceUsage:
    """Run Python with MFBENCH_DATA set to `data_directory` and the environment `variables`."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | variables | {"MFBENCH_DATA": str(data_directory)}
    start_time = time.perf_counter()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        error_output = process.stderr.read()
        _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        raise RuntimeError(error_output.decode())
    return ResourceUsage(time.perf_counter() - start_time, usage.ru_maxrss / 2**20)
