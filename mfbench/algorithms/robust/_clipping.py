"""Fixed-rank robust PCA by iterations that clip each residual at a multiple of its scale.

A residual's scale is the 1/3 quantile of the absolute residuals in its row or in its column,
whichever is larger. It converges to zero or to the noise level, so there is no threshold to tune.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mfbench.algorithms._shared.factor_objective import (
    FactorIterate,
    FactorObjective,
    randomize_singular_vectors,
)
from mfbench.kernels.low_rank import SVD, LowRank, Matrix, compute_norm
from mfbench.kernels.measurement import DenseMeasurements, SparseMeasurements, compute_residuals
from mfbench.kernels.svd import PartialSVD

_SCALE_SAMPLE_SIZE = 64  # entries sampled from each row and each column
# The thresholds are multiples of the scale, which is 0.43 standard deviations for normal noise.
_CLIP_THRESHOLD_RANGE = (3.0, 5.0)
_OUTLIER_THRESHOLD = 12.0
_SHRINKAGE_CUTOFF_RATIO = 20.0
_STEP_TOLERANCE = 1e-3
_MAX_STALLED_ITERATIONS = 60  # with noise, the thresholds can enter a limit cycle


class ClippedIterate(NamedTuple):
    """A low-rank estimate with its residuals at the observed entries."""

    matrix: LowRank
    residuals: Matrix
    """The residuals after clipping."""
    raw_residuals: Matrix
    residual_scales: tuple[Matrix, Matrix]
    """The scale of each row and of each column."""


class ClippedResidualSolver:
    """Generates the iterates of the `altproj` and `gd` solvers of `rpca`."""

    def __init__(
        self, entries: SparseMeasurements | DenseMeasurements, rng: np.random.Generator
    ) -> None:
        self.entries = entries
        self._sample_indices = entries.sample_entry_indices(rng, _SCALE_SAMPLE_SIZE)
        self._svd_solver = PartialSVD(entries.thread_pool, entries.shape[1], rng)
        self._rng = rng

    def compute_iterate(self, matrix: LowRank) -> ClippedIterate:
        """Compute the residuals of `matrix`, estimate their scales and clip them."""
        residuals = compute_residuals(self.entries, matrix)
        samples = [np.empty(indices.shape) for indices in self._sample_indices]

        def sort_sample(task: slice) -> None:
            axis = task.start
            sample = residuals.take(self._sample_indices[axis], out=samples[axis], mode="clip")
            np.abs(sample, out=sample).sort()

        self.entries.thread_pool.parallel_for(2, 1, sort_sample)
        row_scales, column_scales = (sample[:, _SCALE_SAMPLE_SIZE // 3] for sample in samples)
        # Each clipped outlier adds error, so the threshold decreases with the outlier fraction.
        outlier_fraction = np.mean(samples[0] > _OUTLIER_THRESHOLD * row_scales[:, None])
        threshold = np.clip(1.4 / math.sqrt(outlier_fraction + 1e-9), *_CLIP_THRESHOLD_RANGE)
        clipped_residuals = self.entries.clip_values(
            residuals, threshold * row_scales, threshold * column_scales
        )
        return ClippedIterate(matrix, clipped_residuals, residuals, (row_scales, column_scales))

    def extract_outliers(self, iterate: ClippedIterate, min_threshold: float) -> Matrix:
        """Return the raw residuals of `iterate`, with the inliers set to zero."""
        thresholds = (
            np.maximum(_OUTLIER_THRESHOLD * scales, min_threshold)
            for scales in iterate.residual_scales
        )
        clipped_residuals = self.entries.clip_values(iterate.raw_residuals, *thresholds)
        is_outlier = clipped_residuals != iterate.raw_residuals.astype(clipped_residuals.dtype)
        return np.where(is_outlier, iterate.raw_residuals, 0)

    def iter_projection_steps(self, rank: int) -> Iterator[ClippedIterate]:
        """Yield iterates that add the clipped residuals and project onto matrices of this `rank`.

        A singular value close to the spectral norm of the clipped errors is shrunk by that norm.
        Otherwise its component would grow to fit the outliers of one row.
        """
        entries = self.entries
        step_size = max(0.7 / entries.rate, 1)
        # The cap keeps the shrinkage below the spectral norm of any error of this rank.
        spectral_ratio = min(sum(length**-0.5 for length in entries.shape), 0.7 / math.sqrt(rank))
        iterate = self.compute_iterate(LowRank.zeros(*entries.shape))
        pass_count = 2
        while True:
            update = iterate.residuals if step_size == 1 else step_size * iterate.residuals
            operator = entries.adjoint(update).add_low_rank(entries.thread_pool, iterate.matrix)
            svd = self._svd_solver.compute_fixed_rank(operator, rank, 0, pass_count)
            pass_count = 1
            noise_norm = spectral_ratio * compute_norm(update)
            cutoff = _SHRINKAGE_CUTOFF_RATIO * noise_norm or 1
            singular_values = svd.values - noise_norm / (1 + np.square(svd.values / cutoff))
            svd = svd._replace(values=singular_values).truncate(int((singular_values > 0).sum()))
            iterate = self.compute_iterate(svd.to_low_rank())
            yield iterate

    def iter_gradient_steps(
        self, rank: int, random_init: bool, balance: float, row_penalty: float
    ) -> Iterator[ClippedIterate]:
        """Yield the iterates of gradient descent on the factors, using the clipped residuals."""
        svd = self._compute_spectral_estimate(rank)
        objective = FactorObjective.from_initial_svd(svd, self.entries, 0.0, balance, row_penalty)
        initial_svd = randomize_singular_vectors(svd, self._rng) if random_init else svd
        iterate = self.compute_iterate(initial_svd.to_balanced_factors())
        while True:
            yield iterate
            max_eigenvalue = max(
                np.linalg.eigvalsh(factor.T @ factor)[-1] for factor in iterate.matrix
            )
            left_gradient, right_gradient = objective.compute_gradient(
                FactorIterate(iterate.matrix, iterate.residuals)
            )
            step_size = 0.5 / (max(max_eigenvalue, svd.values[0]) or 1)
            left = iterate.matrix.left - step_size * left_gradient
            right = iterate.matrix.right - step_size * right_gradient
            iterate = self.compute_iterate(LowRank(left, right))

    def iter_until_converged(
        self, iterates: Iterator[ClippedIterate], tolerance: float
    ) -> Iterator[ClippedIterate]:
        """Yield `iterates` until every scale is within the relative `tolerance`, or they stall."""
        entries = self.entries
        previous_matrix = LowRank.zeros(*entries.shape)
        previous_scale = math.inf
        best_scale = math.inf
        stalled_count = 0
        for iterate in iterates:
            yield iterate
            scale = max(scales.max() for scales in iterate.residual_scales)
            if scale < best_scale:
                best_scale = scale
                stalled_count = 0
            else:
                stalled_count += 1
            is_exact = scale <= tolerance * estimate_entry_rms(iterate.matrix)
            if is_exact or stalled_count > _MAX_STALLED_ITERATIONS:
                return
            if scale > 0.9 * previous_scale:  # test the step only once progress is slow
                step = iterate.matrix.add_scaled(-1, previous_matrix)
                squared_step_norm = step.inner_product(entries.thread_pool, step) * entries.rate
                if squared_step_norm <= (_STEP_TOLERANCE * compute_norm(iterate.residuals)) ** 2:
                    return
            previous_matrix = iterate.matrix
            previous_scale = scale

    def _compute_spectral_estimate(self, rank: int) -> SVD:
        clipped_values = self.compute_iterate(LowRank.zeros(*self.entries.shape)).residuals
        operator = self.entries.adjoint(clipped_values)
        svd = self._svd_solver.compute_fixed_rank(operator, rank, 0, max_passes=2)
        return svd._replace(values=svd.values / self.entries.rate)


def estimate_entry_rms(matrix: LowRank) -> float:
    """Estimate the entries' root mean square, for an orthonormal right or two balanced factors."""
    left_squared_norms = np.einsum("rk,rk->k", matrix.left, matrix.left)
    squared_norm = left_squared_norms @ np.square(matrix.right).sum(axis=0)
    return math.sqrt(squared_norm / (len(matrix.left) * len(matrix.right)))
