"""Gibbs sampling of the latent factors and biases of one axis, and of their hierarchical prior."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfbench.algorithms._shared.factor_model import as_factors
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.bayesian._feature_coefficients import CoefficientSampler
from mfbench.algorithms.bayesian._fold_in import UserPrior
from mfbench.algorithms.bayesian._gibbs_kernels import draw_implicit_factors
from mfbench.algorithms.bayesian._priors import (
    compute_scatter_and_mean,
    draw_mean,
    draw_precision,
    draw_precision_scales,
)
from mfbench.kernels.factors import Factors, FloatArray, Prior, round_up_to_lanes
from mfbench.kernels.low_rank import Matrix
from mfbench.kernels.products import dense_matmul, sparse_matmul_padded, transposed_matmul
from mfbench.kernels.random import GibbsNoise, draw_noise
from mfbench.kernels.ridge import GibbsStep, get_noise_size, run_ridge_sweep
from mfbench.kernels.sparse import CSRMatrix

_ROWS_PER_TASK = 1024
_BIAS_PRIOR_SCATTER = 0.2
_DEGREES_OF_FREEDOM = 10  # of the Student's t prior with `heavy_tails`
_HEAVY_TAIL_WARMUP_SWEEPS = 10  # initial sweeps that keep the precision scales at 1


@dataclass(frozen=True)
class FactorPriorConfig:
    """The structure of the prior on the latent factors."""

    rank: int
    compute_scatter: Callable[[int], float]
    """Maps a row count to s, where the Wishart prior's inverse scale matrix is s * identity."""
    use_biases: bool
    use_implicit: bool
    full_covariance: bool
    heavy_tails: bool
    over_relaxation: float


class FactorSampler:
    """Samples `values`, of shape (rows, rank + 1), whose last column is the bias.

    Row r has a normal prior. Its mean is the global mean, plus the sum of the implicit factors of
    its n columns divided by sqrt(n), plus its features times their coefficients. Its precision is
    the shared precision matrix times `_precision_scales[r]`.
    """

    state_fields = (
        "values",
        "_deviations",
        "_global_mean",
        "_precision_scales",
        "_implicit_factors",
        "_coefficient_sampler",
        "_sweep_count",
        "_rng",
    )

    def __init__(
        self,
        row_count: int,
        column_count: int,
        prior: FactorPriorConfig,
        context: FitContext,
        features: FloatArray | None = None,
    ) -> None:
        self._prior = prior
        self._thread_pool = context.thread_pool
        # The two axes are sampled concurrently, so each needs a separate generator.
        self._rng = np.random.default_rng(context.rng.integers(2**63))
        self._by_column: CSRMatrix | None = None
        self._sweep_count = 0
        dimension = prior.rank + 1
        self.values = self._rng.standard_normal((row_count, dimension), np.float32)
        self.values *= 0.36 / prior.rank**0.25  # a much smaller initialization collapses to zero
        self.values[:, -1] = 0
        self._deviations = self.values.copy()
        self._global_mean = np.zeros(dimension, np.float32)
        self._precision_scales = np.ones(row_count, np.float32)
        implicit_count = column_count if prior.use_implicit else 0
        self._implicit_factors = np.zeros((implicit_count, dimension), np.float32)
        self._coefficient_sampler: CoefficientSampler | None = None
        if features is not None:
            self._coefficient_sampler = CoefficientSampler(
                features, prior.rank, self._thread_pool, self._rng
            )

    def bind_pattern(self, by_row: CSRMatrix, by_column: CSRMatrix) -> None:
        """Set the implicit feedback pattern and its transpose.

        `values` are recomputed so that their deviations from the prior means do not change.
        """
        self._by_column = by_column
        self._implicit_scales = np.diff(by_row.indptr).astype(np.float32) ** -0.5
        indicator_matrix = by_row._replace(values=np.ones_like(by_row.values))
        self.values = self._implicit_scales[:, None] * sparse_matmul_padded(
            self._thread_pool, indicator_matrix, self._implicit_factors
        )
        self.values += self._deviations + self._global_mean
        if self._coefficient_sampler:
            self.values += self._coefficient_sampler.compute_prior_means()

    def release_pattern(self) -> None:
        self._by_column = None

    def to_factors(self) -> Factors:
        return as_factors(self.values[:, :-1], self.values[:, -1])

    def get_user_prior(self) -> UserPrior:
        """Return the prior sampled by the last sweep, as a normal distribution."""
        variance_scale = 1.0
        if self._prior.heavy_tails:
            variance_scale = _DEGREES_OF_FREEDOM / (_DEGREES_OF_FREEDOM - 2)
        covariance = variance_scale * np.linalg.inv(self._precision)
        if not self._prior.use_biases:
            covariance[-1, -1] = 1e-12
        if self._coefficient_sampler:
            coefficients = self._coefficient_sampler.coefficients
        else:
            coefficients = np.empty((0, len(covariance)))
        return UserPrior(
            self._global_mean,
            covariance.astype(np.float32),
            self._implicit_factors,
            coefficients.astype(np.float32),
        )

    def draw_prior(self) -> None:
        """Sample the variables that depend on neither the ratings nor the other axis.

        `draw_factors` must be called next. The kernels of both steps use a whitened basis, in which
        the coordinates of every prior are independent.
        """
        thread_pool = self._thread_pool
        dimension = self._prior.rank + 1
        padded_dimension = round_up_to_lanes(dimension)
        basis, implicit_precisions = self._draw_basis()
        whitening = _pad_matrix(basis, dimension, padded_dimension)
        unwhitening = _pad_matrix(np.linalg.inv(basis), padded_dimension, dimension)
        deviations = dense_matmul(thread_pool, self._deviations, whitening)
        if self._by_column:
            implicit_factors = dense_matmul(thread_pool, self._implicit_factors, whitening)
            thread_pool.run_kernel(
                draw_implicit_factors,
                self._by_column,
                self._implicit_scales,
                self._precision_scales,
                deviations,
                implicit_factors,
                implicit_precisions,
                self._draw_noise(implicit_factors.size),
            )
            dense_matmul(thread_pool, implicit_factors, unwhitening, self._implicit_factors)
        if self._coefficient_sampler:
            self._coefficient_sampler.draw_coefficients(deviations, self._precision_scales, basis)
        self._sweep_count += 1
        if self._prior.heavy_tails and self._sweep_count > _HEAVY_TAIL_WARMUP_SWEEPS:
            unpadded_deviations = deviations[:, :dimension]
            squared_norms = np.einsum("rk,rk->r", unpadded_deviations, unpadded_deviations)
            self._precision_scales = draw_precision_scales(
                self._rng, _DEGREES_OF_FREEDOM / 2, dimension, squared_norms
            )
        self._whitened_state = (deviations, whitening, unwhitening)

    def draw_factors(
        self,
        residuals: CSRMatrix,
        other_sampler: "FactorSampler",
        row_sqrt_precisions: FloatArray,
        column_sqrt_precisions: FloatArray,
    ) -> None:
        """Sample `values` given those of `other_sampler`, and update `residuals` in place."""
        thread_pool = self._thread_pool
        rank = self._prior.rank
        padded_rank = round_up_to_lanes(rank)
        deviations, whitening, unwhitening = self._whitened_state
        del self._whitened_state
        vectors = np.empty((len(deviations), padded_rank), np.float32)

        def copy_rows(rows: slice) -> None:
            np.copyto(vectors[rows], deviations[rows, :padded_rank])

        thread_pool.parallel_for(len(deviations), _ROWS_PER_TASK, copy_rows)
        factors = Factors(vectors, deviations[:, rank] * unwhitening[rank, rank])
        dual_basis = _pad_matrix(unwhitening[:rank, :rank].T, rank + 1, padded_rank)
        fixed_factors = Factors(
            dense_matmul(thread_pool, other_sampler.values, dual_basis),
            other_sampler.values[:, rank].copy(),
        )
        if self._prior.use_biases:
            bias_precision = whitening[rank, rank] ** 2
        else:
            bias_precision = np.float32(np.inf)
        prior = Prior(
            np.zeros(padded_rank, np.float32),
            self._precision_scales,
            bias_precision * self._precision_scales,
        )
        noise = self._draw_noise(get_noise_size(factors))
        gibbs_step = GibbsStep(row_sqrt_precisions, column_sqrt_precisions, noise)
        run_ridge_sweep(
            thread_pool, residuals, factors, fixed_factors, prior, gibbs_step=gibbs_step, rank=rank
        )

        def unwhiten_rows(rows: slice) -> None:
            new_deviations = self._deviations[rows]
            new_deviations[:, :rank] = factors.vectors[rows, :rank] @ unwhitening[:rank, :rank]
            new_deviations[:, rank] = factors.biases[rows]
            self.values[rows] += new_deviations - deviations[rows] @ unwhitening

        thread_pool.parallel_for(len(deviations), _ROWS_PER_TASK, unwhiten_rows)

    def _draw_basis(self) -> tuple[FloatArray, FloatArray]:
        """Sample the hyperparameters, and return the whitening basis and the implicit precisions.

        In that basis the rows have the identity as precision matrix, and the implicit factors have
        a diagonal precision matrix, whose padded diagonal is returned.
        """
        rank = self._prior.rank
        self._deviations += self._global_mean
        scatter, mean, total_weight = compute_scatter_and_mean(
            self._thread_pool, self._deviations, self._precision_scales
        )
        sample_count = len(self._deviations)
        if self._coefficient_sampler:
            coefficient_scatter, feature_count = self._coefficient_sampler.compute_scatter()
            scatter = scatter + coefficient_scatter
            sample_count += feature_count
        self._precision = self._draw_precision(scatter, sample_count)
        self._global_mean[:] = draw_mean(self._rng, mean, total_weight * self._precision)
        if not self._prior.use_biases:
            self._global_mean[rank] = 0
        self._deviations -= self._global_mean
        basis = np.linalg.cholesky(self._precision)
        diagonal = np.ones(round_up_to_lanes(rank + 1), np.float32)
        if self._by_column:
            implicit_scatter = transposed_matmul(
                self._thread_pool, self._implicit_factors, self._implicit_factors
            )
            implicit_precision = self._draw_precision(implicit_scatter, len(self._implicit_factors))
            inverse_basis = np.linalg.inv(basis)
            implicit_precision = inverse_basis @ implicit_precision @ inverse_basis.T
            diagonal[:rank], rotation = np.linalg.eigh(implicit_precision[:rank, :rank])
            diagonal[rank] = implicit_precision[rank, rank]
            basis[:rank, :rank] = basis[:rank, :rank] @ rotation
        return basis, diagonal

    def _draw_precision(self, scatter: Matrix, sample_count: int) -> Matrix:
        """Sample a block-diagonal precision matrix: the bias is independent of the factors.

        This loses no generality, as the other axis's global mean can represent their correlation.
        """
        prior = self._prior
        precision = np.zeros_like(scatter)
        prior_scatter = prior.compute_scatter(sample_count) * np.eye(prior.rank)
        precision[:-1, :-1] = draw_precision(
            self._rng, scatter[:-1, :-1] + prior_scatter, sample_count, prior.full_covariance
        )
        precision[-1:, -1:] = draw_precision(
            self._rng, scatter[-1:, -1:] + _BIAS_PRIOR_SCATTER, sample_count, full_covariance=False
        )
        return precision

    def _draw_noise(self, sample_count: int) -> GibbsNoise:
        return draw_noise(self._thread_pool, self._rng, sample_count, self._prior.over_relaxation)


def _pad_matrix(matrix: FloatArray, row_count: int, column_count: int) -> FloatArray:
    """Return a float32 copy of `matrix`, zero-padded to shape (row_count, column_count)."""
    padded_matrix = np.zeros((row_count, column_count), np.float32)
    padded_matrix[: len(matrix), : matrix.shape[1]] = matrix
    return padded_matrix
