"""The reader of another tool's output: rows of a user, an item and a score."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mfbench.data.entity_table import EntityTable
from mfbench.data.ratings import UNSEEN_INDEX, Dataset
from mfbench.data.scored_pairs import ScoredPairs
from mfbench.io.archives import translate_archive_errors
from mfbench.io.tables.batches import ReaderPool
from mfbench.io.tables.layout import TableLayout
from mfbench.io.tables.options import ID_ROLES, ReadOptions
from mfbench.io.tables.reader import iter_source_batches
from mfbench.io.tables.rows import read_rows
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError

_SCORE_NAMES = ("score", "prediction", "predicted", "pred", "estimate", "est", "rank")


def read_scored_pairs(source: Any, dataset: Dataset, unfiltered: Dataset) -> ScoredPairs:
    """Read `source`, a path or a Python table, and index its ids as in `dataset`.

    `unfiltered` is `dataset` before its filters. Rows whose id the filters removed are dropped, and
    any other unknown id is an error.
    """
    name = str(source) if isinstance(source, Path) else "the output"
    with translate_archive_errors(name), ReaderPool(None) as reader_pool:
        first_loader = next(iter(iter_source_batches(source, ReadOptions(), "pairs")), None)
        if first_loader is None:
            raise InputError(f"{name} has no rows. Each needs a user, an item and a score.")
        layout = first_loader().layout
        roles = [role if role in ID_ROLES else "skip" for role in layout.roles]
        score_index, is_rank = _find_score_column(layout, name)
        if score_index is not None:
            roles[score_index] = "rating"
        options = ReadOptions(columns=list(roles), header=layout.column_names is not None)
        rows = read_rows(iter_source_batches(source, options, "ratings"), options, reader_pool)
    for note in rows.notes:
        log_info(f"{name}: {note}")
    users = _index_ids(rows.user_ids, dataset.user_ids, unfiltered.user_ids, name, "user")
    items = _index_ids(rows.item_ids, dataset.item_ids, unfiltered.item_ids, name, "item")
    users = users[rows.users]
    items = items[rows.items]
    is_retained = (users != UNSEEN_INDEX) & (items != UNSEEN_INDEX)
    if not is_retained.all():
        log_info(f"{name}: rows ignored because of the filters: {(~is_retained).sum():,}")
    scores = np.zeros(len(users), np.float32) if rows.values is None else rows.values
    return ScoredPairs(
        name,
        users[is_retained],
        items[is_retained],
        (-scores if is_rank else scores)[is_retained],
        rows.values is not None and not is_rank,
        dataset.user_ids,
        dataset.item_ids,
    )


def _find_score_column(layout: TableLayout, source_name: str) -> tuple[int | None, bool]:
    """Return the index of the column that orders the items, if any, and whether it is a rank."""
    indices = [index for index, role in enumerate(layout.roles) if role not in ID_ROLES]
    names = layout.column_names or ("",) * len(layout.roles)
    index_by_name = {names[index].strip().lower(): index for index in indices}
    for name in _SCORE_NAMES:
        if name in index_by_name:
            return index_by_name[name], name == "rank"
    if len(indices) > 1:
        raise InputError(
            f"{source_name} has {len(indices)} columns besides the user and the item. "
            "Name the one to evaluate `score` in a header."
        )
    return (indices[0] if indices else None), False


def _index_ids(
    ids: pa.Array, retained_ids: list[str], known_ids: list[str], source_name: str, role: str
) -> NDArray[np.int32]:
    """Return the index of each of `ids` in `retained_ids`. Each must be among `known_ids`."""
    id_list = ids.to_pylist()
    unknown_ids = sorted(set(id_list) - set(known_ids))
    if unknown_ids:
        raise InputError(
            f"{source_name} has {len(unknown_ids):,} {role} ids that are not in the split, such as "
            f"{unknown_ids[0]!r}. The split's look like {known_ids[0]!r}. Write the original ids, "
            "with the user first."
        )
    return EntityTable(retained_ids).get_indices(id_list).astype(np.int32)
