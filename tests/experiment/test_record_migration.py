"""Records without the typed fields get, on reading, the values that a new run would store."""

import json
from pathlib import Path

import pytest

import mfbench

TYPED_FIELDS = (
    *("protocol_name", "protocol_without_repeats", "repeats", "test_sets"),
    *("greater_is_better", "report_layout", "plugin_metrics", "departures"),
)
PLANTED = {"planted": {"rows": 20, "rank": 2, "rate": 0.8}}


@pytest.mark.parametrize(
    ("algorithm", "config"),
    [
        ("slope-one", {"split": {"repeats": 2, "train_fraction": 0.5}}),
        ("bias", {"split": {"method": "kfold", "folds": 2}}),
        ("bias", {"split": {"method": "temporal", "score_on": "validation"}}),
        ("bias", {"split": "cold-start"}),
        ("popularity", {"split": "per-user", "task": "ranking", "metric": "recall@5"}),
        ("bias", {"datasets": [{"path": "train.csv", "test": "test.csv"}]}),
        ("bias", {"datasets": [PLANTED]}),
    ],
)
def test_old_record_equals_new_record(run_experiment, write_file, algorithm, config):
    write_file("a,x,5\nb,x,4\nb,y,2", "train.csv")
    write_file("a,y,3", "test.csv")
    records = run_experiment(algorithm, **config)
    for path in Path("runs/test/records").iterdir():
        fields = json.loads(path.read_text("utf-8"))
        for name in TYPED_FIELDS:
            del fields[name]
        path.write_text(json.dumps(fields), "utf-8")
    assert mfbench.read_records("runs") == records
