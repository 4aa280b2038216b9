"""A loaded model does not depend on its file."""

import shutil

import mfbench


def test_loaded_model_is_unaffected_when_its_file_is_overwritten(tmp_path):
    path = tmp_path / "model.npz"
    other_path = tmp_path / "other.npz"
    mfbench.fit([("a", "x", 4), ("a", "y", 5), ("b", "x", 3)], "bias").save(path)
    mfbench.fit([("a", "x", 1), ("a", "y", 2), ("b", "x", 5)], "bias").save(other_path)
    model = mfbench.load_model(path)
    expected = model.predict([("b", "y")]).tolist()
    shutil.copyfile(other_path, path)
    assert mfbench.load_model(path).predict([("b", "y")]).tolist() != expected
    assert model.predict([("b", "y")]).tolist() == expected
    path.write_bytes(b"")
    assert model.predict([("b", "y")]).tolist() == expected
