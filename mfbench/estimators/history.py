"""Read a history of new ratings or interactions, and merge it with a model's earlier rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mfbench.algorithms.capabilities import adapt_model
from mfbench.data.ratings import SECONDS_PER_DAY, UNSEEN_INDEX, Dataset, Ratings, aggregate_events
from mfbench.data.schema import Schema, ValueKind
from mfbench.estimators.id_index import IdIndex
from mfbench.estimators.indexed_model import IndexedModel
from mfbench.estimators.saved_model import Interactions
from mfbench.estimators.serving import ModelServer
from mfbench.io.tables.options import ReadOptions
from mfbench.io.tables.reader import read_dataset
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.utils.config_document import parse_settings
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError

_MAX_FAST_PATH_ROWS = 10_000  # up to here, pure Python is faster than the table reader's startup
_MAX_FAST_PATH_RATING = 1e4
_FAST_PATH_COLUMNS = ["user", "item"], ["user", "item", "rating"]


def read_history(source: Any, read_options: Mapping[str, Any], schema: Schema | None) -> Dataset:
    """Read a history. Unlike those of other datasets, its ratings may be unsorted or repeated."""
    columns = [] if read_options else _extract_fast_path_columns(source)
    if columns and (history := _build_fast_path_dataset(columns)):
        return history
    options = parse_settings(ReadOptions, read_options, "history").apply_schema(schema)
    if not isinstance(source, str | Path):
        return read_dataset(source, options)
    path = Path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    history = read_dataset(path, options)
    log_info(f"{path}: {len(history.ratings):,} pairs, read as {history.format_description}")
    for note in history.notes:
        log_info(f"{path}: {note}")
    return history


def add_history(
    servers: list[ModelServer], history: Dataset, value_kind: ValueKind, location: str
) -> list[ModelServer]:
    """Return copies of `servers` whose histories include `history`. The last one recommends."""
    usable_servers = [
        server
        for server in servers
        if history.has_value_column or not server.task_model.predicts_ratings
    ]
    if servers[-1] not in usable_servers:
        raise InputError(
            f"{location} has no ratings, which `{servers[-1].task_model.algorithm}` needs. "
            "Add a rating column."
        )
    if len(usable_servers) < len(servers):
        log_info(f"{location} has no ratings, so it changes lists and no predicted rating.")
    updated_servers = list(servers)
    for server in usable_servers:
        model = server.model
        ratings = _index_history(model, history, location)
        if server is usable_servers[0]:
            _report_unusable_rows(model, history, ratings, location)
        rows = _merge_history(model, server.history.rows, history.user_ids, ratings, value_kind)
        updated_servers[servers.index(server)] = ModelServer(model, rows)
    updated_servers[-1].history.check_fold_in_support()
    return updated_servers


def count_events(fitted_model: Any, dataset: Dataset) -> FloatArray:
    """Return the value of each pair of `dataset`, with the model's weights of any event types."""
    if dataset.events is None or not dataset.events.type_names:
        return dataset.ratings.values
    return adapt_model(fitted_model).count_events(aggregate_events(dataset.ratings, dataset.events))


def _index_history(model: IndexedModel, history: Dataset, location: str) -> Ratings:
    """Return the ratings of `history` with the model's item indices, or `UNSEEN_INDEX`."""
    model.user_index.get_validated_indices(history.user_ids, location)
    item_index_map = model.item_index.get_validated_indices(history.item_ids, location)
    ratings = history.ratings
    values = count_events(model.task_model.model, history)
    threshold = model.task_model.threshold
    if threshold is not None and not history.has_value_column:
        values = values.clip(np.float32(threshold))
    items = item_index_map[ratings.items]
    return Ratings(ratings.users, items, ratings.times, values, ratings.n_users, model.n_items)


def _report_unusable_rows(
    model: IndexedModel, history: Dataset, ratings: Ratings, location: str
) -> None:
    """Log how many of the indexed `ratings` are dropped or clipped. Raise if none is usable."""
    unseen_count = int((ratings.items == UNSEEN_INDEX).sum())
    if unseen_count == len(ratings):
        hint = ""
        if (model.item_index.get_indices(history.user_ids) != UNSEEN_INDEX).all():
            hint = " Its users are the model's items: set `columns` if the two are swapped."
        raise InputError(
            f"{location} has no item that the model was trained on. Its ids look like "
            f"{history.item_ids[0]!r}, and the model's like {model.item_index.ids[0]!r}.{hint}"
        )
    if unseen_count:
        log_info(
            f"{location}: rows dropped because the model was not trained on their item: "
            f"{unseen_count:,}"
        )
    task_model = model.task_model
    if task_model.predicts_ratings and task_model.threshold is None:
        clipped_count = int((ratings.values.clip(*task_model.scale) != ratings.values).sum())
        if clipped_count:
            log_info(f"{location}: ratings clipped to the model's rating scale: {clipped_count:,}")


def _merge_history(
    model: IndexedModel,
    earlier_history: Interactions,
    user_ids: list[str],
    new_ratings: Ratings,
    value_kind: ValueKind,
) -> Interactions:
    """Return `earlier_history` updated with `new_ratings`, whose users index `user_ids`.

    A user who is not yet in the history starts from their training rows. A row without a timestamp
    is later than all earlier rows.
    """
    history_indices = IdIndex(earlier_history.user_ids).get_indices(user_ids)
    is_in_history = history_indices != UNSEEN_INDEX
    train_indices = model.user_index.get_indices(user_ids)
    is_from_train = (train_indices != UNSEEN_INDEX) & ~is_in_history
    earlier_rows = earlier_history.select_users(history_indices[is_in_history]).concatenate(
        model.task_model.train.select_users(train_indices[is_from_train])
    )
    earlier_users = np.append(np.flatnonzero(is_in_history), np.flatnonzero(is_from_train))

    new_ratings = new_ratings.select(new_ratings.items != UNSEEN_INDEX)
    times = None
    if earlier_rows.times is not None or new_ratings.times is not None:
        earlier_times = earlier_rows.get_times()
        new_times = new_ratings.times
        if new_times is None:
            latest_timestamp = earlier_times.max(initial=model.latest_timestamp)
            new_times = np.full(len(new_ratings), latest_timestamp + SECONDS_PER_DAY)
        times = np.append(earlier_times, new_times)
    users = np.append(earlier_users.repeat(np.diff(earlier_rows.indptr)), new_ratings.users)
    all_ratings = Ratings(
        users.astype(np.int32),
        np.append(earlier_rows.items, new_ratings.items),
        times,
        np.append(earlier_rows.get_values(), new_ratings.values),
        len(user_ids),
        model.n_items,
    )
    updated_rows = Interactions.from_ratings(user_ids, _merge_pairs(all_ratings, value_kind))

    if not earlier_history.user_ids:
        return updated_rows
    is_unchanged = np.ones(len(earlier_history.user_ids), np.bool_)
    is_unchanged[history_indices[is_in_history]] = False
    return earlier_history.select_users(np.flatnonzero(is_unchanged)).concatenate(updated_rows)


def _merge_pairs(ratings: Ratings, value_kind: ValueKind) -> Ratings:
    """Sort `ratings`, and keep each pair's latest rating, or its summed count and first time."""
    if not len(ratings):
        return ratings
    keys = ratings.users.astype(np.int64) << 32 | ratings.items
    order = np.lexsort((keys,) if ratings.times is None else (ratings.times, keys))
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    if value_kind == "rating":
        return ratings.select(order[np.append(starts[1:], len(order)) - 1])
    counts = np.add.reduceat(ratings.values[order], starts)
    return replace(ratings.select(order[starts]), values=counts)


def _extract_fast_path_columns(source: Any) -> list[Sequence[Any]]:
    """Return the user, item and any rating column of a small list or DataFrame, or else []."""
    if not (isinstance(source, list) or hasattr(source, "iloc")):
        return []
    if not 0 < len(source) <= _MAX_FAST_PATH_ROWS:
        return []
    if not isinstance(source, list):
        if source.ndim != 2 or list(source.columns) not in _FAST_PATH_COLUMNS:
            return []
        return [column.tolist() for _, column in source.items()]
    if set(map(type, source)) <= {tuple, list} and set(map(len, source)) in ({2}, {3}):
        return list(zip(*source, strict=True))
    return []


def _build_fast_path_dataset(columns: list[Sequence[Any]]) -> Dataset | None:
    """Return the dataset of `columns`, or None if their ids or values need the table reader."""
    user_column, item_column, *rating_columns = columns
    values = np.ones(len(user_column))
    if rating_columns:
        if not set(map(type, rating_columns[0])) <= {int, float}:
            return None
        values = np.array(rating_columns[0], np.float64)
    users = _encode_canonical_ids(user_column)
    items = _encode_canonical_ids(item_column)
    if not (users and items and np.abs(values).max() < _MAX_FAST_PATH_RATING):
        return None
    user_ids, user_codes = users
    item_ids, item_codes = items
    ratings = Ratings(
        user_codes, item_codes, None, values.astype(np.float32), len(user_ids), len(item_ids)
    )
    return Dataset(ratings, user_ids, item_ids, value_kind="rating" if rating_columns else "none")


def _encode_canonical_ids(column: Sequence[Any]) -> tuple[list[str], IndexArray] | None:
    """Return the distinct ids and each row's index, if all are integers or trimmed strings."""
    if not set(map(type, column)) <= {int, str}:
        return None
    texts = list(map(str, column))
    ids = list(dict.fromkeys(texts))
    if not all(ids) or ids != list(map(str.strip, ids)):
        return None
    return ids, IdIndex(ids).get_indices(texts)
