"""The steps that `complete` and `decompose` share: read, fit, warn and write."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from mfbench.algorithms.base import Algorithm
from mfbench.data.observed_matrix import ObservedMatrix
from mfbench.estimators.connectivity import ConnectedComponents, emit_warnings
from mfbench.io.matrices.labelled_matrix import LabelledMatrix
from mfbench.io.matrices.reader import describe_matrix
from mfbench.kernels.threads import ThreadPool
from mfbench.tasks.completion.task import CompletionTask
from mfbench.training.fit_spec import FitSpec
from mfbench.training.pipeline import fit_standalone
from mfbench.training.trainer import TrainingResult
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError

ResultT = TypeVar("ResultT")


class MatrixInput(NamedTuple):
    """A user's matrix, after it was read."""

    source: Any
    """The path or the Python object that was passed."""
    table: LabelledMatrix | None
    """None for a sparse matrix that is not densified."""
    observed: ObservedMatrix
    """The entries to fit."""


class MatrixFit(NamedTuple):
    """A model of the rows and columns of `observed` that have an entry."""

    observed: ObservedMatrix
    components: ConnectedComponents
    task: CompletionTask
    training: TrainingResult
    thread_pool: ThreadPool


@dataclass(frozen=True)
class MatrixSummary:
    """The size of a matrix, and the findings and warnings of a fit to it."""

    row_count: int
    column_count: int
    missing_count: int
    findings: Mapping[str, Any]
    """The findings of the algorithm, whose names it chooses."""
    seconds: float
    warnings: list[str]

    @classmethod
    def from_fit(cls, fit: MatrixFit, warnings: list[str], **fields: Any) -> Self:
        """Summarise `fit`. The algorithm's warnings precede `warnings`."""
        row_count, column_count = fit.observed.shape
        missing_count = row_count * column_count - len(fit.observed)
        training = fit.training
        algorithm_warnings = [message[0].upper() + message[1:] for message in training.warnings]
        return cls(
            row_count,
            column_count,
            missing_count,
            training.findings,
            training.seconds,
            algorithm_warnings + warnings,
            **fields,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the documented `summary`."""
        return {
            "rows": self.row_count,
            "columns": self.column_count,
            "missing": self.missing_count,
            **self.findings,
            "seconds": round(self.seconds, 3),
            "warnings": self.warnings,
        }


class MatrixOperation(ABC, Generic[ResultT]):
    """The steps in which `complete` and `decompose` differ."""

    @abstractmethod
    def read_input(self, source: Any) -> MatrixInput:
        """Read and validate a path or a Python object."""

    def reserve_outputs(self) -> AbstractContextManager[object]:
        """Return a context that excludes other writers of the outputs during the fit."""
        return nullcontext()

    @abstractmethod
    def fit_input(self, matrix: MatrixInput) -> tuple[ResultT, MatrixSummary]:
        """Return the result for the caller, and its summary."""

    @abstractmethod
    def write_outputs(self, matrix: MatrixInput, result: ResultT) -> None:
        """Write the requested files, if any."""

    def convert_result(self, matrix: MatrixInput, result: ResultT) -> ResultT:
        """Return `result` with the container types that the caller expects for this input."""
        return result


def run_matrix_pipeline(operation: MatrixOperation[ResultT], source: Any) -> ResultT:
    """Read `source`, fit it, issue the warnings and write the outputs."""
    matrix = operation.read_input(source)
    if matrix.table and isinstance(source, Path):
        log_info(f"{source}: {describe_matrix(matrix.table)}")
    with operation.reserve_outputs():
        result, summary = operation.fit_input(matrix)
        emit_warnings(summary.warnings)
        operation.write_outputs(matrix, result)
    return operation.convert_result(matrix, result)


@contextmanager
def fit_nonempty_axes(
    observed: ObservedMatrix,
    components: ConnectedComponents,
    algorithm: Algorithm,
    task_class: type[CompletionTask],
    threads: int | None,
    seed: int | None = None,
) -> Iterator[MatrixFit]:
    """Fit `algorithm` to the nonempty rows and columns, and yield it with its open thread pool."""
    train = observed if observed.is_full else observed.reindex_axes(*components.nonempty_masks)
    task = task_class(train)
    with fit_standalone(FitSpec(algorithm), task, threads, seed, log_warnings=False) as (
        training,
        thread_pool,
    ):
        yield MatrixFit(observed, components, task, training, thread_pool)


def check_solver_supports_task(solver: Algorithm, task_class: type[CompletionTask]) -> None:
    """Raise `InputError` unless the user's `solver` can be fitted to `task_class`."""
    task_name = task_class.get_name()
    if not solver.supports_task(task_class.get_traits()):
        raise InputError(
            f"`{solver.get_name()}` does not support matrix {task_name}. "
            "Choose another `solver` from `mfbench list algorithms`."
        )


def draw_seed(random_state: Any) -> int:
    """Return an integer seed, 0 for None, or a seed that is drawn from a NumPy generator."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4), "little")
    return int(random_state or 0)
