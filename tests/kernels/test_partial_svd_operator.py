"""The partial SVD of a sparse-plus-low-rank operator, compared with the dense SVD."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mfbench.kernels.low_rank import LowRank
from mfbench.kernels.measurement import SparseMeasurements
from mfbench.kernels.sparse import make_csr
from mfbench.kernels.svd import PartialSVD
from mfbench.kernels.threads import ThreadPool

THREAD_POOL = ThreadPool(2)


@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 40), st.integers(0, 20))
def test_partial_svd_of_sparse_plus_low_rank_matches_dense_svd(seed, n_rows, n_columns, rank):
    rng = np.random.default_rng(seed)
    sparse = rng.normal(size=(n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < 0.3)
    sparse[0, 0] = 1
    low_rank = LowRank(rng.normal(size=(n_rows, rank)), rng.normal(size=(n_columns, rank)))
    column_indices = np.nonzero(sparse)[1].astype(np.int32)
    values = sparse[sparse != 0]
    entries = SparseMeasurements(
        THREAD_POOL, make_csr((sparse != 0).sum(1), column_indices, values, n_columns)
    )
    operator = entries.adjoint(values).add_low_rank(THREAD_POOL, low_rank)
    solver = PartialSVD(THREAD_POOL, n_columns, rng)
    left, singular_values, right = np.linalg.svd(
        sparse + low_rank.left @ low_rank.right.T, full_matrices=False
    )
    threshold = 0.11 * singular_values[0]
    for _ in range(60):
        svd = solver.compute_adaptive_rank(operator, lambda values: int((values > threshold).sum()))
    assert_allclose(svd.values, singular_values[singular_values > threshold], rtol=1e-6)
    expected = left * np.where(singular_values > threshold, singular_values, 0) @ right
    assert_allclose(svd.left * svd.values @ svd.right.T, expected, atol=1e-4 * singular_values[0])
