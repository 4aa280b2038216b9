"""Tasks are selected explicitly, and unsupported combinations are rejected."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import REPOSITORY_ROOT

import mfbench
from mfbench.data.observed_matrix import ObservedMatrix

COMPLETION_DATASET = {"planted": {"rows": 30, "rank": 2, "rate": 0.6}}
SENSING_DATASET = {"planted": {"rows": 8, "rank": 1, "oversampling": 6, "sampling": "gaussian"}}


@pytest.mark.parametrize(
    ("entry", "dataset", "message"),
    [
        ("rpca", "netflix", "name: `rpca` does not support the rating task"),
        ("altmin-sense", COMPLETION_DATASET, "does not support the completion task"),
        ("apg", SENSING_DATASET, "does not support the sensing task"),
        ("bias", {"graph": {}}, "does not support the graph task"),
        ({"name": "dfc", "params": {"base": "rpca"}}, "netflix", "does not support the rating"),
        (
            {"name": "blend", "params": {"members": ["lrr"]}},
            "netflix",
            "does not support the rating",
        ),
        ({"name": "blend", "stop_after": 2}, "netflix", "stop_after: .* cannot stop early"),
        ({"name": "libmf", "early_stopping": True}, "netflix", "cannot stop early"),
        (
            {"name": "mrma", "params": {"epochs": 0}, "stop_after": 1},
            "netflix",
            "cannot stop early",
        ),
        (
            {"name": "altmin-sense", "tune": True},
            SENSING_DATASET,
            "tune: the sensing task has no validation",
        ),
        (
            "bias",
            {"name": "netflix", "task": "graph"},
            "task: a rating dataset does not support the task 'graph'",
        ),
        ("bias", {"name": "netflix", "task": "complition"}, "Did you mean 'completion'"),
        ("bias", {"vidoe": {}}, "Did you mean 'video'"),
    ],
)
def test_unsupported_combination_is_rejected_before_loading_data(
    run_experiment, entry, dataset, message
):
    with pytest.raises(mfbench.InputError, match=message):
        run_experiment(entry, datasets=[dataset])


def test_stop_after_skips_plugin_without_epoch_models(write_file):
    plugin_page = (REPOSITORY_ROOT / "docs/guide/plugins.md").read_text()
    plugin_source = re.search("```python\n(.*?)```", plugin_page, re.S)[1]
    config = {"datasets": [COMPLETION_DATASET], "algorithms": [{"name": "mine", "stop_after": 2}]}
    record, *_ = mfbench.run(config, plugins=[write_file(plugin_source, "mine.py")])
    assert record.status == "skipped"
    assert "cannot be stopped early" in record.message


def test_completion_task_recovers_low_rank_matrix_from_rating_file(run_experiment, write_file):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(80, 4)) @ rng.normal(size=(4, 60))
    path = write_file("".join(f"{i},{j},{value}\n" for (i, j), value in np.ndenumerate(matrix)))
    records = run_experiment(
        "apg",
        {"name": "altmin-complete", "params": {"rank": 4}},
        datasets=[{"path": path}],
        split={"test": 0.4, "repeats": 1},
        task="completion",
    )
    assert [(record.task, record.n_test) for record in records] == [("completion", 1920)] * 2
    assert all(record.rmse < 1e-3 * matrix.std() for record in records)
    assert "RMSE" in mfbench.render(records)


def test_observed_matrix_pairs_index_values_with_and_without_coordinates():
    dense = np.arange(6.0).reshape(2, 3)
    full_matrix = ObservedMatrix.from_dense(dense)
    incomplete_matrix = ObservedMatrix.from_dense(np.where(dense == 4, np.nan, dense))
    assert full_matrix.coordinates is None
    assert full_matrix.is_full
    assert not incomplete_matrix.is_full
    for matrix in full_matrix, incomplete_matrix:
        assert np.array_equal(dense[matrix.pairs.users, matrix.pairs.items], matrix.values)


def test_documented_example_task_runs_without_editing_existing_files(write_file):
    page = (REPOSITORY_ROOT / "docs/contributing/extending.md").read_text("utf-8")
    shutil.copytree(REPOSITORY_ROOT / "mfbench", "mfbench")
    for path, source in re.findall(r"```py\n# (\S+)\n(.*?)```", page, re.S):
        write_file(source, path)
    write_file(
        "task: liking\n"
        "datasets: [synthetic-100k]\n"
        "split: {repeats: 1}\n"
        "algorithms: [{name: share, tune: {trials: 2, choices: {floor: [0.01, 0.4]}}}]",
        "c.yaml",
    )
    command = [sys.executable, "-m", "mfbench", "run", "c.yaml"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(r"Log loss.*\| share \(tuned\) +\| 0\.6\d+ ", report, re.S)


def test_algorithm_family_private_modules_are_not_imported_elsewhere():
    private_imports = [
        (path, family)
        for path in REPOSITORY_ROOT.glob("mfbench/**/*.py")
        for family in re.findall(
            r"mfbench\.algorithms\.(\w+)(?:\.| import )_", path.read_text("utf-8")
        )
    ]
    assert private_imports
    external_imports = [
        (path.name, family) for path, family in private_imports if path.parent.name != family
    ]
    # The legacy module holds a retired type of the Bayesian family, which wraps its posterior.
    assert external_imports == [("_legacy.py", "bayesian")]
