"""Exact, penalized and constrained nuclear-norm problems: proximal step and duality gap."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mfbench.kernels.low_rank import LowRank, Matrix, compute_norm
from mfbench.kernels.measurement import DenseMeasurements, SparseMeasurements, compute_residuals
from mfbench.kernels.svd import PartialSVD, compute_gram_svd

_PENALTY_FLOOR_RATIO = 0.15
# A full SVD is faster than a partial one once min(shape) is at most this multiple of the rank.
_DENSE_SVD_RANK_RATIO = 6


class NuclearNormIterate(NamedTuple):
    """A primal estimate, and the dual variable that certifies it."""

    matrix: LowRank
    singular_values: Matrix
    residuals: Matrix
    dual: Matrix
    """The dual variable at the observed entries. It is rescaled to be feasible before use."""
    is_rank_capped: bool = False
    outliers: Matrix | None = None

    def compute_residual_norm(self) -> float:
        """Return the norm of the residuals after subtracting `outliers`, if there are any."""
        if self.outliers is None:
            return compute_norm(self.residuals)
        return compute_norm(self.residuals - self.outliers)


class NuclearNormProblem:
    """Minimize |X|_* + |R|^2 / (2 penalty), where R is the residual at the observed entries.

    Without `penalty`, minimize |X|_* subject to |R| <= `delta`. With `sparsity`, an outlier
    matrix S is subtracted from the residual, at a cost of `sparsity` |S|_1.

    Attributes
    ----------
    max_penalty : float
        Approximately the smallest penalty for which the solution is zero.
    penalty_floor : float
        A penalty large enough for the iterates to make fast progress.
    """

    def __init__(
        self,
        entries: SparseMeasurements | DenseMeasurements,
        rng: np.random.Generator,
        max_rank: int,
        penalty: float | None,
        delta: float,
        sparsity: float | None = None,
    ) -> None:
        self.entries = entries
        self.penalty = penalty
        self.delta = delta
        self.sparsity = sparsity
        self._max_rank = max_rank
        self._peak_rank = 0
        self._svd = PartialSVD(entries.thread_pool, entries.shape[1], rng)
        self._dual_svd = PartialSVD(entries.thread_pool, entries.shape[1], rng)
        self.data_norm = compute_norm(entries.values)
        leading_svd = self._svd.compute_fixed_rank(entries.adjoint(entries.values), 1, 1e-2)
        self.spectral_norm = float(leading_svd.values[0])
        self.max_penalty = self.spectral_norm
        self.penalty_floor = _PENALTY_FLOOR_RATIO * self.max_penalty
        if sparsity:
            magnitudes = np.abs(entries.values)
            self.max_penalty = max(self.max_penalty, magnitudes.max() / sparsity)
            self.penalty_floor = 4 * magnitudes.mean()

    def make_initial_iterate(self) -> NuclearNormIterate:
        """Return the iterate of the zero matrix."""
        values = self.entries.values
        return NuclearNormIterate(LowRank.zeros(*self.entries.shape), np.zeros(0), values, values)

    def shrink_singular_values(
        self,
        sparse: Matrix,
        low_rank: LowRank | None,
        threshold: float,
        truncation_rule: Callable[[Matrix], int] = len,
        step_size: float = 1.0,
    ) -> NuclearNormIterate:
        """Soft-threshold the singular values of `low_rank + step_size * sparse` by `threshold`.

        `sparse` has one value per observed entry. `truncation_rule` maps the positive thresholded
        singular values to the number to keep, which is then limited to `max_rank`.
        """
        entries = self.entries
        is_rank_capped = False
        if low_rank and step_size != 1:  # A factor has far fewer elements to scale than `sparse`.
            low_rank = LowRank(low_rank.left / step_size, low_rank.right)

        def select_rank(singular_values: Matrix) -> int:
            nonlocal is_rank_capped
            singular_values = step_size * singular_values
            rank = truncation_rule(singular_values[singular_values > threshold] - threshold)
            is_rank_capped = rank > self._max_rank
            return min(rank, self._max_rank)

        max_dense_size = _DENSE_SVD_RANK_RATIO * max(self._peak_rank, 10)
        if isinstance(entries, DenseMeasurements) and min(entries.shape) <= max_dense_size:
            dense = sparse + entries.measure(low_rank) if low_rank else sparse
            svd = compute_gram_svd(entries.thread_pool, dense.reshape(entries.shape), select_rank)
        else:
            operator = entries.adjoint(sparse)
            if low_rank and low_rank.rank:
                operator = operator.add_low_rank(entries.thread_pool, low_rank)
            svd = self._svd.compute_adaptive_rank(operator, select_rank)
        self._peak_rank = max(self._peak_rank, len(svd.values))
        svd = svd._replace(values=step_size * svd.values - threshold)
        matrix = svd.to_low_rank()
        residuals = compute_residuals(entries, matrix)
        return NuclearNormIterate(matrix, svd.values, residuals, residuals, is_rank_capped)

    def clip_residuals(self, residuals: Matrix, penalty: float) -> Matrix:
        """Return `residuals` minus the outliers that are optimal under `penalty`."""
        limit = self.sparsity * penalty if self.sparsity else 0
        return residuals.clip(-limit, limit) if limit else residuals

    def compute_slack(self, residuals: Matrix, weight: float) -> Matrix:
        """Return the R that minimizes its term of the objective + weight / 2 |R - residuals|^2."""
        if self.penalty:
            return residuals * (weight * self.penalty / (1 + weight * self.penalty))
        return residuals * (self.delta / max(compute_norm(residuals), self.delta, 1e-300))

    def is_solved(
        self, iterate: NuclearNormIterate, penalty: float | None, tolerance: float
    ) -> bool:
        """Return whether the relative duality gap of `iterate` is at most `tolerance`.

        A single SVD pass cannot overestimate the gap, so it rejects most iterates cheaply.
        """
        return all(
            self.compute_duality_gap(iterate, penalty, max_passes) <= tolerance
            for max_passes in (1, 20)
        )

    def compute_duality_gap(
        self, iterate: NuclearNormIterate, penalty: float | None, max_passes: int = 30
    ) -> float:
        """Return an upper bound on the suboptimality of `iterate`, relative to its objective.

        `max_passes` limits the SVD iterations that estimate the dual variable's spectral norm.
        """
        entries = self.entries
        dual = iterate.dual
        residual_norm = iterate.compute_residual_norm()
        # At the optimum, the dual variable has the same leading singular vectors as the iterate.
        self._dual_svd.warm_start(iterate.matrix.right)
        leading_svd = self._dual_svd.compute_fixed_rank(entries.adjoint(dual), 1, 1e-9, max_passes)
        dual_scale = leading_svd.values[0] or math.inf
        if self.sparsity:
            dual_scale = max(dual_scale, np.abs(dual).max() / self.sparsity)
        inner_product = np.vdot(dual, entries.values) / dual_scale
        dual_norm = compute_norm(dual) / dual_scale
        if penalty:
            multiplier = np.clip(inner_product / (penalty * dual_norm**2 or 1), 0, 1)
            upper_bound = residual_norm**2 / (2 * penalty)
            lower_bound = multiplier * inner_product - penalty * (multiplier * dual_norm) ** 2 / 2
        else:
            # Adding the excess residual to X or S makes the iterate feasible, at a bounded cost.
            outlier_cost = (self.sparsity or math.inf) * math.sqrt(len(dual))
            unit_cost = min(math.sqrt(min(entries.shape)), outlier_cost)
            upper_bound = unit_cost * max(residual_norm - self.delta, 0)
            lower_bound = max(inner_product - self.delta * dual_norm, 0)
        upper_bound += iterate.singular_values.sum()
        if self.sparsity and iterate.outliers is not None:
            upper_bound += self.sparsity * np.abs(iterate.outliers).sum()
        return max(float(1 - lower_bound / upper_bound), 0.0) if upper_bound else 0.0


def compute_ball_radius(
    delta: float | None, noise_std: float | None, entries: SparseMeasurements | DenseMeasurements
) -> float:
    """Return `delta` if set, or else the 97% quantile of the norm of noise with `noise_std`."""
    entry_count = len(entries.values)
    return delta or (noise_std or 0) * math.sqrt(entry_count + math.sqrt(8 * entry_count))
