"""A linear ensemble of other algorithms."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from mfbench.algorithms._shared.holdout import make_holdout_split
from mfbench.algorithms._shared.nested_algorithm import NestedAlgorithmSpec
from mfbench.algorithms._shared.nested_fit import fit_nested
from mfbench.algorithms._shared.rankers import RatingModelRanker
from mfbench.algorithms._shared.shape_validation import validate_array, validate_model
from mfbench.algorithms.base import Algorithm, FitContext, InputFlag, Skipped
from mfbench.algorithms.capabilities import Model, extend_model, fold_in_history
from mfbench.algorithms.mixtures._ranking_blend import BlendRanker, fit_ranking_weights
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Pairs, Ratings, split_ratings
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_DEFAULT_RANKERS = ("graph-filter", "ials", "bpr")


@serializable("BlendModel")
@dataclass(frozen=True)
class BlendModel(Model):
    """Predicts the weighted sum of the members' predictions."""

    members: list[Model]
    weights: NDArray[np.float64]

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        validate_array(self.weights, len(self.members), dtype=np.float64)
        for member in self.members:
            validate_model(member, n_users, n_items)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        predictions = np.zeros(len(pairs))
        for member, weight in zip(self.members, self.weights, strict=True):
            predictions += weight * member.predict(pairs, thread_pool)
        return predictions

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> "BlendModel":
        members = [fold_in_history(member, history, thread_pool) for member in self.members]
        return replace(self, members=members)

    def extended(self, users: EntityTable, items: EntityTable) -> "BlendModel | None":
        """Return a blend of the members that support cold start, or None if none does."""
        members = [extend_model(member, users, items) for member in self.members]
        weights = self.weights[[member is not None for member in members]]
        if not len(weights):
            return None
        members = [member for member in members if member is not None]
        return BlendModel(members, weights / weights.sum())


class Blend(Algorithm):
    """A weighted mean of any algorithms, with weights that are fitted on a validation set.

    Each member is fitted without the validation set. The weights are non-negative, sum to one and
    minimize the validation squared error. The members with a positive weight are then refitted on
    all training ratings. In the ranking task, each member's scores are standardized per user, and
    the weights maximize the discounted gain of the validation items.
    """

    tasks = (*Algorithm.tasks, "ranking")

    members: list[NestedAlgorithmSpec] = Field(
        default_factory=lambda: [
            NestedAlgorithmSpec(name="biased-mf"),
            NestedAlgorithmSpec(name="svdpp"),
        ],
        min_length=1,
        max_length=100,
    )
    """Algorithm names, or mappings with `name` and `params`. A member that is listed twice is
    fitted with two seeds. In the ranking task the default is `graph-filter`, `ials` and `bpr`."""
    weights: list[Annotated[float, Field(gt=0)]] | None = None
    """Fixed weights, one per member. They skip the validation fits, which halves the time."""

    @model_validator(mode="after")
    def _validate_weight_count(self) -> Self:
        if self.weights is not None and len(self.weights) != len(self.members):
            raise ValueError(
                f"`weights` must have one value for each of {len(self.members)} members; "
                f"got {len(self.weights)}"
            )
        return self

    def get_nested_algorithms(self) -> list[Algorithm]:
        return [member.algorithm for member in self.members]

    def get_revisions(self) -> dict[str, str]:
        revisions = super().get_revisions()
        if "members" not in self.model_fields_set:
            for name in _DEFAULT_RANKERS:
                revisions[name] = NestedAlgorithmSpec(name=name).algorithm.get_implementation_id()
        return revisions

    def resolve_for_task(self, task: TaskTraits) -> Self:
        if not task.ranks_items or "members" in self.model_fields_set:
            return self
        if self.weights is not None:
            raise Skipped("`weights` needs explicit `members` in the ranking task. Set `members`.")
        members = [NestedAlgorithmSpec(name=name) for name in _DEFAULT_RANKERS]
        return self.model_copy(update={"members": members})

    def supports_early_stopping(self) -> bool:
        return False

    def flags(self) -> set[InputFlag]:
        return {flag for member in self.members for flag in member.algorithm.flags()}

    def uses_validation_split(self) -> bool:
        return self.weights is None or any(
            member.algorithm.uses_validation_split() for member in self.members
        )

    def fit(self, train: Ratings, context: FitContext) -> BlendModel | BlendRanker:
        weights = np.array(self.weights or self._fit_weights(train, context))
        weights /= weights.sum()
        context.record_finding("weights", [round(float(weight), 4) for weight in weights])
        active_indices = np.flatnonzero(weights)
        models = [_fit_member(self.members[index], train, context) for index in active_indices]
        model_class = BlendRanker if context.task.ranks_items else BlendModel
        return model_class(models, weights[active_indices])

    def _fit_weights(self, train: Ratings, context: FitContext) -> NDArray[np.float64]:
        """Return weights fitted on a validation set, or equal weights if `train` is too small."""
        try:
            split = make_holdout_split(context.sample_validation_mask(train, context.rng))
        except Skipped:
            return np.ones(len(self.members))
        inner_train, validation_set = split_ratings(train, split.train, split.test)
        validation_set = validation_set.select(validation_set.get_seen_mask())
        if not len(validation_set):
            return np.ones(len(self.members))
        validation_pairs = validation_set.select_pairs()
        inner_context = replace(context, query_pairs=validation_pairs)
        models = (_fit_member(member, inner_train, inner_context) for member in self.members)
        if context.task.ranks_items:
            return fit_ranking_weights(
                list(models), inner_train, validation_set, context.thread_pool, context.rng
            )
        errors = [
            model.predict(validation_pairs, context.thread_pool) - validation_set.values
            for model in models
        ]
        return solve_simplex_weights(np.array(errors, np.float64) / train.spread)


def solve_simplex_weights(errors: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the w >= 0 with sum 1 that minimizes |w @ errors|. `errors` has a row per member."""
    from scipy.optimize import nnls

    # The sum constraint becomes an extra equation. At its best scale, a direction with squared
    # error e costs e / (1 + e), which increases with e, so normalizing gives the exact solution.
    triangular_factor = np.linalg.qr(errors.T / np.sqrt(errors.shape[1]), mode="r")
    design = np.vstack([triangular_factor, np.ones(len(errors))])
    weights = nnls(design, np.append(np.zeros(len(triangular_factor)), 1))[0]
    return np.asarray(weights / weights.sum())


def _fit_member(member: NestedAlgorithmSpec, train: Ratings, context: FitContext) -> Any:
    """Fit `member`, and wrap it as a ranker if it is a rating model in the ranking task."""
    model = fit_nested(member.algorithm, train, context)
    is_rating_model = member.algorithm.get_training_task(context.task) != context.task
    return RatingModelRanker(model, train.n_items) if is_rating_model else model
