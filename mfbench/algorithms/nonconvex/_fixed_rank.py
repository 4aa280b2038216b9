"""Base class of the fixed-rank solvers: initialization and the stopping criterion."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.completion import (
    CompletionAlgorithm,
    LowRankModel,
    ModelFactory,
    estimate_noise_norm,
)
from mfbench.algorithms._shared.factor_objective import FactorIterate, randomize_singular_vectors
from mfbench.algorithms.base import FitContext, require_resolved
from mfbench.algorithms.capabilities import Model
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.kernels.low_rank import SVD, compute_norm
from mfbench.kernels.measurement import LinearMeasurements, MeasurementOperator, SparseMeasurements
from mfbench.kernels.products import compute_squared_distance
from mfbench.kernels.svd import PartialSVD


class FixedRankAlgorithm(CompletionAlgorithm):
    """Base class of the fixed-rank solvers. Subclasses implement `generate_iterates`."""

    search: ClassVar[SearchSpace] = {"reg": Around(2)}

    rank: int = Field(10, ge=1, le=1000)
    """Rank of the solution."""
    reg: float | None = Field(None, ge=0)
    """L2 regularization of the factors. Automatic: approximately the spectral norm of the noise in
    the rating task, and 0 in others."""
    start: Literal["svd", "random"] = "svd"
    """Initialization: the leading singular vectors of the observations, or random vectors of the
    same scale."""
    tolerance: float | None = Field(None, ge=0, lt=1)
    """Convergence tolerance on the relative residual, and on the relative change of the residuals.
    Automatic: 1e-3 in the rating task, and 1e-9 in others."""

    def resolve_for_task(self, task: TaskTraits) -> Self:
        defaults = {"tolerance": 1e-3} if task.predicts_ratings else {"reg": 0.0, "tolerance": 1e-9}
        return CompletionAlgorithm.resolve_for_task(self._fill_defaults(**defaults), task)

    def resolve(self, train: ObservedMatrix) -> Self:
        if self.reg is None:
            return self._fill_defaults(reg=1.1 * estimate_noise_norm(train))
        return self

    def fit(self, train: Any, context: FitContext) -> Model:
        if isinstance(train, ObservedMatrix):
            return super().fit(train, context)
        measurements = LinearMeasurements(context.thread_pool, *train)
        return self._run_to_convergence(measurements, context)

    def complete_matrix(
        self, entries: SparseMeasurements, context: FitContext, make_model: ModelFactory
    ) -> LowRankModel:
        return self._run_to_convergence(entries, context, make_model)

    @abstractmethod
    def generate_iterates(
        self, measurements: Any, rng: np.random.Generator
    ) -> Iterator[FactorIterate]:
        """Yield successive iterates. The caller tests for convergence."""

    def _run_to_convergence(
        self,
        measurements: MeasurementOperator,
        context: FitContext,
        make_model: ModelFactory = LowRankModel,
    ) -> LowRankModel:
        tolerance = require_resolved(self.tolerance)
        data_norm = compute_norm(measurements.values)

        def iter_until_converged() -> Iterator[FactorIterate]:
            previous_residuals = measurements.values
            for iterate in self.generate_iterates(measurements, context.rng):
                yield iterate
                residual_norm = compute_norm(iterate.residuals)
                if residual_norm <= tolerance * data_norm:
                    return
                squared_change = compute_squared_distance(
                    measurements.thread_pool, iterate.residuals, previous_residuals
                )
                if squared_change <= (tolerance * residual_norm) ** 2:
                    return
                previous_residuals = iterate.residuals

        return make_model(self._run_iterations(iter_until_converged(), context, make_model).matrix)

    def _compute_spectral_estimate(
        self, measurements: MeasurementOperator, rng: np.random.Generator
    ) -> SVD:
        """Return the truncated SVD of the observations, divided by the sampling rate."""
        rank = min(self.rank, *measurements.shape)
        operator = measurements.adjoint(measurements.values)
        solver = PartialSVD(measurements.thread_pool, measurements.shape[1], rng)
        svd = solver.compute_fixed_rank(operator, rank, 1e-2)
        return svd._replace(values=svd.values / measurements.rate)

    def _initialize_factors(self, spectral_estimate: SVD, rng: np.random.Generator) -> SVD:
        if self.start == "svd":
            return spectral_estimate
        return randomize_singular_vectors(spectral_estimate, rng)
