"""The synthetic rating generator."""

import numpy as np
import pytest

from mfbench.datasets.synthetic import SyntheticRatingsConfig


@pytest.mark.parametrize(("half_stars", "level_count"), [(False, 5), (True, 10)])
def test_generate_matches_movielens_statistics(half_stars, level_count):
    config = SyntheticRatingsConfig(users=900, items=1600, ratings=90_000, half_stars=half_stars)
    dataset = config.generate()
    ratings = dataset.ratings
    assert (len(ratings), ratings.n_users, dataset.flag) == (90_000, 900, "synthetic")
    assert (np.diff(ratings.users.astype(np.int64) * 1600 + ratings.items) > 0).all()
    assert len(np.unique(ratings.values)) == level_count
    assert 3.4 < ratings.mean < 3.8
    for counts in ratings.user_counts, ratings.item_counts:
        top_decile_counts = np.sort(counts)[-len(counts) // 10 :]
        assert top_decile_counts.sum() > 0.3 * len(ratings)
