"""Conversion of parsed rows to a dataset with sorted, unique user-item pairs.

The order depends only on the ids, so shuffling the lines of a file changes no split or result.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mfbench.data.events import EventLog
from mfbench.data.ratings import (
    HISTORY_SUBSET,
    USER_TEST_SET_NAME,
    Dataset,
    Ratings,
    deduplicate_sorted,
)
from mfbench.io.tables.batches import ReaderPool
from mfbench.io.tables.id_formats import IdFormatValidator
from mfbench.io.tables.rows import RatingRows, sort_unique_ids
from mfbench.io.tables.typed_tables import SYMMETRIC_NOTE
from mfbench.io.tables.value_parsers import MISSING_TIMESTAMP
from mfbench.utils.errors import InputError

_JIT_MIN_ROWS = 1 << 20


class NamedRows(NamedTuple):
    """The rows of one source, and the name that identifies it in error messages."""

    name: str
    rows: RatingRows


def build_dataset(
    rows: RatingRows, test_sets: dict[str, RatingRows], reader_pool: ReaderPool
) -> Dataset:
    """Build a dataset from `rows`, which is modified column by column to limit peak memory."""
    rating_events = _sort_and_deduplicate(rows, reader_pool)
    _drop_incomplete_times(rows)
    events = None if rows.schema.value_kind == "rating" else _aggregate_events(rows)
    user_ids = rows.user_ids.to_pylist()
    item_ids = rows.item_ids.to_pylist()
    values = np.ones(len(rows.users), np.float32) if rows.values is None else rows.values
    ratings = Ratings(
        rows.users, rows.items, rows.times, values, len(user_ids), len(item_ids), rows.is_symmetric
    )
    value_kind = rows.schema.value_kind
    if events and len(events) > len(ratings):
        value_kind = "count"
    return Dataset(
        ratings,
        user_ids,
        item_ids,
        {name: _find_pair_indices(pairs, rows) for name, pairs in test_sets.items()},
        rows.format_description,
        rows.notes,
        value_kind=value_kind,
        events=events,
        rating_events=rating_events,
        schema=rows.schema,
    )


def build_train_test_dataset(
    train: NamedRows, test: NamedRows, subsets: dict[int, NamedRows], reader_pool: ReaderPool
) -> Dataset:
    """Merge `train` and `test` into one dataset with a predefined test set.

    `subsets` holds further rows to merge, by their code in `Ratings.subset_codes`.
    """
    for code, subset in subsets.items():
        role = "history" if code == HISTORY_SUBSET else "validation"
        if code == HISTORY_SUBSET:
            _check_users_are_held_out(train, subset)
        train = _merge_disjoint_rows(train, subset, role, reader_pool)
    # A probe file lists pairs whose ratings are in the training file.
    is_probe = train.rows.values is not None and test.rows.values is None
    rows = train.rows if is_probe else _merge_disjoint_rows(train, test, "test", reader_pool).rows
    dataset = build_dataset(rows, {USER_TEST_SET_NAME: test.rows}, reader_pool)
    if not is_probe:
        test_indices = deduplicate_sorted(dataset.test_sets[USER_TEST_SET_NAME])
        dataset = replace(dataset, test_sets={USER_TEST_SET_NAME: test_indices})
    if not subsets:
        return dataset
    subset_codes = np.zeros(len(dataset.ratings), np.int8)
    for code, subset in subsets.items():
        subset_codes[_find_pair_indices(subset.rows, rows)] = code
    return replace(dataset, ratings=replace(dataset.ratings, subset_codes=subset_codes))


def _check_users_are_held_out(train: NamedRows, history: NamedRows) -> None:
    shared_count = int((_get_id_indices(history.rows.user_ids, train.rows.user_ids) >= 0).sum())
    if shared_count:
        raise InputError(
            f"{shared_count:,} users of {history.name} are also in {train.name}. "
            "A history file is for held-out users, so move their rows to one file."
        )


def _merge_disjoint_rows(
    train: NamedRows, other: NamedRows, role: str, reader_pool: ReaderPool
) -> NamedRows:
    """Append the rows of the file with this `role` to `train`, with which it shares no pair."""
    if (train.rows.values is None) != (other.rows.values is None):
        rated, unrated = (other, train) if train.rows.values is None else (train, other)
        raise InputError(
            f"{rated.name} has ratings, and {unrated.name} has none. "
            "Both files must have the same columns."
        )
    _check_id_formats(train.rows.user_ids, other.rows.user_ids, train.name, other.name)
    _check_id_formats(train.rows.item_ids, other.rows.item_ids, train.name, other.name)
    _sort_and_deduplicate(train.rows, reader_pool)
    _sort_and_deduplicate(other.rows, reader_pool)
    overlap_count = int((_find_pair_indices(other.rows, train.rows) >= 0).sum())
    if overlap_count:
        raise InputError(
            f"{train.name} and {other.name} share {overlap_count:,} of the {role} file's "
            f"{len(other.rows.users):,} user-item pairs. Remove them from one file."
        )
    merged_rows = _concatenate_rows(train.rows, other.rows, role)
    return NamedRows(f"{train.name} with {other.name}", merged_rows)


def _check_id_formats(
    train_ids: pa.Array, test_ids: pa.Array, train_name: str, test_name: str
) -> None:
    train_id_set = set(train_ids.to_pylist())
    test_id_set = set(test_ids.to_pylist())
    validator = IdFormatValidator(sorted(train_id_set - test_id_set), train_name)
    validator.check_format_conflicts(sorted(test_id_set - train_id_set), test_name)


def _sort_and_deduplicate(rows: RatingRows, reader_pool: ReaderPool) -> EventLog | None:
    """Sort `rows` in place by user and item, and drop the duplicate pairs of ratings.

    The duplicate with the latest timestamp is kept; ties are resolved in favour of the last line.
    If any is dropped and every row has a timestamp, return all the ratings as events.
    """
    are_users_sorted = (rows.users[1:] >= rows.users[:-1]).all()
    is_item_in_order = rows.items[1:] >= rows.items[:-1]
    if are_users_sorted:
        is_item_in_order |= rows.users[1:] != rows.users[:-1]
    are_items_sorted = is_item_in_order.all()
    if not are_items_sorted:
        _sort_by_column(rows, "items", len(rows.item_ids), reader_pool)
    if not (are_users_sorted and are_items_sorted):
        _sort_by_column(rows, "users", len(rows.user_ids), reader_pool)
    duplicates = _find_duplicates(rows)
    if not len(duplicates) or rows.schema.value_kind != "rating":
        return None
    tied_indices = np.union1d(duplicates, duplicates + 1)
    time_keys: list[NDArray[Any]] = [] if rows.times is None else [rows.times[tied_indices]]
    order = np.lexsort([*time_keys, rows.items[tied_indices], rows.users[tied_indices]])
    events = None
    if rows.times is not None and rows.values is not None and MISSING_TIMESTAMP not in rows.times:
        pair_indices = np.cumsum(_mark_first_rows(rows, duplicates), dtype=np.int32) - 1
        times = rows.times.copy()
        values = rows.values.copy()
        for column in times, values:
            column[tied_indices] = column[tied_indices[order]]
        events = EventLog(pair_indices, times, values, are_ratings=True)
    dropped_indices = tied_indices[order][np.isin(tied_indices, duplicates)]
    for name, column in _iter_columns(rows):
        setattr(rows, name, np.delete(column, dropped_indices))
    rows.notes.append(f"repeated pairs, of which the latest is kept: {len(duplicates):,}")
    return events


def _find_duplicates(rows: RatingRows) -> NDArray[np.intp]:
    """Return the indices of the sorted `rows` whose pair is repeated in the next row."""
    duplicates = np.flatnonzero(rows.items[:-1] == rows.items[1:])
    return np.asarray(duplicates[rows.users[duplicates] == rows.users[duplicates + 1]])


def _mark_first_rows(rows: RatingRows, duplicates: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return a mask of each pair's first row, given the result of `_find_duplicates`."""
    is_first = np.ones(len(rows.users), np.bool_)
    is_first[duplicates + 1] = False
    return is_first


def _aggregate_events(rows: RatingRows) -> EventLog | None:
    """Reduce the sorted `rows` in place to each pair's summed count and first time.

    Return the individual events, or None if they hold no more than the reduced rows.
    """
    duplicates = _find_duplicates(rows)
    if not len(duplicates) and rows.type_codes is None:
        return None
    is_first = _mark_first_rows(rows, duplicates)
    pair_indices = np.cumsum(is_first, dtype=np.int32) - 1
    counts = np.ones(len(is_first), np.float32) if rows.values is None else rows.values
    # Every column is a sort key, so that the order of the file's lines has no effect.
    tied_indices = np.union1d(duplicates, duplicates + 1)
    columns: list[NDArray[Any]] = [counts]
    columns += [column for column in (rows.type_codes, rows.times) if column is not None]
    order = np.lexsort([*(column[tied_indices] for column in columns), pair_indices[tied_indices]])
    for column in columns:
        column[tied_indices] = column[tied_indices[order]]
    events = EventLog(
        pair_indices, rows.times, counts, rows.type_codes, rows.type_names.to_pylist()
    )
    for name, column in _iter_columns(rows):
        setattr(rows, name, column[is_first])
    rows.values = np.bincount(pair_indices, counts).astype(np.float32)
    if len(duplicates):
        rows.notes.append(f"repeated pairs, which add to the pair's count: {len(duplicates):,}")
    return events


def _iter_columns(rows: RatingRows) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield (name, column) lazily, so that each column can be freed before the next is copied."""
    for name in "users", "items", "values", "times", "type_codes":
        column = getattr(rows, name)
        if column is not None:
            yield name, column


def _sort_by_column(
    rows: RatingRows, key_name: str, key_count: int, reader_pool: ReaderPool
) -> None:
    """Stable-sort `rows` in place by the column `key_name`, with values in [0, `key_count`)."""
    # The key column is overwritten with each row's sorted position, and rebuilt at the end.
    positions = getattr(rows, key_name)
    if len(positions) < _JIT_MIN_ROWS:
        counts = np.bincount(positions, minlength=key_count)
        positions[positions.argsort(kind="stable")] = np.arange(len(positions))
    else:
        from mfbench.io.tables.parse_kernels import compute_sort_positions

        counts = np.zeros(key_count, np.int64)
        compute_sort_positions(positions, counts)
    for name, column in _iter_columns(rows):
        if name != key_name:
            setattr(rows, name, _scatter_column(column, positions, reader_pool))
    setattr(rows, key_name, np.arange(key_count, dtype=np.int32).repeat(counts))


def _scatter_column(
    column: NDArray[Any], positions: NDArray[np.int32], reader_pool: ReaderPool
) -> NDArray[Any]:
    """Return an array with `column[i]` at index `positions[i]`."""
    output = np.empty_like(column)

    def scatter_chunk(chunk: slice) -> None:
        output[positions[chunk].astype(np.intp)] = column[chunk]

    reader_pool.map_chunks(len(column), scatter_chunk)
    return output


def _get_id_indices(ids: pa.Array, reference_ids: pa.Array) -> NDArray[np.int32]:
    """Return the index of each id in `reference_ids`, or -1 if it is absent."""
    return np.asarray(pc.index_in(ids, reference_ids).fill_null(-1))


def _find_pair_indices(pairs: RatingRows, rows: RatingRows) -> NDArray[np.int64]:
    """Return the index of each pair in the sorted `rows`, or -1, by vectorised binary search."""
    users = _get_id_indices(pairs.user_ids, rows.user_ids)[pairs.users]
    items = _get_id_indices(pairs.item_ids, rows.item_ids)[pairs.items]
    # Offset by one, so that an absent user (-1) maps to an empty range.
    indptr = rows.users.searchsorted(np.arange(-1, len(rows.user_ids) + 1, dtype=np.int32))
    stops = indptr[users + 2]
    low = indptr[users + 1]
    high = stops
    while (is_active := low < high).any():
        middle = (low + high) // 2
        is_above = is_active & (rows.items.take(middle, mode="clip") < items)
        low = np.where(is_above, middle + 1, low)
        high = np.where(is_above, high, middle)
    return np.where((low < stops) & (rows.items.take(low, mode="clip") == items), low, -1)


def _merge_id_columns(
    *encoded_columns: tuple[NDArray[np.int32], pa.Array],
) -> tuple[NDArray[np.int32], pa.Array]:
    """Concatenate (codes, ids) columns, re-encoded against the sorted union of their ids."""
    merged_ids = sort_unique_ids(pa.concat_arrays([ids for _, ids in encoded_columns]))
    merged_codes = [_get_id_indices(ids, merged_ids)[codes] for codes, ids in encoded_columns]
    return np.concatenate(merged_codes), merged_ids


def _concatenate_rows(train: RatingRows, test: RatingRows, test_role: str) -> RatingRows:
    users, user_ids = _merge_id_columns((train.users, train.user_ids), (test.users, test.user_ids))
    items, item_ids = _merge_id_columns((train.items, train.item_ids), (test.items, test.item_ids))
    time_columns = [
        np.full(len(rows.users), MISSING_TIMESTAMP) if rows.times is None else rows.times
        for rows in (train, test)
    ]
    values = None if train.values is None else np.concatenate([train.values, test.values])
    type_codes = None
    type_names = train.type_names[:0]
    if train.type_codes is not None and test.type_codes is not None:
        type_codes, type_names = _merge_id_columns(
            (train.type_codes, train.type_names), (test.type_codes, test.type_names)
        )
    # A predefined test set need not respect symmetry, so the flag and its note are dropped.
    notes = [note for note in train.notes if note != SYMMETRIC_NOTE]
    notes += [f"{test_role} file: {note}" for note in test.notes]
    return replace(
        train,
        users=users,
        items=items,
        values=values,
        times=np.concatenate(time_columns),
        type_codes=type_codes,
        type_names=type_names,
        user_ids=user_ids,
        item_ids=item_ids,
        notes=notes,
        is_symmetric=False,
    )


def _drop_incomplete_times(rows: RatingRows) -> None:
    """Set `rows.times` to None if any row has no time."""
    if rows.times is None:
        return
    missing_time_count = int(np.count_nonzero(rows.times == MISSING_TIMESTAMP))
    if 0 < missing_time_count < len(rows.times):
        rows.notes.append(
            f"times are not used, because of rows without one: {missing_time_count:,}"
        )
    if missing_time_count:
        rows.times = None
