"""Deterministic parallel iteration over ratings that are partitioned into a grid of blocks.

Users and items are each partitioned into bands, which partitions the ratings into blocks. In step
s of an epoch, user band b is paired with item band (b + shifts[s]) % band_count. A block may run
as soon as both of its bands have finished the previous step. No two threads therefore update the
same factor vector at once, and each vector's ratings are processed in a fixed order, so the result
does not depend on the thread count.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.random import SeedArray, draw_bounded_int, draw_seeds
from mfbench.kernels.simd import load_scalar, store_scalar
from mfbench.kernels.sparse import CSRMatrix, counts_to_indptr
from mfbench.kernels.threads import (
    AtomicCounter,
    ThreadPool,
    atomic_fetch_add,
    atomic_load,
    compare_and_increment,
    compute_balanced_bounds,
)

PREFETCH_DISTANCE = 6  # ratings between a prefetch and its use

_MAX_BANDS = 256
_MAX_POLL_COUNT = 20_000  # tens of microseconds, about the processing time of one block
_SLEEP_SECONDS = 5e-5


class RatingBlocks(NamedTuple):
    """Ratings grouped by block and shuffled within each block.

    Block (b, c) is the range `block_offsets[b, c]:block_offsets[b, c + 1]`. `users` and `items`
    end with `PREFETCH_DISTANCE` padding entries.
    """

    block_offsets: NDArray[np.int64]
    users: IndexArray
    items: IndexArray
    values: FloatArray
    user_counts: NDArray[np.int64]
    item_counts: NDArray[np.int64]
    item_bounds: NDArray[np.int64]

    def get_pairs(self) -> tuple[IndexArray, IndexArray]:
        """Return `users` and `items` without the prefetch padding."""
        return self.users[: len(self.values)], self.items[: len(self.values)]


class BlockSchedule(NamedTuple):
    """One thread's view of an epoch. The counters are shared and hold a step count per band."""

    block_offsets: NDArray[np.int64]
    shifts: NDArray[np.int64]
    claimed_steps: AtomicCounter
    finished_user_steps: AtomicCounter
    finished_item_steps: AtomicCounter
    start_band: int
    """The first band that this thread polls, so that user vectors stay in one core's cache."""


def make_blocks(
    thread_pool: ThreadPool,
    matrix: CSRMatrix,
    item_counts: NDArray[np.int64],
    rng: np.random.Generator,
    ratings_per_block: int = 6000,
) -> RatingBlocks:
    """Partition the user-by-item `matrix` into blocks of about `ratings_per_block` ratings."""
    rating_count = len(matrix.values)
    band_count = int(np.clip(round(math.sqrt(rating_count / ratings_per_block)), 1, _MAX_BANDS))
    item_bounds = _compute_band_bounds(counts_to_indptr(item_counts), band_count)
    item_bands = np.repeat(np.arange(band_count), np.diff(item_bounds))
    if len(item_bands) != matrix.n_columns:
        raise ValueError(
            f"`item_counts` must have length {matrix.n_columns}; got {len(item_counts)}"
        )
    blocks = RatingBlocks(
        block_offsets=np.zeros((band_count, band_count + 1), np.int64),
        users=np.zeros(rating_count + PREFETCH_DISTANCE, np.int32),
        items=np.zeros(rating_count + PREFETCH_DISTANCE, np.int32),
        values=np.empty_like(matrix.values),
        user_counts=np.diff(matrix.indptr),
        item_counts=item_counts,
        item_bounds=item_bounds,
    )
    seeds = draw_seeds(rng, band_count)
    user_bounds = _compute_band_bounds(matrix.indptr, band_count)
    thread_pool.run_kernel(_partition_ratings, matrix, user_bounds, item_bands, seeds, blocks)
    return blocks


def run_block_epoch(
    thread_pool: ThreadPool,
    blocks: RatingBlocks,
    rng: np.random.Generator,
    block_kernel: Callable[..., None],
    *args: object,
) -> None:
    """Call `block_kernel(schedule, *args)` on every thread until all blocks are processed.

    The kernel passes its `BlockSchedule` to `acquire_block` and `release_block`.
    """
    band_count = len(blocks.block_offsets)
    shifts = rng.permutation(band_count)
    claimed_steps, finished_user_steps, finished_item_steps = np.zeros((3, band_count), np.int64)
    thread_indices = iter(range(thread_pool.size))

    def process_blocks() -> None:
        start_band = next(thread_indices) * band_count // thread_pool.size
        schedule = BlockSchedule(
            blocks.block_offsets,
            shifts,
            claimed_steps,
            finished_user_steps,
            finished_item_steps,
            start_band,
        )
        block_kernel(schedule, *args)
        while claimed_steps.min() < band_count:
            time.sleep(_SLEEP_SECONDS)  # yield the core to the thread that blocks this one
            block_kernel(schedule, *args)

    thread_pool.run_on_all_threads(process_blocks)


@inline_kernel
def acquire_block(schedule: BlockSchedule) -> tuple[int, int, int]:
    """Claim a ready block and return its user band and the start and stop of its ratings.

    The band is -1 if all blocks are claimed, or none is ready within `_MAX_POLL_COUNT` polls.
    """
    band_count = len(schedule.shifts)
    band = schedule.start_band - 1
    consecutive_claimed_bands = 0
    for _ in range(_MAX_POLL_COUNT):
        band = (band + 1) % band_count
        step = atomic_load(schedule.finished_user_steps, band)
        if atomic_load(schedule.claimed_steps, band) == band_count:
            consecutive_claimed_bands += 1
        else:
            consecutive_claimed_bands = 0
        if consecutive_claimed_bands == band_count:
            break
        if step == band_count or atomic_load(schedule.claimed_steps, band) != step:
            continue
        item_band = (band + load_scalar(schedule.shifts, step)) % band_count
        if atomic_load(schedule.finished_item_steps, item_band) != step:
            continue
        if compare_and_increment(schedule.claimed_steps, band, step):
            block_index = band * (band_count + 1) + item_band
            start = load_scalar(schedule.block_offsets, block_index)
            stop = load_scalar(schedule.block_offsets, block_index + 1)
            return band, start, stop
    return -1, 0, 0


@inline_kernel
def release_block(schedule: BlockSchedule, band: int) -> None:
    """Mark the block that was acquired for the user band `band` as finished."""
    step = atomic_load(schedule.finished_user_steps, band)
    item_band = (band + load_scalar(schedule.shifts, step)) % len(schedule.shifts)
    compare_and_increment(schedule.finished_item_steps, item_band, step)
    compare_and_increment(schedule.finished_user_steps, band, step)


def _compute_band_bounds(indptr: NDArray[np.int64], band_count: int) -> NDArray[np.int64]:
    """Return balanced band bounds, aligned to 16 rows to prevent false sharing of biases."""
    bounds = compute_balanced_bounds(indptr, band_count)
    bounds[:-1] -= bounds[:-1] % 16
    return bounds


@kernel
def _partition_ratings(
    counter: AtomicCounter,
    matrix: CSRMatrix,
    user_bounds: NDArray[np.int64],
    item_bands: NDArray[np.int64],
    seeds: SeedArray,
    blocks: RatingBlocks,
) -> None:
    """Distribute each user band's ratings to its blocks with an inside-out Fisher-Yates shuffle."""
    band_count = len(seeds)
    while True:
        band = atomic_fetch_add(counter)
        if band >= band_count:
            return
        offsets = blocks.block_offsets[band]
        block_sizes = np.zeros(band_count, np.int64)
        rng_state = seeds[band]
        offsets[0] = matrix.indptr[user_bounds[band]]
        for entry in range(offsets[0], matrix.indptr[user_bounds[band + 1]]):
            offsets[load_scalar(item_bands, load_scalar(matrix.columns, entry)) + 1] += 1
        for block in range(band_count):
            offsets[block + 1] += offsets[block]
        for user in range(user_bounds[band], user_bounds[band + 1]):
            for entry in range(matrix.indptr[user], matrix.indptr[user + 1]):
                item = load_scalar(matrix.columns, entry)
                block = load_scalar(item_bands, item)
                block_start = load_scalar(offsets, block)
                block_size = load_scalar(block_sizes, block)
                store_scalar(block_sizes, block, block_size + 1)
                rng_state, random_offset = draw_bounded_int(rng_state, block_size + 1)
                index = block_start + random_offset
                end_index = block_start + block_size
                _insert_value(blocks.users, index, end_index, user)
                _insert_value(blocks.items, index, end_index, item)
                _insert_value(blocks.values, index, end_index, load_scalar(matrix.values, entry))


@inline_kernel
def _insert_value(array: FloatArray | IndexArray, index: int, end_index: int, value: float) -> None:
    """Move `array[index]` to `array[end_index]`, then store `value` at `index`."""
    store_scalar(array, end_index, load_scalar(array, index))
    store_scalar(array, index, value)
