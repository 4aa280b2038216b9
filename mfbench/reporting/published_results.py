"""The published results of every task, and the conditions under which they apply to a run."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import yaml
from pydantic import Field

from mfbench.experiment.records import Record
from mfbench.utils.settings import Settings

_FULL_SPLIT_SETTINGS = {"score_on": "test", "train_fraction": 1}


class PublishedProtocol(Settings):
    """An evaluation protocol, as conditions on a run's record."""

    name: str
    task: str
    split: dict[str, Any]
    """The required values of the split's settings."""
    filters: dict[str, float] = Field(default_factory=dict)
    """The settings of every filter that is applied to the dataset."""
    comparable: "PublishedProtocol | None" = None
    """Another protocol whose runs can be compared with these results, with a caveat."""

    def is_used_by(self, record: Record) -> bool:
        """Return whether `record` used this protocol, with the full training and test sets."""
        settings = _FULL_SPLIT_SETTINGS | record.split  # Older records lack `train_fraction`.
        required_settings = _FULL_SPLIT_SETTINGS | self.split
        has_same_data = record.task == self.task and record.filters == self.filters
        return has_same_data and _contains_values(settings, required_settings)

    def is_comparable_with(self, record: Record) -> bool:
        if self.comparable and self.comparable.is_used_by(record):
            return True
        return self.is_used_by(record)


class PublishedResult(Settings):
    """The published scores of one method."""

    method: str
    scores: dict[str, str]
    """Values by metric name. They are strings, which preserves the source's precision."""
    source: str
    caveats: list[str] = Field(default_factory=list)
    """Notes on the provenance of the scores and on differences in the setup."""
    seconds: float | None = None
    """The fit time, on the authors' hardware."""
    algorithm: str = ""
    """The algorithm that implements the method. Empty if mfbench has none."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The required values of the parameters that define the variant."""
    min_params: dict[str, float] = Field(default_factory=dict)
    """The required minimum values of parameters."""

    def has_same_variant(self, record: Record) -> bool:
        """Return whether `record` ran this variant, with no extra input and no departure."""
        if record.algorithm != self.algorithm or record.flags or record.departures:
            return False
        return _contains_values(record.params, self.params) and all(
            (record.params.get(name) or 0) >= minimum for name, minimum in self.min_params.items()
        )


class PublishedBenchmark(Settings):
    """The published results on one dataset under one protocol."""

    edition: str
    """The dataset's catalogue name."""
    protocol: PublishedProtocol
    results: list[PublishedResult]
    is_leaderboard: bool = False
    """Whether reports rank the runs among these results."""
    other_test_sets: dict[str, list[PublishedResult]] = Field(default_factory=dict)
    """Results on related test sets, by name. They are never compared with a run."""
    other_test_sets_note: str = ""
    """How those test sets differ from that of the protocol."""

    def find_result(self, record: Record) -> PublishedResult | None:
        """Return the result for the variant that `record` ran, on any dataset."""
        if not self.protocol.is_comparable_with(record):
            return None
        return next((result for result in self.results if result.has_same_variant(record)), None)

    def format_caveats(self, result: PublishedResult, record: Record) -> str:
        """Return the caveats of `result`, after any difference from the protocol of `record`."""
        caveats = list(result.caveats)
        comparable_protocol = self.protocol.comparable
        if comparable_protocol and not self.protocol.is_used_by(record):
            caveats.insert(0, f"{self.protocol.name}, against our {comparable_protocol.name}")
        return "; ".join(caveats)


@cache
def load_benchmarks() -> list[PublishedBenchmark]:
    """Read published_results.yaml."""
    text = (files(__package__) / "published_results.yaml").read_text("utf-8")
    document = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return [PublishedBenchmark.model_validate(entry) for entry in document["benchmarks"]]


def find_benchmarks(record: Record) -> list[PublishedBenchmark]:
    """Return the benchmarks on the dataset of `record` whose protocol is comparable with its."""
    if not record.edition:
        return []
    return [
        benchmark
        for benchmark in load_benchmarks()
        if benchmark.edition == record.edition and benchmark.protocol.is_comparable_with(record)
    ]


def find_published_result(record: Record) -> tuple[PublishedBenchmark, PublishedResult] | None:
    """Return the most specific result with the dataset, protocol and variant of `record`."""
    matches = [
        (benchmark, result)
        for benchmark in find_benchmarks(record)
        if (result := benchmark.find_result(record))
    ]
    return max(matches, key=lambda match: len(match[1].params), default=None)


def _contains_values(values: Any, required_values: Mapping[str, Any]) -> bool:
    """Return whether the mapping `values` has all of `required_values`, compared recursively."""
    if not isinstance(values, Mapping):
        return False
    for name, required_value in required_values.items():
        if isinstance(required_value, Mapping):
            is_satisfied = _contains_values(values.get(name), required_value)
        else:
            is_satisfied = values.get(name) == required_value
        if not is_satisfied:
            return False
    return True
