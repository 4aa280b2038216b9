"""The stopwatch that measures fit times."""

import time
from types import SimpleNamespace

from numba.core import event

from mfbench.kernels.jit import Stopwatch


def test_stopwatch_excludes_compilation_and_pauses(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.seconds)
    monkeypatch.setattr(event, "timer", lambda: clock.seconds)
    with Stopwatch() as stopwatch:
        clock.seconds += 1
        with event.trigger_event("numba:compiler_lock"):
            clock.seconds += 20
        with stopwatch.pause():
            clock.seconds += 300
            with event.trigger_event("numba:compiler_lock"):
                clock.seconds += 4000
        assert stopwatch.get_elapsed_seconds() == 1
