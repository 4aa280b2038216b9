"""Ridge regression on user and item features and ids."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.outlier_clipping import WinsorizeMixin
from mfbench.algorithms._shared.shape_validation import validate_array
from mfbench.algorithms.base import FitContext, InputFlag
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable


@serializable("RidgeModel")
@dataclass(frozen=True)
class RidgeModel(Model):
    """Predicts `mean` plus a user effect and an item effect."""

    mean: float
    effects: list[FloatArray]
    """The user effects and the item effects. Each is the sum of a feature term and an id term."""
    coefficients: list[FloatArray]
    """The coefficients of the user features and of the item features, each with the intercept."""

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        for effects, row_count in zip(self.effects, (n_users, n_items), strict=True):
            validate_array(effects, row_count, dtype=np.float64)
        for coefficients in self.coefficients:
            validate_array(coefficients, max(len(coefficients), 1), dtype=np.float64)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        return self.mean + self.effects[0][pairs.users] + self.effects[1][pairs.items]

    def extended(self, users: EntityTable, items: EntityTable) -> "RidgeModel":
        effects = []
        for axis, entities in enumerate((users, items)):
            design = _build_design_matrix(entities.features, len(entities.ids))
            effects.append(np.append(self.effects[axis], design @ self.coefficients[axis]))
        return RidgeModel(self.mean, effects, self.coefficients)


class Ridge(WinsorizeMixin):
    """A ridge regression of the ratings on the features and ids of users and items.

    It is the baseline for cold-start users and items. Without features it is close to `bias`.
    """

    tasks = ("rating",)
    search: ClassVar[SearchSpace] = {"reg": Around(10), "reg_ids": Around(10)}

    reg: float = Field(30.0, gt=0)
    """L2 regularization of the feature coefficients."""
    reg_ids: float = Field(8.0, gt=0)
    """L2 regularization of the per-user and per-item coefficients."""
    epochs: int = Field(15, ge=1, le=10**6)
    """Number of sweeps. Each solves for all users and then for all items."""

    def flags(self) -> set[InputFlag]:
        return {"features"}

    def supports_early_stopping(self) -> bool:
        return False

    def fit(self, train: Ratings, context: FitContext) -> RidgeModel:
        indices = (train.users, train.items)
        rating_counts = (train.user_counts, train.item_counts)
        designs = (
            _build_design_matrix(train.user_features, train.n_users),
            _build_design_matrix(train.item_features, train.n_items),
        )
        effects: list[FloatArray] = [np.zeros(train.n_users), np.zeros(train.n_items)]
        coefficients: list[FloatArray] = [np.zeros(design.shape[1]) for design in designs]
        targets = train.values - train.mean
        for axis in (0, 1) * self.epochs:
            design = designs[axis]
            counts = rating_counts[axis]
            means = (
                np.bincount(indices[axis], targets - effects[1 - axis][indices[1 - axis]]) / counts
            )
            # The fraction of the feature term's residual that the id term absorbs.
            id_weights = counts / (counts + self.reg_ids)
            weighted_design = design.T * (self.reg_ids * id_weights)
            gram = weighted_design @ design + self.reg * np.eye(design.shape[1])
            coefficients[axis] = np.linalg.solve(gram, weighted_design @ means)
            effects[axis] = id_weights * means + (1 - id_weights) * (design @ coefficients[axis])
        return RidgeModel(train.mean, effects, coefficients)


def _build_design_matrix(features: FloatArray | None, row_count: int) -> FloatArray:
    """Return `features` with a final column of ones for the intercept."""
    return np.ones((row_count, 1)) if features is None else np.c_[features, np.ones(row_count)]
