"""Per-row ridge regression against fixed factors, the inner step of ALS and Gibbs sampling.

Each row is updated by block coordinate descent. Every block of coordinates is solved exactly and
jointly with the bias, so the objective never increases and the cost is linear in the rank. A single
block as wide as the vectors is standard ALS. Rows are processed in groups of 16 with similar rating
counts, one row per SIMD lane.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.cholesky import solve_cholesky_lanes
from mfbench.kernels.factors import (
    Factors,
    FloatArray,
    Prior,
    aligned_zeros,
    check_shapes,
    dot_product,
    round_up_to_lanes,
)
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.link_function import LOGISTIC_CURVATURE, compute_error_terms
from mfbench.kernels.products import fill_zeros, split_column_panels
from mfbench.kernels.random import GibbsNoise
from mfbench.kernels.simd import (
    gather_transposed,
    load_scalar,
    load_vector,
    make_zero_vector,
    prefetch,
    store_scalar,
    store_vector,
)
from mfbench.kernels.sparse import CSRMatrix, argsort_rows_by_length
from mfbench.kernels.threads import AtomicCounter, ThreadPool, atomic_fetch_add

RowIndices = NDArray[np.int64]

_CHUNK_SIZE = 8  # ratings per row in one chunk, whose design rows fit in the L1 cache
_PREFETCH_DISTANCE = 8  # ratings between a prefetch and its use


class GibbsStep(NamedTuple):
    """The inputs that turn a sweep into a Gibbs step, in which penalties are prior precisions.

    The matrix must then hold residuals, which the sweep updates in place. The noise precision of
    entry (r, c) is `(row_sqrt_precisions[r] * column_sqrt_precisions[c]) ** 2`.
    """

    row_sqrt_precisions: FloatArray
    column_sqrt_precisions: FloatArray
    noise: GibbsNoise
    """Holds `get_noise_size(factors)` samples."""


class _SweepOptions(NamedTuple):
    rank: int
    block_size: int
    logistic: bool
    tolerance: float
    is_zero_initialized: bool


class _RidgeWorkspace(NamedTuple):
    """One thread's buffers. The last axis of each is the SIMD lane.

    A rating's design row holds one block of the fixed vector, a 1 for the bias, and the residual.
    """

    offsets: NDArray[np.int64]
    """The offset of each rating's fixed vector within a panel."""
    sqrt_weights: FloatArray
    """The square root of each rating's weight, or zero past the end of a row."""
    residuals: FloatArray
    design_rows: FloatArray
    """The design rows of the current chunk."""
    normal_equations: FloatArray
    """The sum of the design rows' outer products. Its last row is the right-hand side."""
    noise: FloatArray
    """Zero except in a Gibbs step."""


def get_noise_size(factors: Factors) -> int:
    """Return the number of noise samples that a Gibbs step on `factors` uses."""
    row_count, width = factors.vectors.shape
    return int(row_count * (width + width // LANES))


def run_ridge_sweep(
    thread_pool: ThreadPool,
    matrix: CSRMatrix,
    factors: Factors,
    fixed_factors: Factors,
    prior: Prior,
    exact: bool = False,
    logistic: bool = False,
    gibbs_step: GibbsStep | None = None,
    rank: int | None = None,
) -> float:
    """Update `factors` in place. Its rows are the rows of `matrix`.

    `exact` solves all coordinates as one block, and `logistic` selects the logistic link.
    Coordinates beyond `rank` are padding and may be skipped.

    Return the sum of squared errors before the update, or zero for a Gibbs step.
    """
    _check_sweep_inputs(matrix, factors, fixed_factors, prior, gibbs_step)
    row_count, width = factors.vectors.shape
    dtype = factors.vectors.dtype
    block_size = width if exact and not gibbs_step else LANES
    options = _SweepOptions(
        rank=min(rank or width, width),
        block_size=block_size,
        logistic=logistic,
        tolerance=float(np.finfo(dtype).eps) * (block_size + 1),
        is_zero_initialized=not (gibbs_step or factors.vectors.any()),
    )
    row_order = argsort_rows_by_length(matrix)
    group_losses = np.zeros(round_up_to_lanes(row_count) // LANES)
    max_row_length = int(np.diff(matrix.indptr).max(initial=0))
    design_width = block_size + 2
    panels = split_column_panels(thread_pool, fixed_factors.vectors, block_size)

    def update_groups(counter: AtomicCounter) -> None:
        workspace = _RidgeWorkspace(
            offsets=np.zeros((max_row_length + 2 * _CHUNK_SIZE) * LANES, np.int64),
            sqrt_weights=aligned_zeros(max_row_length * LANES, dtype),
            residuals=aligned_zeros(max_row_length * LANES, dtype),
            design_rows=aligned_zeros(_CHUNK_SIZE * design_width * LANES, dtype),
            normal_equations=aligned_zeros(design_width * design_width * LANES, dtype),
            noise=aligned_zeros(design_width * LANES, dtype),
        )
        _ridge_sweep_kernel(
            counter,
            row_order,
            matrix,
            factors,
            fixed_factors,
            panels,
            prior,
            gibbs_step,
            options,
            workspace,
            group_losses,
        )

    thread_pool.run_kernel(update_groups)
    return float(group_losses.sum())


def _check_sweep_inputs(
    matrix: CSRMatrix,
    factors: Factors,
    fixed_factors: Factors,
    prior: Prior,
    gibbs_step: GibbsStep | None,
) -> None:
    check_shapes(factors, fixed_factors, prior)
    expected_shape = (len(factors.biases), len(fixed_factors.biases))
    matrix_shape = (len(matrix.indptr) - 1, matrix.n_columns)
    if matrix_shape != expected_shape:
        raise ValueError(
            f"`matrix` must have shape {expected_shape} to match the factors; got {matrix_shape}"
        )
    if gibbs_step:
        expected_lengths = (*matrix_shape, get_noise_size(factors))
        lengths = (
            len(gibbs_step.row_sqrt_precisions),
            len(gibbs_step.column_sqrt_precisions),
            len(gibbs_step.noise.samples),
        )
        if lengths != expected_lengths:
            raise ValueError(
                f"the arrays of `gibbs_step` must have lengths {expected_lengths} to match the "
                f"shape of the factors; got {lengths}"
            )


@kernel
def _ridge_sweep_kernel(
    counter: AtomicCounter,
    row_order: RowIndices,
    matrix: CSRMatrix,
    factors: Factors,
    fixed_factors: Factors,
    panels: FloatArray,
    prior: Prior,
    gibbs_step: GibbsStep | None,
    options: _SweepOptions,
    workspace: _RidgeWorkspace,
    group_losses: NDArray[np.float64],
) -> None:
    while True:
        group = atomic_fetch_add(counter)
        if group >= len(group_losses):
            return
        rows = row_order[group * LANES : (group + 1) * LANES]
        max_row_length = 0
        for row in rows:
            max_row_length = max(max_row_length, matrix.indptr[row + 1] - matrix.indptr[row])
        fill_zeros(workspace.sqrt_weights, 0, max_row_length * LANES)
        fill_zeros(workspace.residuals, 0, max_row_length * LANES)
        for lane, row in enumerate(rows):
            group_losses[group] += _load_row_into_lane(
                matrix, factors, fixed_factors, gibbs_step, row, lane, options, workspace
            )
        for block_start in range(0, options.rank, options.block_size):
            block_size = min(options.block_size, (options.rank - block_start + 3) // 4 * 4)
            panel = panels[block_start // options.block_size]
            fill_zeros(workspace.normal_equations, 0, (block_size + 2) ** 2 * LANES)
            for chunk_start in range(0, max_row_length, _CHUNK_SIZE):
                chunk_size = min(_CHUNK_SIZE, max_row_length - chunk_start)
                _gather_design_rows(panel, block_size, chunk_start, chunk_size, workspace)
                if options.logistic:
                    _apply_logistic_link(
                        matrix, rows, block_size, chunk_start, chunk_size, workspace
                    )
                _add_outer_products(panel, block_size + 2, chunk_start, chunk_size, workspace)
            for lane, row in enumerate(rows):
                _add_prior(
                    factors,
                    prior,
                    gibbs_step,
                    row,
                    lane,
                    block_start,
                    block_size,
                    options.logistic,
                    workspace,
                )
            solve_cholesky_lanes(
                workspace.normal_equations, workspace.noise, block_size + 1, options.tolerance
            )
            updates = workspace.normal_equations[(block_size + 1) * (block_size + 2) * LANES :]
            relaxation = 1.0 if gibbs_step is None else gibbs_step.noise.relaxation
            _apply_updates(factors, rows, block_start, block_size, relaxation, updates)
            if gibbs_step is not None or block_start + block_size < options.rank:
                _update_residuals(panel, block_size, max_row_length, updates, workspace)
        if gibbs_step is not None:
            for lane, row in enumerate(rows):
                start = matrix.indptr[row]
                for n in range(matrix.indptr[row + 1] - start):
                    residual = load_scalar(workspace.residuals, n * LANES + lane)
                    store_scalar(matrix.values, start + n, residual)


@inline_kernel
def _load_row_into_lane(
    matrix: CSRMatrix,
    factors: Factors,
    fixed_factors: Factors,
    gibbs_step: GibbsStep | None,
    row: int,
    lane: int,
    options: _SweepOptions,
    workspace: _RidgeWorkspace,
) -> float:
    """Store the offsets, weights and residuals of `row` in `lane`. Return its squared error."""
    start = matrix.indptr[row]
    width = factors.vectors.shape[1]
    last_entry = len(matrix.columns) - 1
    loss = 0.0
    for n in range(matrix.indptr[row + 1] - start):
        column = load_scalar(matrix.columns, start + n)
        value = load_scalar(matrix.values, start + n)
        index = n * LANES + lane
        store_scalar(workspace.offsets, index, column * options.block_size)
        if gibbs_step is None:
            score = load_scalar(factors.biases, row) + load_scalar(fixed_factors.biases, column)
            if not options.is_zero_initialized:
                prefetch_entry = min(start + n + _PREFETCH_DISTANCE, last_entry)
                prefetch_offset = load_scalar(matrix.columns, prefetch_entry) * width
                for k in range(width // LANES):
                    prefetch(fixed_factors.vectors, prefetch_offset + k * LANES)
                score += dot_product(
                    factors.vectors, row * width, fixed_factors.vectors, column * width, width
                )
            loss += compute_error_terms(value, score, options.logistic)[0] ** 2
            store_scalar(workspace.sqrt_weights, index, 1)
            store_scalar(workspace.residuals, index, value - score)
        else:
            sqrt_precision = load_scalar(gibbs_step.column_sqrt_precisions, column)
            store_scalar(workspace.sqrt_weights, index, sqrt_precision)
            store_scalar(workspace.residuals, index, value)
    return loss


@inline_kernel
def _gather_design_rows(
    panel: FloatArray,
    block_size: int,
    chunk_start: int,
    chunk_size: int,
    workspace: _RidgeWorkspace,
) -> None:
    """Build a chunk's design rows, each scaled by the square root of its rating's weight."""
    design_rows = workspace.design_rows
    for n in range(chunk_size):
        rating_offset = (chunk_start + n) * LANES
        row_offset = n * (block_size + 2) * LANES
        sqrt_weights = load_vector(workspace.sqrt_weights, rating_offset)
        for j in range(block_size // 4):
            coordinates = gather_transposed(panel, 4 * j, workspace.offsets, rating_offset)
            for k in range(4):
                offset = row_offset + (4 * j + k) * LANES
                store_vector(design_rows, offset, sqrt_weights * coordinates[k])
        store_vector(design_rows, row_offset + block_size * LANES, sqrt_weights)
        weighted_residuals = sqrt_weights * load_vector(workspace.residuals, rating_offset)
        store_vector(design_rows, row_offset + (block_size + 1) * LANES, weighted_residuals)


@inline_kernel
def _apply_logistic_link(
    matrix: CSRMatrix,
    rows: RowIndices,
    block_size: int,
    chunk_start: int,
    chunk_size: int,
    workspace: _RidgeWorkspace,
) -> None:
    """Replace a chunk's residuals with the negative gradients of the logistic loss."""
    for lane, row in enumerate(rows):
        start = matrix.indptr[row] + chunk_start
        for n in range(min(chunk_size, matrix.indptr[row + 1] - start)):
            value = load_scalar(matrix.values, start + n)
            residual_offset = ((n + 1) * (block_size + 2) - 1) * LANES + lane
            score = value - load_scalar(workspace.design_rows, residual_offset)
            negative_gradient = compute_error_terms(value, score, True)[1]
            store_scalar(workspace.design_rows, residual_offset, negative_gradient)


@inline_kernel
def _add_outer_products(
    panel: FloatArray,
    design_width: int,
    chunk_start: int,
    chunk_size: int,
    workspace: _RidgeWorkspace,
) -> None:
    """Add the outer products of a chunk's design rows to the normal equations' lower triangle.

    The accumulators of one 2 x 2 tile fit in the AVX2 registers. Each tile also prefetches four of
    the next chunk's vectors.
    """
    design_rows = workspace.design_rows
    gram = workspace.normal_equations
    row_stride = design_width * LANES
    prefetch_index = (chunk_start + _CHUNK_SIZE) * LANES
    prefetch_stop = (chunk_start + 2 * _CHUNK_SIZE) * LANES
    for i in range(design_width // 2):
        for j in range(i + 1):
            if prefetch_index < prefetch_stop:
                for n in range(4):
                    prefetch(panel, load_scalar(workspace.offsets, prefetch_index + n))
                prefetch_index += 4
            row_offset = 2 * i * LANES
            column_offset = 2 * j * LANES
            sum_00 = sum_01 = sum_10 = sum_11 = make_zero_vector(design_rows)
            for n in range(chunk_size):
                column_0 = load_vector(design_rows, n * row_stride + column_offset)
                column_1 = load_vector(design_rows, n * row_stride + column_offset + LANES)
                row_0 = load_vector(design_rows, n * row_stride + row_offset)
                row_1 = load_vector(design_rows, n * row_stride + row_offset + LANES)
                sum_00 += row_0 * column_0
                sum_01 += row_0 * column_1
                sum_10 += row_1 * column_0
                sum_11 += row_1 * column_1
            offset = row_offset * design_width + column_offset
            store_vector(gram, offset, load_vector(gram, offset) + sum_00)
            store_vector(gram, offset + LANES, load_vector(gram, offset + LANES) + sum_01)
            offset += row_stride
            store_vector(gram, offset, load_vector(gram, offset) + sum_10)
            store_vector(gram, offset + LANES, load_vector(gram, offset + LANES) + sum_11)


@inline_kernel
def _add_prior(
    factors: Factors,
    prior: Prior,
    gibbs_step: GibbsStep | None,
    row: int,
    lane: int,
    block_start: int,
    block_size: int,
    logistic: bool,
    workspace: _RidgeWorkspace,
) -> None:
    """Add the prior and the Gibbs noise to one lane's equations. The bias is the last unknown."""
    # A quadratic with the logistic loss's maximum curvature majorizes that loss, so the update
    # that minimizes the quadratic decreases the loss.
    inverse_curvature = 1 / LOGISTIC_CURVATURE if logistic else 1.0
    noise_std = 1.0 if gibbs_step is None else 1 / gibbs_step.row_sqrt_precisions[row]
    gram = workspace.normal_equations
    row_stride = (block_size + 2) * LANES
    vector_offset = row * factors.vectors.shape[1] + block_start
    for i in range(block_size + 1):
        if i < block_size:
            penalty = load_scalar(prior.vector_penalty, row)
            coordinate = load_scalar(factors.vectors, vector_offset + i)
            deviation = coordinate - load_scalar(prior.mean, block_start + i)
        else:
            penalty = load_scalar(prior.bias_penalty, row)
            deviation = load_scalar(factors.biases, row)
        scaled_penalty = penalty * (inverse_curvature * noise_std * noise_std)
        diagonal_offset = i * (row_stride + LANES) + lane
        rhs_offset = (block_size + 1) * row_stride + i * LANES + lane
        store_scalar(gram, diagonal_offset, load_scalar(gram, diagonal_offset) + scaled_penalty)
        if scaled_penalty == np.inf:
            rhs = 0.0
        else:
            rhs = inverse_curvature * load_scalar(gram, rhs_offset) - scaled_penalty * deviation
        store_scalar(gram, rhs_offset, rhs)
        if gibbs_step is not None:
            sample_index = vector_offset + vector_offset // LANES + i
            sample = load_scalar(gibbs_step.noise.samples, sample_index)
            store_scalar(workspace.noise, i * LANES + lane, sample * noise_std)


@inline_kernel
def _apply_updates(
    factors: Factors,
    rows: RowIndices,
    block_start: int,
    block_size: int,
    relaxation: float,
    updates: FloatArray,
) -> None:
    """Scale `updates` by `relaxation` in place and add them to the vectors and biases of `rows`."""
    for i in range(block_size + 1):
        store_vector(updates, i * LANES, relaxation * load_vector(updates, i * LANES))
    for lane, row in enumerate(rows):
        vector_offset = row * factors.vectors.shape[1] + block_start
        for i in range(block_size):
            coordinate = load_scalar(factors.vectors, vector_offset + i)
            update = load_scalar(updates, i * LANES + lane)
            store_scalar(factors.vectors, vector_offset + i, coordinate + update)
        factors.biases[row] += load_scalar(updates, block_size * LANES + lane)


@inline_kernel
def _update_residuals(
    panel: FloatArray,
    block_size: int,
    max_row_length: int,
    updates: FloatArray,
    workspace: _RidgeWorkspace,
) -> None:
    """Subtract from each residual the change of its score that `updates` causes."""
    for n in range(max_row_length):
        score_delta = load_vector(updates, block_size * LANES)
        for j in range(block_size // 4):
            coordinates = gather_transposed(panel, 4 * j, workspace.offsets, n * LANES)
            for k in range(4):
                score_delta += coordinates[k] * load_vector(updates, (4 * j + k) * LANES)
        residuals = load_vector(workspace.residuals, n * LANES)
        store_vector(workspace.residuals, n * LANES, residuals - score_delta)
