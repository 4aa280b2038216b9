"""Gibbs sampling of the regression of latent factors on side features (Simm et al. 2017)."""

import numpy as np

from mfbench.algorithms.bayesian._priors import draw_precision_scales
from mfbench.kernels.factors import FloatArray
from mfbench.kernels.products import dense_matmul, transposed_matmul
from mfbench.kernels.threads import ThreadPool

_PRECISION_PRIOR_SHAPE = 1.5  # of the gamma prior on each feature's precision scale
_INNER_ITERATIONS = 3  # coefficients and their precisions are cheap to sample, and mix slowly


class CoefficientSampler:
    """Samples `coefficients`, of shape (features, rank + 1).

    Each feature has one prior precision for the factors and another for the bias, so any number of
    uninformative features are shrunk to zero (automatic relevance determination).
    """

    state_fields = ("coefficients", "_precision_scales", "_precisions")

    def __init__(
        self, features: FloatArray, rank: int, thread_pool: ThreadPool, rng: np.random.Generator
    ) -> None:
        self._thread_pool = thread_pool
        self._rng = rng
        self._rank = rank
        self._features = features
        feature_count = features.shape[1]
        self.coefficients = np.zeros((feature_count, rank + 1))
        self._precision_scales = np.ones((2, feature_count))
        self._precisions = np.full(2, 10.0 * feature_count)

    def compute_prior_means(self) -> FloatArray:
        return dense_matmul(self._thread_pool, self._features, self.coefficients.astype(np.float32))

    def compute_scatter(self) -> tuple[FloatArray, int]:
        """Return the weighted scatter matrix of the coefficients, and the feature count.

        Their prior shares the rows' precision matrix, so they enter its posterior too.
        """
        block_sqrt_precisions = np.sqrt(self._precisions[:, None] * self._precision_scales)
        sqrt_precisions = block_sqrt_precisions.T.repeat([self._rank, 1], axis=1)
        scatter = (sqrt_precisions * self.coefficients).T @ (sqrt_precisions * self.coefficients)
        return scatter, len(self.coefficients)

    def draw_coefficients(
        self, deviations: FloatArray, row_precisions: FloatArray, basis: FloatArray
    ) -> None:
        """Sample the coefficients and their precisions, and update `deviations` in place.

        `deviations` are the rows minus their prior means, in the whitened `basis`. There, each
        coordinate of row r has precision `row_precisions[r]`.
        """
        thread_pool = self._thread_pool
        rng = self._rng
        dimension = self._rank + 1
        old_coefficients = self.coefficients @ basis
        weighted_features = self._features * row_precisions[:, None]
        gram = transposed_matmul(thread_pool, weighted_features, self._features)
        cross_products = transposed_matmul(thread_pool, weighted_features, deviations)
        right_hand_side = cross_products[:, :dimension] + gram @ old_coefficients
        new_coefficients = old_coefficients.copy()
        for block_index, columns in enumerate((slice(self._rank), slice(self._rank, None))):
            for _ in range(_INNER_ITERATIONS):
                precision_scales = self._precision_scales[block_index]
                prior_precision = np.diag(self._precisions[block_index] * precision_scales)
                cholesky_factor = np.linalg.cholesky(gram + prior_precision)
                whitened_sample = np.linalg.solve(cholesky_factor, right_hand_side[:, columns])
                whitened_sample += rng.standard_normal(whitened_sample.shape)
                new_coefficients[:, columns] = np.linalg.solve(cholesky_factor.T, whitened_sample)
                squared_norms = np.square(new_coefficients[:, columns]).sum(axis=1)
                feature_count, block_width = whitened_sample.shape
                gamma_shape = 1 + block_width * feature_count / 2
                gamma_rate = 1e-4 + precision_scales @ squared_norms / 2
                self._precisions[block_index] = rng.standard_gamma(gamma_shape) / gamma_rate
                self._precision_scales[block_index] = draw_precision_scales(
                    rng,
                    _PRECISION_PRIOR_SHAPE,
                    block_width,
                    self._precisions[block_index] * squared_norms,
                )
        coefficient_update = np.zeros((len(new_coefficients), deviations.shape[1]), np.float32)
        coefficient_update[:, :dimension] = new_coefficients - old_coefficients
        deviations -= dense_matmul(thread_pool, self._features, coefficient_update)
        self.coefficients = new_coefficients @ np.linalg.inv(basis)
