"""Write the matrices of uci-tables.yaml and panels.yaml to data/uci/ and data/panels/.

python benchmarks/imputation_files.py uci.zip panels.zip ftse100_dataset.csv.gz
datasets/README.md gives the sources of these three files.
"""

import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd

OUTPUT_DIRECTORY = Path(__file__).resolve().parent.parent / "data"
MAX_TABLE_ROWS = 1000  # the forests are too slow for the whole tables
# The file, and its columns of unit, time and value.
PANELS = {
    "california": ("california_prop99.csv", "State", "Year", "PacksPerCapita"),
    "cps": ("CPS.csv", "state", "year", "log_wage"),
    "penn": ("PENN.csv", "country", "year", "log_gdp"),
}


def save_matrix(relative_path: str, matrix: np.ndarray) -> None:
    path = OUTPUT_DIRECTORY / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.ascontiguousarray(matrix, float))


def main() -> None:
    uci_path, panels_path, ftse_path = sys.argv[1:]
    with ZipFile(uci_path) as archive:
        for member in archive.namelist():
            frame = pd.read_csv(archive.open(member), index_col=0)
            for name in frame.select_dtypes(exclude="number"):
                frame[name] = pd.factorize(frame[name])[0]
            table = frame.to_numpy()
            # Several tables are sorted. Shuffling keeps their order from helping any method.
            rows = np.random.default_rng(0).permutation(len(table))[:MAX_TABLE_ROWS]
            save_matrix(f"uci/{Path(member).stem}.npy", table[rows])
    panels = {"ftse": pd.read_csv(ftse_path, index_col=0).to_numpy()}
    with ZipFile(panels_path) as archive:
        for name, (filename, unit, time, value) in PANELS.items():
            frame = pd.read_csv(archive.open(f"panels/{filename}"), sep=";")
            panels[name] = frame.pivot(index=time, columns=unit, values=value).to_numpy()
    for name, panel in panels.items():
        save_matrix(f"panels/{name}.npy", panel)
        save_matrix(f"panels/{name}_transposed.npy", panel.T)


if __name__ == "__main__":
    main()
