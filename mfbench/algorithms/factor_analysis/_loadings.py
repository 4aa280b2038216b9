"""The column parameters of a factor model, and the estimation of scores for new rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mfbench.algorithms.factor_analysis._trimming import trim_residuals
from mfbench.kernels.factors import Factors, make_zero_mean_prior
from mfbench.kernels.low_rank import SVD, LowRank, Matrix
from mfbench.kernels.measurement import pad_columns
from mfbench.kernels.products import dense_matmul, sampled_matmul, transposed_matmul
from mfbench.kernels.ridge import run_ridge_sweep
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool

_ROBUST_ITERATIONS = 60


@dataclass(frozen=True)
class FactorLoadings:
    """The model row = offsets + vectors @ z + noise, with independent normal scores z and noise."""

    offsets: Matrix
    vectors: Matrix
    noise_stds: Matrix
    """Standard deviation of each column's noise."""
    has_offsets: bool = True
    """If false, `offsets` lies in the span of `vectors` and does not count towards the rank."""
    posterior_variance: float = 0.0
    """Posterior variance of an entry of `vectors`, divided by its column's noise variance."""
    is_robust: bool = False

    @staticmethod
    def from_svd(svd: SVD, noise_stds: Matrix) -> "FactorLoadings":
        """Build the loadings from the SVD of another solver's low-rank estimate."""
        vectors = svd.right * svd.values / np.sqrt(len(svd.left))
        min_noise_std = 1e-7 * (np.abs(vectors).max(initial=0) or 1)
        offsets = np.zeros(len(vectors))
        return FactorLoadings(offsets, vectors, noise_stds.clip(min_noise_std), has_offsets=False)

    @property
    def rank(self) -> int:
        return int(self.vectors.shape[1]) + self.has_offsets

    def rescale_columns(self, scales: Matrix) -> Self:
        """Return the model of the matrix whose columns are multiplied by `scales`."""
        return replace(
            self,
            offsets=self.offsets * scales,
            vectors=self.vectors * scales[:, None],
            noise_stds=self.noise_stds * scales,
        )

    def reconstruct_matrix(self, scores: Matrix) -> LowRank:
        """Return the low-rank matrix for `scores`, with `rank` columns in each factor."""
        if self.has_offsets:
            return LowRank(np.c_[scores, np.ones(len(scores))], np.c_[self.vectors, self.offsets])
        whitened_vectors = self.vectors / self.noise_stds[:, None]
        offset_scores = np.linalg.lstsq(whitened_vectors, self.offsets / self.noise_stds)[0]
        return LowRank(scores + offset_scores, self.vectors)

    def estimate_scores(self, thread_pool: ThreadPool, rows: CSRMatrix) -> Matrix:
        """Return the maximum a posteriori scores z of each row, independently of other rows."""
        # The first inexact fits can identify outliers only if no column's noise is near zero.
        min_relative_noise = 1e-4 if self.is_robust else 0.0
        noise_stds = self.noise_stds.clip(min_relative_noise * np.linalg.norm(self.vectors, axis=1))
        whitened_values = (rows.values - self.offsets[rows.columns]) / noise_stds[rows.columns]
        vectors = self.vectors / noise_stds[:, None]
        n_columns, rank = vectors.shape
        entry_counts = np.diff(rows.indptr)
        scores = np.zeros((len(entry_counts), rank))
        penalties = 1 + self.posterior_variance * entry_counts
        if not self.is_robust:
            targets = rows._replace(values=whitened_values)
            return solve_sparse_ridge(thread_pool, targets, scores, vectors, penalties, exact=True)[
                0
            ]
        row_scales = np.full(len(entry_counts), np.linalg.norm(vectors) + 1)
        column_stds = np.ones(n_columns)
        is_exempt = np.zeros(n_columns, np.bool_)
        for _ in range(_ROBUST_ITERATIONS):
            fitted_values = sampled_matmul(
                thread_pool, rows, pad_columns(scores), pad_columns(vectors)
            )
            trimmed = trim_residuals(
                thread_pool,
                rows._replace(values=whitened_values - fitted_values),
                column_stds,
                row_scales,
                rank,
                is_exempt,
            )
            targets = rows._replace(values=fitted_values + trimmed.residuals)
            scores, _ = solve_sparse_ridge(
                thread_pool, targets, scores, vectors, penalties, exact=True
            )
        return scores

    def estimate_dense_scores(self, thread_pool: ThreadPool, rows: Matrix) -> Matrix:
        """Return the maximum a posteriori scores z of fully observed `rows`."""
        whitened_rows = (rows - self.offsets) / self.noise_stds
        whitened_vectors = self.vectors / self.noise_stds[:, None]
        penalty = 1 + self.posterior_variance * len(self.noise_stds)
        return solve_dense_ridge(thread_pool, whitened_rows, whitened_vectors, penalty)

    def compute_variances(self, scores: Matrix, entry_counts: Matrix) -> LowRank:
        """Return each entry's predictive variance in factored form.

        `entry_counts` is the number of observed entries in each row of `scores`.
        """
        squared_loadings = np.square(self.vectors / self.noise_stds[:, None])
        entry_precisions = squared_loadings.mean(axis=0) + self.posterior_variance
        score_variances = 1 / (1 + entry_counts[:, None] * entry_precisions)
        left = np.c_[score_variances, 1 + self.posterior_variance * np.square(scores).sum(axis=1)]
        right = np.c_[squared_loadings, np.ones(len(squared_loadings))]
        return LowRank(left, right * np.square(self.noise_stds)[:, None])


def solve_sparse_ridge(
    thread_pool: ThreadPool,
    targets: CSRMatrix,
    initial_coefficients: Matrix,
    design: Matrix,
    penalties: Matrix,
    exact: bool = False,
    intercept_terms: tuple[Matrix, Matrix] | None = None,
) -> tuple[Matrix, Matrix]:
    """Fit a ridge regression to each row of `targets`, and return coefficients and intercepts.

    `design` has one row for each column of `targets`. `intercept_terms` holds each row's initial
    intercept and its penalty; without it, the intercepts are zero.
    """
    n_rows, rank = initial_coefficients.shape
    intercepts, intercept_penalties = intercept_terms or (np.zeros(n_rows), np.full(n_rows, np.inf))
    padding_width = 0 if rank else 1  # the kernel needs at least one column
    factors = Factors(
        pad_columns(np.c_[initial_coefficients, np.zeros((n_rows, padding_width))]).copy(),
        intercepts.copy(),
    )
    fixed_factors = Factors(
        pad_columns(np.c_[design, np.zeros((len(design), padding_width))]), np.zeros(len(design))
    )
    prior = make_zero_mean_prior(factors, penalties, intercept_penalties)
    run_ridge_sweep(thread_pool, targets, factors, fixed_factors, prior, exact)
    return factors.vectors[:, :rank], factors.biases


def solve_dense_ridge(
    thread_pool: ThreadPool, targets: Matrix, design: Matrix, penalty: float
) -> Matrix:
    """Return the ridge coefficients of fully observed rows, which share one normal matrix."""
    normal_matrix = transposed_matmul(thread_pool, design, design) + penalty * np.eye(
        design.shape[1]
    )
    scales = np.diag(normal_matrix) ** -0.5
    inverse = np.linalg.pinv(normal_matrix * np.outer(scales, scales), hermitian=True)
    return dense_matmul(thread_pool, targets, design @ (inverse * np.outer(scales, scales)))
