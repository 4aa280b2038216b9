"""Config loading: error messages, grids, relative paths and overrides."""

import re

import pytest
from conftest import REPOSITORY_ROOT

from mfbench import InputError, names
from mfbench.experiment.config.bundled import find_config
from mfbench.experiment.config.loader import load_config

VALID_CONFIG = """\
seed: 0
datasets:
  - movielens-1m
split: {method: random, test: 0.1}
algorithms:
  - bias
  - name: biased-mf
    params:
      rank: 8
"""


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("rank:", "rnak:", r"line 9: algorithms.1.params.rnak: unknown key. Did you mean 'rank'\?"),
        ("algorithms", "algoritms", "line 5: algoritms: unknown key. Did you mean 'algorithms'"),
        ("params", "parms", "line 8: .* Did you mean 'params'"),
        ("name: biased-mf", "name: biasedmf", "line 7: .* Did you mean 'biased-mf'"),
        ("- bias\n", "- Bias\n", "line 6: .* Did you mean 'bias'"),
        ("movielens-1m", "movielens1m", "line 3: .* Did you mean 'movielens-1m'"),
        ("movielens-1m", "{path: gone.csv}", "line 3: datasets.0.path: .*gone.csv does not exist"),
        ("movielens-1m", "{name: netflix, scale: [1, 5]}", "line 3: .* `scale` is for a dataset"),
        ("movielens-1m", "{synthetic: {user: 3}}", "line 3: .* Did you mean 'users'"),
        ("movielens-1m", "{path: ., columns: [user, items]}", "line 3: .* Did you mean 'item'"),
        ("movielens-1m", "netflix\n  - netflix", "line 4: .* two datasets are named"),
        ("random", "k-fold", "line 4: split.method: .* Did you mean 'kfold'"),
        ("method", "metod", "line 4: .* Did you mean 'method'"),
        ("random", "kfold", "line 4: split.test: unknown key"),
        ("0.1", "10", "line 4: split.test: should be less than 1, not 10"),
        ("rank: 8", "rank: 0", "line 9: .* greater than or equal to 1"),
        ("rank: 8", "rank: true", "line 9: .* integer"),
        ("rank: 8", "reg: .nan", "line 9: .* finite"),
        ("rank: 8", "solver: asl", "line 9: .* Did you mean 'als'"),
        ("rank: 8", "reg_per: ratings", "line 9: .* Did you mean 'rating'"),
        ("rank: 8", "exact: true", "line 8: .* `exact` has no effect unless `solver` is als"),
        ("rank: 8", "rank: 8\n      rank: 9", "line 10: .* given twice"),
        ("rank: 8", "rank: 8\n    grid: {rank: [1]}", "line 10: .* also given under `params`"),
        ("rank: 8", "rank: 8\n    grid: {reg: [1, x]}", "line 10: algorithms.1.grid.reg: "),
        ("rank: 8", "rank: 8\n    versus: bais", "line 10: .* Did you mean 'bias'"),
        ("rank: 8", "rank: 8\n    label: bias", "line 7: .* two methods are labelled 'bias'"),
        ("rank: 8", "rank: 8\n    tune: {trails: 3}", "line 10: .* Did you mean 'trials'"),
        ("rank: 8", "rank: 8\n    tune: {choices: {rank: [4]}}", "line 10: .* also fixed"),
        ("rank: 8", "rank: 8\n    tune: {choices: {rge: [4]}}", "line 10: .* Did you mean 'reg'"),
        ("rank: 8", "rank: 8\n    tune: {ranges: {reg: {low: -1, high: 1}}}", "equal to 0"),
        ("rank: 8", "rank: 8\n    tune: {ranges: {reg: {lo: 1, high: 2}}}", "Did you mean 'low'"),
        ("- bias\n", "- {name: global-mean, tune: true}\n", "line 6: .* no parameter is left"),
        ("rank: 8", "rank: 8\n    datasets: [movielens-1]", "line 10: .* 'movielens-1m'"),
        ("seed: 0", "baseline: bais", "line 1: .* Did you mean 'bias'"),
        ("rank: 8", "rank: [8", "line 10: not valid YAML"),
        ("seed: 0", "seed: !!python/object/apply:os.getpid []", "line 1: not valid YAML"),
        ("seed: 0", "seed: &loop [*loop]", "exceeds the limits"),
        pytest.param(
            "rank: 8",
            f"rank: 8\n    grid: {{reg: &n {[*range(200)]}, epochs: *n}}",
            "the limit is 10,000",
            id="oversized_grid",
        ),
        pytest.param(VALID_CONFIG, "", "should be a mapping", id="empty"),
    ],
)
def test_load_config_error_names_key_line_and_hint(write_file, original, replacement, message):
    with pytest.raises(InputError, match=f"c.yaml.*{message}"):
        load_config(write_file(VALID_CONFIG.replace(original, replacement), "c.yaml"))


def test_load_config_parses_scientific_notation_as_float(write_file):
    config_text = VALID_CONFIG.replace("rank: 8", "learning_rate: 1e-3")
    config = load_config(write_file(config_text, "c.yaml"))
    assert config.methods[1].fit_spec.algorithm.learning_rate == 0.001


def test_grid_expands_to_one_method_per_combination(write_file):
    config_text = VALID_CONFIG + "    label: MF\n    grid: {reg: [1, 2], solver: [als, sgd]}"
    grid_methods = load_config(write_file(config_text, "c.yaml")).methods[1:]
    labels = [method.label for method in grid_methods]
    assert labels[:2] == ["MF (reg=1, solver=als)", "MF (reg=1, solver=sgd)"]
    algorithms = [method.fit_spec.algorithm for method in grid_methods]
    assert [algorithm.rank for algorithm in algorithms] == [8, 8, 8, 8]
    assert [algorithm.reg for algorithm in algorithms] == [1, 1, 2, 2]


def test_dataset_path_is_relative_to_config_file(write_file):
    ratings_path = write_file("1,7,4", "project/ratings.csv")
    config_text = VALID_CONFIG.replace("movielens-1m", "{path: ratings.csv}")
    config = load_config(write_file(config_text, "project/c.yaml"))
    assert config.datasets[0].source.path == ratings_path


def test_override_path_is_relative_to_working_directory(write_file):
    ratings_path = write_file("1,7,4", "mine.csv")
    (dataset,) = load_config("quickstart", {"datasets": [{"path": "mine.csv"}]}).datasets
    assert dataset.source.path.resolve() == ratings_path


def test_overrides_apply_to_nested_keys_and_shorthand_entries(write_file):
    overrides = {"split.repeats": 2, "algorithms.0.params.reg_user": 9}
    config = load_config(write_file(VALID_CONFIG, "c.yaml"), overrides)
    assert config.datasets[0].splitter.repeats == 2
    assert config.methods[0].fit_spec.algorithm.reg_user == 9


@pytest.mark.parametrize(
    ("key", "message"), [("split.repeat", "Did you mean 'repeats'"), ("algorithms.2.x", "0 to 1")]
)
def test_invalid_override_error_names_set_option(write_file, key, message):
    with pytest.raises(InputError, match=f"with --set: .*{message}"):
        load_config(write_file(VALID_CONFIG, "c.yaml"), {key: 1})


@pytest.mark.parametrize("name", names("configs"))
def test_bundled_config_loads_with_data_in_working_directory(name, write_file):
    for data_path in re.findall(r"path: ([^,}]+)", find_config(name).read_text("utf-8")):
        assert ".." not in data_path
        write_file("", data_path)
    assert load_config(name).methods


@pytest.mark.parametrize(
    "path", sorted(REPOSITORY_ROOT.glob("benchmarks/*.yaml")), ids=lambda path: path.stem
)
def test_benchmark_config_loads(path, write_file):
    for data_path in re.findall(r"path: \.\./([^,}\n]+)", path.read_text("utf-8")):
        write_file("", data_path)
    assert load_config(write_file(path.read_bytes(), "benchmarks/copy.yaml")).methods
