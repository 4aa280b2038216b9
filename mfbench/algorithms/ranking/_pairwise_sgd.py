"""The parallel SGD epoch of `bpr`. The result does not depend on the thread count.

As in the shared SGD kernel, blocks that share no user and no item run concurrently. A block samples
negatives from its own band of items, so the items are repartitioned into bands in every epoch.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.blocks import RatingBlocks, make_blocks
from mfbench.kernels.factors import FloatArray, IndexArray, dot_product
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.random import SeedArray, draw_bounded_int, draw_seeds
from mfbench.kernels.simd import load_scalar, load_vector, prefetch, store_vector
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import AtomicCounter, ThreadPool, atomic_fetch_add


class PairwiseStep(NamedTuple):
    """The hyperparameters of an update. `decay_factor` is the multiplicative weight decay."""

    learning_rate: np.float32
    decay_factor: np.float32


def run_pairwise_epoch(
    thread_pool: ThreadPool,
    matrix: CSRMatrix,
    item_counts: NDArray[np.int64],
    user_factors: FloatArray,
    item_factors: FloatArray,
    step: PairwiseStep,
    rng: np.random.Generator,
) -> float:
    """Update the factors in place, and return the sum of squared misranking probabilities."""
    width = user_factors.shape[1]
    shapes = (user_factors.shape, item_factors.shape)
    expected_shapes = ((len(matrix.indptr) - 1, width), (matrix.n_columns, width))
    if width % LANES or shapes != expected_shapes:
        raise ValueError(
            f"`user_factors` and `item_factors` must have shapes {expected_shapes}, "
            f"with a width that is a multiple of {LANES}; got {shapes}"
        )
    item_order = rng.permutation(matrix.n_columns).astype(np.int32)
    permuted_matrix = matrix._replace(columns=item_order.argsort().astype(np.int32)[matrix.columns])
    blocks = make_blocks(thread_pool, permuted_matrix, item_counts[item_order], rng)
    band_count = len(blocks.block_offsets)
    losses = np.zeros(band_count)
    kernel_arguments = (blocks, item_order, matrix, user_factors, item_factors, step, losses)
    for shift in rng.permutation(band_count):
        seeds = draw_seeds(rng, band_count)
        thread_pool.run_kernel(_update_blocks, int(shift), seeds, *kernel_arguments)
    return float(losses.sum())


@kernel
def _update_blocks(
    counter: AtomicCounter,
    shift: int,
    seeds: SeedArray,
    blocks: RatingBlocks,
    item_order: IndexArray,
    matrix: CSRMatrix,
    user_factors: FloatArray,
    item_factors: FloatArray,
    step: PairwiseStep,
    losses: NDArray[np.float64],
) -> None:
    """Run SGD on the blocks that pair user band b with item band b + `shift`, cyclically."""
    width = user_factors.shape[1]
    while True:
        band = atomic_fetch_add(counter)
        if band >= len(seeds):
            return
        block = (band + shift) % len(seeds)
        rng_state = seeds[band]
        loss = 0.0
        item_start = blocks.item_bounds[block]
        item_stop = blocks.item_bounds[block + 1]
        for entry in range(
            blocks.block_offsets[band, block], blocks.block_offsets[band, block + 1]
        ):
            user = load_scalar(blocks.users, entry)
            positive_item = load_scalar(item_order, load_scalar(blocks.items, entry))
            rng_state, sampled_index = draw_bounded_int(rng_state, item_stop - item_start)
            negative_item = load_scalar(item_order, item_start + sampled_index)
            if _has_entry(matrix, user, negative_item):
                continue
            user_offset = user * width
            positive_offset = positive_item * width
            negative_offset = negative_item * width
            positive_score = dot_product(
                user_factors, user_offset, item_factors, positive_offset, width
            )
            negative_score = dot_product(
                user_factors, user_offset, item_factors, negative_offset, width
            )
            error_probability = 1 / (1 + math.exp(positive_score - negative_score))
            step_size = np.float32(step.learning_rate * error_probability)
            loss = loss + error_probability * error_probability
            for k in range(0, width, LANES):
                prefetch(user_factors, load_scalar(blocks.users, entry + 2) * width + k)
                user_lanes = load_vector(user_factors, user_offset + k)
                positive_lanes = load_vector(item_factors, positive_offset + k)
                negative_lanes = load_vector(item_factors, negative_offset + k)
                store_vector(
                    user_factors,
                    user_offset + k,
                    step.decay_factor * user_lanes + step_size * (positive_lanes - negative_lanes),
                )
                store_vector(
                    item_factors,
                    positive_offset + k,
                    step.decay_factor * positive_lanes + step_size * user_lanes,
                )
                store_vector(
                    item_factors,
                    negative_offset + k,
                    step.decay_factor * negative_lanes - step_size * user_lanes,
                )
        losses[band] += loss


@inline_kernel
def _has_entry(matrix: CSRMatrix, row: int, column: int) -> bool:
    """Return whether the non-empty `row` contains `column`, by branch-free binary search."""
    start = load_scalar(matrix.indptr, row)
    length = load_scalar(matrix.indptr, row + 1) - start
    while length > 1:
        half_length = length // 2
        start = start + half_length * (load_scalar(matrix.columns, start + half_length) <= column)
        length = length - half_length
    return bool(load_scalar(matrix.columns, start) == column)
