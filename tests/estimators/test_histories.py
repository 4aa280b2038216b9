"""How histories and query pairs are read, matched against the model, merged and saved."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import mfbench
from mfbench import InputError

_rng = np.random.default_rng(0)
USERS, ITEMS = np.nonzero(_rng.random((30, 24)) < 0.4)
RATINGS = pd.DataFrame(
    {
        "user": USERS + 1,
        "item": ITEMS + 10,
        "rating": _rng.integers(1, 6, len(USERS)),
        "time": 1_600_000_000 + 1000 * np.arange(len(USERS)),
    }
)


def parse_items(result):
    assert result.exit_code == 0, result.stderr
    return {int(line.split(",")[1]) for line in result.stdout.split()[1:]}


def test_headerless_history_follows_columns_of_training_file(run_cli, write_file):
    RATINGS[["item", "user", "rating"]].to_csv("train.csv", header=False, index=False)
    mfbench.fit("train.csv", "ease", "model", columns=["item", "user", "rating"])
    command = "recommend", "model", "--user", 17, "--count", 99
    unrated_items = parse_items(run_cli(*command))
    item = min(unrated_items)
    result = run_cli(*command, "--history", write_file(f"{item},17,5\n"))
    assert parse_items(result) == unrated_items - {item}
    assert "item, user, rating" in result.stderr
    options = "--history", write_file(f"17,{item},5\n"), "--columns", "user,item,rating"
    assert parse_items(run_cli(*command, *options)) == unrated_items - {item}


def test_history_header_is_matched_against_event_log(run_cli, write_file):
    header = "timestamp,visitorid,event,itemid,transactionid\n"
    lines = [f"{row.time}000,{row.user},view,{row.item},\n" for row in RATINGS.itertuples()]
    mfbench.fit(write_file(header + "".join(lines), "events.csv"), "item-knn", "model")
    history_path = write_file(header + "1702000000000,999,view,10,\n1702040000000,999,view,13,\n")
    result = run_cli("recommend", "model", "--history", history_path, "--user", 999, "--count", 99)
    assert parse_items(result) == set(RATINGS.item) - {10, 13}


@pytest.mark.parametrize("row", ["7.0,12,5", "7,012,5"])
def test_history_rejects_reformatted_id(write_file, row):
    with pytest.raises(InputError, match="same format"):
        mfbench.fit(RATINGS, "bias").with_history(write_file(row))


def test_predict_rejects_pairs_that_fit_only_when_swapped(run_cli, write_file):
    predictor = mfbench.fit(RATINGS, "bias", "model")
    swapped_path = write_file("31,2\n12,5\n")
    result = run_cli("predict", "model", swapped_path)
    assert result.exit_code == 2
    assert "--columns item,user" in result.stderr
    expected = predictor.predict([(2, 31), (5, 12)])
    assert np.array_equal(predictor.predict(swapped_path, columns=["item", "user"]), expected)
    with pytest.raises(InputError, match="as item,user"):
        predictor.predict(RATINGS[["item", "user"]].to_numpy())
    assert len(predictor.predict(write_file("user,item\n31,2\n"))) == 1
    assert len(predictor.predict([(31, 12)])) == 1


def test_predict_command_takes_separate_read_options_for_history(run_cli, write_file):
    predictor = mfbench.fit(RATINGS, "bias", "model")
    options = "--history", write_file("12;1;new"), "--history-columns", "item,rating,user"
    output = run_cli("predict", "model", write_file("new,13", "pairs.csv"), *options).stdout
    (expected,) = predictor.predict([("new", 13)], history=[("new", 12, 1)])
    assert float(output.split(",")[-2]) == pytest.approx(expected)


@pytest.mark.parametrize("algorithm_name", ["bias", "ease"])
def test_histories_accumulate_and_are_saved(algorithm_name, run_cli, write_file):
    predictor = mfbench.fit(RATINGS, algorithm_name)
    first_rows = [("a", 10, 5), ("b", 11, 1), (3, 12, 2)]
    second_rows = [("a", 13, 2), (3, 14, 4)]
    expected = predictor.with_history(first_rows + second_rows).recommend_frame()
    first_predictor = predictor.with_history(first_rows)
    first_predictor.save("model")
    history_path = write_file("user,item,rating\na,13,2\n3,14,4")
    assert run_cli("update", "model", "--history", history_path, "--output", "model").exit_code == 0
    for updated in first_predictor.with_history(second_rows), mfbench.load_model("model"):
        actual = updated.recommend_frame().merge(expected, on=["user", "item"])
        assert len(actual) == len(expected)
        assert actual.score_x.tolist() == pytest.approx(actual.score_y.tolist(), abs=1e-5)
    assert "13" in dict(first_predictor.recommend("a", 99))


def test_older_rating_does_not_replace_newer_one():
    mfbench.fit(RATINGS, "bias", "model")
    predictor = mfbench.load_model("model")
    user, item, rating, time = RATINGS[RATINGS.rating == 5].iloc[-1].tolist()

    def predict_after(*timed_ratings):
        updated = predictor
        for timed_rating in timed_ratings:
            updated = updated.with_history([(user, item, *timed_rating)])
        return updated.predict([(user, item)])[0]

    unchanged = predict_after((rating, time))
    changed = predict_after((1, time + 2))
    assert changed < unchanged
    assert predict_after((1, time - 1)) == unchanged
    assert predict_after((1, time + 2), (5, time + 1)) == changed
    assert predict_after((5, time + 10**8), (1,)) == changed


def test_history_counts_are_summed():
    plays = RATINGS[["user", "item"]].assign(count=RATINGS.rating**3)
    predictor = mfbench.fit(plays, "item-knn", params={"confidence": 2})
    updated = predictor.with_history([("new", 10, 30), ("new", 11, 1)])
    actual = updated.recommend("new", history=[("new", 10, 20), ("new", 10, 1)])
    assert actual == predictor.recommend("new", history=[("new", 10, 51), ("new", 11, 1)])
    assert actual != updated.recommend("new")


def test_predict_and_recommend_commands_do_not_import_pandas(write_file):
    mfbench.fit(RATINGS, "bias", "model")
    write_file("user,item\n1,10\n=new,11\n", "pairs.csv")
    write_file("10:\n1\n2\n", "probe.txt")
    write_file("new,10,4,1600000000\n3,11,2.5,1600000000\n", "history.csv")
    script = """
import sys
from mfbench.cli import main
main(["predict", "model", "pairs.csv"], standalone_mode=False)
main(["predict", "model", "probe.txt", "--history", "history.csv"], standalone_mode=False)
main(["recommend", "model", "--user", "1"], standalone_mode=False)
sys.exit("pandas" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
