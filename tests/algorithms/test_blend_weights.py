"""The weights of a blend, and the validation of its members."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mfbench import InputError
from mfbench.algorithms.mixtures.blend import solve_simplex_weights


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_simplex_weights_satisfy_kkt_conditions(seed, member_count):
    rng = np.random.default_rng(seed)
    shared_errors = rng.normal(size=40)
    errors = shared_errors + rng.normal(0, rng.random((member_count, 1)), (member_count, 40))
    weights = solve_simplex_weights(errors)
    gradient = errors @ (weights @ errors)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert_allclose(gradient[weights > 0], gradient.min(), rtol=1e-6)


def test_blend_fits_weights_on_validation_set_unless_configured(run_experiment):
    members = ["global-mean", "biased-mf"]
    fitted_record, configured_record, baseline_record = run_experiment(
        {"name": "blend", "params": {"members": members}},
        {"name": "blend", "params": {"members": members, "weights": [3, 1]}},
        "global-mean",
        split={"repeats": 1},
    )
    assert fitted_record.findings["weights"][1] > 0.8
    assert configured_record.findings["weights"] == [0.75, 0.25]
    assert fitted_record.rmse < configured_record.rmse < baseline_record.rmse


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"members": ["biased-fm"]}, r"members.0.name: .*Did you mean 'biased-mf'"),
        ({"members": [{"name": "pmf", "params": {"rnak": 2}}]}, r"params: .*Did you mean 'rank'"),
        ({"members": [{"name": "pmf", "params": {"rank": 0}}]}, r"members.0.params.rank: should"),
        ({"members": [{"name": "pmf", "parms": {}}]}, "Did you mean 'params'"),
        ({"weights": [1]}, "`weights` must have one value for each of"),
    ],
)
def test_blend_error_identifies_invalid_member(run_experiment, params, message):
    with pytest.raises(InputError, match=message):
        run_experiment({"name": "blend", "params": params})
