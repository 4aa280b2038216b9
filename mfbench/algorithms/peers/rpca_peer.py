"""The adapter for the rpca package."""

import io
from contextlib import redirect_stdout

import numpy as np
from pydantic import Field

from mfbench.algorithms.base import FitContext
from mfbench.algorithms.peers._dense import DecompositionPeer
from mfbench.kernels.low_rank import Matrix


class RPCAPeer(DecompositionPeer):
    """The package rpca: accelerated alternating projections (Cai, Cai and Wei 2019)."""

    package_name = "rpca"
    module_name = "rpca"

    rank: int = Field(10, ge=1, le=4096)
    """Target rank. The library centers the columns first, so `n_components` is `rank + 1`."""
    beta: float | None = Field(None, gt=0)
    """The library's `beta` and `beta_init`."""
    gamma: float = Field(0.5, gt=0, lt=1)
    """The library's `gamma`: the decay factor of the threshold."""

    def _estimate_low_rank(self, matrix: Matrix, context: FitContext) -> Matrix:
        solver = self._import_library(context).RobustPCA(
            n_components=self.rank + 1,
            max_iter=self.epochs,
            tol=self.tolerance,
            beta=self.beta,
            beta_init=self.beta,
            gamma=self.gamma,
            verbose=False,
        )
        with redirect_stdout(io.StringIO()):
            solver.fit(matrix)
        return np.asarray(solver.low_rank_ + solver.mean_)
