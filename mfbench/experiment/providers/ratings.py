"""Rating datasets, whose problem instances are train/test splits."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from mfbench.data.ratings import Dataset
from mfbench.data.splits import Split, Splitter
from mfbench.datasets.source import RatingsSource
from mfbench.experiment.providers.base import (
    DataDescription,
    DatasetProvider,
    ProblemInstance,
    ProblemSet,
    SplitSpec,
)
from mfbench.tasks.base import ScoringOptions, Task
from mfbench.tasks.registry import DEFAULT_TASK_NAME
from mfbench.utils.console import log_info


class RatingsProvider(RatingsSource, DatasetProvider):
    """The config entry of a rating dataset."""

    def load_problems(self, task: type[Task], threads: int | None, log: bool) -> "RatingProblems":
        dataset = task.prepare_dataset(self, self.read(threads))
        if log:
            self.log_summary(dataset)
        return RatingProblems(dataset, self.scale)

    def export_entry(self, task: type[Task], base_directory: Path) -> dict[str, Any]:
        in_memory_keys = [
            name
            for name in ("data", "user_features", "item_features")
            if not isinstance(getattr(self, name), Path | None)
        ]
        if in_memory_keys:
            log_info(
                f"{self.name}: the saved config cannot hold the in-memory `{in_memory_keys[0]}`. "
                "Add it, or the path of its file, before running that config."
            )
        provider = self.model_copy(update=dict.fromkeys(in_memory_keys))
        entry = DatasetProvider.export_entry(provider, task, base_directory)
        if task.get_name() != DEFAULT_TASK_NAME:
            entry["task"] = task.get_name()
        return entry


@dataclass(frozen=True, eq=False)
class RatingProblems(ProblemSet):
    """The splits of a filtered rating dataset."""

    dataset: Dataset
    scale: tuple[float, float] | None = None

    def count_instances(self, splitter: Splitter) -> int:
        return splitter.get_n_splits(self.dataset)

    def create_instance(self, spec: SplitSpec) -> "SplitInstance":
        return SplitInstance(self, spec)

    def compute_digest(self) -> str:
        return self.dataset.compute_digest()

    def describe(self, splitter: Splitter, seed: int) -> DataDescription:
        dataset = self.dataset
        protocol = splitter.describe_protocol(dataset, seed)
        return DataDescription(
            dataset.flag, dataset.edition, protocol, splitter.to_config_dict(), dataset.filters
        )

    def validate_first_instance(
        self, task: type[Task], splitter: Splitter, seed: int, options: ScoringOptions
    ) -> None:
        task.validate_split(splitter.split(self.dataset, seed, 0), options)
        if self.dataset.ratings.subset_codes is not None:
            splitter.get_validation_splitter(self.dataset)  # raises for conflicting settings

    def get_validation_splitter(self, splitter: Splitter) -> Splitter:
        return splitter.get_validation_splitter(self.dataset)

    def get_ids(self) -> dict[str, list[str]]:
        return {"user": self.dataset.user_ids, "item": self.dataset.item_ids}

    def get_ids_digest(self) -> str:
        return self.dataset.ids_digest

    def attach_ids(self) -> Self:
        return replace(self, dataset=self.dataset.attach_entity_tables())

    def drop_ids(self, keep_attached: bool) -> Self:
        ratings = self.dataset.ratings
        if ratings.entity_tables and not keep_attached:
            user_table, item_table = ratings.entity_tables
            anonymous_tables = user_table.anonymize(), item_table.anonymize()
            ratings = replace(ratings, entity_tables=anonymous_tables)
        dataset = replace(
            self.dataset,
            ratings=ratings,
            user_ids=[],
            item_ids=[],
            features=(None, None),  # these tables hold the titles, and ids without ratings too
            notes=[],
            format_description="",
        )
        return replace(self, dataset=dataset)


@dataclass(frozen=True, eq=False)
class SplitInstance(ProblemInstance):
    """One train/test split of a rating dataset."""

    problem_set: RatingProblems
    spec: SplitSpec

    @cached_property
    def split(self) -> Split:
        return self.spec.splitter.split(self.problem_set.dataset, self.spec.seed, self.spec.index)

    def _build_problem(self) -> Task:
        ratings = self.problem_set.dataset.ratings
        if not self.spec.needs_timestamps:
            ratings = replace(ratings, times=None)
        return self.spec.task.from_split(ratings, self.split, self.problem_set.scale)

    def _compute_split_digest(self) -> str:
        return self.split.compute_digest()
