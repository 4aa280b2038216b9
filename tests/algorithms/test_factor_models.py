"""Tests of bias, biased-mf, funk-svd and pmf with both solvers."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    compute_test_rmse,
    fit_published_variant,
    make_rating_problem,
    make_ratings_from_dense,
)
from numpy.testing import assert_allclose

from mfbench.kernels.threads import ThreadPool

PROBLEM = make_rating_problem(noise=0.4, rank=3)
TRAIN = PROBLEM.train
VARIANTS = [
    ("funk-svd", {}),
    ("biased-mf", {}),
    ("pmf", {}),
    ("pmf", {"logistic": True}),
    ("pmf", {"adaptive": True}),
    ("pmf", {"adaptive": True, "logistic": True}),
]
parametrize_solver = pytest.mark.parametrize("solver", ["sgd", "als"])


def predict_training_pairs(model):
    return model.predict(TRAIN.select_pairs(), ThreadPool())


def test_bias_matches_ridge_regression():
    design = np.c_[np.eye(TRAIN.n_users)[TRAIN.users], np.eye(TRAIN.n_items)[TRAIN.items]]
    penalty = np.diag([7.0] * TRAIN.n_users + [3.0] * TRAIN.n_items)
    expected = np.linalg.solve(design.T @ design + penalty, design.T @ (TRAIN.values - TRAIN.mean))
    model = fit_published_variant("bias", TRAIN, reg_user=7, reg_item=3, epochs=200)
    assert_allclose(np.r_[model.users.biases, model.items.biases], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("solver_params", "tolerance"),
    [
        ({"solver": "als", "epochs": 500}, 1e-3),
        ({"epochs": 4000, "learning_rate": 0.01}, 0.05),
    ],
)
@pytest.mark.parametrize(("reg_per", "scale"), [("rating", 0.02), ("vector", 1), ("sqrt", 0.4)])
def test_biased_mf_reaches_stationary_point(solver_params, tolerance, reg_per, scale):
    reg_names = ("reg_user", "reg_item", "reg_user_bias", "reg_item_bias")
    reg_params = dict(zip(reg_names, scale * np.array([3.0, 5, 2, 7]), strict=True))
    model = fit_published_variant(
        "biased-mf", TRAIN, rank=2, reg_per=reg_per, **solver_params, **reg_params
    )
    residuals = np.zeros((TRAIN.n_users, TRAIN.n_items))
    residuals[TRAIN.users, TRAIN.items] = TRAIN.values - predict_training_pairs(model)
    factor_exponent, bias_exponent = {"rating": (1, 1), "vector": (0, 0), "sqrt": (0.5, 0)}[reg_per]
    for axis, row_factors, column_factors, row_residuals, counts in (
        ("user", model.users, model.items, residuals, TRAIN.user_counts),
        ("item", model.items, model.users, residuals.T, TRAIN.item_counts),
    ):
        factor_penalties = reg_params[f"reg_{axis}"] * counts[:, None] ** factor_exponent
        bias_penalties = reg_params[f"reg_{axis}_bias"] * counts**bias_exponent
        for loss_gradient, penalty_gradient in (
            (-row_residuals @ column_factors.vectors, factor_penalties * row_factors.vectors),
            (-row_residuals.sum(1), bias_penalties * row_factors.biases),
        ):
            gradient_norm = np.linalg.norm(loss_gradient + penalty_gradient)
            assert gradient_norm < tolerance * np.linalg.norm(penalty_gradient)


def test_funk_svd_of_full_matrix_equals_soft_thresholded_svd():
    matrix = np.random.default_rng(0).normal(size=(30, 20))
    left, singular_values, right = np.linalg.svd(matrix, full_matrices=False)
    params = {"solver": "als", "exact": True, "epochs": 400, "reg_per": "vector"}
    train = make_ratings_from_dense(matrix)
    model = fit_published_variant("funk-svd", train, rank=19, reg=5, **params)
    expected = left * np.maximum(singular_values - 5, 0) @ right
    assert_allclose(model.users.vectors @ model.items.vectors.T, expected, atol=2e-3)


@parametrize_solver
def test_uncentered_pmf_equals_funk_svd_with_variance_ratio_penalties(solver):
    variances = {"noise_variance": 0.5, "user_variance": 0.25, "item_variance": 0.125}
    pmf_model = fit_published_variant("pmf", TRAIN, solver=solver, center=False, **variances)
    funk_model = fit_published_variant(
        "funk-svd", TRAIN, solver=solver, reg_user=2, reg_item=4, reg_per="vector"
    )
    expected = predict_training_pairs(funk_model)
    assert_allclose(predict_training_pairs(pmf_model), expected, atol=1e-5)


@parametrize_solver
def test_adaptive_pmf_beats_fixed_weak_priors(solver):
    params = {"solver": solver, "epochs": 60, "rank": 8, "user_variance": 5, "item_variance": 5}
    fixed_prior_rmse = compute_test_rmse("pmf", PROBLEM, **params)
    assert compute_test_rmse("pmf", PROBLEM, adaptive=True, **params) < fixed_prior_rmse - 0.01


def test_logistic_pmf_predicts_within_rating_range():
    model = fit_published_variant("pmf", TRAIN, logistic=True, noise_variance=1e-4)
    predictions = predict_training_pairs(model)
    assert 1 <= predictions.min() < 1.5
    assert 4.5 < predictions.max() <= 5


@parametrize_solver
@pytest.mark.parametrize(("name", "params"), VARIANTS)
@pytest.mark.parametrize(
    ("scale", "offset"), [(1, 0), (20, 0), (0.001, 0), (5, -15), (1, 1000), (1, -6)]
)
def test_defaults_beat_bias_model_on_any_rating_scale(solver, name, params, scale, offset):
    train = replace(TRAIN, values=TRAIN.values * scale + offset)
    test = replace(PROBLEM.test, values=PROBLEM.test.values * scale + offset)
    problem = replace(PROBLEM, train=train, test=test, scale=train.range)
    baseline_rmse = compute_test_rmse("bias", problem)
    assert compute_test_rmse(name, problem, solver=solver, **params) < 0.9 * baseline_rmse


@parametrize_solver
@pytest.mark.parametrize("rank", [1, 15, 17, 33])
def test_biased_mf_uses_exactly_rank_columns(solver, rank):
    model = fit_published_variant("biased-mf", TRAIN, solver=solver, rank=rank, reg=0.01)
    assert np.flatnonzero(model.users.vectors.any(0)).tolist() == list(range(rank))


@parametrize_solver
@pytest.mark.parametrize("name", ["funk-svd", "biased-mf"])
def test_unregularized_fit_stays_bounded_when_rank_exceeds_size(solver, name):
    train = make_ratings_from_dense(np.array([[4, np.nan], [np.nan, 2]]))
    model = fit_published_variant(name, train, solver=solver, rank=6, reg=0)
    assert np.abs(model.users.vectors @ model.items.vectors.T).max() < 1000


@pytest.mark.parametrize(
    "params",
    [
        {"epochs": 5},
        {"learning_rate": 0.001},
        {"bias_learning_rate": 0.001},
        {"schedule": "constant"},
        {"init_scale": 0.3},
        {"solver": "als", "exact": True},
    ],
)
def test_solver_parameter_changes_result(params):
    default_rmse = compute_test_rmse("biased-mf", PROBLEM, solver=params.get("solver", "sgd"))
    assert compute_test_rmse("biased-mf", PROBLEM, **params) != default_rmse


@parametrize_solver
@pytest.mark.parametrize(("name", "params"), VARIANTS)
def test_fit_is_independent_of_thread_count(solver, name, params):
    train = make_rating_problem(1500, 500, 110_000).train
    serial_model, parallel_model = (
        fit_published_variant(name, train, thread_count, solver=solver, rank=20, epochs=3, **params)
        for thread_count in (1, 3)
    )
    expected = serial_model.predict(train, ThreadPool())
    assert np.array_equal(parallel_model.predict(train, ThreadPool()), expected)
