"""The conditions under which a published result is shown beside a run."""

import pytest
from conftest import REPOSITORY_ROOT
from helpers import parse_report_table, update_records

from mfbench import read_records, render
from mfbench.algorithms.registry import find_algorithm
from mfbench.datasets.catalogue import CATALOGUE
from mfbench.reporting.published_results import find_published_result, load_benchmarks


def read_committed_records(config_name):
    return read_records(REPOSITORY_ROOT / "results" / config_name)


def test_published_results_name_existing_datasets_algorithms_and_parameters():
    for benchmark in load_benchmarks():
        assert benchmark.edition in CATALOGUE
        for result in benchmark.results:
            if result.algorithm:
                parameter_names = find_algorithm(result.algorithm).model_fields.keys()
                assert parameter_names >= {*result.params, *result.min_params}


def test_probe_run_is_ranked_with_probe_results_and_never_with_quiz_results(run_experiment):
    records = update_records(run_experiment("bias"), edition="netflix", rmse=0.91)
    assert "Cinematch" not in render(records)
    records = update_records(records, split={"method": "official", "sets": ["probe"]})
    _, rows = parse_report_table(records, "Leaderboard", brief=True)
    assert [row[1] for row in rows[:3]] == ["0.9016", "0.9100 ± 0.0000", "0.9197"]
    assert ["Cinematch", "0.9474", "The Netflix Prize", "unverified"] in rows
    _, rows = parse_report_table(records, "Published results on different test sets", brief=True)
    scores = {(method, test_set): rmse for method, test_set, rmse, *_ in rows}
    assert scores["Cinematch", "quiz"] == "0.9514"
    assert scores["BellKor's Pragmatic Chaos", "test"] == "0.8567"
    assert "bias" not in {method for method, _ in scores}


@pytest.mark.parametrize(
    ("edition", "expected"),
    [
        ("movielens-10m", ["0.8005", "0.8461", "0.8449", "0.7944"]),
        ("netflix", ["0.8433", "0.8491", "0.8832", "0.8411"]),
    ],
)
def test_dfc_variants_have_their_published_result(edition, expected):
    records = update_records(read_committed_records("dfc-ml-10m"), edition=edition)
    _, rows = parse_report_table(records, "Against", tables=["published"])
    rows_by_label = {row[1]: row for row in rows if row[5] != "not run"}
    labels = ["APG", "Partition (parts=10)", "Nys (parts=4)", "Proj-Ens (parts=4)"]
    assert [rows_by_label[label][3] for label in labels] == expected
    assert "hold-out fraction is not stated" in rows_by_label["APG"][-1]
    assert "RP-Ens (parts=4)" not in rows_by_label


def test_dfc_with_another_base_algorithm_has_no_published_result():
    record = next(run for run in read_committed_records("dfc-ml-10m") if run.algorithm == "dfc")
    assert find_published_result(record)
    (record,) = update_records([record], params=record.params | {"base": {"name": "svt"}})
    assert find_published_result(record) is None


@pytest.mark.parametrize(("rank", "expected"), [(192, "0.453†"), (64, "0.445"), (8, None)])
def test_published_ranking_result_requires_the_same_rank(rank, expected):
    records = [run for run in read_committed_records("ranking-ncf") if run.algorithm == "ials"]
    records = update_records(records, params=records[0].params | {"rank": rank})
    header, (row,) = parse_report_table(records, "Top-10", tables=["ranking"])
    assert dict(zip(header, row, strict=True)).get("Published") == expected


def test_departure_from_the_paper_is_marked(run_experiment):
    params = {"rank": 2, "epochs": 1}
    records = run_experiment(
        {"name": "funk-svd", "label": "default", "params": params},
        {"name": "funk-svd", "label": "paper", "params": params | {"backoff": 0}},
    )
    _, rows = parse_report_table(records)
    assert [r"\[+backoff\]" in row[1] for row in rows] == [True, False]
    assert "departs from the method's paper" in render(records, brief=True)


@pytest.mark.parametrize(
    ("filters", "is_shown"),
    [({"threshold": 4, "user_core": 5}, True), ({"threshold": 4}, False), ({}, False)],
)
def test_held_out_users_result_requires_the_published_filters(filters, is_shown):
    record = next(run for run in read_committed_records("ranking-ncf") if run.label == "EASE")
    records = update_records(
        [record],
        edition="netflix",
        filters=filters,
        split={"method": "held-out-users", "users": 40000, "excluded_users": 40000, "history": 0.8},
        objective="ndcg@100",
        metrics={"capped_recall@20": 0.361, "capped_recall@50": 0.44, "ndcg@100": 0.4},
    )
    assert ("Mult-VAE" in render(records)) == is_shown
    if is_shown:
        _, rows = parse_report_table(records, "Against")
        assert [(row[4], row[6]) for row in rows[:3]] == [
            ("0.362", "reproduced"),
            ("0.445", "worse"),
            ("0.393", "better"),
        ]
