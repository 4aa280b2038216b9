"""Progress bars and log messages. Both go to standard error; standard output is for results.

Messages go through the `logging` logger "mfbench". Set its level to silence them, or replace its
`handlers` to redirect them. Configuration that precedes the import of this module is preserved.
"""

import logging
import os
import sys
from typing import Any

from tqdm import tqdm

_FIRST_ESTIMATE_SECONDS = 5
_LOG_INTERVAL_SECONDS = 60


class _TqdmHandler(logging.Handler):
    """Write each message to the current `sys.stderr` without corrupting active progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


def _configure_logger() -> logging.Logger:
    logger = logging.getLogger("mfbench")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if not logger.handlers:
        logger.addHandler(_TqdmHandler())
        logger.propagate = False  # a handler on the root logger would print each message again
    return logger


_logger = _configure_logger()


def get_log_level() -> int:
    """Return the lowest level that is logged, taking `logging.disable` into account."""
    return max(_logger.getEffectiveLevel(), _logger.manager.disable + 1)


def set_log_level(level: int) -> None:
    _logger.setLevel(level)


def log_info(message: str) -> None:
    _logger.info(message, stacklevel=2)


def log_warning(message: str) -> None:
    _logger.warning(message, stacklevel=2)


def make_progress_bar(description: str, **options: Any) -> "tqdm[Any]":
    """Return a progress bar that is shown only on a terminal and is cleared when it closes."""
    disable = True if os.environ.get("TQDM_DISABLE") else None  # None: disable unless a terminal
    return tqdm(desc=description, disable=disable, leave=False, dynamic_ncols=True, **options)


class ProgressLogger:
    """Log the epoch and the estimated remaining time of a long fit, where no progress bar shows.

    The first estimate comes after a few seconds if over a minute remains, and later ones once a
    minute, also across a series of short nested fits. Each uses the rate since the previous one,
    so that it follows a change of load.
    """

    def __init__(self, label: str) -> None:
        self._label = label
        self._has_logged = False
        self._silent_since: float | None = None
        self._references: dict[str, tuple[float, int]] = {}
        """By stage, the time and the epoch from which its rate is measured."""

    def update(self, elapsed_seconds: float, epoch: int, epoch_count: int, stage: str = "") -> None:
        """Record a finished epoch of the fit, or of the nested fit named `stage`.

        The first epoch of each includes its set-up, so it only starts the clock.
        """
        if self._silent_since is None:
            self._silent_since = elapsed_seconds
        if stage not in self._references or epoch <= self._references[stage][1]:
            self._references[stage] = elapsed_seconds, epoch
        reference_seconds, reference_epoch = self._references[stage]
        if not reference_epoch < epoch < epoch_count:
            return
        interval = elapsed_seconds - reference_seconds
        remaining_seconds = interval / (epoch - reference_epoch) * (epoch_count - epoch)
        is_first_estimate_due = (
            not self._has_logged
            and interval >= _FIRST_ESTIMATE_SECONDS
            and remaining_seconds >= _LOG_INTERVAL_SECONDS
        )
        is_overdue = elapsed_seconds - self._silent_since >= _LOG_INTERVAL_SECONDS
        if not (is_first_estimate_due or is_overdue):
            return
        title = f"{self._label} ({stage})" if stage else self._label
        minutes = max(remaining_seconds / 60, 1)
        log_info(f"{title}: epoch {epoch} of {epoch_count}, about {minutes:,.0f} min left.")
        self._has_logged = True
        self._silent_since = elapsed_seconds
        self._references[stage] = elapsed_seconds, epoch
