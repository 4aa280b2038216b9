"""Selection of the singular components that exceed the noise level."""

import math

import numpy as np

from mfbench.kernels.low_rank import SVD, LowRank, Matrix
from mfbench.kernels.measurement import DenseMeasurements, SparseMeasurements
from mfbench.kernels.svd import PartialSVD, compute_gram_svd
from mfbench.kernels.threads import ThreadPool

_MIN_SPECTRAL_GAP_RATIO = 6  # between consecutive singular values
_MAX_FULL_SVD_SIZE = 2500  # length of the shorter axis


def find_significant_components(
    entries: SparseMeasurements,
    residuals: Matrix,
    max_rank: int,
    dof_fraction: float,
    rng: np.random.Generator,
) -> SVD:
    """Return up to `max_rank` singular triplets of `residuals` that pass a sign-flip test.

    The threshold is the spectral norm of `residuals` with random signs, which is valid for any
    pattern of missing entries and variances (Hong, Sheng and Dobriban 2020). `dof_fraction` is the
    fraction of the degrees of freedom that the residuals span.
    """
    thread_pool = entries.thread_pool
    shape = entries.shape

    def compute_partial_svd(values: Matrix, rank: int) -> SVD:
        measurements = (
            DenseMeasurements(thread_pool, values.reshape(shape)) if entries.rate == 1 else entries
        )
        solver = PartialSVD(thread_pool, shape[1], rng)
        return solver.compute_fixed_rank(
            measurements.adjoint(values), min(rank, *shape), 0.01, max_passes=6
        )

    signs = rng.integers(2, size=len(residuals), dtype=np.int8) * np.int8(2) - np.int8(1)
    svd = compute_partial_svd(residuals, max_rank)
    null_spectral_norm = compute_partial_svd(residuals * signs, 1).values[0]
    threshold = 1.03 * null_spectral_norm / math.sqrt(dof_fraction)
    return svd.truncate(int((svd.values > threshold).sum()))


def find_dominant_components(thread_pool: ThreadPool, matrix: Matrix) -> LowRank | None:
    """Return the components of the centred `matrix` above a large spectral gap, or None.

    Without them as initialization, constant blocks would be classified as outliers. A component
    that is concentrated in one row or one column still counts as an outlier.
    """
    if min(matrix.shape) > _MAX_FULL_SVD_SIZE:
        return None
    is_tall = len(matrix) >= matrix.shape[1]
    centred = matrix - matrix.mean(axis=0)
    svd = compute_gram_svd(thread_pool, centred, _find_spectral_gap_rank)
    leverages = np.square(svd.left if is_tall else svd.right).sum(axis=1)
    is_high_leverage = leverages > 0.9 - 1 / max(matrix.shape)
    if is_high_leverage.any() and not is_high_leverage.all():
        # The remaining rows or columns may still have a spectral gap.
        if is_tall:
            centred = (matrix - matrix[~is_high_leverage].mean(axis=0)) * ~is_high_leverage[:, None]
        else:
            centred = centred * ~is_high_leverage
        svd = compute_gram_svd(thread_pool, centred, _find_spectral_gap_rank)
    max_leverage = max(np.square(vectors).sum(axis=1).max() for vectors in (svd.left, svd.right))
    return LowRank(svd.left, svd.right * svd.values) if 0 < max_leverage < 0.98 else None


def _find_spectral_gap_rank(singular_values: Matrix) -> int:
    """Return the rank at the largest gap in the first half of the spectrum, or 0 if it is small."""
    leading_values = singular_values[: len(singular_values) // 2 + 1].clip(
        1e-7 * singular_values[0]
    )
    ratios = leading_values[:-1] / leading_values[1:] if singular_values[0] else np.zeros(0)
    return int(ratios.argmax()) + 1 if ratios.max(initial=0) > _MIN_SPECTRAL_GAP_RATIO else 0
