"""Seeded simulations of the paired test, with a known true difference."""

from itertools import combinations

import numpy as np
import pytest
from helpers import parse_report_table
from scipy import stats

from mfbench.experiment.records import Record
from mfbench.reporting.grid import ResultCell
from mfbench.reporting.significance import (
    SIGNIFICANCE_LEVEL,
    PairedDifference,
    apply_holm_correction,
    compute_paired_difference,
)
from mfbench.result_types import GroupedErrors

N_USERS = 320
N_GROUPS = 32
TEMPLATE_RECORD = Record.model_construct(n_train=28_800, n_test=3200, report_layout="errors")


def simulate_results(rng, user_mse, n_seeds, seed_noise, mse_increase=0.0):
    """Simulate one method's runs.

    `user_mse` has shape (n_splits, N_USERS) and is common to all methods. `mse_increase` is this
    method's expected relative increase over it.
    """
    user_scales = 1 + mse_increase * rng.exponential(size=N_USERS)
    runs = []
    for split_index, split_mse in enumerate(user_mse):
        for _ in range(n_seeds):
            noise_scales = 1 + seed_noise * rng.normal() + 0.02 * rng.normal(size=N_USERS)
            squared_errors = 10 * split_mse * user_scales * noise_scales
            group_sums = squared_errors.reshape(-1, N_GROUPS).sum(axis=0)
            grouped_errors = GroupedErrors.model_construct(
                counts=[100] * N_GROUPS, squares=group_sums.tolist()
            )
            fields = {"split_index": split_index, "status": "ok", "by_user_group": grouped_errors}
            runs.append(TEMPLATE_RECORD.model_copy(update=fields))
    return ResultCell(runs)


@pytest.mark.parametrize(
    ("n_splits", "n_seeds"), [(1, 2), pytest.param(1, 5, marks=pytest.mark.slow), (3, 1)]
)
@pytest.mark.parametrize("seed_noise", [pytest.param(0.001, marks=pytest.mark.slow), 0.02])
def test_paired_difference_has_family_wise_error_rate_of_at_most_5_percent(
    n_splits, n_seeds, seed_noise
):
    rng = np.random.default_rng(0)
    false_positive_count = 0
    for _ in range(1000):
        user_mse = rng.gamma(4, 0.25, N_USERS) * rng.gamma(20, 0.05, (n_splits, N_USERS))
        results = [simulate_results(rng, user_mse, n_seeds, seed_noise) for _ in range(4)]
        differences = [compute_paired_difference(*pair) for pair in combinations(results, 2)]
        # Holm's method rejects some hypothesis exactly when its first step does.
        adjusted_level = SIGNIFICANCE_LEVEL / len(differences)
        false_positive_count += any(
            difference.compute_margin(adjusted_level) < abs(difference.mean)
            for difference in differences
        )
    assert false_positive_count / 1000 <= 0.05


def test_paired_difference_detects_and_covers_a_true_difference():
    rng = np.random.default_rng(0)
    true_difference = 1.05**0.5 - 1
    significant_count = 0
    covered_count = 0
    for _ in range(200):
        user_mse = rng.gamma(4, 0.25, (1, N_USERS))
        results = simulate_results(rng, user_mse, 3, 0.001, mse_increase=0.05)
        baseline = simulate_results(rng, user_mse, 3, 0.001)
        difference = compute_paired_difference(results, baseline)
        significant_count += difference.compute_p_value() < SIGNIFICANCE_LEVEL
        covered_count += abs(difference.mean - true_difference) <= difference.compute_margin()
    assert significant_count == 200
    assert covered_count >= 0.93 * 200


def test_paired_difference_keeps_its_level_with_empty_user_groups():
    rng = np.random.default_rng(0)
    user_count = 70
    false_positive_count = 0
    for _ in range(500):
        user_groups = rng.integers(4, N_GROUPS, user_count)
        user_groups[: N_GROUPS - 4] = np.arange(4, N_GROUPS)  # Exactly four groups are empty.
        counts = np.bincount(user_groups).tolist()
        results = []
        for user_scores in (rng.random((2, user_count)) < 0.3) * rng.random((2, user_count)):
            sums = np.bincount(user_groups, user_scores).tolist()
            totals = GroupedErrors(counts=counts, sums=sums)
            fields = {"split_index": 0, "status": "ok", "by_user_group": totals}
            results.append(ResultCell([TEMPLATE_RECORD.model_copy(update=fields)]))
        difference = compute_paired_difference(*results)
        false_positive_count += difference.compute_margin() < abs(difference.mean)
    assert 0.02 <= false_positive_count / 500 <= 0.07


def test_p_value_matches_t_test_for_one_variance_component():
    expected = 2 * stats.t.sf(2.5, 7)
    assert PairedDifference(0.5, [(0.04, 7)]).compute_p_value() == pytest.approx(expected, rel=1e-5)


def test_holm_correction_matches_known_values():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


@pytest.mark.parametrize(("n_seeds", "expected"), [(1, "withheld: one seed"), (3, "worse")])
def test_significance_requires_multiple_seeds(run_experiment, n_seeds, expected):
    records = run_experiment(
        "global-mean", "bias", split={"repeats": 1, "test": 0.3}, seeds=n_seeds, baseline="bias"
    )
    _, rows = parse_report_table(records, "RMSE against")
    assert rows[0][-1] == expected
