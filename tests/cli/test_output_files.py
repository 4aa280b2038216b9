"""A model, a report or a plot overwrites only an earlier output of the same type."""

import shutil
from pathlib import Path

import pytest
from conftest import REPOSITORY_ROOT
from matplotlib.figure import Figure

from mfbench.reporting import PLOT_FORMATS, REPORT_FORMATS

FIT_COMMAND = ("fit", "r.csv", "--algorithm", "bias", "--output")
USER_FILES = {
    "r.csv": "1,7,5\n1,8,1\n2,7,4\n2,9,3\n",
    "notes.md": "**Results**\n\n| Method | RMSE |\n|---|---|\n| mine | 0.9 |\n",
    "paper.tex": "\\documentclass{article}\n",
    "data.json": '[\n {\n  "name": "x"\n }\n]\n',
    "page.html": "<!doctype html>\n<title>mine</title>",
    "model": "no suffix",
}
RELEASED_REPORTS = {
    "r.md": "**MAE**\n\n| Method   | a      |\n|----------|--------|\n| bias     | 0.7000 |\n",
    "r.tex": "% Made by mfbench. Needs \\usepackage{booktabs}.\n\\begin{table*}\n",
    "r.html": '<!doctype html>\n<html>\n<meta charset="utf-8">\n<title>mfbench report</title>\n',
    "r.json": '[\n {\n  "config": "c",\n  "dataset": "a"\n }\n]\n',
    "r.csv": "dataset,dataset_flag,protocol,split_index,algorithm\n",
}


@pytest.mark.parametrize("command", [FIT_COMMAND, ("report", "--output")], ids=["fit", "report"])
@pytest.mark.parametrize("file_name", USER_FILES)
def test_output_overwrites_a_user_file_only_with_force(
    run_cli, run_experiment, write_file, command, file_name
):
    run_experiment("global-mean")
    write_file(USER_FILES["r.csv"], "r.csv")
    path = write_file(USER_FILES[file_name], file_name)
    result = run_cli(*command, file_name)
    assert result.exit_code == 2
    assert "--force" in result.stderr
    assert path.read_text() == USER_FILES[file_name]
    assert run_cli(*command, file_name, "--force").exit_code == 0
    assert path.read_bytes() != USER_FILES[file_name].encode()


@pytest.mark.parametrize("report_format", REPORT_FORMATS)
@pytest.mark.parametrize("options", [[], ["--table", "rmse"], ["--reproduce"]], ids=str)
def test_report_overwrites_an_earlier_report(run_cli, run_experiment, report_format, options):
    run_experiment("global-mean", "bias")
    for _ in range(2):
        result = run_cli("report", "--format", report_format, *options, "--output", "report")
        assert result.exit_code == 0


@pytest.mark.parametrize("report_format", ["markdown", "latex", "html"])
@pytest.mark.parametrize("edit", ["{}\nMy conclusions.\n", "My title\n{}", None])
def test_report_does_not_overwrite_an_edited_report(run_cli, run_experiment, report_format, edit):
    run_experiment("global-mean")
    report = run_cli("report", "--format", report_format, "--table", "rmse").stdout
    edited_report = edit.format(report) if edit else report.replace("global-mean", "Global mean")
    Path("report.md").write_text(edited_report, "utf-8")
    assert run_cli("report", "--output", "report.md").exit_code == 2
    assert Path("report.md").read_text("utf-8") == edited_report


@pytest.mark.parametrize("file_name", RELEASED_REPORTS)
def test_report_overwrites_a_released_report_without_marker(
    run_cli, run_experiment, write_file, file_name
):
    run_experiment("global-mean")
    path = write_file(RELEASED_REPORTS[file_name], file_name)
    assert run_cli("report", "--output", path).exit_code == 0


def test_report_overwrites_every_committed_report(run_cli, run_experiment):
    run_experiment("global-mean")
    report_paths = list(REPOSITORY_ROOT.glob("results/**/report.md"))
    assert report_paths
    for path in report_paths:
        assert run_cli("report", "--output", shutil.copy(path, ".")).exit_code == 0, path


def test_model_file_is_overwritten_by_fit_but_not_by_report(run_cli, run_experiment, write_file):
    write_file(USER_FILES["r.csv"], "r.csv")
    run_experiment("global-mean")
    model_path = shutil.copy(REPOSITORY_ROOT / "tests/compatibility/stored/format-1/bias.npz", ".")
    assert run_cli(*FIT_COMMAND, model_path).exit_code == 0  # Overwrites format 1.
    assert run_cli(*FIT_COMMAND, model_path).exit_code == 0  # Overwrites the current format.
    assert run_cli("report", "--output", model_path).exit_code == 2


@pytest.mark.parametrize("image_format", PLOT_FORMATS)
def test_plot_overwrites_only_an_earlier_plot(run_cli, run_experiment, image_format):
    run_experiment("global-mean", "bias")
    command = ("report", "--plots", "plots", "--plot-format", image_format)
    for _ in range(2):
        assert run_cli(*command).exit_code == 0
    Figure().savefig(next(Path("plots").iterdir()), dpi=110)
    assert run_cli(*command).exit_code == 2
    assert run_cli(*command, "--force").exit_code == 0
