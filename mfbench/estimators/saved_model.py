"""The content of a model file."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms._shared.factor_model import FactorModel
from mfbench.algorithms._shared.shape_validation import (
    require_consistent,
    validate_array,
    validate_model,
)
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Ratings
from mfbench.data.schema import Schema, ValueKind
from mfbench.kernels.factors import FloatArray, IndexArray, check_indices
from mfbench.kernels.sparse import CSRMatrix, counts_to_indptr
from mfbench.serialization.tags import serializable

EARLIEST_TIMESTAMP = np.iinfo(np.int64).min // 2  # the time of a row without a timestamp

FeatureTables = tuple[EntityTable | None, EntityTable | None]


@serializable("Interactions")
@dataclass(frozen=True, eq=False)
class Interactions:
    """The ratings or interactions of `user_ids` in CSR layout. A row may be empty."""

    user_ids: list[str]
    indptr: NDArray[np.int64]
    items: IndexArray
    values: FloatArray | None = None
    """None in the files of releases that had no fold-in."""
    times: NDArray[np.integer[Any]] | None = None

    @staticmethod
    def from_ratings(user_ids: list[str], ratings: Ratings) -> "Interactions":
        indptr = counts_to_indptr(ratings.user_counts)
        return Interactions(user_ids, indptr, ratings.items, ratings.values, ratings.times)

    def to_ratings(self, n_items: int) -> Ratings:
        n_users = len(self.user_ids)
        users = np.arange(n_users, dtype=np.int32).repeat(np.diff(self.indptr))
        times = None if self.times is None else self.get_times()
        return Ratings(users, self.items, times, self.get_values(), n_users, n_items)

    def to_csr(self, n_items: int) -> CSRMatrix:
        return CSRMatrix(self.indptr, self.items, self.get_values(), n_items)

    def get_values(self) -> FloatArray:
        return np.ones(len(self.items), np.float32) if self.values is None else self.values

    def get_times(self) -> NDArray[np.int64]:
        if self.times is None:
            return np.full(len(self.items), EARLIEST_TIMESTAMP)
        return self.times.astype(np.int64)

    def select_users(self, users: NDArray[np.integer[Any]]) -> "Interactions":
        """Return the rows at the indices `users`."""
        starts = self.indptr[users]
        counts = self.indptr[users + 1] - starts
        indptr = counts_to_indptr(counts)
        entries = np.arange(indptr[-1]) + (starts - indptr[:-1]).repeat(counts)
        return Interactions(
            [self.user_ids[user] for user in users.tolist()],
            indptr,
            self.items[entries],
            None if self.values is None else self.values[entries],
            None if self.times is None else self.times[entries],
        )

    def concatenate(self, other: "Interactions") -> "Interactions":
        """Append the rows of `other`, whose users are all different."""
        times = None
        if self.times is not None or other.times is not None:
            times = np.append(self.get_times(), other.get_times())
        return Interactions(
            self.user_ids + other.user_ids,
            np.append(self.indptr, self.indptr[-1] + other.indptr[1:]),
            np.append(self.items, other.items),
            np.append(self.get_values(), other.get_values()),
            times,
        )

    def append_empty_rows(self, user_ids: list[str]) -> "Interactions":
        indptr = np.append(self.indptr, np.full(len(user_ids), self.indptr[-1]))
        return Interactions(self.user_ids + user_ids, indptr, self.items, self.values, self.times)

    def validate_shapes(self, n_items: int) -> None:
        entry_count = len(self.items)
        validate_array(self.indptr, len(self.user_ids) + 1, dtype=np.int64)
        validate_array(self.items, entry_count, dtype=np.int32)
        require_consistent((self.indptr[0], self.indptr[-1]) == (0, entry_count))
        require_consistent((np.diff(self.indptr) >= 0).all())
        check_indices(self.items, n_items)
        if self.values is not None:
            validate_array(self.values, entry_count)
        if self.times is not None:
            require_consistent(self.times.shape == (entry_count,) and self.times.dtype.kind in "iu")


NO_INTERACTIONS = Interactions([], np.zeros(1, np.int64), np.empty(0, np.int32))


@serializable("TaskModel")
@dataclass(frozen=True, eq=False)
class TaskModel:
    """A model that was fitted for one task, with its ids and its training data."""

    task: str
    algorithm: str
    params: dict[str, Any]
    model: Any
    fallback: FactorModel | None
    """The bias model for unseen ids. It is None for a ranking model, which predicts no ratings."""
    scale: tuple[float, float]
    default_timestamp: int | None
    """For a time-aware model, one day after the last training rating."""
    threshold: float | None
    """In the ranking task, the minimum value of a positive interaction."""
    item_ids: list[str]
    train: Interactions
    """It includes the values below `threshold`, so that disliked items are not recommended."""
    untrained_user_count: int = 0
    """The number of users at the end of `train` that have no positive interaction."""
    new_item_count: int = 0
    """The number of items at the end of `item_ids` that have features and no ratings."""
    history: Interactions | None = None
    """All rows, including those of `train`, of the users that are folded in."""

    @property
    def predicts_ratings(self) -> bool:
        return self.fallback is not None

    @property
    def trained_shape(self) -> tuple[int, int]:
        """The numbers of users and items that `model` indexes."""
        n_users = len(self.train.user_ids) - self.untrained_user_count
        return n_users, len(self.item_ids) - self.new_item_count

    def validate_shapes(self) -> None:
        n_users, n_items = self.trained_shape
        require_consistent(self.untrained_user_count >= 0 and self.new_item_count >= 0)
        validate_model(self.model, n_users, n_items)
        if self.fallback:
            self.fallback.validate_shapes(n_users, n_items)
        self.train.validate_shapes(n_items)
        if self.history:
            self.history.validate_shapes(len(self.item_ids))


@serializable("SavedModel")
@dataclass(frozen=True, eq=False)
class SavedModel:
    """One or two fitted models, and what is needed to read their later inputs."""

    prediction_model: TaskModel
    recommendation_model: TaskModel | None = None
    """None if `prediction_model` also recommends."""
    features: FeatureTables = (None, None)
    schema: Schema | None = None
    value_kind: ValueKind = "rating"
    """A later rating of a pair replaces the earlier one; values of the other kinds are summed."""

    @property
    def task_models(self) -> list[TaskModel]:
        return list(filter(None, (self.prediction_model, self.recommendation_model)))

    def validate_shapes(self) -> None:
        """Check loaded arrays against each other, because the kernels do no bounds checking."""
        for task_model in self.task_models:
            task_model.validate_shapes()
