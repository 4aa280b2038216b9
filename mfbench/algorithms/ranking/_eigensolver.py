"""Single-precision eigensolver for the leading eigenpairs of the item graph R'R."""

from typing import NamedTuple

import numpy as np

from mfbench.kernels.factors import FloatArray, round_up_to_lanes
from mfbench.kernels.jit import kernel
from mfbench.kernels.products import dense_matmul, sparse_matmul_padded, transposed_matmul
from mfbench.kernels.simd import load_scalar, store_scalar
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

# Additional basis vectors relative to the rank. Without them the last eigenvectors converge slowly.
_OVERSAMPLING_FRACTION = 0.125


@serializable("ItemGraph")
class ItemGraph(NamedTuple):
    """The item-item operator R'R, stored as the interaction matrix R and its transpose."""

    by_user: CSRMatrix
    by_item: CSRMatrix

    def multiply_signals(self, thread_pool: ThreadPool, signals: FloatArray) -> FloatArray:
        """Return R'R @ `signals`, where `signals` has one row for each item."""
        if signals.shape[1] == 1:  # a SIMD kernel would compute 16 columns
            user_signal = _sum_scaled_rows(self.by_item, signals.ravel())
            return _sum_scaled_rows(self.by_user, user_signal)[:, None]
        user_signals = sparse_matmul_padded(thread_pool, self.by_user, signals)
        return sparse_matmul_padded(thread_pool, self.by_item, user_signals)


@kernel
def _sum_scaled_rows(matrix: CSRMatrix, row_weights: FloatArray) -> FloatArray:
    """Return `row_weights @ matrix`, skipping the rows of weight 0."""
    sums = np.zeros(matrix.n_columns, np.float32)
    for row, weight in enumerate(row_weights):
        if weight:
            for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
                column = load_scalar(matrix.columns, entry)
                term = weight * load_scalar(matrix.values, entry)
                store_scalar(sums, column, load_scalar(sums, column) + term)
    return sums


def compute_leading_eigenpairs(
    thread_pool: ThreadPool, graph: ItemGraph, rank: int, pass_count: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return the `rank` largest eigenvalues, in descending order, and their eigenvectors.

    The method is subspace iteration. It returns fewer pairs if `graph` has a lower rank.
    """
    n_items = graph.by_user.n_columns
    width = min(round_up_to_lanes(round(rank * (1 + _OVERSAMPLING_FRACTION)) + 4), n_items)
    basis = _orthonormalize_columns(thread_pool, rng.standard_normal((n_items, width), np.float32))
    for remaining_passes in range(pass_count, -1, -1):
        product = graph.multiply_signals(thread_pool, basis)
        eigenvalues, rotation = np.linalg.eigh(transposed_matmul(thread_pool, basis, product))
        if not remaining_passes:
            break
        # Shifting to the midpoint of the trailing eigenvalues damps them twice as quickly.
        shift = max(eigenvalues[0], 0) / 2
        product -= np.float32(shift) * basis
        basis = _orthonormalize_columns(
            thread_pool, dense_matmul(thread_pool, product, rotation.astype(np.float32))
        )
    leading_indices = np.flatnonzero(eigenvalues > 1e-6 * eigenvalues[-1])[::-1][:rank]
    eigenvectors = dense_matmul(thread_pool, basis, rotation[:, leading_indices].astype(np.float32))
    return eigenvalues[leading_indices], eigenvectors


def _orthonormalize_columns(thread_pool: ThreadPool, vectors: FloatArray) -> FloatArray:
    """Return an orthonormal basis of the column span of `vectors`.

    The columns are first scaled to unit norm, because their norms may differ widely.
    """
    gram = transposed_matmul(thread_pool, vectors, vectors)
    scales = np.maximum(np.diag(gram), 1e-12 * gram.max()) ** -0.5
    eigenvalues, eigenvectors = np.linalg.eigh(gram * np.outer(scales, scales))
    is_nonzero = eigenvalues > 1e-6 * eigenvalues[-1]
    whitening = scales[:, None] * eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero])
    return dense_matmul(thread_pool, vectors, whitening.astype(np.float32))
