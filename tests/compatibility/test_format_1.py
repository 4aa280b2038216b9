"""Models and records of format 1 must always load. Never regenerate stored/format-1."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from conftest import REPOSITORY_ROOT

import mfbench
from mfbench.algorithms.registry import find_algorithm, list_algorithm_names
from mfbench.experiment.records import format_metric_title
from mfbench.experiment.store import read_record_file
from mfbench.serialization.tags import CLASS_BY_TAG

FORMAT_1_DIRECTORY = REPOSITORY_ROOT / "tests/compatibility/stored/format-1"
RECORD_PATHS = sorted(FORMAT_1_DIRECTORY.glob("records/*"))
EXPECTED_PREDICTIONS = pd.read_csv(FORMAT_1_DIRECTORY / "predictions.csv")
PLUGIN_PATH = FORMAT_1_DIRECTORY.parent / "format-2/plugins/item_mean.py"
MIGRATED_FIELDS = {"format", "implementation", "key", "scores", "diagnostics", "validation_rmse"}
MIGRATED_FIELDS |= {"trace", "curve", "method", "problem", "by_activity", "by_user_group"}


@pytest.mark.parametrize("name", EXPECTED_PREDICTIONS.columns[3:])
def test_format_1_model_reproduces_predictions_before_and_after_resaving(name):
    original_path = FORMAT_1_DIRECTORY / f"{name}.npz"
    resaved_path = Path("resaved.npz")
    mfbench.load_model(original_path, plugins=[PLUGIN_PATH]).save(resaved_path)
    pairs = EXPECTED_PREDICTIONS[["user", "item", "time"]]
    for path in original_path, resaved_path:
        predictions = mfbench.load_model(path).predict(pairs)
        assert predictions == pytest.approx(EXPECTED_PREDICTIONS[name], abs=1e-5)
    assert b"mfbench.algorithms" not in resaved_path.read_bytes()


def test_format_1_blend_of_all_model_types_reproduces_predictions():
    pairs_path = FORMAT_1_DIRECTORY / "model-1.csv"
    predictions = mfbench.load_model(FORMAT_1_DIRECTORY / "model-1.npz").predict(pairs_path)
    assert predictions == pytest.approx(pd.read_csv(pairs_path)["prediction"], abs=1e-5)


def test_format_1_class_names_are_registered_tags():
    content = b"".join(path.read_bytes() for path in FORMAT_1_DIRECTORY.glob("*.npz"))
    class_names = {name.decode() for name in re.findall(rb'"mfbench\.[\w.]+:(\w+)"', content)}
    assert all(map(find_algorithm, list_algorithm_names()))  # importing registers the tags
    assert len(class_names) > 20
    assert class_names <= CLASS_BY_TAG.keys()


@pytest.mark.parametrize("path", RECORD_PATHS, ids=lambda path: path.stem)
def test_format_1_record_preserves_all_fields(path):
    stored_fields = json.loads(path.read_text())
    (record,) = (entry.record for entry in read_record_file(path))
    loaded_fields = record.model_dump(mode="json")
    for name in stored_fields.keys() - MIGRATED_FIELDS:
        assert loaded_fields[name] == stored_fields[name], name
    metrics_by_title = {format_metric_title(name): value for name, value in record.metrics.items()}
    assert stored_fields["scores"].items() <= metrics_by_title.items()
    assert stored_fields["diagnostics"].items() <= (record.metrics | record.diagnostics).items()
    for name in "by_activity", "by_user_group", "method", "problem":
        assert (stored_fields[name] or {}).items() <= (loaded_fields[name] or {}).items()
    sign = -1 if record.task == "graph" else 1
    validation_score = next((sign * value for value in record.validation.values()), None)
    assert stored_fields["validation_rmse"] == validation_score
    for name in filter(stored_fields.get, ("trace", "curve")):
        loaded_series = [loaded_fields[name]["seconds"], *loaded_fields[name]["metrics"].values()]
        stored_series = stored_fields[name].values()
        assert list(filter(None, loaded_series)) == list(filter(None, stored_series))
    assert record.label.split()[0] in mfbench.render([record])


def test_format_1_records_are_assigned_their_tasks():
    records = mfbench.read_records(FORMAT_1_DIRECTORY)
    task_by_dataset = {record.dataset: record.task for record in records}
    task_by_algorithm = {record.algorithm: record.task for record in records}
    expected_tasks = {
        "small": "rating",
        "outliers": "decomposition",
        "video": "decomposition",
        "documents": "decomposition",
        "graph": "graph",
        "subspaces": "clustering",
    }
    assert expected_tasks.items() <= task_by_dataset.items()
    assert task_by_algorithm["altmin-sense"] == "sensing"
