"""Measure two times that records do not contain: a whole process, and a fit under CPU contention.

Prints Markdown. Requires Surprise and MovieLens 1M: python benchmarks/process.py
"""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from statistics import median

from tabulate import tabulate
from timing import ONE_SPLIT_CONFIG, run_python

import mfbench

REPEAT_COUNT = 5
SURPRISE_SCRIPT = """
import sys
from surprise import SVD, Dataset, Reader, accuracy
from surprise.model_selection import train_test_split
data = Dataset.load_from_file(sys.argv[1], Reader("ml-1m"))
train, test = train_test_split(data, test_size=0.1, random_state=0)
model = SVD(n_factors=32, n_epochs=22, lr_all=0.01, reg_all=0.04, init_std_dev=0.02)
accuracy.rmse(model.fit(train).test(test))
"""


def benchmark_whole_process(directory: Path) -> str:
    """Return a table of the median times from process start to the printed RMSE."""
    with zipfile.ZipFile(mfbench.download("movielens-1m")) as archive:
        ratings_path = archive.extract("ml-1m/ratings.dat", directory)
    arguments = ["-m", "mfbench", "run", ONE_SPLIT_CONFIG, "--force", "--out", directory / "runs"]
    arguments += ["--set", f"datasets=[{{path: '{ratings_path}'}}]"]
    run_python(*arguments, data_directory=directory / "cached")
    repetitions = [
        (
            run_python("-c", SURPRISE_SCRIPT, ratings_path, data_directory=directory).seconds,
            run_python(*arguments, data_directory=directory / f"empty{index}").seconds,
            run_python(*arguments, data_directory=directory / "cached").seconds,
        )
        for index in range(REPEAT_COUNT)
    ]
    medians = [median(durations) for durations in zip(*repetitions, strict=True)]
    labels = ("Surprise", "mfbench, file not read before", "mfbench, file read before")
    rows = [
        (label, f"{seconds:.2f} s", f"{medians[0] / seconds:.1f}x")
        for label, seconds in zip(labels, medians, strict=True)
    ]
    return tabulate(rows, ["File to printed RMSE", "Time", "Speedup"], "github")


def measure_fit_seconds(solver: str, thread_count: int, output_directory: Path) -> float:
    settings = {"algorithms.0.params.solver": solver, "split.repeats": REPEAT_COUNT}
    records = mfbench.run(
        ONE_SPLIT_CONFIG, out=output_directory, settings=settings, force=True, threads=thread_count
    )
    return median(record.fit_seconds for record in records)


def benchmark_contention(output_directory: Path) -> str:
    """Return a table of fit times with and without another process that occupies one core."""
    rows = []
    for solver in ("sgd", "als"):
        serial_seconds = measure_fit_seconds(solver, 1, output_directory)
        parallel_seconds = measure_fit_seconds(solver, 2, output_directory)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as load_process:
            try:
                contended_seconds = measure_fit_seconds(solver, 2, output_directory)
            finally:
                load_process.kill()
        rows.append(
            [
                solver,
                f"{serial_seconds:.2f} s",
                f"{parallel_seconds:.2f} s",
                f"{contended_seconds:.2f} s",
                f"{contended_seconds / serial_seconds:.2f}",
            ]
        )
    header = ["Fit", "1 thread", "2 threads", "2 threads, one core busy", "Busy / 1 thread"]
    return tabulate(rows, header, "github", disable_numparse=True)


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as directory:
        print(benchmark_whole_process(Path(directory)), end="\n\n")
        print(benchmark_contention(Path(directory)))


if __name__ == "__main__":
    main()
