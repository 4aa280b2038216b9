"""The multiplicative update of `nmf`."""

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import FloatArray
from mfbench.kernels.jit import kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.simd import (
    load_scalar,
    load_vector,
    make_zero_vector,
    reduce_add,
    store_vector,
)
from mfbench.kernels.sparse import CSRMatrix, partition_rows
from mfbench.kernels.threads import AtomicCounter, ThreadPool, atomic_fetch_add

_EPSILON = 1e-12  # A lower bound on the factors, since arithmetic on subnormal floats is slow.


def compute_multiplicative_update(
    thread_pool: ThreadPool,
    matrix: CSRMatrix,
    row_factors: FloatArray,
    column_factors: FloatArray,
    reg: float,
) -> tuple[FloatArray, float]:
    """Return the updated `row_factors`, and the sum of squared errors before the update."""
    width = row_factors.shape[1]
    shapes = (row_factors.shape, column_factors.shape)
    expected_shapes = ((len(matrix.indptr) - 1, width), (matrix.n_columns, width))
    if width % LANES or shapes != expected_shapes:
        raise ValueError(
            f"`row_factors` and `column_factors` must have shapes {expected_shapes}, with a width "
            f"that is a multiple of {LANES}; got {shapes}"
        )
    bounds = partition_rows(matrix)
    updated_factors = np.empty_like(row_factors)
    losses = np.zeros(len(bounds) - 1)
    thread_pool.run_kernel(
        _update_rows, bounds, matrix, row_factors, column_factors, reg, updated_factors, losses
    )
    return updated_factors, float(losses.sum())


@kernel
def _update_rows(
    counter: AtomicCounter,
    bounds: NDArray[np.int64],
    matrix: CSRMatrix,
    row_factors: FloatArray,
    column_factors: FloatArray,
    reg: float,
    updated_factors: FloatArray,
    losses: NDArray[np.float64],
) -> None:
    width = row_factors.shape[1]
    numerators = np.empty(width, np.float32)
    denominators = np.empty(width, np.float32)
    while True:
        chunk = atomic_fetch_add(counter)
        if chunk >= len(losses):
            return
        for row in range(bounds[chunk], bounds[chunk + 1]):
            entries = range(matrix.indptr[row], matrix.indptr[row + 1])
            row_offset = row * width
            loss = 0.0
            for lane_offset in range(0, width, LANES):
                numerator = make_zero_vector(row_factors)
                denominator = make_zero_vector(row_factors)
                for entry in entries:
                    column_offset = load_scalar(matrix.columns, entry) * width
                    products = make_zero_vector(row_factors)
                    for k in range(0, width, LANES):
                        row_vector = load_vector(row_factors, row_offset + k)
                        products += row_vector * load_vector(column_factors, column_offset + k)
                    rating = load_scalar(matrix.values, entry)
                    score = reduce_add(products)
                    column_vector = load_vector(column_factors, column_offset + lane_offset)
                    numerator = numerator + rating * column_vector
                    denominator = denominator + score * column_vector
                    loss += (rating - score) ** 2
                store_vector(numerators, lane_offset, numerator)
                store_vector(denominators, lane_offset, denominator)
            losses[chunk] += loss * LANES / width  # Each entry was visited width / LANES times.
            for k in range(width):
                old_value = row_factors[row, k]
                divisor = denominators[k] + reg * len(entries) * old_value + _EPSILON
                new_value = old_value * numerators[k] / divisor
                updated_factors[row, k] = max(new_value, _EPSILON) if old_value else 0
