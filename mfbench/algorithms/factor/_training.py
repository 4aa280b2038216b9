"""The parameters and the training loop that the factor models share."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from mfbench.algorithms._shared.factor_model import FactorModel, TrainingMetadata
from mfbench.algorithms._shared.nested_fit import fit_auxiliary
from mfbench.algorithms._shared.outlier_clipping import WinsorizeMixin, compute_learning_rate_scale
from mfbench.algorithms._shared.side_features import AxisMetadata, SideFeaturesMixin
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import FitContext, InputFlag, Progress, Skipped, require_resolved
from mfbench.algorithms.factor._feature_als import run_feature_sweep
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.ratings import Ratings
from mfbench.kernels.blocks import make_blocks
from mfbench.kernels.factors import Factors, Prior, make_random_factors
from mfbench.kernels.ridge import run_ridge_sweep
from mfbench.kernels.sgd import run_sgd_epoch
from mfbench.kernels.sparse import CSRMatrix, transpose

PriorPair = tuple[Prior, Prior]
EpochFunction = Callable[[int], float]
"""Runs the epoch with the given zero-based index, and returns its sum of squared errors."""

_SOLVER_BY_PARAMETER = {
    "learning_rate": "sgd",
    "bias_learning_rate": "sgd",
    "schedule": "sgd",
    "exact": "als",
}


class FactorAlgorithm(SideFeaturesMixin, WinsorizeMixin):
    """The base class of the algorithms that fit a `FactorModel` by SGD or ALS."""

    revision = 2
    search: ClassVar[SearchSpace] = {"learning_rate": Around(2), "init_scale": Around(5)}

    rank: int = Field(64, ge=1, le=4096)
    """Number of latent factors."""
    solver: Literal["sgd", "als"] | None = None
    """Stochastic gradient descent or alternating least squares. Only ALS uses features. Automatic:
    `als` if the dataset has features and no SGD parameter is set, otherwise `sgd`."""
    epochs: int | None = Field(None, ge=1, le=10**6)
    """Number of passes over the training ratings. Automatic: 30 for SGD, 10 for ALS."""
    learning_rate: float | None = Field(None, gt=0)
    """Initial learning rate of SGD."""
    schedule: Literal["linear", "constant"] = "linear"
    """Learning rate schedule of SGD: linear decay toward zero, or constant."""
    exact: bool = False
    """Solve each ALS subproblem exactly, not in blocks of 16 coordinates. Slower above rank 32."""
    init_scale: float | None = Field(None, gt=0)
    """Standard deviation of the random initialization of the factors."""

    @model_validator(mode="after")
    def _validate_solver_params(self) -> Self:
        for name, solver in self._get_solver_params().items():
            if solver != (self.solver or "sgd"):
                raise ValueError(f"`{name}` has no effect unless `solver` is {solver}")
        return self

    def _get_solver_params(self) -> dict[str, str]:
        """Map each solver-specific parameter that differs from its default to its solver."""
        fields = type(self).model_fields
        return {
            name: solver
            for name, solver in _SOLVER_BY_PARAMETER.items()
            if name in fields and getattr(self, name) != fields[name].default
        }

    def flags(self) -> set[InputFlag]:
        is_sgd = "sgd" in (self.solver, *self._get_solver_params().values())
        return set() if is_sgd or getattr(self, "logistic", False) else super().flags()

    def prepare_fit(self, task: TaskTraits, train: Any) -> tuple[Self, Any]:
        if self.features and "features" not in self.flags():
            raise Skipped("`features` needs `solver: als`, without `logistic`.")
        if "features" in self.flags() and getattr(train, "has_features", False):
            self = self._fill_defaults(solver="als")
        return super().prepare_fit(task, train)

    def _resolve_solver_defaults(
        self, train: Ratings, score_std: float, mean_score: float = 0.0, link_slope: float = 1.0
    ) -> Self:
        """Return a copy with the solver's automatic parameters set.

        `score_std` and `mean_score` describe the scores before the link function, whose derivative
        at the mean is `link_slope`.
        """
        if self.solver == "als":
            return self._fill_defaults(epochs=10, init_scale=0.1 * math.sqrt(score_std))
        self = self._fill_defaults(solver="sgd", epochs=30, init_scale=0.01 * math.sqrt(score_std))
        # Fewer ratings per row, or fewer epochs, mean fewer updates and need a higher rate.
        learning_rate = min(max(0.6 / train.typical_sqrt_count, 0.01), 0.045)
        learning_rate = min(learning_rate * (30 / require_resolved(self.epochs)) ** 0.8, 0.09)
        schedule_scale = 1 if self.schedule == "linear" else 0.5
        learning_rate *= compute_learning_rate_scale(train) * schedule_scale
        curvature = max(score_std, abs(mean_score) / 3) * link_slope**2
        return self._fill_defaults(learning_rate=learning_rate / curvature)

    def _initialize_factors(
        self, train: Ratings, context: FitContext, mean_score: float = 0.0
    ) -> tuple[Factors, Factors]:
        """Return random user and item factors whose dot products are close to `mean_score`."""
        init_scale = require_resolved(self.init_scale)
        users = make_random_factors(context.rng, train.n_users, self.rank, init_scale)
        items = make_random_factors(context.rng, train.n_items, self.rank, init_scale)
        users.vectors[:, 0] += math.sqrt(abs(mean_score))
        items.vectors[:, 0] += math.copysign(math.sqrt(abs(mean_score)), mean_score)
        return users, items

    def _train_model(
        self,
        train: Ratings,
        context: FitContext,
        model: FactorModel,
        priors: PriorPair,
        epoch_callback: Callable[[int, float], None] | None = None,
    ) -> FactorModel:
        """Fit the factors of `model` in place, and return it with its training metadata.

        `epoch_callback(epoch, loss)` runs after each epoch and may modify `priors` in place.
        """
        matrix = ratings_to_csr(train, model.compute_targets(train.values))
        axis_metadata = self._build_axis_metadata(train, context)
        metadata = TrainingMetadata(priors[0], self._get_penalty_exponent(), axis_metadata)
        model = replace(model, training_metadata=metadata)
        if self.solver == "als":
            run_epoch = self._make_als_epoch(matrix, context, model, priors, axis_metadata)
        else:
            run_epoch = self._make_sgd_epoch(matrix, train, context, model, priors)
        epochs = require_resolved(self.epochs)
        for epoch in context.epochs(epochs, model, priors, epoch_callback):
            loss = run_epoch(epoch)
            train_rmse = math.sqrt(loss / len(train)) * (model.rating_range or 1)
            context.report(Progress(epoch + 1, epochs, model, train_rmse))
            if epoch_callback:
                epoch_callback(epoch, loss)
        return model

    def _build_axis_metadata(
        self, train: Ratings, context: FitContext
    ) -> tuple[AxisMetadata, AxisMetadata]:
        """Return the user and item metadata. A short pilot fit selects the feature penalties."""
        user_metadata, item_metadata = AxisMetadata.build_for_axes(train, self.features)
        if not self.features:
            return user_metadata, item_metadata
        pilot_algorithm = self.model_copy(update={"rank": min(self.rank, 16), "epochs": 3})
        pilot_model: FactorModel = fit_auxiliary(pilot_algorithm, train, context, "pilot fit")
        return (
            user_metadata.select_ridge_penalties(pilot_model.users),
            item_metadata.select_ridge_penalties(pilot_model.items),
        )

    def _get_penalty_exponent(self) -> float:
        """Return the exponent of a row's rating count in its L2 penalty."""
        return 1.0

    def _get_bias_learning_rate(self) -> float:
        return require_resolved(self.learning_rate)

    def _make_als_epoch(
        self,
        by_user: CSRMatrix,
        context: FitContext,
        model: FactorModel,
        priors: PriorPair,
        axis_metadata: tuple[AxisMetadata, AxisMetadata],
    ) -> EpochFunction:
        thread_pool = context.thread_pool
        by_item = transpose(thread_pool, by_user)
        is_logistic = model.rating_range is not None

        def solve_axis(
            matrix: CSRMatrix, row_factors: Factors, column_factors: Factors, axis: int
        ) -> float:
            arguments = (thread_pool, matrix, row_factors, column_factors, priors[axis], self.exact)
            if axis_metadata[axis].features is None:
                return run_ridge_sweep(*arguments, is_logistic, rank=self.rank)
            return run_feature_sweep(*arguments, axis_metadata[axis])

        def run_epoch(_: int) -> float:
            solve_axis(by_user, model.users, model.items, axis=0)
            return solve_axis(by_item, model.items, model.users, axis=1)

        return run_epoch

    def _make_sgd_epoch(
        self,
        matrix: CSRMatrix,
        train: Ratings,
        context: FitContext,
        model: FactorModel,
        priors: PriorPair,
    ) -> EpochFunction:
        thread_pool = context.thread_pool
        rng = context.rng
        is_logistic = model.rating_range is not None
        blocks = make_blocks(thread_pool, matrix, train.item_counts, rng)

        def run_epoch(epoch: int) -> float:
            decay = 1 - epoch / require_resolved(self.epochs) if self.schedule == "linear" else 1
            learning_rates = (
                decay * require_resolved(self.learning_rate),
                decay * self._get_bias_learning_rate(),
            )
            return run_sgd_epoch(
                thread_pool,
                blocks,
                model.users,
                model.items,
                priors,
                learning_rates,
                rng,
                is_logistic,
            )

        return run_epoch
