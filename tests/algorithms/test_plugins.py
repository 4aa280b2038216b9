"""Tests of the plugin example in docs/guide/plugins.md against the documented behavior."""

import json
import re
import sys

import pytest
from conftest import REPOSITORY_ROOT

import mfbench
from mfbench.algorithms import plugins

PLUGIN_MANUAL = (REPOSITORY_ROOT / "docs/guide/plugins.md").read_text()
EXAMPLE_SOURCE = re.search("```python\n(.*?)```", PLUGIN_MANUAL, re.S)[1]
SMALL_DATASET = {"name": "small", "synthetic": {"users": 200, "items": 80, "ratings": 4000}}


@pytest.fixture
def run_with_plugin(write_file):
    def run_algorithms(*algorithms, source=EXAMPLE_SOURCE, **options):
        config = {
            "datasets": [SMALL_DATASET],
            "split": {"repeats": 1},
            "algorithms": list(algorithms),
        }
        return mfbench.run(config, plugins=[write_file(source, "item_mean.py")], **options)

    return run_algorithms


def edit_example(old_text, new_text):
    assert old_text in EXAMPLE_SOURCE
    return EXAMPLE_SOURCE.replace(old_text, new_text)


def test_plugin_supports_tuning_and_paired_comparison(run_with_plugin):
    tuned_entry = {"name": "item-mean", "tune": {"trials": 4}}
    records = run_with_plugin("item-mean", tuned_entry, "global-mean")
    default_record, tuned_record, _ = records
    assert default_record.params["damping"] == 5
    assert tuned_record.validation["rmse"] is not None
    report = mfbench.render(records, baseline="global-mean")
    assert re.search(r"\| item-mean .* global-mean +\| -0", report)


def test_plugin_edit_invalidates_only_its_records(run_with_plugin):
    original_records = run_with_plugin("item-mean", "bias")
    assert run_with_plugin("item-mean", "bias") == original_records
    source = edit_example("* train.mean", "* train.mean/2")
    plugin_record, bias_record = run_with_plugin("item-mean", "bias", source=source)
    assert plugin_record.rmse > original_records[0].rmse
    assert bias_record == original_records[1]


def test_plugin_runs_on_workers_directly_and_in_blend(run_with_plugin):
    blend_entry = {"name": "blend", "params": {"members": ["item-mean", "global-mean"]}}
    local_records = run_with_plugin("item-mean", blend_entry, out="local")
    worker_records = run_with_plugin("item-mean", blend_entry, out="workers", jobs=2)
    assert [record.status for record in worker_records] == ["ok", "ok"]
    assert [record.rmse for record in worker_records] == [record.rmse for record in local_records]


def test_plugin_cannot_modify_ratings_of_other_algorithms(run_with_plugin):
    source = edit_example("        sums =", "        train.values[:] = 0\n        sums =")
    _, bias_record = run_with_plugin("item-mean", "bias", source=source)
    (expected_record,) = run_with_plugin("bias", out="reference")
    assert bias_record.rmse == expected_record.rmse


@pytest.mark.parametrize(
    ("old_text", "new_text", "message_pattern"),
    [
        ("train.values", "train.valus", r"item_mean\.py, line 25"),
        ("[pairs.items]", "[pairs.items, None]", r"`predict` .*shape"),
    ],
)
def test_plugin_error_fails_only_its_run(run_with_plugin, old_text, new_text, message_pattern):
    source = edit_example(old_text, new_text)
    plugin_record, bias_record = run_with_plugin("item-mean", "bias", source=source)
    assert plugin_record.status == "failed"
    assert re.search(message_pattern, plugin_record.message)
    assert bias_record.status == "ok"


@pytest.mark.parametrize(
    ("file_name", "source", "expected_message"),
    [
        ("a.py", "x = 1\ndef (", "a.py, line 2: SyntaxError"),
        ("a.py", "x = 1\nimport missing_module", "a.py, line 2: ModuleNotFoundError"),
        ("a.py", "x = 1", "has 0 subclasses"),
        ("pmf.py", EXAMPLE_SOURCE, "the name 'pmf' is already in use"),
    ],
)
def test_invalid_plugin_is_input_error(run_cli, write_file, file_name, source, expected_message):
    result = run_cli("list", "algorithms", "--plugin", write_file(source, file_name))
    assert result.exit_code == 2
    assert expected_message in result.stderr


@pytest.mark.parametrize(
    "config_text",
    [
        "algorithms: [untrusted]",
        "algorithms: [untrusted.py]",
        "algorithms: [bias]\nplugins: [untrusted.py]",
        "algorithms: [!!python/object/apply:os.mkdir [executed]]",
    ],
)
def test_config_cannot_execute_code(run_cli, write_file, tmp_path, config_text):
    write_file("import os; os.mkdir('executed')", "untrusted.py")
    config_path = write_file(f"datasets: [synthetic-100k]\n{config_text}", "config.yaml")
    assert run_cli("run", config_path).exit_code == 2
    assert not (tmp_path / "executed").exists()


def test_saved_plugin_model_requires_plugin_to_load(run_cli, write_file):
    plugin_option = ("--plugin", write_file(EXAMPLE_SOURCE, "item_mean.py"))
    ratings_path = write_file("a,x,5\nb,x,5\nb,y,2", "ratings.csv")
    fit_options = ("--algorithm", "item-mean", "--set", "damping=0", "--output", "model")
    assert run_cli("fit", ratings_path, *fit_options, *plugin_option).exit_code == 0
    plugins.loaded_algorithms.clear()
    plugins.plugin_files.clear()
    assert "Add --plugin" in run_cli("recommend", "model", "--user", "a").stderr
    result = run_cli("recommend", "model", "--user", "a", *plugin_option)
    assert result.stdout == "user,item,prediction,fallback\na,y,2,0\n"


def test_plugin_is_added_to_default_algorithms(run_cli, write_file, samples_directory):
    options = ("--set", "split.repeats=1", "--plugin", write_file(EXAMPLE_SOURCE, "item_mean.py"))
    assert run_cli("run", samples_directory / "ratings.csv", *options).exit_code == 0
    records = json.loads(run_cli("report", "--format", "json").stdout)
    assert {"bias", "bayes-mf", "item-mean"} <= {record["algorithm"] for record in records}


def test_entry_point_loads_without_plugin_option(write_file, run_experiment, monkeypatch, tmp_path):
    write_file(EXAMPLE_SOURCE, "site/example_plugin.py")
    metadata = "Metadata-Version: 2.1\nName: example\nVersion: 1.0\n"
    write_file(metadata, "site/example-1.0.dist-info/METADATA")
    entry_points = "[mfbench.algorithms]\ndamped = example_plugin:ItemMean\n"
    write_file(entry_points, "site/example-1.0.dist-info/entry_points.txt")
    monkeypatch.syspath_prepend(tmp_path / "site")
    plugins.get_entry_points.cache_clear()
    records = run_experiment("damped")
    assert {(record.algorithm, record.status) for record in records} == {("damped", "ok")}
    predictor = mfbench.fit([("a", "x", 4)], "damped", "model")
    assert predictor.predict([("a", "x")]) == 4
    plugins.loaded_algorithms.clear()
    del sys.modules["example_plugin"]
    assert mfbench.load_model("model").predict([("a", "x")]) == 4
