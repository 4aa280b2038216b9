"""The adapter for gglasso."""

import io
from contextlib import redirect_stdout

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.graphical_model import GraphicalAlgorithm, GraphicalModel
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.peers._peer import Peer
from mfbench.kernels.low_rank import Matrix


class GGLasso(GraphicalAlgorithm, Peer):
    """gglasso: the latent-variable graphical lasso by ADMM (Schaipp, Vlasovets and Müller 2021)."""

    package_name = "gglasso"
    module_name = "gglasso.solver.single_admm_solver"

    tolerance: float = Field(1e-4, gt=0, lt=1)
    """The library's `rtol`; its `tol` is set to `tolerance / 1000`, the default ratio."""

    def fit(self, covariance: Matrix, context: FitContext) -> GraphicalModel:
        library = self._import_library(context)
        identity = np.eye(len(covariance))
        with redirect_stdout(io.StringIO()):
            solution, _ = library.ADMM_SGL(
                covariance,
                self.sparsity,
                identity,
                latent=self.hidden,
                mu1=self.penalty,
                max_iter=self.epochs,
                tol=self.tolerance / 1000,
                rtol=self.tolerance,
            )
        model = GraphicalModel(solution["Theta"], solution.get("L", np.zeros_like(identity)))
        context.record_finding("objective", lambda: self.compute_objective(model, covariance))
        return model
