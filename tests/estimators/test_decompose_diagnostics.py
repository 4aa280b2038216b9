"""Failure warnings and anomaly scores of `decompose` and `RobustPCA`."""

import numpy as np
import pandas as pd
import pytest
from matrix_helpers import add_noise, make_low_rank_matrix
from numpy.testing import assert_allclose
from scipy import io, ndimage, sparse
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.metrics import r2_score

from mfbench import MatrixWarning, RobustPCA, decompose

NOISY_MATRIX = add_noise(make_low_rank_matrix(120, 30, 2), 0.1)
NOISE = np.random.default_rng(5).normal(size=NOISY_MATRIX.shape)


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        (5 * NOISE[:12], "Most entries deviate from the low-rank component in row 1, "),
        (8.0, "confined to row 1, row 2"),
    ],
    ids=["random", "constant"],
)
def test_decompose_warns_about_corrupted_rows_and_ranks_them_first(errors, message):
    frame = pd.DataFrame(NOISY_MATRIX.copy(), np.arange(120) + 500)
    frame.iloc[:12] += errors
    with pytest.warns(MatrixWarning) as warning_records:
        scores = decompose(frame, "out").anomaly_scores
    assert message in str(warning_records[0].message)
    assert set(scores.nlargest(12).index) == set(range(500, 512))
    assert scores.median() == pytest.approx(1, abs=0.2)
    assert_allclose(pd.read_csv("out/anomaly-scores.csv").score, scores, rtol=1e-5)


def test_decompose_does_not_warn_about_scattered_outliers():
    assert decompose(add_noise(NOISY_MATRIX, 0, 0.1)).summary["warnings"] == []


def test_decompose_warns_if_convex_solver_fits_noise():
    with pytest.warns(MatrixWarning, match="fit the noise"):
        decompose(NOISE, solver="alm")


@pytest.mark.parametrize("pan_speed", [0, 1])
def test_decompose_warns_only_if_camera_moves(pan_speed):
    scene = 128 + 200 * ndimage.gaussian_filter(NOISE, 2)
    frames = [(1 + i / 100) * scene[pan_speed * i :][:20].ravel() for i in range(30)]
    io.savemat("clip.mat", {"X": np.transpose(frames), "m": 30, "n": 20})
    if pan_speed:
        with pytest.warns(MatrixWarning, match="background is not static"):
            decompose("clip.mat")
    else:
        assert decompose("clip.mat").summary["warnings"] == []


@pytest.mark.parametrize("solver", [None, "rpca"])
def test_robust_pca_explains_as_much_of_iris_as_pca(solver):
    iris = load_iris().data
    pca = RobustPCA(rank=1, solver=solver).fit(iris)
    reconstruction = pca.inverse_transform(pca.transform(iris))
    explained_fraction = r2_score(iris, reconstruction, multioutput="variance_weighted")
    assert pca.components_.shape == (1, 4)
    assert explained_fraction > PCA(1).fit(iris).explained_variance_ratio_[0] - 0.02


def test_robust_pca_reads_sparse_matrix_as_decompose_does():
    matrix = sparse.csr_array(NOISY_MATRIX * (NOISE < 1.5))
    for params in {}, {"missing": 0}:
        expected = decompose(matrix, **params)
        pca = RobustPCA(**params).fit(matrix)
        assert_allclose(pca.low_rank_, expected.low_rank, atol=1e-9)
        assert pca.summary_["missing"] == ((NOISE >= 1.5).sum() if params else 0)


def test_robust_pca_scores_new_rows():
    pca = RobustPCA().fit(NOISY_MATRIX[:100])
    assert_allclose(pca.anomaly_scores(NOISY_MATRIX[:100]), pca.anomaly_scores_, atol=0.05)
    rows = NOISY_MATRIX[100:].copy()
    rows[0, 3] += 3
    rows[1] = pca.mean_ + 200 * pca.components_[0]  # far away, but within the subspace
    rows[2, ::2] = np.nan
    scores = pca.anomaly_scores(rows)
    assert scores[:2].min() > 3
    assert scores[2:].max() < 2
    assert_allclose(pca.score_samples(rows), -scores)
