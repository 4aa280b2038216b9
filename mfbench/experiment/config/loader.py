"""Loading and complete validation of a config, before any data is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from mfbench.algorithms.plugins import Plugin
from mfbench.datasets.source import DATASET_NAMES
from mfbench.experiment.config.bundled import find_config, is_bundled, list_bundled_configs
from mfbench.experiment.config.datasets import DatasetSpec, parse_datasets
from mfbench.experiment.config.methods import MethodSpec, parse_methods, validate_label
from mfbench.experiment.config.study import Study, matches_filter
from mfbench.experiment.records import get_grid_coordinates
from mfbench.tasks.base import ScoringOptions
from mfbench.tasks.ranking.metrics import MAX_CUTOFF, MetricName
from mfbench.tasks.registry import DEFAULT_TASK_NAME
from mfbench.utils.config_document import ConfigDocument
from mfbench.utils.errors import format_suggestion
from mfbench.utils.settings import Settings


class TimingOptions(Settings):
    """Options for benchmarking fit times."""

    repeats: int = Field(3, ge=1, le=1000)
    """Number of times that each fit is repeated. The minimum time is recorded."""


class ConfigSchema(Settings):
    """The top-level keys of a config."""

    seed: int = Field(0, ge=0)
    """Random seed of the splits and of all models."""
    seeds: int = Field(1, ge=1, le=1000)
    """Number of fits of each method on each split, each with a different seed."""
    datasets: list[Any] = Field(min_length=1)
    """The datasets to evaluate on. Each is a name or a mapping."""
    split: Any = "random"
    """The train/test split of ratings: a method name, or a mapping with `method` and its keys."""
    task: str = DEFAULT_TASK_NAME
    """`ranking` evaluates top-N lists instead of predicted ratings. `completion` treats the values
    as a general matrix, without clipping or centering."""
    metric: MetricName = "ndcg@10"
    """For ranking: the primary metric of the report, of tuning and of significance tests."""
    cutoffs: list[Annotated[int, Field(ge=1, le=MAX_CUTOFF)]] = Field([10, 20], max_length=20)
    """For ranking: the list lengths to evaluate, in addition to the cutoff of `metric`."""
    algorithms: list[Any] = Field(min_length=1)
    """The methods to compare. Each is a name or a mapping."""
    timing: TimingOptions | None = None
    """Repeat each fit to measure its time, and never reuse a stored record."""
    curves: bool | Literal["all"] = False
    """`true` records learning curves with one extra fit on the first split's validation set.
    `all` does so on every split."""
    predictions: bool = False
    """Save each run's predictions of the test ratings as Parquet."""
    baseline: str | None = None
    """Label of the method that the report compares all others with."""
    study: Study | None = None
    """A claim, with its checks and plots."""


@dataclass(frozen=True)
class Config:
    """A validated config with its datasets and methods expanded."""

    name: str
    options: ConfigSchema
    """The top-level keys, unexpanded."""
    datasets: list[DatasetSpec]
    methods: list[MethodSpec]
    command: str = ""
    plugins: Sequence[Plugin] = ()

    @property
    def scoring_options(self) -> ScoringOptions:
        return ScoringOptions(self.options.metric, self.options.cutoffs)

    @cached_property
    def label_indices(self) -> dict[str, int]:
        """The index of each distinct method label, in config order."""
        unique_labels = dict.fromkeys(method.label for method in self.methods)
        return {label: index for index, label in enumerate(unique_labels)}


def load_config(
    source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] = {}
) -> Config:
    """Load a config from a YAML file, the name of a bundled config, or a mapping.

    The keys of `overrides` are dotted paths, such as `split.repeats`.
    """
    if isinstance(source, Mapping):
        path = Path("config")
        document = ConfigDocument("config", dict(source))
    else:
        path = find_config(source)
        document = ConfigDocument.from_file(path)
    document.apply_overrides(overrides)
    options = document.validate_section(ConfigSchema, document.data, ())
    # The data of a bundled config is in the working directory, not inside the package.
    base_directory = Path() if is_bundled(path) else path.parent
    datasets = parse_datasets(
        document, options.datasets, base_directory, options.split, options.task
    )
    methods = parse_methods(document, options.algorithms, datasets)
    validate_label(document, options.baseline, methods, ("baseline",))
    config = Config(path.stem, options, datasets, methods)
    if options.study:
        _validate_study(document, options.study, config)
    _validate_task_features(document, config)
    return config


def _validate_task_features(document: ConfigDocument, config: Config) -> None:
    """Raise InputError for a top-level key that would have no effect on any run."""
    options = config.options
    tasks = [dataset.task for dataset in config.datasets]
    if options.predictions and not any(task.prediction_tables for task in tasks):
        message = f"the {tasks[0].get_name()} task saves no predictions. Remove it."
        raise document.make_error(("predictions",), message)
    scoring_keys = options.model_fields_set & set(ScoringOptions._fields)
    if scoring_keys and not any(task.uses_scoring_options for task in tasks):
        message = "it is for `task: ranking`. Add that, or remove it."
        raise document.make_error((min(scoring_keys),), message)
    if options.curves and not any(
        method.fit_spec.supports_curve(task) for method in config.methods for task in set(tasks)
    ):
        message = (
            f"no method can be scored after each epoch in the {tasks[0].get_name()} task. "
            "Remove it."
        )
        raise document.make_error(("curves",), message)


def is_config(source: Any) -> bool:
    """Return whether `source` is a config, as opposed to a rating dataset.

    A name that is neither counts as a misspelled config.
    """
    if not isinstance(source, str | Path):
        return isinstance(source, Mapping)
    path = Path(source)
    suffix = path.suffix.lower()
    if suffix == ".json" and path.is_file():
        with path.open("rb") as file:
            is_json_lines = all(file.readline(1 << 20).startswith(b"{") for _ in range(2))
        return not is_json_lines
    if suffix in (".yaml", ".yml", ".json"):
        return True
    if str(source) in list_bundled_configs() and not path.is_file():
        return True
    return not (path.exists() or suffix or source in DATASET_NAMES)


def _validate_study(document: ConfigDocument, study: Study, config: Config) -> None:
    """Raise InputError unless every filter of `study` selects at least one run of `config`."""
    if config.options.seeds > 1:
        message = (
            f"must be 1 in a study, which counts each problem once; got {config.options.seeds}. "
            "Increase `repeats` instead."
        )
        raise document.make_error(("seeds",), message)
    run_coordinates = [
        get_grid_coordinates(dataset.grid_point, method.grid_point)
        for dataset in config.datasets
        for method in config.methods
        if method.includes_dataset(dataset.name)
    ]
    valid_names = {name for coordinates in run_coordinates for name in coordinates}
    for key, run_filter, axis_names in study.iter_run_filters():
        if unknown_names := {*run_filter, *axis_names} - valid_names:
            unknown_name = min(unknown_names)
            hint = format_suggestion(unknown_name, valid_names)
            raise document.make_error(("study", *key), f"no grid has '{unknown_name}'. {hint}")
        if not any(
            matches_filter(run_filter, coordinates) and coordinates.keys() >= set(axis_names)
            for coordinates in run_coordinates
        ):
            message = "it selects no run. Check its names and values."
            raise document.make_error(("study", *key), message)
