"""What workers receive: shared arrays, the log level, and ids only for plugin algorithms."""

import logging
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import mfbench
from mfbench.experiment.execution import runner, workers
from mfbench.experiment.execution.process_executor import IsolatedProcessExecutor
from mfbench.utils.console import get_log_level

PLUGIN_SOURCE = """
import numpy as np
import mfbench

class Constant:
    def predict(self, pairs, thread_pool):
        return np.full(len(pairs), 3.0)

class ReadsIds(mfbench.Algorithm):
    def fit(self, train, context):
        assert train.user_ids[0].startswith("customer")
        return Constant()
"""


@pytest.fixture
def payloads(monkeypatch):
    """Replace the cluster by a thread, and return the list of the pickles that it is sent."""
    pickles = []

    def broadcast_value(value):
        pickles.append(pickle.dumps(value))
        return pickle.loads(pickles[-1])

    @contextmanager
    def open_worker_pool(*_):
        with ThreadPoolExecutor(1) as executor:
            yield workers.WorkerPool(executor, broadcast_value, 1, has_shared_filesystem=False)

    monkeypatch.setattr(runner, "open_worker_pool", open_worker_pool)
    return pickles


def test_only_plugin_runs_receive_ids_and_none_receives_titles(payloads, write_file):
    rating_lines = [f"customer{i % 9},customer{i % 11},{1 + i % 5}" for i in range(99)]
    item_lines = [f"customer{i},secret {i},secret{i % 2}" for i in range(12)]
    dataset = {
        "path": write_file("\n".join(["user,item,rating", *rating_lines]), "ratings.csv"),
        "item_features": write_file("\n".join(["item,title,genre", *item_lines]), "items.csv"),
    }
    config = {"datasets": [dataset], "split": {"repeats": 2}, "algorithms": ["bias", "reads-ids"]}
    records = mfbench.run(config, plugins=[write_file(PLUGIN_SOURCE, "reads_ids.py")])
    assert [record.status for record in records] == ["ok"] * 4
    builtin_payload, plugin_payload = payloads
    assert b"customer" not in builtin_payload
    assert b"secret" not in builtin_payload
    assert b"customer" in plugin_payload
    assert b"secret 1" not in plugin_payload


def test_only_codes_of_row_names_are_sent(payloads, write_file):
    values = np.random.default_rng(0).normal(size=(20, 3))
    lines = [f"customer{index},{a},{b},{c}" for index, (a, b, c) in enumerate(values)]
    path = write_file("\n".join(["name,secret_a,secret_b,secret_c", *lines]), "matrix.csv")
    config = {"datasets": [{"path": path, "matrix": {}}], "algorithms": ["knn-imputer"]}
    assert {record.status for record in mfbench.run(config)} == {"ok"}
    assert b"customer" not in payloads[0]
    assert b"secret" not in payloads[0]


def test_shared_value_maps_aligned_writable_arrays(tmp_path):
    arrays = [np.arange(6.0).reshape(2, 3).T, np.arange(9)[::2], np.empty(0, np.int32)]
    loaded_arrays = workers._load_shared_value(workers._SharedValue.save(arrays, tmp_path / "0"))
    for loaded, expected in zip(loaded_arrays, arrays, strict=True):
        np.testing.assert_array_equal(loaded, expected, strict=True)
        assert loaded.flags.writeable
    assert loaded_arrays[0].ctypes.data % 64 == 0


def test_local_worker_inherits_log_level(caplog):
    caplog.set_level(logging.ERROR, logger="mfbench")
    with IsolatedProcessExecutor(1) as executor:
        assert executor.submit(get_log_level).result() == logging.ERROR
