"""Held-out users, temporal periods, validation files, filters and the export of splits."""

import numpy as np
import pandas as pd
import pytest

import mfbench
from mfbench.data.splits import HeldOutUsersSplitter, PerUserSplitter, TemporalSplitter
from mfbench.tasks.ranking.task import RankingTask
from tests.helpers import make_rating_frame

DAY = 86_400
MARCH_1 = 1_614_556_800
PURCHASES = pd.DataFrame(
    [
        ("ann", "milk", 1),
        ("ann", "tea", 2),
        ("bob", "milk", 3),
        ("bob", "jam", 4),
        ("cy", "tea", 5),
        ("cy", "jam", 6),
        ("bob", "tea", 7),
        ("ann", "tea", 7),
        ("cy", "milk", 8),
        ("ann", "jam", 19),
        ("ann", "milk", 20),
    ],
    columns=["user", "item", "time"],
).assign(time=lambda frame: MARCH_1 + DAY * (frame.time - 1))


def export_split(source, split, directory="parts", **options):
    paths = mfbench.split(source, directory, split, **options)
    return {path.stem: pd.read_csv(path) for path in paths}


def get_pairs(frame):
    return set(zip(frame.user, frame.item, strict=True))


def run_ranking(dataset, split, *algorithms, **config):
    config |= {"datasets": [dataset], "split": split, "algorithms": [*algorithms] or ["popularity"]}
    return mfbench.run({"task": "ranking", **config}, out="runs")


def make_daily_frame():
    """Return 700 ratings, ten on each of 70 days."""
    days = np.random.default_rng(0).permutation(700) // 10
    return make_rating_frame().assign(time=MARCH_1 + DAY * days)


def test_repeat_purchase_is_trained_on_from_its_first_event():
    files = export_split(PURCHASES, {"method": "temporal", "test": 0.2})
    assert get_pairs(files["test"]) == {("cy", "milk"), ("ann", "jam")}
    assert sorted(files["train"].query("user == 'ann'").values.tolist()) == [
        ["ann", "milk", MARCH_1],
        ["ann", "tea", MARCH_1 + DAY],
        ["ann", "tea", MARCH_1 + 6 * DAY],
    ]


def test_repeated_rating_is_dated_by_its_first_row_only_for_ranking():
    frame = PURCHASES.assign(rating=[2, 3, 4, 4, 4, 4, 4, 1, 4, 4, 5])
    split = {"method": "temporal", "test": 0.2}
    train = export_split(frame, split, task="ranking")["train"]
    assert sorted(train.query("user == 'ann'").values.tolist()) == [
        ["ann", "milk", 2, MARCH_1],
        ["ann", "tea", 1, MARCH_1 + DAY],
    ]
    assert ("ann", "milk") in get_pairs(export_split(frame, split, "rating-parts")["test"])


@pytest.mark.parametrize(
    ("splitter", "expected_counts"),
    [
        (TemporalSplitter(test=0.2), [[0, 1], [1, 1]]),
        (TemporalSplitter(cutoff="2021-03-07"), [[0, 1], [0, 1]]),
        (PerUserSplitter(test=1, pick="latest"), [[0, 1], [1, 1]]),
    ],
)
def test_training_counts_exclude_the_test_period(splitter, expected_counts):
    dataset = mfbench.load(PURCHASES.assign(event=["view"] * 7 + ["buy"] * 4))
    train = RankingTask.from_split(dataset.ratings, splitter.split(dataset, 0, 0)).train
    assert train.type_names == ["buy", "view"]
    assert (
        sorted(train.type_counts[train.users == dataset.user_ids.index("ann")].tolist())
        == expected_counts
    )
    assert train.values.tolist() == train.type_counts.sum(axis=1).tolist()


def test_validation_counts_exclude_the_validation_period():
    dataset = mfbench.load(PURCHASES)
    splitter = TemporalSplitter(test=0.2, validation=0.3)
    problem = RankingTask.from_split(dataset.ratings, splitter.split(dataset, 0, 0))
    validation_problem = problem.create_validation_problem(splitter, np.random.default_rng(0))
    assert (problem.train.values.max(), validation_problem.train.values.max()) == (2, 1)


@pytest.mark.parametrize("method", ["random", "kfold", "temporal"])
def test_ranking_split_is_a_subset_of_the_rating_split_despite_zeros(method, capsys):
    frame = make_rating_frame().assign(rating=lambda frame: frame.rating - 2)
    rating_files = export_split(frame, method, core=3)
    assert "add --task ranking" in capsys.readouterr().err
    ranking_files = export_split(frame, method, "ranking-parts", task="ranking", core=3)
    for name, ranking_file in ranking_files.items():
        assert ranking_file.rating.min() > 0
        assert get_pairs(ranking_file) <= get_pairs(rating_files[name])


@pytest.mark.parametrize("method", ["random", "per-user", "held-out-users"])
def test_exported_ranking_split_scores_like_the_run(method):
    frame = make_rating_frame().assign(rating=lambda frame: frame.rating - 2)
    split = {"method": method, "repeats": 1}
    paths = mfbench.split(frame, "parts", split, task="ranking", core=3, seed=4)
    files = {path.stem.replace("train", "path"): str(path) for path in paths}
    (original,) = run_ranking({"data": frame, "core": 3}, split, "ease", seed=4)
    (exported,) = run_ranking(files, "official", "ease")
    assert (exported.split_digest, exported.metrics) == (original.split_digest, original.metrics)


def test_held_out_users_are_disjoint_and_keep_the_history_fraction():
    frame = make_rating_frame()
    split = {"method": "held-out-users", "users": 10, "excluded_users": 5, "pick": "latest"}
    files = export_split(frame, split)
    test_counts = files["test"].groupby("user").size()
    assert set(files["history"].user) == set(test_counts.index)
    assert len(test_counts) == 10
    assert len(set(frame.user) - set(files["train"].user)) == 15
    assert test_counts.equals((frame.groupby("user").size()[test_counts.index] // 5).clip(1))
    last_history_times = files["history"].groupby("user").time.max()
    assert (last_history_times <= files["test"].groupby("user").time.min()).all()


def test_held_out_users_get_the_lists_of_dense_ease():
    frame = make_rating_frame()
    split = {"method": "held-out-users", "users": 10}
    files = export_split(frame, split)
    run_ranking({"data": frame}, split, {"name": "ease", "params": {"reg": 5}}, predictions=True)
    train = pd.crosstab(files["train"].user, files["train"].item)
    history = pd.crosstab(files["history"].user, files["history"].item)
    history = history.reindex(columns=train.columns, fill_value=0)
    inverse = np.linalg.inv(train.T @ train + 5 * np.eye(train.shape[1]))
    scores = (history @ (-inverse / inverse.diagonal())).set_axis(train.columns, axis=1)
    top_items = pd.read_parquet("runs/predictions").query("rank == 1").set_index("user").item
    assert top_items.to_dict() == scores.mask(history > 0).idxmax(axis=1).to_dict()


def test_validation_of_held_out_users_holds_out_users():
    dataset = mfbench.load(make_rating_frame())
    splitter = HeldOutUsersSplitter(users=10)
    problem = RankingTask.from_split(dataset.ratings, splitter.split(dataset, 0, 0))
    validation_problem = problem.create_validation_problem(splitter, np.random.default_rng(0))
    user_count = round(0.1 * (problem.train.user_counts >= 2).sum())
    assert len(validation_problem.history.users) == user_count
    assert validation_problem.train.n_users == problem.train.n_users - user_count


@pytest.mark.parametrize("cutoff", ["2021-04-30", "2021-04-30T02:00+02:00", MARCH_1 + 60 * DAY])
def test_cutoff_starts_the_test_set(run_cli, cutoff):
    make_daily_frame().to_csv("ratings.csv", index=False)
    assert run_cli("split", "ratings.csv", "--output", "parts", "--cutoff", cutoff).exit_code == 0
    test = pd.read_csv("parts/test.csv")
    assert (len(test), test.time.min()) == (100, MARCH_1 + 60 * DAY)


@pytest.mark.parametrize("window_size", [{"days": 7}, {"test": 0.1}])
def test_rolling_windows_are_consecutive_and_train_on_the_past(window_size):
    split = {"method": "rolling", "windows": 2, "train_days": 20, **window_size}
    days = {
        name: sorted(set((frame.time - MARCH_1) // DAY))
        for name, frame in export_split(make_daily_frame(), split).items()
    }
    assert days == {
        "train-1": list(range(36, 56)),
        "test-1": list(range(56, 63)),
        "train-2": list(range(43, 63)),
        "test-2": list(range(63, 70)),
    }


@pytest.mark.parametrize(
    ("split", "task", "message"),
    [
        ({"method": "temporal", "cutoff": "2030-01-01"}, None, "between 2021-03-01"),
        ({"method": "temporal", "cutoff": "March"}, None, "expected a date"),
        ({"method": "temporal", "cutoff": "2021-04-01", "test": 0.2}, None, "not both"),
        ({"method": "rolling", "windows": 10}, None, "must be below 1"),
        ({"method": "rolling", "days": 40}, None, "training set of window 1 is empty"),
        ({"method": "rolling", "days": 0.4}, None, "window 2 of 3 is empty"),
        ({"method": "held-out-users", "users": 60}, None, "too few to hold out 60"),
        ({"method": "held-out-users"}, "rating", "are for `task: ranking`"),
    ],
)
def test_invalid_split_is_refused(split, task, message):
    with pytest.raises(mfbench.InputError, match=message):
        mfbench.split(make_daily_frame(), "parts", split, task=task)


def test_validation_file_selects_the_epochs_and_is_then_trained_on(run_cli):
    make_rating_frame().to_csv("ratings.csv", index=False)
    run_cli("split", "ratings.csv", "--output", "parts", "--validation", 0.3)
    files = {"path": "parts/train.csv", "test": "parts/test.csv"}
    config = {
        "datasets": [files | {"validation": "parts/validation.csv"}],
        "algorithms": [{"name": "bias", "params": {"epochs": 1}, "early_stopping": {}}],
    }
    (record,) = mfbench.run(config)
    config["datasets"] = [files | {"test": "parts/validation.csv"}]
    (reference,) = mfbench.run(config)
    assert (record.n_train, reference.n_test) == (630, 189)
    assert record.validation["rmse"] == pytest.approx(reference.rmse)
    assert record.validation_set == "the validation file"


def test_inferred_validation_set_is_logged_and_can_be_replaced(capsys):
    mfbench.split(make_daily_frame(), "parts", "temporal")
    config = {
        "datasets": [{"path": "parts/train.csv", "test": "parts/test.csv"}],
        "algorithms": [{"name": "bias", "early_stopping": {}}],
    }
    (inferred,) = mfbench.run(config)
    assert inferred.validation_set == "the latest 10% of the training set"
    assert inferred.validation_set in capsys.readouterr().err
    split = {"method": "official", "validation_method": "random"}
    (explicit,) = mfbench.run(config | {"split": split})
    assert explicit.validation_set == "a random 10% of the training set"
    assert explicit.validation != inferred.validation
    assert "validation set is" not in capsys.readouterr().err


def test_user_and_item_cores_are_separate():
    frame = make_rating_frame()
    expected = frame
    for _ in range(20):
        expected = expected[expected.groupby("user").item.transform("size") >= 8]
        expected = expected[expected.groupby("item").user.transform("size") >= 3]
    dataset = mfbench.load(frame, user_core=8, item_core=3)
    assert 0 < len(dataset.ratings) == len(expected) < len(frame)
    assert dataset.flag == "user 8-core, item 3-core"


def test_user_fraction_keeps_nested_seeded_samples_with_all_their_rows():
    frame = make_rating_frame()
    tenth = mfbench.load(frame, user_fraction=0.1)
    assert len(tenth.user_ids) == 6
    assert len(tenth.ratings) == frame.user.isin(tenth.user_ids).sum()
    assert set(tenth.user_ids) < set(mfbench.load(frame, user_fraction=0.5).user_ids)
    assert tenth.user_ids != mfbench.load(frame, user_fraction=0.1, user_seed=1).user_ids
