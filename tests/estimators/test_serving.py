"""The default `fit`, and the queries of a saved model: lists, scores, explanations and factors."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from feature_dataset import FEATURE_OPTIONS, ITEM_CATEGORIES, ITEM_FEATURES, RATINGS, WARM_RATINGS

import mfbench
from mfbench import InputError
from mfbench.tasks.rating.task import RatingTask

LINEAR_ALGORITHMS = ("ease", "item-knn", "graph-filter", "ials")


def make_clustered_clicks(user_count=60):
    """Return clicks in which user u picks 6 of the 12 items of cluster u % 3, from 100 on."""
    rng = np.random.default_rng(0)
    rows = [
        (user, 100 + 12 * (user % 3) + item)
        for user in range(user_count)
        for item in rng.choice(12, 6, replace=False)
    ]
    return pd.DataFrame(rows, columns=["user", "item"])


def get_clusters(item_ids):
    return {(int(item_id) - 100) // 12 for item_id in item_ids}


def read_output(result):
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout))


CLICKS = make_clustered_clicks()
# Item 900 is the most popular. Each `once` user has one item that nobody else has.
ONE_CLICK_ROWS = [
    *((f"regular{user}", item) for user in range(12) for item in (900, 901 + user % 3)),
    *((f"once{user}", 10 + user) for user in range(20)),
]


@pytest.fixture
def fast_rating_candidates(monkeypatch):
    monkeypatch.setattr(RatingTask, "list_candidates", lambda _: [("bias", {})])


def test_default_fit_predicts_with_rating_model_and_recommends_with_ranking_model(
    fast_rating_candidates, run_cli, write_file
):
    ratings = CLICKS.assign(rating=np.random.default_rng(0).integers(5, size=len(CLICKS)))
    mfbench.fit(ratings, output="model")
    predictor = mfbench.load_model("model")
    expected = mfbench.fit(ratings, "bias").predict(CLICKS)
    assert np.array_equal(predictor.predict(CLICKS), expected)
    lists = read_output(run_cli("recommend", "model", "--all", "--count", 3))
    assert np.mean((lists.item - 100) // 12 == lists.user % 3) > 0.95
    assert lists.merge(CLICKS).empty
    assert predictor.predict(lists[["user", "item"]], scores=True) == pytest.approx(lists.score)
    updated = predictor.with_history([("new", 100), ("new", 101)])
    assert get_clusters(dict(updated.recommend("new", 5))) == {0}
    assert mfbench.fit(ratings, task="rating").recommendation_algorithm == "bias"


def test_default_fit_never_recommends_disliked_items(fast_rating_candidates):
    critic_ratings = pd.DataFrame({"user": 99, "item": range(100, 130), "rating": -2.0})
    ratings = pd.concat([CLICKS.assign(rating=CLICKS.item % 3 + 1.0), critic_ratings])
    mfbench.fit(ratings, output="model")
    recommendations = mfbench.load_model("model").recommend(99)
    assert recommendations.is_fallback
    assert set(dict(recommendations)) == set(map(str, range(130, 136)))


def test_fit_accepts_loaded_dataset():
    dataset = mfbench.load(CLICKS)
    assert mfbench.fit(dataset, "ease").recommend(0) == mfbench.fit(CLICKS, "ease").recommend(0)
    with pytest.raises(InputError, match="Pass it to `load`"):
        mfbench.fit(dataset, "ease", header=True)


@pytest.mark.parametrize("algorithm_name", LINEAR_ALGORITHMS)
def test_users_without_evidence_get_popular_items(algorithm_name, run_cli):
    predictor = mfbench.fit(ONE_CLICK_ROWS, algorithm_name, "model")
    for user_id, history in ("once7", None), ("unknown", None), ("new", [("new", 17)]):
        recommendations = predictor.recommend(user_id, 2, history=history)
        assert recommendations == [("900", 12), ("901", 4)]
        assert recommendations.is_fallback
    assert not predictor.recommend("new", history=[("new", 901)]).is_fallback
    lists = read_output(run_cli("recommend", "model", "--all", "--count", 1))
    assert (lists.fallback == lists.user.str.startswith("once")).all()
    assert (lists.item[lists.fallback == 1] == 900).all()


def test_zero_scores_are_ordered_by_popularity():
    rows = [*ONE_CLICK_ROWS, ("a", 1), ("a", 2), ("b", 1)]
    predictor = mfbench.fit(rows, "item-knn")
    assert list(dict(predictor.recommend("b", 3))) == ["2", "900", "901"]
    lists = predictor.recommend_frame(count=3)
    assert lists.item[lists.user == "b"].tolist() == [2, 900, 901]


def test_new_item_is_recommended_by_rating_model_as_predict_ranks_it():
    new_item_id = ITEM_FEATURES.id[ITEM_CATEGORIES == 1].iloc[0]
    mfbench.fit(RATINGS[RATINGS.item != new_item_id], "biased-mf", "model", **FEATURE_OPTIONS)
    predictor = mfbench.load_model("model")
    values = dict(predictor.recommend("u1", 200))
    assert values[new_item_id] == pytest.approx(predictor.predict([("u1", new_item_id)])[0])
    assert list(values.values()) == pytest.approx(sorted(values.values(), reverse=True), abs=1e-5)


@pytest.mark.parametrize("algorithm_name", [None, "ease"])
def test_new_item_is_recommended_by_ranking_model_to_users_of_its_category(algorithm_name):
    features = pd.DataFrame({"item": range(100, 136), "genre": np.repeat(list("abc"), 12)})
    predictor = mfbench.fit(CLICKS[CLICKS.item != 100], algorithm_name, item_features=features)
    lists = predictor.recommend_frame(count=5)
    assert set(lists.user[lists.item == 100]) == set(range(0, 60, 3))
    assert "100" in dict(predictor.recommend("new", history=[("new", 101), ("new", 102)]))
    assert "100" not in dict(predictor.recommend(0, 50, history=[(0, 100)]))
    assert get_clusters(predictor.similar(100).similar_item) == {0}


def test_ridge_recommends_to_user_known_only_from_features():
    predictor = mfbench.fit(WARM_RATINGS, "ridge", **FEATURE_OPTIONS)
    recommendations = predictor.recommend("u0", 3)
    expected = predictor.predict([("u0", item_id) for item_id, _ in recommendations])
    assert [value for _, value in recommendations] == pytest.approx(expected)
    assert not recommendations.is_fallback


def test_item_filters_restrict_lists(run_cli, write_file):
    predictor = mfbench.fit(CLICKS, "ease", "model")
    ranked_ids = list(dict(predictor.recommend(0, 50)))
    included_path = write_file("item_id\n" + "\n".join(ranked_ids[2:6]), "included.txt")
    excluded_path = write_file(f"{ranked_ids[3]}\r\n999\r\n", "excluded.txt")
    filters = "--include-items", included_path, "--exclude-items", excluded_path
    expected = [int(ranked_ids[index]) for index in (2, 4, 5)]
    for selection in ["--user", 0], ["--all"]:
        lists = read_output(run_cli("recommend", "model", *selection, *filters))
        assert lists.item[lists.user == 0].tolist() == expected
    assert set(dict(predictor.recommend("unknown", include_items=[101, 130]))) == {"101", "130"}
    assert predictor.recommend(0, include_items=[]) == []
    with pytest.raises(InputError, match="no item of the model"):
        predictor.recommend(0, include_items=["other"])
    with pytest.raises(InputError, match=r"'101\.0'"):
        predictor.recommend(0, exclude_items=[101.0])


def test_predict_scores_candidates_with_ranking_model():
    predictor = mfbench.fit(CLICKS, "ials").with_history([("new", 100)])
    lists = predictor.recommend_frame([7, "new", "unknown", 2], 4).sample(frac=1, random_state=0)
    pairs = [*zip(lists.user.astype(str), lists.item, strict=True), ("7", 999)]
    (batch,) = predictor.stream(pairs)
    assert batch.values == pytest.approx([*lists.score, 0], abs=1e-5)
    assert batch.seen.tolist() == [*~lists.fallback, False]


@pytest.mark.parametrize("algorithm_name", [*LINEAR_ALGORITHMS, "popularity"])
def test_similar_lists_items_of_same_cluster(algorithm_name, run_cli):
    predictor = mfbench.fit(CLICKS, algorithm_name, "model")
    frame = predictor.similar(115, 5)
    assert get_clusters(frame.similar_item) == {1}
    assert 115 not in set(frame.similar_item)
    assert frame.score.is_monotonic_decreasing
    output = read_output(run_cli("similar", "model", "--item", 115, "--count", 5))
    pd.testing.assert_frame_equal(output, frame, check_dtype=False)
    assert run_cli("similar", "model", "--item", 7).exit_code == 2


@pytest.mark.parametrize("algorithm_name", LINEAR_ALGORITHMS)
@pytest.mark.parametrize("user_count", [60, 21])  # `ease` has a primal and a dual form
def test_contributions_sum_to_score(algorithm_name, user_count):
    history = [("new", 100), ("new", 103), ("new", 125)]
    predictor = mfbench.fit(make_clustered_clicks(user_count), algorithm_name)
    recommendations = predictor.recommend("new", 1, history=history)
    ((item_id, score),) = recommendations
    frame = predictor.explain("new", item_id, history=history)
    assert frame.contribution.sum() == pytest.approx(score, rel=1e-4)
    assert get_clusters(frame.history_item[:1]) == get_clusters([item_id])


def test_recommend_command_lists_largest_contributions(run_cli):
    predictor = mfbench.fit(CLICKS, "item-knn", "model")
    lists = read_output(run_cli("recommend", "model", "--user", 4, "--explain", "--count", 2))
    expected = predictor.explain(4, lists.item[1], 3).history_item
    assert lists.history_items[1] == "|".join(map(str, expected))
    with pytest.raises(InputError, match="not linear"):
        mfbench.fit(RATINGS, "bias").explain("u1", "i1")


@pytest.mark.parametrize("algorithm_name", ["biased-mf", "svdpp", "ials"])
def test_exported_factors_reproduce_predictions(algorithm_name, run_cli):
    params = {"rank": 4, "epochs": 3} | ({"backoff": 0} if algorithm_name == "svdpp" else {})
    predictor = mfbench.fit(WARM_RATINGS, algorithm_name, params=params)
    predictor = predictor.with_history([("new", "i1", 4), ("u1", "i2", 1)])
    predictor.save("model")
    assert run_cli("export", "model", "--output", "factors").exit_code == 0
    users, items = (pd.read_csv(f"factors/{name}.csv", index_col=0) for name in ("users", "items"))
    assert list(users) == ["bias", "factor_1", "factor_2", "factor_3", "factor_4"]
    assert users.index.is_unique
    pairs = [("new", "i5"), ("u1", "i7"), ("u2", "i7")]
    actual = []
    for user_id, item_id in pairs:
        user_bias, *user_factors = users.loc[user_id]
        item_bias, *item_factors = items.loc[item_id]
        actual.append(user_bias + item_bias + np.dot(user_factors, item_factors))
    assert actual == pytest.approx(predictor.predict(pairs), abs=1e-4)
    assert "not an empty directory" in run_cli("export", "model", "--output", "factors").stderr


@pytest.mark.parametrize("id_type", [int, str])
def test_frames_have_id_types_of_training_data(id_type):
    predictor = mfbench.fit(CLICKS.astype(id_type), "ials", params={"rank": 4})
    frames = predictor.recommend_frame([3]), predictor.explain(3, 100), *predictor.export()
    for frame in *frames, predictor.similar(100):
        for name in {"user", "item", "similar_item", "history_item"} & set(frame):
            assert set(map(type, frame[name].tolist())) == {id_type}
    with pytest.raises(InputError, match="no latent factors"):
        mfbench.fit(CLICKS, "ease").export()


def test_titles_are_printed_without_control_characters(run_cli):
    titles = pd.DataFrame({"item": range(100, 136), "title": "\x1b[2J\x9bFilm"})
    mfbench.fit(CLICKS, "ease", "model", item_features=titles)
    for arguments in ["recommend", "model", "--all"], ["similar", "model", "--item", 100]:
        assert set(read_output(run_cli(*arguments, "--titles")).title) == {r"\x1b[2J\x9bFilm"}


def test_predictor_with_history_can_be_pickled():
    predictor = mfbench.fit(CLICKS, "ease").with_history([("new", 100)])
    assert pickle.loads(pickle.dumps(predictor)).recommend("new") == predictor.recommend("new")


def test_plugin_model_fields_are_not_taken_for_capabilities(run_cli):
    Path("fields.py").write_text(
        """
from dataclasses import dataclass
import numpy as np
import mfbench

@dataclass
class Means:
    factors: np.ndarray
    scores: np.ndarray
    intervals: np.ndarray
    outliers: np.ndarray
    folded: bool = True
    extended: bool = True

    def predict(self, pairs, thread_pool):
        return self.scores[pairs.items]

class Fields(mfbench.Algorithm):
    def fit(self, train, context):
        means = np.bincount(train.items, train.values) / train.item_counts
        return Means(means, means, means, means)
"""
    )
    config = {"datasets": [{"name": "ratings", "data": RATINGS}], "algorithms": ["fields"]}
    for task in "rating", "ranking":
        settings = {"task": task, "split": {"repeats": 1}}
        (record,) = mfbench.run(config | settings, plugins=["fields.py"], out=task)
        assert record.status == "ok", record.message
    mfbench.fit(RATINGS, "fields", "model", plugins=["fields.py"])
    arguments = "--user", "u1", "--rated", "--plugin", "fields.py"
    lists = read_output(run_cli("recommend", "model", *arguments))
    assert lists.item[0] == RATINGS.groupby("item").rating.mean().idxmax()


def test_saved_model_gives_the_lists_that_run_scores():
    train = pd.DataFrame([*ONE_CLICK_ROWS, ("a", 1), ("a", 2), ("b", 1)], columns=["user", "item"])
    test = pd.DataFrame({"user": ["once7", "b", "regular0", "unknown"], "item": 902})
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    dataset = {"name": "clicks", "path": "train.csv", "test": "test.csv"}
    config = {"datasets": [dataset], "task": "ranking", "algorithms": ["item-knn"]}
    mfbench.run(config | {"predictions": True}, out="runs")
    (path,) = Path("runs").glob("**/predictions/*.parquet")
    scored_lists = pd.read_parquet(path).sort_values("rank").groupby("user").item.agg(list)
    predictor = mfbench.fit(train, "item-knn")
    for user_id in test.user:
        assert list(dict(predictor.recommend(user_id))) == scored_lists[user_id][:10]
