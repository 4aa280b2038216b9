"""Columnar rating containers, and `Dataset`, which adds ids and provenance to them."""

import hashlib
import json
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfbench.data.entity_table import EntityTable, EntityTablePair
from mfbench.data.events import EventLog
from mfbench.data.schema import Schema, ValueKind
from mfbench.serialization.tags import serializable
from mfbench.utils.hashing import compute_digest

Mask = NDArray[np.bool_]
RowSelector = Mask | NDArray[np.intp] | slice

_COLUMN_NAMES = ("users", "items", "times", "values", "type_counts", "subset_codes")
_CHUNK_SIZE = 1 << 18
SECONDS_PER_DAY = 86_400
UNSEEN_INDEX = -1  # the index of a user or an item without training ratings
USER_TEST_SET_NAME = "given"  # the name of the test set that a user supplies as a second file
VALIDATION_SUBSET = 1  # in `Ratings.subset_codes`, a row from a user-supplied validation file
HISTORY_SUBSET = 2  # a row from a user-supplied file of held-out users' histories


@dataclass(frozen=True, eq=False)
class Pairs:
    """(user, item) index pairs to predict. `times` holds Unix seconds, if the data has them."""

    users: NDArray[np.int32]
    items: NDArray[np.int32]
    times: NDArray[np.int64] | None

    def __len__(self) -> int:
        return len(self.users)

    def concatenate(self, other: "Pairs") -> "Pairs":
        """Append `other`. The result has timestamps only if both operands do."""
        times = None
        if self.times is not None and other.times is not None:
            times = np.append(self.times, other.times)
        return Pairs(np.append(self.users, other.users), np.append(self.items, other.items), times)

    def get_seen_mask(self) -> Mask:
        """Return a mask of the pairs whose user and item both occur in the training set."""
        return np.asarray((self.users != UNSEEN_INDEX) & (self.items != UNSEEN_INDEX))

    def select_pairs(self, selector: RowSelector = slice(None)) -> "Pairs":
        """Return the selected rows as `Pairs`, without any rating values."""
        times = None if self.times is None else self.times[selector]
        return Pairs(self.users[selector], self.items[selector], times)


@serializable("Ratings")
@dataclass(frozen=True, eq=False)
class Ratings(Pairs):
    """Unique (user, item) pairs with their values, sorted by user and then by item."""

    values: NDArray[np.float32]
    n_users: int
    n_items: int
    is_symmetric: bool = False
    """Whether the matrix is symmetric, so that entry (i, j) leaks the value of entry (j, i)."""
    entity_tables: EntityTablePair | None = None
    """The ids and features of the users and of the items. None unless a consumer needs them."""
    type_counts: NDArray[np.float32] | None = None
    """For the training data of an event log with event types: each pair's summed count of each
    type, with shape (n_pairs, n_types). `values` is the sum over the types."""
    type_names: list[str] = field(default_factory=list)
    """The event type of each column of `type_counts`."""
    subset_codes: NDArray[np.int8] | None = None
    """`VALIDATION_SUBSET`, `HISTORY_SUBSET` or 0 for each row. None without such files."""

    @property
    def user_ids(self) -> list[str]:
        return self.entity_tables[0].ids if self.entity_tables else []

    @property
    def item_ids(self) -> list[str]:
        return self.entity_tables[1].ids if self.entity_tables else []

    @property
    def user_features(self) -> NDArray[np.float32] | None:
        return self.entity_tables[0].features if self.entity_tables else None

    @property
    def item_features(self) -> NDArray[np.float32] | None:
        return self.entity_tables[1].features if self.entity_tables else None

    @property
    def has_features(self) -> bool:
        return self.user_features is not None or self.item_features is not None

    def get_user_slices(self) -> list[slice]:
        """Return the slice of rows that belongs to each user."""
        indptr = [0, *self.user_counts.cumsum().tolist()]
        return [slice(start, stop) for start, stop in pairwise(indptr)]

    def select(self, selector: RowSelector) -> "Ratings":
        """Return the selected rows, with the user and item indices unchanged."""
        columns = {
            name: column[selector]
            for name, column in vars(self).items()
            if name in _COLUMN_NAMES and column is not None
        }
        return replace(self, **columns)

    def get_subset_mask(self, subset_code: int) -> Mask | None:
        """Return a mask of the rows with `subset_code`, or None if there are none."""
        if self.subset_codes is None or subset_code not in self.subset_codes:
            return None
        return np.asarray(self.subset_codes == subset_code)

    def symmetrize_mask(self, mask: Mask) -> Mask:
        """Copy the upper triangle of `mask` to the lower one, if the matrix is symmetric."""
        if not self.is_symmetric:
            return mask
        transposed_mask = mask[np.lexsort((self.users, self.items))]
        return np.where(self.users <= self.items, mask, transposed_mask)

    @cached_property
    def user_counts(self) -> NDArray[np.int64]:
        return np.diff(np.searchsorted(self.users, np.arange(self.n_users + 1, dtype=np.int32)))

    @cached_property
    def item_counts(self) -> NDArray[np.int64]:
        counts = np.zeros(self.n_items, np.int64)
        for chunk in make_chunk_slices(len(self), max(_CHUNK_SIZE, self.n_items)):
            counts += np.bincount(self.items[chunk], minlength=self.n_items)
        return counts

    @cached_property
    def mean(self) -> float:
        return float(self.values.mean(dtype=np.float64))

    @cached_property
    def spread(self) -> float:
        """The standard deviation, or 1 if all values are equal. It scales default parameters."""
        mean = np.float32(self.mean)
        deviations = (self.values[chunk] - mean for chunk in make_chunk_slices(len(self)))
        sum_of_squares = sum(
            float(np.square(deviation).sum(dtype=np.float64)) for deviation in deviations
        )
        return math.sqrt(sum_of_squares / len(self)) or 1.0

    @cached_property
    def range(self) -> tuple[float, float]:
        return float(self.values.min()), float(self.values.max())

    @cached_property
    def unique_values(self) -> NDArray[np.float32]:
        """The distinct values in ascending order."""
        chunks = make_chunk_slices(len(self))
        return np.unique(np.concatenate([np.unique(self.values[chunk]) for chunk in chunks]))

    @cached_property
    def typical_sqrt_count(self) -> float:
        """The square root of the rating count of a typical rating's user and item.

        Multiplied by the noise standard deviation, it is about half the largest singular value of
        the noise matrix. Regularization of that size prevents the factors from fitting the noise.
        """
        sqrt_counts = [
            np.sqrt(np.square(counts).sum() / len(self))
            for counts in (self.user_counts, self.item_counts)
        ]
        return float(np.mean(sqrt_counts))

    def compute_digest(self) -> str:
        columns = self.users, self.items, self.values, self.times
        return _hash_buffers([column.data for column in columns if column is not None])[:16]


def _hash_buffers(buffers: list[Any]) -> str:
    """Return the SHA-256 of the concatenated buffers without copying them."""
    hasher = hashlib.sha256()
    for buffer in buffers:
        hasher.update(buffer)
    return hasher.hexdigest()


def make_chunk_slices(size: int, chunk_size: int = _CHUNK_SIZE) -> list[slice]:
    """Partition `range(size)` into slices, to bound the 64-bit temporaries of NumPy calls."""
    return [slice(start, start + chunk_size) for start in range(0, size, chunk_size)]


def compute_row_sums(
    rows: NDArray[np.int32], values: NDArray[Any] | None, size: int
) -> NDArray[Any]:
    """Compute `np.bincount(rows, values, size)` without full 64-bit copies of the inputs."""
    sums = np.zeros(size)
    for chunk in make_chunk_slices(len(rows), max(2 * size, 1 << 20)):
        sums += np.bincount(rows[chunk], None if values is None else values[chunk], size)
    return sums


def reindex_in_place(indices: NDArray[np.int32], index_map: NDArray[np.int32]) -> None:
    """Overwrite `indices` with `index_map[indices]`."""
    for chunk in make_chunk_slices(len(indices)):
        indices[chunk] = index_map.take(indices[chunk])


def build_index_map(mask: Mask) -> NDArray[np.int32]:
    """Map the true positions of `mask` to 0, 1, 2, ... and all others to `UNSEEN_INDEX`."""
    return np.where(mask, np.cumsum(mask) - 1, UNSEEN_INDEX).astype(np.int32)


def deduplicate_sorted(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Remove duplicates from sorted `keys`. Unlike `np.unique`, this does not sort again."""
    return np.asarray(keys[np.append(True, keys[1:] != keys[:-1])])


def aggregate_events(ratings: Ratings, events: EventLog | None) -> Ratings:
    """Return `ratings` with the `values` and `type_counts` that `events` add up to."""
    if events is None:
        return ratings
    return replace(
        ratings,
        values=events.compute_pair_values(),
        type_counts=events.compute_type_counts(len(ratings)),
        type_names=events.type_names,
    )


def split_ratings(ratings: Ratings, train_mask: Mask, test_mask: Mask) -> tuple[Ratings, Ratings]:
    """Return copies of the training and test ratings, reindexed to the training users and items.

    A user or an item without training ratings gets `UNSEEN_INDEX` in the test set.
    """
    train = ratings.select(train_mask)
    test = ratings.select(test_mask)
    updated_fields: dict[str, Any] = {}
    for axis_name, is_seen in ("users", train.user_counts > 0), ("items", train.item_counts > 0):
        updated_fields[f"n_{axis_name}"] = int(is_seen.sum())
        if not is_seen.all():
            for subset in train, test:
                reindex_in_place(getattr(subset, axis_name), build_index_map(is_seen))
    if ratings.entity_tables:
        # The counts were cached above, before reindexing, so they use the original indices.
        user_table, item_table = ratings.entity_tables
        updated_fields["entity_tables"] = (
            user_table.select_rows(np.flatnonzero(train.user_counts)),
            item_table.select_rows(np.flatnonzero(train.item_counts)),
        )
    return replace(train, **updated_fields), replace(test, **updated_fields)


@serializable("Dataset")
@dataclass(frozen=True, eq=False)
class Dataset:
    """Ratings with their ids. `ratings.users` and `ratings.items` index the two lists of ids."""

    ratings: Ratings
    user_ids: list[str]
    item_ids: list[str]
    test_sets: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    """Predefined test sets, as row indices into `ratings`. -1 marks a pair without a rating."""
    format_description: str = ""
    notes: list[str] = field(default_factory=list)
    """Notices from parsing and filtering, such as the number of dropped rows."""
    flag: str = ""
    """A label that every report table shows, such as `synthetic` or `no timestamps`."""
    edition: str = ""
    """The catalogue name of the data before any `filters`, if its content was recognized."""
    filters: dict[str, float] = field(default_factory=dict)
    """The settings of the filters that were applied. A `threshold` of 0 may mean "above 0"."""
    superset: "tuple[Dataset, Mask] | None" = None
    """If ranking dropped values of zero or less: the dataset that keeps them, as other tasks have
    it, and the mask of these ratings in it."""
    cached_digest: str = ""
    value_kind: ValueKind = "rating"
    """What `ratings.values` holds. For "count", it is the sum of the pair's counts, where a row
    without one counts as 1, and `ratings.times` is the time of the pair's first event. For "none",
    every value is 1."""
    events: EventLog | None = None
    """The rows of an event log. None unless a pair is repeated or the rows have event types."""
    rating_events: EventLog | None = None
    """All rows of a rating file in which a pair is repeated, if they have timestamps."""
    schema: Schema | None = None
    """How the source was read, or None if it was not read from a table."""
    negatives: NDArray[np.int32] | None = None
    """For each user, the sampled negative items that the official test item is ranked against."""
    features: tuple[EntityTable | None, EntityTable | None] = (None, None)
    """The user and item feature tables, which may contain ids without ratings."""

    @property
    def is_implicit(self) -> bool:
        """Whether the data is implicit feedback: events or counts instead of ratings."""
        return self.value_kind != "rating"

    @property
    def has_value_column(self) -> bool:
        """Whether the source has a rating or a count column, which a rating model can fit."""
        return (self.schema or self).value_kind != "none"

    def compute_digest(self) -> str:
        """Return a digest of the ratings, and of any events and attached features."""
        ratings_digest = self.cached_digest or self._compute_rows_digest()
        if not self.ratings.has_features:
            return ratings_digest
        tables = self.ratings.entity_tables or ()
        return compute_digest(ratings_digest, *(table.compute_digest() for table in tables))

    def _compute_rows_digest(self) -> str:
        ratings_digest = self.ratings.compute_digest()
        events = self.events
        if events is None:
            return ratings_digest
        columns = events.pair_indices, events.times, events.counts, events.type_codes
        events_digest = _hash_buffers([column.data for column in columns if column is not None])
        return compute_digest(ratings_digest, events_digest, events.type_names)

    def use_first_rating_times(self) -> "Dataset":
        """Return the dataset with `rating_events` as its events, and first ratings' times."""
        events = self.rating_events
        if events is None or events.times is None:
            return self
        ratings = replace(self.ratings, times=events.times[events.get_first_event_mask()])
        return replace(self, ratings=ratings, events=events, rating_events=None, cached_digest="")

    @cached_property
    def ids_digest(self) -> str:
        return compute_digest(self.user_ids, self.item_ids)

    def attach_entity_tables(self) -> "Dataset":
        """Return a copy whose `ratings.entity_tables` hold the ids and their features."""
        user_table, item_table = (table or EntityTable([]) for table in self.features)
        tables = user_table.select_ids(self.user_ids), item_table.select_ids(self.item_ids)
        return replace(self, ratings=replace(self.ratings, entity_tables=tables))

    def compute_content_digests(self) -> dict[str, str]:
        """Return digests that are independent of the file format.

        The keys are `ratings` (which covers the ids), the name of each test set and, if present,
        `negatives` and `times`.
        """
        ratings = self.ratings
        encoded_ids = json.dumps([self.user_ids, self.item_ids]).encode()
        buffers: dict[str, list[Any]] = {
            "ratings": [encoded_ids, ratings.users.data, ratings.items.data, ratings.values.data]
        }
        buffers |= {name: [np.sort(indices).data] for name, indices in self.test_sets.items()}
        if self.negatives is not None:
            buffers["negatives"] = [self.negatives.tobytes()]
        if ratings.times is not None:
            buffers["times"] = [ratings.times.data]
        return {name: _hash_buffers(content)[:32] for name, content in buffers.items()}

    def summary(self) -> dict[str, Any]:
        """Return the statistics that `mfbench inspect` prints, as a dict."""
        ratings = self.ratings
        min_value, max_value = (float(str(np.float32(bound))) for bound in ratings.range)
        first_time = None
        last_time = None
        if ratings.times is not None:
            first_time = format_timestamp(int(ratings.times.min()))
            last_time = format_timestamp(int(ratings.times.max()))
        return {
            "ratings": len(ratings),
            "users": ratings.n_users,
            "items": ratings.n_items,
            "density": len(ratings) / (ratings.n_users * ratings.n_items),
            "min": min_value,
            "max": max_value,
            "mean": ratings.mean,
            "has_ratings": not self.is_implicit,
            "value_kind": self.value_kind,
            "events": len(self.events or ratings),
            "distinct_values": len(ratings.unique_values),
            "first_time": first_time,
            "last_time": last_time,
            "official_splits": sorted(self.test_sets),
            "flag": self.flag,
            "read_as": self.format_description,
            "notes": self.notes,
        }


def format_timestamp(unix_seconds: int) -> str:
    return f"{np.datetime64(unix_seconds, 's')}Z"
