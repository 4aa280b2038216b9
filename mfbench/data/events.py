"""The individual rows of an event log, which `Ratings` aggregates to one row per pair."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from mfbench.serialization.tags import serializable


@serializable("EventLog")
@dataclass(frozen=True, eq=False)
class EventLog:
    """One row per event, sorted by pair and then by time. Every pair has at least one event."""

    pair_indices: NDArray[np.int32]
    """The row of `Dataset.ratings` that each event belongs to."""
    times: NDArray[np.int64] | None
    counts: NDArray[np.float32]
    """The count or quantity of each event: 1 if it has none, and negative for a return."""
    type_codes: NDArray[np.int32] | None = None
    """Each event's index into `type_names`, or None if the log has no column of event types."""
    type_names: list[str] = field(default_factory=list)
    are_ratings: bool = False
    """Whether `counts` holds a pair's successive ratings, of which the latest is its value."""

    def __len__(self) -> int:
        return len(self.pair_indices)

    def select_pairs(self, pair_mask: NDArray[np.bool_]) -> "EventLog":
        """Return the events of the pairs in `pair_mask`, indexed as in `ratings.select`."""
        events = self._select_events(pair_mask[self.pair_indices])
        index_map = np.cumsum(pair_mask, dtype=np.int32) - 1
        return replace(events, pair_indices=index_map[events.pair_indices])

    def drop_repeats_from(self, start_times: NDArray[np.int64]) -> "EventLog":
        """Keep each pair's first event, and its events before the pair's entry of `start_times`."""
        if self.times is None:
            return self
        is_early = self.times < start_times[self.pair_indices]
        return self._select_events(is_early | self.get_first_event_mask())

    def get_first_event_mask(self) -> NDArray[np.bool_]:
        return np.diff(self.pair_indices, prepend=-1) > 0

    def compute_pair_values(self) -> NDArray[np.float32]:
        """Return each pair's summed count, or its latest rating."""
        if self.are_ratings:
            return self.counts[np.roll(self.get_first_event_mask(), -1)]
        return np.bincount(self.pair_indices, self.counts).astype(np.float32)

    def compute_type_counts(self, pair_count: int) -> NDArray[np.float32] | None:
        """Return the summed counts with shape (pair_count, n_types), or None without types."""
        if self.type_codes is None:
            return None
        type_counts = np.zeros((pair_count, len(self.type_names)), np.float32)
        np.add.at(type_counts, (self.pair_indices, self.type_codes), self.counts)
        return type_counts

    def _select_events(self, event_mask: NDArray[np.bool_]) -> "EventLog":
        return replace(
            self,
            pair_indices=self.pair_indices[event_mask],
            times=None if self.times is None else self.times[event_mask],
            counts=self.counts[event_mask],
            type_codes=None if self.type_codes is None else self.type_codes[event_mask],
        )
