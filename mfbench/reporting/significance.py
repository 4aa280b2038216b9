"""A paired test of the difference between two methods in their task's objective.

The difference has two sources of variance: the sample of test users, and the seeds of the fits.
Repeated random splits overlap and a user's errors are correlated, so neither splits nor ratings are
independent. Users are nearly independent, so their variance component is a jackknife over fixed
groups of users. The seed component comes from repeated fits, without which there is no test.

A matrix problem has no users. Its draws are independent, so they get a paired t-test.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from mfbench.experiment.records import Record
from mfbench.reporting.grid import ResultCell, is_external

SIGNIFICANCE_LEVEL = 0.05
SINGLE_SEED_REASON = "one seed"

_MIN_NONEMPTY_GROUPS = 24  # With fewer, the mean of the skewed user scores is far from normal.

VarianceComponent = tuple[float, int]
"""A variance and its degrees of freedom."""
SplitScores = list[list[float]]
"""For each seed of one split, the result of `_compute_jackknife_scores`."""


@dataclass(frozen=True)
class PairedDifference:
    """The mean difference between two methods' scores, and its variance."""

    mean: float
    variance_components: list[VarianceComponent]
    """The additive components of the variance of `mean`."""
    untestable_reason: str = ""
    """Why the significance cannot be tested; empty if it can."""

    def compute_margin(self, level: float = SIGNIFICANCE_LEVEL) -> float:
        """Return the half-width of the confidence interval at significance `level`.

        Each component uses its own t quantile (Banerjee 1961). That is conservative, whereas an
        estimate of the joint degrees of freedom gives too narrow an interval with few seeds.
        """
        from scipy.special import stdtrit  # Slow to import.

        return math.sqrt(
            sum(
                variance * stdtrit(degrees_of_freedom, level / 2) ** 2
                for variance, degrees_of_freedom in self.variance_components
            )
        )

    def compute_p_value(self) -> float:
        """Return the smallest level whose interval excludes zero, by bisection of its log10."""
        if not self.mean:
            return 1.0
        log_lower = -12.0
        log_upper = 0.0
        for _ in range(30):
            log_midpoint = (log_lower + log_upper) / 2
            if self.compute_margin(10**log_midpoint) < abs(self.mean):
                log_upper = log_midpoint
            else:
                log_lower = log_midpoint
        return float(10**log_upper)


def compute_paired_difference(results: ResultCell, baseline: ResultCell) -> PairedDifference | None:
    """Return the score of `results` minus that of `baseline`, over their common splits.

    Return None if they have no common split or different objectives, if a run failed, or if the
    records lack the scores that the test needs.
    """
    first_run = results.first_run
    common_splits = sorted(results.runs_by_split.keys() & baseline.runs_by_split.keys())
    if not common_splits or results.failed_run or baseline.failed_run:
        return None
    if first_run.objective != baseline.first_run.objective:
        return None
    if first_run.report_layout == "problems":
        return _compute_difference_over_draws(results, baseline, common_splits)
    if not all(run.by_user_group for run in results.runs + baseline.runs):
        return None

    method_scores = _collect_split_scores(results, common_splits)
    baseline_scores = _collect_split_scores(baseline, common_splits)
    split_differences = list(map(_subtract_mean_scores, method_scores, baseline_scores))
    mean_difference, *jackknife_differences = _compute_elementwise_mean(split_differences)
    # Earlier revisions of the ranking task included new users in the objective.
    for index in common_splits:
        group_counts = _get_group_counts(results.runs_by_split[index][0])
        if group_counts != _get_group_counts(baseline.runs_by_split[index][0]):
            return PairedDifference(mean_difference, [], "different test users")
    nonempty_group_count = min(map(_count_nonempty_groups, results.runs + baseline.runs))
    if nonempty_group_count < _MIN_NONEMPTY_GROUPS:
        return PairedDifference(mean_difference, [], "too few users")

    group_count = len(jackknife_differences)
    user_variance = (
        _compute_sample_variance(jackknife_differences) * (group_count - 1) ** 2 / group_count
    )
    components = [(user_variance, nonempty_group_count - 1)]
    split_count = len(common_splits)
    # A single output file of another tool is fixed, so it has no seed variance.
    seeded_scores = [
        scores
        for cell, scores in ((results, method_scores), (baseline, baseline_scores))
        if len(cell.runs) > 1 or not is_external(cell.first_run)
    ]
    if all(len(seed_scores) > 1 for scores in seeded_scores for seed_scores in scores):
        components += map(_compute_seed_variance, seeded_scores)
    elif split_count > 1:
        # Each split has a different seed, so the variance between splits includes the seed
        # variance. The second term corrects for overlapping training sets (Nadeau and Bengio 2003).
        variance_scale = 1 / split_count + first_run.n_test / first_run.n_train
        split_variance = _compute_sample_variance(values[0] for values in split_differences)
        components.append((split_variance * variance_scale, split_count - 1))
    else:
        return PairedDifference(mean_difference, [], SINGLE_SEED_REASON)
    return PairedDifference(mean_difference, components)


def _compute_difference_over_draws(
    results: ResultCell, baseline: ResultCell, draw_indices: list[int]
) -> PairedDifference | None:
    """Return the difference for a paired t-test over independent draws of a problem."""
    objective = results.first_run.objective
    differences = []
    for index in draw_indices:
        score = ResultCell(results.runs_by_split[index]).compute_mean(objective)
        baseline_score = ResultCell(baseline.runs_by_split[index]).compute_mean(objective)
        if score is None or baseline_score is None:
            return None
        differences.append(score - baseline_score)
    draw_count = len(differences)
    if draw_count == 1:
        return PairedDifference(differences[0], [], "one draw")
    variance = _compute_sample_variance(differences) / draw_count
    return PairedDifference(fmean(differences), [(variance, draw_count - 1)])


def apply_holm_correction(p_values: list[float]) -> list[float]:
    """Return Holm-adjusted p-values, which control the family-wise error rate."""
    test_count = len(p_values)
    adjusted_p_values = [1.0] * test_count
    running_max = 0.0
    for rank, index in enumerate(sorted(range(test_count), key=p_values.__getitem__)):
        running_max = min(max(running_max, (test_count - rank) * p_values[index]), 1)
        adjusted_p_values[index] = running_max
    return adjusted_p_values


def _collect_split_scores(results: ResultCell, split_indices: list[int]) -> list[SplitScores]:
    return [
        [_compute_jackknife_scores(run) for run in results.runs_by_split[split_index]]
        for split_index in split_indices
    ]


def _get_group_counts(run: Record) -> list[int]:
    assert run.by_user_group
    return run.by_user_group.counts


def _count_nonempty_groups(run: Record) -> int:
    group_counts = _get_group_counts(run)
    return len(group_counts) - group_counts.count(0)


def _compute_jackknife_scores(run: Record) -> list[float]:
    """Return the score on all test users, followed by the score without each group of users."""
    grouped_errors = run.by_user_group
    assert grouped_errors
    group_counts = grouped_errors.counts
    # A ranking metric is a mean of `sums`; the RMSE is the square root of a mean of `squares`.
    group_sums = grouped_errors.sums or grouped_errors.squares
    exponent = 1 if grouped_errors.sums else 0.5
    total_count = sum(group_counts)
    total_sum = sum(group_sums)
    excluded_groups = [(0, 0.0), *zip(group_counts, group_sums, strict=True)]
    return [
        (max(total_sum - group_sum, 0) / max(total_count - group_count, 1)) ** exponent
        for group_count, group_sum in excluded_groups
    ]


def _subtract_mean_scores(method_scores: SplitScores, baseline_scores: SplitScores) -> list[float]:
    """Average each method's scores over the seeds, and return their elementwise difference."""
    method_means = _compute_elementwise_mean(method_scores)
    baseline_means = _compute_elementwise_mean(baseline_scores)
    return [
        method_mean - baseline_mean
        for method_mean, baseline_mean in zip(method_means, baseline_means, strict=True)
    ]


def _compute_seed_variance(scores_by_split: list[SplitScores]) -> VarianceComponent:
    """Return the variance that the seeds contribute to one method's mean score."""
    split_count = len(scores_by_split)
    split_variances = (
        _compute_sample_variance(scores[0] for scores in seed_scores) / len(seed_scores)
        for seed_scores in scores_by_split
    )
    degrees_of_freedom = split_count * (min(map(len, scores_by_split)) - 1)
    return sum(split_variances) / split_count**2, degrees_of_freedom


def _compute_elementwise_mean(vectors: list[list[float]]) -> list[float]:
    return [fmean(values) for values in zip(*vectors, strict=True)]


def _compute_sample_variance(values: Iterable[float]) -> float:
    """Return the unbiased variance. `statistics.variance` is exact, and too slow for all pairs."""
    sample = list(values)
    mean = fmean(sample)
    return sum((value - mean) ** 2 for value in sample) / (len(sample) - 1)
