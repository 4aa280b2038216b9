"""Hyperparameter search, early stopping and learning curves."""

import numpy as np
import pytest

import mfbench
from mfbench.training.journal import TrialJournal
from mfbench.training.trainer import Trainer
from mfbench.utils import errors

ONE_SPLIT = {"repeats": 1}
OVERFITTING_PARAMS = {"reg": 0.0, "schedule": "constant", "learning_rate": 0.03, "epochs": 200}


@pytest.fixture
def train_sizes(monkeypatch):
    """A list that receives the training set size of each fit."""
    sizes = []
    original_train = Trainer.train

    def record_size_and_train(self, algorithm, problem, *arguments):
        sizes.append(len(problem.train))
        return original_train(self, algorithm, problem, *arguments)

    monkeypatch.setattr(Trainer, "train", record_size_and_train)
    return sizes


def make_tuned_entry(**tuning_options):
    return {"name": "biased-mf", "tune": tuning_options}


def test_tuning_holds_out_validation_set_then_refits_on_all_data(run_experiment, train_sizes):
    (record,) = run_experiment(make_tuned_entry(trials=4), split=ONE_SPLIT | {"validation": 0.2})
    assert train_sizes == [2160] * 4 + [2700]
    assert (record.label, record.n_train) == ("biased-mf (tuned)", 2700)


def test_tuning_starts_with_defaults_and_selects_best_trial(run_experiment, tmp_path):
    (default_record,) = run_experiment("biased-mf", split=ONE_SPLIT, curves=True)
    (tuned_record,) = run_experiment(make_tuned_entry(trials=12), split=ONE_SPLIT)
    trials = TrialJournal(next(tmp_path.glob("runs/test/trials/*"))).entries
    best_trial = min(trials, key=lambda trial: trial["value"])
    assert trials[0]["value"] == pytest.approx(default_record.validation["rmse"])
    assert tuned_record.params == best_trial["params"]
    assert tuned_record.validation["rmse"] == best_trial["value"]
    assert tuned_record.validation["rmse"] < default_record.validation["rmse"]


def test_interrupted_search_resumes_with_identical_result(run_experiment, train_sizes, monkeypatch):
    entry = make_tuned_entry(trials=14)
    (expected,) = run_experiment(entry, split=ONE_SPLIT, out="uninterrupted")
    original_train = Trainer.train

    def interrupt_after_12_trials(*arguments):
        if len(train_sizes) == 15 + 12:
            raise KeyboardInterrupt
        return original_train(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train", interrupt_after_12_trials)
        with pytest.raises(KeyboardInterrupt):
            run_experiment(entry, split=ONE_SPLIT)
    (actual,) = run_experiment(entry, split=ONE_SPLIT)
    assert len(train_sizes) == 2 * 15
    assert (actual.params, actual.rmse) == (expected.params, expected.rmse)


def test_longer_search_reuses_trials_despite_corrupt_lines_and_stale_lock(
    run_experiment, train_sizes, tmp_path
):
    run_experiment(make_tuned_entry(trials=3), split=ONE_SPLIT)
    run_experiment(make_tuned_entry(trials=4), split=ONE_SPLIT)
    assert len(train_sizes) == 4 + 2
    (journal_path,) = tmp_path.glob("runs/test/trials/*")
    journal_path.write_bytes(b"\xff{truncated\n[1]\n" + journal_path.read_bytes()[:-20])
    journal_path.with_suffix(".log.lock").touch()
    assert run_experiment(make_tuned_entry(trials=5), split=ONE_SPLIT)[0].status == "ok"
    assert len(train_sizes) == 6 + 3  # the truncated trial, the new trial and the final fit
    assert len(TrialJournal(journal_path).entries) == 5


def test_early_stopping_continues_while_clipping_keeps_curve_constant(run_experiment):
    params = {"rank": 8, "learning_rate": 0.0005, "epochs": 200, "backoff": 0}
    entry = {"name": "sma", "params": params, "early_stopping": {"patience": 3}}
    (record,) = run_experiment(entry, split=ONE_SPLIT)
    assert len(set(record.curve.metrics["rmse"][:5])) == 1
    assert record.stop_after > 100


def test_tuning_keeps_explicit_params_fixed(run_experiment):
    entry = make_tuned_entry(trials=5) | {"params": {"reg": 0.07, "init_scale": 0.1}}
    (record,) = run_experiment(entry, split=ONE_SPLIT)
    assert record.params["reg_user"] == 0.07
    assert record.params["reg_item_bias"] == 0.07
    assert record.params["init_scale"] == 0.1


def test_tuning_uses_custom_search_space_and_skips_diverged_trials(run_experiment):
    entry = make_tuned_entry(
        trials=8, ranges={"rank": {"low": 2, "high": 4}}, choices={"learning_rate": [50, 0.03]}
    )
    (record,) = run_experiment(entry, split=ONE_SPLIT)
    assert record.params["rank"] in (2, 3, 4)
    assert record.params["learning_rate"] == 0.03


def test_tuning_reports_divergence_if_every_trial_diverges(run_experiment):
    entry = make_tuned_entry(trials=2, choices={"learning_rate": [50]})
    (record,) = run_experiment(entry, split=ONE_SPLIT)
    assert record.status == "diverged"


def test_early_stopping_refits_to_best_validation_epoch(run_experiment):
    entry = {"name": "biased-mf", "params": OVERFITTING_PARAMS}
    overfitted_record, stopped_record = run_experiment(
        entry, entry | {"early_stopping": {"patience": 5}}, split=ONE_SPLIT
    )
    best_epoch = 1 + int(np.argmin(stopped_record.curve.metrics["rmse"]))
    assert stopped_record.stop_after == best_epoch
    assert len(stopped_record.trace.seconds) == best_epoch
    assert len(stopped_record.curve.seconds) == best_epoch + 5
    assert stopped_record.rmse < overfitted_record.rmse - 0.02
    fixed_epochs_entry = entry | {"params": OVERFITTING_PARAMS | {"epochs": best_epoch}}
    (fixed_epochs_record,) = run_experiment(fixed_epochs_entry, split=ONE_SPLIT)
    assert fixed_epochs_record.rmse == stopped_record.rmse


def test_curves_option_does_not_change_results(run_experiment):
    expected = [record.rmse for record in run_experiment("biased-mf", out="a")]
    records = run_experiment("biased-mf", curves=True)
    assert [record.rmse for record in records] == expected
    assert len(records[0].curve.metrics["rmse"]) == 30
    assert records[1].curve is None


def test_tuned_config_reproduces_results_without_tuning(
    write_file, samples_directory, train_sizes, run_cli
):
    write_file((samples_directory / "u.data").read_bytes(), "project/u.data")
    config_path = write_file(
        "datasets: [{path: u.data}, {synthetic: {users: 99, items: 60, ratings: 2000}}]\n"
        "split: {repeats: 1}\n"
        "algorithms:\n"
        "  - bias\n"
        "  - {name: biased-mf, grid: {solver: [sgd, als]}, tune: {trials: 3}}\n"
        "  - {name: sma, params: {rank: 4}, early_stopping: true, datasets: [synthetic]}\n",
        "project/c.yaml",
    )
    tuned_records = mfbench.run(config_path, save_tuned="exported/tuned.yaml")
    train_sizes.clear()
    rerun_records = mfbench.run("exported/tuned.yaml")
    expected = [(record.dataset, record.label, record.rmse) for record in tuned_records]
    assert [(record.dataset, record.label, record.rmse) for record in rerun_records] == expected
    assert len(train_sizes) == len(rerun_records) == 7
    assert "already exists" in run_cli("run", config_path, "--save-tuned", config_path).stderr


def test_tuning_without_optuna_raises_input_error(run_experiment, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    with pytest.raises(mfbench.InputError, match="pip install 'optuna>=4'"):
        run_experiment(make_tuned_entry())
