"""Planted problems in experiments: validation, scoring, tuning and reports."""

import csv
import io

import numpy as np
import pytest
from helpers import draw_planted_instance, multiply_factors, solve_planted_instance

from mfbench import InputError, render, save_plots

SMALL_PROBLEM = {"rows": 50, "columns": 40, "rank": 2}


@pytest.mark.parametrize("algorithm_name", ["altmin-complete", "biased-mf"])
def test_relative_error_covers_every_entry(algorithm_name):
    instance = draw_planted_instance(**SMALL_PROBLEM, rate=0.5, noise=0.1)
    fit, metrics = solve_planted_instance(algorithm_name, instance, rank=2)
    ground_truth = instance.left @ instance.right.T
    error_norm = np.linalg.norm(multiply_factors(fit.model) - ground_truth)
    assert metrics["relative_error"] == pytest.approx(error_norm / np.linalg.norm(ground_truth))


def test_relative_error_is_estimated_for_model_without_factors():
    instance = draw_planted_instance(**SMALL_PROBLEM, rate=0.5)
    _, metrics = solve_planted_instance("global-mean", instance)
    assert metrics["relative_error"] == pytest.approx(1, abs=0.01)


def test_planted_grid_is_run_cached_and_reported(run_experiment, tmp_path):
    datasets = [
        {"name": "sweep", "planted": SMALL_PROBLEM, "grid": {"oversampling": [1, 6]}},
        {"name": "sensed", "planted": {"rows": 9, "rank": 1, "rate": 1, "sampling": "gaussian"}},
        {"name": "small", "synthetic": {"users": 120, "items": 80, "ratings": 3000}},
    ]
    algorithms = [
        {"name": "alm", "datasets": ["sweep", "small"]},
        {"name": "altmin-sense", "params": {"rank": 1}, "datasets": ["sensed"]},
    ]
    records = run_experiment(*algorithms, datasets=datasets, curves=True)
    undersampled, undersampled_repeat, oversampled = records[:3]
    assert undersampled.dataset == "sweep (oversampling=1)"
    assert (undersampled.n_train, undersampled.n_test) == (176, 2000)
    assert oversampled.relative_error < 1e-3
    assert undersampled.relative_error > 0.3
    assert undersampled.relative_error != undersampled_repeat.relative_error
    final_curve_error = oversampled.curve.metrics["relative_error"][-1]
    assert final_curve_error == pytest.approx(oversampled.relative_error, rel=1e-4)

    cached_records = run_experiment(*algorithms, datasets=datasets, curves=True)
    assert [record.started for record in cached_records] == [undersampled.started] * 8

    report = render(records)
    for text in "sweep (oversampling=6) (synthetic)", "Duality gap", "RIP constant", "| small":
        assert text in report
    csv_rows = list(csv.DictReader(io.StringIO(render(records, "csv"))))
    assert float(csv_rows[0]["relative_error"]) == undersampled.relative_error
    assert len(save_plots(records, tmp_path)) == 6


def test_tuning_validates_on_noisy_observed_entries(run_experiment):
    tuning = {"trials": 4, "choices": {"penalty": [1.0, 50.0]}}
    datasets = [{"planted": SMALL_PROBLEM | {"rate": 0.6, "noise": 0.2, "repeats": 1}}]
    (record,) = run_experiment({"name": "apg", "tune": tuning}, datasets=datasets)
    assert record.params["penalty"] == 1
    assert record.validation["rmse"] > 0.2 > record.rmse


@pytest.mark.parametrize(
    ("dataset_entry", "message"),
    [
        ({"planted": SMALL_PROBLEM}, "either `rate` or `oversampling`"),
        (
            {"planted": SMALL_PROBLEM | {"oversampling": 20}},
            "3,520 observations; it needs from 50 to 2,000",
        ),
        ({"planted": SMALL_PROBLEM | {"rank": 41, "rate": 1}}, "cannot be above"),
        ({"planted": {"rows": 10**6, "rank": 1, "rate": 0.5}}, "the limit is 200,000,000"),
        (
            {"planted": SMALL_PROBLEM | {"rate": 1, "nois": 1}},
            "planted.nois: .*Did you mean 'noise'",
        ),
        (
            {"planted": SMALL_PROBLEM, "grid": {"rate": [0.5, 2]}},
            "datasets.0.grid.rate: should be less",
        ),
        ({"planted": SMALL_PROBLEM, "grid": {"rank": [1]}}, "also given"),
        (
            {"planted": SMALL_PROBLEM, "grid": {"rate": [1] * 200, "noise": [1] * 200}},
            "the limit is 10,000",
        ),
        ({"name": "netflix", "grid": {"rank": [1]}}, "only a `planted` problem"),
    ],
)
def test_run_rejects_invalid_planted_problem(run_experiment, dataset_entry, message):
    with pytest.raises(InputError, match=message):
        run_experiment("apg", datasets=[dataset_entry])
