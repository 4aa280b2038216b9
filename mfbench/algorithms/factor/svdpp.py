"""SVD++ and timeSVD++."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from mfbench.algorithms._shared.backoff import BackoffMixin
from mfbench.algorithms._shared.outlier_clipping import compute_learning_rate_scale
from mfbench.algorithms._shared.shape_validation import (
    require_consistent,
    validate_array,
    validate_csr,
    validate_factors,
)
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import FitContext, InputFlag, Progress, Skipped, require_resolved
from mfbench.algorithms.capabilities import Embeddings, FoldInUnsupportedError, Model
from mfbench.algorithms.factor._implicit_factors import ImplicitFactors
from mfbench.algorithms.factor._svdpp_sgd import (
    SGDHyperparameters,
    TimeCovariates,
    TimeTerms,
    run_svdpp_epoch,
)
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import SECONDS_PER_DAY, Pairs, Ratings, deduplicate_sorted
from mfbench.kernels.blocks import RatingBlocks, make_blocks, run_block_epoch
from mfbench.kernels.factors import (
    Factors,
    FloatArray,
    make_random_factors,
    make_zero_factors,
    make_zero_mean_prior,
    score_pairs,
)
from mfbench.kernels.products import sparse_matmul
from mfbench.kernels.ridge import run_ridge_sweep
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_PERIOD_COUNT = 30


@serializable("Calendar")
@dataclass(frozen=True)
class TimeEncoder:
    """Converts timestamps to `TimeCovariates`, relative to the training ratings."""

    first_day: int
    n_days: int
    mean_days: FloatArray
    """The mean day of each user's training ratings."""
    user_day_keys: NDArray[np.int64]
    """The sorted, distinct training values of `user * n_days + (day - first_day)`."""

    @staticmethod
    def from_ratings(train: Ratings) -> "TimeEncoder":
        days = _compute_day_indices(train)
        first_day = int(days.min())
        n_days = int(np.ptp(days)) + 1
        mean_days = (np.bincount(train.users, days) / train.user_counts).astype(np.float32)
        keys = np.sort(train.users * np.int64(n_days) + (days - first_day))
        return TimeEncoder(first_day, n_days, mean_days, deduplicate_sorted(keys))

    def encode_pairs(self, pairs: Pairs) -> TimeCovariates:
        """Return the time covariates of `pairs`.

        An unseen (user, day) gets the index `len(user_day_keys)`, whose parameters stay zero.
        For the drift and the period, days are clipped to the range of the training days.
        """
        days = _compute_day_indices(pairs) - self.first_day
        clipped_days = days.clip(0, self.n_days - 1)
        centered_days = (clipped_days + self.first_day).astype(np.float32)
        centered_days -= self.mean_days[pairs.users]
        keys = pairs.users * np.int64(self.n_days) + clipped_days
        day_indices = np.searchsorted(self.user_day_keys, keys).astype(np.int32)
        is_unseen = self.user_day_keys.take(day_indices, mode="clip") != keys
        is_unseen |= days != clipped_days
        day_indices[is_unseen] = len(self.user_day_keys)
        period_indices = (
            pairs.items * np.int64(_PERIOD_COUNT) + clipped_days * _PERIOD_COUNT // self.n_days
        )
        deviations = np.sign(centered_days) * np.abs(centered_days) ** 0.4
        return TimeCovariates(deviations, day_indices, period_indices)


@serializable("SVDppModel")
@dataclass(frozen=True)
class SVDppModel(Model):
    """Predicts `mean + scale * score`, where the score is that of SVD++ or timeSVD++."""

    mean: float
    scale: float
    implicit_feedback: CSRMatrix
    """The user-by-item matrix with 1 / sqrt(user's rating count) for each training rating."""
    users: Factors
    items: Factors
    implicit_factors: FloatArray
    time_model: tuple[TimeEncoder, TimeTerms] | None
    penalties: tuple[float, float] | None = None
    """The per-rating L2 regularization of a user's factors and bias, which fold-in needs."""

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        width = validate_factors(self.users, self.items, n_users, n_items)
        validate_array(self.implicit_factors, n_items, width)
        validate_csr(self.implicit_feedback, n_users, n_items)
        if self.time_model:
            encoder, (drift, day_factors, period_biases) = self.time_model
            validate_factors(drift, self.items, n_users, n_items)
            key_count = len(encoder.user_day_keys)
            validate_array(encoder.user_day_keys, key_count, dtype=np.int64)
            day_width = validate_factors(day_factors, day_factors, key_count + 1, key_count + 1)
            require_consistent(day_width in (0, width))
            validate_array(encoder.mean_days, n_users)
            validate_array(period_biases, n_items * _PERIOD_COUNT)

    def _compute_user_factors(self, thread_pool: ThreadPool) -> Factors:
        """Return the sums of the users' explicit and implicit factors."""
        user_vectors = sparse_matmul(
            thread_pool,
            self.implicit_feedback,
            self.implicit_factors,
            np.empty_like(self.users.vectors),
        )
        user_vectors += self.users.vectors
        return Factors(user_vectors, self.users.biases)

    def get_embeddings(self) -> Embeddings:
        users = self._compute_user_factors(ThreadPool())
        return Embeddings(
            Factors(self.scale * users.vectors, self.mean + self.scale * users.biases),
            Factors(self.items.vectors, self.scale * self.items.biases),
        )

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        users = self._compute_user_factors(thread_pool)
        scores = score_pairs(thread_pool, users, self.items, pairs.users, pairs.items)
        if self.time_model:
            encoder, time_terms = self.time_model
            covariates = encoder.encode_pairs(pairs)
            bias_free_items = self.items._replace(biases=0 * self.items.biases)
            scores += covariates.deviation * score_pairs(
                thread_pool, time_terms.drift, bias_free_items, pairs.users, pairs.items
            )
            day_factors = time_terms.day_factors
            if not day_factors.vectors.shape[1]:
                bias_free_items = make_zero_factors(len(self.items.biases), 0)
            scores += score_pairs(
                thread_pool, day_factors, bias_free_items, covariates.day_index, pairs.items
            )
            scores += time_terms.period_biases[covariates.period_index]
        return self.mean + self.scale * scores

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> "SVDppModel":
        """Fold in `history` without time terms, since it has too few ratings to estimate them."""
        if not self.penalties:
            raise FoldInUnsupportedError
        users = make_zero_factors(history.n_users, self.implicit_factors.shape[1])
        implicit_feedback = _build_implicit_feedback(history)
        model = replace(self, implicit_feedback=implicit_feedback, users=users, time_model=None)
        residuals = (history.values - model.predict(history, thread_pool)) / np.float32(self.scale)
        matrix = ratings_to_csr(history, residuals)
        bias_free_items = self.items._replace(biases=np.zeros_like(self.items.biases))
        reg, bias_reg = self.penalties
        rating_counts = history.user_counts
        prior = make_zero_mean_prior(users, reg * rating_counts, bias_reg * rating_counts)
        run_ridge_sweep(thread_pool, matrix, users, bias_free_items, prior, exact=True)
        return model


class SVDpp(BackoffMixin):
    """SVD++: biased matrix factorization that also learns from which items a user rated.

    Predicts mean + b_u + b_i + q_i . (p_u + sum(y_j) / sqrt(n_u)), where j ranges over the user's
    n_u training items, and is fitted by SGD (Koren 2008). With `time`, it is timeSVD++ (Koren
    2009). The hyperparameters apply to standardized ratings.
    """

    revision = 3
    search: ClassVar[SearchSpace] = {"reg": Around(2), "learning_rate": Around(2)}

    rank: int = Field(64, ge=1, le=4096)
    """Number of latent factors."""
    epochs: int = Field(60, ge=1, le=10**6)
    """Number of passes over the training ratings."""
    learning_rate: float | None = Field(None, gt=0)
    """Initial learning rate of SGD, which decays linearly."""
    reg: float | None = Field(None, ge=0)
    """L2 regularization of the factors, per rating."""
    reg_bias: float | None = Field(None, ge=0)
    """L2 regularization of the biases, per rating. Automatic: 0.02, or more on very sparse data."""
    time: bool = False
    """Add a drift term and per-day biases for each user, and 30 per-period biases for each item."""
    day_vectors: bool = False
    """With `time`, also learn latent factors for each (user, day). This uses much more memory."""
    reg_time: float = Field(0.1, ge=0)
    """L2 regularization of the per-day and per-period terms, per rating."""

    @model_validator(mode="after")
    def _validate_day_vectors(self) -> Self:
        if self.day_vectors and not self.time:
            raise ValueError("`day_vectors` needs `time: true`")
        return self

    def flags(self) -> set[InputFlag]:
        return {"time"} if self.time else set()

    def resolve(self, train: Ratings) -> Self:
        sqrt_count = train.typical_sqrt_count
        learning_rate = (
            min(max(0.26 / sqrt_count, 0.005), 0.02)
            * min(60 / self.epochs, 2)
            * compute_learning_rate_scale(train)
        )
        return self._fill_defaults(
            learning_rate=learning_rate,
            reg=min(0.9 / sqrt_count, 0.15),
            reg_bias=min(max(16 / sqrt_count**3, 0.02), 0.3),
        )

    def fit_base_model(self, train: Ratings, context: FitContext) -> SVDppModel:
        thread_pool = context.thread_pool
        rng = context.rng
        blocks, block_pairs = _partition_ratings(train, context)
        users = make_random_factors(rng, train.n_users, self.rank, 0.004)
        items = make_random_factors(rng, train.n_items, self.rank, 0.004)
        time_terms = None
        time_model = None
        covariates = None
        if self.time:
            encoder = TimeEncoder.from_ratings(train)
            time_terms = self._initialize_time_terms(train, encoder)
            time_model = (encoder, time_terms)
            covariates = encoder.encode_pairs(block_pairs)
        implicit_feedback = _build_implicit_feedback(train)
        implicit_factors = ImplicitFactors(thread_pool, implicit_feedback, users.vectors.shape[1])
        model = SVDppModel(
            mean=train.mean,
            scale=train.spread,
            implicit_feedback=implicit_feedback,
            users=users,
            items=items,
            implicit_factors=implicit_factors.vectors,
            time_model=time_model,
            penalties=(require_resolved(self.reg), require_resolved(self.reg_bias)),
        )
        for epoch in context.epochs(self.epochs, users, items, implicit_factors, time_model):
            learning_rate = require_resolved(self.learning_rate) * (1 - epoch / self.epochs)
            losses = np.zeros(len(blocks.block_offsets))
            kernel_arguments = (
                blocks,
                users,
                items,
                implicit_factors.user_sums,
                time_terms,
                covariates,
                self._make_hyperparameters(learning_rate),
                losses,
            )
            run_block_epoch(thread_pool, blocks, rng, run_svdpp_epoch, *kernel_arguments)
            implicit_factors.take_jacobi_step(users.vectors)
            train_rmse = train.spread * math.sqrt(losses.sum() / len(train))
            context.report(Progress(epoch + 1, self.epochs, model, train_rmse))
        return model

    def _initialize_time_terms(self, train: Ratings, encoder: TimeEncoder) -> TimeTerms:
        day_rank = self.rank if self.day_vectors else 0
        return TimeTerms(
            drift=make_zero_factors(train.n_users, self.rank),
            day_factors=make_zero_factors(len(encoder.user_day_keys) + 1, day_rank),
            period_biases=np.zeros(train.n_items * _PERIOD_COUNT, np.float32),
        )

    def _make_hyperparameters(self, learning_rate: float) -> SGDHyperparameters:
        """Return the hyperparameters of an epoch with `learning_rate`.

        The time terms have lower rates, since deviations reach about 20 and a day has few ratings.
        """
        return SGDHyperparameters(
            learning_rate=learning_rate,
            reg=float(require_resolved(self.reg)),
            bias_reg=float(require_resolved(self.reg_bias)),
            drift_rate=learning_rate / 100,
            drift_reg=10.0,
            day_rate=learning_rate / 10,
            day_reg=float(self.reg_time),
        )


def _build_implicit_feedback(ratings: Ratings) -> CSRMatrix:
    """Return the user-by-item matrix with 1 / sqrt(user's rating count) for each rating."""
    rating_counts = ratings.user_counts
    weights = np.repeat(rating_counts.astype(np.float32) ** -0.5, rating_counts)
    return ratings_to_csr(ratings, weights)


def _partition_ratings(train: Ratings, context: FitContext) -> tuple[RatingBlocks, Pairs]:
    """Return the standardized ratings in SGD blocks, and their pairs in the same order."""
    # `make_blocks` only permutes the values, so int32 indices viewed as float32 give its order.
    index_matrix = ratings_to_csr(train, np.arange(len(train), dtype=np.int32).view(np.float32))
    blocks = make_blocks(context.thread_pool, index_matrix, train.item_counts, context.rng)
    permutation = blocks.values.view(np.int32)
    targets = (train.values[permutation] - np.float32(train.mean)) / np.float32(train.spread)
    timestamps = None if train.times is None else train.times[permutation]
    return blocks._replace(values=targets), Pairs(*blocks.get_pairs(), timestamps)


def _compute_day_indices(pairs: Pairs) -> NDArray[np.int64]:
    """Return each pair's day, counted from the Unix epoch."""
    if pairs.times is None:
        raise Skipped("`time: true` needs a timestamp for every rating, but the data has none.")
    return pairs.times // SECONDS_PER_DAY
