"""Preconditioned conjugate gradient solver for the least-squares problems of `ials`.

Row r solves (D_r + sum of w q q') p = sum of w q, where w ranges over the row's values, q over
the fixed factors of its columns, and D_r is diagonal.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import FloatArray, Real, aligned_zeros, dot_product
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.products import add_scaled
from mfbench.kernels.simd import (
    load_scalar,
    load_vector,
    make_zero_vector,
    masked_rsqrt,
    prefetch,
    reduce_add,
    store_vector,
)
from mfbench.kernels.sparse import CSRMatrix, partition_rows
from mfbench.kernels.threads import AtomicCounter, ThreadPool, atomic_fetch_add

# Below this squared residual, a step would divide by almost zero.
_MIN_SQUARED_RESIDUAL = 1e-20


class DiagonalTerms(NamedTuple):
    """The diagonal terms of the systems: D_r is `penalties[r] + shared_diagonal`."""

    penalties: FloatArray
    shared_diagonal: FloatArray
    mean_squares: FloatArray
    """Mean of q * q over all entries. The preconditioner estimates diag(sum of q q') from it."""


def run_conjugate_gradient(
    thread_pool: ThreadPool,
    matrix: CSRMatrix,
    factors: FloatArray,
    fixed_factors: FloatArray,
    diagonals: DiagonalTerms,
    step_count: int,
) -> float:
    """Update each row of `factors` in place by at most `step_count` conjugate gradient steps.

    Return the sum of w (1 - p . q)^2 over the entries of `matrix`, before the update.
    """
    n_rows = len(matrix.indptr) - 1
    width = factors.shape[1]
    shapes = [array.shape for array in (factors, fixed_factors, *diagonals)]
    expected_shapes = [(n_rows, width), (matrix.n_columns, width), (n_rows,), (width,), (width,)]
    if width % LANES or shapes != expected_shapes:
        raise ValueError(
            f"`factors`, `fixed_factors` and `diagonals` must have shapes {expected_shapes}, "
            f"with a width that is a multiple of {LANES}; got {shapes}"
        )
    row_bounds = partition_rows(matrix)
    counter = np.zeros(1, np.int64)
    losses = np.zeros(len(row_bounds) - 1)

    def run_worker() -> None:
        buffers = tuple(aligned_zeros(4 * width, np.float32).reshape(4, width))
        _solve_rows(
            counter,
            row_bounds,
            matrix,
            factors,
            fixed_factors,
            diagonals,
            step_count,
            buffers,
            losses,
        )

    thread_pool.run_on_all_threads(run_worker)
    return float(losses.sum())


@kernel
def _solve_rows(
    counter: AtomicCounter,
    row_bounds: NDArray[np.int64],
    matrix: CSRMatrix,
    factors: FloatArray,
    fixed_factors: FloatArray,
    diagonals: DiagonalTerms,
    step_count: int,
    buffers: tuple[FloatArray, ...],
    losses: NDArray[np.float64],
) -> None:
    """Solve the rows of each task taken from `counter`, and add their loss to `losses[task]`."""
    # `hessian_product` is the Hessian times `direction`.
    gradient, direction, hessian_product, preconditioner = buffers
    width = factors.shape[1]
    zero = np.float32(0)
    one = np.float32(1)
    while True:
        task = atomic_fetch_add(counter)
        if task >= len(losses):
            return
        for row in range(row_bounds[task], row_bounds[task + 1]):
            penalty = diagonals.penalties[row]
            offset = row * width
            previous_squared_residual = one
            entry_count = np.float32(matrix.indptr[row + 1] - matrix.indptr[row])
            for k in range(0, width, LANES):
                diagonal = penalty + load_vector(diagonals.shared_diagonal, k)
                inverse_sqrt = masked_rsqrt(
                    diagonal + entry_count * load_vector(diagonals.mean_squares, k),
                    make_zero_vector(factors),
                )
                store_vector(preconditioner, k, inverse_sqrt * inverse_sqrt)
                store_vector(gradient, k, diagonal * load_vector(factors, offset + k))
                store_vector(direction, k, make_zero_vector(factors))
            losses[task] += _accumulate_gradient(
                matrix, row, fixed_factors, factors, offset, one, gradient, True
            )
            for step in range(step_count):
                lane_sums = make_zero_vector(factors)
                for k in range(0, width, LANES):
                    lane_sums += (
                        load_vector(preconditioner, k)
                        * load_vector(gradient, k)
                        * load_vector(gradient, k)
                    )
                squared_residual = reduce_add(lane_sums)
                if not squared_residual > _MIN_SQUARED_RESIDUAL:
                    break
                for k in range(0, width, LANES):
                    beta = squared_residual / previous_squared_residual
                    momentum = beta * load_vector(direction, k)
                    new_direction = momentum - load_vector(preconditioner, k) * load_vector(
                        gradient, k
                    )
                    store_vector(direction, k, new_direction)
                    diagonal = penalty + load_vector(diagonals.shared_diagonal, k)
                    store_vector(hessian_product, k, diagonal * new_direction)
                curvature = dot_product(direction, 0, hessian_product, 0, width)
                has_next_step = step + 1 < step_count
                curvature += _accumulate_gradient(
                    matrix, row, fixed_factors, direction, 0, zero, hessian_product, has_next_step
                )
                add_scaled(factors, offset, squared_residual / curvature, direction, 0, width)
                add_scaled(gradient, 0, squared_residual / curvature, hessian_product, 0, width)
                previous_squared_residual = squared_residual


@inline_kernel
def _accumulate_gradient(
    matrix: CSRMatrix,
    row: int,
    fixed_factors: FloatArray,
    vector: FloatArray,
    offset: int,
    target: Real,
    out: FloatArray,
    update_out: bool,
) -> Any:
    """Return the sum of w e^2, where e = vector[offset:] . q - target for each q of `row`.

    If `update_out` is true, also add each w e q to `out`. The loop is unrolled over four entries,
    which share the loads of `vector` and `out`.
    """
    width = fixed_factors.shape[1]
    output_width = width * update_out  # branch-free: zero disables the loops that write `out`
    columns = matrix.columns
    weights = matrix.values
    squared_error = np.float32(0)
    entry = matrix.indptr[row]
    stop = matrix.indptr[row + 1]
    max_entry = len(columns) - 1
    while entry + 4 <= stop:
        offset_0 = load_scalar(columns, entry) * width
        offset_1 = load_scalar(columns, entry + 1) * width
        offset_2 = load_scalar(columns, entry + 2) * width
        offset_3 = load_scalar(columns, entry + 3) * width
        if target:  # only the first pass prefetches; later passes find the factors in the cache
            for i in range(4):
                factor_offset = load_scalar(columns, min(entry + 4 + i, max_entry)) * width
                for k in range(0, width, LANES):
                    prefetch(fixed_factors, factor_offset + k)
        sum_0 = sum_1 = sum_2 = sum_3 = make_zero_vector(out)
        for k in range(0, width, LANES):
            lanes = load_vector(vector, offset + k)
            sum_0 = sum_0 + lanes * load_vector(fixed_factors, offset_0 + k)
            sum_1 = sum_1 + lanes * load_vector(fixed_factors, offset_1 + k)
            sum_2 = sum_2 + lanes * load_vector(fixed_factors, offset_2 + k)
            sum_3 = sum_3 + lanes * load_vector(fixed_factors, offset_3 + k)
        error_0 = reduce_add(sum_0) - target
        error_1 = reduce_add(sum_1) - target
        error_2 = reduce_add(sum_2) - target
        error_3 = reduce_add(sum_3) - target
        weighted_0 = load_scalar(weights, entry) * error_0
        weighted_1 = load_scalar(weights, entry + 1) * error_1
        weighted_2 = load_scalar(weights, entry + 2) * error_2
        weighted_3 = load_scalar(weights, entry + 3) * error_3
        squared_error += (weighted_0 * error_0 + weighted_1 * error_1) + (
            weighted_2 * error_2 + weighted_3 * error_3
        )
        for k in range(0, output_width, LANES):
            updated_lanes = (
                load_vector(out, k)
                + weighted_0 * load_vector(fixed_factors, offset_0 + k)
                + weighted_1 * load_vector(fixed_factors, offset_1 + k)
                + weighted_2 * load_vector(fixed_factors, offset_2 + k)
                + weighted_3 * load_vector(fixed_factors, offset_3 + k)
            )
            store_vector(out, k, updated_lanes)
        entry += 4
    for tail_entry in range(entry, stop):
        factor_offset = load_scalar(columns, tail_entry) * width
        error = dot_product(vector, offset, fixed_factors, factor_offset, width) - target
        weighted_error = load_scalar(weights, tail_entry) * error
        squared_error += weighted_error * error
        add_scaled(out, 0, weighted_error, fixed_factors, factor_offset, output_width)
    return squared_error
