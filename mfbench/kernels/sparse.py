"""Compressed sparse row (CSR) matrices: construction, partitioning and transposition."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import FloatArray, IndexArray, check_indices
from mfbench.kernels.jit import kernel
from mfbench.kernels.simd import load_scalar, store_scalar
from mfbench.kernels.threads import (
    AtomicCounter,
    ThreadPool,
    atomic_fetch_add,
    compute_balanced_bounds,
)
from mfbench.serialization.tags import serializable


@serializable("SparseRows")
class CSRMatrix(NamedTuple):
    """A sparse matrix whose row r is the range `indptr[r]:indptr[r + 1]` of the entries."""

    indptr: NDArray[np.int64]
    columns: IndexArray
    values: FloatArray
    n_columns: int


def counts_to_indptr(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate(([0], np.cumsum(counts)))


def make_csr(
    row_counts: NDArray[np.int64], columns: IndexArray, values: FloatArray, n_columns: int
) -> CSRMatrix:
    """Build a matrix from entries that are sorted by row, with `row_counts[r]` in row r."""
    check_indices(columns, n_columns)
    if not row_counts.sum() == len(columns) == len(values):
        raise ValueError(
            f"`row_counts` sums to {row_counts.sum()}, which must equal the lengths of `columns` "
            f"and `values`; got {len(columns)} and {len(values)}"
        )
    return CSRMatrix(counts_to_indptr(row_counts), columns, values, n_columns)


def select_entries(matrix: CSRMatrix, mask: NDArray[np.bool_]) -> CSRMatrix:
    """Return a matrix of the same shape with only the entries where `mask` is true."""
    indptr = np.flatnonzero(mask).searchsorted(matrix.indptr)
    return CSRMatrix(indptr, matrix.columns[mask], matrix.values[mask], matrix.n_columns)


def gather_values(
    thread_pool: ThreadPool,
    values: NDArray[Any],
    indices: IndexArray,
    out: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """Return `values[indices]`. The caller must ensure that `indices` are in bounds."""
    if out is None:
        out = np.empty(len(indices), values.dtype)
    thread_pool.parallel_for(
        len(indices), 1 << 16, lambda chunk: values.take(indices[chunk], None, out[chunk], "clip")
    )
    return out


def transpose_with_order(
    thread_pool: ThreadPool, matrix: CSRMatrix
) -> tuple[CSRMatrix, IndexArray]:
    """Return the transpose and, for each of its entries, the entry's index in `matrix`."""
    entry_indices = np.arange(len(matrix.columns), dtype=np.int32)
    # The kernel only copies values, so the indices can be reinterpreted as float32.
    transposed = transpose(thread_pool, matrix._replace(values=entry_indices.view(np.float32)))
    permutation = transposed.values.view(np.int32)
    values = gather_values(thread_pool, matrix.values, permutation)
    return transposed._replace(values=values), permutation


def partition_rows(matrix: CSRMatrix) -> NDArray[np.int64]:
    """Return the bounds of row ranges that contain about 4096 entries each."""
    return compute_balanced_bounds(matrix.indptr, len(matrix.columns) // 4096 + 1)


def argsort_rows_by_length(matrix: CSRMatrix) -> NDArray[np.int64]:
    """Return the row indices in descending order of entry count, to a precision of 1%.

    The keys are truncated to 16 bits, for which NumPy uses a linear-time radix sort.
    """
    sort_keys = np.diff(matrix.indptr).astype(np.float32).view(np.uint32) >> 16
    return np.argsort(~sort_keys.astype(np.uint16), kind="stable")


def partition_rows_coarsely(matrix: CSRMatrix) -> NDArray[np.int64]:
    """Return the bounds of at most 256 row ranges, for tasks that need a buffer per column."""
    task_count = int(np.clip(len(matrix.values) // (32 * matrix.n_columns), 1, 256))
    return compute_balanced_bounds(matrix.indptr, task_count)


def transpose(thread_pool: ThreadPool, matrix: CSRMatrix) -> CSRMatrix:
    """Transpose with a stable counting sort, so each column's entries remain in row order."""
    bounds = partition_rows_coarsely(matrix)
    column_counts = np.zeros((len(bounds) - 1, matrix.n_columns), np.int64)
    thread_pool.run_kernel(_count_columns, matrix, bounds, column_counts)
    indptr = counts_to_indptr(column_counts.sum(axis=0))
    cursors = indptr[:-1] + np.cumsum(column_counts, axis=0) - column_counts
    row_indices = np.empty_like(matrix.columns)
    values = np.empty_like(matrix.values)
    thread_pool.run_kernel(_scatter_by_column, matrix, bounds, cursors, row_indices, values)
    return CSRMatrix(indptr, row_indices, values, len(matrix.indptr) - 1)


@kernel
def _count_columns(
    counter: AtomicCounter,
    matrix: CSRMatrix,
    bounds: NDArray[np.int64],
    column_counts: NDArray[np.int64],
) -> None:
    while True:
        task = atomic_fetch_add(counter)
        if task >= len(column_counts):
            return
        for entry in range(matrix.indptr[bounds[task]], matrix.indptr[bounds[task + 1]]):
            column_counts[task, load_scalar(matrix.columns, entry)] += 1


@kernel
def _scatter_by_column(
    counter: AtomicCounter,
    matrix: CSRMatrix,
    bounds: NDArray[np.int64],
    cursors: NDArray[np.int64],
    row_indices: IndexArray,
    values: FloatArray,
) -> None:
    while True:
        task = atomic_fetch_add(counter)
        if task >= len(cursors):
            return
        for row in range(bounds[task], bounds[task + 1]):
            for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
                column = load_scalar(matrix.columns, entry)
                store_scalar(row_indices, cursors[task, column], row)
                store_scalar(values, cursors[task, column], load_scalar(matrix.values, entry))
                cursors[task, column] += 1
