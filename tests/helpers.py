"""Data builders and fitting shortcuts that several test modules share."""

import re

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from mfbench import render
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.registry import find_algorithm, list_algorithm_names
from mfbench.data.ratings import Ratings
from mfbench.data.splits import RandomSplitter
from mfbench.datasets.planted import PlantedConfig, SensingObservations
from mfbench.datasets.synthetic import SyntheticRatingsConfig
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.rating.task import RatingTask
from mfbench.tasks.registry import find_task
from mfbench.training.trainer import Trainer

FAST_PARAMS = {
    "epochs": 3,
    "local_epochs": 3,
    "pretrain_epochs": 2,
    "anchors": 3,
    "hidden": 20,
    "ranks": [3, 20],
    "members": [{"name": name, "params": {"epochs": 3}} for name in ("pmf", "biased-mf")],
}
# The smallest parameter values with which bayes-mf fits its residual correction. It also requires
# about 2,200 training ratings.
MIN_CORRECTION_PARAMS = {"epochs": 14, "burn_in": 10, "rank": 4}
BUILTIN_RATING_ALGORITHMS = [
    name
    for name in list_algorithm_names()
    if "rating" in find_algorithm(name).tasks and ".peers." not in find_algorithm(name).__module__
]


def get_fast_params(algorithm_class):
    """Return the entries of `FAST_PARAMS` that `algorithm_class` accepts."""
    fields = algorithm_class.model_fields
    return {name: value for name, value in FAST_PARAMS.items() if name in fields}


def make_rating_frame(users=60, items=50, ratings=700):
    """Return a DataFrame of synthetic ratings. The parameters are counts."""
    dataset = SyntheticRatingsConfig(users=users, items=items, ratings=ratings).generate()
    return pd.DataFrame(
        {
            "user": [f"u{index}" for index in dataset.ratings.users],
            "item": [f"i{index}" for index in dataset.ratings.items],
            "rating": dataset.ratings.values,
            "time": dataset.ratings.times,
        }
    )


def to_triples(dataset):
    """Return the ratings as a list of (user id, item id, value)."""
    ratings = dataset.ratings
    rows = zip(ratings.users, ratings.items, ratings.values.tolist(), strict=True)
    return [(dataset.user_ids[user], dataset.item_ids[item], value) for user, item, value in rows]


def make_ratings_from_dense(matrix):
    """Return the entries of `matrix` that are not NaN as `Ratings`."""
    users, items = (indices.astype(np.int32) for indices in np.nonzero(~np.isnan(matrix)))
    return Ratings(users, items, None, matrix[users, items].astype(np.float32), *matrix.shape)


def make_rating_problem(users=300, items=120, ratings=12_000, **options):
    """Return a rating task on a random split of synthetic ratings."""
    config = SyntheticRatingsConfig(users=users, items=items, ratings=ratings, **options)
    dataset = config.generate()
    return RatingTask.from_split(dataset.ratings, RandomSplitter().split(dataset, 0, 0))


def fit_algorithm(name, train, threads=1, seed=0, **params):
    """Fit the algorithm `name` to the ratings `train` and return the model."""
    task_traits = RatingTask.get_traits()
    algorithm, train = find_algorithm(name)(**params).prepare_fit(task_traits, train)
    with ThreadPool(threads) as thread_pool, threadpool_limits(1, "blas"):
        return algorithm.fit(
            train, FitContext(np.random.default_rng(seed), thread_pool, task=task_traits)
        )


def fit_published_variant(name, *arguments, **options):
    """Call `fit_algorithm` with `backoff` disabled, as in the algorithm's paper."""
    if "backoff" in find_algorithm(name).model_fields:
        options.setdefault("backoff", 0)
    return fit_algorithm(name, *arguments, **options)


def compute_test_rmse(name, problem, **params):
    model = fit_algorithm(name, problem.train, **params)
    return problem.compute_metrics(model, ThreadPool())["rmse"]


def draw_planted_instance(seed=0, **options):
    return PlantedConfig(**options).sample_problem(np.random.default_rng(seed))


def solve_planted_instance(name, draw, threads=1, **params):
    """Fit the planted instance `draw`. Return the training result and the recovery metrics."""
    if isinstance(draw.observed, SensingObservations):
        task_name = "sensing"
    elif draw.outlier_mask is not None and draw.outlier_mask.any():
        task_name = "decomposition"
    else:
        task_name = "completion"
    problem = find_task(task_name).from_planted(draw)
    with ThreadPool(threads) as thread_pool:
        trainer = Trainer(lambda: np.random.default_rng(0), thread_pool)
        result = trainer.train(find_algorithm(name)(**params), problem)
        _ = result.findings  # evaluate the lazy findings while the thread pool is open
        return result, problem.compute_metrics(result.model, thread_pool)


def multiply_factors(model):
    left, right = model.get_factors()
    return left @ right.T


def update_records(records, **updates):
    """Return copies of `records` with `updates` applied. `rmse` also updates `metrics`."""
    if "rmse" in updates:
        updates["metrics"] = {} if updates["rmse"] is None else {"rmse": updates["rmse"]}
    return [record.model_copy(update=updates) for record in records]


def parse_report_table(records, title="RMSE: mean", **options):
    """Return the header and the rows of the Markdown table whose title starts with `title`."""
    table_text = render(records, **options).partition(f"**{title}")[2].split("\n\n")[1]
    header, _, *rows = (
        [value.strip() for value in re.split(r"(?<!\\)\|", line)[1:-1]]
        for line in table_text.splitlines()
    )
    return header, rows
