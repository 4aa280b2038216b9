"""Confidence weights from counts and event types, against dense references."""

import numpy as np
import pandas as pd
import pytest

import mfbench
from mfbench import InputError

_rng = np.random.default_rng(0)
COUNTS = _rng.geometric(0.2, (30, 20)) * (_rng.random((30, 20)) < 0.4)
USERS, ITEMS = np.nonzero(COUNTS)
PLAYS = pd.DataFrame({"user": USERS, "item": ITEMS, "count": COUNTS[USERS, ITEMS]})
WEIGHTS = (1 + 3 * np.log1p(COUNTS / PLAYS["count"].median())) * (COUNTS > 0)
WEIGHTS /= WEIGHTS[USERS, ITEMS].mean()


def score_all_pairs(predictor):
    return predictor.predict(list(np.ndindex(COUNTS.shape)), columns=["user", "item"])


def test_ials_item_factors_solve_weighted_least_squares():
    params = {"confidence": 3, "rank": 4, "steps": 8, "unobserved": 0.3, "reg": 0.5, "power": 0}
    users, items = mfbench.fit(PLAYS, "ials", params=params).export()
    user_factors = users.to_numpy()[:, 2:]
    for item, item_factors in enumerate(items.to_numpy()[:, 2:]):
        gram = user_factors.T * (WEIGHTS[:, item] + 0.3) @ user_factors + 0.5 * np.eye(4)
        expected = np.linalg.solve(gram, WEIGHTS[:, item] @ user_factors)
        assert item_factors == pytest.approx(expected, abs=1e-4)


def test_graph_filter_propagates_over_weighted_graph():
    params = {"confidence": 3, "weight": 0, "saturation": 0, "popularity": 0, "tilt": 0}
    predictor = mfbench.fit(PLAYS, "graph-filter", params=params)
    normalized = WEIGHTS / np.sqrt(np.outer(WEIGHTS.sum(axis=1), WEIGHTS.sum(axis=0)))
    expected = WEIGHTS @ normalized.T @ normalized
    assert score_all_pairs(predictor) == pytest.approx(expected.ravel(), rel=1e-3)


@pytest.mark.parametrize("algorithm_name", ["item-knn", "graph-filter"])
def test_event_weights_equal_counts_in_training_and_in_histories(algorithm_name):
    pairs = PLAYS[["user", "item"]]
    is_bought = PLAYS["count"] > 8
    events = pd.concat([pairs.assign(event="view"), pairs[is_bought].assign(event="purchase")])
    params = {"confidence": 3, "event_weights": {"purchase": 9}}
    mfbench.fit(events, algorithm_name, "model", params=params)
    predictor = mfbench.load_model("model")
    counts = pairs.assign(count=1 + 9 * is_bought)
    expected = mfbench.fit(counts, algorithm_name, params={"confidence": 3})
    history = pd.DataFrame({"user": [USERS[is_bought][0]], "item": 0, "event": "purchase"})
    predictor = predictor.with_history(history)
    expected = expected.with_history([(int(history.user[0]), 0, 9)])
    assert score_all_pairs(predictor) == pytest.approx(score_all_pairs(expected), rel=1e-4)
    with pytest.raises(InputError, match="Did you mean 'purchase'"):
        mfbench.fit(events, algorithm_name, params=params | {"event_weights": {"purchse": 9}})
