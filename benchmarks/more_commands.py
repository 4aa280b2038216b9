"""Time ranking, fold-in, side features, `complete` and the file formats, in the shell and Python.

The data is synthetic, with the shapes of MovieLens 1M and 10M. Prints Markdown:
python benchmarks/more_commands.py
"""

import os
import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from commands import time_command
from scipy import io, sparse
from tabulate import tabulate

import mfbench


def write_inputs(size: str) -> None:
    ratings = mfbench.load(f"synthetic-{size}").ratings
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"user": ratings.users, "item": ratings.items, "rating": ratings.values})
    frame.to_parquet(f"{size}.parquet")
    frame.to_json(f"{size}.jsonl", orient="records", lines=True)
    frame[["user", "item"]].to_parquet(f"clicks-{size}.parquet")
    frame[:20].assign(user="new").to_csv(f"history-{size}.csv", index=False)
    matrix = sparse.coo_array((ratings.values, (ratings.users, ratings.items)))
    sparse.save_npz(f"{size}.npz", matrix, compressed=False)
    io.mmwrite(f"{size}.mtx", matrix)
    item_features = {
        "item": np.arange(ratings.n_items),
        "year": rng.integers(1920, 2020, ratings.n_items),
        "genre": rng.choice(list("abcdefghijklmnop"), ratings.n_items),
    }
    pd.DataFrame(item_features).to_csv(f"items-{size}.csv", index=False)
    row_count = len(ratings) // 500
    table = rng.normal(size=(row_count, 12)) @ rng.normal(size=(12, 100))
    table += rng.normal(size=table.shape)
    table[rng.random(table.shape) < 0.3] = np.nan
    np.save(f"table-{size}.npy", table)


def build_cases(size: str) -> dict[str, Callable[[], object]]:
    """Map each command line to the equivalent Python call."""
    ratings_path = f"{size}.parquet"
    clicks_path = f"clicks-{size}.parquet"
    items_path = f"items-{size}.csv"
    history_path = f"history-{size}.csv"
    table_path = f"table-{size}.npy"
    paths = [f"{size}.{extension}" for extension in ("parquet", "jsonl", "npz", "mtx")]
    return {f"inspect {path}": partial(mfbench.load, path) for path in paths} | {
        f"fit {clicks_path} --algorithm ials --output lists": partial(
            mfbench.fit, clicks_path, "ials", "lists"
        ),
        "recommend lists --all": lambda: list(mfbench.load_model("lists").recommend_all()),
        f"fit {ratings_path} --algorithm biased-mf --item-features {items_path} --output model": (
            partial(mfbench.fit, ratings_path, "biased-mf", "model", item_features=items_path)
        ),
        f"recommend model --history {history_path} --user new": (
            lambda: mfbench.load_model("model").recommend("new", history=history_path)
        ),
        f"complete {table_path} --output filled.npy --force": (
            lambda: mfbench.complete(np.load(table_path))
        ),
    }


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        for size in "1m", "10m":
            write_inputs(size)
            for command, python_call in build_cases(size).items():
                rows.append(time_command(command, python_call))
    print(tabulate(rows, ["Command", "Cold", "Warm", "Python"], "github"))


if __name__ == "__main__":
    main()
