"""Latent factors with their ids, as columns and as CSV files."""

from pathlib import Path

import numpy as np

from mfbench.data.ratings import make_chunk_slices
from mfbench.estimators.inspection import FactorTable
from mfbench.io.arrow_arrays import to_arrow_strings
from mfbench.io.writers import escape_csv_ids, format_csv_lines
from mfbench.kernels.factors import FloatArray
from mfbench.utils.files import atomic_directory, check_empty_directory

_ROWS_PER_CHUNK = 4096


def get_factor_columns(table: FactorTable) -> dict[str, FloatArray]:
    """Return the columns `bias`, `factor_1`, `factor_2` and so on."""
    vectors, biases = (array.astype(np.float32) for array in table.factors)
    factor_columns = {f"factor_{index}": column for index, column in enumerate(vectors.T, 1)}
    return {"bias": biases} | factor_columns


def write_factor_tables(output_directory: Path, users: FactorTable, items: FactorTable) -> None:
    """Write users.csv and items.csv to a new or empty directory."""
    check_empty_directory(output_directory)
    with atomic_directory(output_directory) as temporary_directory:
        for role, table in ("user", users), ("item", items):
            columns = get_factor_columns(table)
            with (temporary_directory / f"{role}s.csv").open("wb") as file:
                file.write(",".join([role, *columns]).encode() + b"\n")
                for chunk in make_chunk_slices(len(table.ids), _ROWS_PER_CHUNK):
                    ids = escape_csv_ids(to_arrow_strings(table.ids[chunk]))
                    values = [column[chunk] for column in columns.values()]
                    file.write(format_csv_lines([ids, *values]))
