"""The ranking task: metrics, implicit-feedback input, model selection and recommendations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ranking_data import (
    CLICK_FRAME,
    CLICK_MATRIX,
    RANKING_ALGORITHMS,
    make_click_frame,
    make_implicit_ratings,
)

import mfbench
from mfbench.algorithms._shared.rankers import DotProductRanker
from mfbench.data.splits import RandomSplitter, Split
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.base import ScoringOptions
from mfbench.tasks.ranking import task as ranking_task
from mfbench.tasks.ranking.metrics import compute_ranking_metrics, compute_sampled_metrics
from mfbench.tasks.ranking.task import RankingTask
from mfbench.utils.errors import InputError

POPULARITY_PLUGIN = """
import numpy as np, mfbench
from dataclasses import dataclass

@dataclass
class CountModel:
    item_counts: np.ndarray
    def scores(self, users, thread_pool):
        return np.tile(self.item_counts, (len(users), 1))

class Custom(mfbench.Algorithm):
    "Rank items by popularity."
    tasks = ("ranking",)
    def fit(self, train, context):
        return CountModel(train.item_counts)
"""


def make_random_scores():
    return np.random.default_rng(0).normal(size=CLICK_MATRIX.shape)


def add_random_ratings(frame):
    return frame.assign(rating=np.random.default_rng(0).integers(1, 6, len(frame)))


def evaluate_scores(scores, cutoff):
    """Return the metrics of `scores`, and each test user's candidate scores and relevance."""
    ratings = make_implicit_ratings(CLICK_MATRIX)
    is_test = np.random.default_rng(1).random(len(ratings)) < 0.25
    task = RankingTask.from_split(ratings, Split(~is_test, is_test))
    task = task.with_scoring_options(ScoringOptions(f"ndcg@{cutoff}", []))
    candidate_mask = np.ones(CLICK_MATRIX.shape, bool)
    candidate_mask[task.train.users, task.train.items] = False
    test_mask = np.zeros(CLICK_MATRIX.shape, bool)
    test_mask[task.test.users, task.test.items] = True
    queries = [
        (scores[user, candidate_mask[user]], test_mask[user, candidate_mask[user]])
        for user in np.flatnonzero(test_mask.any(axis=1))
    ]
    model = DotProductRanker(scores.astype("f4"), np.eye(CLICK_MATRIX.shape[1], dtype="f4"))
    return task.compute_metrics(model, ThreadPool()), queries


def test_ranking_metrics_match_known_values():
    metrics = compute_ranking_metrics(np.array([[False, True, False, True]]), np.array([5]), 4)
    ndcg = (1 / np.log2(3) + 1 / np.log2(5)) / sum(1 / np.log2(i) for i in range(2, 6))
    expected = [ndcg, 2 / 5, 2 / 4, 2 / 4, 1, 1 / 2, (1 / 2 + 2 / 4) / 5]
    assert [values[0] for values in metrics.values()] == pytest.approx(expected)


def test_ndcg_and_map_match_scikit_learn():
    sklearn_metrics = pytest.importorskip("sklearn.metrics")
    score_matrix = make_random_scores() + CLICK_MATRIX
    metrics, queries = evaluate_scores(score_matrix, 10)
    ndcgs = [
        sklearn_metrics.ndcg_score([relevance], [scores], k=10) for scores, relevance in queries
    ]
    assert metrics["ndcg@10"] == pytest.approx(np.mean(ndcgs))
    average_precisions = [
        sklearn_metrics.average_precision_score(relevance, scores) for scores, relevance in queries
    ]
    metrics, _ = evaluate_scores(score_matrix, 60)
    assert metrics["map@60"] == pytest.approx(np.mean(average_precisions))


@pytest.mark.third_party
@pytest.mark.filterwarnings("ignore")
def test_ranking_metrics_match_trec_eval():
    pytrec_eval = pytest.importorskip("pytrec_eval")
    metrics, queries = evaluate_scores(make_random_scores() + CLICK_MATRIX, 10)
    relevant_items = {}
    top_scores = {}
    for user, (scores, relevance) in enumerate(queries):
        relevant_items[str(user)] = {str(item): 1 for item in np.flatnonzero(relevance)}
        top_scores[str(user)] = {str(item): scores[item] for item in np.argsort(-scores)[:10]}
    trec_names = {"ndcg": "ndcg_cut_10", "recall": "recall_10", "precision": "P_10"}
    trec_names |= {"hit_rate": "success_10", "mrr": "recip_rank", "map": "map_cut_10"}
    evaluator = pytrec_eval.RelevanceEvaluator(relevant_items, set(trec_names.values()))
    user_metrics = evaluator.evaluate(top_scores).values()
    for name, trec_name in trec_names.items():
        expected = np.mean([values[trec_name] for values in user_metrics])
        assert metrics[f"{name}@10"] == pytest.approx(expected)


def test_sampled_metrics_rank_the_test_item_last_among_ties():
    metrics = compute_sampled_metrics(np.array([[1.0, 1, 1], [1, 1, 0], [1, 0, 0]]), 2)
    assert metrics["sampled_hit_rate@2"].tolist() == [0, 1, 1]
    assert metrics["sampled_ndcg@2"] == pytest.approx([0, 1 / np.log2(3), 1])


def test_constant_scores_have_the_recall_of_random_scores():
    random_metrics, _ = evaluate_scores(make_random_scores(), 10)
    constant_metrics, _ = evaluate_scores(np.zeros(CLICK_MATRIX.shape), 10)
    assert constant_metrics["recall@10"] == pytest.approx(random_metrics["recall@10"], abs=0.08)


def test_run_compares_ranking_algorithms_on_a_click_file(run_cli):
    CLICK_FRAME.to_csv("clicks.csv", index=False)
    assert "NDCG@10" in run_cli("run", "clicks.csv", "--out", "out").stdout
    scores = [
        (record.algorithm, record.metrics["ndcg@10"]) for record in mfbench.read_records("out")
    ]
    mean_ndcgs = (
        pd.DataFrame(scores, columns=["algorithm", "ndcg"]).groupby("algorithm").ndcg.mean()
    )
    assert sorted(mean_ndcgs.index) == sorted(RANKING_ALGORITHMS)
    assert mean_ndcgs.drop("popularity").min() > 2 * mean_ndcgs["popularity"]


@pytest.mark.parametrize("matrix", [np.eye(6), np.ones((5, 4)), np.ones((1, 9)), np.ones((9, 1))])
def test_run_succeeds_on_degenerate_click_matrices(matrix):
    config = {
        "task": "ranking",
        "datasets": [{"data": make_click_frame(matrix)}],
        "split": {"repeats": 1, "test": 0.3},
        "algorithms": RANKING_ALGORITHMS,
    }
    statuses = [(record.status, record.message) for record in mfbench.run(config)]
    assert statuses == [("ok", "")] * len(RANKING_ALGORITHMS)


def test_model_selection_blends_and_rating_models_use_the_configured_metric(run_experiment):
    algorithms = (
        {"name": "ease", "tune": {"trials": 3}},
        {"name": "ials", "early_stopping": True},
        {"name": "blend", "params": {"members": ["popularity", "ease"]}},
        "bias",
    )
    records = run_experiment(*algorithms, task="ranking", metric="recall@5", split={"repeats": 1})
    assert [record.status for record in records] == ["ok"] * 4
    assert [list(record.validation) for record in records[:2]] == [["recall@5"]] * 2
    assert all(0 < record.metrics["recall@5"] < 1 for record in records)


def test_validation_set_limits_user_count_without_dropping_ratings(monkeypatch):
    monkeypatch.setattr(ranking_task, "_MAX_VALIDATION_USERS", 20)
    ratings = make_implicit_ratings(CLICK_MATRIX)
    task = RankingTask.from_split(ratings, Split(ratings.values > 0, ratings.values < 0))
    validation_task = task.create_validation_problem(RandomSplitter(), np.random.default_rng(0))
    assert len(validation_task.test_set.users) == 20
    assert len(validation_task.train) + len(validation_task.test) == len(ratings)


def test_tuning_is_independent_of_the_test_set():
    is_test = np.arange(len(CLICK_FRAME)) % 5 == 0
    CLICK_FRAME[~is_test].to_csv("train.csv", index=False)
    config = {
        "task": "ranking",
        "datasets": [{"path": "train.csv", "test": "test.csv"}],
        "algorithms": [{"name": "ease", "tune": {"trials": 4}}],
    }
    records = []
    for offset in (0, 1):
        CLICK_FRAME[is_test][offset::2].to_csv("test.csv", index=False)
        records += mfbench.run(config)
    first_record, second_record = records
    assert first_record.key != second_record.key
    assert first_record.params == second_record.params
    assert first_record.validation == second_record.validation != {}


def test_ranking_plugin_matches_the_equivalent_builtin(write_file):
    config = {
        "task": "ranking",
        "datasets": [{"data": CLICK_FRAME}],
        "split": {"repeats": 1},
        "algorithms": ["custom", "popularity"],
    }
    plugin_path = write_file(POPULARITY_PLUGIN, "custom.py")
    plugin_record, builtin_record = mfbench.run(config, plugins=[plugin_path])
    assert plugin_record.metrics == builtin_record.metrics != {}


@pytest.mark.parametrize(
    ("content", "read_options"),
    [
        ("user,item\n1,10\n1,11\n1,12\n2,10\n3,11\n3,13\n", {}),
        ("Clicks\n\nItem;User\n10;1\n11;1\n12;1\n\n10;2\n11;3\n13;3\n10;1\n", {}),
        ("1 10 11 12\n2 10\n3 11 13\n", {}),
        ("1,10,11,12\n2,10\n3,11,13\n", {"lists": True}),
    ],
)
def test_load_reads_the_same_pairs_from_every_click_format(write_file, content, read_options):
    dataset = mfbench.load(write_file(content), **read_options)
    index_pairs = zip(dataset.ratings.users, dataset.ratings.items, strict=True)
    id_pairs = [dataset.user_ids[user] + dataset.item_ids[item] for user, item in index_pairs]
    assert id_pairs == ["110", "111", "112", "210", "311", "313"]
    assert dataset.is_implicit


def test_load_rejects_a_directory_in_which_only_some_files_have_ratings(write_file):
    write_file("user,item,rating\na,x,4\nb,x,2\n", "parts/part-0.csv")
    directory = write_file("user,item\nc,x\nd,y\n", "parts/part-1.csv").parent
    with pytest.raises(InputError, match=r"part-1.csv.*only some of the files"):
        mfbench.load(directory)


def test_threshold_and_core_filters_match_a_reference_implementation():
    frame = add_random_ratings(CLICK_FRAME)
    expected = frame[frame.rating >= 3]
    previous_row_count = None
    while len(expected) != previous_row_count:
        previous_row_count = len(expected)
        user_counts = expected.groupby("user").rating.transform("size")
        item_counts = expected.groupby("item").rating.transform("size")
        expected = expected[np.minimum(user_counts, item_counts) >= 5]
    dataset = mfbench.load(frame, threshold=3, core=5)
    assert len(dataset.ratings) == len(expected)
    assert set(dataset.user_ids) == set(expected.user)
    assert 0 < len(expected) < (frame.rating >= 3).sum()


@pytest.mark.parametrize("algorithm_name", [*RANKING_ALGORITHMS, "blend"])
def test_recommend_all_matches_single_user_recommendations(run_cli, algorithm_name):
    model = mfbench.fit(CLICK_FRAME, algorithm_name, "model", task="ranking")
    output = run_cli("recommend", "model", "--all").stdout
    header, *rows = (line.split(",") for line in output.splitlines())
    assert header == ["user", "item", "score", "fallback"]
    assert len(rows) == 90 * 10
    item_scores = {item: float(score) for user, item, score, _ in rows if user == "u7"}
    assert item_scores == pytest.approx(dict(model.recommend("u7")), rel=1e-4)
    assert not set(item_scores) & set(CLICK_FRAME.item[CLICK_FRAME.user == "u7"])

    model.item_ids.append("extra item")
    model.save("inconsistent")
    with pytest.raises(InputError, match=r"damaged|corrupt"):
        mfbench.load_model(Path("inconsistent"))


def test_recommend_excludes_items_rated_below_the_threshold():
    frame = add_random_ratings(CLICK_FRAME)
    user_rows = frame[frame.user == "u7"]
    model = mfbench.fit(frame, "ease", threshold=4)
    expected = dict(model.recommend("u7", 99))
    assert expected.keys() == set(model.item_ids) - set(user_rows.item)
    for user, history in (("u7", user_rows[:1]), ("new", user_rows.assign(user="new"))):
        assert dict(model.recommend(user, 99, history=history)) == pytest.approx(expected, abs=1e-5)
    recommendations = model.recommend("new", 99, history=[("new", "i1", 2)])
    assert recommendations.is_fallback
    assert dict(recommendations).keys() == set(model.item_ids) - {"i1"}


def test_fit_without_algorithm_logs_the_selected_algorithm(capsys):
    model = mfbench.fit(CLICK_FRAME)
    assert model.algorithm in RANKING_ALGORITHMS[1:]
    assert f"Chose {model.algorithm}, by NDCG@10 on validation data" in capsys.readouterr().err
