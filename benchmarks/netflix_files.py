"""Write the dataset `synthetic-netflix` to data/synthetic-netflix, in the Netflix Prize format."""

from pathlib import Path

import numpy as np
import pyarrow as pa

import mfbench
from mfbench.io.writers import format_csv_lines

NETFLIX_DIRECTORY = Path(__file__).parent.parent / "data" / "synthetic-netflix"
MAX_CUSTOMER_ID = 2_649_429


def write_netflix_files(output_directory: Path) -> None:
    """Write one file per movie. As in the real files, customer ids are sparse and unordered."""
    ratings = mfbench.load("synthetic-netflix").ratings
    rng = np.random.default_rng(0)
    customer_ids = 1 + rng.choice(MAX_CUSTOMER_ID, ratings.n_users, replace=False)
    movie_order = np.argsort(ratings.items.astype(np.int16), kind="stable")
    training_directory = output_directory / "training_set"
    training_directory.mkdir(parents=True)
    for movie_id, rows in enumerate(np.split(movie_order, ratings.item_counts.cumsum()[:-1]), 1):
        dates = pa.array((ratings.times[rows] // 86_400).astype(np.int32), pa.date32())
        lines = format_csv_lines(
            [customer_ids[ratings.users[rows]], ratings.values[rows].astype("i1"), dates]
        )
        (training_directory / f"mv_{movie_id:07}.txt").write_bytes(b"%d:\n" % movie_id + lines)
    for name, counts in ("user", ratings.user_counts), ("movie", ratings.item_counts):
        print(f"{len(counts):,} {name}s: median {np.median(counts):,.0f}, max {counts.max():,}")


if __name__ == "__main__":
    write_netflix_files(NETFLIX_DIRECTORY)
