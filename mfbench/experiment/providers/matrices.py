"""Datasets other than ratings, whose problems are generated or built from a matrix file."""

import hashlib
from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, SerializeAsAny, model_validator

from mfbench.data.splits import Splitter
from mfbench.datasets.planted import PlantedConfig
from mfbench.experiment.providers.base import (
    DataDescription,
    DatasetProvider,
    ProblemInstance,
    ProblemSet,
    SplitSpec,
    format_relative_paths,
)
from mfbench.experiment.records import PLANTED_SPLIT_METHOD
from mfbench.io.matrices.labelled_matrix import LabelledMatrix
from mfbench.result_types import EvaluationProtocol
from mfbench.tasks.base import Task
from mfbench.tasks.provider import ProblemProvider
from mfbench.utils.errors import InputError
from mfbench.utils.hashing import compute_digest
from mfbench.utils.settings import derive_rng


class MatrixEntry(DatasetProvider):
    """The keys that the config entries of all datasets other than ratings share."""

    name: str = Field(min_length=1)
    path: Annotated[Path, Field(strict=False)] | None = None
    problem_type: str
    """The config key that holds `settings`, such as `planted` or `video`."""

    def export_entry(self, task: type[Task], base_directory: Path) -> dict[str, Any]:
        entry = super().export_entry(task, base_directory)
        entry[entry.pop("problem_type")] = entry.pop("settings")
        return entry


class PlantedEntry(MatrixEntry):
    """The config entry of planted low-rank problems."""

    settings: PlantedConfig

    @model_validator(mode="after")
    def _reject_path(self) -> Self:
        if self.path:
            raise ValueError("give `path` or `planted`, not both")
        return self

    def load_problems(self, task: type[Task], threads: int | None, log: bool) -> ProblemSet:
        return PlantedProblems(self.settings)

    def get_true_params(self) -> dict[str, Any]:
        return self.settings.model_dump()


class TaskSpecificEntry(MatrixEntry):
    """The config entry of a dataset type from `Task.providers`, such as `video`."""

    settings: SerializeAsAny[ProblemProvider]

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        settings = self.settings
        if not self.path:
            settings.validate_planted()
        inapplicable_fields = (
            settings.planted_only_fields if self.path else settings.file_only_fields
        )
        if invalid_fields := settings.model_fields_set & set(inapplicable_fields):
            condition = "with a `path`" if self.path else "without a `path`"
            raise ValueError(
                f"`{self.problem_type}.{min(invalid_fields)}` has no effect {condition}"
            )
        return self

    def export_entry(self, task: type[Task], base_directory: Path) -> dict[str, Any]:
        entry = super().export_entry(task, base_directory)
        entry[self.problem_type] |= format_relative_paths(self.settings, base_directory)
        return entry

    def load_problems(self, task: type[Task], threads: int | None, log: bool) -> ProblemSet:
        if not self.path:
            return TaskSpecificProblems(self.settings)
        from mfbench.io.matrices.reader import load_matrix  # SciPy's readers are slow to import

        table = load_matrix(self.path, self.settings, self.settings.sparse_fill_value)
        settings = self.settings.load_auxiliary_files()
        if message := settings.find_table_error(table):
            raise InputError(f"{self.path}: {message}.")
        return TaskSpecificProblems(settings, table)


class SampledProblems(ProblemSet):
    """A problem set whose instances are independent random draws."""

    @abstractmethod
    def sample_problem(self, task: type[Task], rng: np.random.Generator) -> Task:
        """Draw one problem."""

    @abstractmethod
    def format_title(self) -> str:
        """Describe the settings for the record's `protocol`."""

    @property
    def is_synthetic(self) -> bool:
        return True

    def create_instance(self, spec: SplitSpec) -> ProblemInstance:
        return SampledInstance(self, spec)

    def describe(self, splitter: Splitter, seed: int) -> DataDescription:
        name = f"{self.format_title()}; drawn"
        protocol = EvaluationProtocol(name, self.count_instances(splitter), (f"seed {seed}",))
        flag = "synthetic" if self.is_synthetic else ""
        return DataDescription(flag, "", protocol, {"method": PLANTED_SPLIT_METHOD})


@dataclass(frozen=True, eq=False)
class SampledInstance(ProblemInstance):
    """One draw from a `SampledProblems`."""

    problem_set: SampledProblems
    spec: SplitSpec

    def _build_problem(self) -> Task:
        rng = derive_rng(self.spec.seed, "planted", self.spec.index)
        return self.problem_set.sample_problem(self.spec.task, rng)

    def _compute_split_digest(self) -> str:
        return compute_digest(self.spec.seed, self.spec.index)


@dataclass(frozen=True, eq=False)
class PlantedProblems(SampledProblems):
    """Random low-rank matrices with a known ground truth."""

    settings: PlantedConfig

    def sample_problem(self, task: type[Task], rng: np.random.Generator) -> Task:
        return task.from_planted(self.settings.sample_problem(rng))

    def count_instances(self, splitter: Splitter) -> int:
        return self.settings.repeats or splitter.get_repeat_count() or 1

    def format_title(self) -> str:
        return self.settings.format_title()

    def compute_digest(self) -> str:
        settings_json = self.settings.model_dump_json(exclude={"repeats"})
        return hashlib.sha256(settings_json.encode()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class TaskSpecificProblems(SampledProblems):
    """Problems that `settings` builds from `table`, or generates if there is no table."""

    settings: ProblemProvider
    table: LabelledMatrix | None = None

    @property
    def is_synthetic(self) -> bool:
        return self.table is None

    def sample_problem(self, task: type[Task], rng: np.random.Generator) -> Task:
        if self.table:
            return task(**self.settings.build_problem(self.table, rng))
        return task(**self.settings.generate_problem(rng))

    def count_instances(self, splitter: Splitter) -> int:
        if self.table and not self.settings.is_random():
            return self.settings.repeats or 1
        return self.settings.repeats or splitter.get_repeat_count() or 1

    def format_title(self) -> str:
        excluded_fields = {"repeats"}
        prefix = "planted"
        if self.table:
            excluded_fields.update(self.settings.planted_only_fields)
            prefix = "a file of {} × {}".format(*self.table.values.shape)
        fields = self.settings.model_dump(exclude=excluded_fields)
        details = [f"{name} {value}" for name, value in fields.items() if value is not None]
        return ", ".join([prefix, *details])

    def drop_ids(self, keep_attached: bool) -> Self:
        if not self.table:
            return self
        table = LabelledMatrix(
            self.table.values,
            self.table.file_format,
            frame_shape=self.table.frame_shape,
            class_labels=self.table.class_labels,
        )
        if self.table.row_names:  # they may be class labels, so preserve their equality and order
            _, codes = np.unique(self.table.row_names, return_inverse=True)
            table = replace(table, row_names=[f"{code:012}" for code in codes.tolist()])
        return replace(self, table=table)

    def compute_digest(self) -> str:
        # The effect of the read options is already in the table, which is hashed below.
        excluded_fields = {"repeats", "header", "row_names", "sheet"}
        hasher = hashlib.sha256(self.settings.model_dump_json(exclude=excluded_fields).encode())
        if self.table:
            hasher.update(repr(self.table.values.shape).encode())
            hasher.update(np.ascontiguousarray(self.table.values).data)
            if self.table.class_labels is not None:
                hasher.update(self.table.class_labels.tobytes())
        return hasher.hexdigest()[:16]
