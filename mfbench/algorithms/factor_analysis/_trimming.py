"""Down-weighting of outlying residuals, with thresholds that adapt to each row and column."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.jit import kernel
from mfbench.kernels.low_rank import Matrix
from mfbench.kernels.simd import load_scalar, store_scalar
from mfbench.kernels.sparse import CSRMatrix, partition_rows_coarsely
from mfbench.kernels.threads import AtomicCounter, ThreadPool, atomic_fetch_add

# A residual has weight 1 up to the first z-score, and weight 0 from the second.
FULL_WEIGHT_Z_SCORE = 2.75
ZERO_WEIGHT_Z_SCORE = 5.0
# The M-estimate of scale s solves mean(min((r / s)^2, cap)) = cap / 2. Its breakdown point is 50%,
# and with this cap it equals the standard deviation of normal residuals r.
_M_SCALE_CAP = 1.084


class TrimmedResiduals(NamedTuple):
    """The weighted residuals and their statistics for each column."""

    residuals: Matrix
    sums_of_squares: Matrix
    """Weighted sum of squared residuals in each column."""
    effective_counts: Matrix
    """Sum of the weights in each column."""
    variance_multipliers: Matrix
    """Update factor of each column's robust variance, multiplied by the column's entry count."""


def trim_residuals(
    thread_pool: ThreadPool,
    residuals: CSRMatrix,
    column_stds: Matrix,
    row_scales: Matrix,
    rank: int,
    is_exempt: Matrix,
) -> TrimmedResiduals:
    """Down-weight the outliers in `residuals`, and update `row_scales` in place.

    The standard deviation of entry (i, j) is `row_scales[i] * column_stds[j]`, so a row with a
    uniformly poor fit is not classified as outliers. Columns with `is_exempt` keep full weight.
    """
    n_columns = residuals.n_columns
    lengths = (len(row_scales), len(column_stds), len(is_exempt))
    expected_lengths = (len(residuals.indptr) - 1, n_columns, n_columns)
    if lengths != expected_lengths:
        raise ValueError(
            f"`row_scales`, `column_stds` and `is_exempt` must have lengths {expected_lengths}; "
            f"got {lengths}"
        )
    row_bounds = partition_rows_coarsely(residuals)
    trimmed_values = np.empty(len(residuals.values))
    column_sums = np.zeros((len(row_bounds) - 1, n_columns, 3))
    thread_pool.run_kernel(
        _trim_rows,
        row_bounds,
        residuals,
        1 / column_stds,
        row_scales,
        rank,
        is_exempt,
        trimmed_values,
        column_sums,
    )
    sums_of_squares, effective_counts, capped_sums = column_sums.sum(axis=0).T
    return TrimmedResiduals(
        trimmed_values, sums_of_squares, effective_counts, 2 / _M_SCALE_CAP * capped_sums
    )


@kernel
def _trim_rows(
    counter: AtomicCounter,
    row_bounds: NDArray[np.int64],
    residuals: CSRMatrix,
    inverse_stds: Matrix,
    row_scales: Matrix,
    rank: int,
    is_exempt: Matrix,
    out: Matrix,
    column_sums: Matrix,
) -> None:
    """Write the weighted residuals to `out`.

    `column_sums[task, column]` accumulates weighted squares, weights and capped squared z-scores.
    """
    indptr, columns, values, _ = residuals
    while True:
        task = atomic_fetch_add(counter)
        if task >= len(column_sums):
            return
        task_sums = column_sums[task]
        for row in range(row_bounds[task], row_bounds[task + 1]):
            entries = range(indptr[row], indptr[row + 1])
            variance = row_scales[row] ** 2
            for entry in entries:
                z_score = abs(load_scalar(values, entry)) * load_scalar(
                    inverse_stds, load_scalar(columns, entry)
                )
                store_scalar(out, entry, z_score)
            for _ in range(3):
                capped_sum = 0.0
                for entry in entries:
                    capped_sum += min(load_scalar(out, entry) ** 2, _M_SCALE_CAP * variance)
                variance = max(2 / _M_SCALE_CAP * capped_sum / max(len(entries), 1), 1.0)
            row_scales[row] = np.sqrt(variance)
            # Outliers are not identifiable in a row with few more entries than parameters.
            scale = row_scales[row] if len(entries) > 2 * rank + 1 else np.inf
            for entry in entries:
                z_score = load_scalar(out, entry)
                residual = load_scalar(values, entry)
                offset = 3 * load_scalar(columns, entry)
                weight = 1.0
                if z_score > FULL_WEIGHT_Z_SCORE * scale and not is_exempt[offset // 3]:
                    weight = max(
                        FULL_WEIGHT_Z_SCORE
                        * (ZERO_WEIGHT_Z_SCORE * scale / z_score - 1)
                        / (ZERO_WEIGHT_Z_SCORE - FULL_WEIGHT_Z_SCORE),
                        0,
                    )
                store_scalar(out, entry, weight * residual)
                store_scalar(
                    task_sums, offset, load_scalar(task_sums, offset) + weight * residual * residual
                )
                store_scalar(task_sums, offset + 1, load_scalar(task_sums, offset + 1) + weight)
                store_scalar(
                    task_sums,
                    offset + 2,
                    load_scalar(task_sums, offset + 2) + min(z_score * z_score, _M_SCALE_CAP),
                )
