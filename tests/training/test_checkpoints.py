"""An interrupted fit resumes from its checkpoint and produces identical results."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import BUILTIN_RATING_ALGORITHMS, get_fast_params

import mfbench
from mfbench.algorithms._shared.completion import CompletionAlgorithm
from mfbench.algorithms.registry import find_algorithm
from mfbench.training import checkpoints

SMALL_DATASET = {"name": "small", "synthetic": {"users": 120, "items": 80, "ratings": 3000}}
ALGORITHMS_WITHOUT_CHECKPOINTS = ("global-mean", "bias", "knn", "ridge", "slope-one")
ALGORITHM_ENTRIES = [
    *(
        {"name": name, "params": get_fast_params(find_algorithm(name))}
        for name in BUILTIN_RATING_ALGORITHMS
        if not issubclass(find_algorithm(name), CompletionAlgorithm)
        and name not in ALGORITHMS_WITHOUT_CHECKPOINTS
    ),
    {"name": "pmf", "params": {"epochs": 6, "adaptive": True, "solver": "als"}},
    {"name": "svdpp", "params": {"epochs": 4, "time": True, "day_vectors": True}},
    {"name": "bayes-mf", "params": {"epochs": 16, "burn_in": 10, "windows": 4, "rank": 4}},
    {"name": "biased-mf", "params": {"epochs": 6}, "early_stopping": {"patience": 3}},
    {"name": "biased-mf", "params": {"epochs": 3}, "tune": {"trials": 2}},
]
PLUGIN_TEMPLATE = """
from dataclasses import dataclass
import numpy as np, mfbench

@dataclass
class ConstantModel:
    value: np.ndarray
    def predict(self, pairs, thread_pool):
        return np.full(len(pairs), self.value[0])

class Counting(mfbench.Algorithm):
    def fit(self, train, context):
        model = ConstantModel(np.zeros(1))
        counter = {initial_value}
        for epoch in context.epochs(4, model, counter):
            {update_statement}
            model.value += np.sum(counter) * 0.3
        return model
"""


@pytest.fixture
def save_spy(monkeypatch):
    """Save after every epoch, count the saves, and interrupt after each if `should_interrupt`."""
    spy = SimpleNamespace(should_interrupt=False, save_count=0)
    save_checkpoint = checkpoints.CheckpointManager._save_checkpoint

    def save_and_interrupt(*arguments):
        save_checkpoint(*arguments)
        spy.save_count += 1
        if spy.should_interrupt:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoints.CheckpointManager, "_save_checkpoint", save_and_interrupt)
    return spy


def run_entry(entry, output_directory, **options):
    config = {"datasets": [SMALL_DATASET], "split": {"repeats": 1}, "algorithms": [entry]}
    (record,) = mfbench.run(config, out=output_directory, **options)
    assert record.status == "ok", record.message
    return record.rmse, record.trace.metrics, record.coverage, record.stop_after


def run_until_first_checkpoint(save_spy, entry, output_directory, **options):
    save_spy.should_interrupt = True
    with pytest.raises(KeyboardInterrupt):
        run_entry(entry, output_directory, **options)
    save_spy.should_interrupt = False
    save_spy.save_count = 0


def assert_resumes_after_every_epoch(save_spy, entry):
    expected = run_entry(entry, "uninterrupted")
    epoch_count = save_spy.save_count
    save_spy.should_interrupt = True
    save_spy.save_count = 0
    actual = None
    while actual is None and save_spy.save_count <= 3 * epoch_count:
        try:
            actual = run_entry(entry, "interrupted")
        except KeyboardInterrupt:
            assert list(Path("interrupted/checkpoints").rglob("*.npz"))
    assert actual == expected
    assert save_spy.save_count == epoch_count > 1
    assert not Path("interrupted/checkpoints").exists()


def write_counter_plugin(write_file, initial_value, update_statement):
    source = PLUGIN_TEMPLATE.format(initial_value=initial_value, update_statement=update_statement)
    return write_file(source, "counting.py")


@pytest.mark.parametrize("entry", ALGORITHM_ENTRIES, ids=lambda entry: entry["name"])
def test_fit_interrupted_after_every_epoch_matches_uninterrupted_fit(save_spy, entry):
    assert_resumes_after_every_epoch(save_spy, entry)


@pytest.mark.parametrize("name", ["funk-svd", "bayes-mf"])
def test_interrupted_fit_with_features_matches_uninterrupted_fit(
    save_spy, write_file, monkeypatch, name
):
    item_ids = mfbench.load("synthetic-100k").item_ids[:80]
    lines = [f"{item_id},k{index % 3}\n" for index, item_id in enumerate(item_ids)]
    features_path = write_file("id,category\n" + "".join(lines))
    monkeypatch.setitem(SMALL_DATASET, "item_features", str(features_path))
    assert_resumes_after_every_epoch(save_spy, {"name": name, "params": {"epochs": 8, "rank": 4}})


@pytest.mark.parametrize("scenario", ["corrupt", "force"])
def test_fit_ignores_checkpoint_when_corrupt_or_forced(save_spy, scenario):
    entry = {"name": "pmf", "params": {"epochs": 3}}
    expected = run_entry(entry, "uninterrupted")
    run_until_first_checkpoint(save_spy, entry, "interrupted")
    if scenario == "corrupt":
        (path,) = Path("interrupted").rglob("*.npz")
        content = path.read_bytes()
        path.write_bytes(content[:-9000] + bytes(4000) + content[-5000:])
    assert run_entry(entry, "interrupted", force=scenario == "force") == expected
    assert save_spy.save_count == 3


@pytest.mark.parametrize(
    ("initial_value", "update_statement", "expected_epoch_count"),
    [
        ("np.zeros(1, np.int64)", "counter += 1", 3),
        ("[0]", "counter[0] += 1", 3),
        ("0", "counter += 1", 4),
    ],
)
def test_plugin_resumes_with_mutable_state_and_restarts_with_scalar_state(
    save_spy, write_file, initial_value, update_statement, expected_epoch_count
):
    plugins = [write_counter_plugin(write_file, initial_value, update_statement)]
    expected = run_entry("counting", "uninterrupted", plugins=plugins)
    run_until_first_checkpoint(save_spy, "counting", "interrupted", plugins=plugins)
    assert run_entry("counting", "interrupted", plugins=plugins) == expected
    assert save_spy.save_count == expected_epoch_count


def test_cleanup_deletes_only_checkpoints_of_changed_code(save_spy, write_file):
    plugins = [write_counter_plugin(write_file, "[0]", "pass")]
    for name in "counting", "pmf":
        run_until_first_checkpoint(save_spy, name, "out", plugins=plugins)
    legacy_checkpoint = write_file("", "out/checkpoints/0123456789abcdef/fit/1.npz")
    user_file = write_file("", "out/checkpoints/mine/notes.txt")
    run_entry("counting", "out", plugins=[write_counter_plugin(write_file, "[1]", "pass")])
    directories = Path("out/checkpoints").iterdir()
    assert sorted(directory.name.split(".")[:2][-1] for directory in directories) == ["mine", "pmf"]
    assert user_file.exists()
    assert not legacy_checkpoint.exists()
