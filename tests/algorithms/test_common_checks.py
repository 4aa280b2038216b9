"""Checks that every algorithm must pass. The registry enrolls a new algorithm automatically."""

from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest
from helpers import (
    compute_test_rmse,
    draw_planted_instance,
    get_fast_params,
    make_rating_frame,
    make_rating_problem,
    make_ratings_from_dense,
)
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import mfbench
from mfbench.algorithms._shared.graphical_model import GraphicalModel
from mfbench.algorithms._shared.rankers import DotProductRanker, as_ranker
from mfbench.algorithms.base import Skipped
from mfbench.algorithms.registry import find_algorithm, is_peer, list_algorithm_names
from mfbench.data.splits import Split
from mfbench.datasets.synthetic import SyntheticRatingsConfig
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.rating.task import RatingTask
from mfbench.tasks.registry import find_task, list_task_names
from mfbench.training.trainer import Trainer

PLANTED_RANK = 2
RECOVERY_TASKS = ("completion", "decomposition", "sensing")
SAVED_MODEL_TASKS = ("rating", "ranking")
BUILTIN_NAMES = [name for name in list_algorithm_names() if not is_peer(name)]
# Most algorithms also accept completion and decomposition, through the code of their first task.
CASES = [
    (name, task)
    for name in BUILTIN_NAMES
    for index, task in enumerate(find_algorithm(name).tasks)
    if index == 0 or task not in ("completion", "decomposition")
]


def select_names(task):
    return [name for name, case_task in CASES if case_task == task]


def select_cases(*tasks):
    return [(name, task) for name, task in CASES if task in tasks]


def make_peer_params(task):
    return [
        pytest.param(name, marks=pytest.mark.third_party)
        for name in list_algorithm_names()
        if is_peer(name) and task in find_algorithm(name).tasks
    ]


def skip_if_not_installed(name):
    try:
        find_algorithm(name)().get_revisions()
    except Skipped as reason:
        pytest.skip(str(reason))


def make_ranking_problem(n_users, n_items):
    """Return interactions with four planted user-item clusters and skewed item popularity."""
    rng = np.random.default_rng(0)
    is_same_cluster = np.arange(n_users)[:, None] % 4 == np.arange(n_items) % 4
    probabilities = np.where(is_same_cluster, 0.7, 0.03) * rng.uniform(0.3, 1, n_items) ** 2
    has_interaction = rng.random(probabilities.shape) < probabilities
    ratings = make_ratings_from_dense(np.where(has_interaction, 1.0, np.nan))
    test_mask = rng.random(len(ratings)) < 0.2
    return find_task("ranking").from_split(ratings, Split(~test_mask, test_mask))


def make_problem(task, is_large=False):
    """Return a planted problem. A large one has enough work to be divided among threads."""
    task_class = find_task(task)
    if task == "rating":
        if is_large:
            return make_rating_problem(1200, 400, 60_000)
        return make_rating_problem(noise=0.4, rank=3)
    if task == "ranking":
        return make_ranking_problem(1200, 400) if is_large else make_ranking_problem(300, 120)
    if task in RECOVERY_TASKS:
        size = 150 if is_large else 60
        options = {
            "completion": {"rows": size, "rate": 0.6},
            "decomposition": {"rows": size, "rate": 1.0, "outliers": 0.02},
            "sensing": {"rows": size // 6, "oversampling": 8, "sampling": "gaussian"},
        }
        return task_class.from_planted(draw_planted_instance(rank=PLANTED_RANK, **options[task]))
    options = {
        "clustering": {"points": 60 if is_large else 30},
        "graph": {"variables": 36},
    }
    (provider_class,) = task_class.providers.values()
    return task_class(**provider_class(**options[task]).generate_problem(np.random.default_rng(0)))


def get_case_params(name, task):
    """Return parameters with which a fit takes only a few iterations."""
    params = get_fast_params(find_algorithm(name))
    if name == "alm":
        params["epochs"] = 10  # Its first iterates are zero.
    if task == "graph":
        params.pop("hidden", None)  # A flag here, and a layer size in the neural models.
    if task == "ranking" and "members" in params:
        params["members"] = [{"name": "bpr", "params": {"epochs": 3}}, "popularity"]
    return params


def train_model(name, problem, params, thread_pool):
    trainer = Trainer(lambda: np.random.default_rng(0), thread_pool)
    with threadpool_limits(1, "blas"):
        return trainer.train(find_algorithm(name)(**params), problem).model


def compute_metrics(name, problem, **params):
    return problem.compute_metrics(train_model(name, problem, params, ThreadPool()), ThreadPool())


def compute_outputs(name, problem, thread_count=1):
    """Fit with a fixed seed, and return the model's outputs as one array."""
    task = problem.get_name()
    with ThreadPool(thread_count) as thread_pool:
        model = train_model(name, problem, get_case_params(name, task), thread_pool)
        if task == "rating":
            return model.predict(problem.get_query_pairs(), thread_pool)
        if task == "ranking":
            users = np.arange(problem.train.n_users, dtype=np.int32)
            return as_ranker(model, problem.train.n_items).scores(users, thread_pool)
        if task in RECOVERY_TASKS:
            return problem.predict_observations(model, thread_pool)
        if task == "graph":
            return np.stack([model.sparse, model.low_rank])
        return model  # A clustering model is its affinity matrix.


def collect_arrays(value):
    """Return the arrays in nested dataclasses and tuples."""
    if isinstance(value, np.ndarray):
        return [value]
    if is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in fields(value))
    if isinstance(value, tuple):
        return [array for element in value for array in collect_arrays(element)]
    return []


def format_csv(rows):
    return "\n".join(",".join(map(str, row)) for row in rows)


def test_cases_cover_every_builtin_algorithm_and_task():
    assert {name for name, _ in CASES} == set(BUILTIN_NAMES)
    assert {task for _, task in CASES} == set(list_task_names())


@pytest.mark.parametrize("name", select_names("rating"))
def test_rating_defaults_beat_baseline(name):
    problem = make_problem("rating")
    rmse = compute_test_rmse(name, problem)
    if name == "global-mean":
        errors = problem.test.values - problem.train.values.mean()
        assert rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
        return
    baseline = "global-mean" if ".baselines." in find_algorithm(name).__module__ else "bias"
    assert rmse < 0.95 * compute_test_rmse(baseline, problem)


@pytest.mark.parametrize("name", select_names("ranking"))
def test_ranking_defaults_beat_baseline(name):
    problem = make_problem("ranking")
    if name == "popularity":
        rng = np.random.default_rng(0)
        baseline_model = DotProductRanker(
            rng.standard_normal((problem.train.n_users, 16), np.float32),
            rng.standard_normal((problem.train.n_items, 16), np.float32),
        )
    else:
        baseline_model = train_model("popularity", problem, {}, ThreadPool())
    baseline_ndcg = problem.compute_metrics(baseline_model, ThreadPool())["ndcg@10"]
    assert compute_metrics(name, problem)["ndcg@10"] > 1.3 * baseline_ndcg


@pytest.mark.parametrize(("name", "task"), select_cases(*RECOVERY_TASKS))
def test_recovery_finds_planted_matrix(name, task):
    params = {"rank": PLANTED_RANK} if "rank" in find_algorithm(name).model_fields else {}
    # The zero matrix has an error of 1. PCA is the baseline that outliers are expected to distort.
    # `interpolation` cannot recover a matrix whose rows are unordered.
    max_error = {"pca": 0.5, "interpolation": 1}.get(name, 0.05)
    assert compute_metrics(name, make_problem(task), **params)["relative_error"] < max_error


@pytest.mark.parametrize("name", select_names("clustering"))
def test_clustering_finds_planted_subspaces(name):
    # Random labels for the five classes have an accuracy of about 0.3.
    assert compute_metrics(name, make_problem("clustering"))["clustering_accuracy"] > 0.7


@pytest.mark.parametrize("name", select_names("graph"))
def test_graph_defaults_beat_independent_variables(name):
    problem = make_problem("graph")
    identity = np.eye(len(problem.train))
    baseline_metrics = problem.compute_metrics(GraphicalModel(identity, 0 * identity), ThreadPool())
    metrics = compute_metrics(name, problem)
    assert metrics["log_likelihood"] > baseline_metrics["log_likelihood"] + 0.5
    assert metrics["edge_f1"] > 0.5


@pytest.mark.parametrize(("name", "task"), CASES)
def test_fit_is_deterministic_for_any_thread_count(name, task):
    problem = make_problem(task, is_large=True)
    expected = compute_outputs(name, problem)
    assert np.isfinite(expected).all()
    assert expected.any()
    assert_array_equal(compute_outputs(name, problem), expected)
    tolerance = 1e-3 if name.startswith("dense") else 0  # BLAS rounding depends on the partition.
    actual = compute_outputs(name, problem, thread_count=3)
    assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("name", "task"), CASES)
def test_fit_does_not_modify_input(name, task):
    problem = make_problem(task)
    compute_outputs(name, problem)
    expected_arrays = collect_arrays(make_problem(task).train)
    assert expected_arrays
    for actual, expected in zip(collect_arrays(problem.train), expected_arrays, strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize(("name", "task"), select_cases(*SAVED_MODEL_TASKS))
def test_saved_model_reloads_with_same_recommendations(name, task, tmp_path):
    frame = make_rating_frame()
    model_path = tmp_path / "model"
    predictor = mfbench.fit(frame, name, model_path, task=task, params=get_case_params(name, task))
    loaded_predictor = mfbench.load_model(model_path)
    for user in frame["user"].unique()[:3]:
        expected = predictor.recommend(user, min_ratings=1)
        assert expected
        assert loaded_predictor.recommend(user, min_ratings=1) == expected


@pytest.mark.parametrize("name", select_names("rating"))
def test_predictions_scale_with_ratings(name):
    problem = make_problem("rating")
    train = replace(problem.train, values=20 * problem.train.values)
    test = replace(problem.test, values=20 * problem.test.values)
    scaled_problem = replace(problem, train=train, test=test, scale=train.range)
    expected = compute_outputs(name, problem)
    assert compute_outputs(name, scaled_problem) / 20 == pytest.approx(expected, abs=1e-2)


@pytest.mark.parametrize("name", [*select_names("rating"), *make_peer_params("rating")])
@pytest.mark.parametrize(
    ("train_csv", "test_csv", "expected_rmse"),
    [
        pytest.param("1,7,4,0\n2,7,2,0", "3,7,5,0\n1,9,1,0", 4.42**0.5, id="unseen ids"),
        pytest.param("1,7,4,0", "1,8,3,0", 1, id="single rating"),
        pytest.param("1,7,3,0\n1,8,3,0\n2,7,3,0", "2,8,3,0", 0, id="constant ratings"),
        pytest.param("1,7,0,0\n1,8,0,0\n2,7,0,0", "2,8,0,0", 0, id="zero ratings"),
    ],
)
def test_run_scores_degenerate_data(
    name, run_experiment, write_file, train_csv, test_csv, expected_rmse
):
    skip_if_not_installed(name)
    datasets = [{"path": write_file(train_csv), "test": write_file(test_csv, "test.txt")}]
    entry = {"name": name, "params": get_case_params(name, "rating")}
    (record,) = run_experiment(entry, datasets=datasets)
    if is_peer(name) and record.status == "skipped":
        pytest.skip(record.message)
    assert (record.status, record.message) == ("ok", "")
    assert record.rmse == pytest.approx(expected_rmse)


@pytest.mark.parametrize("name", select_names("rating"))
def test_fit_is_independent_of_test_ratings(name, run_experiment, write_file, monkeypatch):
    ratings = SyntheticRatingsConfig(users=60, items=50, ratings=1000).generate().ratings
    rows = np.c_[ratings.users, ratings.items, ratings.values, ratings.times].astype(int)
    predictions_by_run = []
    compute_errors = RatingTask.compute_errors

    def record_predictions(problem, model, thread_pool, max_sample_size):
        predictions = model.predict(problem.get_query_pairs(), thread_pool)
        predictions_by_run[-1].append(predictions.tolist())
        return compute_errors(problem, model, thread_pool, max_sample_size)

    monkeypatch.setattr(RatingTask, "compute_errors", record_predictions)
    algorithm_class = find_algorithm(name)
    params = get_case_params(name, "rating")
    entry = {
        "name": name,
        "params": params,
        "tune": {"trials": 2} if algorithm_class(**params).get_search_space() else None,
        "early_stopping": algorithm_class().supports_early_stopping(),
    }
    train_path = write_file(format_csv(np.delete(rows, slice(None, None, 10), 0)))
    records = []
    for rating_multiplier in (1, -7):
        test_path = write_file(format_csv(rows[::10] * [1, 1, rating_multiplier, 1]), "test.txt")
        predictions_by_run.append([])
        records += run_experiment(entry, datasets=[{"path": train_path, "test": test_path}])
    assert [record.status for record in records] == ["ok", "ok"]
    assert records[0].rmse != records[1].rmse
    assert predictions_by_run[0]
    assert predictions_by_run[0] == predictions_by_run[1]


@pytest.mark.parametrize("name", [*select_names("rating"), *make_peer_params("rating")])
def test_run_fits_continuous_ratings_or_skips_with_reason(name, run_experiment, write_file):
    skip_if_not_installed(name)
    rows = [(index % 9, index % 11, index / 7 - 5, 0) for index in range(99)]
    record, _ = run_experiment(
        {"name": name, "params": get_case_params(name, "rating")},
        datasets=[{"path": write_file(format_csv(rows))}],
    )
    expected = ("skipped", True) if "nade" in name else ("ok", False)
    assert (record.status, "rating levels" in record.message) == expected


@pytest.mark.parametrize("name", list_algorithm_names())
def test_search_space_contains_only_declared_parameters(name):
    algorithm_class = find_algorithm(name)
    assert set(algorithm_class.search) <= set(algorithm_class.model_fields)
