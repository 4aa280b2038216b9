"""Compare mfbench with pandas at loading Netflix-shaped text files, and time a complete run.

Prints Markdown. Run benchmarks/netflix_files.py first, then: python benchmarks/loading.py
"""

import tempfile
from pathlib import Path

from netflix_files import NETFLIX_DIRECTORY
from tabulate import tabulate
from timing import ResourceUsage, run_python

MFBENCH_SCRIPT = "import mfbench, sys; mfbench.load(sys.argv[1])"
# Each pandas script produces the same four columns as mfbench. Unlike mfbench, none of them sorts,
# checks for duplicates or writes a cache.
PANDAS_PREAMBLE = """
import io, sys
from pathlib import Path
import numpy as np, pandas as pd
paths = sorted(Path(sys.argv[1]).rglob("mv_*.txt"))
names = ["user", "rating", "date"]
dtypes = {"user": "int32", "rating": "int8"}
"""
PER_FILE_TEMPLATE = """
frames = [pd.read_csv(path, skiprows=1, header=None, names=names, %s) for path in paths]
frame = pd.concat(frames, ignore_index=True)
frame["item"] = np.repeat([int(path.stem[3:]) for path in paths], list(map(len, frames)))
"""
CONCATENATED_TEMPLATE = """
bodies = [path.read_bytes().partition(b"\\n")[2] for path in paths]
row_counts = [body.count(b"\\n") for body in bodies]
buffer = io.BytesIO(b"".join(bodies))
del bodies
frame = pd.read_csv(buffer, header=None, names=names, %s)
frame["item"] = np.repeat(np.int16([int(path.stem[3:]) for path in paths]), row_counts)
"""
DATE_CONVERSION = (
    "frame['date'] = pd.to_datetime(frame['date'].cat.categories)[frame['date'].cat.codes]"
)
ARROW_OPTIONS = "engine='pyarrow', dtype_backend='pyarrow'"
C_OPTIONS = "dtype=dtypes | {'date': 'category'}"
PANDAS_SCRIPTS = {
    "pandas, each file, Arrow engine": PER_FILE_TEMPLATE % ARROW_OPTIONS,
    "pandas, files joined, C engine": CONCATENATED_TEMPLATE % C_OPTIONS + DATE_CONVERSION,
    "pandas, files joined, Arrow engine": CONCATENATED_TEMPLATE % ARROW_OPTIONS,
}


def run_with_warm_page_cache(*arguments: object, data_directory: Path) -> ResourceUsage:
    """Read the input files first, so that the measurement excludes disk I/O."""
    for path in NETFLIX_DIRECTORY.rglob("*.txt"):
        path.read_bytes()
    return run_python(*arguments, data_directory=data_directory)


def main() -> None:
    scripts = {name: PANDAS_PREAMBLE + script for name, script in PANDAS_SCRIPTS.items()}
    scripts["mfbench, first load"] = MFBENCH_SCRIPT
    scripts["mfbench, later loads"] = MFBENCH_SCRIPT
    config_path = Path(__file__).with_name("netflix-shaped.yaml")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        usages = {}
        for name, script in scripts.items():
            usages[name] = run_with_warm_page_cache(
                "-c", script, NETFLIX_DIRECTORY, data_directory=directory
            )
        arguments = ["-m", "mfbench", "run", config_path, "--out", directory / "runs", "--force"]
        run_usage = run_with_warm_page_cache(*arguments, data_directory=directory / "new")
    min_pandas_seconds = min(usages[name].seconds for name in PANDAS_SCRIPTS)
    rows = [
        [name, *usage.format_columns(), f"{min_pandas_seconds / usage.seconds:.1f}x"]
        for name, usage in usages.items()
    ]
    rows.append(["`biased-mf`, text files to table", *run_usage.format_columns(), ""])
    header = ["100 million synthetic ratings", "Time", "Peak memory", "Speedup over pandas"]
    print(tabulate(rows, header, "github"))


if __name__ == "__main__":
    main()
