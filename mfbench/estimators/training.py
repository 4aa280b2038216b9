"""Train the models of a model file on an entire dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from mfbench.algorithms.base import Algorithm
from mfbench.algorithms.registry import find_algorithm
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import SECONDS_PER_DAY, UNSEEN_INDEX, Dataset
from mfbench.data.splits import Split
from mfbench.datasets.cache import get_data_directory
from mfbench.datasets.source import RatingsSource
from mfbench.estimators.history import count_events
from mfbench.estimators.id_index import IdIndex
from mfbench.estimators.model_selection import select_algorithm
from mfbench.estimators.save_check import check_model_is_saveable
from mfbench.estimators.saved_model import Interactions, SavedModel, TaskModel
from mfbench.tasks import standalone
from mfbench.tasks.base import Task
from mfbench.tasks.rating.prediction import fit_fallback
from mfbench.tasks.registry import DEFAULT_TASK_NAME, find_ratings_task, find_task, infer_task
from mfbench.training.checkpoints import prepare_checkpoint_directory
from mfbench.training.fit_spec import FitSpec, TuningOptions, validate_tuning
from mfbench.training.pipeline import fit_standalone
from mfbench.utils.config_document import ConfigDocument, parse_settings
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError
from mfbench.utils.hashing import compute_digest


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `fit`, validated before any data is read.

    An `algorithm` or a `task` of None is inferred from the data. `trials=None` disables tuning.
    """

    algorithm: Algorithm | None
    task: type[Task] | None
    trials: int | None
    seed: int
    threads: int | None

    @staticmethod
    def from_arguments(
        algorithm_name: str | None,
        params: Mapping[str, Any],
        task_name: str | None,
        trials: int | None,
        seed: int,
        threads: int | None,
    ) -> "FitOptions":
        task = find_ratings_task(task_name) if task_name else None
        if not algorithm_name:
            if params:
                raise InputError(
                    f"`{min(params)}` is a parameter of an algorithm. Specify --algorithm."
                )
            return FitOptions(None, task, trials, seed, threads)
        algorithm = parse_settings(find_algorithm(algorithm_name), params, algorithm_name)
        task = task or standalone.find_required_task(algorithm)
        options = FitOptions(algorithm, task, trials, seed, threads)
        options.make_fit_spec(algorithm, task or find_task(DEFAULT_TASK_NAME))  # it validates
        return options

    def make_fit_spec(self, algorithm: Algorithm, task: type[Task]) -> FitSpec:
        """Return the validated spec for fitting `algorithm`.

        An automatically selected algorithm without a search space is not tuned.
        """
        can_tune = self.algorithm or algorithm.get_search_space()
        tuning = TuningOptions(trials=self.trials) if self.trials and can_tune else None
        fit_spec = FitSpec(algorithm, tuning)
        incompatibility = fit_spec.find_incompatibility(task)
        if incompatibility:
            _, reason = incompatibility
            raise InputError(f"{reason}, so it cannot be fitted. See `mfbench list algorithms`.")
        if tuning:
            document = ConfigDocument(algorithm.get_name(), None)
            validate_tuning(document, algorithm, tuning, ("tune",))
        return fit_spec


def train_model(source: RatingsSource, options: FitOptions, will_save: bool) -> SavedModel:
    """Fit a model to all the data of `source`.

    Without an algorithm and a task, ratings also get a second model, which recommends. With
    `will_save`, a plugin whose model cannot be saved is rejected before the fit.
    """
    unfiltered_dataset = source.read(options.threads)
    algorithm_names = [options.algorithm.get_name()] if options.algorithm else []
    task = options.task or infer_task(source, unfiltered_dataset, algorithm_names)
    dataset = task.prepare_dataset(source, unfiltered_dataset)
    source.log_summary(dataset)
    if options.algorithm and options.algorithm.has_plugin():
        dataset = dataset.attach_entity_tables()  # plugins may read the ids
        if will_save:
            check_model_is_saveable(options.algorithm, task, dataset.ratings)
    prediction_model = _train_task_model(task, source, unfiltered_dataset, dataset, options)
    recommendation_model = None
    if not (options.algorithm or options.task) and (
        second_task := standalone.find_recommendation_task(
            task, source, unfiltered_dataset, dataset
        )
    ):
        ranking_task, ranking_dataset = second_task
        recommendation_model = _train_task_model(
            ranking_task, source, unfiltered_dataset, ranking_dataset, options
        )
        if ranking_dataset is dataset:  # the file then stores the training data once
            recommendation_model = replace(recommendation_model, train=prediction_model.train)
        log_info(
            f"`predict` uses {prediction_model.algorithm}, and `recommend` uses "
            f"{recommendation_model.algorithm}."
        )
    return SavedModel(
        prediction_model, recommendation_model, dataset.features, dataset.schema, dataset.value_kind
    )


def _train_task_model(
    task: type[Task],
    source: RatingsSource,
    unfiltered_dataset: Dataset,
    dataset: Dataset,
    options: FitOptions,
) -> TaskModel:
    """Fit one model to `dataset`, which is `unfiltered_dataset` after the filters of `task`."""
    seed = options.seed
    train_mask = np.ones(len(dataset.ratings), np.bool_)
    split = Split(train_mask, ~train_mask, events=dataset.events)
    problem = task.from_split(dataset.ratings, split, source.scale)
    ratings = problem.train
    algorithm = options.algorithm or select_algorithm(problem, seed, options.threads)
    algorithm_name = algorithm.get_name()
    fit_spec = options.make_fit_spec(algorithm, task)
    ids_digest = dataset.ids_digest if algorithm.has_plugin() else None
    checkpoint_key = compute_digest(
        dataset.compute_digest(),
        ids_digest,
        task.get_name(),
        source.scale,
        seed,
        fit_spec.get_cache_key(),
    )
    checkpoint_directory = prepare_checkpoint_directory(
        get_data_directory() / "checkpoints", algorithm, checkpoint_key
    )
    splitter = problem.make_validation_splitter()
    with fit_standalone(
        fit_spec, problem, options.threads, seed, checkpoint_directory, splitter
    ) as (fit, thread_pool):
        status = standalone.describe_fit(problem, fit.model, thread_pool)
        fallback = None
        if standalone.predicts_ratings(algorithm, task):
            fallback = fit_fallback(ratings, thread_pool)
    log_info(f"{algorithm_name}: {status} in {fit.seconds:.2f} s")
    if ratings.has_features and "features" not in fit.algorithm.flags() and options.algorithm:
        log_info(f"{algorithm_name} does not learn from features. `bayes-mf` and `biased-mf` do.")
    default_timestamp = None
    if ratings.times is not None and "time" in fit.algorithm.flags():
        default_timestamp = int(ratings.times.max()) + SECONDS_PER_DAY
    threshold = standalone.get_threshold(task, source, dataset)
    train = _collect_interactions(fit.model, unfiltered_dataset, dataset, threshold)
    new_item_ids = _list_new_items(dataset.features[1], unfiltered_dataset.item_ids)
    return TaskModel(
        task=task.get_name(),
        algorithm=algorithm_name,
        params=fit.algorithm.model_dump(),
        model=fit.model,
        fallback=fallback,
        scale=source.scale or ratings.range,
        default_timestamp=default_timestamp,
        threshold=threshold,
        item_ids=dataset.item_ids + new_item_ids,
        train=_compact_times(train),
        untrained_user_count=len(train.user_ids) - len(dataset.user_ids),
        new_item_count=len(new_item_ids),
    )


def _collect_interactions(
    model: Any, unfiltered: Dataset, filtered: Dataset, threshold: float | None
) -> Interactions:
    """Return the unfiltered rows of the items in `filtered`, so that none is recommended again.

    The users are those of `filtered`, followed by those with no value that reaches `threshold`.
    """
    ratings = replace(unfiltered.ratings, values=count_events(model, unfiltered))
    if len(ratings) == len(filtered.ratings):
        return Interactions.from_ratings(filtered.user_ids, ratings)
    users = IdIndex(unfiltered.user_ids).get_indices(filtered.user_ids)
    if threshold is not None:
        positive_users = ratings.users[unfiltered.ratings.values >= np.float32(threshold)]
        positive_counts = np.bincount(positive_users, minlength=ratings.n_users)
        users = np.append(users, np.flatnonzero(positive_counts == 0))
    items = IdIndex(filtered.item_ids).get_indices(unfiltered.item_ids)[ratings.items]
    ratings = replace(ratings, items=items).select(items != UNSEEN_INDEX)
    return Interactions.from_ratings(unfiltered.user_ids, ratings).select_users(users)


def _compact_times(rows: Interactions) -> Interactions:
    """Store the timestamps in 32 bits if they fit."""
    times = rows.times
    if times is None or times.min() < 0 or times.max() > np.iinfo(np.uint32).max:
        return rows
    return replace(rows, times=times.astype(np.uint32))


def _list_new_items(item_table: EntityTable | None, rated_ids: list[str]) -> list[str]:
    """Return the ids that have features and no ratings."""
    if item_table is None or item_table.features is None:
        return []
    is_new = IdIndex(rated_ids).get_indices(item_table.ids) == UNSEEN_INDEX
    return list(compress(item_table.ids, is_new))
