"""Validation of the `graph`, `subspaces`, `documents` and `video` dataset configs."""

import pytest

from mfbench import InputError


@pytest.mark.parametrize(
    ("algorithm", "dataset", "message"),
    [
        ("lvgm", {"path": "m.csv", "graph": {}}, "leave no test set"),
        ("lvgm", {"path": "m.csv", "graph": {"prices": True}}, "above zero"),
        ("lvgm", {"path": "m.csv", "graph": {"variables": 5}}, "no effect with a `path`"),
        ("lvgm", {"graph": {"prices": True}}, "no effect without a `path`"),
        ("lrr", {"path": "m.csv", "subspaces": {}}, "needs a class"),
        ("rpca", {"path": "m.csv", "documents": {}}, "cannot be negative"),
        ("rpca", {"path": "m.csv", "video": {}, "scale": [1, 5]}, "is for ratings"),
        ("lvgm", {"video": {}, "graph": {}}, "not both"),
        ("rpca", {"video": {"height": 10**5, "width": 10**5}}, "must be at most"),
    ],
)
def test_dataset_provider_rejects_invalid_config(
    run_experiment, write_file, algorithm, dataset, message
):
    write_file("1,2\n-3,4\n5,6", "m.csv")
    with pytest.raises(InputError, match=message):
        run_experiment(algorithm, datasets=[dataset])
