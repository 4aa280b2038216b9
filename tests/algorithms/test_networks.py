"""The neural models: gradients against finite differences, and sparse against dense passes."""

from copy import deepcopy

import numpy as np
import pytest
from helpers import compute_test_rmse, fit_algorithm, make_rating_problem
from numpy.testing import assert_allclose, assert_array_equal

from mfbench.algorithms.neural import _attention
from mfbench.algorithms.neural._attention import compute_attention, compute_attention_gradient
from mfbench.algorithms.neural._nade import make_batch
from mfbench.algorithms.neural.autorec import AutoRecBackend
from mfbench.algorithms.neural.cf_nade import CFNADE
from mfbench.algorithms.peers._blas import to_dense
from mfbench.kernels.optimizers import Adam, zeros_like
from mfbench.kernels.random import draw_seeds
from mfbench.kernels.sparse import make_csr, transpose
from mfbench.kernels.threads import ThreadPool

THREAD_POOL = ThreadPool(3)
PROBLEM = make_rating_problem(noise=0.4, rank=3)


def make_random_csr(rng, row_count, column_count, draw_values):
    """Return a matrix of density about 0.5 whose first row, column and diagonal are observed."""
    is_observed = rng.random((row_count, column_count)) < 0.5
    np.fill_diagonal(is_observed, True)
    is_observed[0] = True
    is_observed[:, 0] = True
    indices = np.nonzero(is_observed)[1].astype(np.int32)
    return make_csr(is_observed.sum(1), indices, draw_values(len(indices)), column_count)


def assert_gradients(compute_loss, weights, gradients, rng):
    """Compare each of `gradients` with a central difference in a random direction."""
    for name, array in weights.items():
        direction = rng.normal(size=array.shape)
        array += 1e-6 * direction
        forward_loss = compute_loss()
        array -= 2e-6 * direction
        derivative = (forward_loss - compute_loss()) / 2e-6
        array += 1e-6 * direction
        assert abs(derivative) > 1e-4, name
        assert (gradients[name] * direction).sum() == pytest.approx(derivative, rel=1e-5), name


def test_autorec_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    matrix = make_random_csr(rng, 9, 7, lambda size: rng.uniform(1, 5, size))
    shapes = {"encoder": (7, 32), "hidden_bias": 32, "decoder": (7, 32), "output_bias": 7}
    weights = {name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()}
    ratings = to_dense(matrix)

    def compute_loss():
        hidden = 1 / (1 + np.exp(-(ratings @ weights["encoder"] + weights["hidden_bias"])))
        outputs = hidden[:, :20] @ weights["decoder"][:, :20].T + weights["output_bias"]
        return np.square(outputs - ratings)[ratings > 0].sum()

    backend = AutoRecBackend(THREAD_POOL, transpose(THREAD_POOL, matrix), 20)
    hidden = np.empty((9, 32))
    gradients = zeros_like(weights)
    backend.compute_hidden(weights, hidden)
    assert backend.compute_gradients(weights, hidden, gradients) == pytest.approx(compute_loss())
    assert_gradients(compute_loss, weights, gradients, rng)


def compute_reference_hidden(weights, signed_levels, share_weights):
    hidden = np.zeros(weights["input"].shape[2])
    for unit in np.flatnonzero(signed_levels > 0):
        level = signed_levels[unit] - 1
        start_level = 0 if share_weights else level
        hidden += weights["input"][unit, start_level : level + 1].sum(axis=0)
    if "expand" in weights:
        hidden = hidden @ weights["expand"]
    hidden = np.tanh(hidden + weights["expand_bias"])
    if "second" in weights:
        hidden = np.tanh(hidden @ weights["second"] + weights["second_bias"])
    if "contract" in weights:
        hidden = hidden @ weights["contract"]
    return hidden


def compute_reference_loss(weights, dense_batch, sample_weights, share_weights, ordinal_weight):
    """Compute the loss of Zheng et al. 2016.

    `dense_batch` has one row per sample, with level + 1 for context and -(level + 1) for targets.
    """
    loss = 0
    log_sum_exp = np.logaddexp.reduce
    for signed_levels, sample_weight in zip(dense_batch.astype(int), sample_weights, strict=True):
        hidden = compute_reference_hidden(weights, signed_levels, share_weights)
        for unit in np.flatnonzero(signed_levels < 0):
            level = -signed_levels[unit] - 1
            scores = weights["output"][unit] @ hidden + weights["output_bias"][unit]
            if share_weights:
                scores = scores.cumsum()
            ordinal_loss = sum(log_sum_exp(scores[: j + 1]) - scores[j] for j in range(level + 1))
            for j in range(level, len(scores)):
                ordinal_loss += log_sum_exp(scores[j:]) - scores[j]
            cross_entropy = log_sum_exp(scores) - scores[level]
            target_loss = ordinal_weight * ordinal_loss + (1 - ordinal_weight) * cross_entropy
            loss += sample_weight * target_loss
    return loss


@pytest.mark.parametrize(
    "architecture", [{}, {"layers": 2}, {"factors": 5}, {"factors": 5, "layers": 2}]
)
@pytest.mark.parametrize(
    ("share_weights", "ordinal_weight", "level_count"),
    [(True, 1, 5), (False, 0.3, 10), (True, 0, 2)],
)
def test_cf_nade_loss_and_gradients_match_reference(
    architecture, share_weights, ordinal_weight, level_count
):
    rng = np.random.default_rng(0)
    train_levels = make_random_csr(
        rng, 6, 40, lambda size: rng.integers(level_count, size=size).astype(np.float32)
    )
    context_sizes = np.array([0, 1, 3, 9, 9, 5])
    batch = make_batch(THREAD_POOL, train_levels, np.arange(6), context_sizes, np.uint64(1))
    algorithm = CFNADE(hidden=18, shared=share_weights, **architecture)
    sample_weights = rng.random(6)
    network = algorithm.build_network(rng, 40, rng.dirichlet([5] * level_count), np.float64)
    weights = network.weights

    def compute_loss():
        return compute_reference_loss(
            weights, to_dense(batch).T, sample_weights, share_weights, ordinal_weight
        )

    # A nonzero learning rate exposes any pass that reads weights after they have been updated.
    updated_network = deepcopy(network)
    steps = Adam(THREAD_POOL, updated_network.weights, {}).prepare_steps(0.1)
    loss, _ = updated_network.train_batch(THREAD_POOL, batch, sample_weights, ordinal_weight, steps)
    assert loss == pytest.approx(compute_loss())
    # After one step, Adam's first moment is 0.1 times the gradient.
    gradients = {
        name: 10 * steps[name].first_moments.reshape(weights[name].shape) for name in weights
    }
    assert_gradients(compute_loss, weights, gradients, rng)


def test_make_batch_samples_uniform_context_of_requested_size():
    rng = np.random.default_rng(0)
    train_levels = make_random_csr(rng, 1, 10, lambda size: np.arange(size, dtype=np.float32) % 5)
    samples = np.zeros(4000, int)
    batch = make_batch(THREAD_POOL, train_levels, samples, np.full(4000, 3), np.uint64(5))
    signed_levels = to_dense(batch).T
    assert_array_equal(np.abs(signed_levels), np.tile(train_levels.values + 1, (4000, 1)))
    assert ((signed_levels > 0).sum(1) == 3).all()
    assert_allclose((signed_levels > 0).mean(0), 0.3, atol=0.025)


@pytest.mark.parametrize("name", ["autorec", "cf-nade"])
@pytest.mark.parametrize("sample_axis", ["item", "user"])
def test_sparse_model_matches_dense_implementation(name, sample_axis):
    params = {"based": sample_axis, "hidden": 24, "epochs": 3}
    sparse_model = fit_algorithm(name, PROBLEM.train, **params)
    dense_model = fit_algorithm(f"dense-{name}", PROBLEM.train, **params)
    expected = dense_model.predict(PROBLEM.train, THREAD_POOL)
    assert_allclose(sparse_model.predict(PROBLEM.train, THREAD_POOL), expected, atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("autorec", {"based": "user", "reg": 60, "epochs": 100, "largest_step": 0.01}),
        ("cf-nade", {"based": "user", "factors": 20, "layers": 2, "decay": 0.01, "epochs": 300}),
        ("cf-nade", {"shared": False, "ordinal": 0, "decay": 0.03, "epochs": 300}),
    ],
)
def test_variants_outperform_bias_baseline_on_half_star_ratings(name, params):
    problem = make_rating_problem(noise=0.4, rank=3, half_stars=True)
    baseline_rmse = compute_test_rmse("bias", problem)
    assert compute_test_rmse(name, problem, hidden=100, **params) < 0.98 * baseline_rmse


def test_dense_autorec_skips_matrix_above_size_limit(run_experiment):
    dataset = {"synthetic": {"users": 100_000, "items": 100_000, "ratings": 200_000}}
    (record,) = run_experiment("dense-autorec", datasets=[dataset], split={"repeats": 1})
    assert record.status == "skipped"
    assert "at most 1,000,000,000 " in record.message


def make_attention_inputs(rng):
    history = make_random_csr(rng, 6, 9, rng.standard_normal)
    users = np.repeat(np.arange(6, dtype=np.int32), np.diff(history.indptr))
    return history, users, rng.normal(0, 0.3, (9, 5, 16))


def test_attention_output_and_gradient_match_dense_reference():
    rng = np.random.default_rng(0)
    history, users, embeddings = make_attention_inputs(rng)
    residuals = to_dense(history)

    def compute_outputs():
        queries, keys, value_targets, value_weights, value_biases = embeddings.transpose(1, 0, 2)
        weights = np.exp(queries @ keys.T) * (1 - np.eye(9))
        is_observed = residuals != 0
        weighted_sums = residuals @ (weights * (1 + value_targets @ value_weights.T)).T
        weighted_sums += is_observed @ (weights * (value_targets @ value_biases.T)).T
        return (weighted_sums / (1 + is_observed @ weights.T))[is_observed]

    def compute_loss():
        return np.square(compute_outputs() - history.values).sum()

    outputs = compute_attention(THREAD_POOL, history, embeddings, users, history.columns)
    assert_allclose(outputs, compute_outputs())
    squared_error, half_gradient = compute_attention_gradient(
        THREAD_POOL, history, embeddings, np.arange(6), 9, draw_seeds(rng, 6)
    )
    assert squared_error == pytest.approx(compute_loss())
    gradients = {"embeddings": 2 * half_gradient}
    assert_gradients(compute_loss, {"embeddings": embeddings}, gradients, rng)


@pytest.mark.parametrize("context_size", [5, 16, 37])
def test_attention_gradient_with_sampled_context_matches_finite_differences(context_size):
    rng = np.random.default_rng(0)
    history = make_random_csr(rng, 3, 70, rng.standard_normal)
    embeddings = rng.normal(0, 0.2, (70, 5, 32))
    arguments = (THREAD_POOL, history, embeddings, np.arange(3), context_size, draw_seeds(rng, 3))

    def compute_loss():
        return compute_attention_gradient(*arguments)[0]

    gradients = {"embeddings": 2 * compute_attention_gradient(*arguments)[1]}
    assert_gradients(compute_loss, {"embeddings": embeddings}, gradients, rng)


def test_attention_excludes_target_rating_from_context():
    rng = np.random.default_rng(0)
    history, users, embeddings = make_attention_inputs(rng)
    original_outputs = compute_attention(THREAD_POOL, history, embeddings, users, history.columns)
    history.values[2] += 100
    outputs = compute_attention(THREAD_POOL, history, embeddings, users, history.columns)
    assert_array_equal(outputs != original_outputs, (users == 0) & (np.arange(len(users)) != 2))
    # With two ratings and a context size of 1, each rating is predicted from the other.
    short_history = make_csr(np.array([2]), np.int32([0, 1]), np.array([1.0, -1.0]), 9)
    squared_error, _ = compute_attention_gradient(
        THREAD_POOL, short_history, np.zeros_like(embeddings), np.arange(1), 1, draw_seeds(rng, 1)
    )
    assert squared_error == pytest.approx(2 * 1.5**2)


def test_attention_reweights_subsampled_history(monkeypatch):
    """With identical embeddings and residuals, subsampling must not change the output."""
    embeddings = np.tile(np.random.default_rng(0).normal(0, 0.4, (1, 5, 16)), (101, 1, 1))
    history = make_csr(np.array([100]), np.arange(100, dtype=np.int32), np.full(100, 0.7), 101)
    arguments = (ThreadPool(), history, embeddings, np.int32([0]), np.int32([100]))
    expected = compute_attention(*arguments)
    monkeypatch.setattr(_attention, "MAX_HISTORY_LENGTH", 20)
    assert compute_attention(*arguments) == pytest.approx(expected)
