"""Measure how long a fit waited for a core that other work was using."""

from contextlib import suppress
from pathlib import Path


class CpuWaitTimer:
    """The longest time that any thread of this process has spent in a run queue since creation."""

    def __init__(self) -> None:
        self._initial_waits = _read_wait_seconds_by_thread()

    def get_seconds(self) -> float | None:
        """Return the wait, or None on a system other than Linux, which does not report it."""
        waits = _read_wait_seconds_by_thread()
        increments = (wait - self._initial_waits.get(thread, 0) for thread, wait in waits.items())
        return max(increments, default=None)


def _read_wait_seconds_by_thread() -> dict[str, float]:
    waits = {}
    with suppress(OSError):
        for thread_directory in Path("/proc/self/task").iterdir():
            with suppress(OSError):  # the thread has exited
                nanoseconds = (thread_directory / "schedstat").read_text().split()[1]
                waits[thread_directory.name] = int(nanoseconds) / 1e9
    return waits
