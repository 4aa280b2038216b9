"""Robust PCA with automatic rank selection (`auto-split`)."""

from dataclasses import dataclass, field

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.decomposition import DecompositionModel
from mfbench.algorithms._shared.sparse_conversion import observed_to_csr
from mfbench.algorithms.base import Algorithm, FitContext, format_convergence_warning
from mfbench.algorithms.factor_analysis._loadings import FactorLoadings
from mfbench.algorithms.factor_analysis._rank_selection import find_significant_components
from mfbench.algorithms.factor_analysis._scaling import (
    drop_extreme_outliers,
    estimate_column_scaling,
)
from mfbench.algorithms.factor_analysis._variational import FactorAnalysisSolver, compute_max_rank
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.kernels.low_rank import Matrix, compute_rms
from mfbench.kernels.measurement import SparseMeasurements, compute_residuals

__all__ = ["AutoSplit", "FactorLoadings", "RobustFactorModel", "extract_outliers"]

_OUTLIER_Z_SCORE = 4.0  # in standard deviations of the column's noise
# Relative to the column's scale. It keeps decimal rounding errors from counting as outliers.
_ROUNDING_TOLERANCE = 1e-4
_PATTERN_TEST_MIN_FRACTION = 0.02


@dataclass(frozen=True)
class RobustFactorModel(DecompositionModel):
    """A decomposition with the loadings that are needed to decompose new rows."""

    loadings: FactorLoadings = field(kw_only=True)


class AutoSplit(Algorithm):
    """Robust PCA that estimates the rank, the noise level and the column scales.

    It is factor analysis that down-weights outliers, and adds components while they exceed the
    noise level. `mfbench decompose` uses this algorithm, unless the columns are images.
    """

    tasks = ("decomposition", "completion")
    takes_matrix = True

    rank: int | None = Field(None, ge=1, le=4096)
    """Maximum rank of the low-rank component, including the column offsets."""
    epochs: int = Field(500, ge=1, le=10**6)
    """Maximum number of iterations. Reaching it produces a warning."""

    def supports_early_stopping(self) -> bool:
        return False

    def fit(self, train: ObservedMatrix, context: FitContext) -> RobustFactorModel:
        entries = SparseMeasurements(
            context.thread_pool, observed_to_csr(train, train.values.astype(np.float64, copy=False))
        )
        inliers = drop_extreme_outliers(entries)
        scaling = estimate_column_scaling(inliers)
        max_rank = self.rank or compute_max_rank(entries)
        solver = FactorAnalysisSolver(inliers, scaling, is_robust=True, max_rank=max_rank)
        solver.run_iterations(self.epochs)
        if inliers.rate < 1:
            # With missing entries, the robust fit can classify constant blocks as outliers.
            gaussian_solver = FactorAnalysisSolver(
                inliers, scaling, is_robust=False, max_rank=max_rank
            )
            gaussian_solver.run_iterations(self.epochs)
            if gaussian_solver.is_exact or gaussian_solver.mean_log_noise < solver.mean_log_noise:
                solver = gaussian_solver
        loadings, scores = solver.build_solution()
        low_rank = loadings.reconstruct_matrix(scores)
        columns = entries.csr.columns
        outliers = extract_outliers(
            compute_residuals(entries, low_rank),
            loadings.noise_stds[columns],
            scaling.scales[columns],
        )
        noise_stds = loadings.noise_stds * ~scaling.is_constant
        context.record_finding("iterations", solver.iteration_count)
        context.record_finding("rank", loadings.rank)
        context.record_finding("noise", compute_rms(noise_stds))
        context.record_finding("relative_noise", compute_rms(noise_stds / scaling.scales))
        context.record_finding("outliers", int((outliers != 0).sum()))
        if not solver.is_converged:
            context.warn(format_convergence_warning(self.epochs))
        if not self.rank and solver.rank >= max_rank > 1 and not solver.is_exact:
            context.warn(
                f"the rank reached the limit of {max_rank}, so the matrix may not be of low rank."
            )
        if _has_structured_outliers(entries, outliers):
            context.warn(
                "the outliers are correlated across rows and columns, so they may belong to the "
                "low-rank component."
            )
        return RobustFactorModel(low_rank, outliers=outliers, loadings=loadings)


def extract_outliers(
    residuals: Matrix, noise_stds: Matrix | float, scales: Matrix | float
) -> Matrix:
    """Return `residuals` with the inliers set to zero.

    `noise_stds` and `scales` describe each residual's column, and broadcast against `residuals`.
    """
    thresholds = np.maximum(_OUTLIER_Z_SCORE * noise_stds, _ROUNDING_TOLERANCE * scales)
    return np.where(np.abs(residuals) > thresholds, residuals, 0)


def _has_structured_outliers(entries: SparseMeasurements, outliers: Matrix) -> bool:
    """Return whether the centred signs of `outliers` have a significant low-rank component."""
    if np.count_nonzero(outliers) < _PATTERN_TEST_MIN_FRACTION * len(outliers):
        return False
    signs = np.sign(outliers)
    columns = entries.csr.columns
    signs -= (np.bincount(columns, signs) / np.bincount(columns).clip(1))[columns]
    svd = find_significant_components(
        entries, signs, max_rank=1, dof_fraction=0.5, rng=np.random.default_rng(0)
    )
    return bool(len(svd.values))
