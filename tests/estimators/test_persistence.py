"""Model files: round trips, and the detection of corrupt or unsupported files."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    BUILTIN_RATING_ALGORITHMS,
    MIN_CORRECTION_PARAMS,
    get_fast_params,
    make_rating_frame,
)

import mfbench
from mfbench import InputError
from mfbench.algorithms.registry import find_algorithm, find_class_by_tag
from mfbench.estimators import persistence
from mfbench.serialization import archive

RATINGS = make_rating_frame()
QUERY_PAIRS = RATINGS[["user", "item", "time"]].assign(item=RATINGS["item"].to_numpy()[::-1])


@pytest.fixture
def model_path(write_file):
    mfbench.fit(write_file("1,7,5\n1,8,1\n2,7,4\n2,9,3\n3,8,2", "r.csv"), "bias", "model")
    return Path("model")


def iter_corrupted_arrays(array):
    """Yield variants of `array` with a wrong dtype, a wrong shape or out-of-range indices."""
    if array.size:
        yield from (array.clip(0, 1).astype(np.float16), array[..., :-1], array[:-1], array[None])
    if array.dtype == np.int32:
        yield from (array + 10**6, array - 10**6)


@pytest.mark.parametrize("algorithm_name", BUILTIN_RATING_ALGORITHMS)
def test_loaded_model_predicts_identically(algorithm_name):
    params = get_fast_params(find_algorithm(algorithm_name))
    if algorithm_name == "svdpp":
        params["time"] = True
    fitted = mfbench.fit(RATINGS, algorithm_name, "model", params=params)
    loaded = mfbench.load_model("model")
    for pairs in QUERY_PAIRS, QUERY_PAIRS[["user", "item"]]:
        assert np.array_equal(loaded.predict(pairs), fitted.predict(pairs))
    assert loaded.recommend("u3") == fitted.recommend("u3")
    assert len(loaded.recommend("u3")) == 10
    with np.load("model", allow_pickle=False) as arrays:
        dtype_kinds = {arrays[name].dtype.kind for name in arrays if name != "content.json"}
    assert dtype_kinds == {"f", "i", "u"}


@pytest.mark.parametrize("algorithm_name", BUILTIN_RATING_ALGORITHMS)
def test_shape_validation_rejects_inconsistent_arrays(algorithm_name):
    # These parameters enable the optional arrays of each model.
    extra_params = {
        "svdpp": {"time": True},
        "cf-nade": {"layers": 2, "factors": 4},
        "bayes-mf": MIN_CORRECTION_PARAMS,
    }
    params = get_fast_params(find_algorithm(algorithm_name)) | extra_params.get(algorithm_name, {})
    ratings = make_rating_frame(120, 80, 4000) if algorithm_name == "bayes-mf" else RATINGS
    predictor = mfbench.fit(ratings, algorithm_name, params=params)
    saved_model = predictor._saved_model
    arrays = {}
    encoded_fields = archive._encode_value(saved_model, arrays, {})
    assert arrays
    for array_index, array in arrays.items():
        for corrupted_array in iter_corrupted_arrays(array):
            corrupted_arrays = arrays | {array_index: corrupted_array.copy()}
            corrupted = archive._decode_value(encoded_fields, corrupted_arrays, find_class_by_tag)
            with pytest.raises((ValueError, IndexError)):
                corrupted.validate_shapes()
    task_model = saved_model.prediction_model
    task_model = replace(task_model, train=task_model.train.append_empty_rows(["extra user"]))
    persistence.write_saved_model(Path("model"), replace(saved_model, prediction_model=task_model))
    with pytest.raises(InputError, match="model is damaged"):
        mfbench.load_model("model")


def test_load_model_rejects_corruption_or_predicts_identically(model_path):
    content = model_path.read_bytes()
    pairs = [(1, 9), (3, 7)]
    expected = mfbench.load_model(model_path).predict(pairs)
    corrupted_path = Path("corrupted")
    rejected_count = 0
    for offset in np.random.default_rng(0).integers(len(content), size=150):
        truncated_content = content[:offset]
        bit_flipped_content = (
            content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
        )
        for corrupted_content in truncated_content, bit_flipped_content:
            corrupted_path.unlink(missing_ok=True)  # an earlier model may still map the file
            corrupted_path.write_bytes(corrupted_content)
            try:
                actual = mfbench.load_model(corrupted_path).predict(pairs)
            except InputError:
                rejected_count += 1
            else:
                assert np.array_equal(actual, expected)
    assert rejected_count > 200


@pytest.mark.parametrize(
    "type_tag", ["os:mkdir", "mfbench.datasets.cache:suppress", "mfbench.utils.files:Path", "Path"]
)
def test_load_model_rejects_unregistered_type_without_calling_it(type_tag):
    content = {"header": {"model_format": 1}, "value": {"object": [type_tag, {"path": "marker"}]}}
    with zipfile.ZipFile("model", "w") as zip_file:
        zip_file.writestr("content.json", json.dumps(content))
    with pytest.raises(InputError, match=r"needs the plugin|damaged"):
        mfbench.load_model("model")
    assert not Path("marker").exists()


def test_load_model_rejects_newer_format(model_path, monkeypatch):
    monkeypatch.setattr(persistence, "MODEL_FORMAT", 0)
    with pytest.raises(InputError, match="newer mfbench"):
        mfbench.load_model(model_path)
