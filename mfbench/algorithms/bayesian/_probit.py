"""Ordered probit kernels: a rating is the interval between cutpoints that holds a latent value."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import FloatArray
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.random import SeedArray, draw_bounded_int
from mfbench.kernels.simd import load_scalar, store_scalar
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import AtomicCounter, atomic_fetch_add

# The range and the resolution of the normal CDF table.
_MAX_Z_SCORE = 8
_STEPS_PER_STD = 256
_UNIFORM_RESOLUTION = 1 << 24


class CutpointProposals(NamedTuple):
    """The current and the proposed cutpoints of each row, from -inf to inf."""

    current: FloatArray
    proposed: FloatArray
    log_acceptance_ratios: NDArray[np.float64]
    """The log prior ratio minus the log of a uniform variate. `draw_latent_values` adds the log
    likelihood ratio."""


@cache
def build_normal_cdf_table() -> NDArray[np.float64]:
    """Tabulate the standard normal CDF; linear interpolation is faster than calling `erfc`."""
    half_size = _MAX_Z_SCORE * _STEPS_PER_STD
    z_scores = np.arange(-half_size, half_size + 2) / _STEPS_PER_STD
    return np.array([math.erfc(-z_score / math.sqrt(2)) / 2 for z_score in z_scores])


@kernel
def draw_latent_values(
    counter: AtomicCounter,
    task_bounds: NDArray[np.int64],
    seeds: SeedArray,
    residuals: CSRMatrix,
    row_sqrt_precisions: FloatArray,
    column_sqrt_precisions: FloatArray,
    level_indices: NDArray[np.uint8],
    latent_values: FloatArray,
    proposals: CutpointProposals,
    cdf_table: NDArray[np.float64],
) -> None:
    """Complete each row's log acceptance ratio, and resample its latent values and residuals.

    The latent values are truncated to the proposed cutpoints if the final log acceptance ratio is
    positive, and to the current cutpoints otherwise.
    """
    while True:
        task_index = atomic_fetch_add(counter)
        if task_index >= len(task_bounds) - 1:
            return
        task_start = residuals.indptr[task_bounds[task_index]]
        rng_state = seeds[task_index]
        entry_count = residuals.indptr[task_bounds[task_index + 1]] - task_start
        # Axes: current or proposed, entry, lower CDF value or probability.
        intervals = np.empty((2, entry_count, 2))
        for row in range(task_bounds[task_index], task_bounds[task_index + 1]):
            entries = range(residuals.indptr[row], residuals.indptr[row + 1])
            likelihood_ratio = 1.0
            for entry in entries:
                score = load_scalar(latent_values, entry) - load_scalar(residuals.values, entry)
                sqrt_precision = row_sqrt_precisions[row] * load_scalar(
                    column_sqrt_precisions, load_scalar(residuals.columns, entry)
                )
                offset = row * proposals.current.shape[1] + load_scalar(level_indices, entry)
                current_interval = _compute_level_interval(
                    cdf_table, proposals.current, offset, score, sqrt_precision
                )
                proposed_interval = _compute_level_interval(
                    cdf_table, proposals.proposed, offset, score, sqrt_precision
                )
                for i, interval in enumerate((current_interval, proposed_interval)):
                    interval_offset = 2 * (i * intervals.shape[1] + entry - task_start)
                    store_scalar(intervals, interval_offset, interval[0])
                    store_scalar(intervals, interval_offset + 1, interval[1])
                likelihood_ratio *= proposed_interval[1] / current_interval[1]
                # Take the logarithm only when the product approaches overflow or underflow.
                if not 1e-200 < likelihood_ratio < 1e200:
                    proposals.log_acceptance_ratios[row] += math.log(likelihood_ratio)
                    likelihood_ratio = 1.0
            proposals.log_acceptance_ratios[row] += math.log(likelihood_ratio)
            selected_intervals = intervals[1 if proposals.log_acceptance_ratios[row] > 0 else 0]
            for entry in entries:
                rng_state, random_int = draw_bounded_int(rng_state, _UNIFORM_RESOLUTION)
                lower_cdf = load_scalar(selected_intervals, 2 * (entry - task_start))
                probability = load_scalar(selected_intervals, 2 * (entry - task_start) + 1)
                sqrt_precision = row_sqrt_precisions[row] * load_scalar(
                    column_sqrt_precisions, load_scalar(residuals.columns, entry)
                )
                sample_cdf = lower_cdf + probability * (random_int + 0.5) / _UNIFORM_RESOLUTION
                residual = _compute_normal_quantile(sample_cdf) / sqrt_precision
                score = load_scalar(latent_values, entry) - load_scalar(residuals.values, entry)
                store_scalar(latent_values, entry, score + residual)
                store_scalar(residuals.values, entry, residual)


@inline_kernel
def _compute_level_interval(
    cdf_table: NDArray[np.float64],
    cutpoints: FloatArray,
    offset: int,
    score: float,
    sqrt_precision: float,
) -> tuple[float, float]:
    """Return the CDF at the cutpoint with flat index `offset`, and the mass up to the next one."""
    lower_z = (load_scalar(cutpoints, offset) - score) * sqrt_precision
    lower_cdf = _interpolate_normal_cdf(cdf_table, lower_z)
    upper_z = (load_scalar(cutpoints, offset + 1) - score) * sqrt_precision
    upper_cdf = _interpolate_normal_cdf(cdf_table, upper_z)
    return lower_cdf, max(upper_cdf - lower_cdf, 1e-30)


@inline_kernel
def _interpolate_normal_cdf(cdf_table: NDArray[np.float64], z_score: float) -> float:
    # The comparison also maps NaN to the lower bound, so the index is always valid.
    clipped_z = min(z_score, _MAX_Z_SCORE) if z_score > -_MAX_Z_SCORE else -_MAX_Z_SCORE
    position = (clipped_z + _MAX_Z_SCORE) * float(_STEPS_PER_STD)
    index = int(position)
    lower_cdf = float(load_scalar(cdf_table, index))
    return lower_cdf + (position - index) * (float(load_scalar(cdf_table, index + 1)) - lower_cdf)


@inline_kernel
def _compute_normal_quantile(probability: float) -> float:
    """Return the inverse of the standard normal CDF to seven digits (Wichura 1988, PPND7)."""
    q = probability - 0.5
    if abs(q) <= 0.425:
        r = 0.180625 - q * q
        numerator = ((59.109374720 * r + 159.29113202) * r + 50.434271938) * r + 3.3871327179
        return q * numerator / (((67.187563600 * r + 78.757757664) * r + 17.895169469) * r + 1)
    r = math.sqrt(-math.log(max(min(probability, 1 - probability), 1e-11))) - 1.6
    numerator = ((0.17023821103 * r + 1.3067284816) * r + 2.7568153900) * r + 1.4234372777
    return math.copysign(numerator / ((0.12021132975 * r + 0.73700164250) * r + 1), q)
