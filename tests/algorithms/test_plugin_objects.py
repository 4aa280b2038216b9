"""Algorithm classes and metric functions that are passed directly, as from a notebook."""

import sys
import threading
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import scipy.sparse
from helpers import make_rating_frame

import mfbench
from mfbench.estimators.persistence import read_saved_model

FRAME = make_rating_frame()
CELL = """
from dataclasses import dataclass
import numpy as np
import mfbench

OFFSETS = np.zeros(2)

@dataclass(frozen=True)
class Means:
    of_item: np.ndarray

    def predict(self, pairs, thread_pool):
        return self.of_item[pairs.items] + OFFSETS[0]

def shrink(sums, counts, mean, damping):
    return (sums + damping * mean) / (counts + damping)

class ItemMean(mfbench.Algorithm):
    damping: float = 5.0
    _private_value: int = 0

    def fit(self, train, context):
        sums = np.bincount(train.items, train.values)
        return Means(shrink(sums, train.item_counts, train.mean, self.damping))

@mfbench.metric
def mean_error(ratings, predictions):
    return np.abs(ratings - predictions).mean()
"""


@pytest.fixture
def execute_cell(monkeypatch):
    """Return a function that executes code in a fresh `__main__`, which has no source file."""

    def execute(source=CELL):
        module = ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", module)
        exec(source, vars(module))
        return module

    return execute


def run_algorithms(*algorithms, **options):
    dataset = {"name": "frame", "data": FRAME}
    config = {"datasets": [dataset], "split": {"repeats": 1}, "algorithms": list(algorithms)}
    return mfbench.run(config, **options)


def test_run_accepts_class_instance_and_metric_function(execute_cell):
    notebook = execute_cell()
    records = run_algorithms(
        notebook.ItemMean,
        notebook.ItemMean(damping=1.0),
        {"name": notebook.ItemMean, "grid": {"damping": np.array([2.0, 3.0])}},
        plugins=[notebook.mean_error],
    )
    assert [record.params["damping"] for record in records] == [5, 1, 2, 3]
    assert {record.algorithm for record in records} == {"item-mean"}
    assert all(record.metrics["mean_error"] == pytest.approx(record.mae) for record in records)


def test_identical_code_reuses_its_record(execute_cell):
    (first_record,) = run_algorithms(execute_cell().ItemMean)
    notebook = execute_cell("values = [1]  # Unrelated, although `fit` reads `.values`.\n" + CELL)
    for _ in range(2):
        (record,) = run_algorithms(notebook.ItemMean)
        assert record.started == first_record.started


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("train.mean,", "0.0,"),
        ("(counts + damping)", "(counts + 2 * damping)"),
        ("+ OFFSETS[0]", "+ OFFSETS[0] + 0.5"),
        ("np.zeros(2)", "np.ones(2)"),
    ],
    ids=["fit", "helper", "model", "global"],
)
def test_edit_to_any_referenced_code_or_value_changes_the_key(execute_cell, old_text, new_text):
    (record,) = run_algorithms(execute_cell().ItemMean)
    (edited_record,) = run_algorithms(execute_cell(CELL.replace(old_text, new_text)).ItemMean)
    assert edited_record.key != record.key
    assert edited_record.rmse != record.rmse


def test_class_that_refers_to_unserializable_value_is_never_reused(execute_cell):
    notebook = execute_cell(CELL.replace("        sums =", "        assert LOCK\n        sums ="))
    notebook.LOCK = threading.Lock()
    first_record, second_record = (run_algorithms(notebook.ItemMean)[0] for _ in range(2))
    assert first_record.status == "ok"
    assert first_record.key != second_record.key


def test_classes_with_one_name_are_rejected(execute_cell):
    with pytest.raises(mfbench.InputError, match="'item-mean' is already in use"):
        run_algorithms(execute_cell().ItemMean, execute_cell().ItemMean)
    with pytest.raises(mfbench.InputError, match="'bias' is already in use"):
        run_algorithms(execute_cell(CELL.replace("ItemMean", "Bias")).Bias)


def test_fit_accepts_class_and_its_model_reloads(execute_cell):
    notebook = execute_cell()
    mfbench.fit(FRAME, notebook.ItemMean, "model", params={"damping": np.float64(0)})
    predictor = mfbench.load_model("model", plugins=[execute_cell().ItemMean])
    expected_prediction = FRAME.rating[FRAME.item == "i0"].mean()
    assert predictor.predict([("u0", "i0")]) == pytest.approx(expected_prediction)


RECORDING_CELL = """
from dataclasses import dataclass
import numpy as np
import mfbench

@dataclass
class Holder:
    content: object

    def predict(self, pairs, thread_pool):
        return np.zeros(len(pairs))

class Recorder(mfbench.Algorithm):
    def fit(self, train, context):
        training_sets.append(train)
        return Holder(make_content())

training_sets = []
make_content = lambda: None
"""


def test_plugin_receives_the_same_ids_under_fit_and_run(execute_cell):
    notebook = execute_cell(RECORDING_CELL)
    mfbench.fit(FRAME, notebook.Recorder)
    run_algorithms(notebook.Recorder)
    fit_rows, run_rows = (
        {
            (train.user_ids[user], train.item_ids[item], value)
            for user, item, value in zip(train.users, train.items, train.values, strict=True)
        }
        for train in notebook.training_sets
    )
    assert run_rows < fit_rows == set(zip(FRAME.user, FRAME.item, FRAME.rating, strict=True))


@pytest.mark.parametrize("class_name", ["csr_matrix", "csc_array", "coo_array", "lil_matrix"])
def test_model_with_sparse_matrix_reloads(execute_cell, class_name):
    matrix = getattr(scipy.sparse, class_name)(np.array([[0, 1.5, 0], [2, 0, 0]], np.float32))
    notebook = execute_cell(RECORDING_CELL)
    notebook.make_content = matrix.copy
    mfbench.fit(FRAME, notebook.Recorder, "model")
    loaded_matrix = read_saved_model(Path("model")).prediction_model.model.content
    assert type(loaded_matrix) is type(matrix)
    np.testing.assert_array_equal(loaded_matrix.toarray(), matrix.toarray(), strict=True)


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("make_content = set", "it holds a set"),
        (
            "def make_content():\n  @dataclass\n  class Local: pass\n  return Local()",
            "not at the top level",
        ),
    ],
)
def test_unsaveable_model_is_rejected_before_the_full_fit(execute_cell, definition, message):
    notebook = execute_cell(RECORDING_CELL + definition)
    frame = make_rating_frame(users=400, items=50, ratings=4000)
    with pytest.raises(mfbench.InputError, match=message):
        mfbench.fit(frame, notebook.Recorder, "model")
    assert [train.n_users for train in notebook.training_sets] == [150]
    assert mfbench.fit(frame, notebook.Recorder).algorithm == "recorder"


@pytest.mark.slow
def test_workers_run_class_under_the_same_name(execute_cell):
    notebook = execute_cell(CELL.replace("train.mean,", "train.mean + context.rng.random(),"))
    blend = {"name": "blend", "params": {"members": [notebook.ItemMean, "bias"]}}
    local_records, worker_records = (
        run_algorithms(
            notebook.ItemMean, blend, plugins=[notebook.mean_error], jobs=jobs, out=f"runs/{jobs}"
        )
        for jobs in (1, 2)
    )
    assert [record.status for record in worker_records] == ["ok", "ok"]
    assert [record.metrics for record in worker_records] == [
        record.metrics for record in local_records
    ]
