"""Measurement operators: a subset of a matrix's entries, all entries, or linear measurements."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from mfbench.kernels.factors import IndexArray, aligned_empty, aligned_zeros, round_up_to_lanes
from mfbench.kernels.low_rank import LowRank, Matrix
from mfbench.kernels.products import dense_matmul, sampled_matmul, transposed_matmul
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.sparsity_pattern import MatmulFunction, SparsityPattern
from mfbench.kernels.threads import ThreadPool


class MatrixFreeOperator(NamedTuple):
    """A matrix A defined by `matmat(block) = A @ block` and `rmatmat(block) = A.T @ block`."""

    matmat: Callable[[Matrix], Matrix]
    rmatmat: Callable[[Matrix], Matrix]

    def add_low_rank(self, thread_pool: ThreadPool, term: LowRank) -> "MatrixFreeOperator":
        return MatrixFreeOperator(
            lambda block: self.matmat(block) + term.matmat(thread_pool, block),
            lambda block: self.rmatmat(block) + term.transpose().matmat(thread_pool, block),
        )


class MeasurementOperator(Protocol):
    """A linear map from matrices of `shape` to vectors, together with the observed `values`."""

    thread_pool: ThreadPool
    values: Matrix
    shape: tuple[int, int]
    rate: float
    """The sampling rate: the expected fraction of a matrix's squared norm that is measured."""

    def measure(self, matrix: LowRank) -> Matrix: ...

    def adjoint(self, values: Matrix) -> MatrixFreeOperator: ...


class SparseMeasurements(SparsityPattern):
    """The observed entries of a partially observed matrix, in CSR order."""

    def __init__(self, thread_pool: ThreadPool, csr: CSRMatrix) -> None:
        super().__init__(thread_pool, csr)
        self.values = np.asarray(csr.values, np.float64)
        self.rate = len(self.values) / (self.shape[0] * self.shape[1])

    def get_row_indices(self) -> IndexArray:
        return np.repeat(np.arange(self.shape[0], dtype=np.int32), np.diff(self.csr.indptr))

    def measure(self, matrix: LowRank) -> Matrix:
        return sampled_matmul(
            self.thread_pool, self.csr, pad_columns(matrix.left), pad_columns(matrix.right)
        )

    def adjoint(self, values: Matrix) -> MatrixFreeOperator:
        """Return the sparse matrix that has `values` at the observed entries."""
        return MatrixFreeOperator(
            partial(_matmul_padded, self.make_matmul(values), self.shape[0]),
            partial(_matmul_padded, self.make_transposed_matmul(values), self.shape[1]),
        )

    def sample_entry_indices(self, rng: np.random.Generator, count: int) -> tuple[Matrix, Matrix]:
        """Return `count` random indices into `values` for each row, and for each column."""
        row_samples = _sample_stratified(rng, self.csr.indptr, count)
        return row_samples, self.sample_column_entries(rng, count)

    def sample_column_entries(self, rng: np.random.Generator, count: int) -> Matrix:
        """Return `count` random indices into `values` for each column."""
        return np.asarray(self.csc_order[_sample_stratified(rng, self.csc.indptr, count)])

    def clip_values(self, values: Matrix, row_limits: Matrix, column_limits: Matrix) -> Matrix:
        """Clip each value's magnitude to the larger of its row's limit and its column's limit."""
        limits = np.repeat(row_limits, np.diff(self.csr.indptr))
        np.maximum(limits, column_limits[self.csr.columns], out=limits)
        return values.clip(-limits, limits)


class DenseMeasurements:
    """The equivalent of `SparseMeasurements` for a fully observed matrix, using BLAS."""

    def __init__(self, thread_pool: ThreadPool, matrix: Matrix) -> None:
        self.thread_pool = thread_pool
        self.values = matrix.ravel()
        self.rate = 1.0
        self.shape: tuple[int, int] = (matrix.shape[0], matrix.shape[1])

    def measure(self, matrix: LowRank) -> Matrix:
        return dense_matmul(self.thread_pool, matrix.left, matrix.right.T).ravel()

    def adjoint(self, values: Matrix) -> MatrixFreeOperator:
        thread_pool = self.thread_pool
        matrix = values.reshape(self.shape)
        is_tall = len(matrix) > 4 * matrix.shape[1]
        rmatmul = transposed_matmul if is_tall else _matmul_transposed_view

        def multiply_block(matmul: Callable[..., Matrix], block: Matrix) -> Matrix:
            product = matmul(thread_pool, matrix, np.asarray(block, matrix.dtype))
            return np.asarray(product, np.float64)

        return MatrixFreeOperator(
            partial(multiply_block, dense_matmul), partial(multiply_block, rmatmul)
        )

    def sample_entry_indices(self, rng: np.random.Generator, count: int) -> tuple[Matrix, Matrix]:
        """Return `count` random indices into `values` for each row, and for each column."""
        row_count, column_count = self.shape
        column_indptr = np.arange(column_count + 1) * row_count
        columns, rows = np.divmod(_sample_stratified(rng, column_indptr, count), row_count)
        row_samples = _sample_stratified(rng, np.arange(row_count + 1) * column_count, count)
        return row_samples, rows * column_count + columns

    def clip_values(self, values: Matrix, row_limits: Matrix, column_limits: Matrix) -> Matrix:
        """Clip each value's magnitude to the larger of its row's limit and its column's limit.

        Clipped residuals are a small correction, so the result is float32 if its range suffices.
        """
        all_limits = np.append(row_limits, column_limits)
        dtype = np.float32 if 1e-15 < all_limits.max() < 1e15 else np.float64
        row_limits, column_limits = np.split(all_limits.astype(dtype), [self.shape[0]])
        matrix = values.reshape(self.shape)
        out = np.empty(self.shape, dtype)

        def clip_rows(rows: slice) -> None:
            limits = np.maximum(row_limits[rows, None], column_limits)
            out[rows] = matrix[rows]
            np.minimum(out[rows], limits, out=out[rows])
            np.maximum(out[rows], np.negative(limits, out=limits), out=out[rows])

        self.thread_pool.parallel_for(len(matrix), (1 << 16) // self.shape[1] + 1, clip_rows)
        return out.ravel()


class LinearMeasurements:
    """Matrix sensing: `values[d]` is the matrix's inner product with the matrix `probes[d]`."""

    def __init__(self, thread_pool: ThreadPool, probes: Matrix, values: Matrix) -> None:
        self.thread_pool = thread_pool
        self.probes = probes
        self.values = values
        self.rate = 1.0
        self.shape: tuple[int, int] = (probes.shape[1], probes.shape[2])

    def measure(self, matrix: LowRank) -> Matrix:
        return np.tensordot(self.probes, matrix.left @ matrix.right.T)

    def adjoint(self, values: Matrix) -> MatrixFreeOperator:
        matrix = np.tensordot(values, self.probes, 1)
        return MatrixFreeOperator(lambda block: matrix @ block, lambda block: matrix.T @ block)


def compute_residuals(measurements: MeasurementOperator, matrix: LowRank) -> Matrix:
    """Return the observed values minus the measurements of `matrix`."""
    out = measurements.measure(matrix)
    values = measurements.values
    measurements.thread_pool.parallel_for(
        len(out), 1 << 17, lambda chunk: np.subtract(values[chunk], out[chunk], out=out[chunk])
    )
    return out


def _matmul_padded(matmul: MatmulFunction, row_count: int, block: Matrix) -> Matrix:
    out = aligned_empty((row_count, round_up_to_lanes(block.shape[1])), np.float64)
    return matmul(pad_columns(block), out)[:, : block.shape[1]]


def _matmul_transposed_view(thread_pool: ThreadPool, matrix: Matrix, block: Matrix) -> Matrix:
    return dense_matmul(thread_pool, matrix.T, block)


def _sample_stratified(rng: np.random.Generator, indptr: Matrix, count: int) -> Matrix:
    """Split each range of `indptr` into `count` equal strata and sample one index from each."""
    fractions = (np.arange(count) + rng.random((len(indptr) - 1, count)).clip(max=0.999)) / count
    return np.asarray(indptr[:-1, None] + (fractions * np.diff(indptr)[:, None]).astype(np.int64))


def pad_columns(block: Matrix) -> Matrix:
    """Return `block` as a contiguous array, zero-padded to a multiple of `LANES` columns."""
    row_count, width = block.shape
    if width == round_up_to_lanes(width):
        return np.ascontiguousarray(block)
    padded_block = aligned_zeros((row_count, round_up_to_lanes(width)), np.float64)
    padded_block[:, :width] = block
    return padded_block
