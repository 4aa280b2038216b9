"""Detection of query pairs whose user and item columns are swapped."""

import pyarrow as pa

from mfbench.data.ratings import UNSEEN_INDEX
from mfbench.estimators.id_index import encode_ids
from mfbench.estimators.serving import ModelServer
from mfbench.io.tables.reader import QueryPairBatch
from mfbench.utils.errors import InputError

_SAMPLE_SIZE = 2000
_MIN_UNKNOWN_IDS = 10
_MIN_UNKNOWN_RATIO = 10


def check_pair_orientation(server: ModelServer, batch: QueryPairBatch, location: str) -> None:
    """Raise InputError if the ids in the first rows of `batch` fit the model only when swapped."""
    users = batch.users[:_SAMPLE_SIZE]
    items = batch.items[:_SAMPLE_SIZE]
    known_pairs, unknown_users, unknown_items = _count_matches(server, users, items)
    if not unknown_users + unknown_items:
        return
    swapped_known_pairs, *swapped_unknown_counts = _count_matches(server, items, users)
    # With overlapping integer ids, many pairs fit in both orders.
    unknown_limit = _MIN_UNKNOWN_IDS + _MIN_UNKNOWN_RATIO * sum(swapped_unknown_counts)
    has_excess_unknown_ids = unknown_users + unknown_items >= unknown_limit
    # In a program, a few new users with known items, or the reverse, are an ordinary query.
    is_implausible = batch.is_text_file or (unknown_users and unknown_items)
    has_no_match = not known_pairs and is_implausible
    if 2 * swapped_known_pairs > len(users) and (has_no_match or has_excess_unknown_ids):
        raise InputError(
            f"{location}: pairs without a header are read as user,item, but the model knows "
            f"{known_pairs:,} of the first {len(users):,} in that order and "
            f"{swapped_known_pairs:,} as item,user. Add a header, or state the order with "
            "`columns`, such as --columns item,user."
        )


def _count_matches(server: ModelServer, users: pa.Array, items: pa.Array) -> tuple[int, int, int]:
    """Count the known pairs, the distinct unknown users and the distinct unknown items."""
    model = server.model
    user_ids, user_codes = encode_ids(users)
    item_ids, item_codes = encode_ids(items)
    is_known_user = model.user_index.get_indices(users.unique()) != UNSEEN_INDEX
    is_known_user |= server.history.user_index.get_indices(user_ids) != UNSEEN_INDEX
    is_known_user |= model.user_table.get_indices(user_ids) >= 0
    is_known_item = model.item_index.get_indices(items.unique()) != UNSEEN_INDEX
    is_known_item |= model.item_table.get_indices(item_ids) >= 0
    known_pair_count = (is_known_user[user_codes] & is_known_item[item_codes]).sum()
    return int(known_pair_count), int((~is_known_user).sum()), int((~is_known_item).sum())
