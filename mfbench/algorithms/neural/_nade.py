"""The sparse forward and backward passes of CF-NADE over one batch of samples.

Weights have shape (units, levels, width). A batch is a matrix of shape (units, samples), in which
a rating at level l is stored as l + 1 if it is context and as -(l + 1) if it is a target. Each pass
iterates over units, so it reads the large weight arrays once, sequentially, and applies the Adam
update while they are in cache.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.factors import (
    FloatArray,
    IndexArray,
    Tuple4,
    aligned_empty,
    dot_product_x4,
    get_row_offsets_x4,
)
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.optimizers import AdamStep, apply_adam_update
from mfbench.kernels.products import add_scaled, fill_zeros, reduce_partial_sums
from mfbench.kernels.random import draw_bounded_int
from mfbench.kernels.simd import (
    load_scalar,
    load_vector,
    make_zero_vector,
    prefetch,
    store_scalar,
    store_vector,
)
from mfbench.kernels.sparse import CSRMatrix, counts_to_indptr, transpose
from mfbench.kernels.threads import (
    AtomicCounter,
    ThreadPool,
    atomic_fetch_add,
    compute_balanced_bounds,
)

Int64Array = NDArray[np.int64]

# Each chunk of units accumulates into a separate array of shape (samples, width).
_DEFAULT_CHUNK_COUNT = 8
_RATINGS_PER_CHUNK = 1 << 15
_UPDATE_COST_IN_RATINGS = 16  # updating a unit's weights takes as long as this many ratings
_ENCODER_TASK_COUNT = 256


class DecoderInputs(NamedTuple):
    """The hidden activations, the output layer and the loss settings for one batch."""

    hidden: FloatArray
    weights: FloatArray
    biases: FloatArray
    sample_weights: FloatArray
    share_weights: bool
    ordinal_weight: float


class _NadeWorkspace(NamedTuple):
    """One thread's buffers for the current unit."""

    gradient: FloatArray  # (levels, width)
    sample_indices: IndexArray  # of the unit's targets
    target_levels: IndexArray
    scores: FloatArray  # (4 targets, levels)
    product_gradients: FloatArray  # (levels, 4 targets), with respect to each dot product
    exp_scores: FloatArray  # (levels,)
    score_gradients: FloatArray  # (levels,)


def make_batch(
    thread_pool: ThreadPool,
    train_levels: CSRMatrix,
    samples: Int64Array,
    context_sizes: Int64Array,
    seed: np.uint64,
) -> CSRMatrix:
    """Return the batch for the rows `samples` of `train_levels`.

    For sample i, `context_sizes[i]` random ratings are context and the others are targets.
    """
    indptr = counts_to_indptr(train_levels.indptr[samples + 1] - train_levels.indptr[samples])
    columns = np.empty(indptr[-1], np.int32)
    values = np.empty(indptr[-1], np.float32)
    by_sample = CSRMatrix(indptr, columns, values, train_levels.n_columns)
    _fill_batch(train_levels, samples, context_sizes, seed, by_sample)
    return transpose(thread_pool, by_sample)


def encode_batch(
    thread_pool: ThreadPool, batch: CSRMatrix, weights: FloatArray, share_weights: bool
) -> FloatArray:
    """Return the sum of the weights of each sample's context ratings, of shape (samples, width).

    With `share_weights`, a rating also adds the weights of all lower levels.
    """
    chunk_bounds, partial_sums = _partition_batch(batch, weights)
    kernel_args = (chunk_bounds, batch, weights, share_weights, partial_sums)
    _run_with_workspace(thread_pool, batch, weights, _encode_kernel, *kernel_args)
    out = aligned_empty(partial_sums.shape[1:], partial_sums.dtype)
    return reduce_partial_sums(thread_pool, partial_sums, out)


def update_encoder(
    thread_pool: ThreadPool,
    batch: CSRMatrix,
    weights: FloatArray,
    encoding_gradients: FloatArray,
    share_weights: bool,
    adam_step: AdamStep,
) -> None:
    """Update `weights`, given the loss gradient with respect to the result of `encode_batch`."""
    _validate_batch_shapes(batch, weights, encoding_gradients)
    task_bounds = np.linspace(0, len(weights), _ENCODER_TASK_COUNT + 1).astype(np.int64)
    kernel_args = (task_bounds, batch, encoding_gradients, share_weights, adam_step)
    _run_with_workspace(thread_pool, batch, weights, _update_encoder_kernel, *kernel_args)


def decode_batch(
    thread_pool: ThreadPool,
    batch: CSRMatrix,
    inputs: DecoderInputs,
    weight_step: AdamStep,
    bias_step: AdamStep,
) -> tuple[float, float, FloatArray]:
    """Score the targets and update the output layer.

    Returns the weighted loss, the squared error of the expected levels, and the loss gradient with
    respect to `inputs.hidden`.
    """
    _validate_batch_shapes(batch, inputs.weights, inputs.hidden)
    chunk_bounds, partial_gradients = _partition_batch(batch, inputs.weights)
    chunk_metrics = np.zeros((len(partial_gradients), 2))
    bias_gradient = np.zeros_like(inputs.biases)
    _run_with_workspace(
        thread_pool,
        batch,
        inputs.weights,
        _decode_kernel,
        chunk_bounds,
        batch,
        inputs,
        weight_step,
        bias_gradient,
        partial_gradients,
        chunk_metrics,
    )
    bias_step.apply_gradient(thread_pool, bias_gradient)
    loss, squared_error = chunk_metrics.sum(axis=0)
    out = np.empty_like(inputs.hidden)
    return loss, squared_error, reduce_partial_sums(thread_pool, partial_gradients, out)


def _run_with_workspace(
    thread_pool: ThreadPool,
    batch: CSRMatrix,
    weights: FloatArray,
    kernel_function: Callable[..., None],
    *args: object,
) -> None:
    """Call `ThreadPool.run_kernel`, appending a per-thread `_NadeWorkspace` to `args`."""
    _, level_count, width = weights.shape

    def run_thread(counter: AtomicCounter) -> None:
        workspace = _NadeWorkspace(
            gradient=aligned_empty((level_count, width), weights.dtype),
            sample_indices=np.empty(batch.n_columns, np.int32),
            target_levels=np.empty(batch.n_columns, np.int32),
            scores=np.empty((4, level_count)),
            product_gradients=np.empty((level_count, 4), weights.dtype),
            exp_scores=np.empty(level_count),
            score_gradients=np.empty(level_count),
        )
        kernel_function(counter, *args, workspace)

    thread_pool.run_kernel(run_thread)


def _validate_batch_shapes(
    batch: CSRMatrix, weights: FloatArray, sample_vectors: FloatArray
) -> None:
    unit_count, level_count, width = weights.shape
    batch_shape = (len(batch.indptr) - 1, batch.n_columns)
    max_level = np.abs(batch.values).max()
    if (
        width % LANES
        or unit_count != batch_shape[0]
        or sample_vectors.shape != (batch_shape[1], width)
        or max_level > level_count
    ):
        raise ValueError(
            f"`weights` of shape {weights.shape} and `sample_vectors` of shape "
            f"{sample_vectors.shape} must match a batch of shape {batch_shape} with "
            f"{max_level:.0f} levels, and have a width that is a multiple of {LANES}"
        )


def _partition_batch(batch: CSRMatrix, weights: FloatArray) -> tuple[Int64Array, FloatArray]:
    """Return the bounds of balanced chunks of units, and a (chunks, samples, width) buffer."""
    max_chunk_count = max(_DEFAULT_CHUNK_COUNT, len(batch.values) // _RATINGS_PER_CHUNK)
    chunk_count = min(len(batch.values) // (8 * batch.n_columns) + 1, max_chunk_count)
    partial_sums = aligned_empty((chunk_count, batch.n_columns, weights.shape[2]), weights.dtype)
    _validate_batch_shapes(batch, weights, partial_sums[0])
    cumulative_costs = batch.indptr + _UPDATE_COST_IN_RATINGS * np.arange(len(batch.indptr))
    return compute_balanced_bounds(cumulative_costs, chunk_count), partial_sums


@kernel
def _fill_batch(
    train_levels: CSRMatrix,
    samples: Int64Array,
    context_sizes: Int64Array,
    rng_state: np.uint64,
    by_sample: CSRMatrix,
) -> None:
    """Fill `by_sample`, choosing exactly `context_sizes[i]` entries by selection sampling."""
    for i, sample in enumerate(samples):
        remaining_count = context_sizes[i]
        output_entry = by_sample.indptr[i]
        stop = train_levels.indptr[sample + 1]
        for entry in range(train_levels.indptr[sample], stop):
            rng_state, random_int = draw_bounded_int(rng_state, stop - entry)
            is_context = int(random_int < remaining_count)
            sign = 2 * is_context - 1
            by_sample.columns[output_entry] = load_scalar(train_levels.columns, entry)
            by_sample.values[output_entry] = sign * (load_scalar(train_levels.values, entry) + 1)
            remaining_count -= is_context
            output_entry += 1


@kernel
def _encode_kernel(
    counter: AtomicCounter,
    chunk_bounds: Int64Array,
    batch: CSRMatrix,
    weights: FloatArray,
    share_weights: bool,
    partial_sums: FloatArray,
    workspace: _NadeWorkspace,
) -> None:
    _, level_count, width = weights.shape
    level_weights = workspace.gradient  # reused as a buffer
    one = weights.dtype.type(1)
    while True:
        chunk_index = atomic_fetch_add(counter)
        if chunk_index >= len(partial_sums):
            return
        fill_zeros(partial_sums, chunk_index * batch.n_columns * width, batch.n_columns * width)
        for unit in range(chunk_bounds[chunk_index], chunk_bounds[chunk_index + 1]):
            if batch.indptr[unit] == batch.indptr[unit + 1]:
                continue
            for block_index in range(width // LANES):
                k = block_index * LANES
                accumulator = make_zero_vector(level_weights)
                for level in range(level_count):
                    offset = (unit * level_count + level) * width + k
                    prefetch(weights, offset + level_count * width)
                    if share_weights:
                        accumulator = accumulator + load_vector(weights, offset)
                    else:
                        accumulator = load_vector(weights, offset)
                    store_vector(level_weights, level * width + k, accumulator)
            for entry in range(batch.indptr[unit], batch.indptr[unit + 1]):
                level = int(load_scalar(batch.values, entry)) - 1
                if level >= 0:
                    sample = load_scalar(batch.columns, entry)
                    offset = (chunk_index * batch.n_columns + sample) * width
                    add_scaled(partial_sums, offset, one, level_weights, level * width, width)


@kernel
def _update_encoder_kernel(
    counter: AtomicCounter,
    task_bounds: Int64Array,
    batch: CSRMatrix,
    encoding_gradients: FloatArray,
    share_weights: bool,
    adam_step: AdamStep,
    workspace: _NadeWorkspace,
) -> None:
    gradient = workspace.gradient
    level_count, width = gradient.shape
    unit_size = level_count * width
    one = gradient.dtype.type(1)
    while True:
        task_index = atomic_fetch_add(counter)
        if task_index >= len(task_bounds) - 1:
            return
        for unit in range(task_bounds[task_index], task_bounds[task_index + 1]):
            fill_zeros(gradient, 0, unit_size)
            for entry in range(batch.indptr[unit], batch.indptr[unit + 1]):
                level = int(load_scalar(batch.values, entry)) - 1
                if level >= 0:
                    offset = load_scalar(batch.columns, entry) * width
                    add_scaled(gradient, level * width, one, encoding_gradients, offset, width)
            if share_weights:
                for level in range(level_count - 1, 0, -1):
                    add_scaled(gradient, (level - 1) * width, one, gradient, level * width, width)
            apply_adam_update(adam_step, unit * unit_size, gradient, 0, unit_size)


@kernel
def _decode_kernel(
    counter: AtomicCounter,
    chunk_bounds: Int64Array,
    batch: CSRMatrix,
    inputs: DecoderInputs,
    adam_step: AdamStep,
    bias_gradient: FloatArray,
    partial_gradients: FloatArray,
    chunk_metrics: FloatArray,
    workspace: _NadeWorkspace,
) -> None:
    """Process each unit's targets in groups of four, padded by repeating the last target."""
    _, level_count, width = inputs.weights.shape
    unit_size = level_count * width
    prefetch_arrays = (
        adam_step.first_moments,
        adam_step.second_moments,
        adam_step.weights[unit_size:],
    )
    while True:
        chunk_index = atomic_fetch_add(counter)
        if chunk_index >= len(chunk_metrics):
            return
        hidden_gradients = partial_gradients[chunk_index]
        loss = 0.0
        squared_error = 0.0
        fill_zeros(hidden_gradients, 0, hidden_gradients.size)
        for unit in range(chunk_bounds[chunk_index], chunk_bounds[chunk_index + 1]):
            fill_zeros(workspace.gradient, 0, unit_size)
            target_count = 0
            for entry in range(batch.indptr[unit], batch.indptr[unit + 1]):
                # Branch-free filter: a context entry is overwritten by the next entry.
                column = load_scalar(batch.columns, entry)
                store_scalar(workspace.sample_indices, target_count, column)
                signed_level = load_scalar(batch.values, entry)
                store_scalar(workspace.target_levels, target_count, -int(signed_level) - 1)
                target_count += signed_level < 0
            for start in range(0, target_count, 4):
                offsets = get_row_offsets_x4(
                    workspace.sample_indices, start, target_count - 1, width
                )
                _compute_level_scores(inputs, unit, offsets, workspace.scores)
                for i in range(min(4, target_count - start)):
                    target_level = load_scalar(workspace.target_levels, start + i)
                    sample = load_scalar(workspace.sample_indices, start + i)
                    target_loss, expected_level = _compute_loss(
                        workspace.scores[i], target_level, inputs.ordinal_weight, workspace
                    )
                    sample_weight = inputs.sample_weights[sample]
                    loss += sample_weight * target_loss
                    squared_error += (expected_level - target_level) ** 2
                    level_gradient = 0.0
                    for level in range(level_count - 1, -1, -1):
                        shared_gradient = level_gradient if inputs.share_weights else 0.0
                        level_gradient = workspace.score_gradients[level] + shared_gradient
                        workspace.product_gradients[level, i] = sample_weight * level_gradient
                        bias_gradient[unit, level] += sample_weight * level_gradient
                workspace.product_gradients[:, target_count - start :] = 0
                next_offsets = get_row_offsets_x4(
                    workspace.sample_indices, start + 4, target_count - 1, width
                )
                _accumulate_hidden_gradients(
                    inputs.weights,
                    unit,
                    workspace.product_gradients,
                    offsets,
                    hidden_gradients,
                    prefetch_arrays[start // 4 % 3],
                )
                _accumulate_weight_gradient(
                    inputs.hidden,
                    workspace.product_gradients,
                    offsets,
                    next_offsets,
                    workspace.gradient,
                    hidden_gradients,
                )
            apply_adam_update(adam_step, unit * unit_size, workspace.gradient, 0, unit_size)
        chunk_metrics[chunk_index, 0] = loss
        chunk_metrics[chunk_index, 1] = squared_error


@inline_kernel
def _compute_level_scores(
    inputs: DecoderInputs, unit: int, offsets: Tuple4, scores: FloatArray
) -> None:
    """Fill `scores`, of shape (4, levels), for the four rows of `inputs.hidden` at `offsets`."""
    _, level_count, width = inputs.weights.shape
    for level in range(level_count):
        row = unit * level_count + level
        products = dot_product_x4(inputs.weights, row * width, inputs.hidden, offsets, width)
        for i in range(4):
            if inputs.share_weights and level > 0:
                lower_level_score = load_scalar(scores, i * level_count + level - 1)
            else:
                lower_level_score = 0.0
            score = lower_level_score + products[i] + load_scalar(inputs.biases, row)
            store_scalar(scores, i * level_count + level, score)


@inline_kernel
def _accumulate_hidden_gradients(
    weights: FloatArray,
    unit: int,
    product_gradients: FloatArray,
    offsets: Tuple4,
    hidden_gradients: FloatArray,
    prefetch_array: FloatArray,
) -> None:
    """Add to `hidden_gradients` at `offsets`, and prefetch the unit's range of `prefetch_array`."""
    _, level_count, width = weights.shape
    for block_index in range(width // LANES):
        k = block_index * LANES
        gradient_0 = load_vector(hidden_gradients, offsets[0] + k)
        gradient_1 = load_vector(hidden_gradients, offsets[1] + k)
        gradient_2 = load_vector(hidden_gradients, offsets[2] + k)
        gradient_3 = load_vector(hidden_gradients, offsets[3] + k)
        for level in range(level_count):
            weight_offset = (unit * level_count + level) * width + k
            prefetch(prefetch_array, weight_offset)
            level_weights = load_vector(weights, weight_offset)
            gradient_0 = gradient_0 + load_scalar(product_gradients, 4 * level) * level_weights
            gradient_1 = gradient_1 + load_scalar(product_gradients, 4 * level + 1) * level_weights
            gradient_2 = gradient_2 + load_scalar(product_gradients, 4 * level + 2) * level_weights
            gradient_3 = gradient_3 + load_scalar(product_gradients, 4 * level + 3) * level_weights
        # Padding repeats an offset, so store in reverse order to let the real target write last.
        store_vector(hidden_gradients, offsets[3] + k, gradient_3)
        store_vector(hidden_gradients, offsets[2] + k, gradient_2)
        store_vector(hidden_gradients, offsets[1] + k, gradient_1)
        store_vector(hidden_gradients, offsets[0] + k, gradient_0)


@inline_kernel
def _accumulate_weight_gradient(
    hidden: FloatArray,
    product_gradients: FloatArray,
    offsets: Tuple4,
    next_offsets: Tuple4,
    weight_gradient: FloatArray,
    hidden_gradients: FloatArray,
) -> None:
    """Add four targets' terms to `weight_gradient`, and prefetch the rows at `next_offsets`."""
    level_count, width = weight_gradient.shape
    for block_index in range(width // LANES):
        k = block_index * LANES
        for next_offset in next_offsets:
            prefetch(hidden, next_offset + k)
            prefetch(hidden_gradients, next_offset + k)
        hidden_0 = load_vector(hidden, offsets[0] + k)
        hidden_1 = load_vector(hidden, offsets[1] + k)
        hidden_2 = load_vector(hidden, offsets[2] + k)
        hidden_3 = load_vector(hidden, offsets[3] + k)
        for level in range(level_count):
            accumulator = load_vector(weight_gradient, level * width + k)
            accumulator = accumulator + load_scalar(product_gradients, 4 * level) * hidden_0
            accumulator = accumulator + load_scalar(product_gradients, 4 * level + 1) * hidden_1
            accumulator = accumulator + load_scalar(product_gradients, 4 * level + 2) * hidden_2
            accumulator = accumulator + load_scalar(product_gradients, 4 * level + 3) * hidden_3
            store_vector(weight_gradient, level * width + k, accumulator)


@inline_kernel
def _compute_loss(
    scores: FloatArray, target_level: int, ordinal_weight: float, workspace: _NadeWorkspace
) -> tuple[float, float]:
    """Return the loss and the expected level, and fill `workspace.score_gradients`.

    The loss is `ordinal_weight * ordinal loss + (1 - ordinal_weight) * cross-entropy`.
    """
    exp_scores = workspace.exp_scores
    gradients = workspace.score_gradients
    level_count = len(scores)
    max_score = scores[0]
    normalizer = 0.0
    weighted_level_sum = 0.0
    for level in range(level_count):
        max_score = max(max_score, scores[level])
    for level in range(level_count):
        exp_scores[level] = math.exp(max(scores[level] - max_score, -60.0))
        normalizer += exp_scores[level]
        weighted_level_sum += level * exp_scores[level]
    for level in range(level_count):
        probability = exp_scores[level] / normalizer
        gradients[level] = (1 - ordinal_weight) * (probability - (level == target_level))
    # From each end of the scale to the target, every level must rank above all preceding levels.
    likelihood = 1.0
    for start_level, direction in ((0, 1), (level_count - 1, -1)):
        cumulative_sum = 0.0
        for level in range(start_level, target_level + direction, direction):
            cumulative_sum += exp_scores[level]
            likelihood *= exp_scores[level] / cumulative_sum
            gradients[level] -= ordinal_weight
            for j in range(start_level, level + direction, direction):
                gradients[j] += exp_scores[j] * (ordinal_weight / cumulative_sum)
    ordinal_term = -ordinal_weight * math.log(max(likelihood, 1e-300))
    loss = ordinal_term - (1 - ordinal_weight) * math.log(exp_scores[target_level] / normalizer)
    return loss, weighted_level_sum / normalizer
