"""Shrinkage of a model's predictions toward the bias model where ratings are few."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mfbench.algorithms._shared.factor_model import FactorModel
from mfbench.algorithms._shared.nested_fit import fit_auxiliary
from mfbench.algorithms._shared.outlier_clipping import WinsorizeMixin
from mfbench.algorithms._shared.shape_validation import validate_array, validate_model
from mfbench.algorithms.base import FitContext, Progress
from mfbench.algorithms.baselines.bias import Bias
from mfbench.algorithms.capabilities import Embeddings, Model, extend_model, fold_in_history
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable


@serializable("BackoffModel")
@dataclass(frozen=True)
class BackoffModel(Model):
    """A convex combination of `model` and `bias_model`.

    The weight of `model` for a pair is `user_weights[user] * item_weights[item]`.
    """

    model: Model
    bias_model: FactorModel
    user_weights: FloatArray
    item_weights: FloatArray
    backoff: float = 0.0

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        validate_model(self.model, n_users, n_items)
        self.bias_model.validate_shapes(n_users, n_items)
        validate_array(self.user_weights, n_users)
        validate_array(self.item_weights, n_items)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        baseline = self.bias_model.predict(pairs, thread_pool)
        weights = self.user_weights[pairs.users] * self.item_weights[pairs.items]
        return np.asarray(baseline + weights * (self.model.predict(pairs, thread_pool) - baseline))

    def get_embeddings(self) -> Embeddings | None:
        return self.model.get_embeddings()

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> "BackoffModel":
        user_weights = _compute_backoff_weights(history.user_counts, self.backoff)
        model = fold_in_history(self.model, history, thread_pool)
        bias_model = self.bias_model.folded(history, thread_pool)
        return BackoffModel(model, bias_model, user_weights, self.item_weights)

    def extended(self, users: EntityTable, items: EntityTable) -> Any:
        """Extend `model` without backoff: features predict unseen ids better than biases do."""
        return extend_model(self.model, users, items)


class BackoffMixin(WinsorizeMixin):
    """Wraps the result of `fit_base_model` in a `BackoffModel`, unless `backoff` is 0."""

    default_backoff: ClassVar[float] = 3.0

    backoff: float | None = Field(None, ge=0)
    """Shrinkage toward the `bias` model. A user or item with n training ratings multiplies the
    model's weight by n / (n + backoff). 0 is the published form. Automatic: in the rating task 3,
    but 8 for CF-NADE, 10 for NMF and 15 for AutoRec and Slope One; 0 in other tasks."""

    def resolve_for_task(self, task: TaskTraits) -> Self:
        return self._fill_defaults(backoff=self.default_backoff if task.predicts_ratings else 0.0)

    def get_departures(self) -> dict[str, Any]:
        return {"backoff": self.backoff} if self.backoff else {}

    def fit(self, train: Ratings, context: FitContext) -> Model:
        backoff = self.backoff
        if not backoff:
            return self.fit_base_model(train, context)
        bias_model = fit_auxiliary(Bias(), train, context)
        user_weights = _compute_backoff_weights(train.user_counts, backoff)
        item_weights = _compute_backoff_weights(train.item_counts, backoff)

        def wrap_model(model: Model) -> BackoffModel:
            return BackoffModel(model, bias_model, user_weights, item_weights, backoff)

        def report_progress(progress: Progress) -> None:
            if progress.model:
                progress = replace(progress, model=wrap_model(progress.model))
            context.report(progress)

        return wrap_model(self.fit_base_model(train, replace(context, report=report_progress)))

    @abstractmethod
    def fit_base_model(self, train: Ratings, context: FitContext) -> Model:
        """Fit the model as published, without backoff."""


def _compute_backoff_weights(rating_counts: NDArray[np.int64], backoff: float) -> FloatArray:
    return (rating_counts / (rating_counts + backoff)).astype(np.float32)
