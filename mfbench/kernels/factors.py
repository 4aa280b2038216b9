"""Latent factors and their priors, aligned allocation, and the scoring of (user, item) pairs."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.simd import load_scalar, load_vector, make_zero_vector, prefetch, reduce_add
from mfbench.kernels.threads import AtomicCounter, ThreadPool, atomic_fetch_add
from mfbench.serialization.tags import serializable

FloatArray = NDArray[np.floating[Any]]
Real = float | np.floating[Any]
IndexArray = NDArray[np.int32]
Tuple4 = tuple[Any, Any, Any, Any]

_CACHE_LINE_BYTES = 64
_PAIRS_PER_TASK = 16_384
_PREFETCH_DISTANCE = 6  # pairs between a prefetch and its use
_MAX_NUMPY_PAIRS = 256  # NumPy scores this many pairs in less time than numba takes to import


@serializable("Factors")
class Factors(NamedTuple):
    """A latent vector and a bias for each user, or for each item.

    `vectors` is padded with zero columns to a width that is a multiple of `LANES`.
    """

    vectors: FloatArray
    biases: FloatArray


@serializable("Prior")
class Prior(NamedTuple):
    """The L2 regularization of one `Factors`.

    Row r adds `vector_penalty[r] * |vector - mean|^2 + bias_penalty[r] * bias^2` to the objective.
    An infinite `bias_penalty` freezes the bias at its current value.
    """

    mean: FloatArray
    vector_penalty: FloatArray
    bias_penalty: FloatArray


def round_up_to_lanes(rank: int) -> int:
    return -(-rank // LANES) * LANES


def make_zero_factors(row_count: int, rank: int, dtype: DTypeLike = np.float32) -> Factors:
    vectors = aligned_zeros((row_count, round_up_to_lanes(rank)), dtype)
    return Factors(vectors, aligned_zeros(row_count, dtype))


def make_random_factors(
    rng: np.random.Generator, row_count: int, rank: int, scale: float, dtype: DTypeLike = np.float32
) -> Factors:
    """Return normally distributed vectors with standard deviation `scale`, and zero biases."""
    factors = make_zero_factors(row_count, rank, dtype)
    factors.vectors[:, :rank] = rng.standard_normal((row_count, rank), np.float32)
    factors.vectors[:] *= scale
    return factors


def make_zero_mean_prior(
    factors: Factors, vector_penalty: FloatArray | float, bias_penalty: FloatArray | float = np.inf
) -> Prior:
    """Return a zero-mean prior for `factors`. The default `bias_penalty` freezes the biases."""
    dtype = factors.vectors.dtype
    row_count, width = factors.vectors.shape
    return Prior(
        mean=np.zeros(width, dtype),
        vector_penalty=np.full(row_count, vector_penalty, dtype),
        bias_penalty=np.full(row_count, bias_penalty, dtype),
    )


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> FloatArray:
    """Return zeros aligned to a cache line, so that no SIMD load crosses a line boundary."""
    return _allocate_aligned(np.zeros, shape, dtype)


def aligned_empty(shape: int | tuple[int, ...], dtype: DTypeLike) -> FloatArray:
    """Return an uninitialized array that is aligned to a cache line."""
    return _allocate_aligned(np.empty, shape, dtype)


def as_aligned(array: FloatArray) -> FloatArray:
    """Return `array` if it is C-contiguous and aligned to a cache line, or else such a copy."""
    if array.flags.c_contiguous and not array.ctypes.data % _CACHE_LINE_BYTES:
        return array
    aligned_copy = aligned_empty(array.shape, array.dtype)
    aligned_copy[...] = array
    return aligned_copy


def _allocate_aligned(
    allocate: Callable[..., FloatArray], shape: int | tuple[int, ...], dtype: DTypeLike
) -> FloatArray:
    size = math.prod(shape) if isinstance(shape, tuple) else shape
    buffer = allocate(size + _CACHE_LINE_BYTES, dtype)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + size].reshape(shape)


def check_indices(indices: IndexArray, size: int) -> None:
    """Raise IndexError unless all `indices` are in [0, size). Kernels do not check bounds."""
    if len(indices) and not 0 <= indices.min() <= indices.max() < size:
        raise IndexError(
            f"indices must be in [0, {size - 1}]; got values in [{indices.min()}, {indices.max()}]"
        )


def check_shapes(factors: Factors, other_factors: Factors, prior: Prior | None = None) -> None:
    """Raise ValueError unless the shapes are consistent. `prior` belongs to `factors`."""
    row_count, width = factors.vectors.shape
    if width % LANES:
        raise ValueError(
            f"the width of `vectors` must be a multiple of {LANES}; got shape {(row_count, width)}"
        )
    shape_checks = [
        ("factors.biases", factors.biases, (row_count,)),
        ("other_factors.vectors", other_factors.vectors, (len(other_factors.biases), width)),
    ]
    if prior:
        shape_checks += [
            ("prior.mean", prior.mean, (width,)),
            ("prior.vector_penalty", prior.vector_penalty, (row_count,)),
            ("prior.bias_penalty", prior.bias_penalty, (row_count,)),
        ]
    for name, array, expected_shape in shape_checks:
        if array.shape != expected_shape:
            raise ValueError(f"`{name}` must have shape {expected_shape}; got {array.shape}")


def score_pairs(
    thread_pool: ThreadPool, users: Factors, items: Factors, rows: IndexArray, columns: IndexArray
) -> FloatArray:
    """Return the dot product plus both biases for each pair (rows[n], columns[n])."""
    check_shapes(users, items)
    check_indices(rows, len(users.biases))
    check_indices(columns, len(items.biases))
    if rows.shape != columns.shape:
        raise ValueError(
            f"`rows` and `columns` must have the same shape; got {rows.shape} and {columns.shape}"
        )
    if len(rows) <= _MAX_NUMPY_PAIRS:
        dot_products = np.vecdot(users.vectors[rows], items.vectors[columns])
        return np.asarray(users.biases[rows] + items.biases[columns] + dot_products)
    scores = np.empty(len(rows), users.vectors.dtype)
    thread_pool.run_kernel(_score_pairs_kernel, users, items, rows, columns, scores)
    return scores


@inline_kernel
def dot_product(
    left: FloatArray, left_offset: int, right: FloatArray, right_offset: int, width: int
) -> Any:
    """Return the dot product of the `width` elements that start at the two flat offsets."""
    partial_sums = make_zero_vector(left)
    for k in range(width // LANES):
        left_vector = load_vector(left, left_offset + k * LANES)
        right_vector = load_vector(right, right_offset + k * LANES)
        partial_sums += left_vector * right_vector
    return reduce_add(partial_sums)


@inline_kernel
def get_row_offsets_x4(rows: IndexArray, start: int, last_index: int, width: int) -> Tuple4:
    """Return the flat offsets of `rows[start : start + 4]`, clamping indices to `last_index`."""
    return (
        width * load_scalar(rows, min(start, last_index)),
        width * load_scalar(rows, min(start + 1, last_index)),
        width * load_scalar(rows, min(start + 2, last_index)),
        width * load_scalar(rows, min(start + 3, last_index)),
    )


@inline_kernel
def dot_product_x4(
    left: FloatArray, left_offset: int, right: FloatArray, right_offsets: Tuple4, width: int
) -> Tuple4:
    """Return the dot products of one row of `left` with four rows of `right`.

    The four independent accumulators hide the latency of the additions.
    """
    sum_0 = sum_1 = sum_2 = sum_3 = make_zero_vector(left)
    for vector_index in range(width // LANES):
        k = vector_index * LANES
        left_vector = load_vector(left, left_offset + k)
        sum_0 += left_vector * load_vector(right, right_offsets[0] + k)
        sum_1 += left_vector * load_vector(right, right_offsets[1] + k)
        sum_2 += left_vector * load_vector(right, right_offsets[2] + k)
        sum_3 += left_vector * load_vector(right, right_offsets[3] + k)
    return reduce_add(sum_0), reduce_add(sum_1), reduce_add(sum_2), reduce_add(sum_3)


@inline_kernel
def score_pair(users: Factors, items: Factors, user: int, item: int) -> Any:
    width = users.vectors.shape[1]
    bias_sum = load_scalar(users.biases, user) + load_scalar(items.biases, item)
    return bias_sum + dot_product(users.vectors, user * width, items.vectors, item * width, width)


@kernel
def _score_pairs_kernel(
    counter: AtomicCounter,
    users: Factors,
    items: Factors,
    rows: IndexArray,
    columns: IndexArray,
    out: FloatArray,
) -> None:
    width = users.vectors.shape[1]
    last_index = len(out) - 1
    while True:
        start = atomic_fetch_add(counter) * _PAIRS_PER_TASK
        if start >= len(out):
            return
        for n in range(start, min(start + _PAIRS_PER_TASK, len(out))):
            prefetch_index = min(n + _PREFETCH_DISTANCE, last_index)
            prefetch_row = load_scalar(rows, prefetch_index)
            prefetch_column = load_scalar(columns, prefetch_index)
            for k in range(width // LANES):
                prefetch(users.vectors, prefetch_row * width + k * LANES)
                prefetch(items.vectors, prefetch_column * width + k * LANES)
            out[n] = score_pair(users, items, load_scalar(rows, n), load_scalar(columns, n))
