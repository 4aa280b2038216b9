"""The latent-variable Gaussian graphical model (`lvgm`)."""

import math

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.graphical_model import GraphicalAlgorithm, GraphicalModel
from mfbench.algorithms.base import FitContext, Progress, format_convergence_warning
from mfbench.algorithms.structure._anderson import AndersonAccelerator
from mfbench.kernels.low_rank import Matrix, compute_norm

# The duality gap is computed only once the step norm is within this factor of the tolerance.
_GAP_CHECK_FACTOR = 10
# Single precision suffices while the step norm exceeds this fraction of the matrix norm.
_FLOAT32_MIN_RELATIVE_STEP = 1e-4


class LVGM(GraphicalAlgorithm):
    """Latent-variable graphical model: a precision matrix that is sparse minus low-rank.

    The sparse component is the graph of the observed variables, and the rank is the number of
    latent variables (Chandrasekaran, Parrilo and Willsky 2012).
    """

    deferred_imports = ("scipy.linalg",)

    tolerance: float = Field(1e-5, gt=0, lt=1)
    """Convergence tolerance on the duality gap divided by the number of variables."""
    step: float = Field(1.7, gt=0)
    """Step size of the three proximal operators. It affects the speed, but not the solution."""

    def fit(self, covariance: Matrix, context: FitContext) -> GraphicalModel:
        """Run three-block ADMM on the constraint R = S - L.

        The fixed-point state holds S, and L minus the scaled dual variable.
        """
        n_variables = len(covariance)
        duality_gap = math.inf
        step_norm = math.inf
        state = np.array([np.eye(n_variables), np.zeros((n_variables, n_variables))])
        accelerator = AndersonAccelerator(state.size)
        for epoch in range(1, self.epochs + 1):
            low_rank = self._apply_trace_prox(state[1], step_norm)
            scaled_dual = low_rank - state[1]
            precision_target = state[0] - low_rank - scaled_dual - self.step * covariance
            precision = self._apply_log_det_prox(precision_target, step_norm)
            sparse_target = precision + low_rank + scaled_dual
            shrinkage = sparse_target.clip(-self.step * self.sparsity, self.step * self.sparsity)
            np.fill_diagonal(shrinkage, 0)
            model = GraphicalModel(sparse_target - shrinkage, low_rank)
            residual = (np.array([model.sparse, low_rank - shrinkage]) - state).ravel()
            step_norm = compute_norm(residual)
            context.report(Progress(epoch, self.epochs, None, step_norm))
            if epoch == self.epochs or step_norm < _GAP_CHECK_FACTOR * self.tolerance * n_variables:
                duality_gap = self.compute_duality_gap(model, covariance, -shrinkage / self.step)
                if duality_gap <= self.tolerance:
                    break
            state = accelerator.propose_iterate(state.ravel(), residual).reshape(state.shape)
        else:
            context.warn(format_convergence_warning(self.epochs))
        context.record_finding("iterations", epoch)
        context.record_finding("objective", lambda: self.compute_objective(model, covariance))
        context.record_finding("duality_gap", duality_gap)
        return model

    def _apply_log_det_prox(self, matrix: Matrix, step_norm: float) -> Matrix:
        """Apply the proximal operator of the negative log-determinant."""
        eigenvalues, eigenvectors = _compute_eigenpairs(matrix, step_norm)
        eigenvectors *= np.sqrt((eigenvalues + np.sqrt(eigenvalues**2 + 4 * self.step)) / 2)
        return np.asarray(eigenvectors @ eigenvectors.T)

    def _apply_trace_prox(self, matrix: Matrix, step_norm: float) -> Matrix:
        """Apply the proximal operator of the trace penalty on positive semidefinite matrices."""
        if not (self.hidden and matrix.any()):
            return np.zeros_like(matrix)
        eigenvalues, eigenvectors = _compute_eigenpairs(matrix, step_norm)
        threshold = self.step * self.penalty
        is_retained = eigenvalues > threshold
        factor = eigenvectors[:, is_retained] * np.sqrt(eigenvalues[is_retained] - threshold)
        return np.asarray(factor @ factor.T)


def _compute_eigenpairs(matrix: Matrix, step_norm: float) -> tuple[Matrix, Matrix]:
    """Return the eigendecomposition, in single precision if the last `step_norm` allows it."""
    from scipy.linalg import eigh

    use_float32 = _FLOAT32_MIN_RELATIVE_STEP * compute_norm(matrix) < min(step_norm, 1.0)
    dtype = np.float32 if use_float32 else np.float64
    eigenvalues, eigenvectors = eigh(
        matrix.astype(dtype).T, overwrite_a=True, check_finite=False, driver="evd"
    )
    return eigenvalues.astype(np.float64), eigenvectors.astype(np.float64)
