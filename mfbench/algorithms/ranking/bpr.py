"""Bayesian personalised ranking (`bpr`)."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.rankers import DotProductRanker
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import Algorithm, FitContext, Progress, require_resolved
from mfbench.algorithms.ranking._pairwise_sgd import PairwiseStep, run_pairwise_epoch
from mfbench.algorithms.search import Around, SearchSpace
from mfbench.data.ratings import Ratings
from mfbench.kernels.factors import make_random_factors
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_FOLD_IN_PAIR_COUNT = 1024
_FOLD_IN_NEWTON_STEPS = 5


@serializable("PairwiseRanker")
@dataclass(frozen=True)
class PairwiseRanker(DotProductRanker):
    """Latent factors fitted by `BPR`, with the regularization that fold-in reuses."""

    reg: float

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> Self:
        """Fold in each user of `history` by Newton's method on a fixed sample of item pairs."""
        n_items, width = self.item_factors.shape
        user_factors = np.zeros((history.n_users, width), np.float32)
        negative_items = np.random.default_rng(0).integers(n_items, size=_FOLD_IN_PAIR_COUNT)
        penalty = self.reg * _FOLD_IN_PAIR_COUNT + 1e-6
        for user_vector, entries in zip(user_factors, history.get_user_slices(), strict=True):
            user_items = history.items[entries]
            positive_items = np.resize(user_items, _FOLD_IN_PAIR_COUNT)
            differences = self.item_factors[positive_items] - self.item_factors[negative_items]
            differences = differences[~np.isin(negative_items, user_items)]
            for _ in range(_FOLD_IN_NEWTON_STEPS):
                error_probabilities = (1 - np.tanh(differences @ user_vector / 2)) / 2
                curvatures = error_probabilities * (1 - error_probabilities)
                hessian = differences.T * curvatures @ differences + penalty * np.eye(width)
                negative_gradient = error_probabilities @ differences - penalty * user_vector
                user_vector += np.linalg.solve(hessian, negative_gradient)
        return replace(self, user_factors=user_factors)


class BPR(Algorithm):
    """Bayesian personalised ranking: matrix factorization with a pairwise ranking loss.

    Minimises -log sigmoid(p_u . (q_i - q_j)) plus L2 regularization by SGD, where user u has
    interacted with item i, and j is sampled uniformly from the other items (Rendle et al. 2009).
    """

    tasks = ("ranking",)
    search: ClassVar[SearchSpace] = {"reg": Around(3), "learning_rate": Around(2)}

    rank: int = Field(64, ge=1, le=4096)
    """Number of latent factors."""
    epochs: int = Field(100, ge=1, le=10**6)
    """Number of passes over the interactions, with one negative sample for each interaction."""
    learning_rate: float = Field(0.1, gt=0)
    """Initial learning rate. It decays linearly towards zero."""
    reg: float | None = Field(None, ge=0)
    """L2 regularization of the user's and both items' factors in each update.
    Automatic: decreases with the number of interactions."""

    def resolve(self, train: Ratings) -> Self:
        return self._fill_defaults(reg=min(6 / math.sqrt(len(train)), 0.03))

    def fit(self, train: Ratings, context: FitContext) -> PairwiseRanker:
        matrix = ratings_to_csr(train, train.values)
        user_factors = make_random_factors(context.rng, train.n_users, self.rank, 0.05).vectors
        item_factors = make_random_factors(context.rng, train.n_items, self.rank, 0.05).vectors
        model = PairwiseRanker(user_factors, item_factors, require_resolved(self.reg))
        for epoch in context.epochs(self.epochs, user_factors, item_factors):
            learning_rate = self.learning_rate * (1 - epoch / self.epochs)
            decay_factor = 1 / (1 + learning_rate * model.reg)
            step = PairwiseStep(np.float32(learning_rate), np.float32(decay_factor))
            loss = run_pairwise_epoch(
                context.thread_pool,
                matrix,
                train.item_counts,
                user_factors,
                item_factors,
                step,
                context.rng,
            )
            context.report(Progress(epoch + 1, self.epochs, model, math.sqrt(loss / len(train))))
        return model
