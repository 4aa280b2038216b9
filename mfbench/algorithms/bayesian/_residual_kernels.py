"""Kernels for the correction's features: weighted sums over a user's residuals."""

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.simd import (
    load_scalar,
    load_vector,
    make_zero_vector,
    store_scalar,
    store_vector,
)
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import AtomicCounter, atomic_fetch_add


@inline_kernel
def _scatter_user_residuals(
    residuals: CSRMatrix,
    user: int,
    item_to_index: IndexArray,
    dense_row: FloatArray,
    indicator: float,
) -> None:
    """Write `indicator` and `indicator * residual` to `dense_row` for each item that `user` rated.

    An `indicator` of 1 fills columns 0 and 1, and an `indicator` of 0 clears them.
    """
    for entry in range(residuals.indptr[user], residuals.indptr[user + 1]):
        item_index = load_scalar(item_to_index, load_scalar(residuals.columns, entry))
        offset = dense_row.shape[1] * item_index
        store_scalar(dense_row, offset, indicator)
        store_scalar(dense_row, offset + 1, indicator * load_scalar(residuals.values, entry))


@kernel
def sum_corating_products(
    counter: AtomicCounter,
    task_count: int,
    residuals: CSRMatrix,
    item_to_index: IndexArray,
    neighbour_indices: IndexArray,
    sums: FloatArray,
) -> None:
    """Accumulate statistics over the users who rated both an item and its neighbour.

    `sums[..., 0]` receives their count, and `sums[..., 1]` the sum of their residual products.
    """
    dense_row = np.zeros((len(neighbour_indices), 2), np.float32)
    neighbour_count = neighbour_indices.shape[1]
    while True:
        task_index = atomic_fetch_add(counter)
        if task_index >= task_count:
            return
        for user in range(len(residuals.indptr) - 1):
            _scatter_user_residuals(residuals, user, item_to_index, dense_row, 1.0)
            for entry in range(residuals.indptr[user], residuals.indptr[user + 1]):
                item_index = load_scalar(item_to_index, load_scalar(residuals.columns, entry))
                if item_index and np.uint32(item_index) % np.uint32(task_count) == task_index:
                    residual = load_scalar(residuals.values, entry)
                    edge_start = item_index * neighbour_count
                    for edge in range(edge_start, edge_start + neighbour_count):
                        offset = 2 * load_scalar(neighbour_indices, edge)
                        indicator = load_scalar(dense_row, offset)
                        product = residual * load_scalar(dense_row, offset + 1)
                        store_scalar(sums, 2 * edge, load_scalar(sums, 2 * edge) + indicator)
                        store_scalar(sums, 2 * edge + 1, load_scalar(sums, 2 * edge + 1) + product)
            _scatter_user_residuals(residuals, user, item_to_index, dense_row, 0.0)


@kernel
def sum_neighbour_residuals(
    item_to_index: IndexArray,
    neighbour_indices: IndexArray,
    weights: FloatArray,
    residuals: CSRMatrix,
    ratings: FloatArray,
    users: IndexArray,
    items: IndexArray,
) -> FloatArray:
    """Return sums of shape (6, pairs) over the item's neighbours that the user has rated.

    Rows 0 to 2 sum the residuals times the similarity, overlap and correlation weights. Row 3 sums
    the ratings times the similarity weights. Rows 4 and 5 sum the similarity and overlap weights.
    """
    dense_row = np.zeros((len(neighbour_indices), 3), np.float32)
    out = np.empty((6, len(users)), np.float32)
    neighbour_count = neighbour_indices.shape[1]
    for pair_index, user in enumerate(users):
        if pair_index == 0 or user != users[pair_index - 1]:
            previous_user = users[max(pair_index - 1, 0)]
            _scatter_user_residuals(residuals, previous_user, item_to_index, dense_row, 0.0)
            _scatter_user_residuals(residuals, user, item_to_index, dense_row, 1.0)
            for entry in range(residuals.indptr[user], residuals.indptr[user + 1]):
                rated_index = load_scalar(item_to_index, residuals.columns[entry])
                store_scalar(dense_row, 3 * rated_index + 2, ratings[entry])
        similarity_sum = np.float32(0)
        overlap_sum = np.float32(0)
        correlation_sum = np.float32(0)
        rating_sum = np.float32(0)
        similarity_weight_sum = np.float32(0)
        overlap_weight_sum = np.float32(0)
        item_index = item_to_index[items[pair_index]]
        for edge in range(item_index * neighbour_count, (item_index + 1) * neighbour_count):
            offset = 3 * load_scalar(neighbour_indices, edge)
            indicator = load_scalar(dense_row, offset)
            residual = load_scalar(dense_row, offset + 1)
            similarity_weight = load_scalar(weights, 3 * edge)
            overlap_weight = load_scalar(weights, 3 * edge + 1)
            similarity_sum += similarity_weight * residual
            overlap_sum += overlap_weight * residual
            correlation_sum += load_scalar(weights, 3 * edge + 2) * residual
            rating_sum += similarity_weight * indicator * load_scalar(dense_row, offset + 2)
            similarity_weight_sum += similarity_weight * indicator
            overlap_weight_sum += overlap_weight * indicator
        out[0, pair_index] = similarity_sum
        out[1, pair_index] = overlap_sum
        out[2, pair_index] = correlation_sum
        out[3, pair_index] = rating_sum
        out[4, pair_index] = similarity_weight_sum
        out[5, pair_index] = overlap_weight_sum
    return out


@kernel
def sum_time_weighted_residuals(
    residuals: CSRMatrix,
    timestamps: NDArray[np.int64],
    users: IndexArray,
    query_times: NDArray[np.int64],
    decay_rates: FloatArray,
) -> FloatArray:
    """Return the weighted sums of each user's residuals and the sums of the weights.

    A residual's weight is `(1 + decay_rate * abs(timestamp - query_time)) ** -2`. The result has
    shape (2, pairs, LANES), with one lane for each of `decay_rates`.
    """
    out = np.empty((2, len(users), LANES), np.float32)
    ones = np.ones(LANES, np.float32)
    residual_sums = make_zero_vector(out)
    weight_sums = make_zero_vector(out)
    for i, user in enumerate(users):
        if i == 0 or user != users[i - 1] or query_times[i] != query_times[i - 1]:
            residual_sums = make_zero_vector(out)
            weight_sums = make_zero_vector(out)
            for entry in range(residuals.indptr[user], residuals.indptr[user + 1]):
                distance = np.float32(abs(load_scalar(timestamps, entry) - query_times[i]))
                denominator = load_vector(ones, 0) + distance * load_vector(decay_rates, 0)
                weights = 1.0 / (denominator * denominator)
                residual_sums = residual_sums + load_scalar(residuals.values, entry) * weights
                weight_sums = weight_sums + weights
        store_vector(out, i * LANES, residual_sums)
        store_vector(out, (len(users) + i) * LANES, weight_sums)
    return out
