"""Reader of word counts in LDA-C format: a vocabulary, and `N word:count ...` per document."""

import io
from pathlib import Path

import numpy as np

from mfbench.io.archives import ArchiveMember, iter_members
from mfbench.io.matrices.labelled_matrix import LabelledMatrix, check_matrix_memory
from mfbench.utils.errors import InputError

VOCABULARY_FILENAME = "vocab.txt"


def read_word_counts(path: Path) -> LabelledMatrix:
    """Read a words-by-documents matrix from a directory or archive: one .dat file and vocab.txt."""
    vocabulary: list[str] = []
    documents: list[np.ndarray] = []
    location = str(path)
    for member in iter_members(path):
        if member.name == VOCABULARY_FILENAME:
            vocabulary = [line.strip() for line in _open_text_stream(member)]
        elif member.name.endswith(".dat"):
            if documents:
                raise InputError(f"{path} has more than one .dat file. Keep one.")
            location = member.location
            documents = [
                _parse_document(location, line_number, line)
                for line_number, line in enumerate(_open_text_stream(member), 1)
                if line.strip()
            ]
    check_matrix_memory(path, len(vocabulary), len(documents))
    matrix = np.zeros((len(vocabulary), len(documents)))
    for document_index, (word_indices, counts) in enumerate(documents):
        max_index = word_indices.max(initial=0)
        if max_index >= len(vocabulary):
            raise InputError(
                f"{location}, document {document_index + 1}: word {max_index} is not in "
                f"{VOCABULARY_FILENAME}, which has {len(vocabulary):,} words. "
                "Word indices start at 0."
            )
        np.add.at(matrix[:, document_index], word_indices, counts)
    return LabelledMatrix(matrix, "counts", row_names=vocabulary)


def _open_text_stream(member: ArchiveMember) -> io.TextIOWrapper:
    return io.TextIOWrapper(member.stream, "utf-8-sig")


def _parse_document(location: str, line_number: int, line: str) -> np.ndarray:
    """Return the word indices and their counts, as an array of shape (2, N)."""
    try:
        declared_count, *tokens = line.split()
        pairs = np.array([token.split(":") for token in tokens], np.int64)
        pairs = pairs.reshape(int(declared_count), 2)
        if (pairs >= 0).all():
            return pairs.T
    except (ValueError, OverflowError):
        pass
    raise InputError(
        f"{location}, line {line_number}: expected N followed by N word:count pairs. "
        "Correct the line."
    )
