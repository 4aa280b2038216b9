"""An algorithm's results may change only with a new `revision`, or stale records would be reused.

After incrementing a revision, store the new reference values:

    pytest tests/compatibility/test_revisions.py -n0 --store-revisions
"""

import json

import pytest
from conftest import REPOSITORY_ROOT
from helpers import MIN_CORRECTION_PARAMS, get_fast_params, make_rating_frame

import mfbench
from mfbench.algorithms.bayesian._correction import CorrectedPosterior
from mfbench.algorithms.registry import find_algorithm, is_peer, list_algorithm_names
from mfbench.tasks.registry import find_task

REFERENCE_PATH = REPOSITORY_ROOT / "tests/compatibility/stored/revisions.json"
RATING_FRAME = make_rating_frame()
PLANTED_CONFIG = {"rows": 40, "columns": 30, "rank": 2, "rate": 0.7, "noise": 0.1}
DATASETS = {
    "rating": {"name": "ratings", "data": RATING_FRAME},
    "ranking": {"name": "clicks", "data": RATING_FRAME, "task": "ranking"},
    "completion": {"planted": PLANTED_CONFIG},
    "decomposition": {"planted": PLANTED_CONFIG | {"outliers": 0.05}},
    "sensing": {"planted": {"rows": 12, "rank": 2, "oversampling": 8, "sampling": "gaussian"}},
    "graph": {"graph": {"variables": 8, "samples": 200}},
    "clustering": {"subspaces": {"points": 10, "size": 20, "dimension": 3, "noise": 1.0}},
}
VARIANTS = {
    "biased-mf": [{"solver": "als"}],
    "pmf": [{"adaptive": True}, {"logistic": True}],
    "svdpp": [{"time": True}],
    "llorma": [{"anchors": 6, "local_epochs": 6}],
    "autorec": [{"based": "user"}],
    "cf-nade": [{"based": "user", "layers": 2, "factors": 4}],
    "bayes-mf": [MIN_CORRECTION_PARAMS, {"time": False}],
    "dfc": [{"method": "nys"}, {"method": "rp"}],
    "rpca": [{"rank": 2}, {"noise": 0.1}, {"rank": 2, "solver": "gd"}],
}
CASES = [
    (name, task)
    for name in list_algorithm_names()
    if not is_peer(name) or name.startswith("dense")
    for task in find_algorithm(name).tasks
    if task in ("rating", "sensing", find_algorithm(name).tasks[0])
]


def compute_predictions(model, frame):
    """Return predictions for a sample of the rows of `frame`, and one without a timestamp."""
    pairs = frame[::233]
    return [*model.predict(pairs), *model.predict(pairs[["user", "item"]][:1])]


def compute_regression_values(name, task):
    """Return each variant's resolved float parameters, metrics and sample predictions."""
    base_params = {"epochs": 3} if task == "graph" else get_fast_params(find_algorithm(name))
    values = []
    for variant in {}, *VARIANTS.get(name, []):
        params = base_params | variant
        config = {"datasets": [DATASETS[task]], "algorithms": [{"name": name, "params": params}]}
        (record,) = mfbench.run(config | {"split": {"repeats": 1}})
        assert record.status == "ok", record.message
        values += [value for value in record.params.values() if isinstance(value, float)]
        values += [record.metrics[metric] for metric in sorted(record.metrics)]
        if task == "rating":
            model = mfbench.fit(RATING_FRAME, name, params=params)
            values += compute_predictions(model, RATING_FRAME)
    return values


@pytest.fixture
def assert_matches_reference(request):
    """Return a function that compares values with the stored ones of an algorithm and a task."""

    def assert_values_match(name, task, values, key_suffix=""):
        references = json.loads(REFERENCE_PATH.read_text())
        key = f"{name} on {task}{key_suffix}"
        revisions = [find_algorithm(name).revision, find_task(task).revision]
        values = [float(f"{value:.5g}") for value in values]
        is_revised = references.get(key, {}).get("revisions") != revisions
        if is_revised and request.config.getoption("--store-revisions"):
            references[key] = {"revisions": revisions, "numbers": values}
            write_references(references)
        assert references[key]["revisions"] == revisions, __doc__
        assert values == pytest.approx(references[key]["numbers"], rel=5e-4, abs=1e-6), __doc__

    return assert_values_match


def write_references(references):
    lines = [f"{json.dumps(key)}: {json.dumps(references[key])}" for key in sorted(references)]
    REFERENCE_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


@pytest.mark.parametrize(("name", "task"), CASES)
def test_algorithm_results_change_only_with_a_new_revision(name, task, assert_matches_reference):
    assert_matches_reference(name, task, compute_regression_values(name, task))


def test_bayes_mf_correction_changes_only_with_a_new_revision(assert_matches_reference):
    frame = make_rating_frame(200, 100, 8000)  # RATING_FRAME is too small for a correction holdout
    params = MIN_CORRECTION_PARAMS | {"rank": 1}  # underfit, so that the residuals have structure
    predictor = mfbench.fit(frame, "bayes-mf", params=params)
    assert isinstance(predictor.model, CorrectedPosterior)
    assert predictor.model.weights.coefficients.any()
    predictions = compute_predictions(predictor, frame)
    assert_matches_reference("bayes-mf", "rating", predictions, key_suffix=" with correction")
