"""Model selection on a validation set, followed by a final fit on all the training data."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mfbench.algorithms.base import Skipped
from mfbench.data.splits import RandomSplitter, Splitter
from mfbench.kernels.threads import ThreadPool, open_thread_pool
from mfbench.tasks.base import Metrics, Task
from mfbench.training.checkpoints import delete_checkpoints
from mfbench.training.fit_spec import FitSpec
from mfbench.training.search_bounds import iter_edge_warnings
from mfbench.training.trace import Trace
from mfbench.training.trainer import Trainer, TrainingResult
from mfbench.training.tuning import HyperparameterSearch
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError
from mfbench.utils.settings import derive_rng


@dataclass(frozen=True)
class FitResult:
    """The final fit and the results of the model selection that preceded it."""

    final_fit: TrainingResult
    stop_after: int | None
    validation_metrics: Metrics
    """The validation objective of the selected trial. Empty without model selection."""
    tuning_summary: dict[str, Any]
    """The trial count, search space and early-stopping options."""
    curve: Trace | None
    selection_seconds: float | None


def select_and_fit(
    fit_spec: FitSpec,
    problem: Task,
    trainer: Trainer,
    rng: np.random.Generator,
    records_curve: bool = False,
    journal_path: Path | None = None,
) -> FitResult:
    """Run the model selection that `fit_spec` requests, then train on all of `problem`.

    `rng` samples the validation set. `records_curve` requests a learning curve. Completed tuning
    trials are stored in `journal_path`, so that an interrupted search can resume.
    """
    algorithm = fit_spec.algorithm
    stop_after = fit_spec.stop_after
    validation_metrics: Metrics = {}
    tuning_summary: dict[str, Any] = {}
    curve = None
    selection_seconds = None
    # A curve against a ground truth selects nothing, so the final fit can record it.
    records_truth_curve = records_curve and problem.has_ground_truth
    records_validation_curve = (
        records_curve
        and not records_truth_curve
        and algorithm.supports_early_stopping()
        and problem.supports_validation()
    )
    if fit_spec.needs_validation or records_validation_curve:
        start_time = time.perf_counter()
        validation_problem = problem.create_validation_problem(trainer.splitter, rng)
        search = HyperparameterSearch(fit_spec, validation_problem, trainer, journal_path)
        best_trial = search.find_best_trial(records_validation_curve)
        selection_seconds = time.perf_counter() - start_time
        del search, validation_problem  # free the validation split before the final fit
        algorithm = type(algorithm)(**best_trial.params)
        stop_after = best_trial.stop_after
        validation_metrics = {problem.objective: best_trial.value}
        curve = best_trial.curve
        if fit_spec.tune:
            tuning_summary |= {"trials": fit_spec.tune.trials, "space": best_trial.space}
        if fit_spec.early_stopping:
            tuning_summary |= fit_spec.early_stopping.model_dump()
    final_fit = trainer.train(algorithm, problem, stop_after, records_truth_curve)
    final_fit.warnings.extend(iter_edge_warnings(algorithm, tuning_summary.get("space", {})))
    if trainer.checkpoint_directory:
        delete_checkpoints(trainer.checkpoint_directory)
    if records_truth_curve and final_fit.trace.seconds:
        curve = final_fit.trace
    return FitResult(
        final_fit, stop_after, validation_metrics, tuning_summary, curve, selection_seconds
    )


@contextmanager
def fit_standalone(
    fit_spec: FitSpec,
    problem: Task,
    threads: int | None = None,
    seed: int | None = None,
    checkpoint_directory: Path | None = None,
    splitter: Splitter | None = None,
    log_warnings: bool = True,
) -> Iterator[tuple[TrainingResult, ThreadPool]]:
    """Fit a model outside an experiment, and yield the result with its open thread pool.

    With a `seed`, the fit equals the one that a config with that seed runs on its first split.
    """
    algorithm_name = fit_spec.algorithm.get_name()
    if seed is None:
        rng_factory = partial(np.random.default_rng, 0)
    else:
        rng_factory = partial(derive_rng, seed, algorithm_name)
    with open_thread_pool(threads) as thread_pool, np.errstate(all="ignore"):
        trainer = Trainer(
            rng_factory,
            thread_pool,
            algorithm_name,
            splitter or RandomSplitter(),
            checkpoint_directory=checkpoint_directory,
        )
        try:
            fit_spec.algorithm.get_revisions()  # raises Skipped if a peer library is missing
            result = select_and_fit(fit_spec, problem, trainer, derive_rng(seed or 0, "selection"))
        except Skipped as error:
            raise InputError(f"`{algorithm_name}` cannot be fitted: {error}") from None
        for metric, value in result.validation_metrics.items():
            log_info(f"Tuned to a validation {metric.upper()} of {value:.4f}.")
        if log_warnings:
            for warning in result.final_fit.warnings:
                log_info(f"{algorithm_name}: {warning}")
        yield result.final_fit, thread_pool
