"""Factor analysis with automatic rank selection and a noise variance for each column.

The method is variational Bayes with automatic relevance determination (Bishop 1999; Ilin and Raiko
2010). Each posterior covariance is replaced by the mean of its diagonal, so that an iteration is
two ridge sweeps.
"""

import math

import numpy as np

from mfbench.algorithms.factor_analysis._loadings import (
    FactorLoadings,
    solve_dense_ridge,
    solve_sparse_ridge,
)
from mfbench.algorithms.factor_analysis._rank_selection import (
    find_dominant_components,
    find_significant_components,
)
from mfbench.algorithms.factor_analysis._scaling import ColumnScaling
from mfbench.algorithms.factor_analysis._trimming import trim_residuals
from mfbench.kernels.low_rank import LowRank, Matrix
from mfbench.kernels.measurement import SparseMeasurements
from mfbench.kernels.products import dense_matmul, transposed_matmul

MIN_NOISE_STD = 1e-8  # relative to a column's standard deviation

# Both tolerances bound one iteration's change in the mean log noise variance.
_RANK_GROWTH_TOLERANCE = 0.02
_CONVERGENCE_TOLERANCE = 5e-4
_MAX_RANK = 512
_DENSE_INIT_MIN_DENSITY = 0.97
_MIN_POOLING_WEIGHT = 4  # pseudo-observations of the pooled noise variance
_SMALL_SAMPLE_SIZE = 40  # entries in a column
_MAX_STALLED_ITERATIONS = 15  # the outlier thresholds can enter a limit cycle
_THRESHOLD_WARMUP_ITERATIONS = 8


def compute_max_rank(entries: SparseMeasurements) -> int:
    """Return the largest rank that is identifiable from the shape and the entry count."""
    max_rank_by_count = len(entries.values) // sum(entries.shape) + 1
    return max(min(min(entries.shape) // 2, max_rank_by_count, _MAX_RANK), 1)


class FactorAnalysisSolver:
    """Fits entry = offset + scores . loadings + noise to the standardized columns.

    The model has at most `max_rank` factors. With `is_robust`, outliers are down-weighted.
    """

    def __init__(
        self,
        entries: SparseMeasurements,
        scaling: ColumnScaling,
        is_robust: bool,
        max_rank: int,
    ) -> None:
        n_rows, n_columns = entries.shape
        columns = entries.csr.columns
        self._entries = entries
        self._scaling = scaling
        self._is_robust = is_robust
        self._max_rank = max_rank
        self._thread_pool = entries.thread_pool
        self._column_indices = columns
        self._values = (entries.values - scaling.centres[columns]) / scaling.scales[columns]
        self._rng = np.random.default_rng(0)
        self._squared_scales = np.square(scaling.scales)
        self._row_entry_counts = np.diff(entries.csr.indptr)
        self._column_entry_counts = np.diff(entries.csc.indptr)
        self.scores: Matrix = np.zeros((n_rows, 0))
        self._loadings: Matrix = np.zeros((n_columns, 0))
        self._offsets = np.zeros(n_columns)
        self._noise_variances = np.ones(n_columns)
        self._robust_stds = np.ones(n_columns)
        self._row_scales = np.ones(n_rows)
        self._prior_variances = np.zeros(0)
        self._posterior_variance = 0.0
        self.mean_log_noise = 0.0
        """Mean logarithm of the columns' noise variances."""
        self.iteration_count = 0
        self.is_converged = False

    @property
    def rank(self) -> int:
        return int(self.scores.shape[1])

    @property
    def is_exact(self) -> bool:
        """Whether every column's noise is at the lower bound."""
        return bool(self._noise_variances.max() <= 4 * MIN_NOISE_STD**2)

    def run_iterations(self, max_iterations: int) -> "FactorAnalysisSolver":
        """Fit the model, and return `self`.

        Whenever the fit has roughly converged, the significant components of its residuals are
        added to it.
        """
        if self._entries.rate > _DENSE_INIT_MIN_DENSITY and not self.rank:
            self._initialize_from_dense_svd()
        self._residuals = self._compute_residuals()
        if self._is_robust:
            # The outlier thresholds must converge before the first parameter update.
            for _ in range(_THRESHOLD_WARMUP_ITERATIONS):
                self._update_noise()
        self._update_residuals()
        previous_rank = -1
        while self._iterate_to_tolerance(_RANK_GROWTH_TOLERANCE, max_iterations):
            if self.rank <= previous_rank or self.is_exact:
                break
            previous_rank = self.rank
            if not self._increase_rank():
                break
        self.is_converged = self._iterate_to_tolerance(_CONVERGENCE_TOLERANCE, max_iterations)
        return self

    def create_warm_start(self, entries: SparseMeasurements) -> "FactorAnalysisSolver":
        """Return a solver initialized from this one, for more `entries` of the same matrix."""
        solver = FactorAnalysisSolver(entries, self._scaling, self._is_robust, self._max_rank)
        solver.scores = self.scores
        solver._loadings = self._loadings
        solver._offsets = self._offsets
        solver._noise_variances = self._noise_variances
        solver._robust_stds = self._robust_stds
        solver._prior_variances = self._prior_variances
        solver._posterior_variance = self._posterior_variance
        solver._row_scales = self._row_scales.copy()
        return solver

    def build_solution(self) -> tuple[FactorLoadings, Matrix]:
        """Return the loadings in the original column scales, and each row's scores.

        The offsets are absorbed into the span of the loadings if they are within the noise level
        of that span, or if they would exceed `max_rank`.
        """
        scaling = self._scaling
        n_rows, n_columns = self._entries.shape
        noise_stds = np.sqrt(self._noise_variances)
        scores = self.scores
        loadings = self._loadings
        offsets = self._offsets + scaling.centres / scaling.scales
        min_entry_count = min(self.rank + 3, self._column_entry_counts.max())
        weights = (self._column_entry_counts >= min_entry_count) / noise_stds
        augmented = LowRank(
            np.c_[scores, np.ones(n_rows)], np.c_[loadings, offsets] * weights[:, None]
        )
        svd = augmented.svd()
        rank = min(self.rank, len(svd.values))
        has_offsets = (
            len(svd.values) > rank
            and svd.values[rank] > self._compute_noise_threshold(weights)
            and rank < self._max_rank
        )
        if not self.rank and not self._is_robust and offsets.any():
            has_offsets = True  # missing entries get at least the column means
        if not has_offsets and rank:
            left = svd.truncate(rank).left * math.sqrt(n_rows)
            initial_loadings = np.c_[loadings, offsets] @ (augmented.left.T @ left) / n_rows
            prior_variances = np.square(svd.values[:rank]) / (n_rows * n_columns)
            targets = self._targets + (scaling.centres / scaling.scales)[self._column_indices]
            loadings, _ = self._regress_columns(
                targets, left, initial_loadings, prior_variances, None
            )
            eigenvalues, eigenvectors = np.linalg.eigh(np.atleast_2d(np.cov(left.T, bias=True)))
            score_stds = np.sqrt(eigenvalues.clip(1e-24))
            offsets = loadings @ left.mean(axis=0)
            scores = (left - left.mean(axis=0)) @ eigenvectors / score_stds
            loadings = loadings @ eigenvectors * score_stds
        elif not has_offsets:
            offsets = np.zeros(n_columns)
        model = FactorLoadings(
            offsets,
            loadings,
            noise_stds,
            bool(has_offsets),
            self._posterior_variance,
            self._is_robust,
        )
        return model.rescale_columns(scaling.scales), scores

    def _compute_noise_threshold(self, column_weights: Matrix) -> float:
        """Return the largest singular value attributable to noise or rounding after whitening."""
        n_rows, n_columns = self._entries.shape
        effective_density = self._entries.rate * self._compute_residual_dof_fraction()
        noise_bound = (
            1.2 * (math.sqrt(n_rows) + math.sqrt(n_columns)) / math.sqrt(effective_density)
        )
        loadings_norm = float(np.linalg.norm(self._loadings * column_weights[:, None]))
        return max(noise_bound, 1e-6 * loadings_norm * math.sqrt(n_rows))

    def _initialize_from_dense_svd(self) -> None:
        dense = np.zeros(self._entries.shape)
        dense[self._entries.get_row_indices(), self._column_indices] = self._values
        components = find_dominant_components(self._thread_pool, dense)
        if components is not None:
            self._add_components(components)

    def _iterate_to_tolerance(self, tolerance: float, max_iterations: int) -> bool:
        """Iterate, and return whether the fit converged within `max_iterations` in total."""
        required_stable_count = 2 if self._is_robust else 1
        stable_count = 0
        stalled_count = 0
        min_log_noise = math.inf
        while self.iteration_count < max_iterations:
            previous_log_noise = self.mean_log_noise
            self.iteration_count += 1
            self._update_scores()
            self._update_loadings()
            self._update_residuals()
            if abs(previous_log_noise - self.mean_log_noise) < tolerance:
                stable_count += 1
            else:
                stable_count = 0
            if self.mean_log_noise < min_log_noise:
                min_log_noise = self.mean_log_noise
                stalled_count = 0
            else:
                stalled_count += 1
            if (
                stable_count >= required_stable_count
                or stalled_count > _MAX_STALLED_ITERATIONS
                or self.is_exact
            ):
                return True
        return False

    def _compute_residuals(self) -> Matrix:
        """Update `_fitted_values`, and return the residuals at the observed entries."""
        left = np.c_[self.scores, np.ones(len(self.scores))]
        right = np.c_[self._loadings, self._offsets]
        if self._entries.rate == 1:
            self._fitted_values: Matrix = dense_matmul(self._thread_pool, left, right.T).ravel()
        else:
            self._fitted_values = self._entries.measure(LowRank(left, right))
        return np.asarray(self._values - self._fitted_values)

    def _update_residuals(self) -> None:
        self._residuals = self._compute_residuals()
        self._trimmed_residuals = self._update_noise()
        self._targets = self._fitted_values + self._trimmed_residuals

    def _update_noise(self) -> Matrix:
        """Update the noise variances, and return the residuals with outliers down-weighted."""
        residuals = self._residuals
        entry_counts = self._column_entry_counts
        dof_fractions = (1 - self._compute_leverages()).clip(0.05)
        if self._is_robust:
            rows = self._entries.csr._replace(values=residuals)
            # Outliers are not identifiable in a column with few more entries than parameters.
            is_exempt = entry_counts <= 2 * self.rank + 2
            residuals, sums_of_squares, effective_counts, multipliers = trim_residuals(
                self._thread_pool, rows, self._robust_stds, self._row_scales, self.rank, is_exempt
            )
            robust_variances = (
                np.square(self._robust_stds)
                * multipliers
                / np.maximum(entry_counts, 1)
                / dof_fractions
            )
            pooled_variances = self._pool_variances(
                robust_variances, entry_counts * dof_fractions / 3
            )
            # The lower bound keeps a column with a uniformly poor fit from becoming all outliers.
            self._robust_stds = np.sqrt(
                np.maximum(pooled_variances, robust_variances * dof_fractions / 2)
            )
        else:
            sums_of_squares = np.bincount(
                self._column_indices, residuals * residuals, len(entry_counts)
            )
            effective_counts = entry_counts
        dof = effective_counts * dof_fractions
        self._noise_variances = self._pool_variances(sums_of_squares / np.maximum(dof, 1e-3), dof)
        if self._is_robust:
            self._noise_variances = np.minimum(
                self._noise_variances, 4 * np.square(self._robust_stds)
            )
        self.mean_log_noise = float(np.log(self._noise_variances).mean())
        return residuals

    def _compute_residual_dof_fraction(self) -> float:
        return float(np.mean(1 - self._compute_leverages()).clip(0.05))

    def _compute_leverages(self) -> Matrix:
        """Return the fraction of each column's noise variance that the fit absorbs."""
        score_variances = self._compute_score_variances(weighted=True)
        score_leverages = np.square(self._loadings) @ score_variances / self._noise_variances
        entry_counts = self._column_entry_counts
        penalties = (1 + entry_counts[:, None] * self._compute_shrinkage()) / self._prior_variances
        loading_leverages = (1 / (entry_counts[:, None] + penalties)).sum(axis=1)
        offset_leverages = 1 / (entry_counts + self._scaling.prior_weights + 1e-9)
        column_leverages = loading_leverages + offset_leverages
        return np.asarray(
            1 - (1 - score_leverages.clip(max=1)) * (1 - column_leverages.clip(max=1))
        )

    def _compute_score_variances(self, weighted: bool) -> Matrix:
        """Return each score's mean posterior variance: over entries if `weighted`, else rows."""
        entry_counts, row_counts = np.unique(self._row_entry_counts, return_counts=True)
        weights = row_counts * entry_counts if weighted else row_counts
        variances = 1 / (1 + np.outer(entry_counts, self._prior_variances))
        return np.asarray(weights @ variances / weights.sum())

    def _compute_shrinkage(self) -> float:
        """Return the ridge penalty for each entry that the uncertainty of the scores induces."""
        score_variances = self._compute_score_variances(weighted=True)
        return float(score_variances @ self._prior_variances / max(self.rank, 1))

    def _update_scores(self) -> None:
        """Update the scores, then rotate to white scores and orthogonal loadings."""
        if not self.rank:
            return
        thread_pool = self._thread_pool
        n_rows = len(self.scores)
        noise_stds = np.sqrt(self._noise_variances)
        design = self._loadings / noise_stds[:, None]
        penalties = 1 + self._posterior_variance * self._row_entry_counts
        if self._entries.rate == 1:
            targets = (self._targets.reshape(n_rows, -1) - self._offsets) / noise_stds
            scores = solve_dense_ridge(thread_pool, targets, design, penalties[0])
        else:
            columns = self._column_indices
            targets = (self._targets - self._offsets[columns]) / noise_stds[columns]
            rows = self._entries.csr._replace(values=targets)
            scores, _ = solve_sparse_ridge(thread_pool, rows, self.scores, design, penalties)
        mean_scores = scores.mean(axis=0)
        self._offsets = self._offsets + self._loadings @ mean_scores
        scores = scores - mean_scores
        covariance = transposed_matmul(thread_pool, scores, scores) / n_rows
        covariance += np.diag(self._compute_score_variances(weighted=False))
        self._rotate_and_prune_components(scores, covariance)

    def _rotate_and_prune_components(self, scores: Matrix, covariance: Matrix) -> None:
        """Whiten `scores` by their `covariance`, and drop the components below the noise level."""
        n_rows, n_columns = self._entries.shape
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        score_stds = np.sqrt(eigenvalues.clip(1e-24))
        loadings = self._loadings @ (eigenvectors * score_stds)
        triangular_factor = np.linalg.qr(loadings / np.sqrt(self._noise_variances)[:, None], "r")
        _, singular_values, rotation = np.linalg.svd(triangular_factor)
        scores = dense_matmul(self._thread_pool, scores, eigenvectors / score_stds @ rotation.T)
        squared_norms = np.square(singular_values) * np.einsum("rk,rk->k", scores, scores)
        is_retained = squared_norms * self._entries.rate > 0.5 * math.sqrt(n_rows * n_columns)
        is_retained &= singular_values > 1e-7 * singular_values[0]
        if self._is_robust:
            # A weak component that is concentrated in one row is fitting that row's outliers.
            squared_scores = np.square(scores)
            is_concentrated = squared_scores.max(axis=0) > max(
                0.5, 8 / n_rows
            ) * squared_scores.sum(axis=0)
            is_retained &= ~is_concentrated | (singular_values > 0.7 * singular_values[0])
        self.scores = scores[:, is_retained]
        self._loadings = (loadings @ rotation.T)[:, is_retained]
        self._prior_variances = (
            np.square(singular_values[is_retained]) / n_columns + self._posterior_variance
        )

    def _update_loadings(self) -> None:
        offset_penalties = self._scaling.prior_weights * self._noise_variances.clip(max=1)
        intercept_terms = (self._offsets, offset_penalties)
        self._loadings, self._offsets = self._regress_columns(
            self._targets, self.scores, self._loadings, self._prior_variances, intercept_terms
        )
        if self.rank:
            entry_counts = self._column_entry_counts
            variances = (1 / (entry_counts[:, None] + 1 / self._prior_variances)).mean(axis=1)
            self._posterior_variance = float(np.average(variances, weights=entry_counts))

    def _regress_columns(
        self,
        targets: Matrix,
        scores: Matrix,
        initial_loadings: Matrix,
        prior_variances: Matrix,
        intercept_terms: tuple[Matrix, Matrix] | None,
    ) -> tuple[Matrix, Matrix]:
        """Regress each column of `targets` on `scores`, and return the loadings and intercepts.

        Each factor is scaled by its prior standard deviation, so that one penalty applies to all.
        """
        prior_stds = np.sqrt(prior_variances)
        penalties = 1 + self._column_entry_counts * self._compute_shrinkage()
        if self._entries.rate == 1:
            columns = targets.reshape(len(scores), -1).T
            coefficients = solve_dense_ridge(
                self._thread_pool, columns, scores * prior_stds, penalties[0]
            )
            intercept_penalties = intercept_terms[1] if intercept_terms else 0
            intercepts = columns.sum(axis=1) / (len(scores) + intercept_penalties)
        else:
            coefficients, intercepts = solve_sparse_ridge(
                self._thread_pool,
                self._entries.make_transpose(targets),
                initial_loadings / prior_stds,
                scores * prior_stds,
                penalties,
                intercept_terms=intercept_terms,
            )
        return coefficients * prior_stds, intercepts

    def _increase_rank(self) -> bool:
        """Add the significant components of the residuals, and return whether there were any."""
        noise_stds = np.sqrt(self._noise_variances)
        max_new_components = min(self._max_rank - self.rank, max(self.rank, 8))
        if max_new_components < 1:
            return False
        whitened_residuals = self._trimmed_residuals / noise_stds[self._column_indices]
        svd = find_significant_components(
            self._entries,
            whitened_residuals,
            max_new_components,
            self._compute_residual_dof_fraction(),
            self._rng,
        )
        singular_values = svd.values / self._entries.rate * 0.7
        self._add_components(LowRank(svd.left, svd.right * noise_stds[:, None] * singular_values))
        return bool(len(singular_values))

    def _add_components(self, components: LowRank) -> None:
        """Append `components`, whose left factor is orthonormal, up to `max_rank`."""
        score_scale = math.sqrt(len(components.left))
        capacity = self._max_rank - self.rank
        self.scores = np.c_[self.scores, components.left[:, :capacity] * score_scale]
        self._loadings = np.c_[self._loadings, components.right[:, :capacity] / score_scale]
        self._prior_variances = (
            np.square(self._loadings).T @ (1 / self._noise_variances) / len(self._noise_variances)
            + 1e-12
        )

    def _pool_variances(self, variances: Matrix, dof: Matrix) -> Matrix:
        """Shrink the column `variances`, with `dof` degrees of freedom, towards their median.

        If the columns have few entries, the shrinkage increases with the similarity of their noise,
        on the standardized or the original scale, whichever is more homogeneous.
        """
        is_reliable = dof >= np.median(dof)
        prior_weight = _MIN_POOLING_WEIGHT
        prior_variance = np.median(variances[is_reliable])
        if np.median(self._column_entry_counts) < _SMALL_SAMPLE_SIZE and prior_variance > 0:
            clipped_variances = variances.clip(1e-9 * prior_variance)
            standardized_logs = np.log(clipped_variances)[is_reliable]
            original_logs = np.log(clipped_variances * self._squared_scales)[is_reliable]
            standardized_std = _estimate_robust_std(standardized_logs)
            original_std = _estimate_robust_std(original_logs)
            if original_std < standardized_std:
                prior_variance = np.exp(np.median(original_logs)) / self._squared_scales
            excess_variance = min(standardized_std, original_std) ** 2 - 2 / max(np.median(dof), 1)
            prior_weight = np.clip(
                2 / max(excess_variance, 1e-3), _MIN_POOLING_WEIGHT, _SMALL_SAMPLE_SIZE
            )
        pooled_variances = (dof * variances + prior_weight * prior_variance) / (dof + prior_weight)
        return np.asarray(pooled_variances.clip(MIN_NOISE_STD**2))


def _estimate_robust_std(values: Matrix) -> float:
    """Estimate the standard deviation from the median absolute deviation."""
    return float(1.5 * np.median(np.abs(values - np.median(values))))
