"""Low-rank representation for subspace clustering (`lrr`)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from mfbench.algorithms.base import Algorithm, FitContext, Progress, format_convergence_warning
from mfbench.kernels.jit import Stopwatch
from mfbench.kernels.low_rank import SVD, LowRank, Matrix, compute_norm, normalize_rows
from mfbench.kernels.products import dense_matmul
from mfbench.kernels.svd import compute_gram_svd
from mfbench.kernels.threads import ThreadPool

_GAP_CHECK_INTERVAL = 5
_MAX_NEWTON_STEPS = 50


@dataclass(frozen=True)
class LRRSubproblem:
    """The reduced LRR problem for one block of points (Zhang, Lin and Zhang 2014).

    With the points as columns, X = U diag(scales) V'. The solution is Z = V W, where W minimises
    |W|_* + sparsity * sum_j |scales * (targets - W)_j| and `targets` is the block's columns of V'.
    """

    targets: Matrix
    scales: Matrix
    sparsity: float
    tolerance: float
    epochs: int


class LRRSolution(NamedTuple):
    """The SVD of a subproblem's solution W, with the solver's statistics."""

    svd: SVD
    iteration_count: int
    duality_gap: float
    fit_seconds: float


class LRR(Algorithm):
    """Low-rank representation: subspace clustering by a low-rank self-expression of the points.

    Minimises |Z|_* + sparsity |E|_2,1 subject to X = X Z + E, and derives an affinity matrix from Z
    (Liu, Lin and Yu 2010). With `parts` it is DFC-LRR (Talwalkar et al. 2013).
    """

    tasks = ("clustering",)
    uses_workers = True

    sparsity: float = Field(2.5, gt=0)
    """Weight of |E|_2,1, for points scaled to a mean squared norm of 1. The default corresponds to
    the papers' 0.15 for face images."""
    parts: int = Field(1, ge=1, le=1000)
    """Number of blocks of points. Each is solved independently, and then projected onto the first
    block's solution."""
    ensemble: bool = True
    """Whether to average the projections onto every block's solution. Not in the paper."""
    tolerance: float = Field(1e-3, gt=0, lt=1)
    """Convergence tolerance on the duality gap."""
    epochs: int = Field(1000, ge=1, le=10**6)
    """Maximum number of iterations. Reaching it produces a warning."""

    def supports_early_stopping(self) -> bool:
        return False

    def fit(self, points: Matrix, context: FitContext) -> Matrix:
        """Return the symmetric affinity matrix of the rows of `points`."""
        svd = self.compute_representation(points, context).svd()
        svd = svd.truncate(_count_values_above(1e-4 * svd.values.max(initial=0), svd.values))
        context.record_finding("rank", len(svd.values))
        embeddings = normalize_rows(svd.to_balanced_factors().left)
        return np.asarray(np.square(np.square(embeddings @ embeddings.T)))

    def compute_representation(self, points: Matrix, context: FitContext) -> LowRank:
        """Return Z, whose column j holds the coefficients that reconstruct point j."""
        n_points = len(points)
        thread_pool = context.thread_pool
        block_count = min(self.parts, n_points)
        with Stopwatch() as stopwatch:
            basis, scales, _ = compute_gram_svd(
                thread_pool, points, lambda values: _count_values_above(1e-7 * values[0], values)
            )
            scales = scales * math.sqrt(n_points) / (compute_norm(scales) or 1)
            partition = np.array_split(context.rng.permutation(n_points), block_count)
            blocks = [
                LRRSubproblem(
                    np.ascontiguousarray(basis[point_indices].T),
                    scales[:, None],
                    self.sparsity,
                    self.tolerance,
                    self.epochs,
                )
                for point_indices in partition
            ]
            serial_seconds = stopwatch.get_elapsed_seconds()
        if context.map_tasks and block_count > 1:
            solutions = list(context.map_tasks(solve_block, blocks))
        else:
            solutions = [solve_block(block, thread_pool, context) for block in blocks]
        with Stopwatch() as stopwatch:
            basis_count = block_count if self.ensemble else 1
            stacked_bases = np.hstack([solution.svd.left for solution in solutions[:basis_count]])
            right = np.zeros((n_points, stacked_bases.shape[1]))
            for point_indices, solution in zip(partition, solutions, strict=True):
                coefficients = solution.svd.to_low_rank().transpose()
                right[point_indices] = coefficients.matmat(thread_pool, stacked_bases) / basis_count
            serial_seconds += stopwatch.get_elapsed_seconds()
        duality_gap = max(solution.duality_gap for solution in solutions)
        context.record_finding(
            "iterations", max(solution.iteration_count for solution in solutions)
        )
        context.record_finding("duality_gap", duality_gap)
        if duality_gap > self.tolerance:
            context.warn(format_convergence_warning(self.epochs))
        if block_count > 1:
            context.record_block_times(
                serial_seconds, [solution.fit_seconds for solution in solutions]
            )
        return LowRank(basis @ stacked_bases, right)


def solve_block(
    block: LRRSubproblem, thread_pool: ThreadPool, context: FitContext | None = None
) -> LRRSolution:
    """Solve `block` by ADMM on the constraint W + errors = targets, with residual balancing."""
    targets = block.targets
    weight = 2.0
    duality_gap = 1.0
    errors = np.zeros_like(targets)
    dual = np.zeros_like(targets)
    with Stopwatch() as stopwatch:
        for epoch in range(1, block.epochs + 1):
            step_size = 1 / weight
            svd = compute_gram_svd(
                thread_pool,
                targets - errors + dual * step_size,
                partial(_count_values_above, step_size),
            )
            svd = svd._replace(values=svd.values - step_size)
            residuals = targets - dense_matmul(thread_pool, svd.left * svd.values, svd.right.T)
            previous_errors = errors
            errors = _shrink_columns(
                residuals + dual * step_size, block.scales, block.sparsity * step_size
            )
            dual += weight * (residuals - errors)
            violation_norm = compute_norm(residuals - errors)
            step_norm = compute_norm(errors - previous_errors)
            if context:
                context.report(Progress(epoch, block.epochs, None, violation_norm))
            if epoch % _GAP_CHECK_INTERVAL == 0 or epoch == block.epochs:
                duality_gap = _compute_duality_gap(thread_pool, block, svd, residuals, dual)
                if duality_gap <= block.tolerance:
                    break
                if violation_norm > 2 * step_norm:
                    weight *= 2
                elif step_norm > 10 * violation_norm:
                    weight *= 0.5
        return LRRSolution(svd, epoch, duality_gap, stopwatch.get_elapsed_seconds())


def _compute_duality_gap(
    thread_pool: ThreadPool, block: LRRSubproblem, svd: SVD, residuals: Matrix, dual: Matrix
) -> float:
    """Return the relative duality gap, with `dual` scaled to a spectral norm of at most 1."""
    error_norm = _compute_column_norms(block.scales * residuals).sum()
    primal_value = svd.values.sum() + block.sparsity * error_norm
    if not primal_value:
        return 0.0
    dual_scale = compute_gram_svd(thread_pool, dual, lambda _: 1).values.max(initial=1)
    dual_value = np.vdot(dual, block.targets) / dual_scale
    return max(1 - float(dual_value / primal_value), 0.0)


def _shrink_columns(columns: Matrix, scales: Matrix, weight: float) -> Matrix:
    """Return, for each column c, the p that minimises weight |scales * p| + |p - c|^2 / 2.

    The solution is c s / (s + weight scales^2), where Newton's method finds s = |scales * p|.
    """
    is_active = _compute_column_norms(columns / scales) > weight
    shrunk_columns = np.zeros_like(columns)
    squared_entries = np.square(scales * columns[:, is_active])
    offsets = weight * scales**2
    norms = np.maximum(np.sqrt(squared_entries) - offsets, 0).max(axis=0, initial=0)  # lower bound
    for _ in range(_MAX_NEWTON_STEPS):
        reciprocals = 1 / (norms + offsets)
        terms = squared_entries * reciprocals * reciprocals
        term_sums = terms.sum(axis=0)
        norms += term_sums * (np.sqrt(term_sums) - 1) / np.einsum("rc,rc->c", terms, reciprocals)
        if term_sums.max(initial=0) < 1 + 1e-5:
            break
    shrunk_columns[:, is_active] = columns[:, is_active] * norms / (norms + offsets)
    return shrunk_columns


def _count_values_above(threshold: float, values: Matrix) -> int:
    return int((values > threshold).sum())


def _compute_column_norms(columns: Matrix) -> Matrix:
    return np.asarray(np.linalg.norm(columns, axis=0))
