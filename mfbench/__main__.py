"""The entry point, which ensures that Ctrl-C never prints a traceback."""

import gc
import os
import signal
import sys
from typing import Any


def main() -> None:
    """Run the command line with a SIGINT handler installed."""
    # Before and after the command there is no state to clean up, so SIGINT can end the process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.set_threshold(50_000)  # Imports and compilation allocate many objects, but little garbage.
    from mfbench import cli

    def handle_interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        cli.interrupt_event.set()
        raise KeyboardInterrupt

    def handle_unraisable(hook_args: Any) -> None:
        """Exit on a `KeyboardInterrupt` that cannot propagate, as from a compiler callback."""
        if cli.interrupt_event.is_set():
            print(cli.INTERRUPTED_MESSAGE, file=sys.stderr, flush=True)
            os._exit(130)
        sys.__unraisablehook__(hook_args)

    sys.unraisablehook = handle_unraisable
    try:
        signal.signal(signal.SIGINT, handle_interrupt)
        cli.main(prog_name="mfbench")
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        gc.freeze()  # Otherwise interpreter shutdown traverses every object several times.


if __name__ == "__main__":
    main()
