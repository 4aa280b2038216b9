"""Categories, labels, bounds, multiple imputations and plugins in `complete`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matrix_helpers import RANK_2_MATRIX, compute_relative_error, mask_entries
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from mfbench import InputError, MatrixCompleter, MatrixWarning, complete

pytestmark = pytest.mark.filterwarnings("ignore::mfbench.MatrixWarning")

SVD_PLUGIN = '''
import numpy as np

import mfbench


class HardImpute(mfbench.Algorithm):
    """Iterated truncated SVD."""

    tasks = ("completion",)

    rank: int = 1

    def fit(self, train, context):
        matrix = np.zeros((train.n_users, train.n_items))
        for _ in range(60):
            matrix[train.users, train.items] = train.values
            left, values, right = np.linalg.svd(matrix, full_matrices=False)
            factors = left[:, : self.rank] * values[: self.rank], right[: self.rank].T
            matrix = factors[0] @ factors[1].T
        return factors
'''


def make_table(row_count=90):
    """Return a table in which `size` is predictable only from `species`, and the reverse."""
    rng = np.random.default_rng(0)
    species = rng.integers(3, size=row_count)
    truth = pd.DataFrame(
        {
            "id": 2**53 + 1 + 2 * np.arange(row_count),
            "seen": pd.date_range("2024-01-01", periods=row_count),
            "species": np.array(["ant", "bee", "None"])[species],
            "size": np.array([10, 20, 40])[species] + rng.normal(0, 1, row_count).round(1),
            "noise": rng.normal(0, 1, row_count).round(2),
            "is_large": pd.array(species == 2, "boolean"),
        }
    )
    frame = truth.copy()
    frame.loc[:7, "size"] = np.nan
    frame.loc[8:15, "species"] = None
    frame.loc[16:20, "is_large"] = pd.NA
    return truth, frame


def assert_matches_truth(filled, truth):
    assert_frame_equal(filled.drop(columns="size"), truth.drop(columns="size"))
    assert (filled["size"] - truth["size"]).abs().max() < 5


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_complete_imputes_categories_and_passes_labels_through(dtype):
    truth, frame = (table.astype({"species": dtype}) for table in make_table())
    completion = complete(frame, details=True)
    assert_matches_truth(completion.filled, truth)
    assert (completion.summary["columns"], completion.summary["missing"]) == (4, 21)


def test_complete_keeps_types_of_parquet_file():
    truth, frame = make_table()
    frame.to_parquet("in.parquet")
    complete("in.parquet", "out.parquet")
    assert_matches_truth(pd.read_parquet("out.parquet").astype({"is_large": "boolean"}), truth)


def test_complete_command_writes_observed_fields_as_they_were_read(run_cli):
    truth, frame = make_table()
    frame = frame.assign(zip=[f"0{2100 + i}" for i in range(90)], empty=np.nan)
    frame.loc[[3, 4], "seen"] = pd.NaT
    frame.to_csv("in.csv", index=False, float_format="%.3f")
    result = run_cli("complete", "in.csv", "--output", "out.csv")
    fields, filled = (
        pd.read_csv(name, dtype=str, keep_default_na=False) for name in ("in.csv", "out.csv")
    )
    assert_frame_equal(filled.mask(fields == "", ""), fields)
    assert_array_equal(filled.species, truth.species)
    assert "92 entries remain missing" in result.stderr
    assert "2 in 'seen', 90 in 'empty'" in result.stderr


def test_complete_refuses_array_that_float64_would_round():
    with pytest.raises(InputError, match="integers above 2"):
        complete(np.array([[2**53 + 1, -1], [1, 2]]), missing=-1)


def test_complete_requires_decision_on_sentinel_in_array():
    matrix = np.nan_to_num(mask_entries(RANK_2_MATRIX, 0.1), nan=-999)
    with pytest.raises(InputError, match="-999 looks like a missing-value marker"):
        complete(matrix)


def test_complete_reads_text_markers_in_data_frame():
    frame = pd.DataFrame(mask_entries(RANK_2_MATRIX, 0.1)).astype(object).fillna("?")
    assert compute_relative_error(complete(frame), RANK_2_MATRIX) < 1e-3


def test_complete_command_applies_bounds_to_imputed_values_of_named_column(run_cli):
    _, frame = make_table()
    frame.to_csv("in.csv", index=False)
    run_cli("complete", "in.csv", "--output", "out.csv", "--bounds", "size=15:25")
    sizes = pd.read_csv("out.csv")["size"]
    assert sizes[:8].between(15, 25).all()
    assert_array_equal(sizes[8:], frame["size"][8:])
    for bounds, message in ("sise=0:1", "Did you mean 'size'"), ("2:1", "lower and a higher"):
        result = run_cli("complete", "in.csv", "--output", "bad.csv", "--bounds", bounds)
        assert message in result.stderr


def test_complete_draws_distinct_valid_imputations():
    _, frame = make_table()
    frame.loc[89, ["species", "size", "noise", "is_large"]] = None
    tables = complete(frame, "out.csv", imputations=3)
    assert sorted(path.name for path in Path().glob("out*")) == [f"out-{i}.csv" for i in (1, 2, 3)]
    assert len({table["size"][0] for table in tables}) == 3
    for number, table in enumerate(tables, 1):
        assert table.notna().all().all()
        assert_frame_equal(table.mask(frame.isna()), frame)
        assert set(table.species) == {"ant", "bee", "None"}
        written = pd.read_csv(f"out-{number}.csv")
        assert_allclose(written["size"], table["size"])


def test_complete_command_fits_plugin_that_returns_factors(run_cli, write_file):
    np.save("m.npy", mask_entries(RANK_2_MATRIX, 0.1))
    plugin_options = "--plugin", write_file(SVD_PLUGIN, "hard_impute.py"), "--solver", "hard-impute"
    run_cli("complete", "m.npy", "--output", "o.npy", "--rank", 2, *plugin_options)
    assert compute_relative_error(np.load("o.npy"), RANK_2_MATRIX) < 1e-2


def test_complete_passes_rank_to_convex_solver_as_max_rank():
    completion = complete(mask_entries(RANK_2_MATRIX, 0.1), solver="apg", rank=1, details=True)
    assert completion.summary["rank"] == 1


def test_matrix_completer_imputes_categories_of_new_rows():
    truth, frame = make_table()
    completer = MatrixCompleter(random_state=np.random.RandomState(0)).fit(frame[21:])
    assert_matches_truth(completer.transform(frame[:21]), truth[:21])
    unseen_row = completer.transform(frame[:1].assign(species="wasp"))
    assert unseen_row.species[0] == "wasp"
    assert unseen_row.notna().all().all()
    with pytest.raises(InputError, match="'seen' holds ids, dates or free text"):
        completer.transform(frame.assign(seen=pd.NaT))


def test_matrix_completer_imputes_empty_column_with_zero():
    frame = pd.DataFrame(mask_entries(RANK_2_MATRIX, 0.1)).add_prefix("c").assign(empty=np.nan)
    with pytest.warns(MatrixWarning, match="imputed with 0.*120 in 'empty'"):
        filled = MatrixCompleter().fit_transform(frame)
    assert compute_relative_error(filled, np.c_[RANK_2_MATRIX, np.zeros(120)]) < 1e-3
