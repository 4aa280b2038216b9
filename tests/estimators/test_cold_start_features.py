"""User and item features, and predictions for users and items without ratings."""

import numpy as np
import pandas as pd
import pytest
from feature_dataset import (
    FAST_GIBBS_PARAMS,
    FEATURE_OPTIONS,
    IS_NEW_USER,
    IS_TEST,
    ITEM_CATEGORIES,
    ITEM_FEATURES,
    RATINGS,
    USER_FEATURES,
    WARM_RATINGS,
    compute_rmse,
)

import mfbench
from mfbench.utils.errors import InputError

PLUGIN_SOURCE = """
import numpy as np, mfbench
from dataclasses import dataclass

@dataclass
class IdLengthModel:
    id_lengths: np.ndarray
    def predict(self, pairs, thread_pool):
        return self.id_lengths[pairs.items]
    def extended(self, users, items):
        return IdLengthModel(np.append(self.id_lengths, [len(item_id) for item_id in items.ids]))

class Custom(mfbench.Algorithm):
    "Predict the length of the item id."
    def flags(self):
        return {"features"}
    def fit(self, train, context):
        assert train.user_features.shape[0] == len(train.user_ids)
        return IdLengthModel(np.array([len(item_id) for item_id in train.item_ids]))
"""


@pytest.mark.parametrize("algorithm_name", ["biased-mf", "bayes-mf"])
def test_features_reduce_cold_start_error(algorithm_name):
    is_new_item = RATINGS.item.str.endswith("7")
    train = RATINGS[~IS_NEW_USER & ~is_new_item]
    params = FAST_GIBBS_PARAMS.get(algorithm_name, {})
    mfbench.fit(train, algorithm_name, "model", params=params, **FEATURE_OPTIONS)
    predictor = mfbench.load_model("model")
    baseline = mfbench.fit(train, algorithm_name, params=params)
    for mask in IS_NEW_USER & ~is_new_item, ~IS_NEW_USER & is_new_item, IS_NEW_USER & is_new_item:
        test = RATINGS[mask]
        baseline_rmse = compute_rmse(baseline.predict(test), test)
        assert compute_rmse(predictor.predict(test), test) < 0.9 * baseline_rmse
    oldest_new_user = USER_FEATURES.id[USER_FEATURES.age[::10].idxmax()]
    recommendations = predictor.recommend(oldest_new_user)
    assert np.mean([ITEM_CATEGORIES[int(item_id[1:])] for item_id, _ in recommendations]) > 0.8


@pytest.mark.parametrize("algorithm_name", ["biased-mf", "bayes-mf"])
def test_random_features_do_not_increase_error(algorithm_name):
    rng = np.random.default_rng(1)
    train = RATINGS[~IS_TEST]
    test = RATINGS[IS_TEST]
    random_features = {
        option: table[["id"]].assign(**{f"x{i}": rng.normal(size=len(table)) for i in range(4)})
        for option, table in FEATURE_OPTIONS.items()
    }
    params = FAST_GIBBS_PARAMS.get(algorithm_name, {"solver": "als"})
    baseline = mfbench.fit(train, algorithm_name, params=params)
    predictor = mfbench.fit(train, algorithm_name, params=params, **random_features)
    baseline_rmse = compute_rmse(baseline.predict(test), test)
    assert compute_rmse(predictor.predict(test), test) < baseline_rmse + 0.005


def test_features_select_als_unless_sgd_is_requested():
    algorithms = [
        "funk-svd",
        "pmf",
        "biased-mf",
        {"name": "biased-mf", "early_stopping": True},
        {"name": "biased-mf", "params": {"solver": "sgd"}},
        {"name": "biased-mf", "params": {"learning_rate": 0.01}},
    ]
    config = {"datasets": [{"data": RATINGS} | FEATURE_OPTIONS], "split": {"repeats": 1}}
    # Separate runs share one output directory, so a record key collision would be detected.
    records = [mfbench.run(config | {"algorithms": [entry]}, out="out")[0] for entry in algorithms]
    actual = [(record.status, record.params["solver"], record.flags) for record in records]
    assert actual == [("ok", "als", ["features"])] * 4 + [("ok", "sgd", [])] * 2


@pytest.mark.parametrize(
    ("user_features", "message"),
    [
        (pd.concat([USER_FEATURES, USER_FEATURES[:1]]), "2 rows for the id 'u0'"),
        (ITEM_FEATURES, "none of the ratings' users"),
    ],
)
def test_fit_rejects_invalid_feature_table(user_features, message):
    with pytest.raises(InputError, match=message):
        mfbench.fit(WARM_RATINGS, "biased-mf", user_features=user_features)


def test_cold_start_split_reports_metrics_per_group_for_rating_and_ranking():
    config = {"split": "cold-start", "datasets": [{"data": RATINGS} | FEATURE_OPTIONS]}
    records = mfbench.run(config | {"algorithms": ["bias", "biased-mf"]})
    baseline_record, feature_record = records
    assert (baseline_record.flags, feature_record.flags) == ([], ["features"])
    metrics = feature_record.metrics
    for name in "new_user_rmse", "new_item_rmse":
        assert metrics["warm_rmse"] < metrics[name] < 0.9 * baseline_record.metrics[name]
    assert "New user" in mfbench.render(records, tables=["cold-start"])

    split = {"method": "cold-start", "reveal": [0, 10]}
    ranking_config = config | {"task": "ranking", "split": split, "algorithms": ["ease"]}
    reveal_0_record, reveal_10_record = mfbench.run(ranking_config)
    assert reveal_0_record.metrics["new_item_ndcg@10"] == 0
    assert reveal_10_record.metrics["new_user_ndcg@10"] > 0


def test_plugin_receives_features_and_predicts_unseen_ids(write_file):
    plugin_path = write_file(PLUGIN_SOURCE, "custom.py")
    predictor = mfbench.fit(WARM_RATINGS, "custom", plugins=[plugin_path], **FEATURE_OPTIONS)
    assert predictor.predict([("u1", "i10"), ("u1", "long"), ("new", "i1")]).tolist() == [3, 4, 2]
