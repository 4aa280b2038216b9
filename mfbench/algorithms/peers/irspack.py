"""The adapter for the iALS of irspack."""

from typing import Literal

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.rankers import DotProductRanker
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.peers._implicit_als import ImplicitALSPeer, to_interaction_matrix
from mfbench.data.ratings import Ratings


class Irspack(ImplicitALSPeer):
    """irspack: the model of `ials`, in float32."""

    package_name = "irspack"
    module_name = "irspack"

    reg: float = Field(0.005, gt=0)
    """L2 regularization, as in `ials`."""
    solver: Literal["CG", "IALSPP"] = "CG"
    """`CG` is conjugate gradients; `IALSPP` is the block coordinate descent of iALS++."""

    def fit(self, train: Ratings, context: FitContext) -> DotProductRanker:
        library = self._import_library(context)
        with context.pause_timer():
            matrix = to_interaction_matrix(train)
        model = library.IALSRecommender(
            matrix,
            n_components=self.rank,
            alpha0=self.unobserved,
            reg=self.reg,
            nu=1.0,
            solver_type=self.solver,
            max_cg_steps=self.steps,
            n_threads=context.thread_pool.size,
            random_seed=int(context.rng.integers(2**31)),
        )
        model.start_learning()
        for _ in range(self.epochs):  # irspack's training loop would show a progress bar
            model.run_epoch()
        user_factors = np.array(model.get_user_embedding())
        item_factors = np.array(model.get_item_embedding())
        return DotProductRanker(user_factors, item_factors)
