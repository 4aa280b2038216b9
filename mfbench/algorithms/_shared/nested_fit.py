"""The fit of one algorithm inside another fit, such as a blend's member or a pilot model."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mfbench.algorithms.base import Algorithm, FitContext, Progress
from mfbench.utils.console import ProgressLogger

# The values that disable the preprocessing which the outer algorithm has already applied.
_AUXILIARY_PARAMS = {"backoff": 0.0, "cap_outliers": False, "features": False}


def fit_nested(algorithm: Algorithm, train: Any, context: FitContext, stage: str = "") -> Any:
    """Resolve and fit `algorithm` with the `context` of the outer fit, and return its model.

    Its epochs are displayed as `stage`, by default its name. They are reported without a model,
    so they enter neither the outer fit's trace nor its early stopping.
    """

    def report_progress(progress: Progress) -> None:
        stages = filter(None, [stage or algorithm.get_name(), progress.stage])
        context.report(replace(progress, model=None, stage=", ".join(stages)))

    task = algorithm.get_training_task(context.task)
    resolved_algorithm, train = algorithm.prepare_fit(task, train)
    query_pairs = context.query_pairs if "pairs" in resolved_algorithm.flags() else None
    nested_context = replace(context, report=report_progress, query_pairs=query_pairs, task=task)
    return resolved_algorithm.fit(train, nested_context)


def fit_auxiliary(algorithm: Algorithm, train: Any, context: FitContext, stage: str = "") -> Any:
    """Fit a baseline or an initialization: `fit_nested` on `train` as it is, with no findings."""
    fields = type(algorithm).model_fields
    params = {name: value for name, value in _AUXILIARY_PARAMS.items() if name in fields}
    auxiliary_context = context.make_nested_context()
    return fit_nested(algorithm.model_copy(update=params), train, auxiliary_context, stage)


def make_progress_callback(label: str) -> Callable[[Progress], None]:
    """Return a `FitContext.report` that logs a nested fit which has no access to an outer one."""
    progress_logger = ProgressLogger(label)
    start_time = time.monotonic()

    def log_progress(progress: Progress) -> None:
        elapsed_seconds = time.monotonic() - start_time
        progress_logger.update(elapsed_seconds, progress.epoch, progress.epochs, progress.stage)

    return log_progress
