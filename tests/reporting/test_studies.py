"""Study checks, their confidence intervals and plots, and each bundled study at a reduced size."""

import math
import re
from typing import get_args

import numpy as np
import pytest
import yaml
from conftest import REPOSITORY_ROOT
from helpers import draw_planted_instance
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mfbench
from mfbench.algorithms.registry import find_algorithm
from mfbench.experiment.config.study import MeasureName
from mfbench.reporting.studies.estimates import (
    estimate_median,
    estimate_rate,
    estimate_rate_difference,
)
from mfbench.reporting.studies.measures import MEASURES, compute_measure

STUDY_PATHS = sorted((REPOSITORY_ROOT / "configs" / "studies").glob("*.yaml"))
GRID_CONFIG = {
    "datasets": [
        {
            "name": "p",
            "planted": {"rows": 30, "repeats": 6},
            "grid": {"rank": [1, 8], "rate": [0.3, 0.9]},
        }
    ],
    "algorithms": [
        {"name": "altmin-complete", "label": "A", "told": ["rank"], "params": {"epochs": 30}}
    ],
}
RECOVERABLE = {"rank": 1, "rate": 0.9}
UNDERSAMPLED = {"rank": 8, "rate": 0.3}


def make_check(run_filter, **overrides):
    return {"says": "it", "measure": "success", "of": run_filter} | overrides


@given(st.integers(1, 200), st.floats(0, 1))
def test_estimate_rate_returns_the_wilson_interval(n_samples, success_fraction):
    success_count = round(success_fraction * n_samples)
    outcomes = [1] * success_count + [0] * (n_samples - success_count)
    # The bounds are the rates p at which the score statistic (rate - p)² n / (p (1 - p)) equals z².
    rate = success_count / n_samples
    scaled_z = 1.959964**2 / n_samples
    expected = sorted(np.roots([1 + scaled_z, -2 * rate - scaled_z, rate**2]))
    estimate = estimate_rate(outcomes)
    assert (estimate.lower_bound, estimate.upper_bound) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("n_samples", [6, 9, 20, 51, 400])
def test_estimate_median_returns_the_narrowest_95_percent_interval(n_samples):
    _, lower_bound, upper_bound, _ = estimate_median(range(n_samples))
    assert lower_bound + upper_bound == n_samples - 1
    assert stats.binom.cdf(lower_bound, n_samples, 0.5) <= 0.025
    assert stats.binom.cdf(lower_bound + 1, n_samples, 0.5) > 0.025


def test_estimate_rate_difference_has_95_percent_coverage():
    samples = np.random.default_rng(0).choice([-1, 0, 1], (2000, 40), p=[0.1, 0.6, 0.3])
    estimates = map(estimate_rate_difference, samples.tolist())
    is_covered = [estimate.lower_bound <= 0.2 <= estimate.upper_bound for estimate in estimates]
    assert np.mean(is_covered) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    ("checks", "conclusion"),
    [
        (
            [make_check(RECOVERABLE, at_least=0.5), make_check(UNDERSAMPLED, at_most=0.5)],
            "Confirmed",
        ),
        ([make_check(RECOVERABLE, minus=UNDERSAMPLED, at_least=0.2)], "Confirmed"),
        (
            [make_check(RECOVERABLE, at_least=0.5), make_check(UNDERSAMPLED, at_least=0.5)],
            "Refuted",
        ),
        ([make_check(RECOVERABLE, at_least=0.9)], "Undecided"),
        ([make_check(RECOVERABLE, measure="steps_to_success", at_most=99)], "Undecided"),
        (
            [make_check(UNDERSAMPLED, measure="relative_error", over=RECOVERABLE, at_least=1e3)],
            "Confirmed",
        ),
    ],
)
def test_study_conclusion_follows_from_its_checks(checks, conclusion):
    study = {"claim": "C", "checks": checks, "also": [make_check(RECOVERABLE, at_most=0)]}
    report = mfbench.render(mfbench.run(GRID_CONFIG | {"study": study}))
    assert report.startswith(f"**{conclusion}: C**")


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"checks": [make_check({"rnak": 1}, at_least=1)]}, "checks.0.of: .* Did you mean 'rank'"),
        ({"checks": [make_check({"rank": 2}, at_least=1)]}, "selects no run"),
        ({"checks": [make_check(RECOVERABLE)]}, "give `at_least` or `at_most`"),
        ({"plots": [{"kind": "map", "x": "rate", "y": "noise"}]}, "no grid has 'noise'"),
        ({"plots": [{"kind": "trace", "frist": 5}]}, "Did you mean 'first'"),
    ],
)
def test_invalid_study_is_rejected_before_running(study, message):
    with pytest.raises(mfbench.InputError, match=message):
        mfbench.run(GRID_CONFIG | {"study": study})


def test_trace_measures_match_known_values():
    record = mfbench.run(GRID_CONFIG | {"curves": "all"})[-1]
    record.curve.metrics["subspace_distance"][:] = [0.5**i for i in range(50)]
    record.curve.metrics["relative_error"][:] = [1, 1e-2, 1e-4]
    record.trace.metrics["train_rmse"][:] = [3, 2, 2.5, 1, 1, 1.5, 1e-15, 2e-15]
    assert compute_measure("contraction", record, 1e-3) == pytest.approx(0.5)
    assert compute_measure("straightness", record, 1e-3) == pytest.approx(1)
    assert compute_measure("rises", record, 1e-3) == 2
    assert compute_measure("steps_to_success", record, 1e-3) == 3
    assert compute_measure("steps_to_success", record, 1e-9) == math.inf
    assert compute_measure("success", record.model_copy(update={"status": "diverged"}), 1) == 0


def test_measures_match_the_config_schema():
    assert set(MEASURES) == set(get_args(MeasureName))


def test_grid_without_study_gets_default_plots(run_experiment):
    planted_paths = mfbench.save_plots(mfbench.run(GRID_CONFIG | {"curves": True}), "plots")
    plot_types = [path.stem.split("-")[-1] for path in planted_paths]
    assert plot_types == ["trace", "map", "sweep", "sweep"]
    rating_records = run_experiment({"name": "bias", "grid": {"reg_user": [0, 5, 50]}})
    rating_paths = mfbench.save_plots(rating_records, "plots")
    assert "config-1-sweep.png" in [path.name for path in rating_paths]


def test_told_option_passes_each_problem_rank_to_the_algorithm():
    records = mfbench.run(GRID_CONFIG)
    rank_pairs = {(record.problem.values["rank"], record.params["rank"]) for record in records}
    assert rank_pairs == {(1, 1), (8, 8)}


def test_planted_instance_supports_corner_matrix_and_column_outliers():
    corner_instance = draw_planted_instance(rows=5, rank=1, corner=True, rate=1)
    assert np.flatnonzero(corner_instance.observed.values).tolist() == [4]
    instance = draw_planted_instance(rows=20, rank=2, rate=1, outliers=0.1, outlier_kind="columns")
    assert set(instance.observed.pairs.items[instance.outlier_mask]) == {0, 1}


def load_reduced_config(path):
    """Load a study config, with small datasets, one repetition and few epochs."""
    # PyYAML parses a number such as 1e-4 as a float only if it has a decimal point.
    config = yaml.safe_load(re.sub(r"(\d)e-", r"\1.0e-", path.read_text("utf-8")))
    config["split"] = config.get("split", {}) | {"repeats": 1}
    for i, dataset_entry in enumerate(config["datasets"]):
        if isinstance(dataset_entry, str):
            sizes = {"users": 60, "items": 40, "ratings": 900}
            config["datasets"][i] = {"name": dataset_entry, "synthetic": sizes}
            continue
        planted_config = dataset_entry["planted"]
        planted_config["rows"] = min(planted_config["rows"], 60)
        planted_config["repeats"] = 1
        if "rank" in planted_config:
            planted_config["rank"] = min(planted_config["rank"], 3)
    for algorithm_entry in config["algorithms"]:
        if "epochs" in find_algorithm(algorithm_entry["name"]).model_fields:
            algorithm_entry["params"] = algorithm_entry.get("params", {}) | {"epochs": 6}
    config["study"]["success"] = 0.9
    return config


@pytest.mark.parametrize(
    "path",
    [*STUDY_PATHS[:2], *(pytest.param(path, marks=pytest.mark.slow) for path in STUDY_PATHS[2:])],
    ids=lambda path: path.stem,
)
def test_bundled_study_measures_every_check_at_reduced_size(path):
    config = load_reduced_config(path)
    records = mfbench.run(config)
    assert records
    assert {record.status for record in records} <= {"ok", "diverged"}
    assert "not measured" not in mfbench.render(records)
    assert len(mfbench.save_plots(records, "plots")) == len(config["study"]["plots"])


@pytest.mark.parametrize("path", STUDY_PATHS, ids=lambda path: path.stem)
def test_findings_page_matches_the_committed_conclusion(path):
    report = (REPOSITORY_ROOT / "results/studies" / f"{path.stem}.md").read_text("utf-8")
    conclusion, claim = re.match(r"\*\*(\w+): (.*)\*\*", report).groups()
    sections = (REPOSITORY_ROOT / "docs/benchmarks/findings.md").read_text("utf-8").split("\n## ")
    (section,) = (text for text in sections if f"mfbench run studies/{path.stem}" in text)
    assert claim == yaml.safe_load(path.read_text("utf-8"))["study"]["claim"]
    assert f"**{conclusion}" in section
