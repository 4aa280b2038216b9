"""A warm-started partial SVD for a matrix that changes slowly between calls.

Subspace iteration starts from the right singular vectors of the previous call, so one pass per call
tracks a solver's iterates and is exact once they converge. The basis is oversampled by a few
vectors, which estimate the singular values below the requested ones.
"""

from collections.abc import Callable

import numpy as np

from mfbench.kernels.factors import round_up_to_lanes
from mfbench.kernels.low_rank import SVD, Matrix
from mfbench.kernels.measurement import MatrixFreeOperator
from mfbench.kernels.products import dense_matmul, transposed_matmul
from mfbench.kernels.threads import ThreadPool
from mfbench.utils.errors import DivergenceError

_OVERSAMPLING = 3
_PASSES_AFTER_RESIZE = 3
_EIGENVALUE_TOLERANCE = 1e-14  # relative to the largest eigenvalue of a Gram matrix


class PartialSVD:
    """Subspace iteration that retains its basis between calls."""

    def __init__(
        self, thread_pool: ThreadPool, column_count: int, rng: np.random.Generator
    ) -> None:
        self._thread_pool = thread_pool
        self._rng = rng
        self._basis: Matrix = np.zeros((column_count, 0))

    def compute_fixed_rank(
        self, operator: MatrixFreeOperator, rank: int, tolerance: float, max_passes: int = 100
    ) -> SVD:
        """Return the leading `rank` singular triplets.

        Iteration stops when no singular value changes by more than `tolerance` times the largest.
        """
        if self._basis.shape[1] < rank + _OVERSAMPLING:
            self._resize_basis(rank)
        svd = self._iterate_subspace(operator).truncate(rank)
        for _ in range(max_passes - 1):
            previous_values = svd.values
            svd = self._iterate_subspace(operator).truncate(rank)
            if np.abs(svd.values - previous_values).max() <= tolerance * svd.values[0]:
                break
        return svd

    def compute_adaptive_rank(
        self, operator: MatrixFreeOperator, select_rank: Callable[[Matrix], int]
    ) -> SVD:
        """Return the leading `select_rank(singular_values)` singular triplets.

        The basis grows until it exceeds the selected rank by `_OVERSAMPLING` vectors.
        """
        svd = self._iterate_subspace(operator)
        rank = select_rank(svd.values)
        while rank + _OVERSAMPLING > len(svd.values):
            self._resize_basis(rank + rank // 4)
            for _ in range(_PASSES_AFTER_RESIZE):
                svd = self._iterate_subspace(operator)
            rank = select_rank(svd.values)
        if round_up_to_lanes(rank + 2 * _OVERSAMPLING) < len(svd.values):
            self._resize_basis(rank + _OVERSAMPLING)
        return svd.truncate(rank)

    def warm_start(self, right_vectors: Matrix) -> None:
        self._basis = right_vectors
        self._resize_basis(right_vectors.shape[1])

    def _resize_basis(self, rank: int) -> None:
        """Truncate the basis, or extend it with random vectors that are orthogonal to it."""
        width = round_up_to_lanes(rank + _OVERSAMPLING)
        basis = self._basis[:, :width]
        random_vectors = self._rng.standard_normal((len(basis), width - basis.shape[1]))
        self._basis = np.hstack([basis, random_vectors - basis @ (basis.T @ random_vectors)])

    def _iterate_subspace(self, operator: MatrixFreeOperator) -> SVD:
        """Run one pass of subspace iteration and return the SVD within the subspace."""
        thread_pool = self._thread_pool
        if not self._basis.size:
            self._resize_basis(0)
        image = operator.matmat(self._basis)
        gram = transposed_matmul(thread_pool, image, image)
        # The images of singular vectors are nearly orthogonal, so their Gram matrix is well
        # conditioned once they are normalized.
        inverse_norms = _invert_nonzero(np.sqrt(np.diag(gram)))
        image_values, image_vectors = _decompose_gram(gram * np.outer(inverse_norms, inverse_norms))
        whitening = inverse_norms[:, None] * image_vectors * _invert_nonzero(image_values)
        projection = dense_matmul(thread_pool, operator.rmatmat(image), whitening)
        values, rotation = _decompose_gram(transposed_matmul(thread_pool, projection, projection))
        left_vectors = dense_matmul(thread_pool, image, whitening @ rotation)
        self._basis = dense_matmul(thread_pool, projection, rotation * _invert_nonzero(values))
        zero_count = int((values == 0).sum())
        if zero_count:  # a zero basis vector would remain zero in all later passes
            column_count = len(projection)
            random_vectors = self._rng.standard_normal((column_count, zero_count))
            self._basis[:, -zero_count:] = random_vectors / column_count
        return SVD(left_vectors, values, self._basis)


def compute_gram_svd(
    thread_pool: ThreadPool, matrix: Matrix, select_rank: Callable[[Matrix], int]
) -> SVD:
    """Return the leading `select_rank(singular_values)` triplets, via the smaller Gram matrix."""
    if len(matrix) < matrix.shape[1]:
        return SVD(*reversed(compute_gram_svd(thread_pool, matrix.T, select_rank)))
    if not matrix.size:
        return SVD(matrix, np.zeros(0), np.zeros((0, 0)))
    values, right_vectors = _decompose_gram(transposed_matmul(thread_pool, matrix, matrix))
    rank = select_rank(values)
    values = values[:rank]
    right_vectors = right_vectors[:, :rank]
    left_vectors = dense_matmul(thread_pool, matrix, right_vectors * _invert_nonzero(values))
    return SVD(left_vectors, values, right_vectors)


def _decompose_gram(gram: Matrix) -> tuple[Matrix, Matrix]:
    """Return the singular values and right singular vectors of A, given `gram = A.T @ A`."""
    if not np.isfinite(gram).all():
        raise DivergenceError("the iterates are not finite")
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    eigenvalues[eigenvalues <= _EIGENVALUE_TOLERANCE * eigenvalues[-1]] = 0
    return np.sqrt(eigenvalues[::-1]), eigenvectors[:, ::-1]


def _invert_nonzero(values: Matrix) -> Matrix:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
