"""Synthetic ratings that depend on user and item features, for fold-in and cold-start tests."""

import numpy as np
import pandas as pd

_rng = np.random.default_rng(0)
USER_FEATURES = pd.DataFrame(
    {"id": [f"u{i}" for i in range(300)], "age": _rng.uniform(10, 70, 300)}
)
ITEM_CATEGORIES = _rng.integers(2, size=120)
ITEM_FEATURES = pd.DataFrame(
    {
        "id": [f"i{i}" for i in range(120)],
        "genre": np.array(["a|c", "b"])[ITEM_CATEGORIES],
        "title": [f"=Film, {i}" for i in range(120)],
    }
)
FEATURE_OPTIONS = {"user_features": USER_FEATURES, "item_features": ITEM_FEATURES}
FAST_GIBBS_PARAMS = {"bpmf": {"epochs": 40, "rank": 6}, "bayes-mf": {"epochs": 50, "rank": 6}}


def _generate_ratings():
    """Sample ratings from an age-by-category interaction plus one latent factor."""
    scores = np.outer((USER_FEATURES.age - 40) / 30, 2 * ITEM_CATEGORIES - 1) + 3
    scores += 0.5 * np.outer(_rng.normal(size=300), _rng.normal(size=120))
    users, items = np.nonzero(_rng.random(scores.shape) < 0.3)
    values = (scores[users, items] + _rng.normal(0, 0.3, len(users))).round().clip(1, 5)
    user_ids = USER_FEATURES.id.to_numpy()[users]
    item_ids = ITEM_FEATURES.id.to_numpy()[items]
    return pd.DataFrame({"user": user_ids, "item": item_ids, "rating": values})


RATINGS = _generate_ratings()
IS_NEW_USER = RATINGS.user.str.endswith("0").to_numpy()
IS_TEST = _rng.random(len(RATINGS)) < 0.25
WARM_RATINGS = RATINGS[~IS_NEW_USER]


def compute_rmse(predictions, ratings):
    return np.sqrt(np.mean(np.square(predictions - ratings.rating)))
