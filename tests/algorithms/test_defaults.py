"""Tests of the defaults on synthetic heavy-tailed, binary and very sparse ratings."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import compute_test_rmse, fit_algorithm, make_rating_problem
from numpy.testing import assert_allclose

from mfbench.algorithms._shared.outlier_clipping import clip_outliers
from mfbench.kernels.threads import ThreadPool

STAR_RATING_PROBLEM = make_rating_problem(users=150, items=80, ratings=3000)
ALGORITHMS_WITH_BIASES = ["biased-mf", "svdpp", "abcf", "altmin-complete"]
ALGORITHMS_WITHOUT_BIASES = ["funk-svd", "pmf", "sma", "autorec", "bpmf"]
OUTLIER_VALUE = 300_000


def transform_ratings(problem, transform):
    train, test = (
        replace(ratings, values=transform(ratings.values).astype(np.float32))
        for ratings in (problem.train, problem.test)
    )
    return replace(problem, train=train, test=test, scale=train.range)


def simulate_play_counts(star_ratings):
    noise = np.random.default_rng(len(star_ratings)).normal(0, 1, len(star_ratings))
    play_counts = np.exp(star_ratings / 2 + noise).round()
    play_counts[1000::1000] = OUTLIER_VALUE  # Only the training set has over 1000 ratings.
    return play_counts


PROBLEMS = {
    "play counts": transform_ratings(STAR_RATING_PROBLEM, simulate_play_counts),
    "binary": transform_ratings(STAR_RATING_PROBLEM, lambda star_ratings: star_ratings >= 4),
    "sparse": make_rating_problem(users=1500, items=500, ratings=4000),
}


@pytest.mark.parametrize("problem_name", PROBLEMS)
@pytest.mark.parametrize("name", ALGORITHMS_WITH_BIASES + ALGORITHMS_WITHOUT_BIASES)
def test_defaults_are_at_most_two_percent_worse_than_baselines(name, problem_name):
    problem = PROBLEMS[problem_name]
    rmse = compute_test_rmse(name, problem)
    assert rmse < 1.02 * compute_test_rmse("global-mean", problem)
    if name in ALGORITHMS_WITH_BIASES:
        assert rmse < 1.02 * compute_test_rmse("bias", problem)


def test_clip_outliers_clips_only_extreme_values():
    train = PROBLEMS["play counts"].train
    is_outlier = train.values == OUTLIER_VALUE
    is_clipped = clip_outliers(train).values != train.values
    assert is_outlier.any()
    assert is_clipped[is_outlier].all()
    assert is_clipped.mean() <= 0.01


def test_clip_outliers_preserves_star_and_imbalanced_binary_ratings():
    train = PROBLEMS["play counts"].train
    binary_ratings = replace(train, values=(train.values == OUTLIER_VALUE).astype(np.float32))
    assert clip_outliers(binary_ratings) is binary_ratings
    assert clip_outliers(STAR_RATING_PROBLEM.train) is STAR_RATING_PROBLEM.train


def test_backoff_interpolates_toward_bias_model_by_rating_counts():
    train = STAR_RATING_PROBLEM.train
    base_predictions = fit_algorithm("funk-svd", train, backoff=0).predict(train, ThreadPool())
    bias_predictions = fit_algorithm("bias", train).predict(train, ThreadPool())
    user_counts = train.user_counts[train.users]
    item_counts = train.item_counts[train.items]
    weights = user_counts / (user_counts + 3) * item_counts / (item_counts + 3)
    expected = weights * base_predictions + (1 - weights) * bias_predictions
    actual = fit_algorithm("funk-svd", train).predict(train, ThreadPool())
    assert_allclose(actual, expected, atol=1e-5)
