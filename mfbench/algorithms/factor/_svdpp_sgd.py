"""The SGD kernel of SVD++ and timeSVD++. It keeps the implicit item factors fixed."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfbench.kernels.blocks import (
    PREFETCH_DISTANCE,
    BlockSchedule,
    RatingBlocks,
    acquire_block,
    release_block,
)
from mfbench.kernels.factors import Factors, FloatArray, IndexArray, Real, dot_product
from mfbench.kernels.jit import inline_kernel, kernel
from mfbench.kernels.lanes import LANES
from mfbench.kernels.products import add_scaled
from mfbench.kernels.simd import load_scalar, load_vector, prefetch, store_scalar, store_vector
from mfbench.serialization.tags import serializable


@serializable("TimeTerms")
class TimeTerms(NamedTuple):
    """The time-dependent parameters of timeSVD++."""

    drift: Factors
    """Per user, the coefficients of `TimeCovariates.deviation` in the factors and the bias."""
    day_factors: Factors
    """One row per (user, day) in the training set. The vectors may have zero columns."""
    period_biases: FloatArray
    """One bias per (item, period)."""


class TimeCovariates(NamedTuple):
    """Per rating, the drift covariate and the indices into `TimeTerms`."""

    deviation: FloatArray
    day_index: IndexArray
    period_index: NDArray[np.int64]


class SGDHyperparameters(NamedTuple):
    """The learning rates and the per-rating L2 regularization of one epoch."""

    learning_rate: float
    reg: float
    bias_reg: float
    drift_rate: float
    drift_reg: float
    day_rate: float
    day_reg: float


@kernel
def run_svdpp_epoch(
    schedule: BlockSchedule,
    blocks: RatingBlocks,
    users: Factors,
    items: Factors,
    implicit_sums: FloatArray,
    time_terms: TimeTerms | None,
    covariates: TimeCovariates | None,
    hyperparameters: SGDHyperparameters,
    losses: FloatArray,
) -> None:
    """Update `users`, `items` and `time_terms` in place, and add the squared errors to `losses`.

    `implicit_sums` has each user's implicit term. `covariates` are in the order of `blocks`.
    """
    width = implicit_sums.shape[1]
    float_type = implicit_sums.dtype.type
    user_vector = np.empty(width, implicit_sums.dtype)
    learning_rate = float_type(hyperparameters.learning_rate)
    decay = float_type(1 - learning_rate * hyperparameters.reg)
    bias_decay = float_type(1 - learning_rate * hyperparameters.bias_reg)
    while True:
        band, start, stop = acquire_block(schedule)
        if band < 0:
            return
        loss = 0.0
        for entry in range(start, stop):
            user = load_scalar(blocks.users, entry)
            item = load_scalar(blocks.items, entry)
            prefetch_offset = load_scalar(blocks.users, entry + PREFETCH_DISTANCE) * width
            for lane in range(width // LANES):
                k = user * width + lane * LANES
                prefetch(users.vectors, prefetch_offset + lane * LANES)
                prefetch(implicit_sums, prefetch_offset + lane * LANES)
                vector_sum = load_vector(users.vectors, k) + load_vector(implicit_sums, k)
                store_vector(user_vector, lane * LANES, vector_sum)
            score = load_scalar(users.biases, user) + load_scalar(items.biases, item)
            if time_terms is not None and covariates is not None:
                score += _add_time_terms(time_terms, covariates, user, entry, user_vector)
            error = load_scalar(blocks.values, entry) - score
            error -= dot_product(user_vector, 0, items.vectors, item * width, width)
            loss = loss + error * error
            step = float_type(learning_rate * error)
            store_scalar(users.biases, user, bias_decay * load_scalar(users.biases, user) + step)
            store_scalar(items.biases, item, bias_decay * load_scalar(items.biases, item) + step)
            if time_terms is not None and covariates is not None:
                _update_time_terms(
                    time_terms, covariates, hyperparameters, user, entry, error, items.vectors, item
                )
            _update_vector(
                users.vectors, user * width, decay, step, items.vectors, item * width, width
            )
            _update_vector(items.vectors, item * width, decay, step, user_vector, 0, width)
        losses[band] += loss
        release_block(schedule, band)


@inline_kernel
def _update_vector(
    target: FloatArray,
    target_offset: int,
    decay: Real,
    step: Real,
    source: FloatArray,
    source_offset: int,
    width: int,
) -> None:
    """Set `target = decay * target + step * source` on `width` elements from the flat offsets."""
    for lane in range(width // LANES):
        k = lane * LANES
        store_vector(
            target,
            target_offset + k,
            decay * load_vector(target, target_offset + k)
            + step * load_vector(source, source_offset + k),
        )


@inline_kernel
def _add_time_terms(
    time_terms: TimeTerms,
    covariates: TimeCovariates,
    user: int,
    entry: int,
    user_vector: FloatArray,
) -> Any:
    """Add the time-dependent factors to `user_vector`, and return the time-dependent bias."""
    width = len(user_vector)
    day_width = time_terms.day_factors.vectors.shape[1]
    deviation = covariates.deviation[entry]
    day = covariates.day_index[entry]
    add_scaled(user_vector, 0, deviation, time_terms.drift.vectors, user * width, width)
    add_scaled(
        user_vector,
        0,
        user_vector.dtype.type(1),
        time_terms.day_factors.vectors,
        day * day_width,
        day_width,
    )
    user_bias = time_terms.drift.biases[user] * deviation + time_terms.day_factors.biases[day]
    return user_bias + time_terms.period_biases[covariates.period_index[entry]]


@inline_kernel
def _update_time_terms(
    time_terms: TimeTerms,
    covariates: TimeCovariates,
    hyperparameters: SGDHyperparameters,
    user: int,
    entry: int,
    error: float,
    item_vectors: FloatArray,
    item: int,
) -> None:
    """Apply the SGD update of the rating `entry` to its drift, day and period parameters."""
    width = item_vectors.shape[1]
    day_width = time_terms.day_factors.vectors.shape[1]
    day = covariates.day_index[entry]
    period = covariates.period_index[entry]
    decay = 1 - hyperparameters.drift_rate * hyperparameters.drift_reg
    step = hyperparameters.drift_rate * error * covariates.deviation[entry]
    time_terms.drift.biases[user] = decay * time_terms.drift.biases[user] + step
    _update_vector(
        time_terms.drift.vectors, user * width, decay, step, item_vectors, item * width, width
    )
    decay = 1 - hyperparameters.day_rate * hyperparameters.day_reg
    step = hyperparameters.day_rate * error
    time_terms.day_factors.biases[day] = decay * time_terms.day_factors.biases[day] + step
    _update_vector(
        time_terms.day_factors.vectors,
        day * day_width,
        decay,
        step,
        item_vectors,
        item * width,
        day_width,
    )
    time_terms.period_biases[period] = decay * time_terms.period_biases[period] + step
