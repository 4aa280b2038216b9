"""The result of matrix completion, which imputes entries on demand from a factored model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mfbench.algorithms.factor_analysis.auto_complete import CompletionModel
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.data.ratings import Mask, Pairs, build_index_map, make_chunk_slices
from mfbench.estimators.completion.encoding import TableEncoding
from mfbench.estimators.connectivity import NO_COMPONENT, ConnectedComponents
from mfbench.estimators.matrix_pipeline import MatrixSummary
from mfbench.io.matrices.conversion import to_source_type
from mfbench.io.matrices.labelled_matrix import LabelledMatrix, TableValues
from mfbench.kernels.low_rank import LowRank, Matrix, scatter_rows
from mfbench.kernels.threads import ThreadPool, open_thread_pool
from mfbench.utils.errors import InputError, check_memory

_ENTRIES_PER_CHUNK = 1 << 22


@dataclass(frozen=True, eq=False, repr=False)
class Completed:
    """A completed matrix, which `complete` returns for `details=True` and for sparse input.

    Attributes
    ----------
    filled, standard_errors : array or DataFrame
        Of the same type as the input. An observed entry keeps its value, and has a standard error
        of 0. An interval of 1.645 standard errors on each side covers about 90% of the true values.
    factors : (left, right)
        The low-rank component is `left @ right.T`.
    summary : dict
        The estimated `rank` and `noise`, the `held_out_error` and its baseline
        `column_means_error`, and any `warnings`.
    imputations : list of arrays or DataFrames
        The random imputations, if the parameter `imputations` was set.
    shape : (int, int)
        For a table, `shape`, `factors`, `at` and `toarray` cover only the numeric columns.
    """

    observed: ObservedMatrix
    """The entries of the encoded matrix."""
    model: CompletionModel
    """The model of the rows and columns that have observed entries."""
    components: ConnectedComponents
    fit_summary: MatrixSummary
    encoding: TableEncoding
    source: Any = None
    """The input, which determines the type of `filled`."""
    table: LabelledMatrix | None = None
    drawn_tables: list[TableValues] = field(default_factory=list)

    def __repr__(self) -> str:
        return "<a completed matrix of {:,} × {:,}>".format(*self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return self.observed.shape[0], self.encoding.numeric_count

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.fit_summary.to_dict()

    @cached_property
    def filled(self) -> Any:
        return to_source_type(self.source, self.table, self.impute_table())

    @cached_property
    def standard_errors(self) -> Any:
        return to_source_type(self.source, self.table, TableValues(self.toarray(errors=True)))

    @cached_property
    def imputations(self) -> list[Any]:
        return [to_source_type(self.source, self.table, table) for table in self.drawn_tables]

    @cached_property
    def factors(self) -> LowRank:
        compact_factors = self.model.imputation.low_rank
        left, right = map(scatter_rows, compact_factors, self.components.nonempty_masks)
        return LowRank(left, right[: self.shape[1]])

    def at(self, rows: ArrayLike, columns: ArrayLike, *, errors: bool = False) -> Matrix:
        """Return the values of selected entries, without building the dense matrix.

        Parameters
        ----------
        rows, columns : array-like of int
            Zero-based indices, which are broadcast against each other.
        errors : bool
            Return the standard errors instead of the values.

        Returns
        -------
        ndarray
            An array of the broadcast shape.
        """
        rows, columns = np.broadcast_arrays(rows, columns)
        _validate_indices("rows", rows, self.shape[0])
        _validate_indices("columns", columns, self.shape[1])
        row_indices = rows.ravel().astype(np.int64)
        column_indices = columns.ravel().astype(np.int64)
        values = self._predict_missing(row_indices, column_indices, errors, ThreadPool())
        if len(self._entry_keys):
            query_keys = row_indices << 32 | column_indices
            positions = self._entry_keys.searchsorted(query_keys)
            positions = positions.clip(max=len(self._entry_keys) - 1)
            is_observed = self._entry_keys[positions] == query_keys
            values = np.where(is_observed, 0 if errors else self.observed.values[positions], values)
        return values.reshape(rows.shape)

    def toarray(self, *, errors: bool = False) -> Matrix:
        """Return the completed matrix as a dense array.

        Parameters
        ----------
        errors : bool
            Return the standard errors instead of the values.

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
        """
        return self._build_encoded_array(errors)[:, : self.shape[1]]

    def impute_table(self) -> TableValues:
        """Return the conditional means of the numeric columns, and the likeliest categories."""
        return self.encoding.decode_matrix(self.table, self._build_encoded_array(errors=False))

    def draw_table(self, rng: np.random.Generator, thread_pool: ThreadPool) -> TableValues:
        """Draw one random imputation. An entry that the model does not cover is resampled."""
        dense = self._allocate_array(self.observed.values)
        is_missing = np.isnan(dense)
        rows, columns = np.nonzero(is_missing)
        is_connected, pairs = self._select_connected_pairs(rows, columns)
        # One quantile for each row selects the same donor row for all indicators of a category.
        quantiles = rng.random(len(dense))
        for column in np.unique(columns[~is_connected]):
            donors = dense[~is_missing[:, column], column]
            if len(donors):
                donor_indices = (quantiles[is_missing[:, column]] * len(donors)).astype(np.intp)
                dense[is_missing[:, column], column] = donors[donor_indices]
        if is_connected.any():
            draws = self.model.draw_imputation(pairs, rng, thread_pool)
            dense[rows[is_connected], columns[is_connected]] = draws
        return self.encoding.decode_matrix(self.table, dense, rng)

    def _allocate_array(self, observed_values: ArrayLike) -> Matrix:
        """Return an array of the encoded shape, with NaN at the missing entries."""
        row_count, column_count = self.observed.shape
        check_memory(
            f"An array of {row_count:,} × {column_count:,}",
            12 * row_count * column_count,
            "Keep it factored, and query entries with `at`",
        )
        pairs = self.observed.pairs
        dense = np.full(self.observed.shape, np.nan)
        dense[pairs.users, pairs.items] = observed_values
        return dense

    def _build_encoded_array(self, errors: bool) -> Matrix:
        dense = self._allocate_array(0 if errors else self.observed.values)
        row_count, column_count = dense.shape
        with open_thread_pool(None) as thread_pool:
            for chunk in make_chunk_slices(row_count, _ENTRIES_PER_CHUNK // column_count + 1):
                rows, columns = np.nonzero(np.isnan(dense[chunk]))
                dense[chunk][rows, columns] = self._predict_missing(
                    rows + chunk.start, columns, errors, thread_pool
                )
        return dense

    def drop_training_rows(self) -> "Completed":
        """Return only the column model, so that a stored estimator holds no training data."""
        return replace(
            self,
            observed=self.observed.select(np.zeros(0, np.int32)),
            model=self.model.drop_training_rows(),
            components=replace(self.components, row_labels=self.components.row_labels[:0]),
            source=None,
            table=None,
        )

    def _predict_missing(
        self, rows: Matrix, columns: Matrix, errors: bool, thread_pool: ThreadPool
    ) -> Matrix:
        """Predict entries, or their standard errors if `errors` is set.

        An entry whose row and column are in different connected components gets its column's
        centre (or scale, as the error). An entry of an empty column gets NaN.
        """
        compact_columns = self._compact_indices[1][columns]
        scaling = self.model.scaling
        values = np.append(scaling.scales if errors else scaling.centres, np.nan)[compact_columns]
        is_connected, pairs = self._select_connected_pairs(rows, columns)
        predict = self.model.predict_standard_errors if errors else self.model.predict
        values[is_connected] = predict(pairs, thread_pool)
        return np.asarray(values)

    def _select_connected_pairs(
        self, rows: NDArray[Any], columns: NDArray[Any]
    ) -> tuple[Mask, Pairs]:
        """Return a mask of the entries that `model` covers, and those entries in its indices."""
        column_labels = self.components.column_labels[columns]
        is_connected = self.components.row_labels[rows] == column_labels
        is_connected &= column_labels != NO_COMPONENT
        row_index_map, column_index_map = self._compact_indices
        pairs = Pairs(
            row_index_map[rows[is_connected]], column_index_map[columns[is_connected]], None
        )
        return is_connected, pairs

    @cached_property
    def _compact_indices(self) -> list[Matrix]:
        """The maps from row and column indices to those of `model`, which omits empty ones."""
        return [build_index_map(mask) for mask in self.components.nonempty_masks]

    @cached_property
    def _entry_keys(self) -> Matrix:
        """The sorted keys `row << 32 | column` of the observed entries."""
        return self.observed.pairs.users.astype(np.int64) << 32 | self.observed.pairs.items


def _validate_indices(parameter_name: str, indices: NDArray[Any], size: int) -> None:
    if not indices.size:
        return
    requirement = f"`{parameter_name}` must contain integers in [0, {size - 1}]"
    if indices.dtype.kind not in "iu":
        raise InputError(f"{requirement}; got dtype {indices.dtype}.")
    for bound in indices.min(), indices.max():
        if not 0 <= bound < size:
            raise InputError(f"{requirement}; got {bound}.")
