"""Samples from a sparse Gaussian graphical model with a few latent variables."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from mfbench.datasets.planted import MAX_ELEMENT_COUNT, Matrix
from mfbench.io.matrices.labelled_matrix import LabelledMatrix
from mfbench.tasks.provider import ProblemProvider

_TEST_SAMPLE_COUNT = 5000


class GraphProvider(ProblemProvider):
    """Samples for the graph task, with one row per sample and one column per variable."""

    file_only_fields = (*ProblemProvider.file_only_fields, "prices")
    planted_only_fields = ("variables", "hidden")

    samples: int = Field(1000, ge=10)
    """Number of training samples. The remaining rows of a file form the test set."""
    prices: bool = False
    """Treat the file's rows as prices in time order, and use their log returns as the samples."""
    variables: int = Field(36, ge=3, le=5000)
    """Number of observed variables."""
    hidden: int = Field(2, ge=0, le=100)
    """Number of latent variables."""

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        element_count = self.samples * self.variables
        if element_count > MAX_ELEMENT_COUNT:
            raise ValueError(
                f"`samples` × `variables` must be at most {MAX_ELEMENT_COUNT:,}; "
                f"got {element_count:,}"
            )
        return self

    def find_table_error(self, table: LabelledMatrix) -> str | None:
        if self.prices and np.nanmin(table.values) <= 0:
            return f"prices must be above zero; got {np.nanmin(table.values):g}"
        samples = self._extract_samples(table)
        if len(samples) <= self.samples:
            return (
                f"{len(samples):,} complete rows leave no test set after {self.samples:,} "
                "training samples. Lower `samples`"
            )
        constant_columns = np.flatnonzero(np.ptp(samples, axis=0) == 0)
        if len(constant_columns):
            return f"column {constant_columns[0] + 1} is constant. Remove it"
        return None

    def build_problem(self, table: LabelledMatrix, rng: np.random.Generator) -> dict[str, Any]:
        samples = rng.permutation(self._extract_samples(table))
        return {"samples": samples[: self.samples], "test": samples[self.samples :]}

    def generate_problem(self, rng: np.random.Generator) -> dict[str, Any]:
        """Sample from a cycle graph with partial correlations of magnitude 0.25.

        Each latent variable is connected to 80% of the observed variables.
        """
        identity = np.eye(self.variables)
        adjacency = np.roll(identity, 1, axis=0) + np.roll(identity, -1, axis=0)
        loadings = rng.choice([-1.0, 0.0, 1.0], (self.variables, self.hidden), p=[0.4, 0.2, 0.4])
        low_rank = loadings @ loadings.T
        precision = identity + 0.25 * adjacency
        # Scale the latent term so that at least 10% of the precision remains in every direction.
        spectral_radius = np.abs(np.linalg.eigvals(np.linalg.solve(precision, low_rank))).max()
        latent_scale = 0.9 / (spectral_radius or 1)
        cholesky_factor = np.linalg.cholesky(np.linalg.inv(precision - latent_scale * low_rank))
        shape = (self.samples + _TEST_SAMPLE_COUNT, self.variables)
        samples = rng.standard_normal(shape) @ cholesky_factor.T
        train, test = np.split(samples, [self.samples])
        return {"samples": train, "test": test, "edges": adjacency > 0}

    def _extract_samples(self, table: LabelledMatrix) -> Matrix:
        """Return the samples in `table`, excluding rows with a missing value."""
        values = np.diff(np.log(table.values), axis=0) if self.prices else table.values
        return values[~np.isnan(values).any(axis=1)]
