"""Write the components of a decomposition in the file format of its input."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import io, sparse

from mfbench.estimators.decomposition.solver import Parts
from mfbench.io.matrices.labelled_matrix import LabelledMatrix, TableValues
from mfbench.io.matrices.writers import write_csv, write_table
from mfbench.kernels.low_rank import Matrix
from mfbench.utils.spreadsheets import escape_formula

_WORDS_PER_TOPIC = 12
_KEYWORDS_PER_DOCUMENT = 5


def write_decomposition(table: LabelledMatrix, decomposition: Parts, directory: Path) -> None:
    """Write the components to `directory` in the format of `table`."""
    components = {
        "low-rank": decomposition.low_rank,
        "sparse": decomposition.sparse,
        "noise": decomposition.noise,
    }
    _write_anomaly_scores(table, decomposition.anomaly_scores, directory / "anomaly-scores.csv")
    match table.file_format:
        case "csv":
            for name, component in components.items():
                write_table(directory / f"{name}.csv", table, TableValues(component))
        case "npy":
            for name, component in components.items():
                np.save(directory / f"{name}.npy", component)
        case "mtx":
            components["sparse"] = sparse.coo_array(np.nan_to_num(decomposition.sparse))
            for name, component in components.items():
                io.mmwrite(directory / f"{name}.mtx", component, symmetry="general")
        case "mat":
            variables = {name.replace("-", "_"): value for name, value in components.items()}
            if table.frame_shape:
                variables["m"], variables["n"] = table.frame_shape
            io.savemat(directory / "parts.mat", variables)
        case "counts":
            _write_topics(table, decomposition, directory)
        case "video" | "frames":
            _write_frame_sequences(table, decomposition, directory)


def _write_anomaly_scores(table: LabelledMatrix, scores: Matrix, path: Path) -> None:
    """Write each score with its number, counted from 1, and with the row's label if it has one."""
    unit = "frame" if table.frame_shape else "document" if table.file_format == "counts" else "row"
    columns: dict[str, Iterable[Any]] = {unit: range(1, len(scores) + 1)}
    if unit == "row" and table.row_names:
        columns["label"] = map(escape_formula, table.row_names)
    columns["score"] = ("" if np.isnan(score) else f"{score:.6g}" for score in scores)
    write_csv(path, [columns, *zip(*columns.values(), strict=True)])


def make_grayscale_frames(
    table: LabelledMatrix, decomposition: Parts, frame_index: int
) -> list[NDArray[np.uint8]]:
    """Return 8-bit images of a frame's original, background and foreground magnitude."""
    min_intensity, max_intensity = table.intensity_range
    scale = 255 / (max_intensity - min_intensity)
    images = []
    for intensities in (
        decomposition.matrix[:, frame_index] - min_intensity,
        decomposition.low_rank[:, frame_index] - min_intensity,
        np.abs(decomposition.sparse[:, frame_index]),
    ):
        pixels = (np.nan_to_num(intensities) * scale).round().clip(0, 255).astype(np.uint8)
        images.append(table.reshape_to_frame(pixels))
    return images


def _write_topics(table: LabelledMatrix, decomposition: Parts, directory: Path) -> None:
    """Write `topics.csv` and `keywords.csv`.

    A singular vector contrasts two groups of words, so each component has one row per sign.
    """
    words = [escape_formula(word) for word in table.row_names or []]

    def format_top_words(weights: Matrix, max_count: int) -> str:
        top_indices = np.argsort(-weights, kind="stable")[:max_count]
        return " ".join(words[index] for index in top_indices if weights[index] > 0)

    svd = decomposition.svd
    topic_rows: list[list[Any]] = [["component", "singular value", "end", "words"]]
    for index, (vector, singular_value) in enumerate(zip(svd.left.T, svd.values, strict=True)):
        oriented_vector = vector * np.sign(vector[np.abs(vector).argmax()])
        for end_label, sign in ("first", 1), ("second", -1):
            top_words = format_top_words(sign * oriented_vector, _WORDS_PER_TOPIC)
            topic_rows.append([index + 1, f"{singular_value:.4g}", end_label, top_words])
    write_csv(directory / "topics.csv", topic_rows)
    keyword_rows: list[list[Any]] = [["document", "keywords"]]
    for index, word_weights in enumerate(decomposition.sparse.T):
        keyword_rows.append([index + 1, format_top_words(word_weights, _KEYWORDS_PER_DOCUMENT)])
    write_csv(directory / "keywords.csv", keyword_rows)


def _write_frame_sequences(table: LabelledMatrix, decomposition: Parts, directory: Path) -> None:
    """Write each view as an MP4 file for video input, and otherwise as a directory of PNG files."""
    frame_count = decomposition.matrix.shape[1]
    digit_count = len(str(frame_count))
    images_by_frame = [make_grayscale_frames(table, decomposition, i) for i in range(frame_count)]
    views = {"background": slice(1, 2), "foreground": slice(2, 3), "side-by-side": slice(3)}
    for name, image_slice in views.items():
        frames = (np.hstack(images[image_slice]) for images in images_by_frame)
        if table.file_format == "video":
            write_video(directory / f"{name}.mp4", frames, table.format_metadata["rate"])
            continue
        (directory / name).mkdir()
        for frame_number, frame in enumerate(frames, 1):
            Image.fromarray(frame).save(directory / name / f"{frame_number:0{digit_count}}.png")


def write_video(path: Path, frames: Iterable[NDArray[np.uint8]], frame_rate: Any) -> None:
    """Encode grayscale frames as an H.264 MP4 file."""
    import av  # an optional dependency

    with path.open("wb") as file, av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", frame_rate, {"crf": "16"})
        for index, frame in enumerate(frames):
            # Video players require an even height and width.
            padded_frame = np.pad(frame, [(0, size % 2) for size in frame.shape], "edge")
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = padded_frame.shape
            container.mux(stream.encode(av.VideoFrame.from_ndarray(padded_frame, "gray")))
        container.mux(stream.encode())
