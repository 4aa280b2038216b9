"""Execution of a single run: fitting, timing and scoring."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mfbench.algorithms.base import Algorithm, Skipped, TaskMapper
from mfbench.algorithms.plugins import Plugin, PluginMetric, format_plugin_location
from mfbench.experiment.config.loader import TimingOptions
from mfbench.experiment.execution.system_info import (
    get_environment,
    get_peak_memory_mib,
    reset_peak_memory,
)
from mfbench.experiment.providers.base import ProblemInstance, ProblemSet, SplitSpec
from mfbench.experiment.records import RunResult, RunStatus
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.base import Task
from mfbench.tasks.evaluation import Columns, Evaluation, ProblemSizes
from mfbench.training.fit_spec import FitSpec
from mfbench.training.pipeline import FitResult, select_and_fit
from mfbench.training.trainer import Trainer
from mfbench.utils.errors import DivergenceError
from mfbench.utils.settings import derive_rng


@dataclass(frozen=True)
class Job:
    """Everything that a worker needs for one run, apart from the problem instance."""

    fit_spec: FitSpec
    label: str
    seed_index: int
    records_curve: bool
    saves_predictions: bool
    plugin_metrics: list[PluginMetric]
    timing: TimingOptions | None
    journal_path: Path | None
    """The file that stores completed tuning trials."""
    checkpoint_directory: Path | None
    plugins: Sequence[Plugin] = ()
    """Unpickling them on a worker registers the algorithm classes among them."""


class JobOutput(NamedTuple):
    """The result of a job, and the tables of predictions to save, by name."""

    result: RunResult
    tables: dict[str, Columns]


class _FitTimes(NamedTuple):
    fit_seconds: float
    epoch_seconds: float | None = None


def run_job(
    job: Job,
    instance: ProblemInstance,
    thread_pool: ThreadPool,
    map_tasks: TaskMapper | None = None,
) -> JobOutput:
    """Run `job`. An exception becomes the `status` of the result."""
    spec = instance.spec
    problem = instance.problem
    rng_purpose = job.fit_spec.algorithm.get_name()
    if job.seed_index:
        rng_purpose += f" {job.seed_index}"
    trainer = Trainer(
        partial(derive_rng, spec.seed, rng_purpose, spec.index),
        thread_pool,
        job.label,
        spec.validation_splitter,
        map_tasks,
        job.checkpoint_directory,
    )
    selection_rng = derive_rng(spec.seed, "selection", spec.index)
    reset_peak_memory()
    try:
        job.fit_spec.algorithm.get_revisions()  # raises Skipped if a peer library is missing
        with np.errstate(all="ignore"):
            fit_result = select_and_fit(
                job.fit_spec, problem, trainer, selection_rng, job.records_curve, job.journal_path
            )
            evaluation = problem.evaluate_model(fit_result.final_fit.model, thread_pool)
            result = _build_result(fit_result, evaluation, problem, thread_pool.size)
            predictions = evaluation.predictions
            if predictions and job.plugin_metrics:
                arguments = predictions.get_metric_arguments()
                for metric in job.plugin_metrics:
                    result.metrics[metric.name] = metric.compute_value(arguments)
            tables = predictions.build_tables() if predictions and job.saves_predictions else {}
            if job.timing:
                fit_times = _measure_fit_times(fit_result, problem, trainer, job.timing.repeats)
                result.fit_seconds, result.epoch_seconds = fit_times
        return JobOutput(result, tables)
    except Exception as error:
        return build_error_output(error, job, problem.get_sizes(), thread_pool.size)


def run_remote_job(
    job: Job, problem_set: ProblemSet, spec: SplitSpec, thread_pool: ThreadPool
) -> JobOutput:
    """Build the problem instance on a worker, and run `job` on it."""
    return run_job(job, problem_set.create_instance(spec), thread_pool)


def build_error_output(
    error: Exception, job: Job, sizes: ProblemSizes, thread_count: int
) -> JobOutput:
    """Return the output of a `job` that raised `error`."""
    status, message = _classify_error(error)
    result = RunResult(
        status=status,
        message=message,
        params=job.fit_spec.algorithm.model_dump(),
        threads=thread_count,
        environment=get_environment(),
        **sizes._asdict(),
    )
    return JobOutput(result, {})


def _classify_error(error: Exception) -> tuple[RunStatus, str]:
    """Return the status and the message for `error`, without directories or worker addresses."""
    if isinstance(error, Skipped):
        return "skipped", str(error)
    if isinstance(error, DivergenceError):
        return "diverged", f"{error}. Lower the learning rate or step size."
    if isinstance(error, MemoryError):
        return "failed", f"{str(error) or 'out of memory'}. Use fewer --jobs, or a smaller model."
    message = f"{type(error).__name__}: {error}{format_plugin_location(error)}"
    message = re.sub(r"(?<!\w)/\S+/", "", message)
    return "failed", re.sub(r"\w+://\S+", "a worker", message)


def _build_result(
    fit_result: FitResult, evaluation: Evaluation, problem: Task, thread_count: int
) -> RunResult:
    final_fit = fit_result.final_fit
    is_input_available = {
        "time": getattr(problem.train, "times", None) is not None,
        "features": getattr(problem.train, "has_features", False),
    }
    flags = [flag for flag in final_fit.algorithm.flags() if is_input_available.get(flag, True)]
    return RunResult(
        status="ok",
        params=final_fit.algorithm.model_dump(),
        departures=final_fit.algorithm.get_departures(),
        stop_after=fit_result.stop_after,
        flags=sorted(flags),
        metrics=evaluation.metrics,
        diagnostics=evaluation.diagnostics,
        by_activity=evaluation.by_activity,
        by_popularity=evaluation.by_popularity,
        by_user_group=evaluation.by_user_group,
        coverage=evaluation.coverage,
        validation=fit_result.validation_metrics,
        tuning=fit_result.tuning_summary,
        curve=fit_result.curve,
        trace=final_fit.trace,
        findings=final_fit.findings | evaluation.findings,
        warnings=final_fit.warnings + evaluation.warnings,
        selection_seconds=fit_result.selection_seconds,
        fit_seconds=final_fit.seconds,
        cpu_wait_seconds=final_fit.cpu_wait_seconds,
        peak_memory_mib=get_peak_memory_mib(),
        threads=thread_count,
        environment=get_environment(),
        **problem.get_sizes()._asdict(),
    )


def _measure_fit_times(
    result: FitResult, problem: Task, trainer: Trainer, repeats: int
) -> _FitTimes:
    """Return the minimum time of `repeats` fits, and the marginal time per epoch if defined."""

    def time_fits(algorithm: Algorithm, fit_count: int) -> list[float]:
        return [
            trainer.train(algorithm, problem, result.stop_after).seconds for _ in range(fit_count)
        ]

    final_fit = result.final_fit
    params = final_fit.algorithm.model_dump()
    fit_seconds = min([final_fit.seconds, *time_fits(final_fit.algorithm, repeats - 1)])
    epoch_count = len(final_fit.trace.seconds) or params.get("epochs", 1)
    if "epochs" in params and epoch_count > 1 and "tolerance" not in params:
        # Peer libraries report no epoch times, so subtract a one-epoch fit for every algorithm.
        one_epoch_algorithm = final_fit.algorithm.model_copy(update={"epochs": 1})
        one_epoch_seconds = min(time_fits(one_epoch_algorithm, repeats))
        return _FitTimes(fit_seconds, (fit_seconds - one_epoch_seconds) / (epoch_count - 1))
    return _FitTimes(fit_seconds)
