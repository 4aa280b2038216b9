"""Sampling of the per-user cutpoints of the ordered probit likelihood."""

import math

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms.base import FitContext
from mfbench.algorithms.bayesian._priors import compute_scatter_and_mean, draw_mean, draw_precision
from mfbench.algorithms.bayesian._probit import (
    CutpointProposals,
    build_normal_cdf_table,
    draw_latent_values,
)
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.low_rank import Matrix
from mfbench.kernels.random import draw_seeds
from mfbench.kernels.sparse import CSRMatrix, partition_rows

_PRIOR_SCATTER = 0.1


class CutpointSampler:
    """Samples cutpoints whose log interval widths are normally distributed across users.

    The cutpoint nearest to the mean rating (the anchor) is fixed, because the user's bias already
    shifts all cutpoints together.
    """

    state_fields = ("cutpoints", "_latent_values", "_log_widths")

    def __init__(self, levels: FloatArray, user_count: int, context: FitContext) -> None:
        """Initialize from `levels`, at least two standardized ratings in ascending order."""
        self._thread_pool = context.thread_pool
        self._rng = context.rng
        self._midpoints = (levels[1:] + levels[:-1]) / 2
        self._anchor_index = int(np.abs(self._midpoints).argmin())
        self._anchor_value = self._midpoints[self._anchor_index]
        mean_log_widths = np.log(np.diff(self._midpoints))
        self._log_widths = self._rng.normal(mean_log_widths, 0.1, (user_count, len(levels) - 2))
        self.cutpoints = self._compute_cutpoints(self._log_widths)

    def bind_targets(self, targets: FloatArray) -> None:
        """Initialize the latent values from `targets`, each of which is one of the levels."""
        self._latent_values = targets.copy()
        self._level_indices = np.zeros(len(targets), np.uint8)
        for midpoint in self._midpoints:
            self._level_indices += targets > midpoint

    def release_targets(self) -> None:
        del self._latent_values, self._level_indices

    def draw_cutpoints(
        self,
        residuals: CSRMatrix,
        row_sqrt_precisions: FloatArray,
        column_sqrt_precisions: FloatArray,
    ) -> None:
        """Update the cutpoints by a collapsed Metropolis step, then resample the latent values."""
        rng = self._rng
        task_bounds = partition_rows(residuals)
        log_widths, log_prior_ratios = self._propose_log_widths(np.diff(residuals.indptr))
        proposals = CutpointProposals(
            self.cutpoints,
            self._compute_cutpoints(log_widths),
            log_prior_ratios + rng.exponential(size=len(log_widths)),
        )
        self._thread_pool.run_kernel(
            draw_latent_values,
            task_bounds,
            draw_seeds(rng, len(task_bounds)),
            residuals,
            row_sqrt_precisions,
            column_sqrt_precisions,
            self._level_indices,
            self._latent_values,
            proposals,
            build_normal_cdf_table(),
        )
        is_accepted = proposals.log_acceptance_ratios > 0
        self._log_widths[is_accepted] = log_widths[is_accepted]
        self.cutpoints[is_accepted] = proposals.proposed[is_accepted]

    def _propose_log_widths(self, rating_counts: NDArray[np.int64]) -> tuple[Matrix, Matrix]:
        """Return random-walk proposals for the log widths, and their log prior ratios.

        The step size approximates each user's posterior standard deviation.
        """
        rng = self._rng
        current = self._log_widths
        user_count, dimension = current.shape
        if not dimension:
            return current, np.zeros(user_count)
        scatter, mean, total_weight = compute_scatter_and_mean(
            self._thread_pool, current, np.ones(user_count)
        )
        scatter = scatter + _PRIOR_SCATTER * np.eye(dimension)
        precision = draw_precision(rng, scatter, user_count, full_covariance=True)
        mean = draw_mean(rng, mean, total_weight * precision)
        eigenvalues, eigenvectors = np.linalg.eigh(precision)
        posterior_precisions = eigenvalues + 2 / dimension * rating_counts[:, None]
        step_stds = 2 / math.sqrt(dimension) / np.sqrt(posterior_precisions)
        proposed = current + (step_stds * rng.standard_normal(current.shape)) @ eigenvectors.T
        current_distances, proposed_distances = (
            np.square((log_widths - mean) @ eigenvectors) @ eigenvalues
            for log_widths in (current, proposed)
        )
        return proposed, (current_distances - proposed_distances) / 2

    def _compute_cutpoints(self, log_widths: Matrix) -> FloatArray:
        """Return cutpoints of shape (users, levels + 1), from -inf to inf."""
        cutpoints = np.zeros((len(log_widths), log_widths.shape[1] + 3), np.float32)
        cutpoints[:, 2:-1] = np.exp(log_widths).cumsum(axis=1)
        cutpoints += self._anchor_value - cutpoints[:, [self._anchor_index + 1]]
        cutpoints[:, 0] = -np.inf
        cutpoints[:, -1] = np.inf
        return cutpoints
