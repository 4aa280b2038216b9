"""Draws of the errors of an imputation, which include the uncertainty of the model's parameters."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from mfbench.algorithms._shared.completion import LowRankModel
from mfbench.algorithms.factor_analysis._covariance import MIN_VARIANCE_WEIGHT, CovarianceEstimate
from mfbench.algorithms.factor_analysis._imputation import (
    CovarianceImputer,
    to_dense,
    to_standardized_dense,
)
from mfbench.algorithms.factor_analysis._loadings import FactorLoadings
from mfbench.algorithms.factor_analysis._series import compute_horizons, interpolate_linearly
from mfbench.data.ratings import Pairs
from mfbench.kernels.low_rank import LowRank, Matrix
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool

_AUGMENTATION_STEPS = 15
_MIN_PRIOR_SIZE = 1e-3  # rows


class Draw(NamedTuple):
    """One imputation of some entries: `means + stds * noise`, before any constraint."""

    means: Matrix
    stds: Matrix
    noise: Matrix
    """Standard normal, and correlated between entries."""


class Sampler(Protocol):
    def draw_entries(
        self,
        thread_pool: ThreadPool,
        rows: CSRMatrix,
        pairs: Pairs,
        means: Matrix,
        stds: Matrix,
        rng: np.random.Generator,
    ) -> Draw:
        """Draw the missing entries `pairs` of `rows`, whose predictions are `means` and `stds`."""


@dataclass(frozen=True)
class CovarianceSampler:
    """Data augmentation under a normal model of the rows (Schafer 1997), with a ridge prior."""

    linear: CovarianceImputer
    shrinkage: float
    variance_ratios: Matrix | None
    """Each column's noise variance relative to the linear model's, if the means are non-linear."""
    is_training_data: bool = True
    """If false, the parameters are drawn around their estimates and not updated from the rows."""

    def scale_variances(self, factor: float) -> "CovarianceSampler":
        """Return the sampler for means whose error variance is `factor` times the present one."""
        ratios = (
            np.ones(len(self.linear.covariance.mean))
            if self.variance_ratios is None
            else self.variance_ratios
        )
        return replace(self, variance_ratios=factor * ratios)

    def draw_entries(
        self,
        thread_pool: ThreadPool,
        rows: CSRMatrix,
        pairs: Pairs,
        means: Matrix,
        stds: Matrix,
        rng: np.random.Generator,
    ) -> Draw:
        centres, scales, _, is_constant = self.linear.scaling
        data = to_standardized_dense(rows, self.linear.scaling)
        index = pairs.users, pairs.items
        estimate = self._advance_chain(thread_pool, self.linear.covariance, data, rng)
        moments = estimate.compute_conditional_moments(thread_pool, data)
        drawn_means = moments.imputed[index]
        row_weights = moments.row_weights.clip(MIN_VARIANCE_WEIGHT)[pairs.users]
        drawn_stds = np.sqrt(moments.variances[index] * row_weights).clip(1e-12)
        noise = _draw_missing_entries(thread_pool, estimate, data, rng)[index] - drawn_means
        noise /= drawn_stds
        scales = (scales * ~is_constant)[pairs.items]
        if self.variance_ratios is None and self.is_training_data:
            return Draw(centres[pairs.items] + scales * drawn_means, scales * drawn_stds, noise)
        # The difference of two independent draws has their uncertainty and not their linear mean.
        estimate = self._advance_chain(thread_pool, estimate, data, rng)
        drawn_means -= estimate.compute_conditional_moments(thread_pool, data).imputed[index]
        if self.variance_ratios is not None:
            drawn_stds *= np.sqrt(self.variance_ratios[pairs.items])
        return Draw(means + scales * drawn_means / math.sqrt(2), scales * drawn_stds, noise)

    def _advance_chain(
        self,
        thread_pool: ThreadPool,
        estimate: CovarianceEstimate,
        data: Matrix,
        rng: np.random.Generator,
    ) -> CovarianceEstimate:
        """Return a draw of the parameters that is about independent of `estimate`."""
        if not self.is_training_data:
            fitted = self.linear.covariance
            return self._draw_parameters(fitted.mean, fitted.n_rows * fitted.matrix, rng)
        for _ in range(_AUGMENTATION_STEPS):
            completed = _draw_missing_entries(thread_pool, estimate, data, rng)
            mean = completed.mean(axis=0)
            completed -= mean
            estimate = self._draw_parameters(mean, completed.T @ completed, rng)
        return estimate

    def _draw_parameters(
        self, mean: Matrix, scatter: Matrix, rng: np.random.Generator
    ) -> CovarianceEstimate:
        """Draw from the normal-inverse-Wishart posterior, by the Bartlett decomposition."""
        n_rows = self.linear.covariance.n_rows
        size = len(mean)
        prior_size = max(min(self.shrinkage * n_rows, 1), _MIN_PRIOR_SIZE)
        triangle = np.tril(rng.normal(size=(size, size)), -1)
        triangle += np.diag(np.sqrt(rng.chisquare(n_rows - 1 + prior_size - np.arange(size))))
        scatter_root = np.linalg.cholesky(scatter + prior_size * np.eye(size))
        root = np.linalg.solve(triangle, scatter_root.T).T
        drawn_mean = mean + root @ rng.normal(size=size) / math.sqrt(n_rows)
        return CovarianceEstimate(drawn_mean, root @ root.T, n_rows)


def _draw_missing_entries(
    thread_pool: ThreadPool, estimate: CovarianceEstimate, data: Matrix, rng: np.random.Generator
) -> Matrix:
    """Complete `data` with a conditional draw, by correcting an unconditional one."""
    noise = rng.normal(size=data.shape) @ np.linalg.cholesky(estimate.matrix).T
    return np.asarray(
        estimate.compute_conditional_moments(thread_pool, data - noise).imputed + noise
    )


@dataclass(frozen=True)
class FactorSampler:
    """Splits each entry's predictive variance between its noise, its row and its column."""

    loadings: FactorLoadings
    entry_counts: Matrix
    """The number of training entries in each column."""

    def draw_entries(
        self,
        thread_pool: ThreadPool,
        rows: CSRMatrix,
        pairs: Pairs,
        means: Matrix,
        stds: Matrix,
        rng: np.random.Generator,
    ) -> Draw:
        scores = self.loadings.estimate_scores(thread_pool, rows)
        vectors = self.loadings.vectors / self.loadings.noise_stds[:, None]
        score_precisions = 1 + np.diff(rows.indptr)[:, None] * np.square(vectors).mean(axis=0)
        score_stds = score_precisions**-0.5
        regressors = np.c_[scores, np.ones(len(scores))]
        loading_stds = np.outer(self.entry_counts.clip(1) ** -0.5, np.ones(regressors.shape[1]))
        errors = LowRank(
            np.c_[score_stds * rng.normal(size=scores.shape), regressors],
            np.c_[vectors, loading_stds * rng.normal(size=loading_stds.shape)],
        )
        variances = LowRank(
            np.square(np.c_[score_stds, regressors]), np.square(np.c_[vectors, loading_stds])
        )
        noise = LowRankModel(errors).predict(pairs, thread_pool) + rng.normal(size=len(means))
        return Draw(
            means, stds, noise / np.sqrt(1 + LowRankModel(variances).predict(pairs, thread_pool))
        )


@dataclass(frozen=True)
class SeriesSampler:
    """Draws errors that follow a random walk between the observed entries of each series."""

    time_axis: int
    persistence: float
    """The correlation of the validation errors at consecutive time points."""

    def draw_entries(
        self,
        thread_pool: ThreadPool,
        rows: CSRMatrix,
        pairs: Pairs,
        means: Matrix,
        stds: Matrix,
        rng: np.random.Generator,
    ) -> Draw:
        is_missing = np.isnan(to_dense(rows))
        index = pairs.users, pairs.items
        if self.time_axis == 1:
            is_missing = is_missing.T
            index = pairs.items, pairs.users
        walks = rng.normal(size=is_missing.shape).cumsum(axis=0)
        bridges = walks - interpolate_linearly(np.where(is_missing, np.nan, walks))
        noise = bridges[index] * np.sqrt(
            self.persistence / compute_horizons(is_missing)[index].clip(0.5)
        )
        return Draw(
            means, stds, noise + math.sqrt(1 - self.persistence) * rng.normal(size=len(means))
        )
