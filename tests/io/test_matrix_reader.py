"""Reading of matrices: header and row name inference, and invalid files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mfbench
from mfbench import InputError
from mfbench.io.matrices.options import MatrixOptions
from mfbench.io.matrices.reader import load_matrix

VALUES = np.random.default_rng(0).normal(40, 9, (6, 5)).round(2)


@pytest.mark.parametrize(
    ("index_name", "columns", "rows"),
    [
        ("country", range(2015, 2020), list("ABCDEF")),
        ("userId", list("abcde"), [3, 9, 4, 20, 7, 1]),
        ("year", list("abcde"), range(1990, 1996)),
        (None, range(5), range(6)),
    ],
)
@pytest.mark.parametrize("writer_name", ["to_csv", "to_excel"])
def test_load_matrix_reads_years_ids_and_indices_as_labels(index_name, columns, rows, writer_name):
    path = Path("m.csv" if writer_name == "to_csv" else "m.xlsx")
    frame = pd.DataFrame(VALUES, pd.Index(rows, name=index_name), columns)
    getattr(frame, writer_name)(path)
    matrix = load_matrix(path, MatrixOptions())
    assert_array_equal(matrix.values, VALUES)
    assert matrix.row_names == list(map(str, rows))
    assert matrix.column_names == list(map(str, columns))


@pytest.mark.parametrize(
    ("columns", "rows", "option_name"),
    [
        (list("abcdefg"), range(101, 110), "row_names"),
        (list("abcdefg"), np.arange(9) / 2, "row_names"),
        (list("abcdefg"), [*range(202309, 202313), *range(202401, 202406)], "row_names"),
        (np.linspace(4000.5, 400.5, 7), None, "header"),
    ],
    ids=["samples", "clock", "months", "wavenumbers"],
)
def test_load_matrix_requires_option_for_ambiguous_numeric_labels(columns, rows, option_name):
    path = Path("m.csv")
    values = np.random.default_rng(0).normal(40, 9, (9, 7)).round(2)
    pd.DataFrame(values, rows, columns).to_csv(path, index=rows is not None, index_label="t")
    with pytest.raises(InputError, match=f"`{option_name}: yes`"):
        load_matrix(path, MatrixOptions())
    assert_array_equal(load_matrix(path, MatrixOptions(**{option_name: True})).values, values)


def test_load_matrix_reads_year_column_of_panel_data_as_labels():
    index = pd.MultiIndex.from_product([["Chad", "Peru"], range(2001, 2004)], names=["land", "yr"])
    pd.DataFrame(VALUES, index, list("abcde")).to_csv("m.csv")
    assert_array_equal(load_matrix(Path("m.csv"), MatrixOptions()).values, VALUES)


@pytest.mark.filterwarnings("ignore::mfbench.MatrixWarning")
def test_decompose_preserves_and_reports_empty_row_and_column():
    values = VALUES.copy()
    values[2] = np.nan
    values[:, 1] = np.nan
    pd.DataFrame(values).to_csv("m.csv", header=False, index=False)
    decomposition = mfbench.decompose("m.csv")
    assert_array_equal(np.isnan(decomposition.low_rank), np.isnan(values))
    warning_text = str(decomposition.summary["warnings"]).lower()
    assert "row 3" in warning_text
    assert "column 2" in warning_text


def test_decompose_rejects_wrong_matrix_market_entry_count(write_file):
    content = "%%MatrixMarket matrix coordinate real general\n3 3 99999999999\n1 1 2\n"
    with pytest.raises(InputError, match="Correct the entry count"):
        mfbench.decompose(write_file(content, "m.mtx"))
