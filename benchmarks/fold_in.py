"""Compare fold-in with a full refit when 10% of the users are new.

Prints Markdown. Requires MovieLens 1M: python benchmarks/fold_in.py
"""

import time

import numpy as np
import pandas as pd
from tabulate import tabulate

import mfbench
from mfbench.data.splits import RandomSplitter

RATING_PARAMS = {
    "bias": {},
    "funk-svd": {},
    "pmf": {},
    "biased-mf": {},
    "svdpp": {},
    "bpmf": {"epochs": 60},
    "bayes-mf": {"epochs": 60},
}
RANKING_ALGORITHMS = ("item-knn", "ease", "ials", "bpr", "graph-filter")


def split_new_users(dataset_name: str = "movielens-1m") -> tuple[pd.DataFrame, ...]:
    """Return the existing users' training set, and the new users' training and test sets."""
    dataset = mfbench.load(dataset_name)
    ratings = dataset.ratings
    split = RandomSplitter().split(dataset, 0, 0)
    frame = pd.DataFrame({"user": ratings.users, "item": ratings.items, "rating": ratings.values})
    is_new = ratings.users % 10 == 0
    return frame[split.train & ~is_new], frame[split.train & is_new], frame[split.test & is_new]


def compute_rmse(predictions: np.ndarray, test: pd.DataFrame) -> float:
    return np.sqrt(np.mean(np.square(predictions - test.rating)))


def measure_fold_in(
    name: str, train: pd.DataFrame, history: pd.DataFrame, test: pd.DataFrame
) -> list[str]:
    """Return a table row with the recommendation latency and, for a rating model, the RMSE."""
    model = mfbench.fit(train, name, params=RATING_PARAMS.get(name, {}))
    latencies = []
    for user, user_history in history.groupby("user"):
        start_time = time.perf_counter()
        model.recommend(user, 10, history=user_history)
        latencies.append(time.perf_counter() - start_time)
    row = [name, *(f"{1000 * seconds:.1f} ms" for seconds in np.quantile(latencies, [0.5, 0.9]))]
    if name not in RATING_PARAMS:
        return row
    refitted_model = mfbench.fit(pd.concat([train, history]), name, params=RATING_PARAMS[name])
    refit_rmse = compute_rmse(refitted_model.predict(test), test)
    fold_in_rmse = compute_rmse(model.predict(test, history=history), test)
    return [*row, f"{refit_rmse:.4f}", f"{fold_in_rmse:.4f}", f"{fold_in_rmse - refit_rmse:+.4f}"]


def main() -> None:
    train, history, test = split_new_users()
    names = [*RATING_PARAMS, *RANKING_ALGORITHMS]
    rows = [measure_fold_in(name, train, history, test) for name in names]
    header = ["Model", "Top-10 latency, median", "90th percentile"]
    header += ["Refit RMSE", "Fold-in RMSE", "Difference"]
    print(tabulate(rows, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
