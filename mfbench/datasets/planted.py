"""Planted problems: a ground-truth low-rank matrix and noisy observations of it."""

import math
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.data.ratings import Mask, deduplicate_sorted, make_chunk_slices
from mfbench.utils.sampling import sample_multinomial
from mfbench.utils.settings import Settings

Matrix = NDArray[np.float64]
FlatIndices = NDArray[np.int64]

MAX_ELEMENT_COUNT = 2 * 10**8  # in the observations, the factors or the sensing matrices
_ENTRIES_PER_BATCH = 1 << 14


class SensingObservations(NamedTuple):
    """`values[d]` is the inner product of the matrix with `sensing_matrices[d]`, plus noise."""

    sensing_matrices: Matrix
    values: Matrix

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sensing_matrices.shape[1:]


class PlantedMatrix(NamedTuple):
    """A problem instance whose ground truth is `left @ right.T`."""

    left: Matrix
    right: Matrix
    observed: ObservedMatrix | SensingObservations
    outlier_mask: Mask | None = None
    """The observations with an outlier whose magnitude exceeds `outlier_threshold`."""
    outlier_threshold: float = 0.0


class PlantedConfig(Settings):
    """Settings of a planted problem. The ground-truth entries have a mean square of 1."""

    rows: int = Field(ge=2, le=10**7)
    """Number of rows."""
    columns: int | None = Field(None, ge=2, le=10**7)
    """Number of columns. The default is `rows`."""
    rank: int = Field(ge=1, le=1000)
    """Rank of the ground-truth matrix."""
    condition: float | None = Field(None, ge=1, le=1e12)
    """Condition number: the ratio of the largest to the smallest nonzero singular value. By
    default the factors are Gaussian, with no prescribed spectrum."""
    coherence: float = Field(0.0, ge=0, le=10)
    """Power-law exponent: row n of each factor is multiplied by `n ** -coherence`. Larger values
    increase coherence."""
    corner: bool = False
    """Use a maximally coherent ground truth, which is zero except for its top right entry."""
    rate: float | None = Field(None, gt=0, le=1)
    """Number of observations, as a fraction of the matrix entries."""
    oversampling: float | None = Field(None, gt=0)
    """Number of observations, as a multiple of the degrees of freedom."""
    sampling: Literal["uniform", "power-law", "gaussian"] = "uniform"
    """`uniform` and `power-law` sample entries. `gaussian` observes inner products with Gaussian
    matrices (matrix sensing)."""
    power: float = Field(0.5, gt=0, le=1)
    """Exponent of `power-law` sampling: the nth most sampled row or column has the weight
    `n ** -power`."""
    noise: float = Field(0.0, ge=0, le=1e6)
    """Standard deviation of the noise, relative to the RMS of the ground-truth entries."""
    outliers: float = Field(0.0, ge=0, le=1)
    """Fraction of the observations to which an outlier is added."""
    outlier_size: float = Field(10.0, gt=0, le=1e12)
    """Maximum magnitude of an outlier."""
    outlier_kind: Literal["uniform", "signs", "columns"] = "uniform"
    """`uniform` samples from [-outlier_size, outlier_size], `signs` uses the two endpoints only,
    and `columns` corrupts entire columns."""
    repeats: int | None = Field(None, ge=1, le=1000)
    """Number of problem instances. The default is the split's `repeats`."""

    @model_validator(mode="after")
    def _validate_problem(self) -> Self:
        if (self.rate is None) == (self.oversampling is None):
            raise ValueError("specify either `rate` or `oversampling`")
        row_count, column_count = self.shape
        if self.rank > min(self.shape):
            raise ValueError(
                f"`rank` cannot be above min(rows, columns) = {min(self.shape)}; got {self.rank}"
            )
        is_sensing = self.sampling == "gaussian"
        if self.corner and self.rank > 1:
            raise ValueError(f"`corner` requires `rank: 1`; got {self.rank}")
        if is_sensing and self.outlier_kind == "columns":
            raise ValueError("`outlier_kind: columns` cannot be used with `sampling: gaussian`")
        observation_count = self.n_observations
        entry_count = row_count * column_count
        elements_per_observation = entry_count if is_sensing else 1
        element_count = max(
            observation_count * elements_per_observation, self.rank * (row_count + column_count)
        )
        if element_count > MAX_ELEMENT_COUNT:
            raise ValueError(
                f"the problem needs {element_count:,} array elements, and the limit is "
                f"{MAX_ELEMENT_COUNT:,}. Reduce its shape, rank or number of observations"
            )
        min_count = 1 if is_sensing else max(self.shape)
        max_count = math.inf if is_sensing else entry_count
        if not min_count <= observation_count <= max_count:
            key = "rate" if self.rate else "oversampling"
            raise ValueError(
                f"`{key}` gives {observation_count:,} observations; "
                f"it needs from {min_count:,} to {max_count:,}"
            )
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns or self.rows

    @property
    def degrees_of_freedom(self) -> int:
        return self.rank * (sum(self.shape) - self.rank)

    @property
    def n_observations(self) -> int:
        if self.rate:
            target_count = self.rate * math.prod(self.shape)
        else:
            target_count = (self.oversampling or 0) * self.degrees_of_freedom
        return round(min(target_count, 1e18))

    def format_title(self) -> str:
        """Return the protocol description: the shape, the rank and every non-default setting."""
        row_count, column_count = self.shape
        oversampling_ratio = self.n_observations / self.degrees_of_freedom
        clauses = [
            f"{row_count} × {column_count}",
            f"rank {self.rank}",
            f"{oversampling_ratio:.3g} times the degrees of freedom",
        ]
        overrides = self.model_dump(
            exclude_defaults=True, exclude={"rows", "columns", "rank", "repeats", "oversampling"}
        )
        clauses += [f"{name.replace('_', ' ')} {value}" for name, value in overrides.items()]
        return ", ".join(clauses)

    def sample_problem(self, rng: np.random.Generator) -> PlantedMatrix:
        """Sample a ground-truth matrix and its observations."""
        left, right = self._sample_factors(rng)
        if self.sampling == "gaussian":
            return PlantedMatrix(left, right, self._sample_measurements(left, right, rng))
        rows, columns = (
            indices.astype(np.int32)
            for indices in np.divmod(self._sample_entry_indices(rng), self.shape[1])
        )
        values, outliers = self._sample_noise_and_outliers(rng, len(rows), columns)
        values += outliers
        for batch in make_chunk_slices(len(rows), _ENTRIES_PER_BATCH):
            values[batch] += np.einsum("nk,nk->n", left[rows[batch]], right[columns[batch]])
        observed = ObservedMatrix(values, self.shape, (rows, columns))
        threshold = max(5 * self.noise, 1e-3)
        return PlantedMatrix(left, right, observed, np.abs(outliers) > threshold, threshold)

    def _sample_measurements(
        self, left: Matrix, right: Matrix, rng: np.random.Generator
    ) -> SensingObservations:
        count = self.n_observations
        sensing_matrices = rng.normal(0, count**-0.5, (count, *self.shape))
        measurement_rms = math.sqrt(math.prod(self.shape) / count)
        noise, outliers = self._sample_noise_and_outliers(rng, count)
        values = np.tensordot(sensing_matrices, left @ right.T)
        values += measurement_rms * (noise + outliers)
        return SensingObservations(sensing_matrices, values)

    def _sample_factors(self, rng: np.random.Generator) -> tuple[Matrix, Matrix]:
        """Sample factors whose product has a mean square of 1."""
        left, right = (
            rng.standard_normal((size, self.rank))
            * _compute_power_law_weights(size, self.coherence)[:, None]
            for size in self.shape
        )
        if self.corner:
            left = np.eye(self.rows, 1)
            right = np.eye(self.shape[1], 1)[::-1].copy()
        if self.condition:
            left = np.linalg.qr(left)[0]
            right = np.linalg.qr(right)[0]
            left *= np.geomspace(self.condition, 1, self.rank)
        mean_square = np.vdot(left.T @ left, right.T @ right) / math.prod(self.shape)
        return left / np.sqrt(mean_square), right

    def _sample_noise_and_outliers(
        self, rng: np.random.Generator, count: int, columns: NDArray[np.int32] | None = None
    ) -> tuple[Matrix, Matrix]:
        """Sample the additive noise and outliers of `count` observations in these `columns`."""
        noise = rng.normal(0, self.noise, count)
        outliers = np.zeros(count)
        if columns is not None and self.outlier_kind == "columns":
            outlier_indices = np.flatnonzero(columns < round(self.outliers * self.shape[1]))
        else:
            outlier_indices = rng.choice(count, round(self.outliers * count), replace=False)
        amplitudes = rng.uniform(-1, 1, len(outlier_indices))
        if self.outlier_kind == "signs":
            amplitudes = np.sign(amplitudes)
        outliers[outlier_indices] = self.outlier_size * amplitudes
        return noise, outliers

    def _sample_entry_indices(self, rng: np.random.Generator) -> FlatIndices:
        """Sample the sorted row-major flat indices of the observed entries."""
        entry_count = math.prod(self.shape)
        sample_size = self.n_observations
        exponent = self.power if self.sampling == "power-law" else 0.0
        row_weights = rng.permutation(_compute_power_law_weights(self.shape[0], exponent))
        column_weights = rng.permutation(_compute_power_law_weights(self.shape[1], exponent))
        if entry_count <= 4 * sample_size:
            # At this density, rejection sampling would mostly draw duplicates.
            random_keys = (
                rng.standard_exponential(entry_count)
                / np.outer(row_weights, column_weights).ravel()
            )
            indices = np.sort(np.argpartition(random_keys, sample_size - 1)[:sample_size])
        else:
            indices = np.empty(0, np.int64)
            while remaining_count := sample_size - len(indices):
                rows = _sample_weighted_indices(rng, row_weights, remaining_count)
                columns = _sample_weighted_indices(rng, column_weights, remaining_count)
                indices = _merge_sorted_indices(
                    indices, rows * self.shape[1] + rng.permutation(columns)
                )
        return self._rebalance_entries(indices, rng)

    def _rebalance_entries(self, indices: FlatIndices, rng: np.random.Generator) -> FlatIndices:
        """Move entries to the rows and columns with fewer than `rank`, which are unrecoverable."""
        shape = self.shape
        min_count = min(self.rank, self.n_observations // max(shape))

        def compute_surplus(indices: FlatIndices, axis: int) -> FlatIndices:
            axis_indices = np.divmod(indices, shape[1])[axis]
            return np.bincount(axis_indices, minlength=shape[axis]) - min_count

        for axis in 0, 1:
            while True:
                undersampled = np.flatnonzero(compute_surplus(indices, axis) < 0)
                if not len(undersampled):
                    break
                other_axis_indices = rng.integers(shape[1 - axis], size=len(undersampled))
                if axis == 0:
                    new_indices = undersampled * shape[1] + other_axis_indices
                else:
                    new_indices = other_axis_indices * shape[1] + undersampled
                indices = _merge_sorted_indices(indices, new_indices)
        while excess_count := len(indices) - self.n_observations:
            rows, columns = np.divmod(indices, shape[1])
            removable = np.flatnonzero(
                (compute_surplus(indices, 0)[rows] > 0) & (compute_surplus(indices, 1)[columns] > 0)
            )
            if not len(removable):
                break
            removed = rng.choice(removable, min(excess_count, len(removable)), replace=False)
            # Remove at most one entry per row and column, so that none falls below `min_count`.
            for axis_indices in rows, columns:
                removed = removed[np.unique(axis_indices[removed], return_index=True)[1]]
            indices = np.delete(indices, removed)
        return indices


def _compute_power_law_weights(size: int, exponent: float) -> Matrix:
    return np.arange(1.0, size + 1) ** -exponent


def _sample_weighted_indices(rng: np.random.Generator, weights: Matrix, count: int) -> FlatIndices:
    """Sample `count` indices with replacement, in proportion to `weights`, in ascending order."""
    index_counts = sample_multinomial(rng, count, weights / weights.sum())
    return np.repeat(np.arange(len(weights)), index_counts)


def _merge_sorted_indices(sorted_indices: FlatIndices, new_indices: FlatIndices) -> FlatIndices:
    """Return the sorted union of both arrays."""
    return deduplicate_sorted(
        np.sort(np.append(sorted_indices, np.sort(new_indices)), kind="stable")
    )
