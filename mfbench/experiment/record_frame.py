"""Conversion of records to a pandas DataFrame."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from mfbench.experiment.records import Record

if TYPE_CHECKING:
    import pandas as pd

_LEADING_FIELDS = ("dataset", "label", "algorithm", "split_index", "seed_index", "status")
_TRAILING_FIELDS = (
    *("fit_seconds", "selection_seconds", "stop_after", "n_train", "n_test", "n_unseen"),
    *("task", "objective", "dataset_flag", "protocol", "config", "seed"),
    *("flags", "warnings", "message", "key"),
)


def to_dataframe(records: Iterable[Record]) -> "pd.DataFrame":
    """Convert records to a table with one row per run.

    Parameters
    ----------
    records : list of Record
        The result of `run` or `read_records`.

    Returns
    -------
    DataFrame
        The columns are the fields that identify the run, each metric by name, each parameter as
        `params.NAME`, and the run's times, sizes and status message. A metric with the name of a
        field is `metrics.NAME`. A value that a run lacks is NaN.
    """
    import pandas as pd  # slow to import

    rows = []
    metric_columns: dict[str, None] = {}
    param_columns: dict[str, None] = {}
    for record in records:
        fields = {name: getattr(record, name) for name in (*_LEADING_FIELDS, *_TRAILING_FIELDS)}
        metrics: dict[str, Any] = {
            f"metrics.{name}" if name in fields else name: value
            for name, value in record.metrics.items()
        }
        params = {f"params.{name}": value for name, value in record.params.items()}
        metric_columns |= dict.fromkeys(metrics)
        param_columns |= dict.fromkeys(params)
        rows.append(fields | metrics | params)
    columns = [*_LEADING_FIELDS, *metric_columns, *param_columns, *_TRAILING_FIELDS]
    return pd.DataFrame(rows, columns=columns)
