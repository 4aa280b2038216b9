"""The scoring of lists: new users, popularity metrics, breakdowns and sampled negatives."""

import numpy as np
import pandas as pd
import pytest

import mfbench
from mfbench.data.splits import Split
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.base import ScoringOptions
from mfbench.tasks.ranking.task import RankingTask
from tests.helpers import make_rating_frame, make_ratings_from_dense

FRAME = make_rating_frame()
IS_TEST = (np.arange(len(FRAME)) % 4 == 0) | FRAME.user.isin(["u1", "u2", "u3"])
TRAIN = FRAME[~IS_TEST]
TEST = FRAME[IS_TEST]


def run_ease(test):
    config = {"datasets": [{"data": TRAIN, "test": test}], "algorithms": ["ease"]}
    return mfbench.run(config | {"task": "ranking", "predictions": True}, out="runs")[0]


def test_new_users_affect_neither_the_headline_nor_the_paired_test():
    record = run_ease(TEST)
    user_metrics = pd.read_parquet("runs/user-metrics").set_index("user")
    new_users = user_metrics[user_metrics.is_new]
    assert set(new_users.index) == set(TEST.user) - set(TRAIN.user)
    assert record.metrics["new_user_ndcg@10"] == pytest.approx(new_users["ndcg@10"].mean())
    assert record.findings["new_users_scored"] == len(new_users)

    reference = run_ease(TEST[TEST.user.isin(TRAIN.user)])
    assert reference.metrics.items() < record.metrics.items()
    assert sum(record.by_user_group.counts) == reference.findings["users_scored"]
    assert sum(record.by_user_group.sums) == pytest.approx(sum(reference.by_user_group.sums))
    assert record.by_activity == reference.by_activity


def test_split_with_only_new_users_warns():
    record = run_ease(TEST[~TEST.user.isin(TRAIN.user)])
    assert record.metrics["ndcg@10"] == record.metrics["new_user_ndcg@10"]
    assert "all metrics are for new users" in record.warnings[0]


def test_popularity_metrics_match_their_definitions():
    test = TEST[TEST.user.isin(TRAIN.user)]
    record = run_ease(test)
    lists = pd.read_parquet("runs/predictions").query("rank <= 10")
    item_counts = TRAIN.item.value_counts()
    popularity = lists.item.map(item_counts)
    information = -np.log2(popularity / TRAIN.user.nunique())
    exposures = lists.item.value_counts().reindex(item_counts.index, fill_value=0).to_numpy()
    mean_difference = np.abs(exposures[:, None] - exposures).mean()
    test = test.merge(lists[["user", "item", "rank"]], how="left")
    test = test.assign(is_hit=test["rank"].notna(), count=test.item.map(item_counts).fillna(0))
    tail = test[test["count"] < item_counts.iloc[int(np.ceil(len(item_counts) / 5)) - 1]]
    expected = {
        "average_popularity@10": popularity.groupby(lists.user).mean().mean(),
        "novelty@10": information.groupby(lists.user).mean().mean(),
        "gini@10": mean_difference / (2 * exposures.mean()),
        "tail_recall@10": tail.groupby("user").is_hit.mean().mean(),
    }
    assert min(expected.values()) > 0
    assert {name: record.metrics[name] for name in expected} == pytest.approx(expected)
    bin_edges = [*record.by_popularity.floors, np.inf]
    hit_counts, _ = np.histogram(test["count"][test.is_hit], bin_edges)
    assert record.by_popularity.sums == hit_counts.tolist()


class ItemIndexRanker:
    def scores(self, users, thread_pool):
        return np.tile(np.arange(1, 5, dtype=np.float32), (len(users), 1))


def test_test_item_among_its_negatives_does_not_outrank_itself():
    ratings = make_ratings_from_dense(np.array([[1, np.nan, 1, np.nan], [1, 1, 1, 1]]))
    is_test = (ratings.users == 0) & (ratings.items == 2)
    negatives = np.array([[1, 2, 3], [0, 0, 0]], np.int32)
    problem = RankingTask.from_split(ratings, Split(~is_test, is_test, negatives))
    problem = problem.with_scoring_options(ScoringOptions("sampled_ndcg@2", []))
    metrics = problem.compute_metrics(ItemIndexRanker(), ThreadPool())
    assert metrics["sampled_ndcg@2"] == pytest.approx(1 / np.log2(3))
