"""Write the tables of benchmarks/tables.yaml to data/tables/. Requires scikit-learn.

python benchmarks/table_files.py ftse100_dataset.csv.gz YaleB_32x32.mat jester-2000-wide.csv
datasets/README.md gives the sources of these three files.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn import datasets

OUTPUT_DIRECTORY = Path(__file__).resolve().parent.parent / "data" / "tables"
SKLEARN_DATASETS = ("wine", "breast_cancer", "diabetes", "digits")


def main() -> None:
    ftse_path, yale_path, jester_path = sys.argv[1:]
    tables = {name: getattr(datasets, f"load_{name}")().data for name in SKLEARN_DATASETS}
    tables["ftse"] = np.diff(np.log(pd.read_csv(ftse_path, index_col=0).to_numpy()), axis=0)
    # Ten subjects at half resolution: IterativeImputer takes hours on the full dataset.
    images = loadmat(yale_path)["fea"][:640].reshape(-1, 32, 32)
    tables["yale"] = images[:, ::2, ::2].reshape(640, -1)
    tables["jester"] = pd.read_csv(jester_path, header=None, na_values=[99]).to_numpy()[:, 1:]
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        np.save(OUTPUT_DIRECTORY / f"{name}.npy", table.astype(float))


if __name__ == "__main__":
    main()
