"""Reading of rating tables exported by other programs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import to_triples
from pyarrow import parquet
from scipy import io, sparse

import mfbench
from mfbench import InputError

ROWS = [(11, 5, 4), (11, 6, 2), (11, 8, 5), (12, 5, 3), (12, 7, 1), (14, 6, 5), (14, 8, 4)]
FRAME = pd.DataFrame(ROWS, columns=["user", "item", "rating"])
EXPECTED_TRIPLES = [(str(user), str(item), rating) for user, item, rating in ROWS]
SPARSE_RATINGS = sparse.csr_array((FRAME.rating, (FRAME.user, FRAME.item)))


def format_rows(header, row_template):
    """Return `ROWS` as text. In `row_template`, {n} is the one-based row number."""
    lines = [row_template.format(*row, n=row_number) for row_number, row in enumerate(ROWS, 1)]
    return "\n".join([header, *lines]) + "\n"


def load_sorted_triples(path, **options):
    return sorted(to_triples(mfbench.load(path, **options)))


@pytest.mark.parametrize(
    "content",
    [
        format_rows('"who" "what" "stars"', '"{n}" {} {} {}'),  # R's write.table
        format_rows('"","user","item","rating"', '"{n}",{},{},{}'),
        format_rows("Unnamed: 0,a,b,c", "{n},{},{},{}"),
        format_rows("V1,V2,V3", "{},{},{}"),
        format_rows("userID,placeID,rating,food_rating", "{},{},{},1"),
        format_rows("user,item,review,rating", '{},{},"Fine.\n\nA, ""B""",{}'),
        format_rows("user;item;rating;date", "{};{};{};2{n} Aug 2020"),
        format_rows("", '{{"reviewerID": "{}", "asin": {}, "overall": {}, "style": {{"a": 1}}}}'),
    ],
    ids=range(8),
)
def test_load_reads_same_ratings_from_each_text_export(write_file, content):
    assert load_sorted_triples(write_file(content)) == EXPECTED_TRIPLES


def write_spark_csv(directory):
    directory.mkdir()
    (directory / "_SUCCESS").touch()
    for index, shard in enumerate([FRAME[:3], FRAME[3:]]):
        shard.to_csv(directory / f"part-0000{index}-ab12-c000.csv", index=False)


@pytest.mark.parametrize(
    ("name", "write_source", "options"),
    [
        ("parts", write_spark_csv, {}),
        ("parts", lambda path: parquet.write_to_dataset(pa.table(FRAME), path), {}),
        ("parts", lambda path: parquet.write_to_dataset(pa.table(FRAME), path, ["user"]), {}),
        ("r.xlsx", lambda path: FRAME.to_excel(path, startrow=2, startcol=1), {}),
        ("r.npz", lambda path: sparse.save_npz(path, SPARSE_RATINGS), {}),
        ("r.npy", lambda path: np.save(path, SPARSE_RATINGS.toarray()), {"missing": 0}),
        ("r.npy", lambda path: np.save(path, ROWS), {"columns": ["user", "item", "rating"]}),
        ("r.mat", lambda path: io.savemat(path, {"R": SPARSE_RATINGS.toarray()}), {"missing": 0}),
    ],
)
def test_load_reads_same_ratings_from_each_file_format(name, write_source, options):
    write_source(Path(name))
    assert load_sorted_triples(name, **options) == EXPECTED_TRIPLES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_rows("", "{n},{},{},{}"), "row numbers.*--columns skip,user,item,rating"),
        (format_rows("@RELATION r\n@DATA", "{},{},{}"), "is an ARFF file"),
        ('[{"user": 1}]', "is a JSON array"),
        (b"SQLite format 3\0", "is an SQLite database"),
    ],
    ids=range(4),
)
def test_load_rejects_file_that_is_not_a_rating_table(write_file, content, message):
    with pytest.raises(InputError, match=message):
        mfbench.load(write_file(content))


@pytest.mark.parametrize(
    ("header", "extra_field"),
    [
        ("user,item,timestamp", ""),
        ("", ""),
        ("userID,artistID,tagID,timestamp", "{n},"),
        ("userId,movieId,tag,timestamp", "fun,"),
    ],
)
def test_load_reads_timestamped_pairs_as_implicit_feedback(write_file, header, extra_field):
    content = format_rows(header, "{},{}," + extra_field + "160000000{}")
    dataset = mfbench.load(write_file(content))
    assert dataset.is_implicit
    assert dataset.ratings.range == (1, 1)
    assert dataset.ratings.times.min() >= 1_600_000_000


def test_load_dense_array_requires_missing_option():
    np.save("r.npy", SPARSE_RATINGS.toarray())
    with pytest.raises(InputError, match="--missing 0"):
        mfbench.load("r.npy")


def test_load_rejects_unsupported_time_dtype():
    FRAME.assign(time=pd.Timedelta(1, "s")).to_parquet("r.parquet")
    with pytest.raises(InputError, match="'time' holds duration"):
        mfbench.load("r.parquet")


def test_load_notes_skipped_lines_and_columns(write_file):
    content = format_rows("My ratings\nuser,item,rating,mood", "{},{},{},ok")
    notes = str(mfbench.load(write_file(content)).notes)
    assert "'My ratings'" in notes
    assert "'mood'" in notes


def test_split_keeps_symmetric_entries_in_same_set():
    upper_triangle = sparse.triu(sparse.random_array((40, 40), density=0.4, rng=0), 1)
    io.mmwrite("r.mtx", upper_triangle + upper_triangle.T, symmetry="symmetric")
    test_frame = pd.read_csv(mfbench.split("r.mtx", "splits", {"repeats": 1})[1])
    pairs = set(zip(test_frame.user, test_frame.item, strict=True))
    assert pairs
    assert pairs == {(item, user) for user, item in pairs}


def test_predict_skips_header_of_pairs_file(write_file):
    assert len(mfbench.fit(FRAME, "bias").predict(write_file("cust,prod\n11,5\n12,6\n"))) == 2
