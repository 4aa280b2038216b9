"""Word counts that combine shared topics (low rank) with per-document keywords (sparse)."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.datasets.planted import MAX_ELEMENT_COUNT, Matrix
from mfbench.io.matrices.labelled_matrix import LabelledMatrix
from mfbench.tasks.provider import ProblemProvider
from mfbench.utils.sampling import sample_multinomial

_KEYWORD_FRACTION = 0.1


def stabilise_variance(counts: Matrix) -> Matrix:
    """Return the square root of `counts`, whose noise is similar for frequent and rare words."""
    return np.sqrt(counts)


class DocumentsProvider(ProblemProvider):
    """A word-by-document count matrix."""

    planted_only_fields = ("words", "documents", "topics", "length", "keywords")
    is_file_problem_random = False

    words: int = Field(1000, ge=2)
    """Vocabulary size."""
    documents: int = Field(500, ge=2)
    """Number of documents."""
    topics: int = Field(10, ge=1, le=1000)
    """Number of topics."""
    length: int = Field(2000, ge=1, le=10**9)
    """Number of words per document."""
    keywords: int = Field(5, ge=1)
    """Number of keywords per document. Together they make up 10% of its words."""

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        element_count = self.words * self.documents
        if element_count > MAX_ELEMENT_COUNT:
            raise ValueError(
                f"`words` × `documents` must be at most {MAX_ELEMENT_COUNT:,}; "
                f"got {element_count:,}"
            )
        if self.keywords > self.words:
            raise ValueError(
                f"`keywords` must be at most `words` ({self.words}); got {self.keywords}"
            )
        return self

    def find_table_error(self, table: LabelledMatrix) -> str | None:
        return None if table.values.min() >= 0 else "counts cannot be negative or missing"

    def build_problem(self, table: LabelledMatrix, rng: np.random.Generator) -> dict[str, Any]:
        return {"train": ObservedMatrix.from_dense(stabilise_variance(table.values))}

    def generate_problem(self, rng: np.random.Generator) -> dict[str, Any]:
        topics = rng.dirichlet(np.full(self.words, 0.05), self.topics)
        probabilities = rng.dirichlet(np.full(self.topics, 0.3), self.documents) @ topics
        is_keyword = rng.random(probabilities.shape).argsort(axis=1) < self.keywords
        keyword_probability = _KEYWORD_FRACTION / self.keywords
        probabilities = (1 - _KEYWORD_FRACTION) * probabilities + keyword_probability * is_keyword
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        counts = np.array([sample_multinomial(rng, self.length, row) for row in probabilities]).T
        train = ObservedMatrix.from_dense(stabilise_variance(counts.astype(np.float64)))
        return {"train": train, "outliers": is_keyword.T.ravel(), "keyword_count": self.keywords}
