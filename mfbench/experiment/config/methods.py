"""Validation of a config's `algorithms`, and their expansion into one method per grid point."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from pydantic import Field, field_validator

from mfbench.algorithms.base import Algorithm
from mfbench.algorithms.registry import find_algorithm
from mfbench.experiment.config.datasets import DatasetSpec
from mfbench.experiment.config.grids import GridSettings
from mfbench.experiment.records import GridPoint, format_label
from mfbench.tasks.base import Task
from mfbench.training.fit_spec import EarlyStopping, FitSpec, TuningOptions, validate_tuning
from mfbench.utils.config_document import ConfigDocument, KeyPath, expand_shorthand
from mfbench.utils.errors import InputError, format_suggestion
from mfbench.utils.hashing import compute_digest
from mfbench.utils.settings import Settings


class TunedSplitValues(Settings):
    """The result of tuning and early stopping on one split."""

    dataset: str = ""
    """The name of the dataset, for information only."""
    split: str
    """Digest of the data and the split."""
    seed_index: int | None = Field(None, ge=0)
    """Zero-based index among the config's `seeds`. By default, the values apply to every seed."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The tuned parameters."""
    stop_after: int | None = Field(None, ge=1)
    """The epoch that early stopping selected."""


class TunedKey(NamedTuple):
    """The runs to which tuned values apply. `TunedSplitValues` describes the fields."""

    split: str
    seed_index: int | None

    def format_key(self) -> str:
        return self.split if self.seed_index is None else f"{self.split} {self.seed_index}"


class AlgorithmEntry(GridSettings):
    """One element of a config's `algorithms`."""

    name: str
    """Name of the algorithm."""
    label: str | None = Field(None, min_length=1)
    """Label of the method in reports. Defaults to the algorithm's name and explicit parameters."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The algorithm's parameters, as listed by `mfbench describe`."""
    told: list[Literal["rank", "noise"]] = Field(default_factory=list)
    """Oracle parameters, which are set to the true value of each planted problem."""
    tune: TuningOptions | None = None
    """`true` or a mapping: search for hyperparameters on a validation set."""
    early_stopping: EarlyStopping | None = None
    """`true` or a mapping: select the number of epochs on a validation set."""
    stop_after: int | None = Field(None, ge=1)
    """Stop after this epoch, without shortening the learning rate schedule."""
    chosen: list[TunedSplitValues] | None = None
    """The tuned values of each split and seed, as written by `--save-tuned`."""
    datasets: list[str] | None = Field(None, min_length=1)
    """Run only on these datasets. The name of an entry with a grid selects all its problems."""
    max_splits: int | None = Field(None, ge=1)
    """Run only on the first `max_splits` splits."""
    versus: str | None = None
    """Label of the method that is the reference for this method's speed."""

    @field_validator("tune", "early_stopping", mode="before")
    @classmethod
    def _coerce_boolean(cls, value: object) -> object:
        """Map `true` to the default options and `false` to None."""
        if isinstance(value, bool):
            return {} if value else None
        return value


@dataclass(frozen=True)
class MethodSpec:
    """One method of an experiment: an algorithm entry at one grid point."""

    label: str
    grid_point: GridPoint
    fit_spec: FitSpec
    datasets: list[str] | None
    """Names of the datasets to run on, or None for all."""
    versus: str | None
    """Label of the method that is the reference for this method's speed."""
    max_splits: int | None
    tuned_specs: dict[TunedKey, FitSpec] | None = None
    """Replacements for `fit_spec` in particular runs."""
    duplicate_index: int = 0
    """Number of earlier methods with a different label and an identical computation."""

    def get_cache_key(self, *excluded_params: str) -> list[Any]:
        tuned_keys = {
            tuned_key.format_key(): fit_spec.get_cache_key()
            for tuned_key, fit_spec in (self.tuned_specs or {}).items()
        }
        return [self.fit_spec.get_cache_key(*excluded_params), tuned_keys]

    def limit_split_count(self, split_count: int) -> int:
        return min(split_count, self.max_splits or split_count)

    def includes_dataset(self, dataset_name: str) -> bool:
        return self.datasets is None or dataset_name in self.datasets


def parse_methods(
    document: ConfigDocument, raw_entries: list[Any], datasets: list[DatasetSpec]
) -> list[MethodSpec]:
    """Validate `raw_entries` against `datasets`, and expand them into methods."""
    methods: list[MethodSpec] = []
    dataset_label_pairs: set[tuple[str, str]] = set()
    tasks_by_dataset = {dataset.name: dataset.task for dataset in datasets}
    digests_by_series: dict[tuple[str, ...], set[str]] = {}
    entries = [
        document.validate_section(
            AlgorithmEntry, expand_shorthand(entry, "name"), ("algorithms", index)
        )
        for index, entry in enumerate(raw_entries)
    ]
    for index, entry in enumerate(entries):
        key: KeyPath = ("algorithms", index)
        dataset_groups = _group_datasets_by_oracle_params(document, entry, key, datasets)
        for oracle_params, dataset_names in dataset_groups:
            dataset_filter = dataset_names if entry.datasets or entry.told else None
            dataset_names_by_task = {tasks_by_dataset[name]: name for name in dataset_names}
            for method in _expand_entry(
                document, entry, key, oracle_params, dataset_filter, len(methods)
            ):
                _validate_task_support(document, method.fit_spec, dataset_names_by_task, key)
                new_pairs = {(name, method.label) for name in dataset_names}
                if new_pairs & dataset_label_pairs:
                    message = f"two methods are labelled '{method.label}'. Change a `label`."
                    raise document.make_error(key, message)
                dataset_label_pairs |= new_pairs
                methods.append(method)
                settings_digest = compute_digest(method.get_cache_key(*entry.grid, *oracle_params))
                digests_by_series.setdefault(_get_series_key(method), set()).add(settings_digest)
    for index, entry in enumerate(entries):
        validate_label(document, entry.versus, methods, ("algorithms", index, "versus"))
    return list(_assign_method_keys(methods, digests_by_series))


def _get_series_key(method: MethodSpec) -> tuple[str, ...]:
    """Return the entry name and grid parameter names. Methods that share them form a series."""
    return method.grid_point.name, *method.grid_point.values


def _assign_method_keys(
    methods: list[MethodSpec], digests_by_series: dict[tuple[str, ...], set[str]]
) -> Iterator[MethodSpec]:
    """Yield `methods` with `grid_point.key` and `duplicate_index` set.

    `digests_by_series` holds the digests of each series' settings, excluding the grid values.
    """
    name_indices_by_digest: dict[str, dict[str, int]] = {}
    label_indices_by_digest: dict[str, dict[str, int]] = {}
    for method in methods:
        series_digest = compute_digest(sorted(digests_by_series[_get_series_key(method)]))
        name_indices = name_indices_by_digest.setdefault(series_digest, {})
        name_index = name_indices.setdefault(method.grid_point.name, len(name_indices))
        key = compute_digest(series_digest, name_index)
        method_digest = compute_digest(method.get_cache_key())
        label_indices = label_indices_by_digest.setdefault(method_digest, {})
        duplicate_index = label_indices.setdefault(method.label, len(label_indices))
        grid_point = method.grid_point.model_copy(update={"key": key})
        yield replace(method, grid_point=grid_point, duplicate_index=duplicate_index)


def validate_label(
    document: ConfigDocument, label: str | None, methods: list[MethodSpec], key: KeyPath
) -> None:
    """Raise InputError, located at `key`, unless `label` is None or one of the methods' labels."""
    if label is None:
        return
    valid_labels = {method.label for method in methods}
    if label not in valid_labels:
        hint = format_suggestion(label, valid_labels)
        raise document.make_error(key, f"no method is labelled '{label}'. {hint}")


def _validate_task_support(
    document: ConfigDocument,
    fit_spec: FitSpec,
    dataset_names_by_task: dict[type[Task], str],
    key: KeyPath,
) -> None:
    for task, dataset_name in dataset_names_by_task.items():
        if incompatibility := fit_spec.find_incompatibility(task):
            field_name, message = incompatibility
            hint = f"Remove it, or give this entry `datasets` without '{dataset_name}'."
            raise document.make_error((*key, field_name), f"{message}. {hint}")


def _group_datasets_by_oracle_params(
    document: ConfigDocument, entry: AlgorithmEntry, key: KeyPath, datasets: list[DatasetSpec]
) -> list[tuple[dict[str, Any], list[str]]]:
    """Group the names of the entry's datasets by their values of the parameters in `told`."""
    valid_names = {name for dataset in datasets for name in (dataset.name, dataset.grid_point.name)}
    for name in entry.datasets or ():
        if name not in valid_names:
            message = f"no dataset is named '{name}'. {format_suggestion(name, valid_names)}"
            raise document.make_error((*key, "datasets"), message)
    for name in entry.told:
        if name in entry.params or name in entry.grid:
            message = f"`{name}` is also set by `params` or `grid`. Remove one of them."
            raise document.make_error((*key, "told"), message)
    names_by_oracle_values: dict[tuple[Any, ...], list[str]] = {}
    for dataset in datasets:
        if entry.datasets and not {dataset.name, dataset.grid_point.name} & set(entry.datasets):
            continue
        true_params = dataset.source.get_true_params()
        if entry.told and not true_params:
            message = f"'{dataset.name}' is not a `planted` problem. Exclude it from `datasets`."
            raise document.make_error((*key, "told"), message)
        oracle_values = tuple(true_params[name] for name in entry.told)
        names_by_oracle_values.setdefault(oracle_values, []).append(dataset.name)
    return [
        (dict(zip(entry.told, oracle_values, strict=True)), dataset_names)
        for oracle_values, dataset_names in names_by_oracle_values.items()
    ]


def _expand_entry(
    document: ConfigDocument,
    entry: AlgorithmEntry,
    key: KeyPath,
    oracle_params: dict[str, Any],
    dataset_filter: list[str] | None,
    existing_count: int,
) -> Iterator[MethodSpec]:
    """Yield one method per grid point. `existing_count` methods precede them in the config."""
    try:
        algorithm_class = find_algorithm(entry.name)
    except InputError as error:
        raise document.make_error((*key, "name"), str(error)) from None
    if entry.early_stopping and entry.stop_after:
        message = "`early_stopping` selects this value. Remove one of them."
        raise document.make_error((*key, "stop_after"), message)
    entry_label = _format_method_label(entry, algorithm_class.reconstruction_label, {})
    fixed_params = entry.params | oracle_params
    for grid_values, algorithm in entry.expand_grid(
        document, algorithm_class, fixed_params, (*key, "params"), existing_count
    ):
        if entry.tune:
            validate_tuning(document, algorithm, entry.tune, (*key, "tune"))
        tuned_specs = None
        if entry.chosen:
            tuned_specs = dict(_parse_tuned_specs(document, entry, algorithm, key))
        yield MethodSpec(
            _format_method_label(entry, algorithm_class.reconstruction_label, grid_values),
            GridPoint(name=entry_label, values=grid_values),
            FitSpec(algorithm, entry.tune, entry.early_stopping, entry.stop_after),
            dataset_filter,
            entry.versus,
            entry.max_splits,
            tuned_specs,
        )


def _parse_tuned_specs(
    document: ConfigDocument, entry: AlgorithmEntry, algorithm: Algorithm, key: KeyPath
) -> Iterator[tuple[TunedKey, FitSpec]]:
    """Yield the key and fit spec of each element of `entry.chosen`."""
    if entry.tune or entry.early_stopping:
        message = "these values are already tuned. Remove them, or `tune` and `early_stopping`."
        raise document.make_error((*key, "chosen"), message)
    for index, tuned_values in enumerate(entry.chosen or []):
        params = algorithm.model_dump(exclude_unset=True) | tuned_values.params
        params_key = (*key, "chosen", index, "params")
        tuned_algorithm = document.validate_section(type(algorithm), params, params_key)
        stop_after = tuned_values.stop_after or entry.stop_after
        tuned_key = TunedKey(tuned_values.split, tuned_values.seed_index)
        yield tuned_key, FitSpec(tuned_algorithm, stop_after=stop_after)


def _format_method_label(
    entry: AlgorithmEntry, reconstruction_label: str, grid_values: dict[str, Any]
) -> str:
    """Return the label for reports. It always includes `reconstruction_label`, if there is one."""
    label = entry.label or reconstruction_label or entry.name
    if reconstruction_label not in label:
        label = f"{label}: {reconstruction_label}"
    if entry.label:
        return format_label(label, grid_values)
    annotations = [f"told the {name}" for name in entry.told]
    if entry.tune:
        annotations.append("tuned")
    if entry.early_stopping or entry.stop_after:
        annotations.append("stopped early")
    return format_label(label, entry.params | grid_values, *annotations)
