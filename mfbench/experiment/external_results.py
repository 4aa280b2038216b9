"""Records of the predictions or lists that another tool made for a split."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mfbench.data.ratings import Dataset
from mfbench.datasets.source import RatingsSource
from mfbench.experiment.config.arguments import build_config
from mfbench.experiment.config.loader import Config, is_config
from mfbench.experiment.execution.plan import PlannedRun, plan_runs
from mfbench.experiment.execution.system_info import get_environment
from mfbench.experiment.providers.ratings import SplitInstance
from mfbench.experiment.records import GridPoint, Record, RunIdentity, RunMetadata, RunResult
from mfbench.experiment.store import read_records, save_record
from mfbench.io.tables.scored_pairs import read_scored_pairs
from mfbench.tasks.evaluation import Evaluation
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError
from mfbench.utils.hashing import compute_digest

_ALGORITHM_NAME = "external"


def load_split_config(
    train: Any,
    read_options: dict[str, Any],
    task_name: str | None,
    metric: str | None,
    cutoffs: list[int] | None,
) -> Config:
    """Return the config that `run` would build for `train` and the test set in `read_options`."""
    if is_config(train):
        raise InputError(f"`train` must be an existing rating file or a table; got {train!r}.")
    settings = {"metric": metric, "cutoffs": cutoffs}
    settings = {key: value for key, value in settings.items() if value is not None}
    return build_config(train, task_name, settings, (), read_options, None)


def evaluate_outputs(
    outputs: Any,
    config: Config,
    label: str | None,
    has_explicit_metric: bool,
    output_directory: Path,
    search_directory: Path,
) -> list[Record]:
    """Score one output, or a list with one per seed, on the split of `config`. Save the records.

    If `search_directory`, which contains `output_directory`, has a run on the same split, the
    records share its description of the data and, without an explicit metric, its objective.
    """
    started = datetime.now(UTC)
    if not isinstance(outputs, list) or (outputs and isinstance(outputs[0], tuple | list)):
        outputs = [outputs]
    outputs = [
        Path(output).expanduser() if isinstance(output, str) else output for output in outputs
    ]
    if not outputs:
        raise InputError("`output` is an empty list. Pass a file or a table to evaluate.")
    if label is None:
        label = outputs[0].name if isinstance(outputs[0], Path) else _ALGORITHM_NAME
    if not label.strip():
        raise InputError("`label` is empty. Give the name of the method.")
    source = config.datasets[0].source
    assert isinstance(source, RatingsSource)
    unfiltered = source.read()
    # The config's first method is a placeholder, whose run has the problem and its description.
    _, runs = plan_runs(replace(config, methods=config.methods[:1]), None)
    run = next(runs)
    stored_records = read_records(search_directory) if search_directory.is_dir() else []
    reference = _find_run_on_same_split(run.build_identity(), stored_records)
    if reference and not has_explicit_metric:
        run = _replace_metric(run, reference.objective)
    evaluations = [_evaluate_output(output, run, unfiltered) for output in outputs]

    metadata = _build_metadata(run, reference, label, stored_records)
    records = []
    for seed_index, evaluation in enumerate(evaluations):
        identity = _build_identity(run, reference, label, seed_index)
        records.append(
            Record.from_parts(metadata, identity, _build_result(run, evaluation), started)
        )
    stored_keys = {record.key for record in stored_records}
    if _build_identity(run, reference, label, len(records)).key in stored_keys:
        raise InputError(
            f"'{label}' already has results of more than {len(records)} files on this split. "
            "Pass as many files to replace them, or choose another --label."
        )
    for record in records:
        save_record(record, output_directory)
    if records[0].key in stored_keys:
        log_info(f"This replaces the earlier result of '{label}' on this split.")
    comparison = f"No run in {search_directory} has this split"
    if reference:
        comparison = (
            f"`mfbench report {search_directory}` shows it beside the runs on {reference.dataset}"
        )
    log_info(f"Saved the result in {output_directory}. {comparison}.")
    return records


def _replace_metric(run: PlannedRun, metric: str) -> PlannedRun:
    spec = run.instance.spec
    spec = replace(spec, scoring_options=spec.scoring_options._replace(metric=metric))
    return replace(run, instance=run.instance.problem_set.create_instance(spec))


def _find_run_on_same_split(identity: RunIdentity, records: list[Record]) -> Record | None:
    """Return the newest run among `records` with the task, data and split of `identity`, if any."""
    for record in reversed(records):
        has_same_split = all(
            getattr(record, name) == getattr(identity, name)
            for name in ("task", "split_digest", "scale")
        )
        if record.algorithm == _ALGORITHM_NAME or not has_same_split:
            continue
        # A split by time drops the repeats in its test period, so its files have another data
        # digest. Its masks depend on the data, so they identify the pairs by themselves.
        is_split_by_time = (
            record.split["method"] == "temporal" or record.split.get("pick") == "latest"
        )
        if record.data_digest == identity.data_digest or (
            is_split_by_time and record.report_layout == "lists"
        ):
            return record
    return None


def _evaluate_output(output: Any, run: PlannedRun, unfiltered: Dataset) -> Evaluation:
    instance = run.instance
    assert isinstance(instance, SplitInstance)
    if isinstance(output, Path) and not output.exists():
        raise InputError(f"{output} does not exist. Check the path.")
    scored_pairs = read_scored_pairs(output, instance.problem_set.dataset, unfiltered)
    scored_pairs.check_unique()
    return instance.problem.evaluate_output(scored_pairs)


def _build_metadata(
    run: PlannedRun, reference: Record | None, label: str, stored_records: list[Record]
) -> RunMetadata:
    """Describe the data as `reference` does, so that both are in one column of a report."""
    metadata = run.build_metadata().model_copy(update={"baseline": None})
    fields = {name: getattr(reference or metadata, name) for name in RunMetadata.model_fields}
    rows_by_label = {record.label: record.row for record in stored_records}
    method_fields = {
        "label": label,
        "row": rows_by_label.get(label, max(rows_by_label.values(), default=-1) + 1),
        "method": GridPoint(name=label, key=compute_digest(_ALGORITHM_NAME, label)),
        "versus": None,
        "study": None,
        "validation_set": "",
        "command": "mfbench evaluate",
    }
    return RunMetadata(**fields | method_fields)


def _build_identity(
    run: PlannedRun, reference: Record | None, label: str, seed_index: int
) -> RunIdentity:
    identity = run.build_identity()
    split_run = reference or identity
    variant = compute_digest(_ALGORITHM_NAME, label, run.instance.spec.task.revision)
    split_key = identity.task, identity.data_digest, identity.split_digest, identity.scale
    updates = {
        "key": compute_digest(variant, split_key, seed_index),
        "variant": variant,
        "algorithm": _ALGORITHM_NAME,
        "revisions": {_ALGORITHM_NAME: "1"},
        "is_stand_in": False,
        "extras": [],
        "data_digest": split_run.data_digest,
        "seed": split_run.seed,
        "seed_index": seed_index,
        "split_index": split_run.split_index,
    }
    return identity.model_copy(update=updates)


def _build_result(run: PlannedRun, evaluation: Evaluation) -> RunResult:
    return RunResult(
        **run.instance.problem.get_sizes()._asdict(),
        status="ok",
        params={},
        metrics=evaluation.metrics,
        findings=evaluation.findings,
        warnings=evaluation.warnings,
        by_activity=evaluation.by_activity,
        by_popularity=evaluation.by_popularity,
        by_user_group=evaluation.by_user_group,
        threads=1,
        environment=get_environment(),
    )
