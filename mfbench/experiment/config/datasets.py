"""Validation of a config's `datasets`, and their expansion into one spec per grid point."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from mfbench.data.splits import SPLITTERS, PredefinedSplitter, RandomSplitter, Splitter
from mfbench.datasets.planted import PlantedConfig
from mfbench.experiment.config.grids import GridSettings, GridValues
from mfbench.experiment.providers.base import DatasetProvider
from mfbench.experiment.providers.matrices import MatrixEntry, PlantedEntry, TaskSpecificEntry
from mfbench.experiment.providers.ratings import RatingsProvider
from mfbench.experiment.records import GridPoint
from mfbench.tasks.base import Task
from mfbench.tasks.registry import find_planted_task, find_ratings_task, get_providers
from mfbench.utils.config_document import ConfigDocument, KeyPath, expand_shorthand
from mfbench.utils.errors import InputError, format_suggestion
from mfbench.utils.hashing import compute_digest
from mfbench.utils.settings import Settings

SettingsT = TypeVar("SettingsT", bound=Settings)

_ENTRY_LEVEL_KEYS = ("split", "task", "grid")  # the keys of an entry that its source does not read
LIST_VALUED_SPLIT_KEYS = ("train_fraction", "reveal")
_UNSUPPORTED_GRID_MESSAGE = "only a `planted` problem can have a `grid`. Remove it."


@dataclass(frozen=True)
class DatasetSpec:
    """One dataset of an experiment, with its task and split method."""

    source: DatasetProvider
    task: type[Task]
    splitter: Splitter
    grid_point: GridPoint

    @property
    def name(self) -> str:
        return self.grid_point.format_title()


def parse_datasets(
    document: ConfigDocument,
    entries: list[Any],
    base_directory: Path,
    default_split: Any,
    default_task: str,
) -> list[DatasetSpec]:
    """Validate and expand `entries`, resolving relative paths against `base_directory`."""
    specs_by_name: dict[str, DatasetSpec] = {}
    default_splitters = _parse_splitters(document, default_split, ("split",))
    for index, raw_entry in enumerate(entries):
        key = ("datasets", index)
        entry = expand_shorthand(raw_entry, "name")
        options = {}
        if isinstance(entry, dict):
            options = {name: entry[name] for name in _ENTRY_LEVEL_KEYS if name in entry}
            entry = {name: value for name, value in entry.items() if name not in options}
        splitters = default_splitters
        if "split" in options:
            splitters = _parse_splitters(document, options["split"], (*key, "split"))
        if problem_type := _get_problem_type(document, entry, key):
            _validate_problem_split(document, splitters, problem_type, key)
            entry_specs = _expand_problem_entry(
                document, entry, options, problem_type, key, splitters[0], len(specs_by_name)
            )
        else:
            entry_specs = _expand_rating_entry(
                document, entry, options, key, splitters, default_task
            )
        for spec in entry_specs:
            if spec.name in specs_by_name:
                raise document.make_error(key, f"two datasets are named '{spec.name}'. Rename one.")
            source = _resolve_paths(document, spec.source, key, base_directory)
            specs_by_name[spec.name] = replace(spec, source=source)
    specs = list(specs_by_name.values())
    # Other datasets use the split's `repeats` and `validation`, and ignore its method.
    if not any(isinstance(spec.source, RatingsProvider) for spec in specs):
        for spec in specs:
            if not isinstance(spec.splitter, RandomSplitter):
                message = (
                    f"`{spec.splitter.method}` splits ratings, but '{spec.name}' draws "
                    f"{spec.task.get_name()} problems at random. Remove it, and set `repeats`."
                )
                raise document.make_error(("split", "method"), message)
    return specs


def _validate_problem_split(
    document: ConfigDocument, splitters: list[Splitter], problem_type: str, key: KeyPath
) -> None:
    """Raise InputError for a split setting that a dataset of `problem_type` would ignore."""
    if splitters[0].train_fraction < 1 or len(splitters) > 1:
        setting = "train_fraction"
    elif splitters[0].score_on != "test":
        setting = "score_on"
    else:
        return
    raise document.make_error(key, f"`{setting}` is for ratings, not for `{problem_type}`.")


def _get_problem_type(document: ConfigDocument, entry: Any, key: KeyPath) -> str | None:
    """Return the key that names the entry's problem type, such as `video`, or None for ratings."""
    if not isinstance(entry, dict):
        return None
    extra_keys = [name for name in entry if name not in RatingsProvider.model_fields]
    problem_types = ["planted"]
    if set(extra_keys) - {"planted"}:  # get_providers imports every task, which is slow
        problem_types += get_providers()
    for name in extra_keys:
        if name not in problem_types:
            valid_keys = [*RatingsProvider.model_fields, *_ENTRY_LEVEL_KEYS, *problem_types]
            hint = format_suggestion(str(name), valid_keys)
            raise document.make_error((*key, name), f"unknown key. {hint}")
    if len(extra_keys) > 1:
        raise document.make_error(key, f"give `{extra_keys[0]}` or `{extra_keys[1]}`, not both.")
    return extra_keys[0] if extra_keys else None


def _expand_rating_entry(
    document: ConfigDocument,
    entry: Any,
    options: dict[str, Any],
    key: KeyPath,
    splitters: list[Splitter],
    default_task: str,
) -> Iterator[DatasetSpec]:
    """Yield one spec per splitter. `options` holds the entry's `_ENTRY_LEVEL_KEYS`."""
    if "grid" in options:
        raise document.make_error((*key, "grid"), _UNSUPPORTED_GRID_MESSAGE)
    if isinstance(entry, dict):
        entry = _add_default_name(entry, "synthetic" if "synthetic" in entry else "ratings")
    source = document.validate_section(RatingsProvider, entry, key)
    task_name = options.get("task", default_task)
    try:
        task = find_ratings_task(task_name)
    except InputError as error:
        task_key = (*key, "task") if "task" in options else ("task",)
        raise document.make_error(task_key, str(error)) from None
    varying_keys = [
        name
        for name in LIST_VALUED_SPLIT_KEYS
        if len({getattr(splitter, name, None) for splitter in splitters}) > 1
    ]
    for splitter in splitters:
        if source.test is not None:
            splitter = PredefinedSplitter(
                **splitter.model_dump(include={*Splitter.model_fields, "validation_method"})
            )
        grid_values = {name: getattr(splitter, name) for name in varying_keys}
        fixed_settings = splitter.model_dump(exclude={"repeats", *grid_values})
        settings_digest = compute_digest(task_name, splitter.method, fixed_settings)
        grid_point = GridPoint(name=source.name, values=grid_values, key=settings_digest)
        yield DatasetSpec(source, task, splitter, grid_point)


def _expand_problem_entry(
    document: ConfigDocument,
    entry: dict[str, Any],
    options: dict[str, Any],
    problem_type: str,
    key: KeyPath,
    splitter: Splitter,
    existing_count: int,
) -> Iterator[DatasetSpec]:
    """Yield one spec per grid point. `existing_count` specs precede them in the config."""
    if invalid_keys := {*entry, *options} - {"name", "path", "split", "grid", problem_type}:
        invalid_key = min(invalid_keys)
        message = f"`{invalid_key}` is for ratings, not for `{problem_type}`."
        raise document.make_error((*key, invalid_key), message)
    if problem_type != "planted" and "grid" in options:
        raise document.make_error((*key, "grid"), _UNSUPPORTED_GRID_MESSAGE)
    grid = document.validate_section(GridSettings, {"grid": options.get("grid", {})}, key)
    settings_key = (*key, problem_type)
    fixed_settings = entry[problem_type]
    if not isinstance(fixed_settings, dict):
        message = f"should be a mapping of keys to values, not {fixed_settings!r}."
        raise document.make_error(settings_key, message)
    source_fields = {name: value for name, value in entry.items() if name != problem_type}
    source_fields = _add_default_name(source_fields, problem_type) | {"problem_type": problem_type}

    def create_spec(
        entry_class: type[MatrixEntry], task: type[Task], settings: Settings, values: GridValues
    ) -> DatasetSpec:
        source = document.validate_section(entry_class, source_fields | {"settings": settings}, key)
        fixed_values = settings.model_dump(exclude={"repeats", *values})
        settings_digest = compute_digest(problem_type, fixed_values)
        grid_point = GridPoint(name=source.name, values=values, key=settings_digest)
        return DatasetSpec(source, task, splitter, grid_point)

    if problem_type == "planted":
        for grid_values, planted in grid.expand_grid(
            document, PlantedConfig, fixed_settings, settings_key, existing_count
        ):
            yield create_spec(PlantedEntry, find_planted_task(planted), planted, grid_values)
    else:
        task, provider_class = get_providers()[problem_type]
        provider = document.validate_section(provider_class, fixed_settings, settings_key)
        yield create_spec(TaskSpecificEntry, task, provider, {})


def _add_default_name(entry: dict[str, Any], fallback_name: str) -> dict[str, Any]:
    """Return `entry` with `name` defaulting to its file name, or else to `fallback_name`."""
    file_name = Path(str(entry.get("path") or fallback_name)).name
    return {"name": file_name or fallback_name} | entry


def _resolve_paths(
    document: ConfigDocument, source: SettingsT, key: KeyPath, base_directory: Path
) -> SettingsT:
    """Return `source` with its paths resolved. Raise InputError if one does not exist."""
    paths = {name: value.expanduser() for name, value in source if isinstance(value, Path)}
    for name in paths:
        # A path from --set stays relative to the working directory.
        if not document.is_overridden((*key, name)):
            paths[name] = base_directory / paths[name]
        if not paths[name].exists():
            message = f"{paths[name]} does not exist. Correct the path."
            raise document.make_error((*key, name), message)
    if isinstance(source, TaskSpecificEntry):
        settings_key = (*key, source.problem_type)
        settings = _resolve_paths(document, source.settings, settings_key, base_directory)
        return source.model_copy(update={**paths, "settings": settings})
    return source.model_copy(update=paths)


def _parse_splitters(document: ConfigDocument, entry: Any, key: KeyPath) -> list[Splitter]:
    """Return one splitter for each combination of the list-valued settings in `entry`."""
    if not isinstance(entry, dict):
        return [parse_split(document, entry, key)]
    value_lists = {
        name: entry[name]
        for name in LIST_VALUED_SPLIT_KEYS
        if isinstance(entry.get(name), list) and entry[name]
    }
    return [
        parse_split(document, entry | dict(zip(value_lists, combination, strict=True)), key)
        for combination in product(*value_lists.values())
    ]


def parse_split(document: ConfigDocument, entry: Any, key: KeyPath = ("split",)) -> Splitter:
    """Create a splitter from a method name, or from a mapping with `method` and its settings."""
    entry = expand_shorthand(entry, "method")
    method = "random"
    if isinstance(entry, dict):
        entry = dict(entry)
        method = str(entry.pop("method", method))
        # With `method` misspelled, the other keys would be validated as a random split.
        if misspelled_keys := get_close_matches("method", list(map(str, entry))):
            raise document.make_error(
                (*key, misspelled_keys[0]), "unknown key. Did you mean 'method'?"
            )
    if method not in SPLITTERS:
        message = f"unknown method '{method}'. {format_suggestion(method, SPLITTERS)}"
        raise document.make_error((*key, "method"), message)
    return document.validate_section(SPLITTERS[method], entry, key)
