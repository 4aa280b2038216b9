"""Robust PCA with convex and fixed-rank solvers (`rpca`)."""

import math
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from mfbench.algorithms._shared.decomposition import DecompositionAlgorithm, DecompositionModel
from mfbench.algorithms._shared.nuclear_norm import NuclearNormProblem, compute_ball_radius
from mfbench.algorithms._shared.proximal_gradient import ProximalGradient
from mfbench.algorithms.base import FitContext, require_resolved
from mfbench.algorithms.robust._clipping import ClippedResidualSolver, estimate_entry_rms
from mfbench.algorithms.robust._lagrangian import generate_alm_iterates
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.kernels.measurement import DenseMeasurements, SparseMeasurements

_SOLVERS_BY_PARAMETER = {
    "sparsity": ("alm", "apg"),
    "growth": ("alm",),
    "penalty": ("apg",),
    "delta": ("apg",),
    "noise": ("apg",),
    "rank": ("altproj", "gd"),
    "start": ("gd",),
    "balance": ("gd",),
    "row_penalty": ("gd",),
}


class RPCA(DecompositionAlgorithm):
    """Robust PCA: decomposes a matrix into low-rank L, sparse S and noise. Entries may be missing.

    Without `rank` it is principal component pursuit, which minimises |L|_* + sparsity |S|_1
    (Candès, Li, Ma and Wright 2011). With `rank` it is nonconvex, and several times faster.
    """

    revision = 2
    search: ClassVar[SearchSpace] = {"sparsity": Around(2)}

    solver: Literal["alm", "apg", "altproj", "gd"] | None = None
    """Augmented Lagrangian, accelerated proximal gradient, alternating projections, or gradient
    descent on the factors. Automatic: the first that accepts the parameters that are set."""
    rank: int | None = Field(None, ge=1, le=4096)
    """Rank of L, if it is known."""
    sparsity: float | None = Field(None, gt=0)
    """Weight of |S|_1 (lambda in the paper). Automatic: 1 / sqrt(max(rows, columns) * fraction of
    entries observed)."""
    delta: float | None = Field(None, ge=0)
    """Upper bound on the Frobenius distance between L + S and the matrix (Zhou et al. 2010)."""
    noise: float | None = Field(None, ge=0)
    """Standard deviation of the noise, from which `delta` is derived. Excludes `delta`."""
    penalty: float | None = Field(None, gt=0)
    """Weight in the objective |noise|^2 / 2 + penalty (|L|_* + sparsity |S|_1). Excludes `delta`
    and `noise`."""
    growth: float | None = Field(None, ge=1, le=10)
    """Factor that multiplies the constraint weight of `alm` in each iteration. A factor above 1
    stops short of the optimum on noisy data. Automatic: 1.5, or 1.1 with missing entries, and on
    noisy data an adaptive weight until the duality gap is below the square root of `tolerance`."""
    start: Literal["svd", "random"] | None = None
    """Initialization of `gd`. Automatic: `svd`."""
    balance: float | None = Field(None, ge=0)
    """Weight of the balancing regularizer of `gd`, as in `gradient-descent`. Automatic: 1."""
    row_penalty: float | None = Field(None, ge=0)
    """Weight of the row-norm penalty of `gd`, as in `gradient-descent`. Automatic: 0."""
    tolerance: float | None = Field(None, gt=0, lt=1)
    """Convergence tolerance on the relative residual. Automatic: 1e-7; 1e-5 with `rank`; and a
    duality gap of 1e-4 with `delta`, `noise` or `penalty`."""
    epochs: int = Field(2000, ge=1, le=10**6)
    """Maximum number of iterations. Reaching it produces a warning."""

    @model_validator(mode="after")
    def _validate_solver_parameters(self) -> Self:
        set_parameters = self._list_solver_parameters()
        noise_parameters = [
            name for name in set_parameters if name in ("penalty", "delta", "noise")
        ]
        if len(noise_parameters) > 1:
            raise ValueError(f"set `{noise_parameters[0]}` or `{noise_parameters[1]}`, not both")
        solver = self._select_solver()
        for name in set_parameters:
            allowed_solvers = _SOLVERS_BY_PARAMETER[name]
            if solver not in allowed_solvers:
                raise ValueError(
                    f"`{name}` requires `solver: {' or '.join(allowed_solvers)}`; "
                    f"the selected solver is `{solver}`"
                )
        if solver in _SOLVERS_BY_PARAMETER["rank"] and self.rank is None:
            raise ValueError(f"`solver: {solver}` requires `rank`")
        return self

    def _list_solver_parameters(self) -> list[str]:
        """Return the names of the solver-specific parameters that are set."""
        return [name for name in _SOLVERS_BY_PARAMETER if getattr(self, name) is not None]

    def _select_solver(self) -> str:
        """Return `solver`, or else the first solver of the most restrictive parameter."""
        solver_groups = [_SOLVERS_BY_PARAMETER[name] for name in self._list_solver_parameters()]
        return self.solver or min(solver_groups, key=len, default=("alm",))[0]

    def resolve(self, train: ObservedMatrix) -> Self:
        if self.penalty or self.delta or self.noise:
            tolerance = 1e-4
        elif self.rank:
            tolerance = 1e-5
        else:
            tolerance = 1e-7
        self = self._fill_defaults(solver=self._select_solver(), tolerance=tolerance)
        if self.solver == "gd":
            self = self._fill_defaults(balance=1.0, row_penalty=0.0)
        if self.rank:
            return self
        return self._fill_defaults(sparsity=math.sqrt(min(train.shape) / len(train)))

    def decompose_matrix(
        self, entries: SparseMeasurements | DenseMeasurements, context: FitContext
    ) -> DecompositionModel:
        if self.rank:
            model = self._solve_fixed_rank(entries, context)
        else:
            model = self._solve_convex(entries, context)
        context.record_finding(
            "outliers", lambda: int(np.count_nonzero(np.asarray(model.outliers)))
        )
        return model

    def _solve_convex(
        self, entries: SparseMeasurements | DenseMeasurements, context: FitContext
    ) -> DecompositionModel:
        delta = compute_ball_radius(self.delta, self.noise, entries)
        tolerance = require_resolved(self.tolerance)
        rng = np.random.default_rng(0)  # a convex problem's solution must not depend on the seed
        problem = NuclearNormProblem(
            entries, rng, min(entries.shape), self.penalty, delta, self.sparsity
        )
        if delta >= problem.data_norm:
            iterates = iter([problem.make_initial_iterate()])
        elif self.solver == "alm":
            iterates = generate_alm_iterates(problem, tolerance, self.growth)
        else:
            iterates = ProximalGradient(problem, accelerate=True).generate_iterates(tolerance)
        solution = self._run_iterations(iterates, context, DecompositionModel)
        context.record_finding(
            "duality_gap", lambda: problem.compute_duality_gap(solution, self.penalty)
        )
        outliers = np.zeros_like(entries.values) if solution.outliers is None else solution.outliers
        return DecompositionModel(solution.matrix, outliers=outliers)

    def _solve_fixed_rank(
        self, entries: SparseMeasurements | DenseMeasurements, context: FitContext
    ) -> DecompositionModel:
        solver = ClippedResidualSolver(entries, context.rng)
        tolerance = require_resolved(self.tolerance)
        rank = min(require_resolved(self.rank), *entries.shape)
        if self.solver == "gd":
            iterates = solver.iter_gradient_steps(
                rank,
                random_init=self.start == "random",
                balance=require_resolved(self.balance),
                row_penalty=require_resolved(self.row_penalty),
            )
        else:
            iterates = solver.iter_projection_steps(rank)
        solution = self._run_iterations(
            solver.iter_until_converged(iterates, tolerance), context, DecompositionModel
        )
        min_threshold = 100 * tolerance * estimate_entry_rms(solution.matrix)
        return DecompositionModel(
            solution.matrix, outliers=solver.extract_outliers(solution, min_threshold)
        )
