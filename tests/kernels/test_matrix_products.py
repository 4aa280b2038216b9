"""Sparse and dense matrix products against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mfbench.kernels.factors import make_random_factors
from mfbench.kernels.products import (
    dense_matmul,
    sampled_matmul,
    sparse_matmul,
    sparse_transposed_matmul,
)
from mfbench.kernels.sparse import make_csr
from mfbench.kernels.sparsity_pattern import SparsityPattern
from mfbench.kernels.threads import ThreadPool

THREAD_POOL = ThreadPool(3)


def sparsify_matrix(rng, values):
    """Zero about half of `values`, and return the result in CSR form and in dense form."""
    mask = rng.random(values.shape) < 0.5
    mask[0] = True
    mask[:, 0] = True
    indices = np.nonzero(mask)[1].astype(np.int32)
    return make_csr(mask.sum(1), indices, values[mask], values.shape[1]), values * mask


@given(st.integers(0, 999), st.integers(1, 300), st.integers(1, 60), st.integers(1, 40))
def test_products_match_numpy(seed, row_count, column_count, width):
    rng = np.random.default_rng(seed)
    matrix, dense_matrix = sparsify_matrix(rng, rng.uniform(1, 2, (row_count, column_count)))
    left = make_random_factors(rng, row_count, width, 1, np.float64).vectors
    right = make_random_factors(rng, column_count, width, 1, np.float64).vectors
    product = sparse_matmul(THREAD_POOL, matrix, right, np.ones_like(left))
    assert_allclose(product, dense_matrix @ right, atol=1e-10)
    transposed_product = sparse_transposed_matmul(THREAD_POOL, matrix, left, np.ones_like(right))
    assert_allclose(transposed_product, dense_matrix.T @ left, atol=1e-10)
    sampled_product = sampled_matmul(THREAD_POOL, matrix, left, right)
    assert_allclose(sampled_product, (left @ right.T)[dense_matrix != 0], atol=1e-10)
    assert_allclose(dense_matmul(THREAD_POOL, left, right.T), left @ right.T, atol=1e-10)


def test_transposed_product_of_tall_matrix_uses_row_wise_kernel():
    rng = np.random.default_rng(0)
    matrix, dense_matrix = sparsify_matrix(rng, rng.uniform(1, 2, (21_000, 9)).astype(np.float32))
    operand = rng.random((21_000, 64), np.float32)
    pattern = SparsityPattern(THREAD_POOL, matrix)
    assert pattern.make_transposed_matmul(matrix.values).func is sparse_transposed_matmul
    multiply_transposed = pattern.make_transposed_matmul(2 * matrix.values)
    product = multiply_transposed(operand, np.empty((9, 64), np.float32))
    assert_allclose(product, 2 * dense_matrix.T.astype(float) @ operand, rtol=1e-4)


@pytest.mark.parametrize("width", [16, 48, 128, 160])
def test_sparse_matmul_matches_numpy_for_wide_operands(width):
    rng = np.random.default_rng(0)
    matrix, dense_matrix = sparsify_matrix(rng, rng.standard_normal((90, 101)))
    operand = rng.normal(size=(101, width))
    product = sparse_matmul(THREAD_POOL, matrix, operand, np.empty((90, width)))
    assert_allclose(product, dense_matrix @ operand, atol=1e-5)
