"""Tests of SVD++ and timeSVD++ against NumPy references."""

import itertools
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from helpers import compute_test_rmse, fit_published_variant, make_rating_problem
from numpy.testing import assert_allclose

from mfbench.algorithms.factor._implicit_factors import ImplicitFactors
from mfbench.algorithms.factor._svdpp_sgd import (
    SGDHyperparameters,
    TimeCovariates,
    TimeTerms,
    run_svdpp_epoch,
)
from mfbench.kernels.blocks import make_blocks, run_block_epoch
from mfbench.kernels.factors import Factors
from mfbench.kernels.sparse import make_csr
from mfbench.kernels.threads import ThreadPool

SECONDS_PER_DAY = 86_400
PROBLEM = make_rating_problem(noise=0.4, rank=3)
HYPERPARAMETERS = SGDHyperparameters(
    learning_rate=0.05,
    reg=0.3,
    bias_reg=0.2,
    drift_rate=0.01,
    drift_reg=0.7,
    day_rate=0.02,
    day_reg=0.4,
)


def run_reference_epoch(blocks, shifts, users, items, implicit_sums, time_terms, covariates):
    """Run sequential SGD over the blocks, in the order that `shifts` gives the kernel."""
    learning_rate, reg, bias_reg, drift_rate, drift_reg, day_rate, day_reg = HYPERPARAMETERS

    def update_row(parameters, row, direction, step_size, penalty):
        parameters[row] += step_size * (direction - penalty * parameters[row])

    for shift, band in itertools.product(shifts, range(len(shifts))):
        block_index = (band + shift) % len(shifts)
        for entry in range(*blocks.block_offsets[band, block_index : block_index + 2]):
            user = blocks.users[entry]
            item = blocks.items[entry]
            p = users.vectors[user] + implicit_sums[user]
            q = items.vectors[item].copy()
            bias = users.biases[user] + items.biases[item]
            if time_terms:
                drift, day_factors, period_biases = time_terms
                deviation, day, period = (column[entry] for column in covariates)
                p = p + deviation * drift.vectors[user] + day_factors.vectors[day]
                bias += deviation * drift.biases[user] + day_factors.biases[day]
                bias += period_biases[period]
            error = blocks.values[entry] - bias - p @ q
            update_row(users.biases, user, error, learning_rate, bias_reg)
            update_row(items.biases, item, error, learning_rate, bias_reg)
            update_row(users.vectors, user, error * q, learning_rate, reg)
            update_row(items.vectors, item, error * p, learning_rate, reg)
            if time_terms:
                update_row(drift.biases, user, error * deviation, drift_rate, drift_reg)
                update_row(drift.vectors, user, error * deviation * q, drift_rate, drift_reg)
                update_row(day_factors.biases, day, error, day_rate, day_reg)
                update_row(day_factors.vectors, day, error * q, day_rate, day_reg)
                update_row(period_biases, period, error, day_rate, day_reg)


def flatten_arrays(value):
    if isinstance(value, tuple):
        return [array for element in value for array in flatten_arrays(element)]
    return [] if value is None else [value]


@pytest.mark.parametrize("has_time_terms", [False, True])
def test_parallel_epoch_matches_sequential_sgd(has_time_terms):
    rng = np.random.default_rng(0)
    observed = rng.random((50, 50)) < 0.6
    entry_count = observed.sum()
    columns = np.nonzero(observed)[1].astype(np.int32)
    matrix = make_csr(observed.sum(1), columns, rng.normal(size=entry_count), 50)
    blocks = make_blocks(ThreadPool(), matrix, observed.sum(0), rng, ratings_per_block=170)

    def sample_factors(row_count):
        return Factors(rng.normal(0, 0.2, (row_count, 32)), rng.normal(0, 0.2, row_count))

    time_terms = None
    covariates = None
    if has_time_terms:
        time_terms = TimeTerms(sample_factors(50), sample_factors(150), rng.normal(0, 0.2, 100))
        users, items = blocks.get_pairs()
        day_indices = 3 * users + rng.integers(3, size=entry_count)
        period_indices = 2 * items + rng.integers(2, size=entry_count)
        covariates = TimeCovariates(rng.normal(size=entry_count), day_indices, period_indices)
    actual_state = (sample_factors(50), sample_factors(50), sample_factors(50).vectors, time_terms)
    expected_state = deepcopy(actual_state)
    shifts = deepcopy(rng).permutation(3)
    kernel_arguments = (blocks, *actual_state, covariates, HYPERPARAMETERS, np.zeros(3))
    with ThreadPool(3) as thread_pool:
        run_block_epoch(thread_pool, blocks, rng, run_svdpp_epoch, *kernel_arguments)
    run_reference_epoch(blocks, shifts, *expected_state, covariates)
    for actual, expected in zip(
        flatten_arrays(actual_state), flatten_arrays(expected_state), strict=True
    ):
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-12)


def test_jacobi_steps_preserve_effective_factors_and_minimize_penalty():
    rng = np.random.default_rng(0)
    observed = (rng.random((40, 12)) < rng.random(12)) | np.eye(40, 12, dtype=bool)
    observed[:, 0] = True
    rating_counts = observed.sum(1)
    dense_feedback = observed / np.sqrt(rating_counts)[:, None]
    columns = np.nonzero(observed)[1].astype(np.int32)
    implicit_feedback = make_csr(rating_counts, columns, dense_feedback[observed], 12)
    implicit_factors = ImplicitFactors(ThreadPool(), implicit_feedback, 16)
    effective_vectors = rng.normal(size=(40, 16))
    user_vectors = effective_vectors.copy()
    for _ in range(300):
        implicit_factors.take_jacobi_step(user_vectors)
    implicit_sums = dense_feedback @ implicit_factors.vectors
    assert_allclose(user_vectors + implicit_sums, effective_vectors, atol=1e-10)
    # Each rating penalizes its user's factors and the implicit factors of all that user's items.
    weighted_feedback = dense_feedback.T * rating_counts
    penalty = implicit_factors.penalty_scale * np.diag(rating_counts @ observed)
    expected = np.linalg.solve(
        weighted_feedback @ dense_feedback + penalty, weighted_feedback @ effective_vectors
    )
    assert_allclose(implicit_factors.vectors, expected, atol=1e-9)


@pytest.mark.parametrize("day_vectors", [False, True])
def test_time_terms_fit_planted_day_biases(day_vectors):
    rng = np.random.default_rng(0)
    day_biases = rng.normal(0, 0.7, (PROBLEM.train.n_users, 3))

    def add_day_biases(ratings):
        days = rng.integers(3, size=len(ratings))
        values = (ratings.values + day_biases[ratings.users, days]).astype(np.float32)
        timestamps = SECONDS_PER_DAY * days + rng.integers(SECONDS_PER_DAY, size=len(days))
        return replace(ratings, values=values, times=timestamps)

    train = add_day_biases(PROBLEM.train)
    problem = replace(PROBLEM, train=train, test=add_day_biases(PROBLEM.test), scale=train.range)
    rmse = compute_test_rmse("svdpp", problem, time=True, day_vectors=day_vectors)
    assert rmse < 0.9 * compute_test_rmse("svdpp", problem)


def test_predict_matches_formula_on_seen_and_unseen_days():
    train = PROBLEM.train
    model = fit_published_variant("svdpp", train, time=True, day_vectors=True, rank=4, epochs=3)
    drift, day_factors, period_biases = model.time_model[1]
    assert np.abs(day_factors.biases[:-1]).min() > 0
    assert day_factors.biases[-1] == 0
    days = train.times // SECONDS_PER_DAY
    pairs = train.select_pairs(train.users == 0)
    user_days = days[train.users == 0]
    implicit_sum = model.implicit_factors[pairs.items].sum(0) / len(pairs) ** 0.5
    unseen_day = next(day for day in range(user_days.min(), days.max()) if day not in user_days)
    for day, day_index in ((user_days.min(), 0), (unseen_day, -1)):
        deviation = np.sign(day - user_days.mean()) * abs(day - user_days.mean()) ** 0.4
        period = (day - days.min()) * 30 // (np.ptp(days) + 1)
        user_vector = model.users.vectors[0] + implicit_sum
        user_vector += deviation * drift.vectors[0] + day_factors.vectors[day_index]
        scores = model.items.vectors @ user_vector + model.items.biases + model.users.biases[0]
        scores += period_biases.reshape(-1, 30)[:, period]
        scores += deviation * drift.biases[0] + day_factors.biases[day_index]
        expected = train.mean + train.spread * scores[pairs.items]
        query_pairs = replace(pairs, times=np.full(len(pairs), day * SECONDS_PER_DAY))
        assert_allclose(model.predict(query_pairs, ThreadPool()), expected, atol=1e-4)


def test_time_variant_is_skipped_without_timestamps(run_experiment, write_file):
    record, _ = run_experiment(
        {"name": "svdpp", "params": {"time": True}}, datasets=[{"path": write_file("1,7,4\n2,7,3")}]
    )
    assert record.status == "skipped"
    assert record.message == (
        "`time: true` needs a timestamp for every rating, but the data has none."
    )
