"""The adapter for the ALS of the implicit library."""

from pydantic import Field
from threadpoolctl import threadpool_limits

from mfbench.algorithms._shared.rankers import DotProductRanker
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.peers._implicit_als import ImplicitALSPeer, to_interaction_matrix
from mfbench.data.ratings import Ratings


class Implicit(ImplicitALSPeer):
    """implicit: ALS for implicit feedback, in float32, with uniform regularization."""

    package_name = "implicit"
    module_name = "implicit.cpu.als"

    reg: float = Field(10.0, gt=0)
    """L2 regularization, as in `ials` with `power: 0`."""

    def fit(self, train: Ratings, context: FitContext) -> DotProductRanker:
        library = self._import_library(context)
        confidence = 1 + 1 / self.unobserved
        with context.pause_timer():
            matrix = to_interaction_matrix(train)
            blas_limit = threadpool_limits(1, "blas")
        with blas_limit:
            model = library.AlternatingLeastSquares(
                factors=self.rank,
                regularization=self.reg * confidence,
                alpha=confidence,
                iterations=self.epochs,
                num_threads=context.thread_pool.size,
                random_state=int(context.rng.integers(2**31)),
            )
            model.cg_steps = self.steps
            model.fit(matrix, show_progress=False)
        return DotProductRanker(model.user_factors, model.item_factors)
