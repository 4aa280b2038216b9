"""Stochastic gradient descent on a factor model."""

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.blocks import (
    PREFETCH_DISTANCE,
    BlockSchedule,
    RatingBlocks,
    acquire_block,
    release_block,
    run_block_epoch,
)
from mfbench.kernels.factors import (
    Factors,
    FloatArray,
    Prior,
    aligned_empty,
    check_shapes,
    score_pair,
)
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.link_function import compute_error_terms
from mfbench.kernels.simd import load_scalar, load_vector, prefetch, store_scalar, store_vector
from mfbench.kernels.threads import ThreadPool

# An update is x = decay * x + step * negative_gradient * y, where y is the paired vector, or 1 for
# a bias. These are the columns of the rate table. A row's four rates share a cache line.
_STEP, _DECAY, _BIAS_STEP, _BIAS_DECAY = range(4)


def run_sgd_epoch(
    thread_pool: ThreadPool,
    blocks: RatingBlocks,
    users: Factors,
    items: Factors,
    priors: tuple[Prior, Prior],
    learning_rates: tuple[float, float],
    rng: np.random.Generator,
    logistic: bool = False,
    weights: FloatArray | None = None,
) -> float:
    """Update `users` and `items` in place with one SGD step per rating.

    `priors` holds the user prior and the item prior, and `learning_rates` the rates of the vectors
    and of the biases. `weights`, in the order of `blocks`, multiply the squared errors in the
    objective.

    Return the sum of squared errors, each measured just before its update.
    """
    user_prior, item_prior = priors
    check_shapes(users, items, user_prior)
    check_shapes(items, users, item_prior)
    if weights is not None and weights.shape != blocks.values.shape:
        raise ValueError(f"`weights` must have shape {blocks.values.shape}; got {weights.shape}")
    rates = (
        _compute_update_rates(user_prior, blocks.user_counts, *learning_rates),
        _compute_update_rates(item_prior, blocks.item_counts, *learning_rates),
    )
    # Most priors have zero means. None selects a specialization without that arithmetic.
    prior_means = None
    if user_prior.mean.any() or item_prior.mean.any():
        prior_means = (user_prior.mean, item_prior.mean)
    band_losses = np.zeros(len(blocks.block_offsets))
    kernel_args = (blocks, users, items, rates, prior_means, weights, logistic, band_losses)
    run_block_epoch(thread_pool, blocks, rng, _sgd_kernel, *kernel_args)
    return float(band_losses.sum())


def _compute_update_rates(
    prior: Prior, rating_counts: NDArray[np.int64], learning_rate: float, bias_learning_rate: float
) -> FloatArray:
    """Return the rate table, of shape (rows, 4).

    Each row's penalty is divided among its updates and applied as a proximal step, which is stable
    for any penalty.
    """
    update_counts = np.maximum(rating_counts, 1).astype(prior.mean.dtype)
    decay = 1 / (1 + learning_rate * prior.vector_penalty / update_counts)
    bias_decay = 1 / (1 + bias_learning_rate * prior.bias_penalty / update_counts)
    columns = (
        learning_rate * decay,
        decay,
        bias_learning_rate * bias_decay,
        np.where(bias_decay, bias_decay, 1),  # an infinite penalty freezes the bias
    )
    return np.stack(columns, axis=1, out=aligned_empty((len(decay), 4), decay.dtype))


@kernel
def _sgd_kernel(
    schedule: BlockSchedule,
    blocks: RatingBlocks,
    users: Factors,
    items: Factors,
    rates: tuple[FloatArray, FloatArray],
    prior_means: tuple[FloatArray, FloatArray] | None,
    weights: FloatArray | None,
    logistic: bool,
    band_losses: FloatArray,
) -> None:
    width = users.vectors.shape[1]
    user_rates, item_rates = rates
    while True:
        band, start, stop = acquire_block(schedule)
        if band < 0:
            return
        loss = 0.0
        for entry in range(start, stop):
            user = load_scalar(blocks.users, entry)
            item = load_scalar(blocks.items, entry)
            score = score_pair(users, items, user, item)
            rating = load_scalar(blocks.values, entry)
            error, negative_gradient = compute_error_terms(rating, score, logistic)
            loss += error * error
            if weights is not None:
                negative_gradient *= load_scalar(weights, entry)
            user_decay, user_step = _update_bias(users.biases, user_rates, user, negative_gradient)
            item_decay, item_step = _update_bias(items.biases, item_rates, item, negative_gradient)
            prefetch_user = load_scalar(blocks.users, entry + PREFETCH_DISTANCE)
            prefetch_item = load_scalar(blocks.items, entry + PREFETCH_DISTANCE)
            prefetch(user_rates, 4 * prefetch_user)
            prefetch(users.biases, prefetch_user)
            for vector_index in range(width // LANES):
                k = vector_index * LANES
                prefetch(users.vectors, prefetch_user * width + k)
                prefetch(items.vectors, prefetch_item * width + k)
                user_vector = load_vector(users.vectors, user * width + k)
                item_vector = load_vector(items.vectors, item * width + k)
                new_user_vector = user_decay * user_vector + user_step * item_vector
                new_item_vector = item_decay * item_vector + item_step * user_vector
                if prior_means is not None:
                    new_user_vector += (1 - user_decay) * load_vector(prior_means[0], k)
                    new_item_vector += (1 - item_decay) * load_vector(prior_means[1], k)
                store_vector(users.vectors, user * width + k, new_user_vector)
                store_vector(items.vectors, item * width + k, new_item_vector)
        band_losses[band] += loss
        release_block(schedule, band)


@inline_kernel
def _update_bias(
    biases: FloatArray, rates: FloatArray, row: int, negative_gradient: float
) -> tuple[float, float]:
    """Update `biases[row]`. Return the coefficients of the row's vector and the paired vector."""
    decayed_bias = load_scalar(rates, 4 * row + _BIAS_DECAY) * load_scalar(biases, row)
    bias_step = load_scalar(rates, 4 * row + _BIAS_STEP) * negative_gradient
    store_scalar(biases, row, decayed_bias + bias_step)
    decay = load_scalar(rates, 4 * row + _DECAY)
    return decay, load_scalar(rates, 4 * row + _STEP) * negative_gradient
