"""Alternating least squares for a model with only biases."""

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import FloatArray
from mfbench.kernels.jit import kernel
from mfbench.kernels.simd import load_scalar, store_scalar
from mfbench.kernels.sparse import CSRMatrix, partition_rows_coarsely
from mfbench.kernels.threads import AtomicCounter, ThreadPool, atomic_fetch_add


def run_bias_sweep(
    thread_pool: ThreadPool,
    matrix: CSRMatrix,
    weights: tuple[FloatArray, FloatArray],
    row_biases: FloatArray,
    column_biases: FloatArray,
) -> float:
    """Update `row_biases` and then `column_biases` in place.

    `weights` holds 1 / (rating count + penalty) for the rows and for the columns. Returns the sum
    of squared errors between the two updates.
    """
    row_weights, column_weights = weights
    bounds = partition_rows_coarsely(matrix)
    column_sums = np.zeros((len(bounds) - 1, matrix.n_columns))
    losses = np.zeros(len(bounds) - 1)
    arguments = (bounds, matrix, row_weights, row_biases, column_biases, column_sums, losses)
    thread_pool.run_kernel(_update_row_biases, *arguments)
    column_biases[:] = column_sums.sum(axis=0) * column_weights
    return float(losses.sum())


@kernel
def _update_row_biases(
    counter: AtomicCounter,
    bounds: NDArray[np.int64],
    matrix: CSRMatrix,
    row_weights: FloatArray,
    row_biases: FloatArray,
    column_biases: FloatArray,
    column_sums: FloatArray,
    losses: FloatArray,
) -> None:
    """Update `row_biases`, and add each chunk's residuals to its row of `column_sums`."""
    while True:
        chunk = atomic_fetch_add(counter)
        if chunk >= len(losses):
            return
        chunk_sums = column_sums[chunk]
        loss = 0.0
        for row in range(bounds[chunk], bounds[chunk + 1]):
            entries = range(matrix.indptr[row], matrix.indptr[row + 1])
            residual_sum = 0.0
            for entry in entries:
                column_bias = load_scalar(column_biases, load_scalar(matrix.columns, entry))
                residual_sum += load_scalar(matrix.values, entry) - column_bias
            row_biases[row] = residual_sum * row_weights[row]
            for entry in entries:
                column = load_scalar(matrix.columns, entry)
                residual = load_scalar(matrix.values, entry) - row_biases[row]
                store_scalar(chunk_sums, column, load_scalar(chunk_sums, column) + residual)
                loss += (residual - load_scalar(column_biases, column)) ** 2
        losses[chunk] = loss
