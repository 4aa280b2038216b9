"""Compare the lists of a default `fit` with the most popular items, through the saved model.

Prints the Markdown of results/default-fit/table.md. Each argument is NAME=SOURCE, where SOURCE is a
rating file or a catalogue name, optionally followed by `:` and its `columns`:

    python benchmarks/default_fit.py "MovieLens 100K=movielens-100k" FilmTrust=ratings.txt
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

import mfbench

LIST_LENGTH = 10
TEST_FRACTION = 0.2


def load_frame(source: str) -> pd.DataFrame:
    """Return the dataset with indices as ids, and its values named by their kind."""
    path, _, columns = source.partition(":")
    dataset = mfbench.load(path, **{"columns": columns.split(",")} if columns else {})
    ratings = dataset.ratings
    frame = pd.DataFrame({"user": ratings.users, "item": ratings.items})
    if dataset.has_value_column:
        frame[dataset.value_kind] = ratings.values
    return frame if ratings.times is None else frame.assign(time=ratings.times)


def compute_user_recalls(model: mfbench.Predictor, test: pd.DataFrame) -> pd.Series:
    lists = model.recommend_frame(test.user.unique(), LIST_LENGTH)
    matches = test.merge(lists, "left", on=["user", "item"])
    return matches.score.notna().groupby(matches.user).mean()


def measure_default_fit(name: str, source: str) -> list[str]:
    """Return a table row for a random holdout of pairs, scored on the users with training data."""
    frame = load_frame(source)
    is_test = np.random.default_rng(0).random(len(frame)) < TEST_FRACTION
    train = frame[~is_test]
    test = frame[is_test & frame.user.isin(train.user)]
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory) / "model.npz"
        start_seconds = time.process_time()
        mfbench.fit(train, output=model_path)
        fit_seconds = time.process_time() - start_seconds
        model = mfbench.load_model(model_path)
    recalls = compute_user_recalls(model, test)
    baseline_recalls = compute_user_recalls(
        mfbench.fit(train[["user", "item"]], "popularity"), test
    )
    return [
        name,
        model.recommendation_algorithm,
        f"{baseline_recalls.mean():.4f}",
        f"{recalls.mean():.4f}",
        f"{(recalls - baseline_recalls).sem():.4f}",
        f"{recalls.mean() / baseline_recalls.mean():.2f}",
        f"{fit_seconds:.0f} s",
    ]


def main() -> None:
    rows = [measure_default_fit(*argument.split("=", 1)) for argument in sys.argv[1:]]
    header = ["Dataset", "Selected", f"Recall@{LIST_LENGTH}, popularity", "Default fit"]
    header += ["Standard error of the difference", "Ratio", "CPU time of the fit"]
    print(tabulate(rows, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
