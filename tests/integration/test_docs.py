"""The documentation and the committed results are consistent with the code."""

import re
import runpy

import pytest
import yaml
from conftest import REPOSITORY_ROOT

from mfbench import names, read_records, render
from mfbench.algorithms.registry import is_peer
from mfbench.cli import main
from mfbench.experiment.config.loader import load_config

PAGE_PATHS = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "datasets/README.md",
    *sorted(REPOSITORY_ROOT.glob("docs/**/*.md")),
]
REPORT_PATHS = sorted(REPOSITORY_ROOT.glob("results/*/report.md"))


def read_repository_file(relative_path):
    return (REPOSITORY_ROOT / relative_path).read_text("utf-8")


def read_committed_report(config_name):
    return read_repository_file(f"results/{config_name}/report.md")


def extract_code_blocks(language):
    pattern = rf"```{language}\n(.*?)```"
    code_blocks = []
    for page_path in PAGE_PATHS:
        code_blocks += re.findall(pattern, page_path.read_text("utf-8"), re.S)
    assert code_blocks
    return code_blocks


def parse_table_rows(markdown, first_heading):
    """Return the rows of every Markdown table whose first column is `first_heading`."""
    table_bodies = re.findall(rf"(?m)^\| {first_heading} +\|.*\n.*\n((?:\|.*\n)+)", markdown)
    lines = (line for table_body in table_bodies for line in table_body.splitlines())
    return [[field.strip(" *") for field in line.split("|")[1:-1]] for line in lines]


def test_yaml_examples_are_valid_configs(write_file):
    for file_name in ("ratings.csv", "train.csv", "test.csv"):
        write_file("", file_name)
    base_config = {"datasets": ["netflix"], "algorithms": ["bias"]}
    for example in map(yaml.safe_load, extract_code_blocks("yaml")):
        if isinstance(example, list):
            partial_configs = [{"algorithms": [entry]} for entry in example]
        else:
            partial_configs = [example]
        for partial_config in partial_configs:
            assert load_config(base_config | partial_config).methods


def test_python_examples_run(capsys):
    for example in extract_code_blocks("python"):  # The plugin example also has separate tests.
        exec(example, {"__name__": "__main__"})
    output = capsys.readouterr().out
    for expected_text in ("| biased-mf", "\n1 0\n", "(40, 40)"):
        assert expected_text in output


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_and_anchors_resolve(page_path):
    markdown = page_path.read_text("utf-8")
    targets = re.findall(r"\]\((?!http)([^)#]+)", markdown)
    assert [target for target in targets if not (page_path.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\(([\w/.-]*)#([^)]+)\)", markdown):
        target_path = page_path.parent / (target or page_path.name)
        headings = re.findall("(?m)^#+ (.*)", target_path.read_text("utf-8"))
        anchors = [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ]
        assert anchor in anchors


def test_reference_pages_are_up_to_date():
    generator = runpy.run_path(REPOSITORY_ROOT / "docs/tools/make_reference.py")
    expected_pages = generator["generate_pages"]()
    del expected_pages["commands.md"]  # Its layout depends on click's version.
    for name, expected in expected_pages.items():
        assert read_repository_file(f"docs/reference/{name}") == expected, name
    # click also breaks lines at hyphens, so the comparison ignores whitespace.
    commands_page = "".join(read_repository_file("docs/reference/commands.md").split())
    for command in main.commands.values():
        for option in command.params:
            if getattr(option, "help", None):
                assert "".join(option.help.split("  ")[0].split()) in commands_page, option


def test_every_algorithm_is_described_outside_the_reference():
    pages = [*REPOSITORY_ROOT.glob("docs/methods/*.md"), *REPOSITORY_ROOT.glob("docs/guide/*.md")]
    markdown = "".join(page.read_text("utf-8") for page in pages)
    own_names = [name for name in names("algorithms") if not is_peer(name)]
    assert [name for name in own_names if f"`{name}`" not in markdown] == []


@pytest.mark.parametrize("report_path", REPORT_PATHS, ids=lambda path: path.parent.name)
def test_committed_report_matches_its_records(report_path):
    config_name = report_path.parent.name
    benchmark_path = REPOSITORY_ROOT / f"benchmarks/{config_name}.yaml"
    assert config_name in names("configs") or benchmark_path.exists()
    assert render(read_records(report_path.parent)) == report_path.read_text("utf-8")


@pytest.mark.parametrize(
    ("config_name", "start_column"),
    [("comparison-ml-1m", 1), ("comparison-ml-10m", 4), ("comparison-netflix", 7)],
)
def test_readme_table_matches_committed_reports(config_name, start_column):
    rmse_table = read_committed_report(config_name).split("\n- ")[0]
    report_values = {
        label: [re.match(r"[\d. ±]*\d", rmse)[0], published_rmse.rstrip("†"), fit_time]
        for label, rmse, *_, fit_time, published_rmse in parse_table_rows(rmse_table, "Method")
    }
    readme_rows = parse_table_rows(read_repository_file("README.md"), "Method")
    assert len(readme_rows) > 10
    published_results = read_repository_file("mfbench/reporting/published_results.yaml")
    for row in readme_rows:
        rmse, published_rmse, fit_time = row[start_column : start_column + 3]
        published_rmse = published_rmse.rstrip("§")
        if row[0] in report_values:
            assert [rmse, published_rmse, fit_time] == report_values[row[0]]
        else:
            assert (rmse, fit_time) == ("not run", "")
            assert published_rmse in published_results


def test_readme_scores_appear_in_the_linked_reports():
    paragraphs = [
        paragraph
        for paragraph in read_repository_file("README.md").split("\n\n")
        if re.match(r"(?s)[^|].*0\.\d{4}", paragraph)
    ]
    assert paragraphs
    for paragraph in paragraphs:
        config_names = re.findall(r"results/([\w-]+)/report", paragraph)
        linked_reports = "".join(map(read_committed_report, config_names))
        scores = re.findall(r"0\.\d{4}", paragraph)
        assert [score for score in scores if score not in linked_reports] == []


def test_documented_speedups_match_committed_reports():
    rows = parse_table_rows(read_repository_file("docs/benchmarks/performance.md"), "Work")
    speedup_rows = [row for row in rows if len(row) == 5]
    assert len(speedup_rows) > 10
    for _, duration, peer_text, speedup, link in speedup_rows:
        config_name = link[1:].partition("]")[0]
        report = " ".join(read_committed_report(config_name).split())
        peer_duration = peer_text.rpartition(", ")[2]
        assert f"| {duration} / {peer_duration} | {speedup} |" in report
    readme_speedups = set(re.findall(r"[\d.]+x\b", read_repository_file("README.md")))
    assert readme_speedups
    assert readme_speedups <= {speedup for _, _, _, speedup, _ in speedup_rows}
