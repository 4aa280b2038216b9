"""A multivariate Student's t model of a matrix's rows with a full covariance, fitted by EM.

It is the full-rank limit of factor analysis. Under the t distribution, an outlying row gets a lower
weight, and its missing entries get larger standard errors (Little 1988).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mfbench.algorithms.factor_analysis._loadings import FactorLoadings
from mfbench.algorithms.factor_analysis._scaling import ColumnScaling
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.low_rank import Matrix
from mfbench.kernels.products import add_scaled, dense_matmul, transposed_matmul
from mfbench.kernels.simd import load_scalar, store_scalar
from mfbench.kernels.threads import AtomicCounter, ThreadPool, atomic_fetch_add

_DEGREES_OF_FREEDOM = 12  # of the t distribution
# A rare value in a nearly constant column can give its row a weight of almost zero.
MIN_VARIANCE_WEIGHT = 0.05
_TASK_COUNT = 8


class ConditionalMoments(NamedTuple):
    """The E-step result: moments of the missing entries, conditional on the observed entries."""

    imputed: Matrix
    variances: Matrix
    """Conditional variance of each missing entry. It is zero at observed entries."""
    row_weights: Matrix
    missing_covariance_sum: Matrix
    """Conditional covariance of the missing entries, summed over the rows."""


@dataclass(frozen=True)
class CovarianceEstimate:
    """The mean and covariance of the rows of a matrix with standardized columns."""

    mean: Matrix
    matrix: Matrix
    n_rows: int

    @staticmethod
    def from_incomplete_matrix(data: Matrix) -> "CovarianceEstimate":
        """Estimate the covariance from pairwise complete observations. NaN marks missing ones."""
        observed_mask = (~np.isnan(data)).astype(np.float64)
        zero_filled = np.nan_to_num(data)
        eigenvalues, eigenvectors = np.linalg.eigh(
            zero_filled.T @ zero_filled / (observed_mask.T @ observed_mask + 1)
        )
        matrix = eigenvectors * eigenvalues.clip(max(-eigenvalues[0], 0.02)) @ eigenvectors.T
        return CovarianceEstimate(np.zeros(len(matrix)), matrix, len(data))

    def compute_conditional_moments(
        self, thread_pool: ThreadPool, data: Matrix
    ) -> ConditionalMoments:
        """Run the E-step: condition each row's NaN entries on its observed entries."""
        is_missing = np.isnan(data)
        precision = np.linalg.inv(self.matrix)
        centred_rows = np.where(is_missing, 0, data - self.mean)
        precision_products = dense_matmul(thread_pool, centred_rows, precision)
        variances = np.zeros_like(centred_rows)
        squared_distances = np.einsum("rc,rc->r", centred_rows, precision_products)
        covariance_sums = np.zeros((_TASK_COUNT, *precision.shape))
        thread_pool.run_kernel(
            _condition_rows,
            is_missing,
            precision,
            precision_products,
            centred_rows,
            variances,
            squared_distances,
            covariance_sums,
        )
        row_weights = self.compute_row_weights((~is_missing).sum(axis=1), squared_distances)
        lower_triangle = covariance_sums.sum(axis=0)
        return ConditionalMoments(
            centred_rows + self.mean,
            variances / row_weights.clip(MIN_VARIANCE_WEIGHT)[:, None],
            row_weights,
            lower_triangle + np.tril(lower_triangle, -1).T,
        )

    @staticmethod
    def compute_row_weights(observed_counts: Matrix, squared_distances: Matrix) -> Matrix:
        """Return the expected precision multiplier of rows at these Mahalanobis distances."""
        denominators = _DEGREES_OF_FREEDOM + squared_distances.clip(0)
        return np.asarray((_DEGREES_OF_FREEDOM + observed_counts) / denominators)

    def update_parameters(
        self, thread_pool: ThreadPool, moments: ConditionalMoments
    ) -> "CovarianceEstimate":
        """Run the M-step, and return the new estimate."""
        total_weight = moments.row_weights.sum()
        mean = moments.row_weights @ moments.imputed / total_weight
        weighted_rows = (moments.imputed - mean) * np.sqrt(moments.row_weights)[:, None]
        matrix = transposed_matmul(thread_pool, weighted_rows, weighted_rows)
        matrix = (matrix + moments.missing_covariance_sum) / total_weight
        return CovarianceEstimate(mean, matrix, len(weighted_rows))

    def shrink_to_diagonal(self, shrinkage: float) -> "CovarianceEstimate":
        """Return the estimate with its off-diagonal entries multiplied by 1 - `shrinkage`."""
        return self._replace_off_diagonal((1 - shrinkage) * self.matrix)

    def to_factor_approximation(self) -> "CovarianceEstimate":
        """Return the estimate with the off-diagonal entries that its factor model implies."""
        loadings = self._factor_loadings
        return self._replace_off_diagonal(loadings @ loadings.T)

    def _replace_off_diagonal(self, matrix: Matrix) -> "CovarianceEstimate":
        np.fill_diagonal(matrix, np.diag(self.matrix).clip(1e-6) + 1e-10)
        return replace(self, matrix=matrix)

    @property
    def rank(self) -> int:
        """The number of factors above the noise floor, capped at half the column count."""
        return int(self._factor_loadings.shape[1])

    def to_loadings(self, scaling: ColumnScaling) -> FactorLoadings:
        """Return the low-rank component and the residual noise, in the original column scales."""
        loadings = self._factor_loadings
        noise_stds = np.sqrt((np.diag(self.matrix) - np.square(loadings).sum(axis=1)).clip(1e-12))
        offsets = self.mean + scaling.centres / scaling.scales
        return FactorLoadings(offsets, loadings, noise_stds).rescale_columns(scaling.scales)

    @cached_property
    def _factor_loadings(self) -> Matrix:
        """The scaled eigenvectors above the noise floor, after whitening each column's noise."""
        n_columns = len(self.matrix)
        variances = np.diag(self.matrix).clip(1e-6)
        noise_variances = 1 / np.diag(
            np.linalg.inv(self.matrix + np.diag(1e-9 * variances + 1e-10))
        )
        min_noise_variances = 1e-2 * np.median(noise_variances / variances) * variances
        noise_stds = np.sqrt(np.maximum(noise_variances, min_noise_variances))
        eigenvalues, eigenvectors = np.linalg.eigh(self.matrix / np.outer(noise_stds, noise_stds))
        noise_floors = np.cumsum(eigenvalues) / np.arange(1, n_columns + 1)
        is_noise = eigenvalues <= 1.1 * (1 + math.sqrt(n_columns / self.n_rows)) ** 2 * noise_floors
        if is_noise.any():
            max_noise_index = max(np.flatnonzero(is_noise)[-1], (n_columns - 1) // 2)
        else:
            max_noise_index = n_columns - 1
        signal_stds = np.sqrt((eigenvalues - noise_floors[max_noise_index]).clip(0))
        loadings = noise_stds[:, None] * eigenvectors * signal_stds
        return np.asarray(loadings[:, :max_noise_index:-1])


@kernel
def _condition_rows(
    counter: AtomicCounter,
    is_missing: Matrix,
    precision: Matrix,
    precision_products: Matrix,
    rows: Matrix,
    variances: Matrix,
    squared_distances: Matrix,
    covariance_sums: Matrix,
) -> None:
    """Impute the centred `rows` in place, and update the three arrays that follow it.

    The conditional covariance of a row's missing entries is the inverse of their block of
    `precision`. `precision_products` is `rows @ precision`, where missing entries count as zero.
    """
    n_columns = len(precision)
    block = np.zeros(n_columns * (n_columns + LANES))
    pivot_column = np.zeros(n_columns + LANES)
    missing_columns = np.zeros(n_columns, np.int64)
    while True:
        task = atomic_fetch_add(counter)
        if task >= len(covariance_sums):
            return
        task_sum = covariance_sums[task]
        for row in range(task, len(rows), len(covariance_sums)):
            missing_count = 0
            for column in range(n_columns):
                store_scalar(missing_columns, missing_count, column)
                missing_count += load_scalar(is_missing, row * n_columns + column)
            width = (missing_count + LANES - 1) // LANES * LANES
            block[: missing_count * width] = 0
            for i in range(missing_count):
                for j in range(i + 1):
                    offset = load_scalar(missing_columns, i) * n_columns + load_scalar(
                        missing_columns, j
                    )
                    store_scalar(block, i * width + j, load_scalar(precision, offset))
            _invert_block(block, pivot_column, missing_count, width)
            row_offset = row * n_columns
            for i in range(missing_count):
                column_i = load_scalar(missing_columns, i)
                offset_i = row_offset + column_i
                for j in range(i + 1):
                    column_j = load_scalar(missing_columns, j)
                    offset_j = row_offset + column_j
                    covariance = -load_scalar(block, i * width + j)
                    offset = column_i * n_columns + column_j
                    store_scalar(task_sum, offset, load_scalar(task_sum, offset) + covariance)
                    store_scalar(
                        rows,
                        offset_i,
                        load_scalar(rows, offset_i)
                        - covariance * load_scalar(precision_products, offset_j),
                    )
                    if j < i:
                        store_scalar(
                            rows,
                            offset_j,
                            load_scalar(rows, offset_j)
                            - covariance * load_scalar(precision_products, offset_i),
                        )
                store_scalar(variances, offset_i, -load_scalar(block, i * width + i))
            for i in range(missing_count):
                offset = row_offset + load_scalar(missing_columns, i)
                squared_distances[row] += load_scalar(rows, offset) * load_scalar(
                    precision_products, offset
                )


@inline_kernel
def _invert_block(block: Matrix, pivot_column: Matrix, size: int, width: int) -> None:
    """Replace the lower triangle of `block` by that of its negated inverse (sweep operator).

    `block` has `size` rows with a stride of `width`. `pivot_column` is a scratch buffer.
    """
    for k in range(size):
        for i in range(width):
            value = load_scalar(block, max(i, k) * width + min(i, k)) if i < size else 0.0
            store_scalar(pivot_column, i, value)
        pivot_inverse = 1 / load_scalar(pivot_column, k)
        for i in range(size):
            multiplier = -pivot_inverse * load_scalar(pivot_column, i)
            add_scaled(block, i * width, multiplier, pivot_column, 0, i + LANES)
        for i in range(size):
            store_scalar(
                block, max(i, k) * width + min(i, k), pivot_inverse * load_scalar(pivot_column, i)
            )
        store_scalar(block, k * width + k, -pivot_inverse)
