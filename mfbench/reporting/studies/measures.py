"""The measures that studies plot and check, each computed from one record."""

import math
from collections.abc import Callable
from itertools import pairwise
from statistics import correlation, linear_regression
from typing import NamedTuple

from mfbench.experiment.records import Record
from mfbench.reporting.grid import get_primary_metric

_ROUNDOFF_TOLERANCE = 1e-10  # Changes in an error below this value are round-off noise.
_MIN_REGRESSION_POINTS = 3

TIME_MEASURES = ("fit_seconds", "parallel_seconds", "seconds_to_success")


class StudyMeasure(NamedTuple):
    """The display title of a measure, and the function that computes it."""

    title: str
    """Empty if the title is that of the runs' primary metric."""
    compute_value: Callable[[Record, float], float | None]
    """Takes a record, and the relative error below which a run counts as a success."""


def compute_measure(name: str, record: Record, success_threshold: float) -> float | None:
    """Return the measure `name` of `record`, or None if it is unavailable.

    For a diverged run, "success" is 0 and every other measure is infinite.
    """
    if record.status == "diverged":
        return 0.0 if name == "success" else math.inf
    if record.status != "ok":
        return None
    return MEASURES[name].compute_value(record, success_threshold)


def get_trace(metric: str, record: Record) -> list[float]:
    """Return the value of `metric` at each iteration, or an empty list if it was not recorded."""
    trace = record.trace if metric == "train_rmse" else record.curve
    return trace.metrics.get(metric, []) if trace else []


def _make_field_getter(name: str) -> Callable[[Record, float], float | None]:
    """Return a measure function that reads the finding, diagnostic, metric or field `name`."""
    return lambda run, _: (vars(run) | run.metrics | run.diagnostics | run.findings).get(name)


def _get_parallel_seconds(run: Record, _: float) -> float | None:
    return run.findings.get("slowest_block_plus_combine_seconds") or run.fit_seconds


def _compute_success_indicator(run: Record, success_threshold: float) -> float | None:
    return None if run.relative_error is None else float(run.relative_error < success_threshold)


def _count_steps_to_success(run: Record, success_threshold: float) -> float | None:
    """Return the first iteration whose error is below `success_threshold`, or infinity."""
    errors = get_trace("relative_error", run)
    if not errors:
        return None
    for iteration, error in enumerate(errors, 1):
        if error < success_threshold:
            return iteration
    return math.inf


def _get_seconds_to_success(run: Record, success_threshold: float) -> float | None:
    step_count = _count_steps_to_success(run, success_threshold)
    if run.curve and step_count and step_count < math.inf:
        return run.curve.seconds[int(step_count) - 1]
    return step_count  # None or infinity.


def _count_error_increases(run: Record, _: float) -> float | None:
    errors = get_trace("train_rmse", run)
    return sum(
        error > max(previous_error, _ROUNDOFF_TOLERANCE)
        for previous_error, error in pairwise(errors)
    )


def _compute_log_distances(run: Record) -> list[float]:
    """Return the logarithm of each subspace distance that exceeds the round-off tolerance."""
    distances = get_trace("subspace_distance", run)
    return [math.log(distance) for distance in distances if distance > _ROUNDOFF_TOLERANCE]


def _compute_contraction_rate(run: Record, _: float) -> float | None:
    """Return the fitted factor by which an iteration multiplies the subspace distance."""
    log_distances = _compute_log_distances(run)
    if len(log_distances) < _MIN_REGRESSION_POINTS:
        return None
    return math.exp(linear_regression(range(len(log_distances)), log_distances).slope)


def _compute_log_linear_r_squared(run: Record, _: float) -> float | None:
    """Return the R² of a linear fit of the log subspace distance against the iteration."""
    log_distances = _compute_log_distances(run)
    if len(log_distances) < _MIN_REGRESSION_POINTS:
        return None
    if len(set(log_distances)) == 1:
        return 0.0
    return correlation(range(len(log_distances)), log_distances) ** 2


_FIELD_TITLES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "train_rmse": "Training RMSE",
    "relative_error": "Relative error",
    "subspace_distance": "Subspace distance",
    "incoherence": "Incoherence",
    "user_incoherence": "Incoherence of the users",
    "item_incoherence": "Incoherence of the items",
    "rank": "Estimated rank",
    "iterations": "Iterations",
    "fit_seconds": "Fit time in seconds",
}
MEASURES = {
    **{
        name: StudyMeasure(title, _make_field_getter(name)) for name, title in _FIELD_TITLES.items()
    },
    "objective": StudyMeasure("", lambda run, _: run.metrics.get(get_primary_metric([run]))),
    "parallel_seconds": StudyMeasure(
        "Seconds, with a machine for each block", _get_parallel_seconds
    ),
    "success": StudyMeasure("Success rate", _compute_success_indicator),
    "steps_to_success": StudyMeasure("Iterations to success", _count_steps_to_success),
    "seconds_to_success": StudyMeasure("Seconds to success", _get_seconds_to_success),
    "rises": StudyMeasure("Increases of the training error", _count_error_increases),
    "contraction": StudyMeasure("Contraction rate per iteration", _compute_contraction_rate),
    "straightness": StudyMeasure("R² of the log subspace distance", _compute_log_linear_r_squared),
}
