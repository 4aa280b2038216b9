"""End-to-end tests of bayes-mf and bpmf."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from helpers import compute_test_rmse, fit_algorithm, make_rating_problem, make_ratings_from_dense
from numpy.testing import assert_allclose
from scipy.special import ndtr

from mfbench import load, render
from mfbench.algorithms.base import FitContext
from mfbench.algorithms.bayesian._accumulator import PosteriorAccumulator
from mfbench.algorithms.bayesian._chain import GibbsChain
from mfbench.data.ratings import SECONDS_PER_DAY
from mfbench.data.splits import RandomSplitter, Split
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.rating.task import RatingTask

THREAD_POOL = ThreadPool()
PLANTED_PROBLEM = make_rating_problem(noise=0.5, rank=3)
CONFIDENCE_LEVELS = [0.5, 0.8, 0.9, 0.95]


def make_problem_from_dense(matrix, timestamps=None):
    """Return a rating task whose test set is 20% of the observed entries of `matrix`."""
    ratings = make_ratings_from_dense(matrix)
    if timestamps is not None:
        ratings = replace(ratings, times=timestamps[ratings.users, ratings.items])
    test_mask = np.random.default_rng(1).random(len(ratings)) < 0.2
    return RatingTask.from_split(ratings, Split(~test_mask, test_mask))


def draw_planted_scores(rng, density=0.3):
    scores = rng.normal(0, 0.5, (400, 3)) @ rng.normal(size=(3, 200)) + rng.normal(0, 0.4, (400, 1))
    return np.where(rng.random(scores.shape) < density, scores, np.nan)


@pytest.mark.parametrize("density", [0.1, 0.4])
@pytest.mark.parametrize("log_noise_std", [0, 0.3])
def test_continuous_intervals_have_nominal_coverage(density, log_noise_std):
    rng = np.random.default_rng(0)
    noise_stds = 0.5 * rng.lognormal(0, log_noise_std, (400, 1))
    matrix = draw_planted_scores(rng, density) + rng.normal(0, noise_stds, (400, 200))
    problem = make_problem_from_dense(matrix)
    model = fit_algorithm("bayes-mf", problem.train, epochs=200)
    coverage = problem.evaluate_model(model, THREAD_POOL).coverage
    assert [entry.covered for entry in coverage] == pytest.approx(CONFIDENCE_LEVELS, abs=0.03)
    assert 0.88 <= coverage[2].covered <= 0.92


def test_ordinal_intervals_have_their_stated_coverage():
    model = fit_algorithm("bayes-mf", PLANTED_PROBLEM.train, epochs=150)
    coverage = PLANTED_PROBLEM.evaluate_model(model, THREAD_POOL).coverage
    assert [entry.level for entry in coverage] == CONFIDENCE_LEVELS
    for entry in coverage:
        assert entry.stated > entry.level
        assert entry.covered == pytest.approx(entry.stated, abs=0.03)


def make_drift_problem(rng):
    days = np.sort(rng.integers(0, 20, (400, 200)), axis=1)
    bias_drift = np.take_along_axis(rng.normal(0, 0.3, (400, 20)).cumsum(axis=1), days, 1)
    matrix = draw_planted_scores(rng) + bias_drift + rng.normal(0, 0.3, bias_drift.shape)
    return make_problem_from_dense(matrix, days * SECONDS_PER_DAY)


def make_cutpoint_problem(rng):
    widths = rng.lognormal(-0.3, 0.7, (400, 4))
    cutpoints = widths.cumsum(axis=1) - widths[:, :2].sum(axis=1, keepdims=True)
    latent_values = draw_planted_scores(rng) + rng.normal(0, 0.3, (400, 200))
    ratings = 1 + (latent_values[:, :, None] > cutpoints[:, None]).sum(axis=2)
    return make_problem_from_dense(np.where(np.isnan(latent_values), np.nan, ratings))


def make_selection_bias_problem(rng):
    """Observe high scores more often, so that the sparsity pattern is informative."""
    scores = rng.normal(size=(400, 2)) @ rng.normal(size=(2, 200))
    is_observed = rng.random(scores.shape) < 0.15 * ndtr(2 * scores - 1)
    ratings = scores + rng.normal(0, 1, scores.shape)
    return make_problem_from_dense(np.where(is_observed, ratings, np.nan))


def make_heteroscedastic_problem(rng):
    noise_stds = rng.choice([0.1, 1.5], (400, 1))
    matrix = draw_planted_scores(rng, 0.15) + rng.normal(0, noise_stds, (400, 200))
    return make_problem_from_dense(matrix)


def make_item_cluster_problem(rng):
    """Add one factor for each group of four items: 50 factors, far more than the model's rank."""
    scores = draw_planted_scores(rng, 0.5) + rng.normal(0, 0.6, (400, 50)).repeat(4, axis=1)
    return make_problem_from_dense(scores + rng.normal(0, 0.4, scores.shape))


@pytest.mark.parametrize(
    ("component", "make_problem"),
    [
        ("neighbours", make_item_cluster_problem),
        ("time", make_drift_problem),
        ("ordinal", make_cutpoint_problem),
        ("implicit", make_selection_bias_problem),
        ("noise", make_heteroscedastic_problem),
    ],
)
def test_component_reduces_rmse_on_its_planted_structure(component, make_problem):
    problem = make_problem(np.random.default_rng(0))
    params = {"rank": 5, "epochs": 150}
    ablation_rmse = compute_test_rmse("bayes-mf", problem, **params, **{component: False})
    assert compute_test_rmse("bayes-mf", problem, **params) < 0.995 * ablation_rmse


def test_chain_residuals_stay_consistent_with_factors(monkeypatch):
    train = PLANTED_PROBLEM.train
    implied_scores = []
    original_run_sweep = GibbsChain.run_sweep

    def run_sweep_and_record(chain):
        original_run_sweep(chain)
        implied_scores.append(chain.cutpoint_sampler._latent_values - chain.users.residuals.values)

    monkeypatch.setattr(GibbsChain, "run_sweep", run_sweep_and_record)
    posterior = fit_algorithm("bayes-mf", train, rank=20, epochs=30, burn_in=29).posterior
    assert len(implied_scores[0]) < len(train)  # the pilot sweeps exclude the holdout set
    scores, _ = posterior._compute_score_moments(train, THREAD_POOL)
    assert_allclose(scores, implied_scores[-1], atol=1e-3)


def compute_ensemble_and_model_rmse(monkeypatch, problem, **params):
    """Return the RMSE of the mean of all samples' predictions, and that of the fitted model."""
    test_set = problem.test.select(problem.seen_mask)
    sample_predictions = []
    original_add_sample = PosteriorAccumulator.add_sample

    def add_sample_and_predict(accumulator, sample_count, window_index):
        original_add_sample(accumulator, sample_count, window_index)
        context = FitContext(np.random.default_rng(0))
        single_sample = PosteriorAccumulator(accumulator._chain, problem.train, context)
        original_add_sample(single_sample, 1, 0)
        del sample_predictions[sample_count - 1 :]  # discards the burn-in
        sample_predictions.append(single_sample.model.predict(test_set, THREAD_POOL))

    def compute_rmse(predictions):
        return np.sqrt(np.mean((predictions - test_set.values) ** 2))

    monkeypatch.setattr(PosteriorAccumulator, "add_sample", add_sample_and_predict)
    model = fit_algorithm("bayes-mf", problem.train, neighbours=False, time=False, **params)
    ensemble_rmse = compute_rmse(np.mean(sample_predictions, axis=0))
    return ensemble_rmse, compute_rmse(model.predict(test_set, THREAD_POOL))


def test_window_means_match_full_ensemble_rmse(monkeypatch):
    ensemble_rmse, model_rmse = compute_ensemble_and_model_rmse(
        monkeypatch, PLANTED_PROBLEM, epochs=200
    )
    assert model_rmse < ensemble_rmse + 0.002


@pytest.mark.slow
def test_window_means_match_full_ensemble_rmse_on_movielens(monkeypatch, real_data_path):
    dataset = load(real_data_path("ml-100k.zip"))
    problem = RatingTask.from_split(dataset.ratings, next(RandomSplitter().iter_splits(dataset, 0)))
    ensemble_rmse, model_rmse = compute_ensemble_and_model_rmse(monkeypatch, problem, epochs=200)
    assert model_rmse < ensemble_rmse + 0.002


def test_model_size_is_independent_of_epochs():
    models = [fit_algorithm("bayes-mf", PLANTED_PROBLEM.train, epochs=n) for n in (50, 90)]
    assert len(pickle.dumps(models[0])) == len(pickle.dumps(models[1]))


def test_records_flag_use_of_timestamps_and_test_pairs(run_experiment, write_file):
    methods = [
        {"name": "bayes-mf", "params": {"epochs": 12} | params}
        for params in ({}, {"time": False}, {"time": False, "test_pairs": True})
    ]
    methods.append({"name": "blend", "label": "mixed", "params": {"members": ["bias", methods[0]]}})
    records = run_experiment(*methods, split={"repeats": 1})
    assert [record.flags for record in records] == [["time"], [], ["pairs"], ["time"]]
    assert records[1].rmse != records[2].rmse
    report = render(records)
    assert "+time" in report
    assert "user-item pairs of the test set" in report
    assert "90% interval" in report
    untimed_path = write_file("\n".join(f"{i % 7},{i % 9},{i % 5}" for i in range(60)))
    untimed_records = run_experiment(methods[0], methods[3], datasets=[{"path": untimed_path}])
    assert [record.flags for record in untimed_records] == [[]] * 4


@pytest.mark.parametrize("component", ["time", "ordinal"])
def test_unsupported_component_skips_run_with_reason(run_experiment, write_file, component):
    path = write_file("\n".join(f"{i % 7},{i % 9},{i / 3}" for i in range(60)))
    record, _ = run_experiment(
        {"name": "bayes-mf", "params": {component: True}}, datasets=[{"path": path}]
    )
    assert record.status == "skipped"
    assert f"`{component}: true` requires" in record.message


def make_binary_ratings():
    return replace(PLANTED_PROBLEM.train, values=np.float32(PLANTED_PROBLEM.train.values > 3))


def test_bayes_mf_fits_binary_ratings():
    train = make_binary_ratings()
    predictions = fit_algorithm("bayes-mf", train, epochs=40).predict(train, THREAD_POOL)
    assert 0 <= predictions.min() < predictions.max() <= 1
    assert np.mean((predictions > 0.5) == train.values) > 0.8


def test_bpmf_has_zero_biases():
    model = fit_algorithm("bpmf", make_binary_ratings(), epochs=5)
    assert not model.users.window_means[-1].biases.any()


@pytest.mark.parametrize("name", ["bpmf", "bayes-mf"])
def test_timed_run_accepts_burn_in_of_one_sweep(run_experiment, name):
    method = {"name": name, "params": {"epochs": 7, "rank": 2}}
    (record,) = run_experiment(method, timing={"repeats": 1}, split={"repeats": 1})
    assert record.status == "ok"
    assert record.params["burn_in"] == 1
