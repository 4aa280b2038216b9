"""Export of a config with its tuned parameters and stopping epochs, for `--save-tuned`."""

from pathlib import Path
from typing import Any

import yaml

from mfbench.algorithms.base import Algorithm
from mfbench.data.splits import PredefinedSplitter, Splitter
from mfbench.experiment.config.datasets import LIST_VALUED_SPLIT_KEYS, DatasetSpec
from mfbench.experiment.config.loader import Config
from mfbench.experiment.config.methods import MethodSpec
from mfbench.experiment.records import Record
from mfbench.training.fit_spec import FitSpec
from mfbench.utils.files import write_text
from mfbench.utils.hashing import compute_digest

_COPIED_OPTIONS = {
    "seed",
    "seeds",
    "timing",
    "curves",
    "predictions",
    "baseline",
    "metric",
    "cutoffs",
}


def write_tuned_config(config: Config, records: list[Record], path: Path) -> None:
    """Write a config to `path` that reproduces `records` without model selection.

    Values are stored per split, because each split's test ratings are training data of the others.
    With several seeds they are also stored per seed, because each seed is tuned separately.
    """
    content = config.options.model_dump(include=_COPIED_OPTIONS, exclude_defaults=True)
    content["datasets"] = _serialize_datasets(config.datasets, path.parent)
    is_per_seed = config.options.seeds > 1
    content["algorithms"] = [
        _serialize_method(method, records, is_per_seed) for method in config.methods
    ]
    yaml_text = yaml.safe_dump(
        content, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100
    )
    write_text(path, "# These values were tuned on each split's validation set.\n" + yaml_text)


def _serialize_method(
    method: MethodSpec, records: list[Record], is_per_seed: bool
) -> dict[str, Any]:
    """Return the config entry of `method`, with tuned values if all its runs succeeded."""
    algorithm_class = type(method.fit_spec.algorithm)
    method_records = [
        record
        for record in records
        if record.label == method.label and method.includes_dataset(record.dataset)
    ]
    entry: dict[str, Any] = {
        "name": algorithm_class.get_name(),
        "label": method.label,
        "datasets": method.datasets,
        "versus": method.versus,
        "max_splits": method.max_splits,
    }
    is_tuned = method.fit_spec.needs_validation or method.tuned_specs
    if is_tuned and all(record.status == "ok" for record in method_records):
        entry["chosen"] = [
            _serialize_tuned_values(record, algorithm_class, is_per_seed)
            for record in method_records
        ]
    else:
        entry |= _serialize_fit_spec(method.fit_spec, explicit_params_only=True)
        entry["chosen"] = [
            _drop_empty_values(tuned_key._asdict())
            | _serialize_fit_spec(fit_spec, explicit_params_only=True)
            for tuned_key, fit_spec in (method.tuned_specs or {}).items()
        ]
    return _drop_empty_values(entry)


def _serialize_tuned_values(
    record: Record, algorithm_class: type[Algorithm], is_per_seed: bool
) -> dict[str, Any]:
    split_key = compute_digest(record.data_digest, record.split_digest)
    fit_spec = FitSpec(algorithm_class(**record.params), stop_after=record.stop_after)
    fit_settings = _serialize_fit_spec(fit_spec, explicit_params_only=False)
    run_fields: dict[str, Any] = {"dataset": record.dataset, "split": split_key}
    if is_per_seed:
        run_fields["seed_index"] = record.seed_index
    return run_fields | fit_settings


def _serialize_fit_spec(fit_spec: FitSpec, explicit_params_only: bool) -> dict[str, Any]:
    """Serialize `fit_spec` with its explicitly set parameters, or else its non-default ones."""
    params = fit_spec.algorithm.model_dump(
        exclude_unset=explicit_params_only, exclude_defaults=not explicit_params_only
    )
    entry: dict[str, Any] = {"params": params, "stop_after": fit_spec.stop_after}
    if fit_spec.tune:
        entry["tune"] = fit_spec.tune.model_dump()
    if fit_spec.early_stopping:
        entry["early_stopping"] = fit_spec.early_stopping.model_dump()
    return _drop_empty_values(entry)


def _serialize_datasets(datasets: list[DatasetSpec], base_directory: Path) -> list[dict[str, Any]]:
    """Return the config entries, merging the datasets that a list-valued split expanded to."""
    entries_by_name: dict[str, dict[str, Any]] = {}
    for dataset in datasets:
        entry = dataset.source.export_entry(dataset.task, base_directory)
        grid_point = dataset.grid_point
        list_valued_keys = [name for name in grid_point.values if name in LIST_VALUED_SPLIT_KEYS]
        entry["name"] = grid_point.format_title(*list_valued_keys)
        entry["split"] = _serialize_splitter(dataset.splitter)
        entry["split"] |= {name: [] for name in list_valued_keys}
        merged_split = entries_by_name.setdefault(entry["name"], entry)["split"]
        for name in list_valued_keys:
            value = grid_point.values[name]
            if value not in merged_split[name]:
                merged_split[name].append(value)
    return list(entries_by_name.values())


def _serialize_splitter(splitter: Splitter) -> dict[str, Any]:
    split = splitter.model_dump(exclude_defaults=True)
    if not isinstance(splitter, PredefinedSplitter):
        split["method"] = splitter.method
    return split


def _drop_empty_values(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value not in (None, {}, [])}
