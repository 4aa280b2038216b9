"""Reading of event logs, of inputs that follow a saved schema, and of typed sources."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import to_triples
from scipy import sparse

import mfbench
from mfbench import InputError, load
from mfbench.io.tables.options import ReadOptions
from mfbench.io.tables.reader import read_dataset, read_pairs

SHOP_LOG = """\
date,event,sku,quantity,price,visitor
2021-03-05,buy,tea,2,1.5,ann
2021-03-01,view,tea,,1.5,ann
2021-03-02,buy,jam,3,2.5,bob
2021-03-03,return,jam,-3,2.5,bob
2021-03-04,view,tea,1,1.5,bob
2021-03-04,view,tea,1,1.5,NA
2021-03-04,view,jam,1,2.5,
2021-03-06,view,,1,,cy
"""
BASKETS = ["jam,ham", "ham,rye bread,jam", "tea", "jam,tea,ham,rye bread", "ham,tea", "tea,jam,ham"]


def test_log_sums_counts_and_keeps_first_times_and_events(write_file):
    dataset = load(write_file(SHOP_LOG))
    assert dataset.value_kind == "count"
    assert to_triples(dataset) == [("ann", "tea", 3), ("bob", "jam", 0), ("bob", "tea", 1)]
    assert pd.to_datetime(dataset.ratings.times, unit="s").day.tolist() == [1, 2, 4]
    events = dataset.events
    assert events.pair_indices.tolist() == [0, 0, 1, 1, 2]
    assert events.counts.tolist() == [1, 2, 3, -3, 1]
    type_names = [events.type_names[code] for code in events.type_codes]
    assert type_names == ["view", "buy", "buy", "return", "view"]
    assert {
        "skipped columns: 'price'",
        "skipped rows without a user: 2",
        "skipped rows without an item: 1",
    } <= set(dataset.notes)


def test_threshold_applies_to_repeated_events(write_file):
    dataset = load(write_file("user,item\n1,7\n2,7\n2,8\n2,7\n"), threshold=2)
    assert to_triples(dataset) == [("2", "7", 2)]
    assert dataset.events.pair_indices.tolist() == [0, 0]


def test_boolean_ratings_are_read_as_one_and_zero(write_file):
    frame = pd.DataFrame({"user": [1, 2], "item": [7, 7], "liked": [True, False]})
    for source in frame, write_file(frame.to_csv(index=False)):
        assert to_triples(load(source)) == [("1", "7", 1), ("2", "7", 0)]
    with pytest.raises(InputError, match="line 3: the rating 'true' is not a number"):
        load(write_file("user,item,rating\n1,7,4\n2,7,true\n"))


def test_missing_names_the_anonymous_user(write_file):
    dataset = load(write_file("user,item\n1,7\n-1,7\n"), missing=-1)
    assert dataset.user_ids == ["1"]


@pytest.mark.parametrize("options", [[], ["--task", "rating"]])
def test_fit_uses_counts_as_ratings_on_request(write_file, run_cli, options):
    path = write_file("user,artist,plays\n1,7,9\n1,8,70\n2,7,40\n2,8,81\n")
    result = run_cli("fit", path, "--output", "model", "--algorithm", "bias", *options)
    assert "task is ranking" not in result.stderr
    assert mfbench.load_model("model").predict([(2, 8)])[0] > 40


@pytest.mark.parametrize(("algorithm", "metric"), [("bias", "rmse"), ("popularity", "ndcg@10")])
def test_run_selects_task_of_counts_from_algorithms(algorithm, metric):
    users, items = np.divmod(np.arange(0, 200, 3), 20)
    frame = pd.DataFrame({"user": users, "item": items, "plays": np.arange(len(users)) + 1})
    (record,) = mfbench.run(frame, settings={"algorithms": [algorithm], "split.repeats": 1})
    assert metric in record.metrics


@pytest.mark.parametrize(
    "columns",
    [["user=b", "item=A"], {"user": "b", "item": "a"}, ["user=2", "item=1"]],
)
def test_columns_by_name_leaves_other_roles_to_inference(write_file, columns):
    dataset = load(write_file("a,b,stars\n7,1,4\n"), columns=columns)
    assert to_triples(dataset) == [("1", "7", 4)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["user=bb"], "names 'bb', which is no column"),
        (["user=a", "item=a"], "one column two roles"),
        (["user=a", "item"], "only `role=name` entries"),
        (["user", "thing"], "unknown role 'thing'"),
    ],
)
def test_invalid_columns_are_rejected(write_file, columns, message):
    with pytest.raises(InputError, match=message):
        load(write_file("a,b,stars\n7,1,4\n"), columns=columns)


def test_inspect_takes_column_names_and_baskets(write_file, run_cli):
    path = write_file("Shop Item,Who\n7,1\n8,1\n")
    for options in ("--columns", "User=Who,item=Shop Item"), ("--lists", "baskets"):
        summary = json.loads(run_cli("inspect", path, "--json", *options).stdout)
        assert summary["users"] == (1 if "--columns" in options else 3)


@pytest.mark.parametrize("separator", [",", "\t"])
def test_baskets_are_read_as_one_user_per_line(write_file, separator):
    dataset = load(write_file("\n".join(BASKETS).replace(",", separator)))
    assert dataset.ratings.user_counts.tolist() == [2, 3, 1, 4, 2, 3]
    assert dataset.item_ids == ["ham", "jam", "tea", "rye bread"]


def test_numeric_baskets_need_an_option(write_file):
    path = write_file("1 2\n2 4 1\n3\n1 3 2 4\n2 3\n3 1 2\n")
    with pytest.raises(InputError, match=r"no column is a user.*--lists baskets"):
        load(path)
    assert len(load(path, lists="baskets").ratings) == 15


@pytest.mark.parametrize("comment", ["# movie user rating", "% movie, user, rating\n% of 2024"])
def test_commented_header_gives_column_order(write_file, comment):
    assert to_triples(load(write_file(f"{comment}\n7\t1\t4\n"))) == [("1", "7", 4)]


@pytest.mark.parametrize(
    "content",
    [
        "visitor,price,sku\n999,2.5,tea\n",
        "user,item\n999,tea\n",
        "2021-04-01,view,tea,1,1.5,999\n",
        "tea,999\n",
    ],
)
def test_history_follows_training_schema(write_file, content):
    options = ReadOptions().apply_schema(load(write_file(SHOP_LOG)).schema)
    history = read_dataset(write_file(content, "history.csv"), options)
    assert to_triples(history) == [("999", "tea", 1)]


def test_history_that_does_not_fit_schema_is_rejected(write_file):
    options = ReadOptions().apply_schema(load(write_file(SHOP_LOG)).schema)
    with pytest.raises(InputError, match="do not fit those of the training data"):
        read_dataset(write_file("1,2,3,4,5,6,7\n", "history.csv"), options)


@pytest.mark.parametrize("content", ["b,a\n1,7\n", "a,b\n7,1\n", "1,7\n"])
def test_pairs_match_header_of_schema_or_have_user_first(write_file, content):
    schema = load(write_file("a,b,c\n7,1,4\n"), columns=["item", "user", "rating"]).schema
    (batch,) = read_pairs(
        write_file(content, "pairs.csv"), ReadOptions().apply_schema(schema), True
    )
    assert (batch.users.to_pylist(), batch.items.to_pylist()) == (["1"], ["7"])


def test_test_file_and_shards_follow_first_table(write_file):
    # On its own, the short table would be read with `q` as the rating.
    rows = [f"{user},{item},{item}" for item in range(1, 6) for user in range(9)]
    train_path = write_file("\n".join(["user,item,q", *rows]), "parts/part-0.csv")
    test_path = write_file("user,item,q\n9,1,1\n9,2,2\n", "parts/part-1.csv")
    for dataset in load(train_path, test=test_path), load(train_path.parent):
        assert (dataset.value_kind, len(dataset.ratings)) == ("none", 47)


@pytest.mark.parametrize(
    ("user_ids", "notes"),
    [
        ([2**64 - 1, 2**64 - 2], ["a", "b"]),
        (["2021-03-01", "2021-03-02"], ["a", "b"]),
        ([1, 2], ["a", {"b": 1}]),
        ([1, "x"], [None, 2]),
    ],
)
def test_json_lines_preserves_ids(write_file, user_ids, notes):
    lines = [
        json.dumps({"user": user_id, "item": 7, "rating": 4.5, "note": note})
        for user_id, note in zip(user_ids, notes, strict=True)
    ]
    expected = {(str(user_id), "7", 4.5) for user_id in user_ids}
    assert set(to_triples(load(write_file("\n".join(lines))))) == expected


def test_sparse_matrix_has_no_padding_and_sums_repeats():
    matrix = sparse.coo_array(([1.0, 2.0, 4.0], ([0, 0, 3], [1, 1, 2])), shape=(4, 4))
    for source in matrix, matrix.tobsr((2, 2)):
        assert to_triples(load(source)) == [("0", "1", 3), ("3", "2", 4)]
    assert matrix.nnz == 3


def test_symmetric_sparse_matrix_keeps_mirrored_entries_together():
    upper_triangle = sparse.triu(sparse.random_array((20, 20), density=0.5, rng=0), 1)
    assert not load(upper_triangle + 2 * upper_triangle.T).ratings.is_symmetric
    (test_path,) = mfbench.split(upper_triangle + upper_triangle.T, "splits", {"repeats": 1})[1:]
    test_frame = pd.read_csv(test_path)
    pairs = set(zip(test_frame.user, test_frame.item, strict=True))
    assert pairs
    assert pairs == {(item, user) for user, item in pairs}


@pytest.mark.parametrize("index_name", [None, "user"])
def test_wide_parquet_takes_ids_from_range_index(index_name):
    index = pd.RangeIndex(100, 102, name=index_name)
    pd.DataFrame({"A": [4, None], "B": [None, 2]}, index).to_parquet("wide.parquet")
    assert to_triples(load("wide.parquet", wide="users")) == [("100", "A", 4), ("101", "B", 2)]


def test_periods_are_read_as_their_start_times():
    frame = pd.DataFrame({"user": [1], "item": [7], "time": [pd.Period("2021-03")]})
    frame.to_parquet("periods.parquet")
    for source in frame, "periods.parquet":
        assert load(source).summary()["first_time"] == "2021-03-01T00:00:00Z"
