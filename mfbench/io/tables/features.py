"""Reading of user and item feature tables: their header, and the column that holds the ids."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa

from mfbench.data.entity_table import EntityTable
from mfbench.io.archives import translate_archive_errors
from mfbench.io.tables import column_heuristics as heuristics
from mfbench.io.tables.feature_encoding import StringColumn, encode_features
from mfbench.io.tables.options import ReadOptions
from mfbench.io.tables.reader import iter_source_batches
from mfbench.io.tables.value_parsers import to_string_array
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError
from mfbench.utils.spreadsheets import unescape_formulas

# A column that is named like an id is preferred if it has this fraction of the most matches.
_MIN_RELATIVE_MATCH_COUNT = 0.9
_MIN_TITLE_UNIQUENESS = 0.9


def load_entity_features(
    source: Any, default_table: EntityTable | None, ids: list[str], entity_name: str
) -> tuple[EntityTable | None, list[str]]:
    """Return the feature table and notes on its coverage of `ids`.

    The table is read from `source`, or is `default_table` if `source` is None. `entity_name` is
    "user" or "item".
    """
    if isinstance(source, Path) and not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    table = default_table if source is None else read_features(source, ids, entity_name)
    if not table:
        return None, []
    matched_count = int((table.get_indices(ids) >= 0).sum())
    feature_count = len(table.feature_names)
    note = f"{feature_count:,} features of {matched_count:,} of its {len(ids):,} {entity_name}s"
    return table, [note]


def read_features(source: Any, known_ids: list[str], entity_name: str) -> EntityTable:
    """Read and encode a feature table, whose id column is the one that matches `known_ids`."""
    location = str(source) if isinstance(source, Path) else f"the {entity_name} features"
    columns, has_header = _read_columns(source, location)
    id_set = set(known_ids)
    id_index = _find_id_column(columns, id_set, entity_name)
    if id_index is None:
        raise InputError(
            f"{location} has none of the ratings' {entity_name}s in a column of unique ids. "
            f"Its last row starts with {columns[0][-1][:60]!r}; "
            f"the first id of the ratings is {known_ids[0]!r}."
        )
    if has_header or _has_header(columns, id_index, id_set):
        names = _deduplicate_names([column[0] for column in columns])
        columns = [column[1:] for column in columns]
        if id_index:
            log_info(f"{location}: the ids are in the column {names[id_index]!r}")
    else:
        names = _make_column_names(columns, id_index)
        log_info(f"{location}: it has no header, and the ids are in column {id_index + 1}")
    id_column = columns[id_index]
    ids = list(filter(None, id_column))
    for repeated_id, row_count in Counter(ids).most_common(1):
        if row_count > 1:
            raise InputError(
                f"{location} has {row_count} rows for the id {repeated_id[:60]!r}. "
                "Ids must be unique."
            )
    feature_columns = {
        name: [field for field, row_id in zip(column, id_column, strict=True) if row_id]
        for index, (name, column) in enumerate(zip(names, columns, strict=True))
        if index != id_index and name and not (index == 0 and heuristics.is_index_column_name(name))
    }
    return encode_features(ids, feature_columns, location)


def _read_columns(source: Any, location: str) -> tuple[list[StringColumn], bool]:
    """Return the columns, including any header, and whether the format declares a header."""
    if hasattr(source, "iloc") and not any(source.index.names):
        source = source.reset_index(names="", allow_duplicates=True)  # it may hold the ids
    columns: list[StringColumn] = []
    header = None
    with translate_archive_errors(location):
        for load_batch in iter_source_batches(source, ReadOptions(), "features"):
            batch = load_batch()
            header = batch.layout.column_names
            if not columns:
                columns = [[name] for name in header] if header else [[] for _ in batch.columns]
            if len(batch.columns) != len(columns):
                raise InputError(f"{batch.format_location(0)}: all files need the same columns.")
            for column, array in zip(columns, batch.columns, strict=True):
                column.extend(_convert_to_fields(array, is_file=isinstance(source, Path)))
    rows = [row for row in zip(*columns, strict=True) if any(row)]
    if len(rows) <= bool(header):
        raise InputError(f"{location} has no rows. It needs one row for each id.")
    return list(map(list, zip(*rows, strict=True))), bool(header)


def _convert_to_fields(array: pa.Array, is_file: bool) -> StringColumn:
    """Convert a column to text. A list is joined by `|`, and other nested values are dropped."""
    if pa.types.is_nested(array.type):
        return [
            "|".join(map(str, value)) if isinstance(value, list) else ""
            for value in array.to_pylist()
        ]
    fields = to_string_array(array)
    return list((unescape_formulas(fields) if is_file else fields).to_pylist())


def _find_id_column(
    columns: list[StringColumn], known_ids: Collection[str], entity_name: str
) -> int | None:
    """Return the index of the column with the most `known_ids`. Its name breaks a near tie."""
    name_ranks = [_rank_id_name(column[0], entity_name) for column in columns]
    match_counts = {}
    for index, column in enumerate(columns):
        fields = list(filter(None, column))
        distinct_fields = set(fields)
        is_candidate = len(distinct_fields) == len(fields) or name_ranks[index] > 0 or index == 0
        if is_candidate and (count := sum(field in known_ids for field in distinct_fields)):
            match_counts[index] = count
    if any(name_ranks[index] > 0 for index in match_counts):
        # Row numbers and ranks match small integer ids by coincidence.
        match_counts = {
            index: count
            for index, count in match_counts.items()
            if name_ranks[index] > 0 or not heuristics.is_index_sequence(columns[index][1:])
        }
    min_count = _MIN_RELATIVE_MATCH_COUNT * max(match_counts.values(), default=0)
    return max(
        (index for index, count in match_counts.items() if count >= min_count),
        key=lambda index: (name_ranks[index], match_counts[index]),
        default=None,
    )


def _rank_id_name(name: str, entity_name: str) -> int:
    """Return 2 if `name` is that of the entity's id, 1 for any other id, and -1 for an index."""
    if heuristics.is_index_column_name(name):
        return -1
    if heuristics.match_header_roles([name]).get(0) == entity_name:
        return 2
    return int(heuristics.is_id_column_name(name))


def _has_header(columns: list[StringColumn], id_index: int, known_ids: Collection[str]) -> bool:
    """Return whether the first row differs from the data below it."""
    first_id = columns[id_index][0]
    if first_id in known_ids:
        return False
    if not first_id or heuristics.is_id_column_name(first_id):
        return True
    for first_field, *fields in columns:
        is_numeric = any(fields) and not any(map(heuristics.is_text_value, fields))
        if is_numeric and heuristics.is_text_value(first_field):
            return True
    has_repeated_field = any(column[0] and column.count(column[0]) > 1 for column in columns)
    return not (has_repeated_field or re.search(r"\d", first_id))


def _deduplicate_names(names: list[str]) -> list[str]:
    """Append its column number to each name that an earlier column has."""
    return [
        f"{name} (column {index + 1})" if name and name in names[:index] else name
        for index, name in enumerate(names)
    ]


def _make_column_names(columns: list[StringColumn], id_index: int) -> list[str]:
    """Name the columns by number. The first one with distinct words is named "title"."""
    names = [f"column {index + 1}" for index in range(len(columns))]
    for index, column in enumerate(columns):
        texts = {field for field in column if re.search(r"[^\W\d]", field) and "|" not in field}
        if index != id_index and len(texts) >= _MIN_TITLE_UNIQUENESS * len(column):
            names[index] = "title"
            break
    return names
