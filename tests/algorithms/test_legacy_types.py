"""The time effects that only old model files contain."""

import subprocess
import sys

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mfbench.algorithms._legacy import PeriodIndex, RatingTimeIndex, compute_period_keys
from mfbench.data.ratings import SECONDS_PER_DAY
from mfbench.kernels.threads import ThreadPool

THREAD_POOL = ThreadPool()
ORIGIN = -3600 * SECONDS_PER_DAY


def test_period_index_interpolates_unseen_periods_only_for_random_walks():
    row_indices = np.int32([0, 1, 1, 2])
    timestamps = np.array([0, 10, 20, 5]) * SECONDS_PER_DAY
    effects = np.float32([1, 2, 4, 8])
    query_rows = np.int32([1, 1, 1, 1, 1, 0, 2])
    query_times = np.array([-9, 10, 15, 20, 99, 99, 99]) * SECONDS_PER_DAY

    def look_up_effects(period_seconds):
        keys = compute_period_keys(row_indices, timestamps, ORIGIN, period_seconds)
        index = PeriodIndex(keys, ORIGIN, period_seconds)
        return index.look_up_effects(THREAD_POOL, effects, query_rows, query_times)[0].tolist()

    assert look_up_effects(period_seconds=120) == [2, 2, 3, 4, 4, 1, 8]
    assert look_up_effects(period_seconds=1) == [0, 2, 0, 4, 0, 0, 0]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-4, 4)), min_size=1, max_size=20))
def test_time_index_covariates_match_direct_counts(events):
    users = np.int32([user for user, _ in events])
    timestamps = np.array([time_step * 20_000 for _, time_step in events])
    keys = np.sort(compute_period_keys(users, timestamps, ORIGIN, 1))
    covariates = RatingTimeIndex(keys, ORIGIN).compute_covariates(THREAD_POOL, users, timestamps)
    for i, (user, timestamp) in enumerate(zip(users, timestamps, strict=True)):
        time_offsets = timestamps[users == user] - timestamp
        simultaneous_count = (time_offsets == 0).sum()
        earlier_count = (time_offsets < 0).sum() + simultaneous_count / 2
        day_count = (abs(time_offsets) < SECONDS_PER_DAY / 2).sum()
        log_counts = np.log1p([earlier_count, simultaneous_count, day_count])
        expected = [earlier_count / len(time_offsets), *log_counts]
        assert_allclose([values[i] for values in covariates.values()], expected, rtol=1e-5)


def test_registry_imports_legacy_module_only_for_its_tags():
    script = """
import sys
from mfbench.algorithms.registry import find_class_by_tag

find_class_by_tag("Corrected", "bayes-mf")
print("mfbench.algorithms._legacy" in sys.modules)
print(find_class_by_tag("TimedPosterior", "bayes-mf").__module__)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["False", "mfbench.algorithms._legacy"]
