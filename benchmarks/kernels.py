"""Measure the two-thread speedup, and the SGD and ALS kernels against the machine's peak rates.

Prints Markdown. Run benchmarks/netflix_files.py first, then: python benchmarks/kernels.py
"""

import tempfile
import timeit
from collections.abc import Callable

import numpy as np
from netflix_files import NETFLIX_DIRECTORY
from tabulate import tabulate

import mfbench
from mfbench.kernels.threads import open_thread_pool

RANK = 64
CORE_METHODS = {
    "SGD": {"name": "biased-mf", "params": {"rank": RANK, "epochs": 4}},
    "ALS": {"name": "biased-mf", "params": {"rank": RANK, "epochs": 2, "solver": "als"}},
}
OTHER_METHODS = {
    "bias": {"name": "bias"},
    "svdpp": {"name": "svdpp", "params": {"epochs": 3}},
    "bayes-mf": {"name": "bayes-mf", "params": {"epochs": 5, "time": False}},
    "autorec": {"name": "autorec", "params": {"epochs": 2}},
    "cf-nade": {"name": "cf-nade", "params": {"epochs": 2, "based": "user", "factors": 50}},
    "apg": {"name": "apg", "params": {"epochs": 4, "max_rank": 8}},
}
# SGD: a dot product and two updates, which read and write both vectors. ALS, for users and for
# items: the score and, per block of 16 coordinates, the Gram matrix, two sums and the update.
FLOPS_PER_RATING = {"SGD": 8 * RANK, "ALS": 2 * (2 * RANK + RANK // 16 * (2 * 16 * 16 + 6 * 16))}
BYTES_PER_RATING = {"SGD": 16 * RANK, "ALS": 2 * 4 * RANK}


def measure_min_seconds(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, number=1, repeat=7))


def measure_peak_rates() -> tuple[float, float]:
    """Return BLAS's matrix-product FLOP/s and the memory bandwidth in bytes per second."""
    matrices = np.ones((2, 2000, 2000), np.float32)
    buffer = np.ones(1 << 28, np.float32)

    def square_matrix(chunk: slice) -> None:
        np.matmul(matrices[chunk.start], matrices[chunk.start])

    def negate_chunk(chunk: slice) -> None:
        np.negative(buffer[chunk], out=buffer[chunk])

    with open_thread_pool(2) as thread_pool:
        matmul_seconds = measure_min_seconds(lambda: thread_pool.parallel_for(2, 1, square_matrix))
        negate_seconds = measure_min_seconds(
            lambda: thread_pool.parallel_for(len(buffer), 1 << 22, negate_chunk)
        )
    return 4 * 2000**3 / matmul_seconds, 2 * buffer.nbytes / negate_seconds


def measure_seconds_per_rating(dataset: object, method: object, thread_count: int) -> float:
    """Return the median epoch time divided by the number of training ratings."""
    config = {"datasets": [dataset], "split": {"repeats": 1}, "algorithms": [method]}
    with tempfile.TemporaryDirectory() as output_directory:
        (record,) = mfbench.run(config, out=output_directory, threads=thread_count)
    return float(np.median(np.diff(record.trace.seconds))) / record.n_train


def main() -> None:
    peak_flops, peak_bandwidth = measure_peak_rates()
    rows = []
    for size_label, dataset, methods in (
        ("10M", "synthetic-10m", CORE_METHODS | OTHER_METHODS),
        ("100M", {"path": str(NETFLIX_DIRECTORY)}, CORE_METHODS),
    ):
        for name, method in methods.items():
            serial_seconds = measure_seconds_per_rating(dataset, method, 1)
            parallel_seconds = measure_seconds_per_rating(dataset, method, 2)
            row = [
                name,
                size_label,
                f"{1e9 * serial_seconds:.1f} ns",
                f"{1e9 * parallel_seconds:.1f} ns",
                f"{serial_seconds / parallel_seconds:.2f}x",
            ]
            if name in CORE_METHODS:
                row.append(f"{FLOPS_PER_RATING[name] / peak_flops / parallel_seconds:.0%}")
                row.append(f"{BYTES_PER_RATING[name] / peak_bandwidth / parallel_seconds:.0%}")
            rows.append(row)
    header = ["One epoch of", "Synthetic ratings", "1 thread, per rating", "2 threads", "Speedup"]
    header += [f"Of {peak_flops / 1e9:.0f} GFLOP/s", f"Of {peak_bandwidth / 1e9:.0f} GB/s"]
    print(tabulate(rows, header, "github"))


if __name__ == "__main__":
    main()
