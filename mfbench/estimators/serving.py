"""`ModelServer`: predictions and scores by id, for trained, folded-in and unknown users."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mfbench.algorithms.capabilities import extend_model
from mfbench.data.ratings import UNSEEN_INDEX, Mask, Pairs, make_chunk_slices
from mfbench.estimators.fold_in import FoldedUsers
from mfbench.estimators.id_index import encode_ids, index_unseen_ids
from mfbench.estimators.indexed_model import IndexedModel, UserGroup
from mfbench.estimators.saved_model import NO_INTERACTIONS, Interactions
from mfbench.io.arrow_arrays import to_arrow
from mfbench.io.tables.value_parsers import MISSING_TIMESTAMP
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.rating.prediction import clip_predictions, predict_with_fallback

_SCORES_PER_BATCH = 1 << 22


class GroupMembers(NamedTuple):
    """The users of a query that belong to one group."""

    group: UserGroup
    positions: NDArray[np.intp]
    """Their indices in the query."""
    users: IndexArray
    """Their indices in the group."""


class ModelServer:
    """A fitted model together with a history."""

    def __init__(self, model: IndexedModel, history: Interactions | None) -> None:
        self.model = model
        self.task_model = model.task_model
        self.history = FoldedUsers(model, history or NO_INTERACTIONS)

    def list_user_ids(self) -> list[str]:
        """Return the training users that are not in the history, followed by its users."""
        train_ids = self.model.user_index.ids
        history_ids = self.history.rows.user_ids
        if not history_ids:
            return train_ids
        excluded_ids = set(history_ids)
        return [user_id for user_id in train_ids if user_id not in excluded_ids] + history_ids

    def get_user_rows(self, user_id: str) -> Interactions:
        """Return the history of one user, including their training rows. It may be empty."""
        for index, rows in (
            (self.history.user_index, self.history.rows),
            (self.model.user_index, self.task_model.train),
        ):
            users = index.get_indices([user_id])
            if users[0] != UNSEEN_INDEX:
                return rows.select_users(users)
        return NO_INTERACTIONS.append_empty_rows([user_id])

    def group_users(self, user_ids: list[str], location: str) -> Iterator[GroupMembers]:
        """Partition `user_ids` by the model that serves them."""
        model = self.model
        train_indices = model.user_index.get_validated_indices(user_ids, location)
        history_indices = self.history.user_index.get_indices(user_ids)
        is_in_history = history_indices != UNSEEN_INDEX
        is_trained = (train_indices != UNSEEN_INDEX) & (train_indices < model.trained_user_count)
        is_trained &= ~is_in_history
        if is_trained.any():
            yield GroupMembers(
                model.trained_group, np.flatnonzero(is_trained), train_indices[is_trained]
            )
        yield from self.group_history_users(history_indices)
        is_folded = np.append(self.history.has_positives, False)[history_indices]
        has_features = model.user_table.get_indices(user_ids) >= 0
        is_unknown = ~(is_trained | is_folded)
        positions = np.flatnonzero(is_unknown & has_features)
        if len(positions):
            group = model.make_cold_start_group(self._collect_rows(user_ids, positions))
            if group:
                is_unknown[positions] = False
                users = model.trained_user_count + np.arange(len(positions), dtype=np.int32)
                yield GroupMembers(group, positions, users)
        positions = np.flatnonzero(is_unknown)
        if len(positions):
            group = model.make_unknown_group(self._collect_rows(user_ids, positions))
            yield GroupMembers(group, positions, np.arange(len(positions), dtype=np.int32))

    def group_history_users(
        self, history_indices: NDArray[np.integer[Any]]
    ) -> Iterator[GroupMembers]:
        """Fold in the users at `history_indices`, except `UNSEEN_INDEX` and unusable ones."""
        positions = np.flatnonzero(np.append(self.history.has_positives, False)[history_indices])
        members_by_group = defaultdict(list)
        groups = self.history.get_groups(history_indices[positions])
        for position, (group, user) in zip(positions.tolist(), groups, strict=True):
            members_by_group[group].append((position, user))
        for group, members in members_by_group.items():
            group_positions, users = np.array(members).T
            yield GroupMembers(group, group_positions, users.astype(np.int32))

    def _collect_rows(self, user_ids: list[str], positions: NDArray[np.intp]) -> Interactions:
        user_rows = [self.get_user_rows(user_ids[position]) for position in positions.tolist()]
        return Interactions(
            [rows.user_ids[0] for rows in user_rows],
            np.cumsum([0, *(len(rows.items) for rows in user_rows)]),
            np.concatenate([rows.items for rows in user_rows]),
        )

    def predict_pairs(
        self,
        user_ids: pa.Array,
        item_ids: pa.Array,
        times: NDArray[np.int64] | None,
        location: str,
        thread_pool: ThreadPool,
    ) -> tuple[FloatArray, Mask]:
        """Return ratings, or a ranking model's scores, and a mask that is False for fallbacks."""
        items = self.model.item_index.get_validated_indices(item_ids, location)
        with np.errstate(all="ignore"):
            if not self.task_model.predicts_ratings:
                return self._score_pairs(user_ids, items, location, thread_pool)
            users = self.model.user_index.get_validated_indices(user_ids, location)
            pairs = Pairs(
                np.where(users < self.model.trained_user_count, users, UNSEEN_INDEX),
                self.mask_new_items(items),
                self.fill_timestamps(len(items), times),
            )
            values, is_known = self._predict_without_history(pairs, user_ids, item_ids, thread_pool)
            if self.history.rows.user_ids:
                history_indices, codes = np.unique(
                    self.history.user_index.get_indices(user_ids), return_inverse=True
                )
                for members in self.group_history_users(history_indices):
                    rows, users = _select_pair_rows(members, codes)
                    folded_pairs = Pairs(users, pairs.items[rows], pairs.select_pairs(rows).times)
                    group = members.group
                    values[rows] = predict_with_fallback(
                        group.model, group.get_fallback, folded_pairs, thread_pool
                    )
                    is_known[rows] = folded_pairs.get_seen_mask()
        return clip_predictions(values, self.task_model.scale), is_known

    def _predict_without_history(
        self, pairs: Pairs, user_ids: pa.Array, item_ids: pa.Array, thread_pool: ThreadPool
    ) -> tuple[FloatArray, Mask]:
        model = self.model
        get_fallback = model.get_fallback
        values = predict_with_fallback(self.task_model.model, get_fallback, pairs, thread_pool)
        is_known = pairs.get_seen_mask()
        if is_known.all():
            return values, is_known
        is_cold = ~is_known
        cold_pairs = pairs.select_pairs(is_cold)
        cold_mask = to_arrow(is_cold)
        new_users, users, is_known_user = index_unseen_ids(
            user_ids.filter(cold_mask), cold_pairs.users, model.trained_user_count, model.user_table
        )
        new_items, items, is_known_item = index_unseen_ids(
            item_ids.filter(cold_mask), cold_pairs.items, model.trained_item_count, model.item_table
        )
        extended_model = extend_model(self.task_model.model, new_users, new_items)
        if extended_model is not None:
            extended_pairs = Pairs(users, items, cold_pairs.times)
            values[is_cold] = predict_with_fallback(
                extended_model, get_fallback, extended_pairs, thread_pool
            )
            is_known[is_cold] = is_known_user & is_known_item
        return values, is_known

    def _score_pairs(
        self, user_ids: pa.Array, items: IndexArray, location: str, thread_pool: ThreadPool
    ) -> tuple[FloatArray, Mask]:
        """Return the scores by which `recommend` ranks. An unknown item gets 0."""
        values = np.zeros(len(items))
        is_known = items != UNSEEN_INDEX
        distinct_ids, codes = encode_ids(user_ids)
        users_per_batch = _SCORES_PER_BATCH // self.model.n_items + 1
        for members in self.group_users(distinct_ids, location):
            group = members.group
            rows, pair_users = _select_pair_rows(members, codes)
            is_known[rows] &= ~group.popularity.get_user_mask(pair_users)
            users, user_positions = np.unique(pair_users, return_inverse=True)
            order = np.argsort(user_positions)
            sorted_positions = user_positions[order]
            for batch in make_chunk_slices(len(users), users_per_batch):
                scores = group.ranker.scores(users[batch], thread_pool)
                scores = group.popularity.replace_scores(scores, users[batch])
                entries = order[slice(*sorted_positions.searchsorted([batch.start, batch.stop]))]
                score_rows = user_positions[entries] - batch.start
                values[rows[entries]] = scores[score_rows, items[rows[entries]]]
        values[items == UNSEEN_INDEX] = 0
        return values, is_known

    def mask_new_items(self, items: IndexArray) -> IndexArray:
        """Replace the indices of the items without ratings by `UNSEEN_INDEX`."""
        return np.where(items < self.model.trained_item_count, items, UNSEEN_INDEX)

    def fill_timestamps(
        self, pair_count: int, times: NDArray[np.int64] | None = None
    ) -> NDArray[np.int64] | None:
        """Replace missing timestamps by the default. Return None if the model does not use time."""
        default_timestamp = self.task_model.default_timestamp
        if default_timestamp is None:
            return None
        if times is None:
            return np.full(pair_count, default_timestamp)
        return np.where(times == MISSING_TIMESTAMP, default_timestamp, times)


def _select_pair_rows(
    members: GroupMembers, pair_positions: NDArray[np.integer[Any]]
) -> tuple[NDArray[np.intp], IndexArray]:
    """Return the pairs whose user's position is in `members`, and those users' group indices."""
    user_by_position = np.full(pair_positions.max() + 1, UNSEEN_INDEX, np.int32)
    user_by_position[members.positions] = members.users
    users = user_by_position[pair_positions]
    rows = np.flatnonzero(users != UNSEEN_INDEX)
    return rows, users[rows]
