"""The interface of fitted models, and the adapter from the plugin methods to it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import Factors, FloatArray, IndexArray
from mfbench.kernels.low_rank import LowRank, Matrix
from mfbench.kernels.threads import ThreadPool
from mfbench.utils.errors import InputError


class FoldInUnsupportedError(Exception):
    """The model does not support fold-in, or was saved without the data that fold-in needs."""


class PredictionIntervals(NamedTuple):
    """Central prediction intervals at one nominal coverage level, with one entry per pair."""

    lower: FloatArray
    upper: FloatArray
    probability: FloatArray
    """The model's probability of each interval. It exceeds the level for discrete ratings."""


class Embeddings(NamedTuple):
    """A score is the sum of the two biases and the dot product of the two vectors."""

    users: Factors
    items: Factors

    @staticmethod
    def from_vectors(user_vectors: FloatArray, item_vectors: FloatArray) -> "Embeddings":
        """Return embeddings with zero biases."""
        return Embeddings(
            Factors(user_vectors, np.zeros(len(user_vectors), np.float32)),
            Factors(item_vectors, np.zeros(len(item_vectors), np.float32)),
        )


class Model:
    """The base class of fitted models.

    A subclass declares a capability by overriding its method. An optional method returns None if
    the model lacks the capability.
    """

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        """Return one unclipped prediction per pair. Every user and item was seen in training."""
        raise NotImplementedError(f"{type(self).__name__} does not predict values")

    def get_factors(self) -> LowRank | None:
        """Return the factors of the prediction matrix, if it is low-rank."""
        return None

    def get_embeddings(self) -> Embeddings | None:
        """Return the latent factors and biases, without any nonlinear or neighbourhood terms."""
        factors = self.get_factors()
        return None if factors is None else Embeddings.from_vectors(*factors)

    def predict_intervals(
        self, pairs: Pairs, thread_pool: ThreadPool, levels: list[float]
    ) -> list[PredictionIntervals] | None:
        """Return central intervals for each nominal coverage in `levels`, such as 0.9."""
        return None

    def predict_standard_errors(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray | None:
        """Return the standard error of the prediction for each pair."""
        return None

    def get_outliers(self) -> Matrix | None:
        """Return the sparse component at the observed entries, in row-major order."""
        return None

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> "Model":
        """Return a model of only the users in `history`, whose item indices match training."""
        raise FoldInUnsupportedError

    def count_events(self, interactions: Ratings) -> FloatArray:
        """Return the value of each pair that `folded` expects, where events have several types."""
        return interactions.values

    def extended(self, users: EntityTable, items: EntityTable) -> "Model | None":
        """Return a model with the unseen `users` and `items` indexed after the trained ones."""
        return None

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        """Raise ValueError unless a loaded model is consistent. A saved model must override it."""
        raise ValueError(f"{type(self).__name__} is not a type that model files hold")


class Ranker(Model, ABC):
    """A model that scores every item for a user."""

    is_collaborative: ClassVar[bool] = True
    """Whether a user's scores derive only from other users who share their items."""

    @abstractmethod
    def scores(self, users: IndexArray, thread_pool: ThreadPool) -> FloatArray:
        """Return scores of shape (len(users), n_items). A higher score ranks an item earlier.

        It must be thread-safe. Top-k selection is fastest on a Fortran-ordered result.
        """

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> "Ranker":
        raise FoldInUnsupportedError

    def compute_contributions(self, history: Ratings, items: IndexArray) -> FloatArray | None:
        """Split the scores of `items` for the one user of `history`, if they are linear in it.

        The result has shape (len(history), len(items)), and its columns sum to the scores.
        """
        return None


class _PluginModel(Model):
    """Delegates to the methods that the manual lists for a plugin's model."""

    def __init__(self, plugin_model: Any) -> None:
        self._plugin_model = plugin_model

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> Any:
        return self._plugin_model.predict(pairs, thread_pool)

    def get_factors(self) -> LowRank | None:
        if not _has_method(self._plugin_model, "get_factors"):
            return None
        return _FactorPairModel(*self._plugin_model.get_factors()).get_factors()

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> Any:
        if not _has_method(self._plugin_model, "folded"):
            raise FoldInUnsupportedError
        return adapt_model(self._plugin_model.folded(history, thread_pool))

    def extended(self, users: EntityTable, items: EntityTable) -> Model | None:
        if not _has_method(self._plugin_model, "extended"):
            return None
        extended_model = self._plugin_model.extended(users, items)
        return None if extended_model is None else adapt_model(extended_model)

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        model_class = type(self._plugin_model)
        if model_class.__module__.partition(".")[0] in ("mfbench", "builtins", "numpy"):
            raise ValueError(f"{model_class.__name__} is not a model")


class _PluginRanker(_PluginModel, Ranker):
    is_collaborative = False

    def scores(self, users: IndexArray, thread_pool: ThreadPool) -> Any:
        return self._plugin_model.scores(users, thread_pool)


class _FactorPairModel(Model):
    """Predicts the entries of `left @ right.T`."""

    def __init__(self, left: Any, right: Any) -> None:
        self._factors = LowRank(*(np.ascontiguousarray(part, np.float64) for part in (left, right)))
        shapes = [factor.shape for factor in self._factors]
        if len(shapes[0]) != 2 or shapes[0][1:] != shapes[1][1:]:
            raise InputError(
                "A plugin's factors must have the shapes (rows, rank) and (columns, rank); "
                f"got {shapes[0]} and {shapes[1]}."
            )

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> Any:
        left, right = self._factors
        predictions = np.zeros(len(pairs.users))
        for left_vector, right_vector in zip(left.T, right.T, strict=True):
            predictions += left_vector[pairs.users] * right_vector[pairs.items]
        return predictions

    def get_factors(self) -> LowRank:
        return self._factors


def adapt_factor_pair(model: Any) -> Any:
    """Return a `Model` if `fit` returned a tuple of two factors, and else `model` unchanged."""
    is_pair = type(model) is tuple and len(model) == 2
    return _FactorPairModel(*model) if is_pair else model


def _has_method(plugin_model: Any, name: str) -> bool:
    return callable(getattr(plugin_model, name, None))


def adapt_model(model: Any) -> Model:
    """Return the result of an algorithm's `fit` as a `Model`.

    A plugin's model needs no base class. Only its methods `predict`, `scores`, `get_factors`,
    `folded` and `extended` are used, and a field with any name is ignored.
    """
    model = adapt_factor_pair(model)
    if isinstance(model, Model):
        return model
    return _PluginRanker(model) if _has_method(model, "scores") else _PluginModel(model)


def get_model_factors(model: Any) -> LowRank | None:
    """Return the factors of the prediction matrix of `model`, or None if it has none."""
    return adapt_model(model).get_factors()


def fold_in_history(model: Any, history: Ratings, thread_pool: ThreadPool) -> Any:
    """Return a model of the users in `history`, or raise `FoldInUnsupportedError`."""
    return adapt_model(model).folded(history, thread_pool)


def extend_model(model: Any, users: EntityTable, items: EntityTable) -> Any:
    """Return `model` extended with the unseen `users` and `items`, or None if unsupported."""
    return adapt_model(model).extended(users, items)
