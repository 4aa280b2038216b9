"""CF-NADE, a neural autoregressive model for collaborative filtering (Zheng et al. 2016)."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pydantic import Field

from mfbench.algorithms._shared.backoff import BackoffMixin
from mfbench.algorithms._shared.shape_validation import (
    require_consistent,
    validate_array,
    validate_csr,
    validate_padded_array,
)
from mfbench.algorithms.base import FitContext, Progress, Skipped, require_resolved
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.neural import _nade as nade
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
    as_aligned,
    make_random_factors,
    score_pairs,
)
from mfbench.kernels.lanes import LANES
from mfbench.kernels.optimizers import Adam, AdamStep, WeightDict
from mfbench.kernels.products import dense_matmul
from mfbench.kernels.random import draw_seeds
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

MAX_LEVELS = 21
ContextFraction = Annotated[float, Field(ge=0, lt=1)]
AdamSteps = dict[str, AdamStep]
DecoderInputs = nade.DecoderInputs

_SAMPLE_CHUNK_SIZE = 1024
_PAIR_CHUNK_SIZE = 1 << 20
# The dense layers in forward order. Only a factored network has "expand" and "contract" matrices.
_LAYER_NAMES = ("expand", "second", "contract")


@serializable("Network")
@dataclass(frozen=True)
class NadeNetwork:
    """The weights of CF-NADE: a sparse encoder, optional dense layers and a sparse decoder."""

    weights: WeightDict
    share_weights: bool

    def forward(self, thread_pool: ThreadPool, encodings: FloatArray) -> dict[str, FloatArray]:
        """Apply the dense layers to `encodings`, and return the intermediate activations.

        The key NAME holds the input of layer NAME, and "after_NAME" the result of its tanh. The key
        "output" holds the input of the decoder.
        """
        activations = {}
        hidden = encodings
        for layer in _LAYER_NAMES:
            if layer in self.weights:
                activations[layer] = hidden
                hidden = dense_matmul(thread_pool, hidden, self.weights[layer])
            if f"{layer}_bias" in self.weights:
                hidden = np.tanh(hidden + self.weights[f"{layer}_bias"])
                activations[f"after_{layer}"] = hidden
        activations["output"] = hidden
        return activations

    def backward(
        self,
        thread_pool: ThreadPool,
        activations: dict[str, FloatArray],
        gradients: FloatArray,
        steps: AdamSteps,
    ) -> FloatArray:
        """Backpropagate `gradients`, update the dense layers, and return the encoding gradients."""
        for layer in reversed(_LAYER_NAMES):
            if f"{layer}_bias" in self.weights:
                gradients = gradients * (1 - np.square(activations[f"after_{layer}"]))
                steps[f"{layer}_bias"].apply_gradient(thread_pool, gradients.sum(axis=0))
            if layer in self.weights:
                weight_gradient = dense_matmul(thread_pool, activations[layer].T, gradients)
                gradients = dense_matmul(thread_pool, gradients, self.weights[layer].T)
                steps[layer].apply_gradient(thread_pool, weight_gradient)
        return gradients

    def train_batch(
        self,
        thread_pool: ThreadPool,
        batch: CSRMatrix,
        sample_weights: FloatArray,
        ordinal_weight: float,
        steps: AdamSteps,
    ) -> tuple[float, float]:
        """Update all weights, and return the loss and the squared error of the expected levels."""
        activations = self.forward(thread_pool, self.encode_batch(thread_pool, batch))
        inputs = DecoderInputs(
            hidden=as_aligned(activations["output"]),
            weights=self.weights["output"],
            biases=self.weights["output_bias"],
            sample_weights=sample_weights,
            share_weights=self.share_weights,
            ordinal_weight=float(ordinal_weight),
        )
        loss, squared_error, hidden_gradients = self.decode_batch(thread_pool, batch, inputs, steps)
        encoding_gradients = self.backward(thread_pool, activations, hidden_gradients, steps)
        self.update_encoder(thread_pool, batch, encoding_gradients, steps["input"])
        return loss, squared_error

    def encode_batch(self, thread_pool: ThreadPool, batch: CSRMatrix) -> FloatArray:
        return nade.encode_batch(thread_pool, batch, self.weights["input"], self.share_weights)

    def update_encoder(
        self, thread_pool: ThreadPool, batch: CSRMatrix, gradients: FloatArray, step: AdamStep
    ) -> None:
        weights = self.weights["input"]
        nade.update_encoder(
            thread_pool, batch, weights, as_aligned(gradients), self.share_weights, step
        )

    def decode_batch(
        self, thread_pool: ThreadPool, batch: CSRMatrix, inputs: DecoderInputs, steps: AdamSteps
    ) -> tuple[float, float, FloatArray]:
        return nade.decode_batch(thread_pool, batch, inputs, steps["output"], steps["output_bias"])


@serializable("CFNADEModel")
@dataclass(frozen=True)
class CFNADEModel(Model):
    """A fitted network, with the training ratings that form the context of its predictions."""

    network: NadeNetwork
    train_levels: CSRMatrix
    """The level index of each training rating, with shape (samples, units)."""
    level_values: FloatArray
    sample_axis: SampleAxis

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        sample_count, unit_count = get_sample_matrix_shape(n_users, n_items, self.sample_axis)
        weights = self.network.weights
        level_count = len(self.level_values)
        validate_array(self.level_values, level_count)
        validate_csr(self.train_levels, sample_count, unit_count)
        level_indices = self.train_levels.values
        require_consistent(level_indices.min() >= 0 and level_indices.max() < level_count)
        width = validate_padded_array(weights["input"], unit_count, level_count)
        for layer in _LAYER_NAMES:
            if layer in weights:
                width = validate_padded_array(weights[layer], width)
            if f"{layer}_bias" in weights:
                validate_array(weights[f"{layer}_bias"], width)
        validate_array(weights["output"], unit_count, level_count, width)
        validate_array(weights["output_bias"], unit_count, level_count)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        weights = self.network.weights
        level_count = len(self.level_values)
        hidden = self._compute_hidden_activations(thread_pool)
        output_layer = Factors(
            weights["output"].reshape(-1, weights["output"].shape[2]),
            weights["output_bias"].ravel(),
        )
        level_indices = np.arange(level_count, dtype=np.int32)
        predictions = np.empty(len(pairs))
        for start in range(0, len(pairs), _PAIR_CHUNK_SIZE):
            chunk = slice(start, start + _PAIR_CHUNK_SIZE)
            samples, units = get_sample_unit_indices(pairs.select_pairs(chunk), self.sample_axis)
            output_indices = np.add.outer(units * level_count, level_indices).ravel()
            scores = score_pairs(
                thread_pool, hidden, output_layer, samples.repeat(level_count), output_indices
            )
            scores = scores.reshape(-1, level_count)
            if self.network.share_weights:
                scores = scores.cumsum(axis=1)
            exp_scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            predictions[chunk] = exp_scores @ self.level_values / exp_scores.sum(axis=1)
        return predictions

    def _compute_hidden_activations(self, thread_pool: ThreadPool) -> Factors:
        """Return the decoder's input for each sample, with all of its ratings as context."""
        rating_counts = np.diff(self.train_levels.indptr)
        sample_count = len(rating_counts)
        outputs = []
        for start in range(0, sample_count, _SAMPLE_CHUNK_SIZE):
            samples = np.arange(start, min(start + _SAMPLE_CHUNK_SIZE, sample_count))
            batch = nade.make_batch(
                thread_pool, self.train_levels, samples, rating_counts[samples], np.uint64(0)
            )
            encodings = self.network.encode_batch(thread_pool, batch)
            outputs.append(self.network.forward(thread_pool, encodings)["output"])
        return Factors(np.concatenate(outputs), np.zeros(sample_count, outputs[0].dtype))


class CFNADE(BackoffMixin):
    """A neural autoregressive model of each item's ratings, or each user's.

    Given a random subset of a sample's ratings, it learns a distribution over the rating levels for
    each remaining rating, and predicts that distribution's mean (Zheng et al. 2016). It uses Adam
    with a linearly decaying learning rate, whereas the authors' code averages the weights.
    """

    search: ClassVar[SearchSpace] = {"decay": Around(3), "learning_rate": Around(3)}
    network_class: ClassVar[type[NadeNetwork]] = NadeNetwork
    default_backoff = 8.0

    based: SampleAxis | None = None
    """Whether a training sample holds the ratings of one item or of one user. Automatic: `item`,
    or `user` above 100 users per item, where there are too few items to train per-user weights."""
    hidden: int = Field(500, ge=1, le=8192)
    """The number of units in each hidden layer."""
    layers: int = Field(1, ge=1, le=2)
    """The number of hidden layers."""
    factors: int | None = Field(None, ge=1, le=8192)
    """The rank of a factorization of the input and output weights. Automatic: unfactored."""
    shared: bool = True
    """Share weights across rating levels: a rating also uses the weights of all lower levels."""
    ordinal: float = Field(1.0, ge=0, le=1)
    """The weight of the ordinal loss. The cross-entropy has weight 1 - `ordinal`."""
    context: list[ContextFraction] | None = Field(None, min_length=2, max_length=2)
    """The minimum and maximum fraction of a sample's ratings from which the others are predicted
    in training. A narrow range converges sooner. Automatic: any count, as in the paper."""
    decay: float | None = Field(None, ge=0)
    """The weight decay: the sum of squared weights times this is added to a batch's mean loss."""
    learning_rate: float = Field(0.002, gt=0)
    """The initial learning rate of Adam. With `factors`, it is doubled for the input weights."""
    batch_size: int | None = Field(None, ge=1)
    """The number of samples per batch. Automatic: an eighth of the samples, at most 512."""
    epochs: int = Field(100, ge=1, le=10**6)
    """The number of passes over the training samples."""

    def resolve(self, train: Ratings) -> Self:
        sample_axis = "user" if train.n_users > 100 * train.n_items else "item"
        algorithm = self._fill_defaults(based=sample_axis)
        sample_count = train.n_users if algorithm.based == "user" else train.n_items
        decay = 2.5 * train.typical_sqrt_count / sample_count
        batch_size = min(512, math.ceil(sample_count / 8))
        return algorithm._fill_defaults(decay=decay, batch_size=batch_size)

    def fit_base_model(self, train: Ratings, context: FitContext) -> CFNADEModel:
        thread_pool = context.thread_pool
        rng = context.rng
        sample_axis = self.based or "item"
        level_values = train.unique_values
        if len(level_values) > MAX_LEVELS:
            raise Skipped(
                f"it supports at most {MAX_LEVELS} rating levels; this dataset has "
                f"{len(level_values):,} distinct values."
            )
        level_indices = np.searchsorted(level_values, train.values).astype(np.float32)
        train_levels = build_sample_matrix(thread_pool, train, level_indices, sample_axis)
        level_frequencies = np.bincount(level_indices.astype(np.int8)) / len(train)
        network = self.build_network(rng, train_levels.n_columns, level_frequencies)
        model = CFNADEModel(network, train_levels, level_values, sample_axis)
        regularization = {
            name: require_resolved(self.decay) for name in network.weights if "bias" not in name
        }
        optimizer = Adam(thread_pool, network.weights, regularization)
        rate_multipliers = {"input": 2.0, "expand": 2.0} if self.factors else {}
        rating_counts = np.diff(train_levels.indptr)
        batch_count = math.ceil(len(rating_counts) / require_resolved(self.batch_size))
        level_spacing = float(np.ptp(level_values)) / max(len(level_values) - 1, 1)
        for epoch in context.epochs(self.epochs, optimizer):
            squared_error = 0.0
            context_sizes = self._draw_context_sizes(rating_counts, rng)
            target_counts = rating_counts - context_sizes
            seeds = draw_seeds(rng, batch_count)
            sample_order = rng.permutation(len(rating_counts))
            for batch_index, samples in enumerate(np.array_split(sample_order, batch_count)):
                batch = nade.make_batch(
                    thread_pool, train_levels, samples, context_sizes[samples], seeds[batch_index]
                )
                sample_weights = rating_counts[samples] / target_counts[samples] / len(samples)
                decay_factor = 1 - (epoch + batch_index / batch_count) / self.epochs
                steps = optimizer.prepare_steps(self.learning_rate * decay_factor, rate_multipliers)
                _, batch_squared_error = network.train_batch(
                    thread_pool, batch, sample_weights, self.ordinal, steps
                )
                squared_error += batch_squared_error
            train_rmse = level_spacing * math.sqrt(squared_error / target_counts.sum())
            context.report(Progress(epoch + 1, self.epochs, model, train_rmse))
        return model

    def _draw_context_sizes(
        self, rating_counts: NDArray[np.int64], rng: np.random.Generator
    ) -> NDArray[np.int64]:
        """Return a random context size for each sample, which leaves at least one target."""
        if self.context is None:
            return rng.integers(rating_counts)
        fractions = rng.uniform(min(self.context), max(self.context), len(rating_counts))
        return (rating_counts * fractions).astype(np.int64)

    def build_network(
        self,
        rng: np.random.Generator,
        unit_count: int,
        level_frequencies: FloatArray,
        dtype: DTypeLike = np.float32,
    ) -> NadeNetwork:
        """Return a Glorot-initialized network whose output biases predict `level_frequencies`."""
        inner_size = self.factors or self.hidden
        level_count = len(level_frequencies)

        def init_level_weights() -> FloatArray:
            row_count = unit_count * level_count
            std = math.sqrt(2 / (row_count + inner_size))
            matrix = make_random_factors(rng, row_count, inner_size, std, dtype).vectors
            return matrix.reshape(unit_count, level_count, -1)

        def init_dense_weights(input_size: int, output_size: int) -> FloatArray:
            std = math.sqrt(2 / (input_size + output_size))
            matrix = make_random_factors(rng, input_size, output_size, std, dtype).vectors
            return np.pad(matrix, [(0, -input_size % LANES), (0, 0)])

        output_biases = np.log(level_frequencies)
        if self.shared:
            output_biases = np.diff(output_biases, prepend=0)
        weights = {"input": init_level_weights(), "output": init_level_weights()}
        weights["output_bias"] = np.tile(output_biases.astype(dtype), (unit_count, 1))
        weights["expand_bias"] = make_random_factors(rng, 1, self.hidden, 0, dtype).vectors[0]
        if self.factors:
            weights["expand"] = init_dense_weights(inner_size, self.hidden)
            weights["contract"] = init_dense_weights(self.hidden, inner_size)
        if self.layers == 2:
            weights["second"] = init_dense_weights(self.hidden, self.hidden)
            weights["second_bias"] = np.zeros_like(weights["expand_bias"])
        return self.network_class(weights, self.shared)
