"""Recency-weighted user histories, and the base class of the algorithms that score from them."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mfbench.algorithms._shared.sparse_conversion import ratings_to_csr
from mfbench.algorithms.base import Algorithm, InputFlag, Skipped
from mfbench.algorithms.capabilities import Ranker
from mfbench.algorithms.ranking._confidence import (
    UNIFORM_WEIGHTING,
    ConfidenceWeighting,
)
from mfbench.data.ratings import Ratings, make_chunk_slices
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.sparse import CSRMatrix
from mfbench.kernels.threads import ThreadPool
from mfbench.serialization.tags import serializable

_USERS_PER_BATCH = 64


@serializable("Fading")
class RecencyDecay(NamedTuple):
    """The weight `min_weight + (1 - min_weight) / 2^(n / half_life)` at a lag of n interactions.

    A `half_life` of 0 disables the decay.
    """

    half_life: float
    min_weight: float

    def compute_weights(self, lag_count: int) -> FloatArray:
        """Return the weight of each lag in `range(lag_count)`."""
        if self.half_life:
            decay = 0.5 ** (np.arange(lag_count) / self.half_life)
            decay[decay < 1e-12] = 0  # arithmetic on subnormal numbers is slow
        else:
            decay = np.ones(lag_count)
        return np.asarray(self.min_weight + (1 - self.min_weight) * decay, np.float32)

    def compute_recency_ranks(self, interactions: Ratings) -> IndexArray:
        """Return, for each interaction, the number of later interactions by the same user.

        Equal timestamps get equal ranks. All ranks are 0 without decay or without timestamps.
        """
        if not self.half_life or interactions.times is None:
            return np.zeros(len(interactions), np.int32)
        users = interactions.users
        recency_ranks = np.empty(len(interactions), np.int32)
        order = np.lexsort((interactions.times, users))
        times = interactions.times[order]
        is_group_end = np.append((times[1:] != times[:-1]) | (users[1:] != users[:-1]), True)
        group_stops: NDArray[np.int64] = np.flatnonzero(is_group_end) + 1
        entry_stops = group_stops.repeat(np.diff(group_stops, prepend=0))
        recency_ranks[order] = np.cumsum(interactions.user_counts)[users] - entry_stops
        return recency_ranks

    def build_history_matrix(
        self, interactions: Ratings, weighting: ConfidenceWeighting = UNIFORM_WEIGHTING
    ) -> CSRMatrix:
        """Return the user-item matrix of the recency weights times the confidence weights."""
        lag_weights = self.compute_weights(int(interactions.user_counts.max()))
        weights = lag_weights[self.compute_recency_ranks(interactions)]
        if weighting.strength:
            weights *= weighting.compute_weights(interactions)
        return ratings_to_csr(interactions, weights)


@dataclass(frozen=True)
class HistoryRanker(Ranker):
    """Base class of the rankers whose scores are linear in the user's row of `history`."""

    history: CSRMatrix
    recency_decay: RecencyDecay
    weighting: ConfidenceWeighting = field(default=UNIFORM_WEIGHTING, kw_only=True)

    def folded(self, history: Ratings, thread_pool: ThreadPool) -> Self:
        history_matrix = self.recency_decay.build_history_matrix(history, self.weighting)
        return replace(self, history=history_matrix)

    def count_events(self, interactions: Ratings) -> FloatArray:
        return self.weighting.count_events(interactions)

    def compute_contributions(self, history: Ratings, items: IndexArray) -> FloatArray:
        row = self.folded(history, ThreadPool()).history
        ranker = replace(self, history=row._replace(indptr=np.arange(len(history) + 1)))
        return score_all_users(ranker, len(history), items)


def score_all_users(ranker: Ranker, n_users: int, items: IndexArray) -> FloatArray:
    """Return the scores of `items`, with a row for each user of `ranker`."""
    users = np.arange(n_users, dtype=np.int32)
    batches = make_chunk_slices(n_users, _USERS_PER_BATCH)
    return np.vstack([ranker.scores(users[batch], ThreadPool())[:, items] for batch in batches])


class HistoryAlgorithm(Algorithm):
    """Base class of the algorithms that score items by a weighted sum over the user's history."""

    tasks: ClassVar[tuple[str, ...]] = ("ranking",)

    half_life: float = Field(0.0, ge=0)
    """Number of later interactions by the same user after which an interaction's weight is halved.
    Requires timestamps. 0 disables the decay."""
    lasting: float = Field(0.0, ge=0, le=1)
    """Fraction of an interaction's weight that does not decay. Used with `half_life`."""

    def supports_early_stopping(self) -> bool:
        return False

    def flags(self) -> set[InputFlag]:
        return {"time"} if self.half_life else set()

    def _build_recency_decay(self, train: Ratings) -> RecencyDecay:
        if self.half_life and train.times is None:
            raise Skipped(
                f"`half_life` is {self.half_life:g}, which requires a timestamp for every "
                "interaction. Remove `half_life`."
            )
        return RecencyDecay(self.half_life, self.lasting)


def take_rows(matrix: CSRMatrix, rows: IndexArray) -> CSRMatrix:
    """Return `matrix[rows]`."""
    row_starts = matrix.indptr[rows]
    entry_counts = matrix.indptr[rows + 1] - row_starts
    indptr = np.append(0, np.cumsum(entry_counts))
    entries = np.arange(indptr[-1]) + (row_starts - indptr[:-1]).repeat(entry_counts)
    return CSRMatrix(indptr, matrix.columns[entries], matrix.values[entries], matrix.n_columns)
