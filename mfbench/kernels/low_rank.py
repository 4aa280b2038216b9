"""Low-rank matrices in factored form, with operations that never form the dense product."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.products import dense_matmul, transposed_matmul
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

Matrix = NDArray[Any]  # float64, the precision that exact recovery requires


@serializable("LowRank")
class LowRank(NamedTuple):
    """The matrix `left @ right.T`. The factors have shapes (rows, rank) and (columns, rank)."""

    left: Matrix
    right: Matrix

    @staticmethod
    def zeros(row_count: int, column_count: int) -> "LowRank":
        return LowRank(np.zeros((row_count, 0)), np.zeros((column_count, 0)))

    @property
    def rank(self) -> int:
        return int(self.left.shape[1])

    def transpose(self) -> "LowRank":
        return LowRank(self.right, self.left)

    def matmat(self, thread_pool: ThreadPool, block: Matrix) -> Matrix:
        """Return `self @ block`."""
        coefficients = transposed_matmul(thread_pool, self.right, block)
        return dense_matmul(thread_pool, self.left, coefficients)

    def add_scaled(self, weight: float, other: "LowRank") -> "LowRank":
        """Return `self + weight * other`, with the factors concatenated."""
        left = np.hstack((self.left, weight * other.left))
        right = np.hstack((self.right, other.right))
        return LowRank(left, right)

    def inner_product(self, thread_pool: ThreadPool, other: "LowRank") -> float:
        """Return the Frobenius inner product.

        Relative distances derived from it are lost to cancellation below about 1e-8.
        """
        left_gram = transposed_matmul(thread_pool, self.left, other.left)
        right_gram = transposed_matmul(thread_pool, self.right, other.right)
        return float(np.vdot(left_gram, right_gram))

    def norm(self) -> float:
        """Return the Frobenius norm. QR keeps it accurate when the rank-1 terms nearly cancel."""
        left_r = np.asarray(np.linalg.qr(self.left, mode="r"))
        right_r = np.asarray(np.linalg.qr(self.right, mode="r"))
        return float(np.linalg.norm(left_r @ right_r.T))

    def svd(self) -> "SVD":
        """Return the thin SVD, truncated to the numerical rank."""
        left_q, left_r = np.linalg.qr(self.left)
        right_q, right_r = np.linalg.qr(self.right)
        core_u, singular_values, core_vt = np.linalg.svd(left_r @ right_r.T, full_matrices=False)
        rank = int((singular_values > 1e-12 * singular_values.max(initial=0)).sum())
        return SVD(left_q @ core_u, singular_values, right_q @ core_vt.T).truncate(rank)


@serializable("SVD")
class SVD(NamedTuple):
    """Singular vectors as orthonormal columns, and singular `values` in descending order."""

    left: Matrix
    values: Matrix
    right: Matrix

    def truncate(self, rank: int) -> "SVD":
        return SVD(self.left[:, :rank], self.values[:rank], self.right[:, :rank])

    def to_low_rank(self) -> LowRank:
        return LowRank(self.left * self.values, self.right)

    def to_balanced_factors(self) -> LowRank:
        """Return factors that are each scaled by the square roots of the singular values."""
        sqrt_values = np.sqrt(self.values)
        return LowRank(self.left * sqrt_values, self.right * sqrt_values)


def compute_norm(values: Matrix) -> float:
    return math.sqrt(np.vdot(values, values))


def compute_rms(values: Matrix) -> float:
    return compute_norm(values) / math.sqrt(len(values))


def normalize_rows(matrix: Matrix) -> Matrix:
    """Scale each row to unit norm. Zero rows remain zero."""
    return np.asarray(matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(min=1e-300))


def scatter_rows(rows: Matrix, row_mask: NDArray[np.bool_]) -> Matrix:
    """Return a matrix that has `rows` where `row_mask` is true and zero rows elsewhere."""
    matrix = np.zeros((len(row_mask), rows.shape[1]))
    matrix[row_mask] = rows
    return matrix
