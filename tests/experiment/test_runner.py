"""Serial execution: record reuse, failures, fallback predictions and thread limits."""

import json
import math

import pytest
from threadpoolctl import threadpool_info

from mfbench import InputError, read_records, render
from mfbench.algorithms.baselines.bias import Bias
from mfbench.algorithms.baselines.global_mean import ConstantModel, GlobalMean
from mfbench.algorithms.peers import _peer as peer
from mfbench.tasks.rating.task import RatingTask
from mfbench.utils.resources import count_available_threads

DIVERGING_ENTRY = {"name": "biased-mf", "params": {"learning_rate": 50}}


def read_record_files(tmp_path):
    return {path: path.read_bytes() for path in tmp_path.glob("runs/test/records/*")}


def get_recomputed_mask(previous_records, records):
    previous_start_times = {record.started for record in previous_records}
    return [record.started not in previous_start_times for record in records]


def test_rerun_recomputes_only_missing_and_corrupt_records(run_experiment, tmp_path):
    initial_records = run_experiment("bias", "global-mean")
    initial_files = read_record_files(tmp_path)
    assert len(initial_files) == 4
    assert run_experiment("bias", "global-mean") == initial_records
    assert read_record_files(tmp_path) == initial_files
    deleted_path, corrupt_path = sorted(initial_files)[:2]
    deleted_path.unlink()
    corrupt_path.write_text('{"format": 1, "rm')
    rerun_records = run_experiment("bias", "global-mean")
    assert get_recomputed_mask(initial_records, rerun_records) == [True, False, True, False]
    assert [record.rmse for record in rerun_records] == [record.rmse for record in initial_records]
    forced_records = run_experiment("bias", "global-mean", force=True)
    assert get_recomputed_mask(rerun_records, forced_records) == [True] * 4


def test_rerun_with_new_label_and_more_repeats_reuses_records(run_experiment):
    initial_records = run_experiment("bias")
    rerun_records = run_experiment({"name": "bias", "label": "Mine"}, split={"repeats": 3})
    assert get_recomputed_mask(initial_records, rerun_records) == [False, False, True]
    assert {record.label for record in rerun_records} == {"Mine"}


def test_changed_data_params_seed_scale_or_revision_invalidates_record(
    run_experiment, write_file, monkeypatch
):
    dataset = {"path": write_file("1,7,4\n2,7,2"), "test": write_file("1,8,5", "test.txt")}
    records = run_experiment("bias", datasets=[dataset])
    write_file("1,7,4\n2,7,1")
    records += run_experiment("bias", datasets=[dataset])
    records += run_experiment({"name": "bias", "params": {"reg_user": 1}}, datasets=[dataset])
    records += run_experiment("bias", datasets=[dataset], seed=1)
    records += run_experiment("bias", datasets=[dataset | {"scale": [0, 9]}])
    for cls in Bias, RatingTask:
        monkeypatch.setattr(cls, "revision", 99)
        records += run_experiment("bias", datasets=[dataset])
    assert len({record.started for record in records}) == 7


def test_added_algorithm_does_not_change_other_results(run_experiment):
    expected = [record.rmse for record in run_experiment("biased-mf", out="a")]
    records = run_experiment("pmf", "biased-mf", out="b")
    assert [record.rmse for record in records[1::2]] == expected


def test_unseen_ids_get_same_fallback_for_every_algorithm(run_experiment, write_file):
    dataset = {"path": write_file("1,7,4\n2,7,2"), "test": write_file("3,7,5\n1,9,1", "test.txt")}
    records = run_experiment("global-mean", "bias", "funk-svd", datasets=[dataset])
    assert len(records) == 3
    for record in records:
        # The mean is 3, the bias of item 7 is 0, and the bias of user 1 is 1 / (1 + 4).
        assert record.rmse == pytest.approx(math.sqrt((2**2 + 2.2**2) / 2))
        assert (record.n_test, record.n_unseen, record.rmse_seen) == (2, 2, None)


def test_predictions_are_clipped_to_training_range_or_declared_scale(
    run_experiment, write_file, monkeypatch
):
    monkeypatch.setattr(GlobalMean, "fit", lambda *_: ConstantModel(9.0))
    dataset = {"path": write_file("1,7,4\n2,8,2"), "test": write_file("1,8,5\n2,7,1", "test.txt")}
    default_record, declared_scale_record = run_experiment(
        "global-mean", datasets=[dataset, dataset | {"name": "b", "scale": [1, 5]}]
    )
    assert default_record.rmse == pytest.approx(5**0.5)
    assert default_record.mae == pytest.approx(2)
    assert default_record.train_rmse == pytest.approx(2**0.5)
    assert declared_scale_record.rmse == pytest.approx(8**0.5)


@pytest.mark.parametrize("prediction", [math.nan, math.inf, -1e20])
def test_extreme_predictions_are_recorded_as_diverged(run_experiment, monkeypatch, prediction):
    monkeypatch.setattr(GlobalMean, "fit", lambda *_: ConstantModel(prediction))
    records = run_experiment("global-mean")
    assert {(record.status, record.rmse) for record in records} == {("diverged", None)}


def test_failed_run_is_isolated_and_retried(run_experiment, monkeypatch):
    def raise_os_error(*_):
        raise OSError("cannot open /home/someone/lib.so")

    with monkeypatch.context() as patch:
        patch.setattr(GlobalMean, "fit", raise_os_error)
        records = run_experiment("global-mean", DIVERGING_ENTRY, "bias")
    assert [record.status for record in records] == ["failed", "diverged", "ok"] * 2
    assert records[0].message == "OSError: cannot open lib.so"
    assert [record.status for record in run_experiment("global-mean")] == ["ok", "ok"]


def test_failed_rerun_preserves_previous_result(run_experiment, monkeypatch, tmp_path):
    initial_records = run_experiment("global-mean")
    with monkeypatch.context() as patch:
        patch.setattr(GlobalMean, "fit", lambda *_: 1 / 0)
        assert run_experiment("global-mean", force=True)[0].status == "failed"
    assert get_recomputed_mask(initial_records, run_experiment("global-mean")) == [False, False]
    assert len(read_record_files(tmp_path)) == 2


def test_invalid_dataset_fails_before_first_run(run_experiment, write_file, tmp_path):
    datasets = ["synthetic-100k", {"path": write_file("1,7,4\n2,7,3")}]
    with pytest.raises(InputError, match=r"ratings.txt: this split needs a time"):
        run_experiment("bias", datasets=datasets, split="temporal")
    assert not read_record_files(tmp_path)


def test_record_has_resolved_params_and_trace_but_no_path(
    run_experiment, samples_directory, tmp_path
):
    record, _ = run_experiment("biased-mf", datasets=[{"path": samples_directory / "u.data"}])
    assert None not in [value for name, value in record.params.items() if name != "reg"]
    assert len(record.trace.seconds) == record.params["epochs"]
    assert len(record.trace.metrics["train_rmse"]) == record.params["epochs"]
    file_contents = read_record_files(tmp_path).values()
    assert [b"/samples" in content for content in file_contents] == [False, False]


def test_read_records_rejects_newer_format(run_experiment, tmp_path):
    run_experiment("bias")
    path = next(iter(read_record_files(tmp_path)))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 999}))
    with pytest.raises(InputError, match="newer mfbench"):
        read_records("runs")


@pytest.mark.parametrize("requested_threads", [1, 1000])
def test_kernel_and_blas_threads_are_limited_to_available_cores(
    run_experiment, monkeypatch, requested_threads
):
    thread_counts = []

    def record_thread_counts(self, train, context):
        thread_counts.append(context.thread_pool.size)
        thread_counts.extend(pool["num_threads"] for pool in threadpool_info())
        return ConstantModel(3.0)

    monkeypatch.setattr(GlobalMean, "fit", record_thread_counts)
    run_experiment("global-mean", threads=requested_threads)
    assert max(thread_counts) == min(requested_threads, count_available_threads())


def test_timing_config_never_reuses_records_and_reports_speed_ratios(run_experiment):
    entries = "funk-svd", {"name": "biased-mf", "versus": "funk-svd"}
    initial_records = run_experiment(*entries, timing={"repeats": 2})
    rerun_records = run_experiment(*entries, timing={"repeats": 2})
    assert get_recomputed_mask(initial_records, rerun_records) == [True] * 4
    assert all(record.epoch_seconds is not None for record in rerun_records)
    assert "Speed: both sides measured in one run" in render(rerun_records)


def test_missing_peer_is_skipped_with_install_command(run_experiment, monkeypatch):
    def raise_package_not_found(package):
        raise peer.PackageNotFoundError(package)

    monkeypatch.setattr(peer, "version", raise_package_not_found)
    record, _ = run_experiment("libmf")
    assert record.status == "skipped"
    assert "`peers` extra: pip install 'cmfrec" in record.message
