"""The adapters reproduce the predictions of their libraries. Requires the `peers` extra."""

import numpy as np
import pytest
from helpers import compute_test_rmse, fit_algorithm, make_rating_problem

from mfbench.data.ratings import Pairs
from mfbench.kernels.threads import ThreadPool

PROBLEM = make_rating_problem(noise=0.4, rank=3)
pytestmark = [pytest.mark.third_party, pytest.mark.filterwarnings("ignore")]


def spy_on_fit(monkeypatch, estimator_class):
    """Return a list that collects every instance of `estimator_class` on which `fit` is called."""
    estimators = []
    original_fit = estimator_class.fit

    def record_and_fit(self, *arguments):
        estimators.append(self)
        return original_fit(self, *arguments)

    monkeypatch.setattr(estimator_class, "fit", record_and_fit)
    return estimators


def predict_with_libmf(estimator, user, item):
    return estimator.predict(np.array([[user, item]]))[0]


def predict_with_cmfrec(estimator, user, item):
    return estimator.predict(user, item)


def predict_with_surprise(estimator, user, item):
    return estimator.estimate(user, item)


@pytest.mark.parametrize("name", ["libmf", "cmfrec", "surprise", "myfm", "smurff"])
def test_peer_has_lower_rmse_than_bias_model(name):
    pytest.importorskip(name)
    assert compute_test_rmse(name, PROBLEM, epochs=40) < 0.9 * compute_test_rmse("bias", PROBLEM)


@pytest.mark.parametrize(
    ("name", "params", "module_name", "class_name", "predict_pair"),
    [
        ("libmf", {}, "libmf.mf", "MF", predict_with_libmf),
        ("cmfrec", {}, "cmfrec", "CMF", predict_with_cmfrec),
        ("surprise", {}, "surprise", "SVD", predict_with_surprise),
        ("surprise", {"implicit": True}, "surprise", "SVDpp", predict_with_surprise),
    ],
)
def test_adapter_predictions_match_library(
    monkeypatch, name, params, module_name, class_name, predict_pair
):
    estimators = spy_on_fit(monkeypatch, getattr(pytest.importorskip(module_name), class_name))
    pairs = Pairs(PROBLEM.train.users[::200].copy(), PROBLEM.train.items[::200].copy(), None)
    model = fit_algorithm(name, PROBLEM.train, epochs=3, **params)
    expected = [
        predict_pair(estimators[0], user, item)
        for user, item in zip(pairs.users.tolist(), pairs.items.tolist(), strict=True)
    ]
    assert model.predict(pairs, ThreadPool()) == pytest.approx(expected, abs=1e-4)
