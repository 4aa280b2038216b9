"""Test users and items without training data, for models that support cold-start prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mfbench.algorithms.capabilities import extend_model
from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import Pairs, Ratings
from mfbench.data.splits import Split


@dataclass(frozen=True, eq=False)
class UnseenEntities:
    """The ids and features of the users and items that occur only in the test set."""

    users: EntityTable
    items: EntityTable
    pairs: Pairs
    """All test pairs. The indices of unseen entities follow those of the training entities."""

    @staticmethod
    def from_split(ratings: Ratings, split: Split, test: Ratings) -> "UnseenEntities | None":
        """Return the unseen entities, or None if there are none or `ratings` has no entity tables.

        `ratings` uses the dataset's indices, and `test` uses the training set's.
        """
        if not ratings.entity_tables or test.get_seen_mask().all():
            return None
        user_table, item_table = ratings.entity_tables
        unseen_tables = []
        pair_indices = []
        for table, dataset_indices, test_indices, train_count in (
            (user_table, ratings.users, test.users, test.n_users),
            (item_table, ratings.items, test.items, test.n_items),
        ):
            is_unseen = test_indices < 0
            unseen_indices, offsets = np.unique(
                dataset_indices[split.test][is_unseen], return_inverse=True
            )
            unseen_tables.append(table.select_rows(unseen_indices))
            extended_indices = test_indices.copy()
            extended_indices[is_unseen] = train_count + offsets
            pair_indices.append(extended_indices)
        pairs = Pairs(pair_indices[0], pair_indices[1], test.times)
        return UnseenEntities(unseen_tables[0], unseen_tables[1], pairs)

    def extend_model(self, model: Any) -> Any:
        """Return `model` extended to the unseen entities, or None if it does not support that."""
        return extend_model(model, self.users, self.items)
