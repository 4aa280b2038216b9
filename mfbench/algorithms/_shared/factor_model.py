"""The fitted model of every algorithm that learns latent factors and biases."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms._shared.shape_validation import validate_array, validate_factors
from mfbench.algorithms._shared.side_features import (
    AxisMetadata,
    FeatureMap,
    SelectionBiasModel,
    append_unseen_factors,
    has_side_features,
)
from mfbench.algorithms.capabilities import Embeddings, FoldInUnsupportedError, Model
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import Factors, FloatArray, Prior, make_zero_factors, score_pairs
from mfbench.kernels.low_rank import LowRank
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_GAUSS_NEWTON_STEPS = 10


@serializable("Training")
@dataclass(frozen=True)
class TrainingMetadata:
    """The training state that fold-in and cold-start prediction need."""

    user_prior: Prior
    penalty_exponent: float
    """A user's penalty is `intercept + slope * rating_count ** penalty_exponent`."""
    axis_metadata: tuple[AxisMetadata, AxisMetadata]

    def compute_penalties(self, rating_counts: NDArray[np.int64]) -> list[FloatArray]:
        """Return the factor penalties and the bias penalties of users with `rating_counts`.

        The intercept and slope are recovered from the least and the most active training user.
        """
        train_counts = self.axis_metadata[0].rating_counts
        extreme_users = [train_counts.argmin(), train_counts.argmax()]
        exponents = (float(self.penalty_exponent), float(self.penalty_exponent // 1))
        penalties = []
        for train_penalties, exponent in zip(self.user_prior[1:], exponents, strict=True):
            low_penalty, high_penalty = train_penalties[extreme_users].clip(max=1e12).tolist()
            min_power, max_power = train_counts[extreme_users] ** exponent
            if max_power > min_power:
                slope = (high_penalty - low_penalty) / (max_power - min_power)
            else:
                slope = low_penalty / min_power
            interpolated = low_penalty + slope * (rating_counts**exponent - min_power)
            penalties.append(np.maximum(interpolated, 1e-6))
        return penalties


@serializable("FactorModel")
@dataclass(frozen=True)
class FactorModel(Model):
    """Predicts `offset + score`, where `score = b_u + b_i + p_u . q_i`.

    If `rating_range` is set, it predicts `offset + rating_range * sigmoid(score)`.
    """

    users: Factors
    items: Factors
    offset: float
    rating_range: float | None = None
    training_metadata: TrainingMetadata | None = None

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        validate_factors(self.users, self.items, n_users, n_items)
        metadata = self.training_metadata
        if metadata:
            sizes = (self.users.vectors.shape[1], n_users, n_users)
            for array, size in zip(metadata.user_prior, sizes, strict=True):
                validate_array(array, size)
            user_metadata, item_metadata = metadata.axis_metadata
            user_metadata.validate_shapes(n_users)
            item_metadata.validate_shapes(n_items)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        scores = score_pairs(thread_pool, self.users, self.items, pairs.users, pairs.items)
        if self.rating_range is not None:
            scores = self.rating_range * (1 + np.tanh(scores / 2)) / 2
        return scores + np.float32(self.offset)

    def get_factors(self) -> LowRank | None:
        if self.rating_range is not None:
            return None
        users = self.users
        items = self.items
        user_offsets = users.biases + np.float64(self.offset)
        left = np.c_[users.vectors, user_offsets, np.ones(len(users.biases))]
        right = np.c_[items.vectors, np.ones(len(items.biases)), items.biases]
        return LowRank(left, right)

    def get_embeddings(self) -> Embeddings:
        if self.rating_range is not None:
            return Embeddings(self.users, self.items)
        return Embeddings(self.users._replace(biases=self.users.biases + self.offset), self.items)

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> "FactorModel":
        """Return a model with each user's exact MAP solution under the training prior."""
        metadata = self.training_metadata
        if not metadata:
            raise FoldInUnsupportedError
        width = self.items.vectors.shape[1]
        targets = self.compute_targets(history.values)
        if metadata.axis_metadata[0].features is None:
            users = make_zero_factors(history.n_users, width)
        else:
            users = self._prior_map.predict_factors(history.n_users, history.user_features)
        users.vectors[:] += metadata.user_prior.mean
        # An infinite penalty marks a constant bias, which new users inherit.
        users.biases[:] += self.users.biases[0] * np.isinf(metadata.user_prior.bias_penalty[0])
        factor_penalties, bias_penalties = metadata.compute_penalties(history.user_counts)
        is_logistic = self.rating_range is not None
        for user, user_slice in enumerate(history.get_user_slices()):
            items = history.items[user_slice]
            penalties = np.full(width + 1, factor_penalties[user])
            penalties[-1] = bias_penalties[user]
            design = np.ones((len(items), width + 1))
            design[:, :-1] = self.items.vectors[items]
            prior_mean = np.append(users.vectors[user], users.biases[user])
            prior_scores = design @ prior_mean + self.items.biases[items]
            update = _solve_ridge_step(
                design, prior_scores, targets[user_slice], penalties, is_logistic
            )
            users.vectors[user] += update[:-1]
            users.biases[user] += update[-1]
        return FactorModel(users, self.items, self.offset, self.rating_range)

    def extended(self, users: EntityTable, items: EntityTable) -> SelectionBiasModel | None:
        """Return a model that includes the unseen ids, or None if training used no features."""
        if not (self.training_metadata and has_side_features(self.training_metadata.axis_metadata)):
            return None
        return SelectionBiasModel(self._append_unseen(users, items), self._selection_offsets)

    @cached_property
    def _selection_offsets(self) -> list[FloatArray]:
        assert self.training_metadata
        return SelectionBiasModel.compute_offsets(
            self._append_unseen, self.training_metadata.axis_metadata
        )

    def _append_unseen(self, users: EntityTable, items: EntityTable) -> "FactorModel":
        user_map, item_map = self._cold_start_maps
        user_factors = append_unseen_factors(self.users, user_map, users)
        item_factors = append_unseen_factors(self.items, item_map, items)
        return FactorModel(user_factors, item_factors, self.offset, self.rating_range)

    @cached_property
    def _prior_map(self) -> FeatureMap:
        assert self.training_metadata
        return self.training_metadata.axis_metadata[0].fit_prior_map(self.users)

    @cached_property
    def _cold_start_maps(self) -> list[FeatureMap]:
        assert self.training_metadata
        user_metadata, item_metadata = self.training_metadata.axis_metadata
        return [
            user_metadata.fit_cold_start_map(self.users),
            item_metadata.fit_cold_start_map(self.items),
        ]

    def compute_targets(self, ratings: FloatArray) -> FloatArray:
        """Return `ratings` minus `offset`, divided by `rating_range` if that is set."""
        centered = ratings - np.float32(self.offset)
        return centered if self.rating_range is None else centered / np.float32(self.rating_range)


def _solve_ridge_step(
    design: FloatArray,
    prior_scores: FloatArray,
    targets: FloatArray,
    penalties: FloatArray,
    is_logistic: bool,
) -> FloatArray:
    """Return the L2-penalized update for which `prior_scores + design @ update` fits `targets`.

    With `is_logistic` the scores pass through a sigmoid, and Gauss-Newton finds the update.
    """
    update = np.zeros(len(penalties))
    for _ in range(_GAUSS_NEWTON_STEPS if is_logistic else 1):
        predictions = prior_scores + design @ update
        jacobian = design
        if is_logistic:
            predictions = (1 + np.tanh(predictions / 2)) / 2
            jacobian = design * (predictions * (1 - predictions))[:, None]
        hessian = jacobian.T @ jacobian + np.diag(penalties)
        update += np.linalg.solve(hessian, (targets - predictions) @ jacobian - penalties * update)
    return update


def as_factors(vectors: FloatArray, biases: FloatArray | float = 0.0) -> Factors:
    """Copy `vectors` and `biases` into the aligned, padded layout that the kernels require."""
    factors = make_zero_factors(*vectors.shape)
    factors.vectors[:, : vectors.shape[1]] = vectors
    factors.biases[:] = biases
    return factors
