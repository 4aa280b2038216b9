"""Automatic algorithm selection: compare a few candidates on a validation set."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from mfbench.algorithms.base import Algorithm, Skipped
from mfbench.algorithms.registry import find_algorithm
from mfbench.kernels.threads import open_thread_pool
from mfbench.tasks.base import Task
from mfbench.training.fit_spec import FitSpec
from mfbench.training.trainer import Trainer
from mfbench.training.tuning import HyperparameterSearch
from mfbench.utils.console import log_info
from mfbench.utils.errors import DivergenceError
from mfbench.utils.settings import derive_rng


def select_algorithm(task: Task, seed: int, threads: int | None) -> Algorithm:
    """Return the candidate with the best validation score.

    Ties go to the earlier candidate. With too little data to validate, the first is returned.
    """
    candidates = {
        _format_candidate(name, params): find_algorithm(name)(**params)
        for name, params in task.list_candidates()
    }
    splitter = task.make_validation_splitter()
    scores: dict[str, float] = {}
    with open_thread_pool(threads) as thread_pool, np.errstate(all="ignore"), suppress(Skipped):
        validation_task = task.create_validation_problem(splitter, derive_rng(seed, "selection"))
        for label, algorithm in candidates.items():
            rng_factory = partial(derive_rng, seed, algorithm.get_name())
            trainer = Trainer(rng_factory, thread_pool, label, splitter)
            with suppress(Skipped, DivergenceError):
                search = HyperparameterSearch(FitSpec(algorithm), validation_task, trainer, None)
                scores[label] = search.find_best_trial(records_curve=False).value
    if not scores:
        default_label = next(iter(candidates))
        log_info(f"There is too little data to compare algorithms, so {default_label} is fitted.")
        return candidates[default_label]
    ranked_labels = sorted(scores, key=scores.__getitem__, reverse=task.greater_is_better)
    best_label = ranked_labels[0]
    score_list = "; ".join(f"{label} {scores[label]:.4f}" for label in ranked_labels)
    log_info(f"Chose {best_label}, by {task.objective.upper()} on validation data: {score_list}.")
    return candidates[best_label]


def _format_candidate(name: str, params: dict[str, Any]) -> str:
    """Format a candidate as command-line arguments of `mfbench fit`."""
    return " ".join([name, *(f"--set {key}={value}".lower() for key, value in params.items())])
