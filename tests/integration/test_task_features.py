"""Every feature of the harness works for every task, or is refused when the config is checked."""

import csv
import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_rating_frame

import mfbench
from mfbench.reporting import REPORT_FORMATS
from mfbench.reporting.studies.plots import draw_study_plot
from mfbench.reporting.studies.sweeps import iter_sweeps
from mfbench.tasks.registry import list_task_names

FRAME = make_rating_frame(users=150, items=60, ratings=2000)
PLANTED = {"rows": 24, "rank": 2, "rate": 0.8, "noise": 0.05}
SENSING = {"rows": 8, "rank": 2, "oversampling": 6, "sampling": "gaussian"}
EPOCH_COUNTS = [1, 3, 8]


@dataclass(frozen=True)
class TaskCase:
    """A small dataset of one task, an algorithm with `epochs`, and the features that it refuses."""

    task: str
    dataset: dict
    algorithm: str
    params: dict
    refused_features: tuple[str, ...] = ()
    weak_entry: dict | None = None
    """A method that scores far worse than `algorithm`. By default, its first epoch."""

    def make_entry(self, **entry):
        return {"name": self.algorithm, "params": self.params} | entry

    def make_fixed_entry(self, epochs=4, **entry):
        return self.make_entry(params=self.params | {"epochs": epochs}, **entry)

    def make_tuned_entry(self):
        return self.make_entry(tune={"trials": 2, "choices": {"epochs": [2, 4]}})

    def run(self, *entries, settings={}, repeats=1, **options):  # noqa: B006
        config = {"datasets": [self.dataset], "split": {"repeats": repeats}}
        records = mfbench.run(config | {"algorithms": list(entries)} | settings, **options)
        assert [(record.task, record.status, record.message) for record in records] == [
            (self.task, "ok", "")
        ] * len(records)
        return records


NEEDS_PAIRS = ("plugin_metric", "saved_predictions")
NEEDS_RATINGS = (*NEEDS_PAIRS, "split_command", "split_method")
NEEDS_VALIDATION = (*NEEDS_RATINGS, "tuning", "early_stopping", "save_tuned")
NEEDS_EPOCH_MODELS = ("early_stopping", "stop_after", "curves")
CASES = [
    TaskCase("rating", {"path": "ratings.csv"}, "biased-mf", {"rank": 2}),
    TaskCase("ranking", {"path": "ratings.csv", "task": "ranking"}, "bpr", {"rank": 4}),
    TaskCase(
        "completion",
        {"planted": PLANTED},
        "altmin-complete",
        {"rank": 2},
        (*NEEDS_PAIRS, "split_method"),
    ),
    TaskCase("decomposition", {"planted": PLANTED | {"outliers": 0.05}}, "rpca", {}, NEEDS_RATINGS),
    TaskCase("sensing", {"planted": SENSING}, "altmin-sense", {"rank": 2}, NEEDS_VALIDATION),
    TaskCase(
        "graph",
        {"graph": {"variables": 8, "samples": 200}},
        "lvgm",
        {},
        (*NEEDS_RATINGS, *NEEDS_EPOCH_MODELS),
    ),
    TaskCase(
        "clustering",
        {"subspaces": {"points": 10, "size": 20, "dimension": 3, "noise": 0.1}},
        "lrr",
        {},
        (*NEEDS_VALIDATION, *NEEDS_EPOCH_MODELS),
        {"name": "knn-graph", "params": {"neighbours": 1}},
    ),
]


def get_score(record):
    return record.metrics[record.objective]


def check_grid_plot(case):
    records = case.run(case.make_entry(grid={"epochs": EPOCH_COUNTS}))
    (sweep,) = iter_sweeps(records)
    figures = [draw_study_plot(sweep, plot_spec)[1] for plot_spec in sweep.get_plot_specs()]
    lines = [line for figure in figures for line in figure.axes[0].lines]
    metric_series = [
        [record.metrics[name] for record in records]
        for name in (records[0].objective, "relative_error")
        if name in records[0].metrics
    ]
    assert any(
        list(line.get_xdata()) == EPOCH_COUNTS and list(line.get_ydata()) == pytest.approx(series)
        for line in lines
        for series in metric_series
    )


def check_tuning(case):
    (record,) = case.run(case.make_tuned_entry())
    assert record.params["epochs"] in (2, 4)
    assert record.validation.keys() == {record.objective}


def check_early_stopping(case):
    (record,) = case.run(case.make_fixed_entry(early_stopping=True))
    values = record.curve.metrics[record.objective]
    best_value = max(values) if record.greater_is_better else min(values)
    assert values[record.stop_after - 1] == best_value


def check_stop_after(case):
    (record,) = case.run(case.make_fixed_entry(stop_after=2))
    assert len(record.trace.seconds) == 2


def check_curves(case):
    (record,) = case.run(case.make_fixed_entry(), settings={"curves": True})
    assert len(record.curve.metrics[record.objective]) > 1


def check_significance_marks(case):
    weak_entry = (case.weak_entry or case.make_fixed_entry(1)) | {"label": "weak"}
    strong_entry = case.make_fixed_entry(30, label="strong")
    records = case.run(weak_entry, strong_entry, settings={"baseline": "weak"}, repeats=5)
    (table,) = json.loads(mfbench.render(records, "json", tables=["baseline"]))
    assert len(table["rows"]) == 1
    (improved_row,) = (
        line
        for line in mfbench.render(records, "latex", metrics=[records[0].objective]).splitlines()
        if line.startswith("strong")
    )
    assert "uparrow" in improved_row


def check_plugin_metric(case):
    def user_count(users):
        return len(np.unique(users))

    (record,) = case.run(case.make_fixed_entry(), plugins=[user_count])
    assert 50 < record.metrics["user_count"] <= FRAME.user.nunique()
    assert "User count" in mfbench.render([record])


def check_saved_predictions(case):
    case.run(case.make_fixed_entry(), settings={"predictions": True}, out="out")
    predictions = pd.read_parquet("out/predictions")
    assert len(predictions)
    assert predictions.user.isin(FRAME.user).all()
    assert predictions.item.isin(FRAME.item).all()


def check_split_command(case):
    paths = mfbench.split("ratings.csv", "splits", {"repeats": 1}, task=case.task)
    dataset = {"path": "ratings.csv", "task": case.task}
    (record,) = case.run(case.make_fixed_entry(), settings={"datasets": [dataset]})
    assert [len(pd.read_csv(path)) for path in paths] == [record.n_train, record.n_test]


def check_split_method(case):
    records = case.run(case.make_fixed_entry(), settings={"split": {"method": "kfold", "folds": 2}})
    assert sum(record.n_test for record in records) == len(FRAME)


def check_save_tuned(case):
    entry = case.make_entry(tune={"trials": 1, "ranges": {"epochs": {"low": 1, "high": 9}}})
    records = case.run(entry, settings={"seeds": 3}, save_tuned="tuned.yaml")
    assert len({record.params["epochs"] for record in records}) > 1
    rerun_records = mfbench.run("tuned.yaml")
    assert not any(record.tuning for record in rerun_records)
    assert [record.metrics for record in rerun_records] == [record.metrics for record in records]


def check_workers(case):
    local_records, worker_records = (
        case.run(case.make_fixed_entry(), repeats=2, jobs=jobs, out=f"runs/{jobs}")
        for jobs in (1, 2)
    )
    assert list(map(get_score, worker_records)) == pytest.approx(
        list(map(get_score, local_records))
    )


def check_data_frame(case):
    records = case.run(case.make_fixed_entry(), repeats=2)
    frame = mfbench.to_dataframe(records)
    assert list(frame[records[0].objective]) == list(map(get_score, records))
    assert list(frame["params.epochs"]) == [4, 4]


def check_text_reports(case):
    case.run(case.make_fixed_entry(label="Mine"), out="out")
    (record,) = mfbench.read_records("out")
    reports = {name: mfbench.render([record], name) for name in REPORT_FORMATS if name != "html"}
    (json_row,) = json.loads(reports.pop("json"))
    assert json_row["metrics"] == record.metrics
    (csv_row,) = csv.DictReader(io.StringIO(reports.pop("csv")))
    assert float(csv_row[record.objective]) == pytest.approx(get_score(record))
    assert reports
    assert all("Mine" in report for report in reports.values())


def check_html_report(case):
    report = mfbench.render(case.run(case.make_fixed_entry(label="Mine")), "html")
    assert "Mine" in report
    assert "<img" in report


FEATURES = {
    name.removeprefix("check_"): function
    for name, function in list(globals().items())
    if name.startswith("check_")
}
SLOW_FEATURES = ("workers", "html_report")


def test_every_task_has_a_case():
    assert sorted(case.task for case in CASES) == list_task_names()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.task)
@pytest.mark.parametrize(
    "feature",
    [
        pytest.param(name, marks=pytest.mark.slow if name in SLOW_FEATURES else ())
        for name in FEATURES
    ],
)
def test_feature_works_or_is_refused(feature, case):
    FRAME.to_csv("ratings.csv", index=False)
    if feature not in case.refused_features:
        FEATURES[feature](case)
        return
    with pytest.raises(mfbench.InputError, match=f"{case.task}|`{case.algorithm}`"):
        FEATURES[feature](case)
    assert not list(Path().glob("**/records/*"))
