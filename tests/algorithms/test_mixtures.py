"""Tests of weighted SGD, LLORMA, SMA and MRMA."""

from copy import deepcopy

import numpy as np
import pytest
from helpers import compute_test_rmse, fit_published_variant, make_rating_problem
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mfbench.algorithms.base import FitContext
from mfbench.algorithms.mixtures._local_sgd import fit_local_models
from mfbench.algorithms.mixtures._model import MixtureComponent
from mfbench.algorithms.mixtures._weighted_sgd import WeightedSGD
from mfbench.algorithms.mixtures.llorma import LLORMA
from mfbench.algorithms.mixtures.mrma import update_mixture_weights
from mfbench.algorithms.mixtures.sma import SMA, compute_partition_weights
from mfbench.kernels.threads import ThreadPool

PROBLEM = make_rating_problem(noise=0.4, rank=3)
TRAIN = PROBLEM.train


def compute_training_scores(factors):
    user_factors, item_factors = factors
    return (user_factors.vectors @ item_factors.vectors.T)[TRAIN.users, TRAIN.items]


def test_weighted_sgd_reaches_stationary_point():
    sgd = WeightedSGD(TRAIN, FitContext(np.random.default_rng(0)))
    shape = (TRAIN.n_users, TRAIN.n_items)
    weights = np.random.default_rng(1).uniform(0, 2, shape).astype(np.float32)
    factors = sgd.initialize_factors(2, 1)
    for learning_rate in np.linspace(0.01, 0, 3000, endpoint=False):
        sgd.run_epoch(factors, float(learning_rate), 0.1, weights[sgd.users, sgd.items])
    residuals = np.zeros_like(weights)
    residuals[TRAIN.users, TRAIN.items] = TRAIN.values - compute_training_scores(factors)
    penalty_gradient = 0.1 * TRAIN.user_counts[:, None] * factors[0].vectors
    gradient = penalty_gradient - (weights * residuals) @ factors[1].vectors
    assert np.linalg.norm(gradient) < 0.02 * np.linalg.norm(penalty_gradient)


@pytest.mark.parametrize("tolerance", [0, 0.01])
def test_fit_local_models_matches_sequential_training(tolerance):
    rng = np.random.default_rng(0)
    context = FitContext(rng, ThreadPool(2))
    sgd = WeightedSGD(TRAIN, context, ratings_per_block=500)
    batched_models = [
        MixtureComponent(
            sgd.initialize_factors(5, 1),
            max_weight * rng.random(TRAIN.n_users, np.float32),
            max_weight * rng.random(TRAIN.n_items, np.float32),
        )
        for max_weight in (0.2, 1, 2)
    ]
    sequential_models = deepcopy(batched_models)
    rng_state = rng.bit_generator.state
    options = {"learning_rate": 0.02, "reg": 0.05, "epochs": 40, "tolerance": tolerance}
    fit_local_models(context.thread_pool, rng, sgd.blocks, batched_models, rank=5, **options)
    for batched_model, sequential_model in zip(batched_models, sequential_models, strict=True):
        rng.bit_generator.state = rng_state
        weights = sequential_model.compute_weights(sgd.users, sgd.items)
        sgd.run_until_converged(sequential_model.factors, weights=weights, **options)
        expected = compute_training_scores(sequential_model.factors)
        assert_allclose(compute_training_scores(batched_model.factors), expected, atol=1e-3)


def test_llorma_kernel_is_epanechnikov_in_angle():
    angles = np.radians([0, 36, 71.9, 73, 180])
    vectors = np.c_[np.cos(angles), np.sin(angles)] * np.c_[1:6]
    weights = LLORMA().compute_kernel_weights(vectors, 0)
    assert_allclose(weights, [0.75, 0.5625, 0.00208, 0, 0], atol=1e-5)


def test_llorma_predicts_weighted_mean_or_fallback():
    model = fit_published_variant("llorma", TRAIN, anchors=4, bandwidth=0.15, local_epochs=30)
    weights = np.array(
        [
            component.user_weights[TRAIN.users] * component.item_weights[TRAIN.items]
            for component in model.components
        ]
    )
    scores = [compute_training_scores(component.factors) for component in model.components]
    has_weight = weights.any(0)
    assert 0 < has_weight.mean() < 1
    expected = compute_training_scores(model.fallback_factors)
    expected[has_weight] = (weights * scores).sum(0)[has_weight] / weights.sum(0)[has_weight]
    assert_allclose(model.predict(TRAIN, ThreadPool()), expected, rtol=1e-5)


def test_sma_weights_match_finite_difference_gradient():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=200)
    partition_labels = rng.integers(4, size=200)

    def compute_objective(errors):
        """Sum each subset's RMSE times its size, which keeps per-rating gradients comparable."""
        subsets = [errors] + [errors[partition_labels != label] for label in (1, 2, 3)]
        losses = [len(subset) * np.sqrt(np.mean(subset**2)) for subset in subsets]
        return np.dot([1, 1 / 6, 1 / 6, 1 / 6], losses)

    expected = [
        (compute_objective(errors + perturbation) - compute_objective(errors - perturbation)) / 2e-6
        for perturbation in 1e-6 * np.eye(200)
    ]
    weights = compute_partition_weights(
        np.bincount(partition_labels, errors**2), np.bincount(partition_labels)
    )
    assert_allclose(weights[partition_labels] * errors, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("rule", "low_error_rate", "high_error_rate"),
    [("paper", 0.75, 0.25), ("first-release", 0.6, 0.6)],
)
def test_sma_removes_ratings_at_documented_rates(rule, low_error_rate, high_error_rate):
    context = FitContext(np.random.default_rng(0))
    sgd = WeightedSGD(TRAIN, context)
    partition_labels = SMA(rule=rule).sample_excluded_subsets(TRAIN, sgd, context)
    pilot_model = fit_published_variant("funk-svd", TRAIN, rank=32, epochs=20)
    squared_errors = sgd.compute_squared_errors((pilot_model.users, pilot_model.items))
    is_removed = partition_labels > 0
    assert is_removed[squared_errors < 0.02].mean() == pytest.approx(low_error_rate, abs=0.06)
    assert is_removed[squared_errors > 0.7].mean() == pytest.approx(high_error_rate, abs=0.06)
    assert np.ptp(np.bincount(partition_labels)[1:]) < 200


def test_mrma_without_joint_epochs_predicts_unweighted_mean():
    model = fit_published_variant("mrma", TRAIN, ranks=[2, 5, 20], epochs=0)
    scores = [compute_training_scores(component.factors) for component in model.components]
    assert_allclose(model.predict(TRAIN, ThreadPool()), np.mean(scores, 0), rtol=1e-5)


def test_mrma_downweights_underfitting_component():
    params = {"ranks": [1, 8], "epochs": 10, "weight_step": 1}
    model = fit_published_variant("mrma", TRAIN, **params)
    rank_1_component, rank_8_component = model.components
    assert rank_1_component.item_weights.mean() < rank_8_component.item_weights.mean() - 0.05
    unweighted_rmse = compute_test_rmse("mrma", PROBLEM, ranks=[1, 8], epochs=0)
    assert compute_test_rmse("mrma", PROBLEM, **params) < unweighted_rmse - 0.01


@given(st.integers(0, 999), st.floats(0, 100))
def test_update_mixture_weights_keeps_positive_unit_columns(seed, step_size):
    rng = np.random.default_rng(seed)
    weights = np.full((4, 30), 0.5)
    rating_counts = rng.integers(1, 500, 30)
    for _ in range(3):
        gradients = rating_counts * rng.random((4, 30))
        update_mixture_weights(weights, gradients, rating_counts, step_size)
    assert weights.min() > 0
    assert_allclose(np.linalg.norm(weights, axis=0), 1)
