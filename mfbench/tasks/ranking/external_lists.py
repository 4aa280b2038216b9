"""The validation of another tool's lists against a split, and their conversion for scoring."""

import numpy as np
from numpy.typing import NDArray

from mfbench.data.ratings import Pairs
from mfbench.data.scored_pairs import ScoredPairs, compute_pair_keys
from mfbench.kernels.top_k import NO_ITEM
from mfbench.tasks.ranking.scoring import RankedLists, RankingTestSet
from mfbench.utils.errors import InputError


def validate_lists(
    output: ScoredPairs, test_set: RankingTestSet, known_keys: NDArray[np.int64]
) -> None:
    """Raise InputError unless `output` has a valid list for each user of the headline metrics.

    `known_keys` identifies the training and history pairs.
    """
    output.reject_pairs(
        output.keys,
        np.isin(output.keys, known_keys),
        "lists {count} pairs that are training data",
        "Check that the model was trained on this split, and exclude each user's own items.",
    )
    missing_users = np.setdiff1d(test_set.users[~test_set.is_new_user], output.users)
    if len(missing_users):
        raise InputError(
            f"{output.source_name} has no list for {len(missing_users):,} test users, such as "
            f"{output.user_ids[missing_users[0]]!r}. Write a list for every user of the test file."
        )
    test_keys = compute_pair_keys(Pairs(test_set.pair_users, test_set.pair_items, None))
    if np.array_equal(np.sort(output.keys), test_keys):
        raise InputError(
            f"{output.source_name} has exactly the test pairs, so it holds predictions and not "
            "lists. Write each user's top items, or use --task rating."
        )


def select_supported_cutoffs(
    output: ScoredPairs, test_set: RankingTestSet, cutoffs: tuple[int, ...]
) -> tuple[tuple[int, ...], int]:
    """Return the `cutoffs` that the longest list reaches, and the length of that list.

    A list that holds all of its user's candidate items reaches every cutoff.
    """
    list_lengths = np.bincount(output.users, minlength=len(test_set.user_counts))[test_set.users]
    longest_row = list_lengths.argmax()
    max_length = int(list_lengths[longest_row])
    own_item_count = test_set.user_counts[test_set.users[longest_row]]
    if max_length + own_item_count >= np.count_nonzero(test_set.item_counts):
        return cutoffs, max_length
    return tuple(cutoff for cutoff in cutoffs if cutoff <= max_length), max_length


def build_lists(output: ScoredPairs, test_set: RankingTestSet, list_length: int) -> RankedLists:
    """Sort each test user's rows by score, with ties in the order of the source.

    A new user without a list gets the most popular items, as in a run.
    """
    row_indices = np.flatnonzero(np.isin(output.users, test_set.users))
    row_indices = row_indices[np.lexsort((-output.scores[row_indices], output.users[row_indices]))]
    users = output.users[row_indices]
    positions = np.arange(len(users)) - users.searchsorted(users)
    is_listed = positions < list_length
    row_indices = row_indices[is_listed]
    list_rows = test_set.users.searchsorted(users[is_listed])
    items = output.items[row_indices]
    candidate_count = len(np.union1d(np.flatnonzero(test_set.item_counts), items))
    lists = test_set.make_popular_lists(list_length, candidate_count)
    lists.items[list_rows] = NO_ITEM
    lists.items[list_rows, positions[is_listed]] = items
    lists.scores[list_rows, positions[is_listed]] = output.scores[row_indices]
    return lists
