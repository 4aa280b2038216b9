"""Migration of records from earlier formats to the current one, applied when they are read."""

import re
from typing import Any

from mfbench.experiment.records import PLANTED_SPLIT_METHOD, TOP_LEVEL_METRICS
from mfbench.utils.hashing import compute_digest

MIGRATED_KEY_PREFIX = "1-"

_METRIC_NAMES_BY_TITLE = {
    "F1 of the support": "support_f1",
    "F1 of the edges": "edge_f1",
    "Held-out log-likelihood": "log_likelihood",
    "By majority vote": "majority_accuracy",
}
# The first pattern that matches a generated problem's `protocol` determines its task.
_TASKS_BY_PROTOCOL_PATTERN = {
    "sampling gaussian": "sensing",
    r"\bclasses\b": "clustering",
    r"\bsamples\b": "graph",
    r"outliers|^planted|^a file": "decomposition",
    "": "completion",
}

# The objective, its direction and the report layout of the tasks that predate those fields.
_TASK_FIELDS: dict[str, dict[str, Any]] = {
    "rating": {"report_layout": "errors"},
    "ranking": {"report_layout": "lists", "greater_is_better": True},
    "graph": {"objective": "log_likelihood", "greater_is_better": True},
    "clustering": {"objective": "clustering_accuracy", "greater_is_better": True},
}


def migrate_record(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a stored record in the current format."""
    if fields["format"] == 1:
        fields = _migrate_format_1(fields)
    if "protocol_name" not in fields:
        fields = _add_typed_fields(fields)
    return fields


def _add_typed_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Derive the fields that earlier releases stored only as parts of strings, or not at all."""
    protocol = fields["protocol"]
    protocol_name = re.split(r" ×\d|, seed \d|, scored on |, trained on ", protocol)[0]
    repeats_match = re.search(r" ×(\d+)", protocol)
    test_sets_by_method = {"official": protocol_name.split()[1:], "given": ["given"]}
    metric_outputs = [
        output.split() for output in fields.get("extras", []) if output.startswith("metric ")
    ]
    backoff = fields["params"].get("backoff")
    typed_fields = {
        "protocol_name": protocol_name,
        "protocol_without_repeats": re.sub(r" ×\d+", "", protocol),
        "repeats": repeats_match and int(repeats_match[1]),
        "test_sets": test_sets_by_method.get(fields["split"]["method"], []),
        "plugin_metrics": {name: digest for _, name, digest in metric_outputs},
        "departures": {"backoff": backoff} if backoff and fields["status"] == "ok" else {},
        "greater_is_better": False,
        "report_layout": "problems",
    }
    return fields | typed_fields | _TASK_FIELDS.get(fields["task"], {})


def _migrate_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Convert the fields of a format 1 record to format 2.

    Format 1 had no `task`, stored each metric in a separate field, and used source code digests
    instead of revisions.
    """
    task = _infer_task(fields)
    diagnostics = dict(fields.get("diagnostics", {}))
    metrics = {name: fields[name] for name in TOP_LEVEL_METRICS if fields.get(name) is not None}
    if "subspace_distance" in diagnostics:
        metrics["subspace_distance"] = diagnostics.pop("subspace_distance")
    for title, value in fields.get("scores", {}).items():
        metrics[_METRIC_NAMES_BY_TITLE.get(title, title.lower().replace(" ", "_"))] = value
    validation_metrics = {}
    if (loss := fields.get("validation_rmse")) is not None:
        validation_metrics = {"log_likelihood": -loss} if task == "graph" else {"rmse": loss}
    is_truth_curve = fields.get("curve") == fields.get("trace") and task != "rating"
    curve_metric = "relative_error" if is_truth_curve else "rmse"
    bin_edges = {"floors": [0, 1, 10, 30, 100, 300, 1000]}
    revisions = _migrate_revisions(fields["algorithm"], fields["implementation"])
    method = fields.get("method") or {"name": fields["label"]}
    key_digest = compute_digest(fields["key"], fields["dataset"], fields["label"])
    return fields | {
        "format": 2,
        "task": task,
        "key": f"{MIGRATED_KEY_PREFIX}{key_digest}",
        "revisions": revisions,
        "method": method | {"key": compute_digest(method["name"], revisions)},
        "metrics": metrics,
        "diagnostics": diagnostics,
        "validation": validation_metrics,
        "trace": _migrate_trace(fields.get("trace", {}), curve_metric),
        "curve": fields.get("curve") and _migrate_trace(fields["curve"], curve_metric),
        "by_activity": fields.get("by_activity") and fields["by_activity"] | bin_edges,
    }


def _infer_task(fields: dict[str, Any]) -> str:
    if fields["split"]["method"] != PLANTED_SPLIT_METHOD:
        return "rating"
    return next(
        task
        for pattern, task in _TASKS_BY_PROTOCOL_PATTERN.items()
        if re.search(pattern, fields["protocol"])
    )


def _migrate_revisions(algorithm: str, implementation: str) -> dict[str, str]:
    """Replace source digests by 1, the revision of every algorithm when format 1 was written."""
    revision = re.sub(r", mfbench \w+", "", implementation)
    revision = re.sub(r"(?<!plugin )\b[0-9a-f]{16}\b", "1", revision)
    return {algorithm: re.sub(r"^1(, 1)+$", "1", revision)}


def _migrate_trace(trace: dict[str, list[float]], curve_metric: str) -> dict[str, Any]:
    """Nest the series of `trace` under `metrics`, renaming `validation_rmse` to `curve_metric`."""
    metrics = {
        curve_metric if name == "validation_rmse" else name: values
        for name, values in trace.items()
        if values
    }
    return {"seconds": metrics.pop("seconds", []), "metrics": metrics}
