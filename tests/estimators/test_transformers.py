"""The scikit-learn estimators `MatrixCompleter` and `RobustPCA`."""

import numpy as np
import pandas as pd
import pytest
from matrix_helpers import (
    COLUMN_NAMES,
    RANK_2_MATRIX,
    add_noise,
    compute_relative_error,
    make_low_rank_matrix,
    mask_entries,
)
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from mfbench import MatrixCompleter, RobustPCA

pytestmark = pytest.mark.filterwarnings("ignore::mfbench.MatrixWarning")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator_class", [MatrixCompleter, RobustPCA])
def test_estimator_passes_scikit_learn_checks(estimator_class):
    results = check_estimator(estimator_class(solver_params={"epochs": 10}), on_fail=None)
    assert len(results) > 30
    failures = [
        (result["check_name"], result["exception"])
        for result in results
        if result["status"] == "failed"
    ]
    assert failures == []


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"solver": "gauss-newton", "rank": 3},
        {"solver": "apg"},
        {"solver": "dfc", "solver_params": {"parts": 2}},
    ],
    ids=str,
)
def test_matrix_completer_imputes_new_rows_independently(params):
    ground_truth = make_low_rank_matrix(260, 60, 3)
    train_rows, test_rows = np.split(mask_entries(ground_truth, 0.3), [200])
    completer = MatrixCompleter(**params).fit(sparse.csr_array(np.nan_to_num(train_rows)))
    imputed_rows = completer.transform(test_rows)
    assert compute_relative_error(imputed_rows, ground_truth[200:]) < 1e-2
    assert_allclose(completer.transform(test_rows[:1]), imputed_rows[:1])


@pytest.mark.parametrize("solver", [None, "rpca"])
def test_robust_pca_removes_outliers_from_new_rows(solver):
    ground_truth = make_low_rank_matrix(260, 60, 3)
    train_rows, test_rows = np.split(add_noise(ground_truth, 0, 0.05, 1e3), [200])
    pca = RobustPCA(solver=solver).fit(train_rows)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(3), atol=1e-9)
    assert compute_relative_error(pca.low_rank_ + pca.sparse_, train_rows) < 1e-4
    reconstruction = pca.inverse_transform(pca.transform(test_rows))
    assert compute_relative_error(reconstruction, ground_truth[200:]) < 1e-3


def test_pipeline_supports_pandas_output():
    frame = pd.DataFrame(mask_entries(RANK_2_MATRIX, 0.1), np.arange(120) + 7, COLUMN_NAMES)
    targets = RANK_2_MATRIX[:, 0]
    pipeline = make_pipeline(MatrixCompleter(), RobustPCA(), Ridge(1e-6))
    pipeline.set_output(transform="pandas")
    assert pipeline.fit(frame, targets).score(frame, targets) > 0.999
    assert list(pipeline[:1].transform(frame)) == list(frame)
    assert list(pipeline[:2].transform(frame).loc[7].index) == ["robustpca0", "robustpca1"]
