"""Alternating minimization for matrix completion (`altmin-complete`)."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import Field

from mfbench.algorithms._shared.factor_objective import FactorIterate
from mfbench.algorithms.nonconvex._fixed_rank import FixedRankAlgorithm
from mfbench.kernels.factors import Factors, make_zero_mean_prior
from mfbench.kernels.low_rank import LowRank, Matrix
from mfbench.kernels.measurement import SparseMeasurements, pad_columns
from mfbench.kernels.ridge import run_ridge_sweep
from mfbench.kernels.sparse import CSRMatrix, select_entries
from mfbench.kernels.threads import ThreadPool


class AltMinComplete(FixedRankAlgorithm):
    """Matrix completion by alternating least squares, initialized by a clipped SVD.

    With `samples: split` it is AltMinComplete as Jain, Netrapalli and Sanghavi (2013) state it.
    """

    samples: Literal["reuse", "split"] = "reuse"
    """`reuse` uses all entries in every step. `split` partitions them into 2 * sweeps + 1 subsets
    and uses each once; every row then needs more than `rank` entries in every subset."""
    sweeps: int = Field(5, ge=1, le=10**4)
    """Number of iterations with `samples: split` (T in the paper)."""
    clip: float | None = Field(2.0, gt=0)
    """Incoherence parameter mu. Entries of the initial factor above 2 mu sqrt(rank / rows) are set
    to zero."""

    def generate_iterates(
        self, measurements: SparseMeasurements, rng: np.random.Generator
    ) -> Iterator[FactorIterate]:
        thread_pool = measurements.thread_pool
        subsets = self._iter_sample_sets(measurements, rng)
        left = self._initialize_left_factor(next(subsets), rng)
        # Each iteration consumes two consecutive subsets.
        for right_subset, left_subset in zip(subsets, subsets, strict=True):
            right = self._solve_least_squares(
                thread_pool, right_subset.csc, self._condition_factor(left)
            )
            right = self._condition_factor(right)
            left = self._solve_least_squares(thread_pool, left_subset.csr, right)
            yield FactorIterate.from_matrix(LowRank(left, right), measurements)

    def _initialize_left_factor(
        self, entries: SparseMeasurements, rng: np.random.Generator
    ) -> Matrix:
        svd = self._initialize_factors(self._compute_spectral_estimate(entries, rng), rng)
        left = svd.to_balanced_factors().left
        if not self.clip:
            return left
        n_rows, rank = left.shape
        thresholds = 2 * self.clip * math.sqrt(rank / n_rows) * np.linalg.norm(left, axis=0)
        return np.where(np.abs(left) > thresholds, 0, left)

    def _iter_sample_sets(
        self, entries: SparseMeasurements, rng: np.random.Generator
    ) -> Iterator[SparseMeasurements]:
        if self.samples == "reuse":
            return itertools.repeat(entries)
        subset_count = 2 * self.sweeps + 1
        assignments = rng.integers(subset_count, size=len(entries.values))
        return (
            SparseMeasurements(entries.thread_pool, select_entries(entries.csr, assignments == i))
            for i in range(subset_count)
        )

    def _condition_factor(self, factor: Matrix) -> Matrix:
        """Orthonormalize `factor` for stability if `reg` is 0, where only its span matters."""
        return factor if self.reg else np.linalg.qr(factor)[0]

    def _solve_least_squares(
        self, thread_pool: ThreadPool, targets: CSRMatrix, design: Matrix
    ) -> Matrix:
        """Return the ridge coefficients of each row of `targets` on `design`."""
        n_rows = len(targets.indptr) - 1
        rank = design.shape[1]
        fixed_factors = Factors(pad_columns(design), np.zeros(len(design)))
        factors = Factors(np.zeros((n_rows, fixed_factors.vectors.shape[1])), np.zeros(n_rows))
        prior = make_zero_mean_prior(factors, self.reg or 1e-14)
        run_ridge_sweep(thread_pool, targets, factors, fixed_factors, prior, exact=True, rank=rank)
        return factors.vectors[:, :rank]
