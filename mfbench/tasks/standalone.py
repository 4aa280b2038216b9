"""The decisions of `fit` that depend on the task, for a model that is trained on all the data."""

from typing import Any

import numpy as np

from mfbench.algorithms.base import Algorithm
from mfbench.data.ratings import Dataset
from mfbench.datasets.source import RatingsSource
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.base import Task
from mfbench.tasks.ranking.task import RankingTask
from mfbench.tasks.rating.task import RatingTask

_SMALLEST_POSITIVE_VALUE = float(np.finfo(np.float32).tiny)


def find_required_task(algorithm: Algorithm) -> type[Task] | None:
    """Return the only task that `algorithm` can be fitted for, or None if the data decides."""
    if algorithm.supports_task(RatingTask.get_traits()):
        return None
    return RankingTask if algorithm.supports_task(RankingTask.get_traits()) else RatingTask


def predicts_ratings(algorithm: Algorithm, task: type[Task]) -> bool:
    """Return whether fitting `algorithm` for `task` gives a rating model."""
    return algorithm.get_training_task(task.get_traits()).predicts_ratings


def find_recommendation_task(
    task: type[Task], source: RatingsSource, unfiltered_dataset: Dataset, dataset: Dataset
) -> tuple[type[Task], Dataset] | None:
    """Return the task and the data of a second model that recommends, if `task` needs one.

    `dataset` is the data of `task`. Every rating is evidence of interest in its item, unless the
    scale has negative values: then only the positive ones are.
    """
    if task is not RatingTask:
        return None
    if dataset.ratings.range[0] >= 0:
        return RankingTask, dataset
    return RankingTask, RankingTask.prepare_dataset(source, unfiltered_dataset)


def get_threshold(task: type[Task], source: RatingsSource, dataset: Dataset) -> float | None:
    """Return the minimum value that a model of the filtered `dataset` learns from, if any."""
    if source.threshold is None and task is RankingTask and dataset.ratings.range[0] > 0:
        return _SMALLEST_POSITIVE_VALUE
    return source.threshold


def describe_fit(problem: Task, model: Any, thread_pool: ThreadPool) -> str:
    """Return the status that is logged after `model` is fitted."""
    if not isinstance(problem, RatingTask):
        return "fitted"
    return f"training RMSE {problem.compute_epoch_metrics(model, thread_pool)['train_rmse']:.4f}"
