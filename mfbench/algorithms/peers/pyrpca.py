"""The adapter for pyrpca."""

import math

import numpy as np
from pydantic import Field

from mfbench.algorithms.base import FitContext
from mfbench.algorithms.peers._dense import DecompositionPeer
from mfbench.kernels.low_rank import Matrix


class PyRPCA(DecompositionPeer):
    """pyrpca: principal component pursuit by inexact ALM, with a full SVD in each iteration."""

    package_name = "pyrpca"
    module_name = "pyrpca"

    growth: float = Field(1.5, gt=1)
    """The library's `rho`."""

    def _estimate_low_rank(self, matrix: Matrix, context: FitContext) -> Matrix:
        low_rank, _ = self._import_library(context).rpca_pcp_ialm(
            matrix,
            1 / math.sqrt(max(matrix.shape)),
            max_iter=self.epochs,
            rho=self.growth,
            tol=self.tolerance,
            verbose=False,
        )
        return np.asarray(low_rank)
