"""Models and records of format 2 must always load. Never regenerate stored/format-2.

Each file in `expected/` holds the responses to `queries.json` of the commit that saved the model.
A null response means that the call was unsupported or raised at that commit. It is not compared.
"""

import json
import zipfile

import pandas as pd
import pytest
from conftest import REPOSITORY_ROOT

import mfbench
from mfbench.serialization.tags import CLASS_BY_TAG

FORMAT_2_DIRECTORY = REPOSITORY_ROOT / "tests/compatibility/stored/format-2"
MODEL_PATHS = sorted(FORMAT_2_DIRECTORY.glob("models/*.npz"))
RESULT_DIRECTORIES = sorted(FORMAT_2_DIRECTORY.glob("results/*"))
QUERIES = json.loads((FORMAT_2_DIRECTORY / "queries.json").read_text())
PAIRS = pd.DataFrame(QUERIES["pairs"], columns=["user", "item", "time"])
HISTORY = pd.DataFrame(QUERIES["history"], columns=["user", "item", "rating", "time"])
TOLERANCE = 1e-5
TAGS_OUTSIDE_MODELS = {
    "Dataset": "Only the cache of parsed data stores it.",
    "Ratings": "Only the cache of parsed data stores it, inside a Dataset.",
    "Solved": "Only the checkpoints of dfc store it.",
    "SVD": "Only checkpoints store it, inside the tag Solved. Saved models hold a LowRank.",
    "EventLog": "Only the cache of parsed data stores it, inside a Dataset.",
}
TAGS_ADDED_IN_FORMAT_3 = {
    "ConfidenceWeighting",
    "Interactions",
    "SavedModel",
    "Schema",
    "TaskModel",
}


def assert_responses_match(model, expected):
    if predictions := expected["predict"]:
        for name, pairs in ("with_times", PAIRS), ("without_times", PAIRS[["user", "item"]]):
            assert model.predict(pairs) == pytest.approx(predictions[name], abs=TOLERANCE), name
    for user, expected_list in expected["recommend"].items():
        if expected_list is not None:
            actual_scores = dict(model.recommend(user, len(expected_list)))
            expected_scores = dict(expected_list)
            assert actual_scores == pytest.approx(expected_scores, abs=TOLERANCE), user
            # Only items whose scores are equal within TOLERANCE may swap ranks.
            ranked_scores = list(expected_scores.values())
            assert list(actual_scores.values()) == pytest.approx(ranked_scores, abs=TOLERANCE), user


def read_tags(model_path):
    tags = set()

    def collect_tag(node):
        if isinstance(node.get("object"), list):
            tags.add(node["object"][0])
        return node

    with zipfile.ZipFile(model_path) as archive:
        json.loads(archive.read("content.json"), object_hook=collect_tag)
    return tags


def read_stored_fields(directory):
    paths = sorted(directory.rglob("*.json*"))
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def drop_new_fields(actual, stored):
    """Remove from `actual`, at any depth, the keys that `stored` does not have."""
    if isinstance(actual, dict) and isinstance(stored, dict):
        return {key: drop_new_fields(actual[key], stored[key]) for key in stored if key in actual}
    if isinstance(actual, list) and isinstance(stored, list) and len(actual) == len(stored):
        return list(map(drop_new_fields, actual, stored))
    return actual


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)
def test_format_2_model_reproduces_responses_before_and_after_resaving(path, tmp_path):
    expected = json.loads((FORMAT_2_DIRECTORY / f"expected/{path.stem}.json").read_text())
    plugins = (
        [FORMAT_2_DIRECTORY / "plugins/item_mean.py"] if path.stem.startswith("plugin") else []
    )
    original = mfbench.load_model(path, plugins=plugins)
    original.save(tmp_path / "resaved.npz")
    for model in original, mfbench.load_model(tmp_path / "resaved.npz", plugins=plugins):
        assert model.algorithm == expected["algorithm"]
        assert_responses_match(model, expected["without_history"])
        if expected["with_history"]:
            assert_responses_match(model.with_history(HISTORY), expected["with_history"])


def test_stored_models_cover_every_registered_tag():
    for name in mfbench.names("algorithms"):
        mfbench.describe(name)  # Imports the algorithm's module, which registers its tags.
    stored_tags = set().union(*map(read_tags, MODEL_PATHS))
    builtin_tags = {tag for tag in stored_tags if ":" not in tag}  # A plugin's is `module:Name`.
    assert builtin_tags <= CLASS_BY_TAG.keys()
    assert CLASS_BY_TAG.keys() - builtin_tags <= TAGS_OUTSIDE_MODELS.keys() | TAGS_ADDED_IN_FORMAT_3
    assert not builtin_tags & TAGS_OUTSIDE_MODELS.keys()


@pytest.mark.parametrize("directory", RESULT_DIRECTORIES, ids=lambda path: path.name)
def test_format_2_records_preserve_all_fields_and_render(directory):
    stored_records = {fields["key"]: fields for fields in read_stored_fields(directory)}
    records = mfbench.read_records(directory)
    assert stored_records
    assert sorted(record.key for record in records) == sorted(stored_records)
    report = mfbench.render(records)
    for record in records:
        stored = stored_records[record.key]
        assert stored.pop("format") == 2  # A migration may raise it in the loaded record.
        if record.task in ("graph", "clustering"):  # They stored a metric that they do not have.
            assert stored.pop("objective") == "rmse"
            assert record.objective in record.metrics
        assert drop_new_fields(record.model_dump(mode="json"), stored) == stored
        assert record.label.split()[0] in report
    assert len(mfbench.render(records, "csv").splitlines()) > len(records)


def test_format_2_records_cover_every_task_status_and_split_method():
    records = mfbench.read_records(FORMAT_2_DIRECTORY)
    tasks = {"rating", "ranking", "completion", "decomposition", "sensing", "graph", "clustering"}
    methods = {"random", "kfold", "temporal", "per-user", "cold-start", "official", "given"}
    assert {record.task for record in records} == tasks
    assert {record.status for record in records} == {"ok", "diverged", "failed", "skipped"}
    assert {record.split["method"] for record in records} == methods | {"planted"}
