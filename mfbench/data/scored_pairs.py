"""Another tool's predictions or lists, indexed like the dataset that they are evaluated on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mfbench.data.ratings import Mask, Pairs
from mfbench.utils.errors import InputError


@dataclass(frozen=True, eq=False)
class ScoredPairs:
    """Rows of a user, an item and a score, in the order of their source."""

    source_name: str
    users: NDArray[np.int32]
    items: NDArray[np.int32]
    scores: NDArray[np.float32]
    has_scores: bool
    """If false, the source has ranks or only an order, and `scores` merely sorts the rows."""
    user_ids: list[str]
    item_ids: list[str]

    @cached_property
    def keys(self) -> NDArray[np.int64]:
        return compute_pair_keys(Pairs(self.users, self.items, None))

    def check_unique(self) -> None:
        """Raise InputError if a pair has more than one row."""
        sorted_keys = np.sort(self.keys)
        is_repeat = np.append(False, sorted_keys[1:] == sorted_keys[:-1])[: len(sorted_keys)]
        self.reject_pairs(sorted_keys, is_repeat, "repeats {count} pairs", "Keep one row for each.")

    def reject_pairs(self, keys: NDArray[np.int64], mask: Mask, message: str, hint: str) -> None:
        """Raise InputError if `mask` marks any of `keys`. `message` has a `{count}` placeholder."""
        if not mask.any():
            return
        user, item = divmod(int(keys[mask.argmax()]), 1 << 32)
        raise InputError(
            f"{self.source_name} {message.format(count=f'{mask.sum():,}')}, such as user "
            f"{self.user_ids[user]!r} with item {self.item_ids[item]!r}. {hint}"
        )


def compute_pair_keys(pairs: Pairs) -> NDArray[np.int64]:
    """Return one integer per pair, which sorts by user and then by item."""
    return pairs.users.astype(np.int64) << 32 | pairs.items
