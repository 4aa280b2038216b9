"""The state of a Gibbs chain and its sweep."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from mfbench.algorithms._shared.side_features import AxisMetadata
from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.bayesian._cutpoints import CutpointSampler
from mfbench.algorithms.bayesian._factor_sampler import FactorPriorConfig, FactorSampler
from mfbench.algorithms.bayesian._gibbs_kernels import copy_residuals, sum_weighted_squares
from mfbench.algorithms.bayesian._priors import draw_precision_scales
from mfbench.data.ratings import Pairs, Ratings
from mfbench.kernels.factors import FloatArray, score_pairs
from mfbench.kernels.sparse import (
    CSRMatrix,
    make_csr,
    partition_rows,
    transpose,
    transpose_with_order,
)

_ORDINAL_WARMUP_SWEEPS = 3  # initial sweeps that treat ordinal ratings as continuous


@dataclass
class AxisState:
    """The chain's state for the user axis or the item axis.

    The noise precision of a rating is `GibbsChain.noise_precision` times the squares of its user's
    and its item's `sqrt_precisions`.
    """

    state_fields = ("residuals", "factor_sampler", "sqrt_precisions")

    factor_sampler: FactorSampler
    sqrt_precisions: FloatArray
    noise_prior_shape: float | None = None
    """The shape of the gamma prior on `sqrt_precisions ** 2`. None fixes them at 1."""
    residuals: CSRMatrix = field(init=False)


class GibbsChain:
    """A Gibbs sampler for `(rating - offset) / scale`. Sweeps run inside `bind_ratings`."""

    state_fields = (
        "users",
        "items",
        "cutpoint_sampler",
        "noise_precision",
        "train_rmse",
        "_sweep_count",
    )

    def __init__(
        self,
        train: Ratings,
        scale: float,
        context: FitContext,
        prior: FactorPriorConfig,
        noise_precision: float | None = None,
        use_features: bool | None = False,
    ) -> None:
        """Initialize the chain. `noise_precision` is fixed if given, and sampled if None."""
        self.offset = train.mean
        self.scale = scale
        self._context = context
        self.noise_precision = noise_precision or 2.0
        self._is_precision_fixed = bool(noise_precision)
        self.train_rmse = 0.0
        """The root mean square of the weighted residuals, on the original rating scale."""
        self.cutpoint_sampler: CutpointSampler | None = None
        self.levels: FloatArray = np.empty(0)
        self.axis_features = AxisMetadata.build_for_axes(train, use_features)
        self._sweep_count = 0
        self._use_implicit = prior.use_implicit
        user_metadata, item_metadata = self.axis_features
        self.users = AxisState(
            FactorSampler(train.n_users, train.n_items, prior, context, user_metadata.features),
            np.ones(train.n_users, np.float32),
        )
        self.items = AxisState(
            FactorSampler(train.n_items, train.n_users, prior, context, item_metadata.features),
            np.ones(train.n_items, np.float32),
        )

    def standardize_ratings(self, ratings: FloatArray) -> FloatArray:
        return (ratings - np.float32(self.offset)) / np.float32(self.scale)

    def init_cutpoints(self, levels: FloatArray) -> None:
        """Switch to the ordered probit likelihood over the ascending rating values `levels`."""
        self.levels = levels
        self.cutpoint_sampler = CutpointSampler(
            self.standardize_ratings(levels), len(self.users.sqrt_precisions), self._context
        )

    @contextmanager
    def bind_ratings(self, train: Ratings, query_pairs: Pairs | None) -> Iterator[None]:
        """Condition the sweeps in the block on `train`; `query_pairs` add implicit feedback."""
        self._init_residuals(train, query_pairs)
        yield
        # The per-rating arrays account for most of the memory of a large fit.
        del self._column_order, self.users.residuals, self.items.residuals
        self.users.factor_sampler.release_pattern()
        self.items.factor_sampler.release_pattern()
        if self.cutpoint_sampler:
            self.cutpoint_sampler.release_targets()

    def _init_residuals(self, train: Ratings, query_pairs: Pairs | None) -> None:
        thread_pool = self._context.thread_pool
        by_user = ratings_to_csr(train, self.standardize_ratings(train.values))
        self.users.residuals = by_user
        self.items.residuals, self._column_order = transpose_with_order(thread_pool, by_user)
        if self._use_implicit:
            if query_pairs:
                user_pattern = _build_sparsity_pattern(train.concatenate(query_pairs), train)
                item_pattern = transpose(thread_pool, user_pattern)
            else:
                user_pattern = by_user
                item_pattern = self.items.residuals
            self.users.factor_sampler.bind_pattern(user_pattern, item_pattern)
            self.items.factor_sampler.bind_pattern(item_pattern, user_pattern)
        if self.cutpoint_sampler:
            self.cutpoint_sampler.bind_targets(by_user.values)
        by_user.values[:] -= self.compute_scores(train)

    def run_sweep(self) -> None:
        """Sample every variable of the model once."""
        users = self.users
        items = self.items
        thread_pool = self._context.thread_pool
        self._sweep_count += 1
        # Sampling the implicit factors has few parallel tasks, so it overlaps with other steps.
        with thread_pool.run_in_background(items.factor_sampler.draw_prior):
            with thread_pool.run_in_background(users.factor_sampler.draw_prior):
                if self.cutpoint_sampler and self._sweep_count > _ORDINAL_WARMUP_SWEEPS:
                    self.cutpoint_sampler.draw_cutpoints(
                        users.residuals, self._compute_sqrt_precisions(users), items.sqrt_precisions
                    )
            self._draw_axis(users, items)
        squared_error = self._draw_axis(items, users)
        self.train_rmse = self.scale * math.sqrt(squared_error / len(self._column_order))

    def compute_scores(self, pairs: Pairs) -> FloatArray:
        """Return the standardized score of each pair under the current sample."""
        return score_pairs(
            self._context.thread_pool,
            self.users.factor_sampler.to_factors(),
            self.items.factor_sampler.to_factors(),
            pairs.users,
            pairs.items,
        )

    def _compute_sqrt_precisions(self, axis: AxisState) -> FloatArray:
        return np.float32(math.sqrt(self.noise_precision)) * axis.sqrt_precisions

    def _draw_axis(self, axis: AxisState, other_axis: AxisState) -> float:
        """Sample the factors and the noise of `axis`, and return the weighted squared error."""
        thread_pool = self._context.thread_pool
        rng = self._context.rng
        residuals = axis.residuals
        axis.factor_sampler.draw_factors(
            residuals,
            other_axis.factor_sampler,
            self._compute_sqrt_precisions(axis),
            other_axis.sqrt_precisions,
        )
        thread_pool.run_kernel(
            copy_residuals,
            self.users.residuals.values,
            self.items.residuals.values,
            self._column_order,
            axis is self.users,
        )
        row_squared_errors = np.empty(len(axis.sqrt_precisions))
        thread_pool.run_kernel(
            sum_weighted_squares,
            partition_rows(residuals),
            residuals,
            other_axis.sqrt_precisions,
            row_squared_errors,
        )
        if axis.noise_prior_shape:
            precision_scales = draw_precision_scales(
                rng,
                axis.noise_prior_shape,
                np.diff(residuals.indptr),
                self.noise_precision * row_squared_errors,
            )
            axis.sqrt_precisions = np.sqrt(precision_scales)
        squared_error = float(row_squared_errors @ np.square(axis.sqrt_precisions))
        if not self._is_precision_fixed:
            gamma_shape = 1 + len(self._column_order) / 2
            gamma_rate = 1 + squared_error / 2
            self.noise_precision = rng.standard_gamma(gamma_shape) / gamma_rate
        return squared_error


def _build_sparsity_pattern(pairs: Pairs, train: Ratings) -> CSRMatrix:
    """Return a user-by-item matrix with an explicit zero at each of `pairs`."""
    items = pairs.items[np.argsort(pairs.users, kind="stable")]
    values = np.zeros(len(items), np.float32)
    return make_csr(np.bincount(pairs.users), items, values, train.n_items)
