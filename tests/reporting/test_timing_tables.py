"""Marks on times that were measured under other load, and the notes on hardware."""

import pytest
from conftest import REPOSITORY_ROOT
from helpers import parse_report_table, update_records

from mfbench import read_records, render


@pytest.mark.parametrize(
    ("fit_seconds", "cpu_wait_seconds", "expected"),
    [
        (10, None, "10 s"),
        (10, 1.0, "10 s"),
        (10, 1.1, "10 s‡"),
        (100, 5.0, "100 s"),
        (100, 5.1, "100 s‡"),
    ],
)
def test_fit_time_is_marked_if_the_wait_exceeds_both_limits(
    run_experiment, fit_seconds, cpu_wait_seconds, expected
):
    records = update_records(
        run_experiment("bias"), fit_seconds=fit_seconds, cpu_wait_seconds=cpu_wait_seconds
    )
    assert parse_report_table(records)[1][0][2] == expected
    assert ("under other load" in render(records)) == expected.endswith("‡")
    assert "‡" not in render(records, tables=["rmse"], hide=["Fit"])


@pytest.mark.parametrize(
    ("config_name", "table_name", "headings"),
    [
        ("ranking-ncf", "ranking", ["Fit"]),
        ("rpca-table", "problems", ["Mean fit"]),
        ("speed-ranking", "speed", ["Fit", "Faster"]),
        ("dfc-ml-1m", "dfc", ["Wall time", "Total work", "Faster by that"]),
        ("comparison-small", "resources", ["Fit"]),
    ],
)
def test_every_table_of_times_marks_load(config_name, table_name, headings):
    records = update_records(
        read_records(REPOSITORY_ROOT / "results" / config_name), cpu_wait_seconds=1e6
    )
    header, rows = parse_report_table(records, "", tables=[table_name])
    for heading in headings:
        assert rows[0][header.index(heading)].endswith("‡")
    assert r"$^\ddagger$ marks a time" in render(records, "latex", tables=[table_name])


def test_speed_ratio_is_marked_if_only_the_reference_ran_under_load(run_experiment):
    records = run_experiment(
        "bias", {"name": "global-mean", "versus": "bias"}, split={"repeats": 1}
    )
    records = [
        *update_records(records[:1], fit_seconds=30, cpu_wait_seconds=20),
        *update_records(records[1:], fit_seconds=10, cpu_wait_seconds=0),
    ]
    assert parse_report_table(records, "Speed")[1][0][4:6] == ["10 s / 30 s‡", "3.0x‡"]


def test_study_marks_times_measured_under_load(run_experiment):
    check = {"says": "fast", "measure": "fit_seconds", "of": {"label": "bias"}, "at_most": 9}
    study = {"checks": [check], "plots": [{"kind": "sweep", "along": "epochs", "y": "fit_seconds"}]}
    records = run_experiment({"name": "bias", "grid": {"epochs": [1, 2]}}, study=study)
    records = update_records(records, fit_seconds=4, cpu_wait_seconds=2)
    assert parse_report_table(records, "Confirmed")[1][0][2] == "4‡"
    assert parse_report_table(records, "Fit time")[1] == [["1", "4‡"], ["2", "4‡"]]


def test_hardware_notes_name_the_processor_of_each_dataset(run_experiment):
    records = run_experiment("bias", threads=1)
    other_records = update_records(records, dataset="large", data_digest="other", key="other")
    report = render(
        update_records(records, environment={"cpu": "A"})
        + update_records(other_records, environment={"cpu": "B"}),
        tables=["rmse"],
    )
    assert "Threads: 1, on A, for small." in report
    assert "Threads: 1, on B, for large." in report
