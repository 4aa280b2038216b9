"""The commands' output, exit codes and imports."""

import hashlib
import json
import os
import platform
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import make_rating_frame

import mfbench
from mfbench.algorithms.registry import find_algorithm

# Runs the command line with the digest of movielens-100k replaced by the first argument.
PATCHED_CATALOGUE_SCRIPT = """
import sys
from dataclasses import replace
from mfbench.__main__ import main
from mfbench.datasets.catalogue import CATALOGUE

CATALOGUE["movielens-100k"] = replace(CATALOGUE["movielens-100k"], archive_digest=sys.argv.pop(1))
main()
"""


def run_python(*arguments, **environment):
    """Run Python in a subprocess that logs each import to stderr."""
    command = [sys.executable, "-X", "importtime", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def run_cli_process(*arguments, **environment):
    return run_python("-m", "mfbench", *arguments, **environment)


def assert_succeeded_without_numba(result):
    assert result.returncode == 0, result.stderr[-800:]
    assert "mfbench.cli" in result.stderr  # The import log is present.
    assert not re.search(r"\bnumba\b", result.stderr)


def test_run_prints_the_first_tables_of_the_report(run_cli):
    run_result = run_cli("run", "quickstart", "--set", "split.repeats=1")
    assert run_result.exit_code == 0
    assert run_result.stdout.startswith("**RMSE")
    assert "synthetic" in run_result.stdout
    assert run_cli("report").stdout.startswith(run_result.stdout)
    report_result = run_cli("report", "runs/quickstart", "--format", "json", "--output", "all.json")
    assert report_result.stdout == ""
    assert json.loads(Path("all.json").read_text("utf-8"))


def test_run_exits_with_1_after_divergence_also_when_resumed(run_cli):
    setting = "algorithms=[{name: biased-mf, params: {learning_rate: 50}}, bias]"
    for _ in range(2):
        result = run_cli("run", "quickstart", "--set", setting)
        assert result.exit_code == 1
        assert "diverged" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run quikstart", "Did you mean 'quickstart'"),
        ("run quickstart --set seed", "KEY=VALUE"),
        ("run quickstart --set sed=1", "Did you mean 'seed'"),
        ("run quickstart --out file/runs", "Not a directory"),
        ("report", "no records in runs"),
        ("describe pfm", "Did you mean 'pmf'"),
        ("download movielens-1", "Did you mean 'movielens-1m'"),
        ("download movielens-1m --from missing.zip", "missing.zip does not exist"),
        ("inspect missing.csv", "missing.csv does not exist"),
        ("inspect file --columns user,rating", "name user"),
    ],
)
def test_invalid_input_exits_with_2_and_an_error_message(run_cli, write_file, arguments, message):
    write_file("1,7,4", "file")
    result = run_cli(*arguments.split())
    assert result.exit_code == 2
    assert result.stdout == ""
    assert message in result.stderr


def test_run_rejects_invalid_config_before_reading_data(run_cli, tmp_path):
    assert run_cli("run", "quickstart", "--set", "algorithms.4.params.rank=0").exit_code == 2
    assert list(tmp_path.iterdir()) == []


def test_inspect_prints_statistics_and_detected_format(run_cli, write_file):
    path = write_file("7;1;0,1\n7;2;3,1\n8;2;4")
    summary = json.loads(run_cli("inspect", path, "--json", "--columns", "item,user,rating").stdout)
    expected = {"ratings": 3, "users": 2, "items": 2, "min": 0.1, "max": 4}
    assert {key: summary[key] for key in expected} == expected
    assert summary["mean"] == pytest.approx(2.4)
    assert "user, item, rating separated by semicolons" in run_cli("inspect", path).stdout


@pytest.mark.parametrize(
    "arguments", ["predict model.npz pairs.csv", "recommend model.npz --user u1"]
)
def test_small_queries_import_neither_numba_nor_pandas(run_cli, arguments):
    make_rating_frame().to_csv("ratings.csv", index=False)
    make_rating_frame()[:3].to_csv("pairs.csv", index=False)
    run_cli("fit", "ratings.csv", "--algorithm", "biased-mf", "--output", "model.npz")
    result = run_cli_process(*arguments.split())
    assert_succeeded_without_numba(result)
    assert "pandas.core" not in result.stderr
    assert result.stdout == run_cli(*arguments.split()).stdout


def test_list_prints_algorithms_datasets_and_configs(run_cli):
    output = run_cli("list").stdout
    for name in ("biased-mf", "movielens-32m", "netflix", "synthetic-netflix", "quickstart"):
        assert f" {name} " in output
    algorithms_output = run_cli("list", "algorithms").stdout
    assert " biased-mf " in algorithms_output
    assert "netflix" not in algorithms_output


@pytest.mark.parametrize("algorithm_name", mfbench.names("algorithms"))
def test_describe_documents_every_parameter(run_cli, algorithm_name):
    output = run_cli("describe", algorithm_name).stdout
    assert output.startswith(mfbench.names("algorithms")[algorithm_name])
    documented_params = re.findall(r"^(\w+): .*\n    \S", output, re.M)
    assert documented_params == list(find_algorithm(algorithm_name).model_fields)


@pytest.mark.parametrize("argument", ["--help", "list", "report"])
def test_informational_commands_do_not_import_numba(run_experiment, argument):
    run_experiment("bias")
    assert_succeeded_without_numba(run_cli_process(argument))


def test_download_does_not_import_numba(samples_directory):
    archive_path = Path("sample.zip")
    with zipfile.ZipFile(archive_path, "w") as archive:
        archive.write(samples_directory / "u.data", "ml-100k/u.data")
    digest = f"sha256:{hashlib.sha256(archive_path.read_bytes()).hexdigest()}"
    arguments = ("download", "movielens-100k", "--from", archive_path)
    result = run_python("-c", PATCHED_CATALOGUE_SCRIPT, digest, *arguments)
    assert_succeeded_without_numba(result)
    assert Path(result.stdout.strip()).read_bytes() == archive_path.read_bytes()


@pytest.mark.parametrize(
    ("cpu_name", "tolerance"), [(None, 0), pytest.param("generic", 1e-4, marks=pytest.mark.slow)]
)
def test_run_is_reproducible_across_processes_and_cpu_targets(cpu_name, tolerance):
    expected_records = mfbench.run("quickstart", out="parent", settings={"split.repeats": 1})
    arguments = (
        "run",
        "quickstart",
        "--out",
        "child",
        "--set",
        "split.repeats=1",
        "--threads",
        "1",
    )
    environment = {"NUMBA_CPU_NAME": cpu_name} if cpu_name else {}
    assert run_cli_process(*arguments, **environment).returncode == 0
    records = mfbench.read_records("child")
    expected = [record.rmse for record in expected_records]
    assert [record.rmse for record in records] == pytest.approx(expected, rel=0, abs=tolerance)
    if cpu_name:
        assert records[0].environment["cpu"] == f"{platform.machine()} generic"


@pytest.mark.slow
def test_biased_mf_reaches_target_rmse_on_movielens_1m(real_data_path):
    mfbench.download("movielens-1m", real_data_path("ml-1m.zip"))
    records = mfbench.run({"datasets": ["movielens-1m"], "algorithms": ["biased-mf"]})
    assert len(records) == 5
    assert sum(record.rmse for record in records) / 5 <= 0.842
