"""The ranking algorithms, each compared with an independent computation."""

import numpy as np
import pandas as pd
import pytest
from helpers import get_fast_params
from hypothesis import given
from hypothesis import strategies as st
from ranking_data import (
    CLICK_FRAME,
    CLICK_MATRIX,
    RANKING_ALGORITHMS,
    make_click_matrix,
    make_implicit_ratings,
)

import mfbench
from mfbench.algorithms._shared.rankers import DotProductRanker, compute_top_k_lists
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.ranking import ease
from mfbench.algorithms.registry import find_algorithm
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.ranking.task import RankingTask
from mfbench.utils.errors import InputError, check_memory


def fit_ranker(algorithm_name, matrix, threads=1, **params):
    algorithm = find_algorithm(algorithm_name)(**params)
    algorithm, train = algorithm.prepare_fit(
        RankingTask.get_traits(), make_implicit_ratings(matrix)
    )
    with ThreadPool(threads) as thread_pool:
        context = FitContext(np.random.default_rng(0), thread_pool, task=RankingTask.get_traits())
        return algorithm.fit(train, context)


def compute_scores(algorithm_name, matrix, threads=1, **params):
    """Fit the algorithm to `matrix`, and return the scores of all users and items."""
    model = fit_ranker(algorithm_name, matrix, threads, **params)
    return model.scores(np.arange(len(matrix), dtype=np.int32), ThreadPool())


@given(st.integers(1, 70), st.integers(2, 300), st.integers(1, 40), st.integers(0, 99))
def test_top_k_lists_match_a_full_sort(n_users, n_items, k, seed):
    rng = np.random.default_rng(seed)
    scores = rng.permuted(np.tile(np.arange(n_items, dtype="f4") - 9, (n_users, 1)), axis=1)
    train_mask = rng.random((n_users, n_items)) < 0.3
    train = make_implicit_ratings(train_mask)
    model = DotProductRanker(scores, np.eye(n_items, dtype="f4"))
    users = np.arange(n_users, dtype="i4")
    top_k_lists, _ = compute_top_k_lists(
        model, users, ratings_to_csr(train, train.values), k, ThreadPool()
    )
    for top_items, user_scores, user_mask in zip(
        top_k_lists.items, scores, train_mask, strict=True
    ):
        expected = [item for item in np.argsort(-user_scores) if not user_mask[item]][:k]
        assert top_items[top_items >= 0].tolist() == expected


@pytest.mark.parametrize(("n_users", "n_items"), [(90, 60), (40, 75), (700, 600)])
def test_ease_matches_its_closed_form(n_users, n_items):
    matrix = make_click_matrix(n_users, n_items)
    inverse_gram = np.linalg.inv(matrix.T @ matrix + 7 * np.eye(n_items))
    expected = matrix @ (np.eye(n_items) - inverse_gram / inverse_gram.diagonal())
    scores = compute_scores("ease", matrix, reg=7)
    assert scores[matrix == 0] == pytest.approx(expected[matrix == 0], abs=2e-3)


def test_ease_suggests_another_algorithm_when_memory_is_insufficient(monkeypatch):
    def check_oversized_allocation(description, _byte_count, hint):
        check_memory(description, 1 << 50, hint)

    monkeypatch.setattr(ease, "check_memory", check_oversized_allocation)
    with pytest.raises(InputError, match="graph-filter"):
        mfbench.fit(CLICK_FRAME, "ease")


@pytest.mark.parametrize("is_sparse", [False, True])
def test_item_knn_matches_shrunk_cosine_similarity(is_sparse):
    matrix = CLICK_MATRIX
    if is_sparse:
        matrix = np.maximum(np.eye(900), np.random.default_rng(0).random((900, 900)) < 0.003)
    item_norms = np.sqrt(matrix.sum(axis=0))
    similarities = matrix.T @ matrix / (np.outer(item_norms, item_norms) + 3)
    np.fill_diagonal(similarities, 0)
    scores = compute_scores("item-knn", matrix, shrink=3, damping=0)
    assert np.allclose(scores, matrix @ similarities, atol=1e-4)


def test_graph_filter_reproduces_pure_svd_and_gf_cf():
    matrix = CLICK_MATRIX
    params = {"rank": 3, "popularity": 0, "tilt": 0, "passes": 30}
    singular_vectors = np.linalg.svd(matrix)[2][:3]
    scores = compute_scores("graph-filter", matrix, normalise=False, order=0, weight=1, **params)
    assert scores == pytest.approx(matrix @ singular_vectors.T @ singular_vectors, abs=1e-3)

    item_norms = np.sqrt(matrix.sum(axis=0))
    normalized_matrix = matrix / np.sqrt(matrix.sum(axis=1))[:, None] / item_norms
    singular_vectors = np.linalg.svd(normalized_matrix)[2][:3]
    linear_scores = matrix @ normalized_matrix.T @ normalized_matrix
    low_pass_scores = (matrix / item_norms) @ singular_vectors.T @ singular_vectors * item_norms
    scores = compute_scores(
        "graph-filter", matrix, saturation=0, weight=0.3, weight_popularity=0.5, **params
    )
    assert scores == pytest.approx(linear_scores + 0.3 * low_pass_scores, abs=1e-3)


@pytest.mark.parametrize("power", [0, 1])
def test_ials_converges_to_a_stationary_point(power):
    regularization = 0.5 / 20**power
    unobserved_weight = 0.2
    params = {"reg": regularization, "unobserved": unobserved_weight, "power": power}
    model = fit_ranker("ials", CLICK_MATRIX, rank=3, epochs=150, **params)
    scores = model.user_factors @ model.item_factors.T
    score_gradients = CLICK_MATRIX * (scores - 1) + unobserved_weight * scores
    for factors, fixed_factors, matrix, gradients in (
        (model.user_factors, model.item_factors, CLICK_MATRIX, score_gradients),
        (model.item_factors, model.user_factors, CLICK_MATRIX.T, score_gradients.T),
    ):
        row_weights = matrix.sum(axis=1) + unobserved_weight * len(fixed_factors)
        row_regularization = regularization * row_weights**power
        factor_gradients = gradients @ fixed_factors + row_regularization[:, None] * factors
        assert np.abs(factors).max() > 0.2
        assert np.abs(factor_gradients).max() < 1e-2


@pytest.mark.parametrize("algorithm_name", RANKING_ALGORITHMS)
def test_scores_are_independent_of_thread_count(algorithm_name):
    matrix = make_click_matrix(600, 300)
    params = get_fast_params(find_algorithm(algorithm_name))
    expected = compute_scores(algorithm_name, matrix, threads=1, **params)
    assert np.array_equal(compute_scores(algorithm_name, matrix, threads=3, **params), expected)


def test_item_knn_half_life_weights_recent_items_more():
    """Each user follows one cyclic order of the items, so the last item determines the next."""
    item_order = np.random.default_rng(0).permutation(40)
    rows = [
        (user, item_order[(user + i) % 40], 10**9 + i) for user in range(200) for i in range(12)
    ]
    config = {
        "task": "ranking",
        "metric": "hit_rate@1",
        "datasets": [{"data": pd.DataFrame(rows, columns=["user", "item", "time"])}],
        "split": {"method": "per-user", "test": 1, "pick": "latest"},
        "algorithms": [{"name": "item-knn", "grid": {"half_life": [0, 2]}}],
    }
    unweighted_record, weighted_record = mfbench.run(config)
    assert unweighted_record.flags == []
    assert weighted_record.flags == ["time"]
    assert unweighted_record.metrics["hit_rate@1"] < 0.7
    assert weighted_record.metrics["hit_rate@1"] > 0.95


@pytest.mark.third_party
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("peer_name", "power", "regularization"), [("implicit", 0, 0.5), ("irspack", 1, 0.02)]
)
def test_ials_matches_peer_library(peer_name, power, regularization):
    pytest.importorskip(peer_name)
    params = {"rank": 3, "epochs": 100, "unobserved": 0.2, "reg": regularization}
    expected = compute_scores(peer_name, CLICK_MATRIX, **params)
    scores = compute_scores("ials", CLICK_MATRIX, power=power, **params)
    assert np.corrcoef(scores.ravel(), expected.ravel())[0, 1] > 0.999
