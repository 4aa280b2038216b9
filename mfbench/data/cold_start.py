"""Cold-start sampling: hold out entire users and items, except for a few revealed ratings."""

import numpy as np

from mfbench.data.ratings import Mask, Ratings

WARM, NEW_USER, NEW_ITEM, BOTH_NEW = range(4)
COLD_START_GROUPS = ("warm", "new_user", "new_item", "both_new")


def assign_cold_start_groups(
    ratings: Ratings, user_fraction: float, item_fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Mark random users and items as new, and return each rating's index in `COLD_START_GROUPS`."""
    is_new_user = _sample_new_entity_mask(ratings.n_users, user_fraction, rng)
    is_new_item = _sample_new_entity_mask(ratings.n_items, item_fraction, rng)
    groups = NEW_USER * is_new_user[ratings.users] + NEW_ITEM * is_new_item[ratings.items]
    return groups.astype(np.int8)


def _sample_new_entity_mask(entity_count: int, fraction: float, rng: np.random.Generator) -> Mask:
    """Select `fraction` of the entities at random: at least one, unless `fraction` is 0."""
    new_count = 0
    if fraction:
        new_count = max(min(round(fraction * entity_count), entity_count - 1), 1)
    return rng.permutation(entity_count) < new_count


def sample_cold_start_test_mask(
    ratings: Ratings,
    groups: np.ndarray,
    reveal_count: int,
    warm_test_fraction: float,
    rng: np.random.Generator,
) -> Mask:
    """Return the test mask of a cold-start split.

    Each new user and item keeps up to `reveal_count` ratings in the training set. For the same
    `rng` state, the ratings revealed by a smaller `reveal_count` are a subset of those revealed by
    a larger one. Each warm rating is tested with probability `warm_test_fraction`.
    """
    random_keys = rng.random(len(ratings), np.float32)
    test_mask = (groups != WARM) | (random_keys < warm_test_fraction)
    for group, entity_indices in (NEW_USER, ratings.users), (NEW_ITEM, ratings.items):
        group_rows = np.flatnonzero(groups == group)
        group_rows = group_rows[np.lexsort((random_keys[group_rows], entity_indices[group_rows]))]
        sorted_entities = entity_indices[group_rows]
        starts = sorted_entities.searchsorted(sorted_entities, "left")
        stops = sorted_entities.searchsorted(sorted_entities, "right")
        # At least one rating of each entity stays in the test set.
        revealed_counts = np.minimum(reveal_count, stops - starts - 1)
        test_mask[group_rows[np.arange(len(group_rows)) - starts < revealed_counts]] = False
    return np.asarray(test_mask)
