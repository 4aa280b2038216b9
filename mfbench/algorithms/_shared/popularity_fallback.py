"""The rule that recommends popular items where a ranking model has no evidence."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mfbench.algorithms.capabilities import Ranker
from mfbench.data.ratings import Mask, compute_row_sums
from mfbench.kernels.factors import FloatArray, IndexArray
from mfbench.kernels.sparse import CSRMatrix

_TIE_BREAK_SCALE = np.float32(1e-30)  # times any item count, it is below every meaningful score


@dataclass(frozen=True)
class PopularityFallback:
    """Orders by popularity the items with a score of 0, and all items of users without evidence.

    A user has no evidence if no other user links any of their items to a second item.
    """

    item_counts: FloatArray
    link_counts: FloatArray
    """For each item, the number of its training users that also have another item."""
    user_mask: Mask | None = None
    """Marks the users without evidence, by the ranker's user index."""

    @classmethod
    def from_interactions(cls, train: CSRMatrix) -> Self:
        """Count the users of each item. Columns without entries are items that are not trained."""
        item_counts = compute_row_sums(train.columns, None, train.n_columns)
        single_items = train.columns[train.indptr[:-1][np.diff(train.indptr) == 1]]
        link_counts = item_counts - np.bincount(single_items, minlength=train.n_columns)
        return cls(item_counts.astype(np.float32), link_counts)

    def for_users(self, ranker: Ranker, interactions: CSRMatrix, is_trained: bool = True) -> Self:
        """Return the fallback for the users of `ranker`, whose rows are in `interactions`.

        `is_trained` is false for folded-in users, whose rows are not part of the counts.
        """
        if not ranker.is_collaborative:
            return replace(self, user_mask=None)
        own_links = (np.diff(interactions.indptr) > 1) & is_trained
        has_evidence = np.where(
            own_links,
            _find_nonzero_rows(interactions.indptr, (self.link_counts > 1)[interactions.columns]),
            _find_nonzero_rows(interactions.indptr, (self.link_counts > 0)[interactions.columns]),
        )
        return replace(self, user_mask=~has_evidence)

    def get_user_mask(self, users: IndexArray) -> Mask:
        """Return whether each of `users` has no evidence."""
        return np.zeros(len(users), np.bool_) if self.user_mask is None else self.user_mask[users]

    def replace_scores(self, scores: FloatArray, users: IndexArray) -> FloatArray:
        """Return `scores`, with the item counts in the rows of the users without evidence."""
        user_mask = self.get_user_mask(users)
        return np.where(user_mask[:, None], self.item_counts, scores) if user_mask.any() else scores

    def break_ties(self, scores: FloatArray) -> FloatArray:
        """Return `scores`, with each 0 replaced by a tiny value that increases with popularity."""
        return np.where(scores == 0, _TIE_BREAK_SCALE * self.item_counts, scores)


def _find_nonzero_rows(indptr: NDArray[np.int64], entry_mask: Mask) -> Mask:
    """Return whether each row of a CSR matrix has an entry in `entry_mask`."""
    has_entries = np.diff(indptr) > 0
    row_mask = np.zeros(len(has_entries), np.bool_)
    row_mask[has_entries] = np.logical_or.reduceat(entry_mask, indptr[:-1][has_entries])
    return row_mask
