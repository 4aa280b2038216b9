"""Anomaly scores of rows, from their residuals and their position in the low-rank subspace."""

from dataclasses import dataclass

import numpy as np

from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.kernels.low_rank import Matrix

MAD_TO_STD = 1.4826  # for Gaussian noise

_SAMPLE_SIZE_PER_COLUMN = 200
_MAX_COORDINATE_SAMPLE_SIZE = 5000
_ROUNDING_TOLERANCE = 1e-4  # relative to a column's root mean square, or to the largest component
_CENTRAL_FRACTION = 0.75
_CONCENTRATION_STEPS = 10
_MIN_ROWS_PER_COMPONENT = 10


@dataclass(frozen=True)
class RowScorer:
    """The robust scales of a decomposition's residuals, and of its rows' coordinates."""

    residual_stds: Matrix
    """The standard deviation of each column's inlying residuals."""
    center: Matrix
    whitening: Matrix
    """Maps centred coordinates to uncorrelated ones of unit variance."""

    @staticmethod
    def from_fit(observed: ObservedMatrix, residuals: Matrix, coordinates: Matrix) -> "RowScorer":
        """Estimate the scales from the `residuals` of `observed` and the rows' `coordinates`."""
        stride = len(coordinates) // _MAX_COORDINATE_SAMPLE_SIZE + 1
        center, whitening = _estimate_central_ellipsoid(coordinates[::stride])
        return RowScorer(_estimate_residual_stds(observed, residuals), center, whitening)

    def standardise_residuals(self, observed: ObservedMatrix, residuals: Matrix) -> Matrix:
        return np.asarray(residuals / self.residual_stds[observed.pairs.items])

    def compute_squared_distances(self, coordinates: Matrix) -> Matrix:
        """Return the squared Mahalanobis distance of each row within the subspace."""
        return np.asarray(np.square((coordinates - self.center) @ self.whitening).sum(axis=1))

    def score_rows(
        self, observed: ObservedMatrix, residuals: Matrix, coordinates: Matrix
    ) -> Matrix:
        """Return each row's root mean square z-score, or NaN for a row without an entry."""
        rows = observed.pairs.users
        squared_z_scores = np.square(self.standardise_residuals(observed, residuals))
        sums = self.compute_squared_distances(coordinates)
        sums += np.bincount(rows, squared_z_scores, len(sums))
        entry_counts = np.bincount(rows, minlength=len(sums))
        term_counts = np.where(entry_counts > 0, entry_counts + len(self.center), np.nan)
        return np.asarray(np.sqrt(sums / term_counts))


def _estimate_residual_stds(observed: ObservedMatrix, residuals: Matrix) -> Matrix:
    """Estimate each column's scale from the median absolute residual of a sample of entries."""
    column_count = observed.shape[1]
    sample_size = _SAMPLE_SIZE_PER_COLUMN * column_count
    sample = np.arange(min(len(residuals), sample_size))
    if len(residuals) > sample_size:
        sample = np.random.default_rng(0).integers(len(residuals), size=sample_size)
    columns = observed.pairs.items[sample]
    magnitudes = np.abs(residuals[sample])
    counts = np.bincount(columns, minlength=column_count)
    sorted_magnitudes = np.append(magnitudes[np.lexsort((magnitudes, columns))], 0)
    medians = sorted_magnitudes[np.cumsum(counts) - counts + counts // 2]
    fitted_values = observed.values[sample] - residuals[sample]
    mean_squares = np.bincount(columns, np.square(fitted_values), column_count) / counts.clip(1)
    stds = np.maximum(MAD_TO_STD * medians, _ROUNDING_TOLERANCE * np.sqrt(mean_squares))
    # A column of zeros has no scale of its own.
    return np.asarray(np.where(stds > 0, stds, _ROUNDING_TOLERANCE * stds.max() or 1.0))


def _estimate_central_ellipsoid(coordinates: Matrix) -> tuple[Matrix, Matrix]:
    """Return the centre and the whitening matrix of the central rows.

    These are the concentration steps of the minimum covariance determinant (Rousseeuw and Van
    Driessen 1999). With few rows for each component, all rows are used.
    """
    row_count, rank = coordinates.shape
    center = np.median(coordinates, axis=0)
    scales = coordinates.std(axis=0)
    if not scales.any():
        return center, np.zeros((rank, 0))
    scales = scales.clip(_ROUNDING_TOLERANCE * scales.max())
    whitening = np.diag(1 / scales)
    is_robust = row_count >= _MIN_ROWS_PER_COMPONENT * rank
    central_count = round(_CENTRAL_FRACTION * row_count) if is_robust else row_count
    for _ in range(_CONCENTRATION_STEPS if is_robust else 1):
        distances = np.square((coordinates - center) @ whitening).sum(axis=1)
        central_rows = coordinates[np.argsort(distances, kind="stable")[:central_count]]
        center = central_rows.mean(axis=0)
        deviations = (central_rows - center) / scales
        variances, directions = np.linalg.eigh(deviations.T @ deviations / central_count)
        whitening = directions / np.sqrt(variances.clip(_ROUNDING_TOLERANCE**2)) / scales[:, None]
    # The central rows underestimate the variance. This is the median of chi-squared(rank).
    expected_median = rank * (1 - 2 / (9 * rank)) ** 3
    median = np.median(np.square((coordinates - center) @ whitening).sum(axis=1))
    return center, whitening / np.sqrt(max(median / expected_median, 1))
