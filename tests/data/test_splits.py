"""Training, validation and test splits."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import to_triples
from hypothesis import given
from hypothesis import strategies as st

from mfbench import InputError, load
from mfbench.data.splits import (
    ColdStartSplitter,
    KFoldSplitter,
    OfficialSplitter,
    PerUserSplitter,
    RandomSplitter,
    TemporalSplitter,
)
from mfbench.datasets.synthetic import SyntheticRatingsConfig

DATASET = SyntheticRatingsConfig(users=50, items=60, ratings=1000).generate()
SPLITTERS = [
    RandomSplitter(),
    KFoldSplitter(),
    TemporalSplitter(),
    PerUserSplitter(),
    PerUserSplitter(test=2, pick="latest"),
]
NETFLIX_MOVIE_FILE = "3:\n11,4,2003-05-01\n12,2,2003-05-02"


@given(st.sampled_from(SPLITTERS), st.integers(0, 1000))
def test_splitter_partitions_ratings_and_validates_within_training_set(splitter, seed):
    splits = list(splitter.iter_splits(DATASET, seed))
    validation_splitter = splitter.model_copy(update={"score_on": "validation"})
    validation_splits = validation_splitter.iter_splits(DATASET, seed)
    assert len(splits) == splitter.get_n_splits(DATASET) > 0
    for split, validation_split in zip(splits, validation_splits, strict=True):
        assert (split.train ^ split.test).all()
        assert ((validation_split.train ^ validation_split.test) == split.train).all()
        assert not (validation_split.train & validation_split.test).any()


def test_random_splitter_has_requested_test_size():
    splits = RandomSplitter(test=0.2).iter_splits(DATASET, 0)
    assert [split.test.sum() for split in splits] == [200] * 5


def test_random_splitter_depends_only_on_seed_and_repeat_index():
    def compute_digests(seed, repeats):
        splits = RandomSplitter(repeats=repeats).iter_splits(DATASET, seed)
        return [split.compute_digest() for split in splits]

    assert compute_digests(0, 2) == compute_digests(0, 5)[:2]
    assert len({*compute_digests(0, 5), *compute_digests(1, 5)}) == 10


def test_kfold_splitter_tests_every_rating_once():
    test_masks = np.array([split.test for split in KFoldSplitter(folds=7).iter_splits(DATASET, 0)])
    assert (test_masks.sum(0) == 1).all()
    assert set(test_masks.sum(1)) == {142, 143}


def test_temporal_splitter_tests_all_ties_at_cutoff(write_file):
    dataset = load(write_file("1,1,1,10\n1,2,1,20\n1,3,1,30\n1,4,1,30\n1,5,1,30\n1,6,1,40"))
    (split,) = TemporalSplitter(test=0.34).iter_splits(dataset, 0)
    assert split.test.tolist() == [False, False, True, True, True, True]


def test_temporal_splitter_validates_on_latest_training_ratings():
    (split,) = TemporalSplitter(score_on="validation").iter_splits(DATASET, 0)
    assert DATASET.ratings.times[split.train].max() < DATASET.ratings.times[split.test].min()


def test_per_user_splitter_holds_out_latest_and_keeps_one_training_rating():
    (split,) = PerUserSplitter(test=5, pick="latest").iter_splits(DATASET, 0)
    ratings = DATASET.ratings
    assert ratings.user_counts.min() <= 5
    for user, rating_count in enumerate(ratings.user_counts):
        test_times = ratings.times[split.test & (ratings.users == user)]
        train_times = ratings.times[split.train & (ratings.users == user)]
        assert len(test_times) == min(5, rating_count - 1)
        assert (test_times >= train_times.max()).all()


@pytest.mark.parametrize("reveal", [0, 1, 3, 10])
@pytest.mark.parametrize(("axis_name", "new_entity_count"), [("users", 30), ("items", 12)])
def test_cold_start_splitter_reveals_requested_count(axis_name, new_entity_count, reveal):
    users, items = np.nonzero(np.random.default_rng(0).random((300, 120)) < 0.3)
    dataset = load(pd.DataFrame({"user": users, "item": items, "rating": 1.0 + items % 5}))
    fractions = {"users": 0, "items": 0} | {axis_name: 0.1}
    split = ColdStartSplitter(**fractions, reveal=reveal, test=0).split(dataset, 0, 0)
    entity_indices = getattr(dataset.ratings, axis_name)
    new_entities = np.unique(entity_indices[split.test])
    train_counts = np.bincount(entity_indices, split.train)
    assert train_counts[new_entities].tolist() == [reveal] * new_entity_count


def test_official_splitter_removes_probe_from_training_set(write_file, run_experiment):
    train_path = write_file(NETFLIX_MOVIE_FILE, "nf/mv_0000003.txt")
    probe_path = write_file("3:\n12", "nf/probe.txt")
    datasets = [
        {"name": "directory", "path": train_path.parent},
        {"path": train_path, "test": probe_path},
    ]
    records = run_experiment("global-mean", datasets=datasets, split="official")
    assert [(record.n_train, record.n_test, record.rmse) for record in records] == [(1, 1, 2)] * 2


@pytest.mark.parametrize(
    ("splitter", "content", "message"),
    [
        (TemporalSplitter(), "1,7,4\n2,7,3", "needs a timestamp"),
        (TemporalSplitter(), "1,7,4,5\n2,7,3,5", "share one timestamp"),
        (PerUserSplitter(), "1,7,4\n2,7,3", "no rating to score on"),
        (RandomSplitter(), "1,7,4", "no rating to train on"),
        (KFoldSplitter(), "1,7,4\n2,7,3", "fewer ratings than folds=5"),
        (OfficialSplitter(), "1,7,4\n2,7,3", "no official split"),
    ],
)
def test_splitter_rejects_infeasible_split(write_file, splitter, content, message):
    dataset = load(write_file(content))
    with pytest.raises(InputError, match=message):
        list(splitter.iter_splits(dataset, 0))


def test_official_splitter_reports_unmatched_probe_pairs(write_file):
    write_file(NETFLIX_MOVIE_FILE, "nf/mv_0000003.txt")
    dataset = load(write_file("3:\n12\n13\n4:\n11", "nf/probe.txt").parent)
    with pytest.raises(InputError, match="2 of the 3 pairs"):
        list(OfficialSplitter().iter_splits(dataset, 0))


def test_official_splitter_matches_movielens_100k_base_files(real_data_path, write_file):
    archive_path = real_data_path("ml-100k.zip")
    dataset = load(archive_path)
    triples = to_triples(dataset)
    splits = OfficialSplitter().iter_splits(dataset, 0)
    with zipfile.ZipFile(archive_path) as archive:
        for fold, split in zip("12345", splits, strict=True):
            expected = load(write_file(archive.read(f"ml-100k/u{fold}.base")))
            assert [triples[i] for i in np.flatnonzero(split.train)] == to_triples(expected)
