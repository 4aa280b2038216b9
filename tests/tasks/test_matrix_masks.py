"""The `mask` of a `matrix` dataset."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from matrix_helpers import make_low_rank_matrix
from numpy.testing import assert_allclose

import mfbench
from mfbench.tasks.completion import masks

VALUES = make_low_rank_matrix(600, 12, 3)


def run_interpolation(run_experiment, **settings):
    datasets = [{"path": "m.npy", "matrix": settings}]
    return run_experiment("interpolation", datasets=datasets, split={"repeats": 1})


def test_observed_value_mask_depends_on_columns_that_stay_observed():
    mask = masks.sample_observed_value_mask(VALUES, 0.2, np.random.default_rng(0))
    is_predictor = ~mask.any(axis=0)
    assert is_predictor.sum() == 3
    assert mask.mean() == pytest.approx(0.2, abs=1e-3)
    centred_mask = (mask - mask.mean(axis=0))[:, ~is_predictor]
    residual_sums = np.linalg.lstsq(VALUES[:, is_predictor], centred_mask)[1]
    assert (residual_sums < 0.95 * np.square(centred_mask).sum(axis=0)).all()


def test_hidden_value_mask_depends_on_the_held_out_values():
    mask = masks.sample_hidden_value_mask(VALUES, 0.2, np.random.default_rng(0))
    held_out_means = (VALUES / VALUES.std(axis=0) * mask).sum(axis=0) / mask.sum(axis=0)
    assert (np.abs(held_out_means) > 0.4).all()


def test_block_mask_has_runs_of_the_given_length():
    mask = masks.sample_block_mask(VALUES, 0.2, 25, np.random.default_rng(0))
    assert mask.mean() == pytest.approx(0.2, abs=0.01)
    for column in mask.T:
        run_bounds = np.flatnonzero(np.diff(column))
        assert not (np.diff(run_bounds) % 25).any()


def test_trailing_mask_ends_with_its_series():
    mask = masks.sample_trailing_mask(VALUES, 0.1, np.random.default_rng(0))
    assert mask[-1].sum() == 4
    assert (mask[1:] >= mask[:-1]).all()
    assert mask.mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("along", ["rows", "columns"])
def test_runs_extend_along_the_given_axis(run_experiment, along):
    constant_series = np.tile(np.arange(9.0), (30, 1))
    np.save("m.npy", constant_series if along == "rows" else constant_series.T)
    datasets = [{"path": "m.npy", "matrix": {"mask": "trailing", "along": along, "repeats": 1}}]
    algorithm = {"name": "interpolation", "params": {"along": along, "method": "last-value"}}
    (record,) = run_experiment(algorithm, datasets=datasets)
    assert (record.metrics["rmse"], record.n_unseen) == (0, 0)


def test_mask_file_is_relative_to_the_config_and_keyed_by_its_contents():
    directory = Path("study")
    directory.mkdir()
    np.save(directory / "m.npy", np.tile(np.square(np.arange(10.0))[:, None], 3))
    dataset = {"path": "m.npy", "matrix": {"mask": "mask.npy"}}
    config = {"datasets": [dataset], "algorithms": ["interpolation"]}
    (directory / "c.yaml").write_text(yaml.safe_dump(config))
    for row, expected_error in (4, 1), (9, 17):
        mask = np.zeros((10, 3), bool)
        mask[row, 0] = True
        np.save(directory / "mask.npy", mask)
        (record,) = mfbench.run(directory / "c.yaml", out="runs/test")
        assert record.n_test == 1
        assert_allclose(record.metrics["rmse"], expected_error)
        assert "mask.npy" not in record.protocol


@pytest.mark.parametrize(
    ("settings", "mask", "message"),
    [
        ({"mask": "block"}, None, "one of random, observed-values"),
        ({"mask": "absent.npy"}, None, "absent.npy does not exist"),
        ({"length": 5}, None, "`length` requires `mask: blocks`"),
        ({"along": "rows"}, None, "`along` requires"),
        ({"mask": "blocks", "length": 600}, None, "`length` must be below"),
        ({"mask": "mask.npy", "test": 0.1}, np.eye(600, 12), "`test` has no effect"),
        ({"mask": "mask.npy"}, np.eye(3), r"shape of the matrix, \(600, 12\)"),
        ({"mask": "mask.npy"}, 2 * np.eye(600, 12), "only 0 and 1; got 2"),
        ({"mask": "mask.npy"}, np.ones((600, 12)), "keep at least one"),
    ],
)
def test_invalid_mask_is_rejected(run_experiment, settings, mask, message):
    np.save("m.npy", VALUES)
    if mask is not None:
        np.save("mask.npy", mask)
    with pytest.raises(mfbench.InputError, match=message):
        run_interpolation(run_experiment, **settings)
