"""Recovery diagnostics: incoherence, subspace distance and the restricted isometry bound."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles

from mfbench import incoherence, rip_lower_bound, subspace_distance


def test_incoherence_is_one_for_constant_vector_and_n_for_basis_vector():
    assert incoherence(np.ones(30)) == pytest.approx(1)
    assert incoherence(np.eye(30)[0]) == pytest.approx(30)


@given(st.integers(0, 10**6), st.sampled_from([1e-11, 1e-3, 1.0]))
def test_subspace_distance_equals_sine_of_largest_principal_angle(seed, noise_scale):
    basis, noise = np.random.default_rng(seed).normal(size=(2, 20, 3))
    perturbed_basis = basis + noise_scale * noise
    expected = np.sin(subspace_angles(basis, perturbed_basis)[0])
    assert subspace_distance(basis, perturbed_basis) == pytest.approx(expected, rel=1e-3)


def test_rip_lower_bound_is_exact_at_full_rank_and_exceeds_random_search():
    rng = np.random.default_rng(0)
    sensing_matrices = rng.normal(0, 60**-0.5, (60, 5, 4))
    singular_values = np.linalg.svd(sensing_matrices.reshape(60, 20), compute_uv=False)
    full_rank_constant = np.abs(singular_values**2 - 1).max()
    assert rip_lower_bound(sensing_matrices, 4) == pytest.approx(full_rank_constant)
    left = rng.normal(size=(500, 5))
    right = rng.normal(size=(500, 4))
    norm_ratios = np.square(np.einsum("dij,ni,nj->nd", sensing_matrices, left, right)).sum(1)
    norm_ratios /= np.square(left).sum(1) * np.square(right).sum(1)
    assert np.abs(norm_ratios - 1).max() < rip_lower_bound(sensing_matrices, 1) < full_rank_constant
