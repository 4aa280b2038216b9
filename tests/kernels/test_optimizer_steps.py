"""Adam and RProp against closed-form references."""

import numpy as np
from numpy.testing import assert_allclose

from mfbench.kernels.optimizers import Adam, RProp
from mfbench.kernels.threads import ThreadPool

THREAD_POOL = ThreadPool(3)


def test_adam_matches_reference_update():
    rng = np.random.default_rng(0)
    expected = rng.normal(size=70_000)
    first_moment = 0
    second_moment = 0
    weights = {"w": expected.copy()}
    optimizer = Adam(THREAD_POOL, weights, {"w": 0.1})
    for step in range(1, 6):
        gradient = rng.normal(size=70_000)
        optimizer.step({"w": gradient}, 0.01, {"w": 2})
        gradient = gradient + 0.2 * expected
        first_moment = 0.9 * first_moment + 0.1 * gradient
        second_moment = 0.999 * second_moment + 0.001 * gradient**2
        denominator = np.sqrt(second_moment / (1 - 0.999**step)) + 1e-8
        expected -= 0.02 * first_moment / (1 - 0.9**step) / denominator
    assert_allclose(weights["w"], expected, atol=1e-12)


def test_rprop_minimizes_ill_conditioned_regularized_quadratic():
    rng = np.random.default_rng(0)
    curvatures = 10 ** rng.uniform(-3, 3, 50)
    targets = rng.normal(size=50)
    weights = {"w": np.zeros(50)}
    optimizer = RProp(THREAD_POOL, weights, {"w": 0.5}, initial_step_size=0.001)
    for _ in range(200):
        optimizer.step({"w": 2 * curvatures * (weights["w"] - targets)}, max_step_size=1)
    assert_allclose(weights["w"], curvatures * targets / (curvatures + 0.5), atol=1e-6)
