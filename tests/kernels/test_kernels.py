"""The factor-model kernels, compared with reference implementations in NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from mfbench.kernels.blocks import make_blocks
from mfbench.kernels.factors import Factors, Prior, make_zero_factors, score_pairs
from mfbench.kernels.link_function import LOGISTIC_CURVATURE
from mfbench.kernels.ridge import run_ridge_sweep
from mfbench.kernels.sgd import run_sgd_epoch
from mfbench.kernels.sparse import make_csr, transpose
from mfbench.kernels.threads import ThreadPool

SERIAL_POOL = ThreadPool(1)
PARALLEL_POOL = ThreadPool(3)
SEEDS = st.integers(0, 10**6)


class RandomProblem:
    """A half-observed random matrix, with random factors and priors for its users and items."""

    def __init__(self, seed, user_count, item_count, rank, dtype=np.float64):
        self.rng = np.random.default_rng(seed)
        self.rank = rank
        self.observed_mask = self.rng.random((user_count, item_count)) < 0.5
        self.dense = self.rng.random((user_count, item_count)).astype(dtype)
        self.rows, self.columns = np.array(np.nonzero(self.observed_mask), np.int32)
        self.user_counts = self.observed_mask.sum(axis=1)
        self.item_counts = self.observed_mask.sum(axis=0)
        values = self.dense[self.observed_mask]
        self.matrix = make_csr(self.user_counts, self.columns, values, item_count)
        self.users, self.user_prior = self._sample_factors_and_prior(user_count, dtype)
        self.items, self.item_prior = self._sample_factors_and_prior(item_count, dtype)
        self.priors = (self.user_prior, self.item_prior)

    def _sample_factors_and_prior(self, row_count, dtype):
        factors = make_zero_factors(row_count, self.rank, dtype)
        width = factors.vectors.shape[1]
        factors.vectors[:, : self.rank] = self.rng.normal(0, 0.2, (row_count, self.rank))
        factors.biases[:] = self.rng.normal(0, 0.2, row_count)
        mean = self.rng.normal(0, 0.1, width) * (np.arange(width) < self.rank)
        penalties = self.rng.uniform(0.5, 2, (2, row_count))
        return factors, Prior(mean.astype(dtype), *penalties.astype(dtype))

    def compute_scores(self):
        dot_products = self.users.vectors @ self.items.vectors.T
        return dot_products + self.users.biases[:, None] + self.items.biases

    def compute_squared_error(self, logistic=False):
        predictions = expit(self.compute_scores()) if logistic else self.compute_scores()
        return np.square(self.dense - predictions)[self.observed_mask].sum()

    def compute_objective(self, logistic=False):
        objective = self.compute_squared_error(logistic)
        for factors, prior in (self.users, self.user_prior), (self.items, self.item_prior):
            objective += prior.vector_penalty @ np.square(factors.vectors - prior.mean).sum(1)
            objective += prior.bias_penalty @ np.square(factors.biases)
        return objective

    def solve_user_regressions(self):
        """Return each user's optimal vector and bias for the current item factors."""
        prior = self.user_prior
        solutions = []
        for user, rated_mask in enumerate(self.observed_mask):
            design = np.c_[self.items.vectors[rated_mask, : self.rank], np.ones(rated_mask.sum())]
            vector_penalties = np.full(self.rank, prior.vector_penalty[user])
            penalties = np.r_[vector_penalties, prior.bias_penalty[user]]
            rhs = design.T @ (self.dense[user] - self.items.biases)[rated_mask]
            rhs += penalties * np.r_[prior.mean[: self.rank], 0]
            solutions.append(np.linalg.solve(design.T @ design + np.diag(penalties), rhs))
        return np.array(solutions)

    def get_user_parameters(self):
        return np.c_[self.users.vectors[:, : self.rank], self.users.biases]

    def run_user_sweep(self, thread_pool=SERIAL_POOL, **options):
        return run_ridge_sweep(
            thread_pool, self.matrix, self.users, self.items, self.user_prior, **options
        )

    def run_item_sweep(self, **options):
        matrix = transpose(SERIAL_POOL, self.matrix)
        run_ridge_sweep(SERIAL_POOL, matrix, self.items, self.users, self.item_prior, **options)

    def make_blocks(self, thread_pool):
        return make_blocks(thread_pool, self.matrix, self.item_counts, self.rng)


@given(SEEDS, st.integers(1, 40), st.integers(1, 40), st.integers(0, 50))
def test_score_pairs_matches_dense_product(seed, user_count, item_count, rank):
    problem = RandomProblem(seed, user_count, item_count, rank)
    scores = score_pairs(PARALLEL_POOL, problem.users, problem.items, problem.rows, problem.columns)
    assert_allclose(scores, problem.compute_scores()[problem.observed_mask], atol=1e-12)


@given(SEEDS, st.integers(1, 300), st.integers(1, 8))
def test_transpose_matches_dense_transpose(seed, user_count, item_count):
    problem = RandomProblem(seed, user_count, item_count, 1)
    transposed = transpose(PARALLEL_POOL, problem.matrix)
    assert_array_equal(np.diff(transposed.indptr), problem.item_counts)
    assert_array_equal(transposed.columns, np.nonzero(problem.observed_mask.T)[1])
    assert_array_equal(transposed.values, problem.dense.T[problem.observed_mask.T])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
@given(SEEDS, st.integers(1, 40), st.integers(1, 400), st.integers(1, 50))
def test_exact_sweep_solves_each_regression(dtype, tolerance, seed, user_count, item_count, rank):
    problem = RandomProblem(seed, user_count, item_count, rank, dtype)
    initial_error = problem.compute_squared_error()
    loss = problem.run_user_sweep(PARALLEL_POOL, exact=True)
    assert_allclose(problem.get_user_parameters(), problem.solve_user_regressions(), atol=tolerance)
    assert loss == pytest.approx(initial_error, rel=tolerance)
    assert not problem.users.vectors[:, rank:].any()


def test_block_sweeps_converge_to_exact_solution():
    problem = RandomProblem(0, 37, 300, 41)
    for _ in range(60):
        problem.run_user_sweep()
    assert_allclose(problem.get_user_parameters(), problem.solve_user_regressions(), atol=1e-9)


@given(SEEDS, st.integers(1, 50), st.booleans(), st.booleans())
def test_ridge_sweep_never_increases_objective(seed, rank, exact, logistic):
    problem = RandomProblem(seed, 20, 30, rank)
    objectives = [problem.compute_objective(logistic)]
    for _ in range(3):
        for run_sweep in problem.run_user_sweep, problem.run_item_sweep:
            run_sweep(exact=exact, logistic=logistic)
            objectives.append(problem.compute_objective(logistic))
    assert (np.diff(objectives) <= 1e-10).all()
    assert objectives[-1] < objectives[0]


def test_logistic_sweeps_converge_to_stationary_point():
    problem = RandomProblem(1, 5, 30, 18)
    for _ in range(300):
        problem.run_user_sweep(logistic=True)
    for parameters, index in (problem.users.vectors, (2, 17)), (problem.users.biases, 3):
        parameters[index] += 1e-5
        forward_objective = problem.compute_objective(logistic=True)
        parameters[index] -= 2e-5
        backward_objective = problem.compute_objective(logistic=True)
        assert forward_objective == pytest.approx(backward_objective, abs=1e-11)
        parameters[index] += 1e-5


def test_logistic_curvature_is_tight_upper_bound():
    scores = np.linspace(-10, 10, 20_001)
    losses = np.square(np.linspace(0, 1, 11)[:, None] - expit(scores)) / 2
    assert LOGISTIC_CURVATURE - 1e-4 < np.diff(losses, 2).max() / 1e-6 <= LOGISTIC_CURVATURE


def test_ridge_sweep_interpolates_when_system_is_singular():
    problem = RandomProblem(0, 9, 6, 12)
    problem.user_prior.vector_penalty[:] = 0
    problem.user_prior.bias_penalty[:] = 0
    problem.run_user_sweep()
    assert problem.compute_squared_error() < 1e-15


@pytest.mark.parametrize("solver", ["sgd", "als"])
def test_infinite_bias_penalty_freezes_biases(solver):
    problem = RandomProblem(0, 20, 30, 3)
    initial_biases = problem.users.biases.copy()
    problem.user_prior.bias_penalty[:] = np.inf
    if solver == "als":
        problem.run_user_sweep()
    else:
        blocks = problem.make_blocks(SERIAL_POOL)
        model = (problem.users, problem.items, problem.priors)
        run_sgd_epoch(SERIAL_POOL, blocks, *model, (0.1, 0.1), problem.rng)
    assert_array_equal(problem.users.biases, initial_biases)
    assert np.isfinite(problem.compute_scores()).all()


def run_reference_sgd_step(problem, user, item, learning_rates, logistic):
    """Apply the proximal SGD update of one rating and return its squared error."""
    learning_rate, bias_learning_rate = learning_rates
    user_vector = problem.users.vectors[user].copy()
    item_vector = problem.items.vectors[item].copy()
    score = user_vector @ item_vector + problem.users.biases[user] + problem.items.biases[item]
    prediction = expit(score) if logistic else score
    error = problem.dense[user, item] - prediction
    negative_gradient = error * prediction * (1 - prediction) if logistic else error
    for factors, prior, row, rating_count, paired_vector in (
        (problem.users, problem.user_prior, user, problem.user_counts[user], item_vector),
        (problem.items, problem.item_prior, item, problem.item_counts[item], user_vector),
    ):
        shrinkage = learning_rate * prior.vector_penalty[row] / rating_count
        factors.vectors[row] += learning_rate * negative_gradient * paired_vector
        factors.vectors[row] = (factors.vectors[row] + shrinkage * prior.mean) / (1 + shrinkage)
        factors.biases[row] += bias_learning_rate * negative_gradient
        factors.biases[row] /= 1 + bias_learning_rate * prior.bias_penalty[row] / rating_count
    return error**2


def run_reference_sgd_epoch(problem, blocks, shifts, learning_rates, logistic):
    """Process the blocks serially in schedule order and return the sum of squared errors."""
    band_count = len(shifts)
    loss = 0
    for shift, user_band in itertools.product(shifts, range(band_count)):
        item_band = (user_band + shift) % band_count
        start, stop = blocks.block_offsets[user_band, item_band : item_band + 2]
        for user, item in zip(blocks.users[start:stop], blocks.items[start:stop], strict=True):
            loss += run_reference_sgd_step(problem, user, item, learning_rates, logistic)
    return loss


@pytest.mark.parametrize(("rank", "logistic", "mean_scale"), [(5, False, 0), (20, True, 1)])
def test_parallel_sgd_epoch_matches_serial_reference(rank, logistic, mean_scale):
    problem = RandomProblem(0, 330, 250, rank)
    reference_problem = RandomProblem(0, 330, 250, rank)
    for prior in problem.priors + reference_problem.priors:
        prior.mean[:] *= mean_scale
    blocks = problem.make_blocks(PARALLEL_POOL)
    assert len(blocks.block_offsets) == 3
    learning_rates = (0.03, 0.01)
    model = (problem.users, problem.items, problem.priors)
    rng = np.random.default_rng(7)
    loss = run_sgd_epoch(PARALLEL_POOL, blocks, *model, learning_rates, rng, logistic)
    shifts = np.random.default_rng(7).permutation(3)
    expected_loss = run_reference_sgd_epoch(
        reference_problem, blocks, shifts, learning_rates, logistic
    )
    assert loss == pytest.approx(expected_loss)
    assert_allclose(problem.compute_scores(), reference_problem.compute_scores(), atol=1e-10)


@given(SEEDS, st.sampled_from([(1, 50_000), (50_000, 1), (300, 300), (3, 4)]))
def test_make_blocks_partitions_ratings_into_disjoint_bands(seed, shape):
    problem = RandomProblem(seed, *shape, rank=0)
    blocks = problem.make_blocks(PARALLEL_POOL)
    band_count = len(blocks.block_offsets)
    users, items = blocks.get_pairs()
    order = np.lexsort((items, users))
    assert_array_equal((users[order], items[order]), (problem.rows, problem.columns))
    assert_array_equal(blocks.values[order], problem.matrix.values)
    block_indices = np.repeat(np.arange(band_count**2), np.diff(blocks.block_offsets).ravel())
    user_bands, item_bands = np.divmod(block_indices, band_count)
    for indices, bands in (users, user_bands), (items, item_bands):
        assert len(np.unique(indices * band_count + bands)) == len(np.unique(indices))


def test_kernel_wrappers_reject_invalid_indices_and_shapes():
    problem = RandomProblem(0, 4, 5, 3)
    valid_indices = np.int32([0])
    for invalid_index in (-1, 5):
        invalid_indices = np.int32([invalid_index])
        with pytest.raises(IndexError, match=r"\[0, 4\]"):
            score_pairs(SERIAL_POOL, problem.users, problem.items, valid_indices, invalid_indices)
    unpadded_factors = Factors(np.zeros((4, 3)), np.zeros(4))
    with pytest.raises(ValueError, match="multiple of 16"):
        score_pairs(SERIAL_POOL, unpadded_factors, unpadded_factors, valid_indices, valid_indices)
    with pytest.raises(ValueError, match="`matrix` must have shape"):
        run_ridge_sweep(
            SERIAL_POOL, problem.matrix, problem.items, problem.users, problem.item_prior
        )
