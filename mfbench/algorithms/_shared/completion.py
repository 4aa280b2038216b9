"""The model, the bias centering and the iteration loop of the matrix completion solvers."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self, TypeVar

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.factor_model import FactorModel
from mfbench.algorithms._shared.nested_fit import fit_auxiliary
from mfbench.algorithms._shared.outlier_clipping import WinsorizeMixin
from mfbench.algorithms._shared.shape_validation import require_consistent
from mfbench.algorithms._shared.sparse_conversion import observed_to_csr
from mfbench.algorithms.base import Algorithm, FitContext, Progress, format_convergence_warning
from mfbench.algorithms.baselines.bias import Bias
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.data.ratings import Pairs
from mfbench.kernels.diagnostics import incoherence
from mfbench.kernels.factors import Factors, FloatArray, score_pairs
from mfbench.kernels.low_rank import LowRank, Matrix, compute_rms
from mfbench.kernels.measurement import SparseMeasurements, pad_columns
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable


class SolverIterate(Protocol):
    """A solver's current estimate, and its residuals at the observed entries."""

    @property
    def matrix(self) -> LowRank: ...

    @property
    def residuals(self) -> Matrix: ...


IterateT = TypeVar("IterateT", bound=SolverIterate)


@serializable("LowRankModel")
@dataclass(frozen=True)
class LowRankModel(Model):
    """Predicts the entries of `matrix`, plus the predictions of `bias_model` if there is one."""

    matrix: LowRank
    bias_model: FactorModel | None = None

    def validate_shapes(self, n_users: int, n_items: int) -> None:
        left, right = self.matrix
        rank = left.shape[1]
        require_consistent(left.shape == (n_users, rank) and right.shape == (n_items, rank))
        require_consistent(left.dtype == right.dtype == np.float64)
        if self.bias_model:
            self.bias_model.validate_shapes(n_users, n_items)

    def predict(self, pairs: Pairs, thread_pool: ThreadPool) -> FloatArray:
        user_factors, item_factors = (
            Factors(pad_columns(factor), np.zeros(len(factor))) for factor in self.matrix
        )
        scores = score_pairs(thread_pool, user_factors, item_factors, pairs.users, pairs.items)
        return scores + self.bias_model.predict(pairs, thread_pool) if self.bias_model else scores

    def get_factors(self) -> LowRank:
        bias_factors = self.bias_model.get_factors() if self.bias_model else None
        return self.matrix.add_scaled(1, bias_factors) if bias_factors else self.matrix


ModelFactory = Callable[[LowRank], LowRankModel]


class BiasCenteringMixin(WinsorizeMixin):
    """Optionally fits a matrix solver to the residuals of the `bias` model."""

    tasks: ClassVar[tuple[str, ...]] = ("completion", "rating", "decomposition")
    takes_matrix = True

    center: bool | None = None
    """Fit the residuals of the `bias` model. Automatic: true in the rating task only."""

    def resolve_for_task(self, task: TaskTraits) -> Self:
        return self._fill_defaults(center=task.predicts_ratings)

    def _compute_targets(
        self, train: ObservedMatrix, context: FitContext
    ) -> tuple[Matrix, FactorModel | None]:
        """Return the float64 values to fit, and the bias model subtracted from them, if any."""
        values = train.values.astype(np.float64, copy=False)
        if not self.center:
            return values, None
        bias_model = fit_auxiliary(Bias(), train, context)
        return values - bias_model.predict(train.pairs, context.thread_pool), bias_model


class IterativeAlgorithm(Algorithm):
    """An algorithm whose solver yields iterates until it converges."""

    epochs: int = Field(500, ge=1, le=10**6)
    """Maximum number of iterations. A run that has not converged by then reports a warning."""

    def _run_iterations(
        self, iterates: Iterator[IterateT], context: FitContext, make_model: ModelFactory
    ) -> IterateT:
        """Report up to `epochs` iterates and return the last one.

        `iterates` must yield at least once, and must end when the solver has converged.
        """
        for epoch, iterate in enumerate(iterates, 1):
            context.record_finding("iterations", epoch)
            context.record_finding("rank", iterate.matrix.rank)
            train_rmse = compute_rms(iterate.residuals)
            context.report(Progress(epoch, self.epochs, make_model(iterate.matrix), train_rmse))
            if epoch == self.epochs:
                iterate = deepcopy(iterate)  # The next iteration may overwrite its arrays.
                if next(iterates, None):
                    context.warn(format_convergence_warning(self.epochs))
                break
        return iterate


class CompletionAlgorithm(BiasCenteringMixin, IterativeAlgorithm):
    """The base class of the matrix completion solvers, which implement `complete_matrix`."""

    def fit(self, train: ObservedMatrix, context: FitContext) -> Model:
        targets, bias_model = self._compute_targets(train, context)
        if not targets.any():
            return LowRankModel(LowRank.zeros(*train.shape), bias_model)
        entries = SparseMeasurements(context.thread_pool, observed_to_csr(train, targets))
        model = self.complete_matrix(
            entries, context, lambda matrix: LowRankModel(matrix, bias_model)
        )
        if context.task.predicts_ratings and model.matrix.rank:
            context.record_finding("user_incoherence", lambda: incoherence(model.matrix.left))
            context.record_finding("item_incoherence", lambda: incoherence(model.matrix.right))
        return model

    @abstractmethod
    def complete_matrix(
        self, entries: SparseMeasurements, context: FitContext, make_model: ModelFactory, /
    ) -> LowRankModel:
        """Fit a low-rank matrix to `entries`, at least one of which is nonzero.

        `make_model` wraps a matrix in a model that adds the subtracted biases back.
        """


def estimate_noise_norm(train: ObservedMatrix) -> float:
    """Estimate the spectral norm of the noise, which is the penalty that thresholds it to zero."""
    ratings = train.as_ratings()
    return ratings.spread * ratings.typical_sqrt_count
