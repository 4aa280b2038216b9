"""Compare the speed of HEAD with that of an earlier commit, in interleaved runs.

Prints Markdown. Requires git, MovieLens 100K and 1M: python benchmarks/release.py COMMIT
"""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from tabulate import tabulate
from timing import run_python

import mfbench
from mfbench.datasets.cache import get_data_directory

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
Benchmark = Callable[[Path], tuple[float, str]]
"""Maps a checkout directory to the elapsed seconds and the formatted RMSE, which may be empty."""

# CF-NADE runs only a few epochs, because every epoch takes the same time.
FIT_PARAMS = {
    "llorma": {},
    "autorec": {},
    "abcf": {},
    "cf-nade": {"layers": 2, "epochs": 20},
}
# This script also runs under earlier commits, so its imports must exist there. The first release
# has no `backoff` parameter, and its records have no `metrics` field.
FIT_SCRIPT = """
import json, sys, mfbench
from pathlib import Path
from mfbench.algorithms.registry import find_algorithm
name = sys.argv[1]
params = json.loads(sys.argv[2])
if "backoff" in find_algorithm(name).model_fields:
    params["backoff"] = 0
config = {"datasets": ["movielens-1m"], "algorithms": [{"name": name, "params": params}]}
(record,) = mfbench.run(config | {"split": {"repeats": 1}}, out="fits", force=True)
rmse = record.metrics["rmse"] if hasattr(record, "metrics") else record.rmse
Path("result.txt").write_text(f"{record.fit_seconds} {rmse:.4f}")
"""


def get_working_directory(checkout: Path) -> Path:
    """Return the directory of the outputs, parsed data and compiled kernels of `checkout`."""
    return checkout.with_suffix(".work")


def time_command(command: str, checkout: Path, cold_cache: bool = False) -> tuple[float, str]:
    working_directory = get_working_directory(checkout)
    os.chdir(working_directory)
    with tempfile.TemporaryDirectory() as empty_directory:
        cache_directory = Path(empty_directory) if cold_cache else working_directory
        usage = run_python(
            *("-m", "mfbench", *command.split()),
            data_directory=cache_directory,
            PYTHONPATH=str(checkout),
            NUMBA_CACHE_DIR=str(cache_directory),
        )
    return usage.seconds, ""


def time_fit(name: str, checkout: Path) -> tuple[float, str]:
    os.chdir(get_working_directory(checkout))
    arguments = ["-c", FIT_SCRIPT, name, json.dumps(FIT_PARAMS[name])]
    run_python(*arguments, data_directory=get_data_directory(), PYTHONPATH=str(checkout))
    seconds, rmse = Path("result.txt").read_text().split()
    return float(seconds), rmse


def compare_checkouts(
    title: str, benchmark: Benchmark, checkouts: list[Path], repeat_count: int
) -> list[str]:
    """Return a table row with the median time and the RMSE of the old and the new checkout."""
    repetitions = [[benchmark(checkout) for checkout in checkouts] for _ in range(repeat_count)]
    old_results, new_results = zip(*repetitions, strict=True)
    old_seconds = median(seconds for seconds, _ in old_results)
    new_seconds = median(seconds for seconds, _ in new_results)
    speedup = old_seconds / new_seconds
    rmse_values = [rmse for _, rmse in repetitions[0]]
    return [title, f"{old_seconds:.2f} s", f"{new_seconds:.2f} s", f"{speedup:.1f}x", *rmse_values]


def prepare_checkout(commit: str, checkout: Path) -> None:
    """Extract `commit` to `checkout`, write the input files and warm its caches."""
    archive_path = checkout.with_suffix(".zip")
    subprocess.run(
        ["git", "archive", "--output", archive_path, commit], cwd=REPOSITORY_ROOT, check=True
    )
    with zipfile.ZipFile(archive_path) as source_archive:
        source_archive.extractall(checkout)
    working_directory = get_working_directory(checkout)
    working_directory.mkdir()
    with zipfile.ZipFile(mfbench.download("movielens-100k")) as dataset_archive:
        (working_directory / "u.data").write_bytes(dataset_archive.read("ml-100k/u.data"))
    (working_directory / "pairs.csv").write_text("user,item\n1,1\n2,2\n3,3\n")
    for command in "run u.data", "fit u.data --algorithm biased-mf --output model", "list":
        time_command(command, checkout)


def main() -> None:
    old_commit = sys.argv[1]
    time_run = partial(time_command, "run u.data --force")
    cases = [
        ("`run u.data`, cold cache", partial(time_run, cold_cache=True), 2),
        ("`run u.data`", time_run, 3),
    ]
    for command in "list", "predict model pairs.csv", "recommend model --user 1":
        cases.append((f"`{command}`", partial(time_command, command), 7))
    for name in FIT_PARAMS:
        cases.append((f"A fit of `{name}`", partial(time_fit, name), 1))
    with tempfile.TemporaryDirectory() as directory:
        checkouts = [Path(directory, "old"), Path(directory, "new")]
        prepare_checkout(old_commit, checkouts[0])
        prepare_checkout("HEAD", checkouts[1])
        rows = [
            compare_checkouts(title, benchmark, checkouts, repeat_count)
            for title, benchmark, repeat_count in cases
        ]
    header = ["Benchmark", old_commit, "HEAD", "Speedup", f"RMSE at {old_commit}", "RMSE at HEAD"]
    print(tabulate(rows, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
