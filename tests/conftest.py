import gc
import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

import mfbench
from mfbench.algorithms import plugins
from mfbench.cli import main

settings.register_profile(
    "deterministic", deadline=None, derandomize=True, database=None, max_examples=40
)
settings.load_profile("deterministic")

REPOSITORY_ROOT = Path(__file__).parent.parent
REAL_DATA_DIRECTORY = Path(
    os.environ.get("MFBENCH_TEST_DATA", REPOSITORY_ROOT.parent / "shared" / "data")
)


def pytest_addoption(parser):
    parser.addoption(
        "--store-revisions",
        action="store_true",
        help="Rewrite the reference predictions of test_revisions.py.",
    )


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects by marker
def pytest_collection_modifyitems(items):
    """Add the `real_data` marker to every test that uses the `real_data_path` fixture."""
    for item in items:
        if "real_data_path" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.real_data)


@pytest.fixture(autouse=True)
def _isolate_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("MFBENCH_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _reset_plugins():
    yield
    plugins.loaded_algorithms.clear()
    plugins.plugin_files.clear()
    plugins.get_entry_points.cache_clear()


@pytest.fixture
def samples_directory():
    return REPOSITORY_ROOT / "datasets" / "samples"


@pytest.fixture
def real_data_path():
    """Return a function that maps a file name to its path in the real-data directory.

    The files cannot be redistributed, so the function skips the test if the file is absent.
    """

    def get_path(name):
        if not (REAL_DATA_DIRECTORY / name).exists():
            pytest.skip(f"{name} is not in MFBENCH_TEST_DATA")
        return REAL_DATA_DIRECTORY / name

    return get_path


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="ratings.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def run_cli():
    def invoke_cli(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    return invoke_cli


@pytest.fixture
def run_experiment():
    """Return a function that runs algorithms, by default on two splits of a synthetic dataset."""

    def run_config(*algorithms, out="runs/test", force=False, threads=None, **config_overrides):
        dataset = {"name": "small", "synthetic": {"users": 120, "items": 80, "ratings": 3000}}
        config = {"datasets": [dataset], "split": {"repeats": 2}, "algorithms": algorithms}
        config.update(config_overrides)
        return mfbench.run(
            json.loads(json.dumps(config, default=str)), out=out, force=force, threads=threads
        )

    return run_config


def pytest_sessionstart():
    gc.set_threshold(50_000)  # as in the CLI: fewer collections speed up numba compilation
