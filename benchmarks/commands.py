"""Time each command from the shell, with cold and warm caches, and the equivalent Python call.

A cold run has no compiled kernels and no parsed copy of the input file. Prints Markdown. Requires
MovieLens 1M: python benchmarks/commands.py
"""

import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate
from timing import ONE_SPLIT_CONFIG, run_python

import mfbench

REPORT_CONFIG = {  # produces 10,000 records
    "datasets": [{"name": "tiny", "synthetic": {"users": 200, "items": 50, "ratings": 2000}}],
    "split": {"repeats": 10},
    "algorithms": [{"name": "bias", "grid": {"reg_user": [*range(40)], "reg_item": [*range(25)]}}],
}


def write_inputs() -> None:
    with zipfile.ZipFile(mfbench.download("movielens-1m")) as archive:
        Path("ml-1m.dat").write_bytes(archive.read("ml-1m/ratings.dat"))
    ratings = mfbench.load("synthetic-10m").ratings
    ids = np.array([f"A{n * 2654435761 % 2**48:012X}" for n in range(ratings.n_users)], object)
    columns = {"user": ids[ratings.users], "item": ids[ratings.items], "rating": ratings.values}
    pd.DataFrame(columns).sample(frac=1, random_state=0).to_csv("text-ids-10m.csv", index=False)
    mfbench.run(REPORT_CONFIG, out="records-10000")


def build_cases(path: str) -> dict[str, Callable[[], object]]:
    """Map each command line on the rating file `path` to the equivalent Python call."""
    user = mfbench.load(path).user_ids[0]
    settings = {"datasets": [{"path": path}]}
    return {
        f"inspect {path}": lambda: mfbench.load(path).summary(),
        f"split {path} --output parts": partial(mfbench.split, path, "parts", {"repeats": 1}),
        f"run {ONE_SPLIT_CONFIG} --force --set datasets=[{{'path':'{path}'}}]": partial(
            mfbench.run, ONE_SPLIT_CONFIG, settings=settings, force=True
        ),
        f"fit {path} --algorithm biased-mf --output model": partial(
            mfbench.fit, path, "biased-mf", "model"
        ),
        f"predict model {path}": lambda: mfbench.load_model("model").predict(path),
        f"recommend model --user {user}": lambda: mfbench.load_model("model").recommend(user),
    }


def time_command(command: str, python_call: Callable[[], object] | None) -> list[str]:
    """Return a table row with the cold and warm times of `command`, and that of `python_call`."""
    durations = []
    with tempfile.TemporaryDirectory() as cache_directory:
        for _ in "cold", "warm":
            shutil.rmtree("parts", ignore_errors=True)
            usage = run_python(
                *("-m", "mfbench", *command.split()),
                data_directory=Path(cache_directory),
                NUMBA_CACHE_DIR=cache_directory,
            )
            durations.append(usage.seconds)
    if python_call:
        time_call(python_call)  # warm up
        durations.append(time_call(python_call))
    label = command.partition(" --force")[0].replace(ONE_SPLIT_CONFIG, "one-split")
    return [f"`{label}`", *(f"{seconds:.2f} s" for seconds in durations)]


def time_call(python_call: Callable[[], object]) -> float:
    shutil.rmtree("parts", ignore_errors=True)
    start_time = time.perf_counter()
    python_call()
    return time.perf_counter() - start_time


def main() -> None:
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        write_inputs()
        cases = {
            "--help": None,
            "list": partial(mfbench.names, "algorithms"),
            "run quickstart --force": partial(mfbench.run, "quickstart", force=True),
            "report records-10000": lambda: mfbench.render(mfbench.read_records("records-10000")),
        }
        cases |= build_cases("ml-1m.dat") | build_cases("text-ids-10m.csv")
        rows = [time_command(command, python_call) for command, python_call in cases.items()]
    print(tabulate(rows, ["Command", "Cold", "Warm", "Python"], "github"))


if __name__ == "__main__":
    main()
