"""Matrix completion and robust PCA as scikit-learn estimators."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from mfbench.algorithms._shared.sparse_conversion import observed_to_csr
from mfbench.algorithms.plugin_loader import PluginLoader
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.estimators.completion.encoding import TableEncoding
from mfbench.estimators.completion.result import Completed
from mfbench.estimators.completion.solver import (
    complete_matrix,
    complete_new_rows,
    make_completion_algorithm,
)
from mfbench.estimators.connectivity import emit_warnings
from mfbench.estimators.decomposition.diagnostics import format_matrix_warnings
from mfbench.estimators.decomposition.solver import decompose_matrix, make_decomposition_algorithm
from mfbench.estimators.matrix_pipeline import MatrixInput, draw_seed
from mfbench.io.matrices import conversion
from mfbench.io.matrices.labelled_matrix import MISSING_CODE, LabelledMatrix, check_matrix_memory
from mfbench.io.matrices.reader import check_entries
from mfbench.kernels.low_rank import LowRank, Matrix, scatter_rows
from mfbench.kernels.measurement import pad_columns
from mfbench.kernels.products import sampled_matmul
from mfbench.kernels.threads import open_thread_pool
from mfbench.utils.errors import InputError, describe_missing_extra

if _missing_extra_message := describe_missing_extra("sklearn", "sklearn"):
    raise ImportError(f"mfbench's estimators cannot be used: {_missing_extra_message}")

from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

_ROUNDING_TOLERANCE = 1e-7  # of a component, relative to the uncentred low-rank component


class _MatrixTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Input validation for transformers that accept NaN and sparse matrices."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _validate_input(self, X: Any, reset: bool) -> Any:
        """Validate `X`. As in scikit-learn, `reset` is True in `fit` and False afterwards."""
        if not reset:
            check_is_fitted(self)
        min_size = 2 if reset else 1
        return validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=np.float64,
            ensure_all_finite="allow-nan",
            ensure_min_samples=min_size,
            ensure_min_features=min_size,
        )


class MatrixCompleter(OneToOneFeatureMixin, _MatrixTransformer):  # type: ignore[misc]
    """Impute the missing entries of a matrix from a model of its columns, as `complete` does.

    An entry is missing if it is NaN, or if a sparse matrix does not store it. `transform` imputes
    each row from its own observed entries, without refitting, and its result has no missing entry:
    a column that was empty in `fit` is imputed with 0. The text and categorical columns of a
    DataFrame are imputed with their likeliest value, and its ids and dates are passed through.

    Parameters
    ----------
    solver : str or Algorithm subclass, optional
        Any completion algorithm, such as "apg", "gauss-newton" or "dfc". By default, the model,
        its rank and its noise level are selected on held-out entries.
    rank : int, optional
        The maximum rank, or the `rank` parameter of the `solver`.
    bounds : (float, float) or dict, optional
        The lowest and highest imputed value, for all columns or by column name or index.
    solver_params : dict, optional
        Other parameters of the `solver`, or of `auto-complete`.
    threads : int, optional
        Number of threads.
    random_state : int, RandomState or Generator
        Random seed, or a generator from which one is drawn.

    Attributes
    ----------
    rank_ : int
    noise_ : float
        The standard deviation of the residuals of the low-rank component.
    components_ : ndarray of shape (rank, n_features)
    summary_ : dict
        The summary of `complete`, including the error on held-out entries.
    """

    def __init__(
        self,
        solver: str | None = None,
        *,
        rank: int | None = None,
        bounds: Any = None,
        solver_params: dict[str, Any] | None = None,
        threads: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.solver = solver
        self.rank = rank
        self.bounds = bounds
        self.solver_params = solver_params
        self.threads = threads
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the column model to `X`, of shape (n_samples, n_features). `y` is ignored."""
        params = {"solver": self.solver, "rank": self.rank and int(self.rank)}
        algorithm = make_completion_algorithm(params | (self.solver_params or {}), PluginLoader())
        algorithm = algorithm.model_copy(update={"independent_rows": True})
        is_dataframe = conversion.is_dataframe(X)
        # As elsewhere in scikit-learn, every column of a numeric DataFrame is a feature.
        self._is_table = is_dataframe and any(dtype.kind not in "biuf" for dtype in X.dtypes)
        table = None
        if self._is_table:
            table = conversion.from_dataframe(X)
            validate_data(self, X, skip_check_array=True)
            self._label_indices = {column.index for column in table.label_columns}
            observed = _encode_table(table, TableEncoding.from_table(table))
        else:
            observed = self._to_observed_matrix(X, reset=True)
            if is_dataframe:  # `bounds` and the warnings use the column names
                values = X.to_numpy(np.float64, na_value=np.nan)
                table = LabelledMatrix(values, "npy", column_names=list(map(str, X.columns)))
        check_entries("X", observed)
        completion = complete_matrix(
            MatrixInput(None, table, observed),
            algorithm,
            self.bounds,
            self.threads,
            draw_seed(self.random_state),
            unimputed_outcome="are imputed with 0",
        )
        self.summary_ = completion.summary
        self.components_ = completion.factors.right.T
        self.rank_ = self.summary_["rank"]
        self.noise_ = self.summary_["noise"]
        self._completion = completion.drop_training_rows()
        emit_warnings(self.summary_["warnings"])
        return self

    def _to_observed_matrix(self, X: Any, reset: bool) -> ObservedMatrix:
        X = self._validate_input(X, reset)
        if conversion.is_sparse(X):
            return conversion.from_sparse(X)
        return ObservedMatrix.from_dense(X)

    def transform(self, X: Any) -> Any:
        """Return `X` with its missing entries imputed.

        The result is a dense array, or a DataFrame if `fit` got one with non-numeric columns.
        """
        completion = self.complete(X)
        contents = completion.impute_table()
        contents.numbers[np.isnan(contents.numbers)] = 0
        return conversion.to_source_type(completion.source, completion.table, contents)

    def complete(self, X: Any) -> Completed:
        """Return the completion of `X` in factored form, with standard errors."""
        check_is_fitted(self)
        if not self._is_table:
            observed = self._to_observed_matrix(X, reset=False)
            return complete_new_rows(self._completion, observed, self.threads)
        if not conversion.is_dataframe(X):
            raise InputError(f"X must be a DataFrame, as in `fit`; got a {type(X).__name__}.")
        validate_data(self, X, reset=False, skip_check_array=True)
        table = conversion.from_dataframe(X, label_indices=self._label_indices)
        for column in table.label_columns:
            if column.index not in self._label_indices:
                raise InputError(f"X: the column {column.name!r} must be numeric, as in `fit`.")
        observed = _encode_table(table, self._completion.encoding)
        completion = complete_new_rows(self._completion, observed, self.threads)
        return replace(completion, source=X, table=table)


def _encode_table(table: LabelledMatrix, encoding: TableEncoding) -> ObservedMatrix:
    """Encode `table`. Raise `InputError` if it has a missing entry that cannot be imputed."""
    for column in table.label_columns:
        missing_count = np.count_nonzero(column.codes == MISSING_CODE)
        if missing_count and column.index not in encoding.category_indices:
            raise InputError(
                f"X: the column {column.name!r} holds ids, dates or free text, so its "
                f"{missing_count:,} missing entries cannot be imputed. Fill or drop that column."
            )
    return ObservedMatrix.from_dense(encoding.encode_table(table))


class RobustPCA(ClassNamePrefixFeaturesOutMixin, _MatrixTransformer):  # type: ignore[misc]
    """Fit principal components to a matrix with outliers and missing entries, as `decompose` does.

    `transform` returns each row's component scores, ignoring its outliers, and `inverse_transform`
    maps scores to low-rank rows. As in PCA, the components describe deviations from `mean_`. NaN
    is missing, and an entry that a sparse matrix does not store is 0.

    Parameters
    ----------
    rank : int, optional
        The maximum number of components. By default, the rank and the noise level are estimated.
    solver : str, optional
        Another algorithm for the decomposition task, such as "rpca" or "dfc".
    solver_params : dict, optional
        Other parameters of the `solver`.
    missing : float, optional
        A number that marks a missing entry. With 0, sparse input is not densified.
    threads : int, optional
        Number of threads.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        The column means of the low-rank component.
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal rows, in order of decreasing variance.
    rank_ : int
        The number of components.
    noise_ : float
    low_rank_, sparse_ : ndarray
        The decomposition of the training data, whose rank is at most `rank + 1` to allow for the
        column means. `sparse_` is a sparse matrix for sparse input.
    anomaly_scores_ : ndarray of shape (n_samples,)
        The anomaly score of each training row.
    summary_ : dict
    """

    def __init__(
        self,
        rank: int | None = None,
        *,
        solver: str | None = None,
        solver_params: dict[str, Any] | None = None,
        missing: float | None = None,
        threads: int | None = None,
    ) -> None:
        self.rank = rank
        self.solver = solver
        self.solver_params = solver_params
        self.missing = missing
        self.threads = threads

    def fit(self, X: Any, y: Any = None) -> Self:
        """Decompose `X`, of shape (n_samples, n_features). `y` is ignored."""
        params = {"rank": int(self.rank) + 1} if self.rank else {}
        algorithm = make_decomposition_algorithm(self.solver, params | (self.solver_params or {}))
        observed = self._to_observed_matrix(X, reset=True)
        check_entries("X", observed)
        self._decomposition = decompose_matrix(observed, algorithm, self.threads)
        self._is_sparse = conversion.is_sparse(X)
        summary = self._decomposition.summary
        messages = summary.warnings + format_matrix_warnings(self._decomposition)
        self.summary_ = replace(summary, warnings=messages).to_dict()
        self.noise_ = summary.noise_std
        self._set_components()
        emit_warnings(messages)
        return self

    def _set_components(self) -> None:
        left, right = self._decomposition.factors
        left = left[self._decomposition.components.nonempty_masks[0]]
        self.mean_ = right @ left.mean(axis=0)
        svd = LowRank(left - left.mean(axis=0), right).svd()
        min_singular_value = _ROUNDING_TOLERANCE * self._decomposition.svd.values.max(initial=0)
        self.rank_ = int((svd.values > min_singular_value)[: self.rank or None].sum())
        self.components_ = svd.right.T[: self.rank_] if self.rank_ else np.zeros((1, len(right)))
        self._n_features_out = len(self.components_)

    def _to_observed_matrix(self, X: Any, reset: bool) -> ObservedMatrix:
        X = self._validate_input(X, reset)
        if not conversion.is_sparse(X):
            observed = ObservedMatrix.from_dense(X)
        elif self.missing == 0:
            observed = conversion.from_sparse(X)
        else:
            check_matrix_memory(
                "X", X.shape[0], X.shape[1], "Pass missing=0 if unstored entries are missing"
            )
            observed = ObservedMatrix.from_dense(X.toarray())
        return (
            observed if self.missing is None else observed.select(observed.values != self.missing)
        )

    @property
    def low_rank_(self) -> Matrix:
        return self._decomposition.to_dense_low_rank()

    @property
    def sparse_(self) -> Any:
        if self._is_sparse:
            return self._decomposition.to_sparse_outliers()
        return self._decomposition.to_dense_outliers()

    @property
    def anomaly_scores_(self) -> Matrix:
        return self._decomposition.compute_anomaly_scores()

    def transform(self, X: Any) -> Matrix:
        """Return the component scores of `X`, of shape (n_samples, n_components)."""
        _, (left, right), _ = self._decompose_rows(X)
        return np.asarray(left @ (self.components_ @ right).T - self.components_ @ self.mean_)

    def inverse_transform(self, X: Any) -> Matrix:
        """Return the low-rank rows that have the component scores `X`."""
        check_is_fitted(self)
        return np.asarray(check_array(X) @ self.components_ + self.mean_)

    def anomaly_scores(self, X: Any) -> Matrix:
        """Return the anomaly score of each row of `X`, which is about 1 for a typical row.

        It is the root mean square z-score of the row's residuals and of its position in the
        low-rank subspace. A row without an observed entry gets NaN.
        """
        observed, (left, right), residuals = self._decompose_rows(X)
        coordinates = left @ (right.T @ self._decomposition.svd.right)
        return self._decomposition.row_scorer.score_rows(observed, residuals, coordinates)

    def score_samples(self, X: Any) -> Matrix:
        """Return the negated `anomaly_scores`. As in scikit-learn, lower is more anomalous."""
        return -self.anomaly_scores(X)

    def _decompose_rows(self, X: Any) -> tuple[ObservedMatrix, LowRank, Matrix]:
        """Return the entries of `X` in the fitted columns, their low-rank fit and its residuals."""
        observed = self._to_observed_matrix(X, reset=False)
        loadings = self._decomposition.loadings
        _, column_mask = self._decomposition.components.nonempty_masks
        observed = observed.select(column_mask[observed.pairs.items])
        compact_matrix = observed.reindex_axes(np.ones(observed.shape[0], bool), column_mask)
        with open_thread_pool(self.threads) as thread_pool, np.errstate(all="ignore"):
            rows = observed_to_csr(compact_matrix, compact_matrix.values)
            left, right = loadings.reconstruct_matrix(loadings.estimate_scores(thread_pool, rows))
            fitted_values = sampled_matmul(thread_pool, rows, pad_columns(left), pad_columns(right))
        factors = LowRank(left, scatter_rows(right, column_mask))
        return observed, factors, observed.values - fitted_values
