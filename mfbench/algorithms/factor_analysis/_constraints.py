"""The values that each column can take: its bounds, and whether it is binary or integer."""

from dataclasses import dataclass, replace

import numpy as np

from mfbench.data.ratings import Mask, Pairs
from mfbench.kernels.low_rank import Matrix
from mfbench.kernels.measurement import SparseMeasurements

Bounds = list[tuple[float | None, float | None]]

# The number of observed entries from which a column's own range is evidence of a bound.
_MIN_REAL_COUNT = 30
_MIN_INTEGER_COUNT = 5
_MIN_SHIFT_SAMPLE_SIZE = 20
_SHIFT_ITERATIONS = 30
_NORMAL_DISTANCE = 30  # in standard deviations from a bound, beyond which draws are normal


@dataclass(frozen=True)
class ColumnConstraints:
    """The valid values of each column."""

    lower: Matrix
    upper: Matrix
    is_integer: Mask
    is_binary: Mask
    """Whether the only valid values are `lower` and `upper`."""
    attains_bound: Mask
    shifts: Matrix
    """Added to the predictions before they are clipped, so that clipping keeps their mean."""
    categories: list[list[int]]

    @staticmethod
    def from_entries(
        entries: SparseMeasurements, categories: list[list[int]]
    ) -> "ColumnConstraints":
        """Infer the natural bounds: non-negative, from 0 to 1, or the two values of a column."""
        columns = entries.csr.columns
        values = entries.values
        n_columns = entries.shape[1]
        counts = np.diff(entries.csc.indptr)
        minima = np.full(n_columns, np.inf)
        maxima = np.full(n_columns, -np.inf)
        np.minimum.at(minima, columns, values)
        np.maximum.at(maxima, columns, values)
        is_integer = np.bincount(columns, values != np.round(values), n_columns) == 0
        is_interior = (values > minima[columns]) & (values < maxima[columns])
        has_two_values = (np.bincount(columns, is_interior, n_columns) == 0) & (minima < maxima)
        is_binary = has_two_values & (counts >= _MIN_REAL_COUNT)
        is_reliable = counts >= np.where(is_integer, _MIN_INTEGER_COUNT, _MIN_REAL_COUNT)
        is_reliable[[column for category in categories for column in category]] = True
        is_nonnegative = (minima >= 0) & (is_reliable | (minima.min() >= 0))
        is_fraction = is_nonnegative & (maxima <= 1) & (is_reliable | (maxima.max() <= 1))
        lower = np.where(is_binary, minima, np.where(is_nonnegative, 0, -np.inf))
        upper = np.where(is_binary, maxima, np.where(is_fraction, 1, np.inf))
        is_integer &= is_reliable | is_integer.all()
        return ColumnConstraints(
            lower,
            upper,
            is_integer,
            is_binary | (is_fraction & is_integer),
            (minima == lower) | (maxima == upper),
            np.zeros(n_columns),
            categories,
        )

    def drop_bounds(self, mask: Mask) -> "ColumnConstraints":
        """Return the constraints without the bounds of the columns where `mask` is true."""
        return replace(
            self,
            lower=np.where(mask, -np.inf, self.lower),
            upper=np.where(mask, np.inf, self.upper),
            is_binary=self.is_binary & ~mask,
        )

    def override_bounds(self, bounds: Bounds) -> "ColumnConstraints":
        """Apply the `bounds` that are not None, and drop the natural ones that contradict them."""
        lower, upper = np.array(bounds, float).T
        natural_lower = np.where(self.lower >= upper, -np.inf, self.lower)
        natural_upper = np.where(self.upper <= lower, np.inf, self.upper)
        lower = np.where(np.isnan(lower), natural_lower, lower)
        upper = np.where(np.isnan(upper), natural_upper, upper)
        is_binary = self.is_binary & (lower <= self.lower) & (upper >= self.upper)
        return replace(
            self,
            lower=np.where(is_binary, self.lower, lower),
            upper=np.where(is_binary, self.upper, upper),
            is_integer=self.is_integer & (np.ceil(lower) <= np.floor(upper)),
            is_binary=is_binary,
        )

    def fit_shifts(
        self, columns: Matrix, predictions: Matrix, scales: Matrix
    ) -> "ColumnConstraints":
        """Fit `shifts` to unclipped `predictions`, in the columns that attain a bound."""
        is_selected = self.attains_bound[columns]
        columns = columns[is_selected]
        predictions = predictions[is_selected]
        counts = np.bincount(columns, minlength=len(scales))
        has_sample = counts >= _MIN_SHIFT_SAMPLE_SIZE
        constraints = replace(self, shifts=np.where(has_sample, 0, self.shifts))
        for _ in range(_SHIFT_ITERATIONS):
            differences = predictions - constraints.clip_means(columns, predictions)
            steps = np.bincount(columns, differences, len(scales)) / counts.clip(1)
            shifts = (constraints.shifts + steps * has_sample).clip(-scales, scales)
            constraints = replace(self, shifts=shifts)
        return constraints

    def clip_means(self, columns: Matrix, means: Matrix) -> Matrix:
        return np.asarray(
            np.clip(means + self.shifts[columns], self.lower[columns], self.upper[columns])
        )

    def draw_values(
        self, pairs: Pairs, means: Matrix, stds: Matrix, noise: Matrix, rng: np.random.Generator
    ) -> Matrix:
        """Map standard normal `noise` to valid values that have the clipped `means`.

        The distribution is Bernoulli for a binary column, beta between two bounds, gamma with one
        bound, and otherwise normal. Unlike a clipped normal distribution, these keep the mean.
        """
        from scipy import special

        columns = pairs.items
        lower = self.lower[columns]
        upper = self.upper[columns]
        means = self.clip_means(columns, means)
        values = means + stds * noise
        levels = special.ndtr(noise).clip(1e-12, 1 - 1e-12)
        margins = np.minimum(means - lower, upper - means)
        is_near_bound = (margins > 0) & (margins < _NORMAL_DISTANCE * stds)
        has_two_bounds = np.isfinite(upper - lower)

        mask = is_near_bound & ~has_two_bounds
        signs = np.where(np.isfinite(lower[mask]), 1, -1)
        shapes = np.square(margins[mask] / stds[mask])
        quantiles = special.gammaincinv(shapes, np.where(signs > 0, levels[mask], 1 - levels[mask]))
        values[mask] = means[mask] + signs * margins[mask] * (quantiles / shapes - 1)

        mask = is_near_bound & has_two_bounds
        widths = upper[mask] - lower[mask]
        fractions = (means[mask] - lower[mask]) / widths
        sizes = (fractions * (1 - fractions) * np.square(widths / stds[mask]) - 1).clip(0.1)
        quantiles = special.betaincinv(fractions * sizes, (1 - fractions) * sizes, levels[mask])
        values[mask] = lower[mask] + widths * quantiles

        values = np.where((margins > 0) & np.isfinite(values), values.clip(lower, upper), means)
        mask = self.is_integer[columns]
        rounded = np.floor(values[mask] + rng.random(mask.sum()))
        values[mask] = rounded.clip(np.ceil(lower[mask]), np.floor(upper[mask]))

        mask = self.is_binary[columns]
        is_upper = (1 - levels[mask]) * (upper - lower)[mask] < (means - lower)[mask]
        values[mask] = np.where(is_upper, upper[mask], lower[mask])
        for category in self.categories:
            indices = np.flatnonzero(np.isin(columns, category))
            values[indices] = _draw_indicators(pairs.users[indices], means[indices], rng)
        return values


def _draw_indicators(rows: Matrix, probabilities: Matrix, rng: np.random.Generator) -> Matrix:
    """Return a 1 for one entry of each row, drawn in proportion to `probabilities`."""
    arrival_times = rng.exponential(size=len(rows)) / probabilities.clip(1e-12)
    order = np.lexsort((arrival_times, rows))
    indicators = np.zeros(len(rows))
    indicators[order[np.unique(rows[order], return_index=True)[1]]] = 1
    return indicators
