"""Compare the fit and prediction time of knn, slope-one and nmf with Surprise's, at its settings.

Prints Markdown. Requires MovieLens 1M and the `peers` extra: python benchmarks/classic.py
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from tabulate import tabulate

import mfbench
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.registry import find_algorithm
from mfbench.data.splits import RandomSplitter
from mfbench.kernels.threads import open_thread_pool
from mfbench.tasks.rating.task import RatingTask

SURPRISE_KNN_DEFAULTS = {"damping": 0, "reg_user": 15, "reg_item": 10}
# The parameters of surprise-classic, then the name and parameters of the equivalent algorithm.
CASES = [
    ({"algorithm": "KNNBasic"}, "knn", {"based": "user", "centre": "none", "similarity": "msd"}),
    (
        {"algorithm": "KNNWithMeans", "similarity": "cosine", "user_based": False},
        "knn",
        {"centre": "mean", "similarity": "cosine"},
    ),
    (
        {"algorithm": "KNNBaseline", "similarity": "pearson_baseline", "user_based": False},
        "knn",
        {},
    ),
    ({"algorithm": "SlopeOne"}, "slope-one", {"weighted": False, "backoff": 0}),
    ({"algorithm": "NMF"}, "nmf", {"epochs": 50, "reg": 0.06, "alternate": False, "backoff": 0}),
]


def measure_algorithm(task: RatingTask, name: str, params: dict[str, Any]) -> tuple[float, float]:
    """Return the RMSE on test pairs with a seen user and item, and the elapsed seconds."""
    algorithm, train = find_algorithm(name)(**params).prepare_fit(task.get_traits(), task.train)
    test = task.test.select(task.seen_mask)
    pause_durations = []

    @contextmanager
    def pause_timer() -> Iterator[None]:
        pause_start = time.perf_counter()
        yield
        pause_durations.append(time.perf_counter() - pause_start)

    with open_thread_pool(None) as thread_pool:
        start_time = time.perf_counter()
        context = FitContext(np.random.default_rng(0), thread_pool, pause_timer=pause_timer)
        model = algorithm.fit(train, context)
        errors = model.predict(test, thread_pool).clip(*task.scale) - test.values
        rmse = np.sqrt(np.mean(np.square(errors)))
        return rmse, time.perf_counter() - start_time - sum(pause_durations)


def compare_with_surprise(
    task: RatingTask, peer_params: dict[str, Any], name: str, params: dict[str, Any]
) -> list[str]:
    if name == "knn":
        params = params | SURPRISE_KNN_DEFAULTS
    measure_algorithm(task, name, params)  # compile the kernels
    rmse, seconds = measure_algorithm(task, name, params)
    peer_rmse, peer_seconds = measure_algorithm(task, "surprise-classic", peer_params)
    title = peer_params["algorithm"]
    if "similarity" in peer_params:
        title += f" with {peer_params['similarity']}"
    return [
        title,
        name,
        f"{peer_rmse:.4f}",
        f"{rmse:.4f}",
        f"{peer_seconds:.1f} s",
        f"{seconds:.2f} s",
        f"{peer_seconds / seconds:.1f}x",
    ]


def main() -> None:
    dataset = mfbench.load("movielens-1m")
    task = RatingTask.from_split(dataset.ratings, RandomSplitter().split(dataset, 0, 0))
    rows = [compare_with_surprise(task, *case) for case in CASES]
    header = ["Surprise", "mfbench", "Surprise RMSE", "RMSE", "Surprise time", "Time", "Speedup"]
    print(tabulate(rows, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
