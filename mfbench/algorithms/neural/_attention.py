"""Attention over a user's rating history: predictions, and gradients with a sampled context.

Each item has five embeddings: a query, a key, and x, y and w (`VALUE_TARGET`, `VALUE_WEIGHT` and
`VALUE_BIAS`). For target item i and context item j with residual z_j, the attention weight is
exp(query_i . key_j) divided by one plus the sum of those terms over j, and the value is
z_j (1 + x_i . y_j) + x_i . w_j. The output is the weighted sum of the values. Given the transposed
ratings, the same code attends over the users who rated an item.

In the kernels, the "value vector" of a context entry is z_j y_j + w_j, and `null_weight` is the
constant term of the softmax denominator, scaled down when the context is subsampled.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import FloatArray, IndexArray, Real, check_indices, dot_product
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.products import sparse_matmul
from mfbench.kernels.random import SeedArray, draw_bounded_int
from mfbench.kernels.simd import (
    load_scalar,
    load_vector,
    make_zero_vector,
    reduce_add,
    store_scalar,
    store_vector,
)
from mfbench.kernels.sparse import CSRMatrix, counts_to_indptr, transpose_with_order
from mfbench.kernels.threads import AtomicCounter, ThreadPool, atomic_fetch_add

EMBEDDINGS_PER_ITEM = 5
QUERY, KEY, VALUE_TARGET, VALUE_WEIGHT, VALUE_BIAS = range(EMBEDDINGS_PER_ITEM)
MAX_LOGIT = 15.0
MAX_HISTORY_LENGTH = 8192  # for prediction; a longer history is subsampled at even intervals

_PAIRS_PER_TASK = 1024


def compute_attention(
    thread_pool: ThreadPool,
    history: CSRMatrix,
    embeddings: FloatArray,
    users: IndexArray,
    items: IndexArray,
) -> FloatArray:
    """Return the output for each pair, attending to the user's history without the target item."""
    _validate_embedding_shape(history, embeddings)
    check_indices(users, len(history.indptr) - 1)
    check_indices(items, history.n_columns)
    out = np.empty(len(users), embeddings.dtype)
    user_order = users.argsort(kind="stable")
    thread_pool.run_kernel(
        _compute_attention_kernel,
        history,
        embeddings,
        users,
        items,
        user_order,
        MAX_HISTORY_LENGTH,
        out,
    )
    return out


def compute_attention_gradient(
    thread_pool: ThreadPool,
    history: CSRMatrix,
    embeddings: FloatArray,
    users: NDArray[np.int64],
    max_context_size: int,
    seeds: SeedArray,
) -> tuple[float, FloatArray]:
    """Return the squared error over the ratings of `users`, and half of its gradient.

    Each rating attends to at most `max_context_size` random other ratings of its user, reweighted
    to represent all of them. `seeds` has one seed for each user.
    """
    _validate_embedding_shape(history, embeddings)
    indptr = counts_to_indptr(history.indptr[users + 1] - history.indptr[users])
    rating_count = indptr[-1]
    losses = np.zeros(len(users))
    # The kernel writes one gradient per rating, so users can run in parallel without conflicts.
    batch = CSRMatrix(
        indptr,
        np.empty(rating_count, np.int32),
        np.empty(rating_count, np.float32),
        len(embeddings),
    )
    rating_gradients = np.empty((rating_count, embeddings[0].size), embeddings.dtype)
    thread_pool.run_kernel(
        _compute_gradient_kernel,
        history,
        embeddings,
        users,
        max_context_size,
        seeds,
        batch,
        rating_gradients,
        losses,
    )
    by_item, permutation = transpose_with_order(thread_pool, batch)
    ones = np.ones(rating_count, embeddings.dtype)
    item_incidence = CSRMatrix(by_item.indptr, permutation, ones, rating_count)
    gradient = np.empty((len(embeddings), rating_gradients.shape[1]), rating_gradients.dtype)
    gradient = sparse_matmul(thread_pool, item_incidence, rating_gradients, gradient)
    return float(losses.sum()), gradient.reshape(embeddings.shape)


def _validate_embedding_shape(history: CSRMatrix, embeddings: FloatArray) -> None:
    expected_shape = (history.n_columns, EMBEDDINGS_PER_ITEM)
    if embeddings.shape[:2] != expected_shape or embeddings.shape[2] % LANES:
        raise ValueError(
            f"`embeddings` must have shape ({history.n_columns}, {EMBEDDINGS_PER_ITEM}, a multiple "
            f"of {LANES}); got {embeddings.shape}"
        )


@kernel
def _compute_attention_kernel(
    counter: AtomicCounter,
    history: CSRMatrix,
    embeddings: FloatArray,
    users: IndexArray,
    items: IndexArray,
    user_order: NDArray[np.int64],
    max_history_length: int,
    out: FloatArray,
) -> None:
    """Write each pair's output to `out`, packing a user's history once for all of their pairs."""
    width = embeddings.shape[2]
    dtype = embeddings.dtype
    capacity = max_history_length + LANES
    keys = np.zeros(capacity * width, dtype)
    value_vectors = np.zeros(capacity * width, dtype)
    weights = np.zeros(capacity, dtype)
    values = np.zeros(capacity, dtype)
    residuals = np.zeros(capacity, dtype)
    context_items = np.empty(capacity, np.int32)
    user = -1
    context_size = 0
    null_weight = 1.0
    while True:
        start = atomic_fetch_add(counter) * _PAIRS_PER_TASK
        if start >= len(out):
            return
        for pair_index in user_order[start : start + _PAIRS_PER_TASK]:
            if users[pair_index] != user:
                user = users[pair_index]
                rating_count = history.indptr[user + 1] - history.indptr[user]
                context_size = min(rating_count, max_history_length)
                null_weight = context_size / rating_count if rating_count else 1.0
                for i in range(context_size):
                    entry = history.indptr[user] + i * rating_count // context_size
                    context_items[i] = history.columns[entry]
                    residuals[i] = history.values[entry]
                    _pack_context_entry(
                        embeddings, context_items[i], residuals[i], i, keys, value_vectors
                    )
            item = items[pair_index]
            padded_size = (context_size + LANES - 1) // LANES * LANES
            _compute_logits_and_values(
                embeddings, item, 0, padded_size, keys, value_vectors, residuals, weights, values
            )
            for i in range(padded_size):
                is_context = (i < context_size) & (load_scalar(context_items, i) != item)
                if is_context:
                    weight = _approximate_exp(load_scalar(weights, i), weights)
                else:
                    weight = dtype.type(0)
                store_scalar(weights, i, weight)
            weighted_sum = dot_product(weights, 0, values, 0, padded_size)
            out[pair_index] = weighted_sum / (null_weight + _sum_range(weights, 0, padded_size))


@inline_kernel
def _pack_context_entry(
    embeddings: FloatArray,
    item: int,
    residual: Real,
    context_index: int,
    keys: FloatArray,
    value_vectors: FloatArray,
) -> None:
    """Store a context entry's key and value vector, interleaved in blocks of `LANES` entries."""
    width = embeddings.shape[2]
    for k in range(width):
        packed_offset = (context_index // LANES * width + k) * LANES + context_index % LANES
        item_offset = EMBEDDINGS_PER_ITEM * item * width + k
        store_scalar(keys, packed_offset, load_scalar(embeddings, item_offset + KEY * width))
        store_scalar(
            value_vectors,
            packed_offset,
            residual * load_scalar(embeddings, item_offset + VALUE_WEIGHT * width)
            + load_scalar(embeddings, item_offset + VALUE_BIAS * width),
        )


@inline_kernel
def _compute_logits_and_values(
    embeddings: FloatArray,
    item: int,
    start: int,
    stop: int,
    keys: FloatArray,
    value_vectors: FloatArray,
    residuals: FloatArray,
    logits: FloatArray,
    values: FloatArray,
) -> None:
    """Fill `logits` and `values` in [start, stop), two multiples of `LANES`, for target `item`."""
    width = embeddings.shape[2]
    for block_start in range(start, stop, LANES):
        logit = make_zero_vector(logits)
        value = load_vector(residuals, block_start)
        for k in range(width):
            packed_offset = block_start * width + k * LANES
            item_offset = EMBEDDINGS_PER_ITEM * item * width + k
            query = load_scalar(embeddings, item_offset + QUERY * width)
            logit += query * load_vector(keys, packed_offset)
            value_target = load_scalar(embeddings, item_offset + VALUE_TARGET * width)
            value += value_target * load_vector(value_vectors, packed_offset)
        store_vector(logits, block_start, logit)
        store_vector(values, block_start, value)


@inline_kernel
def _sum_range(array: FloatArray, start: int, stop: int) -> Any:
    lane_sums = make_zero_vector(array)
    for block_start in range(start, stop, LANES):
        lane_sums += load_vector(array, block_start)
    return reduce_add(lane_sums)


@inline_kernel
def _approximate_exp(logit: Any, dtype_template: FloatArray) -> Any:
    """Return exp of the clipped `logit` by scaling and squaring, which vectorizes.

    It evaluates the Taylor series of exp(logit / 64) - 1 and squares the exponential six times.
    """
    scalar_type = dtype_template.dtype.type
    clipped_logit = min(max(logit, scalar_type(-MAX_LOGIT)), scalar_type(MAX_LOGIT))
    scaled_logit = clipped_logit * scalar_type(1 / 64)
    expm1 = scalar_type(0)
    for power in range(9, 0, -1):
        expm1 = scaled_logit * scalar_type(1 / power) * (scalar_type(1) + expm1)
    for _ in range(6):
        expm1 *= scalar_type(2) + expm1
    return scalar_type(1) + expm1


@kernel
def _compute_gradient_kernel(
    counter: AtomicCounter,
    history: CSRMatrix,
    embeddings: FloatArray,
    users: NDArray[np.int64],
    max_context_size: int,
    seeds: SeedArray,
    batch: CSRMatrix,
    rating_gradients: FloatArray,
    losses: FloatArray,
) -> None:
    """Fill `batch.columns`, `rating_gradients` and `losses`, with one task for each user.

    The user's ratings are shuffled, and the context of each is the next `context_size` ratings in
    cyclic order. The packed arrays repeat the first ratings at the end for the wrap-around.
    """
    width = embeddings.shape[2]
    dtype = embeddings.dtype
    while True:
        task_index = atomic_fetch_add(counter)
        if task_index >= len(users):
            return
        batch_start = batch.indptr[task_index]
        rating_count = batch.indptr[task_index + 1] - batch_start
        context_size = min(max_context_size, rating_count - 1)
        items = batch.columns[batch_start : batch_start + rating_count]
        capacity = (rating_count + context_size + LANES - 1) // LANES * LANES
        keys = np.zeros(capacity * width, dtype)
        value_vectors = np.zeros(capacity * width, dtype)
        key_gradients = np.zeros(capacity * width, dtype)
        value_vector_gradients = np.zeros(capacity * width, dtype)
        weights = np.zeros(capacity, dtype)
        values = np.zeros(capacity, dtype)
        residuals = np.zeros(capacity, dtype)
        rng_state = seeds[task_index]
        history_start = history.indptr[users[task_index]]
        for i in range(rating_count):  # inside-out Fisher-Yates shuffle
            rng_state, j = draw_bounded_int(rng_state, i + 1)
            items[i] = items[j]
            residuals[i] = residuals[j]
            items[j] = history.columns[history_start + i]
            residuals[j] = history.values[history_start + i]
        for i in range(rating_count + context_size):
            residuals[i] = residuals[i % rating_count]
            _pack_context_entry(
                embeddings, items[i % rating_count], residuals[i], i, keys, value_vectors
            )
        null_weight = dtype.type(context_size / (rating_count - 1) if context_size else 1)
        for i, item in enumerate(items):
            start = (i + 1) // LANES * LANES
            stop = (i + context_size) // LANES * LANES + LANES
            _compute_logits_and_values(
                embeddings, item, start, stop, keys, value_vectors, residuals, weights, values
            )
            error = _backpropagate_softmax(
                weights, values, start, stop, i, context_size, null_weight, residuals[i]
            )
            losses[task_index] += error**2
            # `values` now holds the logit gradients, and `weights` the value gradients.
            for embedding_index, product_gradients, context_vectors, context_gradients in (
                (QUERY, values, keys, key_gradients),
                (VALUE_TARGET, weights, value_vectors, value_vector_gradients),
            ):
                for k in range(embedding_index * width, (embedding_index + 1) * width):
                    coordinate = load_scalar(embeddings, EMBEDDINGS_PER_ITEM * item * width + k)
                    rating_gradients[batch_start + i, k] = _backpropagate_dot_product(
                        product_gradients,
                        start,
                        stop,
                        coordinate,
                        context_vectors,
                        context_gradients,
                        (k - embedding_index * width) * LANES,
                        width,
                    )
        for i in range(rating_count + context_size):
            row_offset = (batch_start + i % rating_count) * EMBEDDINGS_PER_ITEM * width
            is_wrapped = i >= rating_count
            for k in range(width):
                packed_offset = (i // LANES * width + k) * LANES + i % LANES
                key_gradient = load_scalar(key_gradients, packed_offset)
                value_vector_gradient = load_scalar(value_vector_gradients, packed_offset)
                for embedding_index, gradient in (
                    (KEY, key_gradient),
                    (VALUE_WEIGHT, residuals[i] * value_vector_gradient),
                    (VALUE_BIAS, value_vector_gradient),
                ):
                    offset = row_offset + embedding_index * width + k
                    store_scalar(
                        rating_gradients,
                        offset,
                        load_scalar(rating_gradients, offset) + gradient
                        if is_wrapped
                        else gradient,
                    )


@inline_kernel
def _backpropagate_softmax(
    weights: FloatArray,
    values: FloatArray,
    start: int,
    stop: int,
    target_index: int,
    context_size: int,
    null_weight: Real,
    target_residual: Real,
) -> Any:
    """Return the prediction error of the target, and overwrite the inputs with gradients.

    On entry, `weights` holds the logits. On return, `weights` holds the gradient of half the
    squared error with respect to the values, and `values` that with respect to the logits.
    """
    for i in range(start, stop):
        is_context = (i > target_index) & (i <= target_index + context_size)
        if is_context:
            weight = _approximate_exp(load_scalar(weights, i), weights)
        else:
            weight = weights.dtype.type(0)
        store_scalar(weights, i, weight)
    normalizer = null_weight + _sum_range(weights, start, stop)
    output = dot_product(weights, start, values, start, stop - start) / normalizer
    for block_start in range(start, stop, LANES):
        gradients = (output - target_residual) / normalizer * load_vector(weights, block_start)
        store_vector(weights, block_start, gradients)
        logit_gradients = gradients * load_vector(values, block_start) - output * gradients
        store_vector(values, block_start, logit_gradients)
    return output - target_residual


@inline_kernel
def _backpropagate_dot_product(
    product_gradients: FloatArray,
    start: int,
    stop: int,
    target_coordinate: Real,
    context_vectors: FloatArray,
    context_gradients: FloatArray,
    coordinate_offset: int,
    width: int,
) -> Any:
    """Backpropagate one coordinate of the dot products of a target with its context vectors.

    Adds to `context_gradients`, and returns the gradient with respect to `target_coordinate`.
    """
    lane_sums = make_zero_vector(product_gradients)
    for block_start in range(start, stop, LANES):
        gradient = load_vector(product_gradients, block_start)
        offset = block_start * width + coordinate_offset
        lane_sums += gradient * load_vector(context_vectors, offset)
        accumulated = load_vector(context_gradients, offset) + target_coordinate * gradient
        store_vector(context_gradients, offset, accumulated)
    return reduce_add(lane_sums)
