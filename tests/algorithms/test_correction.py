"""The correction of bayes-mf: its features against dense references, and its fitted weights."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    MIN_CORRECTION_PARAMS,
    compute_test_rmse,
    fit_algorithm,
    make_rating_frame,
    make_rating_problem,
    make_ratings_from_dense,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mfbench
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.bayesian import _neighbours
from mfbench.algorithms.bayesian._correction_weights import fit_ridge_weights, split_holdout
from mfbench.algorithms.bayesian._neighbours import NeighbourFeatures
from mfbench.algorithms.bayesian._temporal_features import TemporalFeatures
from mfbench.data.ratings import SECONDS_PER_DAY, Pairs
from mfbench.data.splits import Split
from mfbench.kernels.factors import Factors, make_random_factors
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.rating.task import RatingTask

THREAD_POOL = ThreadPool(2)
PLANTED_PROBLEM = make_rating_problem(noise=0.5, rank=3)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def dense_matrix(rng):
    is_observed = rng.random((900, 60)) < rng.uniform(0.1, 0.9, 60)
    return np.where(is_observed, rng.normal(size=(900, 60)), np.nan)


def make_all_pairs(shape):
    return np.indices(shape, np.int32).reshape(2, -1)


def test_neighbour_features_match_dense_reference(rng, dense_matrix, monkeypatch):
    monkeypatch.setattr(_neighbours, "_NEIGHBOUR_COUNT", 9)
    train = make_ratings_from_dense(dense_matrix)
    indicators = (~np.isnan(dense_matrix)).astype(float)
    values = np.nan_to_num(dense_matrix)
    residuals = ratings_to_csr(train, train.values)
    item_counts = np.float32(train.item_counts)
    user_factors = make_random_factors(rng, 900, 5, 1)
    item_factors = make_random_factors(rng, 60, 5, 1)
    # The second window is a rotation of the first, so it must not change the embeddings.
    rotation = np.float32(np.linalg.qr(rng.normal(size=(16, 16)))[0])
    user_windows, item_windows = (
        [factors, Factors(factors.vectors @ rotation, factors.biases)]
        for factors in (user_factors, item_factors)
    )
    neighbours = NeighbourFeatures.from_factors(
        THREAD_POOL, user_windows, item_windows, residuals, item_counts
    )

    item_mean = np.average(item_factors.vectors, axis=0, weights=item_counts)
    centred_users = user_factors.vectors - user_factors.vectors.mean(axis=0)
    scores = centred_users @ (item_factors.vectors - item_mean).T
    left_vectors, singular_values, _ = np.linalg.svd(scores * item_counts**0.5, full_matrices=False)
    embeddings = scores.T @ left_vectors[:, :5] / singular_values[:5] ** 0.5
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    cosines = embeddings @ embeddings.T
    corating_counts = indicators.T @ indicators
    ranks = (9 * np.eye(60) - cosines - 0.05 * np.log(item_counts)).argsort().argsort()
    product_sums = values.T @ values / np.mean(train.values**2)
    correlations = product_sums / (corating_counts + 100)
    squared_z_scores = product_sums**2 / (corating_counts + 10)
    similarity_weights, overlap_weights, correlation_weights = (ranks < 9) * np.array(
        [
            np.exp(9 * (cosines - 1) + 4 * correlations),
            np.exp(6 * (cosines - 1)) * corating_counts**2 / np.outer(item_counts, item_counts),
            correlations * squared_z_scores / (squared_z_scores + 16),
        ]
    )
    similarity_totals = indicators @ similarity_weights.T + neighbours.median_weight_sums[0]
    overlap_totals = indicators @ overlap_weights.T + neighbours.median_weight_sums[1]
    expected = [
        values @ similarity_weights.T / similarity_totals,
        values @ overlap_weights.T / overlap_totals,
        values @ correlation_weights.T,
        (2 * values - 0.5 * indicators) @ similarity_weights.T / similarity_totals,
        indicators @ similarity_weights.T / similarity_totals,
    ]
    users, items = make_all_pairs(dense_matrix.shape)
    predictions = np.full(len(users), 0.5)
    actual = neighbours.compute_features(residuals, 2 * train.values, users, items, predictions)
    assert_allclose(np.reshape(actual, (5, 900, 60)), expected, rtol=0.05, atol=2e-3)


def test_temporal_features_match_dense_reference(rng, dense_matrix):
    timestamps = rng.integers(0, 50, dense_matrix.shape) ** 4 + 10**9
    train = make_ratings_from_dense(dense_matrix)
    is_observed = ~np.isnan(dense_matrix)
    residuals = ratings_to_csr(train, train.values)
    temporal_features = TemporalFeatures.from_residuals(train, timestamps[is_observed], residuals)
    pairs = Pairs(*make_all_pairs(dense_matrix.shape), timestamps.ravel())
    drift_features, sequence_features = temporal_features.compute_features(
        residuals, pairs, pairs.times
    )
    last_timestamps = np.where(is_observed, timestamps, 0).max(axis=1, keepdims=True)
    query_times = np.minimum(timestamps, last_timestamps)
    distances = np.abs(query_times[..., None] - timestamps[:, None])
    weights = is_observed[:, None] * (1 + distances / 3600) ** -2.0  # the bandwidth with index 2
    weight_sums = weights.sum(axis=2)
    expected_means = np.nansum(weights * dense_matrix[:, None], axis=2) / (weight_sums + 5)
    assert_allclose(drift_features[2], expected_means.ravel(), atol=1e-5)
    assert_allclose(sequence_features[2], np.log1p(weight_sums).ravel(), atol=1e-5)


@given(st.integers(0, 10**6), st.booleans())
def test_split_holdout_is_disjoint_and_keeps_every_row_in_training(seed, has_timestamps):
    rng = np.random.default_rng(seed)
    is_observed = (rng.random((200, 200)) < rng.random((200, 1)) ** 4) | np.eye(200, dtype=bool)
    entry_ids = np.arange(40_000).reshape(200, 200)
    train = make_ratings_from_dense(np.where(is_observed, entry_ids, np.nan))
    train = replace(train, times=np.int64(train.users + train.items) if has_timestamps else None)
    train_mask, random_holdout, temporal_holdout = split_holdout(train, rng)
    pilot_train = train.select(train_mask)
    assert pilot_train.user_counts.min() > 0
    assert pilot_train.item_counts.min() > 0
    split_ids = np.concatenate([pilot_train.values, random_holdout.values, temporal_holdout.values])
    assert len(np.unique(split_ids)) == len(split_ids)
    if has_timestamps:
        assert temporal_holdout.times.min() > random_holdout.times.max()
    else:
        assert len(temporal_holdout) == 0


def test_ridge_weights_recover_planted_coefficients_and_shrink_user_effects(rng):
    users = np.arange(8000) // 500
    features = np.c_[np.ones(8000), rng.normal(3, 2, (8000, 2))]
    coefficients = [1, 0.5, -0.2]
    targets = features @ coefficients + rng.normal(0, 0.3, 8000)
    assert_allclose(fit_ridge_weights(features, targets, users), coefficients, atol=0.02)
    user_features = np.c_[np.ones(16), rng.normal(size=(16, 12))]
    user_effects = rng.normal(size=16)
    weights = fit_ridge_weights(user_features[users], user_effects[users], users)
    assert np.std(user_features @ weights) < 0.3


def test_correction_does_not_increase_rmse_on_low_rank_data():
    uncorrected_rmse = compute_test_rmse(
        "bayes-mf", PLANTED_PROBLEM, epochs=150, neighbours=False, time=False
    )
    assert compute_test_rmse("bayes-mf", PLANTED_PROBLEM, epochs=150) < 1.006 * uncorrected_rmse


def test_temporal_correction_reduces_forecast_rmse_under_drift(rng):
    days = rng.integers(0, 100, (300, 200))
    bias_drift = np.take_along_axis(rng.normal(0, 0.1, (300, 100)).cumsum(axis=1), days, 1)
    is_observed = rng.random(days.shape) < 0.5
    matrix = np.where(is_observed, bias_drift + rng.normal(0, 0.5, days.shape), np.nan)
    ratings = replace(make_ratings_from_dense(matrix), times=days[is_observed] * SECONDS_PER_DAY)
    test_mask = days[is_observed] >= 90
    problem = RatingTask.from_split(ratings, Split(~test_mask, test_mask))
    timed_rmse = compute_test_rmse("bayes-mf", problem, rank=3, epochs=60, time=True)
    untimed_rmse = compute_test_rmse("bayes-mf", problem, rank=3, epochs=60, time=False)
    assert timed_rmse < 0.9 * untimed_rmse


def test_prediction_is_independent_of_batch_and_constant_in_far_future(rng):
    model = fit_algorithm("bayes-mf", PLANTED_PROBLEM.train, epochs=60)
    pairs = PLANTED_PROBLEM.get_query_pairs()
    indices = rng.permutation(len(pairs))[:50]
    expected = model.predict(pairs, THREAD_POOL)[indices]
    assert_allclose(model.predict(pairs.select_pairs(indices), THREAD_POOL), expected, rtol=1e-5)

    def predict_future(year_count):
        timestamps = pairs.times + year_count * 365 * SECONDS_PER_DAY
        return model.predict(replace(pairs, times=timestamps), THREAD_POOL)

    assert_allclose(predict_future(99), predict_future(999))


def test_predictions_are_invariant_to_saving_thread_count_and_rating_scale():
    frame = make_rating_frame(120, 80, 4000)
    params = MIN_CORRECTION_PARAMS | {"ordinal": False}
    predictor = mfbench.fit(frame, "bayes-mf", "model.npz", params=params, threads=2)
    assert predictor.model.residual_features.temporal_features
    expected = predictor.predict(frame)
    assert np.array_equal(mfbench.load_model("model.npz").predict(frame), expected)
    serial_predictor = mfbench.fit(frame, "bayes-mf", params=params, threads=1)
    assert np.array_equal(serial_predictor.predict(frame), expected)
    scaled_frame = frame.assign(rating=1024 * frame.rating)
    scaled_predictor = mfbench.fit(scaled_frame, "bayes-mf", params=params)
    assert_allclose(scaled_predictor.predict(frame) / 1024, expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(4000, 1), (2500, 2), (1, 4000), (2, 2500), (70, 70)])
@pytest.mark.parametrize("std", [0, 1])
def test_training_rmse_is_bounded_for_degenerate_shapes_and_constant_ratings(rng, shape, std):
    train = make_ratings_from_dense(3 + std * rng.normal(size=shape))
    train = replace(train, times=std * rng.integers(10**9, size=len(train)))
    model = fit_algorithm("bayes-mf", train, **MIN_CORRECTION_PARAMS)
    errors = model.predict(train, THREAD_POOL) - train.values
    assert np.sqrt(np.mean(errors**2)) < std + 0.05
