"""Seeded data is the same on every NumPy version. The digests were checked on 2.4, 2.5 and 2.6."""

import hashlib

import numpy as np
import pytest

from mfbench.datasets.planted import PlantedConfig
from mfbench.datasets.synthetic import SYNTHETIC_PRESETS
from mfbench.utils import sampling


def compute_array_digest(*arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:8]


@pytest.fixture
def _use_binomial_loop(monkeypatch):
    monkeypatch.setattr(sampling, "_HAS_LEGACY_MULTINOMIAL", False)


@pytest.mark.skipif(not sampling._HAS_LEGACY_MULTINOMIAL, reason="the reference is NumPy 2.4")
@pytest.mark.usefixtures("_use_binomial_loop")
@pytest.mark.parametrize("trial_count", [0, 1, 300, 10**6])
def test_sample_multinomial_matches_numpy_2_4(trial_count):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        weights = rng.lognormal(0, 3, 50) * (rng.random(50) < 0.7)
        probabilities = weights / weights.sum()
        actual_rng = np.random.default_rng(seed)
        expected_rng = np.random.default_rng(seed)
        actual = sampling.sample_multinomial(actual_rng, trial_count, probabilities)
        np.testing.assert_array_equal(actual, expected_rng.multinomial(trial_count, probabilities))
        assert actual_rng.random() == expected_rng.random()


@pytest.mark.usefixtures("_use_binomial_loop")
def test_synthetic_ratings_and_planted_entries_match_pinned_digests():
    assert SYNTHETIC_PRESETS["synthetic-100k"].generate().compute_digest() == "1759a1e3c2d5168e"
    config = PlantedConfig(rows=300, rank=3, rate=0.2)
    assert (
        compute_array_digest(config._sample_entry_indices(np.random.default_rng(1))) == "f5b99cf0"
    )


@pytest.mark.parametrize(
    ("sample", "expected_digest"),
    [
        (lambda rng: rng.permutation(300_000), "6233e974"),
        (lambda rng: rng.choice(300_000, 30_000, replace=False, shuffle=False), "87cea9e5"),
        (lambda rng: rng.random(300_000, np.float32), "88aeda4d"),
    ],
    ids=["permutation", "choice", "random"],
)
def test_generator_methods_of_splits_match_pinned_digests(sample, expected_digest):
    assert compute_array_digest(sample(np.random.default_rng(1))) == expected_digest
