"""Write the same tiny synthetic dataset in each file format: python datasets/make_samples.py"""

from pathlib import Path

import numpy as np

from mfbench.datasets.synthetic import SyntheticRatingsConfig

SAMPLES_DIRECTORY = Path(__file__).parent / "samples"


def write_sample(name: str, lines: list[str]) -> None:
    path = SAMPLES_DIRECTORY / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def main() -> None:
    ratings = SyntheticRatingsConfig(users=12, items=8, ratings=40).generate().ratings
    assert ratings.times is not None
    timestamps = ratings.times // 86_400 * 86_400  # the Netflix format has a resolution of one day
    columns = ratings.users + 1, ratings.items + 1, ratings.values.astype(int), timestamps
    rows = [tuple(map(int, row)) for row in zip(*columns, strict=True)]
    write_sample("u.data", ["\t".join(map(str, row)) for row in rows])
    write_sample("ratings.dat", ["::".join(map(str, row)) for row in rows])
    header = "userId,movieId,rating,timestamp"
    csv_lines = [
        f"{user},{item},{rating:.1f},{timestamp}" for user, item, rating, timestamp in rows
    ]
    write_sample("ratings.csv", [header, *csv_lines])

    blocks = {item: [f"{item}:"] for item in sorted({row[1] for row in rows})}
    for user, item, rating, timestamp in rows:
        blocks[item].append(f"{user},{rating},{np.datetime64(timestamp // 86_400, 'D')}")
    write_sample("combined_data_1.txt", [line for block in blocks.values() for line in block])
    for item, block in blocks.items():
        write_sample(f"netflix/training_set/mv_{item:07}.txt", block)
    probe_blocks = [block for block in blocks.values() if len(block) > 3]
    write_sample(
        "netflix/probe.txt", [line.split(",")[0] for block in probe_blocks for line in block[:2]]
    )


if __name__ == "__main__":
    main()
