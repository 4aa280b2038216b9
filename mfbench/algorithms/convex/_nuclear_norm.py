"""Base class of the nuclear-norm solvers: shared parameters and the solver loop."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from mfbench.algorithms._shared.completion import (
    CompletionAlgorithm,
    LowRankModel,
    ModelFactory,
    estimate_noise_norm,
)
from mfbench.algorithms._shared.nuclear_norm import (
    NuclearNormIterate,
    NuclearNormProblem,
    compute_ball_radius,
)
from mfbench.algorithms.base import FitContext, require_resolved
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.algorithms.task_traits import TaskTraits
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.kernels.measurement import SparseMeasurements

# Number of factor elements that the default `max_rank` allows, regardless of the entry count.
_MIN_FACTOR_ELEMENT_BUDGET = 1 << 22
_FORM_BY_PARAMETER = {"penalty": "penalised", "delta": "ball", "noise": "ball"}


class NuclearNormAlgorithm(CompletionAlgorithm):
    """Base class of the nuclear-norm solvers. Subclasses implement `generate_iterates`."""

    search: ClassVar[SearchSpace] = {"penalty": Around(2)}

    form: Literal["penalised", "exact", "ball"] | None = None
    """Problem formulation, with residuals R. `penalised` minimises |R|^2 / 2 + penalty |X|_*;
    `exact` minimises |X|_* subject to R = 0, and `ball` subject to |R| <= delta. Automatic: the
    form whose parameter is set; otherwise `penalised` in the rating task and `exact` in others."""
    penalty: float | None = Field(None, gt=0)
    """Weight of the nuclear norm. Automatic: approximately the spectral norm of the noise."""
    delta: float | None = Field(None, ge=0)
    """Upper bound on the Frobenius norm of the residuals at the observed entries."""
    noise: float | None = Field(None, ge=0)
    """Standard deviation of the noise, from which `delta` is derived. Excludes `delta`."""
    max_rank: int | None = Field(None, ge=1, le=4096)
    """Maximum rank of the iterates. A solution at this rank is not optimal and produces a warning.
    Automatic: 200, decreasing to 13 for a large matrix with few entries in each row."""
    tolerance: float | None = Field(None, gt=0, lt=1)
    """Convergence tolerance on the relative residual in the exact form, and on the duality gap in
    the others. Automatic: 1e-2 in the rating task, and 1e-4 in others."""

    @model_validator(mode="after")
    def _validate_form(self) -> Self:
        set_parameters = [name for name in _FORM_BY_PARAMETER if getattr(self, name) is not None]
        if len(set_parameters) > 1:
            raise ValueError(f"set `{set_parameters[0]}` or `{set_parameters[1]}`, not both")
        for name in set_parameters:
            required_form = _FORM_BY_PARAMETER[name]
            if self.form not in (None, required_form):
                raise ValueError(
                    f"`{name}` requires `form: {required_form}`; got `form: {self.form}`"
                )
        if self.form == "ball" and not set_parameters:
            raise ValueError("`form: ball` requires `delta` or `noise`")
        return self

    def resolve_for_task(self, task: TaskTraits) -> Self:
        if self.delta is not None or self.noise is not None:
            form = "ball"
        elif task.predicts_ratings or self.penalty:
            form = "penalised"
        else:
            form = "exact"
        tolerance = 1e-2 if task.predicts_ratings else 1e-4
        self = self._fill_defaults(form=form, tolerance=tolerance)
        return CompletionAlgorithm.resolve_for_task(self, task)

    def resolve(self, train: ObservedMatrix) -> Self:
        rank_budget = max(12 * len(train), _MIN_FACTOR_ELEMENT_BUDGET) // sum(train.shape)
        self = self._fill_defaults(max_rank=min(max(rank_budget, 13), 200))
        if self.form == "penalised" and self.penalty is None:
            return self._fill_defaults(penalty=0.9 * estimate_noise_norm(train))
        return self

    def complete_matrix(
        self, entries: SparseMeasurements, context: FitContext, make_model: ModelFactory
    ) -> LowRankModel:
        delta = compute_ball_radius(self.delta, self.noise, entries)
        problem = NuclearNormProblem(
            entries, context.rng, require_resolved(self.max_rank), self.penalty, delta
        )
        iterates: Iterator[NuclearNormIterate]
        if delta >= problem.data_norm:  # the zero matrix is feasible, and therefore optimal
            iterates = iter([problem.make_initial_iterate()])
        else:
            iterates = self.generate_iterates(problem, require_resolved(self.tolerance))
        solution = self._run_iterations(iterates, context, make_model)
        if solution.is_rank_capped:
            context.warn(
                f"the solution reached `max_rank` ({self.max_rank}), so it is not optimal."
            )
        context.record_finding(
            "duality_gap", lambda: problem.compute_duality_gap(solution, self.penalty)
        )
        return make_model(solution.matrix)

    @abstractmethod
    def generate_iterates(
        self, problem: NuclearNormProblem, tolerance: float
    ) -> Iterator[NuclearNormIterate]:
        """Yield iterates until `problem` is solved to `tolerance`."""
