"""Readers of tables with typed columns: Parquet, JSON Lines, arrays and DataFrames.

In each reader, `location` names the source in errors and `format_name` names its format in notices.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from mfbench.data.schema import ColumnRole, ColumnType
from mfbench.io.tables.batches import BatchLoader, ColumnBatch
from mfbench.io.tables.column_heuristics import MissingMarker, match_header_roles, parse_number
from mfbench.io.tables.layout import (
    SAMPLE_ROWS,
    STATISTICS_ROWS,
    TableLayout,
    TableSample,
    TableType,
)
from mfbench.io.tables.layout_inference import infer_layout
from mfbench.io.tables.options import ID_ROLES, VALUE_ROLES, ReadOptions, format_option_hint
from mfbench.io.tables.value_parsers import to_string_array
from mfbench.utils.errors import InputError

ROWS_PER_BATCH = 1 << 18
SYMMETRIC_NOTE = "the matrix is symmetric, so a split assigns (i, j) and (j, i) to the same set"


def iter_arrow_batches(
    location: str,
    record_batches: Iterable[pa.RecordBatch],
    format_name: str,
    options: ReadOptions,
    table_type: TableType,
) -> Iterator[BatchLoader]:
    """Yield a loader for each record batch. The layout is inferred from the first batch."""
    record_batches = _restore_pandas_columns(record_batches)
    first_batch = next(record_batches, None)
    if first_batch is None:
        return
    # pandas stores an index last, and calls an unnamed one `__index_level_N__`. Move it first.
    names = sorted(first_batch.schema.names, key=lambda name: not name.startswith("__index_level"))
    if options.columns:
        names = [name for name in names if not name.startswith("__index_level")]
    else:
        index_names = [
            index["name"] if isinstance(index, dict) else index
            for index in _get_pandas_indexes(first_batch.schema)
        ]
        names.sort(key=lambda name: name not in index_names and "__index_level" not in name)
    if len(set(names)) < len(names):
        raise InputError(f"{location}: two columns have the same name. Rename one.")
    sample_columns = (_to_string_list(first_batch[name][:SAMPLE_ROWS]) for name in names)
    sample_rows = [names, *map(list, zip(*sample_columns, strict=True))]

    def load_column(index: int) -> list[str]:
        return [names[index], *_to_string_list(first_batch[names[index]][:STATISTICS_ROWS])]

    sample = TableSample(location, sample_rows, True, load_column)
    layout = infer_layout(sample, options.model_copy(update={"header": None}), table_type)
    role_by_name: dict[str, ColumnRole] = {
        name: role for name, role in zip(names, layout.roles, strict=True) if role != "skip"
    }
    if layout.column_types:  # the string "7" is an integer to the heuristics
        column_types: list[ColumnType] = [
            "text" if role in ID_ROLES and _is_string_type(first_batch[name].type) else column_type
            for name, role, column_type in zip(
                names, layout.roles, layout.column_types, strict=True
            )
        ]
        layout = replace(layout, column_types=tuple(column_types))
    renames = [f"{role} from {name!r}" for name, role in role_by_name.items() if role != name]
    description = format_name
    if layout.wide_row_role:
        description += f" with {layout}"
    elif renames:
        description += f", with {', '.join(renames)}"
    # The readers of matrices and features classify each column from its type and its values.
    keeps_types = table_type in ("matrix", "features") and bool(layout.wide_row_role)

    def load_batch(record_batch: pa.RecordBatch, first_row: int) -> ColumnBatch:
        columns = [
            record_batch[name]
            if keeps_types
            else _cast_column(location, name, record_batch[name], role)
            for name, role in role_by_name.items()
        ]
        return ColumnBatch(
            layout,
            columns,
            lambda row_index: f"{location}, row {first_row + row_index}",
            description,
            first_row,
        )

    row_number = 1
    for record_batch in chain([first_batch], record_batches):
        yield partial(load_batch, record_batch, row_number)
        row_number += len(record_batch)


def _is_string_type(dtype: pa.DataType) -> bool:
    value_type = dtype.value_type if pa.types.is_dictionary(dtype) else dtype
    return value_type in (pa.string(), pa.large_string(), pa.string_view())


def _get_pandas_indexes(schema: pa.Schema) -> list[Any]:
    """Return the column name of each stored index, or the parameters of a `RangeIndex`."""
    return list((schema.pandas_metadata or {}).get("index_columns", []))


def _restore_pandas_columns(record_batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Convert `Period` columns to times, and add a `RangeIndex` other than the default one."""
    row_offset = 0
    for batch in record_batches:
        columns = list(map(_convert_periods, batch.schema, batch.columns))
        names = batch.schema.names
        for index in _get_pandas_indexes(batch.schema):
            if isinstance(index, dict) and (index["name"] or index["start"] or index["step"] != 1):
                positions = row_offset + np.arange(len(batch))
                columns.append(pa.array(index["start"] + index["step"] * positions))
                names.append(str(index["name"] or "__index_level_0__"))
        yield pa.RecordBatch.from_arrays(columns, names, metadata=batch.schema.metadata)
        row_offset += len(batch)


def _convert_periods(field: pa.Field, column: pa.Array) -> pa.Array:
    """Return the start times of a pandas `Period` column, and any other column unchanged."""
    # The extension type is registered only once pandas has used it in this process.
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    elif getattr(field.type, "extension_name", "") == "pandas.period":
        frequency = field.type.freq
        column = column.storage
    else:
        return column
    import pandas as pd

    ordinals = column.fill_null(pd.NaT.value).to_numpy()
    times = pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(frequency)).to_timestamp()
    return pa.array(times.to_numpy(), from_pandas=True)


def iter_object_batches(
    data: Any, options: ReadOptions, table_type: TableType
) -> Iterator[BatchLoader]:
    """Return the loaders of a DataFrame, an Arrow-compatible table, a matrix or a list of rows."""
    location = "the data"
    if hasattr(data, "tocoo") or (isinstance(data, np.ndarray) and options.wide):
        return iter_matrix_batches(location, data, "a matrix", options, first_id=0)
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "iloc"):
        table = pa.table(data)
    else:
        table, options = _convert_with_pandas(location, data, options)
    record_batches = table.to_batches(ROWS_PER_BATCH)
    return iter_arrow_batches(location, record_batches, "a table", options, table_type)


def _convert_with_pandas(
    location: str, data: Any, options: ReadOptions
) -> tuple[pa.Table, ReadOptions]:
    """Return `data` as an Arrow table, and `options` updated to wide format for a pivot table."""
    import pandas as pd

    try:
        frame = pd.DataFrame(data)
    except (TypeError, ValueError):
        raise InputError(
            f"{location} must be a path, a DataFrame, a SciPy sparse matrix or a list of rows, "
            f"not {type(data).__name__}."
        ) from None
    is_pivot = bool(frame.index.name and frame.columns.name)
    if is_pivot or options.wide:
        is_item_index = match_header_roles([str(frame.index.name)]).get(0) == "item"
        row_entities = options.wide or ("items" if is_item_index else "users")
        first_column_role = match_header_roles([str(frame.columns[0])]).get(0)
        if first_column_role != row_entities.removesuffix("s"):
            frame = frame.reset_index(allow_duplicates=True)
        missing = "" if options.missing is None else options.missing
        options = options.model_copy(
            update={"wide": row_entities, "row_names": True, "missing": missing}
        )
    else:
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    other_names = to_string_array(_to_arrow_array(frame.columns[1:].to_series())).to_pylist()
    columns = [_to_arrow_array(column) for _, column in frame.items()]
    return pa.table(columns, [str(frame.columns[0]), *other_names]), options


def iter_matrix_batches(
    location: str,
    matrix: Any,
    format_name: str,
    options: ReadOptions,
    first_id: int,
    is_symmetric: bool | None = None,
) -> Iterator[BatchLoader]:
    """Yield the entries of a users-by-items matrix whose ids are numbered from `first_id`.

    Every stored entry is a rating, including zeros, unless it is NaN or `options.missing`.
    `is_symmetric` is what a MatrixMarket file declares. Otherwise symmetry is detected, and
    repeated entries are summed, as in SciPy.
    """
    if matrix.ndim != 2:
        raise InputError(f"{location} has {matrix.ndim} dimensions; expected 2 (users by items).")
    if options.wide == "items":
        matrix = matrix.T
    if isinstance(matrix, np.ndarray):
        missing_value = _parse_missing_marker(options.missing)
        users, items = np.nonzero((matrix == matrix) & (matrix != missing_value))
        values = matrix[users, items]
    else:
        coo_matrix = matrix.tocoo(copy=True)
        if is_symmetric is None and not getattr(matrix, "has_canonical_format", True):
            coo_matrix.sum_duplicates()
        if matrix.format == "bsr":
            coo_matrix.eliminate_zeros()  # they pad the blocks
        users = coo_matrix.row
        items = coo_matrix.col
        values = coo_matrix.data
    if is_symmetric is None:
        is_symmetric = matrix.shape[0] == matrix.shape[1] and _is_symmetric(users, items, values)
    for start in range(0, len(values), ROWS_PER_BATCH):
        batch_slice = slice(start, start + ROWS_PER_BATCH)
        user_ids = users[batch_slice] + first_id
        item_ids = items[batch_slice] + first_id
        ratings = _cast_column(location, "values", pa.array(values[batch_slice]), "rating")
        yield partial(
            ColumnBatch,
            TableLayout(("user", "item", "rating")),
            [pa.array(user_ids), pa.array(item_ids), ratings],
            partial(_format_entry_location, location, user_ids, item_ids),
            f"{format_name} of users by items",
            notes=(SYMMETRIC_NOTE,) if is_symmetric else (),
            is_symmetric=is_symmetric,
        )


def _is_symmetric(rows: Any, columns: Any, values: Any) -> bool:
    """Return whether there are off-diagonal entries, and each has an equal mirrored entry."""
    if rows.sum(dtype=np.int64) != columns.sum(dtype=np.int64) or (rows == columns).all():
        return False
    order = np.lexsort((columns, rows))
    mirrored_order = np.lexsort((rows, columns))
    return (
        np.array_equal(rows[order], columns[mirrored_order])
        and np.array_equal(columns[order], rows[mirrored_order])
        and np.array_equal(values[order], values[mirrored_order], equal_nan=True)
    )


def _format_entry_location(location: str, row_ids: Any, column_ids: Any, entry_index: int) -> str:
    return f"{location}, row {row_ids[entry_index]}, column {column_ids[entry_index]}"


def iter_array_batches(
    location: str, array: Any, format_name: str, options: ReadOptions, table_type: TableType
) -> Iterator[BatchLoader]:
    """Read an array file as a users-by-items matrix, or as rows if `options.columns` is set."""
    is_dense = isinstance(array, np.ndarray)
    if is_dense and (options.columns or table_type == "pairs"):
        table = pa.table(list(array.T), [str(i) for i in range(array.shape[1])])
        record_batches = table.to_batches(ROWS_PER_BATCH)
        return iter_arrow_batches(location, record_batches, format_name, options, table_type)
    if is_dense and options.missing is None and not np.isnan(array).any():
        raise InputError(
            f"{location} has no missing entry. If a value such as 0 marks a missing rating, pass "
            f"{format_option_hint('missing', 0)}; otherwise set `missing: none`. If each row is "
            f"one rating, pass {format_option_hint('columns', ['user', 'item', 'rating'])}."
        )
    return iter_matrix_batches(location, array, format_name, options, first_id=0)


def _parse_missing_marker(missing: MissingMarker) -> float:
    number = parse_number(str(missing))
    return np.nan if number is None else number


def _to_arrow_array(series: Any) -> pa.Array:
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types
        array = pa.array(series.astype(str).where(series.notna()), from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _to_string_list(column: pa.Array) -> list[str]:
    """Return the values as strings, or the type's name in each row if they cannot be cast."""
    try:
        return list(to_string_array(column).to_pylist())
    except pa.ArrowException:
        return [str(column.type)] * len(column)


def _cast_column(location: str, name: str, column: pa.Array, role: ColumnRole) -> pa.Array:
    """Keep a numeric or temporal column if `role` accepts its type; otherwise cast it to string."""
    dtype = column.type
    is_integer = pa.types.is_integer(dtype)
    is_numeric = is_integer or pa.types.is_floating(dtype) or pa.types.is_boolean(dtype)
    if role in VALUE_ROLES and is_numeric:
        return column.cast(pa.float64(), safe=False)
    if role == "time" and (pa.types.is_timestamp(dtype) or pa.types.is_date(dtype)):
        return column
    if is_integer and role in ID_ROLES:
        return column
    if not (pa.types.is_duration(dtype) or pa.types.is_time(dtype) or pa.types.is_nested(dtype)):
        with suppress(pa.ArrowException):
            return to_string_array(column)
    expected = "dates or Unix times" if role == "time" else "numbers or text"
    raise InputError(f"{location}: the column {name!r} holds {dtype}. Convert it to {expected}.")
