"""The Parquet files that `predictions: true` saves beside the records."""

from pathlib import Path

from mfbench.experiment.records import Record
from mfbench.tasks.evaluation import Columns
from mfbench.utils.files import atomic_write

# These record fields identify the run when the files of a directory are read as one table.
_RUN_COLUMNS = ("dataset", "label", "split_index", "seed_index")


def get_table_path(output_directory: Path, table_name: str, record: Record) -> Path:
    return output_directory / table_name / f"{record.algorithm}-{record.key}.parquet"


def save_tables(
    output_directory: Path, record: Record, tables: dict[str, Columns], ids: dict[str, list[str]]
) -> None:
    """Write the `tables` of one run. A column that is a key of `ids` is converted to those ids."""
    import pyarrow as pa  # slow to import
    from pyarrow import parquet

    for table_name, columns in tables.items():
        table = pa.table(
            {
                name: pa.array(ids[name], pa.string()).take(values) if name in ids else values
                for name, values in columns.items()
            }
        )
        for name in _RUN_COLUMNS:
            table = table.append_column(name, pa.repeat(getattr(record, name), len(table)))
        with atomic_write(get_table_path(output_directory, table_name, record)) as temporary_path:
            parquet.write_table(table, temporary_path)
