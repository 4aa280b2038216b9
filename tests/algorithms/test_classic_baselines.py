"""Tests of knn, slope-one, nmf and ridge against dense NumPy references and Surprise."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import compute_test_rmse, fit_algorithm, make_rating_problem, make_ratings_from_dense

from mfbench.algorithms.baselines import _similarity
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Pairs
from mfbench.kernels.threads import ThreadPool


def make_rating_matrix():
    rng = np.random.default_rng(0)
    matrix = np.where(rng.random((30, 20)) < 0.5, rng.uniform(1, 5, (30, 20)), np.nan)
    matrix[0, :2] = (1, 5)
    return matrix


def make_pairs(mask):
    users, items = np.nonzero(mask)
    return Pairs(users.astype(np.int32), items.astype(np.int32), None)


MATRIX = make_rating_matrix()
TRAIN = make_ratings_from_dense(MATRIX)
OBSERVED_MASK = ~np.isnan(MATRIX)
MISSING_PAIRS = make_pairs(~OBSERVED_MASK)
ALL_PAIRS = make_pairs(np.ones(MATRIX.shape, bool))


def compute_reference_similarity(metric, row, neighbor_row):
    is_co_rated = ~np.isnan(row + neighbor_row)
    count = is_co_rated.sum()
    if not count:
        return 0
    a = row[is_co_rated]
    b = neighbor_row[is_co_rated]
    if metric == "msd":
        return 1 / (1 + np.mean(np.square(a - b)))
    cosine = a @ b / np.sqrt((a @ a) * (b @ b))
    return cosine if metric == "cosine" else cosine * (count - 1) / (count - 1 + 100)


@pytest.mark.parametrize("based", ["item", "user"])
@pytest.mark.parametrize(
    ("centering", "metric"),
    [("none", "msd"), ("mean", "msd"), ("bias", "pearson"), ("mean", "cosine")],
)
def test_knn_matches_dense_reference(monkeypatch, based, centering, metric):
    # Rows with one co-rated entry tie at a cosine of 1, so that metric uses all neighbors.
    n_neighbors = 40 if metric == "cosine" else 5
    params = {"based": based, "centre": centering, "similarity": metric, "neighbours": n_neighbors}
    bias_model = fit_algorithm("bias", TRAIN, reg_user=4, reg_item=4)
    biases = bias_model.predict(ALL_PAIRS, ThreadPool()).reshape(MATRIX.shape)
    matrix = MATRIX
    if based == "item":
        matrix = MATRIX.T
        biases = biases.T
    baselines = {
        "none": np.zeros_like(biases),
        "mean": np.zeros_like(biases) + np.nanmean(matrix, 1)[:, None],
        "bias": biases,
    }
    residuals = matrix - baselines[centering]
    similarity_inputs = matrix - biases if metric == "pearson" else matrix
    expected = baselines[centering].copy()
    for row, column in zip(*np.nonzero(np.isnan(matrix)), strict=True):
        candidates = np.flatnonzero(~np.isnan(matrix[:, column]))
        similarities = np.array(
            [
                compute_reference_similarity(metric, similarity_inputs[row], candidate_row)
                for candidate_row in similarity_inputs[candidates]
            ]
        )
        top_indices = np.argsort(-similarities)[:n_neighbors]
        weights = similarities[top_indices].clip(0)
        neighbor_residuals = residuals[candidates[top_indices], column]
        expected[row, column] += weights @ neighbor_residuals / (weights.sum() or 1)
    expected = (expected if based == "user" else expected.T)[~OBSERVED_MASK]
    for max_table_size in (_similarity._MAX_TABLE_SIZE, 0):
        monkeypatch.setattr(_similarity, "_MAX_TABLE_SIZE", max_table_size)
        model = fit_algorithm("knn", TRAIN, damping=0, **params)
        assert (model.similarity_table is None) == (max_table_size == 0)
        assert model.predict(MISSING_PAIRS, ThreadPool()) == pytest.approx(expected, abs=1e-4)


def test_slope_one_matches_dense_reference():
    differences = MATRIX[:, :, None] - MATRIX[:, None, :]
    counts = (~np.isnan(differences)).sum(axis=0)
    difference_sums = np.nansum(differences, axis=0)
    weighted_sums = OBSERVED_MASK @ difference_sums.T + np.nan_to_num(MATRIX) @ counts
    expected = weighted_sums / (OBSERVED_MASK @ counts)
    actual = fit_algorithm("slope-one", TRAIN, backoff=0).predict(MISSING_PAIRS, ThreadPool())
    assert actual == pytest.approx(expected[~OBSERVED_MASK], abs=1e-4)


def test_nmf_satisfies_kkt_conditions():
    model = fit_algorithm("nmf", TRAIN, rank=2, epochs=3000, reg=0.1, backoff=0)
    user_factors = model.users.vectors[:, :2]
    item_factors = model.items.vectors[:, :2]
    errors = np.nan_to_num(user_factors @ item_factors.T - MATRIX)
    for factors, loss_gradient, rating_counts in (
        (user_factors, errors @ item_factors, OBSERVED_MASK.sum(axis=1)),
        (item_factors, errors.T @ user_factors, OBSERVED_MASK.sum(axis=0)),
    ):
        gradient = loss_gradient + 0.1 * rating_counts[:, None] * factors
        assert factors.min() >= 0
        assert gradient.min() > -0.02
        assert np.abs(factors * gradient).max() < 0.02


def test_ridge_matches_joint_regression_on_features_and_ids():
    rng = np.random.default_rng(1)
    feature_matrices = [rng.normal(size=(size, 3)).astype("f4") for size in MATRIX.shape]
    entity_tables = tuple(
        EntityTable([str(index) for index in range(len(features))], features)
        for features in feature_matrices
    )
    train = replace(TRAIN, entity_tables=entity_tables)
    model = fit_algorithm("ridge", train, reg=3, reg_ids=2, epochs=200)
    user_design, item_design = (
        np.c_[features, np.ones(len(features)), np.eye(len(features))]
        for features in feature_matrices
    )
    design = np.c_[user_design[TRAIN.users], item_design[TRAIN.items]]
    penalty = np.diag(np.repeat([3, 2, 3, 2], [4, 30, 4, 20]))
    targets = TRAIN.values - TRAIN.mean
    coefficients = np.linalg.solve(design.T @ design + penalty, targets @ design)
    expected = TRAIN.mean + design @ coefficients
    assert model.predict(TRAIN, ThreadPool()) == pytest.approx(expected, abs=1e-3)


@pytest.mark.third_party
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("surprise_name", "name", "params"),
    [
        ("KNNBasic", "knn", {"based": "user", "centre": "none", "similarity": "msd", "damping": 0}),
        ("SlopeOne", "slope-one", {"weighted": False, "backoff": 0}),
    ],
)
def test_baseline_matches_surprise_rmse(surprise_name, name, params):
    pytest.importorskip("surprise")
    problem = make_rating_problem()
    expected = compute_test_rmse("surprise-classic", problem, algorithm=surprise_name)
    assert compute_test_rmse(name, problem, **params) == pytest.approx(expected, abs=0.002)
