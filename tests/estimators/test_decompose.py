"""`decompose` end to end, for each input format and its output files."""

import csv
import json
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import draw_planted_instance
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import io, sparse

from mfbench import InputError, decompose
from mfbench.estimators.decomposition import pipeline
from mfbench.estimators.decomposition.writers import write_video
from mfbench.io.matrices.options import MatrixOptions
from mfbench.io.matrices.reader import load_matrix
from mfbench.tasks.decomposition.documents import DocumentsProvider
from mfbench.tasks.decomposition.video import VideoProvider

INSTANCE = draw_planted_instance(rows=60, columns=50, rank=2, rate=1.0, outliers=0.04)
MATRIX = INSTANCE.observed.values.reshape(60, 50)
GROUND_TRUTH = INSTANCE.left @ INSTANCE.right.T
VIDEO = VideoProvider(height=24, width=32, frames=30).generate_problem(np.random.default_rng(0))
FRAMES = VIDEO["train"].values.reshape(24, 32, 30).round().clip(0, 255).astype(np.uint8)
TRUE_BACKGROUND = VIDEO["truth"].left @ VIDEO["truth"].right.T


def read_matrix(path, **options):
    return load_matrix(Path(path), MatrixOptions(**options))


@pytest.mark.parametrize(
    ("filename", "save_matrix"),
    [
        ("m.npy", np.save),
        ("m.csv", lambda path, matrix: np.savetxt(path, matrix, delimiter=",")),
        ("m.mtx", io.mmwrite),
        ("m.mtx", lambda path, matrix: io.mmwrite(path, sparse.coo_array(matrix))),
        ("m.mat", lambda path, matrix: io.savemat(path, {"A": matrix, "note": "text"})),
    ],
)
def test_decompose_command_writes_components_in_input_format(run_cli, filename, save_matrix):
    save_matrix(filename, MATRIX)
    result = run_cli("decompose", filename, "--output", "out")
    assert result.exit_code == 0
    assert json.loads(result.stdout)["rank"] == 2
    suffix = Path(filename).suffix
    components = []
    for name in "low-rank", "sparse", "noise":
        if suffix == ".mat":
            table = read_matrix("out/parts.mat", variable=name.replace("-", "_"))
        else:
            table = read_matrix(f"out/{name}{suffix}")
        components.append(table.values)
    assert_allclose(components[0], GROUND_TRUTH, atol=1e-4)
    assert_allclose(sum(components), MATRIX, atol=1e-12)
    assert Image.open("out/picture.png").width > 500


@pytest.mark.parametrize(
    ("content", "filename", "message"),
    [
        ("1,2,3\n4,5\n6,7,8", "m.csv", "line 2: the row has 2 fields; expected 3"),
        ("1,2,3\n4,five,6\n7,8,9", "m.csv", "line 2: 'five' is not a number"),
        ("1,x,3,4\n4,5,6,7\n7,8,9,1", "m.csv", "line 1: 'x' is not a number"),
        ("1,234;2\n3;4,567", "m.csv", "may be a decimal or a thousands separator"),
        ("1,2\n3,inf", "m.csv", "row 2, column 2: inf is too large"),
        ("x,1,2\ny,3,4\nTotal,4,6", "m.csv", "line 3: the row 'Total' aggregates the other rows"),
        ("1,2,3", "m.csv", "needs two rows"),
        ("1,2\n3,4".encode("utf-16"), "m.csv", "not UTF-8"),
        (b"\x93NUMPY\x01", "m.npy", "not valid NumPy"),
        (b"MATLAB", "m.mat", "not valid MATLAB"),
        (b"not a video", "m.mp4", "cannot be read"),
        (b"PK\3\4", "m.zip", "corrupt"),
        ("%%MatrixMarket matrix coordinate real general\n9999999 9999999 1\n1 1 1", "m.mtx", "GiB"),
    ],
)
def test_decompose_command_rejects_invalid_file_without_output(
    run_cli, write_file, content, filename, message
):
    result = run_cli("decompose", write_file(content, filename), "--output", "out")
    assert result.exit_code == 2
    assert message in result.stderr
    assert not Path("out").exists()


def test_csv_output_preserves_labels_missing_entries_and_dialect(write_file):
    fields = [[str(value).replace(".", ",") for value in row] for row in MATRIX]
    fields[3][4] = ""
    fields[5][6] = "99"
    header = ["id", "=1+1", *(f"c{i}" for i in range(49))]
    input_rows = [header, *([f"@r{i}", *row] for i, row in enumerate(fields))]
    input_path = write_file("\n".join(map(";".join, input_rows)), "m.csv")
    decomposition = decompose(input_path, "out", missing=99)
    assert decomposition.summary["missing"] == 2
    assert np.abs(decomposition.low_rank - GROUND_TRUTH).max() < 1e-3
    with Path("out/sparse.csv").open() as file:
        output_rows = list(csv.reader(file, delimiter=";"))
    assert output_rows[0][:3] == ["id", "'=1+1", "c0"]
    assert output_rows[4][:2] == ["'@r3", "0,0"]
    assert output_rows[4][5] == ""


def test_image_frames_are_read_in_natural_order_from_directory_or_zip():
    Path("clip").mkdir()
    with zipfile.ZipFile("clip.zip", "w") as archive:
        for index in reversed(range(30)):
            Image.fromarray(FRAMES[..., index]).convert("RGB").save(f"clip/f{index}.PNG")
            archive.write(f"clip/f{index}.PNG")
    assert_array_equal(read_matrix("clip.zip", frames=12).values, FRAMES.reshape(-1, 30)[:, :12])
    decompose("clip", "out")
    combined_image = np.asarray(Image.open("out/side-by-side/07.png"), float)
    original, background, foreground = np.hsplit(combined_image, 3)
    assert_array_equal(original, FRAMES[..., 6])
    assert np.abs(background.ravel() - TRUE_BACKGROUND[:, 6]).mean() < 2
    true_foreground_mask = VIDEO["outliers"].reshape(-1, 30)[:, 6]
    assert np.mean((foreground.ravel() > 10) == true_foreground_mask) > 0.99
    Image.new("L", (5, 4)).save("clip/f99.png")
    with pytest.raises(InputError, match=r"f99\.png has 5 × 4 pixels, not 32 × 24"):
        read_matrix("clip")


def test_decompose_writes_videos_for_video_input():
    write_video(Path("clip.mp4"), np.moveaxis(FRAMES, 2, 0), 10)
    decomposition = decompose("clip.mp4", "out", rank=2)
    background_video = read_matrix("out/background.mp4")
    combined_video = read_matrix("out/side-by-side.mp4")
    assert combined_video.frame_shape == (24, 96)
    assert combined_video.values.shape[1] == 30
    assert combined_video.format_metadata == {"rate": 10}
    assert np.abs(decomposition.low_rank - TRUE_BACKGROUND).mean() < 4
    assert np.abs(background_video.values - decomposition.low_rank).mean() < 2.5


def test_decompose_extracts_topics_and_keywords_from_word_counts(write_file):
    provider = DocumentsProvider(words=300, documents=150, topics=3, length=400)
    instance = provider.generate_problem(np.random.default_rng(0))
    word_counts = np.square(instance["train"].values).round().astype(int).reshape(300, 150)
    lines = []
    for document_counts in word_counts.T:
        entries = [f"{word}:{document_counts[word]}" for word in np.flatnonzero(document_counts)]
        lines.append(" ".join([str(len(entries)), *entries]))
    write_file("\n".join(lines), "corpus/corpus.dat")
    write_file("\n".join(f"w{i}" for i in range(300)), "corpus/vocab.txt")
    assert decompose("corpus", "out").summary["rank"] == 3
    keyword_rows = csv.DictReader(Path("out/keywords.csv").read_text().splitlines())
    true_keyword_mask = instance["outliers"].reshape(300, 150)
    is_true_keyword = [
        true_keyword_mask[int(keyword[1:]), document_index]
        for document_index, row in enumerate(keyword_rows)
        for keyword in row["keywords"].split()
    ]
    assert len(is_true_keyword) > 600
    assert np.mean(is_true_keyword) > 0.8
    write_file("2 0:1 300:2", "corpus/corpus.dat")
    with pytest.raises(InputError, match="word 300 is not in vocab"):
        read_matrix("corpus")


@pytest.mark.parametrize("params", [{}, {"rank": 1}, {"noise": 0.1}], ids=str)
@pytest.mark.parametrize(
    "matrix", [np.zeros((3, 4)), np.ones((2, 2)), np.eye(5), 1e60 * np.ones((9, 7))]
)
def test_decompose_handles_degenerate_matrix(matrix, params):
    np.save("m.npy", matrix)
    decomposition = decompose("m.npy", "out", **params)
    expects_exact_fit = np.ptp(matrix) == 0 and "noise" not in params
    relative_tolerance = 1e-9 if expects_exact_fit else 1
    assert np.abs(decomposition.noise).max() <= relative_tolerance * matrix.max()
    assert decomposition.summary["warnings"] == []


def test_decompose_rejects_matrix_that_exceeds_available_memory(monkeypatch):
    np.save("m.npy", MATRIX)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**5))
    with pytest.raises(InputError, match="60 × 50 entries would need about"):
        decompose("m.npy")


def test_decompose_does_not_overwrite_nonempty_directory(write_file):
    np.save("m.npy", MATRIX)
    existing_path = write_file("user data", "nonempty/low-rank.npy")
    with pytest.raises(InputError, match="not an empty directory"):
        decompose("m.npy", "nonempty")
    assert existing_path.read_text() == "user data"


def test_decompose_leaves_no_partial_output_on_failure(monkeypatch):
    np.save("m.npy", MATRIX)
    monkeypatch.setattr(pipeline, "save_decomposition_plot", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        decompose("m.npy", "out")
    assert list(Path("out").iterdir()) == []


def test_decompose_refuses_directory_that_another_command_is_writing(monkeypatch):
    decompose_table = pipeline.decompose_table

    def start_second_command(*arguments):
        with pytest.raises(InputError, match="in use by another command"):
            decompose(-MATRIX, "out")
        return decompose_table(*arguments)

    monkeypatch.setattr(pipeline, "decompose_table", start_second_command)
    decompose(MATRIX, "out")
    assert_allclose(np.load("out/low-rank.npy"), GROUND_TRUTH, atol=1e-4)
