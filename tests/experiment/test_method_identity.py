"""A method is identified by its computation: records are neither lost nor wrongly pooled."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from conftest import REPOSITORY_ROOT
from helpers import parse_report_table

import mfbench
from mfbench import read_records, render
from mfbench.reporting.grid import ResultGrid
from mfbench.reporting.studies.sweeps import format_interval_note, iter_sweeps

PLUGIN_PAGE = (REPOSITORY_ROOT / "docs/guide/plugins.md").read_text()
PLUGIN_SOURCE = re.search("```python\n(.*?)```", PLUGIN_PAGE, re.S)[1]
SMALL_DATASET = {"name": "small", "synthetic": {"users": 120, "items": 80, "ratings": 3000}}


def read_report_labels(*directories):
    _, rows = parse_report_table(read_records(*directories or ["runs"]))
    return [row[0].replace("\\", "") for row in rows]


def read_json_report():
    return json.loads(render(read_records("runs"), "json"))


def make_entry(name="biased-mf", label="MF", **params):
    return {"name": name, "label": label, "params": {"epochs": 2} | params}


@pytest.fixture
def presplit_datasets():
    mfbench.split("synthetic-100k", "splits", {"repeats": 1})
    return [{"path": "splits/train.csv", "test": "splits/test.csv"}]


def test_report_separates_algorithms_with_same_label(run_experiment):
    run_experiment(make_entry(), out="a")
    run_experiment(make_entry("pmf"), out="b")
    assert read_report_labels("a", "b") == ["MF (biased-mf)", "MF (pmf)"]


def test_report_separates_params_but_not_split_counts(run_experiment):
    run_experiment(make_entry(rank=4))
    run_experiment(make_entry(rank=8), split={"repeats": 3})
    header, rows = parse_report_table(read_records("runs"))
    assert [row[0] for row in rows] == ["MF (rank=4)", "MF (rank=8)"]
    assert "small (synthetic)" in header
    assert "(2 of 3 splits)" in rows[0][1]


def test_report_uses_latest_label_for_all_splits_of_a_method(run_experiment):
    run_experiment(make_entry(label="Old"), split={"repeats": 3})
    run_experiment(make_entry(label="New"), split={"repeats": 1})
    assert read_report_labels() == ["New"]
    assert len(read_json_report()) == 3
    run_experiment(make_entry(label="Old"))
    assert read_report_labels() == ["Old"]


def test_report_separates_identical_methods_with_two_labels_in_one_config(run_experiment):
    run_experiment(make_entry(label="A"), make_entry(label="B"))
    assert read_report_labels() == ["A", "B"]


def test_report_averages_seeds_on_predefined_split(run_experiment, presplit_datasets):
    rmses = [
        run_experiment(make_entry(), datasets=presplit_datasets, seed=seed)[0].rmse
        for seed in range(3)
    ]
    assert len(set(rmses)) == 3
    assert [run["rmse"] for run in read_json_report()] == rmses
    _, rows = parse_report_table(read_records("runs"))
    assert rows[0][1].startswith(f"{sum(rmses) / 3:.4f} ± ")
    assert len(render(read_records("runs"), "csv").splitlines()) == 4


def test_seeds_option_repeats_fits_starting_with_default_seed(run_experiment):
    single_seed_records = run_experiment(make_entry(), out="a")
    multi_seed_records = run_experiment(make_entry(), seeds=3)
    assert len({record.rmse for record in multi_seed_records}) == 6
    first_seed_rmses = [record.rmse for record in multi_seed_records if record.seed_index == 0]
    assert first_seed_rmses == [record.rmse for record in single_seed_records]


def test_report_separates_different_files_with_same_name(write_file, samples_directory):
    lines = (samples_directory / "u.data").read_text().splitlines()
    for directory, file_lines in ("a", lines), ("b", lines[1:]):
        path = write_file("\n".join(file_lines), f"{directory}/ratings.csv")
        mfbench.run(path, settings={"algorithms": ["bias"]})
    header, _ = parse_report_table(read_records("runs"))
    assert [name for name in header if "csv" in name] == ["ratings.csv #1", "ratings.csv #2"]
    assert len(read_json_report()) == 6


def test_sweep_separates_plugin_revisions_into_series(write_file):
    def run_plugin(source, damping_values):
        entries = [{"name": "mine", "grid": {"damping": damping_values}}]
        config = {"datasets": [SMALL_DATASET], "split": {"repeats": 1}, "algorithms": entries}
        mfbench.run(config, plugins=[write_file(source, "mine.py")])

    run_plugin(PLUGIN_SOURCE.replace("* train.mean", "* 0"), [1.0, 3.0, 9.0])
    run_plugin(PLUGIN_SOURCE, [3.0])
    labels = read_report_labels()
    assert len(labels) == 4
    assert all(re.search(r"\[revision \w{6}\]$", label) for label in labels)
    (sweep,) = iter_sweeps(ResultGrid.from_records(read_records("runs")).runs)
    (series_by_name,) = sweep.group_by_series({}, "damping").values()
    assert {name: sorted(series) for name, series in series_by_name.items()} == {
        "mine": [3],
        "mine [earlier run 1]": [1, 3, 9],
    }
    assert len(mfbench.prune("runs", outdated=True)) == 1


def test_interval_note_reports_range_for_small_samples():
    assert format_interval_note("rmse", [[0] * 3]) == "Medians, with the range of up to 3 runs"
    assert "95%" in format_interval_note("rmse", [[0] * 6])


def test_format_1_record_is_superseded_only_by_same_computation(run_experiment):
    shutil.copytree(
        REPOSITORY_ROOT / "tests/compatibility/stored/format-1/records",
        "runs/test/records",
        ignore=lambda _, names: [name for name in names if not name.startswith("bias-")],
    )
    run_experiment("bias", {"name": "bias", "params": {"reg_user": 9}}, split={"repeats": 1})
    assert read_report_labels() == ["bias", "bias (reg_user=9)"]
    assert len(read_records("runs")) == 3


def test_prune_removes_selected_records_and_packs_remaining(run_experiment, run_cli):
    rank_2_records = run_experiment("bias", make_entry(rank=2), predictions=True)
    rank_3_records = run_experiment("bias", make_entry(rank=3))
    expected_report = render(read_records("runs"))
    assert "to remove: 2" in run_cli("prune", "runs", "--outdated", "--dry-run").stdout
    assert "removed: 0" in run_cli("prune", "runs").stdout
    assert render(read_records("runs")) == expected_report
    assert not Path("runs/test/records").exists()
    start_times = [record.started for record in run_experiment("bias", make_entry(rank=3))]
    assert start_times == [rank_2_records[0].started, rank_3_records[1].started] * 2
    assert run_cli("prune", "runs", "--label", "nothing").exit_code == 2
    assert "removed: 2" in run_cli("prune", "runs", "--label", "*rank=2*").stdout
    assert read_report_labels() == ["bias", "MF"]
    assert len(list(Path("runs/test/predictions").iterdir())) == 2


def test_train_fractions_share_one_test_set(run_experiment):
    split = {"repeats": 1, "train_fraction": [0.25, 0.5, 1]}
    records = run_experiment("bias", split=split, predictions=True)
    assert [record.n_train for record in records] == [675, 1350, 2700]
    assert [record.n_test for record in records] == [300, 300, 300]
    (full_data_record,) = run_experiment("bias", split={"repeats": 1}, out="b")
    assert records[0].rmse > records[2].rmse == full_data_record.rmse
    assert set(pd.read_parquet("runs/test/predictions").groupby(["user", "item"]).size()) == {3}
    assert any("sweep" in path.name for path in mfbench.save_plots(records, "plots"))


@pytest.mark.parametrize("jobs", [1, 2])
def test_saved_predictions_and_plugin_metric_match_record(write_file, jobs):
    plugin_path = write_file(
        "import mfbench\n"
        "@mfbench.metric\n"
        "def worst_error(ratings, predictions):\n"
        "    return abs(ratings - predictions).max()",
        "worst.py",
    )
    columns = ["user", "item", "rating"]
    ratings = pd.DataFrame([(f"u{i % 7}", f"i{i % 11}", i % 5) for i in range(77)], columns=columns)
    config = {
        "datasets": [{"name": "mine", "data": ratings}],
        "split": {"repeats": 1},
        "algorithms": ["bias"],
    }
    mfbench.run(config)
    (record,) = mfbench.run(config | {"predictions": True}, plugins=[plugin_path], jobs=jobs)
    predictions = pd.read_parquet("runs/config/predictions").merge(ratings, on=columns)
    errors = predictions["prediction"] - predictions["rating"]
    assert len(predictions) == record.n_test
    assert (errors**2).mean() ** 0.5 == pytest.approx(record.rmse)
    assert record.metrics["worst_error"] == pytest.approx(errors.abs().max())
    assert parse_report_table([record], "Worst error")[1] == [["bias", f"{errors.abs().max():.4f}"]]


def test_tuned_config_stores_values_per_split_and_rejects_other_splits():
    entries = [{"name": "bias", "tune": {"trials": 4}}]
    config = {"datasets": [SMALL_DATASET], "split": "kfold", "algorithms": entries}
    tuned_records = mfbench.run(config, save_tuned="t.yaml")
    rerun_records = mfbench.run("t.yaml")
    assert len({json.dumps(record.params) for record in tuned_records}) > 1
    expected = [(record.params, record.rmse, {}) for record in tuned_records]
    assert [(record.params, record.rmse, record.tuning) for record in rerun_records] == expected
    assert len(parse_report_table(rerun_records)[1]) == 1
    with pytest.raises(mfbench.InputError, match="no `chosen` values for split 1"):
        mfbench.run("t.yaml", settings={"seed": 1})
