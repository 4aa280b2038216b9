"""Reading of wide tables, Parquet, MatrixMarket and DataFrames, and the compiled fast path."""

import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import make_rating_frame, to_triples
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from scipy import sparse

import mfbench
from mfbench import InputError, load
from mfbench.io.tables import dataset_builder, fast_path, rows, text
from mfbench.io.tables.options import ReadOptions
from mfbench.io.tables.reader import read_dataset, read_pairs

ORIGINAL_SCAN_CHUNK = fast_path.scan_chunk
RATING_FRAME = make_rating_frame()
ALLOW_FUNCTION_FIXTURES = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
NAMED_TRIPLES = [
    ("ann", "A", 4),
    ("ann", "C", 0),
    ("bob", "B", -2),
    ("cat", "A", 1),
    ("cat", "C", 5),
]
NUMBERED_TRIPLES = [("1", "1", 4), ("1", "3", 0), ("2", "2", -2), ("3", "1", 1), ("3", "3", 5)]
MATRIX_MARKET_TEXT = "%%MatrixMarket matrix coordinate real general\n% a note\n3 3 5\n"
MATRIX_MARKET_TEXT += "1 1 4\n1 3 0\n2 2 -2\n3 1 1\n3 3 5\n"


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("user,A,B,C\nann,4,,0\nbob,,-2,\ncat,1,,5", {}, NAMED_TRIPLES),
        (",A,B,C\nann,4,NA,0\nbob,NA,-2,NA\ncat,1,NA,5", {}, NAMED_TRIPLES),
        ("Scores;;;\r\nuser;A;B;C\r\nann;4,0;;0\r\n;;;\r\nbob;;-2;\r\ncat;1;;5", {}, NAMED_TRIPLES),
        ("movie,ann,bob,cat\nA,4,,1\nB,,-2,\nC,0,,5", {}, NAMED_TRIPLES),
        (
            "who,A,B,C\nann,4,?,0\nbob,?,-2,?\ncat,1,?,5",
            {"wide": "users", "missing": "?"},
            NAMED_TRIPLES,
        ),
        ("A B C\nann 4 NA 0\nbob NA -2 NA\ncat 1 NA 5", {"wide": "users"}, NAMED_TRIPLES),
        ("4,,0\n,-2,\n1,,5", {"wide": "users"}, NUMBERED_TRIPLES),
        ("4 99 1\n99 -2 99\n0 99.0 5", {"wide": "items", "missing": 99}, NUMBERED_TRIPLES),
        ("2,4,99,0\n1,99,-2,99\n2,1,99,5", {"wide": "users", "missing": "99"}, NUMBERED_TRIPLES),
        ("1,4,,0\n2,,-2,\n3,1,,5", {"wide": "users"}, NUMBERED_TRIPLES),
        ("userId,1,2,3\n1,4,,0\n2,,-2,\n3,1,,5", {}, NUMBERED_TRIPLES),
        (MATRIX_MARKET_TEXT, {}, NUMBERED_TRIPLES),
        ("1,1,4\n1,3,0\n2,1,-1\n2,2,-2\n3,1,1\n3,3,5", {"missing": -1}, NUMBERED_TRIPLES),
    ],
)
def test_load_reads_same_ratings_from_each_layout(write_file, content, options, expected):
    assert to_triples(load(write_file(content), **options)) == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("4,99,0\n99,-2,99\n1,99,5", {"wide": "users"}, "such as 99 .* --missing 99"),
        ("user,A,A\nann,4,\nbob,,2", {"wide": "users"}, "two columns are named 'A'"),
        ("user,A,B\nann,4,\nbob,,two", {"wide": "users"}, "line 3: the rating 'two'"),
        ("user,A,B,C\nann,4,,1\nbob,,2,1\nTotal,4,2,2", {}, "line 4: the row 'Total' aggregates"),
        ("user,A,B,Mean\nann,4,,4\nbob,,2,2", {}, "the column 'Mean' aggregates"),
        ("4,1\n,-2,\n1,,5", {"wide": "users"}, "line 1: the row has 2 fields; expected 3"),
        ("4,99,0,\n99,-2,99,\n1,99,5,", {"wide": "users"}, "such as 99"),
        ("1,2,3,4,5,6\n1,2,3,4,5,6", {}, "--wide users"),
        (MATRIX_MARKET_TEXT[:-6], {}, "not valid MatrixMarket"),
        (MATRIX_MARKET_TEXT.replace("3 3 5\n1", "3 3 99999999999\n1"), {}, "too short"),
        (MATRIX_MARKET_TEXT.replace("real", "pattern"), {}, "pattern entries"),
        (b"PAR1\x15\x04", {}, "corrupt or truncated"),
    ],
)
def test_load_rejects_ambiguous_or_corrupt_file(write_file, content, options, message):
    with pytest.raises(InputError, match=message):
        load(write_file(content), **options)


@pytest.mark.parametrize(
    "transform",
    [
        lambda frame: frame,
        lambda frame: frame.rename(columns={"user": "User ID", "rating": "Stars"}).iloc[::-1, ::-1],
        lambda frame: frame.astype({"user": "category", "rating": "int8"}).assign(review="fine"),
        lambda frame: frame.assign(time=pd.to_datetime(frame["time"], unit="s", utc=True)),
        lambda frame: frame.assign(time=frame["time"] * 1000.0),
        lambda frame: frame.set_index(["user", "item"]),
    ],
)
def test_load_dataframe_and_parquet_match_csv(transform):
    RATING_FRAME.to_csv("r.csv", index=False)
    transform(RATING_FRAME).to_parquet("r.parquet")
    with zipfile.ZipFile("r.zip", "w") as archive:
        archive.write("r.parquet", "export/scores.bin")
        archive.writestr("export/README.md", "about")
    sources = ["r.csv", "r.parquet", "r.zip", transform(RATING_FRAME), pa.table(RATING_FRAME)]
    assert len({load(source).compute_digest() for source in sources}) == 1


def test_load_keeps_explicit_zeros_of_pivot_and_sparse_matrix():
    frame = pd.DataFrame(NAMED_TRIPLES, columns=["user", "item", "rating"])
    pivot_table = frame.pivot(index="item", columns="user", values="rating")
    assert to_triples(load(pivot_table)) == NAMED_TRIPLES
    matrix = sparse.csr_array(([4.0, 0.0], ([0, 2], [1, 1])))
    assert to_triples(load(matrix)) == [("0", "1", 4), ("2", "1", 0)]
    assert to_triples(load(np.array([[np.nan, 4.0]]), wide="users")) == [("0", "1", 4)]


def test_load_converts_ids_to_strings_and_reports_row_of_missing_id():
    frame = pd.DataFrame({"user": [1, "a"], "item": [7.0, 1e12], "rating": [0.1, np.nan]})
    assert to_triples(load(frame.fillna(2))) == [("1", "7", np.float32(0.1)), ("a", str(10**12), 2)]
    with pytest.raises(InputError, match="row 2: the item is missing"):
        load(frame.assign(item=[7, None], rating=1))


def test_load_rejects_unsupported_source_type():
    with pytest.raises(InputError, match="a DataFrame"):
        load(3)


def test_run_accepts_dataframe_without_config():
    (record,) = mfbench.run(RATING_FRAME, settings={"algorithms": ["bias"], "split.repeats": 1})
    assert record.dataset == "data"
    assert record.n_train + record.n_test == len(RATING_FRAME)


def test_run_command_applies_read_options_and_logs_format(run_cli, write_file):
    path = write_file("".join(f"{i % 7};{i % 11};{i % 5},5\n" for i in range(70)), "mine.csv")
    result = run_cli("run", path, "--columns", "item,user,rating", "--set", "algorithms=[bias]")
    assert "by 11 users of 7 items, read as item, user, rating separated by semi" in result.stderr
    assert result.exit_code == 0
    assert Path("runs/mine.csv/records").is_dir()


def test_load_distinguishes_formats_of_numeric_ids(write_file, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 1)
    monkeypatch.setattr(text, "SAMPLE_ROWS", 1)
    ids = ["7", "07", "+7", "-7", "0x7", "7.0", "0", "00", "-0", "10000000", "4294967303", "x"]
    dataset = load(write_file("".join(f"{user_id},1,3\n" for user_id in ids)))
    assert sorted(dataset.user_ids) == sorted(ids)


@pytest.mark.parametrize("date", ["20040229", "38046"])
def test_load_parses_compact_and_serial_dates(write_file, date):
    assert load(write_file(f"1,7,4,{date}")).ratings.times.tolist() == [1078012800]


@ALLOW_FUNCTION_FIXTURES
@given(
    st.lists(st.tuples(*[st.integers(0, 4)] * 4), min_size=1, max_size=40),
    st.sampled_from(["{}", "id{}", "{}00000000"]),
)
def test_load_sorts_and_deduplicates_like_pandas(table_rows, id_template):
    frame = pd.DataFrame(table_rows, columns=["user", "item", "rating", "time"])
    frame["user"] = frame["user"].map(id_template.format)
    latest = frame.sort_values("time", kind="stable").drop_duplicates(["user", "item"], keep="last")
    sorted_rows = latest.sort_values(["user", "item"]).to_numpy()
    expected = [(user, str(item), rating) for user, item, rating, _ in sorted_rows]
    assert to_triples(load(frame)) == expected


FUZZ_TOKENS = [
    *'017,,,;:"\t \n\n-x\0é',
    "1,7,4\n",
    "3:\n",
    "2003-05-01",
    "user",
    "item",
    "99",
    "NA",
    MATRIX_MARKET_TEXT,
]


@pytest.mark.slow
@settings(ALLOW_FUNCTION_FIXTURES, max_examples=600)
@given(
    tokens=st.lists(st.sampled_from(FUZZ_TOKENS), max_size=30),
    wide=st.sampled_from([None, "users", "items"]),
    missing=st.sampled_from([None, 99, "x"]),
)
def test_readers_return_valid_data_or_input_error_on_any_text(write_file, tokens, wide, missing):
    path = write_file("".join(tokens))
    with suppress(InputError):
        dataset = read_dataset(path, ReadOptions(wide=wide, missing=missing))
        assert np.isfinite(dataset.ratings.values).all()
        assert all(dataset.user_ids + dataset.item_ids)
        assert dataset.ratings.user_counts.all()
    with suppress(InputError):
        for batch in read_pairs(path, ReadOptions(), parse_timestamps=True):
            assert len(batch.users) == len(batch.items)


@pytest.mark.parametrize(
    ("name", "options", "expected_counts"),
    [
        ("other-ratings/jester-2000-wide.csv", {"missing": 99}, (145_032, 2000, 100)),
        ("other-ratings/ml-100k.mtx", {}, (100_000, 943, 1682)),
        ("other-ratings/bx-book-ratings-part.csv", {"missing": 0}, (39_268 - 24_157,)),
        (
            "netflix/TestingRatings.txt",
            {"columns": ["item", "user", "rating"]},
            (100_478, 27_555, 1701),
        ),
        ("netflix/combined_data_1-head.txt", {}, (42_813,)),
    ],
)
def test_load_real_file_with_options_has_expected_counts(
    real_data_path, name, options, expected_counts
):
    ratings = load(real_data_path(name), **options).ratings
    counts = (len(ratings), ratings.n_users, ratings.n_items)
    assert counts[: len(expected_counts)] == expected_counts


def test_load_jester_requires_missing_option(real_data_path):
    with pytest.raises(InputError, match="`missing`"):
        load(real_data_path("other-ratings/jester-2000-wide.csv"))


def test_load_amazon_applies_column_order(real_data_path):
    columns = ["item", "user", "rating", "time"]
    dataset = load(real_data_path("other-ratings/amazon-magazines-part.csv"), columns=columns)
    assert (len(dataset.user_ids), len(dataset.item_ids)) == (535, 22)


def test_load_movielens_matrix_market_matches_archive(real_data_path):
    expected = to_triples(load(real_data_path("ml-100k.zip")))
    assert to_triples(load(real_data_path("other-ratings/ml-100k.mtx"))) == expected


FUZZ_FIELDS = [
    "7",
    "0",
    "12",
    "07",
    "12345678",
    "-3",
    "4.5",
    "-0.25",
    "1.",
    ".5",
    "1e2",
    "",
    " 1",
    "x",
]
FUZZ_FIELDS += [
    "0.1234567890123456789",
    "978300760",
    "2004-02-29",
    "2003-02-29",
    "2004-2-3",
    "1899-12-31",
]


@pytest.mark.slow
@settings(ALLOW_FUNCTION_FIXTURES, max_examples=400)
@given(
    template=st.sampled_from(
        [
            ("1,7,4", ","),
            ("1::7::4::978300760", "::"),
            ("3:\n1,4,2004-02-29", ","),
            ("1 7 4 978300760000", " "),
        ]
    ),
    edits=st.lists(
        st.tuples(st.integers(0, 4), st.sampled_from(FUZZ_FIELDS)), min_size=1, max_size=3
    ),
)
@example(template=("3:\n1,4,2004-02-29", ","), edits=[(1, "-0.25"), (4, "12"), (1, "4.5")])
def test_fast_path_matches_general_parser(write_file, monkeypatch, template, edits):
    initial_text, separator = template
    has_movie_blocks = initial_text.startswith("3:")
    lines = [initial_text]
    for row_index, (column_index, field) in enumerate(edits):
        fields = initial_text.split("\n")[-1].split(separator)
        fields[0] = str(20 + row_index)
        if column_index < len(fields):
            fields[column_index] = field
        lines.append(separator.join(fields))
        if column_index == 4 and has_movie_blocks:
            lines.append(f"{field}:")
    path = write_file("\n".join(lines))
    monkeypatch.setattr(text, "CHUNK_BYTES", 1)
    monkeypatch.setattr(text, "SAMPLE_ROWS", 2 if has_movie_blocks else 1)
    monkeypatch.setattr(rows, "_JIT_MIN_CHUNKS", 1)

    def read_with_scanner(scan_chunk):
        monkeypatch.setattr(fast_path, "scan_chunk", scan_chunk)
        try:
            dataset = read_dataset(path, ReadOptions())
        except InputError as error:
            return str(error)
        return dataset.compute_digest(), dataset.user_ids, dataset.item_ids, dataset.notes

    assert read_with_scanner(ORIGINAL_SCAN_CHUNK) == read_with_scanner(lambda *_: None)


@pytest.mark.parametrize("value_name", ["rating", "count"])
def test_fast_path_reads_shuffled_file_to_same_ratings(monkeypatch, value_name):
    expected_digest = load(RATING_FRAME).compute_digest()
    integer_id_frame = RATING_FRAME.assign(
        user=RATING_FRAME["user"].str[1:], item=RATING_FRAME["item"].str[1:]
    )
    integer_id_frame = integer_id_frame.rename(columns={"rating": value_name})
    integer_id_frame.sample(frac=1, random_state=0).to_csv("r.csv", index=False)
    scan_results = []

    def record_scan(*args):
        result = ORIGINAL_SCAN_CHUNK(*args)
        scan_results.append(result)
        return result

    monkeypatch.setattr(text, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(dataset_builder, "_JIT_MIN_ROWS", 1)
    monkeypatch.setattr(rows, "_JIT_MIN_CHUNKS", 1)
    monkeypatch.setattr(fast_path, "scan_chunk", record_scan)
    assert load("r.csv").compute_digest() == expected_digest
    assert len(scan_results) > 2
    assert all(scan_results)
