"""SGD with per-rating weights and without biases, which the mixture models share."""

import numpy as np

from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import FitContext
from mfbench.data.ratings import Ratings
from mfbench.kernels.blocks import make_blocks
from mfbench.kernels.factors import (
    Factors,
    FloatArray,
    make_zero_factors,
    make_zero_mean_prior,
    score_pairs,
)
from mfbench.kernels.sgd import run_sgd_epoch

FactorPair = tuple[Factors, Factors]


class WeightedSGD:
    """Trains (user, item) factor pairs on one partition of `train` into blocks.

    `block_options` are passed to `make_blocks`. Every per-rating array, as an argument or as a
    result, is in the order of the attributes `users` and `items`.
    """

    def __init__(self, train: Ratings, context: FitContext, **block_options: int) -> None:
        self._train = train
        self._thread_pool = context.thread_pool
        self._rng = context.rng
        matrix = ratings_to_csr(train, train.values)
        self.blocks = make_blocks(
            self._thread_pool, matrix, train.item_counts, self._rng, **block_options
        )
        self.users, self.items = self.blocks.get_pairs()

    def initialize_factors(self, rank: int, max_value: float) -> FactorPair:
        """Return user and item factors drawn uniformly from [0, `max_value`)."""
        factor_pair = (
            make_zero_factors(self._train.n_users, rank),
            make_zero_factors(self._train.n_items, rank),
        )
        for factors in factor_pair:
            shape = (len(factors.biases), rank)
            factors.vectors[:, :rank] = max_value * self._rng.random(shape, np.float32)
        return factor_pair

    def run_epoch(
        self,
        factors: FactorPair,
        learning_rate: float,
        reg: float,
        weights: FloatArray | None = None,
    ) -> float:
        """Update `factors` in place, and return the unweighted MSE accumulated during the epoch.

        `reg` is the L2 regularization per rating.
        """
        priors = (
            make_zero_mean_prior(factors[0], reg * self._train.user_counts),
            make_zero_mean_prior(factors[1], reg * self._train.item_counts),
        )
        rates = (learning_rate, learning_rate)
        loss = run_sgd_epoch(
            self._thread_pool, self.blocks, *factors, priors, rates, self._rng, weights=weights
        )
        return loss / len(self._train)

    def run_until_converged(
        self,
        factors: FactorPair,
        learning_rate: float,
        reg: float,
        epochs: int,
        tolerance: float,
        weights: FloatArray | None = None,
    ) -> float:
        """Run up to `epochs` epochs, until the MSE changes by less than `tolerance`; return it."""
        mse = np.inf
        for _ in range(epochs):
            previous_mse = mse
            mse = self.run_epoch(factors, learning_rate, reg, weights)
            if not abs(previous_mse - mse) >= tolerance:  # The negation also stops on NaN.
                break
        return mse

    def compute_squared_errors(self, factors: FactorPair) -> FloatArray:
        """Return the squared error of each training rating."""
        errors = score_pairs(self._thread_pool, *factors, self.users, self.items)
        errors -= self.blocks.values
        return np.square(errors, out=errors)
