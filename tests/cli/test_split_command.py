"""The `split` command."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import make_rating_frame, to_triples

import mfbench


@pytest.mark.parametrize("algorithm_name", ["biased-mf", "bayes-mf"])
def test_split_fit_and_predict_reproduce_run_rmse(run_cli, algorithm_name):
    make_rating_frame().to_csv("r.csv", index=False)
    assert run_cli("split", "r.csv", "--output", "out", "--seed", 3, "--test", 0.4).exit_code == 0
    config = {
        "seed": 3,
        "split": {"test": 0.4, "repeats": 1},
        "datasets": [{"path": "r.csv"}],
        "algorithms": [{"name": algorithm_name, "params": {"epochs": 5}}],
    }
    (record,) = mfbench.run(config)
    fit_options = ["--algorithm", algorithm_name, "--set", "epochs=5", "--seed", 3]
    assert run_cli("fit", "out/train.csv", *fit_options, "--output", "m").exit_code == 0
    predictions = pd.read_csv(io.StringIO(run_cli("predict", "m", "out/test.csv").stdout))
    errors = predictions["prediction"] - pd.read_csv("out/test.csv")["rating"]
    assert np.sqrt(np.square(errors).mean()) == pytest.approx(record.rmse, abs=1e-6)
    assert predictions["fallback"].sum() == record.n_unseen


def test_split_writes_all_folds_and_rejects_nonempty_directory(run_cli, samples_directory):
    ratings_path = samples_directory / "ratings.csv"
    command = "split", ratings_path, "--output", "out", "--method", "kfold", "--folds", 3
    assert len(run_cli(*command).stdout.split()) == 6
    test_triples = []
    for fold in 1, 2, 3:
        test_triples += to_triples(mfbench.load(f"out/test-{fold}.csv"))
    assert sorted(test_triples) == sorted(to_triples(mfbench.load(ratings_path)))
    assert "not an empty directory" in run_cli(*command).stderr
