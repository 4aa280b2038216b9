"""The arguments of `run` and of the other public calls."""

import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_rating_frame

import mfbench
from mfbench.experiment.config.arguments import build_config

FRAME = make_rating_frame()
ONLY_BIAS = {"algorithms": ["bias"], "split.repeats": 1}


def get_dataset_spec(data, task=None, settings={}):  # noqa: B006
    (dataset_spec,) = build_config(data, task, settings, (), {}, None).datasets
    return dataset_spec


def test_task_option_ranks_each_users_latest_item(run_cli):
    FRAME.to_csv("ratings.csv", index=False)
    result = run_cli("run", "ratings.csv", "--task", "ranking", "--set", "algorithms=[popularity]")
    assert result.exit_code == 0
    record, *_ = mfbench.read_records("runs")
    assert record.task == "ranking"
    assert record.protocol_name == "latest 1 of each user"
    assert record.n_test == (FRAME.user.value_counts() > 1).sum()


@pytest.mark.parametrize(
    ("columns", "task", "settings", "expected_task", "expected_method"),
    [
        (["user", "item", "rating", "time"], None, {}, "rating", "random"),
        (["user", "item", "time"], None, {}, "ranking", "per-user"),
        (["user", "item", "time"], None, {"split.method": "random"}, "ranking", "random"),
        (["user", "item", "time"], None, {"split": "temporal"}, "ranking", "temporal"),
        (["user", "item"], None, {}, "ranking", "random"),
        (["user", "item", "count"], None, {}, "ranking", "random"),
        (["user", "item", "count"], "rating", {}, "rating", "random"),
    ],
)
def test_default_task_and_split(columns, task, settings, expected_task, expected_method):
    frame = FRAME.assign(count=FRAME.rating.astype(int))[columns]
    dataset_spec = get_dataset_spec(frame, task, settings)
    assert dataset_spec.task.get_name() == expected_task
    assert dataset_spec.splitter.method == expected_method


@pytest.mark.parametrize(
    ("config", "task", "settings", "message"),
    [
        (FRAME, "rankng", {}, "Did you mean 'ranking'"),
        (FRAME, "ranking", {"task": "rating"}, "contradicts"),
        ({"datasets": [{"graph": {}}], "algorithms": ["lvgm"]}, "ranking", {}, "has no effect"),
    ],
)
def test_invalid_task_is_rejected(config, task, settings, message):
    with pytest.raises(mfbench.InputError, match=message):
        mfbench.run(config, task=task, settings=settings)


def test_records_hold_no_directory_or_table_contents(tmp_path):
    FRAME[::2].to_csv("train.csv", index=False)
    FRAME[1::2].to_csv("test.csv", index=False)
    features = pd.DataFrame({"user": FRAME.user.unique(), "group": "confidential"})
    features["age"] = range(len(features))
    features.to_csv("users.csv", index=False)
    commands = []
    for options in (
        {"test": str(tmp_path / "test.csv")},
        {"user_features": str(tmp_path / "users.csv")},
        {"user_features": features, "save_tuned": "tuned.yaml"},
        {"settings": ONLY_BIAS | {"datasets": [{"path": str(tmp_path / "test.csv")}]}},
        {
            "settings": ONLY_BIAS
            | {"datasets": [{"data": [("confidential", "a", 1), ("b", "a", 2)]}]}
        },
    ):
        (record,) = mfbench.run(tmp_path / "train.csv", **{"settings": ONLY_BIAS} | options)
        assert tmp_path.name not in record.model_dump_json()
        assert "confidential" not in record.model_dump_json()
        commands.append(record.command)
    assert "confidential" not in Path("tuned.yaml").read_text()
    assert """--set 'datasets.0.test="test.csv"'""" in commands[0]
    assert "--user-features users.csv" in commands[1]


def test_numpy_numbers_equal_python_numbers():
    def get_keys(rank, values):
        entry = {
            "name": "biased-mf",
            "params": {"rank": rank, "epochs": 1},
            "grid": {"reg": values},
        }
        config = {"datasets": [{"data": FRAME}], "algorithms": [entry]}
        return [record.key for record in mfbench.run(config, settings={"split.repeats": rank})]

    assert get_keys(np.int64(1), np.array([0.5, 1.0])) == get_keys(1, [0.5, 1.0])
    params = {"rank": np.int64(4), "epochs": np.int32(1)}
    assert mfbench.fit(FRAME, "biased-mf", params=params, seed=np.int64(1)).params["rank"] == 4


@pytest.mark.parametrize(
    ("tune", "expected_edge"),
    [
        ({"choices": {"reg_user": [1e3, 1e4, 1e5]}}, "lower"),
        ({"ranges": {"reg_user": {"low": 1e-3, "high": 0.1, "log": True}}}, "upper"),
        ({"choices": {"reg_user": [1e-3, 5.0, 1e5]}}, None),
        ({"choices": {"reg_user": [0.0, 1e4, 1e5]}}, None),  # no value is below 0
    ],
)
def test_tuning_warns_at_the_edge_of_its_range(run_experiment, tune, expected_edge):
    (record,) = run_experiment({"name": "bias", "tune": tune}, split={"repeats": 1})
    assert len(record.warnings) == bool(expected_edge)
    if expected_edge:
        assert f"at the {expected_edge} edge" in mfbench.render([record], brief=True)


def test_saved_tuning_rejects_a_seed_that_it_does_not_cover():
    entry = {"name": "biased-mf", "params": {"epochs": 2}, "early_stopping": True}
    FRAME.to_csv("ratings.csv", index=False)
    config = {"datasets": [{"path": "ratings.csv"}], "split": {"repeats": 1}, "seeds": 2}
    mfbench.run(config | {"algorithms": [entry]}, save_tuned="tuned.yaml")
    with pytest.raises(mfbench.InputError, match="no `chosen` values for seed_index=2"):
        mfbench.run("tuned.yaml", settings={"seeds": 3})


def test_record_states_departures_from_the_paper(run_experiment):
    entries = "slope-one", {"name": "slope-one", "params": {"backoff": 0}}
    records = run_experiment(*entries, split={"repeats": 1})
    assert [record.departures for record in records] == [{"backoff": 15}, {}]


def test_dir_lists_the_public_names():
    assert {"run", "Algorithm", "MatrixCompleter", "__version__"} <= set(dir(mfbench))
    assert dict(inspect.getmembers(mfbench))["run"] is mfbench.run


def test_names_rejects_an_unknown_kind():
    with pytest.raises(mfbench.InputError, match="Did you mean 'algorithms'"):
        mfbench.names("algorithm")
