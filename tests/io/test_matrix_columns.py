"""Column types, missing-value markers and sentinels in a matrix file."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from mfbench import InputError
from mfbench.io.matrices.options import MatrixOptions
from mfbench.io.matrices.reader import load_matrix

ROW_COUNT = 60
RNG = np.random.default_rng(0)
VALUES = RNG.normal(50, 9, (ROW_COUNT, 3)).round(1)
FRAME = pd.DataFrame(VALUES, columns=list("abc"))
LIKERT_ANSWERS = RNG.integers(1, 6, ROW_COUNT)
IS_MARKED = RNG.random(VALUES.shape) < 0.1
IS_MARKED[0, 0] = True


@pytest.fixture
def read_frame(write_file):
    def read_as_csv(frame, has_header=True, **options):
        path = write_file(frame.to_csv(index=False, header=has_header), "m.csv")
        return load_matrix(path, MatrixOptions(**options))

    return read_as_csv


@pytest.mark.parametrize(
    ("name", "column", "expected_type"),
    [
        ("waste_my_time", LIKERT_ANSWERS, "number"),
        ("price_index", VALUES[::-1, 0], "number"),
        ("index", VALUES[::-1, 0], "number"),
        ("reaction_time", RNG.permutation(ROW_COUNT) + 300, "number"),
        ("model_year", LIKERT_ANSWERS + 1990, "number"),
        ("patient_id", RNG.permutation(ROW_COUNT) + 300, "label"),
        ("time", np.arange(ROW_COUNT) / 4, "label"),
        ("date", 20240100 + LIKERT_ANSWERS, "label"),
        ("account", 2**53 + 1 + 2 * np.arange(ROW_COUNT), "label"),
        ("visit", [f"2024-01-0{day}" for day in LIKERT_ANSWERS], "label"),
        ("ticket", [f"A{i}" if i % 4 == 0 else str(i) for i in range(ROW_COUNT)], "label"),
        ("zip", [f"0210{digit}" for digit in LIKERT_ANSWERS], "category"),
        ("children", ["0", "1", "2", "3+"] * 15, "category"),
        ("quality", ["good", "average", "poor"] * 20, "category"),
        ("late_text", [""] * 55 + ["x", "y", "x", "y", "x"], "category"),
    ],
)
@pytest.mark.parametrize("index", [0, 2])
def test_load_matrix_classifies_column_by_its_values(
    read_frame, name, column, expected_type, index
):
    frame = FRAME.copy()
    frame.insert(index, name, column)
    table = read_frame(frame)
    types = {
        label.name: "category" if label.is_category else "label" for label in table.label_columns
    }
    assert types == ({} if expected_type == "number" else {name: expected_type})
    assert_array_equal(table.values, frame.drop(columns=list(types)))


@pytest.mark.parametrize("marker", ["?", "..", ".", "-", "n.a."])
@pytest.mark.parametrize("has_header", [True, False])
def test_load_matrix_reads_text_marker_as_missing(read_frame, marker, has_header):
    table = read_frame(FRAME.astype(str).mask(IS_MARKED, marker), has_header)
    assert_array_equal(table.values, np.where(IS_MARKED, np.nan, VALUES))


@pytest.mark.parametrize("separators", [",.", ".,", " ,", "\N{NO-BREAK SPACE}."])
def test_load_matrix_reads_unambiguous_thousands_separators(read_frame, separators):
    expected = (20 * VALUES).round(1) + 0.5
    translation = str.maketrans(",.", separators)
    frame = pd.DataFrame(expected, columns=list("abc"))
    frame = frame.map(lambda value: f"{value:,.1f}".translate(translation))
    assert_array_equal(read_frame(frame).values, expected)


def test_load_matrix_accepts_declared_text_marker(read_frame):
    frame = FRAME.astype(str).mask(IS_MARKED, "refused")
    with pytest.raises(InputError, match="line 2: 'refused' is not a number"):
        read_frame(frame)
    assert_array_equal(np.isnan(read_frame(frame, missing="refused").values), IS_MARKED)


@pytest.mark.parametrize("sentinel", [-200, -999, -99.9, 9999])
def test_load_matrix_requires_decision_on_sentinel(read_frame, sentinel):
    frame = FRAME.mask(IS_MARKED, sentinel)
    with pytest.raises(InputError, match=f"{sentinel} looks like .* {IS_MARKED.sum()} entries"):
        read_frame(frame)
    assert_array_equal(np.isnan(read_frame(frame, missing=str(sentinel)).values), IS_MARKED)
    assert_array_equal(read_frame(frame, missing="none").values, frame)


@pytest.mark.parametrize("frame", [FRAME.clip(upper=55) + 44, FRAME.clip(lower=45) - 245])
def test_load_matrix_accepts_censored_values_that_adjoin_the_rest(read_frame, frame):
    assert frame.isin([99, -200]).sum().sum() > 20
    assert_array_equal(read_frame(frame).values, frame)


def test_load_matrix_keeps_precision_of_long_format_table(read_frame):
    frame = pd.DataFrame(
        {"user": list("aabb"), "item": list("xyxy"), "value": VALUES[:4, 0] + 1e-9}
    )
    assert_array_equal(read_frame(frame).values.ravel(), frame.value)
