"""The interface of every dataset type: a provider loads a problem set, which has instances."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from mfbench.data.splits import Splitter
from mfbench.result_types import EvaluationProtocol
from mfbench.tasks.base import ScoringOptions, Task
from mfbench.utils.settings import Settings


@dataclass(frozen=True)
class SplitSpec:
    """Determines a problem instance, given the data. It is small, and is sent with every job."""

    task: type[Task]
    splitter: Splitter
    seed: int
    index: int
    needs_timestamps: bool
    """Whether any method reads the timestamps, which take 40% of the ratings' memory."""
    validation_splitter: Splitter
    scoring_options: ScoringOptions


class ProblemInstance(ABC):
    """The problem that `spec` selects from `problem_set`, built on first access."""

    problem_set: "ProblemSet"
    spec: SplitSpec

    @cached_property
    def problem(self) -> Task:
        return self._build_problem().with_scoring_options(self.spec.scoring_options)

    @cached_property
    def split_digest(self) -> str:
        return self._compute_split_digest()

    @abstractmethod
    def _build_problem(self) -> Task: ...

    @abstractmethod
    def _compute_split_digest(self) -> str: ...


class DataDescription(NamedTuple):
    """What a record states about its data and split. `RunMetadata` describes the fields."""

    flag: str
    edition: str
    protocol: EvaluationProtocol
    split: dict[str, Any]
    filters: Mapping[str, float] = {}


class ProblemSet(ABC):
    """A loaded dataset, whose instances are its splits or its generated problems."""

    scale: tuple[float, float] | None = None
    """The rating scale, if the config declared one."""

    @abstractmethod
    def count_instances(self, splitter: Splitter) -> int:
        """Return the number of splits or generated problems."""

    @abstractmethod
    def create_instance(self, spec: SplitSpec) -> ProblemInstance:
        """Return the instance that `spec` selects."""

    @abstractmethod
    def compute_digest(self) -> str:
        """Return a digest of the data, excluding the ids."""

    @abstractmethod
    def describe(self, splitter: Splitter, seed: int) -> DataDescription:
        """Return the description of the data and its splits for a record."""

    def validate_first_instance(  # noqa: B027
        self, task: type[Task], splitter: Splitter, seed: int, options: ScoringOptions
    ) -> None:
        """Raise InputError if the first instance cannot be built or scored."""

    def get_validation_splitter(self, splitter: Splitter) -> Splitter:
        """Return the splitter whose validation sets best match the test sets of `splitter`."""
        return splitter

    def get_ids(self) -> dict[str, list[str]]:
        """Return the ids that the index columns of saved predictions refer to, by column name."""
        return {}

    def get_ids_digest(self) -> str | None:
        """Return a digest of the user and item ids, or None if the data has no ids."""
        return None

    def attach_ids(self) -> Self:
        """Return the data with its ids visible to algorithms."""
        return self

    def drop_ids(self, keep_attached: bool) -> Self:
        """Return the data for a worker, without ids, names and titles.

        With `keep_attached`, it keeps the ids that `attach_ids` made visible to algorithms.
        """
        return self


class DatasetProvider(Settings):
    """A validated element of a config's `datasets`."""

    @abstractmethod
    def load_problems(self, task: type[Task], threads: int | None, log: bool) -> ProblemSet:
        """Read the data and prepare it for `task`. With `log`, report how it was read."""

    def get_true_params(self) -> dict[str, Any]:
        """Return the parameters of the ground truth, for `told`. Empty if they are unknown."""
        return {}

    def export_entry(self, task: type[Task], base_directory: Path) -> dict[str, Any]:
        """Return the config entry of this dataset, with paths relative to `base_directory`."""
        entry = self.model_dump(mode="json", exclude_unset=True)
        return entry | format_relative_paths(self, base_directory)


def format_relative_paths(settings: Settings, base_directory: Path) -> dict[str, str]:
    """Return the `Path` fields of `settings` by name, relative to `base_directory`."""
    return {
        name: os.path.relpath(value, base_directory)
        for name, value in settings
        if isinstance(value, Path)
    }
