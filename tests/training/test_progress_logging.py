"""Progress messages of a fit whose progress bar is disabled."""

from itertools import accumulate

import mfbench
from mfbench.utils import console
from mfbench.utils.console import ProgressLogger


def log_progress(capsys, epoch_durations):
    progress_logger = ProgressLogger("fit")
    for epoch, elapsed_seconds in enumerate(accumulate(epoch_durations), 1):
        progress_logger.update(elapsed_seconds, epoch, len(epoch_durations))
    return capsys.readouterr().err.splitlines()


def test_short_fit_logs_no_progress(capsys):
    assert log_progress(capsys, [100] + [2] * 29) == []


def test_long_fit_logs_progress_early_and_then_every_minute(capsys):
    assert log_progress(capsys, [100] + [2] * 99) == [
        "fit: epoch 4 of 100, about 3 min left.",
        "fit: epoch 34 of 100, about 2 min left.",
        "fit: epoch 64 of 100, about 1 min left.",
        "fit: epoch 94 of 100, about 1 min left.",
    ]


def test_progress_estimate_follows_a_change_of_rate(capsys):
    messages = log_progress(capsys, [2] * 4 + [6] * 96)
    assert messages[:2] == [
        "fit: epoch 4 of 100, about 3 min left.",
        "fit: epoch 14 of 100, about 9 min left.",
    ]


def test_series_of_short_nested_fits_logs_progress_every_minute(capsys):
    progress_logger = ProgressLogger("fit")
    for step in range(80):
        progress_logger.update(2 * step, step % 20 + 1, 20, f"part {step // 20}")
    assert capsys.readouterr().err.splitlines() == [
        "fit (part 1): epoch 11 of 20, about 1 min left.",
        "fit (part 3): epoch 2 of 20, about 1 min left.",
    ]


def test_nested_fit_logs_progress_and_stays_out_of_the_trace(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(console, "_LOG_INTERVAL_SECONDS", 0)
    params = {"ranks": [2, 3], "pretrain_epochs": 5, "epochs": 4}
    config = {
        "datasets": [{"synthetic": {"users": 40, "items": 30, "ratings": 500}}],
        "split": {"repeats": 1},
        "algorithms": [{"name": "mrma", "params": params, "stop_after": 2}],
    }
    (record,) = mfbench.run(config, out=tmp_path)
    assert "(pretraining component 2 of 2): epoch 4 of 5" in capsys.readouterr().err
    assert len(record.trace.seconds) == 2
