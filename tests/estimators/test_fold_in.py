"""Folding a history of new ratings or interactions into a fitted model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import REPOSITORY_ROOT
from feature_dataset import (
    FAST_GIBBS_PARAMS,
    IS_NEW_USER,
    IS_TEST,
    ITEM_FEATURES,
    RATINGS,
    USER_FEATURES,
    WARM_RATINGS,
    compute_rmse,
)

import mfbench
from mfbench.utils.errors import InputError

HISTORY = RATINGS[IS_NEW_USER & ~IS_TEST]
TEST_RATINGS = RATINGS[IS_NEW_USER & IS_TEST]


@pytest.mark.parametrize(
    "algorithm_name", ["bias", "funk-svd", "pmf", "biased-mf", "svdpp", *FAST_GIBBS_PARAMS]
)
def test_fold_in_approximates_refit_and_leaves_other_users_unchanged(algorithm_name):
    params = FAST_GIBBS_PARAMS.get(algorithm_name, {})
    mfbench.fit(WARM_RATINGS, algorithm_name, "model", params=params)
    predictor = mfbench.load_model("model")
    refitted = mfbench.fit(pd.concat([WARM_RATINGS, HISTORY]), algorithm_name, params=params)
    fold_in_rmse = compute_rmse(predictor.predict(TEST_RATINGS, history=HISTORY), TEST_RATINGS)
    assert fold_in_rmse < compute_rmse(refitted.predict(TEST_RATINGS), TEST_RATINGS) + 0.03
    warm_pairs = WARM_RATINGS[:50]
    assert np.array_equal(
        predictor.predict(warm_pairs, history=HISTORY), predictor.predict(warm_pairs)
    )


def test_fold_in_equals_ridge_solution():
    params = {"solver": "als", "rank": 4, "reg": 3.0, "reg_per": "vector"}
    predictor = mfbench.fit(WARM_RATINGS, "biased-mf", params=params)
    history = HISTORY[HISTORY.user == "u0"]
    item_parameters = predictor.model.items
    indices = [predictor.item_ids.index(item_id) for item_id in history.item]
    design_matrix = np.c_[item_parameters.vectors[:, :4], np.ones(120)]
    baselines = predictor.model.offset + item_parameters.biases
    gram_matrix = design_matrix[indices].T @ design_matrix[indices] + 3 * np.eye(5)
    residuals = history.rating - baselines[indices]
    coefficients = np.linalg.solve(gram_matrix, residuals @ design_matrix[indices])
    expected = (baselines + design_matrix @ coefficients).clip(1, 5)
    pairs = [("u0", item_id) for item_id in predictor.item_ids]
    assert predictor.predict(pairs, history=history) == pytest.approx(expected, abs=1e-4)


def test_fold_in_merges_new_ratings_with_training_ratings():
    predictor = mfbench.fit(WARM_RATINGS, "biased-mf")
    train_ratings = WARM_RATINGS[WARM_RATINGS.user == "u1"]
    unrated_item = min(set(predictor.item_ids) - set(train_ratings.item))
    new_rows = [("u1", train_ratings.item.iloc[0], 1.0), ("u1", unrated_item, 5.0)]
    merged_rows = [*train_ratings[1:].itertuples(index=False), *new_rows]
    merged_history = [("new", *row[1:]) for row in merged_rows]
    actual = predictor.recommend("u1", 200, history=new_rows)
    expected = predictor.recommend("new", 200, history=merged_history)
    assert dict(actual) == pytest.approx(dict(expected))
    assert len(actual) == 120 - len(train_ratings) - 1


@pytest.mark.parametrize(
    "algorithm_name", ["popularity", "item-knn", "ease", "graph-filter", "ials", "bpr"]
)
@pytest.mark.parametrize("user_count", [300, 60])
def test_fold_in_of_training_interactions_reproduces_recommendations(algorithm_name, user_count):
    is_selected = (RATINGS.rating > 3) & RATINGS.user.isin(USER_FEATURES.id[:user_count])
    interactions = RATINGS[is_selected][["user", "item"]]
    predictor = mfbench.fit(interactions, algorithm_name)
    overlap_counts = []
    for user_id, history in list(interactions.groupby("user"))[:20]:
        actual = dict(predictor.recommend("new", history=history.assign(user="new")))
        expected = dict(predictor.recommend(user_id))
        overlap_counts.append(len(actual.keys() & expected.keys()))
    assert np.mean(overlap_counts) >= {"ials": 9, "bpr": 6}.get(algorithm_name, 9.9)


def test_history_option_applies_to_predict_and_recommend_commands(run_cli):
    mfbench.fit(WARM_RATINGS, "biased-mf", "model", item_features=ITEM_FEATURES)
    HISTORY.to_csv("history.csv", index=False, sep=";")
    Path("pairs.csv").write_text("user,item\nu0,i3\nunseen,i3\n")
    lines = run_cli("predict", "model", "pairs.csv", "--history", "history.csv").stdout.split()
    assert [line[-1] for line in lines[1:]] == ["0", "1"]
    command = "recommend", "model", "--history", "history.csv", "--titles", "--count", 1
    single_user_output = run_cli(*command, "--user", "u0").stdout
    all_users_output = run_cli(*command, "--all").stdout
    assert single_user_output.startswith("user,item,prediction,title,fallback\nu0,i")
    assert "\"'=Film, " in single_user_output
    assert "\"'=Film, " in all_users_output
    assert len(all_users_output.splitlines()) == 301


@pytest.mark.parametrize(
    ("algorithm_name", "history", "message"),
    [
        ("knn", HISTORY, "`knn` cannot fold in a history"),
        ("bias", HISTORY[["user", "item"]], "has no ratings"),
        ("bias", HISTORY.assign(item="other"), "no item that the model was trained on"),
        ("bias", "absent.csv", "does not exist"),
    ],
)
def test_with_history_rejects_unusable_history(algorithm_name, history, message):
    predictor = mfbench.fit(WARM_RATINGS, algorithm_name)
    with pytest.raises(InputError, match=message):
        predictor.with_history(history)


def test_with_history_rejects_format_1_model():
    model_path = next(REPOSITORY_ROOT.glob("tests/compatibility/stored/format-1/**/biased-mf*"))
    predictor = mfbench.load_model(model_path)
    with pytest.raises(InputError, match=r"saved without the data .* Fit it again"):
        predictor.with_history([("new", predictor.item_ids[0], 3.0)])
