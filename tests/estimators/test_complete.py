"""Input types, outputs, warnings and errors of `complete`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matrix_helpers import (
    BLOCK_DIAGONAL,
    COLUMN_NAMES,
    RANK_2_MATRIX,
    add_noise,
    compute_relative_error,
    mask_entries,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io, sparse

from mfbench import InputError, MatrixWarning, complete, decompose, render

pytestmark = pytest.mark.filterwarnings("ignore::mfbench.MatrixWarning")


def make_disconnected_matrix():
    """Return a matrix with two connected components, an empty last row and an empty last column."""
    matrix = np.full((21, 3), np.nan)
    matrix[:20:2, 0] = np.arange(10) + 5
    matrix[1:20:2, 1] = np.arange(10) + 100
    return matrix


def test_data_frame_keeps_labels_dtypes_and_text_columns():
    row_names = [f"r{i}" for i in range(120)]
    frame = pd.DataFrame(mask_entries(RANK_2_MATRIX, 0.1), row_names, COLUMN_NAMES)
    frame = frame.assign(a=frame.a.astype("float32"), b=frame.b.astype("Float64"), n=range(120))
    frame.insert(3, "name", "text")
    original_frame = frame.copy()
    completion = complete(frame, details=True)
    pd.testing.assert_frame_equal(frame, original_frame)
    pd.testing.assert_frame_equal(completion.filled.mask(frame.isna()), frame)
    imputed_values = completion.filled[COLUMN_NAMES].astype(float)
    assert compute_relative_error(imputed_values, RANK_2_MATRIX) < 1e-3
    assert (completion.standard_errors.c > 0).equals(frame.c.isna())
    float64_frame = frame[COLUMN_NAMES[2:]]
    decomposition = decompose(float64_frame)
    component_sum = decomposition.low_rank + decomposition.sparse + decomposition.noise
    pd.testing.assert_frame_equal(component_sum, float64_frame)


@pytest.mark.parametrize("convert_array", [np.float32, np.ma.masked_invalid, np.ndarray.tolist])
def test_complete_returns_array_of_input_dtype(convert_array):
    matrix = convert_array(mask_entries(RANK_2_MATRIX, 0.1))
    filled = complete(matrix)
    assert compute_relative_error(filled, RANK_2_MATRIX) < 1e-4
    assert filled.dtype == np.asarray(matrix).dtype


@pytest.mark.slow
def test_complete_keeps_sparse_input_factored():
    rng = np.random.default_rng(0)
    size = 60_000
    left, right = rng.normal(size=(2, size, 1)) + 3
    rows = np.arange(size).repeat(12)
    columns = rng.permuted(np.tile(np.arange(size), (12, 1)), axis=1).T.ravel()
    rows, columns = np.unique([rows, columns], axis=1)
    matrix = sparse.csr_array(((left[rows] * right[columns]).ravel(), (rows, columns)))
    completion = complete(matrix)
    query_rows, query_columns = rng.integers(size, size=(2, 1000))
    expected = (left[query_rows] * right[query_columns]).ravel()
    assert compute_relative_error(completion.at(query_rows, query_columns), expected) < 1e-3
    assert_array_equal(completion.at(rows[:9], columns[:9]), matrix.data[:9])
    assert [factor.shape for factor in completion.factors] == [(size, 1)] * 2


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        ([0, 120], 0, r"`rows` must contain integers in \[0, 119\]; got 120"),
        (0, -1, r"`columns` must contain integers in \[0, 11\]; got -1"),
        (0.5, 0, "got dtype float64"),
    ],
)
def test_at_rejects_invalid_indices(rows, columns, message):
    completion = complete(mask_entries(RANK_2_MATRIX, 0.1), details=True)
    with pytest.raises(InputError, match=message):
        completion.at(rows, columns)


def test_complete_warns_about_unidentifiable_entries():
    with pytest.warns(MatrixWarning) as warning_records:
        filled = complete(make_disconnected_matrix())
    messages = " ".join(str(record.message) for record in warning_records)
    for fragment in "2 disconnected blocks", "row 21", "column 3":
        assert fragment in messages
    assert_allclose(filled[[1, 20], 0], 9.5, atol=0.2)
    assert np.isnan(filled[:, 2]).all()


def test_complete_warns_if_no_better_than_column_means():
    with pytest.warns(MatrixWarning, match="no better than the column means"):
        complete(mask_entries(add_noise(np.zeros((100, 8)), 1), 0.2))


def test_decompose_warns_about_disconnected_components():
    with pytest.warns(MatrixWarning, match="2 disconnected blocks"):
        decomposition = decompose(make_disconnected_matrix()[:20, :2])
    assert np.isnan(decomposition.low_rank[1, 0])


def test_decompose_warns_about_structured_outliers():
    with pytest.warns(MatrixWarning, match="outliers are correlated"):
        decompose(add_noise(BLOCK_DIAGONAL, 0.01, 0.03), rank=1)


@pytest.mark.parametrize(
    "matrix",
    [
        [[1, np.nan], [2, 4]],
        np.eye(5),
        np.zeros((4, 3)),
        [[7, 7, np.nan], [7, np.nan, 7], [7, 7, 7]],
    ],
)
def test_complete_stays_in_observed_range_for_degenerate_matrix(matrix):
    filled = complete(matrix)
    assert np.nanmin(matrix) - 1e-6 <= filled.min() <= filled.max() <= np.nanmax(matrix) + 1e-6


@pytest.mark.parametrize(
    ("matrix", "params", "message"),
    [
        (np.ones(4), {}, "1 dimensions"),
        ([["a", "b"], ["c", "d"]], {}, "real numbers"),
        (np.full((3, 3), np.nan), {}, "no number"),
        ([[1, np.inf], [2, 3]], {}, "row 1, column 2"),
        (RANK_2_MATRIX, {"rnak": 2}, "Did you mean 'rank'"),
        (RANK_2_MATRIX, {"solver": "lvgm"}, "`lvgm` does not support matrix completion"),
        (RANK_2_MATRIX, {"header": True}, "applies only to a file"),
    ],
)
def test_complete_rejects_invalid_input(matrix, params, message):
    with pytest.raises(InputError, match=message):
        complete(matrix, **params)


def test_complete_command_preserves_layout_and_writes_requested_outputs(run_cli, write_file):
    fields = [[f"{value:.8f}".replace(".", ",") for value in row] for row in RANK_2_MATRIX]
    fields[3][4] = ""
    fields[5][6] = "NA"
    fields[0][0] = "7"
    header = ["id", "a", "category", *COLUMN_NAMES[1:]]
    input_rows = [header, *([f"r{i}", row[0], "=x", *row[1:]] for i, row in enumerate(fields))]
    input_path = write_file("\n".join(map(";".join, input_rows)), "m.csv")
    output_options = ["--output", "o.csv", "--standard-errors", "e.parquet", "--factors", "f.npz"]
    result = run_cli("complete", input_path, *output_options)
    assert json.loads(result.stdout)["rank"] == 2
    assert "column means" in result.stderr
    output_rows = [line.split(";") for line in Path("o.csv").read_text().splitlines()]
    assert output_rows[0] == header
    assert output_rows[1][:3] == ["r0", "7", "'=x"]
    imputed_value = float(output_rows[4][6].replace(",", "."))
    assert imputed_value == pytest.approx(RANK_2_MATRIX[3, 4], abs=1e-3)
    assert (pd.read_parquet("e.parquet").select_dtypes("number") > 0).sum().sum() == 2
    with np.load("f.npz") as factors:
        assert compute_relative_error(factors["left"] @ factors["right"].T, RANK_2_MATRIX) < 1e-3
    for filename, message in ("m.csv", "exists"), ("o.xlsx", "extension selects the format"):
        result = run_cli("complete", input_path, "--output", filename)
        assert result.exit_code == 2
        assert message in result.stderr


def test_complete_treats_unstored_entries_of_sparse_file_as_missing():
    io.mmwrite("m.mtx", sparse.coo_array(np.nan_to_num(mask_entries(RANK_2_MATRIX, 0.2))))
    complete("m.mtx", "o.npy")
    assert compute_relative_error(np.load("o.npy"), RANK_2_MATRIX) < 1e-3


def test_run_compares_solvers_on_user_matrix(run_experiment):
    np.save("m.npy", add_noise(RANK_2_MATRIX, 0.1) * np.logspace(0, 4, 12))
    datasets = [{"path": "m.npy", "matrix": {"test": 0.25}}]
    records = run_experiment(
        "auto-complete", "global-mean", datasets=datasets, split={"repeats": 1}
    )
    record, baseline_record = records
    assert (record.n_train, record.n_test) == (1080, 360)
    assert record.metrics["scaled_rmse"] < 0.3 < baseline_record.metrics["scaled_rmse"]
    assert "columns' spreads" in render(records)
