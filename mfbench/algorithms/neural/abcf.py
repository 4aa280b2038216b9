"""Attention-based collaborative filtering, designed after the abstract of Fu et al. 2018."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.backoff import BackoffMixin
from mfbench.algorithms._shared.factor_model import FactorModel
from mfbench.algorithms._shared.nested_fit import fit_auxiliary
from mfbench.algorithms._shared.shape_validation import validate_csr, validate_padded_array
from mfbench.algorithms.base import FitContext, Progress
from mfbench.algorithms.baselines.bias import Bias
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.neural._attention import (
    EMBEDDINGS_PER_ITEM,
    compute_attention,
    compute_attention_gradient,
)
from mfbench.algorithms.neural._samples import (
    SampleAxis,
    build_sample_matrix,
    get_sample_matrix_shape,
    get_sample_unit_indices,
)
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import FloatArray, make_random_factors
from mfbench.kernels.optimizers import Adam
from mfbench.kernels.random import draw_seeds
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_RATINGS_PER_BATCH = 30_000
_MIN_BATCHES = 16
_MAX_USERS_FOR_ITEM_HEAD = 20_000


@serializable("Head")
@dataclass(frozen=True)
class AttentionHead:
    """Attention over the residuals of a pair's user or item, as `sample_axis` selects."""

    sample_axis: SampleAxis
    history: CSRMatrix
    embeddings: FloatArray

    def compute_output(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        samples, units = get_sample_unit_indices(pairs, self.sample_axis)
        return compute_attention(thread_pool, self.history, self.embeddings, samples, units)


@serializable("AttentionModel")
@dataclass(frozen=True)
class AttentionModel(Model):
    """A bias model plus the mean output of the attention heads."""

    bias_model: FactorModel
    residual_scale: float
    """The divisor of the residuals in each head's `history`."""
    heads: list[AttentionHead]

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        self.bias_model.validate_shapes(n_users, n_items)
        for head in self.heads:
            sample_count, unit_count = get_sample_matrix_shape(n_users, n_items, head.sample_axis)
            validate_csr(head.history, sample_count, unit_count)
            validate_padded_array(head.embeddings, unit_count, EMBEDDINGS_PER_ITEM)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        outputs = np.mean([head.compute_output(pairs, thread_pool) for head in self.heads], axis=0)
        return np.asarray(
            self.bias_model.predict(pairs, thread_pool) + self.residual_scale * outputs
        )


class ABCF(BackoffMixin):
    """Attention over neighbouring ratings: our design, after the abstract of ABCF.

    Predicts the bias model plus a weighted mean of values computed from the user's residuals on
    other items. The weights are a softmax over learned item embeddings (after Fu et al. 2018, whose
    full text was unavailable). A second head can attend to the other users who rated the item.
    """

    revision = 2
    reconstruction_label: ClassVar[str] = "ABCF-style"
    search: ClassVar[SearchSpace] = {"reg": Around(4), "learning_rate": Around(3)}

    heads: Literal["user", "both"] | None = None
    """`user` attends only to the user's history, as the abstract describes. `both` averages that
    with attention to the item's history. Automatic: `both` up to 20,000 users, above which it is
    slow."""
    rank: int = Field(16, ge=1, le=4096)
    """The dimension of each of an item's five embeddings."""
    context: int = Field(128, ge=1, le=10**6)
    """The maximum number of ratings attended to in training. Prediction uses up to 8192."""
    reg: float = Field(0.6, ge=0)
    """The L2 regularization strength, applied once per embedding, for standardized ratings."""
    learning_rate: float = Field(0.02, gt=0)
    """The initial learning rate of Adam, which decays linearly to zero."""
    epochs: int = Field(9, ge=1, le=10**6)
    """The number of passes over the training ratings."""

    def resolve(self, train: Ratings) -> Self:
        heads = "both" if train.n_users <= _MAX_USERS_FOR_ITEM_HEAD else "user"
        return self._fill_defaults(heads=heads)

    def fit_base_model(self, train: Ratings, context: FitContext) -> AttentionModel:
        thread_pool = context.thread_pool
        rng = context.rng
        bias_model = fit_auxiliary(Bias(), train, context)
        model = AttentionModel(
            bias_model, train.spread, self._build_heads(train, bias_model, context)
        )
        batch_count = max(len(train) // _RATINGS_PER_BATCH, _MIN_BATCHES)
        regularization = {"embeddings": self.reg / 2 / batch_count}
        optimizers = [
            Adam(thread_pool, {"embeddings": head.embeddings}, regularization)
            for head in model.heads
        ]
        for epoch in context.epochs(self.epochs, optimizers):
            loss = 0.0
            for head, optimizer in zip(model.heads, optimizers, strict=True):
                sample_order = rng.permutation(len(head.history.indptr) - 1)
                for batch_index, samples in enumerate(np.array_split(sample_order, batch_count)):
                    seeds = draw_seeds(rng, len(samples))
                    squared_error, gradient = compute_attention_gradient(
                        thread_pool, head.history, head.embeddings, samples, self.context, seeds
                    )
                    decay_factor = 1 - (epoch + batch_index / batch_count) / self.epochs
                    optimizer.step({"embeddings": gradient}, self.learning_rate * decay_factor)
                    loss += squared_error / len(model.heads) / len(train)
            context.report(Progress(epoch + 1, self.epochs, model, train.spread * math.sqrt(loss)))
        return model

    def _build_heads(
        self, train: Ratings, bias_model: FactorModel, context: FitContext
    ) -> list[AttentionHead]:
        """Return randomly initialized heads over the standardized residuals of `bias_model`."""
        thread_pool = context.thread_pool
        residuals = train.values - bias_model.predict(train, thread_pool)
        residuals = residuals / np.float32(train.spread)
        sample_axes: list[SampleAxis] = ["user", "item"] if self.heads == "both" else ["user"]
        heads = []
        for sample_axis in sample_axes:
            history = build_sample_matrix(thread_pool, train, residuals, sample_axis)
            embedding_count = history.n_columns * EMBEDDINGS_PER_ITEM
            embeddings = make_random_factors(context.rng, embedding_count, self.rank, 0.02).vectors
            embeddings = embeddings.reshape(history.n_columns, EMBEDDINGS_PER_ITEM, -1)
            heads.append(AttentionHead(sample_axis, history, embeddings))
        return heads
