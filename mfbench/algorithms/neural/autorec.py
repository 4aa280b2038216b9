"""AutoRec, an autoencoder for collaborative filtering (Sedhain et al. 2015)."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.backoff import BackoffMixin
from mfbench.algorithms._shared.rating_scaler import RatingScaler
from mfbench.algorithms._shared.shape_validation import validate_factors
from mfbench.algorithms.base import FitContext, Progress, require_resolved
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.neural._decoder import compute_decoder_gradients
from mfbench.algorithms.neural._samples import (
    SampleAxis,
    build_sample_matrix,
    get_sample_matrix_shape,
    get_sample_unit_indices,
)
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import (
    Factors,
    FloatArray,
    aligned_empty,
    aligned_zeros,
    make_random_factors,
    score_pairs,
)
from mfbench.kernels.optimizers import RProp, WeightDict, zeros_like
from mfbench.kernels.sparse import CSRMatrix, partition_rows
from mfbench.kernels.sparsity_pattern import SparsityPattern
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_SAMPLES_PER_TASK = 128


class AutoRecBackend:
    """The forward and backward passes over the observed ratings `by_unit` (units x samples)."""

    def __init__(self, thread_pool: ThreadPool, by_unit: CSRMatrix, hidden_size: int) -> None:
        self.thread_pool = thread_pool
        self.hidden_size = hidden_size
        self._pattern = SparsityPattern(thread_pool, by_unit)
        self._encoder_product = self._pattern.make_transposed_matmul(by_unit.values)

    def compute_hidden(self, weights: WeightDict, out: FloatArray) -> None:
        """Write the hidden activations of every sample to `out`."""
        self.apply_activation(weights, self._encoder_product(weights["encoder"], out))

    def apply_activation(self, weights: WeightDict, hidden: FloatArray) -> None:
        """Add the bias to `hidden` and apply the sigmoid in place, with zeros in the padding."""

        def apply_sigmoid(samples: slice) -> None:
            activations = hidden[samples]
            activations += weights["hidden_bias"]
            # sigmoid(x) = (tanh(x / 2) + 1) / 2, which cannot overflow.
            activations *= 0.5
            np.tanh(activations, out=activations)
            activations += 1
            activations *= 0.5
            activations[:, self.hidden_size :] = 0

        self.thread_pool.parallel_for(len(hidden), _SAMPLES_PER_TASK, apply_sigmoid)

    def compute_gradients(self, weights: WeightDict, hidden: FloatArray, out: WeightDict) -> float:
        """Fill `out` with the gradients of the squared error, and return that error."""
        by_unit = self._pattern.csr
        output_gradients = np.empty_like(by_unit.values)
        squared_errors = np.empty(len(weights["output_bias"]))
        self.thread_pool.run_kernel(
            compute_decoder_gradients,
            partition_rows(by_unit),
            by_unit,
            hidden,
            Factors(weights["decoder"], weights["output_bias"]),
            Factors(out["decoder"], out["output_bias"]),
            output_gradients,
            squared_errors,
        )
        hidden_gradients = aligned_empty(hidden.shape, hidden.dtype)
        self._pattern.make_transposed_matmul(output_gradients)(weights["decoder"], hidden_gradients)
        task_count = math.ceil(len(hidden) / _SAMPLES_PER_TASK)
        partial_sums = np.empty((task_count, hidden.shape[1]))

        def backpropagate_sigmoid(samples: slice) -> None:
            hidden_gradients[samples] *= hidden[samples] * (1 - hidden[samples])
            partial_sums[samples.start // _SAMPLES_PER_TASK] = hidden_gradients[samples].sum(axis=0)

        self.thread_pool.parallel_for(len(hidden), _SAMPLES_PER_TASK, backpropagate_sigmoid)
        out["hidden_bias"][:] = partial_sums.sum(axis=0)
        self._pattern.make_matmul(by_unit.values)(hidden_gradients, out["encoder"])
        return float(squared_errors.sum())


@serializable("AutoRecModel")
@dataclass(frozen=True)
class AutoRecModel(Model):
    """A fitted AutoRec model, with the encoder's output precomputed."""

    hidden_activations: Factors
    """The hidden layer of each sample, computed from its training ratings."""
    output_layer: Factors
    sample_axis: SampleAxis
    rating_scaler: RatingScaler

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        sample_count, unit_count = get_sample_matrix_shape(n_users, n_items, self.sample_axis)
        validate_factors(self.hidden_activations, self.output_layer, sample_count, unit_count)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        samples, units = get_sample_unit_indices(pairs, self.sample_axis)
        return self.rating_scaler.inverse_transform(
            score_pairs(thread_pool, self.hidden_activations, self.output_layer, samples, units)
        )


class AutoRec(BackoffMixin):
    """An autoencoder of each item's ratings, or each user's.

    Predicts W sigmoid(V x + c) + b from the rating vector x, in which missing entries are zero.
    Minimises the squared error of the observed ratings plus reg / 2 * (|V|^2 + |W|^2) by full-batch
    RProp (Sedhain et al. 2015).
    """

    search: ClassVar[SearchSpace] = {"reg": Around(2)}
    backend_class: ClassVar[type[AutoRecBackend]] = AutoRecBackend
    default_backoff = 15.0

    based: SampleAxis = "item"
    """Whether an input vector holds the ratings of one item or of one user."""
    hidden: int = Field(500, ge=1, le=8192)
    """The number of hidden units."""
    reg: float | None = Field(None, ge=0)
    """The L2 regularization strength, which the paper calls lambda."""
    epochs: int | None = Field(None, ge=1, le=10**6)
    """The number of RProp steps. Automatic: 40 to 300, increasing with the number of ratings."""
    largest_step: float = Field(0.002, gt=0)
    """The maximum RProp step size: the largest change of a weight in one step."""

    def resolve(self, train: Ratings) -> Self:
        epochs = round(min(max(100 * (len(train) / 900_000) ** 0.4, 40), 300))
        return self._fill_defaults(reg=12 * train.typical_sqrt_count, epochs=epochs)

    def fit_base_model(self, train: Ratings, context: FitContext) -> AutoRecModel:
        thread_pool = context.thread_pool
        rng = context.rng
        rating_scaler = RatingScaler.from_ratings(train)
        scaled_ratings = rating_scaler.transform(train).values
        unit_axis: SampleAxis = "user" if self.based == "item" else "item"
        by_unit = build_sample_matrix(thread_pool, train, scaled_ratings, unit_axis)
        backend = self.backend_class(thread_pool, by_unit, self.hidden)
        sample_count, unit_count = get_sample_matrix_shape(train.n_users, train.n_items, self.based)
        weights = {
            "encoder": make_random_factors(rng, unit_count, self.hidden, 0.01).vectors,
            "hidden_bias": make_random_factors(rng, 1, self.hidden, 0.001).vectors[0],
            "decoder": make_random_factors(rng, unit_count, self.hidden, 0.01).vectors,
            "output_bias": np.full(unit_count, scaled_ratings.mean(), np.float32),
        }
        hidden = aligned_zeros((sample_count, len(weights["hidden_bias"])), np.float32)
        gradients = zeros_like(weights)
        model = AutoRecModel(
            Factors(hidden, np.zeros(sample_count, np.float32)),
            Factors(weights["decoder"], weights["output_bias"]),
            self.based,
            rating_scaler,
        )
        regularization = dict.fromkeys(("encoder", "decoder"), require_resolved(self.reg) / 2)
        optimizer = RProp(thread_pool, weights, regularization, initial_step_size=0.001)
        backend.compute_hidden(weights, hidden)
        epochs = int(require_resolved(self.epochs))
        for epoch in context.epochs(epochs, optimizer, hidden):
            squared_error = backend.compute_gradients(weights, hidden, gradients)
            optimizer.step(gradients, self.largest_step)
            backend.compute_hidden(weights, hidden)
            train_rmse = rating_scaler.scale * math.sqrt(squared_error / len(train))
            context.report(Progress(epoch + 1, epochs, model, train_rmse))
        return model
