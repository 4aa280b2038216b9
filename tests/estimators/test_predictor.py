"""`fit`, `predict` and `recommend`, in Python and on the command line."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from helpers import make_rating_frame

import mfbench
from mfbench.io.tables import text

RATINGS = make_rating_frame()


def parse_csv(output):
    return list(csv.reader(io.StringIO(output)))


@pytest.fixture
def model_path(write_file):
    mfbench.fit(write_file("1,7,5\n1,8,1\n2,7,4\n2,9,3\n3,8,2", "r.csv"), "bias", "model")
    return "model"


@pytest.fixture
def time_aware_predictor():
    return mfbench.fit(RATINGS, "svdpp", params={"time": True, "epochs": 3})


@pytest.mark.parametrize(
    "content",
    [
        "1,9\n3,7",
        "1 9\n3 7\n",
        "\ufeff1;9\r\n\r\n3;7\r\n",
        "Pairs to score\nMovie,User ID\n9,1\n7,3",
        "1,9,978300760\n3,7,978300760",
        "1,9,2004-02-29\n3,7,2004-02-29",
        "1::9::4::978300760\n3::7::4::978300760",
        "user,item,rating\n1,9,\n3,7,",
        "9:\n1,2005-12-19\n7:\n3,2005-12-19",
        "9:\n1\n7:\n3",
    ],
)
def test_predict_command_accepts_common_pair_formats(run_cli, write_file, model_path, content):
    canonical_path = write_file("user,item\n1,9\n3,7", "canonical.csv")
    expected = run_cli("predict", model_path, canonical_path).stdout
    assert [row[:2] for row in parse_csv(expected)] == [["user", "item"], ["1", "9"], ["3", "7"]]
    assert run_cli("predict", model_path, write_file(content)).stdout == expected


def test_predict_distinguishes_rating_column_from_timestamps(time_aware_predictor, write_file):
    default_prediction = time_aware_predictor.predict(write_file("u3,i5"))
    assert time_aware_predictor.predict(write_file("u3,i5,4")) == default_prediction
    assert time_aware_predictor.predict(write_file("u3,i5,950000000")) != default_prediction


def test_predict_reads_timestamp_from_fourth_tuple_element(time_aware_predictor):
    timestamp = 950_000_000
    expected = time_aware_predictor.predict([("u3", "i5", timestamp)])
    assert time_aware_predictor.predict([("u3", "i5", 4, timestamp)]) == expected
    assert time_aware_predictor.predict([("u3", "i5")]) != expected


def test_stream_yields_batches_in_input_order(model_path, write_file, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 100)
    pairs = [(i % 4, 7 + i % 3) for i in range(1000)]
    predictor = mfbench.load_model(model_path)
    pairs_path = write_file("".join(f"{user},{item}\n" for user, item in pairs))
    batch_values = [batch.values for batch in predictor.stream(pairs_path)]
    assert max(map(len, batch_values)) < 100
    assert np.array_equal(np.concatenate(batch_values), predictor.predict(pairs))
    assert predictor.predict([]).shape == (0,)


def test_predict_command_uses_fallback_for_unseen_ids(run_cli, write_file, model_path):
    output = run_cli("predict", model_path, write_file("new,new")).stdout
    assert parse_csv(output)[1] == ["new", "new", "3", "1"]


def test_predict_command_rejects_reformatted_id(run_cli, write_file, model_path):
    result = run_cli("predict", model_path, write_file("1,7.0"))
    assert result.exit_code == 2
    assert "'7' and" in result.stderr
    assert "'7.0'" in result.stderr


def test_recommend_returns_top_unrated_items(run_cli, model_path):
    predictor = mfbench.load_model(model_path)
    assert [item_id for item_id, _ in predictor.recommend(3)] == ["7", "9"]
    assert [item_id for item_id, _ in predictor.recommend("3", rated=True)] == ["7", "9", "8"]
    assert predictor.recommend(3, 1)[0][1] == predictor.predict([(3, 7)])[0]
    assert len(parse_csv(run_cli("recommend", model_path, "--user", 1, "--user", 3).stdout)) == 4


def test_recommend_ranks_items_below_min_ratings_last():
    rows = [(user, item, 3) for user in range(1, 9) for item in "abc"]
    predictor = mfbench.fit([*rows, (0, "a", 3), (1, "rare", 5), (2, "rare", 5)], "bias")
    assert [item_id for item_id, _ in predictor.recommend(0)] == ["b", "c", "rare"]
    assert predictor.recommend(0, min_ratings=0)[0][0] == "rare"


def test_csv_outputs_escape_formula_ids(run_cli):
    ids = ["=1+1", "'=1+1", "+a", "-b", "@c", "a,b", 'say "x"', "a;=b", "-5", "007", "é"]
    escaped_ids = ["'=1+1", "''=1+1", "'+a", "'-b", "'@c", *ids[5:]]
    rows = [(user_id, item_id, 1 + len(item_id) % 3) for user_id in ids for item_id in ids]
    mfbench.fit(rows, "bias", "model")
    with Path("pairs.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("user", "item"), *zip(escaped_ids, escaped_ids, strict=True)])
    predict_output = run_cli("predict", "model", "pairs.csv").stdout
    assert [row[0] for row in parse_csv(predict_output)[1:]] == escaped_ids
    assert '"a;=b"' in predict_output
    result = run_cli("recommend", "model", "--user", "=1+1", "--rated", "--count", 99)
    assert sorted(row[1] for row in parse_csv(result.stdout)[1:]) == sorted(escaped_ids)
    train_path = mfbench.split(rows, "splits")[0]
    assert sorted(mfbench.load(train_path).user_ids) == sorted(ids)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("pmf --set rnak=3", 2, "Did you mean 'rank'"),
        ("bias --output /dev/null/model", 2, "Choose another output directory"),
        ("rpca", 2, "cannot be fitted"),
        ("biased-mf --set learning_rate=500", 1, "diverged"),
        ("bias --tune 3", 0, "Tuned to a validation RMSE"),
    ],
)
def test_fit_command_reports_status(run_cli, samples_directory, arguments, exit_code, message):
    ratings_path = samples_directory / "u.data"
    result = run_cli("fit", ratings_path, "--output", "m", "--algorithm", *arguments.split())
    assert result.exit_code == exit_code
    assert message in result.stderr
    assert Path("m").exists() == (exit_code == 0)
