"""Reading dense matrices from files."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import io

from mfbench import InputError
from mfbench.io.matrices.options import MatrixOptions
from mfbench.io.matrices.reader import load_matrix


def read_matrix(path, **options):
    return load_matrix(Path(path), MatrixOptions(**options))


@pytest.mark.parametrize(
    ("text", "has_header", "has_index"),
    [
        ("1.5,-2,30\n4,0.25,6", False, False),
        ("\ufeff1.5,-2,30,\r\n\r\n4,0.25,6,\r\n,,,\r\n", False, False),
        ("1,5;-2;30\n4;0,25;6", False, False),
        ("  1.5   -2 3e1\n4 .25\t6\n".replace("\t", " "), False, False),
        ("a\tb\tc\n1.5\t-2\t30\n4\t0.25\t6", True, False),
        ("0,1,2\n1.5,-2,30\n4,0.25,6", True, False),
        ("Sales, by region\n\na;b;c\n1,5;-2;30\n4;0,25;6", True, False),
        ("Sales,,\na,b,c\n1.5,-2,30\n4,0.25,6", True, False),
        ("Date,a,b,c\n43843,1.5,\N{MINUS SIGN}2,30\n43844,4,0.25,6", True, True),
        ("x,1.5,-2,30\ny,4,0.25,6", False, True),
        (",0,1,2\n0,1.5,-2,30\n1,4,0.25,6", True, True),
        (",2001,2002,2003\nx,1.5,-2,30\ny,4,0.25,6", True, True),
        ('"a" "b" "c"\n"1" 1.5 -2 30\n"2" 4 0.25 6', True, True),
        ('Date,"a, b",c,d\n2020-01-01,"1,5",-2,30\n2020-01-02,4,"0,25",6', True, True),
    ],
)
def test_load_matrix_infers_dialect_header_and_index(write_file, text, has_header, has_index):
    for path in write_file(text, "m.csv"), write_file(gzip.compress(text.encode()), "m.csv.gz"):
        table = read_matrix(path)
        assert_array_equal(table.values, [[1.5, -2, 30], [4, 0.25, 6]])
        assert bool(table.column_names) == has_header
        assert bool(table.row_names) == has_index


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.text('12.,;" \t\nx-', max_size=30))
@example("x,1,2\nxx,2,1")
def test_load_matrix_parses_arbitrary_text_or_raises_unchained_input_error(write_file, text):
    try:
        table = read_matrix(write_file(text, "m.csv"))
    except InputError as error:
        cause = error.__cause__
    else:
        cause = None
        assert len(table.row_names or table.values) == len(table.values) >= 2
    assert cause is None


def test_load_matrix_reads_video_from_mat_file():
    frames = np.random.default_rng(0).integers(256, size=(24, 32, 30), dtype=np.uint8)
    io.savemat("clip.mat", {"X": frames.reshape(-1, 30, order="F"), "m": 24, "n": 32})
    table = read_matrix("clip.mat", frames=5)
    assert_array_equal(table.reshape_to_frame(table.values[:, -1]), frames[..., 4])


def test_load_matrix_requires_variable_for_mat_file_with_several_matrices():
    matrix_a, matrix_b = np.random.default_rng(0).normal(size=(2, 60, 50))
    io.savemat("two.mat", {"A": matrix_a, "B": matrix_b})
    assert_array_equal(read_matrix("two.mat", variable="B").values, matrix_b)
    with pytest.raises(InputError, match=r"Choose a `variable` .*: A, B"):
        read_matrix("two.mat")


@pytest.mark.parametrize(
    ("filename", "shape", "frame_shape"),
    [
        ("video/escalator_data.mat", (20_800, 200), (130, 160)),
        ("video/bootstrap-600-gray.zip", (19_200, 600), (120, 160)),
        ("text/ap.zip", (10_473, 2246), None),
        ("stocks/ftse100_dataset.csv.gz", (5960, 64), None),
        ("faces/YaleB_32x32.mat", (2414, 1024), None),
        ("other-ratings/ml-100k.mtx", (943, 1682), None),
    ],
)
def test_load_matrix_gives_documented_shapes_for_real_files(
    real_data_path, filename, shape, frame_shape
):
    table = read_matrix(real_data_path(filename))
    assert (table.values.shape, table.frame_shape) == (shape, frame_shape)
