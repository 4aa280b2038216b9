"""`prune` removes only what was selected, and only from files that mfbench wrote."""

from pathlib import Path

import pytest

import mfbench

ONE_SPLIT = {"repeats": 1}
FOREIGN_JSON = '{"format": 7, "name": "not ours"}\n\n{"b": 2}'


def read_labels(directory):
    return sorted(record.label for record in mfbench.read_records(directory))


def make_bias_entry(label, reg):
    return {"name": "bias", "label": label, "params": {"reg_item": reg}}


def test_records_are_outdated_only_within_their_output_directory(run_experiment):
    run_experiment(make_bias_entry("mine", 1.0), out="runs/jan", split=ONE_SPLIT)
    for reg in 1.0, 2.0:
        run_experiment(make_bias_entry("mine", reg), out="runs/feb", split=ONE_SPLIT)
    assert len(mfbench.prune("runs", outdated=True)) == 1
    assert [record.params["reg_item"] for record in mfbench.read_records("runs/jan")] == [1.0]
    assert [record.params["reg_item"] for record in mfbench.read_records("runs/feb")] == [2.0]


def test_predictions_are_deleted_with_their_record(run_experiment):
    run_experiment("bias", "global-mean", split=ONE_SPLIT, predictions=True)
    mfbench.prune("runs", labels=["bias"])
    (path,) = Path("runs/test/predictions").iterdir()
    assert path.name.startswith("global-mean")


def test_foreign_files_are_not_changed(run_experiment, write_file, tmp_path):
    run_experiment("bias", "global-mean", split=ONE_SPLIT)
    names = "logs/records.jsonl", "db/records/a.json", "test/records.jsonl", "test/records/a.json"
    paths = [write_file(FOREIGN_JSON, f"runs/{name}") for name in names]
    assert len(mfbench.prune("runs", labels=["bias"])) == 1
    assert [path.read_text() for path in paths] == [FOREIGN_JSON] * 4
    assert not (tmp_path / "runs/db/records.jsonl").exists()
    assert read_labels("runs") == ["global-mean"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("records/order-0123456789abcdef.json", '{"total": 5}'),
        ("records/report.json", '[{"dataset_flag": "", "rmse": 0.9}]'),
        ("records.jsonl", '{"split_digest": "ab", "rmse": 0.9}'),
    ],
)
def test_foreign_file_that_resembles_a_record_is_not_changed(write_file, name, content):
    path = write_file(content, f"runs/{name}")
    mfbench.prune("runs")
    assert [path for path in Path("runs").rglob("*") if path.is_file()] == [Path("runs", name)]
    assert path.read_text() == content


def test_pruning_records_subdirectory_keeps_packed_records(run_experiment):
    run_experiment("bias", split=ONE_SPLIT)
    mfbench.prune("runs")
    run_experiment("global-mean", split=ONE_SPLIT)
    mfbench.prune("runs/test/records")
    assert read_labels("runs") == ["bias", "global-mean"]


def test_linked_records_of_another_directory_are_not_changed(run_experiment, tmp_path):
    run_experiment("bias", split=ONE_SPLIT)
    (tmp_path / "view").mkdir()
    (tmp_path / "view/records").symlink_to(tmp_path / "runs/test/records")
    mfbench.prune("view")
    assert read_labels("runs") == ["bias"]


@pytest.mark.parametrize("corrupt_line", [b'{"config":"te', b"\xff\0", b"[]"])
def test_corrupt_line_is_reported_by_number_and_cleared(run_experiment, run_cli, corrupt_line):
    run_experiment("bias", split=ONE_SPLIT)
    mfbench.prune("runs")
    path = Path("runs/test/records.jsonl")
    valid_content = path.read_bytes()
    path.write_bytes(valid_content + b"\n" + corrupt_line)
    assert "records.jsonl, line 3" in run_cli("report", "runs").stderr
    assert "Would move" in run_cli("prune", "runs", "--dry-run").stderr
    assert "records.jsonl, line 3" in run_cli("prune", "runs").stderr
    assert path.read_bytes() == valid_content
    assert path.with_name("corrupt-records.txt").read_bytes() == corrupt_line + b"\n"
    assert "corrupt" not in run_cli("report", "runs").stderr
