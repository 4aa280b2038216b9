"""The adapter for LIBMF."""

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.factor_model import FactorModel, as_factors
from mfbench.algorithms.base import FitContext, Skipped
from mfbench.algorithms.peers._peer import Peer
from mfbench.data.ratings import Ratings


class LIBMF(Peer):
    """LIBMF: parallel SGD with adaptive learning rates, without biases (Chin et al. 2016).

    The prebuilt package lacks AVX and is two to three times slower than an optimized build.
    docs/benchmarks/performance.md has the command for an optimized build.
    """

    package_name = "libmf"
    module_name = "libmf.mf"

    rank: int = Field(64, ge=1, le=4096)
    """LIBMF's `k`."""
    epochs: int = Field(10, ge=1, le=10**6)
    """LIBMF's `nr_iters`."""
    learning_rate: float = Field(0.1, gt=0)
    """LIBMF's `eta`."""
    reg: float = Field(0.05, ge=0)
    """L2 regularization per rating, for both user and item factors."""
    bins: int = Field(20, ge=1, le=1000)
    """LIBMF's `nr_bins`. It is raised above twice the thread count, as LIBMF requires."""

    def fit(self, train: Ratings, context: FitContext) -> FactorModel:
        if max(train.n_users, train.n_items) > 2**24:
            raise Skipped("LIBMF's wrapper passes ids as float32, which limits them to 2^24.")
        if train.range[0] == train.range[1]:
            raise Skipped("LIBMF divides by the ratings' standard deviation, which is zero here.")
        library = self._import_library(context)
        thread_count = context.thread_pool.size
        with context.pause_timer():
            triples = np.stack((train.users, train.items, train.values), 1, dtype=np.float32)
        model = library.MF(
            k=self.rank,
            nr_iters=self.epochs,
            eta=self.learning_rate,
            lambda_p1=0.0,
            lambda_q1=0.0,
            lambda_p2=self.reg,
            lambda_q2=self.reg,
            nr_threads=thread_count,
            nr_bins=max(self.bins, 2 * thread_count + 1),
            quiet=True,
        )
        model.fit(triples)
        with context.pause_timer():
            return FactorModel(as_factors(model.p_factors()), as_factors(model.q_factors()), 0.0)
