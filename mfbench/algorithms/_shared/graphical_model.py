"""The parameters, objective and duality gap of the Gaussian graphical models."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field

from mfbench.algorithms.base import Algorithm
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.kernels.low_rank import Matrix


@dataclass(frozen=True)
class GraphicalModel:
    """A zero-mean Gaussian with the precision matrix `sparse - low_rank`."""

    sparse: Matrix
    low_rank: Matrix

    def compute_deviance(self, covariance: Matrix) -> float:
        """Return -2 times the mean log-likelihood of samples with `covariance`, less a constant."""
        precision = self.sparse - self.low_rank
        return float(np.vdot(precision, covariance) - compute_log_determinant(precision))


class GraphicalAlgorithm(Algorithm):
    """The base class of the solvers for the latent-variable graphical lasso."""

    tasks = ("graph",)
    search: ClassVar[SearchSpace] = {"sparsity": Around(5), "penalty": Around(5)}

    sparsity: float = Field(0.05, gt=0)
    """Weight of the L1 penalty on the off-diagonal entries of the sparse component."""
    penalty: float = Field(0.25, gt=0)
    """Weight of the trace penalty on the low-rank component."""
    hidden: bool = True
    """Model latent variables with a low-rank component. `false` gives the graphical lasso."""
    epochs: int = Field(2000, ge=1, le=10**6)
    """Maximum number of iterations."""

    def supports_early_stopping(self) -> bool:
        return False

    def get_search_space(self) -> SearchSpace:
        search_space = super().get_search_space()
        if not self.hidden:
            search_space.pop("penalty", None)
        return search_space

    def compute_objective(self, model: GraphicalModel, covariance: Matrix) -> float:
        """Return the deviance of `model` plus its L1 and trace penalties."""
        off_diagonal_norm = np.abs(model.sparse).sum() - np.abs(model.sparse.diagonal()).sum()
        total_penalty = self.sparsity * off_diagonal_norm + self.penalty * model.low_rank.trace()
        return model.compute_deviance(covariance) + float(total_penalty)

    def compute_duality_gap(self, model: GraphicalModel, covariance: Matrix, dual: Matrix) -> float:
        """Return an upper bound on the suboptimality of `model`, per variable.

        `dual` is made feasible: a matrix W with a zero diagonal, absolute entries up to `sparsity`
        and eigenvalues up to `penalty`. Then log det(covariance - W) plus the number of variables
        is a lower bound on the objective.
        """
        dual = dual.clip(-self.sparsity, self.sparsity)
        np.fill_diagonal(dual, 0)
        if self.hidden:
            dual *= self.penalty / max(np.linalg.eigvalsh(dual)[-1], self.penalty)
        lower_bound = compute_log_determinant(covariance - dual) + len(dual)
        return max(self.compute_objective(model, covariance) - lower_bound, 0.0) / len(dual)


def compute_log_determinant(matrix: Matrix) -> float:
    """Return the log-determinant of `matrix`, or -inf if it is not positive definite."""
    try:
        return 2 * float(np.log(np.linalg.cholesky(matrix).diagonal()).sum())
    except np.linalg.LinAlgError:
        return -np.inf
