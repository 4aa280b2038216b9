"""Synthetic implicit-feedback data for the tests of the ranking task and its algorithms."""

import numpy as np
import pandas as pd
from helpers import make_ratings_from_dense

RANKING_ALGORITHMS = ["popularity", "item-knn", "ease", "ials", "bpr", "graph-filter"]


def make_click_matrix(n_users=90, n_items=60, seed=0):
    """Return a binary matrix of three user clusters, each preferring a third of the items."""
    rng = np.random.default_rng(seed)
    users = np.arange(n_users)
    items = np.arange(n_items)
    is_preferred = users[:, None] % 3 == items % 3
    matrix = rng.random((n_users, n_items)) < np.where(is_preferred, 0.5, 0.03)
    # Give every user and every item at least one click.
    matrix[users, users % n_items] = True
    matrix[items % n_users, items] = True
    return matrix.astype(float)


def make_click_frame(matrix):
    users, items = np.nonzero(matrix)
    return pd.DataFrame({"user": [f"u{i}" for i in users], "item": [f"i{i}" for i in items]})


def make_implicit_ratings(matrix):
    return make_ratings_from_dense(np.where(matrix, 1, np.nan))


CLICK_MATRIX = make_click_matrix()
CLICK_FRAME = make_click_frame(CLICK_MATRIX)
