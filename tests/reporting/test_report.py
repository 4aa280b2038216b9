"""The tables, output formats and plots of a report."""

import base64
import csv
import io
import json
import re
import shutil
import statistics
import subprocess
from html.parser import HTMLParser

import pytest
from helpers import parse_report_table, update_records

from mfbench import InputError, __version__, read_records, render, save_plots
from mfbench.reporting import REPORT_FORMATS

MARKUP_LABEL = "=1+2 <script>x</script> $\\input{f}$ 50% & _y"


def parse_first_row(records, *args, **kwargs):
    _, rows = parse_report_table(records, *args, **kwargs)
    return rows[0]


def test_rmse_table_has_a_row_per_method_and_a_column_per_dataset(
    run_experiment, samples_directory
):
    records = run_experiment("global-mean", "bias")
    rmses = [record.rmse for record in records if record.label == "bias"]
    records += run_experiment("bias", datasets=[{"path": samples_directory / "u.data"}], out="b")
    header, rows = parse_report_table(records)
    rows_by_label = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    expected = f"{statistics.mean(rmses):.4f} ± {statistics.stdev(rmses):.4f}"
    assert rows_by_label["bias"]["small (synthetic)"] == expected
    assert rows_by_label["global-mean"]["u.data"] == "not run"


@pytest.mark.parametrize("overrides", [{"seed": 1}, {"split": {"test": 0.2}}])
def test_rmse_table_separates_runs_on_different_splits(run_experiment, overrides):
    run_experiment("bias")
    run_experiment("bias", **overrides)
    header, _ = parse_report_table(read_records("runs"))
    dataset_headings = [heading for heading in header if "small" in heading]
    assert dataset_headings == ["small #1 (synthetic)", "small #2 (synthetic)"]


def test_rmse_table_separates_runs_with_different_data_digests(run_experiment):
    records = run_experiment("bias")
    records += update_records(run_experiment("global-mean"), data_digest="other")
    _, rows = parse_report_table(records)
    assert [row.count("not run") for row in rows] == [1, 1]


def test_rmse_table_reports_missing_and_diverged_splits(run_experiment):
    first_record, second_record = run_experiment("bias")
    assert parse_first_row([first_record])[1] == f"{first_record.rmse:.4f} (1 of 2 splits)"
    diverged_records = update_records([second_record], status="diverged", rmse=None)
    assert parse_first_row([first_record, *diverged_records])[1] == "diverged (1 of 2 splits)"


@pytest.mark.parametrize(
    ("edition", "split", "is_shown"),
    [
        ("movielens-1m", {"repeats": 1}, True),
        ("movielens-1m", {"repeats": 1, "test": 0.2}, False),
        ("movielens-1m", {"repeats": 1, "score_on": "validation"}, False),
        ("movielens-1m", {"repeats": 1, "train_fraction": 0.5}, False),
        ("movielens-1m", "temporal", False),
        ("movielens-100k", {"repeats": 1}, False),
        ("", {"repeats": 1}, False),
    ],
)
def test_published_result_requires_same_dataset_and_protocol(
    run_experiment, edition, split, is_shown
):
    report = render(update_records(run_experiment("biased-mf", split=split), edition=edition))
    assert ("Published" in report) == is_shown
    assert ("Sedhain" in report) == is_shown


def test_speed_table_requires_both_methods_from_one_invocation(run_experiment):
    records = run_experiment(
        "bias", {"name": "global-mean", "versus": "bias"}, split={"repeats": 1}
    )
    slow_records = update_records(records[:1], fit_seconds=3.0)
    fast_records = update_records(records[1:], fit_seconds=1.5)
    assert parse_first_row(slow_records + fast_records, "Speed")[4:6] == ["1.5 s / 3 s", "2.0x"]
    later_records = update_records(fast_records, started=fast_records[0].written)
    assert parse_first_row(slow_records + later_records, "Speed")[4] == "not run"


def test_markdown_escapes_labels(run_experiment):
    records = run_experiment({"name": "bias", "label": "a|b <i>*c*</i>\n[d](e) reg_user"})
    assert parse_first_row(records)[0] == r"a\|b \<i\>\*c\*\</i\> \[d\](e) reg_user"


def test_json_has_one_object_per_run(run_experiment):
    records = run_experiment("bias")
    run_objects = json.loads(render(records, "json"))
    field_names = ["dataset", "algorithm", "label", "status", "rmse", "train_rmse", "mae"]
    field_names += ["n_train", "n_test", "fit_seconds"]
    assert len(run_objects) == 2
    for run_object, record in zip(run_objects, records, strict=True):
        for field_name in field_names:
            assert run_object[field_name] == getattr(record, field_name)


@pytest.mark.parametrize(
    ("rmse", "difference", "classification"),
    [
        (0.848, "+0.0030", "reproduced"),
        (0.842, "-0.0030", "reproduced"),
        (0.8481, "+0.0031", "worse"),
        (0.83, "-0.0150", "better"),
    ],
)
def test_published_table_classifies_the_difference(
    run_experiment, rmse, difference, classification
):
    records = update_records(run_experiment("biased-mf"), edition="movielens-1m", rmse=rmse)
    _, rows = parse_report_table(records, "Against")
    assert rows[0][3:6] == ["0.845", difference, classification]
    expected = [("movielens-10m", "0.803", "not run"), ("netflix", "0.844", "not run")]
    assert [(row[0], row[3], row[5]) for row in rows[1:]] == expected


def test_reconstructed_method_is_labelled_and_never_classified_as_reproduced(run_experiment):
    fast_params = {"epochs": 1, "rank": 2, "backoff": 0}
    records = run_experiment(
        {"name": "abcf", "label": "ABCF", "params": fast_params},
        {"name": "mrma", "params": {"ranks": [2]}},
    )
    records = update_records(records, edition="movielens-1m", rmse=0.836)
    _, rows = parse_report_table(records)
    assert [row[0] for row in rows] == ["ABCF: ABCF-style", r"MRMA (reconstruction) (ranks=\[2\])"]
    assert parse_first_row(records, "Against")[5] == "level"


@pytest.mark.parametrize(
    ("algorithm_name", "params", "published_rmse", "caveat"),
    [
        ("funk-svd", {"rank": 20, "backoff": 0}, "0.8220", ""),
        ("funk-svd", {"rank": 20}, None, ""),
        ("funk-svd", {"rank": 200, "backoff": 0}, None, ""),
        ("mrma", {"ranks": [2], "epochs": 0, "backoff": 0}, None, ""),
        ("biased-mf", {"rank": 512}, "0.7720", "10-fold, against our random 90/10; second-hand"),
    ],
)
def test_published_result_requires_same_variant_and_lists_caveats(
    run_experiment, algorithm_name, params, published_rmse, caveat
):
    records = run_experiment({"name": algorithm_name, "params": {"epochs": 1} | params})
    records = update_records(records, edition="movielens-10m")
    if published_rmse is None:
        assert "Published" not in render(records)
        return
    row = parse_first_row(records, "Against")
    assert row[3] == published_rmse
    assert row[7] == caveat
    assert parse_first_row(records)[-1] == (f"{published_rmse}†" if caveat else published_rmse)


def test_leaderboard_ranks_runs_among_published_results(run_experiment):
    records = update_records(
        run_experiment("bias"), edition="douban", split={"method": "official"}, rmse=0.73
    )
    _, rows = parse_report_table(records, "Leaderboard", brief=True)
    assert [row[0] for row in rows] == ["GLocal-K", "IMC-GAE", "MG-GAT", "bias", "GC-MC", "sRGCNN"]
    assert "second-hand" in rows[2][3]


def test_baseline_table_uses_the_config_baseline_unless_overridden(run_experiment):
    records = run_experiment(
        "global-mean",
        "bias",
        {"name": "bias", "label": "duplicate"},
        baseline="bias",
        split={"repeats": 4, "test": 0.3},
    )
    expected_difference = statistics.mean(
        mean_record.rmse - bias_record.rmse
        for mean_record, bias_record in zip(records[::3], records[1::3], strict=True)
    )
    _, (global_mean_row, duplicate_row) = parse_report_table(records, "RMSE against")
    assert global_mean_row[1:4] == ["global-mean", "bias", f"{expected_difference:+.4f}"]
    assert global_mean_row[6] == "worse"
    assert duplicate_row[6] == "no clear difference"
    assert parse_first_row(records, "RMSE against", baseline="global-mean")[6] == "better"
    with pytest.raises(InputError, match="Did you mean 'duplicate'"):
        render(records, baseline="duplicat")


def test_mae_activity_and_popularity_tables_match_known_values(run_experiment, write_file):
    train_text = "".join(f"active,{item},3\n" for item in range(10)) + "inactive,0,3\n"
    dataset_config = {
        "path": write_file(train_text),
        "test": write_file("active,10,4\ninactive,1,5\nnew,0,3\ninactive,2,5", "test.txt"),
    }
    records = run_experiment("global-mean", datasets=[dataset_config])
    assert parse_report_table(records, "MAE")[1] == [["global-mean", "1.2500"]]
    header, rows = parse_report_table(records, "RMSE on")
    assert header[1:] == ["0", "1 to 9", "10 to 29"]
    assert rows[0][1:] == ["0.0000", "2.0000", "1.0000"]
    header, rows = parse_report_table(records, "RMSE on", tables=["popularity"])
    assert header == ["Method", "0", "1 to 9"]
    assert rows == [["global-mean", "1.0000", "1.6330"], ["Test ratings in a split", "1", "3"]]


def test_csv_and_latex_escape_labels(run_experiment):
    records = run_experiment({"name": "bias", "label": MARKUP_LABEL})
    rows = list(csv.DictReader(io.StringIO(render(records, "csv"))))
    expected = [(f"'{MARKUP_LABEL}", record.rmse) for record in records]
    assert [(row["label"], float(row["rmse"])) for row in rows] == expected
    assert r"\$\textbackslash{}input\{f\}\$ 50\% \& \_y & " in render(records, "latex")


def test_html_is_self_contained_and_escapes_labels(run_experiment):
    elements = []
    text_nodes = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.handle_data = text_nodes.append
    records = run_experiment({"name": "bias", "label": MARKUP_LABEL}, curves=True)
    parser.feed(render(records, "html"))

    def find_attributes(tag_name):
        return [attributes for tag, attributes in elements if tag == tag_name]

    assert MARKUP_LABEL in map(str.strip, text_nodes)
    assert find_attributes("script") == [{}]
    assert find_attributes("link") == []
    link_targets = {attributes["href"] for attributes in find_attributes("a")}
    assert link_targets == {f"#{attributes['id']}" for attributes in find_attributes("h2")}
    assert link_targets > {"#rmse", "#plot-1"}
    images = [
        base64.b64decode(attributes["src"].removeprefix("data:image/png;base64,"))
        for attributes in find_attributes("img")
    ]
    assert [image[1:4] for image in images] == [b"PNG", b"PNG"]


def test_plot_file_names_are_sanitized(run_experiment, run_cli, samples_directory, tmp_path):
    dataset_config = {"name": "../My $data", "path": samples_directory / "u.data"}
    run_experiment("bias", datasets=[dataset_config], curves=True)
    assert run_cli("report", "--plots", "plots").exit_code == 0
    file_names = sorted(path.name for path in tmp_path.glob("plots/*"))
    assert file_names == ["curves-1-my-data.png", "time-1-my-data.png"]


@pytest.mark.parametrize(("image_format", "signature"), [("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_save_plots_writes_vector_formats(run_experiment, image_format, signature):
    (path,) = save_plots(run_experiment("bias", "global-mean"), "plots", image_format)
    assert path.suffix == f".{image_format}"
    assert path.read_bytes().startswith(signature)


def test_report_options_filter_tables_rows_and_columns(run_experiment, run_cli, samples_directory):
    run_experiment("global-mean", "bias", {"name": "bias", "grid": {"reg_user": [1, 2]}})
    run_experiment("bias", datasets=[{"path": samples_directory / "u.data"}])
    options = ("--table", "rmse", "--label", "bias (*", "--dataset", "small", "--hide", "Fit")
    rows = list(csv.reader(io.StringIO(run_cli("report", "--format", "csv", *options).stdout)))
    assert [row[0] for row in rows] == ["Method", "bias (reg_user=1)", "bias (reg_user=2)"]
    assert rows[0] == ["Method", "small (synthetic)"]

    result = run_cli("report", "--format", "json", "--table", "pairs", "--dataset", "small")
    (pairs_table,) = json.loads(result.stdout)
    assert len(pairs_table["rows"]) == 6

    for option, invalid_value, expected_message in (
        ("--label", "bais", "'bias'"),
        ("--hide", "fit", "'Fit'"),
        ("--table", "dfc", "no data for table 'dfc'"),
    ):
        result = run_cli("report", option, invalid_value)
        assert result.exit_code == 2
        assert expected_message in result.stderr


@pytest.mark.parametrize("report_format", REPORT_FORMATS)
def test_reproduce_option_adds_command_and_parameters_without_directories(
    run_cli, write_file, samples_directory, tmp_path, report_format
):
    config_text = "algorithms: [{name: bias, tune: {trials: 2}}]\ndatasets: [synthetic-100k]"
    config_path = write_file(config_text, "c.yaml")
    datasets_setting = f"datasets=[{{path: {samples_directory / 'u.data'}}}]"
    run_cli("run", config_path, "--set", "split.repeats=1", "--set", datasets_setting)
    report = run_cli("report", "--format", report_format, "--reproduce").stdout.replace("\\_", "_")
    for expected_text in (__version__, "mfbench run c.yaml", "repeats=1", "reg_item", "trials"):
        assert expected_text in report
    assert str(tmp_path) not in report
    assert str(samples_directory) not in report


def test_latex_marks_best_and_significant_scores_and_omits_hardware(run_experiment):
    records = run_experiment("global-mean", "bias", split={"repeats": 4, "test": 0.3})
    report = render(records, "latex", tables=["rmse"])
    assert re.search(r"bias & \\textbf\{0\.\d+ .*?\} &", report)
    assert re.search(r"global-mean & [^&]*downarrow", report)
    assert r"\label{tab:rmse}" in report
    assert "Threads" not in report
    assert re.search(r"bias & .*uparrow", render(records, "latex", baseline="global-mean"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires pdflatex")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles(run_experiment, write_file, packages):
    labels = (MARKUP_LABEL, "[a] λ=0.1 ς Ω é ő ß 推荐 🙂 ~^|")
    algorithms = [{"name": "bias", "label": label} for label in labels]
    records = run_experiment(*algorithms, baseline=MARKUP_LABEL)
    body = render(update_records(records, edition="movielens-10m"), "latex", reproduce=True)
    preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}"
    write_file(rf"{preamble}\begin{{document}}{body}\end{{document}}", "t.tex")
    result = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, stdin=subprocess.DEVNULL
    )
    assert result.returncode == 0, result.stdout[-800:]
