"""Parsing of rating batches into numeric columns, in file order and including duplicate pairs."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mfbench.data.ratings import Mask, reindex_in_place
from mfbench.data.schema import ColumnRole, Schema
from mfbench.io.arrow_arrays import to_arrow, to_arrow_strings, to_numpy
from mfbench.io.tables.batches import BatchLoader, ColumnBatch, ReaderPool
from mfbench.io.tables.chunks import TextChunk
from mfbench.io.tables.layout import RowStructure, TableLayout
from mfbench.io.tables.options import DEFAULT_COLUMN_ORDER, ID_ROLES, VALUE_ROLES, ReadOptions
from mfbench.io.tables.value_parsers import (
    INTEGER_ID_LIMIT,
    MISSING_TIMESTAMP,
    EncodedIds,
    TimeParser,
    parse_ids,
    parse_ratings,
    raise_on_invalid,
    to_numpy_mask,
    to_string_array,
)
from mfbench.utils.console import make_progress_bar
from mfbench.utils.errors import InputError, check_memory
from mfbench.utils.spreadsheets import unescape_formulas

MAX_ROW_COUNT = 2 * 10**9  # row indices are int32

_JIT_MIN_CHUNKS = 16  # parsing fewer chunks takes less time than importing numba
_SORT_BYTES_PER_ROW = 12
_MEMORY_CHECK_INTERVAL = 1 << 24  # rows
# Unlike a missing number, these are case-sensitive, because "Nan" may be someone's name.
_MISSING_ID_MARKERS = ("NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "None", "\\N")


@dataclass
class RatingRows:
    """Parsed rows. `users` and `items` index the sorted `user_ids` and `item_ids`."""

    users: NDArray[np.int32]
    items: NDArray[np.int32]
    values: NDArray[np.float32] | None
    """The ratings or counts. None if the source has neither, as in a probe file."""
    times: NDArray[np.int64] | None
    type_codes: NDArray[np.int32] | None
    """Each row's index into `type_names`, or None if the source has no event types."""
    type_names: pa.Array
    schema: Schema
    user_ids: pa.Array
    item_ids: pa.Array
    notes: list[str]
    format_description: str
    """How the source was read. For display only."""
    row_structure: RowStructure
    is_symmetric: bool


class _ParsedBatch(NamedTuple):
    users: EncodedIds
    items: EncodedIds
    values: NDArray[np.float32] | None
    times: NDArray[np.int64] | None
    event_types: EncodedIds | None = None
    skipped_row_counts: Counter[ColumnRole] | None = None
    """The number of rows that were skipped for lack of each role."""
    layout: TableLayout | None = None
    format_description: str = ""
    notes: tuple[str, ...] = ()
    is_text: bool = True
    format_location: Callable[[int], str] | None = None
    """Maps a row index to its location. It is slow, so it is called only for error messages."""
    row_structure: RowStructure = RowStructure.TABULAR
    is_symmetric: bool = False


def read_rows(
    loaders: Iterable[BatchLoader], options: ReadOptions, reader_pool: ReaderPool
) -> RatingRows:
    """Parse and concatenate all batches. The first batch determines the reported format."""
    user_encoder = _IdEncoder()
    item_encoder = _IdEncoder()
    type_encoder = _IdEncoder()
    layout = TableLayout(ID_ROLES)
    values = _GrowableArray("f4")
    times = _GrowableArray("i8")
    row_count = 0
    skipped_row_counts: Counter[ColumnRole] = Counter()
    format_description = ""
    row_structure = RowStructure.TABULAR
    unique_notes: dict[str, None] = {}
    is_text = False
    is_symmetric = False
    time_parser = TimeParser.from_options(options)
    parse_batch = partial(_parse_batch, options, time_parser)
    with make_progress_bar("reading", unit=" rows", unit_scale=True, delay=1) as progress_bar:
        for batch in reader_pool.map_ordered(parse_batch, loaders):
            batch_size = len(batch.users.codes)
            if row_count and batch_size and (batch.values is None) == bool(values.size):
                location = batch.format_location(0) if batch.format_location else "The data"
                raise InputError(
                    f"{location}: only some of the files have ratings. "
                    "All files must have the same columns."
                )
            user_encoder.extend(batch.users)
            item_encoder.extend(batch.items)
            if batch.event_types is not None:
                type_encoder.extend(batch.event_types)
            if batch.values is not None:
                values.extend(batch.values)
            if batch.times is not None:
                if row_count > times.size:
                    times.extend(np.full(row_count - times.size, MISSING_TIMESTAMP))
                times.extend(batch.times)
            row_count += batch_size
            skipped_row_counts.update(batch.skipped_row_counts)
            if not format_description:
                format_description = batch.format_description
                row_structure = batch.row_structure
                layout = batch.layout or layout
            is_text = batch.is_text
            is_symmetric |= batch.is_symmetric
            unique_notes |= dict.fromkeys(batch.notes)
            progress_bar.update(row_count - progress_bar.n)
            _check_row_count(row_count, row_count - batch_size)
    if times.size:
        times.extend(np.full(row_count - times.size, MISSING_TIMESTAMP))
    users, user_ids = user_encoder.factorize_ids(reader_pool, is_text)
    items, item_ids = item_encoder.factorize_ids(reader_pool, is_text)
    type_codes = None
    type_names = user_ids[:0]
    if type_encoder.size == row_count:
        type_codes, type_names = type_encoder.factorize_ids(reader_pool, is_text)
    time_format = time_parser.date_format if "%" in (time_parser.date_format or "") else None
    if not layout.column_types:  # a matrix, or blocks or lists, which have no such columns
        layout = TableLayout(tuple(role for role in DEFAULT_COLUMN_ORDER if role in layout.roles))
    schema = replace(layout.to_schema(), missing=options.missing, time_format=time_format)
    notes = list(unique_notes)
    for role, skipped_count in (+skipped_row_counts).items():
        notes.append(
            f"skipped rows without {'an' if role == 'item' else 'a'} {role}: {skipped_count:,}"
        )
    return RatingRows(
        users,
        items,
        values.to_array() if values.size == row_count else None,
        times.to_array() if times.size else None,
        type_codes,
        type_names,
        schema,
        user_ids,
        item_ids,
        notes,
        format_description,
        row_structure,
        is_symmetric,
    )


def _check_row_count(row_count: int, previous_row_count: int) -> None:
    if row_count // _MEMORY_CHECK_INTERVAL != previous_row_count // _MEMORY_CHECK_INTERVAL:
        check_memory(f"Sorting {row_count:,} rows", row_count * _SORT_BYTES_PER_ROW)
    if row_count > MAX_ROW_COUNT:
        raise InputError(f"The data has over {MAX_ROW_COUNT:,} rows. Use a subset of it.")


def get_data_row_mask(batch: ColumnBatch, required_roles: Iterable[ColumnRole]) -> Mask:
    """Return a mask that excludes empty lines and `MovieID:` lines.

    Raise `InvalidValueError` if any other row lacks one of `required_roles`.
    """
    roles: list[ColumnRole] = [role for role in batch.layout.roles if role != "skip"]
    columns = {role: column for role in roles for column in batch.get_columns(role)}
    nonempty_masks: dict[ColumnRole, Mask] = {
        role: _get_nonempty_mask(column) for role, column in columns.items()
    }
    if batch.row_structure is RowStructure.MOVIE_BLOCKS:
        del nonempty_masks["item"]  # the implied item is also set on empty lines
    row_mask = np.logical_or.reduce(list(nonempty_masks.values()))
    if batch.row_structure is RowStructure.MOVIE_BLOCKS:
        row_mask = row_mask & to_numpy_mask(columns["item"].is_valid())
    for role in required_roles:
        if role in nonempty_masks:
            message = f"the {role} is missing. Add it, or remove the line."
            raise_on_invalid(row_mask & ~nonempty_masks[role], columns[role], message)
    return np.asarray(row_mask)


def sort_unique_ids(ids: pa.Array) -> pa.Array:
    """Return the unique ids sorted by length and then as text: numeric order for integer ids."""
    ids = ids.unique()
    ids = ids.take(pc.array_sort_indices(ids))
    return ids.take(pc.array_sort_indices(pc.utf8_length(ids)))  # the sort is stable


def _get_nonempty_mask(column: pa.Array) -> Mask:
    if pa.types.is_string(column.type):
        return np.asarray(to_numpy(pc.binary_length(column)) > 0)
    return to_numpy_mask(column.is_valid())


def _get_missing_id_mask(batch: ColumnBatch, role: ColumnRole, options: ReadOptions) -> Mask:
    """Return whether each id is empty or a marker. `missing` applies if there are no values."""
    (column,) = batch.get_columns(role)
    markers = ["", *_MISSING_ID_MARKERS]
    if options.missing is not None and not set(VALUE_ROLES) & set(batch.layout.roles):
        markers.append(str(options.missing).removesuffix(".0"))
        column = to_string_array(column)
    elif not pa.types.is_string(column.type) or pc.all(pc.ascii_is_decimal(column)).as_py():
        return to_numpy_mask(column.is_null())  # faster than hashing every id
    return to_numpy_mask(pc.is_in(column, to_arrow_strings(markers)))


def _parse_batch(
    options: ReadOptions, time_parser: TimeParser, loader: BatchLoader
) -> _ParsedBatch:
    if isinstance(loader, TextChunk) and loader.index >= _JIT_MIN_CHUNKS:
        from mfbench.io.tables.fast_path import scan_chunk  # imports numba

        if scanned := scan_chunk(loader, options, time_parser):
            return _ParsedBatch(
                EncodedIds(scanned.users, None),
                EncodedIds(scanned.items, None),
                scanned.values,
                scanned.times if "time" in loader.dialect.layout.roles else None,
            )
    batch = loader()
    long_batch = batch.to_long_format()
    is_event_log = "rating" not in long_batch.layout.roles
    optional_roles: tuple[ColumnRole, ...] = ID_ROLES if is_event_log else ID_ROLES[:1]
    if batch.layout.wide_row_role:
        optional_roles = ()
    values = None
    times = None
    skipped_row_counts: Counter[ColumnRole] = Counter()

    def skip_rows(role: ColumnRole, is_missing: Mask) -> None:
        skipped_row_counts[role] += int(np.count_nonzero(row_mask & is_missing))
        row_mask[is_missing] = False

    with long_batch.translate_value_errors():
        row_mask = get_data_row_mask(long_batch, set(ID_ROLES) - set(optional_roles))
        for role in optional_roles:
            skip_rows(role, _get_missing_id_mask(long_batch, role, options))
        for role in VALUE_ROLES:
            for column in long_batch.get_columns(role):
                values = parse_ratings(column, options, role)
        if values is not None and is_event_log:
            values[np.isnan(values)] = 1
        elif values is not None:
            skip_rows("rating", np.isnan(values))
        for column in long_batch.get_columns("time"):
            times = time_parser(column)
    columns = [column for role in (*ID_ROLES, "event") for column in long_batch.get_columns(role)]
    if not row_mask.all():
        columns = [column.filter(to_arrow(row_mask)) for column in columns]
        values = None if values is None else values[row_mask]
        times = None if times is None else times[row_mask]
    users, items, *event_types = map(parse_ids, columns)
    return _ParsedBatch(
        users,
        items,
        values,
        times,
        event_types[0] if event_types else None,
        None if batch.layout.wide_row_role else skipped_row_counts,
        long_batch.layout,
        format_description=batch.format_description,
        notes=batch.layout.notes + batch.notes,
        is_text=bool(batch.separator),
        format_location=long_batch.format_location,
        row_structure=batch.row_structure,
        is_symmetric=batch.is_symmetric,
    )


class _GrowableArray:
    """Append-only array with a growth factor of 4. Unwritten capacity uses no physical memory."""

    def __init__(self, dtype: str) -> None:
        self._buffer = np.empty(0, dtype)
        self.size = 0

    def extend(self, values: NDArray[Any]) -> None:
        new_size = self.size + len(values)
        if new_size > len(self._buffer):
            old_values = self.to_array()
            self._buffer = np.empty(4 * new_size, self._buffer.dtype)
            self._buffer[: self.size] = old_values
        self._buffer[self.size : new_size] = values
        self.size = new_size

    def to_array(self) -> NDArray[Any]:
        return self._buffer[: self.size]


class _IdEncoder:
    """Accumulates the ids of all batches as provisional int32 codes.

    An integer id is its own code. A string id is coded as `INTEGER_ID_LIMIT` plus its index in the
    concatenated dictionaries of the batches.
    """

    def __init__(self) -> None:
        self._codes = _GrowableArray("i4")
        self._dictionaries: list[pa.Array] = []
        self._next_code = INTEGER_ID_LIMIT

    @property
    def size(self) -> int:
        return self._codes.size

    def extend(self, ids: EncodedIds) -> None:
        if ids.dictionary is None:
            self._codes.extend(ids.codes)
            return
        self._codes.extend(ids.codes + np.int32(self._next_code))
        self._dictionaries.append(ids.dictionary.cast(pa.large_string()))
        self._next_code += len(ids.dictionary)

    def factorize_ids(
        self, reader_pool: ReaderPool, is_text: bool
    ) -> tuple[NDArray[np.int32], pa.Array]:
        """Return each row's index into the sorted unique ids, and those ids.

        If `is_text`, spreadsheet formula escapes are removed from the ids.
        """
        codes = self._codes.to_array()
        is_used = np.zeros(self._next_code, np.bool_)
        reader_pool.map_chunks(len(codes), lambda chunk: is_used.put(codes[chunk], True))
        used_codes = np.flatnonzero(is_used)
        split_index = used_codes.searchsorted(INTEGER_ID_LIMIT)
        integer_codes, string_codes = np.split(used_codes, [split_index])
        ids = to_arrow(integer_codes).cast(pa.large_string())
        index_by_code = np.zeros(self._next_code, np.int32)
        if len(string_codes):
            string_ids = pa.concat_arrays(self._dictionaries).take(
                to_arrow(string_codes - INTEGER_ID_LIMIT)
            )
            if is_text:
                string_ids = unescape_formulas(string_ids)
            encoded = pa.concat_arrays([ids, string_ids]).dictionary_encode()
            ids = sort_unique_ids(encoded.dictionary)
            sorted_indices = pc.index_in(encoded.dictionary, ids)
            index_by_code[used_codes] = to_numpy(sorted_indices.take(encoded.indices))
        else:
            index_by_code[used_codes] = np.arange(len(used_codes))
        reader_pool.map_chunks(
            len(codes), lambda chunk: reindex_in_place(codes[chunk], index_by_code)
        )
        return codes, ids
