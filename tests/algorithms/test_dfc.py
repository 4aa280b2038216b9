"""DFC: each combination method compared with its dense formula, and end-to-end behaviour."""

import numpy as np
import pytest
from helpers import (
    compute_test_rmse,
    draw_planted_instance,
    make_rating_problem,
    multiply_factors,
    solve_planted_instance,
)
from numpy.testing import assert_allclose

from mfbench import render
from mfbench.algorithms.dfc import dfc
from mfbench.data.ratings import Pairs
from mfbench.kernels.threads import ThreadPool

BASE_SOLVER = {"name": "altmin-complete", "params": {"rank": 3}}
NOISY_INSTANCE = draw_planted_instance(rows=500, columns=600, rank=3, rate=0.3, noise=0.1)


def combine_dense_blocks(blocks, method, ensemble):
    """Return the paper's estimate from the dense, zero-padded block estimates."""
    if method == "nys":
        *column_blocks, row_block = blocks
        row_mask = row_block.any(axis=1)
        estimates = [
            block @ np.linalg.pinv(block[row_mask], 1e-8) @ row_block[row_mask]
            for block in column_blocks
        ]
        return np.mean(estimates, axis=0)
    concatenated = sum(blocks)
    if method == "partition":
        return concatenated
    if method == "rp":
        left, singular_values, right = np.linalg.svd(concatenated)
        return left[:, :3] * singular_values[:3] @ right[:3]
    basis_blocks = blocks if ensemble else blocks[:1]
    estimates = [block @ np.linalg.pinv(block, 1e-8) @ concatenated for block in basis_blocks]
    return np.mean(estimates, axis=0)


@pytest.mark.parametrize("shape", [(40, 60), (60, 40)])
@pytest.mark.parametrize("ensemble", [False, True])
@pytest.mark.parametrize("method", ["partition", "proj", "rp", "nys"])
def test_dfc_combination_matches_dense_formula(monkeypatch, method, ensemble, shape):
    instance = draw_planted_instance(rows=shape[0], columns=shape[1], rank=3, rate=0.9, noise=0.2)
    is_wide = shape[1] > shape[0]
    solutions = []
    solve_block = dfc.solve_block

    def solve_and_record(block, thread_pool):
        solutions.append(solve_block(block, thread_pool))
        return solutions[-1]

    monkeypatch.setattr(dfc, "solve_block", solve_and_record)
    result, _ = solve_planted_instance(
        "dfc", instance, base=BASE_SOLVER, parts=3, method=method, ensemble=ensemble
    )
    block_factors = [solution.to_full_svd(is_wide).to_low_rank() for solution in solutions]
    expected = combine_dense_blocks(
        [left @ right.T for left, right in block_factors], method, ensemble
    )
    if not is_wide:
        expected = expected.T
    estimate = multiply_factors(result.model)
    assert_allclose(estimate, expected, atol=1e-3 if method == "rp" else 1e-9)
    users, items = np.indices(shape, np.int32).reshape(2, -1)
    predictions = result.model.predict(Pairs(users, items, None), ThreadPool())
    assert_allclose(predictions, estimate.ravel(), atol=1e-9)


@pytest.mark.slow
def test_dfc_methods_have_published_error_ordering():
    def compute_error(method, ensemble):
        _, metrics = solve_planted_instance(
            "dfc", NOISY_INSTANCE, base=BASE_SOLVER, parts=6, method=method, ensemble=ensemble
        )
        return metrics["relative_error"]

    _, base_metrics = solve_planted_instance("altmin-complete", NOISY_INSTANCE, rank=3)
    base_error = base_metrics["relative_error"]
    projection_error = compute_error("proj", ensemble=True)
    nystrom_error = compute_error("nys", ensemble=False)
    assert base_error < projection_error < 1.25 * base_error
    assert projection_error < compute_error("partition", ensemble=False) < nystrom_error
    assert compute_error("nys", ensemble=True) < nystrom_error


def test_dfc_recovers_noiseless_matrix_exactly():
    instance = draw_planted_instance(rows=200, rank=3, rate=0.6)
    result, metrics = solve_planted_instance("dfc", instance, base=BASE_SOLVER)
    assert metrics["relative_error"] < 1e-6
    assert result.warnings == []
    findings = result.findings
    assert findings["slowest_block_plus_combine_seconds"] < findings["total_work_seconds"]


@pytest.mark.parametrize(
    "base",
    [
        BASE_SOLVER,
        pytest.param("alm", marks=pytest.mark.slow),
        pytest.param({"name": "apg", "params": {"truncate": True}}, marks=pytest.mark.slow),
    ],
)
def test_dfc_warns_about_undersampled_blocks(base):
    instance = draw_planted_instance(rows=200, rank=3, rate=0.2)
    result, metrics = solve_planted_instance("dfc", instance, base=base, parts=10)
    assert metrics["relative_error"] > 0.01
    assert any("blocks are undersampled" in warning for warning in result.warnings)


def test_dfc_with_biased_mf_outperforms_bias_baseline():
    problem = make_rating_problem(noise=0.4, rank=3)
    dfc_rmse = compute_test_rmse("dfc", problem, base="biased-mf", parts=2)
    assert dfc_rmse < 0.92 * compute_test_rmse("bias", problem)


def test_dfc_skips_base_without_factors_and_reports_timings(run_experiment):
    methods = [
        {"name": "dfc", "params": {"base": base}, "versus": "apg"} for base in ("abcf", "apg")
    ]
    records = run_experiment("apg", *methods, split={"repeats": 1})
    assert records[1].status == "skipped"
    assert "must produce low-rank factors" in records[1].message
    report = render(records, brief=True)
    for heading in ("Wall time", "Total work", "Slowest block plus combine"):
        assert heading in report
