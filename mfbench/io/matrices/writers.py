"""Writers of a matrix with the row and column names of its source table."""

import csv
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfbench.io.matrices.labelled_matrix import (
    MISSING_CODE,
    LabelColumn,
    LabelledMatrix,
    SourceTable,
    TableValues,
)
from mfbench.io.tables.value_parsers import to_string_array
from mfbench.utils.errors import InputError
from mfbench.utils.files import atomic_write, check_writable
from mfbench.utils.spreadsheets import escape_formula

_ROWS_PER_BLOCK = 4096
_TEXT_EXTENSIONS = (".csv", ".tsv", ".txt", ".dat")
MATRIX_EXTENSIONS = (*_TEXT_EXTENSIONS, ".parquet", ".npy", ".npz", ".mat", ".mtx")


def check_matrix_path(
    path: Path, force: bool, extensions: tuple[str, ...] = MATRIX_EXTENSIONS
) -> None:
    """Raise `InputError` unless `path` is writable, has one of `extensions`, and is new.

    With `force`, an existing file is accepted.
    """
    if path.suffix.lower() not in extensions:
        raise InputError(
            f"{path}: the file extension selects the format. Use one of {', '.join(extensions)}."
        )
    if path.is_dir() or (path.exists() and not force):
        raise InputError(f"{path} exists. Choose another name, or pass --force to replace a file.")
    check_writable(path.parent, "Choose another directory for the output.")


def write_matrix(path: Path, table: LabelledMatrix, contents: TableValues) -> None:
    """Write `contents` with the labels of `table`, in the format of the extension of `path`."""
    from scipy import io

    values = contents.numbers
    extension = path.suffix.lower()
    with atomic_write(path) as temporary_path:
        if extension in _TEXT_EXTENSIONS:
            separator = _get_output_separator(table, extension)
            write_table(temporary_path, table, contents, separator, _format_compact_number)
            return
        writer_by_extension: dict[str, Callable[[Any], object]] = {
            ".parquet": lambda file: _write_parquet(file, table, contents),
            ".npy": lambda file: np.save(file, values),
            ".npz": lambda file: np.savez(file, matrix=values),
            ".mat": lambda file: io.savemat(file, {"matrix": values}),
            ".mtx": lambda file: io.mmwrite(file, values, symmetry="general"),
        }
        with temporary_path.open("wb") as file:
            writer_by_extension[extension](file)


def _get_output_separator(table: LabelledMatrix, extension: str) -> str:
    """Return the separator of the source table, unless it conflicts with `extension`."""
    if extension == ".tsv":
        return "\t"
    separator = _get_source_table(table).separator
    return "," if extension == ".csv" and separator in ("\t", " ") else separator


def _format_compact_number(value: float) -> str:
    return repr(value).removesuffix(".0")


def write_csv(path: Path, rows: Iterable[Iterable[Any]], separator: str = ",") -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator, lineterminator="\n").writerows(rows)


def write_table(
    path: Path,
    table: LabelledMatrix,
    contents: TableValues,
    separator: str | None = None,
    format_number: Callable[[float], str] = repr,
) -> None:
    """Write `contents` as delimited text, with the labels and the separators of `table`.

    In an imputation, an observed number is written as the text that was read.
    """
    source = _get_source_table(table)
    separator = separator or source.separator
    decimal_separator = "," if source.has_decimal_commas else "."
    missing_marker = "NaN" if separator == " " else ""
    keeps_fields = source.is_text and contents.imputed_categories is not None
    label_fields = {
        column.index: get_label_fields(table, column, contents) for column in table.label_columns
    }

    def format_field(value: float) -> str:
        if math.isnan(value):
            return missing_marker
        return format_number(value).replace(".", decimal_separator)

    def iter_rows() -> Iterator[Iterable[str]]:
        if source.names:
            yield map(escape_formula, source.names)
        for start in range(0, len(contents.numbers), _ROWS_PER_BLOCK):
            block = slice(start, start + _ROWS_PER_BLOCK)
            columns = {
                index: list(map(escape_formula, fields[block].to_pylist()))
                for index, fields in label_fields.items()
            }
            for i, index in enumerate(table.numeric_indices):
                numbers = contents.numbers[block, i].tolist()
                if not keeps_fields:
                    columns[index] = list(map(format_field, numbers))
                    continue
                columns[index] = source.columns[index][block].to_pylist()
                for row_index in np.flatnonzero(np.isnan(table.values[block, i])).tolist():
                    columns[index][row_index] = format_field(numbers[row_index])
            yield from zip(*(columns[index] for index in sorted(columns)), strict=True)

    write_csv(path, iter_rows(), separator.replace("::", ","))


def get_label_fields(table: LabelledMatrix, column: LabelColumn, contents: TableValues) -> pa.Array:
    """Return a label column of a file as text, with its imputed categories."""
    fields = _get_source_table(table).columns[column.index]
    if fields.type in (pa.string(), pa.large_string()):
        fields = fields.cast(pa.string()).fill_null("")
    else:
        fields = to_string_array(fields)
    if levels := (contents.imputed_categories or {}).get(column.index):
        return pc.replace_with_mask(fields, column.codes == MISSING_CODE, pa.array(levels))
    return fields


def _get_source_table(table: LabelledMatrix) -> SourceTable:
    """Return the file's table. For an in-memory matrix, build one with only the label columns."""
    if table.source_table:
        return table.source_table
    names = list(table.column_names or [])
    columns = [pa.nulls(0)] * table.values.shape[1]
    for column in table.label_columns:
        levels = pa.array(list(map(str, column.levels)), pa.string())
        names.insert(column.index, column.name)
        columns.insert(column.index, levels.take(pa.array(column.codes, mask=column.codes < 0)))
    return SourceTable(columns, names or None)


def _write_parquet(file: Any, table: LabelledMatrix, contents: TableValues) -> None:
    """Write a Parquet file. In an imputation, a typed column without missing entries is copied."""
    from pyarrow import parquet

    source = _get_source_table(table)
    columns = list(source.columns)
    for column in table.label_columns:
        if column.is_category:
            columns[column.index] = get_label_fields(table, column, contents)
    keeps_types = (
        table.source_table and not source.is_text and contents.imputed_categories is not None
    )
    for i, index in enumerate(table.numeric_indices):
        numbers = contents.numbers[:, i]
        if keeps_types and not np.isnan(table.values[:, i]).any():
            continue
        is_boolean = pa.types.is_boolean(columns[index].type) and not np.isnan(numbers).any()
        columns[index] = numbers > 0.5 if keeps_types and is_boolean else numbers
    names = source.names or list(map(str, range(len(columns))))
    parquet.write_table(pa.table(columns, names), file)
