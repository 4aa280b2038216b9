"""Reader of the fixed train/test splits published with the NCF and LightGCN papers."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from mfbench.data.ratings import USER_TEST_SET_NAME, Dataset
from mfbench.io.archives import ArchiveMember, iter_members, translate_archive_errors
from mfbench.io.tables.batches import ReaderPool
from mfbench.io.tables.dataset_builder import NamedRows, build_train_test_dataset
from mfbench.io.tables.options import ReadOptions
from mfbench.io.tables.reader import iter_table_batches
from mfbench.io.tables.rows import RatingRows, read_rows
from mfbench.utils.errors import InputError


def read_published_split(
    path: Path, member_suffixes: tuple[str, ...], threads: int | None
) -> Dataset:
    """Read a split from the archive at `path`.

    `member_suffixes` are the path suffixes of the training set, the test set and, optionally, the
    negative samples.
    """
    train_suffix, test_suffix, *negative_suffixes = member_suffixes
    options = ReadOptions(lists=not negative_suffixes)
    negatives = None
    with translate_archive_errors(path), ReaderPool(threads) as reader_pool:

        def read_member_rows(suffix: str) -> RatingRows:
            loaders = iter_table_batches(_find_member(path, suffix), options, "ratings")
            return read_rows(loaders, options, reader_pool)

        train = read_member_rows(train_suffix)
        test = read_member_rows(test_suffix)
        dataset = build_train_test_dataset(
            NamedRows(train_suffix, train), NamedRows(test_suffix, test), {}, reader_pool
        )
        if negative_suffixes:
            for member in _find_member(path, negative_suffixes[0]):
                negatives = _read_negatives(member, dataset)
    test_sets = {"test": dataset.test_sets[USER_TEST_SET_NAME]}
    return replace(dataset, test_sets=test_sets, negatives=negatives)


def _find_member(path: Path, suffix: str) -> Iterator[ArchiveMember]:
    """Yield the first member whose path ends in `suffix`. Its stream is open during iteration."""
    for member in iter_members(path):
        if member.location.replace("\\", "/").endswith(suffix):
            yield member
            return
    raise InputError(f"{path} holds no {suffix}.")


def _read_negatives(member: ArchiveMember, dataset: Dataset) -> np.ndarray:
    """Return the item indices of the negative samples, with shape (n_users, n_negatives).

    Each line is `(user,test item)` followed by that user's negative items.
    """
    lines = member.stream.read().decode("latin-1").splitlines()
    rows = [re.findall(r"\d+", line) for line in lines]
    index_by_item = {item_id: index for index, item_id in enumerate(dataset.item_ids)}
    try:
        negatives_by_user = {
            user: [index_by_item[item] for item in items] for user, _, *items in rows
        }
        return np.array([negatives_by_user[user] for user in dataset.user_ids], np.int32)
    except (KeyError, ValueError):
        raise InputError(f"{member.location} does not list every user's negatives.") from None
