"""Conversion of Python objects to matrices, and of results back to the input's type."""

from collections.abc import Sequence, Set
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.io.matrices.column_types import (
    MAX_EXACT_INTEGER,
    NUMERIC_MISSING_MARKERS,
    find_index_columns,
    make_index_column,
    make_label_column,
)
from mfbench.io.matrices.labelled_matrix import (
    MISSING_CODE,
    LabelColumn,
    LabelledMatrix,
    TableValues,
)
from mfbench.io.matrices.writers import get_label_fields
from mfbench.utils.errors import InputError

IN_MEMORY_LOCATION = "the matrix"

_NUMERIC_INFERRED_DTYPES = (
    "floating",
    "integer",
    "mixed-integer-float",
    "boolean",
    "decimal",
    "empty",
)


def is_sparse(source: Any) -> bool:
    return hasattr(source, "tocsr")


def is_dataframe(source: Any) -> bool:
    return hasattr(source, "iloc") and source.ndim == 2


def has_large_integers(array: Any) -> bool:
    """Return whether an array or a Series has an integer type, and a value that float64 rounds."""
    if array.dtype.kind not in "iu":
        return False
    return bool(((array > MAX_EXACT_INTEGER) | (array < -MAX_EXACT_INTEGER)).any())


def from_object(source: Any, missing_markers: Sequence[float | str] = ()) -> LabelledMatrix:
    """Copy an array, a masked array, a list of rows or a DataFrame."""
    if is_dataframe(source):
        return from_dataframe(source, missing_markers)
    try:
        array = np.ma.asarray(source)
        if array.dtype.kind not in "biufO":
            raise TypeError
        values = np.ascontiguousarray(np.ma.filled(array.astype(np.float64), np.nan))
    except (TypeError, ValueError):
        raise InputError(
            f"{IN_MEMORY_LOCATION} must be a path, a DataFrame, or an array of real numbers with "
            f"NaN for missing entries; got a {type(source).__name__} that is none of these."
        ) from None
    _check_two_dimensional(values)
    return LabelledMatrix(values, "npy", is_rounded=has_large_integers(array))


def from_dataframe(
    frame: Any, missing_markers: Sequence[float | str] = (), label_indices: Set[int] | None = None
) -> LabelledMatrix:
    """Separate the numeric columns of a DataFrame from its labels.

    `label_indices` specifies the label columns. By default they are inferred.
    """
    names = list(map(str, frame.columns))
    values = np.full(frame.shape, np.nan)
    labels = {}
    for index, (_, column) in enumerate(frame.items()):
        numbers = _convert_to_floats(column, missing_markers)
        if numbers is None or index in (label_indices or ()):
            labels[index] = _make_label_column(index, column, missing_markers)
        else:
            values[:, index] = numbers
    indices = [index for index in range(len(names)) if index not in labels]
    if label_indices is None and indices:
        numeric_names = [names[index] for index in indices]
        for i in find_index_columns(numeric_names, values[:, indices], list(labels.values())):
            index = indices[i]
            labels[index] = make_index_column(index, names[index], values[:, index])
        indices = [index for index in indices if index not in labels]
    return LabelledMatrix(
        np.ascontiguousarray(values[:, indices]),
        "npy",
        column_names=[names[index] for index in indices],
        label_columns=tuple(labels[index] for index in sorted(labels)),
    )


def _convert_to_floats(
    column: Any, missing_markers: Sequence[float | str]
) -> NDArray[np.float64] | None:
    """Convert a numeric Series, or one that is text only because of markers such as "?"."""
    import pandas as pd

    inferred_dtype = pd.api.types.infer_dtype(column)
    if inferred_dtype in _NUMERIC_INFERRED_DTYPES:
        is_integer_object = inferred_dtype == "integer" and column.dtype == object
        if has_large_integers(pd.to_numeric(column.dropna()) if is_integer_object else column):
            return None
        return np.asarray(column.to_numpy(np.float64, na_value=np.nan))
    if inferred_dtype not in ("string", "mixed", "mixed-integer"):
        return None
    markers = [*NUMERIC_MISSING_MARKERS, *(str(marker).lower() for marker in missing_markers)]
    is_marker = column.notna() & column.astype(str).str.strip().str.lower().isin(markers)
    fields = column.mask(is_marker).astype(object)
    if not is_marker.any() or fields.dropna().astype(str).str.fullmatch(r"0\d+|\d{16,}").any():
        return None
    with suppress(TypeError, ValueError):
        return np.asarray(fields.to_numpy(np.float64, na_value=np.nan))
    return None


def _make_label_column(
    index: int, column: Any, missing_markers: Sequence[float | str]
) -> LabelColumn:
    from pandas.api.types import infer_dtype

    try:
        codes, levels = column.factorize()
    except TypeError:  # lists and other unhashable values are passed through
        codes = np.where(column.isna(), MISSING_CODE, np.arange(len(column)))
        return LabelColumn(index, str(column.name), codes, column.tolist(), is_category=False)
    codes[column.isin(["", "?", *missing_markers]).to_numpy(bool)] = MISSING_CODE
    can_be_category = infer_dtype(column) in ("string", "categorical", "mixed", "mixed-integer")
    return make_label_column(index, str(column.name), codes, levels.tolist(), can_be_category)


def from_sparse(source: Any) -> ObservedMatrix:
    """Convert a SciPy sparse matrix. Every stored entry except NaN is observed, including zeros."""
    _check_two_dimensional(source)
    csr_matrix = source.tocsr(copy=True)
    csr_matrix.sum_duplicates()
    coo_matrix = csr_matrix.tocoo()
    coordinates = (coo_matrix.row.astype(np.int32), coo_matrix.col.astype(np.int32))
    values = coo_matrix.data.astype(np.float64)
    return ObservedMatrix(values, csr_matrix.shape, coordinates).select(~np.isnan(values))


def to_source_type(source: Any, table: LabelledMatrix | None, contents: TableValues) -> Any:
    """Return `contents` with the container type, labels and floating-point precision of `source`.

    For a file, it is a DataFrame if the file has labels or a header, and otherwise an array.
    """
    if table and is_dataframe(source):
        return _update_dataframe(source, table, contents)
    if table and (table.row_names or table.column_names) and table.source_table:
        return _build_dataframe(table, contents)
    values = contents.numbers
    source_dtype = getattr(source, "dtype", values.dtype)
    array = values.astype(source_dtype if source_dtype.kind == "f" else values.dtype, copy=False)
    return np.ma.asarray(array) if np.ma.isMaskedArray(source) else array


def _update_dataframe(source: Any, table: LabelledMatrix, contents: TableValues) -> Any:
    """Return a copy of `source`. In an imputation, a complete column keeps its dtype."""
    import pandas as pd

    frame = source.copy()
    is_imputation = contents.imputed_categories is not None
    for i, index in enumerate(table.numeric_indices):
        column = source.iloc[:, index]
        is_missing = np.isnan(table.values[:, i])
        if is_imputation and not is_missing.any():
            continue
        numbers = pd.Series(contents.numbers[:, i], source.index)
        inferred_dtype = pd.api.types.infer_dtype(column)
        if is_imputation and inferred_dtype == "boolean" and numbers.notna().all():
            numbers = (numbers > 0.5).astype(column.dtype)
        elif is_imputation and inferred_dtype == "decimal":
            numbers = column.mask(is_missing, numbers.to_numpy())
        elif column.dtype.kind == "f":
            numbers = numbers.astype(column.dtype)
        frame.isetitem(index, numbers)
    for label_column in table.label_columns:
        if levels := (contents.imputed_categories or {}).get(label_column.index):
            column = source.iloc[:, label_column.index].copy()
            if isinstance(column.dtype, pd.CategoricalDtype):
                column = column.cat.add_categories(
                    pd.Index(levels).difference(column.cat.categories)
                )
            elif column.dtype.kind == "f":  # pandas gives this type to a column with no value
                column = column.astype(object)
            column.iloc[np.flatnonzero(label_column.codes == MISSING_CODE)] = levels
            frame.isetitem(label_column.index, column)
    return frame


def _build_dataframe(table: LabelledMatrix, contents: TableValues) -> Any:
    """Return the columns of a file. The first label that is not a category is the index."""
    import pandas as pd

    columns = dict(zip(table.numeric_indices, contents.numbers.T, strict=True))
    row_labels = None
    for label_column in table.label_columns:
        fields = get_label_fields(table, label_column, contents).to_pylist()
        if row_labels is None and not label_column.is_category:
            row_labels = fields
        else:
            columns[label_column.index] = fields
    frame = pd.DataFrame(dict(sorted(columns.items())), row_labels)
    assert table.source_table
    if names := table.source_table.names:
        return frame.set_axis([names[index] for index in frame.columns], axis=1)
    return frame.set_axis(range(len(columns)), axis=1)


def _check_two_dimensional(array: Any) -> None:
    if array.ndim != 2:
        raise InputError(f"{IN_MEMORY_LOCATION} has {array.ndim} dimensions; expected 2.")
