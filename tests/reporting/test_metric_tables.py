"""Tables, significance marks and plots that follow each task's metrics."""

import csv
import io
import re
from statistics import fmean

import pytest
from helpers import parse_report_table, update_records
from scipy import stats

import mfbench
from mfbench import InputError, render, save_plots
from mfbench.reporting.grid import ResultGrid
from mfbench.reporting.studies.plots import draw_study_plot
from mfbench.reporting.studies.sweeps import iter_sweeps


@pytest.fixture
def ranking_records(run_experiment):
    algorithms = ("popularity", "global-mean")
    return run_experiment(*algorithms, task="ranking", split={"repeats": 4, "test": 0.3})


def test_summary_table_has_a_column_per_dataset_and_metric(
    ranking_records, run_experiment, run_cli, samples_directory
):
    run_experiment("global-mean", datasets=[{"path": samples_directory / "u.data"}])
    options = ("--metric", "NDCG@10", "--metric", "recall@20", "--metric", "mae")
    header, *rows = csv.reader(io.StringIO(run_cli("report", "--format", "csv", *options).stdout))
    assert header == [
        "Method",
        "small (synthetic): NDCG@10",
        "small (synthetic): Recall@20",
        "u.data: MAE",
    ]
    recall = fmean(run.metrics["recall@20"] for run in ranking_records if run.label == "popularity")
    (popularity_row,) = (row for row in rows if row[0] == "popularity")
    assert popularity_row[2].startswith(f"{recall:.4f} ± ")
    assert popularity_row[3] == "not run"
    with pytest.raises(InputError, match=r"Unknown metric 'recal@20'.*recall@20"):
        render(ranking_records, metrics=["recal@20"])


@pytest.mark.parametrize("table_name", ["ranking", "summary"])
def test_latex_marks_significant_ranking_differences(ranking_records, table_name):
    report = render(ranking_records, "latex", tables=[table_name])
    assert re.search(r"popularity & \\textbf", report)
    assert re.search(r"global-mean & [^&]*downarrow", report)
    report = render(ranking_records, "latex", tables=[table_name], baseline="global-mean")
    assert re.search(r"popularity & [^&]*uparrow", report)


def test_csv_has_a_column_per_metric(ranking_records):
    rows = csv.DictReader(io.StringIO(render(ranking_records, "csv")))
    expected = sorted(run.metrics["ndcg@10"] for run in ranking_records)
    assert sorted(float(row["ndcg@10"]) for row in rows) == expected


def test_ranking_grid_plots_its_objective(run_experiment):
    algorithm = {"name": "bias", "grid": {"reg_item": [1, 10, 100]}}
    records = run_experiment(algorithm, task="ranking", metric="recall@5", split={"repeats": 1})
    (sweep,) = iter_sweeps(ResultGrid.from_records(records).runs)
    title, figure = draw_study_plot(sweep, *sweep.get_plot_specs())
    (axes,) = figure.axes
    assert title.startswith("Recall@5 by reg item")
    assert axes.get_ylabel() == "Recall@5"
    assert list(axes.lines[0].get_ydata()) == [run.metrics["recall@5"] for run in records]


def test_record_without_fit_time_joins_tables_and_paired_tests(run_experiment):
    split = {"repeats": 1, "test": 0.3}
    external_records = update_records(
        run_experiment("global-mean", split=split), fit_seconds=None, environment={}
    )
    records = run_experiment("bias", split=split, seeds=2) + external_records
    _, rows = parse_report_table(records)
    assert {row[0]: bool(row[2]) for row in rows} == {"bias": True, "global-mean": False}
    _, rows = parse_report_table(records, "RMSE against", baseline="bias", reproduce=True)
    assert rows[0][-1] == "worse"
    assert [row[1] for row in parse_report_table(records, "Time and memory")[1]] == ["bias"]
    assert save_plots(external_records, "plots") == []


def test_matrix_problems_get_a_paired_t_test_over_the_draws():
    dataset = {"name": "p", "planted": {"rows": 30, "rank": 2, "rate": 0.6, "repeats": 5}}
    algorithms = [
        {"name": "altmin-complete", "label": label, "params": {"rank": rank, "epochs": 5}}
        for label, rank in (("exact", 2), ("low", 1))
    ]
    records = mfbench.run({"datasets": [dataset], "algorithms": algorithms, "baseline": "exact"})
    low_rmses, exact_rmses = (
        [run.rmse for run in records if run.label == label] for label in ("low", "exact")
    )
    _, (row,) = parse_report_table(records, "RMSE against")
    lower_bound, upper_bound = stats.ttest_rel(low_rmses, exact_rmses).confidence_interval()
    assert row[4] == f"{lower_bound:+.4f} to {upper_bound:+.4f}"
    assert row[6] == "worse"
    assert re.search(r"p \(synthetic\) & low & .*downarrow", render(records, "latex"))


def test_ranking_report_separates_new_users_and_has_breakdowns(run_experiment, write_file):
    train_path = write_file("a,x\na,y\nb,x\nc,x\nc,y\nc,z\n")
    # The popularity order is x, y, z. User a gets z, user b gets y, and the new user gets x.
    test_path = write_file("a,z\nb,z\nnew,x\n", "test.txt")
    records = run_experiment(
        "popularity",
        datasets=[{"name": "d", "path": train_path, "test": test_path}],
        task="ranking",
        metric="recall@1",
    )
    assert parse_report_table(records, "Top-1 lists on d**")[1][0][1] == "0.5000"
    assert parse_report_table(records, "Top-1 lists on d, for new users")[1][0][1] == "1.0000"
    assert "the 2 users with training data" in render(records)
    _, rows = parse_report_table(records, "Recall@1 on d by the user")
    assert rows == [["popularity", "0.5000"], ["Test users in a split", "2"]]


def test_plugin_metric_of_lists_gets_a_table(write_file):
    plugin_source = "import mfbench\n@mfbench.metric\ndef width(lists):\n    return lists.shape[1]"
    dataset = {"name": "d", "synthetic": {"users": 60, "items": 80, "ratings": 900}}
    config = {"datasets": [dataset], "task": "ranking", "algorithms": ["popularity"]}
    records = mfbench.run(
        config | {"split": {"repeats": 1}}, plugins=[write_file(plugin_source, "p.py")]
    )
    assert parse_report_table(records, "Width")[1] == [["popularity", "20.0000"]]
    assert parse_report_table(records, "Methods", metrics=["width"])[1][0][1] == "20.0000"


def test_scores_over_different_users_are_not_tested(ranking_records):
    outdated_records = [run for run in ranking_records if run.label == "global-mean"]
    totals = outdated_records[0].by_user_group
    totals = totals.model_copy(update={"counts": [count + 1 for count in totals.counts]})
    records = update_records(outdated_records, by_user_group=totals, by_activity=None)
    records += update_records(
        [run for run in ranking_records if run.label == "popularity"],
        findings={"users_scored": 100, "new_users_scored": 32},
    )
    _, (row,) = parse_report_table(records, "NDCG@10 against", baseline="popularity")
    assert row[-1] == "withheld: different test users"
    assert "global-mean: these scores include the new users" in render(records)
