"""The generator of planted low-rank problems."""

import numpy as np
import pytest
from helpers import draw_planted_instance
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mfbench import incoherence


@pytest.fixture(params=[0.1, 0.5])
def base_settings(request):
    return {"rows": 300, "rank": 4, "rate": request.param}


def compute_observation_errors(instance):
    pairs = instance.observed.pairs
    return instance.observed.values - (instance.left @ instance.right.T)[pairs.users, pairs.items]


@given(
    seed=st.integers(0, 10**6),
    rate=st.floats(0.13, 1),
    sampling=st.sampled_from(["uniform", "power-law"]),
)
def test_sample_problem_gives_sorted_unique_exact_entries_on_every_axis(seed, rate, sampling):
    instance = draw_planted_instance(
        seed, rows=50, columns=40, rank=2, rate=rate, sampling=sampling, power=1
    )
    observed = instance.observed
    ground_truth = instance.left @ instance.right.T
    assert len(observed) == round(2000 * rate)
    assert (np.diff(observed.pairs.users * 40 + observed.pairs.items) > 0).all()
    assert observed.as_ratings().user_counts.min() >= 2
    assert observed.as_ratings().item_counts.min() >= 2
    expected = ground_truth[observed.pairs.users, observed.pairs.items]
    assert_allclose(observed.values, expected, atol=1e-12)
    assert np.mean(ground_truth**2) == pytest.approx(1)


def test_condition_and_coherence_control_factors(base_settings):
    default_instance = draw_planted_instance(**base_settings)
    instance = draw_planted_instance(**base_settings, condition=50, coherence=0.5)
    singular_values = np.linalg.svd(instance.left @ instance.right.T, compute_uv=False)
    assert singular_values[0] / singular_values[3] == pytest.approx(50, abs=1e-8)
    assert singular_values[4] == pytest.approx(0, abs=1e-8)
    assert incoherence(instance.left) > 5 * incoherence(default_instance.left)


def test_power_law_sampling_increases_row_count_variance(base_settings):
    def compute_row_count_variance(sampling):
        instance = draw_planted_instance(**base_settings, sampling=sampling)
        return instance.observed.as_ratings().user_counts.var()

    rate = base_settings["rate"]
    uniform_variance = compute_row_count_variance("uniform")
    assert uniform_variance == pytest.approx(300 * rate * (1 - rate), rel=0.25)
    assert compute_row_count_variance("power-law") > 5 * uniform_variance


def test_noise_sets_error_standard_deviation(base_settings):
    errors = compute_observation_errors(draw_planted_instance(**base_settings, noise=0.3))
    assert errors.std() == pytest.approx(0.3, rel=0.03)


def test_outlier_settings_control_fraction_and_magnitude(base_settings):
    instance = draw_planted_instance(**base_settings, outliers=0.1, outlier_size=7)
    magnitudes = np.abs(compute_observation_errors(instance))
    assert (magnitudes > 1e-9).mean() == pytest.approx(0.1, rel=0.01)
    assert magnitudes.max() == pytest.approx(7, rel=0.01)
