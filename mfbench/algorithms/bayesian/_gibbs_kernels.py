"""Kernels for the Gibbs steps other than ridge regression: implicit factors and noise.

As in `ridge.GibbsStep`, the noise precision of a rating is the square of the product of its row's
and its column's square-root precision.
"""

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.jit import kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.random import GibbsNoise
from mfbench.kernels.simd import (
    load_scalar,
    load_vector,
    make_zero_vector,
    masked_rsqrt,
    prefetch,
    store_scalar,
    store_vector,
)
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import AtomicCounter, atomic_fetch_add

_PREFETCH_DISTANCE = 24  # entries between a prefetch and its use
_ENTRIES_PER_TASK = 1 << 16


@kernel
def draw_implicit_factors(
    counter: AtomicCounter,
    by_column: CSRMatrix,
    row_scales: FloatArray,
    row_precisions: FloatArray,
    deviations: FloatArray,
    implicit_factors: FloatArray,
    prior_precisions: FloatArray,
    noise: GibbsNoise,
) -> None:
    """Sample the implicit factors column by column, and update `deviations` in place.

    `deviations[r]` is the factor vector of row r minus `row_scales[r]` times the sum of its
    columns' implicit factors, and has precision `row_precisions[r]`. `prior_precisions` is the
    diagonal prior precision of the implicit factors. Coordinates are independent, so each block of
    `LANES` coordinates is one task.
    """
    row_count, width = deviations.shape
    gram_terms = row_scales * row_scales * row_precisions
    last_entry = len(by_column.columns) - 1
    while True:
        block_start = atomic_fetch_add(counter) * LANES
        if block_start >= width:
            return
        # A contiguous, cache-line-aligned copy of the block's weighted deviations stays in cache.
        buffer = np.empty((row_count + 1) * LANES, deviations.dtype)
        weighted_deviations = buffer[-np.int64(buffer.ctypes.data) // buffer.itemsize % LANES :]
        for row in range(row_count):
            weight = row_scales[row] * row_precisions[row]
            deviation = load_vector(deviations, row * width + block_start)
            store_vector(weighted_deviations, row * LANES, weight * deviation)
        for column in range(len(implicit_factors)):
            entries = range(by_column.indptr[column], by_column.indptr[column + 1])
            gradient = make_zero_vector(weighted_deviations)
            data_precision = deviations.dtype.type(0)
            offset = column * width + block_start
            prefetch(implicit_factors, offset + 2 * width)
            prefetch(noise.samples, offset + 2 * width)
            for entry in entries:
                row = load_scalar(by_column.columns, entry)
                next_entry = min(entry + _PREFETCH_DISTANCE, last_entry)
                prefetch(weighted_deviations, load_scalar(by_column.columns, next_entry) * LANES)
                gradient += load_vector(weighted_deviations, row * LANES)
                data_precision += load_scalar(gram_terms, row)
            old_factors = load_vector(implicit_factors, offset)
            prior_precision = load_vector(prior_precisions, block_start)
            std = masked_rsqrt(
                data_precision + prior_precision, make_zero_vector(weighted_deviations)
            )
            update = (
                noise.relaxation
                * std
                * (
                    std * (gradient - prior_precision * old_factors)
                    + load_vector(noise.samples, offset)
                )
            )
            store_vector(implicit_factors, offset, old_factors + update)
            for entry in entries:
                row = load_scalar(by_column.columns, entry)
                store_vector(
                    weighted_deviations,
                    row * LANES,
                    load_vector(weighted_deviations, row * LANES)
                    - load_scalar(gram_terms, row) * update,
                )
        for row in range(row_count):
            weight = row_scales[row] * row_precisions[row]
            deviation = 1 / weight * load_vector(weighted_deviations, row * LANES)
            store_vector(deviations, row * width + block_start, deviation)


@kernel
def sum_weighted_squares(
    counter: AtomicCounter,
    task_bounds: NDArray[np.int64],
    residuals: CSRMatrix,
    column_sqrt_precisions: FloatArray,
    out: NDArray[np.float64],
) -> None:
    """Write each row's sum of squared residuals, weighted by the column precisions, to `out`."""
    while True:
        task_index = atomic_fetch_add(counter)
        if task_index >= len(task_bounds) - 1:
            return
        for row in range(task_bounds[task_index], task_bounds[task_index + 1]):
            squared_error = 0.0
            for entry in range(residuals.indptr[row], residuals.indptr[row + 1]):
                column = load_scalar(residuals.columns, entry)
                sqrt_precision = load_scalar(column_sqrt_precisions, column)
                squared_error += (sqrt_precision * load_scalar(residuals.values, entry)) ** 2
            out[row] = squared_error


@kernel
def copy_residuals(
    counter: AtomicCounter,
    by_user: FloatArray,
    by_item: FloatArray,
    permutation: IndexArray,
    to_items: bool,
) -> None:
    """Copy the residuals from `by_user` to `by_item` if `to_items`, and otherwise back.

    `by_item[i]` corresponds to `by_user[permutation[i]]`.
    """
    while True:
        start = atomic_fetch_add(counter) * _ENTRIES_PER_TASK
        if start >= len(permutation):
            return
        for entry in range(start, min(start + _ENTRIES_PER_TASK, len(permutation))):
            next_entry = min(entry + _PREFETCH_DISTANCE, len(permutation) - 1)
            prefetch(by_user, load_scalar(permutation, next_entry))
            user_entry = load_scalar(permutation, entry)
            if to_items:
                store_scalar(by_item, entry, load_scalar(by_user, user_entry))
            else:
                store_scalar(by_user, user_entry, load_scalar(by_item, entry))
