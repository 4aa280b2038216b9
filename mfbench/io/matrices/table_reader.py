"""Reader of a table as a numeric matrix, with its other columns as labels."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mfbench.data.ratings import Dataset
from mfbench.data.schema import ColumnRole
from mfbench.io.matrices import column_types
from mfbench.io.matrices.column_types import MAX_EXACT_INTEGER, FloatArray
from mfbench.io.matrices.labelled_matrix import (
    MISSING_CODE,
    LabelColumn,
    LabelledMatrix,
    SourceTable,
    check_matrix_memory,
)
from mfbench.io.matrices.options import MatrixOptions
from mfbench.io.tables import column_heuristics as heuristics
from mfbench.io.tables.batches import BatchLoader, ColumnBatch
from mfbench.io.tables.options import ReadOptions
from mfbench.io.tables.reader import iter_data_files, iter_table_batches, read_dataset
from mfbench.io.tables.value_parsers import (
    InvalidValueError,
    parse_numbers,
    to_numpy_mask,
    to_string_array,
)
from mfbench.utils.errors import InputError
from mfbench.utils.spreadsheets import unescape_formulas

# Fewer words among numbers are typing errors, unless they are repeated levels such as "3+".
_MIN_DISTINCT_WORDS = 10
_MAX_ORDINAL_LEVELS = 12
# Converting a Python scalar in each call would dominate the time for a wide table.
_EMPTY_FIELD = pa.scalar("")
_NULL_FIELD = pa.scalar(None, pa.string())


def read_table(path: Path, matrix_options: MatrixOptions) -> LabelledMatrix:
    """Read a wide table as a matrix. A long-format rating table is pivoted to users by items."""
    options = ReadOptions(
        **matrix_options.model_dump(include={"header", "row_names", "sheet", "variable"}),
        missing=next(iter(matrix_options.missing_markers), None),
    )
    batches: list[ColumnBatch] = []
    row_offsets = [0]
    for load_batch in iter_table_batches(iter_data_files(path), options, "matrix"):
        batch = load_batch()
        if not batch.layout.wide_row_role:
            return _pivot_ratings(path, options)
        if batches and batches[0].layout != batch.layout:
            raise InputError(
                f"{batch.format_location(0)}: the columns differ from those of the previous "
                "file. All files must have the same columns."
            )
        batches.append(batch)
        row_offsets.append(row_offsets[-1] + len(batch.columns[0]))
        check_matrix_memory(path, row_offsets[-1], len(batch.columns))
    if not batches:
        raise InputError(f"{path} has no rows. A matrix needs two rows and two columns.")

    def format_location(row_index: int) -> str:
        batch_index = bisect_right(row_offsets, row_index) - 1
        return batches[batch_index].format_location(row_index - row_offsets[batch_index])

    source = _concatenate_batches(batches)
    notes = batches[0].layout.notes
    parser = _TableParser(str(path), matrix_options, format_location)
    if not source.is_text:
        return parser.parse_rows(source, np.arange(row_offsets[-1]), notes)
    # An empty line is a row of empty fields, and a line of separators also has a leading "NA".
    has_field = [pc.binary_length(column).to_numpy() > 0 for column in source.columns]
    starts_with_na = to_numpy_mask(pc.equal(source.columns[0], "NA"))
    row_indices = np.flatnonzero(np.any([has_field[0] & ~starts_with_na, *has_field[1:]], axis=0))
    table = parser.parse_rows(source, row_indices, notes)
    # Without labels, a row is identified by its index. Spreadsheets export empty rows at the end.
    inner_empty_rows = np.flatnonzero(starts_with_na[: row_indices.max(initial=0)])
    all_row_indices = np.union1d(row_indices, inner_empty_rows)
    if table.label_columns or len(all_row_indices) == len(row_indices):
        return table
    return parser.parse_rows(source, all_row_indices, notes)


def _concatenate_batches(batches: list[ColumnBatch]) -> SourceTable:
    columns = []
    for blocks in zip(*(batch.columns for batch in batches), strict=True):
        if len({block.type for block in blocks}) > 1 or pa.types.is_dictionary(blocks[0].type):
            blocks = tuple(map(to_string_array, blocks))
        columns.append(pa.concat_arrays(blocks))
    names = None
    if batches[0].layout.column_names:
        escaped_names = pa.array(batches[0].get_column_names("rating"), pa.string())
        names = unescape_formulas(escaped_names).to_pylist()
    separator = batches[0].separator
    return SourceTable(columns, names, separator or ",", is_text=bool(separator))


@dataclass(frozen=True)
class _TableParser:
    """Separates the numeric columns of a table from its labels."""

    location: str
    options: MatrixOptions
    format_location: Callable[[int], str]
    """Maps a row index of the unfiltered table to its file and line."""

    def parse_rows(
        self, source: SourceTable, row_indices: NDArray[np.intp], notes: tuple[str, ...]
    ) -> LabelledMatrix:
        """Return the matrix of the rows of `source` at `row_indices`."""
        if not len(row_indices):
            raise InputError(
                f"{self.location} has no rows. A matrix needs two rows and two columns."
            )
        arrow_indices = pa.array(row_indices)
        columns = [column.take(arrow_indices) for column in source.columns]
        names = source.names or [""] * len(columns)
        numbers, has_decimal_commas = self._parse_numeric_columns(columns, row_indices)
        for index in self._find_code_columns(columns, numbers):
            del numbers[index]
        labels = {}
        for index, column in enumerate(columns):
            if index not in numbers:
                if _is_string(column):
                    columns[index] = unescape_formulas(column)
                labels[index] = self._make_label_column(index, names[index], columns[index])
        for index in self._find_index_columns(source.names, numbers, list(labels.values())):
            labels[index] = column_types.make_index_column(index, names[index], numbers.pop(index))
        if self.options.row_names:
            labels[0] = replace(labels[0], is_category=False)
        label_columns = tuple(labels[index] for index in sorted(labels))
        self._check_aggregates(names, label_columns, row_indices)
        row_names = None
        if label_columns:
            row_names = _format_fields(columns[label_columns[0].index]).to_pylist()
        return LabelledMatrix(
            _stack_columns(numbers, len(row_indices)),
            "csv",
            row_names,
            [names[index] for index in numbers] if source.names else None,
            notes=notes,
            label_columns=label_columns,
            source_table=replace(source, columns=columns, has_decimal_commas=has_decimal_commas),
        )

    def _parse_numeric_columns(
        self, columns: list[pa.Array], row_indices: NDArray[np.intp]
    ) -> tuple[dict[int, FloatArray], bool]:
        """Return the values of each numeric column by index, and whether decimals use commas."""
        numbers = {}
        irregular_columns = {}
        marker_texts = [str(marker).lower() for marker in self.options.missing_markers]
        markers = pa.array([*column_types.NUMERIC_MISSING_MARKERS, *marker_texts])
        for index, column in enumerate(columns):
            if index == 0 and self.options.row_names:
                continue
            if (values := _cast_to_floats(column)) is not None:
                numbers[index] = values
            elif _is_string(column):
                fields = to_string_array(column)
                fields = pc.if_else(pc.is_in(pc.utf8_lower(fields), markers), "", fields)
                fields = _remove_digit_grouping(fields)
                if _is_numeric_column(fields):
                    irregular_columns[index] = fields
        if not irregular_columns:
            return numbers, False
        # They are parsed together, because one column can show what a comma means in the others.
        fields = pa.concat_arrays(irregular_columns.values())
        try:
            stacked_values = parse_numbers(fields, None, "{}").reshape(-1, len(row_indices))
        except InvalidValueError as error:
            location = self.format_location(int(row_indices[error.row_index % len(row_indices)]))
            raise InputError(f"{location}: {error.message}") from None
        numbers.update(zip(irregular_columns, stacked_values, strict=True))
        has_decimal_commas = bool(pc.any(pc.match_substring(fields, ",")).as_py())
        return dict(sorted(numbers.items())), has_decimal_commas

    def _find_code_columns(
        self, columns: list[pa.Array], numbers: dict[int, FloatArray]
    ) -> list[int]:
        """Return the columns whose digits float64 would lose: large or zero-padded integers."""
        large_indices: list[int] = []
        padded_indices: list[int] = []
        for index, values in numbers.items():
            column = columns[index]
            is_observed = ~np.isnan(values)
            if pa.types.is_floating(column.type) or (np.round(values) != values)[is_observed].any():
                continue
            is_large = (np.abs(values) >= MAX_EXACT_INTEGER).any()
            is_padded = _is_string(column) and (
                to_numpy_mask(pc.starts_with(column, "0"))[is_observed & (values != 0)].any()
            )
            if not (is_large or is_padded):
                continue
            fields = to_string_array(column).filter(is_observed)
            if pc.all(pc.match_substring_regex(fields, r"^-?\d+$")).as_py():
                (large_indices if is_large else padded_indices).append(index)
        # If most columns are padded, the file has fixed-width numbers.
        return large_indices + (padded_indices if 2 * len(padded_indices) <= len(numbers) else [])

    def _find_index_columns(
        self, names: list[str] | None, numbers: dict[int, FloatArray], labels: list[LabelColumn]
    ) -> list[int]:
        if self.options.row_names is False or not numbers:
            return []
        indices = list(numbers)
        values = _stack_columns(numbers, 0)
        numeric_names = [names[index] if names else "" for index in indices]
        index_columns = [
            indices[i] for i in column_types.find_index_columns(numeric_names, values, labels)
        ]
        first_name = names[0] if names else None
        is_first_data = 0 in numbers and 0 not in index_columns
        if is_first_data and column_types.is_row_index(self.location, first_name, values):
            index_columns.append(0)
        return index_columns

    def _make_label_column(self, index: int, name: str, column: pa.Array) -> LabelColumn:
        if pa.types.is_nested(column.type):
            raise InputError(
                f"{self.location}: the column {name!r} holds {column.type}. "
                "Convert it to numbers or text."
            )
        encoded = to_string_array(column).dictionary_encode()
        levels = encoded.dictionary.to_pylist()
        markers = self.options.missing_markers
        is_missing = np.array(
            [
                column_types.is_missing_category(level, levels)
                or level in markers
                or heuristics.parse_number(level) in markers
                for level in levels
            ]
        )
        codes = encoded.indices.to_numpy().astype(np.intp)
        codes[is_missing[codes]] = MISSING_CODE
        return column_types.make_label_column(index, name, codes, levels, _is_string(column))

    def _check_aggregates(
        self, names: list[str], labels: tuple[LabelColumn, ...], row_indices: NDArray[np.intp]
    ) -> None:
        """Reject a row or a last column of totals."""
        # "average" and "mean" are valid variable names.
        if names[-1].lower() in heuristics.AGGREGATE_LABELS[:4]:
            raise InputError(
                f"{self.location}: the column {names[-1]!r} aggregates the other columns. "
                "Remove it."
            )
        for column in labels:
            for code, level in enumerate(column.levels):
                if str(level).lower() not in heuristics.AGGREGATE_LABELS:
                    continue
                first_row, *other_rows = row_indices[column.codes == code].tolist()
                if not other_rows and (first_row == row_indices[-1] or not column.is_category):
                    raise InputError(
                        f"{self.format_location(first_row)}: the row {level!r} aggregates the "
                        "other rows. Remove it."
                    )


def _is_string(column: pa.Array) -> bool:
    return column.type in (pa.string(), pa.large_string())


def _format_fields(column: pa.Array) -> pa.Array:
    return column.fill_null("") if _is_string(column) else to_string_array(column)


def _stack_columns(numbers: dict[int, FloatArray], row_count: int) -> FloatArray:
    return np.column_stack(list(numbers.values())) if numbers else np.empty((row_count, 0))


def _cast_to_floats(column: pa.Array) -> FloatArray | None:
    """Convert a numeric column, or text that has only plain numbers and empty fields."""
    if _is_string(column):
        column = pc.if_else(pc.equal(column, _EMPTY_FIELD), _NULL_FIELD, column)
    elif pa.types.is_temporal(column.type):
        return None
    with suppress(pa.ArrowException):
        column[:64].cast(pa.float64(), safe=False)  # Arrow scans a whole column before it raises
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    return None


def _remove_digit_grouping(fields: pa.Array) -> pa.Array:
    """Remove thousands separators, if a field such as 1,234.5 shows which character they are."""
    for separator, decimal in (",", r"\."), (r"\.", ","), (r"\pZ", "[.,]"):
        grouped = rf"[-+]?\d{{1,3}}({separator}\d{{3}})+"
        fraction = rf"{decimal}\d+"
        evidence = pc.match_substring_regex(fields, rf"^{grouped}({fraction}|,\d{{3}})$")
        if not pc.any(evidence).as_py():
            continue
        number_pattern = rf"^(({grouped}|[-+]?\d+)({fraction})?)?$"
        if pc.all(pc.match_substring_regex(fields, number_pattern)).as_py():
            return pc.replace_substring_regex(fields, separator, "")
    return fields


def _is_numeric_column(fields: pa.Array) -> bool:
    """Return whether any text among the non-empty `fields` is an error and not a label."""
    value_counts = pc.value_counts(fields.filter(pc.not_equal(fields, "")))
    levels = value_counts.field("values")
    counts = value_counts.field("counts").to_numpy()
    number_pattern = heuristics.NUMBER_PATTERN.pattern.replace(r"\N{MINUS SIGN}", "\N{MINUS SIGN}")
    is_text = ~to_numpy_mask(
        pc.match_substring_regex(levels, f"^({number_pattern}|[-+]?inf(inity)?)$", ignore_case=True)
    )
    if 2 * counts[is_text].sum() > counts.sum():
        return False
    texts = levels.filter(is_text).to_pylist()
    word_count = sum(bool(re.search(r"[^\W\d]", text)) for text in texts)
    is_ordinal = (
        bool(texts)
        and len(levels) <= _MAX_ORDINAL_LEVELS
        and counts[is_text].min() > 1
        and all(re.search(r"\d", text) for text in texts)
    )
    return word_count < _MIN_DISTINCT_WORDS and not is_ordinal


def _pivot_ratings(path: Path, options: ReadOptions) -> LabelledMatrix:
    dataset = read_dataset(path, options)
    ratings = dataset.ratings
    check_matrix_memory(path, ratings.n_users, ratings.n_items)
    matrix = np.full((ratings.n_users, ratings.n_items), np.nan)
    matrix[ratings.users, ratings.items] = ratings.values
    _restore_precision(
        matrix, dataset, iter_table_batches(iter_data_files(path), options, "ratings")
    )
    user_ids = dataset.user_ids
    pivot_note = (
        "its rows are ratings, so the matrix has a row for each user and a column for each item"
    )
    return LabelledMatrix(
        matrix,
        "csv",
        user_ids,
        dataset.item_ids,
        notes=(pivot_note, *dataset.notes),
        label_columns=(LabelColumn(0, "user", np.arange(len(user_ids)), user_ids, False),),
        source_table=SourceTable(
            [pa.array(user_ids), *(pa.array(column, from_pandas=True) for column in matrix.T)],
            ["user", *dataset.item_ids],
        ),
    )


def _restore_precision(
    matrix: FloatArray, dataset: Dataset, loaders: Iterable[BatchLoader]
) -> None:
    """Replace each float32 rating in `matrix` by the number in the file that was rounded to it."""
    id_lists: dict[ColumnRole, list[str]] = {"user": dataset.user_ids, "item": dataset.item_ids}
    for load_batch in loaders:
        batch = load_batch()
        rows, columns = (
            pc.index_in(
                unescape_formulas(to_string_array(batch.get_columns(role)[0])), pa.array(ids)
            )
            .fill_null(-1)
            .to_numpy()
            for role, ids in id_lists.items()
        )
        for fields in batch.get_columns("rating"):
            values = parse_numbers(fields, dataset.schema.missing if dataset.schema else None, "{}")
            is_match = (np.minimum(rows, columns) >= 0) & (
                values.astype(np.float32) == matrix[rows, columns]
            )
            matrix[rows[is_match], columns[is_match]] = values[is_match]
