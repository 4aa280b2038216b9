"""A single timed and traced fit of one algorithm on one problem."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mfbench.algorithms.base import Algorithm, FitContext, Progress, Skipped, TaskMapper
from mfbench.algorithms.capabilities import Model, adapt_factor_pair
from mfbench.data.splits import RandomSplitter, Splitter
from mfbench.kernels.jit import Stopwatch
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.base import Task
from mfbench.training.checkpoints import enable_checkpoints
from mfbench.training.cpu_wait import CpuWaitTimer
from mfbench.training.trace import Trace
from mfbench.utils.console import ProgressLogger, make_progress_bar
from mfbench.utils.errors import DivergenceError
from mfbench.utils.hashing import compute_digest


@dataclass(frozen=True)
class TrainingResult:
    """A fitted model with its timings, trace, warnings and findings."""

    algorithm: Algorithm
    """The algorithm with its automatic parameters resolved."""
    model: Any
    seconds: float
    cpu_wait_seconds: float | None
    trace: Trace
    warnings: list[str]
    _lazy_findings: dict[str, Any]

    @cached_property
    def findings(self) -> dict[str, Any]:
        """The algorithm's findings. Expensive ones are callables, evaluated on first access."""
        return {
            name: finding() if callable(finding) else finding
            for name, finding in self._lazy_findings.items()
        }


class _StopTraining(Exception):
    """Raised by the progress callback to end a fit early with `model`."""

    def __init__(self, model: Model) -> None:
        self.model = model


@dataclass(frozen=True)
class Trainer:
    """Runs fits that all start from the same random state."""

    rng_factory: Callable[[], np.random.Generator]
    thread_pool: ThreadPool
    label: str = ""
    splitter: Splitter = field(default_factory=RandomSplitter)
    map_tasks: TaskMapper | None = None
    checkpoint_directory: Path | None = None
    """Must be exclusive to runs with the same data, code and seed."""

    def train(
        self,
        algorithm: Algorithm,
        problem: Task,
        stop_after: int | None = None,
        evaluate_epochs: bool = False,
        patience: int | None = None,
    ) -> TrainingResult:
        """Fit `algorithm` to the training data of `problem`.

        Training ends after epoch `stop_after`, or after `patience` epochs without improvement of
        the objective. `evaluate_epochs` scores `problem` after every epoch, excluded from the fit
        time; never set it for a problem that holds test ratings.
        """
        trace = Trace()
        findings: dict[str, Any] = {}
        warnings: list[str] = []
        progress_logger = ProgressLogger(self.label)
        wait_timer = CpuWaitTimer()
        with (
            make_progress_bar(self.label, unit=" epochs", delay=0.5) as progress_bar,
            Stopwatch() as stopwatch,
        ):

            def report_progress(progress: Progress) -> None:
                if not math.isfinite(progress.train_rmse):
                    raise DivergenceError(
                        f"its training error is not finite in epoch {progress.epoch}"
                    )
                progress_bar.total = progress.epochs
                if stop_after and not progress.stage:
                    progress_bar.total = min(progress.epochs, stop_after)
                progress_bar.set_postfix_str(progress.stage, refresh=False)
                progress_bar.update(progress.epoch - progress_bar.n)
                if progress_bar.disable:
                    elapsed_seconds = stopwatch.get_elapsed_seconds()
                    progress_logger.update(
                        elapsed_seconds, progress.epoch, progress_bar.total, progress.stage
                    )
                if progress.model is None:
                    return
                metrics = {"train_rmse": progress.train_rmse}
                if evaluate_epochs:
                    with stopwatch.pause():
                        metrics = problem.compute_epoch_metrics(progress.model, self.thread_pool)
                trace.append_epoch(stopwatch.get_elapsed_seconds(), metrics)
                if progress.epoch == stop_after:
                    raise _StopTraining(progress.model)
                if patience:
                    best_epoch = trace.find_best_epoch(problem.objective, problem.greater_is_better)
                    if progress.epoch - best_epoch == patience:
                        raise _StopTraining(progress.model)

            task_traits = algorithm.get_training_task(problem.get_traits())
            algorithm, train = algorithm.prepare_fit(
                task_traits, problem.get_training_data(algorithm)
            )
            context = FitContext(
                self.rng_factory(),
                self.thread_pool,
                report_progress,
                stopwatch.pause,
                sample_validation_mask=self.splitter.make_validation_mask,
                record_finding=findings.__setitem__,
                warn=warnings.append,
                map_tasks=self.map_tasks,
                query_pairs=problem.get_query_pairs() if "pairs" in algorithm.flags() else None,
                task=task_traits,
            )
            fit_digest = compute_digest(
                algorithm.model_dump(), problem.get_sizes(), stop_after, evaluate_epochs, patience
            )
            fit_directory = None
            if self.checkpoint_directory:
                fit_directory = self.checkpoint_directory / fit_digest
            with enable_checkpoints(fit_directory, stopwatch, context, vars(trace)) as context:
                try:
                    model = adapt_factor_pair(algorithm.fit(train, context))
                except _StopTraining as stop_signal:
                    model = stop_signal.model
                fit_seconds = stopwatch.get_elapsed_seconds()
        if algorithm.plugin_origin and (stop_after or patience) and not trace.seconds:
            raise Skipped("it reports no model after an epoch, so it cannot be stopped early.")
        return TrainingResult(
            algorithm, model, fit_seconds, wait_timer.get_seconds(), trace, warnings, findings
        )
