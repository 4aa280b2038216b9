"""SGD on up to sixteen local models of LLORMA at once, one per SIMD lane."""

from typing import NamedTuple

import numpy as np

from mfbench.algorithms.mixtures._model import MixtureComponent
from mfbench.kernels.blocks import (
    BlockSchedule,
    RatingBlocks,
    acquire_block,
    release_block,
    run_block_epoch,
)
from mfbench.kernels.factors import FloatArray, aligned_zeros
from mfbench.kernels.jit import kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.simd import load_scalar, load_vector, make_zero_vector, prefetch, store_vector
from mfbench.kernels.threads import ThreadPool

_PREFETCH_DISTANCE = 2  # The number of ratings between a prefetch and its use.


class _LocalFactors(NamedTuple):
    """The user or item parameters of a batch of local models."""

    vectors: FloatArray
    """Shape (n_rows, rank, LANES)."""
    weights: FloatArray
    """Shape (n_rows, LANES)."""

    @staticmethod
    def zeros(n_rows: int, rank: int) -> "_LocalFactors":
        vectors = aligned_zeros((n_rows, rank, LANES), "f4")
        return _LocalFactors(vectors, aligned_zeros((n_rows, LANES), "f4"))


def fit_local_models(
    thread_pool: ThreadPool,
    rng: np.random.Generator,
    blocks: RatingBlocks,
    models: list[MixtureComponent],
    rank: int,
    learning_rate: float,
    reg: float,
    epochs: int,
    tolerance: float,
) -> None:
    """Train up to `LANES` `models` in place, for at most `epochs` epochs.

    Each model stops independently, by the criterion of `WeightedSGD.run_until_converged`.
    """
    if not epochs:
        return
    users = _LocalFactors.zeros(len(blocks.user_counts), rank)
    items = _LocalFactors.zeros(len(blocks.item_counts), rank)
    for lane, model in enumerate(models):
        users.weights[:, lane] = model.user_weights
        items.weights[:, lane] = model.item_weights
        for batch_factors, model_factors in zip((users, items), model.factors, strict=True):
            batch_factors.vectors[..., lane] = model_factors.vectors[:, :rank]
    mse = np.full(LANES, np.inf)
    is_active = np.arange(LANES) < len(models)
    for _ in range(epochs):
        losses = np.zeros((len(blocks.block_offsets), LANES), "f4")
        learning_rates = np.float32(learning_rate) * is_active
        decays = 1 / (1 + learning_rates * np.float32(reg))
        kernel_arguments = (blocks, users, items, learning_rates * decays, decays, losses)
        run_block_epoch(thread_pool, blocks, rng, _run_sgd_epoch, *kernel_arguments)
        previous_mse = mse
        mse = losses.sum(axis=0, dtype=float) / len(blocks.values)
        is_active &= np.abs(previous_mse - mse) >= tolerance
        if not is_active.any():
            break
    for lane, model in enumerate(models):
        for batch_factors, model_factors in zip((users, items), model.factors, strict=True):
            model_factors.vectors[:, :rank] = batch_factors.vectors[..., lane]


@kernel
def _run_sgd_epoch(
    schedule: BlockSchedule,
    blocks: RatingBlocks,
    users: _LocalFactors,
    items: _LocalFactors,
    learning_rates: FloatArray,
    decays: FloatArray,
    losses: FloatArray,
) -> None:
    """Update `users` and `items` in place. The last axis of the other arrays is the lane."""
    rank = users.vectors.shape[1]
    learning_rate = load_vector(learning_rates, 0)
    decay = load_vector(decays, 0)
    while True:
        band, start, stop = acquire_block(schedule)
        if band < 0:
            return
        loss = make_zero_vector(losses)
        for entry in range(start, stop):
            user_offset = LANES * load_scalar(blocks.users, entry)
            item_offset = LANES * load_scalar(blocks.items, entry)
            score = make_zero_vector(losses)
            for k in range(rank):
                p = load_vector(users.vectors, user_offset * rank + k * LANES)
                score += p * load_vector(items.vectors, item_offset * rank + k * LANES)
            error = load_scalar(blocks.values, entry) - score
            loss += error * error
            user_weight = load_vector(users.weights, user_offset)
            item_weight = load_vector(items.weights, item_offset)
            step = learning_rate * user_weight * item_weight * error
            next_user_offset = LANES * rank * load_scalar(blocks.users, entry + _PREFETCH_DISTANCE)
            next_item_offset = LANES * rank * load_scalar(blocks.items, entry + _PREFETCH_DISTANCE)
            for k in range(rank):
                prefetch(users.vectors, next_user_offset + k * LANES)
                prefetch(items.vectors, next_item_offset + k * LANES)
                p_offset = user_offset * rank + k * LANES
                q_offset = item_offset * rank + k * LANES
                p = load_vector(users.vectors, p_offset)
                q = load_vector(items.vectors, q_offset)
                store_vector(users.vectors, p_offset, decay * p + step * q)
                store_vector(items.vectors, q_offset, decay * q + step * p)
        store_vector(losses, band * LANES, load_vector(losses, band * LANES) + loss)
        release_block(schedule, band)
